//! Publishing, consuming and reading messages.

use keylane_engine::{
    calls::{
        Call, Relayed,
        browse::Browse,
        checkpoints::{DeleteCheckpoint, GetCheckpoint, ListCheckpoints},
        consume::{Receive, Settle, has_lost},
        no_message,
        publish::Publish,
        scheduled::{Cancel, CancelTimer, ListScheduled},
        trace::{Identify, Trace},
    },
    cluster::Subject,
};
use keylane_model::{
    Code, Duration, MessageId, Name, Permission, Problem,
    wire::{
        self, BatchSpec, BrowseQuery, Checkpoint, CheckpointName, KeyQuery, MessageDetails, NackSpec, Page, PageQuery,
        PublishSpec, Published, ReceiptResults, ReceiveSpec, ReceivedDetails, ScheduledDetails, ScheduledQuery,
        StepStatus, TimerName, TraceDetails,
    },
};

use super::{Named, Session, settings::COUNT_PATIENCE};

impl Session {
    pub async fn publish(&self, stream: &Name, message: impl Into<PublishSpec>) -> Result<Published, Problem> {
        let mut message = message.into();
        message.validate()?;
        let request_id = message.request_id.take();
        match self.publish_batch(stream, BatchSpec::new(vec![message], request_id)).await {
            Ok(published) => Ok(published.read()?[0]),
            Err(problem) => Err(Problem { indexes: Vec::new(), ..problem }),
        }
    }

    /// Takes a batch from [`BatchSpec::parse`], which has validated it.
    pub async fn publish_batch(
        &self,
        stream: &Name,
        batch: impl Into<BatchSpec>,
    ) -> Result<Relayed<Vec<Published>>, Problem> {
        let batch = batch.into();
        if batch.messages.iter().any(PublishSpec::names_timers) {
            self.require(Permission::Publish, stream).await?;
            let faults = batch.messages.iter().map(|message| self.check_calendar(message));
            Problem::for_batch(faults.enumerate().filter_map(|(index, it)| Some((index, it.err()?))).take(1))?;
            self.node().require_level("A named timer").await?;
        }
        if batch.messages.iter().any(PublishSpec::has_traits) {
            self.require(Permission::Publish, stream).await?;
            self.node().require_level("A `ttl`, an `encoding` or a `content_type`").await?;
        }
        if batch.checkpoint.is_some() {
            self.require(Permission::Publish, stream).await?;
            self.node().require_level("A checkpoint").await?;
        }
        if batch.messages.iter().any(|message| starts_with_raw_value(message.payload.as_json())) {
            self.require(Permission::Publish, stream).await?;
            self.node().catalog().require_level("A payload with this first key").await?;
        }
        self.counted(self.call(Permission::Publish, Named::StreamOrNew(stream), Publish(batch)).await)
    }

    pub async fn checkpoint(&self, stream: &Name, name: CheckpointName) -> Result<Checkpoint, Problem> {
        self.on_checkpoints(stream, GetCheckpoint(name)).await
    }

    pub async fn checkpoints(&self, stream: &Name, query: PageQuery) -> Result<Page<Checkpoint>, Problem> {
        self.on_checkpoints(stream, ListCheckpoints(query)).await
    }

    pub async fn delete_checkpoint(&self, stream: &Name, name: CheckpointName) -> Result<(), Problem> {
        self.on_checkpoints(stream, DeleteCheckpoint(name)).await
    }

    /// None of these raises the format level: there is a checkpoint only once a publish has.
    async fn on_checkpoints<C: Call>(&self, stream: &Name, call: C) -> Result<C::Reply, Problem> {
        self.call(Permission::Publish, Named::Stream(stream), call).await
    }

    pub async fn browse(&self, stream: &Name, query: BrowseQuery) -> Result<Page<MessageDetails>, Problem> {
        self.call(Permission::Read, Named::Stream(stream), Browse(query)).await
    }

    pub async fn scheduled(&self, stream: &Name, query: ScheduledQuery) -> Result<Page<ScheduledDetails>, Problem> {
        self.call(Permission::Read, Named::Stream(stream), ListScheduled(query)).await
    }

    pub async fn cancel(&self, stream: &Name, id: MessageId) -> Result<(), Problem> {
        self.call(Permission::Publish, Named::Stream(stream), Cancel(id)).await
    }

    pub async fn cancel_timer(&self, stream: &Name, timer: TimerName, query: KeyQuery) -> Result<(), Problem> {
        self.require(Permission::Publish, stream).await?;
        self.node().require_level("A named timer").await?;
        self.call(Permission::Publish, Named::Stream(stream), CancelTimer(query.key, timer)).await
    }

    pub async fn trace(&self, id: MessageId) -> Result<TraceDetails, Problem> {
        let stream = self.node().stream_by_incarnation(id.stream).await?.ok_or_else(|| no_message(id))?;
        let mut call = Trace { id, project: self.project.clone(), scopes: self.scopes().clone() };
        let mut trace = self.node().call(&Subject { stream, subscription: None }, &mut call).await?;
        if let Some(cause) = &mut trace.caused_by {
            // Another stream's trouble must not hide this trace.
            let found = tokio::time::timeout(COUNT_PATIENCE, self.identify(cause.id)).await;
            cause.id = found.ok().flatten().unwrap_or(cause.id);
        }
        Ok(trace)
    }

    /// The id of the message in a record. One that was scheduled or redriven was first written elsewhere.
    async fn identify(&self, record: MessageId) -> Option<MessageId> {
        let stream = self.node().stream_by_incarnation(record.stream).await.ok()??;
        self.node().call(&Subject { stream, subscription: None }, &mut Identify(record.position)).await.ok()?
    }

    pub async fn receive(
        &self,
        name: &Name,
        request: impl Into<ReceiveSpec>,
    ) -> Result<Relayed<ReceivedDetails>, Problem> {
        let mut request = request.into();
        let (steps, mut request) = (std::mem::take(&mut request.steps), wire::Receive::from(request));
        request.validate()?;
        let steps = if steps.is_empty() { Vec::new() } else { Box::pin(self.vet(name, steps)).await? };
        let receive =
            |request, steps| self.call(Permission::Consume, Named::Subscription(name), Receive { request, steps });
        let acks = !steps.is_empty() || request.ack.as_ref().is_some_and(|receipts| !receipts.is_empty());
        // Acks are answered before any wait, which a change of owner may cut off and repeat long after.
        let wait = request.wait.take_if(|wait| acks && *wait > Duration::ZERO);
        let rest = wait.map(|wait| wire::Receive {
            wait: Some(wait),
            ack: None,
            consumer: request.consumer.clone(),
            request_id: request.request_id.clone(),
            ..request
        });
        let first = receive(request, steps).await?;
        let Some(rest) = rest else { return Ok(first) };
        if first.surely_has_messages() {
            return Ok(first);
        }
        let mut first = first.read()?;
        let has_news = has_lost(&first.acks) || first.steps.iter().any(|step| step.status != StepStatus::Ok);
        if first.messages.is_empty() && !has_news {
            match Box::pin(receive(rest, Vec::new())).await.and_then(Relayed::read) {
                Ok(later) => first.messages = later.messages,
                Err(problem) if problem.code == Code::OutcomeUnknown => return Err(problem),
                // The acks took effect, so they are answered. The next receive meets the refusal.
                Err(_) => {}
            }
        }
        Ok(Relayed::Made(first))
    }

    pub async fn ack(&self, subscription: &Name, request: wire::Ack) -> Result<ReceiptResults, Problem> {
        request.validate()?;
        self.settle(subscription, Settle::Ack(request)).await
    }

    pub async fn nack(&self, subscription: &Name, request: impl Into<NackSpec>) -> Result<ReceiptResults, Problem> {
        let mut request = request.into();
        request.validate()?;
        // The default is left out, so that an owner of any release can read the call.
        request.scope = request.wait().map(|(scope, _)| scope);
        if request.scope.is_some() {
            self.require(Permission::Consume, subscription).await?;
            self.node().require_level("A release with a `scope`").await?;
        }
        self.settle(subscription, Settle::Nack(request)).await
    }

    pub async fn extend(&self, subscription: &Name, request: wire::Extend) -> Result<ReceiptResults, Problem> {
        request.validate()?;
        self.settle(subscription, Settle::Extend(request)).await
    }

    async fn settle(&self, subscription: &Name, call: Settle) -> Result<ReceiptResults, Problem> {
        Ok(ReceiptResults { results: self.call(Permission::Consume, Named::Subscription(subscription), call).await? })
    }
}

/// Brokers below level 3 take this first key for serde_json's syntax, and could not deliver the message.
fn starts_with_raw_value(json: &str) -> bool {
    let first_key = |members| serde_json::Deserializer::from_str(members).into_iter::<String>().next()?.ok();
    let members = json.strip_prefix('{').map(str::trim_start);
    let could_be = |members: &&str| members.starts_with("\"$") || members.starts_with("\"\\");
    members.filter(could_be).and_then(first_key).is_some_and(|key| key == keylane_model::json::RAW_VALUE)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_first_key_counts_however_it_is_spelled() {
        for (json, counts) in [
            (r#"{ "$serde_json::private::RawValue": 1}"#, true),
            (r#"{"\u0024serde_json::private::RawValue": 1}"#, true),
            (r#"{"$ref": "$serde_json::private::RawValue"}"#, false),
            (r#"[{"$serde_json::private::RawValue": 1}]"#, false),
        ] {
            assert_eq!(super::starts_with_raw_value(json), counts, "{json}");
        }
    }
}
