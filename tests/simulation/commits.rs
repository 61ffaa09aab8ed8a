//! A short run about the journal alone, so that many thousands take a minute.
//!
//! During a burst of calls, appends land late, repeatedly or not at all. Rivals start under the owner's own address,
//! so each believes that the stream is its own, and only the fence keeps them apart.

use std::time::Duration;

use keylane_lanes::journal::Fact;
use tokio::{task::JoinSet, time::sleep};

use crate::{
    caller::Caller,
    cluster::{Cluster, Process},
    plan::Plan,
    scene::Scene,
    store::Mishaps,
    workload::publish_once,
};

/// Publishers repeat for no longer, so that a stream which never serves again fails the run, and does not hang it.
const PATIENCE_MILLIS: u64 = 600_000;

pub async fn run(caller: &Caller, plan: &Plan) -> Vec<String> {
    let (cluster, dice) = (&caller.cluster, &caller.cluster.dice);
    let mut scene = Scene::declare(caller.clone(), plan).await;
    scene.subscribe_plainly(plan.subscriptions[0]).await;

    let mishaps = Mishaps { percent: *dice.pick(&[5, 15, 40]), longest_millis: plan.millis };
    let afflict = |process: &Process| process.change(|condition| condition.appends = mishaps);
    afflict(&cluster.brokers()[0]);
    let (mut burst, until) = (JoinSet::new(), cluster.now() + PATIENCE_MILLIS);
    for _ in 0..dice.roll(2..=4) {
        let (caller, habits) = (caller.clone(), plan.habits);
        burst.spawn(async move {
            for _ in 0..4 {
                caller.cluster.dice.wait(0..=4).await;
                publish_once(&caller, habits, || caller.cluster.now() < until).await;
            }
        });
    }
    for _ in 0..dice.roll(0..=2) {
        dice.wait(0..=*dice.pick(&[10, 10, 200])).await;
        let victim = dice.pick(&cluster.brokers()).clone();
        cluster.say(format_args!("a rival starts"));
        afflict(&cluster.start_rival());
        victim.change(|condition| condition.dead |= dice.percent(20));
    }
    burst.join_all().await;

    // So all that is checked comes from the journal, and a write that is still on its way meets a takeover.
    cluster.say(format_args!("all brokers die, and one starts"));
    cluster.replace_brokers();
    sleep(Duration::from_millis(mishaps.longest_millis)).await;
    let mut violations = scene.conclude().await;
    violations.extend(orphan(cluster).await);
    violations
}

/// An entry that comes after a gap, or after another writer's without taking over.
async fn orphan(cluster: &Cluster) -> Option<String> {
    let entries = cluster.entries_above_the_floor().await;
    let takes_over = |facts: &[Fact]| matches!(facts.first(), Some(Fact::Takeover { .. }));
    entries.array_windows().find_map(|[before, entry]| {
        let follows = entry.seq == before.seq + 1 && (entry.writer == before.writer || takes_over(&entry.facts));
        (!follows).then(|| format!("entry {} does not follow entry {}", entry.seq, before.seq))
    })
}
