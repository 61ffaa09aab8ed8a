//! The named timers that changed lately. All others are known from their rows, which are read before the turn.

use std::collections::VecDeque;

use foldhash::HashMap;
use keylane_model::{Duration, Key, Position, Seq, Time};

use super::{Effect, Stream};
use crate::journal::{Applied, Named, Origin, Pending, TimerId};

/// A change is kept for this long even if its row is written, so that a read of the rows is seldom out of date.
const LINGER: Duration = Duration::from_secs(1);

/// It is no part of a snapshot, which is written only once the rows have caught up.
#[derive(Default)]
pub(super) struct RecentTimers {
    latest: HashMap<TimerId, (Seq, Option<Pending>)>,
    /// Each of those once, however often it has changed since.
    by_age: VecDeque<(Seq, Time, TimerId)>,
    forgotten_through: Seq,
}

impl RecentTimers {
    pub fn footprint(&self) -> usize {
        const CHANGE_BYTES: usize = 128;
        self.by_age.len() * CHANGE_BYTES
    }
}

impl Stream {
    /// Whether rows that reflect every entry through this one, and what it remembers, together tell of every timer.
    pub fn knows_timers_after(&self, seq: Seq) -> bool {
        self.timers.forgotten_through <= seq
    }

    /// Forgets changes that the rows reflect.
    pub fn forget_timers(&mut self, written_through: Seq) {
        let (timers, now) = (&mut self.timers, self.now);
        let is_old = |(seq, at, _): &mut (Seq, Time, _)| *seq <= written_through && *at + LINGER <= now;
        while let Some((seq, _, id)) = timers.by_age.pop_front_if(is_old) {
            match timers.latest[&id] {
                (latest, _) if latest > seq => timers.by_age.push_back((latest, now, id)),
                _ => {
                    timers.latest.remove(&id);
                    timers.forgotten_through = seq.max(timers.forgotten_through);
                }
            }
        }
        if timers.by_age.is_empty() {
            (timers.latest, timers.by_age) = Default::default();
        }
    }

    pub(crate) fn next_forgetting_of_timers(&self) -> Option<Time> {
        (!self.timers.by_age.is_empty()).then(|| self.now + LINGER)
    }

    /// What a timer stands for now.
    pub fn pending(&self, Named { id, pending }: Named) -> Option<Pending> {
        // A deposed owner may read what its successor wrote.
        let is_known = |pending: &Pending| pending.origin.position < self.next_position();
        self.timers.latest.get(&id).map_or(pending.filter(is_known), |(_, latest)| *latest)
    }

    /// Whether a timer still stands for the scheduled message that its row had.
    pub fn still_stands_for(&self, id: TimerId, origin: Origin) -> bool {
        let pending = Some(Pending { origin, bytes: 0 });
        self.pending(Named { id, pending }).is_some_and(|now| now.origin == origin)
    }

    pub(super) fn on_timer_changed(
        &mut self,
        position: Position,
        id: TimerId,
        was: Option<(Origin, Key)>,
        pending: Option<Pending>,
    ) {
        if self.timers.latest.insert(id, (position.seq(), pending)).is_none() {
            self.timers.by_age.push_back((position.seq(), self.now, id));
        }
        self.effects.push(Effect::Timer { id, was, now: pending.map(|it| it.origin.position) });
    }

    pub(super) fn on_disarmed(&mut self, position: Position, key: &Key, timers: &[(TimerId, Pending)]) -> Applied {
        timers.iter().try_for_each(|(id, pending)| {
            self.on_timer_changed(position, *id, Some((pending.origin, key.clone())), None);
            self.count_unscheduled()
        })
    }
}
