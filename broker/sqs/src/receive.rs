//! ReceiveMessage.

use std::collections::BTreeMap;

use keylane_api::{ReceiveItems, ReceivedItem};
use keylane_model::{
    Duration, MessageId, limits,
    sqs::{
        QueueName, SqsSettings,
        headers::{DEDUPLICATION_ID, GROUP_ID, TRACE_HEADER},
    },
    wire::{DEAD_LETTER_FROM, DEAD_LETTER_ID, DeliveryDetails, check_count},
};
use serde::{Deserialize, Serialize};

use crate::{
    call::{Call, Named},
    fault::{Fault, seconds, within},
    message::{self, Attributes},
    send::{TRACE_ATTRIBUTE, check_token, sequence_number},
};

const MOST_MESSAGES: u64 = 10;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct Receive {
    queue_url: Option<String>,
    /// The older name of the next.
    attribute_names: Vec<String>,
    message_system_attribute_names: Vec<String>,
    message_attribute_names: Vec<String>,
    max_number_of_messages: Option<i64>,
    visibility_timeout: Option<i64>,
    wait_time_seconds: Option<i64>,
    receive_request_attempt_id: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Received {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    messages: Vec<Message>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Message {
    message_id: String,
    receipt_handle: String,
    #[serde(rename = "MD5OfBody")]
    body_md5: String,
    body: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    attributes: BTreeMap<&'static str, String>,
    #[serde(rename = "MD5OfMessageAttributes", skip_serializing_if = "Option::is_none")]
    attributes_md5: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    message_attributes: Attributes,
}

pub(crate) async fn messages(call: &Call<'_>, request: Receive) -> Result<Received, Fault> {
    let from = call.queue(request.queue_url.as_deref()).await?;
    let most = within("MaxNumberOfMessages", request.max_number_of_messages.unwrap_or(1), 1, MOST_MESSAGES)? as u8;
    let lease = request.visibility_timeout.map(|it| seconds("VisibilityTimeout", it, limits::LEASE_MAX)).transpose()?;
    let wait =
        request.wait_time_seconds.map(|it| seconds("WaitTimeSeconds", it, SqsSettings::LONGEST_WAIT)).transpose()?;
    let (lease, wait) = (lease.unwrap_or(from.visibility_timeout()), wait.unwrap_or(from.sqs().wait));
    let attempt_id = request.receive_request_attempt_id.as_deref();
    attempt_id.into_iter().try_for_each(|id| check_token("ReceiveRequestAttemptId", id))?;
    check_count("MessageAttributeNames", request.message_attribute_names.len())?;
    check_count("AttributeNames", request.attribute_names.len() + request.message_system_attribute_names.len())?;
    // A native receive must not find these leases under its own `request_id`.
    let request_id = attempt_id.and_then(|id| format!("sqs {id}").parse().ok());
    (call.admit_receive)(wait > Duration::ZERO)?;
    let items = call.session.receive_items(&from.queue, ReceiveItems { most, lease, wait, consumer: None, request_id });
    Ok(Received { messages: items.await?.into_iter().map(|item| request.show(call, &from, item)).collect() })
}

/// The id that a message had before it was moved to a dead-letter queue.
fn first_id(delivery: &DeliveryDetails) -> Option<MessageId> {
    delivery.headers.get(DEAD_LETTER_ID)?.parse().ok()
}

/// Celery spells it `ALL`.
fn is_all(wanted: &str) -> bool {
    wanted.eq_ignore_ascii_case("All") || wanted == ".*"
}

impl Receive {
    fn show(&self, call: &Call, from: &Named, item: ReceivedItem) -> Message {
        let (attributes, delivery) = (self.system_attributes(call, from, &item), item.delivery);
        let id = first_id(&delivery).unwrap_or(delivery.id);
        let message_attributes = message::to_attributes(&delivery.headers, |name| self.wants_attribute(name));
        let body = message::to_body(delivery.payload, delivery.encoding.is_some(), &delivery.headers);
        Message {
            message_id: id.uuid(),
            receipt_handle: delivery.receipt,
            body_md5: message::md5(&body),
            body,
            attributes,
            attributes_md5: message::md5_of(&message_attributes),
            message_attributes,
        }
    }

    fn wants_attribute(&self, name: &str) -> bool {
        self.message_attribute_names.iter().any(|wanted| match wanted.strip_suffix('*') {
            Some(prefix) => name.starts_with(prefix.strip_suffix('.').unwrap_or(prefix)),
            None => is_all(wanted) || wanted == name,
        })
    }

    fn system_attributes(&self, call: &Call, from: &Named, item: &ReceivedItem) -> BTreeMap<&'static str, String> {
        let (delivery, is_fifo) = (&item.delivery, from.name.is_fifo());
        let header = |name: &str| delivery.headers.get(name).cloned();
        let source = || Some(call.addresses.arn(&QueueName::of(&header(DEAD_LETTER_FROM)?.parse().ok()?)));
        // A moved message has a new one, so that sending it back is not taken for a duplicate.
        let once = || first_id(delivery).map(MessageId::uuid).or_else(|| header(DEDUPLICATION_ID));
        let all: [(_, &dyn Fn() -> Option<String>); _] = [
            ("SenderId", &|| Some(call.addresses.account.into())),
            ("SentTimestamp", &|| Some(delivery.published_at.as_millis().to_string())),
            ("ApproximateReceiveCount", &|| Some(item.receives.to_string())),
            ("ApproximateFirstReceiveTimestamp", &|| Some(item.first_received_at.as_millis().to_string())),
            ("SequenceNumber", &|| is_fifo.then(|| sequence_number(delivery.id))),
            ("MessageGroupId", &|| if is_fifo { Some(delivery.key.to_string()) } else { header(GROUP_ID) }),
            ("MessageDeduplicationId", &|| is_fifo.then(|| once().unwrap_or_else(|| delivery.id.uuid()))),
            (TRACE_ATTRIBUTE, &|| header(TRACE_HEADER)),
            ("DeadLetterQueueSourceArn", &source),
        ];
        let wanted = || self.attribute_names.iter().chain(&self.message_system_attribute_names);
        let chosen = all.into_iter().filter(|(name, _)| wanted().any(|it| it == name || is_all(it)));
        chosen.filter_map(|(name, value)| Some((name, value()?))).collect()
    }
}
