//! Why a subscription has its backlog, and how it has moved lately.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Cursor, PageLimit, SubscriptionStats};
use crate::{Key, Time};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Diagnosis {
    /// That of the first finding, or `ok`.
    pub health: Health,
    /// One sentence: the first finding, or that all is well.
    pub summary: String,
    /// Worst first.
    pub findings: Vec<Finding>,
    pub stats: SubscriptionStats,
    /// The minutes of the last hour in which something happened, oldest first.
    pub minutes: Vec<Minute>,
    /// When the stream's owner began to count. Earlier minutes are unknown.
    pub counted_since: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Trouble,
    Notice,
    Ok,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Finding {
    pub cause: Cause,
    pub health: Health,
    pub summary: String,
    /// A lane to look at.
    pub key: Option<Key>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Retained,
    Paused,
    NoConsumer,
    HeldLanes,
    InFlightLimit,
    GroupLimit,
    RateLimit,
    LongLease,
    RetryingLanes,
    PausedLanes,
    HotKey,
    CatchingUp,
    OldMessage,
    DeadLetters,
    /// One that this release does not know.
    #[serde(other)]
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Minute {
    /// Its start.
    pub at: Time,
    /// Messages that joined the stream's log, and passed the subscription's filter.
    pub published: u64,
    pub acked: u64,
    /// Attempts that were nacked or ran out.
    pub failed: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct BacklogQuery {
    pub key: Key,
    #[serde(default)]
    pub limit: PageLimit,
    pub cursor: Option<Cursor>,
}
