//! A whole Keylane on one store: `keylane dev`, or a broker and a worker on MongoDB.

use std::{
    path::Path,
    process::Command,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use tempfile::TempDir;

use crate::{Client, Database, Node, Project, SQS_KEY, keylane, setting};

pub const ADMIN_TOKEN: &str = "admin-token-for-tests-5f1c9d27e3b8";

pub enum Store {
    Embedded(TempDir),
    MongoDb(Database),
}

impl Store {
    /// An empty store of the kind that `KEYLANE_TEST_STORE` names.
    pub fn under_test() -> Self {
        match setting("KEYLANE_TEST_STORE").as_str() {
            "embedded" => Self::embedded(),
            "mongodb" => Self::mongodb(&setting("KEYLANE_TEST_MONGODB_URI")),
            other => panic!("KEYLANE_TEST_STORE is `embedded` or `mongodb`, not `{other}`"),
        }
    }

    /// The first line of a test that is marked `#[ignore = "needs MongoDB"]`, so that it fails on any other store.
    #[track_caller]
    pub fn require_mongodb() {
        let store = setting("KEYLANE_TEST_STORE");
        assert!(
            store == "mongodb",
            r#"this test cannot run on the {store} store; mark it #[ignore = "needs MongoDB"]"#
        );
    }

    /// The store under test, which must be behind `mongos`.
    #[track_caller]
    pub fn sharded() -> Self {
        Self::require_mongodb();
        let store = Self::under_test();
        assert!(store.database().is_behind_a_router(), "this test needs shards; run `cargo xtask test sharded`");
        store
    }

    pub fn embedded() -> Self {
        Self::Embedded(TempDir::with_prefix("keylane-data-").expect("a data directory"))
    }

    pub fn mongodb(server: &str) -> Self {
        Self::MongoDb(Database::fresh(server))
    }

    #[track_caller]
    pub fn database(&self) -> &Database {
        match self {
            Self::MongoDb(database) => database,
            Self::Embedded(_) => panic!("this store is not on MongoDB"),
        }
    }

    /// What serves the API from this store. It has no admin token yet.
    pub fn broker_command(&self) -> Command {
        let mut command = keylane();
        match self {
            Self::Embedded(data) => command.args(["dev", "--data"]).arg(data.path()),
            Self::MongoDb(database) => command.arg("broker").env("MONGODB_URI", database.uri()),
        };
        command
    }
}

pub struct Deployment {
    // Fields drop in order: the processes stop before their store goes.
    pub broker: Node,
    /// `keylane dev` has its worker inside.
    pub worker: Option<Node>,
    pub store: Store,
}

impl Deployment {
    /// One's own, on the store under test.
    pub fn start() -> Self {
        Self::on(Store::under_test(), &[])
    }

    /// `settings` are environment variables for the broker.
    pub fn on(store: Store, settings: &[(&str, &str)]) -> Self {
        let mut command = store.broker_command();
        command.env("KEYLANE_ADMIN_TOKEN", ADMIN_TOKEN).env("KEYLANE_SQS_KEY", SQS_KEY).envs(settings.iter().copied());
        let mut deployment = Self { broker: Node::ready(command), worker: None, store };
        if matches!(deployment.store, Store::MongoDb(_)) {
            deployment.worker = Some(deployment.another("worker"));
        }
        deployment
    }

    /// A broker and a worker of another build than the one under test, on MongoDB.
    pub fn of_program(program: &Path, store: Store, settings: &[(&str, &str)]) -> Self {
        let database = store.database();
        let [broker, worker] = ["broker", "worker"].map(|role| {
            let mut command = Command::new(program);
            command.env_clear().arg(role).env("MONGODB_URI", database.uri()).env("KEYLANE_ADMIN_TOKEN", ADMIN_TOKEN);
            command.envs(settings.iter().copied());
            Node::ready(command)
        });
        Self { broker, worker: Some(worker), store }
    }

    /// The one that tests share while they overlap. A static would never be dropped, so the last user stops it.
    pub fn shared() -> Arc<Self> {
        static SHARED: Mutex<Weak<Deployment>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        let deployment = shared.upgrade().unwrap_or_else(|| Arc::new(Self::start()));
        *shared = Arc::downgrade(&deployment);
        deployment
    }

    /// One more `broker` or `worker` on the same database.
    pub fn another(&self, role: &str) -> Node {
        let mut command = keylane();
        command.arg(role).env("MONGODB_URI", self.database().uri()).env("KEYLANE_ADMIN_TOKEN", ADMIN_TOKEN);
        command.env("KEYLANE_SQS_KEY", SQS_KEY);
        Node::ready(command)
    }

    pub fn database(&self) -> &Database {
        self.store.database()
    }

    pub fn admin(&self) -> Client {
        self.broker.client().with_token(ADMIN_TOKEN)
    }

    /// A new, empty project.
    pub fn project(&self) -> Project {
        Project::create(&self.admin())
    }

    /// `kill -9` of the broker, and a new one on the same address.
    pub fn crash(&mut self) {
        self.broker.restart();
    }
}
