//! Storing scheduled messages, firing them, and re-arming named timers, beside plain publishes.
//!
//! All send the batches of `throughput` to a stream with one subscription, which nobody reads while the time runs.
//!
//! - `plain` lasts until the last publish is answered. The messages are then drained and checked.
//! - `storing` schedules its messages for one instant tomorrow, and lasts until their rows are written.
//! - `storing_apart` gives each a time of its own, so that no two share a bundle.
//! - `firing` first stores messages that are due at one instant. It lasts from then until all are in the backlog,
//!   which is then drained and checked.
//! - `rearming` gives every message the same timer name, so that it replaces the last one of its key. It lasts until
//!   the rows are written, and each key's timer must then be its last message.
//! - `rearming_once` does that to each of 50,000 keys once a round, and in another order each time. So no two changes
//!   of a timer can be written as one.
//!
//! A cycle in the figures is one message.

use std::time::Instant;

use keylane_model::{Duration, Time};
use keylane_tests::text;
use serde_json::json;

use super::due_at_once::SLOWEST_PER_SECOND;
use crate::{
    abort,
    load::{Crew, Outcome, Traffic, calls},
    report::{Figure, Target},
    rig::{Queue, Rig, Scale},
    turns::{self, Entrant, Results, Turn},
};

const ROUND_MESSAGES: u64 = 100_000;
const KEYS_REARMED_ONCE: u64 = 50_000;
/// For the broker to go quiet between storing and firing.
const SPARE_SECONDS: u64 = 4;
const STORING_RATIO: Target = Target::AtLeast(0.4);
const FIRING_RATIO: Target = Target::AtLeast(0.3);
const REARMING_RATIO: Target = Target::AtLeast(0.25);

pub fn run(scale: Scale) -> Vec<Figure> {
    let rig = Rig::upgraded(&[]);
    let usual = Traffic::new("key", scale.of(ROUND_MESSAGES));
    // So that a small run also comes back to its keys.
    let traffic = Traffic { keys: scale.of(usual.keys).next_multiple_of(usual.publishers), ..usual };
    let entrant = |name, play: fn(&Queue, Traffic, &Turn) -> Outcome| {
        let (queue, traffic) = (rig.queue(name, json!({})), &traffic);
        Entrant::keylane(&rig, move |turn| play(&queue, turn.share_of(traffic), turn)).variant(name)
    };
    let (queue, keys) = (rig.queue("once", json!({})), scale.of(KEYS_REARMED_ONCE).next_multiple_of(usual.publishers));
    let once = Entrant::keylane(&rig, |turn| {
        let lap = Traffic { keys, shuffles_keys: true, earlier: turn.round * keys, ..Traffic::new("key", keys) };
        rearm(&queue, lap, turn)
    });
    let results @ [plain, storing, apart, firing, rearming, once] = &turns::compare(
        scale,
        [
            entrant("plain", publish),
            entrant("storing", store),
            entrant("storing_apart", |queue, all, turn| store(queue, Traffic { spacing_millis: 1, ..all }, turn)),
            entrant("firing", fire),
            entrant("rearming", rearm),
            once.variant("rearming_once"),
        ],
    );
    let ratios = [(storing, STORING_RATIO), (firing, FIRING_RATIO), (rearming, REARMING_RATIO)]
        .map(|(entrant, target)| entrant.figure("ratio", entrant.rate() / plain.rate()).against(target));
    results
        .iter()
        .flat_map(Results::rate_figures)
        .chain(ratios)
        .chain([apart, once].map(|entrant| entrant.figure("ratio", entrant.rate() / plain.rate())))
        .collect()
}

fn publish(queue: &Queue, traffic: Traffic, turn: &Turn) -> Outcome {
    let outcome = Outcome::of(traffic.count, || queue.fill(&traffic));
    turn.end();
    queue.drain(&traffic, Crew::BATCHED);
    outcome
}

fn store(queue: &Queue, traffic: Traffic, _: &Turn) -> Outcome {
    let outcome = schedule(queue, &traffic, Time::now() + Duration::from_days(1));
    assert_eq!(scheduled(queue), traffic.earlier + traffic.count, "not every message is scheduled");
    outcome
}

fn fire(queue: &Queue, traffic: Traffic, turn: &Turn) -> Outcome {
    let due = Time::now() + Duration::from_secs(SPARE_SECONDS + traffic.count / SLOWEST_PER_SECOND);
    schedule(queue, &traffic, due);
    turn.begin();
    let (waiting, now) = (scheduled(queue), Time::now());
    assert!(now < due, "scheduling went on past the instant at which the messages were due");
    assert_eq!(waiting, traffic.count, "messages fired early");
    let started = Instant::now() + due.since(now).to_std();
    abort::sleep_until(started);
    calls::wait_until("every message has fired", || calls::stats(&queue.subscription)["backlog"] == traffic.count);
    let outcome = Outcome::new(traffic.count, started.elapsed());
    turn.end();
    assert_eq!(scheduled(queue), 0, "a message that fired is still scheduled");
    queue.drain(&traffic, Crew::BATCHED);
    outcome
}

fn rearm(queue: &Queue, traffic: Traffic, turn: &Turn) -> Outcome {
    let traffic = Traffic { timer: Some("idle"), ..traffic };
    let outcome = schedule(queue, &traffic, Time::now() + Duration::from_days(1));
    turn.end();
    let pending = queue.stream.list("/scheduled");
    let mut numbers = Vec::from_iter(pending.iter().map(|timer| {
        let number = traffic.identify(text(&timer["payload"]));
        let number = number.filter(|number| traffic.has_key(*number, text(&timer["key"])));
        number.unwrap_or_else(|| panic!("this is no timer of this round: {timer}"))
    }));
    numbers.sort_unstable();
    let last_lap = traffic.count.saturating_sub(traffic.keys)..traffic.count;
    assert!(numbers.into_iter().eq(last_lap), "the pending timers are not the last one of each key");
    outcome
}

fn schedule(queue @ Queue { stream, .. }: &Queue, traffic: &Traffic, due: Time) -> Outcome {
    Outcome::of(traffic.count, || {
        queue.fill(&Traffic { deliver_at: Some(due), ..traffic.clone() });
        calls::wait_until_stored(&stream.client, &stream.path("/scheduled"));
    })
}

fn scheduled(Queue { stream, .. }: &Queue) -> u64 {
    calls::get(&stream.client, &stream.path(""))["stats"]["scheduled"].as_u64().expect("a count")
}
