//! Messages that cross between SQS and the native API.

use keylane_tests::{assert_has, column, text};
use serde_json::json;

use super::{Queue, entry, jobs, manager};
use crate::orders_in;

#[test]
fn a_message_from_sqs_reads_sensibly_and_reaches_every_subscription() {
    let (project, sqs) = manager();
    let (orders, _) = orders_in(&project, json!({}));
    let (audit, queue) = (orders.subscribe("audit", json!({})), Queue::find(&sqs, "billing.fifo"));
    let attributes = json!({
        "city": {"DataType": "String", "StringValue": "Zürich"},
        "total": {"DataType": "Number.cents", "StringValue": "1250"},
        "scan": {"DataType": "Binary", "BinaryValue": "AP8="},
    });
    let trace = json!({"AWSTraceHeader": {"DataType": "String", "StringValue": "Root=1-5759e988"}});
    let message = json!({"MessageGroupId": "ann", "MessageDeduplicationId": "1", "MessageBody": "<b>paid</b>",
        "MessageAttributes": attributes, "MessageSystemAttributes": trace});
    let sent = queue.call("SendMessage", message).ok();
    // Both are worked out apart from the broker, with Python's hashlib.
    assert_has(
        sent.clone(),
        json!({"MD5OfMessageBody": "2ce2cfa24860c61d785c85fe248a572f", "MD5OfMessageAttributes": "b39562012780e5b9609c5d64300b779a"}),
    );

    let native = audit.take();
    let headers = json!({"city": "Zürich", "total": "1250", "scan": "AP8=", "sqs:type:scan": "Binary"});
    assert_has(native.clone(), json!({"key": "ann", "payload": "<b>paid</b>", "headers": headers}));
    assert_eq!(project.get(&format!("/v1/messages/{}", text(&sent["MessageId"]))).ok()["id"], native["id"]);
    let got = queue.take(1).remove(0);
    assert_eq!((&got["MessageAttributes"], &got["MessageId"]), (&attributes, &sent["MessageId"]));
    assert_eq!(
        [&got["MD5OfBody"], &got["MD5OfMessageAttributes"]],
        [&sent["MD5OfMessageBody"], &sent["MD5OfMessageAttributes"]]
    );
    assert_has(got, json!({"Attributes": {"MessageGroupId": "ann", "AWSTraceHeader": "Root=1-5759e988"}}));
}

#[test]
fn a_body_comes_back_byte_for_byte_and_json_is_json_to_native_consumers() {
    let (project, queue) = jobs(json!({}));
    let texts = [r#"{"b": 1.50,  "a":[1e400]}"#, " {} ", "\"quoted\"", "null", "{", "12", r#""\ud800""#, "😀\r\n"];
    for (index, body) in texts.iter().enumerate() {
        let mut message = entry(&format!("a{index}"));
        message["MessageBody"] = json!(body);
        queue.call("SendMessage", message).ok();
    }
    assert_eq!(column(&queue.take_ready(), "Body"), texts);
    assert!(project.get("/v1/streams/jobs/messages").text().contains(r#""payload":12,"#));
}

#[test]
fn a_native_message_has_its_json_as_the_body_and_its_headers_as_attributes() {
    let (project, sqs) = manager();
    let (orders, billing) = orders_in(&project, json!({}));
    orders.publish_all([
        json!({"key": "a", "payload": {"total": 5}, "headers": {"type": "paid", "sqs:type:type": "Number"}}),
        json!({"key": "a", "payload": "text"}),
        json!({"key": "a", "payload": "AP8=", "encoding": "base64"}),
    ]);
    let queue = Queue::find(&sqs, "billing.fifo");
    let got = queue.take_ready();
    assert_eq!(column(&got, "Body"), [r#"{"total":5}"#, r#""text""#, "AP8="]);
    assert_eq!(got[0]["MessageAttributes"], json!({"type": {"DataType": "String", "StringValue": "paid"}}));

    got.iter().for_each(|message| queue.delete(message));
    billing.operate("/seek", json!({"to": "earliest"}));
    assert_eq!(column(&queue.take(10), "MessageId"), column(&got, "MessageId"));
}

#[test]
fn a_receive_gives_only_the_attributes_that_it_names() {
    let (_project, queue) = jobs(json!({"VisibilityTimeout": "0"}));
    let (mut message, value) = (entry("a1"), json!({"DataType": "String", "StringValue": "x"}));
    message["MessageAttributes"] = json!({"a": value, "b.one": value, "c": value});
    queue.call("SendMessage", message).ok();
    let receive = |mut request: serde_json::Value| {
        request["WaitTimeSeconds"] = json!(20);
        queue.call("ReceiveMessage", request).ok()["Messages"][0].take()
    };
    let bare = receive(json!({}));
    assert!(["Attributes", "MessageAttributes", "MD5OfMessageAttributes"].iter().all(|it| bare.get(it).is_none()));
    let some = receive(json!({"MessageAttributeNames": ["a", "b.*"], "AttributeNames": ["MessageGroupId"]}));
    assert_eq!(some["MessageAttributes"], json!({"a": value, "b.one": value}));
    assert_eq!(some["Attributes"], json!({"MessageGroupId": "a"}));
    let all = receive(json!({"MessageAttributeNames": ["ALL"], "MessageSystemAttributeNames": ["ALL"]}));
    assert_has(all, json!({"MessageAttributes": {"c": value}, "Attributes": {"ApproximateReceiveCount": "3"}}));
}
