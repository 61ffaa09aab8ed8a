//! The Broker controller: it finds the database, runs the pods, and says whether they serve.

mod admission;
mod approval;
mod evaluation;
mod health;
mod network;
mod pods;
mod protection;
mod secrets;
pub mod sqs_keys;

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::{
    apps::v1::Deployment, core::v1::Service, networking::v1::NetworkPolicy, policy::v1::PodDisruptionBudget,
};
use keylane_crds::{Broker, BrokerDetails, BrokerSpec, SecretKeyRef, Stream};
use kube::{core::Selector, runtime::events::EventType};

use self::{
    approval::Approved,
    pods::{Component, Pods},
    secrets::Secrets,
};
use crate::{
    children::{Children, digest, disabled},
    context::Context,
    controller::RECHECK,
    database::Credentials,
    object::Object,
    outcome::{Failure, NotReady, Reason, Stop},
    quotas,
    status::{self, Findings},
    workload::{self, health::Trouble, manifest, rollout, settings},
};

/// On every pod of a Broker, and on what runs it.
pub const BROKER_LABEL: &str = "keylane.dev/broker";

pub fn allowed_namespaces(spec: &BrokerSpec) -> Result<Option<Selector>, NotReady> {
    let selector = spec.allowed_namespaces.clone().map(Selector::try_from).transpose();
    selector.map_err(|error| Reason::InvalidSpec.because(format!("spec.allowedNamespaces: {error}")))
}

pub async fn reconcile(broker: Arc<Object<Broker>>, cx: Arc<Context>) -> Result<Duration, Failure> {
    let (children, mut details) = (Children { cx: &cx, owner: &broker }, broker.status.details.clone());
    let protected = protection::keep(&children).await;
    if protected == Ok(true) {
        return Ok(RECHECK);
    }
    let connected = connect(&cx, &broker, &mut details).await;
    cx.wake_tenants(&broker.binding());
    if broker.is_being_deleted() {
        return Ok(RECHECK);
    }
    let outcome = run_pods(&cx, &broker, connected, &mut details).await;
    let outcome = match cx.databases.get(&broker.binding()) {
        Ok(database) => outcome.and(quotas::keep_all(&cx, &broker, &database).await),
        Err(_) => outcome,
    };
    let troubles = health::examine(&cx, &broker).await;
    let outcome = outcome.map_err(|stop| explain(stop, troubles.as_deref().unwrap_or_default()));
    let outcome = protection::check(&broker).map_err(Stop::from).and(protected).and(outcome);
    let checks =
        troubles.as_deref().map(workload::health::check).into_iter().chain([admission::check(&cx, &broker)]).collect();
    status::record(&cx, &broker, outcome, Findings { details, counts_current: None, checks }).await
}

/// Puts what the pods say in place of what is only a consequence of that.
fn explain(stop: Stop, troubles: &[Trouble]) -> Stop {
    let is_database = |trouble: &Trouble| trouble.component == Component::MongoDb.as_str();
    let is_cause = |trouble: &&Trouble| match &stop {
        Stop::NotReady(NotReady { reason: Reason::MongoDBUnreachable, .. }) | Stop::Undecided => is_database(trouble),
        Stop::NotReady(NotReady { reason: Reason::PodsNotReady | Reason::RolloutStuck, .. }) => !is_database(trouble),
        _ => false,
    };
    let cause = troubles.iter().filter(is_cause).find_map(|trouble| Some(trouble.blocks?.because(&trouble.message)));
    cause.map_or(stop, Stop::from)
}

/// The database that the pods are to use, and why that is not the one in the spec, if it is not.
struct Connected {
    approved: Option<Approved>,
    outcome: Result<(), Stop>,
}

/// Points the operator at the approved database. The first that a Broker reaches needs no approval.
async fn connect(cx: &Arc<Context>, broker: &Object<Broker>, details: &mut BrokerDetails) -> Result<Connected, Stop> {
    let (children, binding) = (Children { cx, owner: broker }, broker.binding());
    let (mut approved, wanted) = (approval::read(&children).await?, wanted_credentials(&children).await);
    let known = approved.as_ref().map(|approved| approved.identity.clone()).or(details.database.clone());
    let outcome = match (&wanted, &known) {
        (Ok(wanted), Some(known)) if approved.as_ref().is_none_or(|it| it.credentials != *wanted) => {
            approval::examine(&children, known, wanted).await.map(|newer| approved = Some(newer))
        }
        (wanted, _) => wanted.clone().map(drop),
    };
    let credentials =
        approved.as_ref().map(|approved| &approved.credentials).or(wanted.as_ref().ok().filter(|_| known.is_none()));
    match (credentials, &outcome) {
        (Some(credentials), _) => cx.databases.point(cx, &binding, Ok(credentials)),
        (None, Err(Stop::NotReady(not_ready))) => cx.databases.point(cx, &binding, Err(not_ready.clone())),
        (None, _) => {}
    }
    if let (Some(credentials), Ok(database)) = (credentials.cloned(), cx.databases.get(&binding)) {
        let identity = database.snapshot.identity.clone();
        if let Some(former) = approved.as_ref().filter(|former| former.identity != identity) {
            let note = format!(
                "The same URI now leads to database {identity}. Database {} was dropped or replaced.",
                former.identity
            );
            cx.announce(broker, EventType::Warning, "DatabaseReplaced", &note).await;
        }
        let had_messages =
            |it: &Arc<Object<Stream>>| it.may_use(&binding) && it.status.details.facts.messages > Some(0);
        if known.is_none() && database.snapshot.streams.is_empty() && cx.streams.all().iter().any(had_messages) {
            let note = format!(
                "It starts on database {identity}, which is empty, though its Streams had messages. Check the URI."
            );
            cx.announce(broker, EventType::Warning, "DatabaseEmpty", &note).await;
        }
        approved = Some(Approved { credentials, identity });
    }
    if let (Some(approved), Ok(spec), false) = (&approved, broker.spec(), broker.is_being_deleted()) {
        let pods = Pods { broker: broker.own_name(), spec, options: &cx.options };
        approval::keep(&children, approved, pods.shared_metadata()).await?;
        details.database = Some(approved.identity.clone());
    }
    Ok(Connected { approved, outcome })
}

/// An evaluation database is started here too.
async fn wanted_credentials(children: &Children<'_, Broker>) -> Result<Credentials, Stop> {
    let Children { cx, owner: broker } = *children;
    let (spec, secrets) = (broker.spec()?, Secrets { cx, broker });
    settings::check("pod", spec.pod.as_ref())?;
    let generated = || SecretKeyRef { name: Component::MongoDb.name(broker.own_name()), key: Credentials::URI.into() };
    let source = spec.mongodb.uri_secret_ref.clone().unwrap_or_else(generated);
    let uri = match spec.mongodb.evaluation.as_ref().filter(|_| !broker.is_being_deleted()) {
        Some(evaluation) => {
            settings::check("mongodb.evaluation.pod", evaluation.pod.as_ref())?;
            evaluation::keep(children, evaluation, &source).await?
        }
        None => secrets.uri(&source).await?,
    };
    let certificates = match &spec.mongodb.tls_secret_ref {
        Some(secret) => secrets.mongodb_certificates(&secret.name).await?,
        None => Vec::new(),
    };
    Ok(Credentials(certificates.into_iter().chain([(Credentials::URI.into(), uri)]).collect()))
}

fn admin_token(broker: &str) -> SecretKeyRef {
    SecretKeyRef { name: format!("{broker}-admin"), key: "token".into() }
}

async fn run_pods(
    cx: &Context,
    broker: &Object<Broker>,
    connected: Result<Connected, Stop>,
    details: &mut BrokerDetails,
) -> Result<(), Stop> {
    let (name, spec, children) = (broker.own_name(), broker.spec()?, Children { cx, owner: broker });
    for (field, settings) in [("pod", &spec.pod), ("brokerPod", &spec.broker_pod), ("workerPod", &spec.worker_pod)] {
        settings::check(field, settings.as_ref())?;
    }
    let pods = Pods { broker: name, spec, options: &cx.options };
    details.ca_certificate = match &spec.tls {
        Some(tls) => Secrets { cx, broker }.api_authorities(&tls.secret_name).await?,
        None => None,
    };
    let read_at_start = keep_surroundings(&children, &pods).await?;
    details.url = Some(pods.url(broker.own_namespace()));
    let master_keys = sqs_keys::approve(&children, &pods).await?;

    // Pods are started, and restarted, only with credentials that work. The admin token keeps the digest from giving
    // away a weak password.
    let (Connected { approved, outcome }, database) = (connected?, cx.databases.get(&broker.binding()));
    let proven = |component: Component| {
        let Approved { credentials, .. } = approved.as_ref().filter(|_| database.is_ok())?;
        let own = (component == Component::Broker).then_some(&master_keys);
        Some(digest(&Vec::from_iter(read_at_start.iter().chain(credentials.0.values()).chain(own).map(String::as_str))))
    };
    let keep = async |component: Component| {
        let describe = |live: Option<&Deployment>| {
            let Approved { credentials, .. } = approved.as_ref()?;
            let proven = proven(component);
            Some(pods.deployment(
                component,
                credentials,
                proven.as_deref().or_else(|| live.and_then(manifest::credentials_of))?,
            ))
        };
        children.keep(&component.name(name), describe).await
    };
    let brokers = keep(Component::Broker).await?;
    let status = brokers.as_ref().and_then(|brokers| brokers.status.clone()).unwrap_or_default();
    details.replicas = status.replicas.or(Some(0));
    details.available_replicas = status.available_replicas.or(Some(0));
    details.selector = Some(Selector::from_iter(Component::Broker.labels(name)).to_string());
    let workers = keep(Component::Worker).await?;
    if let Some(started) = brokers.as_ref().zip(proven(Component::Broker).as_deref()) {
        sqs_keys::release(&children, &pods, &master_keys, started).await?;
    }

    allowed_namespaces(spec)?;
    outcome?;
    database?;
    if approved.is_none() {
        return Err(Stop::Undecided);
    }
    if spec.replicas == 0 {
        return Err(Reason::ScaledToZero.because("spec.replicas is 0, so nothing is served. Raise it.").into());
    }
    if broker.is_disabled() && !broker.was_in_force() {
        return Err(disabled("This generation may not be in force"));
    }
    rollout::check(&Component::Broker.name(name), brokers.as_ref())?;
    rollout::check(&Component::Worker.name(name), workers.as_ref())
}

/// Keeps all but the Deployments. Answers with the secrets, beside the database's, that a pod reads as it starts.
async fn keep_surroundings(children: &Children<'_, Broker>, pods: &Pods<'_>) -> Result<Vec<String>, Stop> {
    let (secrets, name, spec) = (Secrets { cx: children.cx, broker: children.owner }, pods.broker, pods.spec);
    let mut read_at_start = Vec::new();
    if let Some(source) = spec.oidc.as_ref().and_then(|oidc| oidc.client_secret_ref.as_ref()) {
        read_at_start.push(secrets.client_secret(source).await?);
    }
    if let Some(secret) = spec.oidc.as_ref().and_then(|oidc| oidc.ca_secret_ref.as_ref()) {
        read_at_start.push(secrets.provider_authorities(&secret.name).await?);
    }
    let (token, metadata) = (admin_token(name), pods.shared_metadata());
    read_at_start.push(children.keep_generated(&token.name, &token.key, metadata, |token| token).await?);
    children.keep::<Service>(name, |_| Some(pods.service())).await?;
    children.keep::<Service>(&network::peers_name(name), |_| Some(pods.peers())).await?;
    children.keep::<PodDisruptionBudget>(name, |_| Some(pods.disruption_budget())).await?;
    match &spec.network_policy {
        Some(policy) => drop(children.keep::<NetworkPolicy>(name, |_| Some(pods.network_policy(policy))).await?),
        None => children.remove::<NetworkPolicy>(name).await?,
    }
    Ok(read_at_start)
}
