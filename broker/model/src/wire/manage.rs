//! Projects, API keys, and streams and subscriptions as the settings routes show them.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{StatsDetails, SubscriptionStats};
use crate::{
    ApiKeyId, Duration, Fairness, FieldError, Filter, Label, Name, Pattern, Problem, RateLimit, Retry, Scopes, Start,
    StreamLimits, StreamSettings, SubscriptionSettings, Time,
};

/// Asks for a new project. It needs the admin token.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateProject {
    /// No other project may have it.
    pub name: Name,
}

/// A new project, with its first API key.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct CreatedProject {
    /// With the admin token, pass it in the `Keylane-Project` header.
    pub name: Name,
    /// A key with `manage`. It is shown only here.
    pub api_key: String,
}

/// The owner of streams, subscriptions and API keys.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Project {
    /// With the admin token, pass it in the `Keylane-Project` header.
    pub name: Name,
    /// Whether it is a Kubernetes namespace.
    pub kubernetes: bool,
    /// When the project was made.
    pub created_at: Time,
}

extended! {
    /// Asks for a new API key, with at least one scope. Lists hold names, `prefix*` or `*`.
    #[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
    #[serde(deny_unknown_fields)]
    pub struct CreateApiKey {
        /// Says whose key it is, in lists and in the record of operations.
        pub name: Label,
        /// Streams to publish to.
        #[serde(default)]
        pub publish: Vec<Pattern>,
        /// Streams to browse and trace.
        #[serde(default)]
        pub read: Vec<Pattern>,
        /// Subscriptions to receive from.
        #[serde(default)]
        pub consume: Vec<Pattern>,
        /// Subscriptions whose counts may be read.
        #[serde(default)]
        pub observe: Vec<Pattern>,
        /// Subscriptions to pause, seek, redrive and so on.
        #[serde(default)]
        pub operate: Vec<Pattern>,
        /// Everything, settings and keys included.
        #[serde(default)]
        pub manage: bool,
        /// When the key stops working, which must be in the future. By default it never does.
        pub expires_at: Option<Time>,
    }

    pub struct ApiKeySpec {
        ..,
        /// Also answer with AWS credentials for the SQS endpoint. They have this key's scopes, and end with it.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        pub sqs: bool,
    }
}

impl CreateApiKey {
    /// The scopes asked for, if the request is sound.
    pub fn scopes(&self, now: Time) -> Result<Scopes, Problem> {
        let Self { publish, read, consume, observe, operate, manage, .. } = self.clone();

        if self.expires_at.is_some_and(|at| at <= now) {
            return Err(FieldError::new("expires_at", "must be in the future").into());
        }
        Scopes { publish, read, consume, observe, operate, manage }.checked("key")
    }
}

extended! {
    /// A new API key. Only a hash is kept, so save it now.
    #[derive(Clone, Serialize, Deserialize, ToSchema)]
    pub struct CreatedApiKey {
        /// The part before the colon. Use it to revoke the key.
        pub id: ApiKeyId,
        /// The whole key. It is shown only here.
        pub api_key: String,
    }

    pub struct IssuedApiKey {
        ..,
        /// With `sqs`: what AWS's SDKs take as `AWS_ACCESS_KEY_ID`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub aws_access_key_id: Option<String>,
        /// With `sqs`: what they take as `AWS_SECRET_ACCESS_KEY`. It is shown only here.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub aws_secret_access_key: Option<String>,
    }
}

/// An API key and its scopes, without its secret.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ApiKey {
    /// The part before the colon. Use it to revoke the key.
    pub id: ApiKeyId,
    /// Says whose key it is, in lists and in the record of operations.
    pub name: Label,
    #[serde(flatten)]
    pub scopes: Scopes,
    /// When the key was issued.
    pub created_at: Time,
    /// When the key stops working. Null if it never does.
    pub expires_at: Option<Time>,
    /// The Kubernetes resource that declares it, and through which it is changed. Null if there is none.
    pub managed_by: Option<Resource>,
}

/// The Kubernetes resource that declares something.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Resource {
    /// Such as `Stream`, `Subscription` or `Access`.
    pub kind: String,
    /// Its `metadata.namespace`.
    pub namespace: String,
    /// Its `metadata.name`.
    pub name: String,
    /// Its `metadata.uid`, which tells it from an earlier resource of the same name.
    pub uid: String,
    /// The `metadata.generation` that was last applied.
    pub generation: i64,
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

/// A log of messages, with its settings and its counts.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Stream {
    /// Unique among the project's streams.
    pub name: Name,
    /// How long a message stays in the log, acked or not.
    pub retention: Duration,
    /// How long an `idempotency_key` is remembered.
    pub dedup_window: Duration,
    /// Other projects that may subscribe.
    pub allowed_projects: Vec<Name>,
    /// The sizes and backlogs past which a publish is refused.
    pub limits: StreamLimits,
    /// The Kubernetes resource that declares it, and through which it is changed. Null if there is none.
    pub managed_by: Option<Resource>,
    /// Whether its resource was deleted and its data kept.
    pub retained: bool,
    /// Null in a list, if the stream cannot be reached just now.
    pub stats: Option<StreamStats>,
}

impl Stream {
    pub fn new(name: Name, settings: StreamSettings) -> Self {
        let StreamSettings { retention, dedup_window, allowed_projects, limits } = settings;
        Self { name, retention, dedup_window, allowed_projects, limits, managed_by: None, retained: false, stats: None }
    }
}

/// A stream's counts at the time of the call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct StreamStats {
    /// Messages in the log.
    pub messages: u64,
    /// Their keys, headers and payloads.
    pub bytes: u64,
    /// Messages that wait for their time, and are not yet in the log.
    pub scheduled: u64,
    /// The sum over this project's subscriptions.
    pub backlog: u64,
    /// The sum over this project's subscriptions.
    pub dead_letters: u64,
    /// The offset of the oldest retained message.
    pub first_offset: u64,
    /// The offset that the next message will get.
    pub next_offset: u64,
}

/// One reader of one stream, with its own progress, retry settings and dead letters.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Subscription {
    /// Unique among the project's subscriptions.
    pub name: Name,
    /// The stream that it reads.
    pub stream: Name,
    /// The stream's project, if that is another one.
    pub stream_project: Option<Name>,
    /// Where in the log it was asked to begin. It has no effect after creation.
    pub start: Start,
    /// How long a consumer holds a lane unless it asks otherwise.
    pub lease: Duration,
    /// The most live leases at one time.
    pub max_in_flight: u32,
    /// How often a failed message is tried, and how long its lane waits in between.
    pub retry: Retry,
    /// How long a dead letter is kept.
    pub dead_letter_retention: Duration,
    /// Which messages it takes. Null if it takes them all.
    pub filter: Option<Filter>,
    /// How fast messages may be leased. Null if there is no limit.
    pub rate_limit: Option<RateLimit>,
    /// How keys form groups that take turns. Null if they form none.
    pub fairness: Option<Fairness>,
    /// The Kubernetes resource that declares it, and through which it is changed. Null if there is none.
    pub managed_by: Option<Resource>,
    /// Whether its resource was deleted and its data kept.
    pub retained: bool,
    /// Null in a list, if the stream cannot be reached just now.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<StatsDetails>)]
    pub stats: Option<SubscriptionStats>,
}

impl Subscription {
    pub fn settings(&self) -> SubscriptionSettings {
        SubscriptionSettings {
            stream: self.stream.clone(),
            stream_project: self.stream_project.clone(),
            start: self.start,
            lease: self.lease,
            max_in_flight: self.max_in_flight,
            retry: self.retry.clone(),
            dead_letter_retention: self.dead_letter_retention,
            filter: self.filter.clone(),
            rate_limit: self.rate_limit,
            fairness: self.fairness.clone(),
        }
    }

    pub fn new(name: Name, settings: SubscriptionSettings) -> Self {
        Self {
            name,
            stream: settings.stream,
            stream_project: settings.stream_project,
            start: settings.start,
            lease: settings.lease,
            max_in_flight: settings.max_in_flight,
            retry: settings.retry,
            dead_letter_retention: settings.dead_letter_retention,
            filter: settings.filter,
            rate_limit: settings.rate_limit,
            fairness: settings.fairness,
            managed_by: None,
            retained: false,
            stats: None,
        }
    }
}
