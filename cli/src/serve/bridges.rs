//! `keylane relay` and `keylane push`.

use std::{fs, path::PathBuf, sync::Arc};

use anyhow::{Context, Result, ensure};
use keylane_bridges::{
    Monitor, Stopped,
    push::{self, Body, Push, Target},
    relay::{Mode, Relay},
};
use keylane_client::Config;
use keylane_model::{Code, Duration, Name, wire::CheckpointName};
use tokio_util::sync::CancellationToken;

use super::process::{self, ProcessArgs};
use crate::client::{connection::Connection, typed};

#[derive(clap::Args)]
pub struct With<A: clap::Args> {
    #[command(flatten)]
    own: A,
    /// Where to serve /healthz, /readyz and /status. Off unless set
    #[arg(long, env = "KEYLANE_LISTEN", value_name = "ADDR")]
    listen: Option<String>,
    #[command(flatten)]
    process: ProcessArgs,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub struct RelayArgs {
    stream: Name,
    /// A MongoDB replica set. The URI's path names the database
    #[arg(long, env = "KEYLANE_RELAY_FROM", value_name = "URI", hide_env_values = true)]
    from: String,
    /// The outbox, whose rows are deleted once they are published; or, with --changes, any collection
    #[arg(long, value_name = "NAME")]
    collection: String,
    /// Publish every insert, update, replace and delete, keyed by _id, and leave the collection as it is
    #[arg(long)]
    changes: bool,
    /// At the first start, send the existing documents before the changes
    #[arg(long, requires = "changes")]
    snapshot: bool,
    /// The stream's checkpoint to use [default: outbox.DATABASE.NAME, or changes.DATABASE.NAME]
    #[arg(long, value_name = "NAME")]
    checkpoint: Option<CheckpointName>,
}

#[derive(clap::Args)]
#[command(after_help = "Calls are signed with the secrets in KEYLANE_PUSH_SECRET, each as whsec_ and base64.")]
pub struct PushArgs {
    subscription: Name,
    /// The endpoint to POST to
    #[arg(long, env = "KEYLANE_PUSH_TO", value_name = "URL", hide_env_values = true)]
    to: String,
    /// What a call carries. With `message`, a JSON reply is taken as the step
    #[arg(long, default_value = "payload")]
    body: BodyArg,
    /// A header for every call, as `Name: value`. It may be repeated. KEYLANE_PUSH_HEADERS adds one for each line
    #[arg(long = "header", short = 'H', value_name = "HEADER")]
    headers: Vec<String>,
    /// A PEM file of authorities to trust for the endpoint, in place of the system's. KEYLANE_PUSH_CA takes the text
    #[arg(long, value_name = "FILE")]
    to_ca_file: Option<PathBuf>,
    /// How long a call may take
    #[arg(long, value_name = "DURATION", default_value_t = Duration::from_std(push::DEFAULT_TIMEOUT), value_parser = typed::duration)]
    timeout: Duration,
    /// The most calls at once. Fewer go while the endpoint is overloaded
    #[arg(long, value_name = "N", default_value_t = push::DEFAULT_CONCURRENCY)]
    concurrency: u32,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum BodyArg {
    Payload,
    Message,
}

pub async fn relay(With { own, listen, process, connection }: With<RelayArgs>) -> Result<()> {
    let mode = if own.changes { Mode::Changes { snapshot: own.snapshot } } else { Mode::Outbox };
    let relay = Relay::new(own.stream, keylane_store::parse_uri(&own.from)?, own.collection, mode, own.checkpoint)?;
    run(listen, process, &connection, async |config, monitor, stop| relay.run(config, monitor, stop).await).await
}

pub async fn push(With { mut own, listen, process, connection }: With<PushArgs>) -> Result<()> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
    let read = |file: &PathBuf| fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()));
    for name in ["KEYLANE_PUSH_SECRET", "KEYLANE_PUSH_CA"] {
        ensure!(
            std::env::var_os(name).is_none() || variable(name).is_some(),
            "{name} is empty; give it a value, or unset it"
        );
    }
    own.headers.extend(variable("KEYLANE_PUSH_HEADERS"));
    let target = Target {
        url: own.to,
        secrets: variable("KEYLANE_PUSH_SECRET").unwrap_or_default(),
        headers: own.headers,
        ca: own.to_ca_file.as_ref().map(read).transpose()?.or_else(|| variable("KEYLANE_PUSH_CA")),
        timeout: own.timeout.to_std(),
        body: match own.body {
            BodyArg::Payload => Body::Payload,
            BodyArg::Message => Body::Message,
        },
    };
    let (is_signed, push) = (!target.secrets.is_empty(), Push::new(own.subscription, target, own.concurrency)?);
    let work = async |config, monitor, stop| {
        if !is_signed {
            tracing::warn!("KEYLANE_PUSH_SECRET is not set, so calls are not signed");
        }
        // On a worker, it starts each call without waking another thread.
        tokio::spawn(push.run(config, monitor, stop)).await.expect("push does not panic")
    };
    run(listen, process, &connection, work).await
}

async fn run(
    listen: Option<String>,
    args: ProcessArgs,
    connection: &Connection,
    work: impl AsyncFnOnce(Config, Monitor, CancellationToken) -> Result<(), Stopped>,
) -> Result<()> {
    let (config, monitor) = (connection.for_a_server()?, Monitor::default());
    let stop = process::begin(&args).await?;
    if let Some(listen) = listen {
        let (for_probes, for_status) = (monitor.clone(), monitor.clone());
        let readiness = move || match for_probes.report() {
            report if report.ready => Ok(()),
            report => Err(Code::Unavailable.because(report.trouble.unwrap_or_else(|| "It is starting.".into()))),
        };
        let status = move || serde_json::to_string(&for_status.report()).expect("a report is plain data");
        let routes = keylane_server::probes(Arc::new(readiness)).merge(keylane_server::status(Arc::new(status)));
        process::serve_beside(&listen, &args, keylane_server::Server::small(routes)).await?;
    }
    Ok(work(config, monitor, stop).await?)
}
