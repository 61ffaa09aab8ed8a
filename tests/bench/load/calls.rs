//! Calls that ask again when the broker says so, as a client would. The time that takes counts against it.

use std::{
    thread,
    time::{Duration, Instant},
};

use bytes::Bytes;
use keylane_tests::{Client, PATIENCE, Reply, Subscription};
use serde_json::Value;

use crate::abort;

const RETRY_PAUSE: Duration = Duration::from_millis(50);
const POLL: Duration = Duration::from_millis(10);
const DEADLINE: Duration = Duration::from_secs(600);

#[track_caller]
pub fn get(client: &Client, path: &str) -> Value {
    insist(client, "GET", path, Bytes::new(), 200).json()
}

#[track_caller]
pub fn post(client: &Client, path: &str, body: impl Into<Bytes>, status: u16) -> Reply {
    insist(client, "POST", path, body.into(), status)
}

/// The counts as they are now, even while they are catching up.
#[track_caller]
pub fn stats(subscription: &Subscription) -> Value {
    get(&subscription.client, &subscription.path("/stats"))
}

/// A list answers only once all that it could show is in its collection.
pub fn wait_until_stored(client: &Client, list: &str) {
    assert!(get(client, list)["items"][0].is_object(), "{list} is empty");
}

/// For the end of long work that is being timed. It asks often enough to time it, and too seldom to slow it.
#[track_caller]
pub fn wait_until(condition: &str, holds: impl Fn() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < DEADLINE, "waited in vain until {condition}");
        abort::sleep_until(Instant::now() + POLL);
    }
}

#[track_caller]
fn insist(client: &Client, method: &str, path: &str, body: Bytes, status: u16) -> Reply {
    let started = Instant::now();
    loop {
        abort::checkpoint();
        let reply = client.call(method, path, body.clone());
        if reply.status == status {
            return reply;
        }
        let changed_nothing = matches!(reply.status, 429 | 503) && reply.json()["code"] != "outcome_unknown";
        assert!(changed_nothing && started.elapsed() < PATIENCE, "expected {status}: {reply}");
        thread::sleep(RETRY_PAUSE);
    }
}
