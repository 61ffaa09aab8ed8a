//! What 1,000,000 scheduled messages, dead letters or idempotency keys cost a broker in memory and in latency.
//!
//! Any traffic fills the broker's payload cache, whose budget is fixed. So growth in resident memory counts from a
//! baseline taken after ordinary traffic on another stream has filled that cache. It is read once the million are
//! stored and again after the latency probes, and the higher reading counts.
//!
//! Latency is the median of single publishes and receives, on the loaded stream and on an empty one in turns.

use keylane_model::{Duration, Time};
use keylane_tests::Client;
use serde_json::json;

use crate::{
    load::{self, Crew, Traffic, calls},
    measure::{median, step, timed},
    report::{Figure, Target},
    rig::{Queue, Rig, Scale},
};

const MESSAGES: u64 = 1_000_000;
/// The broker's default. It is scaled with the warm-up that fills it.
const CACHE_BYTES: u64 = 64 << 20;
const PROBES: u64 = 300;
const GROWTH_MIB: Target = Target::Under(50.0);
const LATENCY_RATIO: Target = Target::AtMost(1.5);

pub fn scheduled(scale: Scale) -> Vec<Figure> {
    let tomorrow = Time::now() + Duration::from_days(1);
    let traffic = Traffic { deliver_at: Some(tomorrow), ..Traffic::new("later", scale.of(MESSAGES)) };
    weigh(scale, &traffic, |queue @ Queue { stream, .. }| {
        queue.fill(&traffic);
        assert_eq!(stream.stats()["scheduled"], traffic.count);
        wait_until_stored(&stream.client, &stream.path("/scheduled"));
    })
}

pub fn dead_letters(scale: Scale) -> Vec<Figure> {
    let traffic = Traffic::new("doomed", scale.of(MESSAGES));
    weigh(scale, &traffic, |queue @ Queue { subscription, .. }| {
        load::cycle(queue, &traffic, Crew::DEAD_LETTERING);
        assert_eq!(subscription.stats()["dead_letters"], traffic.count);
        wait_until_stored(&subscription.client, &subscription.path("/dead-letters"));
    })
}

pub fn idempotency_keys(scale: Scale) -> Vec<Figure> {
    let traffic = Traffic { idempotency_keys: true, ..Traffic::new("once", scale.of(MESSAGES)) };
    weigh(scale, &traffic, |queue @ Queue { stream, .. }| {
        load::cycle(queue, &traffic, Crew::BATCHED);
        for number in (0..traffic.count).step_by(traffic.count.div_ceil(PROBES) as usize) {
            let repeat = calls::post(&stream.client, &stream.path("/messages"), traffic.message(number), 200);
            assert!(repeat.json()["duplicate"] == true, "an idempotency key was forgotten: {repeat}");
        }
    })
}

/// A list answers only once all that it could show is in its collection.
fn wait_until_stored(client: &Client, list: &str) {
    assert!(calls::get(client, list)["items"][0].is_object(), "{list} is empty");
}

/// `store` puts the traffic in the queue, and leaves no backlog.
fn weigh(scale: Scale, traffic: &Traffic, store: impl FnOnce(&Queue)) -> Vec<Figure> {
    let cache_bytes = scale.of(CACHE_BYTES);
    let rig = Rig::start(&[("KEYLANE_CACHE_SIZE", &cache_bytes.to_string())]);
    let [warm_up, empty, loaded] = ["warm-up", "empty", "loaded"].map(|name| rig.queue(name, json!({})));

    step("fill the payload cache", || {
        // All of it waits at once, so the cache fills even if it drops what is acked.
        let ordinary = Traffic::new("ordinary", cache_bytes / Traffic::PAYLOAD_BYTES as u64);
        warm_up.fill(&ordinary);
        warm_up.drain(&ordinary, Crew::BATCHED);
    });
    let baseline = rig.resident_mib();
    step(&format!("store {}", traffic.count), || store(&loaded));
    let once_stored = rig.resident_mib();

    let probes = Traffic { idempotency_keys: traffic.idempotency_keys, ..Traffic::new("probe", PROBES) };
    let (mut on_empty, mut on_loaded) = (Latencies::default(), Latencies::default());
    for number in 0..probes.count {
        on_empty.probe(&empty, &probes, number);
        on_loaded.probe(&loaded, &probes, number);
    }

    let mut figures = vec![
        Figure::new("messages", traffic.count as f64),
        Figure::new("baseline_memory_mib", baseline),
        Figure::new("memory_growth_mib", once_stored.max(rig.resident_mib()) - baseline).against(GROWTH_MIB),
    ];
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
