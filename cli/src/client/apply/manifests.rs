//! Reading the manifests that a cluster takes, as declarations for one project.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use keylane_crds::{AccessSpec, BridgeSpec, PushSpec, RelaySpec, StreamSpec, SubscriptionSpec};
use keylane_model::{Label, Name, Scopes, parse::close_name, quoted};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{documents, secrets::Secrets};
use crate::client::{input, terminal};

const API_VERSION: &str = "keylane.dev/v1alpha1";

pub struct Access {
    pub scopes: Scopes,
    /// If it is not for a key.
    pub groups: Option<Vec<Label>>,
    pub sqs: bool,
}

pub type Accesses = BTreeMap<Name, Access>;

/// With the namespace whose Secrets it reads.
pub struct Placed<S> {
    pub spec: S,
    pub namespace: Option<String>,
}

/// All of it has been checked, so a bad file changes nothing.
#[derive(Default)]
pub struct Declarations {
    pub streams: BTreeMap<Name, keylane_model::StreamSpec>,
    pub subscriptions: BTreeMap<Name, keylane_model::SubscriptionSpec>,
    pub accesses: Accesses,
    pub access_specs: BTreeMap<Name, AccessSpec>,
    pub relays: BTreeMap<Name, Placed<RelaySpec>>,
    pub pushes: BTreeMap<Name, Placed<PushSpec>>,
    pub secrets: Secrets,
    /// What has a meaning only on a cluster, as `kind/name`.
    pub left_out: Vec<String>,
    namespaces: BTreeSet<String>,
}

impl Declarations {
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut found = Self::default();
        for path in paths {
            for file in files(path).with_context(|| format!("cannot read {}", path.display()))? {
                found.read_file(&file).with_context(|| format!("in {}", file.display()))?;
            }
        }
        // The files' namespaces all become the one project.
        for subscription in found.subscriptions.values_mut() {
            subscription.stream_project.take_if(|owner| found.namespaces.contains(owner.as_str()));
        }
        let count = found.streams.len() + found.subscriptions.len() + found.accesses.len() + found.bridges().len();
        ensure!(count > 0 || paths.is_empty(), "found no Stream, Subscription or Access of {API_VERSION}");
        Ok(found)
    }

    /// The Relays and Pushes, as `kind/name`.
    pub fn bridges(&self) -> Vec<String> {
        let relays = self.relays.keys().map(|name| format!("relay/{name}"));
        relays.chain(self.pushes.keys().map(|name| format!("push/{name}"))).collect()
    }

    fn read_file(&mut self, file: &Path) -> Result<()> {
        let contents = documents::read(&input::read(file)?)?;
        if let Some(note) = contents.note {
            terminal::say(&format!("In {}, {note}.", file.display()));
        }
        contents.objects.iter().try_for_each(|object| self.add(object))
    }

    fn add(&mut self, document: &Value) -> Result<()> {
        let (kind, version) = (document["kind"].as_str(), document["apiVersion"].as_str());
        let (kind, version) = kind
            .zip(version)
            .with_context(|| format!("a document has no apiVersion or no kind: {}", outline(document)))?;
        let name = document["metadata"]["name"].as_str().unwrap_or_default();
        let is_ours = version.starts_with("keylane.dev");
        let is_left_out = if is_ours { kind == "Broker" } else { !is_misspelt(version, kind) };
        if (version, kind) == ("v1", "Secret") {
            self.secrets.add(document);
        }
        if is_left_out {
            self.left_out.push(format!("{}/{name}", kind.to_lowercase()));
            return Ok(());
        }
        self.namespaces.extend(document["metadata"]["namespace"].as_str().map(String::from));
        self.declare(version, kind, name, document).with_context(|| format!("{kind} {}", quoted(name)))
    }

    fn declare(&mut self, version: &str, kind: &str, name: &str, document: &Value) -> Result<()> {
        ensure!(version == API_VERSION, "apiVersion must be {API_VERSION}");
        let known = ["apiVersion", "kind", "metadata", "spec", "status"];
        if let Some(field) =
            document.as_object().into_iter().flatten().map(|it| it.0).find(|it| !known.contains(&&***it))
        {
            bail!("unknown field {}; settings go under spec", quoted(field));
        }
        documents::check_intact(&document["spec"]).context("spec")?;
        let name: Name = name.parse().map_err(|reason| anyhow!("metadata.name: {reason}"))?;
        let is_repeated = match kind {
            "Stream" => self.streams.insert(name, spec::<StreamSpec>(document)?.settings()?).is_some(),
            "Subscription" => {
                self.subscriptions.insert(name, spec::<SubscriptionSpec>(document)?.settings()?).is_some()
            }
            "Access" => {
                let access = spec::<AccessSpec>(document)?;
                self.access_specs.insert(name.clone(), access.clone());
                let (scopes, sqs) = (access.scopes().checked("Access")?, access.sqs == Some(true));
                ensure!(
                    !sqs || (access.groups.is_none() && access.service_account_name.is_none()),
                    "spec.sqs goes with secretName, since AWS credentials belong to an API key"
                );
                self.accesses.insert(name, Access { scopes, groups: access.groups, sqs }).is_some()
            }
            "Relay" => self.relays.insert(name, bridge(document)?).is_some(),
            "Push" => self.pushes.insert(name, bridge(document)?).is_some(),
            _ => bail!("kind must be Stream, Subscription, Access, Relay, Push or Broker"),
        };
        ensure!(!is_repeated, "it is declared twice, and every namespace here becomes the same project");
        Ok(())
    }
}

/// Whether another `apiVersion` was meant to be Keylane's. NATS, Knative and others have kinds of these names too.
fn is_misspelt(version: &str, kind: &str) -> bool {
    let version = version.to_lowercase();
    let is_near = |word: &str| word.contains("keylane") || close_name(word, ["keylane"]).is_some();
    // Without a group it would be one of Kubernetes' own kinds, and none of those has such a name.
    ["Stream", "Subscription", "Access", "Relay", "Push", "Broker"].contains(&kind)
        && (!version.contains('/') || version.split(['.', '/']).any(is_near))
}

/// Enough to find a document among thousands, and none of its data, since it may be a Secret.
fn outline(document: &Value) -> String {
    match (document["metadata"]["name"].as_str(), document.as_object()) {
        (Some(name), _) => format!("the one named {}", quoted(name)),
        (None, Some(fields)) => {
            let names: Vec<_> = fields.keys().map(String::as_str).collect();
            format!("the one with the fields {}", quoted(&names.join(", ")))
        }
        (None, None) => "it is a single value, with no fields".into(),
    }
}

/// Refuses unknown fields, as `kubectl apply` does.
fn spec<T: DeserializeOwned>(document: &Value) -> Result<T> {
    let spec = Some(document["spec"].clone()).filter(|spec| !spec.is_null()).unwrap_or_else(|| serde_json::json!({}));
    let mut unknown = None;
    let mut note = |path: serde_ignored::Path| _ = unknown.get_or_insert(path.to_string().replace(".?", ""));
    let read = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(spec, &mut note));
    if let Some(path) = unknown {
        bail!("unknown field spec.{path}; fields are in camelCase, and docs/resources.md lists them");
    }
    read.map_err(|error| anyhow!("{}: {}", format!("spec.{}", error.path()).trim_end_matches('.'), error.inner()))
}

fn bridge<S: BridgeSpec + DeserializeOwned>(document: &Value) -> Result<Placed<S>> {
    let spec = spec::<S>(document)?;
    spec.validate()?;
    Ok(Placed { spec, namespace: document["metadata"]["namespace"].as_str().map(String::from) })
}

fn files(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| {
        file.extension().is_some_and(|extension| ["yaml", "yml", "json"].map(Some).contains(&extension.to_str()))
    });
    files.sort();
    Ok(files)
}
