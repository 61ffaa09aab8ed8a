//! The entries on their way to the journal: one, or two while the stream is quiet.
//!
//! The second is sent together with the first, which is sent again, and the store takes it only if the first has its
//! place. So the journal has no gap and no orphan, and a takeover entry in either place still fences this owner.
//! `tests/models/takeover.pml` checks that.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{
    FutureExt,
    future::{BoxFuture, OptionFuture, ready},
};
use keylane_lanes::Entry;
use keylane_store::{Appended, Permanence};
use tokio::time::Instant;

use super::Owner;

/// An entry with more than this shows a stream so busy that sharing a commit saves more than overlapping two.
const QUIET_FACTS: usize = 16;
const QUIET_BYTES: usize = 16 << 10;
/// An append that has taken this long may be a stall, whose length a turn must know before it lets leases run out.
const OVERLAP: Duration = Duration::from_millis(100);

pub(super) struct Append {
    pub entry: Arc<Entry>,
    pub bytes: Bytes,
    started: Instant,
}

/// It ends with `None` if it leaves the outcome open.
type Try = BoxFuture<'static, Option<Appended>>;

pub(super) struct Appends {
    owner: Arc<Owner>,
    /// The oldest first, and the try that is under way for each.
    waiting: VecDeque<Append>,
    tries: [Option<Try>; 2],
}

impl Appends {
    pub fn new(owner: Arc<Owner>) -> Self {
        Self { owner, waiting: VecDeque::new(), tries: [None, None] }
    }

    pub fn oldest_since(&self) -> Option<Instant> {
        self.waiting.front().map(|oldest| oldest.started)
    }

    /// Until when another entry may follow the one that is under way, if at all.
    pub fn room_until(&self) -> Option<Instant> {
        let Append { entry, bytes, started } = self.waiting.front().filter(|_| self.waiting.len() == 1)?;
        let is_quiet = entry.facts.len() <= QUIET_FACTS && bytes.len() <= QUIET_BYTES;
        (is_quiet && self.owner.data().depot.store.pairs_at_once()).then(|| *started + OVERLAP)
    }

    /// It is sent once [`Self::next`] is awaited.
    pub fn add(&mut self, entry: Arc<Entry>) {
        assert!(self.waiting.len() < 2, "an entry is sent only once all but one before it are durable");
        let append = Append { started: Instant::now(), bytes: entry.encode(), entry };
        self.tries[1] = self.waiting.front().map(|first| first.with(&append, self.owner.clone()));
        self.waiting.push_back(append);
    }

    /// The oldest and its outcome, once that is known. It is safe to cancel.
    pub async fn next(&mut self) -> (Append, Appended) {
        let [first, second] = &mut self.tries;
        let outcome = loop {
            tokio::select! {
                biased;
                outcome = first.get_or_insert_with(|| self.waiting[0].alone(self.owner.clone())) => match outcome {
                    Some(outcome) => break outcome,
                    None => *first = None,
                },
                // A pair that is durable answers for both of its entries.
                Some(outcome) = OptionFuture::from(second.as_mut()) => {
                    *second = outcome.map(|_| ready(outcome).boxed());
                    if let Some(outcome) = outcome {
                        break outcome;
                    }
                }
            }
        };
        *first = second.take();
        (self.waiting.pop_front().expect("it has just been tried"), outcome)
    }
}

impl Append {
    /// All entries before it must be durable.
    fn alone(&self, owner: Arc<Owner>) -> Try {
        let (entry, bytes) = (self.entry.clone(), self.bytes.clone());
        async move { Some(owner.data().journal.append(&entry, bytes, Permanence::Trimmable).await) }.boxed()
    }

    fn with(&self, next: &Self, owner: Arc<Owner>) -> Try {
        let (seq, bytes) = (self.entry.seq, [self.bytes.clone(), next.bytes.clone()]);
        async move { owner.data().journal.append_pair(seq, bytes).await.then_some(Appended::Durable) }.boxed()
    }
}
