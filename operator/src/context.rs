//! What every reconcile can reach.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::Namespace;
use keylane_crds::{Access, Binding, Broker, Push, Relay, Stream, Subscription};
use keylane_store::catalog::{ApiKeyRecord, StreamRecord, SubscriptionRecord, TokenIssuer};
use kube::{
    Client, Resource, ResourceExt,
    api::{Patch, PatchParams},
    core::PartialObjectMeta,
    runtime::{
        events::{Event, EventType, Recorder, Reporter},
        reflector::{ObjectRef, Store},
    },
};
use serde_json::json;

use crate::{
    Options,
    bridge::Reports,
    cache::Cache,
    children::Applied,
    controller::RECHECK,
    database::{Databases, Snapshot},
    object::{Kind, Object},
    outcome::Failure,
    recent::Recent,
    status::WRITE_INTERVAL,
};

/// The operator's name as a field manager, in Events and in labels.
pub const OPERATOR: &str = "keylane-operator";
const EVENT_NOTE_BYTES: usize = 1024;

pub struct Context {
    pub client: Client,
    pub options: Options,
    pub brokers: Cache<Broker>,
    pub streams: Cache<Stream>,
    pub subscriptions: Cache<Subscription>,
    pub accesses: Cache<Access>,
    /// These two stay empty while their definitions are not installed.
    pub relays: Cache<Relay>,
    pub pushes: Cache<Push>,
    pub namespaces: Store<PartialObjectMeta<Namespace>>,
    pub databases: Databases,
    pub reports: Reports,
    pub written: Written,
    pub started_at: Instant,
}

/// What the operator last wrote, by the resource's uid. It saves calls, and losing it does no harm.
pub struct Written {
    pub statuses: Recent<Instant>,
    /// The `resourceVersion` that a write replaced.
    pub replaced: Recent<Option<String>>,
    /// When a resource began to wait for its first status.
    pub first_seen: Recent<Instant>,
    /// The Broker that a generation was given, until the status has it.
    pub choices: Recent<(Option<i64>, Binding)>,
    /// Those that have been told that they adopted data.
    pub adopted: Recent<()>,
    pub children: Recent<Applied>,
    pub streams: Recent<StreamRecord>,
    pub subscriptions: Recent<SubscriptionRecord>,
    /// With a digest of the rotate annotation and the SQS keys that it was written for.
    pub keys: Recent<(ApiKeyRecord, String)>,
    /// Those that all of a Broker's pods have.
    pub sqs_keys: Recent<Option<String>>,
    pub issuer: Recent<TokenIssuer>,
}

impl Default for Written {
    fn default() -> Self {
        let long = Duration::from_mins(10);
        Self {
            statuses: Recent::lasting(WRITE_INTERVAL),
            replaced: Recent::lasting(RECHECK),
            first_seen: Recent::lasting(long),
            choices: Recent::lasting(long),
            adopted: Recent::lasting(long),
            children: Recent::lasting(long),
            streams: Recent::lasting(long),
            subscriptions: Recent::lasting(long),
            // Secrets are not watched, so this is how long a deleted or edited one goes unnoticed.
            keys: Recent::lasting(Duration::from_secs(20)),
            sqs_keys: Recent::lasting(long),
            issuer: Recent::lasting(Duration::from_secs(20)),
        }
    }
}

/// For a patch that the operator made from its own types, so the API server need not look for unknown fields.
pub fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(OPERATOR.into()), ..PatchParams::default() }.validation_ignore()
}

impl Context {
    pub fn note_write<K: Kind>(&self, before: &Object<K>, after: &Object<K>) {
        if after.metadata.resource_version != before.metadata.resource_version {
            self.written.replaced.set(before.id(), before.metadata.resource_version.clone());
        }
    }

    /// Whether the cache has yet to see the operator's last write, so that another would only be refused.
    pub fn is_behind<K: Kind>(&self, object: &Object<K>) -> bool {
        self.written.replaced.get(object.id()).is_some_and(|replaced| replaced == object.metadata.resource_version)
    }

    /// Answers `false` if the cache is behind. The watch that catches it up starts another reconcile.
    pub async fn set_finalizer<K: Kind>(&self, object: &Object<K>, name: &str, on: bool) -> Result<bool, Failure> {
        let others = object.finalizers().iter().map(String::as_str).filter(|finalizer| *finalizer != name);
        let finalizers: Vec<_> = others.chain(on.then_some(name)).collect();
        let patch =
            json!({"metadata": {"resourceVersion": object.metadata.resource_version, "finalizers": finalizers}});
        match object.api(&self.client).patch(object.own_name(), &patch_params(), &Patch::Merge(patch)).await {
            Ok(after) => {
                self.note_write(object, &after);
                Ok(true)
            }
            Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found() => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    pub fn namespace(&self, name: &str) -> Option<Arc<PartialObjectMeta<Namespace>>> {
        self.namespaces.get(&ObjectRef::new(name))
    }

    pub fn wake_broker(&self, binding: &Binding) {
        self.brokers.wake(|broker| broker.binding() == *binding);
    }

    /// Wakes what is bound to a Broker, and what is still looking for one.
    pub fn wake_tenants(&self, binding: &Binding) {
        self.streams.wake(|stream| stream.may_use(binding));
        self.subscriptions.wake(|subscription| subscription.may_use(binding));
        self.accesses.wake(|access| access.may_use(binding));
    }

    /// As [`Self::wake_tenants`], without the Ready Streams and Subscriptions for which nothing has changed.
    pub fn wake_changed(&self, binding: &Binding, old: &Snapshot, new: &Snapshot) {
        if old.projects != new.projects {
            return self.wake_tenants(binding);
        }
        self.streams.wake(|stream| {
            let path = stream.path();
            stream.may_use(binding) && (!stream.is_ready() || old.of_stream(&path) != new.of_stream(&path))
        });
        self.subscriptions.wake(|found| {
            let path = found.path();
            found.may_use(binding) && (!found.is_ready() || old.of_subscription(&path) != new.of_subscription(&path))
        });
        self.accesses.wake(|access| access.may_use(binding));
    }

    /// Logs a change and records it as an Event. A namespace that is being deleted takes no Events.
    pub async fn announce<K: Kind>(&self, object: &Object<K>, type_: EventType, reason: &str, note: &str) {
        let resource = object.as_resource();
        tracing::info!(%resource, reason, "{note}");
        let note = Some(note[..note.floor_char_boundary(EVENT_NOTE_BYTES)].to_owned());
        let event = Event { type_, reason: reason.into(), note, action: "Reconcile".into(), secondary: None };
        // A recorder that was kept would fold this into an earlier Event of the same reason, and drop the note.
        let reporter = Reporter { controller: OPERATOR.into(), instance: self.options.pod_name.clone() };
        if let Err(error) = Recorder::new(self.client.clone(), reporter).publish(&event, &object.object_ref(&())).await
        {
            tracing::debug!(%resource, %error, "cannot record the Event");
        }
    }

    pub async fn announce_repair<K: Kind>(&self, object: &Object<K>, what: &str) {
        let note = format!("Restored {what}, which had been changed or removed.");
        self.announce(object, EventType::Warning, "DriftRepaired", &note).await;
    }
}
