//! Receiving, and settling or extending what was received.

use keylane_lanes::{Grant, LeaseRequest, Steps, Verdict};
use keylane_model::{
    Code, Duration, Label, Problem, SubscriptionId, Time,
    wire::{self, Delivery, DeliveryDetails, ReceiptResult, ReceiptStatus, ReceivedDetails},
};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::{
    Call, Relayed,
    read_ahead::leased,
    steps::{Vetted, take},
};
use crate::{
    base::{Answer, Refusal},
    cluster::Subject,
    owner::{Core, Errand, Lent, Owner, release},
    storage::{Parts, states::States},
};

#[derive(Serialize, Deserialize)]
pub struct Receive {
    #[serde(flatten)]
    pub request: wire::Receive,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Vetted>,
}

impl Call for Receive {
    const NAME: &str = "receive";
    type Reply = Relayed<ReceivedDetails>;

    async fn run(&self, owner: &Owner, subject: &Subject) -> Answer<Self::Reply> {
        let (id, wire::Receive { max_messages, max_per_key, max_keys, wait, consumer, lease, request_id, ack }) =
            (subject.subscription()?, &self.request);
        owner.check_whole()?;
        let texts = ack.as_deref().unwrap_or_default();
        let mut receipts = owner.signer().verify(id, texts);
        let per_turn = max_per_key.unwrap_or(1) as usize;
        let request = LeaseRequest {
            max_messages: max_messages.or(*max_per_key).unwrap_or(1) as usize,
            max_per_key: per_turn as u8,
            max_keys: max_keys.map_or(usize::MAX, |most| most as usize),
            lease: *lease,
            consumer: consumer.clone(),
            request_id: request_id.clone(),
            itemized: false,
        };
        let wait = wait.unwrap_or_default();
        let errand =
            self.steps.is_empty().then(|| Errand { subscription: id, acks: receipts.clone(), waits: self.waits() });
        let join = move |core: &mut Core, steps: &Steps| {
            let subscription = core.stream.subscription(id)?;
            receipts.iter_mut().for_each(|it| _ = it.take_if(|receipt| steps.blocks(subscription, *receipt)));
            Ok((core.stream.settle(id, &receipts, Verdict::Ack)?, line_up(core, id, request, wait)?))
        };
        let (steps, (statuses, served)) = if let Some(errand) = errand {
            let decide = move |core: &mut Core| check(core, id).and_then(|()| join(core, &Steps::default()));
            (Vec::new(), owner.run_errand(errand, decide).await?)
        } else {
            Box::pin(take(owner, subject, &self.steps, check, join)).await?
        };
        let acks = results(texts, statuses);
        let has_acked = !acks.is_empty() || !steps.is_empty();
        let lent = match served.await.unwrap_or_else(|_| Err(Refusal::moving())) {
            // These say that nothing was written. The next receive meets them.
            Err(Refusal::Again(_) | Refusal::Problem(Problem { code: Code::Overloaded, .. })) if has_acked => {
                Lent::default()
            }
            lent => lent?,
        };
        let show = |grant: &Grant, mut delivery: DeliveryDetails| {
            delivery.receipt = owner.signer().sign(id, grant.receipt);
            delivery
        };
        Ok(Relayed::Made(ReceivedDetails::new(hand_over(owner, id, lent, per_turn, show).await?, acks, steps)))
    }

    fn writes(&self) -> bool {
        true
    }

    fn may_mislead(&self, received: &Self::Reply) -> bool {
        received.clone().read().map_or(true, |received| has_lost(&received.acks))
    }

    fn waits(&self) -> bool {
        self.request.wait.is_some_and(|wait| wait > Duration::ZERO)
    }

    fn wait_less(&mut self, by: Duration) {
        self.request.wait = self.request.wait.map(|wait| wait.saturating_sub(by));
    }

    fn is_repeatable(&self) -> bool {
        self.request.request_id.is_some()
    }

    fn make_repeatable(&mut self, request_id: impl FnOnce() -> Label) {
        self.request.request_id.get_or_insert_with(request_id);
    }
}

pub(super) fn line_up(
    core: &mut Core,
    id: SubscriptionId,
    request: LeaseRequest,
    wait: Duration,
) -> Result<oneshot::Receiver<Answer<Lent>>, Problem> {
    // Only an empty reply may come from an owner that has been deposed.
    if request.request_id.as_ref().is_some_and(|request_id| !core.stream.leased_before(id, request_id).is_empty()) {
        core.require_fence();
    }
    let now = core.stream.now();
    core.consumers.saw(id, request.consumer.clone(), now);
    core.waiters.join(&mut core.stream, id, request, end_of_wait(now, wait))
}

/// Reads the leased messages. `show` gives each its receipt.
pub(super) async fn hand_over<T>(
    owner: &Owner,
    id: SubscriptionId,
    lent: Lent,
    per_turn: usize,
    show: impl Fn(&Grant, DeliveryDetails) -> T,
) -> Answer<Vec<T>> {
    let deliveries = match deliveries(owner, id, &lent, per_turn).await {
        Ok(deliveries) => deliveries,
        Err(cause) => {
            Box::pin(stop_if_lost(owner, id, &lent.grants, &cause)).await;
            return Err(Refusal::unknown(cause));
        }
    };
    // An erasure may have been answered while these were being read. Their leases then just run out.
    let hidden = owner.data().hidden();
    let kept = deliveries.into_iter().zip(&lent.grants).filter(|(it, grant)| !hidden.hides(&it.key, grant.position));
    let shown = kept.map(|(delivery, grant)| show(grant, delivery)).collect();
    lent.hand_over();
    Ok(shown)
}

pub(super) fn check(core: &Core, id: SubscriptionId) -> Result<(), Problem> {
    core.stream.receiver(id)?;
    core.waiters.check_room()
}

/// Time is counted in whole milliseconds, and a wait must not end early. A long one ends up to 2% late, at a round
/// time, so that a broker with many idle streams wakes once for several of them.
fn end_of_wait(now: Time, wait: Duration) -> Time {
    if wait == Duration::ZERO {
        return now;
    }
    let round = 1 << (wait.as_millis() / 64).max(1).ilog2();
    Time::from_millis(((now + wait).as_millis() + 1).next_multiple_of(round))
}

/// Left alone, the leases would run out until the message was a dead letter that nobody saw, and its lane moved on.
async fn stop_if_lost(owner: &Owner, id: SubscriptionId, grants: &[Grant], cause: &Refusal) {
    let is_lost = match *cause {
        // Once an erased message's lease has ended, a scrub may take it away.
        _ if !owner.data().hidden().is_empty() && !are_leased(owner, id, grants).await => false,
        // The turn passes the fence, so a later owner's trimming is not taken for damage.
        Refusal::Missing(seq) => {
            owner.run(move |core| Ok(core.stream.oldest_needed().is_some_and(|oldest| oldest <= seq))).await == Ok(true)
        }
        Refusal::Damaged(_) => true,
        Refusal::Again(_) | Refusal::Problem(_) => false,
    };
    if is_lost {
        owner.halt(cause);
        let grants = grants.to_vec();
        // If the owner has changed, the next one meets the same damage.
        let _ = owner.change(move |stream| release(stream, id, &grants)).await;
    }
}

async fn are_leased(owner: &Owner, id: SubscriptionId, grants: &[Grant]) -> bool {
    let receipts: Vec<_> = grants.iter().map(|grant| Some(grant.receipt)).collect();
    let check = move |core: &mut Core| Ok(receipts.iter().all(|it| core.stream.is_leased(id, *it) == Ok(true)));
    owner.run(check).await == Ok(true)
}

async fn deliveries(owner: &Owner, id: SubscriptionId, lent: &Lent, per_turn: usize) -> Answer<Vec<DeliveryDetails>> {
    let mut deliveries = Vec::<DeliveryDetails>::with_capacity(lent.grants.len());
    for (grant, stored) in lent.grants.iter().zip(leased(owner, id, &lent.grants, per_turn).await?) {
        let logged = stored.logged()?;
        let content = owner.data().journal.content(&stored.record.body).await?;
        let Parts { payload, headers, encoding, content_type } = Parts::of(&content)?;
        let mut delivery = DeliveryDetails::from(Delivery {
            id: logged.origin.id(owner.id()),
            offset: logged.offset,
            key: stored.record.key,
            payload,
            headers,
            published_at: logged.at,
            attempt: grant.attempt,
            fence: grant.fence,
            receipt: String::new(),
            lease_expires_at: grant.deadline,
        });
        (delivery.encoding, delivery.content_type) = (encoding, content_type);
        deliveries.push(delivery);
    }
    if let Some(recall) = &lent.recall {
        let keys: Vec<_> = deliveries.iter().map(|delivery| &delivery.key).collect();
        let states = Box::pin(owner.data().states(id).recall(&keys, recall)).await?;
        for (delivery, kept) in deliveries.iter_mut().zip(states) {
            delivery.state = kept.as_ref().map(States::json).transpose()?;
        }
    }
    Ok(deliveries)
}

#[derive(Serialize, Deserialize)]
pub enum Settle {
    Ack(wire::Ack),
    Nack(wire::NackSpec),
    Extend(wire::Extend),
}

impl Call for Settle {
    const NAME: &str = "settle";
    type Reply = Vec<ReceiptResult>;

    async fn run(&self, owner: &Owner, subject: &Subject) -> Answer<Vec<ReceiptResult>> {
        let id = subject.subscription()?;
        let (texts, verdict) = match self {
            Self::Ack(ack) => (&ack.receipts, Verdict::Ack),
            Self::Nack(nack) if let Some(wait) = nack.wait() => {
                let (receipts, error) = (owner.signer().verify(id, &nack.receipts), nack.error.clone());
                let release = move |core: &mut Core| core.stream.release_and_wait(id, &receipts, wait, error);
                return Ok(results(&nack.receipts, owner.run(release).await?));
            }
            Self::Nack(wire::NackSpec { receipts, error, retry_after, action, .. }) => {
                owner.room_to_derive().await?;
                let (action, error, retry_after) = (action.unwrap_or_default(), error.clone(), *retry_after);
                (receipts, Verdict::Nack { action, error, retry_after })
            }
            Self::Extend(extend) => return self::extend(owner, id, extend).await,
        };
        let receipts = owner.signer().verify(id, texts);
        let errand =
            matches!(self, Self::Ack(_)).then(|| Errand { subscription: id, acks: receipts.clone(), waits: false });
        let settle = move |core: &mut Core| core.stream.settle(id, &receipts, verdict);
        let statuses = match errand {
            Some(errand) => owner.run_errand(errand, settle).await?,
            None => owner.run(settle).await?,
        };
        Ok(results(texts, statuses))
    }

    fn may_mislead(&self, results: &Vec<ReceiptResult>) -> bool {
        !matches!(self, Self::Extend(_)) && has_lost(results)
    }

    fn writes(&self) -> bool {
        true
    }
}

async fn extend(owner: &Owner, id: SubscriptionId, request: &wire::Extend) -> Answer<Vec<ReceiptResult>> {
    let (receipts, lease) = (owner.signer().verify(id, &request.receipts), request.lease);
    let deadlines = owner.run(move |core| core.stream.extend(id, &receipts, lease)).await?;
    let results = request.receipts.iter().zip(deadlines).map(|(receipt, lease_expires_at)| {
        let status = lease_expires_at.map_or(ReceiptStatus::LeaseLost, |_| ReceiptStatus::Ok);
        ReceiptResult { receipt: receipt.clone(), status, lease_expires_at }
    });
    Ok(results.collect())
}

/// Past its first deadline, a receipt that was settled cannot be told from one whose lease ran out.
pub fn has_lost(results: &[ReceiptResult]) -> bool {
    results.iter().any(|result| result.status == ReceiptStatus::LeaseLost)
}

fn results(receipts: &[String], statuses: Vec<ReceiptStatus>) -> Vec<ReceiptResult> {
    let result =
        |(receipt, status): (&String, _)| ReceiptResult { receipt: receipt.clone(), status, lease_expires_at: None };
    receipts.iter().zip(statuses).map(result).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_never_ends_early_and_long_ones_end_together() {
        let end = |now, wait| end_of_wait(Time::from_millis(now), Duration::from_millis(wait)).as_millis();
        assert_eq!([end(1000, 0), end(1000, 1), end(1000, 100)], [1000, 1002, 1101]);
        assert_eq!([end(88, 25_000), end(343, 25_000), end(344, 25_000)], [25_344, 25_344, 25_600]);
    }
}
