//! The messages that a window gave out last, in case they are nacked. No plan foresees their next turn.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use keylane_lanes::{Grant, journal::Fence};
use keylane_model::Position;

/// What a collection and the allocator add to a message.
const SLOT_BYTES: usize = 48;

pub(super) type Packed = Box<[u8]>;

pub(super) fn weight_of(packed: &Packed) -> usize {
    SLOT_BYTES + packed.len()
}

/// Half of its room is for each of the two kinds. It has none until the first nack.
#[derive(Default)]
pub(super) struct Returns {
    given: VecDeque<Given>,
    given_weight: usize,
    nacked: BTreeMap<Position, Packed>,
    nacked_weight: usize,
    room: usize,
}

struct Given {
    fence: Fence,
    position: Position,
    packed: Packed,
}

impl Returns {
    pub fn room(&self) -> usize {
        self.room
    }

    pub fn weight(&self) -> usize {
        self.given_weight + self.nacked_weight
    }

    pub fn note_given(&mut self, &Grant { fence, position, .. }: &Grant, packed: Packed) {
        self.given_weight += weight_of(&packed);
        self.given.push_back(Given { fence, position, packed });
        while self.given_weight > self.room / 2
            && let Some(oldest) = self.given.pop_front()
        {
            self.given_weight -= weight_of(&oldest.packed);
        }
    }

    /// Keeps the messages of these leases. If there are too many, those early in the log go.
    pub fn note_nacked(&mut self, fences: &BTreeSet<Fence>, room: usize) {
        self.room = room;
        self.given.retain_mut(|given| {
            let is_nacked = fences.contains(&given.fence);
            if is_nacked {
                let packed = std::mem::take(&mut given.packed);
                self.given_weight -= weight_of(&packed);
                self.nacked_weight += weight_of(&packed);
                self.nacked_weight -= self.nacked.insert(given.position, packed).as_ref().map_or(0, weight_of);
            }
            !is_nacked
        });
        while self.nacked_weight > room / 2
            && let Some((_, first)) = self.nacked.pop_first()
        {
            self.nacked_weight -= weight_of(&first);
        }
    }

    pub fn take(&mut self, position: Position) -> Option<Packed> {
        self.nacked.remove(&position).inspect(|packed| self.nacked_weight -= weight_of(packed))
    }
}
