//! What fairness and a rate limit cost the cycles of `throughput`, over 1,000,000 keys in 1,000 groups.
//!
//! The limit holds back one key throughout, and none of the million. But it refills so slowly that the broker must
//! remember them all, and each is used once before the rounds begin. Each feature is compared with the same traffic
//! without it, and with the 10,000 keys of `throughput`. Each has a broker and a MongoDB of its own, warmed up alike.

use serde_json::json;

use super::shapes::over_many_keys;
use crate::{
    load::{self, Crew, Traffic},
    measure::step,
    report::{Figure, Target},
    rig::{Queue, Rig, Scale},
    turns::{self, Entrant, Results},
};

const GROUPS: u64 = 1_000;
const RATIO: Target = Target::AtLeast(0.8);

pub fn run(scale: Scale) -> Vec<Figure> {
    let rigs = [(); 4].map(|()| Rig::start(&[]));
    let grouped = Traffic { groups: Some(GROUPS), ..over_many_keys(scale) };
    let lap = scale.of(grouped.lap());
    let allowance = 10 + 2 * (lap + (scale.rounds + 1) * grouped.count) / grouped.keys;
    let limit = json!({"rate_limit": {"per_key": {"messages": allowance, "per": "365d"}}});
    let variants = [
        ("keys_10000", Traffic::new("key", grouped.count), json!({})),
        ("off", grouped.clone(), json!({})),
        ("fairness", grouped.clone(), json!({"fairness": {"separator": "/"}})),
        ("rate_limit", grouped, limit),
    ];
    let entrants = rigs.iter().zip(variants).map(|(rig, (name, traffic, settings))| {
        let queue = rig.queue_with(name, json!({}), settings);
        if name == "rate_limit" {
            throttle_a_key(&queue, allowance);
        }
        step("use every key", || load::cycle(&queue, &Traffic { count: lap, ..traffic.clone() }, Crew::BATCHED));
        Entrant::cycling(rig, queue, traffic, Crew::BATCHED).variant(name)
    });
    let results = turns::compare_all(scale, entrants.collect());
    let [usual, off, features @ ..] = &results[..] else { unreachable!("four took turns") };
    let ratios = features.iter().flat_map(|on| {
        [on.figure("off_ratio", on.rate() / off.rate()), on.figure("keys_10000_ratio", on.rate() / usual.rate())]
    });
    results.iter().flat_map(Results::rate_figures).chain(ratios.map(|ratio| ratio.against(RATIO))).collect()
}

/// It leaves a message waiting, which fails the run if it is ever delivered.
fn throttle_a_key(queue: &Queue, allowance: u64) {
    let traffic = Traffic::of_one_key("busy", allowance);
    load::cycle(queue, &traffic, Crew::BATCHED);
    queue.stream.publish(&traffic.key(0), "over the limit");
    let lane = queue.subscription.lane(&traffic.key(0));
    assert!(lane["state"] == "throttled", "the key is not throttled: {lane}");
}
