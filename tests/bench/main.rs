//! The benchmark: Keylane as users run it, on a MongoDB of its own, with every delivery checked.
//!
//! A missed target is reported. A fault, such as a lost or misplaced message, is a panic and fails the run.

mod abort;
mod link;
mod load;
mod measure;
mod peers;
mod plot;
mod processor;
mod report;
mod rig;
mod scenarios;
mod turns;

use std::{
    fs,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::{report::Report, rig::Scale, scenarios::Scenario};

/// Measures Keylane on MongoDB, and prints each figure beside its target
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Args {
    /// The scenarios to run [default: all but `sustained`]
    #[arg(value_name = "SCENARIO")]
    scenarios: Vec<Scenario>,
    #[command(flatten)]
    scale: Scale,
    /// Write the figures as {scenario: {system: {metric: number}}}
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Draw `throughput` and `latency`, as far as they ran, as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Let another build of keylane take turns in `throughput`, `latency`, `single-messages`, `keys`, `far-database`,
    /// `far-latency`, `skewed-backlog` and `redrive`
    #[arg(long, value_name = "PROGRAM")]
    baseline: Option<PathBuf>,
}

fn main() -> Result<ExitCode> {
    let args = Args::parse();
    let scenarios = if args.scenarios.is_empty() { Scenario::usual() } else { args.scenarios };
    let is_drawn = |scenario: &Scenario| matches!(scenario, Scenario::Throughput | Scenario::Latency);
    ensure!(args.plot.is_none() || scenarios.iter().any(is_drawn), "--plot needs `throughput` or `latency`");
    let save = |report: &Report| {
        write(args.json.as_deref(), report.json())?;
        write(args.plot.as_deref(), plot::draw(report)?)
    };
    let mut report = Report::default();
    // A path that cannot be written shows now, not after the run.
    save(&report)?;
    abort::watch()?;

    for scenario in scenarios {
        println!("\n{} (scale {})", scenario.name(), args.scale.factor);
        let figures = abort::contain(|| scenario.run(args.scale, args.baseline.as_deref()));
        if abort::was_interrupted() {
            return Ok(ExitCode::from(130));
        }
        print!("{}", report::table(figures.as_deref()));
        report.add(scenario.name(), figures);
        save(&report)?;
    }
    println!("\n{}", report.summary());
    Ok(if report.has_faults() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn write(path: Option<&Path>, contents: String) -> Result<()> {
    path.map_or(Ok(()), |path| fs::write(path, contents).with_context(|| format!("cannot write {}", path.display())))
}
