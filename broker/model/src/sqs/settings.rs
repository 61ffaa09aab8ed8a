//! The attributes of a queue that no other setting of its subscription or stream stands for.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Duration, FieldError, Size, limits};

/// How a subscription behaves as an SQS queue. Only the SQS endpoint goes by it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SqsSettings {
    /// `DelaySeconds`: how long a sent message waits, from `0s`, the default, to `15m`.
    pub delay: Duration,
    /// `ReceiveMessageWaitTimeSeconds`: how long a receive waits unless it says, from `0s`, the default, to `20s`.
    pub wait: Duration,
    /// `MaximumMessageSize`: the most bytes of body and attributes, from `1Ki` to `1Mi`, the default.
    pub max_message_size: Size,
    /// Whether a message that has no `MessageDeduplicationId` gets the SHA-256 of its body as one.
    pub content_based_deduplication: bool,
    /// Where a `MessageDeduplicationId` counts: in the whole `queue` by default.
    pub deduplication_scope: DeduplicationScope,
    /// It is only shown, since a queue has neither limit.
    pub fifo_throughput_limit: FifoThroughputLimit,
    /// Up to 50, with names of 1 to 128 characters and values of up to 256.
    pub tags: BTreeMap<String, String>,
}

/// Whether a deduplication id counts in the whole `queue`, or only in its `message_group`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DeduplicationScope {
    #[default]
    Queue,
    MessageGroup,
}

/// What SQS would count its limit on throughput by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FifoThroughputLimit {
    #[default]
    PerQueue,
    PerMessageGroupId,
}

impl Default for SqsSettings {
    fn default() -> Self {
        Self::USUAL.clone()
    }
}

impl SqsSettings {
    pub const USUAL: &Self = &Self {
        delay: Duration::ZERO,
        wait: Duration::ZERO,
        max_message_size: Self::LARGEST_MESSAGE,
        content_based_deduplication: false,
        deduplication_scope: DeduplicationScope::Queue,
        fifo_throughput_limit: FifoThroughputLimit::PerQueue,
        tags: BTreeMap::new(),
    };
    pub const LONGEST_DELAY: Duration = Duration::from_secs(900);
    pub const LONGEST_WAIT: Duration = Duration::from_secs(20);
    pub const SMALLEST_LIMIT: Size = Size(limits::KIB as u64);
    pub const LARGEST_MESSAGE: Size = Size(limits::MIB as u64);
    pub const MOST_TAGS: usize = 50;

    pub fn validate(&self) -> Result<(), FieldError> {
        FieldError::unless_within("sqs.delay", self.delay, Duration::ZERO, Self::LONGEST_DELAY)?;
        FieldError::unless_within("sqs.wait", self.wait, Duration::ZERO, Self::LONGEST_WAIT)?;
        let size = self.max_message_size;
        FieldError::unless_within("sqs.max_message_size", size, Self::SMALLEST_LIMIT, Self::LARGEST_MESSAGE)?;
        let fits = |(name, value): (&String, &String)| {
            (1..=128).contains(&name.chars().count()) && value.chars().count() <= 256
        };
        if self.tags.len() > Self::MOST_TAGS || !self.tags.iter().all(fits) {
            let reason = "give at most 50, with names of 1 to 128 characters and values of up to 256";
            return Err(FieldError::new("sqs.tags", reason));
        }
        Ok(())
    }
}
