//! The link over which one broker forwards small calls to another.

use keylane_tests::{
    Deployment, Node, Project, Store, Stream, Subscription, assert_has, column, eventually, eventually_some, offsets,
};
use serde_json::{Value, json};

use crate::race;

/// A stream that the deployment's broker owns, as it is called through another broker that has a link to that one.
struct Linked {
    _front: Node,
    project: Project,
    stream: Stream,
    billing: Subscription,
    deployment: Deployment,
}

impl Linked {
    fn start() -> Self {
        Store::require_mongodb();
        let mut deployment = Deployment::on(Store::under_test(), &[("KEYLANE_METRICS_LISTEN", "127.0.0.1:0")]);
        let (front, project) = (deployment.another("broker"), deployment.project());
        let (metrics, mut names) = (deployment.broker.metrics_client(), 0..);
        let served = || {
            let all = metrics.get("/metrics");
            let counts = all.text().lines().filter(|line| line.contains("_count{") && line.contains("/internal/"));
            counts.collect::<String>()
        };
        let stream = eventually_some("a stream's calls are forwarded, and a link is open", || {
            let stream = project.stream(&format!("orders-{}", names.next().unwrap()), json!({}));
            let (stream, before) = (stream.through(project.at(&front.client())), served());
            stream.stats();
            Some(stream).filter(|_| served() != before && before.contains(r#"status="101""#))
        });
        let billing = stream.subscribe("billing", json!({}));
        Self { _front: front, project, stream, billing, deployment }
    }
}

#[test]
#[ignore = "needs MongoDB"]
fn calls_of_every_size_go_at_once_and_each_gets_its_own_reply() {
    let it = Linked::start();
    let payload = |index: usize| json!([index, "x".repeat(1 << (index + 4))]);
    race(16, |index| {
        let published = it.stream.publish(&format!("k{index}"), payload(index));
        assert!(it.stream.trace(&published).ok()["payload"] == payload(index));
    });
    let mut payloads = column(&it.billing.drain(), "payload");
    payloads.sort_by_key(|payload| payload[0].as_u64());
    assert!(payloads == Vec::from_iter((0..16).map(payload)));
}

#[test]
#[ignore = "needs MongoDB"]
fn a_reply_that_is_passed_on_is_the_owners_byte_for_byte() {
    let it = Linked::start();
    let batch = r#"{"request_id": "once", "messages": [{"key": "a", "payload": {"Ok": [1.0, "\u00e9é"] }}]}"#;
    for (path, body) in [
        (it.stream.path("/messages/batch"), batch),
        (it.billing.path("/receive"), r#"{"request_id": "once", "wait": "25s"}"#),
    ] {
        let [forwarded, direct] = [&it.stream.client, &*it.project].map(|client| client.call("POST", &path, body));
        assert_eq!(offsets(forwarded.json()["messages"].as_array().unwrap()), [0]);
        assert_eq!(forwarded.text(), direct.text());
    }
}

#[test]
#[ignore = "needs MongoDB"]
fn a_forwarded_receive_with_acks_gets_what_is_ready_and_otherwise_waits() {
    let Linked { stream, billing, .. } = &Linked::start();
    let exchange = |receipt: &Value| billing.post("/receive", json!({"ack": [receipt], "wait": "25s"})).ok();
    stream.publish_keys("a a");
    let second = exchange(&billing.take()["receipt"]);
    assert_has(second.clone(), json!({"messages": [{"offset": 1}], "acks": [{"status": "ok"}]}));
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| exchange(&second["messages"][0]["receipt"]));
        eventually("the message is acked", || billing.stats()["backlog"] == 0);
        stream.publish("a", 2);
        assert_has(waiting.join().unwrap(), json!({"messages": [{"offset": 2}], "acks": [{"status": "ok"}]}));
    });
}

#[test]
#[ignore = "needs MongoDB"]
fn only_a_broker_opens_a_link() {
    let it = Linked::start();
    let asking = it.project.with_header("connection", "upgrade").with_header("upgrade", "keylane-calls/1");
    asking.get("/internal/v1/link").refused(401, "unauthenticated");
    asking.get("/v1/streams").ok();
}

#[test]
#[ignore = "needs MongoDB"]
fn a_link_is_opened_again_to_a_broker_that_restarts() {
    let mut it = Linked::start();
    it.deployment.crash();
    let (metrics, mut count) = (it.deployment.broker.metrics_client(), 0);
    eventually("there is a link again", || {
        assert_eq!(it.stream.publish("a", count)["offset"], count);
        count += 1;
        metrics.get("/metrics").text().contains(r#"status="101""#)
    });
}
