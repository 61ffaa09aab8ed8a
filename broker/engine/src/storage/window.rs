//! The messages that were read ahead for one subscription, and when to read more.

use std::collections::VecDeque;

use keylane_lanes::{
    Grant, Item,
    journal::{Ending, Packed},
};
use keylane_model::Position;

use super::{
    Stored,
    kept::{Kept, weight_of},
    plan::{LEGS, Plan, Planner},
    returns::Returns,
};
use crate::base::Answer;

/// What a round serves, in windows. The rest of 2 is room for reading a leg before it is wanted.
const ROUND: f64 = 1.8;

#[derive(Default)]
pub(crate) struct Window {
    messages: Kept<Position>,
    /// Each is sorted.
    legs: VecDeque<Vec<Item>>,
    taken_bytes: usize,
    /// What the last pass's messages weighed, for each byte that their items allowed.
    density: Option<f64>,
    round: Round,
    returns: Returns,
}

/// What has happened under the present plan.
#[derive(Default)]
struct Round {
    /// The next plan waits until this much has been taken in all.
    lasts_until: usize,
    entries_read: usize,
    entries_read_before: usize,
    /// Messages that receives had to read by themselves.
    missed: usize,
}

/// The messages of some legs, on their way into the window.
pub(crate) struct Pass {
    items: Vec<Item>,
    room: usize,
    packed: Vec<(Position, Packed)>,
    pub entries_read: usize,
}

fn bound(items: &[Item]) -> usize {
    items.iter().map(|item| item.max_bytes()).sum()
}

impl Window {
    pub fn weight(&self) -> usize {
        self.weight_ahead() + self.returns.weight()
    }

    fn weight_ahead(&self) -> usize {
        size_of::<Self>() + self.messages.weight() + self.legs.iter().map(|leg| size_of_val(&**leg)).sum::<usize>()
    }

    pub fn take(&mut self, grant: &Grant) -> Answer<Option<Stored>> {
        let position = grant.position;
        let Some(packed) = self.returns.take(position).or_else(|| self.messages.take(&position)) else {
            return Ok(None);
        };
        self.taken_bytes += weight_of(&packed);
        let stored = Stored::unpack(position, &packed)?;
        self.returns.note_given(grant, packed);
        Ok(Some(stored))
    }

    pub fn note_nacked(&mut self, endings: &[Ending], room: usize) {
        self.returns.note_nacked(endings, room);
    }

    /// It grows by as much as it is used.
    fn size(&self, room: usize) -> usize {
        self.room_ahead(room).min(self.taken_bytes)
    }

    fn room_ahead(&self, room: usize) -> usize {
        room - self.returns.share_of(room)
    }

    fn leg_with(&self, position: Position) -> Option<usize> {
        self.legs.iter().position(|leg| leg.binary_search_by_key(&position, |item| item.position()).is_ok())
    }

    /// A new plan is due when the last has been carried out, or when reading around it costs as much as a round.
    /// In that case the window starts empty.
    pub fn replan_if_due(&mut self, missing: &[Position], room: usize) -> Option<Planner> {
        let Round { lasts_until, entries_read, entries_read_before, missed } = self.round;
        let is_done = self.legs.is_empty() && entries_read > 0 && self.taken_bytes >= lasts_until;
        let unplanned = missing.iter().filter(|position| self.leg_with(**position).is_none()).count();
        let has_failed = !missing.is_empty() && missed + unplanned > entries_read.max(entries_read_before);
        if has_failed {
            // What it holds may be wanted so late that it would keep the next legs out.
            self.messages = Kept::default();
        }
        (is_done || has_failed).then(|| Planner {
            held: self.messages.keys().copied().collect(),
            stride: (self.size(room) as f64 * ROUND / self.density.unwrap_or(1.0)) as usize / LEGS,
        })
    }

    pub fn follow(&mut self, Plan { legs, unwanted }: Plan, room: usize) {
        unwanted.into_iter().for_each(|position| drop(self.messages.take(&position)));
        let lasts_until = self.taken_bytes + self.size(room) / LEGS;
        (self.legs, self.round) =
            (legs, Round { lasts_until, entries_read_before: self.round.entries_read, ..Round::default() });
    }

    /// The next legs, as far as they fit. Those that a receive waits for need not wait for the window to grow.
    pub fn next_pass(&mut self, missing: &[Position], room: usize) -> Option<Pass> {
        self.returns.fit(room);
        let awaited: Vec<_> = missing.iter().map(|position| self.leg_with(*position)).collect();
        let (last_awaited, mut weight) = (awaited.iter().copied().max().flatten(), self.weight_ahead());
        let (size, room) = (self.size(room), self.room_ahead(room));
        let fitting = self.legs.iter().enumerate().take_while(|(number, leg)| {
            weight += (bound(leg) as f64 * self.density.unwrap_or(1.0)) as usize;
            weight <= if Some(*number) <= last_awaited { room } else { size }
        });
        let count = fitting.count();
        self.round.missed += awaited.iter().filter(|leg| leg.is_none_or(|number| number >= count)).count();
        let mut items: Vec<_> = self.legs.drain(..count).flatten().collect();
        items.sort_unstable();
        items.dedup_by_key(|item| item.position());
        let room = room.saturating_sub(self.weight_ahead());
        (!items.is_empty()).then_some(Pass { items, room, packed: Vec::new(), entries_read: 0 })
    }

    pub fn add(&mut self, Pass { items, packed, entries_read, .. }: Pass) {
        let (before, allowed) = (self.messages.weight(), bound(&items[..packed.len().min(items.len())]));
        for (position, message) in packed {
            self.messages.add(position, message);
        }
        if self.messages.weight() > before {
            self.density = Some((self.messages.weight() - before) as f64 / allowed as f64);
        }
        self.round.entries_read += entries_read;
    }
}

impl Pass {
    /// They are sorted.
    pub fn positions(&self) -> Vec<Position> {
        self.items.iter().map(|item| item.position()).collect()
    }

    /// Says whether it had room.
    pub fn push(&mut self, position: Position, message: Packed) -> bool {
        let Some(left) = self.room.checked_sub(weight_of(&message)) else { return false };
        self.room = left;
        self.packed.push((position, message));
        true
    }
}

#[cfg(test)]
mod tests {
    use keylane_lanes::{
        Receipt,
        journal::{Attempt, Body, Content, Kind, Next, Record},
    };
    use keylane_model::Time;
    use xxhash_rust::xxh3::xxh3_64_with_seed;

    use super::*;

    const ENTRIES: usize = 120;
    const PER_ENTRY: usize = 500;
    const PAYLOAD_BYTES: usize = 300;
    const RECEIVE: usize = 20;
    const FITTING: usize = 3000;

    fn stored(position: Position) -> Stored {
        let payload = vec![b'1'; PAYLOAD_BYTES].into();
        let content = Content { payload, headers: Default::default(), history: None, annex: None };
        let (key, kind) = ("k".parse().unwrap(), Kind::Published { offset: 0 });
        let record = Record { key, kind, body: Body::Inline(content), idempotency: None, notes: None };
        Stored { position, at: Time::from_millis(0), record }
    }

    fn grant(position: Position) -> Grant {
        let (number, at) = (position.bits(), Time::from_millis(0));
        let receipt = Receipt { number, first_deadline: at };
        Grant { position, attempt: 1, fence: number, receipt, deadline: at, received: (0, at) }
    }

    fn ending(&Grant { position, fence, deadline: at, .. }: &Grant, next: Next) -> Ending {
        Ending { position, attempt: Attempt { fence, number: 1, consumer: None, started_at: at, ended_at: at }, next }
    }

    fn retried(grant: &Grant) -> [Ending; 1] {
        [ending(grant, Next::RetryAt(grant.deadline))]
    }

    fn room_for(messages: usize) -> usize {
        messages * weight_of(&stored(Position::new(0, 0)).pack())
    }

    fn in_order() -> Vec<Item> {
        let position = |number| Position::new((number / PER_ENTRY) as u64, number % PER_ENTRY);
        (0..ENTRIES * PER_ENTRY).map(|number| Item::new(position(number), PAYLOAD_BYTES)).collect()
    }

    fn shuffled(seed: u64) -> Vec<Item> {
        let mut items = in_order();
        items.sort_by_cached_key(|item| xxh3_64_with_seed(&item.position().bits().to_be_bytes(), seed));
        items
    }

    /// Delivers the first `count` of `order`. Answers how many entries were read, ahead and around the window.
    fn deliver(window: &mut Window, fitting: usize, order: &[Item], count: usize) -> (usize, usize) {
        let (room, mut ahead, mut around) = (room_for(fitting), 0, 0);
        let lacks = |window: &mut Window, position: &Position| {
            let (counted, found) = (window.weight(), window.take(&grant(*position)).unwrap());
            assert!(window.weight() <= counted, "the cache learns the weight only after a pass");
            found.inspect(|found| assert_eq!(*found, stored(*position))).is_none()
        };
        for start in (0..count).step_by(RECEIVE) {
            let (leased, upcoming) = order[start..].split_at(RECEIVE);
            let mut read_on = |window: &mut Window, missing: &[Position]| {
                if let Some(planner) = window.replan_if_due(missing, room) {
                    let upcoming = planner.enough_of(upcoming.iter().copied());
                    window.follow(planner.plan(leased, &upcoming, !missing.is_empty()), room);
                }
                if let Some(mut pass) = window.next_pass(missing, room) {
                    pass.entries_read = pass.positions().chunk_by(|one, next| one.seq() == next.seq()).count();
                    pass.positions().into_iter().for_each(|position| _ = pass.push(position, stored(position).pack()));
                    ahead += pass.entries_read;
                    window.add(pass);
                }
                assert!(window.messages.weight() <= room);
            };
            let missing: Vec<_> = leased.iter().map(|item| item.position()).filter(|it| lacks(window, it)).collect();
            if !missing.is_empty() {
                read_on(window, &missing);
            }
            around += missing.iter().filter(|it| lacks(window, it)).count();
            read_on(window, &[]);
        }
        (ahead, around)
    }

    #[test]
    fn one_reading_of_the_journal_serves_half_as_much_again_as_fits() {
        let (window, order) = (&mut Window::default(), shuffled(1));
        let (ahead, around) = deliver(window, FITTING, &order, 10_000);
        assert!(ahead + around <= 12 * ENTRIES, "{ahead} and {around} entries were read while it grew");
        let (ahead, around) = deliver(window, FITTING, &order[10_000..], 45_000);
        assert!(ahead <= 45_000 * ENTRIES / (FITTING * 3 / 2) && around == 0, "{ahead} and {around} were read");
    }

    #[test]
    fn a_backlog_that_is_wanted_in_order_is_read_about_once() {
        let (ahead, around) = deliver(&mut Window::default(), FITTING, &in_order(), ENTRIES * PER_ENTRY);
        assert!(ahead + around <= ENTRIES * 3 / 2, "{ahead} and {around} entries were read");
    }

    #[test]
    fn one_receive_reads_little_more_than_its_own() {
        let (ahead, around) = deliver(&mut Window::default(), FITTING, &shuffled(1), RECEIVE);
        assert!(ahead <= 3 * RECEIVE && around == 0, "{ahead} and {around} entries were read");
    }

    #[test]
    fn a_forecast_that_fails_costs_no_more_reads_than_a_round_does() {
        let window = &mut Window::default();
        deliver(window, FITTING, &shuffled(1), 10_000);
        let (_, around) = deliver(window, FITTING, &shuffled(2), 10_000);
        assert!(around <= ENTRIES, "{around} entries were read around it");
    }

    #[test]
    fn messages_that_come_again_cost_a_read_each_and_leave_the_plan_whole() {
        let (window, first) = (&mut Window::default(), shuffled(1));
        deliver(window, FITTING, &first, 10_000);
        let mut order = first[10_000..].to_vec();
        (0..order.len()).step_by(500).zip(&first).for_each(|(place, again)| order.insert(place, *again));
        let (ahead, around) = deliver(window, FITTING, &order, 45_000);
        assert!(ahead <= 45_000 * ENTRIES / (FITTING * 3 / 2) && around <= 90, "{ahead} and {around} were read");
    }

    #[test]
    fn once_a_message_has_been_nacked_the_next_ones_are_kept_for_their_next_turn() {
        // So that fences rise.
        let (window, order) = (&mut Window::default(), in_order());
        let mut is_kept = |start: usize, is_nacked: bool| {
            deliver(window, FITTING, &order[start..], 5000);
            let last = grant(order[start + 4999].position());
            let counted = window.weight();
            window.note_nacked(&retried(&last)[..usize::from(is_nacked)], room_for(FITTING));
            assert!(window.weight() <= counted.min(room_for(FITTING)));
            window.take(&last).unwrap().inspect(|found| assert_eq!(*found, stored(last.position))).is_some()
        };
        assert_eq!([is_kept(0, true), is_kept(5000, true), is_kept(10_000, false)], [false, true, false]);
    }

    #[test]
    fn the_followers_of_a_message_that_is_not_tried_again_are_kept() {
        let (window, order, room) = (&mut Window::default(), in_order(), room_for(FITTING));
        window.note_nacked(&retried(&grant(order[0].position())), room);
        deliver(window, FITTING, &order, 5000);
        // A head that was redriven or repaired is later in the journal than its followers.
        for (places, fence) in [([5000, 5001], u64::MAX - 1), ([5003, 5002], u64::MAX)] {
            let lease = places.map(|place| Grant { fence, ..grant(order[place].position()) });
            assert!(lease.iter().all(|grant| window.take(grant).unwrap().is_some()));
            window.note_nacked(&[ending(&lease[0], Next::Held)], room);
            assert_eq!(lease.map(|grant| window.take(&grant).unwrap().is_some()), [false, true]);
        }
    }

    #[test]
    fn a_nack_from_when_the_window_had_far_more_room_does_not_stop_its_reading() {
        let (window, order) = (&mut Window::default(), shuffled(1));
        window.note_nacked(&retried(&grant(order[0].position())), room_for(5 * FITTING));
        deliver(window, FITTING, &order, 10_000);
        let (ahead, around) = deliver(window, FITTING, &order[10_000..], 45_000);
        assert!(ahead <= 45_000 * ENTRIES / FITTING && around == 0, "{ahead} and {around} were read");
    }

    #[test]
    fn a_window_too_small_for_a_receive_keeps_to_its_room() {
        for fitting in [0, 1, RECEIVE / 2] {
            let (_, around) = deliver(&mut Window::default(), fitting, &shuffled(1), 1000);
            assert!(around >= 1000 / RECEIVE * (RECEIVE - 2 * fitting));
        }
    }
}
