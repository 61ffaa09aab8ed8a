//! Several brokers on one database.

use keylane_tests::{Deployment, Node, Store, assert_has, eventually, ids, revoked_in_time, text};
use serde_json::json;

use crate::{orders_in, traffic::Traffic};

#[test]
#[ignore = "needs MongoDB"]
fn any_broker_takes_any_request_and_all_give_the_same_counts() {
    Store::require_mongodb();
    let deployment = Deployment::start();
    let others = [deployment.another("broker"), deployment.another("broker")];
    let project = deployment.project();
    let brokers = [&deployment.broker, &others[0], &others[1]].map(|node| project.at(&node.client()));
    for first in 0..3 {
        let [one, two, three] = [0, 1, 2].map(|step| brokers[(first + step) % 3].clone());
        let stream = project.stream(&format!("orders-{first}"), json!({})).through(one.clone());
        let billing = stream.subscribe(&stream.name, json!({}));
        let waiting = billing.through(two.clone()).start_waiting("patient");
        let published = stream.through(three.clone()).publish_keys("a a");
        let leased = waiting.join().unwrap();
        assert_eq!(ids(&leased), ids(&published[..1]));
        assert_eq!(billing.through(three.clone()).nack(&leased[0], json!({"action": "dead_letter"})), "ok");

        for broker in [one, two, three] {
            let billing = billing.through(broker);
            assert_has(billing.stats(), json!({"backlog": 1, "in_flight": 0, "dead_letters": 1}));
            assert_eq!(billing.trace(&leased[0])["state"], "dead_lettered");
        }
    }
}

#[test]
#[ignore = "needs MongoDB"]
fn keys_and_settings_made_on_one_broker_hold_on_another() {
    Store::require_mongodb();
    let deployment = Deployment::start();
    let (other, project) = (deployment.another("broker"), deployment.project());
    let (stream, _) = orders_in(&project, json!({}));
    let created = project.post("/v1/api-keys", json!({"name": "shop", "publish": ["orders"]})).expect(201);
    let elsewhere = stream.through(other.client().with_token(text(&created["api_key"])));
    elsewhere.publish("a", 10);
    stream.configure(json!({"limits": {"max_message_size": 1}}));
    let oversized = json!({"key": "a", "payload": 10});
    elsewhere.send(oversized.clone()).refused(413, "too_large");

    project.delete(&format!("/v1/api-keys/{}", text(&created["id"]))).expect(204);
    revoked_in_time("the key", || elsewhere.send(oversized.clone()).status == 401);
}

/// No message is sent, so behind `mongos` a shard is idle unless other tests keep it busy.
#[test]
#[ignore = "needs MongoDB"]
fn a_key_stops_on_another_broker_in_time_however_briefly_it_lived() {
    Store::require_mongodb();
    let deployment = Deployment::start();
    let (other, project) = (deployment.another("broker"), deployment.project());
    for _ in 0..3 {
        let created = project.post("/v1/api-keys", json!({"name": "brief", "manage": true})).expect(201);
        let holder = other.client().with_token(text(&created["api_key"]));
        holder.get("/v1/streams").ok();
        project.delete(&format!("/v1/api-keys/{}", text(&created["id"]))).expect(204);
        revoked_in_time("the key", || holder.get("/v1/streams").status == 401);
    }
}

#[test]
#[ignore = "needs MongoDB"]
fn when_an_owner_is_killed_another_broker_carries_on_where_it_stopped() {
    Store::require_mongodb();
    let mut deployment = Deployment::start();
    Traffic::around(&deployment.project(), |traffic| {
        let mut second = deployment.another("broker");
        traffic.route_to(&[second.client()]);
        deployment.broker.process.kill();
        traffic.wait_for_progress();

        // The second broker owns every stream by now.
        deployment.broker = deployment.another("broker");
        traffic.route_to(&[deployment.broker.client()]);
        second.process.kill();
    });
}

#[test]
#[ignore = "needs MongoDB"]
fn an_owner_that_only_refuses_its_peers_keeps_its_streams() {
    Store::require_mongodb();
    let closed = keylane_tests::free_addresses::<1>("127.0.0.1")[0].to_string();
    let mut deployment = Deployment::on(Store::under_test(), &[("KEYLANE_ADVERTISE", &closed)]);
    let project = deployment.project();
    let streams: Vec<_> = (0..24).map(|index| project.stream(&format!("orders-{index}"), json!({}))).collect();
    let mut other = deployment.another("broker");
    let elsewhere = project.at(&other.client());
    let message = json!({"key": "a", "payload": 0});
    // Each refusal comes after seconds of trying.
    let statuses =
        crate::race(streams.len(), |index| streams[index].through(elsewhere.clone()).send(message.clone()).status);
    assert!(statuses.contains(&503), "{statuses:?}");
    for (stream, _) in streams.iter().zip(statuses).filter(|(_, status)| *status == 503) {
        assert_eq!(stream.publish("a", 0)["offset"], 0);
    }
    assert!(
        [&mut deployment.broker, &mut other].iter().all(|node| !node.process.stderr().contains("missed a heartbeat"))
    );
}

#[test]
#[ignore = "needs MongoDB"]
fn an_owner_that_wakes_after_it_was_replaced_corrupts_nothing() {
    Store::require_mongodb();
    let mut deployment = Deployment::start();
    let second = deployment.another("broker");
    Traffic::around(&deployment.project(), |traffic| {
        traffic.route_to(&[second.client()]);
        deployment.broker.process.freeze();
        traffic.wait_for_progress();
        deployment.broker.process.thaw();
        traffic.route_to(&[deployment.broker.client(), second.client()]);
    });
}

#[test]
#[ignore = "needs MongoDB"]
fn a_receive_that_waits_through_two_handovers_does_not_fail() {
    Store::require_mongodb();
    // Longer than a broker holds a call for its stream to come back.
    const BETWEEN_STOPS: u64 = 9 * keylane_tests::clock::SECOND;
    let mut deployment = Deployment::start();
    let project = deployment.project();
    let [mut first, _last] = [(); 2].map(|()| deployment.another("broker"));
    let wait = |number| {
        let name = format!("idle-{number}");
        let idle = project.stream(&name, json!({})).subscribe(&name, json!({}));
        let waiting = idle.clone();
        let receive = std::thread::spawn(move || waiting.post("/receive", json!({"wait": "25s"})));
        keylane_tests::eventually("it waits", || !idle.list("/consumers").is_empty());
        receive
    };
    let receives: Vec<_> = (0..18).map(wait).collect();
    first.process.terminate();
    keylane_tests::clock::wait_until_past(keylane_tests::clock::now() + BETWEEN_STOPS);
    deployment.broker.process.terminate();
    for receive in receives {
        assert_eq!(receive.join().unwrap().ok()["messages"], json!([]));
    }
}

#[test]
#[ignore = "needs MongoDB"]
fn a_rolling_restart_fails_no_request() {
    Store::require_mongodb();
    let mut deployment = Deployment::start();
    let (mut second, mut third) = (deployment.another("broker"), deployment.another("broker"));
    let failures = Traffic::around(&deployment.project(), |traffic| {
        let mut nodes = [&mut deployment.broker, &mut second, &mut third];
        let clients = |nodes: &[&mut Node]| nodes.iter().map(|node| node.client()).collect::<Vec<_>>();
        for _ in 0..nodes.len() {
            traffic.route_to(&clients(&nodes[1..]));
            nodes[0].process.terminate();
            assert!(nodes[0].process.wait().success());
            nodes[0].restart();
            traffic.route_to(&clients(&nodes));
            traffic.wait_for_progress();
            nodes.rotate_left(1);
        }
    });
    assert_eq!(failures, [""; 0]);
}

#[test]
#[ignore = "needs MongoDB"]
fn a_receive_goes_on_waiting_when_its_stream_moves_to_a_broker_that_joins() {
    Store::require_mongodb();
    let mut deployment = Deployment::on(Store::under_test(), &[("KEYLANE_METRICS_LISTEN", "127.0.0.1:0")]);
    let project = deployment.project();
    let streams: Vec<_> = (0..24).map(|index| project.stream(&format!("orders-{index}"), json!({}))).collect();
    let subscriptions: Vec<_> = streams.iter().map(|stream| stream.subscribe(&stream.name, json!({}))).collect();
    let waiting: Vec<_> = subscriptions.iter().map(|subscription| subscription.start_waiting("patient")).collect();

    let (_other, metrics) = (deployment.another("broker"), deployment.broker.metrics_client());
    eventually("a stream has moved", || !metrics.get("/metrics").text().contains("keylane_owned_streams 24"));
    for (stream, waiting) in streams.iter().zip(waiting) {
        let published = stream.publish_keys("a");
        assert_eq!(ids(&waiting.join().unwrap()), ids(&published));
    }
}
