//! Deduplication, delays, limits, and batches that succeed in part.

use keylane_tests::{Deployment, Sqs, Store, assert_has, column, text};
use serde_json::{Value, json};

use super::{Queue, bodies, entry, jobs, manager};
use crate::orders_in;

fn send_as(queue: &Queue, group: &str, id: Option<&str>, body: &str) -> Value {
    let mut message = json!({"MessageGroupId": group, "MessageBody": body});
    id.into_iter().for_each(|id| message["MessageDeduplicationId"] = json!(id));
    queue.call("SendMessage", message).ok()["MessageId"].take()
}

#[test]
fn an_id_counts_across_the_queue_also_after_a_delete_and_a_crash() {
    let mut deployment = Deployment::on(Store::under_test(), &[]);
    let sqs = Sqs::with_scopes(&deployment.project(), json!({"manage": true}));
    let queue = Queue::create(&sqs, "jobs.fifo", json!({}));
    let first = send_as(&queue, "a", Some("once"), "first");
    queue.delete(&queue.take(1)[0]);
    deployment.crash();
    assert_eq!(send_as(&queue, "b", Some("once"), "second"), first);
    let twice = queue.send("c1 c1");
    assert_eq!((&twice[0]["MessageId"], bodies(&queue.take_ready())), (&twice[1]["MessageId"], "c1".into()));
}

#[test]
fn an_id_can_count_in_its_group_alone_and_come_from_the_content() {
    let (_project, queue) = jobs(json!({"DeduplicationScope": "messageGroup"}));
    let without = queue.call("SendMessage", json!({"MessageGroupId": "a", "MessageBody": "x"}));
    assert!(without.fault(400, "InvalidParameterValue").contains("ContentBasedDeduplication"));
    queue.set(json!({"ContentBasedDeduplication": "true"})).ok();
    for (group, id, body) in
        [("a", None, "x"), ("a", None, "x"), ("a", Some("own"), "x"), ("a", None, "y"), ("b", None, "x")]
    {
        send_as(&queue, group, id, body);
    }
    let got = queue.take_ready();
    assert_eq!(bodies(&got), "x x y x");
    let sha_of_x = "2d711642b726b04401627ca9fbac32f5c8530fb1903cc4db02258717921a4881";
    assert_eq!(got[0]["Attributes"]["MessageDeduplicationId"], sha_of_x);
}

#[test]
fn native_deduplication_stays_by_key() {
    let (project, sqs) = manager();
    let (orders, _) = orders_in(&project, json!({}));
    send_as(&Queue::find(&sqs, "billing.fifo"), "a", Some("once"), "x");
    ["b", "c"]
        .iter()
        .for_each(|key| drop(orders.send(json!({"key": key, "payload": 0, "idempotency_key": "once"})).expect(201)));
}

#[test]
fn a_batch_stores_what_is_valid_with_rising_sequence_numbers() {
    let (_project, queue) = jobs(json!({"MaximumMessageSize": "1024"}));
    let with = |name: &str, field: &str, value: Value| {
        let mut message = entry(name);
        message[field] = value;
        message
    };
    let entries = [
        entry("a1"),
        with("b1", "MessageBody", json!("x".repeat(1025))),
        with("c1", "MessageBody", json!("\u{1}")),
        with("d1", "DelaySeconds", json!(5)),
        with("e1", "MessageAttributes", json!({"AWS.x": {"DataType": "String", "StringValue": "x"}})),
        with("f1", "MessageGroupId", json!("no spaces")),
        entry("a2"),
    ];
    let reply = queue.batch("SendMessageBatch", entries).ok();
    assert_eq!(column(reply["Failed"].as_array().unwrap(), "Id"), ["1", "2", "3", "4", "5"]);
    let (sent, got) = (reply["Successful"].as_array().unwrap(), queue.take_ready());
    assert_eq!((bodies(&got), column(&got, "MessageId")), ("a1 a2".into(), column(sent, "MessageId")));
    let numbers = column(sent.iter().chain(&queue.send("z1")), "SequenceNumber");
    assert!(numbers.is_sorted_by(|one, next| text(one) < text(next)), "{numbers:?}");
    assert_eq!(got[1]["Attributes"]["SequenceNumber"], numbers[1]);

    queue.batch("SendMessageBatch", vec![entry("a1"); 11]).fault(400, "TooManyEntriesInBatchRequest");
    queue.batch("SendMessageBatch", []).fault(400, "EmptyBatchRequest");
    let large = with("a3", "MessageBody", json!("x".repeat(600_000)));
    queue.batch("SendMessageBatch", [large.clone(), large]).fault(400, "BatchRequestTooLong");
}

#[test]
fn a_full_backlog_refuses_only_its_group_and_nothing_overtakes() {
    let (project, sqs) = manager();
    orders_in(&project, json!({})).0.configure(json!({"limits": {"max_backlog_per_key": 2}}));
    let queue = Queue::find(&sqs, "billing.fifo");
    queue.send("a1");
    let reply = queue.batch("SendMessageBatch", ["a2", "a3", "b1", "a4"].map(entry)).ok();
    let throttled = |id| json!({"Id": id, "Code": "RequestThrottled", "SenderFault": false});
    assert_has(reply, json!({"Successful": [{"Id": "0"}, {"Id": "2"}], "Failed": (["1", "3"].map(throttled))}));
    queue.call("SendMessage", entry("a3")).fault(429, "RequestThrottled");
    assert_eq!(bodies(&queue.take_ready()), "a1 a2 b1");
}

#[test]
fn a_delayed_message_is_counted_apart_and_keeps_its_id_and_its_place() {
    let (project, queue) = jobs(json!({"DelaySeconds": "1"}));
    let sent = [queue.send("a1 a2 a3"), queue.send("a1 a4")].concat();
    let mut got = Vec::new();
    while got.len() < 4 {
        got.extend(queue.take(10).into_iter().inspect(|message| queue.delete(message)));
    }
    assert_eq!((bodies(&got), &got[0]["MessageId"]), ("a1 a2 a3 a4".into(), &sent[3]["MessageId"]));
    project.get(&format!("/v1/messages/{}", text(&sent[0]["MessageId"]))).ok();

    let standard = Queue::create(&queue.sqs, "later", json!({}));
    let waiting = standard.call("SendMessage", json!({"MessageBody": "x", "DelaySeconds": 900})).ok();
    assert_eq!((standard.take_ready().len(), standard.counts()), (0, [0, 0, 1]));
    let uuid = text(&waiting["MessageId"]);
    let trace = project.get(&format!("/v1/messages/{uuid}")).ok();
    assert_eq!(column(&project.list(&format!("/v1/search?q={uuid}")), "id"), [trace["id"].clone()]);
    assert!(trace["payload"] == "x" && trace["deliver_at"].is_string(), "{trace}");
    project.delete(&format!("/v1/streams/later.standard/scheduled/{uuid}")).expect(204);
    assert_eq!(standard.counts(), [0; 3]);
}

#[test]
fn the_largest_message_goes_through_whatever_its_characters() {
    let (_project, queue) = jobs(json!({}));
    let body = "\"\n".repeat(1 << 19);
    send_as(&queue, "a", Some("large"), &body);
    assert!(queue.take(1)[0]["Body"] == *body);
    let over = json!({"MessageGroupId": "a", "MessageDeduplicationId": "over", "MessageBody": body + "x"});
    assert!(queue.call("SendMessage", over).fault(400, "InvalidParameterValue").contains("1048576"));
}
