//! One message a call, from 256 publishers to 256 consumers, beside a MongoDB queue that writes each step.
//!
//! The target is against that queue with as many publishers and consumers. Its consumers all try to claim the same
//! message, so it also takes a turn with only a few of them. Its rounds are shorter, to take about as long.

use serde_json::json;

use crate::{
    load::{Crew, Traffic},
    peers::BareMongoDb,
    report::{Figure, Target},
    rig::{Rig, Scale},
    turns::{self, Entrant, Results},
};

const CALLERS: u64 = 256;
const FEW_CONSUMERS: u64 = 4;
const KEYS: u64 = 40 * CALLERS;
const ROUND_MESSAGES: u64 = 40_000;
const STEPWISE_MESSAGES: u64 = 1_024;
const STEPWISE_RATIO: Target = Target::AtLeast(25.0);

pub fn run(scale: Scale) -> Vec<Figure> {
    let rig = Rig::start(&[]);
    let mongodb = &BareMongoDb::connect(&rig);
    let traffic =
        |count| Traffic { keys: KEYS, publishers: CALLERS, batch_messages: 1, ..Traffic::new("key", scale.of(count)) };
    let stepwise = |consumers| {
        Entrant::new(BareMongoDb::SYSTEM, rig.database_meter(), move |turn| {
            mongodb.cycle_step_by_step(turn.share_of(&traffic(STEPWISE_MESSAGES)), consumers)
        })
    };
    let results @ [keylane, crowded, few] = &turns::compare(
        scale,
        [
            Entrant::cycling(&rig, rig.queue("single", json!({})), traffic(ROUND_MESSAGES), Crew::unbatched(CALLERS)),
            stepwise(CALLERS),
            stepwise(FEW_CONSUMERS).variant("few_consumers"),
        ],
    );
    let ratios = [
        Figure::new("stepwise_ratio", keylane.rate() / crowded.rate()).against(STEPWISE_RATIO),
        Figure::new("stepwise_few_consumers_ratio", keylane.rate() / few.rate()),
    ];
    results.iter().flat_map(Results::rate_figures).chain(ratios).collect()
}
