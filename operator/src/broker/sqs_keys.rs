//! The master keys of AWS credentials, and when Accesses may use a new one.
//!
//! Brokers read the operator's own copy, so an edit that is no key stops no pod. The copy also has the keys as they
//! were when every broker last had them. Accesses go by those, so that none gets credentials ahead of the brokers.

use k8s_openapi::{
    ByteString,
    api::{apps::v1::Deployment, core::v1::Secret},
};
use keylane_crds::{Binding, Broker, SecretKeyRef};
use keylane_model::sqs::SqsKeys;
use serde_json::{Value, json};

use super::{pods::Pods, secrets::Secrets};
use crate::{
    children::{Children, secret_text},
    context::Context,
    outcome::{NotReady, Reason, Stop},
    workload::rollout,
};

/// In the copy.
const ROLLED_OUT: &str = "rolled-out";

pub fn generated(broker: &str) -> SecretKeyRef {
    SecretKeyRef { name: format!("{broker}-sqs-key"), key: "key".into() }
}

/// What broker pods read.
pub fn approved(broker: &str) -> SecretKeyRef {
    SecretKeyRef { name: format!("{broker}-approved-sqs-key"), key: "key".into() }
}

fn supplied(pods: &Pods) -> Option<SecretKeyRef> {
    let named = pods.spec.sqs.as_ref().and_then(|sqs| sqs.key_secret_ref.clone());
    let default = || Some(SecretKeyRef { name: pods.options.sqs_key_secret_name.clone()?, ..generated(pods.broker) });
    named.map(|named| SecretKeyRef { name: named.name, key: named.key }).or_else(default)
}

fn check(keys: &str, SecretKeyRef { name, key }: &SecretKeyRef) -> Result<(), NotReady> {
    keys.parse::<SqsKeys>().map(drop).map_err(|reason| {
        Reason::InvalidSpec
            .because(format!("Secret {name} cannot be used, so the pods stay as they are. Under `{key}`, {reason}."))
    })
}

/// Gives the copy the keys that brokers are to start with, and answers with them.
pub async fn approve(children: &Children<'_, Broker>, pods: &Pods<'_>) -> Result<String, Stop> {
    // Its pods are left as they are, and may be from before there was a key.
    if children.owner.is_disabled() {
        return Ok(String::new());
    }
    let (keys, source) = match supplied(pods) {
        Some(source) => (Secrets { cx: children.cx, broker: children.owner }.sqs_keys(&source).await?, source),
        None => {
            let source = generated(pods.broker);
            (children.keep_generated(&source.name, &source.key, pods.shared_metadata(), |key| key).await?, source)
        }
    };
    check(&keys, &source)?;
    let describe = |live: Option<&Secret>| Some(copy(pods, &keys, live.and_then(|it| secret_text(it, ROLLED_OUT))));
    let kept = children.keep(&approved(pods.broker).name, describe).await?;
    remember(children, kept.as_ref());
    Ok(keys)
}

/// Lets Accesses use `keys`, if all brokers have started with `credentials`, which is a digest that covers them.
pub async fn release(
    children: &Children<'_, Broker>,
    pods: &Pods<'_>,
    keys: &str,
    (brokers, credentials): (&Deployment, &str),
) -> Result<(), Stop> {
    let is_released = children.cx.written.sqs_keys.get(children.owner.id()).flatten().as_deref() == Some(keys);
    if !is_released && !children.owner.is_disabled() && rollout::all_started_with(brokers, credentials) {
        let kept = children.keep(&approved(pods.broker).name, |_| Some(copy(pods, keys, Some(keys.into())))).await?;
        remember(children, kept.as_ref());
        children.cx.accesses.wake(|access| access.may_use(&children.owner.binding()));
    }
    Ok(())
}

/// The keys that every broker has, as text. `None` until that has once been so.
pub async fn rolled_out(cx: &Context, binding: &Binding) -> Result<Option<String>, Stop> {
    let broker = cx.brokers.get(&binding.namespace, &binding.name).ok_or(Stop::Undecided)?;
    if let Some(keys) = cx.written.sqs_keys.get(broker.id()) {
        return Ok(keys);
    }
    let kept = Children { cx, owner: &broker }.find::<Secret>(&approved(&binding.name).name).await?;
    Ok(kept.and_then(|kept| secret_text(&kept, ROLLED_OUT)))
}

fn remember(children: &Children<'_, Broker>, kept: Option<&Secret>) {
    children.cx.written.sqs_keys.set(children.owner.id(), kept.and_then(|kept| secret_text(kept, ROLLED_OUT)));
}

fn copy(pods: &Pods, keys: &str, rolled_out: Option<String>) -> Value {
    let (key, rolled_out) = (approved(pods.broker).key, rolled_out.map(|keys| ByteString(keys.into())));
    json!({"metadata": pods.shared_metadata(), "data": {key: ByteString(keys.into()), ROLLED_OUT: rolled_out}})
}

#[cfg(test)]
mod tests {
    use keylane_crds::BrokerSpec;

    use super::*;
    use crate::{Options, broker::pods::Component, database::Credentials};

    fn with_pods<T>(sqs: Value, default: Option<&str>, look: impl FnOnce(&Pods) -> T) -> T {
        let spec: BrokerSpec = serde_json::from_value(json!({"mongodb": {"evaluation": {}}, "sqs": sqs})).unwrap();
        let options = Options {
            image: "keylane:test".into(),
            mongodb_image: "mongo:test".into(),
            sqs_key_secret_name: default.map(Into::into),
            namespaces: Vec::new(),
            cluster_domain: "cluster.local".into(),
            lease_name: "operator".into(),
            pod_name: None,
        };
        look(&Pods { broker: "main", spec: &spec, options: &options })
    }

    #[test]
    fn a_brokers_own_secret_goes_before_the_operators_default() {
        let source = |sqs: Value, default: Option<&str>| json!(with_pods(sqs, default, supplied));
        assert_eq!(source(json!({}), None), Value::Null);
        assert_eq!(source(Value::Null, Some("all")), json!({"name": "all", "key": "key"}));
        let own = json!({"name": "own", "key": "keys"});
        assert_eq!(source(json!({"keySecretRef": own}), Some("all")), own);
    }

    #[test]
    fn only_brokers_get_the_key_and_only_as_a_variable_which_an_older_image_ignores() {
        let container = |component: Component| {
            let deployment = |pods: &Pods| pods.deployment(component, &Credentials(Default::default()), "digest");
            let sqs = json!({"keySecretRef": {"name": "own"}, "account": "123456789012"});
            with_pods(sqs, None, deployment)["spec"]["template"]["spec"]["containers"][0].clone()
        };
        let broker = container(Component::Broker);
        let key = json!({"secretKeyRef": {"name": "main-approved-sqs-key", "key": "key"}});
        let variables = broker["env"].as_array().unwrap();
        assert!(variables.contains(&json!({"name": "KEYLANE_SQS_KEY", "valueFrom": key})));
        assert!(variables.contains(&json!({"name": "KEYLANE_SQS_ACCOUNT", "value": "123456789012"})));
        assert_eq!(broker["args"], json!(["broker"]));
        assert!(!container(Component::Worker).to_string().contains("SQS"));
    }

    #[test]
    fn a_key_that_brokers_would_refuse_is_named_by_its_place_and_not_quoted() {
        let long = "a".repeat(32);
        assert_eq!(check(&format!("{long},{long}\n"), &generated("main")), Ok(()));
        let NotReady { message, .. } = check(&format!("{long},hunter2"), &generated("main")).unwrap_err();
        assert!(message.contains("Secret main-sqs-key") && message.contains("32 characters"), "{message}");
        assert!(!message.contains("hunter2") && !message.contains(&long), "{message}");
    }
}
