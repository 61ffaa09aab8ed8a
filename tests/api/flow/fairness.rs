//! Groups of keys that take turns.

use keylane_tests::{assert_has, keys, text};
use serde_json::json;

use crate::{diagnosis::finding, orders};

#[test]
fn a_group_with_one_key_waits_one_turn_of_a_group_with_many() {
    let (stream, billing) = orders(json!({"fairness": {"separator": "::"}}));
    stream.publish_all((0..1000).map(|index| json!({"key": format!("big::{index}::x"), "payload": 0})));
    stream.publish_keys("small::1 small::1 alone");
    assert_eq!(billing.stats()["groups"], 3);
    let turns = [(); 6].map(|()| billing.take()).map(|message| message["key"].clone());
    assert_eq!(turns, ["big::0::x", "small::1", "alone", "big::1::x", "big::2::x", "big::3::x"]);
}

#[test]
fn one_receive_deals_its_messages_out_to_the_groups() {
    let (stream, billing) = orders(json!({"fairness": {"separator": "/"}}));
    stream.publish_keys("a/1 a/2 a/3 b/1 b/2 c/1");
    assert_eq!(keys(&billing.drain()), ["a/1", "b/1", "c/1", "a/2", "b/2", "a/3"]);
    assert_eq!(billing.stats()["groups"], 0);
}

#[test]
fn a_group_at_its_limit_waits_for_one_of_its_own_leases_to_end() {
    let (stream, billing) = orders(json!({"fairness": {"separator": "/", "max_in_flight": 2}}));
    stream.publish_keys("a/1 a/2 a/3 a/4 b/1");
    assert_eq!(billing.stats()["runnable_lanes"], 3);
    let leased = billing.take_ready();
    assert_eq!(keys(&leased), ["a/1", "b/1", "a/2"]);
    assert_has(billing.stats(), json!({"groups": 2, "groups_at_limit": 1, "runnable_lanes": 3, "lanes": {"ready": 2}}));
    assert!(text(&finding(&billing, "group_limit")).starts_with("a/"));

    billing.ack(&leased[1]);
    assert!(billing.take_ready().is_empty());
    let waiting = billing.start_waiting("patient");
    billing.ack(&leased[0]);
    assert_eq!(keys(&waiting.join().unwrap()), ["a/3"]);
}

#[test]
fn a_change_regroups_the_lanes_that_wait_and_those_in_flight() {
    let (stream, billing) = orders(json!({}));
    stream.publish_keys("a/x-1 a/x-2 a/y-1 a/y-2 b/x-1");
    assert_eq!(billing.take()["key"], "a/x-1");
    for (fairness, leased, groups) in [
        (json!({"separator": "/", "max_in_flight": 1}), "b/x-1", 2),
        (json!({"separator": "-", "max_in_flight": 1}), "a/y-1", 3),
    ] {
        billing.configure(json!({"fairness": fairness}));
        assert_eq!(keys(&billing.take_ready()), [leased]);
        assert_eq!(billing.stats()["groups"], groups);
    }
    billing.configure(json!({}));
    assert_has(billing.stats(), json!({"groups": 0, "groups_at_limit": 0, "runnable_lanes": 5}));
    assert_eq!(billing.take_ready().len(), 2);
}
