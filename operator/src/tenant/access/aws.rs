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

pub const ID_VARIABLE: &str = "AWS_ACCESS_KEY_ID";
/// Brokers take any region, but an SDK does not start without one.
const REGION: &str = "us-east-1";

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
    json!({
        ID_VARIABLE: ByteString(credentials.access_key_id.into()),
        "AWS_SECRET_ACCESS_KEY": ByteString(credentials.secret_access_key.into()),
        "AWS_REGION": ByteString(REGION.into()),
        "AWS_DEFAULT_REGION": ByteString(REGION.into()),
        "AWS_ENDPOINT_URL_SQS": ByteString(url.into()),
    })
}
