//! All the lanes of one subscription, with the orders and counts that make every decision cheap.
//!
//! A lane changes only inside [`Lanes::edit`], which keeps those in step and drops a lane that has nothing left.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::BuildHasher,
};

use hashbrown::HashTable;
use keylane_model::{
    Fairness, Key, KeySelector, Position, Time, limits,
    wire::{LaneCounts, LaneState},
};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser::SerializeSeq};

use super::{Lane, Status, turns::Turns};
use crate::journal::Item;

/// Roughly what a lane takes beside its key, what each message adds, and what a failure does beside its history.
const LANE_BYTES: usize = 200;
const MESSAGE_BYTES: usize = 10;
const TROUBLE_BYTES: usize = 120;
/// The most that one message adds to one subscription.
pub const WORST_MESSAGE_BYTES: usize = LANE_BYTES + limits::KEY_BYTES + MESSAGE_BYTES;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct LaneId(pub u32);

/// While a seek refills lanes, they deliver only what lies before its progress, so nothing overtakes the refill.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Gate {
    pub keys: KeySelector,
    pub before: Position,
    /// Under `delivery: latest` they deliver nothing of the log until the end, since a newer message may follow.
    #[serde(skip)]
    pub is_shut: bool,
}

impl Gate {
    pub fn closes(&self, key: &Key, item: Item) -> bool {
        (self.is_shut || item.position() >= self.before) && !item.is_copy() && self.keys.matches(key)
    }
}

/// The parts of a lane that it is filed under.
#[derive(Clone, Copy, Default)]
struct Filing {
    head: Option<Position>,
    oldest: Option<Position>,
    state: Option<LaneState>,
    due: Option<Time>,
    stuck: bool,
    backlog: u64,
    trouble_bytes: usize,
}

impl Filing {
    fn of(lane: &Lane) -> Self {
        let idle = lane.queue.is_empty() && matches!(lane.status, Status::Open | Status::Retrying(_));
        if idle {
            return Self::default();
        }
        Self {
            head: lane.head(),
            oldest: lane.oldest(),
            state: Some(lane.state()),
            due: if let Status::Retrying(due) = lane.status { Some(due) } else { None },
            stuck: lane.is_stuck(),
            backlog: lane.queue.len() as u64,
            trouble_bytes: lane.trouble.as_ref().map_or(0, |trouble| TROUBLE_BYTES + trouble.history.weight()),
        }
    }

    fn positions(self) -> impl Iterator<Item = Position> {
        self.head.into_iter().chain(self.oldest.filter(|_| self.oldest != self.head))
    }
}

#[derive(Default)]
pub(crate) struct Lanes {
    slots: Vec<Option<Lane>>,
    free: Vec<LaneId>,
    by_key: HashTable<LaneId>,
    hasher: foldhash::fast::RandomState,
    /// Each lane under its head, and also under its oldest message if that is another.
    heads: BTreeMap<Position, LaneId>,
    /// Backoffs, by their end and then the lane's head.
    retries: BTreeSet<(Time, Position)>,
    /// The lanes that are retrying or held.
    stuck: BTreeSet<Key>,
    turns: Turns,
    gate: Option<Gate>,
    counts: LaneCounts,
    backlog: u64,
    key_bytes: usize,
    trouble_bytes: usize,
}

fn slot(slots: &[Option<Lane>], id: LaneId) -> &Lane {
    slots[id.0 as usize].as_ref().expect("a lane's id is dropped with the lane")
}

impl Lanes {
    pub fn get(&self, id: LaneId) -> &Lane {
        slot(&self.slots, id)
    }

    pub fn find(&self, key: &Key) -> Option<LaneId> {
        self.by_key.find(self.hasher.hash_one(key), |id| self.get(*id).key == *key).copied()
    }

    pub fn with_head(&self, head: Position) -> Option<LaneId> {
        self.heads.get(&head).copied().filter(|id| self.get(*id).head() == Some(head))
    }

    /// The lanes that hold a message, by the position of their oldest.
    pub fn by_age(&self, from: Position) -> impl Iterator<Item = (Position, &Lane)> {
        self.heads.range(from..).map(|(at, id)| (*at, self.get(*id))).filter(|(at, lane)| lane.oldest() == Some(*at))
    }

    pub fn oldest(&self) -> Option<Position> {
        self.heads.keys().next().copied()
    }

    /// In no particular order.
    pub fn selected<'a>(&'a self, keys: &'a KeySelector) -> impl Iterator<Item = (LaneId, &'a Lane)> {
        let ids = match keys {
            KeySelector::Key(key) => self.find(key).map_or(0..0, |LaneId(id)| id..id + 1),
            _ => 0..self.slots.len() as u32,
        };
        let lanes = ids.filter_map(|id| Some((LaneId(id), self.slots[id as usize].as_ref()?)));
        lanes.filter(|(_, lane)| keys.matches(&lane.key))
    }

    /// The lanes that can be leased, in their turns.
    pub fn ready(&self) -> impl Iterator<Item = &Lane> {
        self.turns.next_up().map(|id| self.get(id))
    }

    /// Like [`Self::ready`], and also those that wait with their group.
    pub fn leasable(&self) -> impl Iterator<Item = &Lane> {
        self.turns.leasable().map(|id| self.get(id))
    }

    pub fn turns(&self) -> &Turns {
        &self.turns
    }

    /// Says whether a group is asked to wait.
    pub fn hold_back(&mut self, group: &str, waits: bool) {
        self.turns.hold_back(group, waits);
    }

    /// Sorts the lanes into other groups. Within each, they keep their order.
    pub fn regroup(&mut self, fairness: Option<Fairness>) {
        // A snapshot without groups forgets the turns of lanes that the gate has closed, so this does too.
        self.turns = self.grouped(fairness, self.turns.leasable().filter(|id| !self.is_gated(self.get(*id))));
    }

    /// For lanes that have just been read from a list whose first `leasable` had a turn. Those keep it even if the
    /// gate has closed them, because they hold their group's place.
    pub fn restore_groups(&mut self, fairness: Fairness, leasable: usize) {
        self.turns = self.grouped(Some(fairness), self.selected(&KeySelector::All).map(|(id, _)| id).take(leasable));
    }

    fn grouped(&self, fairness: Option<Fairness>, leasable: impl Iterator<Item = LaneId>) -> Turns {
        let mut turns = self.turns.afresh(fairness);
        for (id, lane) in self.selected(&KeySelector::All) {
            turns.add(id, &lane.key);
            turns.refile(id, false, (false, lane.state() == LaneState::InFlight));
        }
        leasable.for_each(|id| turns.refile(id, true, (false, false)));
        turns
    }

    pub fn stuck(&self) -> &BTreeSet<Key> {
        &self.stuck
    }

    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    pub fn counts(&self) -> LaneCounts {
        self.counts
    }

    pub fn backlog(&self) -> u64 {
        self.backlog
    }

    pub fn gate(&self) -> Option<&Gate> {
        self.gate.as_ref()
    }

    /// Roughly the memory in use.
    pub fn footprint(&self) -> usize {
        self.by_key.len() * LANE_BYTES
            + self.backlog as usize * MESSAGE_BYTES
            + self.key_bytes
            + self.trouble_bytes
            + self.turns.footprint()
    }

    /// The part of that which goes to the histories of failing messages.
    pub fn trouble_bytes(&self) -> usize {
        self.trouble_bytes
    }

    /// What a message adds to that, with or without a lane of its own.
    pub fn cost(key: &Key, needs_lane: bool) -> usize {
        MESSAGE_BYTES + if needs_lane { LANE_BYTES + key.as_str().len() } else { 0 }
    }

    pub fn next_retry(&self) -> Option<Time> {
        self.retries.first().map(|(due, _)| *due)
    }

    /// Ends the backoffs that are over.
    pub fn wake(&mut self, now: Time) {
        while let Some(&(_, head)) = self.retries.first().filter(|(due, _)| *due <= now) {
            self.edit(self.heads[&head], |lane| lane.status = Status::Open);
        }
    }

    /// Sets, advances or lifts the gate. Lanes that it now closes stay open until they are next edited.
    pub fn set_gate(&mut self, gate: Option<Gate>) {
        let Some(old) = std::mem::replace(&mut self.gate, gate) else { return };
        let is_shut = self.gate.as_ref().is_some_and(|gate| gate.is_shut);
        let start = if old.is_shut == is_shut { old.before } else { Position::default() };
        let end = self.gate.as_ref().map_or(Position::MAX, |gate| gate.before).max(old.before);
        let passed: Vec<_> = match &old.keys {
            KeySelector::Key(key) => self.find(key).into_iter().collect(),
            _ => self.heads.range(start..end).map(|(_, id)| *id).collect(),
        };
        passed.into_iter().for_each(|id| self.edit(id, |_| ()));
    }

    pub fn edit<T>(&mut self, id: LaneId, change: impl FnOnce(&mut Lane) -> T) -> T {
        let lane = self.slots[id.0 as usize].as_mut().expect("a lane's id is dropped with the lane");
        let before = Filing::of(lane);
        let result = change(lane);
        lane.recount_copies((before.backlog as usize).saturating_sub(lane.queue.len()));
        self.refile(id, before);
        result
    }

    /// Edits a key's lane, which is `new` if there is none.
    pub fn edit_or_add<T>(&mut self, key: &Key, new: impl FnOnce() -> Lane, change: impl FnOnce(&mut Lane) -> T) -> T {
        let id = self.find(key).unwrap_or_else(|| self.add(new()));
        self.edit(id, change)
    }

    fn add(&mut self, lane: Lane) -> LaneId {
        let id = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            LaneId(self.slots.len() as u32 - 1)
        });
        let hash = self.hasher.hash_one(&lane.key);
        self.key_bytes += lane.key.as_str().len();
        self.turns.add(id, &lane.key);
        self.slots[id.0 as usize] = Some(lane);
        self.by_key.insert_unique(hash, id, |id| self.hasher.hash_one(&slot(&self.slots, *id).key));
        id
    }

    fn remove(&mut self, id: LaneId) {
        let Some(lane) = self.slots[id.0 as usize].take() else { return };
        if let Ok(entry) = self.by_key.find_entry(self.hasher.hash_one(&lane.key), |found| *found == id) {
            entry.remove();
        }
        self.key_bytes -= lane.key.as_str().len();
        self.free.push(id);
        self.turns.remove(id);
    }

    /// Gives back the memory of a burst of keys that is over. Every lane gets a new id.
    pub fn shrink(&mut self) {
        if self.gate.is_none() && self.slots.len() > 16 * self.len().max(crate::STEP) {
            let order: Vec<_> = self.in_order().collect();
            let list = order.into_iter().filter_map(|id| self.slots[id.0 as usize].take()).collect();
            *self = Self::of(list, None, self.turns.afresh(self.turns.fairness().cloned()));
        }
    }

    /// Those that can be leased first, and in their turns. [`Self::of`] makes the same turns from that.
    fn in_order(&self) -> impl Iterator<Item = LaneId> {
        let others = self.selected(&KeySelector::All).map(|(id, _)| id).filter(|id| !self.turns.is_leasable(*id));
        self.turns.leasable().chain(others)
    }

    fn of(list: Vec<Lane>, gate: Option<Gate>, turns: Turns) -> Self {
        let (slots, by_key) = (Vec::with_capacity(list.len()), HashTable::with_capacity(list.len()));
        let mut lanes = Self { gate, slots, by_key, turns, ..Self::default() };
        for mut lane in list {
            lane.recount_copies(0);
            let id = lanes.add(lane);
            lanes.refile(id, Filing::default());
        }
        lanes
    }

    fn is_gated(&self, lane: &Lane) -> bool {
        self.gate.as_ref().zip(lane.queue.front()).is_some_and(|(gate, head)| gate.closes(&lane.key, *head))
    }

    fn refile(&mut self, id: LaneId, before: Filing) {
        let lane = slot(&self.slots, id);
        let after = Filing::of(lane);
        if (before.head, before.oldest) != (after.head, after.oldest) {
            before.positions().for_each(|at| _ = self.heads.remove(&at));
            self.heads.extend(after.positions().map(|at| (at, id)));
        }
        if before.due.zip(before.head) != after.due.zip(after.head) {
            before.due.zip(before.head).map(|retry| self.retries.remove(&retry));
            self.retries.extend(after.due.zip(after.head));
        }
        match (before.stuck, after.stuck) {
            (false, true) => drop(self.stuck.insert(lane.key.clone())),
            (true, false) => drop(self.stuck.remove(&lane.key)),
            _ => {}
        }
        before.state.into_iter().for_each(|state| *count(&mut self.counts, state) -= 1);
        after.state.into_iter().for_each(|state| *count(&mut self.counts, state) += 1);
        self.backlog = self.backlog + after.backlog - before.backlog;
        self.trouble_bytes = self.trouble_bytes + after.trouble_bytes - before.trouble_bytes;

        let leasable = after.state == Some(LaneState::Ready) && !self.is_gated(lane);
        let in_flight = |filing: Filing| filing.state == Some(LaneState::InFlight);
        self.turns.refile(id, leasable, (in_flight(before), in_flight(after)));
        if after.state.is_none() {
            self.remove(id);
        }
    }
}

fn count(counts: &mut LaneCounts, state: LaneState) -> &mut u64 {
    match state {
        LaneState::Ready => &mut counts.ready,
        LaneState::InFlight => &mut counts.in_flight,
        LaneState::Retrying => &mut counts.retrying,
        LaneState::Throttled => &mut counts.throttled,
        LaneState::Held => &mut counts.held,
        LaneState::Paused => &mut counts.paused,
    }
}

/// Stored as the gate and a list of lanes.
impl Serialize for Lanes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        struct List<'a>(&'a Lanes);

        impl Serialize for List<'_> {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let mut list = serializer.serialize_seq(Some(self.0.len()))?;
                self.0.in_order().try_for_each(|id| list.serialize_element(self.0.get(id)))?;
                list.end()
            }
        }

        (&self.gate, List(self)).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Lanes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (gate, list) = <(Option<Gate>, Vec<Lane>)>::deserialize(deserializer)?;
        Ok(Self::of(list, gate, Turns::default()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_slots_of_a_burst_are_given_back_though_some_lanes_stay() {
        let mut lanes =
            Lanes::of(Vec::new(), None, Turns::new(Some(Fairness { separator: "/".into(), max_in_flight: None })));
        let key = |number: u64| format!("{}/{number}", number % 3).parse::<Key>().unwrap();
        for number in 0..20_000 {
            let item = Item::new(Position::from_bits(number), 1);
            lanes.edit_or_add(&key(number), || Lane::new(key(number), false, false), |lane| lane.push(item));
        }
        for number in (0..20_000).filter(|number| number % 2000 > 1) {
            lanes.edit(lanes.find(&key(number)).unwrap(), |lane| lane.queue.clear());
        }
        let turns = |lanes: &Lanes| lanes.ready().map(|lane| lane.key.clone()).collect::<Vec<_>>();
        let before = (turns(&lanes), lanes.counts(), lanes.footprint());
        lanes.shrink();
        assert_eq!(lanes.slots.capacity(), 20);
        assert_eq!((turns(&lanes), lanes.counts(), lanes.footprint()), before);
    }
}
