//! A PostgreSQL of one's own, which confirms a commit once it is on disk.

use std::{
    fs,
    os::unix::{
        fs::{MetadataExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
};

use keylane_tests::{Process, eventually, setting};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio_postgres::{Client, Config, NoTls};

use super::free_ports;

/// Names the directory of its programs.
const PROGRAMS_VARIABLE: &str = "KEYLANE_TEST_POSTGRES";
const USER: &str = "postgres";
/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65_534;
const SETTINGS: [&str; 14] = [
    "listen_addresses=127.0.0.1",
    "unix_socket_directories=",
    "fsync=on",
    "synchronous_commit=on",
    // As much as MongoDB's cache.
    "shared_buffers=1GB",
    "work_mem=64MB",
    "max_wal_size=8GB",
    // Neither pays for itself on statements this short.
    "jit=off",
    "max_parallel_workers_per_gather=0",
    // A queue that was empty at its last vacuum would get a plan that takes seconds for each read.
    "enable_nestloop=off",
    // A queue's table is mostly dead rows unless it is vacuumed all the time.
    "autovacuum_naptime=1s",
    "autovacuum_vacuum_cost_delay=0",
    "autovacuum_vacuum_scale_factor=0",
    "autovacuum_vacuum_threshold=10000",
];

pub struct Postgres {
    // Fields drop in order: the server stops before its files go.
    pub server: Process,
    data: TempDir,
    port: u16,
}

impl Postgres {
    pub fn start() -> Self {
        let (data, [port]) = (TempDir::with_prefix("keylane-postgres-").expect("a data directory"), free_ports());
        if owner(data.path()).0 == 0 {
            chown(data.path(), Some(NOBODY), Some(NOBODY)).expect("root gives a directory away");
        }
        let mut initdb = program("initdb", data.path());
        initdb.args(["--username", USER, "--auth", "trust", "--locale", "C", "--encoding", "UTF8", "--no-sync"]);
        let made = initdb.output().expect("initdb starts");
        assert!(made.status.success(), "initdb failed:\n{}", String::from_utf8_lossy(&made.stderr));

        let mut command = program("postgres", data.path());
        command.args(["-p", &port.to_string()]).args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
        let mut server = Process::spawn(&mut command);
        eventually("PostgreSQL has started", || {
            assert_eq!(server.exit_status(), None, "PostgreSQL stopped:\n{}", server.stderr());
            server.stderr().contains("ready to accept connections")
        });
        Self { server, data, port }
    }

    /// The connection lasts as long as the client and the caller's runtime do.
    pub async fn connect(&self) -> Client {
        let socket = TcpStream::connect(("127.0.0.1", self.port)).await.expect("a connection to PostgreSQL");
        socket.set_nodelay(true).expect("a TCP socket");
        let (client, connection) = Config::new().user(USER).connect_raw(socket, NoTls).await.expect("a session");
        tokio::spawn(connection);
        client
    }
}

impl Drop for Postgres {
    /// A server that is killed leaves its shared memory behind.
    fn drop(&mut self) {
        // If this fails, it is killed after all.
        _ = program("pg_ctl", self.data.path()).args(["stop", "--mode", "immediate"]).output();
    }
}

/// Runs as the owner of the data.
fn program(name: &str, data: &Path) -> Command {
    let (mut command, (user, group)) =
        (Command::new(PathBuf::from(setting(PROGRAMS_VARIABLE)).join(name)), owner(data));
    command.env_clear().env("PGDATA", data).current_dir(data).uid(user).gid(group);
    command
}

fn owner(path: &Path) -> (u32, u32) {
    let metadata = fs::metadata(path).expect("a data directory");
    (metadata.uid(), metadata.gid())
}
