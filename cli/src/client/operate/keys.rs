//! `keys`.

use anyhow::{Result, bail};
use keylane_client::Client;
use keylane_model::{
    ApiKeyId, Label, Pattern, Time, quoted,
    sqs::AwsCredentials,
    wire::{ApiKey, ApiKeySpec, CreateApiKey, IssuedApiKey},
};
use serde_json::json;

use super::for_shell;
use crate::client::{
    console::{Consent, Console, documents, or_dash, relative},
    terminal, typed,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List them, without their secrets
    List,
    /// Print a new one. Each scope takes names, `prefix*` or `*`, separated by commas
    Create(Create),
    /// Make one stop working
    Revoke {
        id: ApiKeyId,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
struct Create {
    /// Who or what uses it
    name: Label,
    /// Streams to publish to
    #[arg(long, value_name = "STREAMS", value_delimiter = ',')]
    publish: Vec<Pattern>,
    /// Streams to browse and trace
    #[arg(long, value_name = "STREAMS", value_delimiter = ',')]
    read: Vec<Pattern>,
    /// Subscriptions to receive from
    #[arg(long, value_name = "SUBSCRIPTIONS", value_delimiter = ',')]
    consume: Vec<Pattern>,
    /// Subscriptions whose counts may be read
    #[arg(long, value_name = "SUBSCRIPTIONS", value_delimiter = ',')]
    observe: Vec<Pattern>,
    /// Subscriptions to pause, seek and redrive
    #[arg(long, value_name = "SUBSCRIPTIONS", value_delimiter = ',')]
    operate: Vec<Pattern>,
    /// Everything, settings and keys included
    #[arg(long)]
    manage: bool,
    /// When it stops working: a time, or a duration such as 30d from now
    #[arg(long, value_name = "TIME", value_parser = typed::future)]
    expires_at: Option<Time>,
    /// Also make AWS credentials for the SQS endpoint, and print it all as `export` lines for a shell
    #[arg(long)]
    sqs: bool,
}

/// With the ids of those that cannot be read.
pub async fn all(client: &Client) -> Result<(Vec<ApiKey>, Vec<String>)> {
    documents("API key", async |query| client.api_key_listing(query).await).await
}

/// The line that points AWS's SDKs at this broker, if the key came with credentials for them.
pub fn aws_exports(key: &IssuedApiKey, client: &Client) -> Option<String> {
    let credentials = AwsCredentials::new(key.aws_access_key_id.clone()?, key.aws_secret_access_key.clone()?);
    Some(exports(&credentials.variables(client.url())))
}

fn exports(variables: &[(&str, &str)]) -> String {
    variables.iter().fold("export".into(), |line, (name, value)| format!("{line} {name}={}", for_shell(value)))
}

pub async fn run(args: Args, console: &Console) -> Result<()> {
    let client = &console.client;
    match args.verb {
        Verb::List => {
            let row = |key: &ApiKey| {
                let (expires, managed_by) = (or_dash(key.expires_at.map(relative)), or_dash(key.managed_by.as_ref()));
                [key.id.to_string(), key.name.to_string(), key.scopes.to_string(), expires, managed_by]
            };
            console.table(&all(client).await?.0, ["ID", "NAME", "SCOPES", "EXPIRES", "MANAGED BY"], row, "No API keys.")
        }
        Verb::Create(Create { name, publish, read, consume, observe, operate, manage, expires_at, sqs }) => {
            let request = CreateApiKey { name, publish, read, consume, observe, operate, manage, expires_at };
            let mut spec = ApiKeySpec::from(request);
            spec.sqs = sqs;
            let created = client.create_api_key_spec(&spec).await?;
            terminal::say("Keep this key: it is shown only once.");
            console.print(&created, || match aws_exports(&created, client) {
                Some(aws) => {
                    let own = exports(&[("KEYLANE_URL", client.url()), ("KEYLANE_API_KEY", &created.api_key)]);
                    format!("{own}\n{aws}\n")
                }
                None => format!("{}\n", terminal::one_line(&created.api_key)),
            })
        }
        Verb::Revoke { id, consent } => {
            let (keys, unreadable) = all(client).await?;
            let which = match keys.iter().find(|key| key.id == id) {
                Some(key) => format!("{} ({})", quoted(key.name.as_str()), key.scopes),
                None if unreadable.contains(&id.to_string()) => "which cannot be read".into(),
                None => bail!("there is no API key {id}; `keylane keys list` shows them"),
            };
            if !consent.ask(&format!("revoke 1 key, {which}"))? {
                return Ok(());
            }
            client.delete_api_key(&id).await?;
            console.print(&json!({"count": 1}), || "Done: revoked 1 key.\n".into())
        }
    }
}
