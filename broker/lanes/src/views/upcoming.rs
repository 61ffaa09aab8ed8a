//! Which messages a subscription is likely to lease next, so that they can be read from the store together.

use std::collections::VecDeque;

use keylane_model::{Label, Time};

use crate::{
    journal::{Fence, Item},
    queue::{Lane, Lease, Receipt},
    state::Subscription,
};

impl Subscription {
    /// The messages that were leased in the same turn as `fence`, or later. Their receives come for them in any order.
    pub fn leased_with(&self, fence: Fence) -> impl Iterator<Item = Item> {
        let since = self.leases().get(fence).map_or(Time::MAX, |lease| lease.started_at);
        let recent = self.leases().iter().skip_while(move |lease| lease.started_at < since);
        recent
            .filter_map(|lease| self.in_flight(lease))
            .flat_map(|(lane, leased)| lane.queue.iter().take(leased))
            .copied()
    }

    /// The messages that a receive with this `request_id` holds are no larger than this.
    pub fn bytes_leased_to(&self, request_id: &Label) -> usize {
        let lanes = self.leases().of_request(request_id).filter_map(|(_, lease)| self.in_flight(lease));
        lanes
            .flat_map(|(lane, leased)| lane.queue.iter().take(leased))
            .map(|item| item.max_bytes() + self.states().largest())
            .sum()
    }

    /// The messages that wait, in the order in which they would be leased if each turn took `per_turn` of a lane and
    /// every one was acked.
    pub fn upcoming(&self, per_turn: usize) -> impl Iterator<Item = Item> {
        let in_flight = |lease| self.in_flight(lease);
        let mut lanes =
            self.lanes().leasable().map(|lane| (lane, 0)).chain(self.leases().iter().filter_map(in_flight)).fuse();
        let mut served = VecDeque::new();
        let turns = std::iter::from_fn(move || {
            let (lane, start) = lanes.next().or_else(|| served.pop_front())?;
            served.extend(Some((lane, start + per_turn)).filter(|(_, next)| *next < lane.queue.len()));
            Some(lane.queue.iter().skip(start).take(per_turn))
        });
        turns.flatten().copied()
    }

    /// Whether there is nothing to lease even after these acks, whose leases all last beyond `until`.
    pub fn is_drained_by(&self, acks: &[Option<Receipt>], until: Time) -> bool {
        let frees_nothing = |receipt: &Option<Receipt>| {
            let (_, lease) = self.leases().holder(receipt.as_ref()?.number)?;
            let (lane, leased) = self.in_flight(lease)?;
            Some(lease.deadline > until && lane.queue.len() <= leased)
        };
        self.lanes().leasable().next().is_none() && acks.iter().all(|receipt| frees_nothing(receipt) == Some(true))
    }

    /// A lease's lane, and how many messages at its front the lease holds.
    fn in_flight(&self, lease: &Lease) -> Option<(&Lane, usize)> {
        let lane = self.lanes().get(self.lanes().find(&lease.key)?);
        Some((lane, self.leased_in(lane)))
    }
}

#[cfg(test)]
mod tests {
    use keylane_model::Time;

    use crate::{Item, tests::driver::Driver};

    #[test]
    fn the_forecast_is_the_order_of_delivery() {
        let mut it = Driver::new();
        it.publish("a1 a2 a3 b1 c1 c2");
        assert_eq!(it.receive_up_to(1), "a1");
        let forecast = |per_turn| it.subscription().upcoming(per_turn).map(Item::position).collect::<Vec<_>>();
        let positions = |names: &str| -> Vec<_> { names.split(' ').flat_map(|name| it.positions(name)).collect() };
        assert_eq!(forecast(1), positions("b1 c1 a2 c2 a3"));
        assert_eq!(forecast(2), positions("b1 c1 c2 a2 a3"));
        let leased = it.subscription().leased_with(it.grants["a1"].fence);
        assert_eq!(leased.map(Item::position).collect::<Vec<_>>(), positions("a1"));
        it.ack("a1");
        assert_eq!(it.drain(), "b1 c1 a2 c2 a3");
    }

    #[test]
    fn acks_drain_a_subscription_only_if_no_message_is_ready_or_behind_them() {
        let mut it = Driver::new();
        let is_drained = |it: &Driver, name: &str| {
            let grant = it.grants[name];
            let by = |until| it.subscription().is_drained_by(&[Some(grant.receipt)], until);
            assert!(!by(grant.deadline) && !it.subscription().is_drained_by(&[None], Time::default()));
            by(Time::default())
        };
        it.publish("a1 b1 b2");
        assert_eq!(it.receive_up_to(1), "a1");
        assert!(!is_drained(&it, "a1"));
        assert_eq!(it.receive_up_to(1), "b1");
        assert_eq!([is_drained(&it, "a1"), is_drained(&it, "b1")], [true, false]);
    }
}
