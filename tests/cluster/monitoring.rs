//! The PodMonitor, the alerts and the dashboard, against a real Prometheus.

use std::{fs, path::Path, process::Command};

use keylane_tests::{Client, Process, query, text};
use serde_json::{Value, json};

use crate::fixtures::{Namespace, Orders, ROOT, Shared, manifests, run, system, until};

fn alerts() -> Value {
    manifests("config/prometheus/alerts.yaml")[0]["spec"].take()
}

#[test]
fn the_alerts_pass_their_promtool_tests() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("rules.json"), alerts().to_string()).unwrap();
    fs::copy(format!("{ROOT}/config/prometheus/alerts-test.yaml"), directory.path().join("test.yaml")).unwrap();
    assert!(run(&format!("promtool test rules {}/test.yaml", directory.path().display())).contains("SUCCESS"));
}

/// The pods and the port that the PodMonitor selects, with the labels that the Prometheus Operator would add.
fn targets() -> Vec<Value> {
    let monitor = &manifests("config/prometheus/pod-monitor.yaml")[0]["spec"];
    let (labels, among) = (&monitor["selector"]["matchLabels"], &monitor["selector"]["matchExpressions"][0]);
    let is_selected = |pod: &&Value| {
        let has = &pod["metadata"]["labels"];
        labels.as_object().unwrap().iter().all(|(name, value)| has[name] == *value)
            && among["values"].as_array().unwrap().contains(&has[text(&among["key"])])
    };
    let target = |pod: &Value| {
        let mut ports = pod["spec"]["containers"][0]["ports"].as_array().unwrap().iter();
        let port = ports.find(|port| port["name"] == monitor["podMetricsEndpoints"][0]["port"]).expect("the port");
        let labels = json!({"namespace": pod["metadata"]["namespace"], "pod": pod["metadata"]["name"]});
        json!({"targets": [format!("{}:{}", text(&pod["status"]["podIP"]), port["containerPort"])], "labels": labels})
    };
    system().list("pods").iter().filter(is_selected).map(target).collect()
}

fn start_prometheus(directory: &Path) -> (Process, Client) {
    let job = json!({"job_name": "keylane", "scrape_interval": "1s", "static_configs": targets()});
    fs::write(directory.join("prometheus.yml"), json!({"scrape_configs": [job]}).to_string()).unwrap();
    let [address] = keylane_tests::free_addresses("127.0.0.1");
    let mut command = Command::new("prometheus");
    let process = Process::spawn(command.arg(format!("--web.listen-address={address}")).current_dir(directory));
    let client = Client::new(format!("http://{address}"));
    keylane_tests::eventually("Prometheus is ready", || {
        client.try_call("GET", "/-/ready", "").is_ok_and(|reply| reply.status == 200)
    });
    (process, client)
}

#[test]
fn every_query_of_the_dashboard_and_every_series_of_the_alerts_has_data() {
    let (_turn, shop, directory) = (Shared::turn(), Namespace::fresh(), tempfile::tempdir().unwrap());
    let orders = Orders::declare(&shop, None);
    orders.publish(3);
    orders.ack(1);
    let (_process, prometheus) = start_prometheus(directory.path());

    let dashboard = fs::read_to_string(format!("{ROOT}/config/grafana/dashboard.json")).unwrap();
    let dashboard = dashboard.replace("$__rate_interval", "1m").replace("$project", &shop.name);
    let (dashboard, alerts): (Value, _) = (serde_json::from_str(&dashboard).unwrap(), alerts().to_string());
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let words = alerts.split(|letter: char| !letter.is_ascii_lowercase() && letter != '_');
    let series = words.filter(|word| word.starts_with("keylane_"));
    for expression in targets.map(|target| text(&target["expr"])).chain(series).chain(["min(up) == 1"]) {
        let ask = || prometheus.get(&format!("/api/v1/query?{}", query(&[("query", expression)]))).ok();
        until(&format!("`{expression}` has data"), ask, |answer| answer["data"]["result"][0].is_object());
    }
}
