//! Several messages of one key under one lease.

use keylane_tests::{Subscription, assert_has, clock::millis, column, eventually, keys, number, offsets};
use serde_json::{Value, json};

use crate::{assert_complete_and_in_order, numbered, orders, race};

#[track_caller]
fn batch(subscription: &Subscription, most: u32) -> Vec<Value> {
    subscription.receive(json!({"max_per_key": most}))
}

#[test]
fn a_batch_is_one_lease_with_one_fence_and_max_messages_bounds_the_reply() {
    let (stream, billing) = orders(json!({"max_in_flight": 2}));
    stream.publish_all(numbered(15, 3));
    let leased = billing.receive(json!({"max_per_key": 3, "max_messages": 5}));
    assert_eq!(offsets(&leased), [0, 3, 6, 1, 4]);
    assert_eq!(column(&leased[..3], "fence"), vec![leased[0]["fence"].clone(); 3]);
    assert_has(billing.stats(), json!({"in_flight": 2, "backlog": 15}));
    assert_has(billing.trace(&leased[2]), json!({"state": "in_flight", "attempts": [{"attempt": 1}]}));
    assert!(batch(&billing, 3).is_empty());
}

#[test]
fn max_keys_bounds_the_keys_of_a_reply_and_leaves_the_others_ready() {
    let (stream, billing) = orders(json!({}));
    stream.publish_all(numbered(12, 6));
    assert_eq!(offsets(&billing.receive(json!({"max_keys": 2, "max_per_key": 5, "max_messages": 100}))), [0, 6, 1, 7]);
    assert_has(billing.stats(), json!({"in_flight": 2, "lanes": {"ready": 4}}));
    assert_eq!(offsets(&billing.receive(json!({"max_keys": 1, "max_messages": 100}))), [2]);
    // It does not raise `max_messages`.
    assert_eq!(offsets(&billing.receive(json!({"max_keys": 100}))), [3]);
}

#[test]
fn max_keys_out_of_range_is_refused_and_leases_nothing() {
    let (stream, billing) = orders(json!({}));
    stream.publish_all(numbered(1, 1));
    for most in [0, 101] {
        billing.post("/receive", json!({"max_keys": most})).invalid(&["max_keys"]);
    }
    assert_has(billing.stats(), json!({"in_flight": 0, "lanes": {"ready": 1}}));
}

#[test]
fn an_ack_takes_those_before_it_and_the_lane_opens_with_the_last() {
    let (stream, billing) = orders(json!({}));
    stream.publish_all(numbered(6, 1));
    let leased = batch(&billing, 4);
    assert_eq!([1, 0].map(|at| billing.ack(&leased[at])), ["ok"; 2]);
    assert_has(billing.stats(), json!({"in_flight": 1, "backlog": 4}));
    assert!(billing.take_ready().is_empty());
    let extended = billing.extend(&leased[0], "2h");
    assert!(millis(&extended["lease_expires_at"]) > millis(&leased[0]["lease_expires_at"]));

    let next = billing.receive(json!({"max_per_key": 4, "ack": [leased[3]["receipt"]]}));
    assert_eq!(offsets(&next), [4, 5]);
    assert!(number(&next[0]["fence"]) > number(&leased[0]["fence"]));
    for message in &leased {
        assert_has(billing.trace(message), json!({"state": "acked", "attempts": [{"outcome": "acked"}]}));
    }
}

#[test]
fn a_nack_is_charged_to_the_first_unacked_message_and_ends_the_lease_for_the_rest() {
    let (stream, billing) = orders(json!({"retry": {"max_attempts": 2}}));
    stream.publish_all(numbered(4, 1));
    let leased = batch(&billing, 4);
    billing.ack(&leased[0]);
    assert_eq!(billing.nack(&leased[2], json!({"error": "broken"})), "ok");
    assert_eq!(billing.ack(&leased[3]), "lease_lost");

    let again = batch(&billing, 4);
    billing.nack(&again[0], json!({}));
    assert_has(again, json!([{"offset": 1, "attempt": 2}, {"offset": 2, "attempt": 1}, {"offset": 3, "attempt": 1}]));
    assert_eq!(offsets(&billing.list("/dead-letters")), [1]);
    assert_has(batch(&billing, 4), json!([{"offset": 2, "attempt": 1}, {"offset": 3, "attempt": 1}]));
}

#[test]
fn a_lease_that_runs_out_costs_only_its_first_message_an_attempt() {
    let (stream, billing) = orders(json!({}));
    stream.publish_all(numbered(3, 1));
    let leased = billing.receive(json!({"max_per_key": 3, "lease": "100ms"}));
    eventually("the lease has run out", || billing.stats()["in_flight"] == 0);
    assert_eq!(billing.ack(&leased[2]), "lease_lost");
    assert_eq!(column(&batch(&billing, 3), "attempt"), [2, 1, 1]);
}

#[test]
fn a_repeated_receive_gets_what_is_left_of_its_batches() {
    let (stream, billing) = orders(json!({"rate_limit": {"total": super::yearly(7)}}));
    stream.publish_all(numbered(12, 3));
    let request = json!({"max_per_key": 3, "max_messages": 6, "request_id": "r"});
    let first = billing.receive(request.clone());
    assert_eq!(offsets(&first), [0, 3, 6, 1, 4, 7]);
    assert_eq!(billing.receive(request.clone()), first);
    billing.ack(&first[1]);
    assert_eq!(billing.receive(request), first[2..]);
    // The repeats spent no tokens.
    assert_eq!(keys(&batch(&billing, 3)), ["k2"]);
}

#[test]
fn a_skip_takes_one_message_out_of_a_batch_and_a_seek_takes_all() {
    let (stream, billing) = orders(json!({}));
    stream.publish_all(numbered(6, 1));
    let leased = batch(&billing, 3);
    billing.operate("/skip", json!({"message_id": leased[1]["id"]}));
    assert_eq!(billing.ack(&leased[2]), "ok");
    assert_eq!([0, 1, 2].map(|at| billing.trace(&leased[at])["state"].take()), ["acked", "skipped", "acked"]);

    let leased = batch(&billing, 3);
    billing.operate("/seek", json!({"offset": 2}));
    assert!(billing.take_ready().is_empty());
    assert_eq!(billing.ack(&leased[2]), "ok");
    assert_eq!(offsets(&billing.drain()), [2, 3, 4, 5]);
}

#[test]
fn a_batch_of_large_payloads_is_cut_to_the_size_of_a_reply() {
    let (stream, billing) = orders(json!({}));
    let payload = "x".repeat(1_000_000);
    for _ in 0..10 {
        stream.publish("a", &*payload);
    }
    let leased = batch(&billing, 10);
    assert!((2..10).contains(&leased.len()) && leased.iter().all(|message| message["payload"] == payload));
    billing.ack(leased.last().unwrap());
    assert_eq!(offsets(&batch(&billing, 10)), Vec::from_iter(leased.len() as u64..10));
}

#[test]
fn racing_consumers_get_each_key_in_order() {
    let (stream, billing) = orders(json!({}));
    stream.publish_all(numbered(600, 3));
    let handled = std::sync::Mutex::new(Vec::new());
    race(6, |consumer| {
        while billing.stats()["backlog"] != 0 {
            let leased = billing.receive(json!({"max_per_key": 1 + 4 * consumer, "wait": "100ms"}));
            handled.lock().unwrap().extend(leased.clone());
            billing.post("/ack", json!({"receipts": column(&leased, "receipt")}));
        }
    });
    assert_complete_and_in_order(&handled.into_inner().unwrap(), 600);
}
