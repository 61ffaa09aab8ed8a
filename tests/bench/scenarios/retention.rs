//! Under steady traffic with a short retention, the stored bytes level off.
//!
//! Messages with idempotency keys are published and acked at a fixed rate while a worker runs. Stored bytes are the
//! logical size of the collections, since WiredTiger keeps file space for reuse. They rise and fall with the worker's
//! rounds, so the peak of the run's last third is compared with that of its middle third. If nothing were removed,
//! that ratio would be 1.5.

use std::{
    thread,
    time::{Duration, Instant},
};

use serde_json::json;

use crate::{
    abort,
    load::{self, Crew, Traffic},
    measure::{MIB, highest, step},
    report::{Figure, Target},
    rig::{Rig, Scale},
};

const RETENTION: &str = "10s";
const PER_SECOND: u64 = 5_000;
const SECONDS: u64 = 90;
/// However small the scale, the run outlasts the retention.
const FEWEST_SECONDS: u64 = 30;
const SAMPLE_INTERVAL: Duration = Duration::from_millis(500);
const PEAK_RATIO: Target = Target::AtMost(1.2);

pub fn run(scale: Scale) -> Vec<Figure> {
    let rig = Rig::start(&[]);
    let queue = rig.queue("brief", json!({"retention": RETENTION, "dedup_window": RETENTION}));
    let count = PER_SECOND * scale.of(SECONDS).max(FEWEST_SECONDS);
    let traffic = Traffic { idempotency_keys: true, per_second: Some(PER_SECOND), ..Traffic::new("steady", count) };

    let mut stored_mib = Vec::new();
    let outcome = thread::scope(|scope| {
        let cycles = scope.spawn(|| step(&format!("{count} cycles"), || load::cycle(&queue, &traffic, Crew::BATCHED)));
        while !cycles.is_finished() {
            stored_mib.push(rig.deployment.database().stored_bytes() as f64 / MIB);
            abort::sleep_until(Instant::now() + SAMPLE_INTERVAL);
        }
        cycles.join().expect("the traffic ran to its end")
    });

    let third = stored_mib.len() / 3;
    let (middle, last) = (highest(&stored_mib[third..2 * third]), highest(&stored_mib[2 * third..]));
    vec![
        Figure::new("cycles_per_second", outcome.per_second()),
        Figure::new("published_payloads_mib", count as f64 * traffic.payload_bytes as f64 / MIB),
        Figure::new("middle_third_peak_mib", middle),
        Figure::new("last_third_peak_mib", last),
        Figure::new("peak_ratio", last / middle).against(PEAK_RATIO),
    ]
}
