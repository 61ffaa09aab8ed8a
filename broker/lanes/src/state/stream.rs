//! The state of one stream, and the turn in which commands become facts.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use keylane_model::{
    Code, Duration, Key, Name, Offset, Position, Problem, Seq, StreamId, SubscriptionId, Time, limits,
};
use serde::{Deserialize, Serialize};

use super::{
    Checkpoints, Dying, Log, Subscription, erasures::Erasures, outbox::Exchange, requests::Requests,
    timers::RecentTimers,
};
use crate::journal::{
    Applied, Broken, Entry, Event, Fact, Json, LeftOut, LetterRef, OperationRecord, Origin, Run, StreamConfig, TimerId,
};

/// An entry closes at this size. A larger one takes disproportionately long to commit.
const ENTRY_BYTES: usize = 256 * limits::KIB;
/// Steps bring bytes where acks bring none, so an entry needs more room to settle as many messages.
const STEPS_ENTRY_BYTES: usize = 2 * ENTRY_BYTES;
/// Leaves room for the largest command, a parcel with two facts for each message, and for the receives after it.
const ENTRY_FACTS: usize = Position::INDEXES - 2 * crate::PARCEL_MESSAGES - 2 * limits::REQUEST_ITEMS;

/// A crash adds at most this to a lease, beyond the time for which the stream was away.
const LONGEST_SILENCE: Duration = Duration::from_secs(5);

/// A change to what outlives the log. Replay yields the same ones again.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Scheduled(Origin),
    Unscheduled {
        origin: Origin,
        key: Key,
    },
    /// A named timer gives up the message that it `was` for, and `now` stands for another or for none.
    Timer {
        id: TimerId,
        was: Option<(Origin, Key)>,
        now: Option<Origin>,
    },
    DeadLettered(SubscriptionId, Box<Dying>),
    LettersRemoved(SubscriptionId, Vec<LetterRef>),
    Operation(SubscriptionId, Box<OperationRecord>),
}

impl Effect {
    /// The message that it schedules.
    pub fn scheduled(&self) -> Option<Origin> {
        match self {
            Self::Scheduled(origin) => Some(*origin),
            Self::Timer { now, .. } => *now,
            _ => None,
        }
    }
}

/// Where and when a fact applies.
pub(super) struct Context<'a> {
    pub position: Position,
    pub now: Time,
    pub log_start: Position,
    pub history_room: usize,
    pub effects: &'a mut Vec<Effect>,
}

impl Context<'_> {
    /// For one of several changes that a fact makes.
    pub fn again(&mut self) -> Context<'_> {
        Context { effects: self.effects, ..*self }
    }
}

#[derive(Default)]
pub(super) struct Turn {
    facts: Vec<Fact>,
    about: Vec<(Position, Key)>,
    bytes: usize,
    has_steps: bool,
    first_offset: u64,
    random: u64,
    pub left_out: LeftOut,
    /// Its idempotency keys, which the index does not know yet.
    used: HashMap<u128, (Origin, Option<Offset>)>,
}

/// Store it through [`Stream::snapshot`]: its serialized form is only a part of that.
#[derive(Serialize, Deserialize)]
pub struct Stream {
    pub(super) id: StreamId,
    /// The last entry that was finished or replayed, and its time.
    seq: Seq,
    written_at: Time,
    pub(super) now: Time,
    closed: bool,
    receipt_key: Option<[u8; 32]>,
    /// The last fence or operation number given out.
    pub(super) counter: u64,
    pub(super) config: Option<Json<StreamConfig>>,
    pub(super) log: Log,
    pub(super) scheduled: u64,
    pub(super) requests: Requests,
    pub(super) subscriptions: BTreeMap<SubscriptionId, Subscription>,
    /// So that a stale copy of the settings cannot bring one back.
    pub(super) unsubscribed: BTreeSet<SubscriptionId>,
    runs: Vec<Run>,
    indexed_through: Seq,
    /// A snapshot keeps these four apart.
    #[serde(skip)]
    pub(super) bundles_after: Option<Seq>,
    #[serde(skip)]
    pub(super) erasures: Erasures,
    #[serde(skip)]
    pub(super) exchange: Exchange,
    #[serde(skip)]
    pub(super) checkpoints: Checkpoints,
    #[serde(skip)]
    pub(super) timers: RecentTimers,
    #[serde(skip)]
    pub(super) turn: Turn,
    #[serde(skip)]
    pub(super) effects: Vec<Effect>,
    /// What each subscription may spend on whole histories. It is no part of the state, since the journal has them.
    #[serde(skip)]
    history_room: Option<usize>,
}

impl Stream {
    pub fn new(id: StreamId) -> Self {
        Self {
            id,
            seq: 0,
            written_at: Time::default(),
            now: Time::default(),
            closed: false,
            receipt_key: None,
            counter: 0,
            config: None,
            log: Log::default(),
            scheduled: 0,
            requests: Requests::default(),
            subscriptions: BTreeMap::new(),
            unsubscribed: BTreeSet::new(),
            runs: Vec::new(),
            indexed_through: 0,
            bundles_after: None,
            erasures: Erasures::default(),
            exchange: Exchange::default(),
            checkpoints: Checkpoints::new(),
            timers: RecentTimers::default(),
            turn: Turn::default(),
            effects: Vec::new(),
            history_room: None,
        }
    }

    /// Starts a turn. Time stands still within it, and never goes backwards between turns.
    pub fn begin(&mut self, now: Time, seed: u64) {
        self.now = self.now.max(now);
        self.turn = Turn { first_offset: self.log.next_offset(), random: seed, ..Turn::default() };
        self.requests.forget_before(self.now);
        self.erasures.recent.forget_before(self.now);
        for subscription in self.subscriptions.values_mut() {
            subscription.wake(self.now);
            subscription.leases.forget_revoked(self.now);
            subscription.recent_operations.forget_before(self.now);
            subscription.stepped.forget_before(self.now);
        }
    }

    /// Whether this turn should take no further command.
    pub fn is_full(&self) -> bool {
        let most_bytes = if self.turn.has_steps { STEPS_ENTRY_BYTES } else { ENTRY_BYTES };
        self.turn.bytes >= most_bytes || self.turn.facts.len() >= ENTRY_FACTS
    }

    /// The facts of this turn so far.
    pub fn decided(&self) -> &[Fact] {
        &self.turn.facts
    }

    /// Ends a turn. If it decided anything, the state is now ahead of the journal until the entry is durable.
    pub fn finish(&mut self, writer: u64) -> Option<Entry> {
        let Turn { facts, about, first_offset, .. } = std::mem::take(&mut self.turn);
        if facts.is_empty() {
            return None;
        }
        (self.seq, self.written_at) = (self.seq + 1, self.now);
        Some(Entry { seq: self.seq, writer, at: self.now, first_offset, facts, about })
    }

    pub fn replay(&mut self, entry: &Entry) -> Result<(), Broken> {
        if entry.seq != self.seq + 1 || entry.first_offset != self.log.next_offset() {
            return Err(Broken("it does not follow the entry before it"));
        }
        self.begin(entry.at, 0);
        // A snapshot's clock can be ahead of the next entry's, if another owner wrote that.
        self.now = entry.at;
        entry.positioned_facts().try_for_each(|(position, fact)| self.apply(position, fact))?;
        (self.seq, self.written_at) = (entry.seq, entry.at);
        Ok(())
    }

    /// A new owner's first entry, which fences the old one. Replay it once it is durable.
    pub fn takeover(&self, now: Time, writer: u64, receipt_key: [u8; 32]) -> Entry {
        let at = now.max(self.now);
        let facts = vec![Fact::Takeover { receipt_key }, Fact::Stalled(at.since(self.written_at))];
        Entry { seq: self.seq + 1, writer, at, first_offset: self.log.next_offset(), facts, about: Vec::new() }
    }

    /// Gives live leases back the time for which consumers could not reach this stream. Even with none to give,
    /// it records that the stream was served until now, so that the next owner gives back no more than is due.
    pub fn stalled(&mut self, lost: Duration) {
        if self.has_leases() {
            self.emit(Fact::Stalled(lost));
        }
    }

    /// When a quiet stream should record that with [`Self::stalled`].
    pub fn next_sign_of_life(&self) -> Option<Time> {
        self.has_leases().then(|| self.written_at + LONGEST_SILENCE)
    }

    fn has_leases(&self) -> bool {
        self.subscriptions.values().any(|subscription| !subscription.leases.is_empty())
    }

    pub fn indexed(&mut self, through: Seq, added: Vec<Run>, removed: Vec<Run>) {
        self.emit(Fact::Indexed { through: through.max(self.indexed_through), added, removed });
    }

    pub fn start_bundling(&mut self) {
        self.emit(Fact::Bundling);
    }

    /// The entry that has [`Fact::Bundling`].
    pub fn bundles_after(&self) -> Option<Seq> {
        self.bundles_after
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    pub fn seq(&self) -> Seq {
        self.seq
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }

    pub fn receipt_key(&self) -> Option<[u8; 32]> {
        self.receipt_key
    }

    pub fn log(&self) -> &Log {
        &self.log
    }

    pub fn config(&self) -> Option<&StreamConfig> {
        self.config.as_ref().map(|config| &config.0)
    }

    /// How many messages wait for their time.
    pub fn scheduled(&self) -> u64 {
        self.scheduled
    }

    pub fn id(&self) -> StreamId {
        self.id
    }

    pub(crate) fn requests(&self) -> &Requests {
        &self.requests
    }

    #[cfg(test)]
    pub(crate) fn counter(&self) -> u64 {
        self.counter
    }

    pub(crate) fn was_unsubscribed(&self, id: SubscriptionId) -> bool {
        self.unsubscribed.contains(&id)
    }

    pub(crate) fn find(&self, id: SubscriptionId) -> Option<&Subscription> {
        self.subscriptions.get(&id)
    }

    /// For a subscription that the command has found already.
    pub(crate) fn known(&self, id: SubscriptionId) -> &Subscription {
        &self.subscriptions[&id]
    }

    /// The index runs, oldest first within each family, and the entry through which they cover the journal.
    pub fn index(&self) -> (&[Run], Seq) {
        (&self.runs, self.indexed_through)
    }

    pub fn subscriptions(&self) -> impl Iterator<Item = &Subscription> {
        self.subscriptions.values()
    }

    pub fn subscription(&self, id: SubscriptionId) -> Result<&Subscription, Problem> {
        self.subscriptions.get(&id).ok_or_else(|| Code::NotFound.because("The subscription has been deleted."))
    }

    /// Roughly the memory in use, by the project that it is used for. A project may come more than once.
    pub fn footprints(&self) -> impl Iterator<Item = (&Name, usize)> {
        let own = self.requests.footprint()
            + self.timers.footprint()
            + self.erasures.footprint()
            + self.exchange.arrivals_footprint()
            + self.checkpoints_footprint();
        let subscriptions = self.subscriptions().map(|found| (&found.config().project, found.footprint()));
        let outboxes = self.outboxes().values().map(|outbox| (&outbox.project, outbox.footprint()));
        self.config().map(|config| (&config.project, own)).into_iter().chain(subscriptions).chain(outboxes)
    }

    pub fn footprint(&self) -> usize {
        self.footprints().map(|(_, bytes)| bytes).sum()
    }

    /// Past this many bytes in one subscription, the histories of failing messages are abridged as they grow.
    pub fn keep_histories_within(&mut self, bytes: usize) {
        self.history_room = Some(bytes);
    }

    /// Where the next fact goes.
    pub fn next_position(&self) -> Position {
        Position::new(self.seq + 1, self.turn.facts.len())
    }

    /// The next fence or operation number: above all before it, and no lower than the time in microseconds.
    pub(crate) fn next_number(&self) -> u64 {
        (self.counter + 1).max(self.now.as_millis() * 1000)
    }

    /// The hash of a counter that starts at the seed of the turn.
    pub(crate) fn random(&mut self) -> u64 {
        self.turn.random = self.turn.random.wrapping_add(1);
        xxhash_rust::xxh3::xxh3_64(&self.turn.random.to_le_bytes())
    }

    /// The message that has used an idempotency key in this turn.
    pub(crate) fn used(&self, idempotency: u128) -> Option<(Origin, Option<Offset>)> {
        self.turn.used.get(&idempotency).copied()
    }

    /// The only way in which a command changes the state.
    pub(crate) fn emit(&mut self, fact: Fact) {
        if let Err(broken) = self.apply(self.next_position(), &fact) {
            panic!("a decided fact does not apply: {broken}");
        }
        if let Fact::Message(record) = &fact
            && let Some(hash) = record.idempotency
        {
            self.turn.used.insert(hash, (record.origin(self.next_position()), record.log_offset()));
        }
        self.turn.has_steps |= matches!(fact, Fact::In(_, Event::Stepped { .. }));
        self.turn.bytes += fact.weight();
        self.turn.facts.push(fact);
    }

    /// Says whose key the text of the next fact belongs to, so that an erasure finds it. See [`Entry::about`].
    pub(crate) fn attribute(&mut self, position: Position, key: Key) {
        self.turn.bytes += size_of::<Position>() + key.as_str().len();
        self.turn.about.push((position, key));
    }

    pub(crate) fn emit_in(&mut self, subscription: SubscriptionId, event: Event) {
        self.emit(Fact::In(subscription, event));
    }

    pub(super) fn in_subscription(
        &mut self,
        id: SubscriptionId,
        position: Position,
    ) -> Result<(&mut Subscription, Context<'_>), Broken> {
        let (log_start, history_room) = (self.log.start(), self.history_room.unwrap_or(usize::MAX));
        let context = Context { position, now: self.now, log_start, history_room, effects: &mut self.effects };
        Ok((self.subscriptions.get_mut(&id).ok_or(Broken("no such subscription"))?, context))
    }

    fn apply(&mut self, position: Position, fact: &Fact) -> Applied {
        match fact {
            Fact::Message(record) => return self.on_message(position, record),
            Fact::In(id, event) => {
                self.counter = self.counter.max(event.last_number());
                let (subscription, context) = self.in_subscription(*id, position)?;
                return subscription.apply(event, context);
            }
            Fact::Takeover { receipt_key } => drop(self.receipt_key.get_or_insert(*receipt_key)),
            Fact::Closed => self.closed = true,
            Fact::Stalled(lost) => self.subscriptions.values_mut().for_each(|found| found.leases.postpone(*lost)),
            Fact::Configured(config) => {
                self.config = Some((**config).clone());
                self.log.close_window();
            }
            Fact::Subscribed { subscription, config, not_before } => {
                let mut added = Subscription::new(*subscription, (**config).clone(), position, *not_before);
                added.wake(self.now);
                added.follow_settings(position);
                self.subscriptions.insert(*subscription, added);
            }
            Fact::Unsubscribed(id) => {
                self.subscriptions.remove(id);
                self.unsubscribed.insert(*id);
            }
            Fact::Answered { request, fingerprint, reply } => {
                self.requests.remember(*request, *fingerprint, reply, self.now)
            }
            Fact::Cancelled { origin, key } => return self.on_unscheduled(*origin, key),
            Fact::Trimmed { windows } => self.on_trimmed(*windows as usize),
            Fact::Indexed { through, added, removed } => {
                self.indexed_through = *through;
                self.runs.retain(|run| !removed.contains(run));
                self.runs.extend(added);
                self.runs.sort_by_key(|run| run.through);
                self.forget_erasures();
            }
            Fact::Filtered(left_out) => self.turn.left_out.clone_from(left_out),
            Fact::Disarmed { key, timers } => return self.on_disarmed(position, key, timers),
            Fact::Rang(timers) => timers.iter().for_each(|id| self.on_timer_changed(position, *id, None, None)),
            Fact::Posted(posted) => return self.on_posted(position, posted),
            Fact::Forwarded(forwarded) => return self.exchange.on_forwarded(forwarded),
            Fact::Dropped(route) => drop(self.exchange.outboxes.remove(route)),
            Fact::Arrived(from, arrival) => drop(self.exchange.arrivals.insert(*from, (**arrival).clone())),
            Fact::Caused(caused) => {
                self.erasures.sources.extend(Some(caused.source.stream).filter(|it| *it != self.id))
            }
            Fact::Checkpointed { name, json } => self.on_checkpointed(name, json.as_ref()),
            Fact::Erased(erased) => return self.on_erased(position, erased),
            Fact::Erasing(steps) => {
                return steps.iter().try_for_each(|(number, progress)| self.on_erasing(position, *number, progress));
            }
            Fact::Gone { .. } => return Err(Broken("it has been scrubbed, and no snapshot after it can be read")),
            Fact::Bundling => drop(self.bundles_after.get_or_insert(position.seq())),
        }
        Ok(())
    }
}

impl Event {
    /// The highest fence or operation number that it gives out.
    fn last_number(&self) -> u64 {
        match self {
            Self::Leased { first_fence, .. } | Self::LeasedBatches { first_fence, .. } => {
                first_fence + self.leased().saturating_sub(1)
            }
            Self::Recorded { operation, .. } | Self::Queued { operation: Some(operation), .. } => {
                operation.stamp.number
            }
            _ => 0,
        }
    }
}
