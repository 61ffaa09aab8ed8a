//! Reading a few records of an encoded entry, at little cost for the others.

use keylane_model::{Offset, Seq, Time};
use serde::Deserialize;

use super::{Annex, Body, Fact, History, Kind, Notes, Record, Unreadable, Widened, checked};

/// How `Fact::Message`, `Kind::Published`, `Body::Inline` and `Widened::Neither` start when they are encoded.
const MESSAGE: u8 = 0;
const PUBLISHED: u8 = 0;
const INLINE: u8 = 0;
const NEITHER: u8 = 0;

/// A record and the time of its entry, still encoded, which takes the least memory.
#[derive(Debug, PartialEq)]
pub struct Packed(Box<[u8]>);

impl Packed {
    pub fn of(at: Time, record: &Record) -> Self {
        Self(postcard::to_extend(&(at, record), Vec::new()).expect("stored types always serialize")[..].into())
    }

    pub fn unpack(&self) -> Result<(Time, Record), Unreadable> {
        take(&mut &*self.0)
    }

    pub fn is_inline(&self) -> bool {
        matches!(take::<(Time, &[u8], Kind, u8)>(&mut &*self.0), Ok((.., INLINE)))
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }
}

/// Those of an entry's facts at these rising indexes that are records.
pub fn pick(entry: &[u8], indexes: impl IntoIterator<Item = usize>) -> Result<Vec<(usize, Packed)>, Unreadable> {
    let (mut rest, mut picked, mut next) = (checked(entry)?, Vec::new(), 0);
    take::<(Seq, u64)>(&mut rest)?;
    let at = span(&mut rest, |rest| take::<Time>(rest).map(drop))?;
    let (_, facts): (Offset, usize) = take(&mut rest)?;
    for index in indexes.into_iter().take_while(|index| *index < facts) {
        (next..index).try_for_each(|_| skip_fact(&mut rest))?;
        if let [MESSAGE, record @ ..] = span(&mut rest, skip_fact)? {
            picked.push((index, Packed([at, record].concat().into())));
        }
        next = index + 1;
    }
    Ok(picked)
}

/// The bytes that `skip` passes over.
fn span<'a>(rest: &mut &'a [u8], skip: fn(&mut &[u8]) -> Result<(), Unreadable>) -> Result<&'a [u8], Unreadable> {
    let start = *rest;
    skip(rest).map(|()| &start[..start.len() - rest.len()])
}

/// A cold backlog skips tens of messages for each that it picks, so plain ones are passed over without serde.
fn skip_fact(rest: &mut &[u8]) -> Result<(), Unreadable> {
    let [MESSAGE, record @ ..] = *rest else { return take::<Fact>(rest).map(drop) };
    *rest = after_bytes(record)?;
    match *rest {
        [PUBLISHED, offset @ ..] => (_, *rest) = number(offset)?,
        _ => drop(take::<Kind>(rest)?),
    }
    match *rest {
        [INLINE, payload_and_headers @ ..] => {
            *rest = after_bytes(after_bytes(payload_and_headers)?)?;
            skip_widened::<Box<History>, Box<Annex>>(rest)?;
        }
        _ => drop(take::<Body>(rest)?),
    }
    skip_widened::<u128, Notes>(rest)
}

fn after_bytes(encoded: &[u8]) -> Result<&[u8], Unreadable> {
    let (length, rest) = number(encoded)?;
    rest.get(length as usize..).ok_or(Unreadable::Damaged)
}

/// Seven bits a byte, the lowest first, and the eighth says that more follow.
fn number(encoded: &[u8]) -> Result<(u64, &[u8]), Unreadable> {
    let mut number = 0;
    for (place, byte) in encoded.iter().take(u64::BITS.div_ceil(7) as usize).enumerate() {
        number |= u64::from(byte & 0x7f) << (7 * place);
        if *byte < 0x80 {
            return Ok((number, &encoded[place + 1..]));
        }
    }
    Err(Unreadable::Damaged)
}

fn skip_widened<'a, A: Deserialize<'a>, B: Deserialize<'a>>(rest: &mut &'a [u8]) -> Result<(), Unreadable> {
    let [NEITHER, after @ ..] = *rest else { return take::<Widened<A, B>>(rest).map(drop) };
    *rest = after;
    Ok(())
}

fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<T, Unreadable> {
    let value;
    (value, *bytes) = postcard::take_from_bytes(bytes).map_err(|_| Unreadable::Damaged)?;
    Ok(value)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use keylane_model::{Position, SubscriptionId, wire::Action};
    use proptest::prelude::*;

    use super::{
        super::{ChunkId, Content, Entry, Logged, Origin, Stamp, Timer},
        *,
    };

    fn fact((shape, text, number): (u8, String, u64)) -> Fact {
        let at = Time::from_millis(number >> 24);
        let stamp = Stamp { number, action: Action::Skip, actor: text.as_str().into(), at };
        let history = (shape & 1 == 0).then(|| Box::new(History { attempts: Vec::new(), actions: vec![stamp] }));
        let (annex, notes) = ((shape & 8 == 0).then(Default::default), (shape & 16 == 0).then(Default::default));
        let body = match shape % 3 {
            0 => return Fact::Trimmed { windows: number as u32 },
            1 => Body::Chunked { chunk: ChunkId { seq: number, token: !number }, index: 300, bytes: shape.into() },
            _ => Body::Inline(Content { payload: text.clone().into(), headers: text.repeat(9).into(), history, annex }),
        };
        let origin = Origin { position: Position::from_bits(number), due: Some(at) };
        let letter = Box::new(Logged { origin, position: origin.position, offset: number, at });
        let timer = Timer { id: number.into(), name: "t".parse().unwrap(), repeat: None, since: at, ticks: Vec::new() };
        let kind = match shape >> 5 {
            0 => Kind::Fired { offset: 1, origin },
            1 => Kind::Scheduled { due: at },
            2 => Kind::Redriven { subscription: SubscriptionId(number), letter },
            3 => Kind::Armed { due: at, timer: Box::new(timer) },
            _ => Kind::Published { offset: number },
        };
        let (key, idempotency) = (format!("k{text}").parse().unwrap(), (shape & 4 == 0).then_some(u128::MAX));
        Fact::Message(Record { key, kind, body, idempotency, notes })
    }

    proptest! {
        #[test]
        fn picking_gives_what_decoding_all_would(
            facts in prop::collection::vec(any::<(u8, String, u64)>().prop_map(fact), 0..20),
            indexes: BTreeSet<u8>,
        ) {
            let entry = Entry { seq: 300, writer: u64::MAX, at: Time::from_millis(70_000), first_offset: 9, facts, about: Vec::new() };
            let indexes: BTreeSet<_> = indexes.iter().map(|index| usize::from(*index) / 4).collect();
            let records: Vec<_> = indexes.iter().filter_map(|index| Some((*index, entry.record(*index)?))).collect();
            let picked = pick(&entry.encode(), indexes).unwrap();
            prop_assert_eq!(picked.len(), records.len());
            for (picked, (index, record)) in picked.into_iter().zip(records) {
                prop_assert_eq!(picked.1.unpack(), Ok((entry.at, record.clone())));
                prop_assert_eq!(picked.1.is_inline(), matches!(record.body, Body::Inline(_)));
                prop_assert_eq!(picked, (index, Packed::of(entry.at, record)));
            }
        }
    }
}
