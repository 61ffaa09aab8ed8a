//! The endpoint on several brokers.

use keylane_tests::{Deployment, Sqs, Store, eventually};
use serde_json::json;

use super::{Queue, bodies};

#[test]
#[ignore = "needs MongoDB"]
fn any_broker_serves_any_call_and_a_partly_deleted_batch_outlives_its_owner() {
    Store::require_mongodb();
    let mut deployment = Deployment::start();
    let other = deployment.another("broker");
    let sqs = Sqs::with_scopes(&deployment.project(), json!({"manage": true}));
    // Whichever owns a stream, one of each pair of calls is forwarded.
    let held = [0, 1, 2, 3].map(|index| {
        let here = Queue::create(&sqs, &format!("jobs-{index}.fifo"), json!({}));
        let there = here.through(sqs.at(&other.client()));
        let (one, two) = if index % 2 == 0 { (&here, &there) } else { (&there, &here) };
        one.send("a1 a2");
        two.send("a2 a3 a4");
        let batch = one.take(3);
        two.delete(&batch[1]);
        two.hold(&batch[0], 0).ok();
        assert_eq!([one.counts(), two.counts()], [[2, 1, 0]; 2]);
        let standard = Queue::create(&one.sqs, &format!("large-{index}"), json!({}));
        let attributes = json!({"note": {"DataType": "String", "StringValue": "x".repeat(20_000)}});
        standard.call("SendMessage", json!({"MessageBody": "x", "MessageAttributes": attributes})).ok();
        let got = standard.through(two.sqs.clone()).receive(json!({"VisibilityTimeout": 0}));
        assert!(got[0]["MessageAttributes"] == attributes);
        (there, batch)
    });
    deployment.broker.process.kill();
    for (queue, batch) in held {
        let request = json!({"ReceiptHandle": batch[2]["ReceiptHandle"]});
        eventually("it is served again", || queue.call("DeleteMessage", request.clone()).status == 200);
        assert_eq!(bodies(&queue.take_ready()), "a1 a4");
    }
}
