//! The messages that were read ahead for one subscription, and when to read more.

use std::{collections::VecDeque, sync::Arc};

use keylane_lanes::{Grant, Item, journal::Ending};
use keylane_model::Position;
use tokio_util::sync::{CancellationToken, DropGuard, WaitForCancellationFutureOwned};

use super::{
    Stored,
    kept::{Kept, weight_of},
    plan::{Leg, PERIOD, Plan, Planner},
    returns::Returns,
    scattered::Gathered,
};
use crate::base::Answer;

/// Plans count on this much of a window. The rest is for reading a leg before it is wanted.
const PLANNED: f64 = 0.96;
/// No more are started unless a receive waits for them, so that other windows get their turns.
const PASSES: usize = 8;
/// This part of a window is taken between two plans at least, which pays for the forecast.
const PAUSE_SHARE: usize = 8;

#[derive(Default)]
pub(crate) struct Window {
    messages: Kept<Position>,
    /// The legs that were started lately, each with the signal that its pass has ended.
    passes: Vec<(Arc<Leg>, CancellationToken)>,
    legs: VecDeque<Leg>,
    taken_bytes: usize,
    density: Density,
    round: Round,
    returns: Returns,
}

/// What has happened under the present plan.
#[derive(Default)]
struct Round {
    /// The next plan waits until this much has been taken in all.
    lasts_until: usize,
    entries_in_sight: usize,
    /// Otherwise the cache has what is wanted, and no more plans are needed.
    has_read_the_store: bool,
    /// Messages that receives had to read by themselves.
    missed: usize,
}

/// What the messages of recent passes weighed, and what their items had allowed.
#[derive(Default)]
struct Density {
    weight: usize,
    allowed: usize,
}

impl Density {
    fn ratio(&self) -> f64 {
        if self.allowed == 0 { 1.0 } else { self.weight as f64 / self.allowed as f64 }
    }

    /// The allowed bytes that fit into `room`, beside the largest plan that they can have.
    fn allowed_in(&self, room: f64) -> usize {
        let plan = (PERIOD * size_of::<Item>()) as f64 / Item::new(Position::default(), 1).max_bytes() as f64;
        (room / (self.ratio() + plan)) as usize
    }

    fn fade(&mut self) {
        *self = Self { weight: self.weight / 2, allowed: self.allowed / 2 };
    }
}

/// A leg on its way into the window. It ends when it is added or dropped.
pub(crate) struct Pass {
    leg: Arc<Leg>,
    _end: DropGuard,
}

impl Pass {
    /// They are sorted.
    pub fn positions(&self) -> Vec<Position> {
        self.leg.positions().collect()
    }
}

impl Window {
    pub fn weight(&self) -> usize {
        self.weight_ahead() + self.returns.weight()
    }

    fn weight_ahead(&self) -> usize {
        size_of::<Self>() + self.messages.weight() + self.legs.iter().map(Leg::weight).sum::<usize>()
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

    fn under_way(&self) -> impl Iterator<Item = &Leg> {
        self.passes.iter().filter(|(_, end)| !end.is_cancelled()).map(|(leg, _)| &**leg)
    }

    /// Those of these messages that are not on their way, each with the number of the next leg that has it.
    fn unread(&self, missing: &[Position]) -> Vec<(Position, Option<usize>)> {
        let under_way: Vec<_> = self.under_way().collect();
        let unread = missing.iter().copied().filter(|position| !under_way.iter().any(|leg| leg.has(*position)));
        unread.map(|position| (position, self.legs.iter().position(|leg| leg.has(position)))).collect()
    }

    /// Whether reading around the plan has cost as much as starting afresh would. Passes under way may yet save it.
    fn has_failed(&self, missing: &[Position]) -> bool {
        let unplanned = || self.unread(missing).iter().filter(|(_, leg)| leg.is_none()).count();
        !missing.is_empty()
            && self.under_way().next().is_none()
            && self.round.missed + unplanned() > self.round.entries_in_sight
    }

    /// A new plan is due when the last leg has been started, or when the plan has failed.
    pub fn replan_if_due(&mut self, missing: &[Position], room: usize) -> Option<Planner> {
        let Round { lasts_until, has_read_the_store, .. } = self.round;
        let is_done = self.legs.is_empty() && has_read_the_store && self.taken_bytes >= lasts_until;
        let starts_afresh = self.has_failed(missing);
        if starts_afresh {
            // What it holds may be wanted so late that it would keep the next legs out.
            self.messages = Kept::default();
        }
        (is_done || starts_afresh).then(|| {
            let mut held =
                Vec::from_iter(self.messages.keys().copied().chain(self.under_way().flat_map(Leg::positions)));
            held.sort();
            held.dedup();
            Planner { held, room: self.density.allowed_in(self.size(room) as f64 * PLANNED), starts_afresh }
        })
    }

    pub fn follow(&mut self, Plan { legs, unwanted, entries }: Plan, room: usize) {
        unwanted.into_iter().for_each(|position| drop(self.messages.take(&position)));
        let lasts_until = self.taken_bytes + self.size(room) / PAUSE_SHARE;
        (self.legs, self.round) = (legs, Round { lasts_until, entries_in_sight: entries, ..Round::default() });
        self.density.fade();
    }

    /// The next legs, as far as they fit. Those that a receive waits for need not wait for the window to grow.
    pub fn next_passes(&mut self, missing: &[Position], room: usize) -> Vec<Pass> {
        self.returns.fit(room);
        self.passes.retain(|(_, end)| !end.is_cancelled());
        let unread = self.unread(missing);
        let count = self.fitting(unread.iter().filter_map(|(_, leg)| *leg).max(), room);
        for (position, leg) in unread.into_iter().filter(|(_, leg)| leg.is_none_or(|number| number >= count)) {
            // Its receive reads it now, so it would come too late and stay until the next plan.
            leg.into_iter().for_each(|number| self.legs[number].remove(position));
            self.round.missed += 1;
        }
        let start = |leg| {
            let (leg, end) = (Arc::new(leg), CancellationToken::new());
            self.passes.push((Arc::clone(&leg), end.clone()));
            Pass { leg, _end: end.drop_guard() }
        };
        self.legs.drain(..count).map(start).collect()
    }

    fn fitting(&self, last_awaited: Option<usize>, room: usize) -> usize {
        let expected = |leg: &Leg| (leg.bytes() as f64 * self.density.ratio()) as usize;
        let mut weight = self.weight_ahead() + self.under_way().map(expected).sum::<usize>();
        let fits = |(number, leg): &(usize, &Leg)| {
            weight += expected(leg);
            if Some(*number) <= last_awaited {
                return weight <= self.room_ahead(room);
            }
            weight <= self.size(room) && self.passes.len() + number < PASSES
        };
        self.legs.iter().enumerate().take_while(fits).count()
    }

    /// The ends of the passes that bring any of these messages.
    pub fn arrivals(&self, missing: &[Position]) -> Vec<WaitForCancellationFutureOwned> {
        let awaited = self.passes.iter().filter(|(leg, _)| missing.iter().any(|position| leg.has(*position)));
        awaited.map(|(_, end)| end.clone().cancelled_owned()).collect()
    }

    /// Takes as many of a pass's messages as fit.
    pub fn add(&mut self, pass: Pass, Gathered { messages, entries_read }: Gathered, room: usize) {
        // Trimming may have taken some.
        if messages.len() == pass.leg.positions().count() {
            self.density.weight += messages.iter().map(|(_, message)| weight_of(message)).sum::<usize>();
            self.density.allowed += pass.leg.bytes();
        }
        let mut free = self.room_ahead(room).saturating_sub(self.weight_ahead());
        for (position, message) in messages {
            let Some(left) = free.checked_sub(weight_of(&message)) else { break };
            free = left;
            self.messages.add(position, message);
        }
        self.round.has_read_the_store |= entries_read > 0;
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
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

    fn gather(pass: &Pass) -> Gathered {
        Gathered {
            messages: pass.positions().iter().map(|position| (*position, stored(*position).pack())).collect(),
            entries_read: pass.positions().chunk_by(|one, next| one.seq() == next.seq()).count(),
        }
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
                    window.follow(planner.plan(leased, &upcoming), room);
                }
                for pass in window.next_passes(missing, room) {
                    let gathered = gather(&pass);
                    ahead += gathered.entries_read;
                    window.add(pass, gathered, room);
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
    fn one_reading_of_the_journal_serves_two_thirds_as_much_again_as_fits() {
        let (window, order) = (&mut Window::default(), shuffled(1));
        let (ahead, around) = deliver(window, FITTING, &order, 10_000);
        assert!(ahead + around <= 12 * ENTRIES, "{ahead} and {around} entries were read while it grew");
        let (ahead, around) = deliver(window, FITTING, &order[10_000..], 45_000);
        assert!(ahead <= 45_000 * ENTRIES / (FITTING * 5 / 3) && around == 0, "{ahead} and {around} were read");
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
        assert!(ahead <= 45_000 * ENTRIES / (FITTING * 5 / 3) && around <= 90, "{ahead} and {around} were read");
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

    /// A window at its full size whose plan has just failed, the leased messages that it lacks, and its first passes.
    fn started_afresh(order: &[Item]) -> (Window, Vec<Position>, Vec<Pass>) {
        let room = room_for(FITTING);
        let mut window = Window { taken_bytes: room, ..Window::default() };
        let (leased, upcoming) = order.split_at(RECEIVE);
        let missing: Vec<_> = leased.iter().map(|item| item.position()).collect();
        let planner = window.replan_if_due(&missing, room).unwrap();
        let upcoming = planner.enough_of(upcoming.iter().copied());
        window.follow(planner.plan(leased, &upcoming), room);
        let passes = window.next_passes(&missing, room);
        (window, missing, passes)
    }

    #[test]
    fn a_receive_waits_for_its_own_pass_alone_and_only_until_that_ends() {
        for is_read in [true, false] {
            let (mut window, missing, mut passes) = started_afresh(&shuffled(1));
            assert_eq!(passes.len(), PASSES);
            assert!(window.next_passes(&missing, room_for(FITTING)).is_empty() && window.round.missed == 0);
            let [arrival] = <[_; 1]>::try_from(window.arrivals(&missing)).unwrap();
            let (mut arrival, own) = (Box::pin(arrival), passes.remove(0));
            drop(passes.pop());
            assert!(arrival.as_mut().now_or_never().is_none());
            if is_read {
                let gathered = gather(&own);
                window.add(own, gathered, room_for(FITTING));
            } else {
                drop(own);
            }
            assert!(arrival.now_or_never().is_some());
            assert!(missing.iter().all(|position| window.take(&grant(*position)).unwrap().is_some() == is_read));
            assert_eq!(window.next_passes(&[], room_for(FITTING)).len(), 2);
        }
    }

    #[test]
    fn a_new_plan_leaves_out_what_is_on_its_way() {
        let (order, room) = (shuffled(1), room_for(FITTING));
        let (mut window, _, passes) = started_afresh(&order);
        window.legs.clear();
        window.round = Round { has_read_the_store: true, ..Round::default() };
        let planner = window.replan_if_due(&[], room).unwrap();
        let upcoming = planner.enough_of(order[RECEIVE..].iter().copied());
        let legs = planner.plan(&[], &upcoming).legs;
        let is_planned = |position| legs.iter().any(|leg| leg.has(position));
        assert!(!legs.is_empty() && !passes.iter().flat_map(Pass::positions).any(is_planned));
    }

    #[test]
    fn passes_keep_to_the_room_that_is_left_when_they_end() {
        let ((mut window, _, passes), room) = (started_afresh(&shuffled(1)), room_for(FITTING / 10));
        for pass in passes {
            let gathered = gather(&pass);
            window.add(pass, gathered, room);
        }
        assert!((room - room_for(1)..=room).contains(&window.weight()));
    }

    #[test]
    fn a_message_that_its_receive_has_to_read_is_not_read_again() {
        let (mut window, ..) = started_afresh(&shuffled(1));
        let late = window.legs[0].positions().next().unwrap();
        assert!(window.next_passes(&[late], 0).is_empty());
        let passes = window.next_passes(&[], room_for(FITTING));
        assert!(!passes.is_empty() && !passes.iter().flat_map(Pass::positions).any(|position| position == late));
    }

    #[test]
    fn a_window_too_small_for_a_receive_keeps_to_its_room() {
        for fitting in [0, 1, RECEIVE / 2] {
            let (_, around) = deliver(&mut Window::default(), fitting, &shuffled(1), 1000);
            assert!(around >= 1000 / RECEIVE * (RECEIVE - 2 * fitting));
        }
    }
}
