//! `apply`: declaring streams, subscriptions and access without a cluster.

mod access;
mod documents;
mod manifests;
mod plan;
mod secrets;

use std::path::PathBuf;

use anyhow::{Context, Result};
use keylane_client::Client;
use keylane_model::{Name, wire::IssuedApiKey, words};
use serde_json::json;

pub use self::{
    access::key_for_one_run,
    manifests::{Declarations, Placed},
};
use super::{
    console::{Console, Format},
    operate::keys,
    terminal,
};

#[derive(clap::Args)]
pub struct Args {
    /// A YAML or JSON file, a directory of them, or - for standard input. It may be repeated
    #[arg(short, long = "file", value_name = "PATH", required = true)]
    files: Vec<PathBuf>,
    /// Say what it would do, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(args: Args, console: &Console) -> Result<()> {
    apply(Declarations::read(&args.files)?, args.dry_run, console).await
}

/// For `keylane dev -f`.
pub async fn to_own_broker(declarations: Declarations, client: Client) -> Result<()> {
    apply(declarations, false, &Console::new(client, Format::Table)).await.map_err(super::for_people)
}

async fn apply(declarations: Declarations, dry_run: bool, console: &Console) -> Result<()> {
    let bridges = declarations.bridges();
    let (Declarations { streams, subscriptions, accesses, left_out, .. }, client) = (declarations, &console.client);
    let report = |kind: &str, name: &Name, result: &str, losses: &[String], key: Option<IssuedApiKey>| {
        let api_key = key.as_ref().map(|key| &key.api_key);
        let mut line = format!("{kind}/{name} {result}");
        line.extend(api_key.iter().map(|key| format!(", with KEYLANE_API_KEY={}", terminal::one_line(key))));
        let mut value = json!({"kind": kind, "name": name, "result": result, "api_key": api_key});
        if let Some(key) = &key
            && let Some(exports) = keys::aws_exports(key, client)
        {
            line += &format!("\n  {exports}");
            value["aws_access_key_id"] = json!(key.aws_access_key_id);
            value["aws_secret_access_key"] = json!(key.aws_secret_access_key);
        }
        if dry_run {
            line += " (dry run)";
            value["dry_run"] = true.into();
        }
        if !losses.is_empty() {
            line.extend(losses.iter().map(|loss| format!("\n  This {loss}.")));
            value["losses"] = losses.into();
        }
        console.print(&value, || line + "\n")
    };
    let steps = plan::steps(client, &streams, &subscriptions).await?;
    let access_steps = access::steps(client, &accesses).await?;
    for step in steps {
        let is_new = if dry_run { step.is_new } else { step.save(client).await? };
        report(&step.kind().to_lowercase(), step.name, outcome(is_new), &step.losses, None)?;
    }
    for step in access_steps {
        let api_key =
            if dry_run { None } else { step.save(client).await.with_context(|| format!("Access {}", step.name))? };
        report("access", step.name, step.result(), &[], api_key)?;
    }
    if !left_out.is_empty() {
        terminal::say(&format!("Left out, since only a cluster has them: {}.", first_few(&left_out)));
    }
    if !bridges.is_empty() {
        let ways = "`keylane dev -f` and a cluster run them, and `keylane relay` and `keylane push` run one each";
        terminal::say(&format!("Left out, since they need a process to run in: {}. {ways}.", first_few(&bridges)));
    }
    Ok(())
}

fn first_few(names: &[String]) -> String {
    const SHOWN: usize = 20;
    match names.split_at_checked(SHOWN) {
        Some((shown, rest @ [_, ..])) => format!("{} and {} more", shown.join(", "), words::number(rest.len() as u64)),
        _ => names.join(", "),
    }
}

fn outcome(is_new: bool) -> &'static str {
    if is_new { "created" } else { "configured" }
}
