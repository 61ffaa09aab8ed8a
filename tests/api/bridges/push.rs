//! Push, with an endpoint that answers as each test needs.

use std::{
    io::{self, BufRead, BufReader, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    process::Command,
    sync::{
        Arc, Mutex, RwLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread,
};

use keylane_tests::{
    Answer, Authority, Call, Deployment, Node, Process, Project, Store, Stream, Subscription, assert_has, column,
    eventually, free_addresses, hook, hook_at, number, text,
};
use serde_json::{Value, json};

use super::{assert_stops, await_error, status};
use crate::{numbered, orders_in};

/// No other test binds a port of this address, so one that is free stays so.
const UNUSED_HOST: &str = "127.0.0.77";

struct Team {
    project: Project,
    stream: Stream,
    billing: Subscription,
    calls: Arc<Mutex<Vec<Call>>>,
}

impl Team {
    /// A message has one attempt, so one that spends it is a dead letter.
    fn new(mut subscription: Value) -> Self {
        subscription["retry"] = json!({"max_attempts": 1});
        let project = Project::shared();
        let (stream, billing) = orders_in(&project, subscription);
        Self { project, stream, billing, calls: Arc::default() }
    }

    fn recording(
        &self,
        answer: impl Fn(&Call) -> Answer + Send + Sync + 'static,
    ) -> impl Fn(Call) -> Answer + Send + Sync + 'static {
        let calls = self.calls.clone();
        move |call| {
            let answer = answer(&call);
            calls.lock().unwrap().push(call);
            answer
        }
    }

    fn command(&self, url: &str, flags: &str) -> Command {
        self.project.command(&format!("push billing --to {url} {flags}"))
    }

    fn push(&self, flags: &str, answer: impl Fn(&Call) -> Answer + Send + Sync + 'static) -> Node {
        Node::ready(self.command(&hook(self.recording(answer)), flags))
    }

    #[track_caller]
    fn await_backlog(&self, backlog: u64) {
        eventually(&format!("the backlog is {backlog}"), || self.billing.stats()["backlog"] == backlog);
    }

    #[track_caller]
    fn await_wait(&self, part: &str) {
        let says = || self.billing.finding("backing_off")["summary"].as_str().is_some_and(|it| it.contains(part));
        eventually(&format!("the diagnosis says `{part}`"), says);
    }

    fn calls_for(&self, prefix: &str) -> usize {
        self.calls.lock().unwrap().iter().filter(|call| call.header("ce-subject").starts_with(prefix)).count()
    }
}

fn ok(_: &Call) -> Answer {
    Answer::new(200, "")
}

#[test]
fn each_payload_arrives_once_and_in_the_order_of_its_key() {
    let team = Team::new(json!({}));
    team.stream.publish_all(numbered(600, 20));
    let mut push = Node::ready({
        let mut command = team.command(&hook(team.recording(ok)), "");
        command.env("KEYLANE_METRICS_LISTEN", "127.0.0.1:0");
        command
    });
    team.await_backlog(0);
    for key in 0..20 {
        let calls = team.calls.lock().unwrap();
        let own = calls.iter().filter(|call| call.header("ce-subject") == format!("k{key}"));
        assert!(own.map(|call| call.body.parse::<u64>().unwrap()).eq((key..600).step_by(20)), "key {key}");
    }
    assert_has(status(&push), json!({"counts": {"delivered": 600, "failed": 0, "deferred": 0}}));
    assert_eq!(
        push.metric(r#"keylane_push_call_duration_seconds_count{outcome="delivered",subscription="billing"}"#),
        600
    );
    push.process.terminate();
    assert!(push.process.wait().success());
}

#[test]
fn a_publishers_text_can_neither_add_a_header_nor_replace_one() {
    let team = Team::new(json!({}));
    let headers = json!({"authorization": "forged", "x\r\nevil": "é\r\nevil: 1", "ce-type": "forged"});
    team.stream.send(json!({"key": "a \"é\"%\r\nevil: 1", "payload": {"n": 1.50}, "headers": headers})).expect(201);
    let mut command = team.command(&hook(team.recording(ok)), "--header ce-type:order.paid");
    command.env("KEYLANE_PUSH_HEADERS", "Authorization: Bearer t\r\n\r\n");
    let _push = Node::ready(command);
    team.await_backlog(0);
    let call = team.calls.lock().unwrap().remove(0);
    assert_eq!(call.header("ce-subject"), "a%20%22%C3%A9%22%25%0D%0Aevil:%201");
    assert_eq!([call.header("authorization"), call.header("ce-type")], ["Bearer t", "order.paid"]);
    assert!(!call.head.contains("\nevil") && !call.head.contains(": forged"), "{}", call.head);
    let sent = form_urlencoded::parse(call.header("keylane-headers").as_bytes()).into_owned();
    assert_eq!(sent.map(|(name, value)| (name, json!(value))).collect::<Value>(), headers);
}

#[test]
fn any_other_answer_or_a_timeout_spends_an_attempt_and_is_grouped_by_its_error() {
    let team = Team::new(json!({}));
    team.stream.publish_keys("1 2 moved endless");
    let elsewhere = hook(team.recording(ok));
    let _push = team.push("", move |call| match call.header("ce-subject") {
        "moved" => Answer::new(307, "").with(&format!("location: {elsewhere}")),
        "endless" => Answer::new(400, "x".repeat(4 << 20)),
        order => Answer::new(500, format!("order {order}\nnot found")),
    });
    team.await_backlog(0);
    let groups = team.billing.list("/dead-letters/groups");
    assert_has(
        groups[0].clone(),
        json!({"signature": "HTTP 500 Internal Server Error: order # not found", "count": 2}),
    );
    assert!(column(&team.billing.list("/dead-letters"), "error").iter().all(|error| text(error).len() < 300));
    assert_eq!((groups.len(), team.calls_for("")), (3, 4));

    let hung = Team::new(json!({}));
    hung.stream.publish("a", 0);
    let _push = hung.push("--timeout 200ms", |_| {
        loop {
            thread::park()
        }
    });
    hung.await_backlog(0);
    assert_has(hung.billing.list("/dead-letters"), json!([{"error": "the endpoint did not answer within 200ms"}]));
}

#[test]
fn an_error_page_does_not_give_the_url_away_and_a_message_that_always_breaks_the_connection_fails() {
    let team = Team::new(json!({}));
    team.stream.publish_keys("echo poison");
    let url =
        hook(team.recording(|call| Answer::new(if call.header("ce-subject") == "echo" { 404 } else { 0 }, &call.head)));
    let mut command = team.command(&format!("{url}/s3cret?token=hunter2"), "");
    command.env("KEYLANE_PUSH_HEADERS", "Authorization: Bearer hunter2x");
    let push = Node::ready(command);
    team.await_backlog(0);
    let said = format!("{} {} {}", json!(team.billing.list("/dead-letters")), status(&push), push.process.stderr());
    assert!(said.contains("HTTP 404 Not Found: POST") && said.contains("without an answer"), "{said}");
    assert!(!said.contains("hunter2") && !said.contains("s3cret") && team.calls_for("poison") == 2, "{said}");
}

#[test]
fn it_leases_nothing_ahead_until_calls_have_proved_quick() {
    let (team, calls) = (Team::new(json!({"lease": "1h"})), Arc::new(Mutex::new(0)));
    team.stream.publish_all(numbered(40, 40));
    let counted = calls.clone();
    let _push = team.push("--timeout 1h", move |_| {
        *counted.lock().unwrap() += 1;
        loop {
            thread::park()
        }
    });
    eventually("the first calls are under way", || *calls.lock().unwrap() == 4);
    assert_eq!(team.billing.stats()["in_flight"], 4);
}

#[test]
fn a_quick_endpoint_that_hangs_is_left_with_only_its_calls_leased_and_loses_nothing() {
    let (team, gate) = (Team::new(json!({"lease": "1h"})), Arc::new(RwLock::new(())));
    team.stream.publish_all(numbered(1000, 500));
    team.stream.publish_all(numbered(1000, 500));
    let (closed, waiting, count) = (gate.write().unwrap(), gate.clone(), AtomicUsize::new(0));
    let _push = team.push("--timeout 1h", move |call| {
        let _open = (count.fetch_add(1, Relaxed) >= 1000).then(|| waiting.read());
        ok(call)
    });
    eventually("what was leased ahead has gone back", || {
        team.calls_for("") == 1000 && (64..=80).contains(&number(&team.billing.stats()["in_flight"]))
    });
    drop(closed);
    team.await_backlog(0);
    assert_eq!((team.calls_for(""), number(&team.billing.stats()["dead_letters"])), (2000, 0));
}

#[test]
fn an_empty_body_has_a_length() {
    let team = Team::new(json!({}));
    team.stream.publish_all([json!({"key": "a", "payload": "", "encoding": "base64"})]);
    let _push = team.push("", ok);
    team.await_backlog(0);
    assert_eq!(team.calls.lock().unwrap()[0].header("content-length"), "0");
}

#[test]
fn a_user_and_a_password_in_the_url_are_sent_as_a_header_only() {
    let team = Team::new(json!({}));
    team.stream.publish("a", 0);
    let url = hook(team.recording(ok));
    let _push = Node::ready(team.command(&format!("{}?a=1#b", url.replace("//", "//ann:p%40ss@")), ""));
    team.await_backlog(0);
    let call = &team.calls.lock().unwrap()[0];
    assert!(call.head.starts_with("POST /hook?a=1 HTTP/1.1"), "{}", call.head);
    assert_eq!(
        (call.header("authorization"), url),
        ("Basic YW5uOnBAc3M=", format!("http://{}/hook", call.header("host")))
    );
}

/// A proxy that joins every tunnel to this address, and the requests that it has got.
fn tunnels_to(address: &str) -> (SocketAddr, Arc<Mutex<String>>) {
    let (listener, asked) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(String::new())));
    let (own, address, noted) = (listener.local_addr().unwrap(), address.to_owned(), asked.clone());
    thread::spawn(move || {
        for mut near in listener.incoming().flatten() {
            let head = BufReader::new(&near).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            noted.lock().unwrap().extend(head.map(|line| line + "\n"));
            near.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            let far = TcpStream::connect(&address).unwrap();
            for (mut from, mut to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                thread::spawn(move || io::copy(&mut from, &mut to));
            }
        }
    });
    (own, asked)
}

#[test]
fn an_https_endpoint_needs_a_trusted_certificate_and_is_reached_directly_or_through_a_proxy() {
    let (team, authority) = (Team::new(json!({})), Authority::generate());
    let secret = authority.issue("localhost");
    // Any server with TLS will do, and its 404 shows that a call arrived.
    let server = Deployment::on(Store::under_test(), &[("KEYLANE_TLS_DIR", secret.path().to_str().unwrap())]);
    let (host, (proxy, asked)) =
        (server.broker.address().replace("127.0.0.1", "localhost"), tunnels_to(server.broker.address()));
    let push = |ca: &Authority, proxy: &str, exempt: &str| {
        let mut command = team.command(&format!("https://{host}/hook"), "");
        let saved_on_windows = format!("\u{feff}{}", ca.pem().replace('\n', "\r\n"));
        command.envs([("KEYLANE_PUSH_CA", &*saved_on_windows), ("HTTPS_PROXY", proxy), ("NO_PROXY", exempt)]);
        command
    };
    let proxy = format!("http://ann:secret@{proxy}");
    assert_stops(&mut Process::spawn(&mut push(&authority, "socks5://127.0.0.1:1", "")), &["HTTPS_PROXY"]);
    let expect = |command, error| {
        let mut push = Node::ready(command);
        team.stream.publish("a", 0);
        await_error(&push, error);
        push.process.terminate();
        assert!(push.process.wait().success());
    };
    expect(push(&Authority::generate(), &proxy, "localhost"), "invalid peer certificate");
    expect(push(&authority, &proxy, "localhost"), "HTTP 404");
    assert_eq!(*asked.lock().unwrap(), "");
    expect(push(&authority, &proxy, ""), "HTTP 404");
    let asked = asked.lock().unwrap();
    assert!(asked.starts_with(&format!("CONNECT {host} ")) && asked.contains("Basic YW5uOnNlY3JldA=="), "{asked}");
}

#[test]
fn an_outage_spends_no_attempt_is_diagnosed_without_the_url_and_leaves_a_pause() {
    let (team, [address]) = (Team::new(json!({})), free_addresses(UNUSED_HOST));
    team.billing.operate("/pause", json!({"key": "k0"}));
    team.stream.publish_all(numbered(50, 50));
    let push = Node::ready(team.command(&format!("http://{address}/hunter2"), ""));
    team.await_wait("no connection");
    await_error(&push, "no connection");
    assert!(!format!("{} {}", status(&push), push.process.stderr()).contains("hunter2"));

    let refusals = Mutex::new(vec![0, 502, 200, 200, 503, 504]);
    hook_at(address, move |_| Answer::new(refusals.lock().unwrap().pop().unwrap_or(200), ""));
    team.await_backlog(1);
    assert_has(team.billing.stats(), json!({"dead_letters": 0, "lanes": {"paused": 1}}));
    assert_eq!(team.project.list("/v1/operations").len(), 1);
}

#[test]
fn a_throttled_tenant_waits_as_it_was_told_and_no_other_does() {
    let (team, is_open) = (Team::new(json!({"fairness": {"separator": "/"}})), Arc::new(AtomicBool::new(false)));
    let of = |tenant| (0..100).map(move |key| json!({"key": format!("{tenant}/{key}"), "payload": 0}));
    team.stream.publish_all(of("slow").chain(of("broken")).chain(of("well")));
    let opens = is_open.clone();
    let _push = team.push("--concurrency 8", move |call| match call.header("ce-subject").split('/').next() {
        Some("slow") if !opens.load(Relaxed) => Answer::new(429, "").with("retry-after: 3600"),
        Some("broken") => Answer::new(500, ""),
        _ => ok(call),
    });
    team.await_backlog(100);
    team.await_wait(r#"the group "slow""#);
    assert!(team.calls_for("slow") <= 8 && team.calls_for("well") == 100, "{}", team.calls_for("slow"));
    assert_eq!(team.billing.stats()["dead_letters"], 100);

    is_open.store(true, Relaxed);
    eventually("an unblock has ended the wait", || {
        team.billing.operate("/unblock", json!({"key": "slow/99"}));
        team.billing.operate("/unblock", json!({"key_prefix": "slow/"}));
        team.billing.stats()["backlog"] == 0
    });
}

#[test]
fn without_fairness_one_key_waits_and_once_several_are_refused_alike_all_do() {
    let team = Team::new(json!({}));
    let refusing = |call: &Call| match call.header("ce-subject") {
        "well" => ok(call),
        _ => Answer::new(503, "down").with("retry-after: 3600"),
    };
    let _push = team.push("--concurrency 1", refusing);
    team.stream.publish_keys("a well well");
    team.await_backlog(1);
    team.stream.publish_all(numbered(50, 50));
    team.await_wait("the whole subscription");
    assert_eq!((team.calls_for("k"), number(&team.billing.stats()["runnable_lanes"])), (3, 0));
}

#[test]
fn with_the_whole_message_a_json_reply_is_the_step() {
    let team = Team::new(json!({}));
    let totals = team.project.stream("totals", json!({}));
    let messages = [("a", 2), ("a", 3), ("plain", 0), ("odd", 0), ("huge", 0)];
    team.stream.publish_all(messages.map(|(key, payload)| json!({"key": key, "payload": payload})));
    let _push = team.push("--body message", |call| {
        let message: Value = serde_json::from_str(&call.body).unwrap();
        let sum = message["state"].as_u64().unwrap_or(0) + number(&message["payload"]);
        let reply = match text(&message["key"]) {
            "plain" => "OK".into(),
            "odd" => json!({"stat": sum}).to_string(),
            "huge" => json!({"state": "x".repeat(2 << 20)}).to_string(),
            key => json!({"state": sum, "publish": [{"stream": "totals", "key": key, "payload": sum}]}).to_string(),
        };
        Answer::new(200, reply)
    });
    team.await_backlog(0);
    eventually("the follow-ups have arrived", || totals.stats()["messages"] == 2);
    assert_eq!(
        (team.billing.state("a"), column(&totals.list("/messages"), "payload")),
        (json!(5), vec![json!(2), json!(5)])
    );
    let letters = team.billing.list("/dead-letters");
    let error = |key: &str| text(&letters.iter().find(|letter| letter["key"] == key).unwrap()["error"]);
    assert!(letters.len() == 2 && error("odd").contains("`state`") && error("huge").contains("1 MiB"), "{letters:?}");
}

#[test]
fn bytes_go_raw_and_a_message_has_its_content_type_unless_a_fixed_header_gives_one() {
    let bytes = json!({"key": "a", "payload": "AAHDqQ==", "encoding": "base64"});
    let typed = json!({"key": "a", "payload": "YSxi", "encoding": "base64", "content_type": "text/csv"});
    let calls = |flags: &str, messages: &[&Value]| {
        let team = Team::new(json!({}));
        team.stream.publish_all(messages.iter().copied().cloned());
        let _push = team.push(flags, ok);
        team.await_backlog(0);
        let calls = team.calls.lock().unwrap();
        calls.iter().map(|call| format!("{} {}", call.header("content-type"), call.body)).collect::<Vec<_>>()
    };
    assert_eq!(
        calls("", &[&bytes, &typed, &json!({"key": "a", "payload": "YSxi"})]),
        ["application/octet-stream \0\u{1}é", "text/csv a,b", "application/json \"YSxi\""]
    );
    assert_eq!(calls("--header content-type:text/plain", &[&typed]), ["text/plain a,b"]);
}

#[test]
fn a_whole_message_and_its_follow_up_keep_their_encoding_and_content_type() {
    let team = Team::new(json!({}));
    let copies = team.project.stream("copies", json!({}));
    let sent = json!({"key": "a", "payload": "/wA=", "encoding": "base64", "content_type": "image/png"});
    team.stream.send(sent.clone()).expect(201);
    let _push = team.push("--body message", |call| {
        let it: Value = serde_json::from_str(&call.body).unwrap();
        let copy = json!({"stream": "copies", "key": "a", "ttl": "1h", "payload": it["payload"],
                          "encoding": it["encoding"], "content_type": it["content_type"]});
        Answer::new(200, json!({"publish": [copy]}).to_string())
    });
    eventually("the follow-up has arrived", || copies.stats()["messages"] == 1);
    let copy = copies.trace(&copies.list("/messages")[0]).ok();
    assert_eq!(copy["ttl"], "1h");
    assert_has(copy, sent);
    assert_eq!(team.calls.lock().unwrap()[0].header("content-type"), "application/json");
}

#[test]
fn what_it_cannot_work_with_is_named_and_no_secret_is() {
    let team = Team::new(json!({}));
    let url = hook(team.recording(ok));
    for (variable, value, part) in [
        ("KEYLANE_PUSH_SECRET", "hunter2!", "base64"),
        ("KEYLANE_PUSH_HEADERS", "Bearer hunter2", "`Name: value`"),
        ("KEYLANE_PUSH_HEADERS", "Webhook-Id: hunter2", "leave it out"),
        ("KEYLANE_PUSH_CA", "hunter2", "PEM"),
        ("KEYLANE_PUSH_SECRET", "\n", "is empty"),
    ] {
        assert_stops(&mut Process::spawn(team.command(&url, "").env(variable, value)), &[part]);
    }
    assert_stops(&mut Process::spawn(&mut team.command("billing/hunter2", "")), &["http://"]);
    assert_stops(&mut Process::spawn(&mut team.command(&url, "--concurrency 0")), &["from 1"]);
    assert_stops(&mut Process::spawn(&mut team.project.command(&format!("push missing --to {url}"))), &["missing"]);
}
