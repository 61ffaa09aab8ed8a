//! Sealing the index, writing snapshots, and raising the floors below which the worker may remove.

use keylane_lanes::{Stream, journal::Family};
use keylane_model::{Duration, Seq, Time, limits};
use keylane_store::catalog::{Catalog, Floors};

use super::chore::{AT_ONCE, Chore};
use crate::{
    base::Answer,
    owner::Owner,
    storage::snapshot::{self, Header},
};

/// Less journal than this replays too quickly to be worth a snapshot.
const LEAST_JOURNAL_BYTES: u64 = 32 * limits::MIB as u64;
/// So that snapshots add at most a quarter to what is written.
const JOURNAL_PER_SNAPSHOT: u64 = 4;
/// Index rows leave the memory after this long, however few they are.
const LONGEST_OPEN: Duration = Duration::from_secs(600);

pub(crate) struct Checkpoints {
    /// The journal stays whole from the older one on, in case the newer one turns out damaged.
    older: Header,
    newer: Header,
    /// The owner's count of written bytes when the newer one was taken.
    written_bytes: u64,
    seal_at: Option<Time>,
    floors: Floors,
    catalog: Catalog,
}

impl Checkpoints {
    pub fn new(recovered_from: Header, floors: Floors, catalog: Catalog) -> Self {
        Self { older: Header::default(), newer: recovered_from, written_bytes: 0, seal_at: None, floors, catalog }
    }

    async fn seal(&mut self, owner: &Owner) -> Answer<()> {
        let (through, runs) = owner.data().index.seal().await?;
        owner.change(move |stream| stream.indexed(through, runs, Vec::new())).await?;
        self.seal_at = None;
        Ok(())
    }

    async fn snapshot(&mut self, owner: &Owner) -> Answer<()> {
        let (store, written_bytes) = (&*owner.data().depot.store, owner.written_bytes());
        let (header, state) = owner.peek(snapshot::take).await?;
        // A recovery from this snapshot will not see the effects of the entries before it.
        if owner.wants_snapshot() {
            owner.caught_up().await?;
        } else {
            owner.caught_up_at_leisure().await?;
        }
        snapshot::write(store, owner.id(), owner.data().depot.environment.random(), header, state).await?;
        (self.older, self.newer, self.written_bytes) = (self.newer, header, written_bytes);
        snapshot::remove_before(store, owner.id(), self.older.seq).await?;
        owner.note_replay_start(self.older.base);
        Ok(())
    }

    async fn raise(&mut self, owner: &Owner, journal: Seq, idempotency_keys: Seq) -> Answer<()> {
        let raise = |floors: &Floors| Floors {
            stream: owner.id(),
            journal: floors.journal.max(journal),
            idempotency_keys: floors.idempotency_keys.max(idempotency_keys),
        };
        let raised = raise(&self.floors);
        if raised != self.floors {
            // Messages that have left the log may still be on their way to the DLQ.
            owner.caught_up().await?;
            let update = |stored: Option<Floors>| Some(raise(stored.as_ref().unwrap_or(&raised)));
            self.catalog.update(&owner.id().to_string(), update).await?;
            self.floors = raised;
            owner.alarms().compaction.notify_one();
        }
        Ok(())
    }
}

/// The oldest entry that a message needs, and the oldest that an idempotency key does.
fn needs(stream: &Stream) -> (Seq, Seq) {
    let (runs, indexed_through) = stream.index();
    let oldest_keys = runs.iter().find(|run| run.family == Family::IdempotencyKeys);
    (stream.oldest_needed().unwrap_or(0), oldest_keys.map_or(indexed_through, |run| run.through))
}

impl Chore for Checkpoints {
    const NAME: &str = "checkpoints";
    const REST: Duration = Duration::from_millis(500);

    async fn step(&mut self, owner: &Owner) -> Answer<Option<Time>> {
        let (messages, keys) = owner.peek(needs).await?;
        let now = owner.now();
        let since = owner.written_bytes() - self.written_bytes;
        let outweighed = since >= LEAST_JOURNAL_BYTES.max(JOURNAL_PER_SNAPSHOT * self.newer.bytes);
        let holds_floor_down = messages > self.older.base.max(self.floors.journal);
        if outweighed || holds_floor_down || owner.wants_snapshot() {
            self.seal(owner).await?;
            self.snapshot(owner).await?;
        } else if owner.data().index.is_full() || self.seal_at.is_some_and(|at| at <= now) {
            self.seal(owner).await?;
        }
        self.raise(owner, messages.min(self.older.base), keys).await?;
        owner.data().journal.remove_spent_labels(owner.last_entry()).await?;
        if owner.data().index.has_open_rows() {
            self.seal_at.get_or_insert(now + LONGEST_OPEN);
        }
        Ok(if holds_floor_down || owner.wants_snapshot() { AT_ONCE } else { self.seal_at })
    }
}
