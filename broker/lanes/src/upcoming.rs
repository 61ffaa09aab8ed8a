//! Which messages a subscription is likely to lease next, so that they can be read from the store together.

use std::collections::VecDeque;

use crate::{Item, Subscription, journal::Fence, lane::Lane, leases::Lease};

impl Subscription {
    /// The messages of the leases from `first` on. Then all others, in the order in which they would be leased if
    /// each turn took `per_turn` of a lane and every one was acked.
    pub fn upcoming(&self, first: Fence, per_turn: usize) -> impl Iterator<Item = Item> {
        let in_flight = |lease: &Lease| -> Option<(&Lane, usize)> {
            let leased = lease.members().filter(|(member, _)| !member.void).count();
            Some((self.lanes.get(self.lanes.find(&lease.key)?), leased))
        };
        let leased = self.leases.since(first).filter_map(move |(_, lease)| in_flight(lease));
        let mut lanes =
            self.lanes.leasable().map(|lane| (lane, 0)).chain(self.leases.iter().filter_map(in_flight)).fuse();
        let mut served = VecDeque::new();
        let turns = std::iter::from_fn(move || {
            let (lane, start) = lanes.next().or_else(|| served.pop_front())?;
            served.extend(Some((lane, start + per_turn)).filter(|(_, next)| *next < lane.queue.len()));
            Some(lane.queue.iter().skip(start).take(per_turn))
        });
        leased.flat_map(|(lane, leased)| lane.queue.iter().take(leased)).chain(turns.flatten()).copied()
    }
}

#[cfg(test)]
mod tests {
    use crate::driver::Driver;

    #[test]
    fn the_forecast_is_the_order_of_delivery() {
        let mut it = Driver::new();
        it.publish("a1 a2 a3 b1 c1 c2");
        assert_eq!(it.receive_up_to(1), "a1");
        let forecast = |first, per_turn| -> Vec<_> {
            it.subscription().upcoming(first, per_turn).map(|item| item.position()).collect()
        };
        let positions = |names: &str| -> Vec<_> { names.split(' ').flat_map(|name| it.positions(name)).collect() };
        assert_eq!(forecast(0, 1), positions("a1 b1 c1 a2 c2 a3"));
        assert_eq!(forecast(u64::MAX, 2), positions("b1 c1 c2 a2 a3"));
        it.ack("a1");
        assert_eq!(it.drain(), "b1 c1 a2 c2 a3");
    }
}
