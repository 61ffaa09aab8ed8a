//! The cycles of `throughput` with other numbers of keys and of subscriptions, and with large payloads.

use std::path::Path;

use mongodb::bson::rawdoc;
use serde_json::json;

use super::throughput::ROUND_MESSAGES;
use crate::{
    load::{self, Crew, Flow, Traffic},
    measure::MIB,
    peers::BareMongoDb,
    report::{Figure, Target},
    rig::{self, Rig, Scale},
    turns::{self, Entrant, Results},
};

/// The fewest rounds that a run has.
const ROUNDS_A_LAP: u64 = 3;
const FEW_KEYS: u64 = 100;
const FEW_KEYS_MESSAGES: u64 = 60_000;
const FEW_KEYS_BASELINE_RATIO: Target = Target::AtLeast(1.5);
const MANY_KEYS_RATIO: Target = Target::AtLeast(0.7);
const SUBSCRIPTIONS: u64 = 10;
const FANNED_OUT_MESSAGES: u64 = 60_000;
const LARGE_BYTES: usize = 64 << 10;
const LARGE_MESSAGES: u64 = 4_000;
/// Few enough for a key to have several messages waiting, so that their order is put to the test.
const LARGE_KEYS: u64 = 400;
/// A call then carries 1 MiB.
const LARGE_BATCH: u64 = 16;

/// A round over 1,000,000 keys. Each goes on where the last one stopped, so that three use every key.
/// Consumers keep up, so few of them have a lane at once. `deep-backlog` has a lane for each.
pub fn over_many_keys(scale: Scale) -> Traffic {
    let traffic = Traffic::over_many_keys("key", 0);
    Traffic { count: scale.of(traffic.lap().div_ceil(ROUNDS_A_LAP)), ..traffic }
}

/// A baseline takes a turn at 100 keys, with a broker and a MongoDB of its own.
///
/// A commit leases one message of each key at most, and two turns show what that leaves to gain. In one, a single
/// consumer drains a backlog, so that no publish is in its way. In the other, MongoDB alone takes an insert of 100
/// payloads after another.
pub fn keys(scale: Scale, baseline: Option<&Path>) -> Vec<Figure> {
    let (rig, few_rig, baseline) = (Rig::start(&[]), Rig::start(&[]), baseline.map(Rig::of_program));
    let entrant = |rig: &Rig, name, traffic| {
        Entrant::cycling(rig, rig.queue(name, json!({})), traffic, Crew::BATCHED).variant(name)
    };
    let (few, many) =
        (Traffic { keys: FEW_KEYS, ..Traffic::new("key", scale.of(FEW_KEYS_MESSAGES)) }, over_many_keys(scale));
    let (mongodb, alone) = (BareMongoDb::connect(&few_rig), Crew { consumers: 1, ..Crew::BATCHED });
    let mut entrants = vec![
        entrant(&few_rig, "keys_100", few.clone()),
        entrant(&rig, "keys_10000", Traffic::new("key", many.count)),
        entrant(&rig, "keys_1000000", many),
        Entrant::draining(&few_rig, few_rig.queue("drained", json!({})), few.clone(), alone)
            .variant("keys_100_drained"),
        Entrant::new(BareMongoDb::SYSTEM, few_rig.database_meter(), |turn| {
            let traffic = turn.share_of(&few);
            let lap = |first| (first..first + FEW_KEYS).map(|number| traffic.payload(number)).collect::<String>();
            let laps = (0..traffic.count).step_by(FEW_KEYS as usize).map(|first| rawdoc! {"v": lap(first)}).collect();
            turn.begin();
            mongodb.insert_in_sequence(laps, traffic.count)
        }),
    ];
    entrants.extend(baseline.iter().map(|rig| entrant(rig, "keys_100_baseline", few.clone())));
    let results = turns::compare_all(scale, entrants);
    let [few, usual, many, _, _, baseline @ ..] = &results[..] else { unreachable!("five took turns") };
    let mut ratios = vec![Figure::new("keys_1000000_ratio", many.rate() / usual.rate()).against(MANY_KEYS_RATIO)];
    ratios.extend(baseline.iter().map(|baseline| baseline.ratio_of(few).against(FEW_KEYS_BASELINE_RATIO)));
    results.iter().flat_map(Results::rate_figures).chain(ratios).collect()
}

/// Each subscription has consumers of its own, and each delivery counts as a cycle.
pub fn subscriptions(scale: Scale) -> Vec<Figure> {
    let rig = Rig::start(&[]);
    let [alone, shared] = ["alone", "shared"].map(|name| rig.queue(name, json!({})));
    let others =
        (1..SUBSCRIPTIONS).map(|number| rig::subscribe(&shared.stream, &format!("other-{number}"), "earliest"));
    let readers: Vec<_> = others.chain([shared.subscription.clone()]).collect();
    let [usual, fanned_out] = [ROUND_MESSAGES, FANNED_OUT_MESSAGES].map(|count| Traffic::new("key", scale.of(count)));
    let results @ [_, ten] = &turns::compare(
        scale,
        [
            Entrant::cycling(&rig, alone, usual, Crew::BATCHED).variant("one"),
            Entrant::keylane(&rig, |turn| {
                load::fan_out(&shared, &readers, &Flow::new(&turn.share_of(&fanned_out), SUBSCRIPTIONS), Crew::BATCHED)
            })
            .variant("ten"),
        ],
    );
    let published = ten.figure("published_per_second", ten.rate() / SUBSCRIPTIONS as f64);
    results.iter().flat_map(Results::rate_figures).chain([published]).collect()
}

pub fn large_payloads(scale: Scale) -> Vec<Figure> {
    let rig = Rig::start(&[]);
    let count = scale.of(LARGE_MESSAGES);
    let traffic = Traffic {
        payload_bytes: LARGE_BYTES,
        batch_messages: LARGE_BATCH,
        keys: LARGE_KEYS,
        ..Traffic::new("key", count)
    };
    let crew = Crew { max_messages: LARGE_BATCH, ..Crew::BATCHED };
    let [large] = turns::compare(scale, [Entrant::cycling(&rig, rig.queue("large", json!({})), traffic, crew)]);
    let bytes = Figure::new("payload_mib_per_second", large.rate() * LARGE_BYTES as f64 / MIB);
    large.rate_figures().into_iter().chain([bytes]).collect()
}
