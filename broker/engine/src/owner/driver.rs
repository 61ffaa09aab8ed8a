//! The I/O around the commit pipeline: waiting for commands and times, and writing what a turn decided.

use std::{pin::pin, sync::Arc};

use keylane_lanes::{
    Effect, Entry,
    journal::{Event, Fact},
};
use keylane_model::Duration;
use keylane_store::{Appended, Permanence};
use tokio::{sync::mpsc, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    Core, Owner, Recovered, Surroundings,
    mailbox::{Command, Mailbox},
    memory::LaneMemory,
    pipeline::{Moment, Pipeline, Ready},
    waiters::Waiters,
};
use crate::{
    base::{Refusal, metrics},
    storage::{StreamData, derived::Derived},
};

/// Callers wait this long for a commit. After that they are told, and the commit goes on without them.
const PATIENCE: Duration = Duration::from_secs(5);
/// A commit that takes longer kept consumers from settling, so their leases get the time back.
const STALL: Duration = Duration::from_secs(1);

pub(crate) struct Driver {
    owner: Arc<Owner>,
    surroundings: Arc<Surroundings>,
    pipeline: Pipeline,
    commands: mpsc::Receiver<Command>,
    /// The broker's downtime as of the last turn, and how long that turn's commit took if it stalled.
    downtime: Duration,
    stall: Duration,
}

/// The loop must end: another owner has taken over, or this one was told to stop.
struct Ended;

impl Driver {
    /// The driver of a stream that has just been taken over, and the handle on it.
    pub fn new(recovered: Recovered, surroundings: Arc<Surroundings>, stop: CancellationToken) -> (Self, Arc<Owner>) {
        let Recovered { stream, journal, index, effects, replayed_bytes, writer, .. } = recovered;
        let data = StreamData::new(journal, index, Derived::new(effects, stream.seq()));
        *data.hidden.write() = stream.hidden().clone();
        stream.bundles_after().into_iter().for_each(|seq| _ = data.bundles_after.set(seq));
        let (mailbox, commands) = Mailbox::new();
        let waiters = Waiters::new(mailbox.way_back(), surroundings.reply_memory.clone());
        let core = Core::new(stream, waiters, LaneMemory::new(surroundings.lane_memory.clone()), data.index.clone());
        let owner = Arc::new(Owner::new(&core, data, mailbox, surroundings.clone(), stop));
        owner.note_durable(core.stream.seq(), replayed_bytes);
        let (pipeline, downtime) = (Pipeline::new(core, writer), surroundings.membership.downtime());
        (Self { owner: owner.clone(), surroundings, pipeline, commands, downtime, stall: Duration::ZERO }, owner)
    }

    pub async fn run(mut self) {
        let (owner, surroundings) = (self.owner.clone(), self.surroundings.clone());
        let membership = &surroundings.membership;
        loop {
            let next_tick = self.pipeline.next_tick(owner.data().derived.has_room());
            let due = next_tick.into_iter().chain(self.pipeline.next_upkeep()).min();
            let first = tokio::select! {
                biased;
                () = owner.stopped() => break,
                command = self.commands.recv() => command,
                () = owner.sleep_until(due) => None,
                () = surroundings.closing.cancelled(), if self.pipeline.has_waiters() => None,
            };
            let outcome = if let Some(moment) = self.moment() {
                if next_tick.is_some_and(|due| due <= moment.now) {
                    // A backoff that ends, or a token, changes the counts without an entry.
                    owner.alarms().report.notify_one();
                }
                let ready = self.pipeline.decide(&moment, first, std::iter::from_fn(|| self.commands.try_recv().ok()));
                self.commit(ready).await
            } else {
                // Nobody can settle while the broker is cut off, so no lease may run out either.
                drop(first);
                self.endure(membership.trusted(), &Refusal::moving()).await.map(drop)
            };
            if outcome.is_err() {
                return;
            }
        }
        self.commands.close();
        if let Some(ready) = self.moment().map(|moment| self.pipeline.sign_off(&moment)) {
            let _ = self.commit(ready).await;
        }
    }

    /// `None` while this broker may not decide.
    fn moment(&mut self) -> Option<Moment> {
        let Surroundings { depot, membership, closing, .. } = &*self.surroundings;
        let now = membership.trusted_time()?;
        let before = std::mem::replace(&mut self.downtime, membership.downtime());
        Some(Moment {
            now,
            seed: depot.environment.random(),
            lost: Duration::from_std(self.downtime.to_std() - before.to_std()).max(std::mem::take(&mut self.stall)),
            derived_through: self.owner.data().derived.through(),
            has_room_to_derive: self.owner.data().derived.has_room(),
            is_halted: self.owner.check_whole().is_err(),
            is_closing: closing.is_cancelled(),
        })
    }

    async fn commit(&mut self, ready: Ready) -> Result<(), Ended> {
        let (owner, started, mut written) = (self.owner.clone(), Instant::now(), 0);
        let journal = &owner.data().journal;
        let outcome = match &ready {
            Ready::Append(entry) => {
                let (bytes, trouble) = (entry.encode(), Refusal::unknown("the database has not confirmed the commit"));
                written = bytes.len() as u64;
                self.endure(journal.append(entry, bytes, Permanence::Trimmable), &trouble).await?
            }
            Ready::Confirm(seq) => self.endure(journal.confirm(*seq), &Refusal::moving()).await?,
            Ready::Nothing => Appended::Durable,
        };
        if outcome == Appended::Fenced {
            tracing::info!(stream = %owner.id(), "another owner has taken over, or the stream was deleted");
            self.pipeline.fenced();
            return Err(Ended);
        }
        let took = Duration::from_std(started.elapsed());
        self.stall = if took > STALL { took } else { Duration::ZERO };
        if let Ready::Append(entry) = ready {
            metrics::committed(self.pipeline.stream(), &entry, started.elapsed());
            owner.note_durable(entry.seq, written);
            let effects = self.pipeline.advance(&entry);
            self.spread(entry, effects);
        }
        self.pipeline.answer();
        Ok(())
    }

    /// Waits for the store. If that takes long, this turn's callers get `trouble`, and later ones are turned away.
    async fn endure<T>(&mut self, wait: impl Future<Output = T>, trouble: &Refusal) -> Result<T, Ended> {
        let mut wait = pin!(wait);
        if let Ok(done) = tokio::time::timeout(PATIENCE.to_std(), &mut wait).await {
            return Ok(done);
        }
        self.pipeline.give_up(trouble);
        loop {
            tokio::select! {
                biased;
                done = &mut wait => return Ok(done),
                () = self.owner.stopped() => return Err(Ended),
                Some(command) = self.commands.recv() => drop(command),
            }
        }
    }

    /// Shows a durable entry to all that follows the journal, before any caller hears of it.
    fn spread(&self, entry: Entry, effects: Vec<Effect>) {
        let (data, alarms) = (self.owner.data(), self.owner.alarms());
        *data.hidden.write() = self.pipeline.stream().hidden().clone();
        data.journal.note_references(&entry);
        // Firing waits for the rows by itself. Whoever writes them may never learn that it did.
        if effects.iter().any(|effect| matches!(effect, Effect::Scheduled(_) | Effect::Timer { now: Some(_), .. })) {
            alarms.firing.notify_one();
        }
        if !effects.is_empty() {
            data.derived.add(entry.seq, effects);
            alarms.deriving.notify_one();
            alarms.jobs.notify_one();
        }
        let (mut has_messages, mut has_state, mut has_follow_ups) = (false, false, false);
        for fact in &entry.facts {
            match fact {
                Fact::Message(_) => has_messages = true,
                Fact::In(_, Event::Stepped { state: Some(_), .. } | Event::StateCleared(_)) | Fact::Unsubscribed(_) => {
                    has_state = true
                }
                Fact::Erased(_) => [&alarms.clearing, &alarms.filing].iter().for_each(|it| it.notify_one()),
                Fact::Erasing(_) => alarms.scrubbing.notify_one(),
                Fact::Bundling => _ = data.bundles_after.set(entry.seq),
                Fact::Posted(_) => has_follow_ups = true,
                Fact::In(_, Event::Queued { .. }) => alarms.jobs.notify_one(),
                Fact::In(_, Event::Reconfigured(_)) => {
                    [&alarms.jobs, &alarms.filing].iter().for_each(|it| it.notify_one())
                }
                Fact::Indexed { .. } | Fact::Configured(_) => alarms.compaction.notify_one(),
                _ => {}
            }
        }
        let stream = self.pipeline.stream();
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
            data.depot.cache.keep_entry(data.id, Arc::new(entry));
        }
    }
}
