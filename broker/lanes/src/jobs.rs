//! The queue of a subscription's large operations. Their progress is in the journal, so they resume after a crash.

use std::ops::Bound;

use keylane_model::{
    Code, Key, KeySelector, Position, Problem, SubscriptionId,
    wire::{Action, Changes},
};
use serde::{Deserialize, Serialize};

use crate::{
    Order, STEP, Stream, Subscription,
    journal::{Event, Operation, Task},
    lanes::Gate,
    stream::{Applied, Broken, Context},
};

const MAX_JOBS: usize = 100;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    /// `None` for the first load of a new subscription.
    pub operation: Option<Operation>,
    pub task: Task,
    /// Messages that become dead letters after this are not a redrive's or a discard's.
    pub queued: Position,
    pub stage: Stage,
    /// For a seek that has been located: where it starts, and where the log ended then.
    pub span: (Position, Position),
    /// Dead letters removed, or lanes unblocked.
    pub count: u64,
    pub(crate) replayed: u64,
    pub(crate) skipped: u64,
}

/// A seek goes through `Sweeping`, `Letters` and `Refilling` in turn; the others have one stage each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    Queued,
    Sweeping { next: Position },
    Letters { next: Position },
    Refilling { next: Position },
    Unblocking { after: Key },
}

impl Stream {
    /// Queues a job, and answers with its operation's number.
    pub fn queue(&mut self, id: SubscriptionId, mut task: Task, order: Order) -> Result<u64, Problem> {
        let action = match task {
            Task::Seek { .. } => Action::Seek,
            Task::Redrive { .. } => Action::Redrive,
            Task::Discard { .. } => Action::Discard,
            Task::Unblock { .. } => Action::Unblock,
        };
        let operation = match self.new_operation(id, action, order)? {
            Ok(operation) => Box::new(operation),
            Err(first) => return Ok(first),
        };
        if let Task::Seek { target, .. } = &mut task {
            self.reader(id)?;
            *target = self.pin(*target)?;
        }
        if self.subscription(id)?.jobs.len() >= MAX_JOBS {
            return Err(
                Code::Overloaded.because(format!("{MAX_JOBS} operations are queued here. Wait for some to end."))
            );
        }
        let number = operation.stamp.number;
        self.emit_in(id, Event::Queued { operation: Some(operation), task: Box::new(task) });
        Ok(number)
    }

    pub fn finish_job(&mut self, id: SubscriptionId) {
        if self.subscriptions.get(&id).is_some_and(|subscription| subscription.job().is_some()) {
            self.emit_in(id, Event::Finished);
        }
    }

    /// One step of unblocking every lane under a prefix.
    pub fn unblock_some(&mut self, id: SubscriptionId) {
        let Some(subscription) = self.subscriptions.get(&id) else { return };
        let Some(Job { task: Task::Unblock { prefix }, operation: Some(operation), stage, .. }) = subscription.job()
        else {
            return;
        };
        let from =
            if let Stage::Unblocking { after } = stage { Bound::Excluded(after) } else { Bound::Included(prefix) };
        let stuck = subscription.lanes.stuck().range::<Key, _>((from, Bound::Unbounded));
        let lanes =
            subscription.with_heads(stuck.take_while(|key| key.as_str().starts_with(prefix.as_str())).take(STEP));
        let stamp = operation.stamp.clone();
        self.emit_in(
            id,
            if lanes.is_empty() { Event::Finished } else { Event::Unblocked { lanes, stamp, by_job: true } },
        );
    }
}

impl Subscription {
    /// The job that runs now.
    pub fn job(&self) -> Option<&Job> {
        self.jobs.front()
    }

    pub(crate) fn running_job(&mut self) -> Result<&mut Job, Broken> {
        self.jobs.front_mut().ok_or(Broken("no job is running"))
    }

    pub(crate) fn on_queued(&mut self, operation: Option<&Operation>, task: &Task, context: Context) {
        self.jobs.push_back(Job {
            operation: operation.cloned(),
            task: task.clone(),
            queued: context.position,
            stage: Stage::Queued,
            span: Default::default(),
            count: 0,
            replayed: 0,
            skipped: 0,
        });
        match operation {
            Some(operation) => self.record(operation, None, context),
            // A new subscription delivers nothing ahead of what it has yet to load.
            None => self.lanes.set_gate(Some(Gate { keys: KeySelector::All, before: Position::default() })),
        }
    }

    pub(crate) fn on_finished(&mut self, context: Context) -> Applied {
        let job = self.jobs.pop_front().ok_or(Broken("no job is running"))?;
        self.lanes.set_gate(None);
        self.seek_filter = None;
        let changes = match job.task {
            Task::Seek { .. } => Changes {
                count: None,
                replayed: Some(job.replayed),
                skipped: Some(job.skipped),
                dead_letters_removed: Some(job.count),
                backlog: Some(self.lanes.backlog()),
            },
            _ => Changes { count: Some(job.count), ..Changes::default() },
        };
        if let Some(operation) = &job.operation {
            self.record(operation, Some(changes), context);
        }
        Ok(())
    }
}
