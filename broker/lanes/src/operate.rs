//! Operations that take effect at once (pause, resume, unblock, skip), and how every operation is recorded.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
};

use keylane_model::{
    Code, Key, KeySelector, Label, Position, Problem, SubscriptionId, Time, limits,
    wire::{Action, Changes},
};
use serde::{Deserialize, Serialize};

use crate::{
    Effect, Stage, Stream, Subscription,
    journal::{Event, Json, Operation, OperationRecord, Stamp},
    lane::Status,
    stream::{Applied, Broken, Context},
};

const MAX_PAUSES: usize = 100_000;

/// An operator's request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    pub actor: Arc<str>,
    /// As JSON, for the record.
    pub request: String,
    pub request_id: Option<Label>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Pauses(BTreeMap<KeySelector, Stamp>);

impl Pauses {
    pub fn add(&mut self, keys: &KeySelector, stamp: &Stamp) {
        self.0.entry(keys.clone()).or_insert_with(|| stamp.clone());
    }

    pub fn remove(&mut self, keys: &KeySelector) {
        self.0.remove(keys);
    }

    pub fn whole(&self) -> bool {
        self.0.contains_key(&KeySelector::All)
    }

    /// Whether a key, or a prefix of it, is paused.
    pub fn cover(&self, key: &Key) -> bool {
        if self.0.is_empty() {
            return false;
        }
        // Prefixes sort after keys, and a prefix of this key sorts at or before it.
        let candidates = self.0.range(..=KeySelector::Prefix(key.clone())).rev().map(|(keys, _)| keys);
        let same_start = |keys: &&KeySelector| matches!(keys, KeySelector::Prefix(prefix) if prefix.as_str().bytes().next() == key.as_str().bytes().next());
        self.0.contains_key(&KeySelector::Key(key.clone()))
            || candidates.take_while(same_start).any(|keys| keys.matches(key))
    }
}

/// The operations of the last two minutes that had a `request_id`.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct RecentOperations {
    by_request: HashMap<Label, Recent>,
    by_age: VecDeque<(Time, Label)>,
}

#[derive(Serialize, Deserialize)]
struct Recent {
    number: u64,
    action: Action,
    request: u64,
    ended_at: Time,
}

impl RecentOperations {
    pub fn remember(&mut self, operation: &Operation, now: Time) {
        while let Some((at, id)) = self.by_age.pop_front_if(|(at, _)| *at + limits::REQUEST_ID_WINDOW <= now) {
            if self.by_request.get(&id).is_some_and(|recent| recent.ended_at == at) {
                self.by_request.remove(&id);
            }
        }
        if let Some(id) = &operation.request_id {
            self.by_request.insert(id.clone(), Recent::of(operation, now));
            self.by_age.push_back((now, id.clone()));
        }
    }
}

impl Recent {
    fn of(Operation { stamp, request, .. }: &Operation, ended_at: Time) -> Self {
        Self { number: stamp.number, action: stamp.action, request: crate::journal::text_hash(request), ended_at }
    }
}

impl Stream {
    /// Pauses lanes. Like every operation, it answers with its number in the record.
    pub fn pause(&mut self, id: SubscriptionId, keys: KeySelector, order: Order) -> Result<u64, Problem> {
        self.operate_at_once(id, Action::Pause, order, |subscription, stamp| {
            if subscription.pauses.0.len() >= MAX_PAUSES && !subscription.pauses.0.contains_key(&keys) {
                let detail = format!("There are {MAX_PAUSES} pauses already. Resume some, or pause a `key_prefix`.");
                return Err(Code::Conflict.because(detail));
            }
            let count = subscription.count_lanes(&keys);
            Ok((Some(Event::Paused { keys, stamp }), count))
        })
    }

    /// Lifts the pause that was made with exactly these keys.
    pub fn resume(&mut self, id: SubscriptionId, keys: KeySelector, order: Order) -> Result<u64, Problem> {
        self.operate_at_once(id, Action::Resume, order, |subscription, _| {
            let paused = subscription.pauses.0.contains_key(&keys);
            if let KeySelector::Key(key) = &keys
                && !paused
                && subscription.pauses.cover(key)
            {
                return Err(Code::Conflict.because("A `key_prefix` pauses this key. Resume that; GET pauses lists it."));
            }
            let count = if paused { subscription.count_lanes(&keys) } else { 0 };
            Ok((paused.then_some(Event::Resumed { keys }), count))
        })
    }

    /// Ends a lane's backoff, or gives a held lane fresh attempts.
    pub fn unblock(&mut self, id: SubscriptionId, key: Key, order: Order) -> Result<u64, Problem> {
        self.operate_at_once(id, Action::Unblock, order, |subscription, stamp| {
            let lanes = subscription.with_heads(subscription.lanes.stuck().get(&key));
            let count = lanes.len() as u64;
            Ok(((count > 0).then_some(Event::Unblocked { lanes, stamp, by_job: false }), count))
        })
    }

    /// Settles a message without processing it. `positions` are all of its records: in the log, and redriven.
    pub fn skip(&mut self, id: SubscriptionId, key: Key, positions: &[Position], order: Order) -> Result<u64, Problem> {
        self.operate_at_once(id, Action::Skip, order, |subscription, stamp| {
            if subscription.is_loading(&key, positions) {
                return Err(Code::Conflict.because("A seek is still loading this message. Try again once it has."));
            }
            let (_, position) = subscription.find_message(&key, positions).ok_or_else(|| {
                Code::Conflict
                    .because("The message is not waiting in this subscription. Its trace shows where it went.")
            })?;
            Ok((Some(Event::Skipped { key, position, stamp }), 1))
        })
    }

    /// The operation that this order makes, or else the number of the one that it repeats.
    pub(crate) fn new_operation(
        &self,
        id: SubscriptionId,
        action: Action,
        order: Order,
    ) -> Result<Result<Operation, u64>, Problem> {
        let subscription = self.subscription(id)?;
        let stamp = Stamp { number: self.next_number(), action, actor: order.actor, at: self.now };
        let operation = Operation { stamp, request: order.request, request_id: order.request_id };
        let Some(request_id) = &operation.request_id else { return Ok(Ok(operation)) };
        let mut running = subscription.jobs.iter().flat_map(|job| &job.operation);
        let running = running
            .find(|found| found.request_id.as_ref() == Some(request_id))
            .map(|found| Recent::of(found, self.now));
        let ended = subscription.recent_operations.by_request.get(request_id);
        let this = Recent::of(&operation, self.now);
        match running.as_ref().or(ended).filter(|first| first.ended_at + limits::REQUEST_ID_WINDOW > self.now) {
            None => Ok(Ok(operation)),
            Some(first) if (first.action, first.request) == (this.action, this.request) => Ok(Err(first.number)),
            Some(_) => Err(Code::Conflict.because(
                "This `request_id` was used for another operation in the last 2 minutes. Give each call its own.",
            )),
        }
    }

    fn operate_at_once(
        &mut self,
        id: SubscriptionId,
        action: Action,
        order: Order,
        decide: impl FnOnce(&Subscription, Stamp) -> Result<(Option<Event>, u64), Problem>,
    ) -> Result<u64, Problem> {
        let operation = match self.new_operation(id, action, order)? {
            Ok(operation) => Box::new(operation),
            Err(first) => return Ok(first),
        };
        let number = operation.stamp.number;
        let (event, count) = decide(self.subscription(id)?, operation.stamp.clone())?;
        event.into_iter().chain([Event::Recorded { operation, count }]).for_each(|event| self.emit_in(id, event));
        Ok(number)
    }
}

impl Subscription {
    /// The pauses in force after `after`, in order.
    pub fn pauses(&self, after: Option<&KeySelector>) -> impl Iterator<Item = (&KeySelector, &Stamp)> {
        self.pauses
            .0
            .range((after.map_or(std::ops::Bound::Unbounded, std::ops::Bound::Excluded), std::ops::Bound::Unbounded))
    }

    fn count_lanes(&self, keys: &KeySelector) -> u64 {
        self.lanes.selected(keys).count() as u64
    }

    pub(crate) fn with_heads<'a>(&self, keys: impl IntoIterator<Item = &'a Key>) -> Vec<(Key, Option<Position>)> {
        keys.into_iter()
            .map(|key| (key.clone(), self.lanes.find(key).and_then(|id| self.lanes.get(id).head())))
            .collect()
    }

    /// The first of these positions that is in a key's lane, and its place there.
    pub(crate) fn find_message(&self, key: &Key, positions: &[Position]) -> Option<(usize, Position)> {
        let queue = &self.lanes.get(self.lanes.find(key)?).queue;
        queue.iter().map(|item| item.position()).enumerate().find(|(_, position)| positions.contains(position))
    }

    pub(crate) fn on_unblocked(&mut self, lanes: &[(Key, Option<Position>)], stamp: &Stamp, by_job: bool) -> Applied {
        for (key, _) in lanes {
            self.lanes.edit(self.lane_of(key)?, |lane| {
                if let Some(trouble) = &mut lane.trouble {
                    trouble.history.add_action(stamp.clone());
                    if matches!(lane.status, Status::Held { .. }) {
                        trouble.attempts_used = 0;
                    }
                }
                lane.status = Status::Open;
            });
        }
        if let Some((last, _)) = lanes.last().filter(|_| by_job) {
            let job = self.running_job()?;
            job.count += lanes.len() as u64;
            job.stage = Stage::Unblocking { after: last.clone() };
        }
        Ok(())
    }

    pub(crate) fn on_skipped(&mut self, key: &Key, position: Position) -> Applied {
        let id = self.lane_of(key)?;
        let (place, _) = self.find_message(key, &[position]).ok_or(Broken("a skipped message is not in its lane"))?;
        self.void_lease(id, |leased, _| leased == position);
        self.copies.remove(&position);
        self.lanes.edit(id, |lane| {
            lane.queue.remove(place);
            if place == 0 {
                lane.start_afresh();
                // Whoever skips the head of a held lane has looked at that lane, and accepts its gap.
                if lane.is_stuck() {
                    lane.status = Status::Open;
                }
            }
        });
        Ok(())
    }

    pub(crate) fn on_recorded(&mut self, operation: &Operation, count: u64, context: Context) {
        self.record(operation, Some(Changes { count: Some(count), ..Changes::default() }), context);
    }

    pub(crate) fn record(&mut self, operation: &Operation, result: Option<Changes>, context: Context) {
        if result.is_some() {
            self.recent_operations.remember(operation, context.now);
        }
        let record = OperationRecord { operation: operation.clone(), result: result.map(Json) };
        context.effects.push(Effect::Operation(self.id, Box::new(record)));
    }
}
