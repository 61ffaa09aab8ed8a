//! Making, finding, changing, purging and deleting queues.

use keylane_tests::{Deployment, Sqs, Store, Stream, assert_has, column, eventually, text};
use serde_json::json;

use super::{Queue, arn, bodies, entry, jobs, manager};
use crate::{orders_in, race};

#[test]
fn creating_a_queue_that_exists_needs_no_right_to_manage_unless_it_differs() {
    let (project, sqs) = manager();
    orders_in(&project, json!({"lease": "45s"}));
    let worker = Sqs::with_scopes(&project, json!({"consume": ["billing"]}));
    let create =
        |attributes| worker.call("CreateQueue", json!({"QueueName": "billing.fifo", "Attributes": attributes}));
    for attributes in [json!({}), json!({"FifoQueue": "true", "VisibilityTimeout": "45"})] {
        assert_eq!(create(attributes).ok()["QueueUrl"], format!("{}/000000000000/billing.fifo", project.url()));
    }
    assert!(create(json!({"VisibilityTimeout": "46"})).fault(400, "QueueAlreadyExists").contains("VisibilityTimeout"));
    sqs.call("GetQueueUrl", json!({"QueueName": "billing"})).fault(400, "NonExistentQueue");
    assert!(project.get("/v1/subscriptions/billing.fifo").text().contains("is called `billing`"));
    let urls = race(6, |_| Queue::create(&sqs, "raced", json!({})).url);
    assert!(urls.iter().all(|url| *url == urls[0]));
}

#[test]
fn names_that_differ_in_capitals_or_kind_are_different_queues_and_are_listed_in_pages() {
    let (_project, sqs) = manager();
    let names = ["Jobs", "Jobs.fifo", "_jobs", "jobs", "jobs.fifo"];
    let queues = names.map(|name| Queue::create(&sqs, name, json!({})));
    queues[1].send("a1");
    assert_eq!(queues.each_ref().map(|queue| queue.counts()[0]), [0, 1, 0, 0, 0]);
    let first = sqs.ok("ListQueues", json!({"MaxResults": 3}));
    let second = sqs.ok("ListQueues", json!({"MaxResults": 3, "NextToken": first["NextToken"]}));
    let urls = queues.map(|queue| queue.url);
    assert_eq!((&first["QueueUrls"], second), (&json!(urls[..3]), json!({"QueueUrls": urls[3..]})));
    assert_eq!(sqs.ok("ListQueues", json!({"QueueNamePrefix": "J"}))["QueueUrls"], json!(urls[..2]));
    sqs.call("CreateQueue", json!({"QueueName": "a.b"})).fault(400, "InvalidParameterValue");
}

#[test]
fn attributes_and_tags_are_settings_and_changing_one_keeps_the_rest() {
    let (project, queue) = jobs(json!({"DelaySeconds": "7"}));
    queue.call("TagQueue", json!({"Tags": {"team": "shop", "a.b$": "é", "old": ""}})).ok();
    queue.set(json!({"VisibilityTimeout": "90", "MessageRetentionPeriod": "120"})).ok();
    queue.call("UntagQueue", json!({"TagKeys": ["old"]})).ok();
    let tags = json!({"team": "shop", "a.b$": "é"});
    assert_eq!(queue.call("ListQueueTags", json!({})).ok()["Tags"], tags);
    let expected = json!({"QueueArn": arn("jobs.fifo"), "DelaySeconds": "7", "VisibilityTimeout": "90",
        "MessageRetentionPeriod": "120", "FifoQueue": "true"});
    assert_has(queue.attributes(), expected);
    assert_has(project.get("/v1/subscriptions/jobs").ok(), json!({"sqs": {"delay": "7s", "tags": tags}}));
    assert_eq!(project.get("/v1/streams/jobs").ok()["retention"], "2m");
    queue.set(json!({"DelaySeconds": "1", "VisibilityTimeout": "-1"})).fault(400, "InvalidAttributeValue");
    queue.set(json!({"Colour": "red"})).fault(400, "InvalidAttributeName");
    assert_eq!(queue.attributes()["DelaySeconds"], "7");
}

#[test]
fn an_attribute_that_would_promise_too_much_is_refused() {
    let (project, queue) = jobs(json!({}));
    let deny_all = r#"{"redrivePermission":"denyAll"}"#;
    for (name, value) in [
        ("Policy", "{}"),
        ("KmsMasterKeyId", "alias/a"),
        ("SqsManagedSseEnabled", "true"),
        ("RedriveAllowPolicy", deny_all),
    ] {
        let created = queue.sqs.call("CreateQueue", json!({"QueueName": "new", "Attributes": {name: value}}));
        for reply in [created, queue.set(json!({name: value}))] {
            assert!(reply.fault(400, "InvalidAttributeValue").contains(name));
        }
    }
    assert_eq!(column(&project.list("/v1/streams"), "name"), ["jobs"]);
}

#[test]
fn deleting_a_queue_takes_its_stream_only_if_it_was_made_for_it_and_has_no_other_reader() {
    let (project, sqs) = manager();
    let (orders, _) = orders_in(&project, json!({}));
    let [own, shared] = ["own.fifo", "shared.fifo"].map(|name| Queue::create(&sqs, name, json!({})));
    let (declared, adopted) = (Queue::find(&sqs, "billing.fifo"), Queue::create(&sqs, "orders.fifo", json!({})));
    let reader = Stream::existing(&project, "shared").subscribe("reader", json!({}));
    for queue in [&shared, &declared, &adopted] {
        queue.set(json!({"MessageRetentionPeriod": "60"})).fault(400, "UnsupportedOperation");
    }
    for queue in [&own, &shared, &declared, &adopted] {
        queue.send("a1");
        queue.call("DeleteQueue", json!({})).ok();
        queue.call("SendMessage", entry("a2")).fault(400, "NonExistentQueue");
    }
    assert_eq!(column(&project.list("/v1/streams"), "name"), ["orders", "shared"]);
    assert_eq!((reader.take()["payload"].take(), orders.stats()["messages"].take()), (json!("a1"), json!(2)));
    for name in ["own.fifo", "shared.fifo"] {
        let again = Queue::create(&sqs, name, json!({}));
        assert_eq!(again.counts(), [0; 3]);
        again.send("a1");
        assert_eq!(bodies(&again.take_ready()), "a1");
    }
}

#[test]
fn a_purge_empties_this_queue_alone() {
    let (project, queue) = jobs(json!({}));
    queue.send("a1 a2 b1");
    let leased = queue.take(1);
    queue.set(json!({"DelaySeconds": "900"})).ok();
    queue.send("c1");
    assert!(queue.set(json!({"DelaySeconds": "0"})).fault(400, "InvalidAttributeValue").contains("overtake"));
    queue.call("PurgeQueue", json!({})).ok();
    queue.set(json!({"DelaySeconds": "0"})).ok();
    assert_eq!(queue.counts(), [0; 3]);
    queue.send("a3");
    queue.hold(&leased[0], 0).ok();
    assert_eq!(bodies(&queue.take_ready()), "a3");

    let jobs = Stream::existing(&project, "jobs");
    let reader = jobs.subscribe("reader", json!({"start": "latest"}));
    jobs.publish("d", 0);
    jobs.send(json!({"key": "d", "payload": 0, "delay": "1h"})).expect(201);
    queue.call("PurgeQueue", json!({})).ok();
    assert_eq!((reader.stats()["backlog"].take(), jobs.stats()["scheduled"].take()), (json!(1), json!(1)));
}

#[test]
fn urls_and_arns_have_the_account_the_callers_host_and_its_region() {
    let settings = [("KEYLANE_SQS_ACCOUNT", "123456789012"), ("KEYLANE_METRICS_LISTEN", "127.0.0.1:0")];
    let mut deployment = Deployment::on(Store::under_test(), &settings);
    let sqs = Sqs::with_scopes(&deployment.project(), json!({"manage": true}));
    let by_name = Sqs::new(&sqs.client.url().replace("127.0.0.1", "localhost"), &sqs.access_key_id, &sqs.secret);
    let queue = Queue::create(&Sqs { region: "ap-south-1", ..by_name }, "jobs", json!({}));
    assert!(queue.url.starts_with("http://localhost:") && queue.url.ends_with("/123456789012/jobs"), "{}", queue.url);
    assert_eq!(text(&queue.attributes()["QueueArn"]), "arn:aws:sqs:ap-south-1:123456789012:jobs");
    let at = |account: &str| json!({"QueueUrl": format!("https://sqs.eu-west-1.amazonaws.com/{account}/jobs")});
    sqs.ok("ReceiveMessage", at("123456789012"));
    assert!(
        sqs.call("ReceiveMessage", at("000000000000")).fault(400, "NonExistentQueue").contains("KEYLANE_SQS_ACCOUNT")
    );
    let metrics = deployment.broker.metrics_client();
    eventually("it is counted", || metrics.get("/metrics").text().contains(r#"route="AmazonSQS.ReceiveMessage""#));
}
