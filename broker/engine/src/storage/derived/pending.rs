//! The effects that wait to be written as rows.

use std::{
    collections::VecDeque,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use keylane_lanes::{Effect, STEP};
use keylane_model::Seq;
use parking_lot::Mutex;

use crate::base::{Refusal, Signal};

/// Calls that make effects wait while this many are not yet written.
const BACKLOG_EFFECTS: usize = 10 * STEP;

/// The effects that are durable in the journal and not yet written as rows.
pub(crate) struct Derived {
    pending: Mutex<VecDeque<(Seq, Effect)>>,
    /// No later entry has had any.
    latest: AtomicU64,
    progress: Signal<u64>,
    /// What the last try at writing them could not read.
    pub damage: Mutex<Option<Refusal>>,
}

impl Derived {
    pub fn new(pending: VecDeque<(Seq, Effect)>, latest: Seq) -> Self {
        let (progress, damage) = Default::default();
        Self { pending: Mutex::new(pending), latest: latest.into(), progress, damage }
    }

    pub fn add(&self, seq: Seq, effects: Vec<Effect>) {
        let mut pending = self.pending.lock();
        pending.extend(effects.into_iter().map(|effect| (seq, effect)));
        self.latest.store(seq, Relaxed);
    }

    /// The rows reflect every entry through this one.
    pub fn through(&self) -> Seq {
        self.pending.lock().front().map_or_else(|| self.latest.load(Relaxed), |(seq, _)| seq - 1)
    }

    /// Waits until the rows reflect every entry that was durable when this was called.
    pub async fn caught_up(&self) {
        self.caught_up_but_for(|_| false).await;
    }

    /// The same, but for the last of those entries if all its effects are behind the reader. So a chore can read its
    /// next lot while the rows of the last are removed.
    pub async fn caught_up_but_for(&self, is_behind: impl Fn(&Effect) -> bool) {
        let wanted = |pending: &VecDeque<(Seq, Effect)>| {
            let (last, _) = pending.back()?;
            let mut of_last = pending.iter().rev().take_while(|(seq, _)| seq == last);
            Some(last - Seq::from(of_last.all(|(_, effect)| is_behind(effect))))
        };
        let Some(wanted) = wanted(&self.pending.lock()) else { return };
        self.until(|pending| pending.front().is_none_or(|(seq, _)| *seq > wanted)).await;
    }

    pub async fn room(&self) {
        self.until(|pending| pending.len() < BACKLOG_EFFECTS).await;
    }

    pub fn has_room(&self) -> bool {
        self.pending.lock().len() < BACKLOG_EFFECTS
    }

    /// Counts the times that rows were written.
    pub fn progress(&self) -> &Signal<u64> {
        &self.progress
    }

    /// The effect at this place in line.
    pub fn get(&self, place: usize) -> Option<(Seq, Effect)> {
        self.pending.lock().get(place).cloned()
    }

    pub fn written_first(&self, count: usize) {
        self.written(|_| count);
    }

    pub fn written_through(&self, last: Seq) {
        self.written(|pending| pending.partition_point(|(seq, _)| *seq <= last));
    }

    async fn until(&self, done: impl Fn(&VecDeque<(Seq, Effect)>) -> bool) {
        self.progress.until(|_| done(&self.pending.lock())).await;
    }

    fn written(&self, effects: impl FnOnce(&VecDeque<(Seq, Effect)>) -> usize) {
        let mut pending = self.pending.lock();
        let count = effects(&pending);
        pending.drain(..count);
        drop(pending);
        if count > 0 {
            self.progress.change(|times| *times += 1);
        }
    }
}
