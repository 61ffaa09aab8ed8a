//! One kind of call to the store is slow, and nothing else goes wrong. So what must not wait for it can be timed.

use std::{sync::Arc, time::Duration};

use keylane_api::{Relayed, Session};
use keylane_model::{
    MessageId, StreamSpec, SubscriptionSpec, Time,
    wire::{Ack, PublishBatch, PublishSpec, ReceiptStatus, Receive},
};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::{
    caller::{Caller, name, request},
    cluster::{ADMIN_TOKEN, Cluster},
    store::{STALL, Stall},
    subscriber::whole_list,
};

/// Long enough for the brokers to know of each other, and so for a stream to stay with its owner.
pub const TIME_TO_SETTLE: Duration = Duration::from_secs(15);
/// More messages than a short read or a small transaction takes.
const MANY: usize = 150;

type Outcome = Result<(), String>;

pub async fn run(cluster: &Arc<Cluster>) -> Vec<String> {
    let script = async |stream| Script::new(Caller::new(cluster.clone(), name(stream))).await;
    let outcomes = [
        script("firing").await.messages_fire_and_are_cancelled_before_their_rows_are_written().await,
        script("folding").await.a_timer_whose_row_is_ahead_of_the_mark_leaves_none_behind().await,
        script("checking").await.a_lease_outlasts(Stall::FenceChecks).await,
        script("recovering").await.a_lease_outlasts(Stall::EndOfJournal).await,
        script("flooded").await.a_new_owner_fires_on_time_while_calls_wait_for_room().await,
    ];
    outcomes.into_iter().filter_map(Result::err).collect()
}

struct Script(Caller);

impl Script {
    async fn messages_fire_and_are_cancelled_before_their_rows_are_written(&self) -> Outcome {
        let (Self(Caller { stream, cluster, .. }), session) = (self, self.session().await);
        let together = Time::from_millis(cluster.now() + 2500);
        for _ in 0..MANY {
            self.publish("written", json!({"deliver_at": together})).await;
        }
        self.arm("moved", "1500ms").await;
        let written = self.publish("cancelled", json!({"delay": "1500ms"})).await;
        self.scheduled("written").await;

        self.stall(Some(Stall::ScheduledRows));
        self.arm("never", "1h").await;
        self.publish("last", json!({"deliver_at": together})).await;
        self.arm("first", "200ms").await;
        self.arm("moved", "1h").await;
        for id in [written, self.publish("cancelled", json!({"delay": "1s"})).await, self.arm("cancelled", "1s").await]
        {
            session.cancel(stream, id).await.map_err(|problem| format!("a cancel failed: {problem}"))?;
        }
        for wait in [STALL * 3 / 4, STALL * 3] {
            sleep(wait).await;
            let log = session.browse(stream, request(&whole_list())).await.expect("a sound broker").items;
            let keys = Vec::from_iter(log.iter().map(|message| message.key.as_str()));
            if keys != [&["first"][..], &["written"; MANY], &["last"]].concat() {
                return Err(format!("while the rows were behind, {keys:?} fired within {wait:?}"));
            }
        }
        Ok(())
    }

    async fn a_timer_whose_row_is_ahead_of_the_mark_leaves_none_behind(&self) -> Outcome {
        self.stall(Some(Stall::ScheduledRows));
        self.arm("first", "1h").await;
        sleep(STALL / 4).await;
        // These two are written as one, and the mark then stays before the messages between them.
        self.arm("moved", "1h").await;
        for _ in 0..MANY {
            self.publish("between", json!({"delay": "1h"})).await;
        }
        self.arm("moved", "1h").await;
        sleep(STALL * 2).await;

        let last = self.arm("moved", "1h").await;
        self.crash();
        let left = self.scheduled("moved").await;
        (left == [last]).then_some(()).ok_or_else(|| format!("a timer stands for {left:?}, and not for {last:?}"))
    }

    async fn a_new_owner_fires_on_time_while_calls_wait_for_room(&self) -> Outcome {
        let Self(Caller { stream, .. }) = self;
        self.stall(Some(Stall::ScheduledRows));
        self.arm("inherited", "1h").await;
        self.crash();
        self.stall(Some(Stall::ScheduledRows));
        self.0.insist(async |session| session.browse(stream, request(&whole_list())).await).await;

        self.publish("due", json!({"delay": "1s"})).await;
        let (session, message) = (self.session().await, json!({"key": "flood", "payload": 0, "delay": "1h"}));
        let batch = request::<PublishBatch>(&json!({"messages": vec![message; 1000]}));
        let flood = async { while session.publish_batch(stream, batch.clone()).await.is_ok() {} };
        timeout(Duration::from_millis(1500), flood).await.err().ok_or("a flood was refused")?;
        let log = session.browse(stream, request(&whole_list())).await.expect("a sound broker").items;
        (log.len() == 1).then_some(()).ok_or_else(|| "a message did not fire on time in a flood".into())
    }

    async fn a_lease_outlasts(&self, what: Stall) -> Outcome {
        let (caller @ Caller { stream, .. }, session) = (&self.0, self.session().await);
        let settings = request::<SubscriptionSpec>(&json!({"stream": stream, "lease": "3s"}));
        session.put_subscription(stream, settings).await.expect("a sound broker");
        self.publish("leased", json!({})).await;
        let received =
            session.receive(stream, Receive::default()).await.and_then(Relayed::read).expect("a sound broker");
        let receipts = Vec::from_iter(received.messages.into_iter().map(|message| message.receipt));
        if what == Stall::EndOfJournal {
            self.crash();
        }
        self.stall(Some(what));
        caller.insist(async |session| session.browse(stream, request(&whole_list())).await).await;
        let acked = self.session().await.ack(stream, Ack { receipts }).await.map(|reply| reply.results[0].status);
        (acked == Ok(ReceiptStatus::Ok)).then_some(()).ok_or_else(|| format!("after {what:?}, an ack got {acked:?}"))
    }

    async fn new(caller: Caller) -> Self {
        caller
            .insist(async |session| session.put_stream(&caller.stream, request::<StreamSpec>(&json!({}))).await)
            .await;
        let script = Self(caller);
        script.stall(None);
        sleep(TIME_TO_SETTLE).await;
        script
    }

    async fn publish(&self, key: &str, mut message: Value) -> MessageId {
        (message["key"], message["payload"]) = (json!(key), json!(0));
        self.session().await.publish(&self.0.stream, request::<PublishSpec>(&message)).await.expect("a sound broker").id
    }

    async fn arm(&self, key: &str, delay: &str) -> MessageId {
        self.publish(key, json!({"timer": "timeout", "delay": delay})).await
    }

    /// It waits for the rows.
    async fn scheduled(&self, key: &str) -> Vec<MessageId> {
        let list = async |session: Session| session.scheduled(&self.0.stream, request(&json!({"key": key}))).await;
        self.0.insist(list).await.items.iter().map(|message| message.id).collect()
    }

    fn stall(&self, what: Option<Stall>) {
        self.0.cluster.brokers().iter().for_each(|broker| broker.change(|condition| condition.stall = what));
    }

    /// Every broker starts again, with no stall.
    fn crash(&self) {
        for (index, broker) in self.0.cluster.brokers().into_iter().enumerate() {
            broker.change(|condition| condition.dead = true);
            self.0.cluster.start_broker(index);
        }
    }

    /// Unlike a [`Caller`], it neither gives up nor pauses.
    async fn session(&self) -> Session {
        let broker = self.0.cluster.brokers()[0].broker().expect("a live broker");
        broker.session(Some(ADMIN_TOKEN), Some(self.0.project)).await.expect("a sound broker")
    }
}
