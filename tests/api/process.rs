//! A broker as a process: probes, metrics, logs, shutdown, and what it does with no admin token.

use std::{
    io::{Read, Write},
    net::TcpStream,
    thread,
    time::{Duration, Instant},
};

use keylane_tests::{ADMIN_TOKEN, Deployment, Node, Store, assert_has, eventually, eventually_some, keylane};
use serde_json::{Value, json};

use crate::{numbered, orders_in, traffic::Traffic};

#[test]
fn every_process_answers_its_probes_without_a_token() {
    let deployment = Deployment::shared();
    for node in [&deployment.broker].into_iter().chain(&deployment.worker) {
        assert_eq!(["/healthz", "/readyz"].map(|probe| node.client().get(probe).status), [200, 200]);
    }
}

#[test]
fn metrics_have_a_port_of_their_own_and_follow_the_traffic() {
    let mut deployment = Deployment::on(Store::under_test(), &[("KEYLANE_METRICS_LISTEN", "127.0.0.1:0")]);
    deployment.admin().get("/metrics").refused(404, "not_found");
    let (stream, billing) = orders_in(&deployment.project(), json!({}));
    stream.publish_all((0..7).map(|_| json!({"key": "key-of-a-customer", "payload": 0})));
    billing.take();

    let metrics = deployment.broker.metrics_client();
    let is_backlog = |line: &str| line.starts_with("keylane_") && line.contains("backlog") && line.contains("billing");
    let reply = eventually_some("a series shows the backlog", || {
        Some(metrics.get("/metrics"))
            .filter(|reply| reply.text().lines().any(|line| is_backlog(line) && line.ends_with(" 7")))
    });
    assert!(reply.header("content-type").starts_with("text/plain"), "{reply}");
    assert!(!reply.text().contains("key-of-a-customer"), "keys would make series without bound");
}

#[test]
fn logs_are_json_and_hold_no_secrets_or_payloads() {
    let mut deployment = Deployment::on(Store::under_test(), &[("KEYLANE_LOG", "trace")]);
    let project = deployment.project();
    let (stream, billing) = orders_in(&project, json!({}));
    stream.publish("a", "card-4242");
    stream.send(json!({"payload": "card-4242"})).invalid(&["key"]);
    billing.dead_letter_next("broken");
    project.with_token(&format!("{}0", project.api_key)).get("/v1/streams").refused(401, "unauthenticated");
    deployment.broker.process.terminate();
    deployment.broker.process.wait();

    let log = deployment.broker.process.stderr();
    for line in log.lines() {
        assert!(serde_json::from_str::<Value>(line).is_ok_and(|event| event["level"].is_string()), "{line}");
    }
    for secret in [ADMIN_TOKEN, project.api_key.split_once(':').unwrap().1, "card-4242"] {
        assert!(!log.contains(secret), "the log shows {secret}");
    }
}

#[test]
fn sigterm_answers_waiting_receives_and_exits_cleanly() {
    let mut deployment = Deployment::start();
    let (stream, billing) = orders_in(&deployment.project(), json!({}));
    stream.publish("a", 0);
    let leased = billing.take();
    let started = Instant::now();
    let waiting = billing.start_waiting("patient");
    for node in [&mut deployment.broker].into_iter().chain(&mut deployment.worker) {
        node.process.terminate();
        assert!(node.process.wait().success());
    }
    assert!(waiting.join().unwrap().is_empty());
    assert!(started.elapsed() < Duration::from_secs(25), "the receive was left to wait out its time");

    deployment.broker.restart();
    assert_eq!(billing.ack(&leased), "ok");
    assert_has(billing.stats(), json!({"backlog": 0}));
}

#[test]
fn sigterm_under_traffic_leaves_no_lease_that_its_consumer_never_heard_of() {
    let mut deployment = Deployment::start();
    Traffic::around(&deployment.project(), |traffic| {
        for _ in 0..5 {
            deployment.broker.process.terminate();
            assert!(deployment.broker.process.wait().success());
            deployment.broker.restart();
            traffic.wait_for_progress();
        }
    });
}

#[test]
fn during_the_shutdown_delay_a_broker_is_not_ready_but_still_serves() {
    let mut deployment = Deployment::on(Store::under_test(), &[("KEYLANE_SHUTDOWN_DELAY", "1m")]);
    let project = deployment.project();
    let (stream, billing) = orders_in(&project, json!({}));
    deployment.broker.process.terminate();
    eventually("the broker is not ready", || project.get("/readyz").status == 503);
    assert_eq!(project.get("/healthz").status, 200);
    assert_eq!(stream.publish("a", 0)["id"], billing.take()["id"]);
}

#[test]
fn during_the_shutdown_delay_every_reply_ends_its_connection() {
    let mut deployment = Deployment::on(Store::under_test(), &[("KEYLANE_SHUTDOWN_DELAY", "1m")]);
    let project = deployment.project();
    let (stream, billing) = orders_in(&project, json!({}));
    let mut kept = TcpStream::connect(project.url().trim_start_matches("http://")).unwrap();
    let (request, mut replies) = (b"GET /healthz HTTP/1.1\r\nhost: broker\r\n\r\n", String::new());
    kept.write_all(request).unwrap();
    kept.peek(&mut [0]).unwrap();
    let caller = project.clone();
    let receive = json!({"wait": "25s", "consumer": "patient"});
    let waiting = thread::spawn(move || caller.post("/v1/subscriptions/billing/receive", receive));
    billing.wait_for_consumer("patient");

    deployment.broker.process.terminate();
    eventually("the broker is not ready", || project.get("/readyz").status == 503);
    stream.publish("a", 0);
    assert_eq!(waiting.join().unwrap().header("connection"), "close");
    kept.write_all(request).unwrap();
    kept.read_to_string(&mut replies).unwrap();
    let closes = replies.split("HTTP/1.1 200 OK").skip(1).map(|reply| reply.contains("connection: close"));
    assert_eq!(Vec::from_iter(closes), [false, true]);
}

#[test]
fn past_its_memory_for_lanes_a_broker_refuses_publishes_and_goes_on_delivering() {
    let deployment = Deployment::on(Store::under_test(), &[("KEYLANE_LANE_MEMORY", "64Ki")]);
    let (stream, billing) = orders_in(&deployment.project(), json!({}));
    stream.publish_all(numbered(1000, 1000));
    stream.send(json!({"key": "a", "payload": 0})).refused(429, "overloaded");
    assert_eq!(billing.drain().len(), 1000);
    assert_eq!(stream.publish("a", 0)["offset"], 1000);
}

#[test]
fn a_subscription_loads_no_faster_than_memory_allows_and_leaves_room_for_other_projects() {
    const MESSAGES: u64 = 4000;
    let deployment = Deployment::on(Store::under_test(), &[("KEYLANE_LANE_MEMORY", "2Mi")]);
    let (project, other) = (deployment.project(), deployment.project());
    let stream = project.stream("orders", json!({}));
    for batch in 0..MESSAGES / 100 {
        stream.publish_all((0..100).map(|index| json!({"key": format!("{batch}-{index:0400}"), "payload": 0})));
    }
    project.put("/v1/subscriptions/billing", json!({"stream": "orders", "lease": "1h"})).expect(201);
    let mut late = 0;
    eventually("its own project is refused", || {
        let status = stream.send(json!({"key": "late", "payload": 0})).status;
        late += u64::from(status == 201);
        status == 429
    });
    orders_in(&other, json!({})).0.publish("a", 0);
    let stats = || project.get("/v1/subscriptions/billing/stats").ok();
    assert!(stats()["catching_up"] == true && stats()["backlog"].as_u64() < Some(MESSAGES), "{}", stats());

    let (billing, mut acked) = (keylane_tests::Subscription::existing(&project, "billing", "orders"), 0);
    while acked < MESSAGES + late {
        let messages = eventually_some("more has loaded", || {
            Some(billing.receive(json!({"max_messages": 100}))).filter(|it| !it.is_empty())
        });
        billing.post("/ack", json!({"receipts": keylane_tests::column(&messages, "receipt")})).ok();
        acked += messages.len() as u64;
    }
    assert_eq!(billing.stats()["backlog"], 0);
}

#[test]
fn without_an_admin_token_nothing_grants_admin_access() {
    let store = Store::under_test();
    for unset in [None, Some("")] {
        let mut command = store.broker_command();
        command.envs(unset.map(|empty| ("KEYLANE_ADMIN_TOKEN", empty)));
        let mut broker = Node::start(command);
        broker.wait_until_ready();
        for client in ["", "admin", ADMIN_TOKEN].map(|token| broker.client().with_token(token)) {
            client.post("/v1/projects", json!({"name": "mine"})).refused(401, "unauthenticated");
        }
    }
}

#[test]
fn dev_prints_a_key_that_works() {
    let data = tempfile::tempdir().unwrap();
    let mut command = keylane();
    command.args(["dev", "--data"]).arg(data.path());
    let dev = Node::start(command);
    let key = eventually_some("dev prints its key and a curl line", || {
        let banner = Some(dev.process.stdout()).filter(|banner| banner.contains("curl"))?;
        let mut words = banner.split(|c: char| !c.is_ascii_alphanumeric() && !"_:".contains(c));
        words.find(|word| word.starts_with("vk_")).map(str::to_owned)
    });
    dev.client().with_token(&key).post("/v1/streams/orders/messages", json!({"key": "a", "payload": 0})).expect(201);
}
