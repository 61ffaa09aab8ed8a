//! The settings of subscriptions, with their defaults and their bounds.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use utoipa::{
    ToSchema,
    openapi::{ObjectBuilder, RefOr, Schema, Type},
};

use crate::{
    Duration, Fairness, FieldError, Filter, Name, RateLimit, Time, either::either, limits, parse, sqs::SqsSettings,
};

pub(crate) const SHORTEST_WINDOW: Duration = Duration::from_secs(1);
/// The largest count that every JSON reader, and Kubernetes, holds exactly.
pub(crate) const COUNT_MAX: u64 = (1 << 53) - 1;

/// Declares both forms of a subscription's settings. The first is closed, so a new setting goes under `added`.
macro_rules! subscription_settings {
    ({ $($(#[$meta:meta])* pub $name:ident: $type:ty,)* } added { $($(#[$about:meta])* pub $added:ident: Option<$of:ty>,)* }) => {
        /// The settings that every release knows. [`SubscriptionSpec`] has them all.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
        #[serde(deny_unknown_fields)]
        pub struct SubscriptionSettings {
            $($(#[$meta])* pub $name: $type,)*
        }

        /// All the settings of a subscription.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
        #[serde(deny_unknown_fields)]
        #[schema(as = SubscriptionSettings)]
        #[non_exhaustive]
        pub struct SubscriptionSpec {
            $($(#[$meta])* pub $name: $type,)*
            $($(#[$about])* #[serde(default, skip_serializing_if = "Option::is_none")] pub $added: Option<$of>,)*
        }

        /// The settings that not every release knows. They are stored apart, where one that does not leaves them alone.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
        #[non_exhaustive]
        pub struct AddedSettings {
            $($(#[$about])* #[serde(default)] pub $added: Option<$of>,)*
        }

        impl SubscriptionSpec {
            pub fn join(settings: SubscriptionSettings, added: AddedSettings) -> Self {
                Self { $($name: settings.$name,)* $($added: added.$added,)* }
            }

            pub fn split(self) -> (SubscriptionSettings, AddedSettings) {
                (SubscriptionSettings { $($name: self.$name,)* }, AddedSettings { $($added: self.$added,)* })
            }
        }
    };
}

subscription_settings! {{
    /// The stream to read. It cannot change.
    pub stream: Name,
    /// The stream's project, if that is another one. It cannot change.
    #[serde(default)]
    pub stream_project: Option<Name>,
    /// Where in the log to begin: `earliest` (the default), `latest` or a time. It is used only at creation.
    #[serde(default)]
    pub start: Start,
    /// How long a consumer holds a lane unless it asks otherwise: `30s` by default, and from `100ms` to `12h`.
    #[serde(default = "default_lease")]
    pub lease: Duration,
    /// The most live leases at one time: 500 by default.
    #[serde(default = "default_max_in_flight")]
    #[schema(minimum = 1, maximum = 1_000_000)]
    pub max_in_flight: u32,
    /// How often a failed message is tried, and how long its lane waits in between.
    #[serde(default, deserialize_with = "parse::object")]
    pub retry: Retry,
    /// How long a dead letter is kept: `30d` by default, and at least `1s`.
    #[serde(default = "default_dead_letter_retention")]
    pub dead_letter_retention: Duration,
    // Those below are left out when unset, so that a release from before them can read what is stored.
    /// Which messages to take. By default, all.
    #[serde(default, deserialize_with = "parse::optional_object", skip_serializing_if = "Option::is_none")]
    pub filter: Option<Filter>,
    /// How fast messages may be leased. By default there is no limit.
    #[serde(default, deserialize_with = "parse::optional_object", skip_serializing_if = "Option::is_none")]
    pub rate_limit: Option<RateLimit>,
    /// Puts keys in groups that take turns. By default there are no groups.
    #[serde(default, deserialize_with = "parse::optional_object", skip_serializing_if = "Option::is_none")]
    pub fairness: Option<Fairness>,
} added {
    /// No lease lasts longer than this from its start, however it is extended. At least `100ms`; none by default.
    pub max_lease: Option<Duration>,
    /// A key's state goes this long after its last write. At least `1s`; by default it stays until it is cleared.
    pub state_retention: Option<Duration>,
    /// `latest` keeps only the newest waiting message of each key. By default it is `all`.
    pub delivery: Option<DeliveryMode>,
    /// What becomes of a message that outlives its `ttl` or the stream's `retention` unsettled: `drop` by default.
    pub on_expired: Option<OnExpired>,
    /// Dead letters are published to this stream of its own project, and leave the DLQ. By default they stay.
    pub dead_letter_stream: Option<Name>,
    /// How it behaves as an SQS queue. By default, as SQS's own defaults have it.
    pub sqs: Option<SqsSettings>,
}}

/// Whether a subscription delivers `all` of a key's messages, or only the `latest` of those that wait.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DeliveryMode {
    #[default]
    All,
    Latest,
}

/// Whether a message that runs out of time is counted and dropped, or becomes a dead letter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OnExpired {
    #[default]
    Drop,
    DeadLetter,
}

impl From<SubscriptionSettings> for SubscriptionSpec {
    fn from(settings: SubscriptionSettings) -> Self {
        Self::join(settings, AddedSettings::default())
    }
}

impl SubscriptionSpec {
    /// The defaults, for a subscription to this stream.
    pub fn new(stream: Name) -> Self {
        SubscriptionSettings::new(stream).into()
    }

    pub fn validate(&self) -> Result<(), FieldError> {
        self.clone().split().0.validate()?;
        self.sqs.iter().try_for_each(SqsSettings::validate)?;
        if self.stream_project.is_none() && self.dead_letter_stream.as_ref() == Some(&self.stream) {
            return Err(FieldError::new("dead_letter_stream", "name another stream than the one that it reads"));
        }
        let state_retention = self.state_retention.unwrap_or(Duration::MAX);
        FieldError::unless_within("state_retention", state_retention, SHORTEST_WINDOW, Duration::MAX)?;
        FieldError::unless_within(
            "max_lease",
            self.max_lease.unwrap_or(Duration::MAX),
            limits::LEASE_MIN,
            Duration::MAX,
        )
    }
}

impl AddedSettings {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn keeps_only_latest(&self) -> bool {
        self.delivery == Some(DeliveryMode::Latest)
    }

    pub fn dead_letters_expired(&self) -> bool {
        self.on_expired == Some(OnExpired::DeadLetter)
    }
}

const fn default_lease() -> Duration {
    Duration::from_secs(30)
}

const fn default_max_in_flight() -> u32 {
    500
}

const fn default_dead_letter_retention() -> Duration {
    Duration::from_days(30)
}

impl SubscriptionSettings {
    pub const MAX_IN_FLIGHT: u32 = 1_000_000;

    /// The defaults, for a subscription to this stream.
    pub fn new(stream: Name) -> Self {
        Self {
            stream,
            stream_project: None,
            start: Start::default(),
            lease: default_lease(),
            max_in_flight: default_max_in_flight(),
            retry: Retry::default(),
            dead_letter_retention: default_dead_letter_retention(),
            filter: None,
            rate_limit: None,
            fairness: None,
        }
    }

    pub fn validate(&self) -> Result<(), FieldError> {
        FieldError::unless_within("lease", self.lease, limits::LEASE_MIN, limits::LEASE_MAX)?;
        FieldError::unless_within("max_in_flight", self.max_in_flight, 1, Self::MAX_IN_FLIGHT)?;
        FieldError::unless_within("dead_letter_retention", self.dead_letter_retention, SHORTEST_WINDOW, Duration::MAX)?;
        self.filter.iter().try_for_each(Filter::validate)?;
        self.rate_limit.iter().try_for_each(RateLimit::validate)?;
        self.fairness.iter().try_for_each(Fairness::validate)?;
        self.retry.validate()
    }
}

/// After a failed attempt the lane waits `min(max_backoff, initial_backoff × multiplier^(attempt−1))`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Retry {
    /// The tries that a message gets, the first included: 5 by default.
    pub max_attempts: MaxAttempts,
    /// The wait after the first failure: `10s` by default. It may be `0s`.
    pub initial_backoff: Duration,
    /// The longest wait: `1h` by default, and at least `initial_backoff`.
    pub max_backoff: Duration,
    /// How many times longer each wait is than the one before: 2 by default.
    #[schema(minimum = 1, maximum = 1000)]
    pub multiplier: f64,
    /// Wait a random time between half of the backoff and all of it.
    pub jitter: bool,
    /// What follows the last failed attempt: `dead_letter` by default.
    pub on_exhausted: OnExhausted,
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            max_attempts: MaxAttempts::Limited(5),
            initial_backoff: Duration::from_secs(10),
            max_backoff: Duration::from_secs(3600),
            multiplier: 2.0,
            jitter: true,
            on_exhausted: OnExhausted::DeadLetter,
        }
    }
}

impl Retry {
    pub const MAX_MULTIPLIER: f64 = 1000.0;

    fn validate(&self) -> Result<(), FieldError> {
        if let MaxAttempts::Limited(attempts) = self.max_attempts {
            FieldError::unless_within("retry.max_attempts", attempts, 1, MaxAttempts::MAX)?;
        }
        if self.max_backoff < self.initial_backoff {
            let reason = format!("{} is below the initial backoff, {}", self.max_backoff, self.initial_backoff);
            return Err(FieldError::new("retry.max_backoff", reason + "; raise it, or lower that"));
        }
        FieldError::unless_within("retry.multiplier", self.multiplier, 1.0, Self::MAX_MULTIPLIER)
    }
}

/// What happens to a message that has used up its attempts: it becomes a dead letter, or holds its lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnExhausted {
    DeadLetter,
    Hold,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MaxAttempts {
    Limited(u32),
    Unlimited,
}

impl MaxAttempts {
    pub const MAX: u32 = 1_000_000;
}

impl Serialize for MaxAttempts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Limited(attempts) => serializer.serialize_u32(*attempts),
            Self::Unlimited => serializer.serialize_str("unlimited"),
        }
    }
}

impl<'de> Deserialize<'de> for MaxAttempts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = crate::json::value(deserializer)?;
        match value.as_u64().map(u32::try_from) {
            Some(Ok(attempts)) => Ok(Self::Limited(attempts)),
            _ if value == "unlimited" => Ok(Self::Unlimited),
            _ => Err(de::Error::custom(format!("expected a number from 1 to {}, or \"unlimited\"", Self::MAX))),
        }
    }
}

impl utoipa::PartialSchema for MaxAttempts {
    fn schema() -> RefOr<Schema> {
        let count = ObjectBuilder::new().schema_type(Type::Integer).minimum(Some(1)).maximum(Some(Self::MAX));
        let word = ObjectBuilder::new().schema_type(Type::String).enum_values(Some(["unlimited"]));
        let description = "How many tries a message gets: from 1 to 1,000,000, or `unlimited`.";
        either(count, word, description)
    }
}

impl ToSchema for MaxAttempts {}

/// Where a new subscription begins. It has no effect once the subscription exists.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Start {
    #[default]
    Earliest,
    Latest,
    At(Time),
}

impl FromStr for Start {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "earliest" => Ok(Self::Earliest),
            "latest" => Ok(Self::Latest),
            _ => text.parse().map(Self::At).map_err(|reason| format!("{reason}, nor \"earliest\" or \"latest\"")),
        }
    }
}

impl fmt::Display for Start {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Earliest => f.write_str("earliest"),
            Self::Latest => f.write_str("latest"),
            Self::At(time) => time.fmt(f),
        }
    }
}

serde_as_text!(Start, "\"earliest\", \"latest\" or a time such as \"2030-01-31T09:00:00Z\"");

impl utoipa::PartialSchema for Start {
    fn schema() -> RefOr<Schema> {
        let word = ObjectBuilder::new().schema_type(Type::String).enum_values(Some(["earliest", "latest"]));
        let description = "Where a new subscription begins. It has no effect once the subscription exists.";
        either(word, Time::schema(), description)
    }
}

impl ToSchema for Start {}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::StreamSettings;

    fn subscription(json: serde_json::Value) -> Result<SubscriptionSpec, String> {
        let settings: SubscriptionSpec = parse::settings(json.to_string().as_bytes()).map_err(|p| p.detail)?;
        settings.validate().map(|()| settings).map_err(|error| error.to_string())
    }

    #[test]
    fn the_defaults_are_the_documented_ones() {
        assert_eq!(
            json!(StreamSettings::default()),
            json!({"retention": "7d", "dedup_window": "24h", "allowed_projects": [],
                   "limits": {"max_message_size": "1Mi", "max_backlog": null, "max_backlog_per_key": null}})
        );
        assert_eq!(
            json!(subscription(json!({"stream": "orders", "lease": null, "retry": {"jitter": null}})).unwrap()),
            json!({"stream": "orders", "stream_project": null, "start": "earliest", "lease": "30s",
                   "max_in_flight": 500, "dead_letter_retention": "30d",
                   "retry": {"max_attempts": 5, "initial_backoff": "10s", "max_backoff": "1h", "multiplier": 2.0,
                             "jitter": true, "on_exhausted": "dead_letter"}})
        );
    }

    #[test]
    fn a_refusal_names_the_field() {
        for (mut settings, field) in [
            (json!({"lease": 30}), "`lease`"),
            (json!({"lease": "99ms"}), "`lease`"),
            (json!({"max_lease": "99ms"}), "`max_lease`"),
            (json!({"max_in_flight": 0}), "`max_in_flight`"),
            (json!({"start": "now"}), "`start`"),
            (json!({"retry": []}), "`retry`"),
            (json!({"retry": {"max_attempts": 0}}), "`retry.max_attempts`"),
            (json!({"retry": {"max_attempts": "many"}}), "`retry.max_attempts`"),
            (json!({"retry": {"max_backoff": "1s"}}), "`retry.max_backoff`"),
            (json!({"retry": {"multiplier": 0.5}}), "`retry.multiplier`"),
            (json!({"filter": ["a"]}), "`filter`"),
            (json!({"filter": {"key_prefix": ""}}), "`filter.key_prefix`"),
            (json!({"filter": {"headers": {"type": 7}}}), "`filter.headers.type`"),
            (json!({"filter": {"headers": {"type": "x".repeat(8192)}}}), "`filter.headers`"),
            (json!({"rate_limit": {"per_key": {"messages": 0, "per": "1s"}}}), "`rate_limit.per_key.messages`"),
            (json!({"rate_limit": {"total": {"messages": 1, "per": "0s"}}}), "`rate_limit.total.per`"),
            (json!({"rate_limit": {"total": {"messages": 1}}}), "`rate_limit.total`"),
            (json!({"fairness": {"separator": ""}}), "`fairness.separator`"),
            (json!({"fairness": {"separator": "/", "max_in_flight": 0}}), "`fairness.max_in_flight`"),
        ] {
            settings["stream"] = json!("orders");
            let refusal = subscription(settings).unwrap_err();
            assert!(refusal.starts_with(field), "{refusal}");
        }
    }
}
