//! Floods and stalled clients: the broker refuses or drops them, and goes on serving the rest.

mod memory;
mod rights;
mod socket;
mod sqs;

use std::process::Command;

use keylane_tests::{Deployment, Node, Project, Store, Subscription, eventually, eventually_some};
use serde_json::json;

use self::socket::Socket;
use crate::{orders_in, race};

const MIB: usize = 1 << 20;
const PUBLISH: &str = "POST /v1/streams/orders/messages";
const BROWSE: &str = "GET /v1/streams/orders/messages";

/// A deployment that drops no client for being slow.
fn patient(setting: (&str, &str)) -> Deployment {
    Deployment::on(Store::under_test(), &[("KEYLANE_CLIENT_TIMEOUT", "1h"), setting])
}

fn replace_broker(deployment: &mut Deployment, command: Command) {
    deployment.broker.process.kill();
    deployment.broker = Node::start(command);
    deployment.broker.wait_until_ready();
}

/// Publishes a page of 8 MiB, which is more than the buffers of a socket take.
fn publish_large(project: &Project) {
    let stream = project.stream("orders", json!({}));
    for _ in 0..16 {
        stream.publish("a", "x".repeat(MIB / 2));
    }
}

/// Sends waiting receives. Once the broker has them all, gives their sockets and how many it refused.
fn wait_in_numbers(node: &Node, project: &Project, on: &Subscription, count: usize) -> (Vec<Socket>, usize) {
    let group = rand::random::<u32>().to_string();
    let start = |index| {
        let body = json!({"wait": "25s", "consumer": format!("{group}-{index}")}).to_string();
        Socket::start(node, project, &format!("POST {}", on.path("/receive")), body.len(), &body)
    };
    let sockets: Vec<_> = (0..count).map(start).collect();
    let refused = eventually_some("each receive waits or is refused", || {
        let consumers = on.list("/consumers?limit=1000");
        let waiting = consumers.iter().filter(|seen| seen["consumer"].as_str().unwrap().starts_with(&group)).count();
        let refused = sockets.iter().filter(|socket| socket.status_so_far() == Some(429)).count();
        (waiting + refused == count).then_some(refused)
    });
    (sockets, refused)
}

#[test]
fn past_the_bound_on_connections_calls_are_refused_and_probes_are_answered() {
    let deployment = patient(("KEYLANE_MAX_CONNECTIONS", "8"));
    let (broker, project) = (&deployment.broker, deployment.project());
    let answers = |call, status| {
        let condition = format!("{call} answers {status}");
        eventually(&condition, || Socket::start(broker, &project, call, 0, "").status() == Some(status));
    };
    let mut silent = Vec::new();
    eventually("a call is refused", || {
        silent.push(Socket::open(broker));
        Socket::start(broker, &project, "GET /v1/streams", 0, "").status() == Some(429)
    });
    answers("GET /healthz", 200);
    drop(silent);
    answers("GET /v1/streams", 200);
}

#[test]
fn a_client_that_stalls_in_its_headers_its_body_or_the_reply_is_dropped() {
    let mut deployment = Deployment::start();
    let project = deployment.project();
    publish_large(&project);
    let mut command = deployment.store.broker_command();
    command.env("KEYLANE_CLIENT_TIMEOUT", "1s").env("KEYLANE_IDLE_TIMEOUT", "1h");
    replace_broker(&mut deployment, command);
    let broker = &deployment.broker;

    let mut in_headers = Socket::open(broker);
    in_headers.send("GET /healthz HTTP/1.1\r\nhost: ");
    assert_eq!(in_headers.rest(), "");
    eventually("half a body is refused", || Socket::start(broker, &project, PUBLISH, 100, "{").status() == Some(400));
    let mut in_reply = eventually_some("the reply begins", || {
        Some(Socket::start(broker, &project, BROWSE, 0, "")).filter(|socket| socket.status() == Some(200))
    });
    eventually("the broker has closed the connection", || !in_reply.send("\r\n"));
}

#[test]
fn an_idle_connection_is_closed() {
    let store = Store::under_test();
    let mut command = store.broker_command();
    command.env("KEYLANE_CLIENT_TIMEOUT", "1h").env("KEYLANE_IDLE_TIMEOUT", "1s");
    let broker = Node::start(command);
    eventually("a connection is answered, and then closed", || {
        let mut socket = Socket::open(&broker);
        socket.send("GET /healthz HTTP/1.1\r\n\r\n") && socket.rest().ends_with("ok\n")
    });
}

#[test]
fn large_uploads_are_refused_past_their_projects_share_of_memory() {
    let deployment = patient(("KEYLANE_REQUEST_MEMORY", "32Mi"));
    let (flooding, other) = (deployment.project(), deployment.project());
    let most = " ".repeat(11 * MIB);
    let uploads = [(); 3].map(|()| Socket::start(&deployment.broker, &flooding, PUBLISH, 12 * MIB, &most));
    eventually("an upload is refused", || uploads.iter().any(|upload| upload.status_so_far() == Some(429)));
    orders_in(&flooding, json!({})).0.publish("a", "small");
    orders_in(&other, json!({})).0.publish("a", "x".repeat(MIB / 2));
}

#[test]
fn stalled_uploads_take_no_place_among_the_requests_under_way() {
    let deployment = patient(("KEYLANE_MAX_REQUESTS", "4"));
    let project = deployment.project();
    let (stream, _) = orders_in(&project, json!({}));
    let mut stalled = Vec::new();
    for _ in 0..20 {
        stalled.push(Socket::start(&deployment.broker, &project, PUBLISH, 12 * MIB, "{"));
        eventually("a publish is taken", || stream.send(json!({"key": "a", "payload": 0})).status == 201);
    }
    assert!(stalled.iter().filter(|upload| upload.status_so_far().is_none()).count() > 4);
}

#[test]
fn unread_replies_stop_only_their_own_projects_reads() {
    let deployment = patient(("KEYLANE_REPLY_MEMORY", "32Mi"));
    let (flooding, other) = (deployment.project(), deployment.project());
    publish_large(&flooding);
    let browse = || Socket::start(&deployment.broker, &flooding, BROWSE, 0, "");
    let unread: Vec<_> = (0..10).map(|_| browse()).take_while(|socket| socket.status() == Some(200)).collect();
    // The project may hold 24 MiB, and a page of fifteen messages has 7.5.
    assert_eq!(unread.len(), 3);
    flooding.get("/v1/streams/orders/messages").refused(429, "overloaded");
    flooding.post("/v1/streams/orders/messages", json!({"key": "a", "payload": 0})).expect(201);
    let (stream, billing) = orders_in(&other, json!({}));
    assert_eq!(stream.publish("a", 0)["id"], billing.take()["id"]);

    drop(unread);
    eventually("reads are served again", || flooding.get("/v1/streams").status == 200);
}

#[test]
fn a_flood_of_publishes_is_refused_and_another_project_is_not() {
    let deployment = patient(("KEYLANE_MAX_REQUESTS", "16"));
    let (flooding, other) = (deployment.project(), deployment.project());
    let ((flooded, _), (stream, _)) = (orders_in(&flooding, json!({})), orders_in(&other, json!({})));
    let (message, mut taken) = (json!({"key": "a", "payload": 0}).to_string(), 0);
    eventually("some of the flood is refused", || {
        // The last bytes go together, so that the requests overlap.
        let start = |_| Socket::start(&deployment.broker, &flooding, PUBLISH, message.len(), "");
        let mut flood: Vec<_> = (0..100).map(start).collect();
        flood.iter_mut().for_each(|socket| _ = socket.send(&message));
        stream.publish("a", 0);
        let count = |status| flood.iter().filter(|socket| socket.status() == Some(status)).count();
        taken += count(201);
        count(429) > 0
    });
    assert_eq!(flooded.publish("a", 0)["offset"], taken, "a refused publish was stored");
}

#[test]
fn waiting_receives_are_bound_neither_by_requests_nor_by_the_soft_limit_on_files() {
    let mut deployment = Deployment::start();
    let project = deployment.project();
    let (stream, billing) = orders_in(&project, json!({}));
    let (broker, mut limited) = (deployment.store.broker_command(), Command::new("sh"));
    limited.args(["-c", r#"ulimit -Sn 100 && exec "$0" "$@""#]).arg(broker.get_program()).args(broker.get_args());
    limited.env_clear().envs(broker.get_envs().filter_map(|(name, value)| Some((name, value?))));
    limited.env("KEYLANE_MAX_REQUESTS", "64");
    replace_broker(&mut deployment, limited);
    let client = project.at(&deployment.broker.client());
    let (stream, billing) = (stream.through(client.clone()), billing.through(client));

    let groups = [(); 5].map(|()| wait_in_numbers(&deployment.broker, &project, &billing, 40));
    assert_eq!(groups.each_ref().map(|(_, refused)| *refused), [0; 5]);
    stream.publish("a", 0);
}

#[test]
fn one_projects_waiting_receives_leave_room_for_its_publishes_and_for_anothers_receives() {
    let deployment = patient(("KEYLANE_MAX_CONNECTIONS", "128"));
    let (flooding, other) = (deployment.project(), deployment.project());
    let ((stream, flooded), (_, billing)) = (orders_in(&flooding, json!({})), orders_in(&other, json!({})));
    let (_waiting, refused) = wait_in_numbers(&deployment.broker, &flooding, &flooded, 90);
    assert!(refused > 0);
    assert_eq!(wait_in_numbers(&deployment.broker, &other, &billing, 5).1, 0);
    stream.publish("a", 0);
}

#[test]
#[ignore = "needs MongoDB"]
fn an_owner_holds_forwarded_calls_to_the_same_shares() {
    Store::require_mongodb();
    let deployment = patient(("KEYLANE_MAX_CONNECTIONS", "128"));
    let (roomy, project) = (deployment.another("broker"), deployment.project());
    let mut streams = 0..;
    eventually("a stream is on the small broker, which refuses", || {
        let name = format!("orders-{}", streams.next().unwrap());
        let billing = project.stream(&name, json!({})).subscribe(&name, json!({}));
        wait_in_numbers(&roomy, &project, &billing, 90).1 > 0
    });
}

#[test]
fn made_up_keys_are_refused_and_hold_up_no_real_one() {
    let deployment = Deployment::start();
    let project = deployment.project();
    let (stream, _) = orders_in(&project, json!({}));
    race(32, |index| {
        let reply = project.with_token(&format!("vk_{index:020x}:vs_0")).get("/v1/streams");
        reply.refused(401, "unauthenticated");
        stream.publish("a", index);
    });
}
