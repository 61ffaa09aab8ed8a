//! The commands that run as servers.

mod address;
mod bridges;
mod broker;
mod dev;
mod dev_bridges;
mod door;
mod memory;
mod process;
mod sign_in;
mod sqs;

use std::{fs, path::PathBuf, sync::Arc};

use anyhow::Result;
use keylane_store::{Certificates, Mongo, System};
use keylane_worker::Worker;

use self::process::{Process, ProcessArgs};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a broker and a worker in one process, for development
    Dev(dev::Args),
    /// Serve the API and own streams
    Broker(With<OnMongo<broker::Args>>),
    /// Reclaim space: trim journals and purge what was deleted
    Worker(With<Database>),
    /// Run the Kubernetes operator
    Operator(With<keylane_operator::Options>),
    /// Publish the rows of a MongoDB outbox, or a collection's changes, exactly once and in order
    Relay(bridges::With<bridges::RelayArgs>),
    /// POST a subscription's messages to an HTTP endpoint, in order for each key
    Push(bridges::With<bridges::PushArgs>),
    /// Make the evaluation MongoDB beside it a replica set
    #[command(hide = true)]
    MongodbSidecar(With<keylane_operator::SidecarOptions>),
}

#[derive(clap::Args)]
pub struct With<A: clap::Args> {
    #[command(flatten)]
    own: A,
    /// Where to listen
    #[arg(long, env = "KEYLANE_LISTEN", value_name = "ADDR", default_value = "0.0.0.0:7700")]
    listen: String,
    #[command(flatten)]
    process: ProcessArgs,
}

#[derive(clap::Args)]
pub struct OnMongo<A: clap::Args> {
    #[command(flatten)]
    database: Database,
    #[command(flatten)]
    own: A,
}

#[derive(clap::Args)]
pub struct Database {
    /// A MongoDB replica set. The URI's path names the database, `keylane` by default
    #[arg(long, env = "MONGODB_URI", value_name = "URI", hide_env_values = true)]
    mongodb_uri: String,
    /// Connect with TLS, trusting this directory's `ca.crt` and showing its `tls.crt` and `tls.key`, where they exist
    #[arg(long, env = "KEYLANE_MONGODB_TLS_DIR", value_name = "DIR")]
    mongodb_tls_dir: Option<PathBuf>,
}

impl Database {
    fn open(&self) -> Result<Arc<Mongo>> {
        let read = |directory: &PathBuf| Certificates::from_files(|name| fs::read_to_string(directory.join(name)).ok());
        let certificates = self.mongodb_tls_dir.as_ref().map(read).transpose()?;
        Ok(Arc::new(Mongo::with_certificates(&self.mongodb_uri, certificates)?))
    }
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Dev(args) => dev::run(args).await,
        Command::Relay(args) => Box::pin(bridges::relay(args)).await,
        Command::Push(args) => Box::pin(bridges::push(args)).await,
        Command::Broker(With { own: OnMongo { database, own }, listen, process }) => {
            let (store, for_heartbeats) = (database.open()?, database.open()?);
            let process = Process::start(&listen, process).await?;
            broker::serve(own.build([store, for_heartbeats], &process, None).await?, &own, process).await
        }
        Command::Worker(With { own, listen, process }) => {
            let worker = Worker::new(own.open()?, Arc::new(System));
            let readiness = worker.readiness();
            let stop =
                Process::start(&listen, process).await?.serve_probes(Arc::new(move || readiness.borrow().clone()));
            stop.run_until_cancelled(worker.run()).await.map_or(Ok(()), |error| Err(error.into()))
        }
        Command::Operator(With { own, listen, process }) => {
            let work = |ready, stop| Box::pin(keylane_operator::run(own, ready, stop));
            Process::start(&listen, process).await?.run_with_probes(work).await
        }
        Command::MongodbSidecar(With { own, listen, process }) => {
            let work = |ready, stop| Box::pin(keylane_operator::run_sidecar(own, ready, stop));
            Process::start(&listen, process).await?.run_with_probes(work).await
        }
    }
}
