//! The benchmark's peers that do not come from conda-forge. Each is fetched by its registry's own client.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use super::{RUNTIMES, cached, package::Package};
use crate::{digest::sha256_hex, process::Run, system};

pub(super) const NATS: &str = include_str!("../../packages/nats.txt");
pub(super) const PGMQ: &str = include_str!("../../packages/pgmq.txt");
const NATS_RELEASE: &str = "trixie";
const DEBIAN_KEYS: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
/// Has a directory for each major version.
const POSTGRES_VERSIONS: &str = "/usr/lib/postgresql";

/// Debian 13's `nats-server`. Apt gets lists of its own for that release, so the system's packages stay as they are.
pub fn nats() -> Result<PathBuf> {
    let prefix = install("nats", NATS, |scratch, file, staging| {
        let source =
            format!("deb [signed-by={DEBIAN_KEYS} target=Packages] {} {NATS_RELEASE} main\n", debian_mirror()?);
        let [sources, state] = ["sources", "state"].map(|name| scratch.join(name));
        fs::create_dir(&sources)?;
        fs::create_dir_all(state.join("partial"))?;
        fs::write(sources.join("debian.list"), source)?;
        let apt_get = || {
            let mut apt_get = system::apt_get();
            // Apt's own user cannot enter the scratch directory.
            apt_get.current_dir(scratch).args(["-oDir::Etc::SourceList=/dev/null", "-oAPT::Sandbox::User=root"]);
            for (setting, path) in [("Etc::SourceParts", &sources), ("State::Lists", &state), ("Cache", &state)] {
                apt_get.arg(format!("-oDir::{setting}={}", path.display()));
            }
            apt_get
        };
        apt_get().arg("update").run()?;
        apt_get().args(["download", &name_and_version(file, '_', "=")]).run()?;
        let mut unpack = Command::new("dpkg-deb");
        unpack.arg("--extract").arg(scratch.join(file)).arg(staging);
        Ok(unpack)
    })?;
    Ok(prefix.join("usr/sbin/nats-server"))
}

/// The file that defines PGMQ's schema, from its makers' Python client.
pub fn pgmq() -> Result<PathBuf> {
    let prefix = install("pgmq", PGMQ, |scratch, file, staging| {
        let python = RUNTIMES.install()?.join("python3");
        Command::new(&python).args(["-m", "venv"]).arg(scratch).run()?;
        let mut pip = Command::new(scratch.join("bin/pip"));
        pip.args(["download", "--quiet", "--disable-pip-version-check", "--no-deps", "--only-binary=:all:"]);
        pip.arg(name_and_version(file, '-', "==")).current_dir(scratch).run()?;
        let mut unpack = Command::new(python);
        unpack.args(["-m", "zipfile", "--extract"]).arg(scratch.join(file)).arg(staging);
        Ok(unpack)
    })?;
    Ok(prefix.join("pgmq/sql/pgmq.sql"))
}

/// The programs of the newest PostgreSQL that Debian's packages have installed.
pub fn postgres() -> Result<PathBuf> {
    let newest = || {
        let versions = fs::read_dir(POSTGRES_VERSIONS).ok()?.flatten();
        let servers = versions.filter(|version| version.path().join("bin/initdb").exists());
        let newest = servers.max_by_key(|version| version.file_name().to_str()?.parse::<u32>().ok())?;
        Some(newest.path().join("bin"))
    };
    if newest().is_none() {
        system::install(&[("postgresql", &format!("{POSTGRES_VERSIONS}/initdb"))])?;
    }
    newest().with_context(|| format!("there is no server in {POSTGRES_VERSIONS}"))
}

/// `fetch` puts the pinned file in a scratch directory. It answers the command that unpacks it, which runs once the
/// file is checked.
fn install(name: &str, pin: &str, fetch: impl FnOnce(&Path, &str, &Path) -> Result<Command>) -> Result<PathBuf> {
    cached(name, &sha256_hex(pin.as_bytes()), |staging| {
        let (package, scratch) = (Package::parse_list(pin)?.pop().context("nothing is pinned")?, tempfile::tempdir()?);
        let mut unpack = fetch(scratch.path(), package.path, staging)?;
        let archive = fs::read(scratch.path().join(package.path)).map_err(anyhow::Error::from);
        archive.and_then(|archive| package.verify(&archive)).with_context(|| format!("cannot use {}", package.path))?;
        unpack.run()
    })
}

/// A package's file name starts with those two.
fn name_and_version(file: &str, apart_by: char, joined_by: &str) -> String {
    Vec::from_iter(file.split(apart_by).take(2)).join(joined_by)
}

/// The one that this system's apt uses.
fn debian_mirror() -> Result<String> {
    let sources = Command::new("apt-get").args(["indextargets", "--no-release-info", "--format=$(REPO_URI)"]).read()?;
    let mirror = sources.lines().find(|source| source.ends_with("/debian/"));
    Ok(mirror.context("apt has no mirror of Debian among its sources")?.to_owned())
}
