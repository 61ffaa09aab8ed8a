//! Installs pinned programs, most of them from conda-forge, into the user's cache.

mod download;
mod package;
pub mod peers;

use std::{
    env,
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rattler_conda_types::Subdir;

use self::{download::Downloader, package::Package};
use crate::{digest::sha256_hex, interrupt, progress::step};

pub const MONGOD_VARIABLE: &str = "KEYLANE_TEST_MONGOD";

pub const MONGODB: Toolset = Toolset { name: "mongodb", list: include_str!("../../packages/mongodb.txt") };
pub const KUBERNETES: Toolset = Toolset { name: "kubernetes", list: include_str!("../../packages/kubernetes.txt") };
/// Its `kube-apiserver` is static, so the package needs no others.
pub const OLDEST_KUBERNETES: Toolset =
    Toolset { name: "oldest-kubernetes", list: include_str!("../../packages/oldest-kubernetes.txt") };
pub const RABBITMQ: Toolset = Toolset { name: "rabbitmq", list: include_str!("../../packages/rabbitmq.txt") };
/// Its build without cgo, which needs no other package.
pub const GO: Toolset = Toolset { name: "go", list: include_str!("../../packages/go.txt") };
pub const RUNTIMES: Toolset = Toolset { name: "runtimes", list: include_str!("../../packages/runtimes.txt") };

/// Programs that are installed together, under a prefix of their own.
pub struct Toolset {
    pub name: &'static str,
    list: &'static str,
}

impl Toolset {
    /// Installs the set unless it is there already, and returns the directory of its programs.
    pub fn install(&self) -> Result<PathBuf> {
        ensure!(
            are_available(),
            "the pinned {} is built for x86-64 Linux; elsewhere, set {MONGOD_VARIABLE} to a MongoDB 8.0 `mongod` \
             and run the lint, unit and api suites",
            self.name
        );
        let prefix = cached(self.name, &sha256_hex(self.list.as_bytes()), |staging| self.install_at(staging))?;
        Ok(prefix.join("bin"))
    }

    fn install_at(&self, staging: &Path) -> Result<()> {
        let packages = Package::parse_list(self.list)?;
        let downloader = Downloader::new();
        let install = |package: &Package| {
            let archive = downloader.fetch(package)?;
            package.unpack(&archive, staging).with_context(|| format!("cannot unpack {}", package.path))
        };
        thread::scope(|scope| {
            let installs: Vec<_> = packages.iter().map(|package| scope.spawn(|| install(package))).collect();
            installs.into_iter().try_for_each(|install| install.join().expect("an install does not panic"))
        })
    }
}

/// Named after a digest of what it is made from, so that checkouts with different pins can share the cache.
pub fn cached_path(name: &str, digest: &str) -> Result<PathBuf> {
    Ok(cache_dir()?.join(format!("{name}-{}", &digest[..12])))
}

/// A directory in the cache, which `fill` fills unless it is there already. It appears by one rename, so it is whole
/// whenever it exists.
pub fn cached(name: &str, digest: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let (cache, path) = (cache_dir()?, cached_path(name, digest)?);
    if path.exists() {
        return Ok(path);
    }
    fs::create_dir_all(&cache).with_context(|| {
        format!("cannot create {}; set XDG_CACHE_HOME to a directory you can write to", cache.display())
    })?;
    let _lock = lock(&cache.join(format!("{name}.lock")))?;
    if !path.exists() {
        let staging = path.with_extension("partial");
        if staging.exists() {
            fs::remove_dir_all(&staging)?;
        }
        fs::create_dir(&staging)?;
        step(&format!("install {name}"), || fill(&staging))?;
        fs::rename(&staging, &path)?;
    }
    Ok(path)
}

/// Whether the pinned packages run on this machine.
pub fn are_available() -> bool {
    Subdir::current() == Some(Subdir::Linux64)
}

/// The pinned `mongod`, unless the user has named their own.
pub fn mongod() -> Result<PathBuf> {
    match env::var_os(MONGOD_VARIABLE) {
        Some(own) => fs::canonicalize(own).with_context(|| format!("{MONGOD_VARIABLE} must be the path of a mongod")),
        None => Ok(MONGODB.install()?.join("mongod")),
    }
}

pub fn cache_dir() -> Result<PathBuf> {
    let xdg = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base = xdg.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(base.context("there is no home directory; set XDG_CACHE_HOME")?.join("keylane"))
}

/// Waits for any other installer. The kernel releases the lock however its holder ends.
fn lock(path: &Path) -> Result<File> {
    let file = File::create(path).with_context(|| format!("cannot create {}", path.display()))?;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => interrupt::check()?,
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
        thread::sleep(Duration::from_millis(200));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_committed_lists_parse() {
        for toolset in [MONGODB, KUBERNETES, OLDEST_KUBERNETES, RABBITMQ, GO, RUNTIMES] {
            assert!(!Package::parse_list(toolset.list).unwrap().is_empty());
        }
        for pin in [peers::NATS, peers::PGMQ] {
            assert_eq!(Package::parse_list(pin).unwrap().len(), 1);
        }
    }
}
