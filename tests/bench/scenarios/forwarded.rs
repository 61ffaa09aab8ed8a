//! Calls that all reach the stream's owner, beside calls that all reach another broker, which forwards them.
//!
//! Two brokers share one MongoDB and one stream. The batched cycles of `throughput` and the calls of
//! `single-messages` each take a turn at either broker. After every turn, the brokers' metrics must show that the owner
//! forwarded nothing, and that the other forwarded either nothing or at least as many calls as the cycles need.

use std::cell::RefCell;

use keylane_tests::{Node, eventually};
use serde_json::json;

use super::{single_messages, throughput};
use crate::{
    load::{self, Crew, Traffic, calls},
    report::{Figure, KEYLANE, Target},
    rig::{Queue, Rig, Scale},
    turns::{self, Entrant, Results, Turn},
};

const METRICS: [(&str, &str); 1] = [("KEYLANE_METRICS_LISTEN", "127.0.0.1:0")];
/// Each has an even chance of going to either broker.
const STREAMS_TRIED: u32 = 40;
const BATCHED_RATIO: Target = Target::AtLeast(0.75);
const SINGLE_RATIO: Target = Target::AtLeast(0.6);

pub fn run(scale: Scale) -> Vec<Figure> {
    let mut rig = Rig::start(&METRICS);
    let mut owner = rig.another_broker(&METRICS);
    let at_other = queue_owned_by(&mut owner, &rig);
    let at_owner = at_other.through(&owner);
    let meter = rig.meter().with("owner", [owner.process.id()]).renamed("broker", "other_broker");
    let other = &mut rig.deployment.broker;
    eventually("the other broker forwards to the owner", || forwards(other, &at_other));

    let brokers = &RefCell::new([&mut owner, other]);
    let counts = || brokers.borrow_mut().each_mut().map(|broker| forwarded_calls(broker));
    let entrant = |variant, is_forwarded: bool, traffic: &Traffic, crew: Crew| {
        let queue = if is_forwarded { &at_other } else { &at_owner };
        let traffic = traffic.clone();
        let play = move |turn: &Turn| {
            let (traffic, before) = (turn.share_of(&traffic), counts());
            let outcome = load::cycle(queue, &traffic, crew);
            let after = counts();
            let [by_owner, by_other] = [0, 1].map(|broker| after[broker] - before[broker]);
            let fewest = traffic.count / traffic.batch_messages + traffic.count / crew.max_messages;
            assert!(by_owner == 0 && brokers.borrow_mut()[0].owned_streams() > 0, "the stream has changed its owner");
            let is_as_meant = if is_forwarded { by_other >= fewest } else { by_other == 0 };
            assert!(is_as_meant, "{by_other} calls were forwarded in {variant}, which makes at least {fewest}");
            outcome
        };
        Entrant::new(KEYLANE, meter.clone(), play).variant(variant)
    };
    let batched = Traffic::new("key", scale.of(throughput::ROUND_MESSAGES));
    let single = single_messages::traffic(scale.of(single_messages::ROUND_MESSAGES));
    let results @ [batched, batched_forwarded, single, single_forwarded] = &turns::compare(
        scale,
        [
            entrant("batched_direct", false, &batched, Crew::BATCHED),
            entrant("batched_forwarded", true, &batched, Crew::BATCHED),
            entrant("single_direct", false, &single, single_messages::CREW),
            entrant("single_forwarded", true, &single, single_messages::CREW),
        ],
    );
    let ratios = [(batched_forwarded, batched, BATCHED_RATIO), (single_forwarded, single, SINGLE_RATIO)]
        .map(|(forwarded, direct, target)| forwarded.figure("ratio", forwarded.rate() / direct.rate()).against(target));
    results.iter().flat_map(Results::rate_figures).chain(ratios).collect()
}

/// The broker that started last has always known of both, so a stream that it takes stays with it.
fn queue_owned_by(latest: &mut Node, rig: &Rig) -> Queue {
    let mut queues = (0..STREAMS_TRIED).map(|number| rig.queue(&format!("shared-{number}"), json!({})));
    let found = queues.find(|queue| {
        let there = queue.through(latest);
        !forwards(latest, &there)
    });
    found.expect("the second broker takes a stream")
}

fn forwards(broker: &mut Node, queue: &Queue) -> bool {
    let before = forwarded_calls(broker);
    calls::post(&queue.subscription.client, &queue.subscription.path("/receive"), "{}", 200);
    forwarded_calls(broker) > before
}

fn forwarded_calls(broker: &mut Node) -> u64 {
    broker.metric("keylane_forwarded_calls_total") as u64
}
