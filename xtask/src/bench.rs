//! Builds the benchmark, and installs the servers that it starts.

use std::{env, ffi::OsString, path::PathBuf, process::Command};

use anyhow::{Context, Result};

use crate::{
    cargo::{self, Profile},
    process::Run,
    suites::BINARY_VARIABLE,
    system, tools,
};

const NATS_VARIABLE: &str = "KEYLANE_TEST_NATS";
const NATS: &str = "nats-server";

pub fn run(args: &[OsString]) -> Result<()> {
    let (mongod, rabbitmq, nats) = (tools::mongod()?, tools::RABBITMQ.install()?, nats()?);
    let built = cargo::build(Profile::Release, &["--bin", "keylane", "--bin", "bench"])?;
    Command::new(built.binary("bench")?)
        .args(args)
        .env(BINARY_VARIABLE, built.binary("keylane")?)
        .env(tools::MONGOD_VARIABLE, mongod)
        .env("KEYLANE_TEST_RABBITMQ", rabbitmq.parent().expect("programs are inside a prefix"))
        .env(NATS_VARIABLE, nats)
        .run()
}

/// The one that the user has named or installed, or else Debian's.
fn nats() -> Result<PathBuf> {
    if let Some(own) = env::var_os(NATS_VARIABLE) {
        return Ok(own.into());
    }
    system::install(&[(NATS, NATS)])?;
    system::find(NATS).with_context(|| format!("set {NATS_VARIABLE} to the path of a {NATS}"))
}
