//! The counts of a stream and of its subscriptions.

use keylane_model::{
    Position,
    wire::{LaneCounts, StatsDetails, StreamStats, SubscriptionStats},
};
use serde::{Deserialize, Serialize};

use crate::{
    journal::{Fence, Task},
    queue::{Lag, Lease},
    state::{Stream, Subscription},
};

/// A subscription's messages by whether they could be leased, if their key were free.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Depth {
    pub waiting: u64,
    /// Leased, or waiting out a backoff.
    pub withheld: u64,
    pub scheduled: u64,
}

impl Stream {
    pub fn depth_of(&self, subscription: &Subscription) -> Depth {
        let held = |(fence, lease): (&Fence, &Lease)| match lease.holds {
            Some(_) => lease.items(*fence).filter(|(_, it, _, until)| !it.void && *until > self.now()).count(),
            None => lease.members().filter(|(it, _)| !it.void).count(),
        };
        let leased: usize = subscription.leases().since(0).map(held).sum();
        let withheld = leased as u64 + subscription.lanes().counts().retrying;
        let scheduled = if self.is_local(subscription) { self.scheduled() } else { 0 };
        Depth { waiting: subscription.backlog().saturating_sub(withheld), withheld, scheduled }
    }

    /// A subscription's counts as its project may see them. One that is no longer allowed has no lanes to lease, and
    /// learns nothing of the keys that have come since.
    pub fn stats_of(&self, subscription: &Subscription) -> (SubscriptionStats, Option<Position>) {
        let (stats, oldest) = subscription.stats();
        if self.reader(subscription.id()).is_ok() {
            return (stats, oldest);
        }
        let lanes = LaneCounts { ready: 0, throttled: 0, paused: 0, ..stats.lanes };
        (SubscriptionStats { lanes, runnable_lanes: stats.in_flight, groups: 0, groups_at_limit: 0, ..stats }, oldest)
    }

    /// Like [`Self::stats_of`], with the counts of steps. Its state has `filed_bytes` in rows.
    pub fn details_of(&self, subscription: &Subscription, filed_bytes: u64) -> (StatsDetails, Option<Position>) {
        let (stats, oldest) = self.stats_of(subscription);
        let mut details = StatsDetails::from(stats);
        details.forwarding = self.outboxes_of(subscription.id()).map(|(_, it)| it.waiting().len() as u64).sum();
        details.state_bytes = filed_bytes + subscription.states().fresh_bytes() as u64;
        (details.superseded, details.lapsed) = (subscription.staleness().superseded, subscription.staleness().lapsed);
        (details, oldest)
    }

    pub fn stats(&self) -> StreamStats {
        let local = || self.subscriptions().filter(|subscription| self.is_local(subscription));
        StreamStats {
            messages: self.log().messages(),
            bytes: self.log().bytes(),
            scheduled: self.scheduled(),
            backlog: local().map(|subscription| subscription.lanes().backlog()).sum(),
            dead_letters: local().map(|subscription| subscription.dead_letters()).sum(),
            first_offset: self.log().first_offset(),
            next_offset: self.log().next_offset(),
        }
    }
}

impl Subscription {
    /// The counts, without `oldest_pending_at`, and the position whose entry has that time.
    pub(crate) fn stats(&self) -> (SubscriptionStats, Option<Position>) {
        let (mut lanes, paused, turns) = (self.lanes().counts(), self.pauses().whole(), self.lanes().turns());
        let leasable = if paused || self.is_throttled() { 0 } else { lanes.ready.saturating_sub(turns.surplus()) };
        let (runnable, slowed) =
            (lanes.in_flight + leasable, if self.is_throttled() { lanes.ready } else { turns.held_back() });
        (lanes.ready, lanes.throttled) = (lanes.ready - slowed, lanes.throttled + slowed);
        let lag = self.lag().filter(|lag| lag.count() > 0);
        let stats = SubscriptionStats {
            backlog: self.backlog(),
            in_flight: lanes.in_flight,
            dead_letters: self.dead_letters(),
            expired: self.expired(),
            oldest_pending_at: None,
            runnable_lanes: runnable.min(self.settings().max_in_flight.into()),
            paused,
            catching_up: lag.is_some() || self.jobs().iter().any(|job| matches!(job.task, Task::Seek { .. })),
            lanes,
            filtered: self.filtered(),
            groups: turns.groups(),
            groups_at_limit: turns.groups_at_limit(),
        };
        (stats, self.lanes().oldest().into_iter().chain(lag.map(Lag::from)).min())
    }
}
