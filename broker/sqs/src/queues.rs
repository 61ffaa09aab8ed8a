//! Finding, listing, creating, purging and deleting queues.

use keylane_model::{
    Code, Duration, MaxAttempts, Size, Start, StreamSpec, SubscriptionSpec,
    sqs::{QueueName, SqsSettings},
};
use serde::{Deserialize, Serialize};

use crate::{
    attributes::{Changes, Values, wrong_type},
    call::{Call, Done, OnQueue},
    fault::{Fault, Kind, missing, within},
    send::DEDUPLICATION_WINDOW,
    tags,
};

const RETENTION: Duration = Duration::from_days(4);
const IN_FLIGHT: u32 = 120_000;
const PAGE: u64 = 1000;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct ByName {
    queue_name: Option<String>,
    #[serde(rename = "QueueOwnerAWSAccountId")]
    account: Option<String>,
    attributes: Values,
    #[serde(rename = "tags")]
    tags: Values,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Found {
    queue_url: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct List {
    queue_url: Option<String>,
    queue_name_prefix: Option<String>,
    next_token: Option<String>,
    max_results: Option<i64>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Listed {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    queue_urls: Vec<String>,
    #[serde(rename = "queueUrls", skip_serializing_if = "Option::is_none")]
    source_urls: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_token: Option<String>,
}

pub(crate) async fn url(call: &Call<'_>, request: ByName) -> Result<Found, Fault> {
    let account = request.account.as_deref().unwrap_or(call.addresses.account);
    let name = call.addresses.queue_in(account, &request.queue_name.ok_or_else(|| missing("QueueName"))?)?;
    Ok(Found { queue_url: call.addresses.url(&call.fresh(name).await?.name) })
}

pub(crate) async fn list(call: &Call<'_>, request: List) -> Result<Listed, Fault> {
    let prefix = request.queue_name_prefix.as_deref().unwrap_or_default();
    let (queue_urls, next_token) = request.page(call, |name, _| name.as_str().starts_with(prefix)).await?;
    Ok(Listed { queue_urls, next_token, ..Listed::default() })
}

pub(crate) async fn list_sources(call: &Call<'_>, request: List) -> Result<Listed, Fault> {
    let target = call.fresh_queue(request.queue_url.as_deref()).await?;
    let stream = Some(target.queue.settings()).filter(|it| it.stream_project.is_none()).map(|it| &it.stream);
    let is_source =
        |_: &QueueName, spec: &SubscriptionSpec| stream.is_some() && spec.dead_letter_stream.as_ref() == stream;
    let (urls, next_token) = request.page(call, is_source).await?;
    Ok(Listed { source_urls: Some(urls), next_token, ..Listed::default() })
}

impl List {
    /// A token is the last name that was shown. As in SQS, there is none unless the request has a limit.
    async fn page(
        &self,
        call: &Call<'_>,
        is_wanted: impl Fn(&QueueName, &SubscriptionSpec) -> bool,
    ) -> Result<(Vec<String>, Option<String>), Fault> {
        let most = self.max_results.map_or(Ok(PAGE), |most| within("MaxResults", most, 1, PAGE))? as usize;
        let all = call.session.queues().await?.into_iter().map(|(name, spec)| (QueueName::of(&name), spec));
        let later = all.filter(|(name, _)| Some(name.as_str()) > self.next_token.as_deref());
        let mut names: Vec<_> = later.filter(|(name, spec)| is_wanted(name, spec)).map(|(name, _)| name).collect();
        names.sort_unstable();
        let next_token = (self.max_results.is_some() && names.len() > most).then(|| names[most - 1].to_string());
        Ok((names.iter().take(most).map(|name| call.addresses.url(name)).collect(), next_token))
    }
}

pub(crate) async fn create(call: &Call<'_>, request: ByName) -> Result<Found, Fault> {
    let irregular = || {
        Kind::InvalidParameterValue
            .because("Can only include alphanumeric characters, hyphens, or underscores. 1 to 80 in length")
    };
    let name: QueueName = request.queue_name.unwrap_or_default().parse().map_err(|_| irregular())?;
    let changes = Changes::read(call, &name, &request.attributes).await?;
    let found = Found { queue_url: call.addresses.url(&name) };
    let present = match call.fresh(name.clone()).await {
        Err(absent) if absent.kind == Kind::QueueDoesNotExist => {
            if !QueueName::is_regular(name.as_str()) {
                return Err(irregular());
            } else if name.is_fifo() && !request.attributes.contains_key("FifoQueue") {
                return Err(wrong_type());
            }
            let (stream, mut subscription) = defaults(&name);
            changes.apply(&mut subscription);
            tags::check(&name, &request.tags)?;
            subscription.sqs.get_or_insert_default().tags = request.tags;
            match call.session.create_queue(&subscription, stream, changes.retention).await {
                Err(raced) if raced.code == Code::AlreadyExists => call.fresh(name).await?,
                outcome => return Ok(outcome.map(|()| found)?),
            }
        }
        present => present?,
    };
    match changes.differs_from(&present) {
        Some(attribute) => Err(Kind::QueueNameExists.because(format!(
            "A queue already exists with the same name and a different value for attribute {attribute}"
        ))),
        None => Ok(found),
    }
}

/// The settings under which a stream and a subscription behave as a new queue does in SQS.
fn defaults(name: &QueueName) -> (StreamSpec, SubscriptionSpec) {
    let (mut stream, mut subscription) = (StreamSpec::default(), SubscriptionSpec::new(name.subscription().clone()));
    (stream.retention, stream.dedup_window) = (RETENTION, DEDUPLICATION_WINDOW);
    // A body that is not JSON is stored as a string, where each character may need an escape.
    stream.limits.max_message_size = Size(3 * SqsSettings::LARGEST_MESSAGE.0);
    (subscription.start, subscription.max_in_flight) = (Start::Latest, IN_FLIGHT);
    let retry = &mut subscription.retry;
    (retry.max_attempts, retry.initial_backoff) = (MaxAttempts::Unlimited, Duration::ZERO);
    (stream, subscription)
}

pub(crate) async fn delete(call: &Call<'_>, request: OnQueue) -> Result<Done, Fault> {
    call.session.delete_queue(&call.fresh_queue(request.queue_url.as_deref()).await?.queue).await?;
    Ok(Done {})
}

pub(crate) async fn purge(call: &Call<'_>, request: OnQueue) -> Result<Done, Fault> {
    call.session.purge(&call.fresh_queue(request.queue_url.as_deref()).await?.queue).await?;
    Ok(Done {})
}
