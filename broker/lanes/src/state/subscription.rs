//! The state of one subscription, and which transition applies each of its facts.

use std::collections::{BTreeMap, VecDeque};

use keylane_model::{Filter, Key, KeySelector, Position, SubscriptionId, SubscriptionSettings, Time};
use serde::{Deserialize, Serialize};

use super::{
    DeadGroup, Effect, Job, KeyStates, itemized::Returns, operations::RecentOperations, stale::Staleness,
    stepped::Stepped, stream::Context, waits::Waits,
};
use crate::{
    journal::{Applied, Broken, Event, Item, Json, SubscriptionConfig},
    queue::{Buckets, Lag, Lane, LaneId, Lanes, Lease, Leases, Pauses, Status, Terms},
};

#[derive(Serialize, Deserialize)]
pub struct Subscription {
    pub(super) id: SubscriptionId,
    pub(super) config: Json<SubscriptionConfig>,
    /// No message before this position has ever been in its lanes.
    pub(super) first: Position,
    /// For a `start` in the future.
    pub(super) not_before: Time,
    pub(super) lanes: Lanes,
    pub(super) leases: Leases,
    pub(super) pauses: Pauses,
    /// For each redriven copy in a lane, the log message that it was made from.
    pub(super) copies: BTreeMap<Position, Position>,
    /// By the hash of their signature.
    pub(super) dead: BTreeMap<u64, DeadGroup>,
    pub(super) dead_letters: u64,
    pub(super) expired: u64,
    /// They run one at a time, so no two can claim the same message.
    pub(super) jobs: VecDeque<Job>,
    pub(super) recent_operations: RecentOperations,
    // A snapshot keeps those below apart.
    #[serde(skip)]
    pub(super) buckets: Buckets,
    #[serde(skip)]
    pub(super) filtered: u64,
    #[serde(skip)]
    pub(super) seek_filter: Option<Filter>,
    #[serde(skip)]
    pub(super) lag: Option<Lag>,
    #[serde(skip)]
    pub(super) states: KeyStates,
    #[serde(skip)]
    pub(super) stepped: Stepped,
    /// The pauses that lift themselves.
    #[serde(skip)]
    pub(super) pause_ends: Terms<KeySelector>,
    #[serde(skip)]
    pub(super) waits: Waits,
    #[serde(skip)]
    pub(super) staleness: Staleness,
    #[serde(skip)]
    pub(super) returns: Returns,
    /// When retention last dropped one of its messages, if that was since the snapshot.
    #[serde(skip)]
    pub(super) expired_at: Option<Time>,
}

impl Subscription {
    pub(super) fn new(id: SubscriptionId, config: Json<SubscriptionConfig>, first: Position, not_before: Time) -> Self {
        Self {
            id,
            config,
            first,
            not_before,
            lanes: Lanes::default(),
            leases: Leases::default(),
            pauses: Pauses::default(),
            copies: BTreeMap::new(),
            dead: BTreeMap::new(),
            dead_letters: 0,
            expired: 0,
            jobs: VecDeque::new(),
            recent_operations: RecentOperations::default(),
            buckets: Buckets::default(),
            filtered: 0,
            seek_filter: None,
            lag: None,
            states: KeyStates::default(),
            stepped: Stepped::default(),
            pause_ends: Terms::default(),
            waits: Waits::default(),
            staleness: Staleness::default(),
            returns: Returns::default(),
            expired_at: None,
        }
    }

    pub fn id(&self) -> SubscriptionId {
        self.id
    }

    pub fn config(&self) -> &SubscriptionConfig {
        &self.config.0
    }

    pub(crate) fn settings(&self) -> &SubscriptionSettings {
        &self.config.0.settings
    }

    /// The filter as it was when the running seek began, so that all of its steps agree.
    pub fn seek_filter(&self) -> Option<&Filter> {
        self.seek_filter.as_ref()
    }

    /// What it has yet to load, if it is behind.
    pub fn lag(&self) -> Option<&Lag> {
        self.lag.as_ref()
    }

    /// Its unsettled messages, loaded or not.
    pub fn backlog(&self) -> u64 {
        self.lanes.backlog() + self.lag.as_ref().map_or(0, Lag::count)
    }

    /// Whether a message that joins the log now would join its lanes, unless filtered.
    pub fn takes_messages(&self, now: Time) -> bool {
        self.lag.is_none() && self.not_before <= now
    }

    pub fn expired_at(&self) -> Option<Time> {
        self.expired_at
    }

    pub(super) fn footprint(&self) -> usize {
        const FIXED_BYTES: usize = 1000;
        const COPY_BYTES: usize = 32;
        const GROUP_BYTES: usize = 300;
        let queues =
            self.lanes.footprint() + self.staleness.footprint() + self.buckets.footprint() + self.leases.footprint();
        let operations = self.pauses.footprint() + self.waits.footprint() + self.recent_operations.footprint();
        let letters = self.copies.len() * COPY_BYTES + self.dead.len() * GROUP_BYTES + self.returns.footprint();
        let steps = self.states.footprint() + self.stepped.footprint();
        FIXED_BYTES + queues + operations + letters + steps + self.lag.as_ref().map_or(0, Lag::footprint)
    }

    /// `None` if it takes every message.
    pub fn filter(&self) -> Option<&Filter> {
        self.settings().filter.as_ref().filter(|filter| **filter != Filter::default())
    }

    pub(crate) fn lanes(&self) -> &Lanes {
        &self.lanes
    }

    pub(crate) fn leases(&self) -> &Leases {
        &self.leases
    }

    pub(crate) fn has_stepped(&self, number: u64) -> bool {
        self.stepped.has(number)
    }

    pub(crate) fn pauses(&self) -> &Pauses {
        &self.pauses
    }

    pub(crate) fn pause_ends(&self) -> &Terms<KeySelector> {
        &self.pause_ends
    }

    pub(crate) fn buckets(&self) -> &Buckets {
        &self.buckets
    }

    pub(crate) fn dead(&self) -> &BTreeMap<u64, DeadGroup> {
        &self.dead
    }

    pub(crate) fn jobs(&self) -> &VecDeque<Job> {
        &self.jobs
    }

    pub(crate) fn recent_operations(&self) -> &RecentOperations {
        &self.recent_operations
    }

    pub(crate) fn first(&self) -> Position {
        self.first
    }

    pub(crate) fn dead_letters(&self) -> u64 {
        self.dead_letters
    }

    pub(crate) fn expired(&self) -> u64 {
        self.expired
    }

    pub(crate) fn filtered(&self) -> u64 {
        self.filtered
    }

    #[cfg(test)]
    pub(crate) fn copies(&self) -> &BTreeMap<Position, Position> {
        &self.copies
    }

    pub(crate) fn lease_on(&self, lane: &Lane) -> Option<&Lease> {
        if let Status::Leased(fence) = lane.status { self.leases.get(fence) } else { None }
    }

    pub(super) fn apply(&mut self, event: &Event, mut context: Context) -> Applied {
        match event {
            Event::Leased { heads, first_fence, deadline, consumer, request } => {
                let lanes = heads.iter().map(|head| (*head, 1));
                self.on_leased(lanes, *first_fence, *deadline, consumer.as_ref(), request.as_ref(), context.now)
            }
            Event::LeasedBatches { lanes, first_fence, deadline, consumer, request } => {
                let lanes = lanes.iter().copied();
                self.on_leased(lanes, *first_fence, *deadline, consumer.as_ref(), request.as_ref(), context.now)
            }
            Event::Extended { fences, deadline } => {
                fences.iter().try_for_each(|fence| self.leases.extend(*fence, *deadline))
            }
            Event::Ended { .. } | Event::AckedBatches(_) => event.endings().iter().try_for_each(|ended| {
                ended.each().try_for_each(|it| self.on_ended(ended.outcome, ended.error, &it, &mut context))
            }),
            Event::Expired { heads } => heads.iter().try_for_each(|head| self.on_expired(*head, &context)),
            Event::Reconfigured(config) => {
                self.fix_expiry_of_state(context.now);
                self.config = (**config).clone();
                self.follow_settings(context.position);
                Ok(())
            }
            Event::Paused { keys, stamp } => {
                self.pauses.add(keys, stamp);
                self.on_pauses_changed(keys);
                Ok(())
            }
            Event::Resumed { keys } => {
                self.on_resumed(keys);
                Ok(())
            }
            Event::PauseEnds { keys, at } => {
                self.pause_ends.set(keys.clone(), *at, ());
                Ok(())
            }
            Event::Waits { group, until } => {
                self.on_wait(group, until.as_ref());
                Ok(())
            }
            Event::Unblocked { lanes, stamp, by_job } => self.on_unblocked(lanes, stamp, *by_job),
            Event::Skipped { key, position, .. } => self.on_skipped(key, *position),
            Event::Recorded { operation, count } => {
                self.on_recorded(operation, *count, context);
                Ok(())
            }
            Event::Queued { operation, task } => {
                self.on_queued(operation.as_deref(), task, context);
                Ok(())
            }
            Event::Located { from, keys, .. } => self.on_located(*from, keys, context.position),
            Event::Swept { heads, next } => self.on_swept(heads, *next),
            Event::Refilled { items, next } => self.on_refilled(items, *next),
            Event::LettersRemoved { letters, stamp } => self.on_letters_removed(letters, stamp.as_ref(), context),
            Event::LettersAged { signature, oldest_at } => {
                self.dead.entry(*signature).and_modify(|group| group.oldest_at = *oldest_at);
                Ok(())
            }
            Event::Finished => self.on_finished(0, None, context),
            Event::Abandoned { number, actor } => {
                let place = self.place_of_job(*number).ok_or(Broken("no such job"))?;
                self.on_finished(place, Some(actor.clone()), context)
            }
            Event::Interrupted(fence) => self.leases.get_mut(*fence).map(|lease| lease.interrupted = true),
            Event::FellBehind => {
                self.lag.get_or_insert(Lag::new(context.position));
                Ok(())
            }
            Event::CaughtUp { items, skipped, next } => self.on_caught_up(items, *skipped, *next),
            Event::Narrowed(filter) => {
                self.seek_filter = Some(filter.0.clone());
                Ok(())
            }
            Event::Unmatched { messages } => self.on_unmatched(messages),
            Event::Stepped { number, state } => self.on_stepped(*number, state.as_ref(), &context),
            Event::StateFiled(before) => {
                self.states.on_filed(*before);
                Ok(())
            }
            Event::Rebuilds(number) => {
                self.states.on_rebuilds(*number);
                Ok(())
            }
            Event::StateCleared(keys) => {
                self.on_state_cleared(keys, &context);
                Ok(())
            }
            Event::StateSwept(before) => {
                self.states.on_swept(*before);
                Ok(())
            }
            Event::Perishable(messages) => {
                messages.iter().for_each(|(key, position, end)| self.on_perishable(key, *position, *end));
                Ok(())
            }
            Event::LetGo { why, lanes } => {
                lanes.iter().try_for_each(|(head, gone)| self.on_let_go(*why, *head, gone, &mut context))
            }
            Event::Itemized(first) => {
                self.leases.itemize(*first);
                Ok(())
            }
            Event::HeldUntil(holds) => {
                holds.iter().try_for_each(|(number, until)| self.leases.hold(*number, Some(*until)).map(drop))
            }
            Event::AckedAlone(endings) => endings.iter().try_for_each(|it| self.on_acked_alone(it, context.now)),
            Event::PassedOver(count) => self.on_passed_over(*count),
            Event::Replaced { head } => self.on_replaced(*head),
            Event::Redacted(record) => {
                context.effects.push(Effect::Operation(self.id, record.clone()));
                Ok(())
            }
        }
    }

    /// Brings the lanes, the buckets and the groups in line with the settings.
    pub(super) fn follow_settings(&mut self, position: Position) {
        self.follow_delivery(position);
        let limit = self.settings().rate_limit.unwrap_or_default();
        if self.buckets.limit() != limit {
            self.replace_buckets(self.buckets.converted(limit));
        }
        let (old, new) = (self.lanes.turns().fairness(), self.settings().fairness.as_ref());
        if old != new {
            if old.map(|it| &it.separator) != new.map(|it| &it.separator) {
                self.end_waits_of_groups();
            }
            self.lanes.regroup(self.settings().fairness.clone());
        }
    }

    pub(super) fn lane_with_head(&self, head: Position) -> Result<LaneId, Broken> {
        self.lanes.with_head(head).ok_or(Broken("no lane has that head"))
    }

    pub(super) fn lane_of(&self, key: &Key) -> Result<LaneId, Broken> {
        self.lanes.find(key).ok_or(Broken("that key has no lane"))
    }

    pub(super) fn edit_lane<T>(&mut self, key: &Key, change: impl FnOnce(&mut Lane) -> T) -> T {
        let new = || Lane::new(key.clone(), self.pauses.cover(key), self.buckets.is_spent(key));
        self.lanes.edit_or_add(key, new, change)
    }

    /// The log message that a waiting one is, or is a copy of.
    pub(crate) fn log_position(&self, item: Item) -> Position {
        let original = if item.is_copy() { self.copies.get(&item.position()).copied() } else { None };
        original.unwrap_or(item.position())
    }

    /// Takes messages from a lane's lease, if it has one. For them, it then only keeps the lane closed until it ends.
    /// `is_taken` gets the position of each, and that of the log message that it is or was copied from.
    pub(super) fn void_lease(&mut self, id: LaneId, is_taken: impl Fn(Position, Position) -> bool) {
        if let Status::Leased(fence) = self.lanes.get(id).status {
            self.leases.void(fence, |at| is_taken(at, self.copies.get(&at).copied().unwrap_or(at)));
        }
    }

    pub(super) fn on_resumed(&mut self, keys: &KeySelector) {
        self.pauses.remove(keys);
        self.on_pauses_changed(keys);
    }

    fn on_pauses_changed(&mut self, keys: &KeySelector) {
        self.pause_ends.remove(keys);
        if *keys == KeySelector::All {
            return;
        }
        let changed = |(_, lane): &(LaneId, &Lane)| lane.paused != self.pauses.cover(&lane.key);
        let mut lanes: Vec<_> = self.lanes.selected(keys).filter(changed).map(|(id, lane)| (lane.head(), id)).collect();
        // Resumed lanes become ready oldest first.
        lanes.sort_unstable_by_key(|(head, _)| *head);
        lanes.into_iter().for_each(|(_, id)| self.lanes.edit(id, |lane| lane.paused = !lane.paused));
    }
}
