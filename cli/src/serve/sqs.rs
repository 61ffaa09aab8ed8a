//! The flags of the SQS endpoint.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use keylane_model::sqs::SqsKeys;
use keylane_server::Account;

use super::sign_in::keep_secret;

#[derive(clap::Args)]
#[group(id = "sqs")]
#[command(next_help_heading = "SQS")]
pub struct Args {
    /// The master key of AWS credentials, or several apart by commas. The first issues them. Without one, none works
    #[arg(long, env = "KEYLANE_SQS_KEY", value_name = "KEYS", hide_env_values = true)]
    sqs_key: Option<String>,
    /// A file with those keys, for when none is given. If it is missing, one is generated
    #[arg(long, env = "KEYLANE_SQS_KEY_FILE", value_name = "FILE")]
    sqs_key_file: Option<PathBuf>,
    /// The account in the URLs and ARNs of queues
    #[arg(long, env = "KEYLANE_SQS_ACCOUNT", value_name = "DIGITS", default_value = "000000000000")]
    pub sqs_account: Account,
}

impl Args {
    pub fn keep_key_by_default(&mut self, file: &Path) {
        self.sqs_key_file.get_or_insert_with(|| file.into());
    }

    pub fn keys(&self) -> Result<Option<SqsKeys>> {
        let (source, text) = match (self.sqs_key.clone().filter(|keys| !keys.is_empty()), &self.sqs_key_file) {
            (Some(keys), _) => ("KEYLANE_SQS_KEY".into(), keys),
            (None, Some(file)) => {
                let kept =
                    keep_secret(file).with_context(|| format!("cannot keep the SQS key in {}", file.display()))?;
                (file.display().to_string(), kept.0)
            }
            (None, None) => return Ok(None),
        };
        text.parse().map(Some).map_err(|reason| anyhow!("in {source}, {reason}"))
    }
}
