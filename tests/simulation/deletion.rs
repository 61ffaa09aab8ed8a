//! Deleting a subscription or a stream under load and faults, making it again, and waiting for the worker's purge.

use std::time::Duration;

use keylane_model::{
    Code,
    wire::{Ack, ReceiptStatus, Receive},
};
use keylane_store::{KeyRange, Table, catalog::SubscriptionRecord};
use keylane_tests::history::{Deed, Deletion, FlowControl, Rebirth, Span};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use crate::{
    caller::{Caller, Phase, expecting, name},
    cluster::Cluster,
    operator::{intervene, prefix},
    plan::{Doomed, Seat},
    scene::Scene,
    subscriber::Subscriber,
    tally::Event,
};

/// With no fault in force, a broker hears of a change within this.
const TIME_TO_HEAR: Duration = Duration::from_secs(5);
/// A write that lands after the first purges goes with the last, when its tombstone does.
const TIME_TO_PURGE: Duration = Duration::from_secs(400);

/// The first life of what is doomed. For a subscription, the scene shares its stream with the survivors'.
pub struct Victim {
    doomed: Doomed,
    scene: Scene,
    record: SubscriptionRecord,
}

pub struct Aftermath {
    victim: Victim,
    /// The second life of a stream.
    heir: Option<Scene>,
}

pub async fn prepare(survivors: &Scene) -> Option<Victim> {
    let (cluster, plan, doomed) = (&survivors.caller.cluster, &survivors.plan, survivors.plan.doomed?);
    let (caller, seat) = match doomed {
        Doomed::Subscription(seat) => (survivors.caller.colleague(survivors.caller.project), seat),
        Doomed::Stream(seat) => (Caller::new(cluster.clone(), name("drafts")), seat),
    };
    let mut scene = Scene::declare(caller, plan).await;
    scene.subscribe_plainly(seat).await;
    let path = format!("{}/{}", scene.subscribers[0].caller.project, seat.name);
    let record = cluster.catalog().get(&path).await.expect("a sound store").expect("a subscription");
    if let Doomed::Stream(_) = doomed {
        scene.publish(1, 60_000);
    }
    Some(Victim { doomed, scene, record })
}

pub async fn carry_out(victim: Option<Victim>, survivors: &mut Scene) -> Option<Aftermath> {
    let mut victim = victim?;
    let (cluster, old) = (survivors.caller.cluster.clone(), victim.scene.subscribers[0].clone());
    cluster.dice.wait(1000..=survivors.plan.millis / 2).await;
    // It leaves a row to purge, and a pause that must not outlive the subscription.
    intervene(&old, Deed::Pause(prefix("us/")), Value::Null).await;
    let (_, received) =
        old.caller.call(async |session| session.receive(&old.name, Receive::default()).await?.read()).await;
    let receipts = received.into_iter().flat_map(|it| it.messages).map(|it| it.receipt).collect();

    victim.scene.enter(Phase::Deleting);
    // The store often fails between the steps of a deletion, which the other faults would seldom hit.
    let (brokers, chance) = (cluster.brokers(), *cluster.dice.pick(&[0, 12]));
    let shake = |chance| brokers.iter().for_each(|broker| broker.change(|it| it.refusals = chance));
    shake(chance);
    delete(&victim, || shake(0)).await;
    cluster.dice.wait(0..=*cluster.dice.pick(&[20, 300, 2000])).await;
    victim.scene.enter(Phase::HungUp);
    victim.scene.traffic_ended().await;
    victim.scene.consumers_ended().await;
    let heir = match victim.doomed {
        Doomed::Subscription(seat) => {
            resubscribe(survivors, seat, Ack { receipts }).await;
            None
        }
        Doomed::Stream(seat) => {
            // A publish may have made it again.
            delete(&victim, || ()).await;
            let mut heir = Scene::declare(Caller::new(cluster.clone(), old.caller.stream), &survivors.plan).await;
            heir.subscribe_plainly(seat).await;
            heir.publish(1, survivors.plan.millis / 3);
            Some(heir)
        }
    };
    Some(Aftermath { victim, heir })
}

/// Returns once the deletion must be in force.
async fn delete(Victim { doomed, scene, .. }: &Victim, once_answered: impl FnOnce()) {
    let (old, is_stream) = (&scene.subscribers[0], matches!(doomed, Doomed::Stream(_)));
    let caller = scene.caller.colleague(if is_stream { scene.caller.project } else { old.caller.project });
    let (cluster, start, mut is_in_doubt) = (&caller.cluster, caller.tick(), false);
    let call = async |session: keylane_api::Session| {
        let deleted = if is_stream {
            session.delete_stream(&caller.stream).await
        } else {
            session.delete_subscription(&old.name).await
        };
        expecting(&[Code::NotFound], deleted)
    };
    let answer = loop {
        match caller.call(call).await.1 {
            Ok(answer) => break answer,
            Err(_) => is_in_doubt = true,
        }
    };
    once_answered();
    if !is_stream && answer.is_err() && is_in_doubt {
        // The try that deleted it may not have reached its owner, which then learns of it from the store.
        cluster.calm.cancelled().await;
        sleep(TIME_TO_HEAR).await;
    }
    let subscription = (!is_stream).then(|| old.label.clone());
    let deletion = Deletion { span: Span { start, end: caller.tick() }, subscription };
    cluster.say(format_args!("{}: {deletion:?}", caller.stream));
    caller.history.lock().deletions.push(deletion);
}

async fn resubscribe(scene: &mut Scene, seat: Seat, old_receipts: Ack) {
    let (mut heir, oldest_offset) =
        (Subscriber::new(&scene.caller, seat, &scene.plan), scene.stats().await.first_offset);
    heir.label += " again";
    heir.put(FlowControl::default()).await;
    let results = heir.caller.insist(async |session| session.ack(&heir.name, old_receipts.clone()).await).await.results;
    let took_old_receipt = results.iter().any(|result| result.status == ReceiptStatus::Ok);
    let rebirth = Rebirth { subscription: heir.label.clone(), oldest_offset, took_old_receipt };
    heir.caller.history.lock().rebirths.push(rebirth);
    scene.serve(heir);
}

impl Aftermath {
    pub async fn conclude(self) -> Vec<String> {
        let Self { victim: Victim { scene, record, .. }, heir } = self;
        let (cluster, stream, mut violations) = (&scene.caller.cluster, record.stream.0, Vec::new());
        let (tables, rows) = if let Some(mut heir) = heir {
            heir.traffic_ended().await;
            violations = heir.conclude().await;
            let mut history = scene.caller.history.lock();
            cluster.outages.add_to(&mut history);
            violations.extend(history.check_unfinished(scene.plan.conditions).iter().map(ToString::to_string));
            cluster.tally.add(Event::StreamDeleted, 1);
            (&Table::ALL[..], KeyRange::prefix(&[stream]))
        } else {
            cluster.tally.add(Event::SubscriptionDeleted, 1);
            (&[Table::DeadLetters, Table::Operations][..], KeyRange::prefix(&[stream, record.incarnation.0]))
        };
        violations.extend(await_purge(cluster, tables, rows).await.err());
        violations
    }
}

pub async fn await_purge(cluster: &Cluster, tables: &[Table], rows: KeyRange) -> Result<(), String> {
    let purged = async {
        while cluster.table_with_data(tables, rows).await.is_some() {
            sleep(Duration::from_secs(1)).await;
        }
    };
    if timeout(TIME_TO_PURGE, purged).await.is_ok() {
        return Ok(());
    }
    Err(format!("the worker left rows of what was deleted in {:?}", cluster.table_with_data(tables, rows).await))
}
