//! The HTTP API of a real broker, on the store that `KEYLANE_TEST_STORE` names.
//!
//! No outcome may depend on how fast the machine is. So a deadline that must not pass is an hour away, and one that
//! must pass is waited for by its effect.
//!
//! A test that the embedded store cannot run is marked `#[ignore = "needs MongoDB"]`, and starts with
//! `Store::require_mongodb()`. xtask includes the ignored tests in its runs on MongoDB.

mod access;
mod back_pressure;
mod bridges;
mod browsing;
mod bundles;
mod care;
mod checkpoints;
mod cli;
mod conventions;
mod dashboard;
mod dead_letters;
mod deadlines;
mod deduplication;
mod delivery;
mod diagnosis;
mod flow;
mod leases;
mod limits;
mod mongodb;
mod network;
mod odd_text;
mod operations;
mod pausing;
mod process;
mod publishing;
mod quotas;
mod recovery;
mod redrive;
mod retention;
mod retries;
mod scheduling;
mod scopes;
mod seek;
mod settings;
mod sharing;
mod sqs;
mod stats;
mod steps;
mod tls;
mod trace;
mod traffic;

use std::{sync::Barrier, thread};

use keylane_tests::{Project, Stream, Subscription};
use serde_json::{Value, json};

/// A stream `orders` and its subscription `billing`, which has these settings, in a project of their own.
#[track_caller]
fn orders(subscription: Value) -> (Stream, Subscription) {
    orders_in(&Project::shared(), subscription)
}

#[track_caller]
fn orders_in(project: &Project, subscription: Value) -> (Stream, Subscription) {
    let stream = project.stream("orders", json!({}));
    let billing = stream.subscribe("billing", subscription);
    (stream, billing)
}

/// Settings under which the first failure holds a lane.
fn holding() -> Value {
    json!({"retry": {"max_attempts": 1, "on_exhausted": "hold"}})
}

/// Messages whose payloads count from 0, dealt out in turn to the keys `k0`, `k1` and so on.
fn numbered(count: u64, keys: u64) -> impl Iterator<Item = Value> {
    (0..count).map(move |index| json!({"key": format!("k{}", index % keys), "payload": index}))
}

/// Runs `work` on that many threads, which start together.
fn race<T: Send>(threads: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let start = Barrier::new(threads);
    let run = |index| {
        start.wait();
        work(index)
    };
    thread::scope(|scope| {
        let racers: Vec<_> = (0..threads).map(|index| scope.spawn(move || run(index))).collect();
        racers.into_iter().map(|racer| racer.join().unwrap()).collect()
    })
}

/// Checks that these deliveries are all of offsets `0..count`, each once, and in order within each key.
#[track_caller]
fn assert_complete_and_in_order(deliveries: &[Value], count: u64) {
    let mut offsets = keylane_tests::offsets(deliveries);
    let mut latest = std::collections::HashMap::new();
    for (delivery, offset) in deliveries.iter().zip(&offsets) {
        assert!(latest.insert(delivery["key"].as_str(), *offset) < Some(*offset), "out of order: {delivery}");
    }
    offsets.sort_unstable();
    assert!(offsets.iter().copied().eq(0..count), "{} deliveries are not offsets 0..{count}", offsets.len());
}
