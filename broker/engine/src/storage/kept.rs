//! Encoded messages in memory, and what they weigh.

use std::{collections::BTreeMap, ops::RangeInclusive};

use keylane_lanes::journal::Packed;

/// What a collection and the allocator add to a message.
const SLOT_BYTES: usize = 48;

pub(super) fn weight_of(packed: &Packed) -> usize {
    SLOT_BYTES + packed.bytes()
}

/// Messages in the order of their keys.
pub(super) struct Kept<K> {
    messages: BTreeMap<K, Packed>,
    weight: usize,
}

impl<K> Default for Kept<K> {
    fn default() -> Self {
        Self { messages: BTreeMap::new(), weight: 0 }
    }
}

impl<K: Ord> Kept<K> {
    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.messages.keys()
    }

    pub fn add(&mut self, key: K, packed: Packed) {
        self.weight += weight_of(&packed);
        self.weight -= self.messages.insert(key, packed).as_ref().map_or(0, weight_of);
    }

    pub fn take(&mut self, key: &K) -> Option<Packed> {
        self.messages.remove(key).inspect(|packed| self.weight -= weight_of(packed))
    }

    pub fn take_all(&mut self, keys: RangeInclusive<K>) -> impl Iterator<Item = (K, Packed)> {
        self.messages.extract_if(keys, |_, _| true).inspect(|(_, packed)| self.weight -= weight_of(packed))
    }

    /// The first go.
    pub fn cut_to(&mut self, room: usize) {
        while self.weight > room
            && let Some((_, first)) = self.messages.pop_first()
        {
            self.weight -= weight_of(&first);
        }
    }
}
