//! The messages that were read ahead for one subscription, and which to read next.
//!
//! A window that is filled and then used up is half empty on average. So the journal is cut into slices, by the numbers
//! of its entries, and one slice is read after each step of deliveries, with all that it has for the next round of
//! steps. The window stays nearly full, the journal is read less often, and consumers go on meanwhile.
//!
//! Places in the order of delivery are counted from the window's first.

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
    delivered: usize,
    /// How many of those it had.
    taken: usize,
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

/// What a pass has found.
#[derive(Default)]
pub(crate) struct Haul {
    /// By the numbers that the pass gave them.
    pub packs: Vec<Pack>,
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
        self.taken += usize::from(found.is_some());
        found.transpose()
    }

    /// Notes deliveries, and says whether a slice runs low. It does not while the cache has all the entries.
    pub fn runs_low_after(&mut self, deliveries: usize) -> bool {
        self.delivered += deliveries;
        self.cost() > 0 && self.slices.iter().any(|slice| self.is_low(slice))
    }

    /// Notes messages that it lacked, and says whether a pass is due. It starts afresh once reading around it has cost
    /// as much as filling it did.
    pub fn needs_pass_after(&mut self, misses: usize) -> bool {
        self.missed += misses;
        if self.missed >= self.cost() {
            self.slices = Default::default();
        }
        self.slices.iter().any(|slice| self.is_low(slice))
    }

    /// Plans for a forecast that starts with this many leased messages. Steps grow as the window is used.
    pub fn plan(&mut self, leased: usize, room: usize) -> Pass {
        let fitting = (room / self.bytes_each.max(1)).saturating_sub(leased) / FULLEST_STEPS;
        let step = (self.taken / 2).max(leased).min(fitting).max(2);
        let mut order: [_; SLICES] = std::array::from_fn(|number| (self.slices[number].reach, number));
        order.sort_unstable();
        let mut furthest = order[SLICES - 1].0.saturating_sub(self.delivered).max(step);
        let (mut reaches, mut kept) = ([0; SLICES], 0);
        for (reach, number) in order {
            let slice = &mut self.slices[number];
            slice.packs.retain(|(end, _)| end + leased > self.delivered);
            if reach <= self.delivered + step.max(self.step) {
                furthest = (furthest + step).min((SLICES + 1) * step);
                reaches[number] = furthest;
            } else {
                kept += slice.weight();
            }
        }
        Pass { start: self.delivered, step, reaches, room: room.saturating_sub(kept) }
    }

    pub fn fill(&mut self, pass: &Pass, Haul { packs, read }: Haul) {
        let (bytes, count) = packs.iter().fold((0, 0), |(bytes, count), it| (bytes + it.weight(), count + it.len()));
        self.bytes_each = bytes.checked_div(count).unwrap_or(self.bytes_each);
        (self.step, self.missed) = (pass.step, 0);
        for (number, reach) in pass.reaches.into_iter().enumerate().filter(|(_, reach)| *reach > 0) {
            let cost = read.iter().filter(|position| slice_of(**position) == number).count();
            self.slices[number] = Slice { packs: Vec::new(), reach: pass.start + reach, cost };
        }
        for (number, pack) in packs.into_iter().enumerate().filter(|(_, pack)| pack.len() > 0) {
            let end = pass.start + (number / SLICES + 1) * (pass.step / 2);
            self.slices[number % SLICES].packs.push((end, pack));
        }
    }

    /// Its pass then has a step's time.
    fn is_low(&self, slice: &Slice) -> bool {
        slice.reach <= self.delivered + self.step
    }

    fn cost(&self) -> usize {
        self.slices.iter().map(|slice| slice.cost).sum()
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

    /// The messages of a forecast that it reads, each with the number of its pack.
    pub fn choose(&self, forecast: impl Iterator<Item = Position>) -> Vec<(Position, usize)> {
        let places = forecast.zip(0..self.horizon());
        let chosen = places.filter(|(position, place)| *place < self.reaches[slice_of(*position)]);
        chosen.map(|(position, place)| (position, place / (self.step / 2) * SLICES + slice_of(position))).collect()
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
        let (pass, mut haul) = (window.plan(LEASED, room), Haul::default());
        let mut wanted = pass.choose(forecast.iter().copied());
        wanted.sort_unstable();
        for (position, pack) in &wanted {
            haul.packs.resize_with(haul.packs.len().max(pack + 1), Pack::default);
            haul.packs[*pack].push(stored(*position));
        }
        assert!(haul.packs.iter().map(Pack::weight).sum::<usize>() <= pass.room, "the pass outgrows its room");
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
            if !missing.is_empty() && window.needs_pass_after(missing.len()) {
                entries += pass(window, &order[place..], room);
                missing.retain(|position| window.take(*position).unwrap().is_none());
            }
            around += missing.len();
            if window.runs_low_after(LEASED) {
                entries += pass(window, &order[place..], room);
            }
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
    fn a_window_starts_afresh_when_the_order_changes() {
        let (window, room) = (&mut Window::default(), room_for(4000));
        deliver(window, &scattered(7919), MESSAGES / 2, room);
        let (_, around) = deliver(window, &scattered(104_729), MESSAGES, room);
        assert!((1..=2 * ENTRIES as usize).contains(&around), "{around}");
    }
}
