//! What `sqs: true` adds to an Access's Secret: the variables that AWS's SDKs read.

use k8s_openapi::ByteString;
use keylane_crds::Access;
use keylane_model::{ApiKeySecret, sqs::SqsKeys};
use serde_json::{Value, json};

use crate::{
    broker::sqs_keys,
    outcome::{Reason, Stop},
    tenant::Pass,
};

/// The master keys of its credentials as text, or `None` if it asks for no credentials.
pub async fn master_keys(pass: &Pass<'_, Access>) -> Result<Option<String>, Stop> {
    if pass.spec.sqs != Some(true) {
        return Ok(None);
    }
    let keys = sqs_keys::rolled_out(pass.cx, pass.broker).await?.filter(|keys| keys.parse::<SqsKeys>().is_ok());
    let message = || format!("Waiting for every pod of Broker {} to have its SQS key.", pass.broker);
    Ok(Some(keys.ok_or_else(|| Reason::Pending.because(message()))?))
}

/// As a Secret's data.
pub fn variables(master: &SqsKeys, key: &ApiKeySecret, url: &str) -> Value {
    let credentials = master.credentials(key.id(), &key.hash());
    Value::from_iter(credentials.variables(url).map(|(name, value)| (name, json!(ByteString(value.into())))))
}
