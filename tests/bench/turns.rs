//! Comparisons. The entrants take turns, so that a slow spell of the machine falls on all of them: a short round
//! that is not counted, then three or more that are. A figure is the median of those. An entrant's place in
//! the order sways its figures, so each round starts further on in that order.
//!
//! A turn ends when the entrant's processes have gone quiet. Work that they put off is then in their processor time,
//! and not in the next entrant's way.

use std::cell::{OnceCell, RefCell};

use crate::{
    load::{self, Crew, Outcome, Traffic},
    measure::{highest, lowest, median, percentile, spread_percent, step},
    processor::Meter,
    report::{Figure, KEYLANE},
    rig::{Queue, Rig, Scale},
};

/// A counted round is this many times as long as the first.
const WARM_UP_DIVISOR: u64 = 10;

pub struct Entrant<'a> {
    system: &'static str,
    /// Starts the names of its figures, unless it is empty.
    variant: &'static str,
    meter: Meter,
    play: Box<dyn FnMut(&Turn) -> Outcome + 'a>,
}

impl<'a> Entrant<'a> {
    pub fn new(system: &'static str, meter: Meter, play: impl FnMut(&Turn) -> Outcome + 'a) -> Self {
        Self { system, variant: "", meter, play: Box::new(play) }
    }

    pub fn keylane(rig: &Rig, play: impl FnMut(&Turn) -> Outcome + 'a) -> Self {
        Self::new(KEYLANE, rig.meter(), play)
    }

    /// Keylane, cycling this traffic through a queue that keeps its journal from round to round.
    pub fn cycling(rig: &Rig, queue: Queue, traffic: Traffic, crew: Crew) -> Self {
        Self::keylane(rig, move |turn| load::cycle(&queue, &turn.share_of(&traffic), crew))
    }

    /// Keylane, draining this traffic. Publishing it first is not timed.
    pub fn draining(rig: &Rig, queue: Queue, traffic: Traffic, crew: Crew) -> Self {
        Self::keylane(rig, move |turn| {
            let backlog = turn.share_of(&traffic);
            queue.fill(&backlog);
            turn.begin();
            queue.drain(&backlog, crew)
        })
    }

    pub fn variant(self, variant: &'static str) -> Self {
        Self { variant, ..self }
    }

    fn take_turn(&mut self, round: u64) -> (Outcome, Vec<(&'static str, f64)>) {
        let turn = Turn { round, meter: &self.meter, before: RefCell::new(self.meter.read()), used: OnceCell::new() };
        let name = format!("round {round}: {} {}", self.system, self.variant);
        let outcome = step(name.trim_end(), || (self.play)(&turn));
        self.meter.wait_until_quiet();
        (outcome, turn.used.into_inner().unwrap_or_else(|| self.meter.since(&turn.before.borrow())))
    }
}

pub struct Turn<'a> {
    /// 0 is not counted.
    pub round: u64,
    meter: &'a Meter,
    before: RefCell<Vec<f64>>,
    used: OnceCell<Vec<(&'static str, f64)>>,
}

impl Turn<'_> {
    /// The traffic of this round, which goes on where that of the last one ended.
    pub fn share_of(&self, traffic: &Traffic) -> Traffic {
        let warm_up = traffic.count.div_ceil(WARM_UP_DIVISOR);
        match self.round {
            0 => Traffic { count: warm_up, ..traffic.clone() },
            round => Traffic { earlier: traffic.earlier + warm_up + (round - 1) * traffic.count, ..traffic.clone() },
        }
    }

    /// What the turn did so far was preparation, and its processor time does not count.
    pub fn begin(&self) {
        self.meter.wait_until_quiet();
        self.before.replace(self.meter.read());
    }

    /// What the turn does from here on is checking, and its processor time does not count.
    pub fn end(&self) {
        self.meter.wait_until_quiet();
        self.used.get_or_init(|| self.meter.since(&self.before.borrow()));
    }
}

pub fn compare<const N: usize>(scale: Scale, entrants: [Entrant; N]) -> [Results; N] {
    compare_all(scale, entrants.into()).try_into().unwrap_or_else(|_| unreachable!("each entrant has results"))
}

pub fn compare_all(scale: Scale, entrants: Vec<Entrant>) -> Vec<Results> {
    // Steps so long that even a few rounds take each entrant from one end of the order to the other.
    let rotation = (entrants.len() / scale.rounds as usize).max(1);
    play_rounds(scale, entrants, rotation)
}

/// For an entrant that works on what the one before it has left.
pub fn compare_in_order(scale: Scale, entrants: Vec<Entrant>) -> Vec<Results> {
    play_rounds(scale, entrants, 0)
}

fn play_rounds(scale: Scale, mut entrants: Vec<Entrant>, rotation: usize) -> Vec<Results> {
    let blank = |&Entrant { system, variant, .. }| Results { system, variant, rounds: Vec::new(), used: Vec::new() };
    let mut all: Vec<_> = entrants.iter().map(blank).collect();
    let mut order: Vec<_> = entrants.iter_mut().zip(&mut all).collect();
    for round in 0..=scale.rounds {
        for (entrant, results) in &mut order {
            let (outcome, used) = entrant.take_turn(round);
            if round > 0 {
                results.rounds.push(outcome);
                results.used.push(used);
            }
        }
        order.rotate_left(rotation);
    }
    all
}

pub struct Results {
    system: &'static str,
    variant: &'static str,
    rounds: Vec<Outcome>,
    /// For each round, the processor seconds of each role.
    used: Vec<Vec<(&'static str, f64)>>,
}

impl Results {
    pub fn figure(&self, metric: &str, value: f64) -> Figure {
        let separator = if self.variant.is_empty() { "" } else { "_" };
        Figure::new(format!("{}{separator}{metric}", self.variant), value).of(self.system)
    }

    pub fn rates(&self) -> Vec<f64> {
        self.rounds.iter().map(Outcome::per_second).collect()
    }

    pub fn rate(&self) -> f64 {
        median(&self.rates())
    }

    /// How many times this entrant's rate Keylane's own is. It is named after this entrant.
    pub fn ratio_of(&self, own: &Self) -> Figure {
        let name = if self.variant.is_empty() { self.system } else { self.variant };
        Figure::new(format!("{name}_ratio"), own.rate() / self.rate())
    }

    /// The median rate comes first.
    pub fn rate_figures(&self) -> Vec<Figure> {
        let mut figures = self.summary("cycles_per_second", "spread_percent", &self.rates());
        figures.extend(self.processor_figures());
        figures
    }

    pub fn micros_per_cycle(&self, role: &str) -> f64 {
        let seconds = self.used.iter().flatten().filter(|(of, _)| *of == role).map(|(_, seconds)| seconds);
        median(
            &seconds.zip(&self.rounds).map(|(seconds, round)| seconds * 1e6 / round.cycles as f64).collect::<Vec<_>>(),
        )
    }

    fn processor_figures(&self) -> impl Iterator<Item = Figure> {
        self.used[0].iter().map(|(role, _)| self.figure(&format!("{role}_us_per_cycle"), self.micros_per_cycle(role)))
    }

    pub fn latency_ms(&self, percent: u32) -> f64 {
        median(&self.latencies_ms(percent))
    }

    pub fn latency_figures(&self) -> Vec<Figure> {
        let summary = |at| self.summary(&format!("p{at}_ms"), &format!("p{at}_spread_percent"), &self.latencies_ms(at));
        [50, 99].into_iter().flat_map(summary).chain(self.processor_figures()).collect()
    }

    fn latencies_ms(&self, percent: u32) -> Vec<f64> {
        self.rounds.iter().map(|round| percentile(&round.latencies_ms, percent)).collect()
    }

    fn summary(&self, metric: &str, spread: &str, samples: &[f64]) -> Vec<Figure> {
        vec![
            self.figure(metric, median(samples)),
            self.figure(&format!("lowest_{metric}"), lowest(samples)),
            self.figure(&format!("highest_{metric}"), highest(samples)),
            self.figure(spread, spread_percent(samples)),
        ]
    }
}
