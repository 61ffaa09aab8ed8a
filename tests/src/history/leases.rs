//! What is known of each lease: its messages, and which of them were surely or possibly settled.

use std::collections::BTreeMap;

use super::{Action, Conditions, Delivery, History, Settle, Settled};

/// By subscription and key, in the order of their fences.
pub(super) type Leases<'a> = BTreeMap<(&'a str, &'a str), Vec<Lease<'a>>>;

#[derive(Debug)]
pub(super) struct Lease<'a> {
    /// In the order of the reply. A `place` is an index into this.
    pub members: Vec<&'a Delivery>,
    /// Each with the place of its receipt.
    pub settles: Vec<(usize, &'a Settle)>,
}

pub(super) fn of(history: &History) -> Leases<'_> {
    let mut settles: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for settle in &history.settles {
        settles.entry((settle.subscription.as_str(), settle.key.as_str(), settle.fence)).or_default().push(settle);
    }
    let mut deliveries: Vec<_> = history.deliveries.iter().collect();
    deliveries.sort_by_key(|&delivery| (name(delivery), delivery.span.end));
    let mut leases = Leases::new();
    for members in deliveries.chunk_by(|a, b| name(a) == name(b) && a.span == b.span) {
        let name @ (subscription, key, _) = name(members[0]);
        let place = |settle: &Settle| members.iter().position(|member| member.message.offset == settle.offset);
        let settles = settles.get(&name).into_iter().flatten().filter_map(|&settle| Some((place(settle)?, settle)));
        let lease = Lease { members: members.to_vec(), settles: settles.collect() };
        leases.entry((subscription, key)).or_default().push(lease);
    }
    leases
}

fn name(delivery: &Delivery) -> (&str, &str, u64) {
    (&delivery.subscription, &delivery.message.key, delivery.fence)
}

/// The leases of one subscription.
pub(super) fn within<'a, 'b>(leases: &'a Leases<'b>, subscription: &str) -> Vec<&'a Lease<'b>> {
    leases.iter().filter(|((name, _), _)| *name == subscription).flat_map(|(_, lane)| lane).collect()
}

impl Lease<'_> {
    pub fn first(&self) -> &Delivery {
        self.members[0]
    }

    /// When it was given out, by the stream's clock. A fence is that time in microseconds, or just above.
    pub fn began_at(&self) -> u64 {
        self.first().fence / 1000
    }

    /// Whether this action may have been applied to the message at `place`.
    pub fn possibly(&self, action: Action, place: usize) -> bool {
        let is_named = self.effective().any(|(named, settle)| named >= place && settle.action == action);
        is_named && (action == Action::Ack || self.possibly_first_unacked(place))
    }

    /// The first reply that proves that the message at `place` was acked or dead-lettered.
    pub fn proof_of(&self, action: Action, place: usize, conditions: Conditions) -> Option<&Settle> {
        if action == Action::Ack {
            return self.proof_of_ack(place);
        }
        // A settled receipt answers `ok` to any nack, so a mix proves none.
        let is_sure = self.surely_fails_at(place, conditions)
            && !self.possibly(Action::Ack, place)
            && self.failures().all(|failure| failure.action == action);
        self.answered(action, place).filter(|_| is_sure).min_by_key(|settle| settle.span.end)
    }

    /// Whether a failure may have found the message at `place` to be the first that was not acked.
    pub fn possibly_first_unacked(&self, place: usize) -> bool {
        (place == 0 || self.possibly(Action::Ack, place - 1)) && self.proof_of_ack(place).is_none()
    }

    /// Whether the message at `place`, unless it was acked, is the one that a failure was charged to.
    pub fn surely_fails_at(&self, place: usize, conditions: Conditions) -> bool {
        // A repeated receive leaves out the messages of a batch that have expired, but they still take its failure.
        let may_hide_one = conditions.retention_millis.is_some() && self.first().max_per_key > 1;
        if place == 0 { !may_hide_one || self.first().attempt > 1 } else { self.proof_of_ack(place - 1).is_some() }
    }

    pub fn possibly_failed_before(&self, tick: u64) -> bool {
        self.failures().any(|failure| failure.span.start <= tick)
    }

    pub fn possibly_ran_out_by(&self, time: u64, conditions: Conditions) -> bool {
        time + conditions.skew_millis >= self.first().lease_expires_at
    }

    /// Whether it may have ended by the time that `later` was seen.
    pub fn possibly_over_by(&self, later: &Delivery, conditions: Conditions) -> bool {
        let ends_it = |place: usize, settle: &Settle| settle.action != Action::Ack || self.is_last(place);
        self.effective().any(|(place, settle)| ends_it(place, settle) && settle.span.start <= later.span.end)
            || self.possibly_ran_out_by(later.seen_at, conditions)
    }

    /// A failure that is charged to the last message revokes no receipt, so a later ack of it answers `ok` too.
    fn proof_of_ack(&self, place: usize) -> Option<&Settle> {
        let proves = |ack: &&Settle| !self.is_last(place) || !self.possibly_failed_before(ack.span.end);
        self.answered(Action::Ack, place).filter(proves).min_by_key(|ack| ack.span.end)
    }

    fn is_last(&self, place: usize) -> bool {
        place + 1 == self.members.len()
    }

    /// The tries that may have taken effect.
    fn effective(&self) -> impl Iterator<Item = (usize, &Settle)> {
        self.settles.iter().copied().filter(|(_, settle)| settle.outcome != Settled::LeaseLost)
    }

    fn failures(&self) -> impl Iterator<Item = &Settle> {
        self.effective().map(|(_, settle)| settle).filter(|settle| settle.action != Action::Ack)
    }

    /// The tries, with a receipt from `place` on, that were answered `ok`.
    fn answered(&self, action: Action, place: usize) -> impl Iterator<Item = &Settle> {
        let named = self.effective().filter(move |(named, _)| *named >= place).map(|(_, settle)| settle);
        named.filter(move |settle| settle.action == action && settle.outcome == Settled::Ok)
    }
}
