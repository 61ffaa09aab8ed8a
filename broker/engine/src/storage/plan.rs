//! Which messages a window is to read, and in what order.
//!
//! A plan deals the journal's entries out to legs. Each leg is read as soon as it fits, and looks one stride further
//! ahead than the leg before it. A message leaves when it is taken, so it stays for half a round of the legs on
//! average, and one round serves nearly twice what fits. Delivery goes on meanwhile.

use std::collections::VecDeque;

use keylane_lanes::Item;
use keylane_model::Position;

pub(super) const LEGS: usize = 24;

/// What is kept of a window while the owner is asked what comes next.
pub(crate) struct Planner {
    /// They are sorted.
    pub(super) held: Vec<Position>,
    /// In the bytes that items allow.
    pub(super) stride: usize,
}

pub(crate) struct Plan {
    /// Each is sorted.
    pub(super) legs: VecDeque<Vec<Item>>,
    pub(super) unwanted: Vec<Position>,
}

impl Planner {
    /// As many of the messages whose turn comes next as a plan can use: a round that is held, and one to read.
    pub fn enough_of(&self, upcoming: impl Iterator<Item = Item>) -> Vec<Item> {
        let mut turn = 0;
        let is_near = |item: &Item| {
            turn += item.max_bytes();
            turn <= 2 * LEGS * self.stride
        };
        upcoming.take_while(is_near).collect()
    }

    /// Most leased messages have been taken already, so they are read only if a receive `is_waiting`.
    pub fn plan(self, leased: &[Item], upcoming: &[Item], is_waiting: bool) -> Plan {
        let mut is_wanted = vec![false; self.held.len()];
        let mut lacks = |item: &Item| self.held.binary_search(&item.position()).map(|at| is_wanted[at] = true).is_err();
        let first: Vec<_> = leased.iter().copied().filter(|item| lacks(item) && is_waiting).collect();
        let (mut shares, mut turn) = (vec![Vec::new(); LEGS], 0);
        for item in upcoming {
            turn += item.max_bytes();
            shares[item.position().seq() as usize % LEGS].push((turn, Some(*item).filter(&mut lacks)));
        }
        // The share that runs dry first is read first, up to a stride beyond the one that lasts longest. That goes by
        // how many it holds, since a nack leaves a gap among them.
        let runs_dry = |share: &Vec<(usize, Option<Item>)>| {
            share.get(share.iter().filter(|(_, lacking)| lacking.is_none()).count()).map(|(turn, _)| *turn)
        };
        shares.sort_by_cached_key(|share| runs_dry(share).unwrap_or(usize::MAX));
        let held_until = shares.iter().filter_map(runs_dry).max().unwrap_or(0).min(LEGS * self.stride);
        let legs = shares.into_iter().zip(1..).map(|(share, strides)| {
            let reach = held_until + strides * self.stride;
            share.into_iter().take_while(|(turn, _)| *turn <= reach).filter_map(|(_, lacking)| lacking).collect()
        });
        let mut legs: VecDeque<Vec<_>> = std::iter::once(first).chain(legs).filter(|leg| !leg.is_empty()).collect();
        legs.iter_mut().for_each(|leg| leg.sort_unstable());
        let unwanted = self.held.into_iter().zip(is_wanted).filter(|(_, is_wanted)| !is_wanted);
        Plan { legs, unwanted: unwanted.map(|(position, _)| position).collect() }
    }
}
