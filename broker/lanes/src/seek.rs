//! Seek, and the first load of a new subscription, in bounded steps.
//!
//! Once located, a seek closes a gate on its lanes. It then sweeps them (fresh attempts, void leases, skipped
//! messages), takes what it replays out of the DLQ, and merges the log into the lanes while the gate moves along.

use keylane_model::{Code, Key, KeySelector, Position, Problem, SubscriptionId, wire::Target};

use crate::{
    Item, Job, STEP, Stage, Stream, Subscription,
    journal::{Event, Json, Task},
    lanes::Gate,
    stream::{Applied, Broken},
};

/// What the lanes that a seek selects hold now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SeekPreview {
    pub before: u64,
    pub from_there_on: u64,
    /// Of the whole subscription.
    pub backlog: u64,
}

/// One step of a refill: the selected log messages from the seek's progress up to `next`, in order.
#[derive(Clone, Debug, Default)]
pub struct Refill {
    pub items: Vec<(Key, Item)>,
    /// Those that do not pass the seek's filter.
    pub left_out: Vec<(Key, Position)>,
    pub next: Position,
}

impl Stream {
    /// Refuses an offset past the end, and fixes "now" to an offset so that it means the same when the seek runs.
    pub fn pin(&self, target: Target) -> Result<Target, Problem> {
        let end = self.log.next_offset();
        match target {
            Target::Offset(offset) if offset > end => Err(Code::InvalidRequest.because(format!(
                "`offset`: {offset} is past the end of the stream, whose next message gets offset {end}."
            ))),
            Target::Latest => Ok(Target::Offset(end)),
            Target::Time(time) if time > self.now => Ok(Target::Offset(end)),
            target => Ok(target),
        }
    }

    /// Tells the running seek the position of its target.
    pub fn locate(&mut self, id: SubscriptionId, from: Position) {
        let job = self.subscriptions.get(&id).and_then(Subscription::job);
        if let Some(Job { task: Task::Seek { keys, skip_earlier, .. }, operation, .. }) = job {
            let (keys, skip_earlier) = (keys.clone(), *skip_earlier);
            let stamp = operation.as_ref().map(|operation| operation.stamp.clone());
            if let Some(filter) = self.subscriptions[&id].filter() {
                self.emit_in(id, Event::Narrowed(Box::new(Json(filter.clone()))));
            }
            self.emit_in(id, Event::Located { from: from.max(self.log.start()), keys, skip_earlier, stamp });
        }
    }

    /// One step of the running seek's sweep.
    pub fn sweep(&mut self, id: SubscriptionId) {
        let Some(subscription) = self.subscriptions.get(&id) else { return };
        let Some(Job { task: Task::Seek { keys, .. }, stage: Stage::Sweeping { next }, span: (_, end), .. }) =
            subscription.job()
        else {
            return;
        };
        let (heads, next) = if let KeySelector::Key(_) = keys {
            (subscription.lanes.selected(keys).filter_map(|(_, lane)| lane.head()).collect(), None)
        } else {
            // Lanes whose messages all came after the seek began are behind the gate already, and have nothing to undo.
            let mut lanes = subscription.lanes.by_age(*next).take_while(|(oldest, _)| oldest < end);
            let step = lanes.by_ref().take(10 * STEP).filter(|(_, lane)| keys.matches(&lane.key));
            (step.filter_map(|(_, lane)| lane.head()).collect(), lanes.next().map(|(oldest, _)| oldest))
        };
        self.emit_in(id, Event::Swept { heads, next });
    }

    pub fn refill(&mut self, id: SubscriptionId, Refill { items, left_out, next }: Refill) {
        let Some(end) = self.subscriptions.get(&id).and_then(Subscription::job).map(|job| job.span.1) else { return };
        self.unmatch(id, left_out);
        self.emit_in(id, Event::Refilled { items, next });
        if next >= end {
            self.emit_in(id, Event::Finished);
        }
    }
}

impl Subscription {
    pub fn preview_seek(&self, keys: &KeySelector, from: Position) -> SeekPreview {
        let mut preview = SeekPreview { backlog: self.lanes.backlog(), ..SeekPreview::default() };
        for (_, lane) in self.lanes.selected(keys) {
            let before = lane.queue.iter().filter(|item| self.log_position(**item) < from).count();
            preview.before += before as u64;
            preview.from_there_on += (lane.queue.len() - before) as u64;
        }
        preview
    }

    /// The log messages from `from` on that wait in these lanes, in no order.
    pub fn waiting_from(&self, keys: &KeySelector, from: Position) -> Vec<Position> {
        let waiting = self.lanes.selected(keys).flat_map(|(_, lane)| &lane.queue);
        waiting.map(|item| self.log_position(*item)).filter(|position| *position >= from).collect()
    }

    /// Whether the running seek has yet to put in its lane the message whose records are at `positions`.
    pub(crate) fn is_loading(&self, key: &Key, positions: &[Position]) -> bool {
        // A seek goes by the log, where the first record is. The others are redriven copies.
        let Some(&position) = positions.iter().min() else { return false };
        let ahead = |gate: &Gate| gate.keys.matches(key) && position >= gate.before;
        let before_end = |job: &Job| job.stage == Stage::Queued || position < job.span.1;
        self.lanes.gate().is_some_and(ahead) && self.job().is_some_and(before_end)
    }

    pub(crate) fn on_located(&mut self, from: Position, keys: &KeySelector, end: Position) -> Applied {
        let job = self.running_job()?;
        job.span = (from, end);
        job.stage = Stage::Sweeping { next: Position::default() };
        self.first = self.first.min(from);
        self.lanes.set_gate(Some(Gate { keys: keys.clone(), before: from }));
        Ok(())
    }

    pub(crate) fn on_swept(&mut self, heads: &[Position], next: Option<Position>) -> Applied {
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
        let copies = &mut self.copies;
        Ok(self.lanes.edit(id, |lane| {
            let (before, mut replayed) = (lane.queue.len(), Vec::new());
            lane.queue.retain(|&item| {
                let original = copies.get(&item.position()).map_or(item, |position| item.original(*position));
                let stays = original.position() < from && !skip_earlier;
                if !stays {
                    copies.remove(&item.position());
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

    pub(crate) fn on_refilled(&mut self, items: &[(Key, Item)], next: Position) -> Applied {
        let mut by_key: Vec<_> = items.iter().collect();
        by_key.sort_by_key(|(key, _)| key);
        let mut replayed = 0;
        for lane in by_key.chunk_by(|a, b| a.0 == b.0) {
            let items: Vec<_> = lane.iter().map(|(_, item)| *item).collect();
            replayed += self.edit_lane(&lane[0].0, |lane| lane.merge(&items));
        }
        let job = self.running_job()?;
        job.replayed += replayed;
        job.stage = Stage::Refilling { next };
        let keys = self.lanes.gate().ok_or(Broken("a refill has no gate"))?.keys.clone();
        self.lanes.set_gate(Some(Gate { keys, before: next }));
        Ok(())
    }
}
