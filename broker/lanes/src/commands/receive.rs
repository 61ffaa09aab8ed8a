//! Leasing: which messages a receive gets.

use keylane_model::{Code, Duration, Label, Position, Problem, SubscriptionId, Time, limits};

use crate::{
    journal::Event,
    queue::{Grant, Receipt},
    state::{Stream, Subscription},
};

#[derive(Clone, Debug)]
pub struct LeaseRequest {
    pub max_messages: usize,
    pub max_per_key: u8,
    pub max_keys: usize,
    pub lease: Option<Duration>,
    pub consumer: Option<Label>,
    pub request_id: Option<Label>,
    /// Each message is to be settled and timed by itself, through a [`Handle`](super::Handle).
    pub itemized: bool,
}

impl Default for LeaseRequest {
    fn default() -> Self {
        let (lease, consumer, request_id) = Default::default();
        Self { max_messages: 1, max_per_key: 1, max_keys: usize::MAX, lease, consumer, request_id, itemized: false }
    }
}

/// What a receive got.
#[derive(Debug, Default)]
pub struct Leased {
    pub grants: Vec<Grant>,
    /// The messages are no larger than this.
    pub bytes: usize,
    /// There is one to lease, but it is larger than the room for the reply.
    pub lacks_room: bool,
}

impl Stream {
    /// A subscription that takes receives.
    pub fn receiver(&self, id: SubscriptionId) -> Result<&Subscription, Problem> {
        let subscription = self.reader(id)?;
        if subscription.config().retained {
            return Err(Code::Retained.because(format!(
                "Subscription `{}` was deleted in Kubernetes and only its data is kept. Apply it again to receive.",
                subscription.config().name
            )));
        }
        Ok(subscription)
    }

    /// The leases that an earlier receive with this `request_id` got, while they last.
    pub fn leased_before(&self, id: SubscriptionId, request_id: &Label) -> Vec<Grant> {
        let Some(found) = self.find(id) else { return Vec::new() };
        let leases = found.leases().of_request(request_id).filter(|(_, lease)| lease.deadline > self.now());
        leases.flat_map(|lease| found.grants(lease)).collect()
    }

    /// Answers a repeated receive. Its consumer is only now starting, so leases that have lost a tenth of their time
    /// are renewed; but not past their first deadline, or a consumer that kept repeating would hold them for good.
    pub fn lease_again(&mut self, id: SubscriptionId, request: &LeaseRequest) -> Vec<Grant> {
        let Some((request_id, subscription)) = request.request_id.as_ref().zip(self.find(id)) else {
            return Vec::new();
        };
        let lease = request.lease.unwrap_or(subscription.settings().lease);
        let (deadline, slack) = (self.now() + lease, Duration::from_millis(lease.as_millis() / 10));
        let is_worn = |grant: &Grant| grant.deadline + slack < deadline && self.now() < grant.receipt.first_deadline;
        let worn: Vec<_> = self.leased_before(id, request_id).into_iter().filter(is_worn).map(|it| it.fence).collect();
        self.prolong(id, worn, deadline);
        // A repeated ack has to answer `ok` until the deadline that this reply gives.
        let as_told_now =
            |grant: Grant| Grant { receipt: Receipt { first_deadline: grant.deadline, ..grant.receipt }, ..grant };
        self.leased_before(id, request_id).into_iter().map(as_told_now).collect()
    }

    /// Leases from the front of the lanes whose turn it is, for a reply that has this much room.
    pub fn lease(&mut self, id: SubscriptionId, request: &LeaseRequest, room: usize) -> Result<Leased, Problem> {
        let subscription = self.receiver(id)?;
        let (lanes, bytes) = subscription.choose(request, (self.log().start(), self.now()), room);
        if lanes.is_empty() || bytes > room {
            return Ok(Leased { lacks_room: bytes > room, ..Leased::default() });
        }
        let longest = subscription.config().added.max_lease.unwrap_or(Duration::MAX);
        let deadline = self.now() + request.lease.unwrap_or(subscription.settings().lease).min(longest);
        let (first_fence, itemized, consumer, request) =
            (self.next_number(), request.itemized, request.consumer.clone(), request.request_id.clone());
        let event = if lanes.iter().all(|(_, count)| *count == 1) {
            let heads = lanes.into_iter().map(|(head, _)| head).collect();
            Event::Leased { heads, first_fence, deadline, consumer, request }
        } else {
            Event::LeasedBatches { lanes, first_fence, deadline, consumer, request }
        };
        self.emit_in(id, event);
        if itemized {
            self.emit_in(id, Event::Itemized(first_fence));
        }
        let subscription = self.known(id);
        let grants = subscription.leases().since(first_fence).flat_map(|lease| subscription.grants(lease)).collect();
        Ok(Leased { grants, bytes, lacks_room: false })
    }
}

impl Subscription {
    pub fn has_lane_to_lease(&self) -> bool {
        self.lanes().ready().next().is_some()
    }

    /// How many more leases it may give out.
    fn room(&self) -> usize {
        if self.pauses().whole() || self.waits().of_all().is_some() || self.is_sweeping_for_rebuild() {
            0
        } else {
            (self.settings().max_in_flight as usize).saturating_sub(self.leases().len())
        }
    }

    /// The heads to lease, each with the number of messages to take from there on, and their size. The first
    /// message is taken whatever its size.
    fn choose(
        &self,
        request: &LeaseRequest,
        (log_start, now): (Position, Time),
        room: usize,
    ) -> (Vec<(Position, u8)>, usize) {
        let (mut chosen, mut bytes, mut is_full) = (Vec::new(), 0, false);
        let mut left = request.max_messages.min(self.buckets().total_tokens());
        for lane in self.lanes().ready().take(self.room().min(request.max_keys).min(left)) {
            let most = match request.max_per_key {
                // A lane is ready only while its key has a token.
                1 => 1,
                most => self.buckets().tokens(&lane.key).min(most.into()),
            };
            let items = (lane.queue.iter().take(most.min(left)).enumerate())
                // A message that is expired or stale waits for the next turn, which takes it out.
                .take_while(|(_, item)| item.position() >= log_start && !self.is_stale(lane, **item, now))
                .take_while(|(place, item)| {
                    *place == 0 || !self.lanes().gate().is_some_and(|gate| gate.closes(&lane.key, **item))
                })
                .take_while(|(_, item)| {
                    let size = item.max_bytes() + self.states().largest();
                    is_full = bytes > 0 && bytes + size > room.min(limits::REPLY_BYTES);
                    bytes += if is_full { 0 } else { size };
                    !is_full
                });
            let (Some(head), count @ 1..) = (lane.head(), items.count()) else { break };
            chosen.push((head, count as u8));
            left -= count;
            if is_full {
                break;
            }
        }
        (chosen, bytes)
    }
}
