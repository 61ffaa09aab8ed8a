//! The operator at size.

use std::{
    collections::HashSet,
    fs,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    thread,
    time::Instant,
};

use keylane_tests::{PATIENCE, text};
use serde_json::{Value, json};

use crate::fixtures::{Alone, Namespace, Orders, condition, operator_pod, resource, until};

/// The most memory that the operator has had resident, in MiB.
fn peak_memory() -> u64 {
    let pod = operator_pod();
    let container = text(&pod["status"]["containerStatuses"][0]["containerID"]).trim_start_matches("containerd://");
    let mut processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    let process = processes.find(|path| fs::read_to_string(path.join("cgroup")).is_ok_and(|of| of.contains(container)));
    let status = fs::read_to_string(process.expect("the operator's process").join("status")).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() / 1024
}

/// Watches until `count` of a kind are Ready or the watch ends, and says how many are. Listing them again and again
/// would take the processor from what is being measured.
fn watch_ready(namespace: &Namespace, plural: &str, count: usize) -> usize {
    let (name, seconds) = (&namespace.name, PATIENCE.as_secs());
    let path = format!("/apis/keylane.dev/v1alpha1/namespaces/{name}/{plural}?watch=true&timeoutSeconds={seconds}");
    let mut kubectl = Command::new("kubectl").args(["get", "--raw", &path]).stdout(Stdio::piped()).spawn().unwrap();
    let mut events = BufReader::new(kubectl.stdout.take().unwrap()).lines();
    let mut ready = HashSet::new();
    while ready.len() < count
        && let Some(Ok(event)) = events.next()
        && let Ok(event) = serde_json::from_str::<Value>(&event)
    {
        let (object, name) = (&event["object"], event["object"]["metadata"]["name"].to_string());
        match condition(object, "Ready")["status"] == "True" {
            true => ready.insert(name),
            false => ready.remove(&name),
        };
    }
    kubectl.kill().and_then(|()| kubectl.wait()).unwrap();
    ready.len()
}

#[test]
#[ignore = "a benchmark; `cargo xtask bench-operator` runs it"]
fn a_thousand_streams_and_subscriptions_become_ready_in_little_memory() {
    let (_turn, shop) = (Alone::turn(), Namespace::fresh());
    let pair = |number| {
        let name = format!("orders-{number}");
        [resource("Stream", &name, json!({})), resource("Subscription", &name, json!({"streamRef": {"name": name}}))]
    };
    let resources = Vec::from_iter((0..1000).flat_map(pair));
    let started = Instant::now();
    // One kubectl sends them one after another, and would set the pace. So would kubectl's own validation, which
    // parses the whole OpenAPI document. The API server still checks the schema and the rules.
    thread::scope(|scope| {
        for share in resources.chunks(200) {
            scope.spawn(|| shop.try_with("create --validate=false", share).unwrap());
        }
    });
    let created = started.elapsed();
    for plural in ["streams", "subscriptions"] {
        until(&format!("all {plural} are Ready"), || watch_ready(&shop, plural, 1000), |ready| *ready == 1000);
    }
    let (took, memory) = (started.elapsed(), peak_memory());
    println!("created in {created:.0?}, Ready after {took:.0?}, with the operator at {memory} MiB");
    assert_eq!(shop.kubectl("get klstream,klsub --no-headers").matches(" True ").count(), 2000);
    assert!(memory < 128 && took.as_secs() < 60);
}

#[test]
fn unrelated_secrets_cost_the_operator_no_memory() {
    let (turn, shop) = (Alone::turn(), Namespace::fresh());
    let memory_after_restart = || {
        turn.restart_operator();
        Orders::declare(&Namespace::fresh(), None);
        peak_memory()
    };
    let (before, data) = (memory_after_restart(), json!({"data": "x".repeat(50_000)}));
    let secret = |number| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": format!("s-{number}")}, "stringData": data});
    shop.try_with("create", &Vec::from_iter((0..2000).map(secret))).unwrap();
    let after = memory_after_restart();
    println!("{before} MiB before 100 MB of Secrets, and {after} MiB after");
    assert!(after < before + 10);
}
