//! Sending to a queue, and receiving from it with leases whose messages are settled one by one.

use keylane_engine::calls::{
    Call, Dedup,
    itemized::{AckAlone, CountDepth, HoldFor, ReceiveItems, ReceivedItem},
    publish::{Publish, PublishOnce},
    scheduled::CancelAll,
};
use keylane_lanes::{Depth, Held};
use keylane_model::{
    Code, Duration, Permission, Problem,
    wire::{BatchSpec, LogEnd, PublishSpec, Published, Seek},
};

use super::{Named, Session, queues::Queue};
use crate::credentials::Principal;

const FEATURE: &str = "The SQS endpoint";

impl Session {
    /// Publishes to its stream, all or nothing. The caller bounds the headers, which may be larger than a publish's.
    pub async fn send(
        &self,
        queue: &Queue,
        messages: Vec<PublishSpec>,
        dedup: Dedup,
    ) -> Result<Vec<Published>, Problem> {
        let stream = &queue.settings().stream;
        if let Some(owner) = &queue.settings().stream_project {
            let detail =
                format!("This queue reads a stream of project `{owner}`, and only that project may send to it.");
            return Err(Code::Forbidden.because(detail));
        }
        self.require(Permission::Publish, stream).await?;
        self.node().require_level(FEATURE).await?;
        let call = PublishOnce(Publish(BatchSpec::new(messages, None)), dedup);
        self.counted(self.call(Permission::Publish, Named::StreamOf(queue.name(), stream), call).await)
    }

    pub async fn receive_items(&self, queue: &Queue, mut request: ReceiveItems) -> Result<Vec<ReceivedItem>, Problem> {
        if let Principal::Key(key) = &self.principal {
            request.consumer.get_or_insert_with(|| key.name.clone());
        }
        self.on_items(queue, request).await
    }

    /// Answers, for each handle, whether it is this queue's.
    pub async fn ack_alone(&self, queue: &Queue, handles: Vec<String>) -> Result<Vec<bool>, Problem> {
        self.on_items(queue, AckAlone(handles)).await
    }

    /// Answers `None` for a handle that is not this queue's.
    pub async fn hold_for(&self, queue: &Queue, holds: Vec<(String, Duration)>) -> Result<Vec<Option<Held>>, Problem> {
        self.on_items(queue, HoldFor(holds)).await
    }

    async fn on_items<C: Call>(&self, queue: &Queue, call: C) -> Result<C::Reply, Problem> {
        self.require(Permission::Consume, queue.name()).await?;
        self.node().require_level(FEATURE).await?;
        self.call(Permission::Consume, Named::Subscription(queue.name()), call).await
    }

    pub async fn depth(&self, queue: &Queue) -> Result<Depth, Problem> {
        self.call(Permission::Observe, Named::Subscription(queue.name()), CountDepth).await
    }

    /// Skips all that waits, with a seek. Scheduled messages go too if the stream is this queue's alone.
    pub async fn purge(&self, queue: &Queue) -> Result<(), Problem> {
        let (name, published_by) = (queue.name(), self.node().now());
        self.require(Permission::Operate, name).await?;
        let mut next = queue.owns_stream().then(Default::default);
        while let Some(from) = next {
            next = self.call(Permission::Operate, Named::Subscription(name), CancelAll { published_by, from }).await?;
        }
        let seek = Seek { to: Some(LogEnd::Latest), skip_earlier: Some(true), ..Seek::default() };
        self.seek(name, seek).await.map(drop)
    }
}
