//! Numbered messages. Everything in one follows from its number, so checking it needs no record of what was sent.

use std::{
    fmt::Write,
    iter,
    sync::{Arc, LazyLock},
};

use keylane_model::Time;
use rand::distr::{Alphanumeric, SampleString};

const NUMBER_DIGITS: usize = 10;
const QUOTES: usize = 2;
/// A prime, so that its multiples reach every key. It is one more than a multiple of four, so that each key stays with
/// the same one of four publishers.
const STRIDE: u64 = 1_299_709;

/// Payloads are cut from random text, so that MongoDB's compression does not flatter the figures.
static FILLER: LazyLock<String> = LazyLock::new(|| Alphanumeric.sample_string(&mut rand::rng(), 4 << 20));

/// Messages `0..count`, which go round the keys in turn.
#[derive(Clone)]
pub struct Traffic {
    /// The start of every key.
    pub prefix: String,
    pub count: u64,
    /// How many messages came in earlier rounds. Keys, payloads and idempotency keys go on from there.
    pub earlier: u64,
    pub keys: u64,
    /// The key of each message, for traffic that does not go round them. It needs a single publisher.
    pub key_indexes: Option<Arc<[u32]>>,
    /// Makes every [`Self::REPEAT`]th message of a publisher repeat the key of the one before it. Among very many keys,
    /// no two messages of one would otherwise wait together, and their order would not be put to the test.
    pub repeats_keys: bool,
    /// Makes each lap take the keys in another order, in which neighbours of the last lap are far apart.
    pub shuffles_keys: bool,
    /// Shares the keys among this many groups, each of which ends at a `/`.
    pub groups: Option<u64>,
    /// It divides `keys`, so that each key has one publisher and so one order.
    pub publishers: u64,
    /// How many messages each publisher has in flight.
    pub batch_messages: u64,
    pub payload_bytes: usize,
    pub idempotency_keys: bool,
    pub deliver_at: Option<Time>,
    /// Each message is due this much later than the one before.
    pub spacing_millis: u64,
    /// Names each scheduled message, so that it replaces the last one of its key.
    pub timer: Option<&'static str>,
    /// Each delivery's state must be the payload that its key had a lap earlier.
    pub has_state: bool,
    /// Holds a cycle to this rate.
    pub per_second: Option<u64>,
}

impl Traffic {
    pub const PAYLOAD_BYTES: usize = 256;
    pub const REPEAT: u64 = 10;
    /// More than any run sends.
    pub const ENDLESS: u64 = 10_u64.pow(NUMBER_DIGITS as u32);

    /// Ordinary traffic: 256-byte payloads over 10,000 keys, from four publishers in batches of 500.
    pub fn new(prefix: &str, count: u64) -> Self {
        Self {
            prefix: format!("{prefix}-"),
            count,
            earlier: 0,
            keys: 10_000,
            key_indexes: None,
            repeats_keys: false,
            shuffles_keys: false,
            groups: None,
            publishers: 4,
            batch_messages: 500,
            payload_bytes: Self::PAYLOAD_BYTES,
            idempotency_keys: false,
            deliver_at: None,
            spacing_millis: 0,
            timer: None,
            has_state: false,
            per_second: None,
        }
    }

    /// Over 1,000,000 keys, with repeats.
    pub fn over_many_keys(prefix: &str, count: u64) -> Self {
        Self { keys: 1_000_000, repeats_keys: true, ..Self::new(prefix, count) }
    }

    /// How many messages it takes to use every key.
    pub fn lap(&self) -> u64 {
        if !self.repeats_keys {
            return self.keys;
        }
        self.keys.div_ceil((Self::REPEAT - 1) * self.publishers) * Self::REPEAT * self.publishers
    }

    pub fn of_one_key(prefix: &str, count: u64) -> Self {
        Self { keys: 1, publishers: 1, ..Self::new(prefix, count) }
    }

    pub fn numbers_of(&self, publisher: u64) -> impl Iterator<Item = u64> + use<> {
        let is_shared = !self.keys.is_multiple_of(self.publishers) || self.key_indexes.is_some() && self.publishers > 1;
        assert!(!is_shared, "a key would have two publishers");
        (publisher..self.count).step_by(self.publishers as usize)
    }

    /// The numbers in each of a publisher's calls, after how many messages of all publishers come before that call.
    pub fn batches_of(&self, publisher: u64) -> impl Iterator<Item = (u64, Vec<u64>)> + use<> {
        let (mut all, size) = (self.numbers_of(publisher), self.batch_messages);
        let batches = iter::repeat_with(move || Vec::from_iter(all.by_ref().take(size as usize)));
        let positions = (publisher * size..).step_by((self.publishers * size) as usize);
        positions.zip(batches.take_while(|numbers| !numbers.is_empty()))
    }

    pub fn key_index(&self, number: u64) -> u64 {
        if let Some(indexes) = &self.key_indexes {
            return indexes[number as usize].into();
        }
        let number = self.earlier + number;
        if self.shuffles_keys {
            return (0..number / self.keys).fold(number % self.keys, |place, _| self.place_a_lap_earlier(place));
        }
        let repeats = if self.repeats_keys { (number / self.publishers + 1) / Self::REPEAT } else { 0 };
        (number - repeats * self.publishers) % self.keys
    }

    pub fn key(&self, number: u64) -> String {
        let mut key = String::new();
        self.write_key(number, &mut key);
        key
    }

    /// JSON text, quotes included.
    pub fn payload(&self, number: u64) -> String {
        let mut json = String::with_capacity(self.payload_bytes);
        self.write_payload(number, &mut json);
        json
    }

    /// The body of a publish.
    pub fn message(&self, number: u64) -> String {
        let mut json = String::new();
        self.write_message(number, &mut json);
        json
    }

    pub fn write_message(&self, number: u64, json: &mut String) {
        json.push_str(r#"{"key":""#);
        self.write_key(number, json);
        json.push_str(r#"","payload":"#);
        self.write_payload(number, json);
        // Writing to a string cannot fail.
        if self.idempotency_keys {
            _ = write!(json, r#","idempotency_key":"{:016x}""#, self.idempotency_key(number));
        }
        if let Some(first) = self.deliver_at {
            let time = Time::from_millis(first.as_millis() + number * self.spacing_millis);
            _ = write!(json, r#","deliver_at":"{time}""#);
        }
        if let Some(name) = self.timer {
            _ = write!(json, r#","timer":"{name}""#);
        }
        json.push('}');
    }

    pub(super) fn idempotency_key(&self, number: u64) -> u64 {
        scatter(self.earlier + number)
    }

    /// The number of the message whose payload is exactly this string, if there is one.
    pub fn identify(&self, payload: &str) -> Option<u64> {
        let (digits, filler) = payload.split_at_checked(NUMBER_DIGITS)?;
        let number = digits.parse::<u64>().ok()?.checked_sub(self.earlier)?;
        (number < self.count && filler == self.filler(number)).then_some(number)
    }

    /// Whether this is the state that the message's key must have by now.
    pub fn has_state_for(&self, number: u64, state: Option<&str>) -> bool {
        let (lap, place) = ((self.earlier + number) / self.keys, (self.earlier + number) % self.keys);
        let last = (self.has_state && lap > 0).then(|| (lap - 1) * self.keys + self.place_a_lap_earlier(place));
        let parts = state.and_then(|state| state.split_at_checked(NUMBER_DIGITS));
        parts.map(|(digits, filler)| (digits.parse().ok(), filler))
            == last.map(|last| (Some(last), self.filler_of(last)))
    }

    pub fn has_key(&self, number: u64, key: &str) -> bool {
        let (Some(rest), index) = (key.strip_prefix(&self.prefix), self.key_index(number)) else { return false };
        match self.groups {
            None => rest.parse() == Ok(index),
            Some(groups) => rest
                .split_once('/')
                .is_some_and(|(group, key)| group.parse() == Ok(index % groups) && key.parse() == Ok(index)),
        }
    }

    fn place_a_lap_earlier(&self, place: u64) -> u64 {
        if self.shuffles_keys { place * STRIDE % self.keys } else { place }
    }

    pub(super) fn write_key(&self, number: u64, text: &mut String) {
        let (prefix, index) = (&self.prefix, self.key_index(number));
        _ = match self.groups {
            None => write!(text, "{prefix}{index}"),
            Some(groups) => write!(text, "{prefix}{}/{index}", index % groups),
        };
    }

    pub(super) fn write_payload(&self, number: u64, json: &mut String) {
        _ = write!(json, r#""{:0NUMBER_DIGITS$}{}""#, self.earlier + number, self.filler(number));
    }

    fn filler(&self, number: u64) -> &'static str {
        self.filler_of(self.earlier + number)
    }

    /// Given a number that counts from the first round.
    fn filler_of(&self, number: u64) -> &'static str {
        let bytes = self.payload_bytes - NUMBER_DIGITS - QUOTES;
        let start = scatter(number) % (FILLER.len() - bytes) as u64;
        &FILLER[start as usize..][..bytes]
    }
}

/// The multiplier is odd, so no two numbers give the same result.
fn scatter(number: u64) -> u64 {
    number.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
