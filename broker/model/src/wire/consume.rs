//! Receiving, settling, and a subscription's counts.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Encoding, Headers, Payload, Step, StepResult, blame_steps, check_count};
use crate::{Duration, FieldError, Key, Label, MessageId, Offset, Problem, Time, limits, parse};

fn check_lease(lease: Option<Duration>) -> Result<(), FieldError> {
    FieldError::unless_within("lease", lease.unwrap_or(limits::LEASE_MIN), limits::LEASE_MIN, limits::LEASE_MAX)
}

extended! {
    /// Asks for leases on the heads of ready lanes. With no fields, it takes one message and does not wait.
    #[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
    #[serde(default, deny_unknown_fields)]
    pub struct Receive {
        /// The most messages in the reply. It defaults to `max_per_key`.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schema(minimum = 1, maximum = 100)]
        pub max_messages: Option<u32>,
        /// Lease up to this many consecutive messages of a lane together. Acking one acks those before it. Default 1.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schema(minimum = 1, maximum = 100)]
        pub max_per_key: Option<u32>,
        /// The most keys in the reply, such as one for each idle handler of batches. It defaults to `max_messages`.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schema(minimum = 1, maximum = 100)]
        pub max_keys: Option<u32>,
        /// How long to wait for a first message: `0s` by default, and at most `25s`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub wait: Option<Duration>,
        /// A name for this consumer, shown in traces and lists.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub consumer: Option<Label>,
        /// Overrides the subscription's `lease`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub lease: Option<Duration>,
        /// A receive repeated with the same `request_id` gets the same leases while they last.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub request_id: Option<Label>,
        /// Receipts to ack first.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schema(max_items = 1000)]
        pub ack: Option<Vec<String>>,
    }
    pub struct ReceiveSpec {
        ..,
        /// Steps to take first, before `ack`.
        #[serde(deserialize_with = "parse::optional_objects", skip_serializing_if = "Vec::is_empty")]
        #[schema(max_items = 1000)]
        pub steps: Vec<Step>,
    }
}

impl Receive {
    pub fn validate(&self) -> Result<(), Problem> {
        FieldError::unless_within("max_messages", self.max_messages.unwrap_or(1), 1, limits::RECEIVE_MESSAGES)?;
        FieldError::unless_within("max_per_key", self.max_per_key.unwrap_or(1), 1, limits::RECEIVE_MESSAGES)?;
        FieldError::unless_within("max_keys", self.max_keys.unwrap_or(1), 1, limits::RECEIVE_MESSAGES)?;
        FieldError::unless_within("wait", self.wait.unwrap_or_default(), Duration::ZERO, limits::WAIT_MAX)?;
        check_lease(self.lease)?;
        check_count("ack", self.ack.as_ref().map_or(0, Vec::len))
    }
}

impl ReceiveSpec {
    /// A refusal lists every step at fault.
    pub fn parse(bytes: &[u8]) -> Result<Self, Problem> {
        parse::body(bytes).map_err(|refusal| blame_steps(bytes, refusal))
    }
}

/// The messages that a receive leased, and the results of the steps and acks that it carried.
// `delivering.rs` also writes it and its deliveries, so a change of their JSON goes there too.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = Received)]
#[non_exhaustive]
pub struct ReceivedDetails {
    /// Empty if none came within `wait`, or if the broker is shutting down.
    pub messages: Vec<DeliveryDetails>,
    /// One result for each receipt in the request's `ack`.
    pub acks: Vec<ReceiptResult>,
    /// One result for each of the request's `steps`.
    #[serde(default)]
    pub steps: Vec<StepResult>,
}

impl ReceivedDetails {
    pub fn new(messages: Vec<DeliveryDetails>, acks: Vec<ReceiptResult>, steps: Vec<StepResult>) -> Self {
        Self { messages, acks, steps }
    }
}

/// The messages that a receive leased, and the results of the acks that it carried.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Received {
    /// Empty if none came within `wait`, or if the broker is shutting down.
    pub messages: Vec<Delivery>,
    /// One result for each receipt in the request's `ack`.
    pub acks: Vec<ReceiptResult>,
}

extended! {
    /// A leased message.
    #[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
    pub struct Delivery {
        /// Use it to trace or skip the message.
        pub id: MessageId,
        /// Its place in the stream's log, counted from 0.
        #[schema(value_type = u64)]
        pub offset: Offset,
        /// Messages that share it are delivered in order.
        pub key: Key,
        /// The JSON value that was published, byte for byte.
        pub payload: Payload,
        /// The strings that were published with it, by name. Empty if there were none.
        #[schema(value_type = BTreeMap<String, String>)]
        pub headers: Headers,
        /// When it joined the log. For a scheduled message, that is when it fired.
        pub published_at: Time,
        /// Which try at this message this is. The first is 1.
        pub attempt: u32,
        /// Rises with every lease on this lane. Refuse a lower one than you have seen for the key.
        pub fence: u64,
        /// Pass it unchanged to ack, nack or extend. It works only in this subscription, while the lease lasts.
        pub receipt: String,
        /// The earliest that the lease can end.
        pub lease_expires_at: Time,
    }
    pub struct DeliveryDetails {
        ..,
        /// What the subscription's last step for this key left, byte for byte. Null if there is none.
        #[schema(value_type = Payload)]
        pub state: Option<Payload>,
        /// `base64` if `payload` is a string that spells bytes. Absent otherwise.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub encoding: Option<Encoding>,
        /// The media type that it was published with. Absent if there was none.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub content_type: Option<Label>,
    }
}

/// Settles messages as handled, so that their lanes move on.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Ack {
    /// Up to 1,000, from receives. In a same-key batch, one also settles the messages before it.
    #[schema(max_items = 1000)]
    pub receipts: Vec<String>,
}

impl Ack {
    pub fn validate(&self) -> Result<(), Problem> {
        check_count("receipts", self.receipts.len())
    }
}

extended! {
    /// Gives leased messages back, to be retried or dead-lettered.
    #[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
    #[serde(deny_unknown_fields)]
    pub struct Nack {
        /// Up to 1,000, from receives. In a same-key batch, the nack is charged to the first unacked message.
        #[schema(max_items = 1000)]
        pub receipts: Vec<String>,
        /// What went wrong. It is cut at 4 KiB.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub error: Option<String>,
        /// Wait this long in place of the backoff.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub retry_after: Option<Duration>,
        /// What becomes of the messages: `retry` by default. `dead_letter` takes no `retry_after`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub action: Option<NackAction>,
    }
    pub struct NackSpec {
        ..,
        /// What waits for `retry_after`: `key` by default. Any other goes with `action: release`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub scope: Option<NackScope>,
    }
}

/// The message's `key`, its whole `group`, or the whole `subscription`. Without `fairness`, a group is one key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum NackScope {
    #[default]
    Key,
    Group,
    Subscription,
}

impl NackSpec {
    /// Its scope and how long that waits, if it is more than the key.
    pub fn wait(&self) -> Option<(NackScope, Duration)> {
        self.scope.filter(|scope| *scope != NackScope::Key).zip(self.retry_after)
    }

    pub fn validate(&self) -> Result<(), Problem> {
        if self.action == Some(NackAction::DeadLetter) && self.retry_after.is_some() {
            return Err(FieldError::new("retry_after", "a dead letter is not retried; leave it out").into());
        }
        if self.scope.is_some_and(|scope| scope != NackScope::Key) {
            let Some(delay) = self.retry_after.filter(|_| self.action == Some(NackAction::Release)) else {
                return Err(FieldError::new("scope", "give it with `action: release` and a `retry_after`").into());
            };
            FieldError::unless_within("retry_after", delay, Duration::ZERO, limits::SCOPE_WAIT_MAX)?;
        }
        check_count("receipts", self.receipts.len())
    }
}

/// `retry` spends an attempt, `release` does not, and `dead_letter` gives up at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum NackAction {
    #[default]
    Retry,
    Release,
    DeadLetter,
}

impl Nack {
    /// As [`NackSpec::validate`].
    pub fn validate(&self) -> Result<(), Problem> {
        NackSpec::from(self.clone()).validate()
    }
}

/// Asks for more time on live leases, up to the subscription's `max_lease`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Extend {
    /// Up to 1,000, from receives. They stay the same after the call.
    #[schema(max_items = 1000)]
    pub receipts: Vec<String>,
    /// Counted from now; the subscription's `lease` by default. A lease never gets shorter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease: Option<Duration>,
}

impl Extend {
    pub fn validate(&self) -> Result<(), Problem> {
        check_lease(self.lease)?;
        check_count("receipts", self.receipts.len())
    }
}

/// The reply to an ack, a nack or an extend. It is a 200 even if leases were lost, so check each `status`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ReceiptResults {
    /// One for each receipt, in the order of the request.
    pub results: Vec<ReceiptResult>,
}

/// What an ack, a nack or an extend did with one receipt.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ReceiptResult {
    /// As it was sent.
    pub receipt: String,
    /// On `lease_lost`, stop working on the message: another consumer may have it.
    pub status: ReceiptStatus,
    /// After an extend: the new deadline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease_expires_at: Option<Time>,
}

/// `lease_lost` means that the lease has ended or cannot be extended, or that the receipt is not valid here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReceiptStatus {
    Ok,
    LeaseLost,
}

extended! {
    /// A subscription's counts at the time of the call.
    #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
    pub struct SubscriptionStats {
        /// Unsettled messages, leased ones included.
        pub backlog: u64,
        /// Live leases.
        pub in_flight: u64,
        /// Messages in the DLQ now.
        pub dead_letters: u64,
        /// Messages that retention dropped while they were unsettled.
        pub expired: u64,
        /// When the oldest unsettled message joined its lane. Null if there is none.
        #[schema(required)]
        pub oldest_pending_at: Option<Time>,
        /// How many handlers could work now: the figure to autoscale on.
        pub runnable_lanes: u64,
        /// Whether the whole subscription is paused.
        pub paused: bool,
        /// Whether a seek or a new subscription is still loading, so that the counts are still rising.
        pub catching_up: bool,
        /// How many keys are in each state.
        pub lanes: LaneCounts,
        /// Messages that the filter left out as they joined the log.
        #[serde(default)]
        pub filtered: u64,
        /// With `fairness`: the groups that have a lane.
        #[serde(default)]
        pub groups: u64,
        /// Groups whose ready lanes wait because of `fairness.max_in_flight`.
        #[serde(default)]
        pub groups_at_limit: u64,
    }
    pub struct StatsDetails {
        ..,
        /// Follow-ups that steps have published, and that are not yet in their stream.
        pub forwarding: u64,
        /// Roughly what its keys' state takes.
        pub state_bytes: u64,
        /// With `delivery: latest`: messages that a newer one of their key replaced.
        pub superseded: u64,
        /// Messages that were dropped because their `ttl` had passed.
        pub lapsed: u64,
    }
}

/// A subscription's lanes, counted by state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct LaneCounts {
    /// Lanes whose head can be leased.
    pub ready: u64,
    /// Lanes that a consumer holds.
    pub in_flight: u64,
    /// Lanes that wait out a backoff.
    pub retrying: u64,
    /// Lanes for which a rate limit has no token, or that a consumer has asked to wait with their group.
    pub throttled: u64,
    /// Lanes whose head has no attempts left, and that wait for an unblock or a skip.
    pub held: u64,
    /// Lanes paused by key or by prefix. Pausing the whole subscription does not add to it.
    pub paused: u64,
}
