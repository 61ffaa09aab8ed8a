//! Receiving, settling, and a subscription's counts.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Headers, Payload, check_count};
use crate::{Duration, FieldError, Key, Label, MessageId, Offset, Problem, Time, limits};

fn check_lease(lease: Option<Duration>) -> Result<(), FieldError> {
    FieldError::unless_within("lease", lease.unwrap_or(limits::LEASE_MIN), limits::LEASE_MIN, limits::LEASE_MAX)
}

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

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Received {
    pub messages: Vec<Delivery>,
    pub acks: Vec<ReceiptResult>,
}

/// A leased message.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Delivery {
    pub id: MessageId,
    #[schema(value_type = u64)]
    pub offset: Offset,
    pub key: Key,
    pub payload: Payload,
    #[schema(value_type = BTreeMap<String, String>)]
    pub headers: Headers,
    pub published_at: Time,
    pub attempt: u32,
    /// Rises with every lease on this lane. Refuse a lower one than you have seen for the key.
    pub fence: u64,
    pub receipt: String,
    /// The earliest that the lease can end.
    pub lease_expires_at: Time,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Ack {
    #[schema(max_items = 1000)]
    pub receipts: Vec<String>,
}

impl Ack {
    pub fn validate(&self) -> Result<(), Problem> {
        check_count("receipts", self.receipts.len())
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Nack {
    #[schema(max_items = 1000)]
    pub receipts: Vec<String>,
    /// What went wrong. It is cut at 4 KiB.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Wait this long in place of the backoff.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<NackAction>,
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
    pub fn validate(&self) -> Result<(), Problem> {
        if self.action == Some(NackAction::DeadLetter) && self.retry_after.is_some() {
            return Err(FieldError::new("retry_after", "a dead letter is not retried; leave it out").into());
        }
        check_count("receipts", self.receipts.len())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Extend {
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

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ReceiptResults {
    pub results: Vec<ReceiptResult>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ReceiptResult {
    pub receipt: String,
    pub status: ReceiptStatus,
    /// After an extend: the new deadline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease_expires_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReceiptStatus {
    Ok,
    LeaseLost,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SubscriptionStats {
    /// Unsettled messages, leased ones included.
    pub backlog: u64,
    /// Live leases.
    pub in_flight: u64,
    pub dead_letters: u64,
    /// Messages that retention dropped while they were unsettled.
    pub expired: u64,
    #[schema(required)]
    pub oldest_pending_at: Option<Time>,
    /// How many handlers could work now: the figure to autoscale on.
    pub runnable_lanes: u64,
    /// Whether the whole subscription is paused.
    pub paused: bool,
    /// Whether a seek or a new subscription is still loading, so that the counts are still rising.
    pub catching_up: bool,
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct LaneCounts {
    pub ready: u64,
    pub in_flight: u64,
    pub retrying: u64,
    pub throttled: u64,
    pub held: u64,
    pub paused: u64,
}
