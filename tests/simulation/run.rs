//! One run: traffic under faults, a quiet time in which all must drain, the check, and then a job under faults.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use crate::{
    backlog,
    caller::{Caller, name},
    care,
    cluster::Cluster,
    commits,
    deletion::{self, Aftermath},
    dice::Dice,
    faults::{inflict, subside},
    plan::Plan,
    scene::Scene,
    stalls, stepping, takeovers,
    tally::Event,
};

pub const FIRST_SHORT_SEED: u64 = 1_000_000_000;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Kind {
    Plain,
    Steps,
    Care,
    Stalls,
    Commits,
}

impl Kind {
    /// Its round shares no factor with how often seeds are replayed, so every kind is.
    pub fn of(seed: u64) -> Self {
        match seed % 7 {
            _ if seed >= FIRST_SHORT_SEED => Self::Commits,
            0 => Self::Steps,
            4 => Self::Care,
            1 if seed.is_multiple_of(3) => Self::Stalls,
            _ => Self::Plain,
        }
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub violations: Vec<String>,
    pub counts: BTreeMap<Event, u64>,
    /// Of the whole history, to compare two runs by.
    digest: u64,
}

pub async fn run(seed: u64, narrate: bool) -> Report {
    let dice = Dice::new(seed);
    let mut plan = if Kind::of(seed) == Kind::Commits { Plan::short(&dice) } else { Plan::roll(&dice) };
    plan.lane_bytes.take_if(|_| Kind::of(seed) == Kind::Stalls);
    let cluster = Cluster::start(dice.clone(), &plan, narrate);
    cluster.say(format_args!("{plan:?}"));
    cluster.create_projects().await;
    let (caller, mut hasher) = (Caller::new(cluster.clone(), name("orders")), DefaultHasher::new());
    let violations = match Kind::of(seed) {
        Kind::Plain => settle_plainly(&caller, &plan).await,
        Kind::Steps => stepping::run(&caller, &plan, &mut hasher).await,
        Kind::Care => care::run(&caller, &plan, &mut hasher).await,
        Kind::Stalls => [stalls::run(&cluster).await, takeovers::run(&dice, narrate).await].concat(),
        Kind::Commits => commits::run(&caller, &plan).await,
    };
    // Every call takes a tick, so the last one stands for those that no history has.
    (format!("{:?}", caller.history.lock()), cluster.now(), cluster.tick()).hash(&mut hasher);
    Report { violations, counts: cluster.tally.counts(), digest: hasher.finish() }
}

async fn settle_plainly(caller: &Caller, plan: &Plan) -> Vec<String> {
    let (cluster, dice) = (&caller.cluster, &caller.cluster.dice);
    let mut scene = Scene::declare(caller.clone(), plan).await;
    for seat in &plan.subscriptions {
        scene.subscribe(*seat, plan.millis).await;
    }
    let victim = deletion::prepare(&scene).await;
    scene.publish(dice.roll(1..=3), plan.millis);

    let storm = async {
        inflict(cluster, &plan.faults, plan.millis).await;
        subside(cluster).await;
    };
    let ((), aftermath) = tokio::join!(biased; storm, deletion::carry_out(victim, &mut scene));
    scene.traffic_ended().await;
    let mut violations = scene.conclude().await;
    if let Some(aftermath) = aftermath {
        violations.extend(Aftermath::conclude(aftermath).await);
    }
    if violations.is_empty() && dice.percent(if plan.conditions.may_fall_behind { 70 } else { 25 }) {
        violations.extend(backlog::build_and_replay(&scene).await.err());
    }
    violations
}
