//! The manifests of the broker and worker pods and of what surrounds them, as pure functions of the spec.

use std::collections::BTreeMap;

use keylane_crds::{BrokerSpec, Oidc, PodSettings, SecretKeyRef};
use serde_json::{Value, json};

use super::{BROKER_LABEL, admin_token, approval, sqs_keys};
use crate::{
    Options,
    database::Credentials,
    workload::{
        manifest::{self, CREDENTIALS_ANNOTATION, HTTP_PORT, literal, requests, secret_variable, spread},
        settings::{self, overlay, push},
    },
};

const MOUNTS: &str = "/var/run/keylane";

#[derive(Clone, Copy, PartialEq)]
pub enum Component {
    Broker,
    Worker,
    MongoDb,
}

impl Component {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Broker => "broker",
            Self::Worker => "worker",
            Self::MongoDb => "mongodb",
        }
    }

    pub fn name(self, broker: &str) -> String {
        if self == Self::Broker { broker.to_owned() } else { format!("{broker}-{}", self.as_str()) }
    }

    pub fn labels(self, broker: &str) -> BTreeMap<String, String> {
        manifest::labels(self.as_str(), (BROKER_LABEL, broker))
    }
}

pub struct Pods<'a> {
    pub broker: &'a str,
    pub spec: &'a BrokerSpec,
    pub options: &'a Options,
}

impl Pods<'_> {
    /// The user's settings for one kind of pod. Each wins over those before it.
    pub fn settings(&self, component: Component) -> Vec<PodSettings> {
        let spec = self.spec;
        let (own, resources) = match component {
            Component::Broker => (spec.broker_pod.as_ref(), spec.resources.clone()),
            Component::Worker => (spec.worker_pod.as_ref(), spec.worker_resources.clone()),
            Component::MongoDb => (spec.mongodb.evaluation.as_ref().and_then(|it| it.pod.as_ref()), None),
        };
        let scheduling = spec.scheduling.clone().filter(|_| component != Component::MongoDb);
        let image_pull_secrets = spec.image_pull_secrets.clone();
        let at_the_top = PodSettings { resources, scheduling, image_pull_secrets, ..PodSettings::default() };
        spec.pod.iter().cloned().chain([at_the_top]).chain(own.cloned()).collect()
    }

    /// For an object that serves one kind of pod.
    pub fn metadata(&self, component: Component) -> Value {
        let settings = self.settings(component);
        manifest::metadata(settings.iter().flat_map(|it| &it.metadata), component.labels(self.broker))
    }

    /// For an object that serves them all.
    pub fn shared_metadata(&self) -> Value {
        manifest::metadata(self.spec.pod.iter().flat_map(|it| &it.metadata), BTreeMap::new())
    }

    /// `credentials` is a digest of what the pod reads as it starts.
    pub fn template(&self, component: Component, mut pod: Value, credentials: &str) -> Value {
        let settings = self.settings(component);
        settings.iter().for_each(|layer| settings::apply(layer, &mut pod));
        let mut layers = Vec::from_iter(settings.iter().map(|it| it.metadata.as_ref()));
        if component != Component::MongoDb {
            // Among the fields at the top of the spec, it alone is for pods and nothing else.
            layers.insert(usize::from(self.spec.pod.is_some()), self.spec.pod_metadata.as_ref());
            spread(&mut pod["topologySpreadConstraints"], &component.labels(self.broker));
        }
        let mut metadata = manifest::metadata(layers.into_iter().flatten(), component.labels(self.broker));
        metadata["annotations"][CREDENTIALS_ANNOTATION] = json!(credentials);
        json!({"metadata": metadata, "spec": pod})
    }

    pub fn disruption_budget(&self) -> Value {
        let labels = Component::Broker.labels(self.broker);
        json!({
            "metadata": self.metadata(Component::Broker),
            // Without the policy, brokers that cannot reach MongoDB would block every drain.
            "spec": {"selector": {"matchLabels": labels}, "maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow"},
        })
    }

    pub fn deployment(&self, component: Component, database: &Credentials, credentials: &str) -> Value {
        let (replicas, mut container) = match component {
            Component::Broker => (self.spec.replicas, self.broker_container()),
            _ => (self.spec.workers, self.keylane("worker", &self.approved_uri(), Vec::new())),
        };
        let mut pod = manifest::pod();
        self.mount_certificates(component, database, &mut pod, &mut container);
        // A broker takes up to 30 s to hand over and finish its requests.
        overlay(&mut pod, &json!({"containers": [container], "terminationGracePeriodSeconds": 40}));
        let template = self.template(component, pod, credentials);
        manifest::deployment(self.metadata(component), &component.labels(self.broker), replicas, template)
    }

    fn approved_uri(&self) -> SecretKeyRef {
        SecretKeyRef { name: approval::secret_name(self.broker), key: Credentials::URI.into() }
    }

    fn mount_certificates(&self, component: Component, database: &Credentials, pod: &mut Value, container: &mut Value) {
        let mut mount = |name: &str, (variable, file): (&str, &str), mut volume: Value| {
            let path = format!("{MOUNTS}/{name}");
            volume["name"] = json!(name);
            push(&mut pod["volumes"], volume);
            push(&mut container["volumeMounts"], json!({"name": name, "mountPath": path}));
            push(&mut container["env"], json!({"name": variable, "value": format!("{path}{file}")}));
        };
        let only = |secret: &str, files: Vec<&str>| {
            let items = Vec::from_iter(files.into_iter().map(|file| json!({"key": file, "path": file})));
            json!({"secret": {"secretName": secret, "items": items}})
        };
        if let Some(tls) = self.spec.tls.as_ref().filter(|_| component == Component::Broker) {
            mount("tls", ("KEYLANE_TLS_DIR", ""), json!({"secret": {"secretName": tls.secret_name}}));
        }
        let provider = self.spec.oidc.as_ref().and_then(|oidc| oidc.ca_secret_ref.as_ref());
        if let Some(secret) = provider.filter(|_| component == Component::Broker) {
            mount("oidc-ca", ("KEYLANE_OIDC_CA_FILE", "/ca.crt"), only(&secret.name, vec!["ca.crt"]));
        }
        let files = Vec::from_iter(database.certificate_files());
        if !files.is_empty() {
            mount("mongodb-tls", ("KEYLANE_MONGODB_TLS_DIR", ""), only(&approval::secret_name(self.broker), files));
            // The driver wants a certificate and its key in one file.
            mount("scratch", ("TMPDIR", ""), json!({"emptyDir": {"medium": "Memory", "sizeLimit": "8Mi"}}));
        }
    }

    fn broker_container(&self) -> Value {
        let mut container = self.keylane(
            "broker",
            &self.approved_uri(),
            vec![
                json!({"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}),
                json!({"name": "KEYLANE_ADVERTISE", "value": format!("$(POD_IP):{HTTP_PORT}")}),
                json!({"name": "KEYLANE_ADMIN_TOKEN", "valueFrom": {"secretKeyRef": admin_token(self.broker)}}),
                secret_variable("KEYLANE_SQS_KEY", &sqs_keys::approved(self.broker)),
                // Nodes go on routing to a pod for a moment after it is told to stop.
                json!({"name": "KEYLANE_SHUTDOWN_DELAY", "value": "5s"}),
            ],
        );
        for variable in self.spec.oidc.iter().flat_map(oidc_variables) {
            push(&mut container["env"], variable);
        }
        if let Some(prefix) = self.spec.dashboard.as_ref().and_then(|dashboard| dashboard.path_prefix.as_ref()) {
            push(&mut container["env"], json!({"name": "KEYLANE_DASHBOARD_PATH_PREFIX", "value": prefix}));
        }
        if let Some(account) = self.spec.sqs.as_ref().and_then(|sqs| sqs.account.as_ref()) {
            push(&mut container["env"], json!({"name": "KEYLANE_SQS_ACCOUNT", "value": account}));
        }
        container["resources"] = requests("100m", "256Mi");
        container
    }

    /// A container that runs one of the `keylane` commands on a database.
    pub fn keylane(&self, command: &str, uri: &SecretKeyRef, mut env: Vec<Value>) -> Value {
        env.push(secret_variable("MONGODB_URI", uri));
        manifest::container(command, self.spec.image.as_ref().unwrap_or(&self.options.image), env)
    }
}

fn oidc_variables(oidc: &Oidc) -> impl Iterator<Item = Value> {
    let values = [
        ("ISSUER", Some(oidc.issuer.clone())),
        ("CLIENT_ID", Some(oidc.client_id.clone())),
        ("SCOPES", oidc.scopes.as_ref().map(|scopes| format!("openid,{}", scopes.join(",")))),
        ("GROUPS_CLAIM", oidc.groups_claim.clone()),
        ("ADMIN_GROUPS", oidc.admin_groups.as_ref().map(|groups| groups.join(","))),
    ];
    let plain = |(name, value): (&str, Option<String>)| {
        Some(json!({"name": format!("KEYLANE_OIDC_{name}"), "value": literal(&value?)}))
    };
    let secret = |source| json!({"name": "KEYLANE_OIDC_CLIENT_SECRET", "valueFrom": {"secretKeyRef": source}});
    values.into_iter().filter_map(plain).chain(oidc.client_secret_ref.as_ref().map(secret))
}
