//! What one subscription has to do in the background, as the durable state had it at the start of a step.

use std::ops::Range;

use keylane_lanes::{Item, Job, Lag, Stream, Subscription, worst_cost};
use keylane_model::{Filter, Key, Name, Position, SubscriptionId, Time, limits};

use crate::{
    base::{Account, Answer, Hold},
    owner::Owner,
    storage::Walk,
};

/// A step loads this many messages however little room there is, so that it gets somewhere.
const FEWEST_LOADED: usize = 8;
/// It ends once it has read this many facts, or found this many bytes of keys.
const STEP_FACTS: usize = 100_000;
const STEP_BYTES: usize = 128 * limits::KIB;
/// The most memory that one step sets aside.
const STEP_ROOM: usize = 2 * limits::MIB;

pub(super) struct Agenda {
    pub id: SubscriptionId,
    pub project: Name,
    pub is_local: bool,
    pub job: Option<Job>,
    pub seek_filter: Option<Filter>,
    pub refill_end: Option<Position>,
    /// The end of the messages that its seek keeps past their retention.
    pub overdue: Option<Position>,
    /// The same for those that it lacks, and has to dead-letter.
    pub overdue_lag: Option<Position>,
    /// The part of the log that it lacks, if it is behind.
    pub lacking: Option<Range<Position>>,
    pub has_work: bool,
    pub has_lanes: bool,
    /// When the oldest dead letter expires, and its group.
    pub expiry: Option<(Time, u64)>,
    pub retention: keylane_model::Duration,
    /// Its name, if dead letters can go to its `dead_letter_stream` now.
    pub posts_letters_as: Option<Name>,
}

impl Agenda {
    pub fn of(stream: &Stream, subscription: &Subscription) -> Self {
        let lag = subscription.lag();
        Self {
            id: subscription.id(),
            project: subscription.config().project.clone(),
            is_local: stream.is_local(subscription),
            job: subscription.job().cloned(),
            seek_filter: subscription.seek_filter().cloned(),
            refill_end: subscription.refill_end(),
            overdue: stream.overdue_for(subscription),
            overdue_lag: stream.overdue_lag_of(subscription),
            lacking: lag.map(|lag| lag.from()..stream.log().end()),
            has_work: subscription.has_work(),
            has_lanes: subscription.backlog() > lag.map_or(0, Lag::count),
            expiry: subscription.next_letter_expiry(),
            retention: subscription.config().settings.dead_letter_retention,
            posts_letters_as: stream.letters_due_at(subscription).map(|_| subscription.config().name.clone()),
        }
    }

    /// Tells a job from the next one, which a cancel may have put in its place while a step was being prepared.
    pub fn guard(&self) -> impl Fn(&Stream) -> bool + Send + use<> {
        let (id, queued) = (self.id, self.job.as_ref().map(|job| job.queued));
        move |stream| stream.subscription(id).is_ok_and(|found| found.job().map(|job| job.queued) == queued)
    }

    /// Changes the state, unless another job runs by now.
    pub async fn change(
        &self,
        owner: &Owner,
        decide: impl FnOnce(&mut Stream, SubscriptionId) + Send + 'static,
    ) -> Answer<()> {
        let (id, is_current) = (self.id, self.guard());
        owner
            .change(move |stream| {
                if is_current(stream) {
                    decide(stream, id)
                }
            })
            .await
    }
}

/// The memory that one step has set aside for the messages that it loads, and how much of that they have taken.
pub(super) struct Load {
    room: Hold,
    cost: usize,
    key_bytes: usize,
    messages: usize,
}

impl Load {
    pub fn within(account: &Account) -> Self {
        Self { room: account.hold(account.room().min(STEP_ROOM)), cost: 0, key_bytes: 0, messages: 0 }
    }

    /// For messages that are about to expire, and so stay for a moment only.
    pub fn regardless(account: &Account) -> Self {
        Self { room: account.hold(STEP_ROOM), cost: 0, key_bytes: 0, messages: 0 }
    }

    /// Counts a message, or says that the step ends before it. One that joins no lane takes room only in the entry.
    pub fn takes(&mut self, key: &Key, joins_lane: bool) -> bool {
        self.cost += if joins_lane { worst_cost([key]) } else { 0 };
        self.key_bytes += key.as_str().len() + size_of::<Item>();
        self.messages += 1;
        self.messages <= FEWEST_LOADED || (self.cost <= self.room.amount() && self.key_bytes <= STEP_BYTES)
    }

    pub fn has_read_enough(walk: &Walk) -> bool {
        walk.has_seen(STEP_FACTS)
    }
}
