//! Applying the steps of a seek.

use keylane_model::{Key, KeySelector, Position};

use super::{Job, Stage, Subscription};
use crate::{
    journal::{Applied, Broken, Item, Task},
    queue::{Gate, Lag},
};

impl Subscription {
    /// Whether the running seek has yet to put in its lane the message whose records are at `positions`.
    pub(crate) fn is_loading(&self, key: &Key, positions: &[Position]) -> bool {
        // A seek goes by the log, where the first record is. The others are redriven copies.
        let Some(&position) = positions.iter().min() else { return false };
        let ahead = |gate: &Gate| gate.keys.matches(key) && position >= gate.before;
        let before_end = |job: &Job| job.stage == Stage::Queued || position < job.span.1;
        self.lanes.gate().is_some_and(ahead) && self.job().is_some_and(before_end)
    }

    /// Whether a message of the log lies where the subscription has yet to catch up.
    pub fn lacks(&self, position: Position) -> bool {
        self.lag.as_ref().is_some_and(|lag| position >= lag.from())
    }

    /// How far the running seek can refill before the subscription has to catch up.
    pub fn refill_end(&self) -> Option<Position> {
        Some(self.job()?.span.1.min(self.lag.as_ref().map_or(Position::MAX, Lag::from)))
    }

    pub(super) fn on_located(&mut self, from: Position, keys: &KeySelector, end: Position) -> Applied {
        let job = self.running_job()?;
        job.span = (from, end);
        job.stage = Stage::Sweeping { next: Position::default() };
        self.first = self.first.min(from);
        self.set_gate(Some((keys.clone(), from)));
        Ok(())
    }

    pub(super) fn on_swept(&mut self, heads: &[Position], next: Option<Position>) -> Applied {
        let job = self.running_job()?;
        let (Task::Seek { skip_earlier, .. }, (from, _)) = (job.task.clone(), job.span) else {
            return Err(Broken("the running job is not a seek"));
        };
        job.stage = next.map_or(Stage::Letters { next: from }, |next| Stage::Sweeping { next });
        for head in heads {
            self.running_job()?.skipped += self.sweep_lane(*head, from, skip_earlier)?;
        }
        Ok(())
    }

    /// Leaves a lane with what stays ahead of the replay, then the log messages from `from` on, in order.
    /// Answers how many messages it skipped.
    fn sweep_lane(&mut self, head: Position, from: Position, skip_earlier: bool) -> Result<u64, Broken> {
        let id = self.lane_with_head(head)?;
        // A lane that the gate has closed loses its turn, as it would in a snapshot, even if it gets another head.
        self.lanes.edit(id, |_| ());
        let queue = &self.lanes.get(id).queue;
        let head_stays = !skip_earlier && self.log_position(queue[0]) < from;
        self.void_lease(id, |_, in_log| skip_earlier || in_log >= from);
        let (copies, perishable, returns) = (&mut self.copies, &mut self.staleness.perishable, &mut self.returns);
        Ok(self.lanes.edit(id, |lane| {
            let (before, mut replayed) = (lane.queue.len(), Vec::new());
            lane.queue.retain(|&item| {
                let original = copies.get(&item.position()).map_or(item, |position| item.original(*position));
                let stays = original.position() < from && !skip_earlier;
                if !stays {
                    copies.remove(&item.position());
                    returns.remove(item.position());
                    if let Some((end, key)) = perishable.remove(item.position()).filter(|_| original.position() >= from)
                    {
                        perishable.add(original.position(), end, key);
                    }
                }
                replayed.extend(Some(original).filter(|original| original.position() >= from));
                stays
            });
            replayed.sort();
            lane.queue.extend(replayed);
            lane.recount_copies(before);
            if !head_stays {
                lane.start_afresh();
            }
            (before - lane.queue.len()) as u64
        }))
    }

    pub(super) fn on_refilled(&mut self, items: &[(Key, Item)], next: Position) -> Applied {
        let mut by_key: Vec<_> = items.iter().collect();
        by_key.sort_by_key(|(key, _)| key);
        let mut replayed = 0;
        for lane in by_key.chunk_by(|a, b| a.0 == b.0) {
            let items: Vec<_> = lane.iter().map(|(_, item)| *item).collect();
            replayed += self.edit_lane(&lane[0].0, |lane| lane.merge(&items));
            items.last().into_iter().for_each(|newest| self.note_joined(&lane[0].0, *newest));
        }
        let job = self.running_job()?;
        job.replayed += replayed;
        job.stage = Stage::Refilling { next };
        let keys = self.lanes.gate().ok_or(Broken("a refill has no gate"))?.keys.clone();
        self.set_gate(Some((keys, next)));
        Ok(())
    }

    pub(super) fn on_unmatched(&mut self, messages: &[(Key, Position)]) -> Applied {
        for lane in messages.chunk_by(|a, b| a.0 == b.0) {
            let positions: Vec<_> = lane.iter().map(|(_, position)| *position).collect();
            if self.lanes.edit(self.lane_of(&lane[0].0)?, |lane| lane.remove_all(&positions)) != positions.len() {
                return Err(Broken("an unmatched message is not in its lane"));
            }
            positions.into_iter().for_each(|position| drop(self.staleness.perishable.remove(position)));
        }
        self.running_job()?.skipped += messages.len() as u64;
        Ok(())
    }
}
