//! TagQueue, UntagQueue and ListQueueTags.

use keylane_model::{
    SubscriptionSpec,
    sqs::{QueueName, SqsSettings},
    wire::check_count,
};
use serde::{Deserialize, Serialize};

use crate::{
    attributes::Values,
    call::{Call, Done, OnQueue},
    fault::{Fault, Kind, missing},
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct Retag {
    queue_url: Option<String>,
    tags: Values,
    tag_keys: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Tagged {
    #[serde(skip_serializing_if = "Values::is_empty")]
    tags: Values,
}

pub(crate) fn check(queue: &QueueName, tags: &Values) -> Result<(), Fault> {
    if tags.len() > SqsSettings::MOST_TAGS {
        return Err(Kind::InvalidParameterValue.because(format!("Too many tags added for queue {queue}.")));
    }
    Ok(())
}

pub(crate) async fn add(call: &Call<'_>, Retag { queue_url, tags, .. }: Retag) -> Result<Done, Fault> {
    let of = call.fresh_queue(queue_url.as_deref()).await?;
    if tags.is_empty() {
        return Err(missing("Tags"));
    }
    check(&of.name, &tags)?;
    let add = |spec: &mut SubscriptionSpec| spec.sqs.get_or_insert_default().tags.extend(tags.clone());
    Ok(call.session.revise_queue(&of.queue, None, add).await.map(|()| Done {})?)
}

pub(crate) async fn remove(call: &Call<'_>, Retag { queue_url, tag_keys, .. }: Retag) -> Result<Done, Fault> {
    let of = call.fresh_queue(queue_url.as_deref()).await?;
    if tag_keys.is_empty() {
        return Err(Kind::InvalidParameterValue.because("Tag keys must be between 1 and 128 characters in length."));
    }
    check_count("TagKeys", tag_keys.len())?;
    let remove = |spec: &mut SubscriptionSpec| {
        spec.sqs.iter_mut().for_each(|it| it.tags.retain(|key, _| !tag_keys.contains(key)))
    };
    Ok(call.session.revise_queue(&of.queue, None, remove).await.map(|()| Done {})?)
}

pub(crate) async fn list(call: &Call<'_>, request: OnQueue) -> Result<Tagged, Fault> {
    Ok(Tagged { tags: call.fresh_queue(request.queue_url.as_deref()).await?.sqs().tags.clone() })
}
