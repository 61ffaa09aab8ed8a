//! Which messages a subscription takes.

use keylane_tests::{Project, assert_has, column, eventually, eventually_some, ids, keys, number, offsets};
use serde_json::{Value, json};

use super::{only_paid, typed};
use crate::orders;

/// Large enough to be kept in a chunk.
fn large(kind: &str) -> Value {
    json!({"key": "large", "payload": kind.repeat(100_000), "headers": {"type": kind}})
}

#[test]
fn a_message_must_meet_every_condition_and_is_counted_and_traced_if_it_does_not() {
    let filter = json!({"key_prefix": "eu/", "headers": {"type": "paid", "v": "2"}});
    let (stream, billing) = orders(json!({"filter": filter}));
    let audit = stream.subscribe("audit", json!({"filter": {}}));
    let message = |key, headers| json!({"key": key, "payload": 0, "headers": headers});
    let published = stream.publish_all([
        message("eu/1", json!({"type": "paid", "v": "2", "more": "x"})),
        message("us/1", json!({"type": "paid", "v": "2"})),
        message("eu/1", json!({"type": "paid"})),
        message("eu/1", json!({"type": "Paid", "v": "2"})),
        message("eu/2", Value::Null),
        message("eu/1", json!({"v": "2", "type": "paid"})),
    ]);
    assert_has(billing.stats(), json!({"backlog": 2, "filtered": 4, "lanes": {"ready": 1}}));
    assert_has(billing.trace(&published[2]), json!({"state": "filtered", "attempts": [], "blocked_by": null}));
    assert_eq!(offsets(&billing.drain()), [0, 5]);
    assert_has(audit.stats(), json!({"backlog": 6, "filtered": 0}));
}

#[test]
fn a_filtered_message_does_not_count_toward_a_backlog_limit() {
    let (stream, _billing) = orders(only_paid());
    stream.configure(json!({"limits": {"max_backlog": 1, "max_backlog_per_key": 1}}));
    stream.publish_all(["due", "paid", "due"].map(|kind| typed("a", kind)));
    stream.send(typed("a", "due")).expect(201);
    assert_eq!(stream.send(typed("a", "paid")).status, 429);
}

#[test]
fn the_minutes_of_a_diagnosis_leave_out_what_its_filter_left_out() {
    let (stream, billing) = orders(only_paid());
    let audit = stream.subscribe("audit", json!({}));
    stream.publish_all(["paid", "due", "due", "paid"].map(|kind| typed("a", kind)));
    stream.send(typed("a", "due")).expect(201);
    let published = [&billing, &audit].map(|subscription| {
        let diagnosis = subscription.client.get(&subscription.path("/diagnosis")).ok();
        column(diagnosis["minutes"].as_array().unwrap(), "published").iter().map(number).sum::<u64>()
    });
    assert_eq!(published, [2, 5]);
}

#[test]
fn a_changed_filter_applies_to_later_messages_only() {
    let (stream, billing) = orders(only_paid());
    let both = || stream.publish_all(["paid", "due"].map(|kind| typed("a", kind)));
    both();
    billing.configure(json!({"filter": {"headers": {"type": "due"}}}));
    both();
    billing.configure(json!({}));
    both();
    assert_eq!(offsets(&billing.drain()), [0, 3, 4, 5]);
    assert_eq!(billing.stats()["filtered"], 2);
}

#[test]
fn a_scheduled_message_meets_the_filter_that_is_in_force_when_it_fires() {
    let (stream, billing) = orders(json!({}));
    let delayed = |mut message: Value| {
        message["delay"] = json!("3s");
        message
    };
    // A slow machine can fire them before the change, and then tries again.
    let (scheduled, delivered) = eventually_some("the filter changes while they wait", || {
        billing.configure(json!({"filter": {"key_prefix": "none"}}));
        let scheduled =
            stream.publish_all([typed("a", "due"), typed("a", "paid"), large("due"), large("paid")].map(delayed));
        billing.configure(only_paid());
        let waited = stream.stats()["scheduled"] == 4;
        eventually("they have fired", || stream.stats()["scheduled"] == 0);
        let delivered = billing.drain();
        waited.then_some((scheduled, delivered))
    });
    assert_eq!(ids(&delivered), ids([&scheduled[1], &scheduled[3]]));
    assert!(delivered[1]["payload"] == large("paid")["payload"]);
    let states = Vec::from_iter(scheduled.iter().map(|message| billing.trace(message)["state"].take()));
    assert_eq!(states, ["filtered", "acked", "filtered", "acked"]);

    billing.configure(json!({"filter": {"headers": {"type": "due"}}}));
    assert_eq!(billing.operate("/seek", json!({"offset": number(&delivered[0]["offset"]) - 1}))["replayed"], 2);
    assert_eq!(ids(&billing.drain()), ids([&scheduled[0], &scheduled[2]]));
}

#[test]
fn a_new_subscription_and_a_seek_read_the_headers_of_small_and_chunked_messages() {
    let project = Project::shared();
    let stream = project.stream("orders", json!({}));
    stream.publish_all([typed("a", "due"), typed("a", "paid")]);
    stream.publish_all([large("paid"), large("due"), typed("b", "paid"), typed("b", "due")]);
    let due = stream.send(large("due")).expect(201);
    let billing = stream.subscribe("billing", only_paid());
    assert_eq!(billing.stats()["backlog"], 3);
    assert_eq!(billing.trace(&due)["state"], "filtered");
    let delivered = billing.drain();
    assert_eq!(offsets(&delivered), [1, 2, 4]);
    assert!(delivered[1]["payload"] == large("paid")["payload"]);

    billing.configure(json!({"filter": {"key_prefix": "l", "headers": {"type": "due"}}}));
    let changes = json!({"replayed": 2, "skipped": 0, "backlog": 2});
    assert_has(billing.operate("/seek", json!({"to": "earliest", "dry_run": true})), changes.clone());
    assert_has(billing.operate("/seek", json!({"to": "earliest"})), changes);
    assert_eq!(billing.trace(&due)["state"], "waiting");
    assert_eq!(offsets(&billing.drain()), [3, 6]);
}

#[test]
fn a_seek_drops_waiting_messages_that_no_longer_match_and_leaves_their_dead_letters() {
    let (stream, billing) = orders(json!({}));
    let published = stream.publish_all(["due", "paid", "due", "paid"].map(|kind| typed("a", kind)));
    billing.dead_letter_next("it stays");
    billing.dead_letter_next("it is replayed");
    billing.configure(only_paid());

    let changes = json!({"replayed": 1, "skipped": 1, "dead_letters_removed": 1, "backlog": 2});
    assert_has(billing.operate("/seek", json!({"to": "earliest", "dry_run": true})), changes.clone());
    assert_has(billing.operate("/seek", json!({"to": "earliest"})), changes);
    assert_eq!(offsets(&billing.drain()), [1, 3]);
    assert_eq!([0, 2].map(|at| billing.trace(&published[at])["state"].take()), ["dead_lettered", "filtered"]);

    billing.operate("/dead-letters/redrive", json!({"all": true}));
    assert_eq!(column(&billing.drain(), "payload"), ["due"]);
}

#[test]
fn a_waiting_receive_sleeps_through_what_is_filtered() {
    let (stream, billing) = orders(json!({"filter": {"key_prefix": "eu/"}}));
    let waiting = billing.start_waiting("patient");
    stream.publish("us/1", 0);
    stream.publish("eu/1", 0);
    assert_eq!(keys(&waiting.join().unwrap()), ["eu/1"]);
}
