//! A `RedrivePolicy`, and the `dead_letter_stream` that it is made of.

use keylane_tests::{Project, Sqs, Stream, Subscription, assert_has, column, eventually, text};
use serde_json::{Value, json};

use super::{Queue, arn, bodies, entry, manager};
use crate::orders_in;

fn policy(target: &str, receives: u32) -> Value {
    json!({"RedrivePolicy": json!({"deadLetterTargetArn": arn(target), "maxReceiveCount": receives}).to_string()})
}

/// Its dead letters go to the stream `failed`, which is missing.
fn with_deleted_target(project: &Project) -> (Stream, Subscription) {
    let failed = project.stream("failed", json!({}));
    let made = orders_in(project, json!({"dead_letter_stream": "failed"}));
    project.delete(&failed.path("")).expect(204);
    made
}

#[test]
fn the_letters_that_a_dlq_has_leave_when_it_is_given_a_stream() {
    let project = Project::shared();
    let ((orders, billing), failed) = (orders_in(&project, json!({})), project.stream("failed", json!({})));
    orders.send(json!({"key": "a", "payload": "AAE=", "encoding": "base64", "ttl": "1h"})).expect(201);
    billing.dead_letter_next("no card");
    billing.configure(json!({"dead_letter_stream": "failed"}));
    let moved = failed.subscribe("support", json!({})).take();
    assert!(moved["ttl"].is_null() && billing.list("/dead-letters").is_empty(), "{moved}");
    assert_has(moved, json!({"key": "a", "payload": "AAE=", "encoding": "base64"}));
}

#[test]
fn a_message_moves_to_the_queue_that_is_named_and_its_group_goes_on() {
    let (project, sqs) = manager();
    let dead = Queue::create(&sqs, "Dead.fifo", json!({}));
    let queue = Queue::create(&sqs, "jobs.fifo", policy("Dead.fifo", 2));
    assert_has(queue.attributes(), policy("Dead.fifo", 2));
    assert_eq!(dead.call("ListDeadLetterSourceQueues", json!({})).ok()["queueUrls"], json!([queue.url]));
    let (mut message, attributes) = (entry("a1"), json!({"n": {"DataType": "Number", "StringValue": "1"}}));
    message["MessageAttributes"] = attributes.clone();
    let sent = queue.call("SendMessage", message).ok();
    queue.send("a2");
    queue.hold(&queue.take(1)[0], 0).ok();
    queue.hold(&queue.take(1)[0], 1).ok();
    assert_eq!(bodies(&queue.take(10)), "a2");

    let moved = dead.take(10);
    let system = json!({"MessageGroupId": "a", "DeadLetterQueueSourceArn": arn("jobs.fifo")});
    assert_has(moved.clone(), json!([{"MessageId": sent["MessageId"], "Body": "a1", "Attributes": system}]));
    assert_eq!(moved[0]["MessageAttributes"], attributes);
    assert_eq!(moved[0]["Attributes"]["MessageDeduplicationId"], sent["MessageId"]);
    let jobs = Subscription::existing(&project, "jobs", "jobs");
    eventually("it has left", || jobs.stats()["forwarding"] == 0);
    assert_has(jobs.stats(), json!({"dead_letters": 0, "backlog": 1}));
    let trace = project.get(&format!("/v1/messages/{}", text(&sent["MessageId"]))).ok();
    let copy = Stream::existing(&project, "dead.fifo-1").list("/messages").remove(0);
    assert_has(trace, json!({"deliveries": [{"state": "dead_lettered"}], "follow_ups": [{"id": copy["id"]}]}));
}

#[test]
fn a_dead_letter_queue_that_is_made_again_gets_the_letters_that_waited_for_it() {
    let (_project, sqs) = manager();
    let mut dead = Queue::create(&sqs, "dead.fifo", json!({}));
    let queue = Queue::create(&sqs, "jobs.fifo", policy("dead.fifo", 1));
    // Its stream comes a moment before its subscription, and the letter's first retries fall about then.
    for name in ["a1", "a2", "a3", "a4", "a5", "a6"] {
        dead.call("DeleteQueue", json!({})).ok();
        queue.send(name);
        queue.hold(&queue.take(1)[0], 0).ok();
        dead = Queue::create(&sqs, "dead.fifo", json!({}));
        assert_eq!(bodies(&dead.take(10)), name);
    }
}

#[test]
fn a_service_may_repeat_the_policy_of_its_queue_without_a_scope_on_the_target() {
    let (project, sqs) = manager();
    ["dead.fifo", "other.fifo"].iter().for_each(|name| drop(Queue::create(&sqs, name, json!({}))));
    Queue::create(&sqs, "jobs.fifo", policy("dead.fifo", 3));
    let worker = Sqs::with_scopes(&project, json!({"consume": ["jobs"]}));
    let create = |policy| worker.call("CreateQueue", json!({"QueueName": "jobs.fifo", "Attributes": policy}));
    create(policy("dead.fifo", 3)).ok();
    create(policy("dead.fifo", 4)).fault(400, "QueueAlreadyExists");
    create(policy("other.fifo", 3)).fault(403, "AccessDenied");
}

#[test]
fn a_policy_needs_a_queue_of_the_same_kind_and_removing_it_makes_attempts_unlimited() {
    let (project, sqs) = manager();
    let [queue, _, _] = ["jobs", "dead", "dead.fifo"].map(|name| Queue::create(&sqs, name, json!({})));
    for wrong in [policy("absent", 1), policy("dead.fifo", 1), policy("jobs", 1), policy("dead", 0)] {
        queue.set(wrong).fault(400, "InvalidParameterValue");
    }
    queue.set(policy("dead", 1)).ok();
    queue.set(json!({"RedrivePolicy": ""})).ok();
    assert!(queue.attributes().get("RedrivePolicy").is_none());
    assert_eq!(project.get("/v1/subscriptions/jobs.standard").ok()["retry"]["max_attempts"], "unlimited");
}

#[test]
fn dead_letters_wait_for_a_stream_that_is_missing_and_arrive_once_each_in_order() {
    let project = Project::shared();
    let (orders, billing) = with_deleted_target(&project);
    billing.configure(json!({"dead_letter_stream": "failed", "max_in_flight": 5}));
    project.put(&billing.path(""), json!({"stream": "orders", "dead_letter_stream": "faild"})).invalid(&["`faild`"]);
    orders.publish_all((0..6).map(|index| json!({"key": "a", "payload": [index, "x".repeat(100_000)]})));
    let letters = [(); 6].map(|()| billing.dead_letter_next("no card"));
    eventually("the diagnosis says why", || billing.finding("forwarding").to_string().contains("never made"));

    let failed = project.stream("failed", json!({}));
    eventually("all have arrived", || failed.stats()["messages"] == 6);
    let headers = column(&failed.list("/messages"), "headers");
    assert_eq!(column(&headers, "keylane:dead_letter_id"), column(&letters, "id"));
    assert_eq!((&headers[0]["keylane:dead_letter_from"], billing.list("/dead-letters").len()), (&json!("billing"), 0));
    for own in [Value::Null, json!(project.name)] {
        let circle = json!({"stream": "orders", "stream_project": own, "dead_letter_stream": "orders"});
        project.put(&billing.path(""), circle).invalid(&["another stream"]);
    }
}

#[test]
fn an_erasure_takes_a_partly_deleted_batch_and_waits_for_a_letter_that_is_on_its_way() {
    let (project, sqs) = manager();
    let (orders, billing) = with_deleted_target(&project);
    let queue = Queue::find(&sqs, "billing.fifo");
    queue.send("a1 a2 a3 a4 b1");
    billing.dead_letter_next("no card");
    eventually("it is on its way", || billing.stats()["forwarding"] == 1);
    let batch = queue.take(10);
    let of = |body: &str| batch.iter().find(|message| message["Body"] == body).unwrap();
    queue.delete(of("a3"));
    let erased = orders.erase(json!({"key": "a"}));
    queue.hold(of("a2"), 0).ok();
    queue.delete(of("a4"));
    let failed = project.stream("failed", json!({}));
    orders.wait_until_erased(&erased);
    assert_eq!((queue.counts(), column(&orders.list("/messages"), "payload")), ([0, 1, 0], vec![json!("b1")]));
    assert_eq!(column(&failed.list("/messages"), "payload"), ["a1"]);
}
