//! One stream's scheduled messages as rows: each whole under its time and publish order, and a pointer by key.
//! A named timer also has one by key and name.

use std::sync::OnceLock;

use foldhash::HashMap;
use keylane_lanes::{
    STEP,
    journal::{Content, Origin, Pending, Timer, TimerId, encode, encode_for_steps, text_hash},
};
use keylane_model::{Key, Position, Seq, StreamId, Time, limits};
use keylane_store::{KeyRange, Row, RowKey, Store, Table};
use serde::{Deserialize, Serialize};

use super::{
    Edits,
    bundles::{BUNDLED, Layout, Rows, window},
};
use crate::base::{Answer, decode};

/// The second word of a row's key. These numbers are a stored format.
const BY_TIME: u64 = 0;
const BY_KEY: u64 = 1;
const BY_NAME: u64 = 2;

/// The pointers by key are bundled as their messages are, so finding one key's takes a pass over them all.
const LAYOUT: Layout = Layout {
    table: Table::Scheduled,
    bundle_of: |key| match key.0 {
        [stream, order @ BY_TIME, due, position, ..] | [stream, order @ BY_KEY, _, due, position, _] => {
            Some(RowKey::new(&[stream, BUNDLED + order, due, window(position)]))
        }
        _ => None,
    },
    tally_of: |_| Ok(None),
};

/// The order in which messages fire.
pub(crate) type Turn = (Time, Position);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Waiting {
    pub origin: Origin,
    pub key: Key,
    pub published_at: Time,
    pub content: Content,
    /// A row that has one holds it behind the rest, and is in the format of steps.
    #[serde(skip)]
    pub timer: Option<Timer>,
}

impl Waiting {
    pub fn turn(&self) -> Turn {
        turn(self.origin)
    }

    pub fn pending(&self) -> Pending {
        Pending { origin: self.origin, bytes: (self.key.as_str().len() + self.content.bytes()) as u32 }
    }

    /// Where to go on from after this one.
    pub fn next_turn(&self) -> Turn {
        (self.turn().0, self.origin.position.next())
    }
}

/// A message's bytes of key, headers and payload, and its pointer.
#[derive(Clone, Copy)]
pub(crate) struct Weight {
    pub row: RowKey,
    pub position: Position,
    pub bytes: u64,
}

impl Weight {
    pub fn of(stream: StreamId, key: &Key, Pending { origin, bytes }: Pending) -> Self {
        Self {
            row: by_key(stream, text_hash(key.as_str()), turn(origin)),
            position: origin.position,
            bytes: bytes.into(),
        }
    }
}

fn by_key(stream: StreamId, hash: u64, (due, position): Turn) -> RowKey {
    RowKey::new(&[stream.0, BY_KEY, hash, due.as_millis(), position.bits()])
}

/// About how much longer than its message a row is that has this place.
fn overhead(pointer: RowKey) -> usize {
    let [_, _, _, due, position, _] = pointer.0;
    let origin = Origin { position: Position::from_bits(position), due: Some(Time::from_millis(due)) };
    let key = "k".parse().expect("it is a valid key");
    encode(&Waiting { origin, key, published_at: Time::from_millis(due), content: Content::default(), timer: None })
        .len()
        - 1
}

fn weigh(pointer: &Row) -> Answer<Weight> {
    let bytes = decode::<usize>("a scheduled message", &pointer.value)?.saturating_sub(overhead(pointer.key));
    Ok(Weight { row: pointer.key, position: Position::from_bits(pointer.key.0[4]), bytes: bytes as u64 })
}

pub(crate) fn turn(origin: Origin) -> Turn {
    (origin.due.unwrap_or_default(), origin.position)
}

#[derive(Clone, Copy)]
pub(crate) struct Schedule<'a> {
    rows: Rows<'a>,
    stream: StreamId,
}

impl<'a> Schedule<'a> {
    pub fn new(store: &'a dyn Store, bundles_after: &'a OnceLock<Seq>, stream: StreamId) -> Self {
        Self { rows: Rows { store, layout: &LAYOUT, bundles_after }, stream }
    }

    pub fn has_bundles(self) -> bool {
        self.rows.has_bundles()
    }

    pub(in crate::storage) fn put(self, waiting: &Waiting, edits: &mut Edits) {
        let mut value = if waiting.content.annex.is_some() { encode_for_steps(waiting) } else { encode(waiting) };
        let pointer = by_key(self.stream, text_hash(waiting.key.as_str()), waiting.turn());
        edits.put(&LAYOUT, pointer, encode(&value.len()), true);
        if let Some(timer) = &waiting.timer {
            edits.set(Table::Scheduled, self.by_name(timer.id), Some(encode_for_steps(&waiting.pending())));
            value = encode_for_steps(&(waiting, timer));
        }
        // Named timers are replaced one by one, and each would rewrite its neighbours' payloads.
        edits.put(&LAYOUT, self.by_time(waiting.turn()), value, waiting.timer.is_none());
    }

    pub(in crate::storage) fn remove(self, origin: Origin, key: &Key, edits: &mut Edits) {
        edits.remove(&LAYOUT, [self.by_time(turn(origin)), by_key(self.stream, text_hash(key.as_str()), turn(origin))]);
    }

    pub(in crate::storage) fn remove_name(self, timer: TimerId, edits: &mut Edits) {
        edits.set(Table::Scheduled, self.by_name(timer), None);
    }

    /// What those of these timers that are pending stand for.
    pub async fn pending(self, timers: &[TimerId]) -> Answer<HashMap<TimerId, Pending>> {
        let mut found = HashMap::default();
        for timers in timers.chunks(STEP) {
            for row in self.rows.get(timers.iter().map(|id| self.by_name(*id)).collect()).await? {
                let [_, _, high, low, ..] = row.key.0.map(u128::from);
                found.insert(high << 64 | low, decode("a timer", &row.value)?);
            }
        }
        Ok(found)
    }

    pub async fn get(self, origin: Origin) -> Answer<Option<Waiting>> {
        self.rows.get(vec![self.by_time(turn(origin))]).await?.first().map(waiting).transpose()
    }

    /// The soonest messages from `from` on that are due by `until`: at most `limit`, and none only if there are none.
    pub async fn soonest(self, from: Turn, until: Time, limit: usize) -> Answer<Vec<Waiting>> {
        let range = KeyRange::between(&self.by_time(from).0, &[self.stream.0, BY_TIME, until.as_millis()]);
        self.rows.scan(range, limit).await?.iter().map(waiting).collect()
    }

    /// Like [`Self::soonest`], for the keys that have this hash.
    pub async fn soonest_under(self, hash: u64, from: Turn, limit: usize) -> Answer<Vec<Waiting>> {
        let first = by_key(self.stream, hash, from);
        let mut range = KeyRange::between(&first.0, &first.0[..3]);
        loop {
            let (mut keys, mut bytes) = (Vec::new(), 0);
            for pointer in self.rows.scan(range, limit).await? {
                let [_, _, _, due, position, _] = pointer.key.0;
                keys.push(self.by_time((Time::from_millis(due), Position::from_bits(position))));
                range = range.after(pointer.key);
                bytes += decode::<usize>("a scheduled message", &pointer.value)?;
                if bytes >= limits::REPLY_BYTES {
                    break;
                }
            }
            let ended = keys.is_empty();
            let rows = self.rows.get(keys).await?;
            // They may all have fired between the two reads.
            if ended || !rows.is_empty() {
                return rows.iter().map(waiting).collect();
            }
        }
    }

    /// The next weights that are in no bundle, in the order of their rows, and none only at the end. It reads no
    /// payload, so each may be off by a few bytes.
    pub async fn weights(self, after: Option<RowKey>, limit: usize) -> Answer<Vec<Weight>> {
        let all = KeyRange::prefix(&[self.stream.0, BY_KEY]);
        let range = after.map_or(all, |row| all.after(row));
        self.rows.scan_alone(range, limit).await?.iter().map(weigh).collect()
    }

    /// The same for those in bundles, in the order of their bundles.
    pub async fn bundled_weights(self, after: Option<RowKey>) -> Answer<Vec<Weight>> {
        self.rows.scan_members(KeyRange::prefix(&[self.stream.0, BY_KEY]), after).await?.iter().map(weigh).collect()
    }

    fn by_time(self, (due, position): Turn) -> RowKey {
        RowKey::new(&[self.stream.0, BY_TIME, due.as_millis(), position.bits()])
    }

    fn by_name(self, timer: TimerId) -> RowKey {
        RowKey::new(&[self.stream.0, BY_NAME, (timer >> 64) as u64, timer as u64])
    }
}

/// The timer behind a message, if it has one.
struct Behind(Option<Timer>);

impl<'de> Deserialize<'de> for Behind {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Timer::deserialize(deserializer).ok()))
    }
}

fn waiting(row: &Row) -> Answer<Waiting> {
    decode("a scheduled message", &row.value).map(|(waiting, Behind(timer))| Waiting { timer, ..waiting })
}
