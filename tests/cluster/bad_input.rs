//! What `kubectl apply` and `helm` refuse, with no help from the operator.

use serde_json::{Value, json};

use crate::fixtures::{Namespace, Shared, declarations, resource, run, try_run};

/// Applies all the cases at once. Each is refused, naming its field, or accepted if that is empty.
#[track_caller]
fn check(namespace: &Namespace, cases: &[(Value, &str)]) {
    let objects: Vec<_> = cases.iter().map(|(object, _)| object.clone()).collect();
    let (Ok(output) | Err(output)) = namespace.try_with("apply --dry-run=server", &objects);
    for (object, field) in cases {
        let name = keylane_tests::text(&object["metadata"]["name"]);
        let refusal = output.lines().find(|line| line.contains(&format!("\"{name}\" is invalid")));
        match *field {
            "" => assert!(output.contains(&format!("/{name} ")), "{object} was not accepted:\n{output}"),
            _ => assert!(
                refusal.is_some_and(|line| line.contains(field)),
                "{object} was not refused for {field}:\n{output}"
            ),
        }
    }
}

fn numbered(kind: &str, cases: Vec<(Value, &'static str)>) -> Vec<(Value, &'static str)> {
    let case = |(number, (spec, field))| (resource(kind, &format!("case-{number}"), spec), field);
    cases.into_iter().enumerate().map(case).collect()
}

#[test]
fn a_stream_takes_exactly_the_values_that_the_api_does() {
    let (_turn, namespace) = (Shared::turn(), Namespace::fresh());
    let mut cases = vec![(json!({"limits": {"maxBacklog": i64::MAX}}), "spec.limits.maxBacklog")];
    for text in ["1s", "1000ms", "90m", "1d2h3m4s5ms", "36500d", "876000h"] {
        cases.push((json!({"retention": text}), ""));
    }
    for text in ["", "7", "7 days", "1w", "1.5h", "1s1m", "999ms", "36500d1ms", "99999999999999999999d", "9999999999h"]
    {
        cases.push((json!({"retention": text}), "spec.retention"));
    }
    for size in [json!(1), json!("1024Ki"), json!("8Mi"), json!("1MB"), json!("100")] {
        cases.push((json!({"limits": {"maxMessageSize": size}}), ""));
    }
    for size in [json!(0), json!("0Ki"), json!("8193Ki"), json!("1.5Mi"), json!("99999999999999999999Gi")] {
        cases.push((json!({"limits": {"maxMessageSize": size}}), "spec.limits.maxMessageSize"));
    }
    cases.push((json!({"deletionPolicy": "delete"}), "spec.deletionPolicy"));
    cases.push((json!({"allowedNamespaces": ["*"]}), "spec.allowedNamespaces[0]"));
    check(&namespace, &numbered("Stream", cases));
}

#[test]
fn a_subscription_takes_exactly_the_values_that_the_api_does() {
    let (_turn, namespace) = (Shared::turn(), Namespace::fresh());
    let mut cases = vec![
        (json!({"lease": "12h", "start": "2030-01-31 14:30:00+05:30"}), ""),
        (json!({"retry": {"initialBackoff": "1d", "maxBackoff": "24h", "maxAttempts": "unlimited"}}), ""),
        (json!({"retry": {"initialBackoff": "0s", "multiplier": 1.5}}), ""),
        (json!({"lease": "1d"}), "spec.lease"),
        (json!({"lease": 30}), "spec.lease"),
        (json!({"start": "2030-01-31T09:00:00"}), "spec.start"),
        (json!({"maxInFlight": i64::MAX}), "maxInFlight"),
        (json!({"retry": {"maxAttempts": 0}}), "spec.retry.maxAttempts"),
        (json!({"retry": {"maxBackoff": "1s"}}), "maxBackoff"),
        (json!({"retry": {"initialBackoff": "1d", "maxBackoff": "23h"}}), "maxBackoff"),
        (json!({"deadLetterStream": "failed", "sqs": {"delay": "15m", "wait": "0s", "maxMessageSize": "1Ki"}}), ""),
        (json!({"deadLetterStream": "orders"}), "deadLetterStream"),
        (json!({"sqs": {"wait": "21s"}}), "spec.sqs.wait"),
        (json!({"sqs": {"maxMessageSize": "1k"}}), "spec.sqs.maxMessageSize"),
        (json!({"sqs": {"tags": {"é".repeat(128): "é".repeat(256)}}}), ""),
        (json!({"sqs": {"tags": {"é".repeat(129): ""}}}), "spec.sqs.tags"),
    ];
    cases.iter_mut().for_each(|(spec, _)| spec["streamRef"] = json!({"name": "orders"}));
    check(&namespace, &numbered("Subscription", cases));
}

#[test]
fn flow_control_takes_exactly_the_values_that_the_api_does() {
    let (_turn, namespace) = (Shared::turn(), Namespace::fresh());
    let headers = |count| Value::from_iter((0..count).map(|number| (format!("h{number}"), "")));
    // Each é is two bytes.
    let mut cases = vec![
        (json!({"filter": {}, "rateLimit": {}}), ""),
        (json!({"filter": {"keyPrefix": "é".repeat(256), "headers": {}}}), ""),
        (json!({"filter": {"keyPrefix": "é".repeat(257)}}), "spec.filter.keyPrefix"),
        (json!({"filter": {"keyPrefix": ""}}), "spec.filter.keyPrefix"),
        (json!({"filter": {"headers": headers(32)}}), ""),
        (json!({"filter": {"headers": headers(33)}}), "spec.filter.headers"),
        (json!({"filter": {"headers": {"a": "é".repeat(4095), "b": ""}}}), ""),
        (json!({"filter": {"headers": {"a": "é".repeat(4095), "é": ""}}}), "spec.filter.headers"),
        (json!({"filter": {"headers": {"type": 7}}}), "spec.filter.headers.type"),
        (json!({"rateLimit": {"perKey": {"messages": 1, "per": "1ms"}}}), ""),
        (json!({"rateLimit": {"total": {"messages": 1_000_000_000, "per": "365d"}}}), ""),
        (json!({"rateLimit": {"perKey": {"messages": 0, "per": "1s"}}}), "spec.rateLimit.perKey.messages"),
        (json!({"rateLimit": {"total": {"messages": 1_000_000_001, "per": "1s"}}}), "spec.rateLimit.total.messages"),
        (json!({"rateLimit": {"perKey": {"messages": 1, "per": "0s"}}}), "spec.rateLimit.perKey.per"),
        (json!({"rateLimit": {"total": {"messages": 1, "per": "365d1ms"}}}), "spec.rateLimit.total.per"),
        (json!({"fairness": {"separator": "é".repeat(16), "maxInFlight": 1_000_000}}), ""),
        (json!({"fairness": {"separator": "é".repeat(17)}}), "spec.fairness.separator"),
        (json!({"fairness": {"separator": ""}}), "spec.fairness.separator"),
        (json!({"fairness": {"separator": "/", "maxInFlight": 0}}), "spec.fairness.maxInFlight"),
    ];
    cases.iter_mut().for_each(|(spec, _)| spec["streamRef"] = json!({"name": "orders"}));
    check(&namespace, &numbered("Subscription", cases));

    // kubectl itself would refuse this one, and the whole list with it.
    let spec = json!({"streamRef": {"name": "orders"}, "rateLimit": {"total": {}}, "fairness": {}});
    let refusal = namespace.try_with("apply --validate=false", &[resource("Subscription", "bare", spec)]).unwrap_err();
    for field in ["spec.rateLimit.total.messages", "spec.rateLimit.total.per", "spec.fairness.separator"] {
        assert!(refusal.contains(&format!("{field}: Required")), "{refusal}");
    }
}

#[test]
fn a_broker_needs_one_database_and_an_access_needs_a_scope() {
    let (_turn, namespace) = (Shared::turn(), Namespace::fresh());
    let both = json!({"evaluation": {}, "uriSecretRef": {"name": "mongodb"}});
    let cases = [
        (resource("Broker", "none", json!({"mongodb": {}})), "spec.mongodb"),
        (resource("Broker", "both", json!({"mongodb": both})), "spec.mongodb"),
        (resource("Broker", "a.b", json!({"mongodb": {"evaluation": {}}})), "metadata.name"),
        (resource("Access", "idle", json!({"secretName": "key", "publish": []})), "could do nothing"),
        (resource("Access", "nobody", json!({"manage": true})), "one of secretName"),
        (
            resource("Broker", "tls", json!({"mongodb": {"evaluation": {}, "tlsSecretRef": {"name": "a"}}})),
            "tlsSecretRef",
        ),
        (resource("Access", "glob", json!({"secretName": "key", "publish": ["*s"]})), "spec.publish[0]"),
        (resource("Access", "keyless", json!({"groups": ["all"], "manage": true, "sqs": true})), "sqs goes with"),
        (
            resource("Broker", "sqs", json!({"mongodb": {"evaluation": {}}, "sqs": {"account": "7"}})),
            "spec.sqs.account",
        ),
    ];
    check(&namespace, &cases);
}

#[test]
fn what_would_strand_data_cannot_change() {
    let (_turn, namespace) = (Shared::turn(), Namespace::fresh());
    let [mut stream, mut subscription, mut access] = declarations(None);
    namespace.apply(&[stream.clone(), subscription.clone(), access.clone()]);
    namespace.until("klstream/orders", "is bound", |stream| stream["status"]["broker"].is_object());

    stream["spec"]["brokerRef"] = json!({"name": "other"});
    subscription["spec"]["streamRef"]["name"] = json!("other");
    access["spec"]["secretName"] = json!("other");
    for (changed, field) in
        [(&stream, "spec.brokerRef"), (&subscription, "spec.streamRef"), (&access, "spec.secretName")]
    {
        let refusal = namespace.try_with("apply", std::slice::from_ref(changed)).unwrap_err();
        assert!(refusal.contains(field) && refusal.contains("cannot change"), "{refusal}");
    }
    stream["spec"]["brokerRef"] = json!({"name": "main", "namespace": "keylane-system"});
    namespace.apply(&[stream]);
}

#[test]
fn the_chart_passes_lint_and_refuses_a_mistyped_value() {
    run("helm lint --strict charts/keylane");
    assert!(try_run("helm template charts/keylane --set=image.tga=1").unwrap_err().contains("tga"));
}
