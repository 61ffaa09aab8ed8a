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
    roles: Vec<(&'static str, Processes)>,
}

#[derive(Clone)]
enum Processes {
    These(Vec<u32>),
    /// A process and its children, those that have ended included.
    Family(u32),
}

impl Meter {
    /// For this process alone.
    pub fn new() -> Self {
        Self { roles: vec![("generator", Processes::These(vec![std::process::id()]))] }
    }

    pub fn with(mut self, role: &'static str, processes: impl IntoIterator<Item = u32>) -> Self {
        self.roles.push((role, Processes::These(processes.into_iter().collect())));
        self
    }

    pub fn with_family(mut self, role: &'static str, parent: u32) -> Self {
        self.roles.push((role, Processes::Family(parent)));
        self
    }

    pub fn renamed(mut self, role: &str, to: &'static str) -> Self {
        self.roles.iter_mut().filter(|(name, _)| *name == role).for_each(|(name, _)| *name = to);
        self
    }

    /// For each role, the seconds of user and system time so far.
    pub fn read(&self) -> Vec<f64> {
        self.roles.iter().map(|(_, processes)| processes.ticks() as f64 / TICKS_PER_SECOND).collect()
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

impl Processes {
    fn ticks(&self) -> u64 {
        let running = |process| Stat::of(process).expect("a running process");
        match self {
            Self::These(processes) => processes.iter().map(|process| running(*process).own_ticks).sum(),
            Self::Family(parent) => {
                let Stat { own_ticks, ended_children_ticks, .. } = running(*parent);
                let entries = fs::read_dir("/proc").expect("a list of processes").flatten();
                let all = entries.filter_map(|entry| Stat::of(entry.file_name().to_str()?.parse().ok()?));
                let children = all.filter(|stat| stat.parent == u64::from(*parent));
                own_ticks + ended_children_ticks + children.map(|child| child.own_ticks).sum::<u64>()
            }
        }
    }
}

/// Its times are user and system time together.
struct Stat {
    parent: u64,
    own_ticks: u64,
    ended_children_ticks: u64,
}

impl Stat {
    fn of(process: u32) -> Option<Self> {
        // These count from the field after the name.
        const PARENT: usize = 1;
        const OWN_TIMES: usize = 11;
        const CHILDREN_TIMES: usize = 13;
        let stat = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let field = |index: usize| fields[index].parse::<u64>().expect("a number");
        let times = |first| field(first) + field(first + 1);
        Some(Self { parent: field(PARENT), own_ticks: times(OWN_TIMES), ended_children_ticks: times(CHILDREN_TIMES) })
    }
}
