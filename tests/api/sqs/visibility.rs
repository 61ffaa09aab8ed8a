//! Receiving, deleting and changing visibility.

use keylane_tests::{Subscription, assert_has, column, text};
use serde_json::json;

use super::{Queue, bodies, jobs, manager};
use crate::orders_in;

#[test]
fn a_delete_takes_one_message_and_a_partly_deleted_batch_keeps_its_group_closed() {
    let (project, queue) = jobs(json!({}));
    let sent = queue.send("a1 b1 a2 a3 a4");
    let batch = queue.take(3);
    assert_eq!(bodies(&batch), "a1 a2 a3");
    [1, 1].iter().for_each(|index| queue.delete(&batch[*index]));
    assert_eq!((bodies(&queue.take_ready()), queue.counts()), ("b1".into(), [1, 3, 0]));
    let jobs = Subscription::existing(&project, "jobs", "jobs");
    let states = [0, 2].map(|index| jobs.trace(&json!({"id": sent[index]["MessageId"]}))["state"].take());
    assert_eq!(states, ["in_flight", "acked"]);

    queue.hold(&batch[0], 0).ok();
    assert!(queue.take_ready().is_empty());
    queue.delete(&batch[2]);
    let again = queue.take_ready();
    assert_eq!(bodies(&again), "a1 a4");
    let [first, second] = [&batch[0], &again[0]].map(|message| &message["Attributes"]);
    assert_eq!(column([first, second], "ApproximateReceiveCount"), ["1", "2"]);
    assert_eq!(first["ApproximateFirstReceiveTimestamp"], second["ApproximateFirstReceiveTimestamp"]);
}

#[test]
fn a_timeout_can_be_shortened_and_the_message_then_comes_back_without_end() {
    let (_project, queue) = jobs(json!({}));
    queue.send("a1");
    queue.hold(&queue.take(1)[0], 1).ok();
    queue.hold(&queue.take(1)[0], 0).ok();
    for count in 3..12 {
        let got = queue.receive(json!({"VisibilityTimeout": 0, "WaitTimeSeconds": 20}));
        assert_eq!(got[0]["Attributes"]["ApproximateReceiveCount"], count.to_string());
    }
}

#[test]
fn only_its_holder_ends_a_lease_early() {
    let (_project, queue) = jobs(json!({}));
    queue.send("a1 a2");
    let old = queue.take(1).remove(0);
    queue.hold(&old, 0).ok();
    queue.hold(&old, 10).fault(400, "MessageNotInflight");
    let new = queue.take(1).remove(0);
    queue.hold(&old, 0).fault(400, "MessageNotInflight");
    queue.delete(&old);
    assert_eq!((queue.take_ready().len(), queue.counts()), (0, [1, 1, 0]));

    queue.hold(&new, 43_201).fault(400, "InvalidParameterValue");
    queue.hold(&new, 0).ok();
    queue.delete(&new);
    assert_eq!(bodies(&queue.take_ready()), "a2");
}

#[test]
fn a_handle_works_only_on_its_own_queue_and_batches_succeed_in_part() {
    let (project, sqs) = manager();
    let (orders, billing) = orders_in(&project, json!({}));
    orders.subscribe("audit", json!({}));
    let [queue, audit] = ["billing.fifo", "audit.fifo"].map(|name| Queue::find(&sqs, name));
    queue.send("a1 b1 c1");
    let (native, own, foreign) = (billing.take(), queue.take(2), audit.take(1));
    let handles = [&own[0]["ReceiptHandle"], &foreign[0]["ReceiptHandle"], &native["receipt"], &json!("é")];
    let invalid = |id: &str| json!({"Id": id, "Code": "ReceiptHandleIsInvalid", "SenderFault": true});
    let outcomes = json!({"Successful": [{"Id": "0"}], "Failed": (["1", "2", "3"].map(invalid))});
    let holds = handles.map(|handle| json!({"ReceiptHandle": handle, "VisibilityTimeout": 4000}));
    assert_has(queue.batch("ChangeMessageVisibilityBatch", holds).ok(), outcomes.clone());
    assert_has(queue.batch("DeleteMessageBatch", handles.map(|it| json!({"ReceiptHandle": it}))).ok(), outcomes);
    assert_ne!(billing.ack(&json!({"receipt": own[1]["ReceiptHandle"]})), "ok");
    assert_eq!((queue.counts(), audit.counts()), ([0, 2, 0], [2, 1, 0]));
}

#[test]
fn a_receive_that_is_repeated_with_its_attempt_id_gets_the_same_messages() {
    let (_project, queue) = jobs(json!({}));
    queue.send("a1 a2 b1");
    let receive = |id: &str| queue.receive(json!({"MaxNumberOfMessages": 2, "ReceiveRequestAttemptId": id}));
    let first = receive(&"x".repeat(128));
    assert_eq!((bodies(&first), receive(&"x".repeat(128))), ("a1 a2".into(), first.clone()));
    queue.delete(&first[1]);
    assert_eq!(bodies(&receive(&"x".repeat(128))), "a1");
    assert_eq!(bodies(&receive("y")), "b1");
}

#[test]
fn a_waiting_receive_is_woken_by_a_send_and_by_the_last_delete() {
    let (project, queue) = jobs(json!({"ReceiveMessageWaitTimeSeconds": "20"}));
    let jobs = Subscription::existing(&project, "jobs", "jobs");
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| queue.receive(json!({})));
        keylane_tests::eventually("it waits", || !jobs.list("/consumers").is_empty());
        queue.send("a1 a2");
        let (first, next) = (waiting.join().unwrap(), scope.spawn(|| queue.receive(json!({}))));
        queue.delete(&first[0]);
        assert_eq!(text(&next.join().unwrap()[0]["Body"]), "a2");
    });
}

#[test]
fn in_a_standard_queue_no_message_waits_for_another() {
    let (_project, sqs) = manager();
    let queue = Queue::create(&sqs, "jobs", json!({}));
    let message = json!({"MessageBody": "same", "MessageGroupId": "tenant"});
    queue.batch("SendMessageBatch", [message.clone(), message, json!({"MessageBody": "same"})]).ok();
    let groups = [(); 3].map(|()| queue.receive(json!({}))[0]["Attributes"]["MessageGroupId"].take());
    assert_eq!(json!(groups), json!(["tenant", "tenant", null]));
}
