//! Messages that a subscription lets go unhandled: superseded, lapsed, or dead-lettered for their age.

use std::collections::{BTreeMap, BTreeSet};

use keylane_model::{Key, KeySelector, Position, SubscriptionId, Time};
use serde::{Deserialize, Serialize};

use super::{Stream, Subscription, stream::Context};
use crate::{
    journal::{Applied, Broken, Item, LetterRef, Stale, text_hash},
    queue::{Gate, Lane, Perishable, Status},
};

/// What a dead letter takes under `delivery: latest`.
const LETTER_BYTES: usize = 32;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Staleness {
    pub(super) perishable: Perishable,
    pub superseded: u64,
    pub lapsed: u64,
    /// Where `delivery: latest` came into force, if it is.
    latest_since: Option<Position>,
    /// The letters that have died since, and are still the newest message of their key, by the key's hash.
    newest_letters: BTreeMap<u64, Position>,
    /// The lanes that may have a message to supersede. It only says where to look.
    #[serde(skip)]
    crowded: BTreeSet<Key>,
}

impl Staleness {
    pub(super) fn is_unused(&self) -> bool {
        self.perishable.is_empty() && self.superseded + self.lapsed == 0
    }

    pub(super) fn is_latest(&self) -> bool {
        self.latest_since.is_some()
    }

    pub(super) fn footprint(&self) -> usize {
        self.perishable.footprint() + self.newest_letters.len() * LETTER_BYTES
    }

    pub(super) fn forget_lane(&mut self, key: &Key) {
        self.crowded.remove(key);
    }

    pub(super) fn on_letter_removed(&mut self, letter: &LetterRef) {
        if self.newest_letters.get(&letter.key) == Some(&letter.position) {
            self.newest_letters.remove(&letter.key);
        }
    }
}

impl Stream {
    /// Up to `most` messages that a newer one of their key replaces. The caller must let them go.
    pub(crate) fn take_superseded(&mut self, id: SubscriptionId, most: usize) -> Vec<(Key, Position)> {
        let (Some(subscription), mut found) = (self.subscriptions.get_mut(&id), Vec::new()) else { return Vec::new() };
        while found.len() < most
            && let Some(key) = subscription.staleness.crowded.pop_first()
        {
            let Some(lane) = subscription.lanes.find(&key).map(|id| subscription.lanes.get(id)) else { continue };
            let newest = lane.queue.iter().max_by_key(|item| subscription.log_position(**item));
            let older = lane.queue.iter().skip(subscription.leased_in(lane)).filter(|item| Some(*item) != newest);
            found.extend(older.take(most - found.len()).map(|item| (key.clone(), item.position())));
            subscription.staleness.crowded.extend((found.len() == most).then_some(key));
        }
        found
    }

    /// The same for those whose `ttl` has passed. One that is leased, or that a seek has yet to reach, must wait.
    pub(crate) fn take_lapsed(&mut self, id: SubscriptionId, most: usize) -> Vec<(Key, Position)> {
        let (Some(subscription), mut found) = (self.subscriptions.get_mut(&id), Vec::new()) else { return Vec::new() };
        while found.len() < most
            && let Some((position, key)) = subscription.staleness.perishable.park_next(self.now)
        {
            let Some(lane) = subscription.lanes.find(&key).map(|id| subscription.lanes.get(id)) else { continue };
            let Some(place) = lane.place_of(position).filter(|it| *it >= subscription.leased_in(lane)) else {
                continue;
            };
            if !subscription.lanes.gate().is_some_and(|gate| gate.closes(&key, lane.queue[place])) {
                found.push((key, position));
            }
        }
        found
    }
}

impl Subscription {
    pub(crate) fn staleness(&self) -> &Staleness {
        &self.staleness
    }

    pub fn latest_since(&self) -> Option<Position> {
        self.staleness.latest_since
    }

    /// For a letter that has died under `delivery: latest`.
    pub(crate) fn is_newest(&self, letter: &LetterRef) -> bool {
        self.staleness.newest_letters.get(&letter.key) == Some(&letter.position)
    }

    pub(crate) fn is_crowded(&self) -> bool {
        !self.staleness.crowded.is_empty()
    }

    pub(crate) fn next_lapse(&self) -> Option<Time> {
        self.staleness.perishable.next_end()
    }

    /// Whether a message of a lane that has no lease is about to be let go.
    pub(crate) fn is_stale(&self, lane: &Lane, item: Item, now: Time) -> bool {
        self.staleness.perishable.has_lapsed(item.position(), now)
            || (self.latest_since().is_some() && lane.queue.len() > 1)
    }

    /// How many messages at the front of a lane its lease holds.
    pub(crate) fn leased_in(&self, lane: &Lane) -> usize {
        self.lease_on(lane).map_or(0, |lease| lease.members().filter(|(member, _)| !member.void).count())
    }

    /// Puts a message at the back of its lane.
    pub(super) fn join(&mut self, key: &Key, item: Item, lapses_at: Option<Time>) {
        self.edit_lane(key, |lane| lane.push(item));
        self.note_joined(key, item);
        if let Some(end) = lapses_at {
            self.on_perishable(key, item.position(), end);
        }
    }

    pub(super) fn note_joined(&mut self, key: &Key, item: Item) {
        if self.latest_since().is_none() {
            return;
        }
        let (hash, position) = (text_hash(key.as_str()), self.log_position(item));
        if self.staleness.newest_letters.get(&hash).is_some_and(|letter| *letter < position) {
            self.staleness.newest_letters.remove(&hash);
        }
        self.note_crowding(key);
    }

    pub(super) fn note_crowding(&mut self, key: &Key) {
        if self.latest_since().is_some() && self.lanes.find(key).is_some_and(|id| self.lanes.get(id).queue.len() > 1) {
            self.staleness.crowded.insert(key.clone());
        }
    }

    pub(super) fn on_perishable(&mut self, key: &Key, position: Position, end: Time) {
        // The lane's own copy of the key takes no more memory.
        let key = self.lanes.find(key).map_or(key, |id| &self.lanes.get(id).key).clone();
        self.staleness.perishable.add(position, end, key);
    }

    /// Forgets what is kept beside a message that has left its lane.
    pub(super) fn note_left(&mut self, item: Item) {
        if item.is_copy() {
            self.copies.remove(&item.position());
        }
        self.staleness.perishable.remove(item.position());
        self.returns.remove(item.position());
    }

    /// Takes note that this message of the log has left its lane for the DLQ.
    pub(super) fn note_dead(&mut self, key: &Key, in_log: Position) {
        if self.latest_since().is_none() {
            return;
        }
        let waiting = self.lanes.find(key).into_iter().flat_map(|id| &self.lanes.get(id).queue);
        if waiting.map(|item| self.log_position(*item)).all(|other| other < in_log) {
            let newest = self.staleness.newest_letters.entry(text_hash(key.as_str())).or_default();
            *newest = in_log.max(*newest);
        }
    }

    /// Sets, advances or lifts the gate of a seek.
    pub(super) fn set_gate(&mut self, gate: Option<(KeySelector, Position)>) {
        let (is_shut, old) = (self.latest_since().is_some(), self.lanes.gate().map(|old| (old.before, old.is_shut)));
        match (&gate, old) {
            (Some((_, before)), Some((start, false))) if start < *before => {
                self.staleness.perishable.unpark(start..*before)
            }
            (Some(_), Some((_, true))) if is_shut => {}
            _ => self.staleness.perishable.unpark(..),
        }
        self.lanes.set_gate(gate.map(|(keys, before)| Gate { keys, before, is_shut }));
    }

    /// Brings `delivery` into force. A snapshot does not hold what follows from it, so restoring one calls it too.
    pub(super) fn follow_delivery(&mut self, position: Position) {
        let (was_latest, is_latest) = (self.latest_since().is_some(), self.config().added.keeps_only_latest());
        if is_latest {
            self.staleness.latest_since.get_or_insert(position);
            let long = self.lanes.selected(&KeySelector::All).filter(|(_, lane)| lane.queue.len() > 1);
            self.staleness.crowded = long.map(|(_, lane)| lane.key.clone()).collect();
        } else {
            (self.staleness.latest_since, self.staleness.newest_letters, self.staleness.crowded) = Default::default();
        }
        if let Some(Gate { keys, before, .. }) = self.lanes.gate().filter(|_| was_latest || is_latest).cloned() {
            self.set_gate(Some((keys, before)));
        }
    }

    pub(super) fn on_let_go(
        &mut self,
        why: Stale,
        head: Position,
        gone: &[Position],
        context: &mut Context,
    ) -> Applied {
        let id = self.lane_with_head(head)?;
        let lane = self.lanes.get(id);
        let places: Option<Vec<_>> = gone.iter().map(|position| lane.place_of(*position)).collect();
        let mut places = places.ok_or(Broken("a message that was let go is not in its lane"))?;
        places.sort_unstable();
        let (key, items) = (lane.key.clone(), Vec::from_iter(places.iter().map(|place| lane.queue[*place])));
        self.void_lease(id, |position, _| gone.contains(&position));
        let mut trouble = self.lanes.edit(id, |lane| {
            lane.remove_at(&places);
            match (why, &mut lane.status) {
                (Stale::PastRetention, Status::Held { expired }) => *expired += places.len() as u64,
                // The newer message makes up for any gap.
                (Stale::Superseded, Status::Held { expired }) => *expired = 0,
                _ => {}
            }
            let trouble = lane.trouble.take_if(|_| places.first() == Some(&0));
            if places.first() == Some(&0) {
                lane.start_afresh();
            }
            trouble
        });
        for item in items {
            let in_log = self.log_position(item);
            self.note_left(item);
            match why.signature().and_then(|signature| signature.parse().ok()) {
                Some(signature) => {
                    self.note_dead(&key, in_log);
                    self.on_dead_lettered(item.position(), &signature, *trouble.take().unwrap_or_default(), context);
                }
                None if why == Stale::Lapsed => self.staleness.lapsed += 1,
                None => self.staleness.superseded += 1,
            }
        }
        if self.lanes.find(&key).is_none_or(|id| self.lanes.get(id).queue.len() <= 1) {
            self.staleness.forget_lane(&key);
        }
        Ok(())
    }
}
