//! GetQueueAttributes and SetQueueAttributes.

mod change;
mod redrive;

use std::collections::BTreeMap;

use keylane_model::{
    Code, Duration,
    sqs::{DeduplicationScope, FifoThroughputLimit},
    wire::check_count,
};
use serde::{Deserialize, Serialize};

pub(crate) use self::change::{Changes, wrong_type};
use crate::{
    call::{Call, Done, Named},
    fault::{Fault, Kind, missing, unknown_attribute},
};

pub(crate) type Values = BTreeMap<String, String>;

const COUNTS: [&str; 3] =
    ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible", "ApproximateNumberOfMessagesDelayed"];
const TIMES: [&str; 2] = ["CreatedTimestamp", "LastModifiedTimestamp"];
/// No queue here has one of these.
const NEVER_SET: [&str; 4] = ["Policy", "KmsMasterKeyId", "KmsDataKeyReusePeriodSeconds", "RedriveAllowPolicy"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct Get {
    queue_url: Option<String>,
    attribute_names: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct Set {
    queue_url: Option<String>,
    attributes: Values,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Shown {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    attributes: BTreeMap<&'static str, String>,
}

pub(crate) async fn get(call: &Call<'_>, Get { queue_url, attribute_names: names }: Get) -> Result<Shown, Fault> {
    let of = call.fresh_queue(queue_url.as_deref()).await?;
    check_count("AttributeNames", names.len())?;
    let settings = settings(call, &of);
    let known = || settings.iter().map(|(name, _)| *name).chain(COUNTS).chain(TIMES).chain(NEVER_SET).chain(["All"]);
    if let Some(name) = names.iter().find(|name| !known().any(|known| known == *name)) {
        return Err(unknown_attribute(name));
    }
    let is_named = |name: &&str| names.iter().any(|it| it == name);
    let is_wanted = |name: &&str| is_named(name) || is_named(&"All");
    let mut attributes: BTreeMap<_, _> =
        settings.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
    if TIMES.iter().any(is_wanted) {
        let times: [_; 2] = call.session.queue_times(&of.queue).await?.into();
        attributes.extend(TIMES.into_iter().zip(times.map(|time| (time.as_millis() / 1000).to_string())));
    }
    if COUNTS.iter().any(is_wanted) {
        match call.session.depth(&of.queue).await {
            Ok(it) => attributes
                .extend(COUNTS.into_iter().zip([it.waiting, it.withheld, it.scheduled].map(|it| it.to_string()))),
            // A key that may only send still learns how to.
            Err(problem) if problem.code == Code::Forbidden && !COUNTS.iter().any(is_named) => {}
            Err(problem) => return Err(problem.into()),
        }
    }
    attributes.retain(|name, _| is_wanted(name));
    Ok(Shown { attributes })
}

fn settings(call: &Call, of: &Named) -> [(&'static str, Option<String>); 12] {
    let (sqs, if_fifo) = (of.sqs(), |text: &str| of.name.is_fifo().then(|| text.to_owned()));
    let seconds = |time: Duration| Some(time.as_millis().div_ceil(1000).to_string());
    let scope = match sqs.deduplication_scope {
        DeduplicationScope::Queue => "queue",
        DeduplicationScope::MessageGroup => "messageGroup",
    };
    let limit = match sqs.fifo_throughput_limit {
        FifoThroughputLimit::PerQueue => "perQueue",
        FifoThroughputLimit::PerMessageGroupId => "perMessageGroupId",
    };
    [
        ("QueueArn", Some(call.addresses.arn(&of.name))),
        ("VisibilityTimeout", seconds(of.visibility_timeout())),
        ("MaximumMessageSize", Some(of.max_message_size().to_string())),
        ("MessageRetentionPeriod", seconds(of.queue.stream().retention)),
        ("DelaySeconds", seconds(sqs.delay)),
        ("ReceiveMessageWaitTimeSeconds", seconds(sqs.wait)),
        ("RedrivePolicy", redrive::show(call, of)),
        ("SqsManagedSseEnabled", Some("false".into())),
        ("FifoQueue", if_fifo("true")),
        ("ContentBasedDeduplication", if_fifo(&sqs.content_based_deduplication.to_string())),
        ("DeduplicationScope", if_fifo(scope)),
        ("FifoThroughputLimit", if_fifo(limit)),
    ]
}

pub(crate) async fn set(call: &Call<'_>, Set { queue_url, attributes }: Set) -> Result<Done, Fault> {
    let of = call.fresh_queue(queue_url.as_deref()).await?;
    if attributes.is_empty() {
        return Err(missing("Attribute.Name"));
    }
    let changes = Changes::read(call, &of.name, &attributes).await?;
    if of.name.is_fifo() && changes.shortens_delay(&of) && call.session.depth(&of.queue).await?.scheduled > 0 {
        return Err(Kind::InvalidAttributeValue.because(
            "With a lower DelaySeconds, new messages would overtake those that are delayed now. \
             Stop sending until ApproximateNumberOfMessagesDelayed is 0, and then lower it. \
             If only native timers wait, change `sqs.delay` in the subscription's settings.",
        ));
    }
    call.session.revise_queue(&of.queue, changes.retention, |spec| changes.apply(spec)).await?;
    Ok(Done {})
}
