//! Redriving 1,000,000 dead letters over 10,000 keys, with one call.
//!
//! Each round first makes the dead letters, and waits until their rows are written. The time runs from the call until
//! its operation is done. The messages must then all arrive, once and in order. A baseline has a broker and a MongoDB
//! of its own. A cycle in the figures is one dead letter.

use std::path::Path;

use keylane_tests::text;
use serde_json::json;

use crate::{
    load::{self, Crew, Outcome, Traffic, calls},
    report::{Figure, Target},
    rig::{Queue, Rig, Scale},
    turns::{self, Entrant, Results},
};

const MESSAGES: u64 = 1_000_000;
const BASELINE_RATIO: Target = Target::AtLeast(4.0);

pub fn run(scale: Scale, baseline: Option<&Path>) -> Vec<Figure> {
    let (rig, baseline) = (Rig::upgraded(&[]), baseline.map(Rig::of_program));
    let traffic = Traffic::new("doomed", scale.of(MESSAGES));
    let mut entrants = vec![redriving(&rig, &traffic)];
    entrants.extend(baseline.iter().map(|rig| redriving(rig, &traffic).variant("baseline")));
    let results = turns::compare_all(scale, entrants);
    let [own, baseline @ ..] = &results[..] else { unreachable!("one took turns") };
    let ratio = baseline.iter().map(|baseline| baseline.ratio_of(own).against(BASELINE_RATIO));
    results.iter().flat_map(Results::rate_figures).chain(ratio).collect()
}

fn redriving<'a>(rig: &Rig, traffic: &'a Traffic) -> Entrant<'a> {
    let queue = rig.queue("doomed", json!({}));
    Entrant::keylane(rig, move |turn| {
        let (traffic, subscription) = (turn.share_of(traffic), &queue.subscription);
        load::cycle(&queue, &traffic, Crew::DEAD_LETTERING);
        calls::wait_until_stored(&subscription.client, &subscription.path("/dead-letters"));
        turn.begin();
        let outcome = Outcome::of(traffic.count, || redrive_all(&queue));
        turn.end();
        let stats = calls::stats(subscription);
        let is_exact = stats["backlog"] == traffic.count && stats["dead_letters"] == 0;
        assert!(is_exact, "the redrive of {} messages left {stats}", traffic.count);
        queue.drain(&traffic, Crew::BATCHED);
        outcome
    })
}

fn redrive_all(Queue { subscription, .. }: &Queue) {
    let reply = subscription.client.post(&subscription.path("/dead-letters/redrive"), json!({"all": true}));
    if reply.status != 200 {
        let operation = format!("/v1/operations/{}", text(&reply.expect(202)["operation"]));
        calls::wait_until("the redrive is done", || calls::get(&subscription.client, &operation)["state"] == "done");
    }
}
