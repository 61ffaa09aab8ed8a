//! Builds the benchmark, and installs the servers that it starts.

use std::{env, ffi::OsString, path::PathBuf, process::Command};

use anyhow::{Context, Result};

use crate::{
    cargo::{self, Profile},
    process::Run,
    suites::BINARY_VARIABLE,
    tools::{self, peers},
};

pub fn run(args: &[OsString]) -> Result<()> {
    let (mongod, rabbitmq) = (tools::mongod()?, tools::RABBITMQ.install()?);
    let peers = [
        own_or("KEYLANE_TEST_NATS", "a nats-server of 2.10 or later", peers::nats)?,
        own_or("KEYLANE_TEST_POSTGRES", "the directory of PostgreSQL's initdb", peers::postgres)?,
        own_or("KEYLANE_TEST_PGMQ", "PGMQ's pgmq.sql", peers::pgmq)?,
    ];
    let built = cargo::build(Profile::Release, &["--bin", "keylane", "--bin", "bench"])?;
    Command::new(built.binary("bench")?)
        .args(args)
        .env(BINARY_VARIABLE, built.binary("keylane")?)
        .env(tools::MONGOD_VARIABLE, mongod)
        .env("KEYLANE_TEST_RABBITMQ", rabbitmq.parent().expect("programs are inside a prefix"))
        .envs(peers)
        .run()
}

/// The variable, and the path that the user has put in it or else the one that `install` gives.
fn own_or(variable: &'static str, what: &str, install: fn() -> Result<PathBuf>) -> Result<(&'static str, PathBuf)> {
    let path = env::var_os(variable).map_or_else(install, |own| Ok(own.into()));
    Ok((variable, path.with_context(|| format!("cannot install a peer; set {variable} to the path of {what}"))?))
}
