//! The cycles of `throughput` with 2 ms added to each round trip to MongoDB, as between zones.
//!
//! Each entrant has a broker, a worker and a MongoDB of its own, with the same proxy between them. One proxy adds
//! nothing. Their processor time counts as the generator's. A baseline takes a turn with the 2 ms.
//!
//! Two figures show what was really added. `trip_ms` is the median of pings through each proxy before the rounds, and
//! `held_ms` is the mean time for which the proxy held a request during them.

use std::{path::Path, time::Duration};

use serde_json::json;

use super::throughput::ROUND_MESSAGES;
use crate::{
    link::Link,
    load::{Crew, Traffic},
    measure::median,
    peers::BareMongoDb,
    report::{Figure, Target},
    rig::{Rig, Scale},
    turns::{self, Entrant, Results},
};

pub(super) const ADDED: Duration = Duration::from_millis(2);
const PINGS: usize = 500;
const FAR_RATIO: Target = Target::AtLeast(0.8);

pub fn run(scale: Scale, baseline: Option<&Path>) -> Vec<Figure> {
    let [(near_rig, _near_link), (far_rig, link)] =
        &[Duration::ZERO, ADDED].map(|added| Rig::behind_a_link(added, None));
    let baseline = baseline.map(|program| Rig::behind_a_link(ADDED, Some(program)));
    let [near_ms, far_ms] = [near_rig, far_rig].map(|rig| median(&BareMongoDb::connect(rig).pings_ms(PINGS)));
    let traffic = Traffic::new("key", scale.of(ROUND_MESSAGES));
    let entrant = |rig: &Rig| Entrant::cycling(rig, rig.queue("plain", json!({})), traffic.clone(), Crew::BATCHED);
    let mut entrants = vec![entrant(near_rig).variant("near"), entrant(far_rig).variant("far")];
    entrants.extend(baseline.iter().map(|(rig, _)| entrant(rig).variant("far_baseline")));
    let before = link.held();
    let results = turns::compare_all(scale, entrants);
    let [near, far, baseline @ ..] = &results[..] else { unreachable!("two took turns") };
    let figures = [
        near.figure("trip_ms", near_ms),
        far.figure("trip_ms", far_ms),
        Figure::new("added_trip_ms", far_ms - near_ms),
        far.figure("held_ms", mean_hold_ms(link, before)),
        far.figure("ratio", far.rate() / near.rate()).against(FAR_RATIO),
    ];
    results
        .iter()
        .flat_map(Results::rate_figures)
        .chain(figures)
        .chain(baseline.iter().map(|it| it.ratio_of(far)))
        .collect()
}

fn mean_hold_ms(link: &Link, (earlier_requests, earlier_time): (u32, Duration)) -> f64 {
    let (requests, time) = link.held();
    assert!(requests > earlier_requests, "the broker went round the proxy");
    ((time - earlier_time) / (requests - earlier_requests)).as_secs_f64() * 1000.0
}
