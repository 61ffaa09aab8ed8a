//! Identifiers: of incarnations, of places in a journal, of messages and of operations.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Time, quoted};

/// The place of a message in its stream's log, counted from 0 without gaps.
pub type Offset = u64;

/// The number of a journal entry, counted from 1 without gaps.
pub type Seq = u64;

/// Splits lower-case hex into numbers of the given widths.
fn hex_fields<const N: usize>(mut text: &str, widths: [usize; N]) -> Option<[u64; N]> {
    if !text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')) {
        return None;
    }
    let mut fields = [0; N];
    for (field, width) in fields.iter_mut().zip(widths) {
        let (digits, rest) = text.split_at_checked(width)?;
        *field = u64::from_str_radix(digits, 16).ok()?;
        text = rest;
    }
    text.is_empty().then_some(fields)
}

macro_rules! incarnation {
    ($(#[$doc:meta])* $type:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $type(pub u64);

        impl FromStr for $type {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                hex_fields(text, [16]).map(|[id]| Self(id)).ok_or_else(|| format!("{} is not an id", quoted(text)))
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                write!(f, "{:016x}", self.0)
            }
        }

        serde_as_text!($type, "16 hex digits", or number);
    };
}

incarnation! {
    /// One incarnation of a stream. A stream that is deleted and made again gets a new one.
    StreamId
}

incarnation! {
    /// One incarnation of a subscription.
    SubscriptionId
}

/// The place of one fact in a stream's journal: its entry, then its index there. It fits in 56 bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Position(u64);

impl Position {
    const INDEX_BITS: u32 = 14;
    /// The most facts that one entry can hold.
    pub const INDEXES: usize = 1 << Self::INDEX_BITS;
    pub const MAX: Self = Self((1 << 56) - 1);

    pub fn new(seq: Seq, index: usize) -> Self {
        assert!(index < Self::INDEXES, "an entry holds at most {} facts", Self::INDEXES);
        Self(seq << Self::INDEX_BITS | index as u64)
    }

    /// The first position of an entry.
    pub const fn start_of(seq: Seq) -> Self {
        Self(seq << Self::INDEX_BITS)
    }

    pub const fn from_bits(bits: u64) -> Self {
        Self(bits & Self::MAX.0)
    }

    pub const fn bits(self) -> u64 {
        self.0
    }

    pub const fn seq(self) -> Seq {
        self.0 >> Self::INDEX_BITS
    }

    pub const fn index(self) -> usize {
        self.0 as usize % Self::INDEXES
    }

    pub const fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// Names a message from its publish on. Treat it as opaque.
// It holds where the message was first written and, if it was scheduled, its time: together they find it
// in the journal or among the scheduled messages without an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageId {
    pub stream: StreamId,
    pub position: Position,
    pub due: Option<Time>,
}

impl MessageId {
    /// The same id in the shape of a UUID. That has no room for the time of a scheduled message.
    pub fn uuid(self) -> String {
        let mut digits = self.bits().to_be_bytes().into_iter().skip(1).flat_map(|byte| [byte >> 4, byte & 15]);
        let mut digit = || digits.next().and_then(|digit| char::from_digit(digit.into(), 16)).unwrap_or_default();
        "xxxxxxxx-xxxx-4xxx-8xxx-xxxxxxxxxxxx".chars().map(|it| if it == 'x' { digit() } else { it }).collect()
    }

    /// Its stream and position, in 15 bytes.
    fn bits(self) -> u128 {
        u128::from(self.stream.0) << 56 | u128::from(self.position.0)
    }

    fn from_uuid(text: &str) -> Option<Self> {
        let lower = text.get(..36).filter(|all| all.len() == text.len())?.to_ascii_lowercase();
        let digits: String = [0..8, 9..13, 15..18, 20..23, 24..36].into_iter().filter_map(|at| lower.get(at)).collect();
        let [stream, position] = hex_fields(&digits, [16, 14])?;
        Some(Self { stream: StreamId(stream), position: Position(position), due: None }).filter(|id| id.uuid() == lower)
    }
}

impl FromStr for MessageId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let digits = text.strip_prefix("msg_").unwrap_or_default();
        let (stream, position, due) = match (hex_fields(digits, [16, 14]), hex_fields(digits, [16, 14, 12])) {
            (Some([stream, position]), _) => (stream, position, None),
            (_, Some([stream, position, due])) => (stream, position, Some(Time::from_millis(due))),
            _ => {
                let refusal = || format!("{} is not a message id; use the `id` that a publish returned", quoted(text));
                return Self::from_uuid(text).ok_or_else(refusal);
            }
        };
        Ok(Self { stream: StreamId(stream), position: Position(position), due })
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // Every message of a reply has one, and padded formatting would write it a digit at a time.
        let mut text = *b"msg_000000000000000000000000000000";
        hex::encode_to_slice(&self.bits().to_be_bytes()[1..], &mut text[4..]).map_err(|_| fmt::Error)?;
        f.write_str(str::from_utf8(&text).map_err(|_| fmt::Error)?)?;
        self.due.map_or(Ok(()), |due| write!(f, "{:012x}", due.as_millis()))
    }
}

serde_as_text!(MessageId, "a message id, which starts with \"msg_\"");

/// Names one entry in the record of operations. Treat it as opaque.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OperationId {
    /// Rises with time: microseconds since 1970, made unique within the stream.
    pub number: u64,
    pub subscription: SubscriptionId,
}

impl FromStr for OperationId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.strip_prefix("op_")
            .and_then(|digits| hex_fields(digits, [14, 16]))
            .map(|[number, subscription]| Self { number, subscription: SubscriptionId(subscription) })
            .ok_or_else(|| format!("{} is not an operation id", quoted(text)))
    }
}

impl fmt::Display for OperationId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "op_{:014x}{}", self.number, self.subscription)
    }
}

serde_as_text!(OperationId, "an operation id, which starts with \"op_\"");

opaque_schema!(MessageId, "^(msg_[0-9a-f]{30}([0-9a-f]{12})?|[0-9a-f-]{36})$");
opaque_schema!(OperationId, "^op_[0-9a-f]{30}$");

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_message_id_reads_back(stream: u64, bits: u64, due in prop::option::of(0..Time::MAX.as_millis())) {
            let position = Position::from_bits(bits);
            let id = MessageId { stream: StreamId(stream), position, due: due.map(Time::from_millis) };
            prop_assert_eq!(id.to_string().parse(), Ok(id));
        }

        #[test]
        fn an_id_has_one_spelling(text in "(msg_|op_)[0-9a-fA+é]{28,43}") {
            prop_assert!(text.parse::<MessageId>().ok().is_none_or(|id| id.to_string() == text));
            prop_assert!(text.parse::<OperationId>().ok().is_none_or(|id| id.to_string() == text));
        }

        #[test]
        fn the_ids_of_operations_and_incarnations_read_back(number in 0..1u64 << 53, bits: u64) {
            let id = OperationId { number, subscription: SubscriptionId(bits) };
            prop_assert_eq!(id.to_string().parse(), Ok(id));
            prop_assert_eq!(StreamId(bits).to_string().parse(), Ok(StreamId(bits)));
        }

        #[test]
        fn an_id_with_a_character_missing_or_added_is_refused(bits: u64, at in 0..34usize, extra: char) {
            let id = MessageId { stream: StreamId(bits), position: Position::from_bits(bits), due: None };
            let (mut shorter, mut longer) = (id.to_string(), id.to_string());
            shorter.remove(at);
            longer.insert(at, extra);
            prop_assert!(shorter.parse::<MessageId>().is_err() && longer.parse::<MessageId>().is_err());
        }
    }
}
