//! The cycles of `throughput` for 10 minutes, over 1,000,000 keys and with idempotency keys, to show what indexing and
//! trimming cost. Retention and the dedup window are 2 minutes, and MongoDB's cache is 1 GB.
//!
//! Stored bytes are the logical size of the collections. They and the broker's memory level off if the peak of the
//! run's last third is close to that of its middle third. A smaller scale shortens the minute.

use std::{
    slice, thread,
    time::{Duration, Instant},
};

use serde_json::json;

use crate::{
    abort,
    load::{self, Crew, Flow, Traffic},
    measure::{MIB, highest, late_growth},
    report::{Figure, Target},
    rig::{Rig, Scale},
};

const MINUTES: usize = 10;
const RETENTION_MINUTES: u64 = 2;
/// However small the scale, a message is consumed before it expires.
const SHORTEST_MINUTE_SECONDS: u64 = 3;
const SAMPLES_A_MINUTE: usize = 12;
const RATE_RATIO: Target = Target::AtLeast(0.8);
const PEAK_RATIO: Target = Target::AtMost(1.2);

#[derive(Default)]
struct Samples {
    /// One a minute.
    rates: Vec<f64>,
    resident_mib: Vec<f64>,
    stored_mib: Vec<f64>,
}

pub fn run(scale: Scale) -> Vec<Figure> {
    let rig = Rig::start(&[]);
    let minute = Duration::from_secs(scale.of(60).max(SHORTEST_MINUTE_SECONDS));
    let retention = format!("{}s", RETENTION_MINUTES * minute.as_secs());
    let queue = rig.queue("sustained", json!({"retention": retention, "dedup_window": retention}));
    let traffic = Traffic { idempotency_keys: true, ..Traffic::over_many_keys("key", Traffic::ENDLESS) };
    let (flow, meter) = (Flow::new(&traffic, 1), rig.meter());
    let before = meter.read();
    let (Samples { rates, resident_mib, stored_mib }, outcome) = thread::scope(|scope| {
        let cycles = scope.spawn(|| load::fan_out(&queue, slice::from_ref(&queue.subscription), &flow, Crew::BATCHED));
        let samples = watch(&rig, &flow, minute);
        flow.cut_short();
        (samples, cycles.join().expect("the traffic ran to its end"))
    });

    let mut figures = vec![Figure::new("cycles_per_second", outcome.per_second())];
    for (role, seconds) in meter.since(&before) {
        figures.push(Figure::new(format!("{role}_us_per_cycle"), seconds * 1e6 / outcome.cycles as f64));
    }
    let peaks = |samples: &[f64]| samples.chunks(SAMPLES_A_MINUTE).map(highest).collect();
    for (metric, values) in [
        ("cycles_per_second", rates.clone()),
        ("resident_mib", peaks(&resident_mib)),
        ("stored_mib", peaks(&stored_mib)),
    ] {
        figures.extend((1..).zip(values).map(|(at, value)| Figure::new(format!("minute_{at:02}_{metric}"), value)));
    }
    figures.extend([
        Figure::new("last_minute_ratio", rates[MINUTES - 1] / rates[0]).against(RATE_RATIO),
        Figure::new("resident_peak_ratio", late_growth(&resident_mib)).against(PEAK_RATIO),
        Figure::new("stored_peak_ratio", late_growth(&stored_mib)).against(PEAK_RATIO),
    ]);
    figures
}

fn watch(rig: &Rig, flow: &Flow, minute: Duration) -> Samples {
    let mut samples = Samples::default();
    for at in 1..=MINUTES {
        let (started, before) = (Instant::now(), flow.delivered());
        let (mut resident_mib, mut stored_mib) = (0.0, 0.0);
        for sample in 1..=SAMPLES_A_MINUTE {
            abort::sleep_until(started + minute.mul_f64(sample as f64 / SAMPLES_A_MINUTE as f64));
            (resident_mib, stored_mib) = (rig.resident_mib(), rig.deployment.database().stored_bytes() as f64 / MIB);
            samples.resident_mib.push(resident_mib);
            samples.stored_mib.push(stored_mib);
        }
        let rate = (flow.delivered() - before) as f64 / started.elapsed().as_secs_f64();
        eprintln!("  minute {at}: {rate:.0} a second, {resident_mib:.0} MiB resident, {stored_mib:.0} MiB stored");
        samples.rates.push(rate);
    }
    samples
}
