//! A `RedrivePolicy`, which is a subscription's `dead_letter_stream` and its number of attempts.

use keylane_model::{MaxAttempts, Name, json, quoted, sqs::QueueName};
use serde_json::{Value, json};

use crate::{
    call::{Call, Named},
    fault::{Fault, Kind, invalid},
};

const USUAL_RECEIVES: u64 = 10;
const MOST_RECEIVES: u64 = 1000;

pub(super) struct Policy {
    pub stream: Name,
    pub receives: u32,
}

/// An empty one is `None`.
pub(super) async fn read(call: &Call<'_>, source: &QueueName, text: &str) -> Result<Option<Policy>, Fault> {
    let refuse = |reason: &str| invalid("RedrivePolicy", quoted(text), reason);
    let fields = match json::from_slice(text.as_bytes()) {
        Ok(Value::Object(fields)) if !fields.is_empty() => fields,
        Ok(Value::Object(_)) => return Ok(None),
        _ if text.is_empty() => return Ok(None),
        _ => return Err(refuse("It must be a JSON object")),
    };
    if fields.keys().any(|name| name != "deadLetterTargetArn" && name != "maxReceiveCount") {
        return Err(refuse("It has only deadLetterTargetArn and maxReceiveCount"));
    }
    let number = |given: &Value| given.as_u64().or_else(|| given.as_str()?.parse().ok());
    let receives = fields.get("maxReceiveCount").map_or(Some(USUAL_RECEIVES), number);
    let receives = receives.filter(|it| (1..=MOST_RECEIVES).contains(it));
    let receives = receives.ok_or_else(|| refuse("maxReceiveCount is a whole number from 1 to 1000"))? as u32;
    let absent = || refuse("Dead letter target does not exist");
    let target = fields.get("deadLetterTargetArn").and_then(|arn| call.addresses.queue_called(arn.as_str()?));
    let name = target.ok_or_else(absent)?;
    let target = match call.fresh(name.clone()).await {
        Err(fault) if fault.kind == Kind::QueueDoesNotExist => return Err(absent()),
        // Whoever may know of a queue may repeat the policy that it shows.
        Err(fault) if fault.kind == Kind::AccessDenied => {
            let present =
                call.fresh(source.clone()).await.ok().and_then(|it| it.queue.added().dead_letter_stream.clone());
            let stream = present.filter(|stream| target_of(call, stream) == name).ok_or(fault)?;
            return Ok(Some(Policy { stream, receives }));
        }
        target => target?,
    };
    if target.name.is_fifo() != source.is_fifo() {
        return Err(refuse("The dead-letter queue must be FIFO if, and only if, its source is"));
    } else if target.queue.settings().stream_project.is_some() {
        return Err(refuse("That queue reads another project's stream, so nothing can be sent to it"));
    }
    Ok(Some(Policy { stream: target.queue.settings().stream.clone(), receives }))
}

pub(super) fn show(call: &Call, of: &Named) -> Option<String> {
    let stream = of.queue.added().dead_letter_stream.as_ref()?;
    let MaxAttempts::Limited(receives) = of.queue.settings().retry.max_attempts else { return None };
    let target = target_of(call, stream);
    Some(json!({"deadLetterTargetArn": call.addresses.arn(&target), "maxReceiveCount": receives}).to_string())
}

fn target_of(call: &Call, stream: &Name) -> QueueName {
    QueueName::of(&call.session.queue_of(stream).unwrap_or_else(|| stream.clone()))
}

/// For a `RedriveAllowPolicy`.
pub(super) fn allows_all(text: &str) -> bool {
    text.is_empty() || json::from_slice(text.as_bytes()).is_ok_and(|it| it == json!({"redrivePermission": "allowAll"}))
}
