//! The Broker resource.

use k8s_openapi::{api::core::v1::LocalObjectReference, apimachinery::pkg::apis::meta::v1::LabelSelector};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{NetworkPolicy, PodMetadata, PodSettings, Quota, Resources, Scheduling, Service, Status, schema};

type BrokerStatus = Status<BrokerDetails>;

/// The database, the pods, and who may use them.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "keylane.dev", version = "v1alpha1", kind = "Broker", namespaced, status = "BrokerStatus")]
#[kube(category = "keylane", shortname = "klbroker")]
#[kube(doc = "Broker and worker pods on one MongoDB database, behind a Service of the same name on port 7700.")]
#[serde(rename_all = "camelCase")]
pub struct BrokerSpec {
    /// Where all messages and settings are kept. Give either uriSecretRef or evaluation.
    #[schemars(transform = schema::rule(
        "has(self.uriSecretRef) != has(self.evaluation)",
        "give either uriSecretRef or evaluation"
    ))]
    #[schemars(transform = schema::rule(
        "!has(self.tlsSecretRef) || has(self.uriSecretRef)",
        "tlsSecretRef goes with uriSecretRef; an evaluation database has no TLS"
    ))]
    #[schemars(transform = schema::rule(
        "has(self.evaluation) == has(oldSelf.evaluation)",
        "cannot change between uriSecretRef and evaluation, which would leave the messages behind; \
         delete this Broker and create it again"
    ))]
    pub mongodb: MongoDb,
    /// Broker pods. Any of them answers for any stream.
    #[serde(default = "default_replicas")]
    #[schemars(range(min = 0, max = 1000))]
    pub replicas: i32,
    /// Worker pods, which reclaim space.
    #[serde(default = "default_workers")]
    #[schemars(range(min = 0, max = 100))]
    pub workers: i32,
    /// The namespaces that may use this Broker besides its own, by their labels. {} is all of them; left out, none.
    #[schemars(transform = schema::label_selector)]
    pub allowed_namespaces: Option<LabelSelector>,
    /// Limits for each namespace. The first entry that selects a namespace is the one that holds for it.
    #[schemars(length(max = 100))]
    pub quotas: Option<Vec<Quota>>,
    /// What follows when a namespace is deleted.
    pub offboarding: Option<Offboarding>,
    /// While it is true, deleting this Broker stops no pod, and waits until it is set to false.
    pub deletion_protection: Option<bool>,
    /// The Service of the API and the dashboard.
    pub service: Option<Service>,
    /// Admits only the namespaces that may use this Broker to its API, and only its own pods and the operator to an
    /// evaluation database. {} turns it on.
    pub network_policy: Option<NetworkPolicy>,
    /// How the dashboard is served.
    pub dashboard: Option<Dashboard>,
    /// Serves the API with TLS, between brokers too. Left out, it is plain HTTP.
    pub tls: Option<Tls>,
    /// Lets people sign in to the dashboard through an OpenID Connect provider.
    pub oidc: Option<Oidc>,
    /// Settings of the SQS endpoint, which is served without them too.
    pub sqs: Option<SqsEndpoint>,
    /// The image of the pods. Left out, it is the operator's own, so upgrading the operator upgrades them.
    #[schemars(length(min = 1, max = 1024))]
    pub image: Option<String>,
    /// Secrets in this namespace for pulling the images.
    pub image_pull_secrets: Option<Vec<LocalObjectReference>>,
    /// CPU and memory of each broker pod. Left out, it requests 100m and 256Mi and has no limits.
    pub resources: Option<Resources>,
    /// CPU and memory of each worker pod. Left out, it requests 20m and 64Mi and has no limits.
    pub worker_resources: Option<Resources>,
    /// Where the broker and worker pods run.
    pub scheduling: Option<Scheduling>,
    /// Added to the broker and worker pods.
    pub pod_metadata: Option<PodMetadata>,
    /// Settings for all pods: brokers, workers and an evaluation database. The fields above, and then the settings of
    /// each kind of pod, add to them and win over them.
    pub pod: Option<PodSettings>,
    /// As pod, for the brokers alone.
    pub broker_pod: Option<PodSettings>,
    /// As pod, for the workers alone.
    pub worker_pod: Option<PodSettings>,
}

const fn default_replicas() -> i32 {
    2
}

const fn default_workers() -> i32 {
    1
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MongoDb {
    /// A Secret in this namespace that holds the URI of a replica set. The URI's path names the database.
    pub uri_secret_ref: Option<SecretKeyRef>,
    /// Turns on TLS to MongoDB: a Secret in this namespace with ca.crt to trust, tls.crt and tls.key to show, or both.
    pub tls_secret_ref: Option<SecretRef>,
    /// For trying Keylane out: the operator runs one MongoDB member, with a generated password and no backups.
    #[schemars(transform = schema::rule(
        "self.storage == oldSelf.storage && has(self.storageClassName) == has(oldSelf.storageClassName) \
         && (!has(self.storageClassName) || self.storageClassName == oldSelf.storageClassName)",
        "storage and storageClassName cannot change; to grow the volume, edit its PersistentVolumeClaim"
    ))]
    pub evaluation: Option<Evaluation>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SecretKeyRef {
    /// The Secret's name.
    #[schemars(transform = schema::object_name)]
    pub name: String,
    /// The key in it.
    #[serde(default = "default_uri_key")]
    #[schemars(length(max = 253), pattern("^[-._a-zA-Z0-9]+$"))]
    pub key: String,
}

fn default_uri_key() -> String {
    "uri".into()
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Oidc {
    /// The provider's URL, as the iss of its tokens has it.
    #[schemars(length(max = 2048), pattern(r"^https?://[^\s/]\S*$"))]
    pub issuer: String,
    /// The client whose redirect URI is the dashboard's /sign-in/callback.
    #[schemars(length(min = 1, max = 1024))]
    pub client_id: String,
    /// A Secret in this namespace with the client's secret. Left out, the client is a public one.
    pub client_secret_ref: Option<ClientSecretRef>,
    /// A Secret in this namespace whose ca.crt has the authority of the provider's certificate, if that is private.
    pub ca_secret_ref: Option<SecretRef>,
    /// Scopes to ask for besides openid. Left out, they are profile and email.
    #[schemars(inner(pattern(r"^[^,\s]+$")))]
    pub scopes: Option<Vec<String>>,
    /// The claim that lists a person's groups, such as cognito:groups. Left out, it is groups.
    #[schemars(length(min = 1, max = 1024))]
    pub groups_claim: Option<String>,
    /// Groups whose members may do everything, in every namespace.
    #[schemars(inner(pattern("^[^,]+$")))]
    pub admin_groups: Option<Vec<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ClientSecretRef {
    /// The Secret's name.
    #[schemars(transform = schema::object_name)]
    pub name: String,
    /// The key in it.
    #[serde(default = "default_client_secret_key")]
    #[schemars(length(max = 253), pattern("^[-._a-zA-Z0-9]+$"))]
    pub key: String,
}

fn default_client_secret_key() -> String {
    "clientSecret".into()
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SqsEndpoint {
    /// A Secret in this namespace with the master key of AWS credentials, or several apart by commas. The first issues
    /// them, and all are accepted. Left out, it is the chart's sqsKeySecretName, or else one is generated.
    pub key_secret_ref: Option<SqsKeyRef>,
    /// The twelve digits in the URLs and ARNs of queues, in quotes. Left out, they are zeros.
    #[schemars(pattern("^[0-9]{12}$"))]
    pub account: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SqsKeyRef {
    /// The Secret's name.
    #[schemars(transform = schema::object_name)]
    pub name: String,
    /// The key in it.
    #[serde(default = "default_sqs_key")]
    #[schemars(length(max = 253), pattern("^[-._a-zA-Z0-9]+$"))]
    pub key: String,
}

fn default_sqs_key() -> String {
    "key".into()
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SecretRef {
    /// The Secret's name.
    #[schemars(transform = schema::object_name)]
    pub name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tls {
    /// A kubernetes.io/tls Secret in this namespace, for the host in status.url. A change restarts no pod.
    #[schemars(transform = schema::object_name)]
    pub secret_name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Evaluation {
    /// The size of the volume, which outlives the Broker.
    #[serde(default = "default_storage")]
    #[schemars(length(max = 32), pattern(r"^[0-9]+(\.[0-9]+)?[MGT]i?$"))]
    pub storage: String,
    /// The volume's storage class. Left out, it is the cluster's default.
    #[schemars(transform = schema::object_name)]
    pub storage_class_name: Option<String>,
    /// An image with mongod 8.0 on its PATH; it needs nothing else. Left out, it is the operator's default.
    #[schemars(length(min = 1, max = 1024))]
    pub image: Option<String>,
    /// As spec.pod, for the database alone. Its two containers each get the resources.
    pub pod: Option<PodSettings>,
}

fn default_storage() -> String {
    "10Gi".into()
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Offboarding {
    /// Deleting a namespace revokes every key and grant of its project, also those made through the API.
    pub revoke_keys: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Dashboard {
    /// The path under which a proxy shows the dashboard, such as /keylane. The proxy may strip it or not.
    #[schemars(transform = schema::path_prefix)]
    pub path_prefix: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BrokerDetails {
    /// Where pods in the cluster reach the API.
    pub url: Option<String>,
    /// The identity of the database that the pods use. A backup of it has the same.
    pub database: Option<String>,
    /// The authorities of the API's certificate in PEM form, if its Secret has ca.crt.
    pub ca_certificate: Option<String>,
    /// Broker pods that exist.
    pub replicas: Option<i32>,
    /// Broker pods that the Service sends requests to.
    pub available_replicas: Option<i32>,
    /// The label selector of the broker pods, for autoscalers.
    pub selector: Option<String>,
}
