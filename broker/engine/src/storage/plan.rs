//! Which messages a window is to read, and in what order.
//!
//! A plan plays the coming deliveries through. When the turn of a message comes that the window would lack, its entry
//! is read, and that read takes along the entry's next messages as far as they are worth their room. That is lot sizing
//! after Silver and Meal. Room is the dearer the less of it is free, so the window stays nearly full, and entries
//! with few messages to give are read more rarely than those with many.
//!
//! Sizes and times are both in the bytes that items allow: a message waits for as many as are delivered before it.

use std::collections::VecDeque;

use foldhash::HashMap;
use keylane_lanes::Item;
use keylane_model::{Position, Seq};

/// A plan lasts for this many windows of deliveries.
pub(super) const PERIOD: usize = 2;
/// It looks this many ahead, so that its last reads too know what to take along.
const SIGHT: usize = 5;
/// Reads are joined into legs, which take this part of a window each, unless one read is more.
const LEG_SHARE: usize = 64;

/// What is kept of a window while the owner is asked what comes next.
pub(crate) struct Planner {
    /// Those on their way too. They are sorted.
    pub(super) held: Vec<Position>,
    pub(super) room: usize,
    /// Only then does it read leased messages, since a window that works has given out most of them already.
    pub(super) starts_afresh: bool,
}

pub(crate) struct Plan {
    pub(super) legs: VecDeque<Leg>,
    pub(super) unwanted: Vec<Position>,
    /// How many have messages in sight. Each would be read again if the window started afresh.
    pub(super) entries: usize,
}

/// Messages that are read together.
#[derive(Default)]
pub(super) struct Leg {
    /// They are sorted.
    items: Vec<Item>,
    bytes: usize,
}

/// A message that is neither held nor in a leg yet.
struct Lack {
    turn: usize,
    item: Item,
}

impl Planner {
    /// As many of the messages whose turn comes next as a plan can use.
    pub fn enough_of(&self, upcoming: impl Iterator<Item = Item>) -> Vec<Item> {
        in_turn(upcoming).take_while(|(turn, _)| *turn < SIGHT * self.room).map(|(_, item)| item).collect()
    }

    pub fn plan(self, leased: &[Item], upcoming: &[Item]) -> Plan {
        let mut is_wanted = vec![false; self.held.len()];
        let mut holds = |item: Item| self.held.binary_search(&item.position()).map(|at| is_wanted[at] = true).is_ok();
        let (mut first, unheld) = (Leg::default(), Vec::from_iter(leased.iter().copied().filter(|item| !holds(*item))));
        if self.starts_afresh {
            first.extend(unheld);
        }
        let (mut lacks, mut load) = (HashMap::<Seq, VecDeque<Lack>>::default(), 0);
        for (turn, item) in in_turn(upcoming.iter().copied()) {
            let of_entry = lacks.entry(item.position().seq()).or_default();
            if holds(item) {
                load += item.max_bytes();
            } else {
                of_entry.push_back(Lack { turn, item });
            }
        }

        let (mut legs, mut leg) = (VecDeque::from([first]), Leg::default());
        for (_, item) in in_turn(upcoming.iter().copied()).take_while(|(turn, _)| *turn < PERIOD * self.room) {
            if let Some(lacks) = lacks.get_mut(&item.position().seq())
                && lacks.front().is_some_and(|first| first.item == item)
            {
                let (count, bytes) = self.lot(lacks, self.room.saturating_sub(load));
                if leg.bytes + bytes > self.room / LEG_SHARE {
                    legs.push_back(std::mem::take(&mut leg));
                }
                leg.extend(lacks.drain(..count).map(|lack| lack.item));
                load += bytes;
            }
            load -= item.max_bytes();
        }
        legs.push_back(leg);
        legs.retain(|leg| !leg.items.is_empty());
        legs.iter_mut().for_each(Leg::close);
        let unwanted = self.held.into_iter().zip(is_wanted).filter(|(_, is_wanted)| !is_wanted);
        Plan { legs, unwanted: unwanted.map(|(position, _)| position).collect(), entries: lacks.len() }
    }

    /// How many of an entry's messages one read takes, and their bytes: as many as cost least for the time until the
    /// next read, or until the end of sight. Keeping a message costs its size times its wait. A read costs as much as
    /// keeping what is free would, if that were filled with the very next messages.
    fn lot(&self, lacks: &VecDeque<Lack>, free: usize) -> (usize, usize) {
        let (now, mut cost, mut bytes) = (lacks[0].turn, (free as f64).powi(2) / 2.0, 0);
        let next_reads = lacks.iter().skip(1).map(|next| next.turn).chain([SIGHT * self.room]);
        let lots = lacks.iter().zip(next_reads).zip(1..).map_while(|((Lack { turn, item }, next_read), count)| {
            bytes += item.max_bytes();
            cost += item.max_bytes() as f64 * (turn - now) as f64;
            (count == 1 || bytes <= free).then_some((cost / (next_read - now) as f64, (count, bytes)))
        });
        lots.min_by(|(one, _), (other, _)| one.total_cmp(other)).expect("a lot has its first message").1
    }
}

fn in_turn(items: impl Iterator<Item = Item>) -> impl Iterator<Item = (usize, Item)> {
    items.scan(0, |turn, item| Some((std::mem::replace(turn, *turn + item.max_bytes()), item)))
}

impl Leg {
    /// They are sorted.
    pub fn positions(&self) -> impl Iterator<Item = Position> {
        self.items.iter().map(|item| item.position())
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Its own, without that of its messages.
    pub fn weight(&self) -> usize {
        size_of_val(&*self.items)
    }

    pub fn has(&self, position: Position) -> bool {
        self.place_of(position).is_some()
    }

    pub fn remove(&mut self, position: Position) {
        self.bytes -= self.place_of(position).map_or(0, |place| self.items.remove(place).max_bytes());
    }

    fn place_of(&self, position: Position) -> Option<usize> {
        self.items.binary_search_by_key(&position, |item| item.position()).ok()
    }

    fn extend(&mut self, items: impl IntoIterator<Item = Item>) {
        self.items.extend(items.into_iter().inspect(|item| self.bytes += item.max_bytes()));
    }

    fn close(&mut self) {
        self.items.sort_unstable();
        self.items.dedup_by_key(|item| item.position());
        self.items.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BYTES: usize = 512;

    /// The lengths of the lots in which entry 0 is read, if it has these turns and each other turn is in another.
    fn lots(turns: &[usize], fitting: usize) -> Vec<usize> {
        let position = |turn| match turns.binary_search(&turn) {
            Ok(index) => Position::new(0, index),
            Err(_) => Position::new(turn as Seq + 1, 0),
        };
        let planner = Planner { held: Vec::new(), room: fitting * BYTES, starts_afresh: false };
        let upcoming = planner.enough_of((0..).map(|turn| Item::new(position(turn), BYTES)));
        let of_entry = |leg: &Leg| leg.positions().filter(|position| position.seq() == 0).count();
        planner.plan(&[], &upcoming).legs.iter().map(of_entry).filter(|count| *count > 0).collect()
    }

    #[test]
    fn a_read_stops_at_a_long_gap_unless_room_is_cheap() {
        let turns = Vec::from_iter((0..3).chain(30..38));
        assert_eq!([lots(&turns, 16), lots(&turns, 64)], [vec![3, 8], vec![11]]);
    }

    #[test]
    fn a_read_takes_no_more_than_fits() {
        assert!(lots(&Vec::from_iter(0..100), 10).iter().all(|lot| (5..=10).contains(lot)));
    }

    #[test]
    fn what_is_held_is_not_read_and_what_is_out_of_sight_is_let_go() {
        let [taken, leased, held, lacking, far] = [0, 1, 2, 3, 4].map(|seq| Item::new(Position::new(seq, 0), BYTES));
        for (starts_afresh, read) in [(false, vec![lacking]), (true, vec![taken, lacking])] {
            let planner = Planner { held: [leased, held, far].map(Item::position).into(), room: BYTES, starts_afresh };
            let plan = planner.plan(&[taken, leased], &[held, lacking]);
            assert_eq!(Vec::from_iter(plan.legs.into_iter().flat_map(|leg| leg.items)), read);
            assert_eq!(plan.unwanted, [far.position()]);
        }
    }
}
