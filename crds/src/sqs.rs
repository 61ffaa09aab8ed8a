//! How a Subscription behaves as an SQS queue.

use std::collections::BTreeMap;

use keylane_model::{
    Duration, Size,
    sqs::{self as model, SqsSettings},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema;

/// The model keeps these two private.
const TAG_NAME_CHARACTERS: usize = 128;
const TAG_VALUE_CHARACTERS: usize = 256;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SqsQueue {
    /// DelaySeconds: how long a sent message waits.
    #[schemars(with = "Option<String>")]
    #[schemars(transform = schema::duration(Duration::ZERO, SqsSettings::LONGEST_DELAY, SqsSettings::USUAL.delay))]
    pub delay: Option<Duration>,
    /// ReceiveMessageWaitTimeSeconds: how long a receive waits unless it says.
    #[schemars(with = "Option<String>")]
    #[schemars(transform = schema::duration(Duration::ZERO, SqsSettings::LONGEST_WAIT, SqsSettings::USUAL.wait))]
    pub wait: Option<Duration>,
    /// MaximumMessageSize: the most bytes of body and attributes.
    #[schemars(with = "Option<String>")]
    #[schemars(transform = schema::size_within(SqsSettings::SMALLEST_LIMIT, SqsSettings::LARGEST_MESSAGE))]
    #[schemars(transform = schema::defaults_to(SqsSettings::USUAL.max_message_size))]
    pub max_message_size: Option<Size>,
    /// Whether a message that has no MessageDeduplicationId gets the SHA-256 of its body as one.
    #[schemars(transform = schema::defaults_to(SqsSettings::USUAL.content_based_deduplication))]
    pub content_based_deduplication: Option<bool>,
    /// Where a MessageDeduplicationId counts: in the whole Queue, the default, or only in its MessageGroup.
    pub deduplication_scope: Option<DeduplicationScope>,
    /// It is only shown, since a queue has neither limit. The default is PerQueue.
    pub fifo_throughput_limit: Option<FifoThroughputLimit>,
    /// What ListQueueTags answers.
    #[schemars(transform = tags)]
    pub tags: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub enum DeduplicationScope {
    Queue,
    MessageGroup,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub enum FifoThroughputLimit {
    PerQueue,
    PerMessageGroupId,
}

fn tags(tags: &mut schemars::Schema) {
    tags.insert("maxProperties".into(), SqsSettings::MOST_TAGS.into());
    tags.insert(
        "additionalProperties".into(),
        serde_json::json!({"type": "string", "maxLength": TAG_VALUE_CHARACTERS}),
    );
    schema::rule(
        format!("self.all(name, size(name) >= 1 && size(name) <= {TAG_NAME_CHARACTERS})"),
        format!("names must have 1 to {TAG_NAME_CHARACTERS} characters"),
    )(tags);
}

impl From<SqsQueue> for SqsSettings {
    fn from(queue: SqsQueue) -> Self {
        let (mut settings, usual) = (Self::default(), Self::USUAL);
        settings.delay = queue.delay.unwrap_or(usual.delay);
        settings.wait = queue.wait.unwrap_or(usual.wait);
        settings.max_message_size = queue.max_message_size.unwrap_or(usual.max_message_size);
        settings.content_based_deduplication =
            queue.content_based_deduplication.unwrap_or(usual.content_based_deduplication);
        settings.deduplication_scope = match queue.deduplication_scope {
            Some(DeduplicationScope::Queue) => model::DeduplicationScope::Queue,
            Some(DeduplicationScope::MessageGroup) => model::DeduplicationScope::MessageGroup,
            None => usual.deduplication_scope,
        };
        settings.fifo_throughput_limit = match queue.fifo_throughput_limit {
            Some(FifoThroughputLimit::PerQueue) => model::FifoThroughputLimit::PerQueue,
            Some(FifoThroughputLimit::PerMessageGroupId) => model::FifoThroughputLimit::PerMessageGroupId,
            None => usual.fifo_throughput_limit,
        };
        settings.tags = queue.tags.unwrap_or_default();
        settings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bounds_of_a_tag_are_the_models() {
        let accepts = |name: usize, value: usize| {
            let mut settings = SqsSettings::default();
            settings.tags.insert("é".repeat(name), "é".repeat(value));
            settings.validate().is_ok()
        };
        assert!(accepts(TAG_NAME_CHARACTERS, TAG_VALUE_CHARACTERS));
        assert!(!accepts(TAG_NAME_CHARACTERS + 1, 0) && !accepts(0, 0) && !accepts(1, TAG_VALUE_CHARACTERS + 1));
    }
}
