//! The book of a subscription's live leases.
//!
//! Each leased message has a number, which its receipt carries. A lease's fence is the number of its first message.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use keylane_model::{Duration, Key, KeySelector, Label, Position, Time};
use serde::{Deserialize, Serialize};

use crate::journal::{Applied, Broken, Fence, Member};

/// A leased message, as its consumer is told of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    pub position: Position,
    pub attempt: u32,
    pub fence: Fence,
    /// What the receipt carries.
    pub receipt: Receipt,
    pub deadline: Time,
    /// How often itemized leases have had the message, this one included, and when the first of them began.
    pub received: (u32, Time),
}

/// What a receipt says, once its signature has been checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub number: u64,
    pub first_deadline: Time,
}

/// `position`, `attempt` and `void` are those of its first message that is not acked.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Lease {
    pub key: Key,
    pub position: Position,
    pub attempt: u32,
    pub consumer: Option<Label>,
    pub started_at: Time,
    pub deadline: Time,
    /// A seek, a skip or expiry took the message. It keeps the lane closed until it is settled, and nothing more.
    pub void: bool,
    pub first_deadline: Time,
    pub request: Option<Label>,
    #[serde(skip)]
    pub batch: Batch,
    /// It can no longer be extended.
    #[serde(skip)]
    pub interrupted: bool,
    /// If it is itemized. Its deadline is then the last of these.
    #[serde(skip)]
    pub holds: Option<Holds>,
}

/// Until when each message of a lease is held, from the one at its fence on. `None` is one that has been acked.
pub(crate) type Holds = Box<[Option<Time>]>;

/// The rest of a lease on several messages. Those that are not void are at the front of the lane, in this order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Batch {
    pub acked: u64,
    pub followers: VecDeque<Member>,
}

impl Lease {
    /// Its messages that are not acked, each with its attempt. Only a lane's head can have failed before.
    pub fn members(&self) -> impl Iterator<Item = (Member, u32)> {
        let first = (Member { position: self.position, void: self.void }, self.attempt);
        std::iter::once(first).chain(self.batch.followers.iter().map(|member| (*member, 1)))
    }

    fn take(&mut self, is_taken: impl Fn(Position) -> bool) {
        self.void |= is_taken(self.position);
        self.batch.followers.iter_mut().for_each(|member| member.void |= is_taken(member.position));
    }

    fn numbers(&self, fence: Fence) -> std::ops::Range<u64> {
        fence + self.batch.acked..fence + self.batch.acked + 1 + self.batch.followers.len() as u64
    }

    /// How far a request to extend it until `wanted` moves its deadline. `None` if it does not.
    pub fn extension(&self, wanted: Time, max_lease: Option<Duration>) -> Option<Time> {
        let allowed = max_lease.map_or(wanted, |most| wanted.min(self.started_at + most));
        (allowed > self.deadline && !self.interrupted).then_some(allowed)
    }

    /// Passes over the first message, now that it is acked. Answers whether there is another.
    pub fn move_on(&mut self) -> bool {
        let Some(Member { position, void }) = self.batch.followers.pop_front() else { return false };
        (self.position, self.void, self.attempt) = (position, void, 1);
        self.batch.acked += 1;
        true
    }

    /// Its messages that are not void.
    pub fn grants(&self, fence: Fence) -> impl Iterator<Item = Grant> {
        let members = self.numbers(fence).zip(self.members()).filter(|(_, (member, _))| !member.void);
        members.map(move |(number, (Member { position, .. }, attempt))| {
            let receipt = Receipt { number, first_deadline: self.first_deadline };
            Grant { position, attempt, fence, receipt, deadline: self.deadline, received: (attempt, self.started_at) }
        })
    }

    /// If it is itemized: the messages that are not acked, each with its number, its attempt and the end of its hold.
    pub fn items(&self, fence: Fence) -> impl Iterator<Item = (u64, Member, u32, Time)> {
        self.numbers(fence).zip(self.members()).filter_map(move |(number, (member, attempt))| {
            Some((number, member, attempt, self.holds.as_ref()?[(number - fence) as usize]?))
        })
    }

    fn move_holds(&mut self, to: impl Fn(Time) -> Time) {
        self.holds.iter_mut().flatten().flatten().for_each(|until| *until = to(*until));
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Leases {
    /// Boxed, since a tree moves its values about at every change.
    live: BTreeMap<Fence, Box<Lease>>,
    deadlines: BTreeSet<(Time, Fence)>,
    /// For each `request_id`, the numbers that it got: the first, and one past the last.
    by_request: HashMap<Label, (Fence, Fence)>,
    /// The receipts that a failure earlier in their batch took away: the first, and one past the last.
    #[serde(skip)]
    revoked: BTreeMap<u64, u64>,
    /// When each of those would have run out, and needs no memory any more.
    #[serde(skip)]
    revoked_until: BTreeSet<(Time, u64)>,
}

/// What only leases on several messages add to the book.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Batches {
    live: Vec<(Fence, Batch)>,
    revoked: BTreeMap<u64, u64>,
    revoked_until: BTreeSet<(Time, u64)>,
}

impl Leases {
    pub fn get(&self, fence: Fence) -> Option<&Lease> {
        self.live.get(&fence).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, fence: Fence) -> Result<&mut Lease, Broken> {
        self.live.get_mut(&fence).map(Box::as_mut).ok_or(Broken("no such lease"))
    }

    /// The live lease that a receipt's number belongs to.
    pub fn holder(&self, number: u64) -> Option<(Fence, &Lease)> {
        let (fence, lease) = self.live.range(..=number).next_back()?;
        (number < lease.numbers(*fence).end).then_some((*fence, lease))
    }

    pub fn is_revoked(&self, number: u64) -> bool {
        self.revoked.range(..=number).next_back().is_some_and(|(_, end)| number < *end)
    }

    pub fn len(&self) -> usize {
        self.live.len()
    }

    pub fn is_empty(&self) -> bool {
        self.live.is_empty()
    }

    pub fn footprint(&self) -> usize {
        const REVOKED_BYTES: usize = 64;
        const LEASE_BYTES: usize = 300;
        self.revoked.len() * REVOKED_BYTES + self.live.len() * LEASE_BYTES
    }

    pub fn interrupted(&self) -> Vec<Fence> {
        self.live.iter().filter(|(_, lease)| lease.interrupted).map(|(fence, _)| *fence).collect()
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &Lease> {
        self.live.values().map(Box::as_ref)
    }

    pub fn since(&self, first: Fence) -> impl Iterator<Item = (&Fence, &Lease)> {
        self.live.range(first..).map(|(fence, lease)| (fence, &**lease))
    }

    pub fn of_request(&self, request: &Label) -> impl Iterator<Item = (&Fence, &Lease)> {
        let (first, end) = self.by_request.get(request).copied().unwrap_or_default();
        self.live.range(first..end).map(|(fence, lease)| (fence, &**lease))
    }

    /// Soonest first.
    pub fn deadlines(&self) -> impl Iterator<Item = (Time, Fence)> {
        self.deadlines.iter().copied()
    }

    pub fn add(&mut self, fence: Fence, lease: Lease) {
        self.deadlines.insert((lease.deadline, fence));
        self.live.insert(fence, Box::new(lease));
    }

    pub fn add_request(&mut self, request: &Label, first: Fence, end: Fence) {
        self.by_request.insert(request.clone(), (first, end));
    }

    pub fn void(&mut self, fence: Fence, is_taken: impl Fn(Position) -> bool) {
        self.live.get_mut(&fence).into_iter().for_each(|lease| lease.take(&is_taken));
    }

    pub fn void_all(&mut self, keys: &KeySelector) {
        self.live.values_mut().filter(|lease| keys.matches(&lease.key)).for_each(|lease| lease.take(|_| true));
    }

    /// It never shortens a lease: a receipt that is settled is told from one that ran out by its first deadline.
    pub fn extend(&mut self, fence: Fence, deadline: Time) -> Applied {
        let lease = self.live.get_mut(&fence).ok_or(Broken("no such lease"))?;
        self.deadlines.remove(&(lease.deadline, fence));
        lease.deadline = lease.deadline.max(deadline);
        lease.move_holds(|until| until.max(deadline));
        self.deadlines.insert((lease.deadline, fence));
        Ok(())
    }

    pub fn itemize(&mut self, first: Fence) {
        for (_, lease) in self.live.range_mut(first..) {
            lease.holds = Some(lease.members().map(|_| Some(lease.deadline)).collect());
        }
    }

    /// Holds one message of an itemized lease until then, or with `None` takes note of its ack. It answers whether
    /// the lease has any message left.
    pub fn hold(&mut self, number: u64, until: Option<Time>) -> Result<bool, Broken> {
        let (&fence, lease) = self.live.range_mut(..=number).next_back().ok_or(Broken("no such lease"))?;
        let hold = lease.holds.as_mut().and_then(|holds| holds.get_mut((number - fence) as usize));
        *hold.ok_or(Broken("no itemized lease has that message"))? = until;
        let first = lease.items(fence).map(|(number, ..)| number).next();
        let Some((first, deadline)) = first.zip(lease.items(fence).map(|(.., until)| until).max()) else {
            return Ok(false);
        };
        (fence + lease.batch.acked..first).for_each(|_| _ = lease.move_on());
        if deadline != lease.deadline {
            self.deadlines.remove(&(std::mem::replace(&mut lease.deadline, deadline), fence));
            self.deadlines.insert((deadline, fence));
        }
        Ok(true)
    }

    pub fn holds(&self) -> Vec<(Fence, Holds)> {
        self.live.iter().filter_map(|(fence, lease)| Some((*fence, lease.holds.clone()?))).collect()
    }

    pub fn postpone(&mut self, by: Duration) {
        for lease in self.live.values_mut() {
            lease.deadline = lease.deadline + by;
            lease.move_holds(|until| until + by);
        }
        self.deadlines = self.live.iter().map(|(fence, lease)| (lease.deadline, *fence)).collect();
    }

    pub fn remove(&mut self, fence: Fence, now: Time) -> Applied {
        let lease = self.live.remove(&fence).ok_or(Broken("no such lease"))?;
        self.deadlines.remove(&(lease.deadline, fence));
        if let Some(request) = &lease.request
            && self.of_request(request).next().is_none()
        {
            self.by_request.remove(request);
        }
        // Otherwise a late ack of one of these would be taken for a repeat, and answered `ok`.
        if !lease.batch.followers.is_empty() && now < lease.deadline && lease.holds.is_none() {
            let numbers = lease.numbers(fence);
            self.revoked.insert(numbers.start, numbers.end);
            self.revoked_until.insert((lease.deadline, numbers.start));
        }
        Ok(())
    }

    pub fn next_forgetting(&self) -> Option<Time> {
        self.revoked_until.first().map(|(until, _)| *until)
    }

    pub fn forget_revoked(&mut self, now: Time) {
        while let Some(&(until, first)) = self.revoked_until.first().filter(|(until, _)| *until <= now) {
            self.revoked_until.remove(&(until, first));
            self.revoked.remove(&first);
        }
    }

    pub fn batches(&self) -> Batches {
        let batched = self.live.iter().filter(|(_, lease)| lease.batch != Batch::default());
        let live = batched.map(|(fence, lease)| (*fence, lease.batch.clone())).collect();
        Batches { live, revoked: self.revoked.clone(), revoked_until: self.revoked_until.clone() }
    }

    pub fn restore(&mut self, Batches { live, revoked, revoked_until }: Batches) {
        for (fence, batch) in live {
            self.live.entry(fence).and_modify(|lease| lease.batch = batch);
        }
        (self.revoked, self.revoked_until) = (revoked, revoked_until);
    }
}
