//! The operator's settings.

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// The keylane image, for Brokers that name none
    #[arg(long, env = "KEYLANE_IMAGE")]
    pub image: String,
    /// The image for `mongodb.evaluation`, for Brokers that name none
    #[arg(long, env = "KEYLANE_MONGODB_IMAGE", default_value = "docker.io/library/mongo:8.0")]
    pub mongodb_image: String,
    /// The Secret in a Broker's namespace with its SQS key, for Brokers that name none [default: a generated one]
    #[arg(long, env = "KEYLANE_SQS_KEY_SECRET_NAME")]
    pub sqs_key_secret_name: Option<String>,
    /// The namespaces to watch, separated by commas [default: all]
    #[arg(long, env = "KEYLANE_NAMESPACES", value_delimiter = ',')]
    pub namespaces: Vec<String>,
    /// The cluster's DNS domain
    #[arg(long, env = "KEYLANE_CLUSTER_DOMAIN", default_value = "cluster.local")]
    pub cluster_domain: String,
    /// The Lease, in the operator's own namespace, through which its replicas elect a leader
    #[arg(long, env = "KEYLANE_LEASE_NAME", default_value = "keylane-operator")]
    pub lease_name: String,
    /// This replica's name in the Lease and in Events [default: a random one]
    #[arg(long, env = "KEYLANE_POD_NAME")]
    pub pod_name: Option<String>,
}

impl Options {
    pub(crate) fn watches(&self, namespace: &str) -> bool {
        self.namespaces.is_empty() || self.namespaces.iter().any(|watched| watched == namespace)
    }

    pub(crate) fn service_host(&self, namespace: &str, service: &str) -> String {
        format!("{service}.{namespace}.svc.{}", self.cluster_domain)
    }
}
