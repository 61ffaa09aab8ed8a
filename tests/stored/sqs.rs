//! A database with SQS queues, leases that are partly deleted or have come back, and a `RedrivePolicy`, both in its
//! snapshots and in the journal after them.

use keylane_tests::{Deployment, Sqs, Stream, Subscription, assert_has, clock, column, eventually_some, text};
use serde_json::{Value, json};

use crate::contents;

const ERAS: [&str; 2] = ["before", "after"];
const DEAD: &str = "arn:aws:sqs:eu-west-1:000000000000:Dead.fifo";

fn receive(sqs: &Sqs, queue: &str, most: u8) -> Value {
    let request = json!({"QueueUrl": queue, "MaxNumberOfMessages": most, "AttributeNames": ["All"],
        "MessageAttributeNames": ["All"], "WaitTimeSeconds": 5});
    eventually_some("a message comes", || sqs.ok("ReceiveMessage", request.clone()).get("Messages").cloned())
}

fn settle(sqs: &Sqs, action: &str, message: &Value) {
    let mut request = json!({"QueueUrl": "billing.fifo", "ReceiptHandle": message["ReceiptHandle"]});
    if action != "DeleteMessage" {
        request["VisibilityTimeout"] = json!(0);
    }
    sqs.ok(action, request);
}

/// Answers the notes that [`drain`] needs.
pub fn fill(deployment: &Deployment) -> Value {
    let project = deployment.project();
    let sqs = Sqs::with_scopes(&project, json!({"manage": true}));
    let orders = project.stream("orders", contents::settings("1h"));
    let billing = orders.subscribe("billing", json!({"filter": {"key_prefix": "billing/"}, "lease": "12h"}));
    let attributes = json!({"FifoQueue": "true", "ContentBasedDeduplication": "true"});
    sqs.ok("CreateQueue", json!({"QueueName": "Dead.fifo", "Attributes": attributes, "tags": {"team": "shop"}}));
    project.put("/v1/streams/dead.fifo-1", contents::settings(contents::CENTURY)).ok();
    let policy = json!({"deadLetterTargetArn": DEAD, "maxReceiveCount": 2}).to_string();
    sqs.ok("SetQueueAttributes", json!({"QueueUrl": "billing.fifo", "Attributes": {"RedrivePolicy": policy}}));
    orders.publish("old", 0);
    let published_at = clock::millis(&orders.list("/messages")[0]["published_at"]);
    let send = |group: &str, body: &str| {
        let attributes = json!({"n": {"DataType": "Binary.gzip", "BinaryValue": "AAE="}});
        let request = json!({"QueueUrl": "billing.fifo", "MessageGroupId": group, "MessageBody": body,
            "MessageDeduplicationId": format!("{group}/{body}"), "MessageAttributes": attributes});
        sqs.ok("SendMessage", request);
    };
    let [before, after] = contents::around_snapshots(&orders, contents::settings, published_at, |era| {
        send(&format!("billing/{era}/dead"), era);
        (0..2).for_each(|_| settle(&sqs, "ChangeMessageVisibility", &receive(&sqs, "billing.fifo", 1)[0]));
        ["one", "two", "three"].into_iter().for_each(|body| send(&format!("billing/{era}"), body));
        let first = receive(&sqs, "billing.fifo", 3);
        (0..3).for_each(|index| settle(&sqs, "ChangeMessageVisibility", &first[index]));
        let second = receive(&sqs, "billing.fifo", 3);
        settle(&sqs, "DeleteMessage", &second[1]);
        second
    });
    assert_eq!(billing.stats()["backlog"], 4);
    json!({"api_key": project.api_key, "id": sqs.access_key_id, "secret": sqs.secret, "before": before, "after": after})
}

pub fn drain(deployment: &Deployment, notes: &Value) {
    let client = contents::client(deployment, notes);
    let sqs = Sqs::new(client.url(), text(&notes["id"]), text(&notes["secret"]));
    let billing = Subscription::existing(&client, "billing", "orders");
    assert_has(billing.stats(), json!({"backlog": 4, "in_flight": 2}));
    assert_eq!(sqs.ok("ListQueueTags", json!({"QueueUrl": "Dead.fifo"}))["Tags"], json!({"team": "shop"}));
    for era in ERAS {
        assert_eq!(receive(&sqs, "Dead.fifo", 1)[0]["Body"], era);
        settle(&sqs, "DeleteMessage", &notes[era][0]);
        settle(&sqs, "ChangeMessageVisibility", &notes[era][2]);
        let expected = json!({"Body": "three", "Attributes": {"ApproximateReceiveCount": "3"},
            "MessageAttributes": {"n": {"DataType": "Binary.gzip", "BinaryValue": "AAE="}}});
        assert_has(receive(&sqs, "billing.fifo", 10), json!([expected]));
    }
    assert_eq!(column(&Stream::existing(&client, "dead.fifo-1").list("/messages"), "payload"), ERAS);
    sqs.ok("DeleteQueue", json!({"QueueUrl": "Dead.fifo"}));
    client.get("/v1/streams/dead.fifo-1").refused(404, "not_found");
}
