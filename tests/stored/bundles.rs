//! A database with dead letters and scheduled messages in bundles.

use keylane_tests::{Deployment, Stream, Subscription, column, ids};
use serde_json::{Value, json};

use crate::contents::{self, CENTURY};

/// Answers the notes that [`drain`] needs.
pub fn fill(deployment: &Deployment) -> Value {
    let project = deployment.project();
    let orders = project.stream("orders", json!({}));
    orders.raise_level();
    orders.flood();
    orders.configure(contents::settings(CENTURY));
    let billing = orders.subscribe("billing", json!({"start": "latest", "dead_letter_retention": CENTURY}));
    let message = |index| json!({"key": format!("k{index}"), "payload": index, "delay": "1ms"});
    let dead = orders.publish_all((0..100).map(message));
    keylane_tests::eventually("they have fired", || billing.stats()["backlog"] == 100);
    let receipts = column(&billing.take_ready(), "receipt");
    billing.post("/nack", json!({"receipts": receipts, "action": "dead_letter", "error": "declined"})).ok();
    let message = |index| json!({"key": format!("k{index}"), "payload": index, "deliver_at": "2999-01-01T00:00:00Z"});
    let waiting = orders.publish_all((0..100).map(message));
    assert_eq!(orders.list("/scheduled").len(), 100);
    json!({"api_key": project.api_key, "dead": ids(&dead), "waiting": ids(&waiting)})
}

pub fn drain(deployment: &Deployment, notes: &Value) {
    let client = contents::client(deployment, notes);
    let (orders, billing) = (Stream::existing(&client, "orders"), Subscription::existing(&client, "billing", "orders"));
    assert_eq!(json!(ids(&orders.list("/scheduled"))), notes["waiting"]);
    let of_key = orders.list("/scheduled?key=k70");
    assert_eq!(column(&of_key, "payload"), [70]);
    orders.cancel(&of_key[0]).expect(204);
    assert_eq!(orders.list("/scheduled").len(), 99);

    assert_eq!(json!(ids(&billing.list("/dead-letters?signature=declined"))), notes["dead"]);
    assert_eq!(column(&billing.list("/dead-letters?key=k70"), "payload"), [70]);
    assert_eq!(billing.operate("/dead-letters/redrive", json!({"message_ids": [notes["dead"][0]]}))["count"], 1);
    assert_eq!(billing.operate("/dead-letters/redrive", json!({"all": true}))["count"], 99);
    assert_eq!(json!(ids(&billing.drain())), notes["dead"]);
}
