//! A consumer that settles in every way, and records all it sees.

use std::slice;

use keylane_model::{
    Duration, Name,
    wire::{self, Ack, Extend, Nack, NackAction, ReceiptResult, ReceiptStatus, Receive},
};
use keylane_tests::history::{Action, Delivery, Extended, Extension, Settle, Settled, Span, complaint};

use crate::{
    caller::{Caller, Failed},
    faults::TRUSTED_SKEW_MILLIS,
    subscriber::Subscriber,
    tally::Event,
    workload::{Habits, message},
};

/// Consumes until its caller is stopped.
pub async fn consume(Subscriber { caller, name, label, .. }: Subscriber, habits: Habits) {
    let (consumer, mut to_ack) = (Consumer { caller: &caller, subscription: name, label, habits }, Vec::new());
    while caller.goes_on() {
        let received = consumer.receive(std::mem::take(&mut to_ack)).await;
        for lease in received.chunk_by(|a, b| a.fence == b.fence) {
            to_ack.extend_from_slice(consumer.handle(lease).await);
        }
    }
}

struct Consumer<'a> {
    caller: &'a Caller,
    subscription: Name,
    label: String,
    habits: Habits,
}

impl Consumer<'_> {
    /// Works on the messages of one lease. Answers those that it leaves for the next receive to ack.
    async fn handle<'a>(&self, lease: &'a [wire::Delivery]) -> &'a [wire::Delivery] {
        let (dice, last) = (&self.caller.cluster.dice, lease.len() - 1);
        let failure = dice.percent(self.habits.failing).then(|| dice.roll(0..=2));
        let place = dice.roll(0..=last as u64) as usize;
        // Without this ack, a failure is charged to the first message, whichever it names.
        if place > 0 && dice.percent(if failure.is_some() { 80 } else { 30 }) {
            self.settle(&lease[place - 1], Action::Ack).await;
        }
        while dice.percent(self.habits.extending) && self.extend(&lease[last]).await {
            dice.wait(0..=*dice.pick(&[20, 200, 800])).await;
        }
        dice.wait(0..=*dice.pick(&[0, 0, 0, 0, 20, 20, 20, 800])).await;
        match failure {
            None if dice.percent(50) => return &lease[*dice.pick(&[0, last])..],
            None => self.settle(&lease[last], Action::Ack).await,
            Some(0) => self.settle(&lease[place], Action::Nack).await,
            Some(1) => self.settle(&lease[place], Action::DeadLetter).await,
            Some(_) => return &[],
        }
        // A failure has revoked the rest, so this must settle nothing.
        if failure.is_some() && place < last && dice.percent(30) { &lease[last..] } else { &[] }
    }

    async fn receive(&self, to_ack: Vec<wire::Delivery>) -> Vec<wire::Delivery> {
        let (caller, dice) = (self.caller, &self.caller.cluster.dice);
        let request = Receive {
            wait: Some(Duration::from_millis(*dice.pick(&[0, 500, 2500]))),
            request_id: dice.percent(60).then(|| caller.request_id()),
            ack: Some(to_ack.iter().map(|delivery| delivery.receipt.clone()).collect()),
            ..self.habits.features.receive(dice)
        };
        let start = caller.tick();
        for _ in 0..if request.request_id.is_some() { 5 } else { 1 } {
            let (name, sent) = (self.subscription.clone(), request.clone());
            let (span, outcome) = caller.call(async move |session| session.receive(&name, sent).await?.read()).await;
            self.note_settles(&to_ack, Action::Ack, span, outcome.as_ref().map(|reply| &reply.acks[..]));
            let Ok(received) = outcome else { continue };
            for got in &received.messages {
                let delivery = Delivery {
                    span: Span { start, ..span },
                    seen_at: caller.cluster.now(),
                    subscription: self.label.clone(),
                    message: message(got.id, got.offset, &got.key, &got.payload, got.published_at),
                    attempt: got.attempt,
                    fence: got.fence,
                    lease_expires_at: got.lease_expires_at.as_millis(),
                    max_per_key: request.max_per_key.unwrap_or(1),
                };
                caller.cluster.say(format_args!("{delivery:?}"));
                caller.history.lock().deliveries.push(delivery);
            }
            return received.messages.into_iter().map(Into::into).collect();
        }
        Vec::new()
    }

    /// Says whether the lease may still be this consumer's.
    async fn extend(&self, delivery: &wire::Delivery) -> bool {
        let (caller, cluster) = (self.caller, &self.caller.cluster);
        let (asked_millis, sent_at) = (*cluster.dice.pick(&[100, 1000, 3000]), cluster.now());
        let request =
            Extend { receipts: vec![delivery.receipt.clone()], lease: Some(Duration::from_millis(asked_millis)) };
        let (span, reply) = caller.call(async |session| session.extend(&self.subscription, request).await).await;
        let Ok(reply) = reply else { return true };
        let outcome = match reply.results[0] {
            ReceiptResult { status: ReceiptStatus::Ok, lease_expires_at, .. } => {
                let deadline = lease_expires_at.expect("a deadline").as_millis();
                let is_capped = deadline + TRUSTED_SKEW_MILLIS < sent_at + asked_millis;
                cluster.tally.add(if is_capped { Event::Capped } else { Event::Extended }, 1);
                Extended::Until(deadline)
            }
            ReceiptResult { status: ReceiptStatus::LeaseLost, .. } => Extended::LeaseLost,
        };
        let (seen_at, subscription, fence) = (cluster.now(), self.label.clone(), delivery.fence);
        let extension = Extension { span, sent_at, seen_at, subscription, fence, asked_millis, outcome };
        cluster.say(format_args!("{extension:?}"));
        caller.history.lock().extensions.push(extension);
        outcome != Extended::LeaseLost
    }

    async fn settle(&self, delivery: &wire::Delivery, action: Action) {
        for _ in 0..3 {
            let (name, receipts) = (self.subscription.clone(), vec![delivery.receipt.clone()]);
            let nack = (action == Action::DeadLetter).then_some(NackAction::DeadLetter);
            let (span, outcome) = self
                .caller
                .call(async move |session| match action {
                    Action::Ack => session.ack(&name, Ack { receipts }).await,
                    _ => {
                        session
                            .nack(
                                &name,
                                Nack {
                                    receipts,
                                    action: nack,
                                    error: Some(complaint(delivery.fence)),
                                    ..Nack::default()
                                },
                            )
                            .await
                    }
                })
                .await;
            self.note_settles(
                slice::from_ref(delivery),
                action,
                span,
                outcome.as_ref().map(|reply| &reply.results[..]),
            );
            if outcome.is_ok() {
                break;
            }
        }
    }

    fn note_settles(
        &self,
        of: &[wire::Delivery],
        action: Action,
        span: Span,
        reply: Result<&[ReceiptResult], &Failed>,
    ) {
        for (index, delivery) in of.iter().enumerate() {
            let outcome = match reply.map(|results| results[index].status) {
                Ok(ReceiptStatus::Ok) => Settled::Ok,
                Ok(ReceiptStatus::LeaseLost) => Settled::LeaseLost,
                Err(Failed::Unknown) => Settled::Unknown,
                Err(Failed::NothingWritten) => continue,
            };
            let (seen_at, subscription) = (self.caller.cluster.now(), self.label.clone());
            let settle = Settle {
                span,
                seen_at,
                subscription,
                key: delivery.key.to_string(),
                fence: delivery.fence,
                offset: delivery.offset,
                action,
                outcome,
            };
            self.caller.cluster.say(format_args!("{settle:?}"));
            self.caller.history.lock().settles.push(settle);
        }
    }
}
