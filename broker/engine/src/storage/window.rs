//! The messages that were read ahead for one subscription, and which to read next.
//!
//! A window that is filled and then used up is half empty on average. So the journal is cut into slices, by the numbers
//! of its entries, and one slice is read after each step of deliveries, with all that it has for the next round of
//! steps. The window stays nearly full, the journal is read less often, and consumers go on meanwhile.
//!
//! Places in the order of delivery count only the messages that it had or should have had, and so no fresh ones.

use std::collections::BTreeMap;

use keylane_model::Position;

use super::{Stored, pack::Pack};
use crate::base::Answer;

const SLICES: usize = 8;
/// The window is fullest after a pass. Its slices then reach 2 to 9 steps ahead, and a pack spans half a step.
const FULLEST_STEPS: usize = 6;

#[derive(Default)]
pub(crate) struct Window {
    slices: [Slice; SLICES],
    step: usize,
    /// The place of the next delivery.
    place: usize,
    /// How many messages it had when they were wanted, less a forfeit for each fresh start. Steps grow with it.
    merit: usize,
    /// Since the last pass.
    missed: usize,
    bytes_each: usize,
}

#[derive(Default)]
struct Slice {
    /// Each with the place before which its messages should be delivered. The soonest comes first.
    packs: Vec<(usize, Pack)>,
    reach: usize,
    /// How many entries its pass read from the store.
    cost: usize,
}

/// One pass over the journal.
pub(crate) struct Pass {
    start: usize,
    step: usize,
    /// How far from `start` it reads each slice, if at all.
    reaches: [usize; SLICES],
    /// The bytes that it may add.
    pub room: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PackId {
    slice: usize,
    end: usize,
}

/// What a pass has found.
#[derive(Default)]
pub(crate) struct Haul {
    pub packs: BTreeMap<PackId, Pack>,
    /// A position in each entry that it read from the store.
    pub read: Vec<Position>,
}

fn slice_of(position: Position) -> usize {
    position.seq() as usize % SLICES
}

impl Window {
    pub fn weight(&self) -> usize {
        size_of::<Self>() + self.slices.iter().map(Slice::weight).sum::<usize>()
    }

    pub fn take(&mut self, position: Position) -> Answer<Option<Stored>> {
        let found = self.slices[slice_of(position)].packs.iter().find_map(|(_, pack)| pack.get(position));
        if found.is_some() {
            (self.place, self.merit) = (self.place + 1, self.merit + 1);
        }
        found.transpose()
    }

    /// Counts messages that were read around it.
    pub fn note_misses(&mut self, count: usize) {
        (self.place, self.missed) = (self.place + count, self.missed + count);
    }

    /// Starts afresh if reading around it, with this many more, would have cost as much as filling it did.
    pub fn clear_if_astray(&mut self, missing: usize) {
        if self.missed + missing >= self.cost() {
            (self.slices, self.merit) = (Default::default(), self.merit / 4);
        }
    }

    /// Whether a slice has only a step left, which is the time that its pass then has.
    pub fn runs_low(&self) -> bool {
        self.slices.iter().any(|slice| slice.reach <= self.place + self.step)
    }

    /// How many entries were read from the store to fill it.
    pub fn cost(&self) -> usize {
        self.slices.iter().map(|slice| slice.cost).sum()
    }

    /// Lets go of the messages whose place has passed, unless they may be among this many leased ones.
    pub fn drop_used(&mut self, leased: usize) {
        self.slices.iter_mut().for_each(|slice| slice.packs.retain(|(end, _)| end + leased > self.place));
    }

    /// For a forecast that starts with this many leased messages. Each slice that runs low goes a step past the others.
    pub fn plan(&self, leased: usize, room: usize) -> Pass {
        let fitting = (room / self.bytes_each.max(1)).saturating_sub(leased) / FULLEST_STEPS;
        let step = (self.merit / 2).max(leased).min(fitting).max(2);
        let mut order: [_; SLICES] = std::array::from_fn(|number| (self.slices[number].reach, number));
        order.sort_unstable();
        let mut furthest = order[SLICES - 1].0.saturating_sub(self.place).max(step);
        let mut pass = Pass { start: self.place, step, reaches: [0; SLICES], room };
        for (reach, number) in order {
            if reach <= self.place + step.max(self.step) {
                furthest = (furthest + step).min((SLICES + 1) * step);
                pass.reaches[number] = furthest;
            } else {
                pass.room = pass.room.saturating_sub(self.slices[number].weight());
            }
        }
        pass
    }

    pub fn fill(&mut self, pass: &Pass, Haul { packs, read }: Haul) {
        let (bytes, count) = packs.values().fold((0, 0), |(bytes, count), it| (bytes + it.weight(), count + it.len()));
        self.bytes_each = bytes.checked_div(count).unwrap_or(self.bytes_each);
        (self.step, self.missed) = (pass.step, 0);
        for (number, reach) in pass.reaches.into_iter().enumerate().filter(|(_, reach)| *reach > 0) {
            let cost = read.iter().filter(|position| slice_of(**position) == number).count();
            self.slices[number] = Slice { packs: Vec::new(), reach: pass.start + reach, cost };
        }
        packs.into_iter().for_each(|(PackId { slice, end }, pack)| self.slices[slice].packs.push((end, pack)));
    }
}

impl Slice {
    fn weight(&self) -> usize {
        self.packs.iter().map(|(_, pack)| pack.weight()).sum()
    }
}

impl Pass {
    /// How long a forecast it needs.
    pub fn horizon(&self) -> usize {
        self.reaches.into_iter().max().unwrap_or(0)
    }

    /// The messages of a forecast that it reads, each with its pack.
    pub fn choose(&self, forecast: impl Iterator<Item = Position>) -> Vec<(Position, PackId)> {
        let choose = |(place, position): (usize, _)| {
            let slice = slice_of(position);
            let end = || self.start + (place + 1).next_multiple_of(self.step / 2);
            (place < self.reaches[slice]).then(|| (position, PackId { slice, end: end() }))
        };
        forecast.enumerate().filter_map(choose).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use keylane_lanes::journal::{Body, Content, Kind, Record};

    use super::*;

    const ENTRIES: u64 = 200;
    const MESSAGES: usize = 20_000;
    const LEASED: usize = 10;

    /// Neighbours in this order are far apart in the journal.
    fn scattered(stride: u64) -> Vec<Position> {
        let position = |number: u64| Position::new(number % ENTRIES, (number / ENTRIES) as usize);
        (0..MESSAGES as u64).map(|place| position(place * stride % MESSAGES as u64)).collect()
    }

    fn stored(position: Position) -> Stored {
        let (key, body) = ("k".parse().unwrap(), Body::Inline(Content::default()));
        let record = Record { key, kind: Kind::Published { offset: 0 }, body, idempotency: None, notes: None };
        Stored { position, at: Default::default(), record }
    }

    fn room_for(messages: usize) -> usize {
        messages * Pack::default().push(stored(Position::default()))
    }

    /// Answers how many entries it read.
    fn pass(window: &mut Window, forecast: &[Position], room: usize) -> usize {
        window.drop_used(LEASED);
        let (pass, mut haul) = (window.plan(LEASED, room), Haul::default());
        let mut wanted = pass.choose(forecast.iter().copied());
        wanted.sort_unstable();
        for (position, pack) in &wanted {
            haul.packs.entry(*pack).or_default().push(stored(*position));
        }
        assert!(haul.packs.values().map(Pack::weight).sum::<usize>() <= pass.room, "the pass outgrows its room");
        haul.read = Vec::from_iter(BTreeSet::from_iter(wanted.iter().map(|(at, _)| Position::start_of(at.seq()))));
        let entries = haul.read.len();
        window.fill(&pass, haul);
        entries
    }

    /// Answers how many entries the passes read, and how many messages were read around them.
    fn deliver(window: &mut Window, order: &[Position], count: usize, room: usize) -> (usize, usize) {
        let (mut entries, mut around) = (0, 0);
        for (place, leased) in (0..count).step_by(LEASED).zip(order.chunks(LEASED)) {
            let mut missing = leased.to_vec();
            missing.retain(|position| window.take(*position).unwrap().is_none());
            if !missing.is_empty() {
                window.clear_if_astray(missing.len());
            }
            if window.runs_low() {
                entries += pass(window, &order[place..], room);
                missing.retain(|position| window.take(*position).unwrap().is_none());
            }
            window.note_misses(missing.len());
            around += missing.len();
        }
        (entries, around)
    }

    #[test]
    fn a_scattered_backlog_takes_fewer_reads_than_whole_windows_would() {
        const HELD: usize = 1000;
        let (entries, around) = deliver(&mut Window::default(), &scattered(7919), MESSAGES, room_for(HELD));
        assert!(around == 0 && entries < MESSAGES / HELD * ENTRIES as usize * 9 / 10, "{entries} and {around}");
    }

    #[test]
    fn a_window_shrinks_while_its_forecasts_are_wrong() {
        let (window, room) = (&mut Window::default(), room_for(4000));
        deliver(window, &scattered(7919), MESSAGES / 2, room);
        let steps = [(); 5].map(|()| {
            window.clear_if_astray(ENTRIES as usize);
            pass(window, &scattered(7919), room);
            window.step
        });
        assert!(steps[0] > 10 * LEASED && steps[4] == LEASED, "{steps:?}");
    }

    #[test]
    fn a_window_starts_afresh_when_the_order_changes() {
        let (window, room) = (&mut Window::default(), room_for(4000));
        deliver(window, &scattered(7919), MESSAGES / 2, room);
        let (_, around) = deliver(window, &scattered(104_729), MESSAGES, room);
        assert!((1..=2 * ENTRIES as usize).contains(&around), "{around}");
    }
}
