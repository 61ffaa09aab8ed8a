//! The Access resource.

use keylane_model::{Label, Pattern, Scopes};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Bound, BrokerRef, Status, schema};

type AccessStatus = Status<Bound<IssuedKey>>;

/// Who may do what in this namespace. Lists hold names, prefix* or *.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "keylane.dev", version = "v1alpha1", kind = "Access", namespaced, status = "AccessStatus")]
#[kube(plural = "accesses", category = "keylane", shortname = "klaccess")]
#[kube(doc = "Scopes for an API key, a service account or groups of people. Deleting the Access revokes them.")]
#[serde(rename_all = "camelCase")]
#[schemars(transform = grants_something)]
#[schemars(transform = schema::rule(
    "[has(self.secretName), has(self.serviceAccountName), has(self.groups)].exists_one(given, given)",
    "give one of secretName, serviceAccountName and groups"
))]
#[schemars(transform = schema::rule(
    "has(self.secretName) == has(oldSelf.secretName) && has(self.groups) == has(oldSelf.groups)",
    "cannot change between secretName, serviceAccountName and groups; create another Access"
))]
#[schemars(transform = schema::rule(
    "!has(self.sqs) || !self.sqs || has(self.secretName)",
    "sqs goes with secretName, since AWS credentials belong to an API key"
))]
pub struct AccessSpec {
    /// The Broker to use. Needed only if several admit this namespace. It cannot change.
    pub broker_ref: Option<BrokerRef>,
    /// The Secret to create, with KEYLANE_URL and KEYLANE_API_KEY, ready for envFrom. It cannot change.
    #[schemars(transform = schema::object_name)]
    #[schemars(transform = schema::rule("self == oldSelf", "secretName cannot change; create another Access"))]
    pub secret_name: Option<String>,
    /// Adds the key's AWS credentials, a region and AWS_ENDPOINT_URL_SQS to that Secret, so that an AWS SDK uses Keylane.
    pub sqs: Option<bool>,
    /// A service account of this namespace. Its pods show a projected token with audience keylane, and need no Secret.
    #[schemars(transform = schema::object_name)]
    pub service_account_name: Option<String>,
    /// Groups of the Broker's OIDC provider. Their members get the scopes in the dashboard.
    #[schemars(with = "Option<Vec<String>>", length(min = 1, max = 1000), inner(length(min = 1, max = 256)))]
    pub groups: Option<Vec<Label>>,
    /// Streams to publish to.
    #[schemars(with = "Option<Vec<String>>", transform = schema::scope)]
    pub publish: Option<Vec<Pattern>>,
    /// Streams to browse and trace.
    #[schemars(with = "Option<Vec<String>>", transform = schema::scope)]
    pub read: Option<Vec<Pattern>>,
    /// Subscriptions to receive from.
    #[schemars(with = "Option<Vec<String>>", transform = schema::scope)]
    pub consume: Option<Vec<Pattern>>,
    /// Subscriptions whose counts may be read, but no payloads: for autoscalers and monitors.
    #[schemars(with = "Option<Vec<String>>", transform = schema::scope)]
    pub observe: Option<Vec<Pattern>>,
    /// Subscriptions to pause, seek, redrive and so on.
    #[schemars(with = "Option<Vec<String>>", transform = schema::scope)]
    pub operate: Option<Vec<Pattern>>,
    /// Everything in this namespace, including API keys and the settings that no resource declares.
    pub manage: Option<bool>,
}

fn grants_something(spec: &mut schemars::Schema) {
    let lists = ["publish", "read", "consume", "observe", "operate"];
    let any = lists.map(|list| format!("(has(self.{list}) && size(self.{list}) > 0)")).join(" || ");
    schema::rule(
        format!("{any} || (has(self.manage) && self.manage)"),
        format!("this Access could do nothing; give {} or manage", lists.join(", ")),
    )(spec);
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IssuedKey {
    /// The public half of the key in the Secret, as the API lists it.
    pub key_id: Option<String>,
}

impl AccessSpec {
    pub fn scopes(&self) -> Scopes {
        let list = |list: &Option<Vec<Pattern>>| list.clone().unwrap_or_default();
        Scopes {
            publish: list(&self.publish),
            read: list(&self.read),
            consume: list(&self.consume),
            observe: list(&self.observe),
            operate: list(&self.operate),
            manage: self.manage.unwrap_or_default(),
        }
    }
}
