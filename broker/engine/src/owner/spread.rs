//! Showing a durable entry to all that follows the journal, before any caller hears of it.

use keylane_lanes::{
    Stream,
    journal::{Event, Fact},
};
use keylane_model::wire::Outcome;

use super::{Owner, pipeline::News};

/// The state may be one routine turn ahead of the entry.
pub(super) fn spread(owner: &Owner, News { entry, effects, hidden }: News, stream: &Stream) {
    let (data, alarms) = (owner.data(), owner.alarms());
    *data.hidden.write() = hidden;
    data.journal.note_references(&entry);
    if !effects.is_empty() {
        data.derived.add(entry.seq, effects);
        [&alarms.deriving, &alarms.firing, &alarms.jobs].iter().for_each(|it| it.notify_one());
    }
    let (mut has_messages, mut has_state, mut has_follow_ups) = (false, false, false);
    for fact in &entry.facts {
        match fact {
            Fact::Message(_) => has_messages = true,
            Fact::In(_, Event::Stepped { state: Some(_), .. } | Event::StateCleared(_)) | Fact::Unsubscribed(_) => {
                has_state = true
            }
            Fact::In(id, Event::Ended { outcome: Outcome::Nacked | Outcome::Released, leases, .. }) => {
                data.depot.cache.expect_again(data.id, *id, leases)
            }
            Fact::Erased(_) => [&alarms.clearing, &alarms.filing].iter().for_each(|it| it.notify_one()),
            Fact::Erasing(_) => alarms.scrubbing.notify_one(),
            Fact::Bundling => _ = data.bundles_after.set(entry.seq),
            Fact::Posted(_) => has_follow_ups = true,
            Fact::In(_, Event::Queued { .. }) => alarms.jobs.notify_one(),
            Fact::In(_, Event::Reconfigured(_)) => [&alarms.jobs, &alarms.filing].iter().for_each(|it| it.notify_one()),
            Fact::Indexed { .. } | Fact::Configured(_) => alarms.compaction.notify_one(),
            _ => {}
        }
    }
    if stream.subscriptions().any(|found| found.lag().is_some() || stream.letters_due_at(found).is_some()) {
        alarms.jobs.notify_one();
    }
    if has_state {
        alarms.filing.notify_one();
    }
    if has_follow_ups {
        alarms.forwarding.notify_one();
    }
    alarms.checkpoint.notify_one();
    alarms.report.notify_one();
    if has_messages {
        data.depot.cache.keep_entry(data.id, entry);
    }
}
