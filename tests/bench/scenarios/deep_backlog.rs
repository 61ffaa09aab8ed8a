//! A broker with 10,000,000 messages waiting over 1,000,000 keys: its memory, and how soon it serves after `kill -9`.
//!
//! Memory is the peak resident size of any of the broker's lives. A restart is timed from the kill until a consumer
//! has received and acked a message from a new broker on the same address. At the end, the backlog is drained.

use std::time::Instant;

use serde_json::json;

use crate::{
    load::{self, Crew, Delivery, Ledger, Traffic},
    measure::{MIB, highest, median, spread_percent, step, timed},
    report::{Figure, Target},
    rig::{Rig, Scale},
};

const MESSAGES: u64 = 10_000_000;
const KEYS: u64 = 1_000_000;
const RESIDENT_MIB: Target = Target::AtMost(512.0);
const RESTART_SECONDS: Target = Target::AtMost(10.0);

pub fn run(scale: Scale) -> Vec<Figure> {
    let mut rig = Rig::start(&[]);
    let queue = rig.queue("deep", json!({}));
    let traffic = Traffic { keys: scale.of(KEYS).next_multiple_of(4), ..Traffic::new("key", scale.of(MESSAGES)) };
    let ((), fill_ms) = timed(|| step(&format!("publish {}", traffic.count), || queue.fill(&traffic)));
    load::expect_backlog(&queue.subscription, traffic.count);

    let peak_mib = |rig: &Rig| rig.deployment.broker.process.peak_resident_bytes() as f64 / MIB;
    let (ledger, filled_mib) = (Ledger::new(&traffic), rig.resident_mib());
    let record = |delivery: &Delivery| _ = ledger.record(delivery);
    let (mut peaks_mib, mut restart_seconds) = (vec![peak_mib(&rig)], Vec::new());
    for _ in 0..scale.rounds {
        let (before, killed) = (ledger.delivered(), Instant::now());
        let served = step(&format!("restart, after a peak of {:.0} MiB", peak_mib(&rig)), || {
            rig.deployment.crash();
            load::consume(&queue.endpoint, &queue.subscription, Crew::unbatched(1), record, || {
                ledger.delivered() > before
            })
        });
        restart_seconds.push((served - killed).as_secs_f64());
        load::expect_backlog(&queue.subscription, traffic.count - ledger.delivered());
        peaks_mib.push(peak_mib(&rig));
    }

    let (restarted_mib, left, started) = (rig.resident_mib(), traffic.count - ledger.delivered(), Instant::now());
    let drained = step("drain", || {
        load::consume(&queue.endpoint, &queue.subscription, Crew::BATCHED, record, || ledger.is_complete())
    });
    load::expect_backlog(&queue.subscription, 0);
    peaks_mib.push(peak_mib(&rig));
    vec![
        Figure::new("messages", traffic.count as f64),
        Figure::new("published_per_second", traffic.count as f64 / fill_ms * 1000.0),
        Figure::new("drained_per_second", left as f64 / (drained - started).as_secs_f64()),
        Figure::new("filled_resident_mib", filled_mib),
        Figure::new("restarted_resident_mib", restarted_mib),
        Figure::new("peak_resident_mib", highest(&peaks_mib)).against(RESIDENT_MIB),
        Figure::new("restart_seconds", median(&restart_seconds)).against(RESTART_SECONDS),
        Figure::new("restart_spread_percent", spread_percent(&restart_seconds)),
    ]
}
