//! The time from a publish until a waiting consumer has the message.
//!
//! Messages are due at a fixed rate, and each is timed from when it was due, so a stall counts against every message
//! that it holds up. They go one at a time, and each is acked. A percentile is the median of those of the rounds.

use std::path::Path;

use serde_json::json;

use super::far_database::ADDED;
use crate::{
    load::{Crew, Traffic},
    measure::step,
    peers::{BareMongoDb, Nats, Peer, RabbitMq},
    report::{Figure, Target},
    rig::{Rig, Scale},
    turns::{self, Entrant, Results, Turn},
};

const PER_SECOND: u64 = 500;
const ROUND_SECONDS: u64 = 5;
/// Publishes that may be unconfirmed at once.
const IN_FLIGHT: u64 = 20;
const CONSUMERS: u64 = 16;
const P50_RATIO: Target = Target::AtMost(1.0);
const P99_RATIO: Target = Target::AtMost(1.5);
const BARE_RATIO: Target = Target::AtMost(1.3);

const STUCK_MESSAGES: u64 = 1_000_000;
/// One key has one message in flight, so this leaves time for a publish and an ack.
const QUIET_PER_SECOND: u64 = 100;
const QUIET_ROUND_SECONDS: u64 = 7;
const STUCK_P99_RATIO: Target = Target::AtMost(1.5);

/// Keylane needs a connection for each publish in flight. A peer pipelines them on one. Bare majority inserts
/// at the same rate, with no consumer and no ack, show the least that a broker on this MongoDB could take.
pub fn beside_peers(scale: Scale, baseline: Option<&Path>) -> Vec<Figure> {
    let (nats, rabbitmq, rig) = (Nats::start(), RabbitMq::start(), Rig::start(&[]));
    let pipelined = Traffic { publishers: 1, batch_messages: IN_FLIGHT, ..paced(scale) };
    let (crew, baseline) = (Crew::unbatched(CONSUMERS), baseline.map(Rig::of_program));
    let mut entrants = vec![
        keylane(&rig, scale),
        rabbitmq.cycling(pipelined.clone(), crew),
        nats.cycling(pipelined, crew),
        bare_inserts(&rig, scale),
    ];
    entrants.extend(baseline.iter().map(|rig| keylane(rig, scale).variant("baseline")));
    let results = turns::compare_all(scale, entrants);
    let [keylane, rabbitmq, _, bare, ..] = &results[..] else { unreachable!("four took turns") };
    let ratios = [
        Figure::new("rabbitmq_p50_ratio", keylane.latency_ms(50) / rabbitmq.latency_ms(50)).against(P50_RATIO),
        Figure::new("rabbitmq_p99_ratio", keylane.latency_ms(99) / rabbitmq.latency_ms(99)).against(P99_RATIO),
        Figure::new("bare_inserts_p50_ratio", keylane.latency_ms(50) / bare.latency_ms(50)).against(BARE_RATIO),
        Figure::new("bare_inserts_p99_ratio", keylane.latency_ms(99) / bare.latency_ms(99)).against(BARE_RATIO),
    ];
    results.iter().flat_map(Results::latency_figures).chain(ratios).collect()
}

/// As between zones. A write then outlasts the gap between two messages, and bare inserts cross the same link.
pub fn with_a_far_database(scale: Scale, baseline: Option<&Path>) -> Vec<Figure> {
    let (rig, _link) = Rig::behind_a_link(ADDED, None);
    let baseline = baseline.map(|program| Rig::behind_a_link(ADDED, Some(program)));
    let mut entrants = vec![keylane(&rig, scale), bare_inserts(&rig, scale)];
    entrants.extend(baseline.iter().map(|(rig, _)| keylane(rig, scale).variant("baseline")));
    let results = turns::compare_all(scale, entrants);
    let [keylane, bare, ..] = &results[..] else { unreachable!("two took turns") };
    let ratio = |at| Figure::new(format!("bare_inserts_p{at}_ratio"), keylane.latency_ms(at) / bare.latency_ms(at));
    results.iter().flat_map(Results::latency_figures).chain([50, 99].map(ratio)).collect()
}

fn paced(scale: Scale) -> Traffic {
    let traffic = Traffic::new("key", scale.of(PER_SECOND * ROUND_SECONDS));
    Traffic { per_second: Some(PER_SECOND), publishers: IN_FLIGHT, batch_messages: 1, ..traffic }
}

fn keylane(rig: &Rig, scale: Scale) -> Entrant<'static> {
    Entrant::cycling(rig, rig.queue("paced", json!({})), paced(scale), Crew::unbatched(CONSUMERS))
}

fn bare_inserts(rig: &Rig, scale: Scale) -> Entrant<'static> {
    let mongodb = BareMongoDb::connect(rig);
    let insert = move |turn: &Turn| mongodb.insert_when_due(&turn.share_of(&paced(scale)));
    Entrant::new(BareMongoDb::SYSTEM, rig.database_meter(), insert)
}

/// The stuck key's first message has failed, and waits out a long backoff. The empty stream is on the same broker.
pub fn beside_a_stuck_key(scale: Scale) -> Vec<Figure> {
    let rig = Rig::start(&[]);
    let [empty, stuck] = ["empty", "stuck"].map(|name| rig.queue(name, json!({})));
    let waiting = Traffic::of_one_key("stuck", scale.of(STUCK_MESSAGES));
    step(&format!("publish {}", waiting.count), || stuck.fill(&waiting));
    stuck.subscription.nack_next(json!({"error": "HTTP 503", "retry_after": "1h"}));
    let lane = stuck.subscription.lane(&waiting.key(0));
    assert!(lane["state"] == "retrying" && lane["backlog"] == waiting.count, "the key is not stuck: {lane}");

    let count = scale.of(QUIET_PER_SECOND * QUIET_ROUND_SECONDS);
    let quiet =
        Traffic { batch_messages: 1, per_second: Some(QUIET_PER_SECOND), ..Traffic::of_one_key("quiet", count) };
    let results @ [empty, stuck] = &turns::compare(
        scale,
        [
            Entrant::cycling(&rig, empty, quiet.clone(), Crew::unbatched(1)).variant("empty"),
            Entrant::cycling(&rig, stuck, quiet, Crew::unbatched(1)).variant("stuck"),
        ],
    );
    let ratio = Figure::new("p99_ratio", stuck.latency_ms(99) / empty.latency_ms(99)).against(STUCK_P99_RATIO);
    results.iter().flat_map(Results::latency_figures).chain([ratio]).collect()
}
