//! A database that has lost or garbled a row. The engine is the same on both stores, so these use MongoDB.

use keylane_tests::{Deployment, Stream, Subscription, assert_has, eventually, text};
use mongodb::bson::{Bson, Document};
use serde_json::{Value, json};

use crate::{
    archive::{Archive, Dump},
    contents,
};

/// The place of a snapshot's header among its parts.
const HEADER: u64 = u64::MAX;
/// The order of the bundles that point to scheduled messages by key.
const BUNDLES_BY_KEY: u64 = 17;

/// A number in a row's key: first its stream, then its journal entry.
pub fn word(row: &Document, index: usize) -> u64 {
    u64::from_be_bytes(row.get_binary_generic("_id").unwrap().as_chunks().0[index])
}

fn garble(row: &mut Document) {
    let Some(Bson::Binary(value)) = row.get_mut("v") else { panic!("{row} has no value") };
    *value.bytes.last_mut().unwrap() ^= 1;
}

/// The first part of each snapshot, oldest first. Only `orders` has any.
fn snapshots(dump: &mut Dump) -> Vec<&mut Document> {
    let parts: Vec<_> = dump.collection("snapshots").iter_mut().filter(|row| word(row, 3) != HEADER).collect();
    assert_eq!(parts.len(), 2);
    parts
}

/// The place in the journal of the entry that published this key's first message, and its number.
fn entry_of(dump: &mut Dump, key: &str) -> (usize, u64) {
    let journal = dump.collection("journal");
    let has_key = |row: &Document| String::from_utf8_lossy(row.get_binary_generic("v").unwrap()).contains(key);
    let place = journal.iter().position(has_key).unwrap();
    (place, word(&journal[place], 1))
}

fn open<T>(damage: impl FnOnce(&mut Dump) -> T) -> (Deployment, Value, T) {
    let archive = Archive::current("mongodb");
    let mut dump = archive.dump();
    let damaged = damage(&mut dump);
    (Deployment::on(dump.load(), &[]), archive.notes(), damaged)
}

/// Every call on `orders` is refused with these words, which are in the log too, and `refunds` goes on.
#[track_caller]
fn assert_stopped(deployment: &Deployment, notes: &Value, words: &str) {
    let client = contents::client(deployment, notes);
    eventually("the log says why", || deployment.broker.process.stderr().contains(words));
    for reply in [
        client.post("/v1/streams/orders/messages", json!({"key": "a", "payload": 0})),
        client.post("/v1/subscriptions/billing/receive", json!({})),
        client.get("/v1/streams/orders/messages"),
    ] {
        assert!(text(&reply.refused(503, "unavailable")["detail"]).contains(words), "{reply}");
    }
    contents::assert_refunds_drain(&client);
}

#[test]
fn a_damaged_snapshot_falls_back_to_the_older_one() {
    let (deployment, notes, ()) = open(|dump| garble(snapshots(dump)[1]));
    contents::drain(&deployment, &notes);
    assert!(deployment.broker.process.stderr().contains("falling back to an older snapshot"));
}

#[test]
fn with_both_snapshots_damaged_a_trimmed_stream_stops() {
    let (deployment, notes, ()) = open(|dump| snapshots(dump).into_iter().for_each(garble));
    assert_stopped(&deployment, &notes, "cannot read the journal");
}

#[test]
fn a_damaged_entry_stops_its_stream() {
    let (deployment, notes, entry) = open(|dump| {
        let (place, entry) = entry_of(dump, "after/leased");
        garble(&mut dump.collection("journal")[place]);
        entry
    });
    assert_stopped(&deployment, &notes, &format!("journal entry {entry}: it is damaged"));
}

#[test]
fn a_missing_entry_stops_its_stream() {
    let (deployment, notes, entry) = open(|dump| remove_entry(dump, "after/leased"));
    assert_stopped(&deployment, &notes, &format!("entry {entry} is missing"));
}

/// Recovery does not read that far back, so it shows only when the message is wanted.
#[test]
fn a_message_lost_from_before_the_snapshots_is_an_error_and_not_a_gap() {
    let (deployment, notes, entry) = open(|dump| remove_entry(dump, "before/acked"));
    let client = contents::client(&deployment, &notes);
    for query in ["", "?key=before/acked"] {
        let reply = client.get(&format!("/v1/streams/orders/messages{query}"));
        let problem = reply.refused(503, "unavailable");
        assert!(text(&problem["detail"]).contains(&format!("entry {entry} is missing")), "{reply}");
    }
}

#[test]
fn a_waiting_message_that_is_lost_stops_its_stream_and_costs_no_attempts() {
    let (deployment, notes, entry) = open(|dump| remove_entry(dump, "before/retrying"));
    let billing = Subscription::existing(&contents::client(&deployment, &notes), "billing", "orders");
    billing.operate("/unblock", json!({"key_prefix": "before/"}));
    billing.operate("/unblock", json!({"key": "after/retrying"}));
    billing.post("/receive", json!({"max_messages": 100, "request_id": "r"})).refused(503, "outcome_unknown");
    assert_stopped(&deployment, &notes, &format!("entry {entry} is missing"));
    assert_has(billing.lane("after/retrying"), json!({"state": "ready", "attempt": 1}));
    eventually("the operator is told", || deployment.database().dump("reports").contains("is missing"));
}

#[test]
fn a_damaged_bundle_is_named_to_the_calls_that_wait_for_it() {
    let archive = Archive::current("mongodb-bundles");
    let mut dump = archive.dump();
    dump.collection("scheduled").iter_mut().filter(|row| word(row, 1) == BUNDLES_BY_KEY).for_each(garble);
    let deployment = Deployment::on(dump.load(), &[]);
    let orders = Stream::existing(&contents::client(&deployment, &archive.notes()), "orders");
    orders.cancel(&orders.list("/scheduled")[70]).expect(204);
    let reply = orders.client.get(&orders.path("/scheduled"));
    assert!(text(&reply.refused(503, "unavailable")["detail"]).contains("a bundle of"), "{reply}");
    orders.send(json!({"key": "a", "payload": 0})).expect(201);
}

fn remove_entry(dump: &mut Dump, key: &str) -> u64 {
    let (place, entry) = entry_of(dump, key);
    dump.collection("journal").remove(place);
    entry
}
