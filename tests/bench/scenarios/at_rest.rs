//! What 1,000,000 scheduled messages, dead letters or idempotency keys cost a broker in memory and in latency.
//!
//! A process keeps memory that earlier traffic made it take, so growth in resident memory compares two fresh brokers:
//! one started before the million are stored, and one after. Each is read once it has served the same probes, and
//! again at rest, when it has given back what it took to replay the journal. A broker that starts fills its payload
//! cache from the journal, so the cache is small here, and counts as growth.
//!
//! Latency is the median of single publishes and receives, on the loaded stream and on an empty one in turns.

use std::time::Instant;

use keylane_model::{Duration, Time};
use keylane_tests::Client;
use serde_json::json;

use crate::{
    abort,
    load::{self, Crew, Traffic, calls},
    measure::{median, step, timed},
    report::{Figure, Target},
    rig::{Queue, Rig, Scale},
};

const MESSAGES: u64 = 1_000_000;
const CACHE_BYTES: u64 = 4 << 20;
const PROBES: u64 = 300;
const REST: Duration = Duration::from_secs(10);
const GROWTH_MIB: Target = Target::Under(50.0);
const LATENCY_RATIO: Target = Target::AtMost(1.5);

pub fn scheduled(scale: Scale) -> Vec<Figure> {
    let tomorrow = Time::now() + Duration::from_days(1);
    let traffic = Traffic { deliver_at: Some(tomorrow), ..Traffic::new("later", scale.of(MESSAGES)) };
    weigh(&traffic, |queue @ Queue { stream, .. }| {
        queue.fill(&traffic);
        assert_eq!(stream.stats()["scheduled"], traffic.count);
        calls::wait_until_stored(&stream.client, &stream.path("/scheduled"));
        vec![list_by_key(&stream.client, &stream.path("/scheduled"))]
    })
}

pub fn dead_letters(scale: Scale) -> Vec<Figure> {
    let traffic = Traffic::new("doomed", scale.of(MESSAGES));
    weigh(&traffic, |queue @ Queue { subscription, .. }| {
        load::cycle(queue, &traffic, Crew::DEAD_LETTERING);
        assert_eq!(subscription.stats()["dead_letters"], traffic.count);
        calls::wait_until_stored(&subscription.client, &subscription.path("/dead-letters"));
        vec![list_by_key(&subscription.client, &subscription.path("/dead-letters"))]
    })
}

pub fn idempotency_keys(scale: Scale) -> Vec<Figure> {
    let traffic = Traffic { idempotency_keys: true, ..Traffic::new("once", scale.of(MESSAGES)) };
    weigh(&traffic, |queue @ Queue { stream, .. }| {
        load::cycle(queue, &traffic, Crew::BATCHED);
        for number in (0..traffic.count).step_by(traffic.count.div_ceil(PROBES) as usize) {
            let repeat = calls::post(&stream.client, &stream.path("/messages"), traffic.message(number), 200);
            assert!(repeat.json()["duplicate"] == true, "an idempotency key was forgotten: {repeat}");
        }
        Vec::new()
    })
}

/// The slowest list by key: no page fills, so it reads the pointers of every bundle.
fn list_by_key(client: &Client, list: &str) -> Figure {
    let times = [(); 3].map(|()| timed(|| calls::get(client, &format!("{list}?key=absent"))).1);
    Figure::new("list_by_key_ms", median(&times))
}

/// `store` puts the traffic in the queue, and leaves no backlog.
fn weigh(traffic: &Traffic, store: impl FnOnce(&Queue) -> Vec<Figure>) -> Vec<Figure> {
    let mut rig = Rig::upgraded(&[("KEYLANE_CACHE_SIZE", &CACHE_BYTES.to_string())]);
    let [empty, loaded] = ["empty", "loaded"].map(|name| rig.queue(name, json!({})));
    let mut probe_a_fresh_broker = |earlier| {
        rig.deployment.broker.restart();
        let probes = Traffic { earlier, idempotency_keys: traffic.idempotency_keys, ..Traffic::new("probe", PROBES) };
        let (mut on_empty, mut on_loaded) = (Latencies::default(), Latencies::default());
        for number in 0..probes.count {
            on_empty.probe(&empty, &probes, number);
            on_loaded.probe(&loaded, &probes, number);
        }
        let at_start = rig.resident_mib();
        abort::sleep_until(Instant::now() + REST.to_std());
        ([at_start, rig.resident_mib()], on_empty, on_loaded)
    };
    let ([baseline_at_start, baseline], ..) = step("probe a fresh broker", || probe_a_fresh_broker(traffic.count));
    let lists = step(&format!("store {}", traffic.count), || store(&loaded));
    let ([at_start, resident], on_empty, on_loaded) =
        step("probe another", || probe_a_fresh_broker(traffic.count + PROBES));

    let mut figures = vec![
        Figure::new("messages", traffic.count as f64),
        Figure::new("baseline_memory_mib", baseline),
        Figure::new("memory_growth_at_start_mib", at_start - baseline_at_start),
        Figure::new("memory_growth_mib", resident - baseline).against(GROWTH_MIB),
    ];
    figures.extend(lists);
    figures.extend(compare("publish", &on_empty.publish_ms, &on_loaded.publish_ms));
    figures.extend(compare("receive", &on_empty.receive_ms, &on_loaded.receive_ms));
    figures
}

fn compare(call: &str, empty_ms: &[f64], loaded_ms: &[f64]) -> [Figure; 3] {
    let (empty, loaded) = (median(empty_ms), median(loaded_ms));
    [
        Figure::new(format!("{call}_empty_ms"), empty),
        Figure::new(format!("{call}_loaded_ms"), loaded),
        Figure::new(format!("{call}_ratio"), loaded / empty).against(LATENCY_RATIO),
    ]
}

#[derive(Default)]
struct Latencies {
    publish_ms: Vec<f64>,
    receive_ms: Vec<f64>,
}

impl Latencies {
    fn probe(&mut self, Queue { stream, subscription, .. }: &Queue, probes: &Traffic, number: u64) {
        let message = probes.message(number);
        let (published, publish_ms) = timed(|| calls::post(&stream.client, &stream.path("/messages"), message, 201));
        let (received, receive_ms) =
            timed(|| calls::post(&subscription.client, &subscription.path("/receive"), "{}", 200));
        let delivery = &received.json()["messages"][0];
        assert!(delivery["id"] == published.json()["id"], "{published}, but {received}");
        assert_eq!(subscription.ack(delivery), "ok");
        self.publish_ms.push(publish_ms);
        self.receive_ms.push(receive_ms);
    }
}
