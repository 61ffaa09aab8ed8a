//! SendMessage and SendMessageBatch.

use keylane_api::Dedup;
use keylane_model::{
    Duration, MessageId, Problem, quoted,
    sqs::{
        DeduplicationScope, SqsSettings,
        headers::{DEDUPLICATION_ID, GROUP_ID, TRACE_HEADER},
    },
    wire::PublishSpec,
};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{
    batch::{Outcomes, check_ids},
    call::{Call, Named},
    fault::{Fault, Kind, invalid, missing, seconds},
    message::{self, Attributes},
};

pub(crate) const DEDUPLICATION_WINDOW: Duration = Duration::from_secs(300);
const TOKEN_CHARS: usize = 128;
const NOT_FOR_THIS_TYPE: &str = "The request include parameter that is not valid for this queue type";
pub(crate) const TRACE_ATTRIBUTE: &str = "AWSTraceHeader";

/// A whole SendMessage, or one entry of a batch.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Outgoing {
    queue_url: Option<String>,
    #[serde(default)]
    id: String,
    #[serde(default)]
    message_body: String,
    delay_seconds: Option<i64>,
    #[serde(default)]
    message_attributes: Attributes,
    #[serde(default)]
    message_system_attributes: Attributes,
    message_deduplication_id: Option<String>,
    message_group_id: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct SendBatch {
    queue_url: Option<String>,
    #[serde(default)]
    entries: Vec<Outgoing>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Sent {
    message_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    sequence_number: Option<String>,
    #[serde(rename = "MD5OfMessageBody")]
    body_md5: String,
    #[serde(rename = "MD5OfMessageAttributes", skip_serializing_if = "Option::is_none")]
    attributes_md5: Option<String>,
    #[serde(rename = "MD5OfMessageSystemAttributes", skip_serializing_if = "Option::is_none")]
    system_attributes_md5: Option<String>,
}

/// It always has twenty digits, so it rises as text too. Unlike an offset, a delayed message has it from the start.
pub(crate) fn sequence_number(id: MessageId) -> String {
    (10u64.pow(19) + id.position.bits()).to_string()
}

/// A group's id, or one that stands for a message or a request.
pub(crate) fn check_token(parameter: &str, token: &str) -> Result<(), Fault> {
    if (1..=TOKEN_CHARS).contains(&token.len()) && token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Ok(());
    }
    Err(invalid(parameter, quoted(token), "Use 1 to 128 letters, digits and punctuation marks of ASCII"))
}

pub(crate) async fn one(call: &Call<'_>, request: Outgoing) -> Result<Sent, Fault> {
    let to = call.queue(request.queue_url.as_deref()).await?;
    request.check_ids_are_given(&to)?;
    send(call, &to, vec![request]).await?.remove(0)
}

pub(crate) async fn batch(call: &Call<'_>, mut request: SendBatch) -> Result<Outcomes<Sent>, Fault> {
    let to = call.queue(request.queue_url.as_deref()).await?;
    let ids: Vec<_> = request.entries.iter_mut().map(|entry| std::mem::take(&mut entry.id)).collect();
    check_ids("SendMessageBatchRequestEntry", &ids)?;
    let (bytes, most) = (request.entries.iter().map(Outgoing::size).sum::<u64>(), SqsSettings::LARGEST_MESSAGE.0);
    if bytes > most {
        let detail = format!("Batch requests cannot be longer than {most} bytes. You have sent {bytes} bytes.");
        return Err(Kind::BatchRequestTooLong.because(detail));
    }
    request.entries.iter().try_for_each(|entry| entry.check_ids_are_given(&to))?;
    Ok(Outcomes::new(ids, send(call, &to, request.entries).await?))
}

/// Stores those that are valid and that the stream's limits let in, in one commit.
async fn send(call: &Call<'_>, to: &Named, entries: Vec<Outgoing>) -> Result<Vec<Result<Sent, Fault>>, Fault> {
    let (mut outcomes, mut left) = (Vec::with_capacity(entries.len()), Vec::with_capacity(entries.len()));
    for (index, entry) in entries.into_iter().enumerate() {
        outcomes.push(entry.translate(to).map(|(message, sent)| {
            left.push((index, message));
            sent
        }));
    }
    let across_keys = to.sqs().deduplication_scope == DeduplicationScope::Queue;
    let dedup = Dedup { subscription: to.queue.id(), window: DEDUPLICATION_WINDOW, across_keys };
    while !left.is_empty() {
        let messages = left.iter().map(|(_, message)| message.clone()).collect();
        match call.session.send(&to.queue, messages, dedup).await {
            Ok(published) => {
                for ((index, _), id) in left.drain(..).zip(published.iter().map(|it| it.id)) {
                    let Ok(sent) = &mut outcomes[index] else { continue };
                    (sent.message_id, sent.sequence_number) =
                        (id.uuid(), to.name.is_fifo().then(|| sequence_number(id)));
                }
            }
            Err(problem) if problem.indexes.is_empty() => return Err(problem.into()),
            Err(problem) => refuse(to, &problem, &mut left, &mut outcomes),
        }
    }
    // An SDK waits and tries again only if the whole request fails.
    match outcomes.first() {
        Some(Err(first)) if outcomes.iter().all(|it| it.as_ref().is_err_and(|it| !it.is_senders())) => {
            Err(first.clone())
        }
        _ => Ok(outcomes),
    }
}

/// Takes out the messages that a limit has refused, and the later ones of their groups, which must not overtake them.
fn refuse(to: &Named, problem: &Problem, left: &mut Vec<(usize, PublishSpec)>, outcomes: &mut [Result<Sent, Fault>]) {
    let (mut closed, mut places) = (Vec::new(), 0..);
    left.retain(|(index, message)| {
        let is_named = places.next().is_some_and(|place| problem.indexes.contains(&place));
        closed.extend(is_named.then(|| message.key.clone()));
        let goes = closed.contains(&message.key);
        if is_named {
            // Any other limit is on a backlog, and lets the message in later.
            let fits = to.queue.stream().limits.check_payload(message.payload.as_json().len()).is_ok();
            let kind = if fits { Kind::RequestThrottled } else { Kind::InvalidParameterValue };
            outcomes[*index] = Err(kind.because(&problem.detail));
        } else if goes {
            outcomes[*index] = Err(Kind::RequestThrottled.because("An earlier message of its group was refused."));
        }
        !goes
    });
}

impl Outgoing {
    fn size(&self) -> u64 {
        (self.message_body.len() + message::size_of(&self.message_attributes)) as u64
    }

    /// Without them SQS refuses a whole batch.
    fn check_ids_are_given(&self, to: &Named) -> Result<(), Fault> {
        if to.name.is_fifo() && self.message_group_id.is_none() {
            return Err(missing("MessageGroupId"));
        } else if to.name.is_fifo() && self.message_deduplication_id.is_none() && !to.sqs().content_based_deduplication
        {
            return Err(Kind::InvalidParameterValue.because(
                "The queue should either have ContentBasedDeduplication enabled or MessageDeduplicationId provided explicitly",
            ));
        }
        Ok(())
    }

    fn check(&self, to: &Named) -> Result<(), Fault> {
        if self.message_body.is_empty() {
            return Err(missing("MessageBody"));
        } else if self.size() > to.max_message_size() {
            return Err(Kind::InvalidParameterValue.because(format!(
                "One or more parameters are invalid. Reason: Message must be shorter than {} bytes.",
                to.max_message_size()
            )));
        }
        message::check_characters("The body", &self.message_body)?;
        message::check_attributes(&self.message_attributes)?;
        for (name, attribute) in &self.message_system_attributes {
            if name != TRACE_ATTRIBUTE || !attribute.is_short_string() {
                let reason = "The only one is AWSTraceHeader, which is a String of up to 8 KiB";
                return Err(invalid("MessageSystemAttributes", quoted(name), reason));
            }
            attribute.check(name)?;
        }
        self.message_group_id.iter().try_for_each(|id| check_token("MessageGroupId", id))?;
        match &self.message_deduplication_id {
            Some(id) if !to.name.is_fifo() => Err(invalid("MessageDeduplicationId", quoted(id), NOT_FOR_THIS_TYPE)),
            id => id.iter().try_for_each(|id| check_token("MessageDeduplicationId", id)),
        }
    }

    /// In a FIFO queue no message has a delay of its own, with which it could overtake another.
    fn delay(&self, to: &Named) -> Result<Duration, Fault> {
        match self.delay_seconds {
            Some(given) if !to.name.is_fifo() => seconds("DelaySeconds", given, SqsSettings::LONGEST_DELAY),
            Some(given) if given != 0 => Err(invalid("DelaySeconds", given, NOT_FOR_THIS_TYPE)),
            _ => Ok(to.sqs().delay),
        }
    }

    /// The message, and its reply but for what storing it adds.
    fn translate(self, to: &Named) -> Result<(PublishSpec, Sent), Fault> {
        self.check(to)?;
        let delay = self.delay(to)?;
        let sent = Sent {
            message_id: String::new(),
            sequence_number: None,
            body_md5: message::md5(&self.message_body),
            attributes_md5: message::md5_of(&self.message_attributes),
            system_attributes_md5: message::md5_of(&self.message_system_attributes),
        };
        let mut headers = message::to_headers(self.message_attributes);
        let payload = message::to_payload(&self.message_body, &mut headers);
        headers.extend(self.message_system_attributes.into_values().map(|it| (TRACE_HEADER.into(), it.into_text())));
        let own_key = || format!("{:032x}", rand::random::<u128>());
        let (key, once) = match self.message_group_id {
            Some(group) if to.name.is_fifo() => {
                let by_content = || hex::encode(Sha256::digest(&self.message_body));
                (group, Some(self.message_deduplication_id.unwrap_or_else(by_content)))
            }
            Some(group) => {
                headers.insert(GROUP_ID.into(), group.clone());
                (format!("{group}/{}", own_key()), None)
            }
            None => (own_key(), None),
        };
        let mut message = PublishSpec::new(key.parse().expect("a token is a short key"), payload);
        message.idempotency_key = once.as_ref().map(|id| id.parse().expect("a token is a short label"));
        headers.extend(once.map(|id| (DEDUPLICATION_ID.into(), id)));
        (message.headers, message.delay) = (Some(headers), Some(delay).filter(|delay| *delay > Duration::ZERO));
        Ok((message, sent))
    }
}
