//! How many bytes a stream's scheduled messages have. The stored state has only their number.
//!
//! Turns count what they schedule and unschedule. What earlier owners scheduled is weighed from its rows, a page at a
//! time, and one of those that leaves before its row is reached was never counted.

use keylane_lanes::{
    Stream,
    journal::{Fact, Kind, Pending},
};
use keylane_model::{Position, Seq};
use keylane_store::RowKey;
use parking_lot::Mutex;

use crate::storage::derived::Weight;

pub(crate) struct ScheduledBytes {
    /// Messages from before this were scheduled by earlier owners.
    takeover: Position,
    tally: Mutex<Tally>,
}

#[derive(Default)]
struct Tally {
    bytes: u64,
    /// The last row that was weighed.
    reached: Option<RowKey>,
    /// The first fact that has not been counted.
    followed: Position,
}

impl ScheduledBytes {
    pub(super) fn new(epoch: Seq) -> Self {
        Self { takeover: Position::start_of(epoch), tally: Mutex::default() }
    }

    pub fn of(&self, stream: &Stream) -> u64 {
        self.follow(stream);
        let mut tally = self.tally.lock();
        if stream.scheduled() == 0 {
            // A row gives its message's size only to within a few bytes, which must not add up.
            tally.bytes = 0;
        }
        tally.bytes
    }

    /// Counts what this turn has decided since the last call.
    pub(super) fn follow(&self, stream: &Stream) {
        let next = stream.next_position();
        let from = std::mem::replace(&mut self.tally.lock().followed, next).max(Position::start_of(next.seq()));
        for fact in &stream.decided()[from.index()..] {
            match fact {
                Fact::Message(record) => match record.kind {
                    Kind::Scheduled { .. } | Kind::Armed { .. } => self.tally.lock().bytes += record.bytes() as u64,
                    Kind::Fired { origin, .. } => {
                        self.remove(Weight::of(
                            stream.id(),
                            &record.key,
                            Pending { origin, bytes: record.bytes() as u32 },
                        ));
                    }
                    Kind::Published { .. } | Kind::Redriven { .. } => {}
                },
                Fact::Disarmed { key, timers } => {
                    timers.iter().for_each(|(_, pending)| self.remove(Weight::of(stream.id(), key, *pending)));
                }
                _ => {}
            }
        }
    }

    /// A cancel by id has to call it, since that fact does not give the size.
    pub fn remove(&self, Weight { row, position, bytes }: Weight) {
        let mut tally = self.tally.lock();
        if position >= self.takeover || Some(row) <= tally.reached {
            tally.bytes = tally.bytes.saturating_sub(bytes);
        }
    }

    pub fn reached(&self) -> Option<RowKey> {
        self.tally.lock().reached
    }

    /// Takes the rows that follow [`Self::reached`]. Nothing may fire or be cancelled by id between their reading and
    /// this. A timer that is replaced just then counts until the next takeover.
    pub fn weigh(&self, weights: Vec<Weight>) {
        let mut tally = self.tally.lock();
        for Weight { row, position, bytes } in weights {
            tally.reached = Some(row);
            tally.bytes += if position < self.takeover { bytes } else { 0 };
        }
    }

    /// Takes rows in bundles, once all others have been weighed. If weighing takes several pages, a message that leaves
    /// its bundle in between may be taken off though it was never counted.
    pub fn weigh_bundled(&self, weights: Vec<Weight>) {
        self.weigh(weights);
        self.tally.lock().reached = Some(RowKey([u64::MAX; 6]));
    }
}
