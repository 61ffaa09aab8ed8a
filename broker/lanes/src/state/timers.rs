//! The named timers that changed lately. All others are known from their rows, which are read before the turn.

use std::collections::VecDeque;

use foldhash::HashMap;
use keylane_model::{Duration, Key, Position, Seq, Time};

use super::{Effect, Stream};
use crate::journal::{Applied, Named, Origin, Pending, TimerId};

/// A change is kept for at least this long after its row is written, so that a read of the rows is seldom out of date.
const LINGER: Duration = Duration::from_secs(1);

/// It is no part of a snapshot, which is written only once the rows have caught up.
#[derive(Default)]
pub(super) struct RecentTimers {
    latest: HashMap<TimerId, (Seq, Option<Pending>)>,
    /// Each of those once, however often it has changed since.
    by_age: VecDeque<(Seq, TimerId)>,
    /// When changes are next forgotten, and the last entry that was written a while before that.
    next_forgetting: (Time, Seq),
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

    /// Forgets changes that the rows have reflected for a while.
    pub fn forget_timers(&mut self, written_through: Seq) {
        let timers = &mut self.timers;
        if self.now < timers.next_forgetting.0 {
            return;
        }
        let (_, old) = std::mem::replace(&mut timers.next_forgetting, (self.now + LINGER, written_through));
        while let Some((_, id)) = timers.by_age.pop_front_if(|(seq, _)| *seq <= old) {
            match timers.latest[&id] {
                (latest, _) if latest > old => timers.by_age.push_back((latest, id)),
                (latest, _) => {
                    timers.latest.remove(&id);
                    timers.forgotten_through = latest.max(timers.forgotten_through);
                }
            }
        }
        if timers.by_age.is_empty() {
            (timers.latest, timers.by_age) = Default::default();
        }
    }

    pub(crate) fn next_forgetting_of_timers(&self) -> Option<Time> {
        (!self.timers.by_age.is_empty()).then_some(self.timers.next_forgetting.0)
    }

    /// What a timer stands for now.
    pub fn pending(&self, Named { id, pending }: Named) -> Option<Pending> {
        // A deposed owner may read what its successor wrote.
        let is_known = |pending: &Pending| pending.origin.position < self.next_position();
        self.timers.latest.get(&id).map_or(pending.filter(is_known), |(_, latest)| *latest)
    }

    /// Whether a timer still stands for a scheduled message that was read before the turn.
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
            self.timers.by_age.push_back((position.seq(), id));
        }
        self.effects.push(Effect::Timer { id, was, now: pending.map(|it| it.origin) });
    }

    pub(super) fn on_disarmed(&mut self, position: Position, key: &Key, timers: &[(TimerId, Pending)]) -> Applied {
        timers.iter().try_for_each(|(id, pending)| {
            self.on_timer_changed(position, *id, Some((pending.origin, key.clone())), None);
            self.count_unscheduled()
        })
    }
}

#[cfg(test)]
mod tests {
    use keylane_model::StreamId;

    use super::*;

    #[test]
    fn a_change_is_kept_for_a_while_after_its_row_is_written_however_late_that_is() {
        let mut stream = Stream::new(StreamId(1));
        stream.on_timer_changed(Position::start_of(5), 7, None, None);
        let mut knows_at = |millis, written_through| {
            stream.now = Time::from_millis(millis);
            stream.forget_timers(written_through);
            stream.knows_timers_after(4)
        };
        let known = [knows_at(0, 4), knows_at(9000, 5), knows_at(9999, 5), knows_at(10_000, 5)];
        assert_eq!(known, [true, true, true, false]);
        assert_eq!((stream.knows_timers_after(5), stream.next_forgetting_of_timers()), (true, None));
    }
}
