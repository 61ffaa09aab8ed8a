//! The Subscription resource.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keylane_model::{self as model, Duration, MaxAttempts, Name, Start, SubscriptionSettings, limits};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Bound, DeletionPolicy, Fairness, Filter, InvalidSpec, RateLimit, SqsQueue, Status,
    schema::{self, WINDOW_MIN},
};

type SubscriptionStatus = Status<Bound<SubscriptionCounts>>;

/// The subscription's settings. A change applies to the next decision, without a restart.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "keylane.dev", version = "v1alpha1", kind = "Subscription", namespaced, status = "SubscriptionStatus")]
#[kube(category = "keylane", shortname = "klsub")]
#[kube(doc = "One independent reader of one Stream, with its own retry policy and dead letters.")]
#[serde(rename_all = "camelCase")]
#[schemars(transform = schema::rule(
    "!has(self.deadLetterStream) || has(self.streamRef.__namespace__) || self.deadLetterStream != self.streamRef.name",
    "deadLetterStream must name another Stream than the one that it reads"
))]
pub struct SubscriptionSpec {
    /// The Stream to read, which also decides the Broker. It cannot change.
    #[schemars(transform = schema::rule("self == oldSelf", "streamRef cannot change; create another Subscription"))]
    pub stream_ref: StreamRef,
    /// Where a new subscription begins: earliest, latest, or a time with a zone. It has no effect once the
    /// subscription exists.
    #[schemars(with = "Option<String>", transform = schema::start, transform = schema::defaults_to(defaults().start))]
    pub start: Option<Start>,
    /// How long a consumer holds a lane unless it asks otherwise.
    #[schemars(with = "Option<String>")]
    #[schemars(transform = schema::duration(limits::LEASE_MIN, limits::LEASE_MAX, defaults().lease))]
    pub lease: Option<Duration>,
    /// No lease lasts longer than this from its start, however it is extended, and the attempt then fails as an
    /// expiry does. By default there is no limit.
    #[schemars(with = "Option<String>", transform = schema::duration_within(limits::LEASE_MIN, Duration::MAX))]
    pub max_lease: Option<Duration>,
    /// The most live leases at one time.
    #[schemars(with = "Option<i32>", range(min = 1, max = SubscriptionSettings::MAX_IN_FLIGHT))]
    #[schemars(transform = schema::defaults_to(defaults().max_in_flight))]
    pub max_in_flight: Option<u32>,
    /// After a failed attempt the lane waits min(maxBackoff, initialBackoff * multiplier^(attempt-1)).
    #[schemars(transform = schema::backoffs_in_order)]
    pub retry: Option<Retry>,
    /// How long a dead letter is kept.
    #[schemars(with = "Option<String>")]
    #[schemars(transform = schema::duration(WINDOW_MIN, Duration::MAX, defaults().dead_letter_retention))]
    pub dead_letter_retention: Option<Duration>,
    /// A Stream of this namespace to which dead letters are published, and so leave the DLQ. By default they stay.
    #[schemars(with = "Option<String>", transform = schema::object_name)]
    pub dead_letter_stream: Option<Name>,
    /// How long a key's state is kept after its last write. By default it stays until it is cleared.
    #[schemars(with = "Option<String>", transform = schema::duration_within(WINDOW_MIN, Duration::MAX))]
    pub state_retention: Option<Duration>,
    /// With All, the default, every message is delivered. With Latest, a newer message replaces the one of its key
    /// that waits, retries or is held.
    pub delivery: Option<Delivery>,
    /// What becomes of a message that outlives its ttl or the Stream's retention unsettled. With Drop, the default, it
    /// is only counted. With DeadLetter it becomes a dead letter.
    pub on_expired: Option<OnExpired>,
    /// Only messages that meet every condition enter its lanes. A change applies to later messages, and to a seek.
    pub filter: Option<Filter>,
    /// Token buckets, from which each leased message takes one token. A throttled lane waits without spending
    /// attempts.
    pub rate_limit: Option<RateLimit>,
    /// Groups of keys take turns, and then the lanes within a group do.
    pub fairness: Option<Fairness>,
    /// How it behaves as the SQS queue of its name with .fifo added. Only the SQS endpoint goes by it.
    pub sqs: Option<SqsQueue>,
    /// While it is true, nothing is delivered and only this field can resume. Messages still arrive, and still expire.
    pub paused: Option<bool>,
    /// What deleting this resource does. Retain, the default, keeps its place, its dead letters and its state, and
    /// refuses receives until it is applied again. Delete removes them.
    pub deletion_policy: Option<DeletionPolicy>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StreamRef {
    /// The Stream's name.
    #[schemars(with = "String", transform = schema::object_name)]
    pub name: Name,
    /// The Stream's namespace, if it is not this one. That Stream must list this namespace in allowedNamespaces.
    #[schemars(with = "Option<String>", transform = schema::namespace)]
    pub namespace: Option<Name>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Retry {
    /// How many attempts a message gets: a number, or unlimited.
    #[schemars(with = "Option<String>", transform = schema::max_attempts)]
    #[schemars(transform = schema::defaults_to(serde_json::json!(defaults().retry.max_attempts)))]
    pub max_attempts: Option<MaxAttempts>,
    /// The wait after the first failed attempt.
    #[schemars(with = "Option<String>")]
    #[schemars(transform = schema::duration(Duration::ZERO, Duration::MAX, defaults().retry.initial_backoff))]
    pub initial_backoff: Option<Duration>,
    /// The longest wait between two attempts.
    #[schemars(with = "Option<String>")]
    #[schemars(transform = schema::duration(Duration::ZERO, Duration::MAX, defaults().retry.max_backoff))]
    pub max_backoff: Option<Duration>,
    /// How much longer each wait is than the one before.
    #[schemars(range(min = 1, max = model::Retry::MAX_MULTIPLIER))]
    #[schemars(transform = schema::defaults_to(defaults().retry.multiplier))]
    pub multiplier: Option<f64>,
    /// Wait a random time between half of the backoff and all of it.
    #[schemars(transform = schema::defaults_to(defaults().retry.jitter))]
    pub jitter: Option<bool>,
    /// What follows the last attempt. With DeadLetter, the default, the lane moves on. With Hold it stops until
    /// someone unblocks it or skips the message.
    pub on_exhausted: Option<OnExhausted>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub enum OnExhausted {
    DeadLetter,
    Hold,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub enum Delivery {
    All,
    Latest,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub enum OnExpired {
    Drop,
    DeadLetter,
}

// Each is absent until it has been read, so that none is ever a false 0.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SubscriptionCounts {
    /// Unsettled messages, leased ones included.
    pub backlog: Option<i64>,
    /// Live leases.
    pub in_flight: Option<i64>,
    /// Lanes that are waiting out a backoff.
    pub retrying_lanes: Option<i64>,
    /// Messages that it gave up on, and still keeps.
    pub dead_letters: Option<i64>,
    /// Messages that retention dropped while they were unsettled.
    pub expired: Option<i64>,
    /// Messages that were dropped because their ttl had passed.
    pub lapsed: Option<i64>,
    /// Messages that a newer one of their key replaced, under the delivery Latest.
    pub superseded: Option<i64>,
    /// How many handlers could work now: the figure to autoscale on.
    pub runnable_lanes: Option<i64>,
    /// Follow-ups that steps have published, and that are not yet in their stream.
    pub forwarding: Option<i64>,
    /// Roughly what its keys' state takes.
    pub state_bytes: Option<i64>,
    /// When the oldest unsettled message was published. Absent if there is none.
    pub oldest_pending_at: Option<Time>,
    /// Whether the whole subscription is paused, by spec.paused or through the API.
    pub paused: Option<bool>,
    /// The redrive that the annotation keylane.dev/redrive asks for.
    pub redrive: Option<Redrive>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Redrive {
    /// The annotation's value.
    pub nonce: String,
    /// How it stands.
    pub state: RedriveState,
    /// The dead letters that it redrove, once it has ended.
    pub count: Option<i64>,
    /// Its id in the record of operations.
    pub operation: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum RedriveState {
    Running,
    Done,
    Cancelled,
}

/// The defaults, which are the same for every stream.
fn defaults() -> SubscriptionSettings {
    SubscriptionSettings::new("any".parse().expect("it is a name"))
}

impl SubscriptionSpec {
    pub fn settings(&self) -> Result<model::SubscriptionSpec, InvalidSpec> {
        let (defaults, retry) = (defaults(), self.retry.clone().unwrap_or_default());
        let settings = SubscriptionSettings {
            stream: self.stream_ref.name.clone(),
            stream_project: self.stream_ref.namespace.clone(),
            start: self.start.unwrap_or(defaults.start),
            lease: self.lease.unwrap_or(defaults.lease),
            max_in_flight: self.max_in_flight.unwrap_or(defaults.max_in_flight),
            retry: model::Retry {
                max_attempts: retry.max_attempts.unwrap_or(defaults.retry.max_attempts),
                initial_backoff: retry.initial_backoff.unwrap_or(defaults.retry.initial_backoff),
                max_backoff: retry.max_backoff.unwrap_or(defaults.retry.max_backoff),
                multiplier: retry.multiplier.unwrap_or(defaults.retry.multiplier),
                jitter: retry.jitter.unwrap_or(defaults.retry.jitter),
                on_exhausted: match retry.on_exhausted {
                    Some(OnExhausted::DeadLetter) => model::OnExhausted::DeadLetter,
                    Some(OnExhausted::Hold) => model::OnExhausted::Hold,
                    None => defaults.retry.on_exhausted,
                },
            },
            dead_letter_retention: self.dead_letter_retention.unwrap_or(defaults.dead_letter_retention),
            filter: self.filter.clone().map(Into::into),
            rate_limit: self.rate_limit.map(Into::into),
            fairness: self.fairness.clone().map(Into::into),
        };
        let mut spec = model::SubscriptionSpec::from(settings);
        spec.max_lease = self.max_lease;
        spec.state_retention = self.state_retention;
        spec.delivery = self.delivery.map(|delivery| match delivery {
            Delivery::All => model::DeliveryMode::All,
            Delivery::Latest => model::DeliveryMode::Latest,
        });
        spec.on_expired = self.on_expired.map(|on_expired| match on_expired {
            OnExpired::Drop => model::OnExpired::Drop,
            OnExpired::DeadLetter => model::OnExpired::DeadLetter,
        });
        spec.dead_letter_stream = self.dead_letter_stream.clone();
        spec.sqs = self.sqs.clone().map(Into::into);
        spec.validate()?;
        Ok(spec)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn check(spec: Value, api: Value) {
        assert_eq!(from_value::<SubscriptionSpec>(spec).unwrap().settings(), Ok(from_value(api).unwrap()));
    }

    #[test]
    fn a_bare_spec_has_the_defaults_of_the_api() {
        check(json!({"streamRef": {"name": "orders"}}), json!({"stream": "orders"}));
    }

    #[test]
    fn every_setting_means_what_it_does_in_the_api() {
        check(
            json!({"streamRef": {"name": "orders", "namespace": "shop"}, "start": "latest", "lease": "1m",
                   "maxLease": "1d", "maxInFlight": 9, "deadLetterRetention": "1d", "stateRetention": "30d",
                   "delivery": "Latest", "onExpired": "DeadLetter",
                   "retry": {"maxAttempts": "unlimited", "initialBackoff": "1s", "maxBackoff": "2s",
                             "multiplier": 3, "jitter": false, "onExhausted": "Hold"}}),
            json!({"stream": "orders", "stream_project": "shop", "start": "latest", "lease": "1m",
                   "max_lease": "1d", "max_in_flight": 9, "dead_letter_retention": "1d", "state_retention": "30d",
                   "delivery": "latest", "on_expired": "dead_letter",
                   "retry": {"max_attempts": "unlimited", "initial_backoff": "1s", "max_backoff": "2s",
                             "multiplier": 3, "jitter": false, "on_exhausted": "hold"}}),
        );
    }

    #[test]
    fn a_limit_that_is_too_short_is_refused_by_its_name_in_the_resource() {
        for (field, value) in [("maxLease", "99ms"), ("stateRetention", "999ms")] {
            let spec = from_value::<SubscriptionSpec>(json!({"streamRef": {"name": "orders"}, field: value}));
            let refusal = spec.unwrap().settings().unwrap_err().to_string();
            assert!(refusal.contains(&format!("spec.{field}")), "{refusal}");
        }
    }

    #[test]
    fn a_queue_means_what_it_does_in_the_api() {
        check(json!({"streamRef": {"name": "orders"}, "sqs": {}}), json!({"stream": "orders", "sqs": {}}));
        check(
            json!({"streamRef": {"name": "orders"}, "deadLetterStream": "failed",
                   "sqs": {"delay": "15m", "wait": "20s", "maxMessageSize": 2048, "contentBasedDeduplication": true,
                           "deduplicationScope": "MessageGroup", "fifoThroughputLimit": "PerMessageGroupId",
                           "tags": {"costCenter": "7"}}}),
            json!({"stream": "orders", "dead_letter_stream": "failed",
                   "sqs": {"delay": "15m", "wait": "20s", "max_message_size": "2Ki",
                           "content_based_deduplication": true, "deduplication_scope": "message_group",
                           "fifo_throughput_limit": "per_message_group_id", "tags": {"costCenter": "7"}}}),
        );
    }

    #[test]
    fn a_queue_that_cannot_work_is_refused_by_its_name_in_the_resource() {
        for (mut spec, field) in [
            (json!({"deadLetterStream": "orders"}), "spec.deadLetterStream"),
            (json!({"sqs": {"wait": "21s"}}), "spec.sqs.wait"),
            (json!({"sqs": {"maxMessageSize": 1023}}), "spec.sqs.maxMessageSize"),
        ] {
            spec["streamRef"] = json!({"name": "orders"});
            assert_eq!(from_value::<SubscriptionSpec>(spec).unwrap().settings().unwrap_err().field, field);
        }
    }

    #[test]
    fn flow_control_means_what_it_does_in_the_api() {
        let (slow, fast) = (json!({"messages": 2, "per": "1m"}), json!({"messages": 50, "per": "1s"}));
        check(
            json!({"streamRef": {"name": "orders"}, "filter": {"keyPrefix": "eu/", "headers": {"eventType": "paid"}},
                   "rateLimit": {"perKey": slow, "total": fast}, "fairness": {"separator": "/", "maxInFlight": 3}}),
            json!({"stream": "orders", "filter": {"key_prefix": "eu/", "headers": {"eventType": "paid"}},
                   "rate_limit": {"per_key": slow, "total": fast}, "fairness": {"separator": "/", "max_in_flight": 3}}),
        );
    }
}
