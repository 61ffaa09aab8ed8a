//! What a journal holds. These types are a stored format: add variants at the end, and change nothing else.

mod accepted;
mod broken;
mod codec;
mod content;
mod erasure;
mod fact;
mod flow;
mod history;
mod item;
mod measure;
mod message;
mod pick;
mod scrub;
mod steps;
mod timer;

use bytes::Bytes;
use keylane_model::{Key, Offset, Position, Seq, Time};
use serde::{Deserialize, Serialize};

pub use self::{
    accepted::*, broken::*, codec::*, content::*, erasure::*, fact::*, flow::*, history::*, item::*, message::*,
    pick::*, steps::*, timer::*,
};

/// One commit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub seq: Seq,
    /// The owner's random token. It makes two owners' entries differ even if they decided the same.
    pub writer: u64,
    /// When all of its facts happened. It never goes backwards.
    pub at: Time,
    /// The offset that the next message had when it began.
    pub first_offset: Offset,
    pub facts: Vec<Fact>,
    /// The keys that users' texts belong to, where a fact does not say: by the position of a message whose attempt
    /// gave an error, or of a step. A release that does not know it reads the entry without it.
    #[serde(with = "codec::trailing")]
    pub about: Vec<(Position, Key)>,
}

impl Entry {
    pub fn encode(&self) -> Bytes {
        let format = self.facts.iter().map(Fact::format).max().unwrap_or(Format::First);
        encode_in(format, self.facts.iter().map(Fact::weight).sum::<usize>() + self.weight_of_keys(), self)
    }

    fn weight_of_keys(&self) -> usize {
        self.about.iter().map(|it @ (_, key)| size_of_val(it) + key.as_str().len()).sum()
    }

    /// The offset that the next message had when it ended.
    pub fn next_offset(&self) -> Offset {
        self.facts.iter().rev().find_map(Fact::log_offset).map_or(self.first_offset, |last| last + 1)
    }

    pub fn positioned_facts(&self) -> impl Iterator<Item = (Position, &Fact)> {
        self.facts.iter().enumerate().map(|(index, fact)| (Position::new(self.seq, index), fact))
    }

    /// The messages that joined the log here, with their offsets.
    pub fn log_records(&self) -> impl Iterator<Item = (Position, Offset, &Record)> {
        self.positioned_facts().filter_map(|(position, fact)| match fact {
            Fact::Message(record) => Some((position, record.log_offset()?, record)),
            _ => None,
        })
    }

    pub fn record(&self, index: usize) -> Option<&Record> {
        match self.facts.get(index)? {
            Fact::Message(record) => Some(record),
            _ => None,
        }
    }

    /// Roughly the bytes that it takes in memory.
    pub fn weight(&self) -> usize {
        self.facts.iter().map(|fact| size_of::<Fact>() + fact.weight()).sum::<usize>()
            + self.weight_of_keys()
            + size_of::<Self>()
    }
}
