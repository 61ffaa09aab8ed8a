//! The headers that say what an SQS message had beside its body and its attributes' values. No attribute can have
//! their names.

use crate::wire::Headers;

/// Each of them starts with this.
pub const OWN: &str = "sqs:";
/// Before an attribute's name, for its type if that is not plain `String`.
pub const TYPE_OF: &str = "sqs:type:";
pub const DEDUPLICATION_ID: &str = "sqs:deduplication_id";
/// In a standard queue, where it is not the key.
pub const GROUP_ID: &str = "sqs:group_id";
pub const TRACE_HEADER: &str = "sqs:trace_header";
const BODY: &str = "sqs:body";

pub fn mark_as_text(headers: &mut Headers) {
    headers.insert(BODY.into(), "text".into());
}

/// Whether the payload is a string that holds the body.
pub fn is_text(headers: &Headers) -> bool {
    headers.get(BODY).is_some_and(|kind| kind == "text")
}
