//! A publisher that uses every way to publish, and records each try.

use std::{sync::atomic::Ordering::Relaxed, thread, time::Duration};

use keylane_tests::{
    clock,
    history::{Publish, Published},
    text,
};
use rand::{random_bool, random_range};
use serde_json::{Value, json};

use super::{Callers, Flow, Outcome};

const KEYS: u64 = 30;
/// It rests this many times as long as a publish took, so the load suits the machine.
const REST_FACTOR: u64 = 10;
const SHORTEST_REST_MILLIS: u64 = 50;
const LONGEST_REST_MILLIS: u64 = 2000;
/// One for each broker. They all fall well within the two minutes of a `request_id`.
const TRIES: usize = 3;

struct Draft {
    key: String,
    payload: u64,
    idempotency_key: Option<String>,
    deliver_at: Option<u64>,
}

impl Draft {
    fn new(flow: &Flow, with_idempotency_key: bool) -> Self {
        let payload = flow.next_payload.fetch_add(1, Relaxed);
        // Some take the identity of a message that another publisher may be sending now, or of a much older one.
        let identity = match random_range(0..10) {
            0 => payload.saturating_sub(random_range(1..5)),
            1 => random_range(0..=payload),
            _ => payload,
        };
        Self {
            key: format!("key-{}", identity % KEYS),
            payload,
            idempotency_key: with_idempotency_key.then(|| identity.to_string()),
            deliver_at: random_bool(0.1).then(|| clock::now() + random_range(0..3 * clock::SECOND)),
        }
    }

    fn json(&self) -> Value {
        let Self { key, payload, idempotency_key, deliver_at } = self;
        let deliver_at = deliver_at.map(clock::spelled);
        json!({"key": key, "payload": payload, "idempotency_key": idempotency_key, "deliver_at": deliver_at})
    }
}

/// Publishes one batch, first at `home`, and then rests.
pub fn publish(callers: &Callers, flow: &Flow, home: usize) {
    let (with_idempotency_key, with_request_id) = (random_bool(0.5), random_bool(0.5));
    let drafts: Vec<_> = (0..random_range(1..=3)).map(|_| Draft::new(flow, with_idempotency_key)).collect();
    let request_id = with_request_id.then(|| drafts[0].payload.to_string());
    let body = json!({"messages": drafts.iter().map(Draft::json).collect::<Vec<_>>(), "request_id": request_id});
    let (tries, started) = (if with_idempotency_key || with_request_id { TRIES } else { 1 }, clock::now());
    for broker in callers.tries_from(home).take(tries).take_while(|_| clock::now() < started + clock::MINUTE) {
        let (span, outcome) = callers.post(broker, &format!("/v1/streams/{}/messages/batch", flow.name), &body);
        let record = |(index, draft): (usize, &Draft)| Publish {
            span,
            key: draft.key.clone(),
            payload: draft.payload,
            headers: Default::default(),
            idempotency_key: draft.idempotency_key.clone(),
            deliver_at: draft.deliver_at,
            outcome: match &outcome {
                Outcome::Answered(reply) => stored(&reply["messages"][index]),
                Outcome::Refused => Published::Refused,
                Outcome::Unknown => Published::Unknown,
            },
        };
        flow.history.lock().unwrap().publishes.extend(drafts.iter().enumerate().map(record));
        if matches!(outcome, Outcome::Answered(_)) {
            break;
        }
    }
    rest(started);
}

/// After a publish that began at this time.
pub fn rest(started: u64) {
    let rest = REST_FACTOR * clock::now().saturating_sub(started);
    thread::sleep(Duration::from_millis(rest.clamp(SHORTEST_REST_MILLIS, LONGEST_REST_MILLIS)));
}

fn stored(reply: &Value) -> Published {
    let (id, offset) = (text(&reply["id"]).into(), reply["offset"].as_u64());
    Published::Stored { id, offset, duplicate: reply["duplicate"] == true }
}
