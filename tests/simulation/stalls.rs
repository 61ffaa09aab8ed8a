//! One kind of call to the store is slow, and nothing else goes wrong. So what must not wait for it can be timed.

use std::time::Duration;

use keylane_api::Session;
use keylane_model::{
    SubscriptionSpec,
    wire::{Ack, PublishSpec, ReceiptStatus, Receive},
};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    caller::{Caller, name, request},
    cluster::ADMIN_TOKEN,
    store::{STALL, Stall},
    subscriber::whole_list,
};

/// Long enough for the brokers to know of each other, and so for a stream to stay with its owner.
const TIME_TO_SETTLE: Duration = Duration::from_secs(15);

pub async fn run(caller: &Caller) -> Vec<String> {
    let settings = json!({"stream": caller.stream, "lease": "3s"});
    let stream = || request::<keylane_model::StreamSpec>(&json!({}));
    caller.insist(async |session| session.put_stream(&caller.stream, stream()).await).await;
    let billing = || request::<SubscriptionSpec>(&settings);
    caller.insist(async |session| session.put_subscription(&name("billing"), billing()).await).await;
    sleep(TIME_TO_SETTLE).await;
    let outcomes = [
        messages_fire_and_are_cancelled_before_their_rows_are_written(caller).await,
        a_lease_outlasts(caller, Stall::FenceChecks).await,
        a_lease_outlasts(caller, Stall::EndOfJournal).await,
    ];
    outcomes.into_iter().filter_map(Result::err).collect()
}

async fn messages_fire_and_are_cancelled_before_their_rows_are_written(caller: &Caller) -> Result<(), String> {
    let session = session(caller).await;
    let schedule = async |key: &str, delay: &str, timer: Option<&str>| {
        let message = request::<PublishSpec>(&json!({"key": key, "payload": 0, "delay": delay, "timer": timer}));
        session.publish(&caller.stream, message).await.expect("a sound broker").id
    };
    schedule("written", "1500ms", None).await;
    schedule("moved", "1400ms", Some("timeout")).await;
    let written = schedule("cancelled", "1300ms", None).await;
    session.scheduled(&caller.stream, request(&whole_list())).await.expect("a sound broker");

    stall(caller, Some(Stall::ScheduledRows));
    schedule("never", "1h", None).await;
    schedule("last", "2s", None).await;
    schedule("first", "500ms", Some("timeout")).await;
    schedule("moved", "1h", Some("timeout")).await;
    for id in [written, schedule("cancelled", "1s", None).await, schedule("cancelled", "1s", Some("timeout")).await] {
        session.cancel(&caller.stream, id).await.map_err(|problem| format!("a cancel failed: {problem}"))?;
    }
    for wait in [STALL * 3 / 4, STALL * 3] {
        sleep(wait).await;
        let log = session.browse(&caller.stream, request(&whole_list())).await.expect("a sound broker").items;
        let keys = Vec::from_iter(log.iter().map(|message| message.key.as_str()));
        if keys != ["first", "written", "last"] {
            return Err(format!("while the rows were behind, {keys:?} fired within {wait:?}"));
        }
    }
    Ok(())
}

async fn a_lease_outlasts(caller: &Caller, what: Stall) -> Result<(), String> {
    let (cluster, billing) = (&caller.cluster, name("billing"));
    let received = session(caller).await.receive(&billing, Receive::default()).await.expect("a sound broker");
    let receipts = Vec::from_iter(received.messages.into_iter().map(|message| message.receipt));
    if what == Stall::EndOfJournal {
        for (index, broker) in cluster.brokers().into_iter().enumerate() {
            broker.change(|condition| condition.dead = true);
            cluster.start_broker(index);
        }
    }
    stall(caller, Some(what));
    let browse = async |session: Session| session.browse(&caller.stream, request(&whole_list())).await;
    caller.insist(browse).await;
    stall(caller, None);
    let acked = session(caller).await.ack(&billing, Ack { receipts }).await.map(|reply| reply.results[0].status);
    (acked == Ok(ReceiptStatus::Ok)).then_some(()).ok_or_else(|| format!("after slow {what:?}, an ack got {acked:?}"))
}

fn stall(caller: &Caller, what: Option<Stall>) {
    caller.cluster.brokers().iter().for_each(|broker| broker.change(|condition| condition.stall = what));
}

/// Unlike a [`Caller`], it neither gives up nor pauses.
async fn session(caller: &Caller) -> Session {
    let broker = caller.cluster.brokers()[0].broker().expect("a live broker");
    broker.session(Some(ADMIN_TOKEN), Some(caller.project)).await.expect("a sound broker")
}
