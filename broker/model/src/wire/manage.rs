//! Projects, API keys, and streams and subscriptions as the settings routes show them.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::SubscriptionStats;
use crate::{
    ApiKeyId, Duration, Fairness, FieldError, Filter, Label, Name, Pattern, Problem, RateLimit, Retry, Scopes, Start,
    StreamLimits, StreamSettings, SubscriptionSettings, Time,
};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateProject {
    pub name: Name,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct CreatedProject {
    pub name: Name,
    /// A key with `manage`. It is shown only here.
    pub api_key: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Project {
    pub name: Name,
    /// Whether it is a Kubernetes namespace.
    pub kubernetes: bool,
    pub created_at: Time,
}

/// Lists hold names, `prefix*` or `*`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateApiKey {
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
    pub expires_at: Option<Time>,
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

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct CreatedApiKey {
    pub id: ApiKeyId,
    /// The whole key. It is shown only here.
    pub api_key: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ApiKey {
    pub id: ApiKeyId,
    pub name: Label,
    #[serde(flatten)]
    pub scopes: Scopes,
    pub created_at: Time,
    pub expires_at: Option<Time>,
    pub managed_by: Option<Resource>,
}

/// The Kubernetes resource that declares something.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Resource {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub generation: i64,
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Stream {
    pub name: Name,
    pub retention: Duration,
    pub dedup_window: Duration,
    pub allowed_projects: Vec<Name>,
    pub limits: StreamLimits,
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

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct StreamStats {
    /// Messages in the log.
    pub messages: u64,
    /// Their keys, headers and payloads.
    pub bytes: u64,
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

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Subscription {
    pub name: Name,
    pub stream: Name,
    pub stream_project: Option<Name>,
    pub start: Start,
    pub lease: Duration,
    pub max_in_flight: u32,
    pub retry: Retry,
    pub dead_letter_retention: Duration,
    pub filter: Option<Filter>,
    pub rate_limit: Option<RateLimit>,
    pub fairness: Option<Fairness>,
    pub managed_by: Option<Resource>,
    /// Whether its resource was deleted and its data kept.
    pub retained: bool,
    /// Null in a list, if the stream cannot be reached just now.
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
