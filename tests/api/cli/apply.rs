//! `keylane apply -f` and `keylane dev -f`.

use keylane_tests::{Node, Sqs, Store, assert_has, eventually_some, text};
use serde_json::json;

use super::{Shell, run, sqs::pasted};

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../config/samples/shop.yaml");

fn document(kind: &str, name: &str, spec: &str) -> String {
    format!(
        "---\napiVersion: keylane.dev/v1alpha1\nkind: {kind}\nmetadata: {{name: {name}, namespace: shop}}\nspec: {spec}\n"
    )
}

fn printed_key(output: &str) -> Option<&str> {
    Some(output.split_once("access/checkout")?.1.split_once("KEYLANE_API_KEY=")?.1.split_once('\n')?.0)
}

#[test]
fn dev_starts_with_what_the_clusters_sample_declares() {
    let store = Store::embedded();
    let mut command = store.broker_command();
    command.args(["-f", SAMPLE]);
    let dev = Node::start(command);
    let key = eventually_some("the key is printed", || printed_key(&dev.process.stdout()).map(String::from));
    let checkout = dev.client().with_token(&key);
    checkout.post("/v1/streams/orders/messages", json!({"key": "a", "payload": 0})).expect(201);
    let expected = json!({"retry": {"max_attempts": 3, "initial_backoff": "200ms"}, "stats": {"backlog": 1}});
    assert_has(checkout.get("/v1/subscriptions/billing").ok(), expected);
    checkout.get("/v1/subscriptions/shipping").refused(403, "forbidden");
}

#[test]
fn resources_may_come_in_any_order_and_a_key_is_replaced_only_when_its_scopes_change() {
    let shell = Shell::new(json!({}), json!({}));
    let file = |scope: &str| {
        let access = document("Access", "checkout", &format!("{{secretName: s, {scope}: [orders]}}"));
        let reader = document("Subscription", "audit", "{streamRef: {name: orders, namespace: shop}}");
        format!("\u{feff}{access}{reader}{}---\n", document("Stream", "orders", "")).replace('\n', "\r\n")
    };
    let first = shell.succeeds("apply -f -", &file("read")).stdout;
    assert!(first.starts_with("stream/orders created\nsubscription/audit created\naccess/checkout created"), "{first}");
    assert_eq!(printed_key(&shell.succeeds("apply -f -", &file("read")).stdout), None);
    let old = shell.project.with_token(printed_key(&first).unwrap());
    old.get("/v1/streams/orders").ok();
    let changed = shell.succeeds("apply -f -", &file("publish")).stdout;
    assert!(printed_key(&changed).is_some() && changed.contains("old key revoked"), "{changed}");
    old.get("/v1/streams/orders").refused(401, "unauthenticated");
}

#[test]
fn what_helm_renders_and_powershell_saves_is_applied() {
    let shell = Shell::new(json!({}), json!({}));
    let others = "---\n# Source: a.yaml\n---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n".repeat(2000);
    let list = "---
apiVersion: keylane.dev/v1alpha1
kind: StreamList
items:
- metadata: {name: orders, creationTimestamp: null}
  spec: &usual {limits: {maxBacklog: 1e+06, maxMessageSize: 2.097152e+06}, retention: null}
- metadata: {name: refunds}
  spec: {<<: *usual, retention: 2d}
";
    let text = format!("\u{feff}{others}{list}").replace('\n', "\r\n");
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
    run(shell.command("apply -f").arg(file.path()), "", true).says("configmap/a and 1,980 more.");
    let limits = json!({"max_backlog": 1_000_000, "max_message_size": "2Mi"});
    assert_has(shell.project.get("/v1/streams/orders").ok(), json!({"limits": limits}));
    assert_has(shell.project.get("/v1/streams/refunds").ok(), json!({"limits": limits, "retention": "2d"}));
}

#[test]
fn a_max_lease_is_applied_shown_and_lifted() {
    let shell = Shell::new(json!({}), json!({}));
    let apply = |more: &str| {
        let file = document("Subscription", "billing", &format!("{{streamRef: {{name: rides}}, {more}}}"));
        shell.succeeds("apply -f -", &file);
        shell.succeeds("stats -o json", "").lines()[0][0]["max_lease"].take()
    };
    assert_eq!(apply("maxLease: 5m"), "5m");
    assert!(shell.succeeds("stats billing", "").stdout.contains("a lease ends after 5m at most"));
    assert_eq!(apply(""), json!(null));
}

#[test]
fn a_state_retention_is_applied_and_is_a_loss_when_it_is_new_or_shorter() {
    let shell = Shell::new(json!({}), json!({}));
    let losses = |more: &str| {
        let file = document("Subscription", "billing", &format!("{{streamRef: {{name: rides}}, {more}}}"));
        shell.succeeds("apply -f - -o json", &file).lines()[0]["losses"].take()
    };
    assert_eq!(losses("stateRetention: 30d"), json!(["sets stateRetention to 30d, which drops older state"]));
    assert_eq!(
        losses("stateRetention: 7d"),
        json!(["shortens stateRetention from 30d to 7d, which drops older state"])
    );
    assert!(shell.succeeds("stats billing", "").stdout.contains(" 7d "));
    assert_eq!([losses("stateRetention: 8d"), losses("")], [json!(null), json!(null)]);
    assert_eq!(shell.project.get("/v1/subscriptions/billing").ok()["state_retention"], json!(null));
}

#[test]
fn indexed_headers_delivery_and_expiry_are_applied_and_what_they_give_up_is_named() {
    let shell = Shell::new(json!({}), json!({}));
    let apply = |stream: &str, reader: &str| {
        let reader = document("Subscription", "billing", &format!("{{streamRef: {{name: rides}}, {reader}}}"));
        shell.succeeds("apply -f -", &(document("Stream", "rides", stream) + &reader))
    };
    apply("{indexedHeaders: [order]}", "delivery: Latest, onExpired: DeadLetter").prints("sets delivery to Latest");
    assert_eq!(shell.project.get("/v1/streams/rides").ok()["indexed_headers"], json!(["order"]));
    let expected = json!({"delivery": "latest", "on_expired": "dead_letter"});
    assert_has(shell.project.get("/v1/subscriptions/billing").ok(), expected);
    apply("{}", "").prints("stops indexing the header \"order\"").prints("sets onExpired to Drop");
}

#[test]
fn a_dead_letter_stream_and_a_queues_settings_are_applied_and_shown() {
    let shell = Shell::new(json!({}), json!({}));
    let sqs = "{delay: 5s, contentBasedDeduplication: true, tags: {cost_center: shop}}";
    let spec = format!("{{streamRef: {{name: rides}}, deadLetterStream: failed, sqs: {sqs}}}");
    let file = document("Subscription", "billing", &spec) + &document("Stream", "failed", "{}");
    shell.succeeds("apply -f -", &file).prints("sets deadLetterStream to failed");
    let sqs = json!({"delay": "5s", "content_based_deduplication": true, "tags": {"cost_center": "shop"}});
    assert_has(
        shell.project.get("/v1/subscriptions/billing").ok(),
        json!({"dead_letter_stream": "failed", "sqs": sqs}),
    );
    let stats = shell.succeeds("stats billing", "");
    stats
        .prints("published to failed")
        .prints("queue billing.fifo, sends are delayed by 5s, deduplicated by content, 1 tag");
}

#[test]
fn an_access_gets_a_new_key_when_it_takes_up_sqs_or_gives_that_up() {
    let shell = Shell::new(json!({}), json!({}));
    let apply = |flags: &str, sqs: bool| {
        let access = document("Access", "checkout", &format!("{{secretName: s, consume: [billing], sqs: {sqs}}}"));
        shell.succeeds(&format!("apply -f -{flags}"), &access)
    };
    assert!(!apply("", false).stdout.contains("AWS"));
    let sqs = pasted(apply("", true).prints("old key revoked").stdout.split_once('\n').unwrap().1);
    assert_eq!(apply("", true).stdout, "access/checkout configured\n");
    sqs.ok("GetQueueUrl", json!({"QueueName": "billing.fifo"}));
    apply("", false).prints("old key revoked");
    assert_eq!(sqs.call("GetQueueUrl", json!({"QueueName": "billing.fifo"})).status, 403);

    let made = apply(" -o json", true).lines().remove(0);
    let sqs = Sqs::new(shell.project.url(), text(&made["aws_access_key_id"]), text(&made["aws_secret_access_key"]));
    sqs.ok("GetQueueUrl", json!({"QueueName": "billing.fifo"}));
}

#[test]
fn a_bad_document_names_its_field_and_nothing_is_applied() {
    let shell = Shell::new(json!({}), json!({}));
    let reader = |more: &str| document("Subscription", "audit", &format!("{{streamRef: {{name: orders}}, {more}}}"));
    for (bad, words) in [
        (reader("retry: {max_attempts: 3}"), "unknown field spec.retry.max_attempts"),
        (reader("deadLetterStream: faild"), "spec.deadLetterStream"),
        (reader("lease: 30"), "spec.lease"),
        (reader("maxLease: 99ms"), "spec.maxLease"),
        (reader("retry: {initialBackoff: 2h}"), "spec.retry.maxBackoff"),
        (document("Subscription", "audit", "{}"), "streamRef"),
        (document("Subscription", "audit", "{streamRef: {name: order}}"), "spec.streamRef"),
        (document("Stream", "orders", "{}"), "declared twice"),
        (document("Stream", "Orders", "{}"), "metadata.name"),
        (document("Topic", "a", "{}"), "kind must be"),
        (document("Access", "a", "{secretName: s}"), "could do nothing"),
        (document("Access", "a", "{groups: [on-call], manage: true, sqs: true}"), "spec.sqs goes with secretName"),
        (document("Stream", "a", "{limits: {maxBacklog: 1.5}}"), "spec.limits.maxBacklog"),
        (reader("filter: {keyPrefix: 123e456}"), "put quotes around it"),
        ("---\nPulled: chart".into(), r#"the fields "Pulled""#),
        ("---\nkind: [".into(), "not valid YAML"),
    ] {
        shell.fails("apply -f -", &(document("Stream", "orders", "{}") + &bad)).says(words);
        shell.project.get("/v1/streams/orders").refused(404, "not_found");
    }
}

#[test]
fn a_filter_in_a_file_and_a_line_of_a_file_may_have_any_keys() {
    let (shell, name) = (Shell::new(json!({}), json!({})), keylane_model::json::RAW_VALUE);
    let spec = format!("{{streamRef: {{name: rides}}, filter: {{headers: {{'{name}': x}}}}}}");
    shell.succeeds("apply -f -", &document("Subscription", "audit", &spec));
    assert!(shell.project.get("/v1/subscriptions/audit").text().contains(&json!({name: "x"}).to_string()));

    let line = json!({"id": "a", "within": {name: "x"}}).to_string();
    shell.succeeds("publish rides --file - --key-field id", &line);
    assert!(shell.project.get(&shell.stream.path("/messages")).text().contains(&line));
}

#[test]
fn an_access_that_changes_from_groups_to_a_key_loses_its_grant() {
    let shell = Shell::new(json!({}), json!({}));
    shell.succeeds("apply -f -", &document("Access", "checkout", "{groups: [ops], manage: true}"));
    let for_key = document("Access", "checkout", "{observe: ['*']}");
    let foreseen = shell.succeeds("apply -f - --dry-run", &for_key).stdout;
    assert_eq!(foreseen, "access/checkout configured, and its group grant deleted (dry run)\n");
    assert_eq!(shell.project.list("/v1/group-grants").len(), 1);
    let changed = shell.succeeds("apply -f -", &for_key).stdout;
    assert!(printed_key(&changed).is_some() && changed.contains("group grant deleted"), "{changed}");
    assert!(shell.project.list("/v1/group-grants").is_empty());
    assert_eq!(shell.succeeds("apply -f -", &for_key).stdout, "access/checkout configured\n");
}

#[test]
fn a_refused_apply_has_not_shortened_a_retention() {
    let shell = Shell::new(json!({"retention": "30d"}), json!({}));
    let streams = document("Stream", "rides", "{retention: 1s}") + &document("Stream", "orders", "{}");
    let moved = streams.clone() + &document("Subscription", "billing", "{streamRef: {name: orders}}");
    for command in ["apply -f -", "apply -f - --dry-run"] {
        shell.fails(command, &moved).says("it reads the stream rides, and that cannot change");
    }
    shell.project.get("/v1/streams/orders").refused(404, "not_found");
    for name in ["billing", "audit"] {
        let foreign = document("Subscription", name, "{streamRef: {name: rides, namespace: elsewhere}}");
        shell.fails("apply -f -", &(streams.clone() + &foreign)).says(name);
    }
    assert_eq!(shell.project.get("/v1/streams/rides").ok()["retention"], "30d");
}

#[test]
fn a_shorter_retention_and_a_removed_reader_are_named_and_a_dry_run_saves_nothing() {
    let shell = Shell::new(json!({"retention": "30d", "allowed_projects": ["analytics"]}), json!({}));
    let file = document("Stream", "rides", "{}") + &document("Stream", "orders", "{}");
    let losses = "  This shortens retention from 30d to 7d, which drops older messages.
  This removes the reader analytics, which then gets no new messages.\n";
    assert_eq!(
        shell.succeeds("apply -f - --dry-run", &file).stdout,
        format!("stream/orders created (dry run)\nstream/rides configured (dry run)\n{losses}")
    );
    assert_eq!(shell.project.get("/v1/streams/rides").ok()["retention"], "30d");
    shell.project.get("/v1/streams/orders").refused(404, "not_found");
    let applied = shell.succeeds("apply -f -", &file).stdout;
    assert_eq!(applied, format!("stream/orders created\nstream/rides configured\n{losses}"));
    assert_eq!(shell.project.get("/v1/streams/rides").ok()["retention"], "7d");
}

#[test]
fn a_misspelt_api_version_is_refused_and_another_products_stream_is_left_out() {
    let shell = Shell::new(json!({}), json!({}));
    let file = |version: &str| {
        document("Stream", "orders", "{}") + &document("Stream", "a", "{}").replace("keylane.dev/v1alpha1", version)
    };
    for version in ["keylane.io/v1alpha1", "Keylane.dev/v1alpha1", "keylnae.dev/v1alpha1", "v1alpha1"] {
        shell.fails("apply -f -", &file(version)).says("apiVersion must be keylane.dev/v1alpha1");
    }
    shell.succeeds("apply -f -", &file("jetstream.nats.io/v1beta2")).says("only a cluster has them: stream/a.");
}
