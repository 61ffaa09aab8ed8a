//! Facts: what an owner decided. Each says all that applying it needs, so replay decides nothing.

use std::sync::Arc;

use bytes::Bytes;
use keylane_model::{
    AddedSettings, AddedStreamSettings, Duration, Filter, Key, KeySelector, Label, Name, Offset, Orders, Position, Seq,
    StreamSettings, SubscriptionId, SubscriptionSettings, Time,
    wire::{Changes, CheckpointName, DeadLetterSelector, Outcome, Target},
};
use serde::{Deserialize, Serialize};

use super::{
    Accepted, AckedBatch, Arrival, Attempt, Caused, Erased, Fence, Forwarded, Item, Json, LeftOut, Origin, Pending,
    Posted, Progress, Record, Route, Stamp, TimerId,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fact {
    Message(Record),
    In(SubscriptionId, Event),
    /// A new owner. The first one's key signs receipts for good.
    Takeover {
        receipt_key: [u8; 32],
    },
    /// The stream was deleted. Nothing follows.
    Closed,
    /// Consumers could not settle for this long, so live leases get the time back.
    Stalled(Duration),
    Configured(Box<Json<StreamConfig>>),
    Subscribed {
        subscription: SubscriptionId,
        config: Box<Json<SubscriptionConfig>>,
        not_before: Time,
    },
    Unsubscribed(SubscriptionId),
    /// The reply to a publish that had a `request_id`.
    Answered {
        request: u128,
        fingerprint: u64,
        reply: Box<[Accepted]>,
    },
    Cancelled {
        origin: Origin,
        key: Key,
    },
    /// Retention dropped the log's oldest windows.
    Trimmed {
        windows: u32,
    },
    /// Index runs were written, merged or dropped. Together they now cover the journal through `through`.
    Indexed {
        through: Seq,
        added: Vec<Run>,
        removed: Vec<Run>,
    },
    /// Which subscriptions do not take the messages that join the log next, in this entry.
    Filtered(Box<LeftOut>),
    /// These timers of a key were cancelled or replaced.
    Disarmed {
        key: Key,
        timers: Vec<(TimerId, Pending)>,
    },
    /// These timers have just fired, and do not repeat.
    Rang(Vec<TimerId>),
    Posted(Box<Posted>),
    Forwarded(Box<Forwarded>),
    /// All that waited on this route was discarded.
    Dropped(Route),
    /// This subscription's follow-ups were stored just before.
    Arrived(SubscriptionId, Box<Arrival>),
    Caused(Box<Caused>),
    /// A checkpoint was moved, or deleted.
    Checkpointed {
        name: CheckpointName,
        json: Option<Arc<str>>,
    },
    Erased(Box<Erased>),
    /// The erasures with these numbers have got further.
    Erasing(Vec<(u64, Progress)>),
    /// What a scrub leaves of a fact. It has an offset if that was a message of the log.
    Gone {
        offset: Option<Offset>,
    },
    /// From here on, dead letters and scheduled messages may be stored in bundles, which earlier releases overlook.
    Bundling,
}

/// A fact about one subscription.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// The lanes with these heads were leased, with fences that count up from `first_fence`.
    Leased {
        heads: Vec<Position>,
        first_fence: Fence,
        deadline: Time,
        consumer: Option<Label>,
        request: Option<Label>,
    },
    Extended {
        fences: Vec<Fence>,
        deadline: Time,
    },
    Ended {
        outcome: Outcome,
        error: Option<Arc<str>>,
        leases: Vec<Ending>,
    },
    /// The lanes with these heads lost what they held from before the log's start.
    Expired {
        heads: Vec<Position>,
    },
    Reconfigured(Box<Json<SubscriptionConfig>>),
    Paused {
        keys: KeySelector,
        stamp: Stamp,
    },
    Resumed {
        keys: KeySelector,
    },
    /// Each lane with its head, if it has one.
    Unblocked {
        lanes: Vec<(Key, Option<Position>)>,
        stamp: Stamp,
        by_job: bool,
    },
    Skipped {
        key: Key,
        position: Position,
        stamp: Stamp,
    },
    /// An operation that took effect at once.
    Recorded {
        operation: Box<Operation>,
        count: u64,
    },
    /// A job joined the queue. The first load of a new subscription is one without an operation.
    Queued {
        operation: Option<Box<Operation>>,
        task: Box<Task>,
    },
    /// The running seek knows where it starts.
    Located {
        from: Position,
        keys: KeySelector,
        skip_earlier: bool,
        stamp: Option<Stamp>,
    },
    /// The running seek made the lanes with these heads ready for its refill.
    Swept {
        heads: Vec<Position>,
        next: Option<Position>,
    },
    /// The running seek has refilled lanes with everything before `next`.
    Refilled {
        items: Vec<(Key, Item)>,
        next: Position,
    },
    LettersRemoved {
        letters: Vec<LetterRef>,
        stamp: Option<Stamp>,
    },
    /// No dead letter with this signature is older than this.
    LettersAged {
        signature: u64,
        oldest_at: Time,
    },
    /// The running job ended.
    Finished,
    /// Like `Leased`, for this many messages from each head. Every message takes a number after `first_fence`.
    LeasedBatches {
        lanes: Vec<(Position, u8)>,
        first_fence: Fence,
        deadline: Time,
        consumer: Option<Label>,
        request: Option<Label>,
    },
    AckedBatches(Vec<AckedBatch>),
    /// The seek that is located next replays only what passes this filter.
    Narrowed(Box<Json<Filter>>),
    /// The running seek took these out of their lanes, because they do not pass its filter. They are sorted.
    Unmatched {
        messages: Vec<(Key, Position)>,
    },
    /// This lease can no longer be extended.
    Interrupted(Fence),
    /// The job of this operation ended where it stood.
    Abandoned {
        number: u64,
        actor: Arc<str>,
    },
    /// From here on its messages stay in the log alone, and are only counted.
    FellBehind,
    /// Of the messages that it lacked before `next`, these joined their lanes, and the running seek skipped the others.
    CaughtUp {
        items: Vec<(Key, Item)>,
        skipped: u64,
        next: Position,
    },
    /// A step was taken for the leased message with this number. Its ack follows in the same entry.
    Stepped {
        number: u64,
        /// `Some(None)` clears it.
        state: Option<Option<Bytes>>,
    },
    /// The rows have every state that was last written before this position.
    StateFiled(Position),
    /// The seek with this number clears state when it starts.
    Rebuilds(u64),
    /// These keys have no state, and their running leases can take no step.
    StateCleared(KeySelector),
    /// The rows have lost all that was cleared before this position.
    StateSwept(Position),
    /// The pause of these keys, which came just before, lifts itself then.
    PauseEnds {
        keys: KeySelector,
        at: Time,
    },
    /// A group, or with `None` the whole subscription, gets no lease until then, or waits no more.
    Waits {
        group: Option<Box<str>>,
        until: Option<(Time, Plea)>,
    },
    /// These messages, which were loaded just before, have a `ttl` that passes then.
    Perishable(Vec<(Key, Position, Time)>),
    /// The lanes with these heads lost these messages, unhandled.
    LetGo {
        why: Stale,
        lanes: Vec<(Position, Vec<Position>)>,
    },
    /// This many of the messages that it lacks were erased.
    PassedOver(u64),
    /// The copy that has just joined the lane with this head takes the head's place.
    Replaced {
        head: Position,
    },
    /// An operation's record, with an erased key taken out.
    Redacted(Box<OperationRecord>),
    /// Each message of the leases from this one on is settled and timed by itself.
    Itemized(Fence),
    /// The leased messages with these numbers are held until then, which may be sooner than before.
    HeldUntil(Vec<(u64, Time)>),
    /// These messages were acked, and none before them. One whose lease is over has been waiting in its lane since.
    AckedAlone(Vec<Ending>),
}

/// Why a subscription lets a message go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stale {
    Superseded,
    Lapsed,
    /// These two become dead letters.
    PastTtl,
    PastRetention,
}

impl Stale {
    /// That of its group in the DLQ, if it goes there.
    pub fn signature(self) -> Option<&'static str> {
        match self {
            Self::Superseded | Self::Lapsed => None,
            Self::PastTtl => Some("(ttl passed)"),
            Self::PastRetention => Some("(retention passed)"),
        }
    }
}

/// The release that asked for a wait.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plea {
    pub key: Key,
    pub error: Option<Box<str>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StreamConfig {
    pub project: Name,
    pub name: Name,
    pub version: u64,
    pub settings: StreamSettings,
    /// A release that does not know them reads past them.
    #[serde(default, skip_serializing_if = "AddedStreamSettings::is_empty")]
    pub added: AddedStreamSettings,
    pub retained: bool,
}

impl StreamConfig {
    /// As [`SubscriptionConfig::rank`].
    pub fn rank(version: u64, added: &AddedStreamSettings) -> (u64, bool) {
        (version, !added.is_empty())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SubscriptionConfig {
    pub project: Name,
    pub name: Name,
    pub version: u64,
    pub settings: SubscriptionSettings,
    /// A release that does not know them reads past them.
    #[serde(default, skip_serializing_if = "AddedSettings::is_empty")]
    pub added: AddedSettings,
    #[serde(default, skip_serializing_if = "Orders::is_empty")]
    pub orders: Orders,
    /// The nonces of the latest redrives that were ordered, each with its operation's number. The stream fills it in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub redriven: Vec<(Label, u64)>,
    pub retained: bool,
}

impl SubscriptionConfig {
    /// Orders settings. An owner that does not know the added ones has a version in force without them.
    pub fn rank(version: u64, added: &AddedSettings, orders: &Orders) -> (u64, bool) {
        (version, !added.is_empty() || !orders.is_empty())
    }

    /// A release that read past these settings would deliver or drop what it should not.
    pub(crate) fn judges_staleness(&self) -> bool {
        self.added.keeps_only_latest() || self.added.dead_letters_expired()
    }

    pub(crate) fn controls_flow(&self) -> bool {
        self.settings.filter.is_some() || self.settings.rate_limit.is_some() || self.settings.fairness.is_some()
    }
}

/// The end of one attempt. It repeats what the lease knew, so that a trace needs no other fact.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub position: Position,
    pub attempt: Attempt,
    pub next: Next,
}

/// What becomes of a message when its lease ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Next {
    Settled,
    RetryAt(Time),
    Held,
    DeadLetter {
        signature: Label,
    },
    /// A seek, a skip or expiry had already taken the message from the lease.
    Nothing,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operation {
    pub stamp: Stamp,
    /// The request, as JSON.
    pub request: String,
    pub request_id: Option<Label>,
}

/// An operation as its record keeps it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OperationRecord {
    pub operation: Operation,
    pub result: Option<Json<OperationResult>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OperationResult {
    #[serde(flatten)]
    pub changes: Changes,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cancelled_by: Option<Arc<str>>,
    /// An erasure has its count before it ends.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_running: bool,
}

/// Work that may touch millions of messages, and so runs in steps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Task {
    Seek { keys: KeySelector, target: Target, skip_earlier: bool },
    Redrive { selector: DeadLetterSelector, limit: Option<u64> },
    Discard { selector: DeadLetterSelector, limit: Option<u64> },
    Unblock { prefix: Key },
}

/// All that it takes to find a dead letter's rows.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LetterRef {
    /// In the log.
    pub position: Position,
    pub origin: Position,
    pub key: u64,
    pub signature: u64,
    pub dead_at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Family {
    Postings,
    IdempotencyKeys,
}

/// An immutable, sorted part of an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub family: Family,
    /// It covers the entries from `first` through `through`.
    pub first: Seq,
    pub through: Seq,
    /// Tells it from a run that another owner began for the same entries.
    pub token: u64,
    pub rows: u64,
    /// When its last entry was written.
    pub last_at: Time,
}

/// The hash under which keys and signatures are filed. It is part of the stored format.
pub fn text_hash(text: &str) -> u64 {
    xxhash_rust::xxh3::xxh3_64(text.as_bytes())
}
