//! What the facts of flow control hold: acks of several messages of one lease, and what filters left out.

use std::{borrow::Cow, sync::Arc};

use keylane_model::{Key, Offset, Position, Seq, SubscriptionId, Time, wire::Outcome};
use serde::{Deserialize, Serialize};

use super::{Attempt, Ending, Event, Fact, Hidden, History, Item, Next, PastAttempt, Record};

/// One message of a lease.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub position: Position,
    /// A seek, a skip or expiry has taken it from the lease.
    pub void: bool,
}

/// Consecutive messages of one lease. Those after the first share its attempt, but for the number.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AckedBatch {
    pub first: Ending,
    pub followers: Vec<Member>,
}

impl AckedBatch {
    fn endings(&self) -> impl Iterator<Item = Ending> {
        let follower = |&Member { position, void }: &Member| Ending {
            position,
            attempt: Attempt { number: 1, ..self.first.attempt.clone() },
            next: if void { Next::Nothing } else { Next::Settled },
        };
        std::iter::once(self.first.clone()).chain(self.followers.iter().map(follower))
    }
}

/// Attempts that ended in the same way, one for each message.
pub struct Endings<'a> {
    pub outcome: Outcome,
    pub error: Option<&'a Arc<str>>,
    singles: &'a [Ending],
    batches: &'a [AckedBatch],
}

impl<'a> Endings<'a> {
    pub fn count(&self) -> u64 {
        (self.singles.len() + self.batches.iter().map(|batch| 1 + batch.followers.len()).sum::<usize>()) as u64
    }

    pub fn dead_letters(&self) -> u64 {
        self.singles.iter().filter(|ending| matches!(ending.next, Next::DeadLetter { .. })).count() as u64
    }

    pub fn each(&self) -> impl Iterator<Item = Cow<'a, Ending>> + use<'a> {
        self.singles.iter().map(Cow::Borrowed).chain(self.batches.iter().flat_map(AckedBatch::endings).map(Cow::Owned))
    }
}

impl Event {
    pub fn endings(&self) -> Option<Endings<'_>> {
        match self {
            Self::Ended { outcome, error, leases } => {
                Some(Endings { outcome: *outcome, error: error.as_ref(), singles: leases, batches: &[] })
            }
            Self::AckedBatches(batches) => {
                Some(Endings { outcome: Outcome::Acked, error: None, singles: &[], batches })
            }
            Self::AckedAlone(singles) => Some(Endings { outcome: Outcome::Acked, error: None, singles, batches: &[] }),
            _ => None,
        }
    }

    /// How many messages it leases.
    pub fn leased(&self) -> u64 {
        match self {
            Self::Leased { heads, .. } => heads.len() as u64,
            Self::LeasedBatches { lanes, .. } => lanes.iter().map(|(_, count)| u64::from(*count)).sum(),
            _ => 0,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LeftOut {
    first: Offset,
    /// In order of their ids, each with a bit for every message from `first` on.
    subscriptions: Vec<(SubscriptionId, Vec<u8>)>,
}

impl From<Offset> for LeftOut {
    fn from(first: Offset) -> Self {
        Self { first, subscriptions: Vec::new() }
    }
}

impl LeftOut {
    pub fn has(&self, id: SubscriptionId, offset: Offset) -> bool {
        let found = self.subscriptions.binary_search_by_key(&id, |(id, _)| *id).ok();
        found.zip(offset.checked_sub(self.first)).is_some_and(|(index, bit)| {
            self.subscriptions[index].1.get((bit / 8) as usize).is_some_and(|byte| byte >> (bit % 8) & 1 == 1)
        })
    }

    /// How many messages each subscription does not take.
    pub fn counts(&self) -> impl Iterator<Item = (SubscriptionId, u64)> {
        self.subscriptions.iter().map(|(id, bits)| (*id, bits.iter().map(|byte| u64::from(byte.count_ones())).sum()))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.subscriptions.is_empty()
    }

    /// Takes subscriptions in order of their ids.
    pub(crate) fn add(&mut self, id: SubscriptionId, is_left_out: impl Iterator<Item = bool>) {
        let mut bits = Vec::new();
        for (bit, _) in is_left_out.enumerate().filter(|(_, is_left_out)| *is_left_out) {
            bits.resize(bit / 8 + 1, 0);
            bits[bit / 8] |= 1 << (bit % 8);
        }
        self.subscriptions.extend((!bits.is_empty()).then_some((id, bits)));
    }

    pub(super) fn weight(&self) -> usize {
        self.subscriptions.iter().map(|(_, bits)| 12 + bits.len()).sum()
    }
}

/// A message of the log, as much of it as a lane takes.
#[derive(Clone, Debug, PartialEq)]
pub struct Loaded {
    pub key: Key,
    pub item: Item,
    pub lapses_at: Option<Time>,
}

impl Loaded {
    /// Given the record's position and time.
    pub fn of(record: &Record, position: Position, at: Time) -> Self {
        Self { key: record.key.clone(), item: Item::new(position, record.bytes()), lapses_at: record.lapses_at(at) }
    }
}

/// The messages among an entry's facts that join the log and pass a subscription's filter. An erased one is `None`.
pub fn taken_by<'a>(
    id: SubscriptionId,
    (seq, at): (Seq, Time),
    facts: &'a [Fact],
    hidden: &'a Hidden,
) -> impl Iterator<Item = (Position, Option<Loaded>)> {
    let mut left_out: Option<&LeftOut> = None;
    facts.iter().enumerate().filter_map(move |(index, fact)| {
        if let Fact::Filtered(filtered) = fact {
            left_out = Some(filtered);
        }
        fact.log_offset().filter(|offset| !left_out.is_some_and(|left_out| left_out.has(id, *offset)))?;
        let position = Position::new(seq, index);
        Some(match fact {
            Fact::Message(record) if !hidden.hides(&record.key, position) => {
                (position, Some(Loaded::of(record, position, at)))
            }
            _ => (position, None),
        })
    })
}

impl History {
    /// Adds the attempts and the unblocks that an event tells of the records that `is_it` picks.
    pub fn note(&mut self, event: &Event, is_it: impl Fn(&Position) -> bool) {
        if let Some(ended @ Endings { outcome, error, .. }) = event.endings() {
            for ending in ended.each().filter(|ending| is_it(&ending.position)) {
                self.add_attempt(PastAttempt { attempt: ending.attempt.clone(), outcome, error: error.cloned() });
            }
        } else if let Event::Unblocked { lanes, stamp, .. } = event
            && lanes.iter().flat_map(|(_, head)| head).any(is_it)
        {
            self.add_action(stamp.clone());
        }
    }
}
