//! The processor time of running processes, by their role. Linux only.

use std::{
    fs,
    time::{Duration, Instant},
};

use crate::abort;

/// The unit of times in `/proc`.
const TICKS_PER_SECOND: f64 = 100.0;
const QUIET_SAMPLE: Duration = Duration::from_millis(200);
const QUIET_CORES: f64 = 0.12;
const QUIET_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Meter {
    roles: Vec<(&'static str, Vec<u32>)>,
}

impl Meter {
    /// For this process alone.
    pub fn new() -> Self {
        Self { roles: vec![("generator", vec![std::process::id()])] }
    }

    pub fn with(mut self, role: &'static str, processes: impl IntoIterator<Item = u32>) -> Self {
        self.roles.push((role, processes.into_iter().collect()));
        self
    }

    /// For each role, the seconds of user and system time so far.
    pub fn read(&self) -> Vec<f64> {
        self.roles.iter().map(|(_, processes)| processes.iter().copied().map(seconds).sum()).collect()
    }

    pub fn since(&self, before: &[f64]) -> Vec<(&'static str, f64)> {
        let used = self.read().into_iter().zip(before).map(|(now, before)| now - before);
        self.roles.iter().map(|(role, _)| *role).zip(used).collect()
    }

    /// Gives work that was put off, such as a checkpoint, a moment to end.
    pub fn wait_until_quiet(&self) {
        let started = Instant::now();
        while started.elapsed() < QUIET_PATIENCE {
            let before = self.read();
            abort::sleep_until(Instant::now() + QUIET_SAMPLE);
            let used: f64 = self.since(&before).iter().map(|(_, seconds)| seconds).sum();
            if used < QUIET_CORES * QUIET_SAMPLE.as_secs_f64() {
                return;
            }
        }
    }
}

fn seconds(process: u32) -> f64 {
    const FIELDS_BEFORE_USER_TIME: usize = 11;
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).expect("a running process");
    let fields = stat.rsplit_once(") ").expect("a name in brackets").1.split(' ').skip(FIELDS_BEFORE_USER_TIME);
    fields.take(2).map(|ticks| ticks.parse::<f64>().expect("a count of ticks")).sum::<f64>() / TICKS_PER_SECOND
}
