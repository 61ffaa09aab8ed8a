//! The owner of one stream: a commit loop that holds its lanes, and the handle through which all else reaches it.

mod activity;
mod commit;
mod consumers;
mod lifecycle;
mod read_ahead;
mod receipt;
mod recovery;
mod settings;
mod waiters;

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use keylane_lanes::{
    Stream,
    journal::{Body, Content, Record},
    passes, passes_by_key,
};
use keylane_model::{Code, Filter, Position, Problem, Seq, StreamId, SubscriptionId, wire::Message};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use self::{commit::Command, receipt::Signer, settings::InForce};
pub(crate) use self::{
    commit::Core,
    lifecycle::{Tenure, serve},
    settings::Declared,
    waiters::release,
};
use crate::{
    budget::Account,
    derived::{Derived, Letters, Schedule},
    index::Index,
    refusal::{Answer, Refusal},
    resources::Resources,
    storage::{Journal, Parts, Stored},
};

/// How long a call waits for derived rows to be written.
const DERIVING_PATIENCE: Duration = Duration::from_secs(15);

pub(crate) struct Owner {
    pub id: StreamId,
    /// Its takeover entry.
    pub epoch: Seq,
    pub resources: Arc<Resources>,
    pub journal: Journal,
    pub index: Arc<Index>,
    pub derived: Derived,
    pub signer: Signer,
    pub alarms: Alarms,
    /// Held from reading a scheduled message until it is fired or cancelled, so that only one of the two happens.
    pub unscheduling: tokio::sync::Mutex<()>,
    /// Journal bytes since the snapshot that it recovered from.
    pub written_bytes: AtomicU64,
    /// Held during a pass over the journal. Consumers that want the same messages wait for it.
    reading_ahead: Arc<tokio::sync::Mutex<()>>,
    /// Why the stream has stopped, if a message that it must deliver cannot be read.
    damage: OnceLock<Refusal>,
    /// Its project's use of the memory for lanes, once its settings say which project that is.
    account: OnceLock<Account>,
    last_entry: AtomicU64,
    in_force: Mutex<InForce>,
    mailbox: mpsc::Sender<Command>,
    stop: CancellationToken,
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
}

impl Owner {
    /// Runs `decide` in a turn. The answer comes once that turn is durable, or has passed the fence.
    pub async fn run<T: Send + 'static>(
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
    pub async fn submit<T: Send + 'static>(
        &self,
        decide: impl FnOnce(&mut Core) -> Result<T, Problem> + Send + 'static,
    ) -> Answer<T> {
        self.in_turn(decide, |decided, _| Ok(decided?)).await
    }

    /// Reads the state between two turns, when all of it is durable. A deposed owner's may be out of date.
    pub async fn peek<T: Send + 'static>(&self, read: impl FnOnce(&Stream) -> T + Send + 'static) -> Answer<T> {
        self.in_turn(|_| (), |(), stream| Ok(read(stream))).await
    }

    /// Changes the state for a chore.
    pub async fn change(&self, decide: impl FnOnce(&mut Stream) + Send + 'static) -> Answer<()> {
        self.in_turn(|core| decide(&mut core.stream), |(), _| Ok(())).await
    }

    /// Like [`Self::change`], for records whose bodies came from [`Self::bodies`].
    pub async fn change_with(
        &self,
        bodies: Vec<Body>,
        decide: impl FnOnce(&mut Stream, Vec<Body>) + Send + 'static,
    ) -> Answer<()> {
        // If a chunk is too old to refer to, the chore's next step writes it again.
        self.change(|stream| {
            if bodies.iter().all(|body| stream.can_store(body)) {
                decide(stream, bodies);
            }
        })
        .await
    }

    async fn in_turn<D: Send + 'static, T: Send + 'static>(
        &self,
        decide: impl FnOnce(&mut Core) -> D + Send + 'static,
        afterwards: impl FnOnce(D, &Stream) -> Answer<T> + Send + 'static,
    ) -> Answer<T> {
        let (sender, receiver) = oneshot::channel();
        let command: Command = Box::new(move |core| {
            if !sender.is_closed() {
                let decided = decide(core);
                core.after_turn(Box::new(|turn| {
                    drop(sender.send(turn.map_err(Refusal::clone).and_then(|stream| afterwards(decided, stream))));
                }));
            }
        });
        if let Err(mpsc::error::TrySendError::Full(_)) = self.mailbox.try_send(command) {
            return Err(Code::Overloaded
                .because("Too many calls wait for this stream. Slow down and try again.")
                .into());
        }
        // A command is dropped only if nothing of it was written.
        receiver.await.unwrap_or_else(|_| Err(Refusal::moving()))
    }

    /// Waits until dead letters, scheduled messages and operations reflect all that was durable before this call.
    pub async fn caught_up(&self) -> Answer<()> {
        self.while_deriving(self.derived.caught_up()).await
    }

    /// Holds back a call that would add to derived rows while too many are unwritten.
    pub async fn room_to_derive(&self) -> Answer<()> {
        self.while_deriving(self.derived.room()).await
    }

    async fn while_deriving(&self, wait: impl Future<Output = ()>) -> Answer<()> {
        let waited = tokio::time::timeout(DERIVING_PATIENCE, self.unless_stopped(wait)).await;
        waited.map_err(|_| Code::Unavailable.because("The database is not keeping up. Try again shortly."))?
    }

    pub async fn unless_stopped<T>(&self, wait: impl Future<Output = T>) -> Answer<T> {
        self.stop.run_until_cancelled(wait).await.ok_or_else(Refusal::moving)
    }

    pub fn has_room_for_lanes(&self) -> bool {
        self.account.get().is_none_or(|account| self.resources.lane_memory.has_room_in(account))
    }

    pub fn check_whole(&self) -> Answer<()> {
        self.damage.get().cloned().map_or(Ok(()), Err)
    }

    /// Stops publishing and leasing for as long as this owner lasts.
    pub fn halt(&self, cause: &Refusal) {
        let damage = match cause {
            Refusal::Damaged(_) => cause.clone(),
            _ => Refusal::unreadable("the journal", cause),
        };
        if self.damage.set(damage).is_ok() {
            tracing::error!(stream = %self.id, %cause, "stopping a stream, which cannot deliver one of its messages");
            self.alarms.report.notify_one();
        }
    }

    /// The latest durable entry.
    pub fn last_entry(&self) -> Seq {
        self.last_entry.load(Relaxed)
    }

    pub async fn bodies(&self, contents: Vec<Content>) -> Answer<Vec<Body>> {
        self.journal.bodies(contents, self.last_entry()).await
    }

    pub async fn message(&self, position: Position) -> Answer<(Stored, Content)> {
        let stored = self.journal.records(&[position]).await?.remove(0);
        let content = self.journal.content(&stored.record.body).await?;
        Ok((stored, content))
    }

    /// It reads a chunk only for headers that the filter needs.
    pub async fn passes(&self, filter: Option<&Filter>, record: &Record) -> Answer<bool> {
        let Some(filter) = filter else { return Ok(true) };
        Ok(match passes_by_key(filter, &record.key) {
            Some(verdict) => verdict,
            None => passes(filter, &record.key, &self.journal.content(&record.body).await?.headers),
        })
    }

    /// A message of the log, as lists show it.
    pub async fn show(&self, stored: Stored) -> Answer<Message> {
        let logged = stored.logged()?;
        let Parts { payload, headers } = Parts::of(&self.journal.content(&stored.record.body).await?)?;
        let (id, key) = (logged.origin.id(self.id), stored.record.key);
        Ok(Message { id, offset: logged.offset, key, payload, headers, published_at: logged.at })
    }

    pub fn letters(&self, subscription: SubscriptionId) -> Letters<'_> {
        Letters { store: &*self.resources.store, stream: self.id, subscription }
    }

    pub fn schedule(&self) -> Schedule<'_> {
        Schedule { store: &*self.resources.store, stream: self.id }
    }
}
