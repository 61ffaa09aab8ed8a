//! What the commands of a turn work on, and the replies that wait for its end.

use std::{collections::BTreeMap, sync::Arc};

use keylane_lanes::{
    Stream,
    journal::{Named, Route},
};
use keylane_model::{Seq, SubscriptionId};

use super::{Holdings, activity::Activity, consumers::Consumers, memory::LaneMemory, waiters::Waiters};
use crate::{
    base::Refusal,
    storage::{
        Index,
        derived::{Waiting, Weight},
    },
};

/// Gets the state once the turn is durable, or else the reason why it is not.
type Reply = Box<dyn FnOnce(Result<&Stream, &Refusal>) + Send>;

/// What a command works on.
pub(crate) struct Core {
    pub stream: Stream,
    pub waiters: Waiters,
    pub consumers: Consumers,
    pub activity: Activity,
    pub memory: LaneMemory,
    /// Why each subscription's running job failed at its last step.
    pub job_faults: BTreeMap<SubscriptionId, String>,
    pub index: Arc<Index>,
    pub holdings: Arc<Holdings>,
    /// Why the last try to forward along each route failed.
    pub route_faults: BTreeMap<Route, String>,
    replies: Vec<Reply>,
    needs_fence: bool,
}

impl Core {
    pub(super) fn new(stream: Stream, waiters: Waiters, memory: LaneMemory, index: Arc<Index>) -> Self {
        let (activity, (consumers, job_faults, route_faults, replies)) =
            (Activity::new(stream.now()), Default::default());
        let holdings = Arc::new(Holdings::new(stream.seq()));
        Self {
            stream,
            waiters,
            consumers,
            activity,
            memory,
            job_faults,
            index,
            holdings,
            route_faults,
            replies,
            needs_fence: false,
        }
    }

    pub(super) fn take_need_for_fence(&mut self) -> bool {
        std::mem::take(&mut self.needs_fence)
    }

    /// Makes this turn prove, even if it writes nothing, that no other owner has taken over.
    pub fn require_fence(&mut self) {
        self.needs_fence = true;
    }

    /// Cancels a message that was read when the rows reflected this entry. It answers `false` if it cannot tell
    /// whether a named timer has been replaced since.
    pub fn cancel(&mut self, waiting: Waiting, read_through: Seq) -> bool {
        let (stream, pending, Waiting { origin, key, timer, .. }) = (&mut self.stream, waiting.pending(), waiting);
        match timer {
            None => {
                self.holdings.scheduled.remove(Weight::of(stream.id(), &key, pending));
                stream.cancel(origin, key);
            }
            Some(_) if !stream.knows_timers_after(read_through) => return false,
            Some(timer) if stream.still_stands_for(timer.id, origin) => {
                stream.disarm(&key, &[Named { id: timer.id, pending: Some(pending) }]);
            }
            Some(_) => {}
        }
        true
    }

    pub(super) fn after_turn(&mut self, reply: Reply) {
        self.replies.push(reply);
    }

    pub(super) fn unanswered(&self) -> usize {
        self.replies.len()
    }

    pub(super) fn answer(&mut self, count: usize, outcome: Result<(), &Refusal>) {
        self.replies.drain(..count).for_each(|reply| reply(outcome.map(|()| &self.stream)));
    }
}
