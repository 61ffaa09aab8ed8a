//! `cargo xtask`: the project's chores. `docs/development.md` describes each.

mod bench;
mod browser;
mod cargo;
mod clients;
mod cluster;
mod digest;
mod image;
mod install;
mod interrupt;
#[cfg(test)]
mod layout;
mod models;
mod mongodb;
mod oldest;
#[path = "../../tests/src/ports.rs"]
mod ports;
mod process;
mod progress;
mod released;
mod suites;
mod system;
mod tools;

use std::{ffi::OsString, path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::Parser;

use crate::{cargo::Profile, process::Run, suites::Suite};

/// Keylane's chores
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install the pinned MongoDB, Kubernetes and Helm, and print where they are
    Tools,
    /// Run test suites, starting and stopping what they need
    Test {
        /// The suites to run [default: all]
        #[arg(value_name = "SUITE")]
        suites: Vec<Suite>,
        /// Arguments for the test binaries, such as a name filter
        #[arg(last = true)]
        args: Vec<String>,
    },
    /// Inflict random faults on real processes under load, and check every guarantee
    Soak {
        /// Run at least this long
        #[arg(long, default_value_t = 10)]
        minutes: u32,
        /// Inflict at least this many faults
        #[arg(long, default_value_t = 100)]
        faults: u32,
    },
    /// Control a one-node Kubernetes cluster with real pods (Linux, root)
    #[command(subcommand)]
    Cluster(cluster::Task),
    /// Check that the oldest Kubernetes that the chart claims accepts the CRDs, the chart and the samples (Linux)
    OldestKubernetes,
    /// Write the container image as an OCI archive, with no Docker engine
    Image {
        /// The image's name and tag
        #[arg(long, default_value = "keylane:dev")]
        tag: image::Reference,
        /// How to build keylane
        #[arg(long, default_value = "release", conflicts_with = "binary")]
        profile: Profile,
        /// Pack this program instead of building keylane
        #[arg(long, value_name = "PATH")]
        binary: Option<PathBuf>,
        /// Where to write the archive [default: target/keylane-image.tar]
        #[arg(long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Run the benchmark on a release build, beside RabbitMQ, NATS and PGMQ (Linux)
    #[command(disable_help_flag = true)]
    Bench {
        /// Arguments for the benchmark
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
    /// Measure the operator at size, on a real cluster (Linux, root)
    BenchOperator {
        /// Measure this keylane, such as an earlier release, in place of a release build
        #[arg(long)]
        binary: Option<PathBuf>,
    },
    /// Compare each client to a bare HTTP loop, on a release build
    #[command(disable_help_flag = true)]
    BenchClients {
        /// Arguments for the benchmark
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
    /// Run the simulation on a release build
    #[command(disable_help_flag = true)]
    Simulate {
        /// Arguments for the simulation
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
    /// Rewrite the generated files that are committed
    Generate,
}

fn main() -> ExitCode {
    let task = Task::parse();
    match interrupt::catch().and_then(|()| run(task)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) if interrupt::check().is_err() => {
            eprintln!("interrupted");
            ExitCode::from(130)
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(task: Task) -> Result<()> {
    match task {
        Task::Tools => print_tools(),
        Task::Test { suites, args } => suites::run(&suites, &args),
        Task::Soak { minutes, faults } => suites::soak(minutes, faults),
        Task::Cluster(task) => task.run(),
        Task::OldestKubernetes => oldest::check(),
        Task::Image { tag, profile, binary, output } => write_image(&tag, profile, binary, output),
        Task::Bench { args } => bench::run(&args),
        Task::BenchOperator { binary } => suites::bench_operator(binary),
        Task::BenchClients { args } => clients::bench(&args),
        Task::Simulate { args } => suites::simulate(Profile::Release, &args),
        Task::Generate => generate(),
    }
}

fn print_tools() -> Result<()> {
    for toolset in [tools::MONGODB, tools::KUBERNETES] {
        println!("{:<11}{}", toolset.name, toolset.install()?.display());
    }
    Ok(())
}

fn write_image(
    tag: &image::Reference,
    profile: Profile,
    binary: Option<PathBuf>,
    output: Option<PathBuf>,
) -> Result<()> {
    let binary = match binary {
        Some(binary) => binary,
        None => cargo::build(profile, &["--bin", "keylane"])?.binary("keylane")?,
    };
    let output = output.unwrap_or_else(|| cargo::target_dir().join("keylane-image.tar"));
    image::write_keylane(tag, &binary, &output)?;
    println!("{}", output.display());
    Ok(())
}

/// The tests named `generated_*` compare a committed file with its source, and write it when asked to.
fn generate() -> Result<()> {
    cargo::workspace("test").args(["--lib", "generated_"]).env("KEYLANE_GENERATE", "1").run()?;
    install::generate()
}
