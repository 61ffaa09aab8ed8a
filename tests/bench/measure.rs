//! Timing, and the statistics of a few samples.

use std::time::Instant;

pub const MIB: f64 = 1024.0 * 1024.0;

/// What `work` returns, and the milliseconds it took.
pub fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let started = Instant::now();
    let result = work();
    (result, started.elapsed().as_secs_f64() * 1000.0)
}

/// Runs a long step, and tells whoever is watching.
pub fn step<T>(name: &str, work: impl FnOnce() -> T) -> T {
    let (result, millis) = timed(work);
    eprintln!("  [{:6.1} s] {name}", millis / 1000.0);
    result
}

/// Of an even number of samples, the higher of the middle two.
pub fn median(samples: &[f64]) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

pub fn highest(samples: &[f64]) -> f64 {
    samples.iter().copied().fold(f64::NAN, f64::max)
}

pub fn lowest(samples: &[f64]) -> f64 {
    samples.iter().copied().fold(f64::NAN, f64::min)
}

/// The lowest sample that this share of them does not exceed.
pub fn percentile(samples: &[f64], percent: u32) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent as usize).div_ceil(100) - 1]
}

/// The peak of the last third of the samples, as a share of that of the middle third. Steady growth gives 1.5.
pub fn late_growth(samples: &[f64]) -> f64 {
    let third = samples.len() / 3;
    highest(&samples[2 * third..]) / highest(&samples[third..2 * third])
}

/// From the lowest sample to the highest, as a percentage of the median.
pub fn spread_percent(samples: &[f64]) -> f64 {
    (highest(samples) - lowest(samples)) / median(samples) * 100.0
}
