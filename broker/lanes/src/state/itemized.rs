//! Itemized leases, whose messages are settled one by one, and what is remembered of those that came back unacked.

use std::collections::BTreeMap;

use keylane_model::{Key, Position, Time};
use serde::{Deserialize, Serialize};

use super::Subscription;
use crate::{
    journal::{Applied, Broken, Ending, Fence},
    queue::{Grant, Holds, Lease, Status},
};

/// The messages in lanes that an itemized lease has had. An entry goes when its message leaves, or a seek replays it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Returns(BTreeMap<Position, Return>);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Return {
    pub key: Key,
    pub times: u32,
    /// Its number in the first of those leases. A lower one is from before a replay.
    pub first_number: u64,
    first_at: Time,
}

/// What a snapshot has of them. It is written from a reference.
pub(super) type Itemized<Back = Returns> = (Vec<(Fence, Holds)>, Back);

impl Returns {
    pub fn get(&self, position: Position) -> Option<&Return> {
        self.0.get(&position)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn footprint(&self) -> usize {
        const RETURN_BYTES: usize = 72;
        self.0.len() * RETURN_BYTES
    }

    pub(super) fn remove(&mut self, position: Position) {
        self.0.remove(&position);
    }

    /// For a lease that ends with messages unacked.
    pub(super) fn note(&mut self, fence: Fence, lease: &Lease) {
        for (first_number, member, ..) in lease.items(fence).filter(|(_, member, ..)| !member.void) {
            let first = || Return { key: lease.key.clone(), times: 0, first_number, first_at: lease.started_at };
            let found = self.0.entry(member.position).or_insert_with(first);
            found.times = found.times.saturating_add(1);
        }
    }
}

impl Subscription {
    pub(crate) fn returns(&self) -> &Returns {
        &self.returns
    }

    /// As [`Lease::grants`], with what earlier leases add.
    pub(crate) fn grants<'a>(&'a self, (fence, lease): (&Fence, &'a Lease)) -> impl Iterator<Item = Grant> + use<'a> {
        lease.grants(*fence).map(|grant| match self.returns.get(grant.position) {
            Some(it) => Grant { received: (it.times.saturating_add(1).max(grant.attempt), it.first_at), ..grant },
            None => grant,
        })
    }

    pub(super) fn on_acked_alone(&mut self, Ending { position, attempt, .. }: &Ending, now: Time) -> Applied {
        let Some(lease) = self.leases.get(attempt.fence) else {
            let key = self.returns.get(*position).ok_or(Broken("no lease has had that message"))?.key.clone();
            return self.on_skipped(&key, *position);
        };
        let item = lease.items(attempt.fence).find(|(_, member, ..)| member.position == *position);
        let (key, (number, member, ..)) = (lease.key.clone(), item.ok_or(Broken("that lease has no such message"))?);
        if !member.void {
            self.on_skipped(&key, *position)?;
        }
        if !self.leases.hold(number, None)? {
            self.leases.remove(attempt.fence, now)?;
            self.lanes.edit(self.lane_of(&key)?, |lane| lane.status = Status::Open);
            self.note_crowding(&key);
        }
        Ok(())
    }

    pub(super) fn restore_itemized(&mut self, (holds, returns): Itemized) -> Option<()> {
        for (fence, holds) in holds {
            let lease = self.leases.get_mut(fence).ok()?;
            (lease.batch.acked.checked_add(lease.members().count() as u64)? == holds.len() as u64).then_some(())?;
            lease.holds = Some(holds);
        }
        self.returns = returns;
        Some(())
    }
}
