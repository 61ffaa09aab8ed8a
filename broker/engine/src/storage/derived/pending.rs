//! The effects that wait to be written as rows.
//!
//! A change to a named timer lingers, and later ones are folded into it, so a timer that is re-armed often costs one
//! write for many changes. Its rows are then ahead of the mark, though never of the journal, and the next owner
//! [looks them up](super::inherit).

use std::{collections::VecDeque, time::Duration};

use foldhash::{HashMap, HashSet};
use keylane_lanes::{Effect, STEP, journal::TimerId};
use keylane_model::{Position, Seq, Time};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, timeout_at};

use super::{Turn, turn};
use crate::base::{Refusal, Signal};

/// Calls that make effects wait while this many are not yet written.
const BACKLOG_EFFECTS: usize = 12 * STEP;
/// Firing waits only for its own kind, so that no flood holds it up and it leaves room for calls.
const BACKLOG_UNSCHEDULED: usize = 4 * STEP;
/// How long changes of named timers wait, unless another effect follows them, the line is full or a reader needs them.
const LONGEST_LINGER: Duration = Duration::from_secs(1);

/// The effects that are durable in the journal and not yet written as rows.
pub(crate) struct Derived {
    line: Mutex<Line>,
    progress: Signal<u64>,
    /// Wakes the writer, when effects have stopped lingering.
    hurried: Signal<()>,
    /// What the last try at writing them could not read.
    pub damage: Mutex<Option<Refusal>>,
}

#[derive(Default)]
struct Line {
    effects: VecDeque<(Seq, Effect)>,
    /// No later entry has had any.
    latest: Seq,
    /// How many have left the line, so that each effect keeps its number.
    written: usize,
    /// A transaction of this owner or an earlier one may have written those before this number, so they never change.
    claimed: usize,
    /// The number of each timer's last change in line.
    timers: HashMap<TimerId, usize>,
    /// How many of the effects are [`Effect::Unscheduled`].
    unscheduled: usize,
    /// The earliest time that was scheduled since it was last taken.
    soonest: Option<Time>,
    /// The effects through this entry do not linger.
    due_through: Seq,
    /// When the first change after those came.
    lingers_since: Option<Instant>,
}

/// What the rows of scheduled messages may not show yet.
pub(crate) struct Unwritten {
    /// They reflect every entry through this one.
    pub through: Seq,
    pub scheduled: Vec<Turn>,
    pub unscheduled: Vec<Turn>,
}

/// An effect for a transaction.
pub(crate) struct Claim {
    pub effect: Effect,
    /// Whether an earlier transaction may have written it.
    pub may_repeat: bool,
}

impl Line {
    fn add(&mut self, seq: Seq, effect: Effect) {
        self.soonest = effect.scheduled().and_then(|origin| origin.due).into_iter().chain(self.soonest).min();
        if let Effect::Timer { id, now, .. } = effect {
            if let Some(number) = self.timers.get(&id).filter(|number| **number >= self.claimed)
                && let (_, Effect::Timer { now: earlier, .. }) = &mut self.effects[number - self.written]
            {
                *earlier = now;
                return;
            }
            self.timers.insert(id, self.written + self.effects.len());
        }
        self.unscheduled += usize::from(matches!(effect, Effect::Unscheduled { .. }));
        self.effects.push_back((seq, effect));
    }

    fn first(&self) -> Option<Seq> {
        self.effects.front().map(|(seq, _)| *seq)
    }

    fn has_room(&self) -> bool {
        self.effects.len() < BACKLOG_EFFECTS
    }

    fn is_due(&self) -> bool {
        self.first().is_none_or(|first| first <= self.due_through)
    }

    fn through_after(&self, count: usize) -> Seq {
        self.effects.get(count).map_or(self.latest, |(seq, _)| seq - 1)
    }

    fn remove_first(&mut self, count: usize) {
        for ((_, effect), number) in self.effects.drain(..count).zip(self.written..) {
            self.unscheduled -= usize::from(matches!(effect, Effect::Unscheduled { .. }));
            if let Effect::Timer { id, .. } = effect
                && self.timers.get(&id) == Some(&number)
            {
                self.timers.remove(&id);
            }
        }
        self.written += count;
        if self.effects.is_empty() {
            (self.timers, self.lingers_since) = (HashMap::default(), None);
        }
    }
}

impl Derived {
    /// Takes effects that have been [inherited](super::inherit).
    pub fn new(effects: Vec<(Seq, Effect)>, latest: Seq) -> Self {
        let mut line = Line { latest, due_through: latest, ..Line::default() };
        effects.into_iter().for_each(|(seq, effect)| line.add(seq, effect));
        line.claimed = line.effects.len();
        let (progress, hurried, damage) = Default::default();
        Self { line: Mutex::new(line), progress, hurried, damage }
    }

    pub fn add(&self, seq: Seq, effects: Vec<Effect>) {
        let may_linger = effects.iter().all(|effect| matches!(effect, Effect::Timer { .. }));
        let mut line = self.line.lock();
        effects.into_iter().for_each(|effect| line.add(seq, effect));
        line.latest = seq;
        if may_linger && line.has_room() {
            line.lingers_since.get_or_insert_with(Instant::now);
        } else {
            self.hurry(line);
        }
    }

    /// Ends the lingering of all that is in line.
    fn hurry(&self, mut line: MutexGuard<Line>) {
        (line.due_through, line.lingers_since) = (line.latest, None);
        drop(line);
        self.hurried.change(|()| ());
    }

    /// Waits until the first effect in line, if there is one, is to be written.
    pub async fn linger(&self) {
        let since = self.line.lock().lingers_since.unwrap_or_else(Instant::now);
        if timeout_at(since + LONGEST_LINGER, self.hurried.until(|()| self.line.lock().is_due())).await.is_err() {
            self.hurry(self.line.lock());
        }
    }

    /// The first entry that has an effect in line.
    pub fn first(&self) -> Option<Seq> {
        self.line.lock().first()
    }

    /// The rows reflect every entry through this one.
    pub fn through(&self) -> Seq {
        self.through_after(0)
    }

    /// The same, once this many claimed effects are written.
    pub fn through_after(&self, count: usize) -> Seq {
        self.line.lock().through_after(count)
    }

    /// For the messages from `from` on that are due by `until`.
    pub fn unwritten(&self, from: Turn, until: Time) -> Unwritten {
        let line = self.line.lock();
        let mut found = Unwritten { through: line.through_after(0), scheduled: Vec::new(), unscheduled: Vec::new() };
        let is_wanted = |turn: &Turn| from <= *turn && turn.0 <= until;
        for (_, effect) in &line.effects {
            found.scheduled.extend(effect.scheduled().map(turn).filter(is_wanted));
            if let Effect::Unscheduled { origin, .. } = effect {
                found.unscheduled.extend(Some(turn(*origin)).filter(is_wanted));
            }
        }
        found
    }

    /// The messages that are no longer scheduled, though they may still have rows.
    pub fn leaving(&self) -> HashSet<Position> {
        let leaving = |(_, effect): &(Seq, Effect)| match effect {
            Effect::Unscheduled { origin, .. } | Effect::Timer { was: Some((origin, _)), .. } => Some(origin.position),
            _ => None,
        };
        self.line.lock().effects.iter().filter_map(leaving).collect()
    }

    /// The earliest time that was scheduled since the last call.
    pub fn take_soonest(&self) -> Option<Time> {
        self.line.lock().soonest.take()
    }

    /// Leaves out the timers that have changed after [`Self::through`], whose rows are of no use.
    pub fn keep_unchanged(&self, timers: &mut Vec<TimerId>) {
        let line = self.line.lock();
        timers.retain(|id| !line.timers.contains_key(id));
    }

    /// Waits until the rows reflect every entry that was durable when this was called.
    pub async fn caught_up(&self) {
        self.caught_up_but_for(|_| false).await;
    }

    /// The same for work that nobody waits for. It lets changes of timers linger.
    pub async fn caught_up_at_leisure(&self) {
        let wanted = self.line.lock().latest;
        self.reached(wanted).await;
    }

    /// The same, but for the last of those entries if all its effects are behind the reader. So a chore can read its
    /// next lot while the rows of the last are removed.
    pub async fn caught_up_but_for(&self, is_behind: impl Fn(&Effect) -> bool) {
        let wanted = |Line { effects, .. }: &Line| {
            let (last, _) = effects.back()?;
            let mut of_last = effects.iter().rev().take_while(|(seq, _)| seq == last);
            Some(last - Seq::from(of_last.all(|(_, effect)| is_behind(effect))))
        };
        let Some(wanted) = wanted(&self.line.lock()) else { return };
        self.hurry(self.line.lock());
        self.reached(wanted).await;
    }

    async fn reached(&self, seq: Seq) {
        self.progress.until(|_| self.through() >= seq).await;
    }

    pub async fn room(&self) {
        self.progress.until(|_| self.has_room()).await;
    }

    pub async fn room_to_fire(&self) {
        self.progress.until(|_| self.line.lock().unscheduled < BACKLOG_UNSCHEDULED).await;
    }

    pub fn has_room(&self) -> bool {
        self.line.lock().has_room()
    }

    /// Counts the times that rows were written.
    pub fn progress(&self) -> &Signal<u64> {
        &self.progress
    }

    /// The effect at this place in line. Those before it have been claimed.
    pub fn claim(&self, place: usize) -> Option<Claim> {
        let mut line = self.line.lock();
        let (effect, number) = (line.effects.get(place)?.1.clone(), line.written + place);
        let may_repeat = number < line.claimed;
        line.claimed = line.claimed.max(number + 1);
        Some(Claim { effect, may_repeat })
    }

    pub fn written_first(&self, count: usize) {
        self.written(|_| count);
    }

    pub fn written_through(&self, last: Seq) {
        self.written(|line| line.effects.partition_point(|(seq, _)| *seq <= last));
    }

    fn written(&self, effects: impl FnOnce(&Line) -> usize) {
        let mut line = self.line.lock();
        let count = effects(&line);
        line.remove_first(count);
        drop(line);
        if count > 0 {
            self.progress.change(|times| *times += 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use keylane_lanes::journal::Origin;

    use super::*;

    /// Timer 7 goes from the message of one entry to that of another.
    fn change(was: Option<Seq>, now: Option<Seq>) -> Effect {
        let origin = |seq| Origin { position: Position::start_of(seq), due: None };
        Effect::Timer { id: 7, was: was.map(|seq| (origin(seq), "k".parse().unwrap())), now: now.map(origin) }
    }

    fn rearm(derived: &Derived, seq: Seq) {
        derived.add(seq, vec![change(Some(seq - 1), None), change(None, Some(seq))]);
    }

    fn claim_all(derived: &Derived) -> Vec<(Effect, bool)> {
        (0..).map_while(|place| derived.claim(place)).map(|it| (it.effect, it.may_repeat)).collect()
    }

    #[test]
    fn the_changes_of_a_timer_are_written_as_one_and_its_row_is_not_read_meanwhile() {
        let derived = Derived::new(Vec::new(), 1);
        (2..=9).for_each(|seq| rearm(&derived, seq));
        assert_eq!(claim_all(&derived), [(change(Some(1), Some(9)), false)]);
        assert_eq!((derived.through(), derived.through_after(1)), (1, 9));
        let mut timers = vec![6, 7];
        derived.keep_unchanged(&mut timers);
        assert_eq!(timers, [6]);

        derived.written_first(1);
        timers.push(7);
        derived.keep_unchanged(&mut timers);
        assert_eq!((timers, derived.through()), (vec![6, 7], 9));
    }

    #[tokio::test(start_paused = true)]
    async fn changes_of_timers_linger_until_something_calls_for_them() {
        let lingers_after = async |then: fn(&Derived)| {
            let (derived, start) = (Derived::new(Vec::new(), 1), Instant::now());
            rearm(&derived, 2);
            tokio::join!(biased; derived.linger(), async { then(&derived) });
            // They stay due until they are written.
            derived.linger().await;
            start.elapsed()
        };
        assert_eq!(lingers_after(|derived| rearm(derived, 3)).await, LONGEST_LINGER);
        assert_eq!(
            lingers_after(|it| assert!(it.caught_up_at_leisure().now_or_never().is_none())).await,
            LONGEST_LINGER
        );
        let others: [fn(&Derived); 3] = [
            |derived| assert!(derived.caught_up().now_or_never().is_none()),
            |derived| derived.add(3, vec![Effect::Scheduled(Origin { position: Position::start_of(3), due: None })]),
            |derived| {
                let cancel = |id| Effect::Timer { id, was: None, now: None };
                derived.add(3, (0..BACKLOG_EFFECTS as TimerId).map(cancel).collect());
            },
        ];
        for other in others {
            assert_eq!(lingers_after(other).await, Duration::ZERO);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_change_that_comes_during_a_write_lingers_no_longer_for_that() {
        let (derived, start) = (Derived::new([(2, change(None, Some(2)))].into(), 2), Instant::now());
        rearm(&derived, 3);
        tokio::time::sleep(LONGEST_LINGER / 2).await;
        derived.written_first(1);
        derived.linger().await;
        assert_eq!(start.elapsed(), LONGEST_LINGER);
    }

    #[tokio::test(start_paused = true)]
    async fn a_change_that_was_written_early_does_not_shorten_the_lingering_of_the_next() {
        let (derived, start) = (Derived::new(Vec::new(), 1), Instant::now());
        rearm(&derived, 2);
        derived.written_first(claim_all(&derived).len());
        tokio::time::sleep(LONGEST_LINGER).await;
        rearm(&derived, 3);
        derived.linger().await;
        assert_eq!(start.elapsed(), 2 * LONGEST_LINGER);
    }

    #[test]
    fn the_rows_of_replaced_and_fired_messages_are_leaving_until_that_is_written() {
        let derived = Derived::new(Vec::new(), 4);
        rearm(&derived, 5);
        let origin = Origin { position: Position::start_of(2), due: None };
        derived.add(6, vec![Effect::Unscheduled { origin, key: "k".parse().unwrap() }]);
        assert_eq!(derived.leaving(), HashSet::from_iter([4, 2].map(Position::start_of)));
        derived.written_first(2);
        assert_eq!((derived.leaving().len(), derived.line.lock().unscheduled), (0, 0));
    }

    #[test]
    fn a_change_that_may_have_been_written_takes_no_later_one() {
        let derived = Derived::new([(2, change(None, Some(2)))].into(), 2);
        rearm(&derived, 3);
        assert_eq!(claim_all(&derived), [(change(None, Some(2)), true), (change(Some(2), Some(3)), false)]);
        derived.written_through(2);
        rearm(&derived, 4);
        derived.add(5, vec![change(Some(4), None)]);
        assert_eq!(claim_all(&derived), [(change(Some(2), Some(3)), true), (change(Some(3), None), false)]);
    }
}
