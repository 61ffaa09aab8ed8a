//! The real engine and core on one thread, under a virtual clock, a faulty store and a faulty network.
//!
//! One seed picks the settings, the workload, every delay and every fault, so a run replays exactly.

mod backlog;
mod caller;
mod cancels;
mod care;
mod cluster;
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
    run::{Kind, Report},
    tally::Tally,
};

/// One seed in this many is run twice, to show that it replays.
const REPLAY_EVERY: u64 = 20;
const FAILURES_SHOWN: u64 = 5;
/// So many seeds must between them reach every state that is tallied.
const SEEDS_TO_REACH_ALL: u64 = 200;

#[derive(Parser)]
struct Args {
    /// How many seeds to run
    #[arg(long, default_value_t = 200)]
    seeds: u64,
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Run only this seed, and narrate it
    #[arg(long, conflicts_with_all = ["seeds", "from"])]
    seed: Option<u64>,
    /// Leave out the seeds of other kinds
    #[arg(long)]
    only: Option<Kind>,
    /// How many seeds run at once. One a core by default
    #[arg(long)]
    threads: Option<usize>,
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
    let seeds = args.seed.map_or(args.from..args.from + args.seeds, |seed| seed..seed + 1);
    let ([next, ran, failed], tally) = ([seeds.start, 0, 0].map(AtomicU64::new), Tally::default());
    let work = || {
        while let Some(seed) = Some(next.fetch_add(1, Relaxed)).filter(|seed| seeds.contains(seed)) {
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
                if failed.fetch_add(1, Relaxed) + 1 >= FAILURES_SHOWN {
                    next.store(seeds.end, Relaxed);
                }
            }
        }
    };
    let threads = args.threads.or(thread::available_parallelism().ok().map(usize::from)).unwrap_or(1);
    thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    let [ran, failed] = [ran, failed].map(AtomicU64::into_inner);
    println!("{tally}\n{ran} seeds: {failed} failed");
    let missed = if ran >= SEEDS_TO_REACH_ALL && args.only.is_none() { tally.never_reached() } else { Vec::new() };
    if !missed.is_empty() {
        println!("no seed reached {missed:?}, so their rules went untested");
    }
    if failed == 0 && missed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
