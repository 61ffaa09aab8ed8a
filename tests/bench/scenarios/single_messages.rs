//! One message a call, from 256 publishers to 256 consumers, beside RabbitMQ, NATS, and a MongoDB queue that writes
//! each step.
//!
//! RabbitMQ and NATS also have 256 publishers, each of which waits for one confirmation at a time. Their consumers hold
//! 256 messages in all, on the few connections that suit them. Keylane, a baseline and the queue have a MongoDB each.
//!
//! One target is against the MongoDB queue with as many publishers and consumers. Its consumers all try to claim the
//! same message, so it also takes a turn with only a few of them. Its rounds are shorter, to take about as long.

use std::path::Path;

use serde_json::json;

use crate::{
    load::{Crew, Traffic},
    peers::{BareMongoDb, Nats, Peer, RabbitMq},
    report::{Figure, Target},
    rig::{Rig, Scale},
    turns::{self, Entrant, Results},
};

const CALLERS: u64 = 256;
const FEW_CONSUMERS: u64 = 4;
const KEYS: u64 = 40 * CALLERS;
pub const CREW: Crew = Crew::unbatched(CALLERS);
pub const ROUND_MESSAGES: u64 = 40_000;
const STEPWISE_MESSAGES: u64 = 1_024;
const STEPWISE_RATIO: Target = Target::AtLeast(25.0);
const BASELINE_RATIO: Target = Target::AtLeast(2.0);

pub fn traffic(count: u64) -> Traffic {
    Traffic { keys: KEYS, publishers: CALLERS, batch_messages: 1, ..Traffic::new("key", count) }
}

pub fn run(scale: Scale, baseline: Option<&Path>) -> Vec<Figure> {
    let (nats, nats_fsync, rabbitmq, rig) = (Nats::start(), Nats::with_fsync(), RabbitMq::start(), Rig::start(&[]));
    let (stepwise_rig, baseline) = (Rig::start(&[]), baseline.map(Rig::of_program));
    let mongodb = &BareMongoDb::connect(&stepwise_rig);
    let usual = traffic(scale.of(ROUND_MESSAGES));
    let keylane = |rig: &Rig| Entrant::cycling(rig, rig.queue("single", json!({})), usual.clone(), CREW);
    let stepwise = |consumers| {
        Entrant::new(BareMongoDb::SYSTEM, stepwise_rig.database_meter(), move |turn| {
            mongodb.cycle_step_by_step(turn.share_of(&traffic(scale.of(STEPWISE_MESSAGES))), consumers)
        })
    };
    let mut entrants = vec![
        keylane(&rig),
        stepwise(CALLERS),
        stepwise(FEW_CONSUMERS).variant("few_consumers"),
        rabbitmq.cycling(usual.clone(), CREW),
        nats.cycling(usual.clone(), CREW),
        nats_fsync.cycling(usual.clone(), CREW),
    ];
    entrants.extend(baseline.iter().map(|rig| keylane(rig).variant("baseline")));
    let results = turns::compare_all(scale, entrants);
    let [keylane, crowded, few, rabbitmq, nats, nats_fsync, baseline @ ..] = &results[..] else {
        unreachable!("six took turns")
    };
    let mut ratios = vec![
        Figure::new("stepwise_ratio", keylane.rate() / crowded.rate()).against(STEPWISE_RATIO),
        Figure::new("stepwise_few_consumers_ratio", keylane.rate() / few.rate()),
    ];
    ratios.extend([rabbitmq, nats, nats_fsync].map(|peer| peer.ratio_of(keylane)));
    ratios.extend(baseline.iter().map(|baseline| baseline.ratio_of(keylane).against(BASELINE_RATIO)));
    results.iter().flat_map(Results::rate_figures).chain(ratios).collect()
}
