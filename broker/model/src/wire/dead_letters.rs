//! Listing dead letters, and choosing some to redrive or discard.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Cursor, Encoding, Headers, KeyOrInteger, PageLimit, Payload, Replacement, check_count};
use crate::{Code, FieldError, Key, KeySelector, Label, MessageId, Offset, Problem, Time, parse};

/// The headers that a dead letter gains in a `dead_letter_stream`: its first id, and the subscription that gave up.
pub const DEAD_LETTER_ID: &str = "keylane:dead_letter_id";
pub const DEAD_LETTER_FROM: &str = "keylane:dead_letter_from";

extended! {
    /// A message that a subscription gave up on. It stays until it is redriven or discarded, or its retention ends.
    #[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
    pub struct DeadLetter {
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
        /// Names its group: the first line of the error, with numbers, ids and quoted values masked.
        pub signature: String,
        /// What was reported for its last attempt. Null if that gave no error.
        pub error: Option<String>,
        /// How many tries it had used when it was given up on.
        pub attempts: u32,
        /// When it entered the DLQ. `dead_letter_retention` counts from then.
        pub dead_at: Time,
    }

    pub struct DeadLetterDetails {
        ..,
        /// `base64` if `payload` is a string that spells bytes. Absent otherwise.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub encoding: Option<Encoding>,
        /// The media type that it was published with. Absent if there was none.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub content_type: Option<Label>,
    }
}

/// The dead letters that failed in the same way.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DeadLetterGroup {
    /// The first line of the error, with numbers, ids and quoted values masked.
    pub signature: String,
    /// How many of them are in the DLQ now.
    pub count: u64,
    /// The unmasked error of the newest one. Null if it has none.
    pub example_error: Option<String>,
    /// When the oldest one entered the DLQ.
    pub first_at: Time,
    /// When the newest one entered the DLQ.
    pub last_at: Time,
}

/// Selectors are combined with AND.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DeadLettersQuery {
    /// Only the letters of this group, spelled as the list of groups gives it.
    pub signature: Option<Label>,
    /// Only letters with this key.
    pub key: Option<Key>,
    /// Only letters whose key starts with this. Give it or `key`, not both.
    pub key_prefix: Option<Key>,
    /// Only letters that entered the DLQ at or after this time.
    pub dead_after: Option<Time>,
    /// Only letters that entered the DLQ before this time.
    pub dead_before: Option<Time>,
    /// The most items on the page: 100 by default, and at most 1,000.
    pub limit: PageLimit,
    /// The `next` of the previous page, with the same selectors. Leave it out for the first page.
    pub cursor: Option<Cursor>,
}

extended! {
    /// The body of redrive and discard. Selectors are combined with AND, and at least one is needed.
    #[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
    #[serde(default, deny_unknown_fields)]
    pub struct SelectDeadLetters {
        /// Only the letters of this group, spelled as the list of groups gives it.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub signature: Option<Label>,
        /// Only letters with this key.
        #[serde(deserialize_with = "Key::optional_from_json", skip_serializing_if = "Option::is_none")]
        #[schema(value_type = Option<KeyOrInteger>)]
        pub key: Option<Key>,
        /// Only letters whose key starts with this. Give it or `key`, not both.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub key_prefix: Option<Key>,
        /// Only letters that entered the DLQ at or after this time.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub dead_after: Option<Time>,
        /// Only letters that entered the DLQ before this time.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub dead_before: Option<Time>,
        /// Only these messages: from 1 to 1,000.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schema(min_items = 1, max_items = 1000)]
        pub message_ids: Option<Vec<MessageId>>,
        /// Set it to take every letter, with no other selector.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub all: Option<bool>,
        /// Take at most this many, lowest offsets first.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schema(minimum = 1)]
        pub limit: Option<u64>,
        /// Count, and change nothing.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub dry_run: Option<bool>,
        /// Makes the call safe to repeat: one with the same `request_id` is done once.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub request_id: Option<Label>,
    }

    pub struct RedriveSpec as Redrive {
        ..,
        /// Only these messages, from 1 to 1,000, each with the payload that this subscription gets in place of its own.
        #[serde(deserialize_with = "parse::objects_if_any", skip_serializing_if = "Option::is_none")]
        #[schema(min_items = 1, max_items = 1000)]
        pub replacements: Option<Vec<Replacement>>,
    }
}

/// The selectors of a list, a redrive or a discard, checked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeadLetterSelector {
    pub signature: Option<Label>,
    pub keys: KeySelector,
    pub dead_after: Option<Time>,
    pub dead_before: Option<Time>,
    pub message_ids: Option<Vec<MessageId>>,
}

impl DeadLettersQuery {
    pub fn selector(&self) -> Result<DeadLetterSelector, Problem> {
        Ok(DeadLetterSelector {
            signature: self.signature.clone(),
            keys: KeySelector::new(self.key.clone(), self.key_prefix.clone())?,
            dead_after: self.dead_after,
            dead_before: self.dead_before,
            message_ids: None,
        })
    }
}

impl RedriveSpec {
    /// Its replacements count as `message_ids`.
    pub fn selector(&self) -> Result<DeadLetterSelector, Problem> {
        let mut plain = SelectDeadLetters::from(self.clone());
        let Some(replacements) = &self.replacements else { return plain.selector() };
        let mut ids = Replacement::check_all(replacements)?;
        let named = plain.message_ids.get_or_insert_with(|| ids.clone()).clone();
        ids.retain(|id| named.contains(id));
        Ok(DeadLetterSelector { message_ids: Some(ids), ..plain.selector()? })
    }
}

impl SelectDeadLetters {
    pub fn selector(&self) -> Result<DeadLetterSelector, Problem> {
        if let Some(ids) = &self.message_ids {
            check_count("message_ids", ids.len())?;
            if ids.is_empty() {
                return Err(FieldError::new("message_ids", "name at least one, or leave it out").into());
            }
        }
        if self.limit == Some(0) {
            return Err(FieldError::new("limit", "must be at least 1; leave it out for no limit").into());
        }
        let selector = DeadLetterSelector {
            signature: self.signature.clone(),
            keys: KeySelector::new(self.key.clone(), self.key_prefix.clone())?,
            dead_after: self.dead_after,
            dead_before: self.dead_before,
            message_ids: self.message_ids.clone(),
        };
        if selector == DeadLetterSelector::default() && self.all != Some(true) {
            return Err(Code::InvalidRequest.because(
                "Say which dead letters: give `signature`, `key`, `key_prefix`, `dead_after`, `dead_before`, \
                 `message_ids` or `\"all\": true`.",
            ));
        }
        Ok(selector)
    }
}
