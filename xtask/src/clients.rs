//! The clients' suite and benchmark, on the oldest Node, Python and Go that the clients support.

use std::{
    env,
    ffi::OsString,
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};

use crate::{
    cargo::{self, Profile},
    interrupt,
    process::Run,
    progress::step,
    suites::BINARY_VARIABLE,
    system, tools,
};

const TYPESCRIPT: &str = "clients/typescript";
const PYTHON: &str = "clients/python";
const GO: &str = "clients/go";
const GO_MODULE: &str = "keylane.dev/keylane.git/clients/go";
/// Where Debian's packages put Go libraries.
const DEBIAN_GOPATH: &str = "/usr/share/gocode";
const TESTS: &str = "tests/clients";
/// The programs that use AWS's SDKs, with npm packages of their own.
const SQS_PROGRAMS: &str = "tests/clients/sqs";
const NPM_CI: &str = "npm ci --prefer-offline --no-audit --loglevel error";
/// More than a small machine has cores, because the scenarios mostly wait.
const WORKERS: &str = "4";

pub fn obstacle() -> Option<&'static str> {
    (!tools::are_available()).then_some("the pinned Node, Python and Go are built for x86-64 Linux")
}

pub fn test(args: &[String]) -> Result<()> {
    let runtimes = Runtimes::install()?;
    step("eslint", || runtimes.command(TYPESCRIPT, "npm run --silent lint").run())?;
    for check in ["ruff format --check", "ruff check"] {
        let line = format!("{check} --no-cache --config {PYTHON}/pyproject.toml {PYTHON} {TESTS} examples");
        step(check, || runtimes.command(".", &line).run())?;
    }
    step("mypy", || runtimes.command(PYTHON, "mypy --cache-dir").arg(runtimes.venv.join("mypy-cache")).run())?;
    step("gofmt", || {
        let unformatted = runtimes.command(GO, "gofmt -l .").read()?;
        ensure!(unformatted.trim().is_empty(), "run `gofmt -w {GO}`, for:\n{unformatted}");
        Ok(())
    })?;
    step("go vet", || runtimes.command(GO, "go vet ./...").run())?;
    step("npm ci for SQS", || runtimes.command(SQS_PROGRAMS, NPM_CI).run())?;
    let mut pytest = runtimes.with_broker(Profile::Dev, &format!("pytest --quiet --numprocesses {WORKERS}"))?;
    match install_go_sdk() {
        Ok(()) => step("go build with OpenTelemetry", || runtimes.build_traced_go_driver())?,
        Err(error) if env::var_os("CI").is_some_and(|value| value == "true") => return Err(error),
        Err(error) => {
            interrupt::check()?;
            eprintln!("leaving out Go's tracing scenarios: {error:#}");
            pytest.env("KEYLANE_TEST_NO_GO_SDK", "1");
        }
    }
    step("scenarios", || pytest.args(args).run())
}

pub fn bench(args: &[OsString]) -> Result<()> {
    Runtimes::install()?.with_broker(Profile::Release, "python bench.py")?.args(args).run()
}

/// OpenTelemetry's, from Debian, so that no suite needs Go's module proxy.
fn install_go_sdk() -> Result<()> {
    system::install(&[("golang-opentelemetry-otel-dev", &format!("{DEBIAN_GOPATH}/src/go.opentelemetry.io/otel/sdk"))])
}

struct Runtimes {
    venv: PathBuf,
    go_programs: PathBuf,
    path: OsString,
    /// The `openssl` that comes with Python looks for this file where it was built, unless it is told.
    openssl_conf: PathBuf,
}

impl Runtimes {
    /// Installs Node, Python, their packages and Go, and compiles the TypeScript and Go clients.
    fn install() -> Result<Self> {
        let (pinned, venv) = (tools::RUNTIMES.install()?, cargo::target_dir().join("clients-venv"));
        let inherited = env::var_os("PATH").unwrap_or_default();
        let first = [venv.join("bin"), pinned.clone(), tools::GO.install()?];
        let path = env::join_paths(first.into_iter().chain(env::split_paths(&inherited)))?;
        let go_programs = cargo::target_dir().join("clients-go");
        let runtimes = Self { venv, go_programs, path, openssl_conf: pinned.with_file_name("ssl/openssl.cnf") };
        runtimes.install_python_packages(&pinned)?;
        step("npm ci", || runtimes.command(TYPESCRIPT, NPM_CI).run())?;
        step("tsc", || runtimes.command(TYPESCRIPT, "npm run --silent build").run())?;
        fs::create_dir_all(&runtimes.go_programs)?;
        let mut build = runtimes.command(GO, "go build -buildvcs=false -o");
        step("go build", || build.arg(&runtimes.go_programs).arg("./internal/cmd/...").run())?;
        Ok(runtimes)
    }

    /// Debian's libraries are no modules, so this vets and builds in a GOPATH that links to the client.
    fn build_traced_go_driver(&self) -> Result<()> {
        let gopath = self.go_programs.join("gopath");
        let link = gopath.join("src").join(GO_MODULE);
        if gopath.exists() {
            fs::remove_dir_all(&gopath)?;
        }
        fs::create_dir_all(link.parent().expect("a module's path has several parts"))?;
        symlink(cargo::root().join(GO), link)?;
        let gopath = env::join_paths([gopath, DEBIAN_GOPATH.into()])?;
        let go = |line: &str| {
            let mut command = self.command(".", line);
            command.env("GO111MODULE", "off").env("GOPATH", &gopath);
            command
        };
        let (hooks, driver) =
            (format!("{GO_MODULE}/examples/otelhooks"), format!("{GO_MODULE}/examples/otelhooks/driver"));
        go("go vet").args([&hooks, &driver]).run()?;
        go("go build -buildvcs=false -o").arg(self.go_programs.join("traced-driver")).arg(driver).run()
    }

    fn install_python_packages(&self, pinned: &Path) -> Result<()> {
        let requirements = fs::read_to_string(cargo::root().join(TESTS).join("requirements.txt"))?;
        // A virtual environment holds absolute paths, to itself and to its Python.
        let wanted = format!("{}\n{}\n{requirements}", self.venv.display(), pinned.display());
        let record = self.venv.join("installed");
        if fs::read_to_string(&record).is_ok_and(|installed| installed == wanted) {
            return Ok(());
        }
        step("pip install", || {
            Command::new(pinned.join("python3")).args(["-m", "venv", "--clear"]).arg(&self.venv).run()?;
            self.command(TESTS, "pip install --quiet --no-deps --requirement requirements.txt").run()
        })?;
        Ok(fs::write(record, wanted)?)
    }

    fn with_broker(&self, profile: Profile, line: &str) -> Result<Command> {
        let binary = cargo::build(profile, &["--bin", "keylane", "--example", "driver", "--example", "bench"])?
            .binary("keylane")?;
        let mut command = self.command(TESTS, line);
        command.env("KEYLANE_TEST_RUST_EXAMPLES", binary.with_file_name("examples")).env(BINARY_VARIABLE, binary);
        command.env(tools::MONGOD_VARIABLE, tools::mongod()?).env("KEYLANE_TEST_GO_PROGRAMS", &self.go_programs);
        Ok(command)
    }

    fn command(&self, directory: &str, line: &str) -> Command {
        let mut words = line.split(' ');
        let mut command = Command::new(words.next().expect("a split gives at least one piece"));
        command.args(words).current_dir(cargo::root().join(directory)).env("PATH", &self.path);
        command.env("OPENSSL_CONF", &self.openssl_conf);
        command.env("npm_config_fund", "false").env("npm_config_update_notifier", "false");
        // The pinned Go alone, whatever the developer has set up for their own.
        command.env_remove("GOROOT").env_remove("GOFLAGS").env("CGO_ENABLED", "0").env("GOTOOLCHAIN", "local");
        command.envs(["GOENV", "GOPROXY", "GOWORK"].map(|name| (name, "off")));
        command
    }
}
