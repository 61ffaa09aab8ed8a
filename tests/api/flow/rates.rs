//! How fast a subscription leases.

use std::time::{Duration, Instant};

use keylane_tests::{
    assert_has,
    clock::{self, HOUR, SECOND, millis},
    column, keys, offsets,
};
use serde_json::{Value, json};

use super::yearly;
use crate::{diagnosis::finding, numbered, orders};

#[test]
fn a_key_that_has_spent_its_tokens_waits_without_attempts_and_others_go_on() {
    let (stream, billing) = orders(json!({"rate_limit": {"per_key": {"messages": 2, "per": "4h"}}}));
    stream.publish_keys("a a a");
    let before = clock::now();
    for _ in 0..2 {
        billing.ack(&billing.take());
    }
    stream.publish("b", 0);
    assert_eq!(keys(&billing.take_ready()), ["b"]);
    assert_has(billing.stats(), json!({"runnable_lanes": 1, "lanes": {"throttled": 1, "ready": 0, "in_flight": 1}}));
    let throttled = billing.list("/lanes?state=throttled");
    let next_token = millis(&throttled[0]["next_attempt_at"]);
    assert!((before..=clock::now()).contains(&(next_token - 2 * HOUR)), "{throttled:?}");
    assert_has(throttled, json!([{"key": "a", "attempt": 0, "backlog": 1}]));
    assert_eq!(finding(&billing, "rate_limit"), "a");
}

#[test]
fn an_emptied_lane_remembers_what_its_key_has_spent() {
    let (stream, billing) = orders(json!({"rate_limit": {"per_key": yearly(1)}}));
    stream.publish("a", 0);
    billing.drain();
    stream.publish("a", 1);
    assert_eq!(billing.lane("a")["state"], "throttled");
    billing.operate("/unblock", json!({"key": "a"}));
    billing.operate("/seek", json!({"to": "earliest"}));
    assert!(billing.take_ready().is_empty());
}

#[test]
fn the_total_is_shared_by_all_keys_and_spent_by_retries_too() {
    let (stream, billing) = orders(json!({"rate_limit": {"total": yearly(4)}}));
    stream.publish_all(numbered(10, 10));
    billing.nack_next(json!({}));
    billing.nack_next(json!({"action": "release"}));
    assert_eq!(offsets(&billing.take_ready()), [2, 3]);
    assert!(billing.take_ready().is_empty());
    assert_has(billing.stats(), json!({"runnable_lanes": 2, "lanes": {"throttled": 8, "ready": 0}}));
    assert_eq!(billing.list("/lanes?state=throttled").len(), 8);
    assert_eq!(finding(&billing, "rate_limit"), Value::Null);
}

#[test]
fn a_waiting_receive_wakes_when_a_token_comes_and_not_before() {
    for limit in ["per_key", "total"] {
        let (stream, billing) = orders(json!({"rate_limit": {limit: {"messages": 1, "per": "2s"}}}));
        stream.publish_keys("a a");
        let (first, asked) = (billing.take(), Instant::now());
        let second = billing.receive(json!({"wait": "25s", "ack": [first["receipt"]]}));
        assert!(asked.elapsed() < Duration::from_secs(25), "{limit}: it slept until its wait ended");
        assert_eq!(offsets(&second), [1], "{limit}");
        let [first, second] = [&first, &second[0]].map(|it| millis(&billing.trace(it)["attempts"][0]["started_at"]));
        assert!(second - first >= 2 * SECOND, "{limit}: {first}, {second}");
    }
}

#[test]
fn a_changed_limit_keeps_what_was_spent_and_a_lifted_one_wakes_a_receive() {
    for limit in ["per_key", "total"] {
        let (stream, billing) = orders(json!({}));
        stream.publish_all(numbered(10, 1));
        let allowed_by = |settings: Value| {
            billing.configure(settings);
            let leased = billing.receive(json!({"max_per_key": 100}));
            assert!(leased.last().is_none_or(|last| billing.ack(last) == "ok"));
            leased.len()
        };
        let allowed = [2, 2, 5, 1].map(|messages| allowed_by(json!({"rate_limit": {limit: yearly(messages)}})));
        assert_eq!(allowed, [2, 0, 3, 0], "{limit}");

        let waiting = billing.start_waiting("patient");
        billing.configure(json!({}));
        assert_eq!(offsets(&waiting.join().unwrap()), [5], "{limit}");
    }
}

#[test]
fn a_batch_is_cut_to_the_tokens_of_both_limits() {
    let (stream, billing) = orders(json!({"rate_limit": {"per_key": yearly(3), "total": yearly(5)}}));
    stream.publish_all(numbered(20, 2));
    assert_eq!(column(&billing.receive(json!({"max_per_key": 100})), "payload"), [0, 2, 4, 1, 3]);
}
