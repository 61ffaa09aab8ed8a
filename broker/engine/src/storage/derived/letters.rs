//! One subscription's dead letters as rows: each whole under its place in the log, and pointers to it.

use std::sync::{Arc, OnceLock};

use keylane_lanes::{
    Dying,
    journal::{Content, Hidden, History, LetterRef, Logged, Origin, encode, encode_for_steps, text_hash},
};
use keylane_model::{Key, Label, Position, Seq, StreamId, SubscriptionId, Time};
use keylane_store::{KeyRange, Row, RowKey, Store, Table};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use super::{
    Edits,
    bundles::{BUNDLED, Layout, Rows, window},
};
use crate::{
    base::{Answer, decode},
    storage::Stored,
};

/// The third word of a row's key. These numbers are a stored format.
#[derive(Clone, Copy)]
pub(super) enum Order {
    /// The letter itself, by its place in the log.
    Log = 0,
    /// By signature, time of death and place.
    Signature = 1,
    /// By key and place.
    Key = 2,
    /// By where it was first written, for a message that was scheduled.
    Origin = 3,
    /// One row, which counts the pointers by key that are in bundles.
    Tally = 4,
}

/// The pointers by key are bundled as their letters are, so finding one key's takes a pass over them all.
const LAYOUT: Layout = Layout {
    table: Table::DeadLetters,
    bundle_of: |RowKey([stream, subscription, order, a, b, c])| {
        let [a, b, c] = match order {
            _ if order == Order::Signature as u64 => [a, b, window(c)],
            _ if order == Order::Key as u64 => [window(b), 0, 0],
            _ => [window(a), 0, 0],
        };
        Some(RowKey([stream, subscription, BUNDLED + order, a, b, c]))
    },
    tally_of: |row @ Row { key: RowKey([stream, subscription, order, ..]), .. }| {
        let tally = RowKey::new(&[*stream, *subscription, Order::Tally as u64]);
        (*order == Order::Key as u64).then(|| Ok((tally, pointer(row)?.bytes))).transpose()
    },
};

/// What is known of the sizes of a subscription's letters.
pub(crate) struct Sizes {
    /// The number and the bytes of all that are in bundles.
    pub bundled: (u64, u64),
    /// Of some others. They come by the hash of their key, and so in no order of time or size.
    pub sample: Vec<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Letter {
    pub logged: Logged,
    pub key: Key,
    pub signature: Label,
    pub attempts: u32,
    /// The fact that made it a dead letter, and its time.
    pub died: Position,
    pub dead_at: Time,
    /// With its history.
    pub content: Content,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Pointer {
    pub letter: LetterRef,
    pub bytes: usize,
}

impl Letter {
    /// A seek leaves a letter in the DLQ unless it passes the filter, and so is replayed.
    pub fn passes(&self, filter: Option<&keylane_model::Filter>) -> bool {
        filter.is_none_or(|filter| keylane_lanes::passes(filter, &self.key, &self.content.headers))
    }

    pub(in crate::storage) fn new(dying: &Dying, stored: &Stored, mut content: Content) -> Answer<Self> {
        content.history.get_or_insert_default().merge(dying.history.clone());
        Ok(Self {
            logged: stored.logged()?,
            key: stored.record.key.clone(),
            signature: dying.signature.clone(),
            attempts: dying.attempts,
            died: dying.died,
            dead_at: dying.at,
            content,
        })
    }

    pub fn reference(&self) -> LetterRef {
        LetterRef {
            position: self.logged.position,
            origin: self.logged.origin.position,
            key: text_hash(self.key.as_str()),
            signature: text_hash(self.signature.as_str()),
            dead_at: self.dead_at,
        }
    }

    pub fn error(&self) -> Option<String> {
        self.content.history.as_deref().and_then(History::last_error).map(|error| error.to_string())
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Letters<'a> {
    pub(super) rows: Rows<'a>,
    hidden: &'a RwLock<Arc<Hidden>>,
    pub(super) stream: StreamId,
    subscription: SubscriptionId,
}

impl<'a> Letters<'a> {
    pub fn new(
        store: &'a dyn Store,
        bundles_after: &'a OnceLock<Seq>,
        hidden: &'a RwLock<Arc<Hidden>>,
        (stream, subscription): (StreamId, SubscriptionId),
    ) -> Self {
        Self { rows: Rows { store, layout: &LAYOUT, bundles_after }, hidden, stream, subscription }
    }

    pub fn has_bundles(self) -> bool {
        self.rows.has_bundles()
    }

    pub(in crate::storage) fn put(self, letter: &Letter, edits: &mut Edits) {
        let (reference, value) = (
            letter.reference(),
            if letter.content.annex.is_some() { encode_for_steps(letter) } else { encode(letter) },
        );
        let pointer = encode(&Pointer { letter: reference, bytes: value.len() });
        edits.put(&LAYOUT, self.place(reference.position), value, true);
        self.pointers_to(&reference).for_each(|key| edits.put(&LAYOUT, key, pointer.clone(), true));
    }

    pub(in crate::storage) fn remove(self, letter: &LetterRef, edits: &mut Edits) {
        edits.remove(&LAYOUT, self.pointers_to(letter).chain([self.place(letter.position)]));
    }

    /// Whether a letter has been erased, and its rows are about to go.
    pub fn is_hidden(self, letter: &Letter) -> bool {
        self.hidden.read().hides(&letter.key, letter.logged.position)
    }

    /// The letters that exist among these places in the log, in order, even if they are hidden.
    pub async fn at(self, positions: &[Position]) -> Answer<Vec<Letter>> {
        let keys = positions.iter().map(|position| self.place(*position)).collect();
        self.rows.get(keys).await?.iter().map(letter).collect()
    }

    /// The places in the log at which these messages would be dead letters, in order.
    pub async fn places_of(self, origins: &[Origin]) -> Answer<Vec<Position>> {
        let (scheduled, plain): (Vec<&Origin>, Vec<&Origin>) = origins.iter().partition(|origin| origin.due.is_some());
        let keys = scheduled.iter().map(|origin| self.key(Order::Origin, [origin.position.bits(), 0, 0])).collect();
        let mut places: Vec<_> = plain.iter().map(|origin| origin.position).collect();
        for row in self.rows.get(keys).await? {
            places.push(pointer(&row)?.letter.position);
        }
        places.sort_unstable();
        places.dedup();
        Ok(places)
    }

    pub async fn of(self, origin: Origin) -> Answer<Option<Letter>> {
        Ok(self.at(&self.places_of(&[origin]).await?).await?.pop().filter(|letter| letter.logged.origin == origin))
    }

    /// The oldest letters of one group.
    pub async fn oldest(self, signature: u64, limit: usize) -> Answer<Vec<LetterRef>> {
        self.rows.scan(self.group(signature), limit).await?.iter().map(|row| Ok(pointer(row)?.letter)).collect()
    }

    pub async fn newest(self, signature: u64) -> Answer<Option<LetterRef>> {
        self.rows.last(self.group(signature)).await?.map(|row| Ok(pointer(&row)?.letter)).transpose()
    }

    pub async fn sizes(self, sample: usize) -> Answer<Sizes> {
        let rows = self.rows.scan_alone(self.range(Order::Key, [0; 3], [u64::MAX; 2]), sample).await?;
        let sample = rows.iter().map(|row| Ok(pointer(row)?.bytes as u64)).collect::<Answer<_>>()?;
        let tally = self.rows.tally(self.key(Order::Tally, [0; 3])).await?;
        Ok(Sizes { bundled: (tally.rows.unsigned_abs(), tally.bytes.unsigned_abs()), sample })
    }

    fn group(self, signature: u64) -> KeyRange {
        self.range(Order::Signature, [signature, 0, 0], [signature, u64::MAX])
    }

    pub(super) fn range(self, order: Order, first: [u64; 3], [a, b]: [u64; 2]) -> KeyRange {
        KeyRange::between(&self.key(order, first).0, &self.key(order, [a, b, u64::MAX]).0)
    }

    fn key(self, order: Order, [a, b, c]: [u64; 3]) -> RowKey {
        RowKey([self.stream.0, self.subscription.0, order as u64, a, b, c])
    }

    fn place(self, position: Position) -> RowKey {
        self.key(Order::Log, [position.bits(), 0, 0])
    }

    fn pointers_to(self, letter: &LetterRef) -> impl Iterator<Item = RowKey> {
        let place = letter.position.bits();
        let by_origin =
            (letter.origin != letter.position).then(|| self.key(Order::Origin, [letter.origin.bits(), 0, 0]));
        let by_signature = self.key(Order::Signature, [letter.signature, letter.dead_at.as_millis(), place]);
        [by_signature, self.key(Order::Key, [letter.key, place, 0])].into_iter().chain(by_origin)
    }
}

pub(super) fn letter(row: &Row) -> Answer<Letter> {
    decode("a dead letter", &row.value)
}

pub(super) fn pointer(row: &Row) -> Answer<Pointer> {
    decode("a dead letter", &row.value)
}
