//! What fairness and a rate limit cost the cycles of `throughput`, over 1,000,000 keys in 1,000 groups.
//!
//! The limit holds no key back, but it refills so slowly that the broker must remember every key, and each key is
//! used once before the rounds begin. Each feature is compared with the same traffic without it, and with the
//! 10,000 keys of `throughput`. Each has a broker and a MongoDB of its own.

use serde_json::json;

use super::{shapes::over_many_keys, throughput::ROUND_MESSAGES};
use crate::{
    load::{self, Crew, Traffic},
    measure::step,
    report::{Figure, Target},
    rig::{Rig, Scale},
    turns::{self, Entrant, Results},
};

const GROUPS: u64 = 1_000;
const RATIO: Target = Target::AtLeast(0.8);

pub fn run(scale: Scale) -> Vec<Figure> {
    let [usual, off, fair, limited] = &[(); 4].map(|()| Rig::start(&[]));
    let entrant = |rig: &Rig, name, traffic: &Traffic, settings| {
        let queue = rig.queue_with(name, json!({}), settings);
        if name == "rate_limit" {
            let every_key = Traffic { count: scale.of(traffic.lap()), ..traffic.clone() };
            step("use every key", || load::cycle(&queue, &every_key, Crew::BATCHED));
        }
        Entrant::cycling(rig, queue, traffic.clone(), Crew::BATCHED).variant(name)
    };
    let grouped = Traffic { groups: Some(GROUPS), ..over_many_keys(scale) };
    let messages = 10 + 2 * (scale.rounds + 1) * grouped.count / grouped.keys;
    let results @ [usual, off, fair, limited] = &turns::compare(
        scale,
        [
            entrant(usual, "keys_10000", &Traffic::new("key", scale.of(ROUND_MESSAGES)), json!({})),
            entrant(off, "off", &grouped, json!({})),
            entrant(fair, "fairness", &grouped, json!({"fairness": {"separator": "/"}})),
            entrant(
                limited,
                "rate_limit",
                &grouped,
                json!({"rate_limit": {"per_key": {"messages": messages, "per": "1h"}}}),
            ),
        ],
    );
    let ratios = [fair, limited].into_iter().flat_map(|on| {
        [on.figure("off_ratio", on.rate() / off.rate()), on.figure("keys_10000_ratio", on.rate() / usual.rate())]
    });
    results.iter().flat_map(Results::rate_figures).chain(ratios.map(|ratio| ratio.against(RATIO))).collect()
}
