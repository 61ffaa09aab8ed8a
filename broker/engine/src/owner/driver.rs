//! The I/O around the commit pipeline: waiting for commands and times, and writing what a turn decided.

use std::{pin::pin, sync::Arc};

use futures::future::OptionFuture;
use keylane_lanes::{
    Effect, Entry,
    journal::{Event, Fact},
};
use keylane_model::{Duration, wire::Outcome};
use keylane_store::{Appended, Permanence};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    Core, Owner, Recovered, Surroundings,
    fence::Check,
    inbox::Inbox,
    mailbox::Mailbox,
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
/// A commit, a check or a takeover that takes longer kept consumers from settling, so their leases get the time back.
const STALL: Duration = Duration::from_secs(1);

pub(crate) struct Driver {
    owner: Arc<Owner>,
    surroundings: Arc<Surroundings>,
    pipeline: Pipeline,
    inbox: Inbox,
    check: Option<Check>,
    /// The broker's downtime as of the last turn, and how long that turn's commit took if it stalled.
    downtime: Duration,
    stall: Duration,
}

/// The loop must end: another owner has taken over, or this one was told to stop.
struct Ended;

fn stall_since(start: Instant) -> Duration {
    Some(Duration::from_std(start.elapsed())).filter(|took| *took > STALL).unwrap_or_default()
}

impl Driver {
    /// The driver of a stream that has just been taken over, and the handle on it.
    pub fn new(recovered: Recovered, surroundings: Arc<Surroundings>, stop: CancellationToken) -> (Self, Arc<Owner>) {
        let Recovered { stream, journal, index, effects, replayed_bytes, writer, taken_at, .. } = recovered;
        let data = StreamData::new(journal, index, Derived::new(effects, stream.seq()));
        *data.hidden.write() = stream.hidden().clone();
        stream.bundles_after().into_iter().for_each(|seq| _ = data.bundles_after.set(seq));
        let (mailbox, commands) = Mailbox::new();
        let waiters = Waiters::new(mailbox.way_back(), surroundings.reply_memory.clone());
        let core = Core::new(stream, waiters, LaneMemory::new(surroundings.lane_memory.clone()), data.index.clone());
        let owner = Arc::new(Owner::new(&core, data, mailbox, surroundings.clone(), stop));
        owner.note_durable(core.stream.seq(), replayed_bytes);
        let (pipeline, downtime) = (Pipeline::new(core, writer), surroundings.membership.downtime());
        let (inbox, stall) = (Inbox::new(commands), stall_since(taken_at));
        (Self { owner: owner.clone(), surroundings, pipeline, inbox, check: None, downtime, stall }, owner)
    }

    pub async fn run(mut self) {
        if self.serve().await.is_ok() {
            self.inbox.close();
            if let Some(ready) = self.moment().map(|moment| self.pipeline.sign_off(&moment)) {
                let _ = self.commit(ready).await;
            }
        }
    }

    /// Returns when it is told to stop.
    async fn serve(&mut self) -> Result<(), Ended> {
        let (owner, surroundings) = (self.owner.clone(), self.surroundings.clone());
        loop {
            let next_tick = self.pipeline.next_tick(owner.data().derived.has_room());
            let due = next_tick.into_iter().chain(self.pipeline.next_upkeep()).min();
            tokio::select! {
                biased;
                () = owner.stopped() => return Ok(()),
                Some(outcome) = OptionFuture::from(self.check.as_mut().map(Check::outcome)) => {
                    self.checked(outcome)?;
                    continue;
                }
                () = self.inbox.arrival() => {}
                () = owner.sleep_until(due) => {}
                () = surroundings.closing.cancelled(), if self.pipeline.has_waiters() => {}
            }
            // A check is not looked after while commands wait.
            let (pipeline, now, may_wait) = (&mut self.pipeline, owner.now(), self.check.is_none());
            self.inbox.gather(move |it| may_wait && pipeline.can_wait(it, now), owner.sleep_until(due)).await;
            let Some(moment) = self.moment() else {
                // Nobody can settle while the broker is cut off, so no lease may run out either.
                drop(self.inbox.next());
                if !self.pipeline.is_answered() {
                    self.pipeline.give_up(&Refusal::moving());
                }
                self.endure(surroundings.membership.trusted(), &Refusal::moving()).await?;
                continue;
            };
            if next_tick.is_some_and(|due| due <= moment.now) {
                // A backoff that ends, or a token, changes the counts without an entry.
                owner.alarms().report.notify_one();
            }
            let ready = self.pipeline.decide(&moment, std::iter::from_fn(|| self.inbox.next()));
            self.commit(ready).await?;
        }
    }

    /// `None` while this broker may not decide.
    fn moment(&mut self) -> Option<Moment> {
        let Surroundings { depot, membership, closing, .. } = &*self.surroundings;
        let now = membership.trusted_time()?;
        if let Some(check) = &mut self.check {
            let stall = stall_since(check.since);
            if stall > Duration::ZERO {
                (self.stall, check.since) = (stall, Instant::now());
            }
        }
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
        match ready {
            Ready::Append(entry) => self.append(entry).await?,
            Ready::Confirm(seq) => self.check = Some(Check::after(seq, self.owner.clone(), PATIENCE.to_std())),
            Ready::Nothing => {}
        }
        self.pipeline.answer();
        Ok(())
    }

    async fn append(&mut self, entry: Entry) -> Result<(), Ended> {
        self.check = None;
        let (owner, started, bytes) = (self.owner.clone(), Instant::now(), entry.encode());
        let (written, trouble) = (bytes.len() as u64, Refusal::unknown("the database has not confirmed the commit"));
        let append = owner.data().journal.append(&entry, bytes, Permanence::Trimmable);
        let outcome = self.endure(append, &trouble).await?;
        if outcome.is_none() {
            self.pipeline.give_up(&trouble);
        }
        if outcome != Some(Appended::Durable) {
            return Err(self.fenced());
        }
        self.stall = stall_since(started);
        self.inbox.look_back(|command| self.pipeline.can_wait(command, owner.now()));
        metrics::committed(self.pipeline.stream(), &entry, started.elapsed());
        owner.note_durable(entry.seq, written);
        let effects = self.pipeline.advance(&entry);
        self.spread(entry, effects);
        Ok(())
    }

    fn checked(&mut self, outcome: Option<Appended>) -> Result<(), Ended> {
        match outcome {
            Some(Appended::Durable) => {
                self.stall = self.check.take().map_or(Duration::ZERO, |check| stall_since(check.since));
                self.pipeline.confirmed();
            }
            Some(Appended::Fenced) => return Err(self.fenced()),
            None => self.pipeline.give_up(&Refusal::moving()),
        }
        Ok(())
    }

    fn fenced(&mut self) -> Ended {
        tracing::info!(stream = %self.owner.id(), "another owner has taken over, or the stream was deleted");
        self.pipeline.fenced();
        Ended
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
                () = self.inbox.arrival() => drop(self.inbox.next()),
            }
        }
    }

    /// Shows a durable entry to all that follows the journal, before any caller hears of it.
    fn spread(&self, entry: Entry, effects: Vec<Effect>) {
        let (data, alarms) = (self.owner.data(), self.owner.alarms());
        *data.hidden.write() = self.pipeline.stream().hidden().clone();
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
