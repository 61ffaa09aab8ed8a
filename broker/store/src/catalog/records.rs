//! The documents of the catalog, and those through which brokers, workers and the operator see each other.

use std::collections::BTreeMap;

use keylane_model::{
    AddedSettings, AddedStreamSettings, ApiKeyId, Label, Name, OperationId, Orders, Position, Scopes, SecretHash, Seq,
    StreamId, StreamSettings, SubscriptionId, SubscriptionSettings, Time,
    wire::{Resource, StatsDetails, StreamStats},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use super::{
    GroupGrantRecord, PublishBucket, QuotaRecord, ServiceAccountRecord, SignInRecord, TokenIssuer, WorkerRecord,
    added::{ADDED, AddedRecord},
    identity::{DatabaseRecord, NamespaceRecord},
    level::{self, LevelRecord},
};
use crate::{Collection, FORMAT};

pub trait Record: Clone + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static {
    const COLLECTION: Collection;

    fn from_body(body: &Value) -> Result<Self, String> {
        Self::deserialize(body).map_err(|error| error.to_string())
    }

    fn to_body(&self) -> Map<String, Value> {
        let Ok(Value::Object(mut body)) = serde_json::to_value(self) else { unreachable!("records are plain structs") };
        body.remove(ADDED);
        body.insert("format".into(), FORMAT.into());
        body
    }
}

macro_rules! records {
    ($($record:ident in $collection:ident),* $(,)?) => {
        $(impl Record for $record {
            const COLLECTION: Collection = Collection::$collection;
        })*
    };
}

records! {
    ProjectRecord in Projects,
    ApiKeyRecord in ApiKeys,
    ServiceAccountRecord in ServiceAccounts,
    TokenIssuer in Issuers,
    GroupGrantRecord in GroupGrants,
    SignInRecord in SignIns,
    StreamRecord in Streams,
    SubscriptionRecord in Subscriptions,
    Identity in Identities,
    Tombstone in Tombstones,
    BrokerRecord in Brokers,
    Report in Reports,
    Mark in Marks,
    StateMark in Marks,
    Floors in Floors,
    PeerSecret in Cluster,
    LevelRecord in Cluster,
    WorkerRecord in Cluster,
    AddedRecord in Cluster,
    DatabaseRecord in Cluster,
    NamespaceRecord in Cluster,
    QuotaRecord in Cluster,
    PublishBucket in Cluster,
}

/// The id of a stream's or a subscription's document.
pub fn path(project: &Name, name: &Name) -> String {
    format!("{project}/{name}")
}

/// Its id is its name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProjectRecord {
    pub name: Name,
    /// Whether it is a namespace. If not, it was made through the API.
    pub kubernetes: bool,
    pub created_at: Time,
    /// Set first and the document removed last, so that a deletion that was cut short can be finished.
    pub deleting: bool,
}

/// Its id is the key's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApiKeyRecord {
    pub id: ApiKeyId,
    pub project: Name,
    pub name: Label,
    pub secret_sha256: SecretHash,
    pub scopes: Scopes,
    pub created_at: Time,
    pub expires_at: Option<Time>,
    pub managed_by: Option<Resource>,
}

/// Its id is its [`path`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StreamRecord {
    pub project: Name,
    pub name: Name,
    pub incarnation: StreamId,
    /// Rises with every change. An owner applies only a higher one, so neither a stale copy nor an edit by hand
    /// takes effect.
    pub version: u64,
    pub settings: StreamSettings,
    /// From a document of their own. The catalog joins the two as it reads.
    #[serde(default, skip_serializing_if = "AddedStreamSettings::is_empty")]
    pub added: AddedStreamSettings,
    pub managed_by: Option<Resource>,
    pub retained: bool,
    /// It was made for the subscription of the same name, and may go with that. A release that drops this keeps it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub made_for_reader: bool,
}

impl StreamRecord {
    pub fn may_be_read_by(&self, project: &Name) -> bool {
        self.project == *project || self.settings.allowed_projects.contains(project)
    }
}

/// Its id is its [`path`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SubscriptionRecord {
    pub project: Name,
    pub name: Name,
    pub incarnation: SubscriptionId,
    pub stream: StreamId,
    /// As for [`StreamRecord::version`].
    pub version: u64,
    pub settings: SubscriptionSettings,
    /// As for [`StreamRecord::added`].
    #[serde(default, skip_serializing_if = "AddedSettings::is_empty")]
    pub added: AddedSettings,
    /// Only an operator writes them, and one that does not know them rightly drops them.
    #[serde(default, skip_serializing_if = "Orders::is_empty")]
    pub orders: Orders,
    pub managed_by: Option<Resource>,
    pub retained: bool,
    /// It was asked for before its stream existed, so `start: latest` means the stream's first message.
    pub predates_stream: bool,
}

/// Ties a name to its data. It lives apart from the settings, so that losing those orphans nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub stream: StreamId,
    pub subscription: Option<SubscriptionId>,
    /// The latest version of the settings.
    pub version: u64,
    pub created_at: Time,
    /// When a subscription's settings were last written, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changed_at: Option<Time>,
    /// A stream was made for a subscription that has yet to be stored, and which must not miss what comes first.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_reader: bool,
}

impl Identity {
    pub(super) fn of_stream(path: &str) -> String {
        format!("stream/{path}")
    }

    pub(super) fn of_subscription(path: &str) -> String {
        format!("subscription/{path}")
    }
}

/// The only thing that makes the worker purge a stream, or one of its subscriptions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tombstone {
    pub stream: StreamId,
    pub subscription: Option<SubscriptionId>,
    pub at: Time,
    /// The id of the deleted document.
    #[serde(default)]
    pub path: String,
}

impl Tombstone {
    pub fn id_of(stream: StreamId, subscription: Option<SubscriptionId>) -> String {
        subscription.map_or_else(|| stream.to_string(), |subscription| format!("{stream}/{subscription}"))
    }

    pub fn id(&self) -> String {
        Self::id_of(self.stream, self.subscription)
    }
}

/// A broker's heartbeat. Its id is the address, so a restarted broker takes its predecessor's place at once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BrokerRecord {
    pub address: String,
    /// Differs for every process.
    pub instance: String,
    /// By the store's clock.
    pub expires_at: Time,
    /// It owns nothing before this time, so that brokers which start together take their streams together.
    #[serde(default)]
    pub owns_from: Time,
    /// The highest [format level](super::LEVEL) that it can read.
    #[serde(default = "level::unstated")]
    pub reads: u32,
}

impl BrokerRecord {
    /// Whether it owns its share of the streams at this time.
    pub fn serves_at(&self, now: Time) -> bool {
        (self.owns_from..self.expires_at).contains(&now)
    }
}

/// What a stream's owner has in force, and its counts. Its id is the stream's incarnation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub stream: StreamId,
    /// The owner's takeover entry. A report never replaces one with a higher epoch.
    pub epoch: Seq,
    /// The owner's [`BrokerRecord::instance`].
    pub broker: String,
    /// The [`StreamRecord::version`] in force.
    pub version: u64,
    pub stats: StreamStats,
    /// The bytes of the scheduled messages, which `stats.bytes` leaves out.
    #[serde(default)]
    pub scheduled_bytes: u64,
    /// Those of its own project's dead letters, which are copies.
    #[serde(default)]
    pub dead_letter_bytes: u64,
    /// The bytes of state and of waiting follow-ups, by the project of their subscription.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub held: BTreeMap<Name, u64>,
    pub subscriptions: Vec<SubscriptionReport>,
    /// Why the stream cannot be served, if it cannot. The counts are then the last that were known.
    pub fault: Option<String>,
}

impl Report {
    /// What counts against the quota `stored_bytes` of a project, which is the stream's own if `is_local`.
    pub fn stored_bytes(&self, project: &Name, is_local: bool) -> u64 {
        let messages = if is_local { self.stats.bytes + self.scheduled_bytes + self.dead_letter_bytes } else { 0 };
        messages + self.held.get(project).copied().unwrap_or(0)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SubscriptionReport {
    pub incarnation: SubscriptionId,
    /// The [`SubscriptionRecord::version`] in force.
    pub version: u64,
    pub stats: StatsDetails,
    /// Of the redrive that its orders ask for now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub redrive: Option<RedriveReport>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RedriveReport {
    pub nonce: Label,
    pub operation: OperationId,
    pub has_ended: bool,
    pub was_cancelled: bool,
    /// Once it has ended, and for as long as the operation's record is kept.
    pub count: Option<u64>,
}

/// How far dead letters, scheduled messages and operations reflect the journal. Its id is the stream's incarnation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub derived_through: Seq,
    /// The takeover entry of the last owner that wrote this. An earlier owner writes it no more.
    #[serde(default)]
    pub epoch: Seq,
}

/// Which runs hold a stream's state. A run counts only once it is named here.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StateMark {
    /// The takeover entry of the last owner that wrote this. An earlier owner writes it no more.
    pub epoch: Seq,
    /// Goes into the hash that gives a key its page, so that nobody can pick keys that share one.
    pub salt: String,
    /// Oldest first.
    pub runs: BTreeMap<SubscriptionId, Vec<StateRun>>,
}

impl StateMark {
    pub fn id_of(stream: StreamId) -> String {
        format!("{stream}/state")
    }

    pub fn runs_of(&self, subscription: SubscriptionId) -> &[StateRun] {
        self.runs.get(&subscription).map_or(&[], Vec::as_slice)
    }
}

/// Pages of keys' state, which never change.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StateRun {
    /// The takeover entry of the owner that wrote it, and that owner's number for it.
    pub id: (Seq, u64),
    pub pages: u64,
    pub rows: u64,
    /// Roughly the size of its pages.
    pub bytes: u64,
    /// What it adds to the keys and values of the runs before it.
    pub growth: i64,
    /// It has nothing that was cleared before this position.
    pub judged: Position,
    /// All that it has was written before this position.
    pub before: Position,
    /// The earliest write of a state in it.
    pub oldest: Option<Time>,
    pub written_at: Time,
}

/// What a stream's owner has let go. Both only rise. Its id is the stream's incarnation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Floors {
    pub stream: StreamId,
    /// Entries, chunks, snapshots and postings from before this entry may be removed.
    pub journal: Seq,
    /// Idempotency keys from before this entry may be removed.
    pub idempotency_keys: Seq,
}

/// What brokers show each other when they forward a call. Whoever can read it can already write the journal.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct PeerSecret {
    pub secret: String,
}

impl PeerSecret {
    pub const ID: &str = "peer_secret";
}
