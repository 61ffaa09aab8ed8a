//! The real engine and core on one thread, under a virtual clock, a faulty store and a faulty network.
//!
//! One seed picks the settings, the workload, every delay and every fault, so a run replays exactly.

mod backlog;
mod caller;
mod cancels;
mod care;
mod cluster;
mod commits;
mod consumer;
mod deletion;
mod dice;
mod faults;
mod flow_control;
mod operator;
mod outages;
mod plan;
mod run;
mod scene;
mod stalls;
mod stepping;
mod store;
mod subscriber;
mod takeovers;
mod tally;
mod traces;
mod workload;

use std::{
    cell::Cell,
    panic,
    process::ExitCode,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
};

use clap::Parser;

use self::{
    run::{FIRST_SHORT_SEED, Kind, Report},
    tally::Tally,
};

/// One seed in this many is run twice, to show that it replays.
const REPLAY_EVERY: u64 = 20;
const FAILURES_SHOWN: u64 = 5;
/// So many long seeds must between them reach every state that is tallied.
const SEEDS_TO_REACH_ALL: u64 = 200;

#[derive(Parser)]
struct Args {
    /// How many seeds to run
    #[arg(long, default_value_t = 200)]
    seeds: u64,
    /// How many short seeds to run after those. They are about the journal's commits alone
    #[arg(long, default_value_t = 1000)]
    short_seeds: u64,
    /// The first seed of each
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Run only this seed, and narrate it
    #[arg(long, conflicts_with_all = ["seeds", "short_seeds", "from"])]
    seed: Option<u64>,
    /// Leave out the seeds of other kinds
    #[arg(long)]
    only: Option<Kind>,
    /// How many seeds run at once. One a core by default
    #[arg(long)]
    threads: Option<usize>,
}

impl Args {
    fn nth_seed(&self, index: u64) -> Option<u64> {
        match (self.seed, index.checked_sub(self.seeds)) {
            (Some(seed), _) => (index == 0).then_some(seed),
            (None, None) => Some(self.from + index),
            (None, Some(short)) => (short < self.short_seeds).then_some(FIRST_SHORT_SEED + self.from + short),
        }
    }
}

thread_local! {
    /// An owner that panics recovers from its journal, which would hide the bug from the checker.
    static PANICS: Cell<u64> = const { Cell::new(0) };
}

fn simulate(seed: u64, narrate: bool) -> Report {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let runtime = runtime.expect("a runtime");
    let run = panic::AssertUnwindSafe(|| runtime.block_on(run::run(seed, narrate)));
    let mut report = panic::catch_unwind(run).unwrap_or_default();
    if PANICS.take() > 0 {
        report.violations.push("something panicked".into());
    }
    report
}

fn main() -> ExitCode {
    let args = Args::parse();
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        PANICS.set(PANICS.get() + 1);
        print(info);
    }));
    let ([next, ran, failed], tally) = ([0; 3].map(AtomicU64::new), Tally::default());
    let work = || {
        while let Some(seed) =
            args.nth_seed(next.fetch_add(1, Relaxed)).filter(|_| failed.load(Relaxed) < FAILURES_SHOWN)
        {
            if args.only.is_some_and(|kind| kind != Kind::of(seed)) {
                continue;
            }
            let mut report = simulate(seed, args.seed.is_some());
            if seed % REPLAY_EVERY == 0 && simulate(seed, false) != report {
                report.violations.push("a second run went differently".into());
            }
            ran.fetch_add(1, Relaxed);
            report.counts.iter().for_each(|(event, times)| tally.add(*event, *times));
            if let Some(first) = report.violations.first() {
                let count = report.violations.len();
                println!(
                    "seed {seed} broke {count} rules; replay it with `cargo xtask simulate --seed {seed}`\n  {first}"
                );
                failed.fetch_add(1, Relaxed);
            }
        }
    };
    let threads = args.threads.or(thread::available_parallelism().ok().map(usize::from)).unwrap_or(1);
    thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    let [ran, failed] = [ran, failed].map(AtomicU64::into_inner);
    println!("{tally}\n{ran} seeds: {failed} failed");
    let is_thorough = args.seeds.min(ran) >= SEEDS_TO_REACH_ALL && args.only.is_none();
    let missed = if is_thorough { tally.never_reached() } else { Vec::new() };
    if !missed.is_empty() {
        println!("no seed reached {missed:?}, so their rules went untested");
    }
    if failed == 0 && missed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
