//! A `mongod` of one's own, for what would disturb a shared one: outages, and measurements.

use std::{net::SocketAddr, process::Command};

use mongodb::bson::{Document, doc};
use tempfile::TempDir;

use crate::{Process, database, eventually, free_addresses, runtime, setting};

const SET: &str = "rs";

pub struct Mongod {
    // Fields drop in order: the server stops before its files go.
    pub process: Process,
    command: Command,
    address: SocketAddr,
    _data: TempDir,
}

impl Mongod {
    /// One member with a 1 GB cache. Returns once it is primary.
    pub fn replica_set() -> Self {
        Self::spawn(&["--replSet", SET]).initiated()
    }

    /// The same, but one read in three is held up for this long.
    pub fn with_slow_reads(millis: i32) -> Self {
        let mongod = Self::spawn(&["--replSet", SET, "--setParameter", "enableTestCommands=1"]).initiated();
        let data = doc! {"failCommands": ["find"], "blockConnection": true, "blockTimeMS": millis};
        let command = doc! {"configureFailPoint": "failCommand", "mode": {"activationProbability": 0.33}, "data": data};
        mongod.run(command).expect("it has test commands");
        mongod
    }

    /// Members with a 1 GB cache each, of which only the first can be primary. Returns once all have their roles.
    pub fn replica_set_of(count: usize) -> Vec<Self> {
        let mut set: Vec<_> = (0..count).map(|_| Self::spawn(&["--replSet", SET])).collect();
        let member = |(mongod, id): (&Self, i32)| {
            doc! {"_id": id, "host": mongod.address.to_string(), "priority": i32::from(id == 0)}
        };
        let members: Vec<_> = set.iter().zip(0..).map(member).collect();
        set[0].run(doc! {"replSetInitiate": {"_id": SET, "members": members}}).expect("a new replica set");
        set[0].wait_until_primary();
        for mongod in &mut set[1..] {
            mongod.wait_until("mongod is secondary", |hello| hello.get_bool("secondary").unwrap_or(false));
        }
        set
    }

    /// A server that is in no replica set.
    pub fn standalone() -> Self {
        Self::spawn(&[])
    }

    /// Has no database in its path, and no `replicaSet`: the driver finds that out by itself.
    pub fn uri(&self) -> String {
        format!("mongodb://{}/", self.address)
    }

    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// Starts it again on the same data and address. Returns once it is primary.
    pub fn restart(&mut self) {
        self.kill();
        self.process = Process::spawn(&mut self.command);
        self.wait_until_primary();
    }

    fn spawn(args: &[&str]) -> Self {
        let data = TempDir::with_prefix("keylane-mongodb-").expect("a data directory");
        let [address] = free_addresses("127.0.0.1");
        let mut command = Command::new(setting("KEYLANE_TEST_MONGOD"));
        command.args(args).args(["--nounixsocket", "--wiredTigerCacheSizeGB", "1", "--bind_ip", "127.0.0.1"]);
        command.args(["--port", &address.port().to_string(), "--dbpath"]).arg(data.path());
        let mut mongod = Self { process: Process::spawn(&mut command), command, address, _data: data };
        mongod.wait_until("mongod answers", |_| true);
        mongod
    }

    fn initiated(mut self) -> Self {
        let members = vec![doc! {"_id": 0, "host": self.address.to_string()}];
        self.run(doc! {"replSetInitiate": {"_id": SET, "members": members}}).expect("a new replica set");
        self.wait_until_primary();
        self
    }

    fn wait_until_primary(&mut self) {
        self.wait_until("mongod is primary", |hello| hello.get_bool("isWritablePrimary").unwrap_or(false));
    }

    fn wait_until(&mut self, condition: &str, holds: impl Fn(&Document) -> bool) {
        eventually(condition, || {
            assert_eq!(self.process.exit_status(), None, "mongod stopped:\n{}", self.process.stdout());
            self.run(doc! {"hello": 1}).is_ok_and(|hello| holds(&hello))
        });
    }

    fn run(&self, command: Document) -> mongodb::error::Result<Document> {
        let client = database::connect(format!("{}?directConnection=true&serverSelectionTimeoutMS=5000", self.uri()));
        runtime::finish(async move { client.database("admin").run_command(command).await })
    }
}
