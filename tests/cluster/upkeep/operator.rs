//! The operator as a process: absent, restarted, doubled, and idle.

use std::time::{Duration, Instant};

use keylane_tests::{eventually, text};
use serde_json::{Value, json};

use crate::fixtures::{Alone, Load, Namespace, Orders, declarations, operator_pod, resource, run, system, until};

#[test]
fn without_the_operator_messages_flow_and_deletions_wait_for_it() {
    let (turn, shop, doomed) = (Alone::turn(), Namespace::fresh(), Namespace::fresh());
    let load = Load::start(&Orders::declare(&shop, None));
    let doomed_orders = Orders::declare(&doomed, None);

    turn.stop_operator();
    run(&format!("kubectl delete namespace {} --wait=false", doomed.name));
    doomed.until("klstream/orders", "is being deleted", |stream| stream["metadata"]["deletionTimestamp"].is_string());
    assert_eq!(load.finish(), [""; 0]);

    turn.upgrade("");
    doomed.until(&format!("namespace/{}", doomed.name), "is gone", Value::is_null);
    eventually("the key is revoked", || doomed_orders.try_publish().status == 401);
    doomed_orders.try_publish().refused(401, "unauthenticated");
    assert_eq!(system().admin("main", &doomed.name).get("/v1/streams/orders").ok()["retained"], true);
}

#[test]
fn a_resource_that_cannot_be_read_stops_no_other_and_can_be_deleted() {
    let (turn, shop) = (Alone::turn(), Namespace::fresh());
    // As if an earlier release had let it in.
    let rules = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/retention/x-kubernetes-validations";
    run(&format!(
        "kubectl patch crd/streams.keylane.dev --type=json --patch={}",
        json!([{"op": "remove", "path": rules}])
    ));
    let apply_bad = |name: &str| {
        let stream = resource("Stream", name, json!({"retention": "99999999999999999999d"}));
        shop.try_with("apply", &[stream]).unwrap_or_else(|refusal| refusal)
    };
    until("the bad value is let in", || apply_bad("bad"), |output| output.contains("created"));

    turn.restart_operator();
    Orders::declare(&shop, None).try_publish().expect(201);
    assert!(shop.not_ready("klstream/bad", "InvalidSpec").starts_with("spec.retention"));

    turn.upgrade("");
    until("the upgrade has restored the rule", || apply_bad("worse"), |output| output.contains("is invalid"));
    shop.delete("klstream/bad");
}

#[test]
fn one_of_two_operators_leads_and_the_other_takes_over() {
    let (turn, shop) = (Alone::turn(), Namespace::fresh());
    let first = operator_pod()["metadata"]["name"].clone();
    turn.upgrade("--set=replicas=2");
    let reporters = |stream: &str| {
        shop.apply(&[resource("Stream", stream, json!({}))]);
        shop.event(stream, "Ready", "serving");
        let events = shop.list(&format!("events --field-selector=involvedObject.name={stream}"));
        events.into_iter().map(|mut event| event["reportingInstance"].take()).collect::<Vec<_>>()
    };
    assert!(reporters("before").iter().all(|reporter| *reporter == first));

    system().delete(&format!("pod/{}", text(&first)));
    let second = operator_pod()["metadata"]["name"].clone();
    assert!(second != first && reporters("after").iter().all(|reporter| *reporter == second));
}

/// The sum of the samples that have all these fragments.
fn total(metrics: &str, fragments: &[&str]) -> f64 {
    let samples = metrics.lines().filter(|line| fragments.iter().all(|fragment| line.contains(fragment)));
    samples.filter_map(|line| line.rsplit_once(' ')?.1.parse::<f64>().ok()).sum()
}

/// Counts attempts, so also those that change nothing. Nothing else in this cluster uses server-side apply.
fn writes() -> f64 {
    let metrics = run("kubectl get --raw=/metrics");
    total(&metrics, &["apiserver_request_total", r#"verb="APPLY""#])
        + total(&metrics, &["apiserver_request_total", r#"group="keylane.dev""#, r#"verb="PATCH""#])
}

fn await_deleted_namespaces() {
    let deleting = || run("kubectl get namespaces --field-selector=status.phase=Terminating --output=name");
    until("the other tests' namespaces are gone", deleting, String::is_empty);
}

#[test]
fn a_new_resource_is_written_once_for_its_finalizer_and_once_for_ready() {
    let (_turn, shop) = (Alone::turn(), Namespace::fresh());
    await_deleted_namespaces();
    let patches = |resource: &str| {
        let metrics = run("kubectl get --raw=/metrics");
        total(&metrics, &["apiserver_request_total", &format!(r#"resource="{resource}""#), r#"verb="PATCH""#])
    };
    let before = [patches("streams"), patches("subscriptions")];
    let [stream, subscription, _] = declarations(None);
    shop.apply(&[stream, subscription]);
    for name in ["orders", "billing"] {
        shop.event(name, "Ready", "serving");
    }
    assert_eq!(shop.kubectl("get events --output=jsonpath={.items[*].reason}"), "Ready Ready");
    assert_eq!([patches("streams"), patches("subscriptions")], before.map(|before| before + 2.0));
}

#[test]
fn idle_resources_are_never_written_and_busy_ones_at_most_every_ten_seconds() {
    let (_turn, shop) = (Alone::turn(), Namespace::fresh());
    shop.apply(&Vec::from_iter((0..50).map(|number| resource("Stream", &format!("idle-{number}"), json!({})))));
    let orders = Orders::declare(&shop, None);
    shop.until("klstream", "are all Ready", |all| all.to_string().matches(r#""reason":"Ready""#).count() == 51);
    await_deleted_namespaces();

    let pod = operator_pod();
    let operator = keylane_tests::Client::new(format!("http://{}:7701", text(&pod["status"]["podIP"])));
    let rechecks =
        || total(operator.get("/metrics").text(), &["keylane_operator_reconciles_total", r#"kind="Broker""#]);
    let (writes_before, rechecks_before) = (writes(), rechecks());
    until("everything has been rechecked", rechecks, |now| *now >= rechecks_before + 2.0);
    assert_eq!(writes(), writes_before);

    let (started, mut shown) = (Instant::now(), json!(0));
    for _ in 0..2 {
        let publish_and_look = || {
            orders.try_publish().expect(201);
            shop.get("klsub/billing")["status"]["backlog"].clone()
        };
        shown = until("the backlog shown rises", publish_and_look, |backlog| *backlog != shown);
    }
    assert!(started.elapsed() >= Duration::from_secs(10), "written twice within {:?}", started.elapsed());
}
