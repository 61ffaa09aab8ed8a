//! The test suites, and what each needs around it. To add one, add a variant and a method.

use std::{
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::{
    browser,
    cargo::{self, Profile},
    clients,
    cluster::{self, Cluster},
    image, install, interrupt, models,
    mongodb::MongoDb,
    oldest,
    process::Run,
    progress::step,
    released::{self, Released},
    system, tools,
};

pub const BINARY_VARIABLE: &str = "KEYLANE_TEST_BINARY";
/// The API tests that need `mongos`.
const SHARDED_TESTS: &str = "mongodb::shards::";
/// The cluster tests that need the released commit.
const RELEASE_TESTS: &str = "upkeep::release::";
/// More than a small machine has cores, because API tests mostly wait.
const API_THREADS: &str = "6";
/// Cluster tests wait too, but some start a database and pods of their own.
const CLUSTER_THREADS: &str = "4";

#[derive(Clone, Copy, ValueEnum)]
pub enum Suite {
    /// rustfmt, and clippy with warnings denied
    Lint,
    /// The tests inside each crate
    Unit,
    /// The engine under seeded faults and a virtual clock
    Simulation,
    /// The model of takeover, checked by Spin
    Models,
    /// The HTTP API of a real broker, on both stores
    Api,
    /// The HTTP API again, on a MongoDB with two shards
    Sharded,
    /// The databases that releases have written, whole and damaged
    Stored,
    /// Brokers, workers and a three-member MongoDB under load, through each kind of fault
    Faults,
    /// The released commit beside this build: upgrades, rollbacks and its clients (git history)
    Upgrade,
    /// The three clients, their packages and the examples, with their linters (Linux)
    Clients,
    /// The dashboard in Chromium, with its linter (Linux)
    Browser,
    /// The chart and the operator on a real cluster (Linux, root)
    Cluster,
}

impl Suite {
    fn name(self) -> String {
        self.to_possible_value().expect("no suite is hidden").get_name().to_owned()
    }

    /// Why this machine cannot run the suite.
    fn obstacle(self) -> Option<&'static str> {
        match self {
            Self::Models => models::obstacle(),
            Self::Upgrade => released::obstacle(),
            Self::Clients => clients::obstacle(),
            Self::Browser => browser::obstacle(),
            Self::Cluster => cluster::obstacle(),
            _ => None,
        }
    }

    fn remedy(self) -> &'static str {
        match self {
            Self::Models => "Once both are installed",
            Self::Upgrade => "After `git fetch --unshallow`, or in a full clone",
            _ => "As root on x86-64 Linux",
        }
    }

    fn run(self, args: &[String]) -> Result<()> {
        match self {
            Self::Lint => lint(),
            Self::Unit => unit(args),
            Self::Simulation => simulate(Profile::Dev, args),
            Self::Models => models::check(args),
            Self::Api => api_unsharded(args),
            Self::Sharded => api_sharded(args),
            Self::Stored => stored(args),
            Self::Faults => faults()?.args(args).run(),
            Self::Upgrade => upgrade(args),
            Self::Clients => clients::test(args),
            Self::Browser => browser::test(args),
            Self::Cluster => cluster_suite(args),
        }
    }
}

/// Runs every suite in `named`, or all of them, even after one has failed.
pub fn run(named: &[Suite], args: &[String]) -> Result<()> {
    // Only someone who asked for "whatever runs here" is content with less.
    let may_leave_out = named.is_empty() && !env::var("CI").is_ok_and(|ci| ci == "true");
    let mut summary = Vec::new();
    let mut passed = true;
    for suite in if named.is_empty() { Suite::value_variants() } else { named } {
        let name = suite.name();
        let outcome = if let Some(obstacle) = suite.obstacle() {
            passed &= may_leave_out;
            format!("LEFT OUT: {obstacle}. {}, run `cargo xtask test {name}`", suite.remedy())
        } else if let Err(error) = step(&format!("{name} suite"), || suite.run(args)) {
            interrupt::check()?;
            passed = false;
            format!("FAILED: {error:#}")
        } else {
            "passed".to_owned()
        };
        summary.push(format!("{name:<10} {outcome}"));
    }
    eprintln!("\n{}", summary.join("\n"));
    ensure!(passed, "not every suite passed");
    Ok(())
}

fn lint() -> Result<()> {
    step("rustfmt", || cargo::command().args(["fmt", "--all", "--check"]).run())?;
    step("clippy", || cargo::workspace("clippy").args(["--all-targets", "--", "--deny", "warnings"]).run())
}

fn unit(args: &[String]) -> Result<()> {
    let binary = cargo::build(Profile::Dev, &["--bin", "keylane"])?.binary("keylane")?;
    let mongodb = MongoDb::replica_set()?;
    cargo_test(&binary, &mongodb).args(["--lib", "--bins", "--"]).args(args).run()
}

pub fn simulate(profile: Profile, args: &[impl AsRef<OsStr>]) -> Result<()> {
    Command::new(cargo::build(profile, &["--bin", "simulation"])?.binary("simulation")?).args(args).run()
}

fn api_unsharded(args: &[String]) -> Result<()> {
    let (binary, mongodb) = (build_api()?, MongoDb::replica_set()?);
    let on = |store| api(&binary, &mongodb, store);
    step("api on embedded", || on("embedded").args(args).run())?;
    step("api on mongodb", || {
        on("mongodb").args(["--include-ignored", "--skip", SHARDED_TESTS]).args(args).run()?;
        // The harness only counts what `--skip` leaves out. This names each as ignored, with its reason.
        if args.is_empty() { on("mongodb").arg(SHARDED_TESTS).run() } else { Ok(()) }
    })
}

fn api_sharded(args: &[String]) -> Result<()> {
    let (binary, mongodb) = (build_api()?, MongoDb::sharded()?);
    step("api on mongodb", || api(&binary, &mongodb, "mongodb").arg("--include-ignored").args(args).run())
}

fn build_api() -> Result<PathBuf> {
    cargo::build(Profile::Dev, &["--bin", "keylane", "--test", "api"])?.binary("keylane")
}

/// The tests that some store cannot run are marked as ignored, and the caller includes those that this one can.
fn api(binary: &Path, mongodb: &MongoDb, store: &str) -> Command {
    let mut test = cargo_test(binary, mongodb);
    // A variable, because the test harness refuses a second `--test-threads` among the user's arguments.
    let threads = env::var("RUST_TEST_THREADS").unwrap_or_else(|_| API_THREADS.to_owned());
    test.env("KEYLANE_TEST_STORE", store).env("RUST_TEST_THREADS", threads).args(["--test", "api", "--"]);
    test
}

fn stored(args: &[String]) -> Result<()> {
    let binary = cargo::build(Profile::Dev, &["--bin", "keylane", "--test", "stored"])?.binary("keylane")?;
    let mongodb = MongoDb::replica_set()?;
    cargo_test(&binary, &mongodb).args(["--test", "stored", "--"]).args(args).run()
}

/// Each of these tests starts up to eight servers, so they run one at a time.
fn faults() -> Result<Command> {
    let built = cargo::build(Profile::Dev, &["--bin", "keylane", "--test", "faults"])?;
    let mut test = built.test("faults", |program| Ok(Command::new(program)))?;
    test.env(BINARY_VARIABLE, built.binary("keylane")?).env(tools::MONGOD_VARIABLE, tools::mongod()?);
    test.env("RUST_TEST_THREADS", "1").env("TMPDIR", system::scratch());
    Ok(test)
}

/// Apart from the soak, these are the fault tests that are ignored.
fn upgrade(args: &[String]) -> Result<()> {
    let (mut test, released) = (faults()?, released::build()?);
    test.env("KEYLANE_TEST_RELEASED_BINARY", released.binary).env("KEYLANE_TEST_RELEASED_DRIVER", released.driver);
    test.args(["--ignored", "--skip", "soak"]).args(args).run()
}

pub fn soak(minutes: u32, least_faults: u32) -> Result<()> {
    let mut soak = faults()?;
    soak.env("KEYLANE_SOAK_MINUTES", minutes.to_string()).env("KEYLANE_SOAK_FAULTS", least_faults.to_string());
    soak.args(["--ignored", "--nocapture", "soak"]).run()
}

fn cargo_test(binary: &Path, mongodb: &MongoDb) -> Command {
    let mut test = cargo::workspace("test");
    test.arg("--no-fail-fast")
        .env("TMPDIR", system::scratch())
        .env(BINARY_VARIABLE, binary)
        .env(tools::MONGOD_VARIABLE, mongodb.program())
        .env("KEYLANE_TEST_MONGODB_URI", mongodb.uri());
    test
}

/// Arguments choose among the cluster tests, so they leave out the check that is not one of those.
fn cluster_suite(args: &[String]) -> Result<()> {
    if args.is_empty() {
        step("the oldest Kubernetes", oldest::check)?;
    }
    let binary = cargo::build(Profile::Dev, &["--bin", "keylane"])?.binary("keylane")?;
    let obstacle = released::obstacle().inspect(|obstacle| eprintln!("leaving out {RELEASE_TESTS}: {obstacle}"));
    on_cluster(&binary, obstacle.is_none().then(released::build).transpose()?, args)
}

/// The operator's benchmarks are the cluster tests that are ignored.
pub fn bench_operator(binary: Option<PathBuf>) -> Result<()> {
    let binary = binary.map_or_else(|| cargo::build(Profile::Release, &["--bin", "keylane"])?.binary("keylane"), Ok)?;
    on_cluster(&binary, None, &["--ignored", "--nocapture"].map(String::from))
}

/// `binary` goes into the image. The test of an upgrade needs the released one too.
fn on_cluster(binary: &Path, released: Option<Released>, args: &[String]) -> Result<()> {
    install::check()?;
    cluster::supply_promtool(&tools::KUBERNETES.install()?)?;
    // The node's network has no route out, so Cargo cannot run there.
    let built = cargo::build(Profile::Dev, &["--test", "cluster"])?;
    let cluster = Cluster::temporary()?;
    let load = |tag: &str, binary: &Path| {
        let archive = tempfile::NamedTempFile::new()?;
        image::write_keylane(&tag.parse()?, binary, archive.path())?;
        cluster.load(archive.path())
    };
    load("keylane:test", binary)?;

    let mut test = built.test("cluster", |program| cluster.command(program))?;
    test.args(args).env(BINARY_VARIABLE, binary).env(tools::MONGOD_VARIABLE, tools::mongod()?);
    match released {
        Some(released) => {
            load("keylane:released", &released.binary)?;
            test.env("KEYLANE_TEST_RELEASED_CHART", released.chart)
        }
        None => test.args(["--skip", RELEASE_TESTS]),
    };
    test.env("RUST_TEST_THREADS", env::var("RUST_TEST_THREADS").unwrap_or_else(|_| CLUSTER_THREADS.to_owned()));
    step("cluster tests", || test.run()).inspect_err(|_| {
        let logs = cargo::target_dir().join("cluster-logs");
        match cluster.save_logs(&logs) {
            Ok(()) => eprintln!("the logs of the node and its pods are in {}", logs.display()),
            Err(error) => eprintln!("cannot save the cluster's logs: {error:#}"),
        }
    })
}
