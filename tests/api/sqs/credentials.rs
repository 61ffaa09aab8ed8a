//! Signatures, the keys behind them, and what is refused before an action runs.

use std::time::{Duration, SystemTime};

use keylane_tests::{Deployment, Node, SQS_KEY, Sqs, Store, revoked_in_time, text};
use serde_json::json;

use super::{Queue, bodies, entry, manager};
use crate::orders_in;

const OTHER_KEY: &str = "another-sqs-key-for-tests-41d7e09b36c2";

#[test]
fn a_signature_holds_in_any_region_within_15_minutes_and_only_for_its_own_request() {
    let (_project, sqs) = manager();
    let (now, minutes) = (SystemTime::now(), |count: u64| Duration::from_secs(60 * count));
    let list = |at| sqs.signed("ListQueues", "{}", at).call("POST", "/", "{}");
    [now - minutes(10), now + minutes(10)].into_iter().for_each(|at| drop(list(at).ok()));
    for at in [now - minutes(20), now + minutes(20)] {
        assert!(list(at).fault(403, "RequestExpired").contains("clock"));
    }
    Sqs { region: "mars-north-7", ..sqs.clone() }.ok("ListQueues", json!({}));

    let signed = sqs.signed("ListQueues", "{}", now);
    let others = [
        signed.call("POST", "/", r#"{"QueueNamePrefix": "a"}"#),
        signed.with_header("x-amz-target", "AmazonSQS.PurgeQueue").call("POST", "/", "{}"),
        Sqs { secret: "0".repeat(40), ..sqs.clone() }.call("ListQueues", json!({})),
    ];
    others.iter().for_each(|reply| drop(reply.fault(403, "SignatureDoesNotMatch")));
    let unknown = Sqs { access_key_id: "AKIAIOSFODNN7EXAMPLE".into(), ..sqs.clone() };
    unknown.call("ListQueues", json!({})).fault(403, "InvalidClientTokenId");
    let unsigned = sqs.client.with_header("x-amz-target", "AmazonSQS.ListQueues");
    assert!(unsigned.call("POST", "/", "{}").fault(403, "MissingAuthenticationToken").contains("sqs: true"));
    unsigned.with_token("vk_0:vs_0").call("POST", "/", "{}").fault(400, "IncompleteSignature");
}

#[test]
fn credentials_have_their_keys_scopes_and_project_and_end_with_it() {
    let ((project, sqs), (_other, stranger)) = (manager(), manager());
    orders_in(&project, json!({}));
    let queue = Queue::find(&sqs, "billing.fifo");
    let [sender, worker, watcher] = [("publish", "orders"), ("consume", "billing"), ("observe", "billing")]
        .map(|(scope, name)| queue.through(Sqs::with_scopes(&project, json!({scope: [name]}))));
    sender.send("a1");
    assert_eq!((watcher.counts(), bodies(&worker.take_ready())), ([1, 0, 0], "a1".into()));
    let refusals = [
        sender.call("ReceiveMessage", json!({})),
        sender.call("GetQueueAttributes", json!({"AttributeNames": ["ApproximateNumberOfMessages"]})),
        worker.call("SendMessage", entry("a2")),
        worker.call("PurgeQueue", json!({})),
        worker.call("DeleteQueue", json!({})),
        worker.call("TagQueue", json!({"Tags": {"a": "b"}})),
        worker.set(json!({"VisibilityTimeout": "1"})),
        worker.sqs.call("CreateQueue", json!({"QueueName": "new"})),
        watcher.call("DeleteMessage", json!({"ReceiptHandle": "x"})),
    ];
    refusals.iter().for_each(|reply| drop(reply.fault(403, "AccessDenied")));
    queue.through(stranger).call("ReceiveMessage", json!({})).fault(400, "NonExistentQueue");
    Queue::create(&sqs, "hidden", json!({}));
    assert_eq!(worker.sqs.ok("ListQueues", json!({}))["QueueUrls"], json!([queue.url]));

    let key = project.list("/v1/api-keys").into_iter().find(|key| key["consume"] == json!(["billing"])).unwrap();
    let waiting = std::thread::spawn(move || worker.call("ReceiveMessage", json!({"WaitTimeSeconds": 20})));
    project.delete(&format!("/v1/api-keys/{}", text(&key["id"]))).expect(204);
    revoked_in_time("the key", || waiting.is_finished());
    waiting.join().unwrap().fault(403, "InvalidClientTokenId");
}

#[test]
fn a_master_key_can_be_rotated_and_the_database_alone_opens_nothing() {
    let mut deployment = Deployment::start();
    let project = deployment.project();
    let old = Sqs::with_scopes(&project, json!({"manage": true}));
    let restart_with = |deployment: &mut Deployment, keys: &str| {
        let mut command = deployment.store.broker_command();
        command.env("KEYLANE_SQS_KEY", keys);
        deployment.broker.process.terminate();
        deployment.broker.process.wait();
        let log = deployment.broker.process.stderr();
        assert!([SQS_KEY, OTHER_KEY].iter().all(|key| !log.contains(key)), "{log}");
        deployment.broker = Node::ready(command);
        deployment.broker.client()
    };
    let both = restart_with(&mut deployment, &format!("{OTHER_KEY},{SQS_KEY}"));
    let new = Sqs::with_scopes(&project.at(&both), json!({"manage": true}));
    [&old, &new].iter().for_each(|it| drop(it.at(&both).ok("ListQueues", json!({}))));

    let last = restart_with(&mut deployment, OTHER_KEY);
    new.at(&last).ok("ListQueues", json!({}));
    old.at(&last).call("ListQueues", json!({})).fault(403, "InvalidClientTokenId");
    if let Store::MongoDb(database) = &deployment.store {
        assert!([&new.secret, OTHER_KEY].iter().all(|secret| database.collections_with(secret).is_empty()));
    }
}

#[test]
#[ignore = "needs MongoDB"]
fn a_broker_without_a_master_key_names_it() {
    Store::require_mongodb();
    let deployment = Deployment::on(Store::under_test(), &[("KEYLANE_SQS_KEY", "")]);
    let project = deployment.project();
    let reply = project.post("/v1/api-keys", json!({"name": "shop", "manage": true, "sqs": true}));
    assert!(reply.status >= 400 && reply.text().contains("KEYLANE_SQS_KEY"), "{reply}");
    assert_eq!(project.list("/v1/api-keys").len(), 1);
    let refusal = Sqs::new(project.url(), "KL00", "secret").call("ListQueues", json!({}));
    assert!(refusal.fault(403, "InvalidClientTokenId").contains("KEYLANE_SQS_KEY"));
}

#[test]
fn what_is_not_served_is_refused_in_words_that_say_so() {
    let (_project, sqs) = manager();
    assert!(sqs.call("AddPermission", json!({})).fault(400, "UnsupportedOperation").contains("AddPermission"));
    let form = sqs.client.with_header("content-type", "application/x-www-form-urlencoded; charset=utf-8");
    let reply = form.call("POST", "/", "Action=ListQueues&Version=2012-11-05");
    assert!(reply.status == 400 && reply.text().contains("upgrade the AWS SDK"), "{reply}");

    let send = |body: String| sqs.signed("SendMessage", &body, SystemTime::now()).call("POST", "/", body);
    ["", "[]", "{", r#"{"QueueUrl": 1}"#].map(String::from).into_iter().for_each(|body| {
        let reply = send(body);
        assert!(reply.status == 400 && !reply.header("x-amzn-query-error").is_empty(), "{reply}");
    });
}
