//! Keylane's custom resources, and the definitions that are generated from them.
//!
//! A spec holds only what was written in it. Defaults and bounds come from `keylane-model`, both when a spec
//! becomes settings and when its schema is generated, so Kubernetes and the HTTP API cannot disagree.

mod access;
mod bridge;
mod broker;
mod definitions;
mod flow;
mod network;
mod pod;
mod push;
mod quota;
#[cfg(test)]
mod reference;
mod relay;
mod schema;
mod sqs;
mod status;
mod stream;
mod subscription;

pub use access::{Access, AccessSpec, IssuedKey};
pub use bridge::{BridgePod, BridgeSpec, LocalRef, Running, SecretValueRef};
pub use broker::{
    Broker, BrokerDetails, BrokerSpec, ClientSecretRef, Dashboard, Evaluation, MongoDb, Offboarding, Oidc,
    SecretKeyRef, SecretRef, SqsEndpoint, SqsKeyRef, Tls,
};
pub use definitions::definitions;
pub use flow::{Fairness, Filter, Rate, RateLimit};
use keylane_model::FieldError;
pub use network::{IpFamilyPolicy, NetworkPolicy, Service, ServiceType};
pub use pod::{PodMetadata, PodSettings, PullPolicy, Resources, Scheduling};
pub use push::{Push, PushBody, PushCounts, PushSpec};
pub use quota::Quota;
pub use relay::{Relay, RelayCounts, RelaySpec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use sqs::{DeduplicationScope, FifoThroughputLimit, SqsQueue};
pub use status::{Binding, Bound, Status};
pub use stream::{BrokerRef, Limits, Stream, StreamCounts, StreamSpec};
pub use subscription::{
    Delivery, OnExhausted, OnExpired, Redrive, RedriveState, Retry, StreamRef, Subscription, SubscriptionCounts,
    SubscriptionSpec,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Retain,
    Delete,
}

/// A refused value, and the field that holds it, named as in a manifest (`spec.retry.maxBackoff`).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {reason}")]
pub struct InvalidSpec {
    pub field: String,
    pub reason: String,
}

impl From<FieldError> for InvalidSpec {
    fn from(error: FieldError) -> Self {
        let mut words = error.field.split('_');
        let mut field = format!("spec.{}", words.next().unwrap_or_default());
        for (initial, rest) in words.filter_map(|word| word.split_at_checked(1)) {
            field += &(initial.to_ascii_uppercase() + rest);
        }
        Self { field, reason: error.reason }
    }
}
