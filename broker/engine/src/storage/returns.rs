//! Messages that a window has given out, kept in case they are nacked. No plan foresees their next turn.

use std::collections::BTreeMap;

use keylane_lanes::{
    Grant,
    journal::{Ending, Fence, Next},
};
use keylane_model::Position;

/// What a collection and the allocator add to a message.
const SLOT_BYTES: usize = 48;
/// It takes this part of its window's room, and half of that is for each of its two kinds.
const SHARE: usize = 4;

pub(super) type Packed = Box<[u8]>;

pub(super) fn weight_of(packed: &Packed) -> usize {
    SLOT_BYTES + packed.len()
}

/// Messages in the order of their keys. If there are too many, the first go.
struct Kept<K> {
    messages: BTreeMap<K, Packed>,
    weight: usize,
}

impl<K> Default for Kept<K> {
    fn default() -> Self {
        Self { messages: BTreeMap::new(), weight: 0 }
    }
}

impl<K: Ord> Kept<K> {
    fn add(&mut self, key: K, packed: Packed) {
        self.weight += weight_of(&packed);
        self.weight -= self.messages.insert(key, packed).as_ref().map_or(0, weight_of);
    }

    fn take(&mut self, key: &K) -> Option<Packed> {
        self.messages.remove(key).inspect(|packed| self.weight -= weight_of(packed))
    }

    fn cut_to(&mut self, room: usize) {
        while self.weight > room
            && let Some((_, first)) = self.messages.pop_first()
        {
            self.weight -= weight_of(&first);
        }
    }
}

#[derive(Default)]
pub(super) struct Returns {
    given: Kept<(Fence, Position)>,
    nacked: Kept<Position>,
    /// It has no room until a message is to be tried again.
    is_needed: bool,
    room: usize,
}

impl Returns {
    pub fn room(&self) -> usize {
        self.room
    }

    pub fn weight(&self) -> usize {
        self.given.weight + self.nacked.weight
    }

    /// A window's room changes as other windows grow and go.
    pub fn fit(&mut self, room_of_window: usize) {
        self.room = if self.is_needed { room_of_window / SHARE } else { 0 };
        self.given.cut_to(self.room / 2);
        self.nacked.cut_to(self.room / 2);
    }

    pub fn note_given(&mut self, grant: &Grant, packed: Packed) {
        self.given.add((grant.fence, grant.position), packed);
        self.given.cut_to(self.room / 2);
    }

    /// Keeps those messages of these leases that will have another turn.
    pub fn note_nacked(&mut self, endings: &[Ending], room_of_window: usize) {
        for Ending { position: head, attempt, next } in endings {
            let is_retried = matches!(next, Next::RetryAt(_));
            self.is_needed |= is_retried;
            let lease = (attempt.fence, Position::default())..=(attempt.fence, Position::MAX);
            for ((_, position), packed) in self.given.messages.extract_if(lease, |_, _| true) {
                self.given.weight -= weight_of(&packed);
                if is_retried || position > *head {
                    self.nacked.add(position, packed);
                }
            }
        }
        self.fit(room_of_window);
    }

    pub fn take(&mut self, position: Position) -> Option<Packed> {
        self.nacked.take(&position)
    }
}
