//! Reading the state: counts, lanes, consumers, and where one message stands.

use std::collections::{BTreeMap, BinaryHeap};

use keylane_model::{
    Key, KeySelector, Label, Position, Symptoms, Time,
    wire::{self, DeliveryState, LaneSort, LaneState, StreamStats, SubscriptionStats},
};

use crate::{
    Stream, Subscription,
    journal::{History, Task},
    lane::{Lane, Status},
    lanes::LaneId,
    leases::Lease,
};

/// A lane's place in a sorted list.
pub type LanePlace = (u64, Key);

pub struct LaneView {
    /// Without what only the head's record knows: `head_id` and `oldest_pending_at`.
    pub lane: wire::Lane,
    pub head: Option<Position>,
    pub place: LanePlace,
}

/// Where an unsettled message stands in one subscription.
#[derive(Clone, Debug, PartialEq)]
pub struct Whereabouts {
    pub state: DeliveryState,
    /// The head of its lane, if that is another message.
    pub blocked_by: Option<Position>,
    pub history: History,
}

impl Stream {
    pub fn stats(&self) -> StreamStats {
        let local = || self.subscriptions().filter(|subscription| self.is_local(subscription));
        StreamStats {
            messages: self.log.next_offset() - self.log.first_offset(),
            bytes: self.log.bytes(),
            scheduled: self.scheduled,
            backlog: local().map(|subscription| subscription.lanes.backlog()).sum(),
            dead_letters: local().map(|subscription| subscription.dead_letters).sum(),
            first_offset: self.log.first_offset(),
            next_offset: self.log.next_offset(),
        }
    }
}

impl Subscription {
    /// The counts, without `oldest_pending_at`, and the position whose entry has that time.
    pub fn stats(&self) -> (SubscriptionStats, Option<Position>) {
        let (mut lanes, paused, turns) = (self.lanes.counts(), self.pauses.whole(), self.lanes.turns());
        if self.is_throttled() {
            lanes.throttled += std::mem::take(&mut lanes.ready);
        }
        let runnable = lanes.in_flight + if paused { 0 } else { lanes.ready.saturating_sub(turns.surplus()) };
        let stats = SubscriptionStats {
            backlog: self.lanes.backlog(),
            in_flight: lanes.in_flight,
            dead_letters: self.dead_letters,
            expired: self.expired,
            oldest_pending_at: None,
            runnable_lanes: runnable.min(self.settings().max_in_flight.into()),
            paused,
            catching_up: self.jobs.iter().any(|job| matches!(job.task, Task::Seek { .. })),
            lanes,
            filtered: self.filtered,
            groups: turns.groups(),
            groups_at_limit: turns.groups_at_limit(),
        };
        (stats, self.lanes.oldest())
    }

    /// The first `limit` selected lanes past `after`, found in one pass and without sorting them all.
    pub fn lanes(
        &self,
        keys: &KeySelector,
        state: Option<LaneState>,
        sort: LaneSort,
        after: Option<&LanePlace>,
        limit: usize,
    ) -> Vec<LaneView> {
        let mut best = BinaryHeap::with_capacity(limit + 1);
        let lanes = self.lanes.selected(keys).map(|(_, lane)| lane);
        for lane in lanes.filter(|lane| state.is_none_or(|state| self.state_of(lane) == state)) {
            let rank = match sort {
                LaneSort::Backlog => u64::MAX - lane.queue.len() as u64,
                LaneSort::Age => lane.head().map_or(0, Position::bits),
            };
            let place = (rank, &lane.key);
            let has_room = best.len() < limit || best.peek().is_some_and(|worst| place < *worst);
            if has_room && after.is_none_or(|(rank, key)| place > (*rank, key)) {
                best.push(place);
                if best.len() > limit {
                    best.pop();
                }
            }
        }
        let view = |(rank, key): (u64, &Key)| Some(self.view(self.lanes.get(self.lanes.find(key)?), rank));
        best.into_sorted_vec().into_iter().filter_map(view).collect()
    }

    /// What the lanes know of why there is a backlog.
    pub fn symptoms(&self, now: Time) -> Symptoms {
        let (stats, settings) = (self.stats().0, self.settings());
        let stuck = |state, count: u64| {
            let in_state = |key: &&Key| self.lanes.find(key).is_some_and(|id| self.lanes.get(id).state() == state);
            (count > 0).then(|| self.lanes.stuck().iter().find(in_state).cloned()).flatten()
        };
        // Every other lane has a message, so the counts often show that no lane can have half of them.
        let could_be_hot = stats.backlog >= Symptoms::HOT_BACKLOG && self.lanes.len() as u64 <= stats.backlog / 2 + 1;
        let is_hot = |lane: &&Lane| lane.queue.len() as u64 > stats.backlog / 2;
        let hot = could_be_hot.then(|| self.lanes.selected(&KeySelector::All).map(|(_, lane)| lane).find(is_hot));
        let limit = self.buckets.limit();
        let is_in = |key: &Key, check: &dyn Fn(LaneId) -> bool| self.lanes.find(key).is_some_and(check);
        let is_throttled = |key: &&Key| is_in(key, &|id| self.lanes.get(id).state() == LaneState::Throttled);
        let is_at_limit = |key: &&Key| is_in(key, &|id| self.lanes.turns().is_at_limit(id));
        let throttled_key = || self.buckets.empty().map(|(_, key)| key).find(is_throttled).cloned();
        // Unlike the count in `stats`, this leaves out the lanes that only the total limit keeps waiting.
        let any_throttled = self.lanes.counts().throttled > 0;
        let limited_key = || self.leases.iter().map(|lease| &lease.key).find(is_at_limit).cloned();
        let group_limit =
            settings.fairness.as_ref().and_then(|it| it.max_in_flight).filter(|_| stats.groups_at_limit > 0);
        Symptoms {
            group_limit: group_limit.and_then(|most| Some((most, limited_key()?))),
            key_rate: limit.per_key.filter(|_| any_throttled).and_then(|it| Some((it, throttled_key()?))),
            total_rate: limit.total.filter(|rate| self.buckets.total_tokens() < rate.messages.div_ceil(10) as usize),
            now,
            retained: self.config().retained,
            max_in_flight: settings.max_in_flight.into(),
            lease: settings.lease,
            last_poll: None,
            oldest_lease: self.leases.iter().next().map(|it| (it.key.clone(), it.consumer.clone(), it.started_at)),
            a_held_key: stuck(LaneState::Held, stats.lanes.held),
            a_retrying_key: stuck(LaneState::Retrying, stats.lanes.retrying),
            hot_key: hot.flatten().map(|lane| (lane.key.clone(), lane.queue.len() as u64)),
            stats,
        }
    }

    /// A lane's messages, in the order in which they will be delivered.
    pub fn waiting(&self, key: &Key) -> impl Iterator<Item = Position> + use<'_> {
        self.lanes.find(key).into_iter().flat_map(|id| &self.lanes.get(id).queue).map(|item| item.position())
    }

    /// For each consumer that holds leases: how many, and when its oldest began.
    pub fn holders(&self) -> BTreeMap<Option<Label>, (u64, Time)> {
        let mut holders = BTreeMap::new();
        for lease in self.leases.iter() {
            holders.entry(lease.consumer.clone()).or_insert((0, lease.started_at)).0 += 1;
        }
        holders
    }

    /// Whether a log message is one that this subscription reads, or has read.
    pub fn covers(&self, key: &Key, position: Position) -> bool {
        position >= self.first || self.is_loading(key, &[position])
    }

    /// `None` if the message, whose records are at `positions`, is settled.
    pub fn whereabouts(&self, key: &Key, positions: &[Position]) -> Option<Whereabouts> {
        let lane = self.lanes.find(key).map(|id| self.lanes.get(id));
        let waiting =
            |blocked_by| Whereabouts { state: DeliveryState::Waiting, blocked_by, history: History::default() };
        let is_leased = |lane, position| {
            let mut members = self.lease_on(lane).into_iter().flat_map(Lease::members);
            members.any(|(member, _)| member.position == position && !member.void)
        };
        match (self.find_message(key, positions), lane) {
            (Some((0, position)), Some(lane)) => Some(Whereabouts {
                state: match lane.status {
                    Status::Leased(_) if is_leased(lane, position) => DeliveryState::InFlight,
                    Status::Retrying(_) => DeliveryState::Retrying,
                    Status::Held { .. } => DeliveryState::Held,
                    Status::Open | Status::Leased(_) => DeliveryState::Waiting,
                },
                blocked_by: None,
                history: lane.trouble.as_ref().map(|trouble| trouble.history.clone()).unwrap_or_default(),
            }),
            (Some((_, position)), Some(lane)) if is_leased(lane, position) => {
                Some(Whereabouts { state: DeliveryState::InFlight, ..waiting(None) })
            }
            (Some(_), Some(lane)) => Some(waiting(lane.head())),
            _ => self.is_loading(key, positions).then(|| waiting(None)),
        }
    }

    /// The attempt that is under way on a message, if any.
    pub fn running_attempt(&self, key: &Key, positions: &[Position]) -> Option<wire::Attempt> {
        let lease = self.lease_on(self.lanes.get(self.lanes.find(key)?))?;
        let (_, attempt) = lease.members().find(|(member, _)| positions.contains(&member.position))?;
        let (consumer, started_at) = (lease.consumer.clone(), lease.started_at);
        Some(wire::Attempt { attempt, consumer, started_at, duration_ms: None, outcome: None, error: None })
    }

    fn lease_on(&self, lane: &Lane) -> Option<&Lease> {
        if let Status::Leased(fence) = lane.status { self.leases.get(fence) } else { None }
    }

    fn view(&self, lane: &Lane, rank: u64) -> LaneView {
        let lease = self.lease_on(lane);
        let last_error = lane.trouble.as_ref().and_then(|trouble| trouble.history.last_error());
        let view = wire::Lane {
            key: lane.key.clone(),
            state: self.state_of(lane),
            backlog: lane.queue.len() as u64,
            head_id: None,
            oldest_pending_at: None,
            attempt: lease.map_or(lane.attempts_used(), |lease| lease.attempt),
            consumer: lease.and_then(|lease| lease.consumer.clone()),
            next_attempt_at: match lane.status {
                Status::Retrying(due) => Some(due).max(self.buckets.next_token(&lane.key)),
                Status::Open if !lane.paused => self.buckets.next_token(&lane.key),
                _ => None,
            },
            last_error: last_error.map(|error| error.to_string()),
            expired: if let Status::Held { expired } = lane.status { expired } else { 0 },
        };
        LaneView { lane: view, head: lane.head(), place: (rank, lane.key.clone()) }
    }
}
