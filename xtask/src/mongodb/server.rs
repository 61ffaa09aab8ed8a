//! One `mongod` or `mongos` on loopback, with files that go when it does.

use std::{
    fs::{self, File},
    net::SocketAddr,
    path::Path,
    process::Command,
};

use anyhow::{Result, bail};
use tempfile::TempDir;

use super::wire;
use crate::{ports::free_addresses, process::Group, progress::wait_until};

const LOG: &str = "server.log";

pub struct Server {
    pub address: SocketAddr,
    // Fields drop in order: the server stops before its files go.
    process: Group,
    data: TempDir,
}

impl Server {
    /// The only member of a new replica set. Returns once it is primary.
    pub fn member(mongod: &Path, set: &str, args: &[&str]) -> Result<Self> {
        let data = TempDir::with_prefix_in("keylane-mongodb-", crate::system::scratch())?;
        let mut command = Command::new(mongod);
        command.args(["--replSet", set, "--wiredTigerCacheSizeGB", "1"]).args(args).arg("--dbpath").arg(data.path());
        let mut server = Self::start(command, data)?;
        wire::initiate(server.address, set)?;
        server.wait_until("MongoDB is primary", |address| wire::is_primary(address).unwrap_or(false))?;
        Ok(server)
    }

    /// `config` is the config servers' replica set, as `name/host:port`.
    pub fn router(mongos: &Path, config: &str) -> Result<Self> {
        let mut command = Command::new(mongos);
        command.args(["--configdb", config]);
        Self::start(command, TempDir::with_prefix_in("keylane-mongodb-", crate::system::scratch())?)
    }

    fn start(mut command: Command, data: TempDir) -> Result<Self> {
        let [address] = free_addresses("127.0.0.1");
        let log = File::create(data.path().join(LOG))?;
        command
            .args(["--nounixsocket", "--bind_ip", &address.ip().to_string(), "--port", &address.port().to_string()])
            // Lets tests inject faults with fail points.
            .args(["--setParameter", "enableTestCommands=1"])
            .stdout(log.try_clone()?)
            .stderr(log);
        let mut server = Self { address, process: Group::spawn(&mut command)?, data };
        server.wait_until("MongoDB listens", |address| wire::is_primary(address).is_ok())?;
        Ok(server)
    }

    fn wait_until(&mut self, condition: &str, holds: impl Fn(SocketAddr) -> bool) -> Result<()> {
        wait_until(condition, || {
            if let Some(status) = self.process.exit_status()? {
                let log = fs::read_to_string(self.data.path().join(LOG))?;
                let lines: Vec<_> = log.lines().collect();
                let tail = lines[lines.len().saturating_sub(20)..].join("\n");
                bail!("MongoDB stopped ({status}); its log ends:\n{tail}");
            }
            Ok(holds(self.address))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_is_primary_once_started_and_gone_once_dropped() {
        let member = Server::member(&crate::tools::mongod().unwrap(), "rs", &[]).unwrap();
        let (address, data) = (member.address, member.data.path().to_owned());
        assert!(wire::is_primary(address).unwrap());
        drop(member);
        assert!(wire::is_primary(address).is_err());
        assert!(!data.exists());
    }
}
