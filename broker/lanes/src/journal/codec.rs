//! The envelope of everything stored as bytes: a format number, a checksum, and postcard.

use std::fmt;

use bytes::Bytes;
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{DeserializeOwned, SeqAccess, Visitor},
};

const HEADER_BYTES: usize = 5;
const SMALL_ROW_BYTES: usize = 59;

/// Each value is written in the oldest format that holds it, so an older release reads all that it can understand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Format {
    First = 1,
    /// With filters, same-key batches, rate limits or fairness.
    Flow = 2,
    /// With steps, named timers, erasure, or anything else that came after flow control.
    Steps = 3,
}

const NEWEST: u8 = Format::Steps as u8;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("it is damaged")]
    Damaged,
    #[error("it is in format {0}, and this release reads up to format {NEWEST}; run a newer Keylane")]
    Newer(u8),
}

fn checksum(format: u8, body: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&[format]);
    hasher.update(body);
    hasher.finalize().to_be_bytes()
}

pub fn encode(value: &impl Serialize) -> Bytes {
    encode_in(Format::First, SMALL_ROW_BYTES, value)
}

/// For a row that releases from before steps and named timers must not read.
pub fn encode_for_steps(value: &impl Serialize) -> Bytes {
    encode_in(Format::Steps, SMALL_ROW_BYTES, value)
}

pub(crate) fn format_of(bytes: &[u8]) -> Option<Format> {
    [Format::First, Format::Flow, Format::Steps].into_iter().find(|format| bytes.first() == Some(&(*format as u8)))
}

/// With `room` for all of it, a large value is not held twice while its buffer grows.
pub(crate) fn encode_in(format: Format, room: usize, value: &impl Serialize) -> Bytes {
    let format = format as u8;
    let mut bytes = Vec::with_capacity(HEADER_BYTES + room);
    bytes.resize(HEADER_BYTES, format);
    let mut bytes = postcard::to_extend(value, bytes).expect("stored types always serialize");
    let (header, body) = bytes.split_at_mut(HEADER_BYTES);
    header[1..].copy_from_slice(&checksum(format, body));
    bytes.into()
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Unreadable> {
    postcard::from_bytes(checked(bytes)?).map_err(|_| Unreadable::Damaged)
}

/// What is inside the envelope.
pub(super) fn checked(bytes: &[u8]) -> Result<&[u8], Unreadable> {
    let ([format, sum @ ..], body) = bytes.split_first_chunk::<HEADER_BYTES>().ok_or(Unreadable::Damaged)?;
    if *sum != checksum(*format, body) {
        return Err(Unreadable::Damaged);
    }
    if format_of(bytes).is_none() {
        return Err(Unreadable::Newer(*format));
    }
    Ok(body)
}

/// The last part of a value, which older ones lack. It is written as an `Option`, and left out in place of `None`.
pub(crate) struct Trailing<T>(pub Option<T>);

impl<T> Default for Trailing<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Serialize> Serialize for Trailing<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.is_some() { self.0.serialize(serializer) } else { serializer.serialize_unit() }
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Trailing<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_tuple(2, Self(None))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Trailing<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the end, or one more part")
    }

    /// Reading a byte fails only at the end.
    fn visit_seq<A: SeqAccess<'de>>(self, mut parts: A) -> Result<Self, A::Error> {
        if parts.next_element::<u8>().is_ok() { parts.next_element().map(Self) } else { Ok(self) }
    }
}

/// For a list that is a [`Trailing`] part while it has items.
pub(super) mod trailing {
    use super::{Deserialize, Deserializer, Serialize, Serializer, Trailing};

    pub fn serialize<S: Serializer, T: Serialize>(items: &[T], serializer: S) -> Result<S::Ok, S::Error> {
        Trailing(Some(items).filter(|items| !items.is_empty())).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
        Trailing::deserialize(deserializer).map(|items| items.0.unwrap_or_default())
    }
}

/// Two optional fields where there was one. With no second, its bytes are those of the first alone.
#[derive(Serialize, Deserialize)]
pub(super) enum Widened<A, B> {
    Neither,
    First(A),
    Second(Option<A>, B),
}

impl<A, B> Widened<A, B> {
    pub fn join(first: Option<A>, second: Option<B>) -> Self {
        match second {
            Some(second) => Self::Second(first, second),
            None => first.map_or(Self::Neither, Self::First),
        }
    }

    pub fn split(self) -> (Option<A>, Option<B>) {
        match self {
            Self::Neither => (None, None),
            Self::First(first) => (Some(first), None),
            Self::Second(first, second) => (first, Some(second)),
        }
    }
}

/// A value stored as JSON text, so that it can gain fields without a new format.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Json<T>(pub T);

impl<T: Serialize> Serialize for Json<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&serde_json::to_string(&self.0).map_err(serde::ser::Error::custom)?)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Json<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        serde_json::from_str(&String::deserialize(deserializer)?).map(Self).map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_flipped_bit_or_cut_is_noticed(value: Vec<String>, place: prop::sample::Index, bit in 0..8u8) {
            let mut bytes = encode(&value).to_vec();
            prop_assert_eq!(decode(&bytes), Ok(value));
            let place = place.index(bytes.len());
            prop_assert_eq!(decode::<Vec<String>>(&bytes[..place]), Err(Unreadable::Damaged));
            bytes[place] ^= 1 << bit;
            prop_assert_eq!(decode::<Vec<String>>(&bytes), Err(Unreadable::Damaged));
        }
    }

    #[test]
    fn a_newer_format_is_told_from_damage() {
        let bytes = [&[4][..], &checksum(4, b"x"), b"x"].concat();
        assert_eq!(decode::<u8>(&bytes), Err(Unreadable::Newer(4)));
    }
}
