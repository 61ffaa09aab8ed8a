//! `keylane dev`: a broker and a worker in one process, with a project and a key ready to use.

use std::{
    fs, future,
    io::{self, Write},
    mem,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use keylane_api::Broker;
use keylane_client::{Client, Config};
use keylane_model::{ApiKeySecret, Name, Problem, Scopes, sqs::AwsCredentials};
use keylane_store::{
    Embedded, Mongo, Store, System,
    catalog::{ApiKeyRecord, Catalog, ProjectRecord},
};
use keylane_worker::Worker;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    broker::{self, RETRY_PAUSE},
    dev_bridges::Bridges,
    process::{Process, ProcessArgs},
    sign_in::write_secret,
};

use crate::client::{
    apply::{self, Declarations},
    for_people,
};

/// How long a stop waits for the calls of Relays and Pushes.
const BRIDGE_GRACE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// Where to listen
    #[arg(long, env = "KEYLANE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7700")]
    listen: String,
    /// The directory for the embedded store, the API key and the SQS key
    #[arg(long, env = "KEYLANE_DATA", value_name = "DIR", default_value = ".keylane")]
    data: PathBuf,
    /// Use this MongoDB replica set in place of the embedded store
    #[arg(long, env = "MONGODB_URI", value_name = "URI", hide_env_values = true)]
    mongodb_uri: Option<String>,
    /// Declare what these YAML files do, as `keylane apply` would, and run their Relays and Pushes. It may be repeated
    #[arg(short, long = "file", value_name = "PATH", conflicts_with = "tls_dir")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    broker: broker::Args,
    #[command(flatten)]
    process: ProcessArgs,
}

pub async fn run(mut args: Args) -> Result<()> {
    args.broker.sqs.keep_key_by_default(&args.data.join("sqs-key"));
    let mut declarations = Declarations::read(&args.files).map_err(for_people)?;
    let bridges = Bridges::take(&mut declarations)?;
    let (stores, alone_as): ([Arc<dyn Store>; 2], _) = match args.mongodb_uri.as_deref().filter(|uri| !uri.is_empty()) {
        Some(uri) => ([Arc::new(Mongo::new(uri)?), Arc::new(Mongo::new(uri)?)], None),
        None => {
            let store = Arc::new(Embedded::open(&args.data)?);
            ([store.clone(), store], Some("dev"))
        }
    };
    let store = stores[0].clone();
    let key_file = args.data.join("api-key");
    let key = keep_key(&key_file).with_context(|| format!("cannot keep the API key in {}", key_file.display()))?;
    let mut process = Process::start(&args.listen, args.process).await?;
    // The broker stops last, so that it takes the acks of calls that are under way.
    let (stop_broker, running) = (CancellationToken::new(), TaskTracker::new());
    let signal = mem::replace(&mut process.stop, stop_broker.clone());
    let stop_in_turn = async {
        signal.cancelled().await;
        running.close();
        let _ = tokio::time::timeout(BRIDGE_GRACE, running.wait()).await;
        stop_broker.cancel();
        future::pending().await
    };
    let built = args.broker.build(stores, &process, alone_as).await?;
    let (broker, url) = (built.broker.clone(), built.url.clone());
    let work = async {
        let key = admit(&broker, key, &key_file).await?;
        if !args.files.is_empty() {
            let client = Client::new(Config::new(&url, &key.expose())?)?;
            apply::to_own_broker(declarations, client.clone()).await?;
            bridges.start(&url, &client, &running, &signal).await.map_err(for_people)?;
        }
        let aws = args.broker.sqs.keys()?.context("there is no SQS key")?.credentials(key.id(), &key.hash());
        // A closed standard output is no reason to stop serving.
        let _ = greet(&url, &key, &aws, &broker::sign_in_link(&broker, &url).await);
        Err(Worker::new(store, Arc::new(System)).run().await.into())
    };
    tokio::select! {
        outcome = broker::serve(built, &args.broker, process) => outcome,
        outcome = work => outcome,
        outcome = stop_in_turn => outcome,
    }
}

/// The key of the last run, so that the lines printed then keep working, or else a new one.
fn keep_key(file: &Path) -> io::Result<ApiKeySecret> {
    fs::read_to_string(file).ok().and_then(|text| ApiKeySecret::parse(text.trim())).map_or_else(|| new_key(file), Ok)
}

fn new_key(file: &Path) -> io::Result<ApiKeySecret> {
    let key = Catalog::generate_api_key();
    write_secret(file, &key.expose()).map(|()| key)
}

/// Answers a key that works on project `default`. One that the store does not know was revoked, and stays so.
async fn admit(broker: &Broker, mut key: ApiKeySecret, file: &Path) -> Result<ApiKeySecret> {
    loop {
        while broker.node().readiness().is_err() {
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        let Ok(stored) = broker.node().catalog().get::<ApiKeyRecord>(key.id().as_str()).await else { continue };
        if stored.is_some_and(|stored| stored.secret_sha256 == key.hash()) {
            return Ok(key);
        }
        key = new_key(file)?;
        match issue(broker.node().catalog(), &key).await {
            Err(problem) if !problem.code.is_temporary() => return Err(problem.into()),
            _ => {}
        }
    }
}

async fn issue(catalog: &Catalog, key: &ApiKeySecret) -> Result<(), Problem> {
    let project: Name = "default".parse().expect("it is a valid name");
    let record = catalog.describe_api_key(key, &project, "dev".parse().expect("it is a valid label"), Scopes::manage());
    match catalog.get::<ProjectRecord>(project.as_str()).await? {
        Some(found) if !found.deleting => catalog.put_api_key(&record).await.map(drop),
        _ => catalog.create_project(&project, &record).await,
    }
}

fn greet(url: &str, key: &ApiKeySecret, aws: &AwsCredentials, link: &str) -> io::Result<()> {
    let (key, aws) = (key.expose(), aws.variables(url).map(|(name, value)| format!("{name}={value}")).join(" "));
    let message = r#"{"key": "tenant_42", "payload": {"order_id": 8891}}"#;
    writeln!(
        io::stdout(),
        "
Keylane is ready. For the CLI and the clients, in project `default`:

  export KEYLANE_URL={url} KEYLANE_API_KEY={key}

For an AWS SDK, as if it were SQS:

  export {aws}

Publish a first message:

  curl {url}/v1/streams/orders/messages -H 'Authorization: Bearer {key}' -d '{message}'

Open the dashboard. The link works once; the key above signs in too:

  {link}
"
    )
}
