//! Messages that a window has given out, kept in case they are nacked. No plan foresees their next turn.

use keylane_lanes::{
    Grant,
    journal::{Ending, Fence, Next, Packed},
};
use keylane_model::Position;

use super::kept::Kept;

/// It takes this part of its window's room, and half of that is for each of its two kinds.
const SHARE: usize = 4;

#[derive(Default)]
pub(super) struct Returns {
    given: Kept<(Fence, Position)>,
    nacked: Kept<Position>,
    /// It has no room until a message is to be tried again.
    is_needed: bool,
    room: usize,
}

impl Returns {
    pub fn share_of(&self, room_of_window: usize) -> usize {
        if self.is_needed { room_of_window / SHARE } else { 0 }
    }

    pub fn weight(&self) -> usize {
        self.given.weight() + self.nacked.weight()
    }

    /// A window's room changes as other windows grow and go.
    pub fn fit(&mut self, room_of_window: usize) {
        self.room = self.share_of(room_of_window);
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
            for ((_, position), packed) in self.given.take_all(lease) {
                if is_retried || position != *head {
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
