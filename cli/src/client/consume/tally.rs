//! What the consumers count together: messages still wanted, time without work, and outcomes.

use std::{
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant},
};

use keylane_model::wire::{Outcome, ReceiptResult, ReceiptStatus};

use crate::client::terminal::counted;

pub struct Tally {
    count: Option<usize>,
    until_idle: Option<Duration>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Lines that are printed, and those that open receives and messages in hand may yet add.
    reserved: usize,
    arrived: usize,
    in_hand: usize,
    idle_since: Option<Instant>,
    acked: usize,
    nacked: usize,
    released: usize,
    lost: usize,
}

impl Tally {
    pub fn new(count: Option<usize>, until_idle: Option<Duration>) -> Self {
        Self { count, until_idle, state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("counting does not panic")
    }

    /// How many of `most` a receive may ask for, so that no more are leased than `--count` allows.
    pub fn reserve(&self, most: usize) -> usize {
        let mut state = self.state();
        let wanted = self.count.map_or(most, |count| most.min(count - state.reserved));
        state.reserved += wanted;
        wanted
    }

    pub fn unreserve(&self, messages: usize) {
        self.state().reserved -= messages;
    }

    pub fn arrived(&self, messages: usize) {
        let mut state = self.state();
        state.arrived += messages;
        state.in_hand += messages;
    }

    pub fn handled(&self, messages: usize) {
        let mut state = self.state();
        state.in_hand -= messages;
        state.idle_since = None;
    }

    /// `None` without `--until-idle`, and while a message is in hand: its lane may have more behind it.
    pub fn time_until_idle(&self) -> Option<Duration> {
        let mut state = self.state();
        let until_idle = self.until_idle.filter(|_| state.in_hand == 0)?;
        Some(until_idle.saturating_sub(state.idle_since.get_or_insert_with(Instant::now).elapsed()))
    }

    /// Counts the broker's answers to a call that meant to reach `outcome`.
    pub fn record(&self, outcome: Outcome, results: &[ReceiptResult]) {
        let mut state = self.state();
        for result in results {
            match (result.status, outcome) {
                (ReceiptStatus::Ok, Outcome::Acked) => state.acked += 1,
                (ReceiptStatus::Ok, Outcome::Nacked) => state.nacked += 1,
                (ReceiptStatus::Ok, Outcome::Released) => state.released += 1,
                _ => state.lost += 1,
            }
        }
    }

    pub fn any_arrived(&self) -> bool {
        self.state().arrived > 0
    }

    pub fn summary(&self, elapsed: Duration) -> String {
        let State { arrived, acked, nacked, released, lost, .. } = *self.state();
        let unconfirmed = arrived.saturating_sub(acked + nacked + released + lost);
        let seconds = elapsed.as_secs_f64();
        let mut summary = format!("Received {} in {seconds:.1}s: {acked} acked", counted(arrived, "message"));
        for (count, what) in [
            (nacked, "nacked"),
            (released, "released"),
            (lost, "settled after the lease ran out"),
            (unconfirmed, "not confirmed by the broker"),
        ] {
            if count > 0 {
                summary += &format!(", {count} {what}");
            }
        }
        summary + "."
    }
}
