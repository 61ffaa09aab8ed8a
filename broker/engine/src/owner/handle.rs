//! The handle on a stream's owner: all that calls and chores see of it.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use keylane_lanes::{
    Effect, Stream,
    journal::{Body, Content},
};
use keylane_model::{Code, Key, Name, Offset, Position, Problem, Seq, StreamId, Time, wire::Target};
use tokio::{sync::Notify, task::JoinHandle};
use tokio_util::sync::CancellationToken;

use super::{
    Core, Holdings, Shortage, Surroundings,
    mailbox::{Errand, Mailbox},
    receipt::Signer,
};
use crate::{
    base::{Account, Answer, Refusal, Signal, sleep_until},
    cluster::Meters,
    storage::{StreamData, first_at},
};

/// How long a call waits for derived rows to be written.
const DERIVING_PATIENCE: Duration = Duration::from_secs(15);

pub struct Owner {
    data: StreamData,
    /// Its takeover entry.
    epoch: Seq,
    signer: Signer,
    alarms: Alarms,
    mailbox: Mailbox,
    stop: CancellationToken,
    surroundings: Arc<Surroundings>,
    holdings: Arc<Holdings>,
    /// Why the stream has stopped, if a message that it must deliver cannot be read.
    damage: OnceLock<Refusal>,
    last_entry: AtomicU64,
    written_bytes: AtomicU64,
    /// No stored snapshot is followed by an entry before this one, and how far a scrub wants that to rise.
    replay_start: Signal<Seq>,
    wanted_replay_start: AtomicU64,
}

/// What wakes each chore.
#[derive(Default)]
pub(crate) struct Alarms {
    pub deriving: Notify,
    pub firing: Notify,
    pub jobs: Notify,
    pub checkpoint: Notify,
    pub compaction: Notify,
    pub report: Notify,
    pub filing: Notify,
    pub forwarding: Notify,
    pub clearing: Notify,
    pub scrubbing: Notify,
    /// It never rings, as that chore runs once.
    pub weighing: Notify,
}

impl Owner {
    pub(super) fn new(
        Core { stream, holdings, .. }: &Core,
        data: StreamData,
        mailbox: Mailbox,
        surroundings: Arc<Surroundings>,
        stop: CancellationToken,
    ) -> Self {
        let (epoch, signer) = (stream.seq(), Signer::new(stream.receipt_key().expect("a takeover leaves a key")));
        let (alarms, damage, last_entry, written_bytes, replay_start, wanted_replay_start) = Default::default();
        let holdings = holdings.clone();
        Self {
            data,
            epoch,
            signer,
            alarms,
            mailbox,
            stop,
            surroundings,
            holdings,
            damage,
            last_entry,
            written_bytes,
            replay_start,
            wanted_replay_start,
        }
    }

    pub(crate) fn id(&self) -> StreamId {
        self.data.id
    }

    pub(crate) fn epoch(&self) -> Seq {
        self.epoch
    }

    pub(crate) fn data(&self) -> &StreamData {
        &self.data
    }

    pub(crate) fn signer(&self) -> &Signer {
        &self.signer
    }

    pub(crate) fn alarms(&self) -> &Alarms {
        &self.alarms
    }

    pub(crate) fn meters(&self) -> &Meters {
        &self.surroundings.meters
    }

    pub(crate) fn holdings(&self) -> &Holdings {
        &self.holdings
    }

    pub(crate) fn now(&self) -> Time {
        self.data.depot.environment.now()
    }

    /// Runs `decide` in a turn. The answer comes once that turn is durable, or has passed the fence.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        decide: impl FnOnce(&mut Core) -> Result<T, Problem> + Send + 'static,
    ) -> Answer<T> {
        self.submit(|core| {
            core.require_fence();
            decide(core)
        })
        .await
    }

    /// Like [`Self::run`], but a turn that writes nothing is not held against the fence.
    pub(crate) async fn submit<T: Send + 'static>(
        &self,
        decide: impl FnOnce(&mut Core) -> Result<T, Problem> + Send + 'static,
    ) -> Answer<T> {
        self.mailbox.in_turn(None, decide, |decided, _| Ok(decided?)).await
    }

    /// Like [`Self::run`] if it has acks, and otherwise like [`Self::submit`]. The turn may be put off for a moment.
    pub(crate) async fn run_errand<T: Send + 'static>(
        &self,
        errand: Errand,
        decide: impl FnOnce(&mut Core) -> Result<T, Problem> + Send + 'static,
    ) -> Answer<T> {
        let has_acks = !errand.acks.is_empty();
        let decide = move |core: &mut Core| {
            if has_acks {
                core.require_fence();
            }
            decide(core)
        };
        self.mailbox.in_turn(Some(errand), decide, |decided, _| Ok(decided?)).await
    }

    /// Reads the state between two turns, when all of it is durable. A deposed owner's may be out of date.
    pub(crate) async fn peek<T: Send + 'static>(&self, read: impl FnOnce(&Stream) -> T + Send + 'static) -> Answer<T> {
        self.mailbox.in_turn(None, |_| (), |(), stream| Ok(read(stream))).await
    }

    /// Changes the state for a chore.
    pub(crate) async fn change(&self, decide: impl FnOnce(&mut Stream) + Send + 'static) -> Answer<()> {
        self.mailbox.in_turn(None, |core| decide(&mut core.stream), |(), _| Ok(())).await
    }

    /// The first retained message at or after a target, and its offset; or else the end of the log.
    pub(crate) async fn locate(&self, target: Target) -> Answer<(Position, Offset)> {
        let bounds = move |stream: &Stream| {
            let log = stream.log();
            let entries = match target {
                Target::Earliest => return (None, (log.start(), log.first_offset())),
                Target::Latest => None,
                Target::Offset(offset) => log.entries_at_offset(offset),
                Target::Time(time) => log.entries_at_time(time),
            };
            (entries, (stream.next_position(), log.next_offset()))
        };
        match self.peek(bounds).await? {
            (Some(entries), _) => first_at(&self.data.journal, target, entries).await,
            (None, otherwise) => Ok(otherwise),
        }
    }

    /// Waits until dead letters, scheduled messages and operations reflect all that was durable before this call.
    pub(crate) async fn caught_up(&self) -> Answer<()> {
        self.while_deriving(self.data.derived.caught_up()).await
    }

    /// The same, without asking for any write to be made sooner.
    pub(crate) async fn caught_up_at_leisure(&self) -> Answer<()> {
        self.while_deriving(self.data.derived.caught_up_at_leisure()).await
    }

    /// The same for a reader that has passed the rows of some effects.
    pub(crate) async fn caught_up_but_for(&self, is_behind: impl Fn(&Effect) -> bool) -> Answer<()> {
        self.while_deriving(self.data.derived.caught_up_but_for(is_behind)).await
    }

    /// Holds back a call that would add to derived rows while too many are unwritten.
    pub(crate) async fn room_to_derive(&self) -> Answer<()> {
        self.while_deriving(self.data.derived.room()).await
    }

    pub(crate) async fn room_to_fire(&self) -> Answer<()> {
        self.while_deriving(self.data.derived.room_to_fire()).await
    }

    async fn while_deriving(&self, wait: impl Future<Output = ()>) -> Answer<()> {
        let waited = tokio::time::timeout(DERIVING_PATIENCE, self.unless_stopped(wait)).await;
        let behind = || Code::Unavailable.because("The database is not keeping up. Try again shortly.").into();
        waited.map_err(|_| self.data.derived.damage.lock().clone().unwrap_or_else(behind))?
    }

    pub(crate) async fn unless_stopped<T>(&self, wait: impl Future<Output = T>) -> Answer<T> {
        self.stop.run_until_cancelled(wait).await.ok_or_else(Refusal::moving)
    }

    pub(super) async fn stopped(&self) {
        self.stop.cancelled().await;
    }

    /// Runs work in a task of its own, which outlasts its caller but not this owner.
    pub(crate) fn detach(&self, work: impl Future<Output = ()> + Send + 'static) -> JoinHandle<Option<()>> {
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(work))
    }

    pub(crate) async fn sleep_until(&self, time: Option<Time>) {
        let is_trusted = self.surroundings.membership.trusted_time().is_some();
        sleep_until(&*self.data.depot.environment, is_trusted, time).await;
    }

    /// A project's use of the memory for lanes, on this whole broker.
    pub(crate) fn lane_memory(&self, project: &Name, is_local: bool) -> Account {
        self.surroundings.lane_memory.account(project, is_local)
    }

    /// Must come before a turn in which a reader may fall behind, since not every release can read that.
    pub(crate) async fn allow_shedding(&self) -> Result<(), Problem> {
        self.surroundings.catalog.require_level("Letting it fall behind").await.map_err(|cause| {
            let Problem { code, detail, .. } = Shortage::Reader.problem();
            code.because(format!("{detail} {cause}"))
        })
    }

    pub(crate) fn check_whole(&self) -> Answer<()> {
        self.damage.get().cloned().map_or(Ok(()), Err)
    }

    /// Stops publishing and leasing for as long as this owner lasts.
    pub(crate) fn halt(&self, cause: &Refusal) {
        let damage = match cause {
            Refusal::Damaged(_) => cause.clone(),
            _ => Refusal::unreadable("the journal", cause),
        };
        if self.damage.set(damage).is_ok() {
            tracing::error!(stream = %self.id(), %cause, "stopping a stream, which cannot deliver one of its messages");
            self.alarms.report.notify_one();
        }
    }

    /// The latest durable entry.
    pub(crate) fn last_entry(&self) -> Seq {
        self.last_entry.load(Relaxed)
    }

    /// Journal bytes since the snapshot that it recovered from.
    pub(crate) fn written_bytes(&self) -> u64 {
        self.written_bytes.load(Relaxed)
    }

    pub(super) fn note_durable(&self, last_entry: Seq, bytes: u64) {
        self.last_entry.store(last_entry, Relaxed);
        self.written_bytes.fetch_add(bytes, Relaxed);
    }

    /// The turn must ask whether it [can store](Stream::can_store) them. If not, they have to be written again.
    pub(crate) async fn bodies(&self, contents: Vec<Content>, keys: &[&Key]) -> Answer<Vec<Body>> {
        self.data.journal.bodies(contents, keys, self.last_entry()).await
    }

    /// Waits until every stored snapshot is from after this entry, so that no recovery reads it.
    pub(crate) async fn snapshots_past(&self, seq: Seq) {
        self.wanted_replay_start.fetch_max(seq + 1, Relaxed);
        self.alarms.checkpoint.notify_one();
        self.replay_start.until(|start| *start > seq).await;
    }

    pub(crate) fn wants_snapshot(&self) -> bool {
        self.wanted_replay_start.load(Relaxed) > *self.replay_start.read()
    }

    pub(crate) fn note_replay_start(&self, seq: Seq) {
        self.replay_start.change(|start| *start = seq);
    }
}
