//! Acking and timing the messages of an itemized lease, each by itself. Its lane stays closed while any is held.

use keylane_model::{Duration, Position, Problem, SubscriptionId, Time, limits};
use serde::{Deserialize, Serialize};

use crate::{
    journal::{Attempt, Ending, Event, Fence, Member, Next},
    queue::{Lane, Lease, Status},
    state::{Stream, Subscription},
};

/// Names one message of an itemized lease, also once that has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle {
    pub number: u64,
    pub position: Position,
}

/// What became of a request to hold a message until another time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Held {
    Yes,
    /// No lease has it, or its lease can no longer be extended.
    NotLeased,
    /// A later lease has it, and only that one's holder may shorten it.
    ByAnother,
    /// Its lease may last this much longer at most.
    AtMost(Duration),
}

/// A message that is not acked, in its live lease.
struct Item<'a> {
    fence: Fence,
    lease: &'a Lease,
    number: u64,
    member: Member,
    attempt: u32,
    until: Time,
}

impl<'a> Item<'a> {
    fn find(fence: Fence, lease: &'a Lease, position: Position) -> Option<Self> {
        let (number, member, attempt, until) = lease.items(fence).find(|(_, it, ..)| it.position == position)?;
        Some(Self { fence, lease, number, member, attempt, until })
    }
}

impl Stream {
    /// Acks just these messages. One whose lease has ended is acked too, unless a later lease has it.
    pub fn ack_alone(&mut self, id: SubscriptionId, handles: &[Handle]) -> Result<(), Problem> {
        let (subscription, mut endings) = (self.subscription(id)?, Vec::<Ending>::with_capacity(handles.len()));
        for &handle in handles {
            let is_new =
                |ending: &Ending| !endings.iter().any(|it| (it.position, &it.next) == (ending.position, &ending.next));
            let ending = subscription.ending(handle, self.now()).filter(is_new);
            endings.extend(ending);
        }
        if !endings.is_empty() {
            let fences = endings.iter().map(|ending| ending.attempt.fence).collect();
            self.emit_in(id, Event::AckedAlone(endings));
            self.end_if_given_back(id, fences);
        }
        Ok(())
    }

    /// Holds each of these messages for this long from now. With no time at all, that gives it back.
    pub fn hold_for(&mut self, id: SubscriptionId, wanted: &[(Handle, Duration)]) -> Result<Vec<Held>, Problem> {
        let (subscription, now, mut holds, mut fences) = (self.subscription(id)?, self.now(), Vec::new(), Vec::new());
        let longest = subscription.config().added.max_lease.unwrap_or(Duration::MAX).min(limits::LEASE_MAX);
        let judge = |&(handle, duration): &(Handle, Duration)| {
            let found = subscription.own_item(handle).or_else(|| subscription.later_item(handle));
            let (Some(item), until) = (found, now + duration) else { return Held::NotLeased };
            let last = item.lease.started_at + longest;
            if until <= item.until && item.number != handle.number {
                return if until == item.until { Held::Yes } else { Held::ByAnother };
            } else if until > item.until.max(now) && (item.member.void || item.lease.interrupted) {
                return Held::NotLeased;
            } else if until > last.max(item.until).max(now) {
                return Held::AtMost(last.max(now).since(now));
            }
            holds.push((item.number, until));
            fences.push(item.fence);
            Held::Yes
        };
        let outcomes = wanted.iter().map(judge).collect();
        if !holds.is_empty() {
            self.emit_in(id, Event::HeldUntil(holds));
            self.end_if_given_back(id, fences);
        }
        Ok(outcomes)
    }
}

impl Subscription {
    fn own_item(&self, Handle { number, position }: Handle) -> Option<Item<'_>> {
        self.leases().holder(number).and_then(|(fence, lease)| Item::find(fence, lease, position))
    }

    /// The lane that the message went back to when this handle's lease ended.
    fn lane_since(&self, handle: Handle) -> Option<&Lane> {
        let returned = self.returns().get(handle.position).filter(|it| it.first_number <= handle.number)?;
        self.lanes().find(&returned.key).map(|id| self.lanes().get(id))
    }

    fn later_item(&self, handle: Handle) -> Option<Item<'_>> {
        let Status::Leased(fence) = self.lane_since(handle)?.status else { return None };
        Item::find(fence, self.leases().get(fence)?, handle.position)
    }

    /// The end of an attempt that an ack with this handle makes, if it makes one.
    fn ending(&self, handle: Handle, now: Time) -> Option<Ending> {
        let position = handle.position;
        if let Some(Item { fence, lease, member, attempt: number, .. }) = self.own_item(handle) {
            let (consumer, started_at) = (lease.consumer.clone(), lease.started_at);
            let next = if member.void { Next::Nothing } else { Next::Settled };
            return Some(Ending {
                position,
                attempt: Attempt { fence, number, consumer, started_at, ended_at: now },
                next,
            });
        }
        let lane = self.lane_since(handle)?;
        let is_leased = self.lease_on(lane).is_some_and(|it| it.members().any(|(it, _)| it.position == position));
        // Only someone who has looked at a held lane may take it past messages that have expired.
        if is_leased || matches!(lane.status, Status::Held { expired: 1.. }) {
            return None;
        }
        let number = self.returns().get(position)?.times;
        let attempt = Attempt { fence: handle.number, number, consumer: None, started_at: now, ended_at: now };
        Some(Ending { position, attempt, next: Next::Settled })
    }
}
