//! The messages that were read ahead for one subscription, packed closely.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use keylane_lanes::journal::encode;
use keylane_model::Position;

use super::Stored;
use crate::base::{Answer, decode};

#[derive(Default)]
pub(crate) struct Window {
    /// Each message, with where it ends in `packed`. They are sorted.
    index: Vec<(Position, usize)>,
    packed: Vec<u8>,
    /// How many entries were read to fill it.
    entries: usize,
    taken: AtomicUsize,
    missed: AtomicUsize,
}

impl Window {
    /// Takes messages in the order of their positions.
    pub fn push(&mut self, Stored { position, at, record }: Stored) {
        self.entries += usize::from(self.index.last().is_none_or(|(last, _)| last.seq() != position.seq()));
        self.packed.extend_from_slice(&encode(&(at, record)));
        self.index.push((position, self.packed.len()));
    }

    pub fn close(&mut self) {
        self.index.shrink_to_fit();
        self.packed.shrink_to_fit();
    }

    pub fn weight(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.index) + self.packed.len()
    }

    pub fn take(&self, position: Position) -> Answer<Option<Stored>> {
        let Ok(place) = self.index.binary_search_by_key(&position, |(position, _)| *position) else { return Ok(None) };
        let start = place.checked_sub(1).map_or(0, |before| self.index[before].1);
        let (at, record) = decode("a message", &self.packed[start..self.index[place].1])?;
        self.taken.fetch_add(1, Relaxed);
        Ok(Some(Stored { position, at, record }))
    }

    /// Notes messages that it lacked, and says whether to replace it: when half of it has been used, or when reading
    /// around it has cost as much as filling it did.
    pub fn is_spent_after(&self, misses: usize) -> bool {
        self.missed.fetch_add(misses, Relaxed) + misses >= self.entries
            || 2 * self.taken.load(Relaxed) >= self.index.len()
    }

    /// How many messages the next window should have: twice what this one gave, as far as they fit into `room`.
    pub fn next_length(&self, room: usize) -> usize {
        (2 * self.taken.load(Relaxed)).min(room / self.weight().div_ceil(self.index.len().max(1)))
    }
}
