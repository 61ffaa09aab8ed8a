//! Starts Keylane as users do and talks to it over HTTP, for the black-box suites and the benchmark.
//!
//! Every call blocks, and panics with what it saw if that is not what it needs. Whatever is started here ends
//! when its handle is dropped.

mod authority;
pub mod clock;
mod database;
mod deployment;
pub mod history;
mod hook;
mod http;
mod mongod;
mod node;
mod ports;
mod process;
mod program;
mod project;
mod replies;
pub mod runtime;
mod sqs;
mod stream;
mod subscription;
mod table;
mod wait;

pub use authority::Authority;
pub use database::{Database, ROW_COLLECTIONS};
pub use deployment::{ADMIN_TOKEN, Deployment, Store};
pub use hook::{Answer, Call, hook, hook_at};
pub use http::{Client, Reply, query};
pub use mongod::Mongod;
pub use node::Node;
pub use ports::free_addresses;
pub use process::Process;
pub use program::{Build, keylane};
pub use project::Project;
pub use replies::{assert_has, column, ids, keys, number, offsets, text};
pub use sqs::{SQS_KEY, Sqs};
pub use stream::Stream;
pub use subscription::Subscription;
pub use table::Table;
pub use wait::{PATIENCE, eventually, eventually_some, eventually_within, revoked_in_time};

/// A setting that `cargo xtask` passes down.
pub fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run this through `cargo xtask`"))
}

/// A name that no other test, in this run or another, has used.
fn fresh_name(prefix: &str) -> String {
    format!("{prefix}-{:012x}", rand::random::<u64>() >> 16)
}
