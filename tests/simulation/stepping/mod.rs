//! A run whose consumers take steps: two spells of traffic under faults, a quiet time, and the check.

mod consumer;
mod effects;
mod meddling;
mod timers;

use std::{
    collections::BTreeMap,
    hash::{Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use keylane_model::{
    Code, Name,
    wire::{KeyQuery, Payload},
};
use keylane_store::{KeyRange, Table, catalog::SubscriptionRecord};
use keylane_tests::history::{
    Span,
    steps::{Log, Reading, StepEnding, StepHistory},
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{
    caller::{Caller, PROJECT, Phase, expecting, name, request},
    deletion::await_purge,
    faults::{inflict, subside},
    plan::Plan,
    scene::Scene,
    tally::Event,
    workload::{Habits, publish_until},
};

/// Long enough for the state of every key to be filed.
const LULL_MILLIS: u64 = 11_000;

/// What the callers of such a run share.
#[derive(Clone)]
struct Stage {
    caller: Caller,
    subscription: Name,
    /// The other streams that steps publish to.
    targets: Vec<Name>,
    habits: Habits,
    has_timers: bool,
    history: Arc<Mutex<StepHistory>>,
}

pub async fn run(caller: &Caller, plan: &Plan, digest: &mut impl Hasher) -> Vec<String> {
    let (cluster, dice) = (&caller.cluster, &caller.cluster.dice);
    let (stage, scenes) = Stage::declare(caller, plan).await;
    let consumers: JoinSet<_> = (0..2).map(|_| consumer::consume(stage.clone())).collect();
    let lull = if dice.percent(60) { LULL_MILLIS } else { 0 };
    let traffic = async {
        stage.spell(plan.millis / 2).await;
        sleep(Duration::from_millis(lull)).await;
        let filed = cluster.table_with_data(&[Table::State], stage.state_rows().await).await;
        cluster.tally.count_if(filed.is_some(), Event::StateFiled);
        stage.spell(plan.millis / 2).await;
    };
    let storm = async {
        inflict(cluster, &plan.faults, plan.millis + lull).await;
        subside(cluster).await;
    };
    let finish = async {
        let meddle = meddling::meddle(&stage, &scenes[1], plan.millis + lull);
        tokio::join!(biased; traffic, storm, meddle);
        timers::stop_ticking(&stage).await;
        stage.drained(&scenes[0]).await;
        caller.enter(Phase::Stopping);
        consumers.join_all().await;
    };
    if timeout(3 * plan.time_to_drain(), finish).await.is_err() {
        let stats = caller.insist(async |session| session.stats(&stage.subscription).await).await;
        return vec![format!("steps never drained: {stats:?}, of {:?}", scenes[0].stats().await)];
    }
    let (ending, history) = (stage.ending(&scenes).await, stage.history.lock().clone());
    format!("{history:?}").hash(digest);
    stage.tally(&history, &ending);
    let mut violations: Vec<_> = history.check(&ending, plan.conditions).iter().map(ToString::to_string).collect();
    if dice.percent(60) {
        violations.extend(stage.delete_subscription().await.err());
    }
    violations
}

fn state_in(json: &Payload) -> u64 {
    json.as_json().parse().expect("a state as it was written")
}

impl Stage {
    /// Also answers the stream that it reads, and then the targets.
    async fn declare(caller: &Caller, plan: &Plan) -> (Self, Vec<Scene>) {
        let dice = &caller.cluster.dice;
        let targets: Vec<_> = ["invoices", "parcels"].into_iter().take(dice.roll(1..=2) as usize).map(name).collect();
        let mut scenes = vec![Scene::declare(caller.clone(), plan).await];
        for target in &targets {
            // Only a count can be checked of what has expired, so most targets keep everything.
            let mut plan = plan.clone();
            plan.conditions.retention_millis.take_if(|_| dice.percent(60));
            scenes.push(Scene::declare(Caller::new(caller.cluster.clone(), target.clone()), &plan).await);
        }
        let (subscription, lease_millis) = (name(plan.subscriptions[0].name), plan.subscriptions[0].lease_millis);
        let retry = json!({"max_attempts": "unlimited", "initial_backoff": "0s"});
        let settings = json!({"stream": caller.stream, "lease": format!("{lease_millis}ms"), "retry": retry});
        let settings: keylane_model::SubscriptionSpec = request(&settings);
        caller.insist(async |session| session.put_subscription(&subscription, settings.clone()).await).await;
        let (habits, has_timers) = (Habits { idempotent: 0, ..plan.habits }, dice.percent(60));
        (Self { caller: caller.clone(), subscription, targets, habits, has_timers, history: Arc::default() }, scenes)
    }

    async fn spell(&self, millis: u64) {
        let until = self.caller.cluster.now() + millis;
        let set_timers = || timers::set_until(self, until);
        tokio::join!(biased; publish_until(self.caller.clone(), self.habits, until), set_timers(), set_timers());
    }

    /// A step may publish or arm more, so all must be empty with no message added meanwhile.
    async fn drained(&self, source: &Scene) {
        loop {
            let before = source.stats().await;
            let stats = self.caller.insist(async |session| session.stats(&self.subscription).await).await;
            let after = source.stats().await;
            let left = before.scheduled + stats.backlog + stats.in_flight + stats.forwarding + after.scheduled;
            if left == 0 && !stats.catching_up && before.next_offset == after.next_offset {
                return;
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    async fn ending(&self, scenes: &[Scene]) -> StepEnding {
        let (caller, mut logs, mut states) = (&self.caller, BTreeMap::new(), BTreeMap::new());
        for scene in scenes {
            let log = Log { messages: scene.log().await, next_offset: scene.stats().await.next_offset };
            logs.insert(scene.caller.stream.to_string(), log);
        }
        let keys = self.history.lock().keys();
        for key in keys {
            let (query, start) = (KeyQuery::new(key.parse().expect("a key")), caller.tick());
            let read = async |session: keylane_api::Session| {
                expecting(&[Code::NotFound], session.state(&self.subscription, query.clone()).await)
            };
            let state = caller.insist(read).await.ok().map(|found| state_in(&found.state));
            states.insert(key, Reading { span: Span { start, end: caller.tick() }, state });
        }
        StepEnding { source: caller.stream.to_string(), logs, states }
    }

    fn tally(&self, history: &StepHistory, ending: &StepEnding) {
        let tally = &self.caller.cluster.tally;
        self.targets.iter().for_each(|it| tally.add(Event::Forwarded, ending.logs[it.as_str()].next_offset));
        timers::tally(history, &ending.logs[&ending.source], tally);
    }

    async fn state_rows(&self) -> KeyRange {
        let (catalog, path) = (self.caller.cluster.catalog(), format!("{PROJECT}/{}", self.subscription));
        let record: SubscriptionRecord = catalog.get(&path).await.expect("a sound store").expect("a subscription");
        KeyRange::prefix(&[record.stream.0, record.incarnation.0])
    }

    async fn delete_subscription(&self) -> Result<(), String> {
        let (cluster, rows) = (&self.caller.cluster, self.state_rows().await);
        cluster.tally.count_if(cluster.table_with_data(&[Table::State], rows).await.is_some(), Event::StatePurged);
        let delete = async |session: keylane_api::Session| {
            expecting(&[Code::NotFound], session.delete_subscription(&self.subscription).await).map(drop)
        };
        self.caller.insist(delete).await;
        await_purge(cluster, &[Table::State], rows).await
    }
}
