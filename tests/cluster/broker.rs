//! A Broker and what it owns.

use keylane_tests::{SQS_KEY, Sqs, assert_has, eventually, text};
use serde_json::{Value, json};

use crate::fixtures::{Mongod, Namespace, Orders, Shared, declarations, resource, run, until};

const CHILDREN: &str = "deployments,statefulsets,services,poddisruptionbudgets,secrets";

fn evaluation_broker() -> Value {
    resource("Broker", "own", json!({"mongodb": {"evaluation": {"storage": "1Gi"}}, "replicas": 1, "workers": 0}))
}

/// Declares the queue `mail.fifo`, whose dead letters go to `failed.fifo`, and gives the Access AWS credentials.
fn declare_queues(shop: &Namespace) -> Sqs {
    let stream = |name: &str| resource("Stream", name, json!({"brokerRef": {"name": "own"}}));
    let mail = json!({
        "streamRef": {"name": "mail"}, "retry": {"maxAttempts": 1}, "deadLetterStream": "failed",
        "sqs": {"wait": "5s", "maxMessageSize": "2Ki", "contentBasedDeduplication": true, "tags": {"team": "shop"}},
    });
    shop.apply(&[stream("mail"), resource("Subscription", "mail", mail)]);
    shop.patch("klaccess/app", json!({"spec": {"sqs": true}}));
    assert!(shop.warns("klsub/mail", "ResolvedRefs", "StreamNotFound").contains("spec.deadLetterStream"));
    shop.apply(&[stream("failed"), resource("Subscription", "failed", json!({"streamRef": {"name": "failed"}}))]);
    shop.ready("klsub/mail klsub/failed klaccess/app");
    shop.sqs("app")
}

#[track_caller]
fn queue_url(sqs: &Sqs, queue: &str) -> Value {
    sqs.ok("GetQueueUrl", json!({"QueueName": queue}))["QueueUrl"].clone()
}

#[track_caller]
fn receive(sqs: &Sqs, queue: &str) -> Value {
    let request = json!({"QueueUrl": queue_url(sqs, queue), "WaitTimeSeconds": 1});
    until("a message arrives", || sqs.ok("ReceiveMessage", request.clone())["Messages"][0].clone(), Value::is_object)
}

#[test]
fn a_deleted_broker_takes_its_children_and_keeps_its_volume_and_with_its_key_its_aws_credentials() {
    let (_turn, shop) = (Shared::turn(), Namespace::fresh());
    shop.apply(&[evaluation_broker()]);
    let orders = Orders::declare(&shop, Some("own"));
    orders.publish(5);
    let uri = shop.secret("own-mongodb", "uri");
    let (old, generated) = (declare_queues(&shop), shop.secret("own-sqs-key", "key"));
    let url = queue_url(&old, "mail.fifo");
    let attributes = old.ok("GetQueueAttributes", json!({"QueueUrl": url, "AttributeNames": ["All"]}));
    assert_has(
        attributes["Attributes"].clone(),
        json!({"ReceiveMessageWaitTimeSeconds": "5", "MaximumMessageSize": "2048"}),
    );
    assert_eq!(old.ok("ListQueueTags", json!({"QueueUrl": url}))["Tags"], json!({"team": "shop"}));
    old.ok("SendMessage", json!({"QueueUrl": url, "MessageGroupId": "ada", "MessageBody": "welcome"}));

    shop.delete("klbroker/own --cascade=foreground");
    shop.not_ready("klstream/orders", "BrokerNotFound");
    assert_eq!(shop.kubectl(&format!("get {CHILDREN},pods --output=name")), "secret/app\n");

    let mut restored = evaluation_broker();
    restored["spec"]["sqs"] = json!({"keySecretRef": {"name": "master"}, "account": "123456789012"});
    shop.set_secret("master", "key", &format!("{SQS_KEY},{generated}"));
    shop.apply(&[restored]);
    let orders = Orders::declare(&shop, Some("own"));
    assert!(shop.secret("own-mongodb", "uri") != uri, "the password was to be a new one");
    assert_eq!(orders.ack(5).len(), 5);

    shop.event("app", "Reissued", "Restart its pods");
    let (old, new) = (old.at(&orders.client), shop.sqs("app"));
    assert_ne!(new.access_key_id, old.access_key_id);
    let (url, message) = (queue_url(&new, "mail.fifo"), receive(&old, "mail.fifo"));
    assert!(text(&url).ends_with("/123456789012/mail.fifo") && message["Body"] == "welcome", "{url} {message}");
    let give_up = json!({"QueueUrl": url, "ReceiptHandle": message["ReceiptHandle"], "VisibilityTimeout": 0});
    old.ok("ChangeMessageVisibility", give_up);
    assert_eq!(receive(&new, "failed.fifo")["Body"], "welcome");

    shop.patch("klaccess/app", json!({"spec": {"sqs": null}}));
    shop.ready("klaccess/app");
    let data = shop.get("secret/app")["data"].clone();
    assert_eq!(Vec::from_iter(data.as_object().unwrap().keys()), ["KEYLANE_API_KEY", "KEYLANE_URL"]);
    let visible = shop.kubectl("get keylane,deployments,events --output=yaml")
        + &run("kubectl logs --namespace=keylane-system deployment/keylane-operator");
    assert!(![SQS_KEY, &generated, &old.secret, &new.secret].iter().any(|it| visible.contains(it)), "a secret leaked");
}

#[test]
fn children_follow_the_spec_carry_no_tracking_marks_and_are_repaired() {
    let (_turn, shop, mongod) = (Shared::turn(), Namespace::fresh(), Mongod::replica_set());
    shop.set_secret("mongodb", "uri", &mongod.uri(""));
    let spec = json!({
        "mongodb": {"uriSecretRef": {"name": "mongodb"}}, "replicas": 1, "workers": 0,
        "resources": {"requests": {"cpu": "10m"}, "limits": {"cpu": 2, "memory": "1024Mi"}},
        "podMetadata": {"labels": {"team": "payments", "keylane.dev/broker": "other"}},
        "scheduling": {"tolerations": [{"key": "dedicated", "operator": "Exists"}]},
    });
    let [_, _, access] = declarations(Some("own"));
    let mut parents = [resource("Broker", "own", spec), access];
    for parent in &mut parents {
        parent["metadata"]["labels"] = json!({"app.kubernetes.io/instance": "tracked"});
        parent["metadata"]["annotations"] = json!({"argocd.argoproj.io/tracking-id": "tracked"});
    }
    shop.apply(&parents);
    shop.ready("klbroker/own klaccess/app");
    let children = shop.list(&format!("{CHILDREN} --selector=app.kubernetes.io/managed-by=keylane-operator"));
    assert_eq!(children.len(), 10);
    for child in &children {
        assert_eq!(child["metadata"]["ownerReferences"][0]["controller"], true);
        assert!(!child["metadata"].to_string().contains("tracked"), "{}", child["metadata"]);
    }
    let pod = &shop.list("pods --selector=team=payments,keylane.dev/broker=own")[0]["spec"];
    assert_eq!(pod["containers"][0]["resources"]["limits"], json!({"cpu": "2", "memory": "1Gi"}));
    assert_eq!(pod["tolerations"][0]["key"], "dedicated");
    assert_eq!(pod["topologySpreadConstraints"][0]["labelSelector"]["matchLabels"]["keylane.dev/broker"], "own");

    shop.delete("service/own poddisruptionbudget/own secret/own-admin");
    for what in ["Service own", "PodDisruptionBudget own"] {
        shop.event("own", "DriftRepaired", what);
    }
    assert_eq!(shop.get("service/own")["spec"]["ports"][0]["appProtocol"], "http");
    shop.until("deployment/own", "is rolled for the new token", |found| found["metadata"]["generation"] == 2);
    shop.kubectl("scale deployment/own --replicas=0");
    shop.event("own", "DriftRepaired", "Deployment own");
    let admin = shop.admin("own", &shop.name);
    eventually("the new token works", || {
        admin.try_call("GET", "/v1/projects", "").is_ok_and(|reply| reply.status == 200)
    });
}

#[test]
fn an_object_of_the_same_name_is_left_alone_and_reported() {
    let (_turn, shop) = (Shared::turn(), Namespace::fresh());
    shop.kubectl("create service clusterip own --tcp=80");
    let before = shop.get("service/own");
    shop.apply(&[resource("Broker", "own", json!({"mongodb": {"uriSecretRef": {"name": "mongodb"}}}))]);
    assert!(shop.not_ready("klbroker/own", "NameTaken").contains("Service own"));
    assert_eq!(shop.get("service/own"), before);

    shop.delete("service/own");
    assert!(shop.not_ready("klbroker/own", "SecretNotFound").contains("/mongodb with the URI"));
    shop.event("own", "SecretNotFound", "Create it");
    shop.set_secret("mongodb", "url", "hunter2");
    let message = shop.not_ready("klbroker/own", "SecretKeyNotFound");
    assert!(message.contains("has no key uri, only url") && !message.contains("hunter2"), "{message}");
}

#[test]
fn a_namespace_uses_a_broker_only_while_it_is_admitted() {
    let (_turn, platform, shop) = (Shared::turn(), Namespace::fresh(), Namespace::fresh());
    let mongod = Mongod::replica_set();
    mongod.apply_broker(&platform, "");
    let [mut stream, _, mut access] = declarations(None);
    access["spec"]["brokerRef"] = json!({"name": "own", "namespace": platform.name});
    shop.apply(&[access.clone()]);
    shop.not_ready("klaccess/app", "NamespaceNotAllowed");

    run(&format!("kubectl label namespace {} customer-of={}", shop.name, platform.name));
    let selector = json!({"matchLabels": {"customer-of": platform.name}});
    platform.patch("klbroker/own", json!({"spec": {"allowedNamespaces": selector}}));
    shop.ready("klaccess/app");
    shop.apply(&[stream.clone()]);
    let message = shop.not_ready("klstream/orders", "AmbiguousBroker");
    assert!(message.contains(&format!("keylane-system/main, {}/own", platform.name)), "{message}");
    stream["spec"] = json!({"brokerRef": access["spec"]["brokerRef"]});
    shop.apply(&[stream]);
    shop.ready("klstream/orders");
    let orders = Orders { client: shop.client("app") };
    orders.try_publish().expect(201);

    run(&format!("kubectl label namespace {} customer-of-", shop.name));
    eventually("the key is revoked", || orders.client.get("/v1/streams/orders").status == 401);
    shop.not_ready("klstream/orders", "NamespaceNotAllowed");
    let warning = platform.warns("klbroker/own", "NamespacesAdmitted", "NamespacesShutOut");
    assert!(warning.contains(&format!("1 namespace in use, with 2 resources: {}.", shop.name)), "{warning}");
    platform.event("own", "NamespacesShutOut", "1 namespace");
    shop.shows("klstream/orders", json!({"broker": access["spec"]["brokerRef"]}));
}
