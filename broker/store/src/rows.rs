//! Rows: opaque bytes under keys that sort.

use bytes::Bytes;
use keylane_model::{Seq, StreamId};

/// Every key starts with a stream's incarnation, so one range holds all of a stream's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Table {
    Journal,
    Chunks,
    Snapshots,
    Postings,
    IdempotencyKeys,
    DeadLetters,
    Scheduled,
    Operations,
    State,
}

impl Table {
    pub const ALL: [Self; 9] = [
        Self::Journal,
        Self::Chunks,
        Self::Snapshots,
        Self::Postings,
        Self::IdempotencyKeys,
        Self::DeadLetters,
        Self::Scheduled,
        Self::Operations,
        Self::State,
    ];

    /// Its name, and the words in its keys. MongoDB sorts binary values by length first, and journal keys must
    /// collide across releases, so a table's width never changes.
    const fn layout(self) -> (&'static str, usize) {
        match self {
            Self::Journal => ("journal", 2),
            Self::Chunks => ("chunks", 3),
            Self::Snapshots => ("snapshots", 4),
            Self::Postings => ("postings", 5),
            Self::IdempotencyKeys => ("idempotency_keys", 5),
            Self::DeadLetters => ("dead_letters", 6),
            Self::Scheduled => ("scheduled", 5),
            Self::Operations => ("operations", 3),
            Self::State => ("state", 5),
        }
    }

    pub const fn name(self) -> &'static str {
        self.layout().0
    }

    pub(crate) fn encode(self, key: RowKey) -> Vec<u8> {
        key.0[..self.layout().1].iter().flat_map(|word| word.to_be_bytes()).collect()
    }
}

/// A few numbers, compared in order. Those past the table's width are ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowKey(pub [u64; 6]);

impl RowKey {
    pub fn new(words: &[u64]) -> Self {
        Self::padded(words, 0)
    }

    pub fn of_entry(stream: StreamId, seq: Seq) -> Self {
        Self::new(&[stream.0, seq])
    }

    fn padded(words: &[u64], filler: u64) -> Self {
        Self(std::array::from_fn(|index| words.get(index).copied().unwrap_or(filler)))
    }

    pub(crate) fn decode(bytes: &[u8]) -> Self {
        let words = bytes.as_chunks().0;
        Self(std::array::from_fn(|index| words.get(index).copied().map_or(0, u64::from_be_bytes)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    pub key: RowKey,
    /// One that was read may share the memory of a whole reply. Copy it to keep it.
    pub value: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyRange {
    pub(crate) first: RowKey,
    pub(crate) includes_first: bool,
    pub(crate) last: RowKey,
}

impl KeyRange {
    /// The keys that start with these words.
    pub fn prefix(words: &[u64]) -> Self {
        Self::between(words, words)
    }

    /// From the first key that starts with `first` through the last that starts with `last`.
    pub fn between(first: &[u64], last: &[u64]) -> Self {
        Self { first: RowKey::new(first), includes_first: true, last: RowKey::padded(last, u64::MAX) }
    }

    /// The rest of this range, past a key.
    #[must_use]
    pub fn after(self, key: RowKey) -> Self {
        if key < self.first { self } else { Self { first: key, includes_first: false, ..self } }
    }

    /// The start of this range, up to and with a key.
    #[must_use]
    pub fn through(self, key: RowKey) -> Self {
        Self { last: self.last.min(key), ..self }
    }

    pub fn ends(self) -> [RowKey; 2] {
        [self.first, self.last]
    }

    pub fn contains(self, key: RowKey) -> bool {
        (self.first < key || self.includes_first && self.first == key) && key <= self.last
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Forward,
    Backward,
}
