//! What outlives the log: dead letters, scheduled messages and the record of operations.
//!
//! Their rows are a function of the journal. The owner writes them behind its commits, in transactions that move the
//! stream's mark only if nobody else has, so a deposed owner cannot write them late.

mod letters;
pub mod operations;
mod scheduled;
mod search;

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use keylane_lanes::{Effect, STEP};
use keylane_model::{Seq, Time, limits};
use keylane_store::{Row, RowKey, Table, Transaction, catalog::Mark};
use parking_lot::Mutex;

pub(crate) use self::{
    letters::{Letter, Letters},
    scheduled::{Schedule, Waiting},
    search::Search,
};
use crate::{
    chores::{AT_ONCE, Chore},
    owner::Owner,
    refusal::Answer,
    signal::Signal,
};

/// Calls that make effects wait while this many are not yet written.
const BACKLOG_EFFECTS: usize = 10 * STEP;
const TRANSACTION_ROWS: usize = 3 * STEP;
const TRANSACTION_BYTES: usize = 4 * limits::MIB;

/// The effects that are durable in the journal and not yet written as rows.
pub(crate) struct Derived {
    pending: Mutex<VecDeque<(Seq, Effect)>>,
    progress: Signal<u64>,
}

impl Derived {
    pub fn new(pending: VecDeque<(Seq, Effect)>) -> Self {
        Self { pending: Mutex::new(pending), progress: Signal::default() }
    }

    pub fn add(&self, seq: Seq, effects: Vec<Effect>) {
        self.pending.lock().extend(effects.into_iter().map(|effect| (seq, effect)));
    }

    /// Waits until the rows reflect every entry that was durable when this was called.
    pub async fn caught_up(&self) {
        let Some(wanted) = self.pending.lock().back().map(|(seq, _)| *seq) else { return };
        self.until(|pending| pending.front().is_none_or(|(seq, _)| *seq > wanted)).await;
    }

    pub async fn room(&self) {
        self.until(|pending| pending.len() < BACKLOG_EFFECTS).await;
    }

    /// Counts the times that rows were written.
    pub fn progress(&self) -> &Signal<u64> {
        &self.progress
    }

    async fn until(&self, done: impl Fn(&VecDeque<(Seq, Effect)>) -> bool) {
        self.progress.until(|_| done(&self.pending.lock())).await;
    }

    fn written(&self, effects: impl FnOnce(&VecDeque<(Seq, Effect)>) -> usize) {
        let mut pending = self.pending.lock();
        let count = effects(&pending);
        pending.drain(..count);
        drop(pending);
        if count > 0 {
            self.progress.change(|times| *times += 1);
        }
    }
}

/// Rows to write or remove. A later change to a row replaces an earlier one.
#[derive(Default)]
pub(crate) struct Edits {
    rows: BTreeMap<(Table, RowKey), Option<Bytes>>,
    bytes: usize,
}

impl Edits {
    fn put(&mut self, table: Table, key: RowKey, value: Bytes) {
        self.bytes += value.len();
        self.rows.insert((table, key), Some(value));
    }

    fn remove(&mut self, table: Table, keys: impl IntoIterator<Item = RowKey>) {
        self.rows.extend(keys.into_iter().map(|key| ((table, key), None)));
    }

    fn is_full(&self) -> bool {
        self.rows.len() >= TRANSACTION_ROWS || self.bytes >= TRANSACTION_BYTES
    }

    async fn add(&mut self, owner: &Owner, effect: &Effect) -> Answer<()> {
        match effect {
            Effect::Scheduled(position) => {
                let (stored, content) = owner.message(*position).await?;
                let (origin, key) = (stored.record.origin(*position), stored.record.key);
                owner.schedule().put(&Waiting { origin, key, published_at: stored.at, content }, self);
            }
            Effect::Unscheduled { origin, key } => owner.schedule().remove(*origin, key, self),
            Effect::DeadLettered(id, dying) => {
                let (stored, content) = owner.message(dying.position).await?;
                owner.letters(*id).put(&Letter::new(dying, &stored, content)?, self);
            }
            Effect::LettersRemoved(id, letters) => {
                letters.iter().for_each(|letter| owner.letters(*id).remove(letter, self));
            }
            Effect::Operation(id, record) => operations::put(owner.id, *id, record, self),
        }
        Ok(())
    }
}

/// The chore that writes pending effects. An entry's effects may span transactions, as writing one again is harmless.
pub(crate) struct Deriving;

impl Chore for Deriving {
    const NAME: &str = "deriving";

    async fn step(&mut self, owner: &Owner) -> Answer<Option<Time>> {
        let derived = &owner.derived;
        if derived.pending.lock().is_empty() {
            return Ok(None);
        }
        let mark = owner.resources.catalog.slot::<Mark>(&owner.id.to_string()).await?;
        let mut derived_through = mark.record.as_ref().map_or(0, |mark| mark.derived_through);
        derived.written(|pending| pending.partition_point(|(seq, _)| *seq <= derived_through));

        let (mut edits, mut taken) = (Edits::default(), 0);
        while let Some((seq, effect)) = { derived.pending.lock().get(taken).cloned() } {
            if edits.is_full() {
                derived_through = seq - 1;
                break;
            }
            edits.add(owner, &effect).await?;
            (taken, derived_through) = (taken + 1, seq);
        }
        let mut transaction = Transaction::from_iter([mark.set(&Mark { derived_through })]);
        for ((table, key), value) in edits.rows {
            match value {
                Some(value) => transaction.puts.push((table, Row { key, value })),
                None => transaction.removals.push((table, key)),
            }
        }
        if taken > 0 && owner.resources.store.transact(transaction).await? {
            derived.written(|_| taken);
        }
        Ok(AT_ONCE)
    }
}
