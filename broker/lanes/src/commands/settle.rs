//! How a lease ends (ack, nack, or running out) or is extended, and what then becomes of its message.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::{HashMap, HashMapExt};
use keylane_model::{
    Duration, MaxAttempts, OnExhausted, Problem, Retry, SubscriptionId, Time, limits,
    wire::{NackAction, Outcome, ReceiptStatus},
};

use super::signature;
use crate::{
    STEP,
    journal::{AckedBatch, Attempt, Ending, Endings, Event, Fence, Next},
    queue::{Lease, Receipt},
    state::Stream,
};

/// What a consumer says of its messages.
#[derive(Clone, Debug)]
pub enum Verdict {
    Ack,
    Nack { action: NackAction, error: Option<String>, retry_after: Option<Duration> },
}

/// Why leases end, and what the consumer asked for.
struct Cause {
    outcome: Outcome,
    error: Option<Arc<str>>,
    retry_after: Option<Duration>,
    give_up: bool,
}

impl Cause {
    fn plain(outcome: Outcome) -> Self {
        Self { outcome, error: None, retry_after: None, give_up: false }
    }
}

/// The leases that a call names, in order, each with how far past its first unacked message the receipts reach.
pub(super) struct Reached {
    leases: Vec<(Fence, usize)>,
    places: HashMap<Fence, usize>,
}

impl Reached {
    pub fn with_capacity(capacity: usize) -> Self {
        Self { leases: Vec::with_capacity(capacity), places: HashMap::with_capacity(capacity) }
    }

    /// How many of a lease's unacked messages they reach.
    pub fn reach(&self, fence: Fence) -> usize {
        self.places.get(&fence).map_or(0, |place| self.leases[*place].1 + 1)
    }

    pub fn add(&mut self, fence: Fence, followers: usize) {
        let place = *self.places.entry(fence).or_insert(self.leases.len());
        match self.leases.get_mut(place) {
            Some((_, furthest)) => *furthest = followers.max(*furthest),
            None => self.leases.push((fence, followers)),
        }
    }
}

impl Stream {
    /// Acks or nacks. `None` stands for a receipt that is not this subscription's.
    pub fn settle(
        &mut self,
        id: SubscriptionId,
        receipts: &[Option<Receipt>],
        verdict: Verdict,
    ) -> Result<Vec<ReceiptStatus>, Problem> {
        let leases = self.subscription(id)?.leases();
        let is_ack = matches!(verdict, Verdict::Ack);
        let mut named = Reached::with_capacity(receipts.len());
        let mut judge = |receipt: Receipt| match leases.holder(receipt.number) {
            Some((fence, lease)) if lease.deadline > self.now() => {
                let followers = (receipt.number - fence).checked_sub(lease.batch.acked);
                followers.into_iter().for_each(|followers| named.add(fence, followers as usize));
                true
            }
            Some(_) => false,
            None if is_ack && leases.is_revoked(receipt.number) => false,
            // It cannot have run out before its first deadline, so it was settled, and this is a repeat.
            None => self.now() < receipt.first_deadline,
        };
        let status = |ok| if ok { ReceiptStatus::Ok } else { ReceiptStatus::LeaseLost };
        let statuses = receipts.iter().map(|receipt| status(receipt.is_some_and(&mut judge))).collect();
        let cause = match verdict {
            Verdict::Ack => Cause::plain(Outcome::Acked),
            Verdict::Nack { action, error, retry_after } => Cause {
                outcome: if action == NackAction::Release { Outcome::Released } else { Outcome::Nacked },
                error: error.map(|text| text[..text.floor_char_boundary(limits::ERROR_BYTES)].into()),
                retry_after,
                give_up: action == NackAction::DeadLetter,
            },
        };
        self.end_leases(id, &named.leases, cause);
        Ok(statuses)
    }

    pub(super) fn ack(&mut self, id: SubscriptionId, named: &Reached) {
        self.end_leases(id, &named.leases, Cause::plain(Outcome::Acked));
    }

    /// Answers each receipt with its deadline, or `None` if its lease is lost or has been interrupted.
    pub fn extend(
        &mut self,
        id: SubscriptionId,
        receipts: &[Option<Receipt>],
        lease: Option<Duration>,
    ) -> Result<Vec<Option<Time>>, Problem> {
        let subscription = self.subscription(id)?;
        let wanted = self.now() + lease.unwrap_or(subscription.settings().lease);
        let live = |receipt: &Option<Receipt>| {
            let (fence, lease) = subscription.leases().holder(receipt.as_ref()?.number)?;
            (lease.deadline > self.now() && !lease.void && !lease.interrupted).then_some(fence)
        };
        let fences: Vec<_> = receipts.iter().map(live).collect();
        self.prolong(id, fences.iter().flatten().copied().collect(), wanted);
        Ok(fences.into_iter().map(|fence| Some(self.known(id).leases().get(fence?)?.deadline)).collect())
    }

    /// Moves the deadlines of these leases towards `wanted`, as far as each may go.
    pub(super) fn prolong(&mut self, id: SubscriptionId, mut fences: Vec<Fence>, wanted: Time) {
        let (subscription, mut by_deadline) = (self.known(id), BTreeMap::<_, Vec<_>>::new());
        let max_lease = subscription.config().added.max_lease;
        fences.dedup();
        for fence in fences {
            let deadline = subscription.leases().get(fence).and_then(|lease| lease.extension(wanted, max_lease));
            deadline.into_iter().for_each(|deadline| by_deadline.entry(deadline).or_default().push(fence));
        }
        by_deadline.into_iter().for_each(|(deadline, fences)| self.emit_in(id, Event::Extended { fences, deadline }));
    }

    pub(crate) fn expire_leases(&mut self, id: SubscriptionId) {
        let over = self.known(id).leases().deadlines().take_while(|(deadline, _)| *deadline <= self.now());
        let fences: Vec<_> = over.take(STEP).map(|(_, fence)| (fence, 0)).collect();
        if !fences.is_empty() {
            self.end_leases(
                id,
                &fences,
                Cause { error: Some(signature::LEASE_EXPIRED.into()), ..Cause::plain(Outcome::LeaseExpired) },
            );
        }
    }

    /// Ends those of these leases whose time is up because their consumer gave messages back. That spends an attempt,
    /// but no backoff follows.
    pub(super) fn end_if_given_back(&mut self, id: SubscriptionId, mut fences: Vec<Fence>) {
        fences.sort_unstable();
        fences.dedup();
        fences.retain(|fence| self.known(id).leases().get(*fence).is_some_and(|lease| lease.deadline <= self.now()));
        if !fences.is_empty() {
            let (error, retry_after) = (Some("given back by its consumer".into()), Some(Duration::ZERO));
            let cause = Cause { error, retry_after, ..Cause::plain(Outcome::Nacked) };
            self.end_leases(id, &Vec::from_iter(fences.into_iter().map(|fence| (fence, 0))), cause);
        }
    }

    /// An ack also settles this many followers. Anything else is charged to the first unacked message alone.
    fn end_leases(&mut self, id: SubscriptionId, fences: &[(Fence, usize)], cause: Cause) {
        let (mut leases, mut batches, mut signature) = (Vec::with_capacity(fences.len()), Vec::new(), None);
        for &(fence, followers) in fences {
            let random = if cause.outcome == Outcome::Acked { 0 } else { self.random() };
            let subscription = self.known(id);
            let Some(lease) = subscription.leases().get(fence) else { continue };
            let ended_at = lease.deadline.min(self.now());
            let next =
                next_step(lease, &cause, &subscription.settings().retry, ended_at, random).unwrap_or_else(|| {
                    let signature =
                        signature.get_or_insert_with(|| subscription.signature(cause.outcome, cause.error.as_deref()));
                    Next::DeadLetter { signature: signature.clone() }
                });
            let (number, consumer, started_at) = (lease.attempt, lease.consumer.clone(), lease.started_at);
            let attempt = Attempt { fence, number, consumer, started_at, ended_at };
            let first = Ending { position: lease.position, attempt, next };
            if cause.outcome == Outcome::Acked && followers > 0 {
                batches
                    .push(AckedBatch { first, followers: lease.batch.followers.range(..followers).copied().collect() });
            } else {
                leases.push(first);
            }
        }
        if !leases.is_empty() {
            let ended = Event::Ended { outcome: cause.outcome, error: cause.error, leases };
            for ending in ended.endings().filter(|_| ended.has_users_error()).iter().flat_map(Endings::each) {
                let key = self.known(id).leased_key(ending.attempt.fence).cloned();
                key.into_iter().for_each(|key| self.attribute(ending.position, key));
            }
            self.emit_in(id, ended);
        }
        if !batches.is_empty() {
            self.emit_in(id, Event::AckedBatches(batches));
        }
    }
}

/// What becomes of a lease's message. `None` is the DLQ.
fn next_step(lease: &Lease, cause: &Cause, retry: &Retry, ended_at: Time, random: u64) -> Option<Next> {
    let exhausted = matches!(retry.max_attempts, MaxAttempts::Limited(most) if lease.attempt >= most);
    match cause.outcome {
        _ if lease.void => Some(Next::Nothing),
        Outcome::Acked => Some(Next::Settled),
        Outcome::Released => Some(Next::RetryAt(ended_at + cause.retry_after.unwrap_or_default())),
        _ if cause.give_up => None,
        _ if exhausted => (retry.on_exhausted == OnExhausted::Hold).then_some(Next::Held),
        _ => Some(Next::RetryAt(ended_at + cause.retry_after.unwrap_or_else(|| backoff(retry, lease.attempt, random)))),
    }
}

fn backoff(retry: &Retry, attempt: u32, random: u64) -> Duration {
    // The cast saturates, and takes the NaN of zero times infinity to zero.
    let grown = retry.initial_backoff.as_millis() as f64 * retry.multiplier.powf(f64::from(attempt - 1));
    let full = (grown.round() as u64).min(retry.max_backoff.as_millis());
    Duration::from_millis(if retry.jitter { full - random % (full / 2 + 1) } else { full })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_backoff_grows_to_its_cap() {
        let retry = Retry { jitter: false, ..Retry::default() };
        let seconds = [1, 2, 3, 9, 10, u32::MAX].map(|attempt| backoff(&retry, attempt, 0).as_millis() / 1000);
        assert_eq!(seconds, [10, 20, 40, 2560, 3600, 3600]);
        assert_eq!(backoff(&Retry { initial_backoff: Duration::ZERO, ..retry }, u32::MAX, 0), Duration::ZERO);
    }

    proptest! {
        #[test]
        fn jitter_takes_at_most_half(random: u64) {
            prop_assert!((10_000..=20_000).contains(&backoff(&Retry::default(), 2, random).as_millis()));
        }
    }
}
