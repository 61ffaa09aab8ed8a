//! What networks ask of a server: both address families, and patience with a load balancer's idle connections.

use std::{
    net::{TcpListener, TcpStream},
    process::Command,
};

use keylane_tests::{ADMIN_TOKEN, Authority, Client, Process, Store, eventually, free_addresses, keylane};
use serde_json::json;

/// Free in both families.
fn free_ports<const N: usize>() -> [u16; N] {
    free_addresses("::").map(|address| address.port())
}

#[test]
fn a_free_address_is_kept_for_the_server_that_names_it() {
    let [address] = free_addresses("127.0.0.1");
    let mut others = (0..50_000).map(|_| TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    assert!(others.all(|other| other != address));
    TcpListener::bind(address).unwrap();
}

fn answers(host: &str, port: u16, path: &str) -> bool {
    Client::new(format!("http://{host}:{port}")).try_call("GET", path, "").is_ok_and(|reply| reply.status == 200)
}

fn listening(command: &mut Command, port: u16) -> Process {
    let process = Process::spawn(command.env("KEYLANE_LISTEN", format!("0.0.0.0:{port}")));
    eventually("it is ready", || answers("127.0.0.1", port, "/readyz"));
    process
}

#[test]
fn an_unspecified_address_takes_both_families_only_with_dual_stack() {
    for dual_stack in [true, false] {
        let (store, [api, metrics]) = (Store::under_test(), free_ports());
        let mut command = store.broker_command();
        command
            .env("KEYLANE_DUAL_STACK", dual_stack.to_string())
            .env("KEYLANE_METRICS_LISTEN", format!("0.0.0.0:{metrics}"));
        let _broker = listening(&mut command, api);
        assert!(answers("127.0.0.1", metrics, "/metrics"));
        assert_eq!([answers("[::1]", api, "/readyz"), answers("[::1]", metrics, "/metrics")], [dual_stack; 2]);
    }
}

#[test]
fn dual_stack_does_not_widen_an_address_that_is_given() {
    let (store, [port]) = (Store::under_test(), free_ports());
    let _broker =
        Process::spawn(store.broker_command().args(["--dual-stack", "--listen", &format!("127.0.0.1:{port}")]));
    eventually("it is ready", || answers("127.0.0.1", port, "/readyz"));
    assert!(TcpStream::connect(("::1", port)).is_err());
}

#[test]
fn every_server_offers_dual_stack_and_a_broker_outwaits_google_clouds_600_seconds() {
    let help = |role| String::from_utf8(keylane().args([role, "-h"]).output().unwrap().stdout).unwrap();
    for role in ["dev", "broker", "worker", "operator", "mongodb-sidecar"] {
        assert!(help(role).contains("--dual-stack"), "{role}");
    }
    let words = help("broker").split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.contains("KEYLANE_IDLE_TIMEOUT=] [default: 11m]"), "{words}");
}

#[test]
#[ignore = "needs MongoDB"]
fn brokers_forward_over_ipv6_with_or_without_brackets_and_tls() {
    Store::require_mongodb();
    let authority = Authority::generate();
    let secret = authority.issue("localhost");
    for scheme in ["http", "https"] {
        let (store, ports) = (Store::under_test(), free_ports::<2>());
        let _brokers = [(ports[0], "::1"), (ports[1], "[::1]")].map(|(port, host)| {
            let mut command = store.broker_command();
            command
                .args(["--dual-stack", "--advertise", &format!("{host}:{port}")])
                .env("KEYLANE_ADMIN_TOKEN", ADMIN_TOKEN);
            command.envs((scheme == "https").then_some(("KEYLANE_TLS_DIR", secret.path())));
            listening(&mut command, port)
        });
        let admins = ports.map(|port| {
            let admin = Client::new(format!("{scheme}://localhost:{port}")).with_token(ADMIN_TOKEN);
            admin.with_header("keylane-project", "shop").trusting(&authority.pem(), "::1")
        });
        admins[0].post("/v1/projects", json!({"name": "shop"})).expect(201);
        // One of the two calls for each stream is forwarded, and with this many, each broker owns some.
        for stream in 0..16 {
            for admin in &admins {
                admin
                    .post(&format!("/v1/streams/orders-{stream}/messages"), json!({"key": "a", "payload": 0}))
                    .expect(201);
            }
        }
    }
}
