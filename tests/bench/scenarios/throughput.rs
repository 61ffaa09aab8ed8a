//! Full cycles (publish, lease, ack) a second, with 256-byte payloads over 10,000 keys, beside RabbitMQ, NATS and PGMQ.
//!
//! Each system has 2,000 messages in flight from publishers and 1,600 to consumers. Keylane's publishes are batched,
//! and its acks ride on the next receive. It takes two turns, on a stream without idempotency keys and on one with
//! them. Each of those, and a baseline, has a broker and a MongoDB of its own.
//!
//! NATS takes a turn without fsync and one with it. The latter is slow, so its rounds are shorter.
//!
//! Two more turns show what one commit at a time costs, and what the machine allows. In one, two streams share the load.
//! In the other, four streams each have all of it.

use std::{path::Path, thread};

use serde_json::json;

use crate::{
    load::{self, Crew, Outcome, Traffic},
    peers::{Nats, Peer, Pgmq, RabbitMq},
    report::{Figure, Target},
    rig::{Rig, Scale},
    turns::{self, Entrant, Results},
};

pub const ROUND_MESSAGES: u64 = 300_000;
const FSYNC_ROUND_MESSAGES: u64 = 60_000;
/// Fifty times the 271 cycles a second of a MongoDB queue that writes each step, on two cores.
const CYCLES_PER_SECOND: Target = Target::AtLeast(13_550.0);
const RABBITMQ_RATIO: Target = Target::AtLeast(5.0);
const NATS_RATIO: Target = Target::AtLeast(2.0);
const PGMQ_RATIO: Target = Target::AtLeast(10.0);
const IDEMPOTENT_RATIO: Target = Target::AtLeast(0.6);
/// The rest is left to noise.
const BASELINE_RATIO: Target = Target::AtLeast(0.9);
const BASELINE_PROCESSOR_RATIO: Target = Target::AtMost(1.1);

pub fn run(scale: Scale, baseline: Option<&Path>) -> Vec<Figure> {
    let (nats, rabbitmq, rig, other_rig) = (Nats::start(), RabbitMq::start(), Rig::start(&[]), Rig::start(&[]));
    let (nats_fsync, pgmq, baseline) = (Nats::with_fsync(), Pgmq::start(), baseline.map(Rig::of_program));
    let [traffic, shorter] = [ROUND_MESSAGES, FSYNC_ROUND_MESSAGES].map(|count| Traffic::new("key", scale.of(count)));
    let keylane = |rig: &Rig, name, idempotency_keys| {
        let traffic = Traffic { idempotency_keys, ..traffic.clone() };
        Entrant::cycling(rig, rig.queue(name, json!({})), traffic, Crew::BATCHED)
    };
    let shared_rig = Rig::start(&[]);
    let halved = Traffic { keys: traffic.keys / 2, publishers: traffic.publishers / 2, ..traffic.clone() };
    let half_a_crew = Crew { consumers: Crew::BATCHED.consumers / 2, ..Crew::BATCHED };
    let mut entrants = vec![
        keylane(&rig, "plain", false),
        rabbitmq.cycling(traffic.clone(), Crew::BATCHED),
        keylane(&other_rig, "idempotent", true).variant("idempotent"),
        nats.cycling(traffic.clone(), Crew::BATCHED),
        nats_fsync.cycling(shorter, Crew::BATCHED),
        pgmq.cycling(traffic.clone(), Crew::BATCHED),
        on_streams(&shared_rig, "two_streams", 2, halved, half_a_crew),
        on_streams(&shared_rig, "four_streams", 4, traffic.clone(), Crew::BATCHED),
    ];
    entrants.extend(baseline.iter().map(|rig| keylane(rig, "plain", false).variant("baseline")));
    let results = turns::compare_all(scale, entrants);
    let [plain, rabbitmq, idempotent, nats, nats_fsync, pgmq, _, _, baseline @ ..] = &results[..] else {
        unreachable!("eight took turns")
    };

    let mut figures: Vec<_> = results.iter().flat_map(Results::rate_figures).collect();
    let own_rate = figures.remove(0).against(CYCLES_PER_SECOND);
    figures.insert(0, own_rate);
    figures.extend([
        rabbitmq.ratio_of(plain).against(RABBITMQ_RATIO),
        nats.ratio_of(plain).against(NATS_RATIO),
        nats_fsync.ratio_of(plain),
        pgmq.ratio_of(plain).against(PGMQ_RATIO),
        Figure::new("idempotent_ratio", idempotent.rate() / plain.rate()).against(IDEMPOTENT_RATIO),
    ]);
    for baseline in baseline {
        let time_ratio = plain.micros_per_cycle("broker") / baseline.micros_per_cycle("broker");
        figures.push(baseline.ratio_of(plain).against(BASELINE_RATIO));
        figures.push(Figure::new("baseline_processor_ratio", time_ratio).against(BASELINE_PROCESSOR_RATIO));
    }
    figures
}

/// They share a round's messages, and each has such publishers and consumers.
fn on_streams(rig: &Rig, variant: &'static str, count: u64, traffic: Traffic, crew: Crew) -> Entrant<'static> {
    let name = |number| format!("{}-{number}", variant.replace('_', "-"));
    let queues: Vec<_> = (0..count).map(|number| rig.queue(&name(number), json!({}))).collect();
    let traffic = Traffic { count: traffic.count.div_ceil(count), ..traffic };
    Entrant::keylane(rig, move |turn| {
        let traffic = &turn.share_of(&traffic);
        let outcomes: Vec<_> = thread::scope(|scope| {
            let loads: Vec<_> =
                queues.iter().map(|queue| scope.spawn(move || load::cycle(queue, traffic, crew))).collect();
            loads.into_iter().map(|load| load.join().expect("every delivery was right")).collect()
        });
        let longest = outcomes.iter().map(|outcome| outcome.took).max().expect("a stream");
        Outcome::new(count * traffic.count, longest)
    })
    .variant(variant)
}
