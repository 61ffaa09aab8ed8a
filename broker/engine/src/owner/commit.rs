//! The commit loop. One commit is in flight, and the commands that arrive meanwhile form the next.

use std::{
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use foldhash::HashMap;
use keylane_lanes::{
    Effect, Entry, Original, Stream,
    journal::{Event, Fact},
};
use keylane_model::{Duration, Time};
use keylane_store::{Appended, Permanence};
use tokio::{sync::mpsc, time::Instant};

use super::{Owner, activity::Activity, consumers::Consumers, waiters::Waiters};
use crate::{budget::Share, index::Index, metrics, refusal::Refusal};

/// The most commands that wait for a turn, and the most in one turn.
pub(super) const MAILBOX_COMMANDS: usize = 16_384;
/// Callers wait this long for a commit. After that they are told, and the commit goes on without them.
const PATIENCE: Duration = Duration::from_secs(5);
/// A commit that takes longer kept consumers from settling, so their leases get the time back.
const STALL: Duration = Duration::from_secs(1);

pub(super) type Command = Box<dyn FnOnce(&mut Core) + Send>;
/// Gets the state once the turn is durable, or else the reason why it is not.
type Reply = Box<dyn FnOnce(Result<&Stream, &Refusal>) + Send>;

/// What a command works on.
pub(crate) struct Core {
    pub stream: Stream,
    pub waiters: Waiters,
    pub consumers: Consumers,
    pub activity: Activity,
    pub index: Arc<Index>,
    /// The idempotency keys of this turn, which the index does not know yet.
    pub used: HashMap<u128, Original>,
    replies: Vec<Reply>,
    needs_fence: bool,
}

impl Core {
    /// Makes this turn prove, even if it writes nothing, that no other owner has taken over.
    pub fn require_fence(&mut self) {
        self.needs_fence = true;
    }

    pub(super) fn after_turn(&mut self, reply: Reply) {
        self.replies.push(reply);
    }

    fn answer(&mut self, outcome: Result<(), &Refusal>) {
        self.replies.drain(..).for_each(|reply| reply(outcome.map(|()| &self.stream)));
    }
}

pub(super) struct CommitLoop {
    owner: Arc<Owner>,
    core: Core,
    mailbox: mpsc::Receiver<Command>,
    writer: u64,
    memory: Share,
    /// The broker's downtime as of the last turn, and how long that turn's commit took if it stalled.
    downtime: Duration,
    stall: Duration,
}

/// The loop must end: another owner has taken over, or this one was told to stop.
struct Ended;

impl CommitLoop {
    pub fn new(owner: Arc<Owner>, stream: Stream, mailbox: mpsc::Receiver<Command>, writer: u64) -> Self {
        let memory = owner.resources.lane_memory.share(0);
        let (waiters, downtime) = (Waiters::new(owner.mailbox.downgrade()), owner.resources.membership.downtime());
        let (consumers, used, replies) = Default::default();
        let (activity, index) = (Activity::new(stream.now()), owner.index.clone());
        let core = Core { stream, waiters, consumers, activity, index, used, replies, needs_fence: false };
        let mut commit_loop = Self { owner, core, mailbox, writer, memory, downtime, stall: Duration::ZERO };
        commit_loop.account_for_memory();
        commit_loop
    }

    fn account_for_memory(&mut self) {
        self.memory.resize(self.core.stream.footprint());
        if let Some(config) = self.core.stream.config() {
            self.owner
                .account
                .get_or_init(|| self.owner.resources.lane_memory.charge(&mut self.memory, &config.project));
        }
    }

    pub async fn run(mut self) {
        let owner = self.owner.clone();
        loop {
            let for_waiters = self.core.waiters.next_turn();
            let stream = &self.core.stream;
            let next_tick = stream.next_tick();
            let due = [next_tick, for_waiters, stream.next_sign_of_life(), stream.next_tidying()];
            let due = due.into_iter().flatten().min();
            let command = tokio::select! {
                biased;
                () = owner.stop.cancelled() => break,
                command = self.mailbox.recv() => command,
                () = owner.resources.sleep_until(due) => None,
                () = owner.resources.closing.cancelled(), if for_waiters.is_some() => None,
            };
            let outcome = if let Some(now) = owner.resources.membership.trusted_time() {
                if next_tick.is_some_and(|due| due <= now) {
                    // A backoff that ends, or a token, changes the counts without an entry.
                    owner.alarms.report.notify_one();
                }
                self.turn(now, command).await
            } else {
                // Nobody can settle while the broker is cut off, so no lease may run out either.
                drop(command);
                self.endure(owner.resources.membership.trusted(), &Refusal::moving()).await.map(drop)
            };
            if outcome.is_err() {
                return;
            }
        }
        // The next owner gives leases back the time since the last entry, so leave it a fresh one.
        self.mailbox.close();
        if let Some(now) = owner.resources.membership.trusted_time() {
            let lost = self.begin(now);
            self.core.stream.stalled(lost);
            let _ = self.commit().await;
        }
    }

    /// Starts a turn, and says for how long consumers have been unable to settle.
    fn begin(&mut self, now: Time) -> Duration {
        let resources = &self.owner.resources;
        self.core.stream.begin(now, resources.environment.random());
        let before = std::mem::replace(&mut self.downtime, resources.membership.downtime());
        Duration::from_std(self.downtime.to_std() - before.to_std()).max(std::mem::take(&mut self.stall))
    }

    async fn turn(&mut self, now: Time, first: Option<Command>) -> Result<(), Ended> {
        let lost = self.begin(now);
        let core = &mut self.core;
        if lost > Duration::ZERO || core.stream.next_sign_of_life().is_some_and(|due| due <= now) {
            core.stream.stalled(lost);
        }
        core.stream.tick();
        first.into_iter().for_each(|command| command(core));
        for _ in 1..MAILBOX_COMMANDS {
            let Some(command) = (!core.stream.is_full()).then(|| self.mailbox.try_recv().ok()).flatten() else { break };
            command(core);
        }
        if self.owner.check_whole().is_err() {
            core.waiters.dismiss();
        }
        core.waiters.serve(&mut core.stream);
        if self.owner.resources.closing.is_cancelled() {
            core.waiters.dismiss();
        }
        self.commit().await
    }

    async fn commit(&mut self) -> Result<(), Ended> {
        let (owner, started) = (self.owner.clone(), Instant::now());
        let entry = self.core.stream.finish(self.writer);
        let outcome = match (&entry, std::mem::take(&mut self.core.needs_fence)) {
            (Some(entry), _) => {
                let bytes = entry.encode();
                owner.written_bytes.fetch_add(bytes.len() as u64, Relaxed);
                let trouble = Refusal::unknown("the database has not confirmed the commit");
                self.endure(owner.journal.append(entry.seq, bytes, Permanence::Trimmable), &trouble).await?
            }
            (None, true) => self.endure(owner.journal.confirm(self.core.stream.seq()), &Refusal::moving()).await?,
            (None, false) => Appended::Durable,
        };
        if outcome == Appended::Fenced {
            tracing::info!(stream = %owner.id, "another owner has taken over, or the stream was deleted");
            self.core.answer(Err(&Refusal::moving()));
            return Err(Ended);
        }
        let took = Duration::from_std(started.elapsed());
        self.stall = if took > STALL { took } else { Duration::ZERO };
        if let Some(entry) = entry {
            metrics::committed(&self.core.stream, &entry, started.elapsed());
            self.spread(entry);
        }
        self.account_for_memory();
        self.core.answer(Ok(()));
        self.core.waiters.deliver();
        Ok(())
    }

    /// Waits for the store. If that takes long, this turn's callers get `trouble`, and later ones are turned away.
    async fn endure<T>(&mut self, wait: impl Future<Output = T>, trouble: &Refusal) -> Result<T, Ended> {
        let mut wait = pin!(wait);
        if let Ok(done) = tokio::time::timeout(PATIENCE.to_std(), &mut wait).await {
            return Ok(done);
        }
        self.core.answer(Err(trouble));
        self.core.waiters.warn(trouble);
        self.core.waiters.dismiss();
        loop {
            tokio::select! {
                biased;
                done = &mut wait => return Ok(done),
                () = self.owner.stop.cancelled() => return Err(Ended),
                Some(command) = self.mailbox.recv() => drop(command),
            }
        }
    }

    /// Shows a durable entry to all that follows the journal, before any caller hears of it.
    fn spread(&mut self, entry: Entry) {
        let (owner, stream) = (&self.owner, &mut self.core.stream);
        let alarms = &owner.alarms;
        owner.last_entry.store(entry.seq, Relaxed);
        owner.index.add(&entry, stream.index());
        self.core.used.clear();
        self.core.activity.record(stream, &entry);

        let effects = stream.take_effects();
        // Firing waits for the rows by itself. Whoever writes them may never learn that it did.
        if effects.iter().any(|effect| matches!(effect, Effect::Scheduled(_))) {
            alarms.firing.notify_one();
        }
        if !effects.is_empty() {
            owner.derived.add(entry.seq, effects);
            alarms.deriving.notify_one();
            alarms.jobs.notify_one();
        }
        let mut has_messages = false;
        for fact in &entry.facts {
            match fact {
                Fact::Message(_) => has_messages = true,
                Fact::In(_, Event::Queued { .. } | Event::Reconfigured(_)) => alarms.jobs.notify_one(),
                Fact::Indexed { .. } | Fact::Configured(_) => alarms.compaction.notify_one(),
                Fact::Unsubscribed(id) => self.core.consumers.forget(*id),
                _ => {}
            }
        }
        alarms.checkpoint.notify_one();
        alarms.report.notify_one();
        if has_messages {
            owner.resources.cache.keep_entry(owner.id, Arc::new(entry));
        }
    }
}
