//! What survives `kill -9`.

use std::thread;

use keylane_tests::{
    Deployment, Store, assert_has,
    clock::{millis, wait_until_past},
    column, eventually, eventually_some, ids, number, offsets,
};
use serde_json::{Value, json};

use crate::{assert_complete_and_in_order, holding, numbered, orders_in, traffic::Traffic};

#[test]
fn crashes_under_traffic_lose_repeat_and_reorder_nothing() {
    let mut deployment = Deployment::start();
    Traffic::around(&deployment.project(), |traffic| {
        for _ in 0..3 {
            deployment.crash();
            traffic.wait_for_progress();
        }
    });
}

#[test]
fn lanes_leases_attempts_pauses_and_dead_letters_are_as_they_were() {
    let mut deployment = Deployment::start();
    let project = deployment.project();
    let (stream, billing) = orders_in(&project, json!({}));
    let strict = stream.subscribe("strict", holding());
    stream.publish_keys("acked dead retrying leased paused leased");
    billing.ack(&billing.take());
    billing.dead_letter_next("broken");
    let retrying = billing.nack_next(json!({"retry_after": "1h", "error": "busy"}));
    let request = json!({"request_id": "r", "consumer": "desk"});
    let leased = billing.take_with(request.clone());
    billing.operate("/pause", json!({"key": "paused"}));
    strict.nack_next(json!({}));
    strict.operate("/pause", json!({}));
    let views = || {
        let lists = ["/lanes", "/pauses", "/dead-letters", "/dead-letters/groups"];
        let subscriptions = [&billing, &strict].map(|found| (found.stats(), lists.map(|list| found.list(list))));
        json!([subscriptions, stream.list("/messages"), project.list("/v1/operations"), billing.trace(&retrying)])
    };
    let before = views();

    deployment.crash();
    assert_eq!(views(), before);
    assert!(billing.take_ready().is_empty());
    assert_has(billing.receive(request), json!([{"id": leased["id"], "fence": leased["fence"]}]));
    assert_eq!(billing.ack(&leased), "ok");
    billing.operate("/unblock", json!({"key": "retrying"}));
    let next = billing.take_ready();
    assert!(number(&next[0]["fence"]) > number(&leased["fence"]));
    assert_has(next, json!([{"offset": 5, "attempt": 1}, {"offset": 2, "attempt": 2}]));
}

#[test]
fn scheduled_messages_idempotency_keys_and_request_ids_are_remembered() {
    let mut deployment = Deployment::start();
    let (stream, billing) = orders_in(&deployment.project(), json!({}));
    let once = ["idempotency_key", "request_id"].map(|field| json!({"key": "a", "payload": 0, field: "once"}));
    let first = once.clone().map(|message| stream.send(message).expect(201));
    let later = stream.publish_all(["1h", "2h", "1s"].map(|delay| json!({"key": "a", "payload": 0, "delay": delay})));
    stream.cancel(&later[1]).expect(204);

    deployment.crash();
    assert_eq!(ids(&once.map(|message| stream.send(message).json())), ids(&first));
    eventually("the near message has fired", || stream.stats()["messages"] == 3);
    assert_eq!(ids(&billing.drain()), ids(first.iter().chain(&later[2..])));
    assert_eq!(ids(&stream.list("/scheduled")), ids(&later[..1]));
    assert_eq!(stream.trace(&later[1]).ok()["state"], "cancelled");
}

#[test]
fn a_live_lease_gets_the_downtime_back() {
    let mut deployment = Deployment::start();
    let (stream, billing) = orders_in(&deployment.project(), json!({"retry": {"max_attempts": "unlimited"}}));
    stream.publish("a", 0);
    // A slow machine can use the lease up while the broker runs, and then tries again.
    let leased = eventually_some("a lease is acked after an outage longer than itself", || {
        let leased = billing.take_with(json!({"lease": "3s"}));
        deployment.broker.process.kill();
        wait_until_past(millis(&leased["lease_expires_at"]));
        deployment.broker.restart();
        (billing.ack(&leased) == "ok").then_some(leased)
    });
    assert_eq!(billing.trace(&leased)["state"], "acked");
}

#[test]
fn a_seek_that_a_crash_interrupts_goes_on_and_is_done_once() {
    let mut deployment = Deployment::start();
    let project = deployment.project();
    let stream = project.stream("orders", json!({}));
    stream.publish_all(numbered(5000, 100));
    let late = stream.subscribe("late", json!({"start": "latest"}));
    let seek = json!({"to": "earliest", "request_id": "r"});
    thread::scope(|scope| {
        scope.spawn(|| project.try_call("POST", &late.path("/seek"), seek.to_string()));
        eventually("the seek has begun", || !project.list("/v1/operations").is_empty());
        deployment.crash();
    });
    assert_eq!(late.operate("/seek", seek)["replayed"], 5000);
    assert_eq!(column(&project.list("/v1/operations"), "state"), ["done"]);
    assert_complete_and_in_order(&late.drain(), 5000);
}

#[test]
fn a_log_far_larger_than_the_cache_is_read_back_from_the_store() {
    let mut deployment = Deployment::on(Store::under_test(), &[("KEYLANE_CACHE_SIZE", "1Mi")]);
    let (stream, billing) = orders_in(&deployment.project(), json!({}));
    let payload = |offset: u64| format!("{offset:04}").repeat(1000);
    let message = |offset: u64| -> Value {
        json!({"key": format!("k{}", offset % 100), "payload": payload(offset), "idempotency_key": offset.to_string()})
    };
    let batches = (0..30).map(|batch| stream.publish_all((batch * 100..(batch + 1) * 100).map(message)));
    let published: Vec<_> = batches.flatten().collect();

    deployment.crash();
    assert_eq!(ids(&stream.publish_all([0, 1500, 2999].map(message))), ids([0, 1500, 2999].map(|at| &published[at])));
    assert_eq!(offsets(&stream.list("/messages?key=k7")), Vec::from_iter((7..3000).step_by(100)));
    let delivered = billing.drain();
    assert_complete_and_in_order(&delivered, 3000);
    assert!(delivered.iter().all(|message| message["payload"] == payload(number(&message["offset"]))));
    assert_has(billing.trace(&published[0]), json!({"state": "acked", "attempts": [{"outcome": "acked"}]}));
}

#[test]
fn a_skewed_backlog_that_left_the_cache_comes_whole_and_in_order() {
    let deployment = Deployment::on(Store::under_test(), &[("KEYLANE_CACHE_SIZE", "128Ki")]);
    let (stream, billing) = orders_in(&deployment.project(), json!({}));
    let batched = stream.subscribe("batched", json!({}));
    // Every fifth request is large enough to be stored in chunks.
    let payload = |offset: u64| format!("{offset:04}").repeat(if offset % 500 < 100 { 700 } else { 50 });
    let message = |offset: u64| -> Value {
        let key = format!("k{}", (offset * 7919 % 2000).pow(2) / 8000);
        json!({"key": key, "payload": payload(offset), "headers": {"offset": offset.to_string()}})
    };
    (0..20).for_each(|request| drop(stream.publish_all((request * 100..(request + 1) * 100).map(message))));

    let mut in_batches = Vec::new();
    while in_batches.len() < 2000 {
        let leased = batched.receive(json!({"max_messages": 100, "max_per_key": 3}));
        assert!(!leased.is_empty(), "only {} messages came", in_batches.len());
        batched.post("/ack", json!({"receipts": column(&leased, "receipt")})).expect(200);
        in_batches.extend(leased);
    }
    for delivered in [in_batches, billing.drain()] {
        assert_complete_and_in_order(&delivered, 2000);
        delivered.iter().for_each(|found| assert_has(found.clone(), message(number(&found["offset"]))));
    }
}
