//! Why there is a backlog, the last hour's traffic, and one lane's messages.

use keylane_tests::{Subscription, column, number, offsets};
use serde_json::{Value, json};

use crate::{holding, numbered, orders};

fn diagnosis(subscription: &Subscription) -> Value {
    subscription.client.get(&subscription.path("/diagnosis")).ok()
}

/// The key of the finding with this cause, which must be there.
#[track_caller]
pub fn finding(subscription: &Subscription, cause: &str) -> Value {
    let diagnosis = diagnosis(subscription);
    let found = diagnosis["findings"].as_array().unwrap().iter().find(|finding| finding["cause"] == cause);
    found.unwrap_or_else(|| panic!("no {cause} in {diagnosis}"))["key"].clone()
}

#[test]
fn each_finding_names_the_lane_to_look_at() {
    let (stream, billing) = orders(holding());
    assert_eq!(diagnosis(&billing)["summary"], "Nothing is waiting.");
    stream.publish("held", 0);
    assert_eq!(finding(&billing, "no_consumer"), Value::Null);
    billing.nack_next(json!({}));
    stream.publish("retrying", 0);
    billing.nack_next(json!({"action": "release", "retry_after": "1h"}));
    stream.publish_all(numbered(23, 1));
    let found = ["held_lanes", "retrying_lanes", "hot_key"].map(|cause| finding(&billing, cause));
    assert_eq!(found, ["held", "retrying", "k0"]);
    assert!(diagnosis(&billing).to_string().contains("One key is 92% of the backlog"));

    billing.operate("/pause", json!({}));
    assert_eq!(diagnosis(&billing)["summary"], "The whole subscription is paused.");
}

#[test]
fn the_minutes_count_what_was_published_acked_and_failed() {
    let (stream, billing) = orders(json!({}));
    stream.publish_all(numbered(5, 1));
    billing.nack_next(json!({}));
    billing.nack_next(json!({"action": "release"}));
    billing.drain();
    let minutes = diagnosis(&billing)["minutes"].as_array().unwrap().clone();
    let totals = ["published", "acked", "failed"].map(|count| column(&minutes, count).iter().map(number).sum::<u64>());
    assert_eq!(totals, [5, 5, 1]);
}

#[test]
fn a_lanes_backlog_is_listed_in_the_order_of_delivery() {
    let (stream, billing) = orders(json!({"max_in_flight": 1}));
    stream.publish_all(numbered(10, 2));
    billing.dead_letter_next("it goes to the back");
    billing.operate("/dead-letters/redrive", json!({"all": true}));
    assert_eq!(offsets(&billing.list("/backlog?key=k0&limit=2")), [2, 4, 6, 8, 0]);
    assert_eq!(billing.list("/backlog?key=none"), [(); 0].map(|()| Value::Null));
    billing.client.get(&billing.path("/backlog")).invalid(&["key"]);
}
