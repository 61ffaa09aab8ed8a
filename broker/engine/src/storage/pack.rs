//! Messages that were read ahead, packed closely.

use keylane_lanes::journal::encode;
use keylane_model::Position;

use super::Stored;
use crate::base::{Answer, decode};

#[derive(Default)]
pub(crate) struct Pack {
    /// Each message, with where it ends in `packed`. They are sorted.
    index: Vec<(Position, usize)>,
    packed: Vec<u8>,
}

impl Pack {
    /// Takes messages in the order of their positions, and answers what this one adds to its weight.
    pub fn push(&mut self, Stored { position, at, record }: Stored) -> usize {
        let before = self.weight();
        self.packed.extend_from_slice(&encode(&(at, record)));
        self.index.push((position, self.packed.len()));
        self.weight() - before
    }

    pub fn close(&mut self) {
        self.index.shrink_to_fit();
        self.packed.shrink_to_fit();
    }

    pub fn len(&self) -> usize {
        self.index.len()
    }

    pub fn weight(&self) -> usize {
        size_of_val(&*self.index) + self.packed.len()
    }

    pub fn get(&self, position: Position) -> Option<Answer<Stored>> {
        let place = self.index.binary_search_by_key(&position, |(position, _)| *position).ok()?;
        let start = place.checked_sub(1).map_or(0, |before| self.index[before].1);
        let found = decode("a message", &self.packed[start..self.index[place].1]);
        Some(found.map(|(at, record)| Stored { position, at, record }))
    }
}
