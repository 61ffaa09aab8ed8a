//! Itemized leases: receiving them, and acking or timing their messages one by one.

use keylane_lanes::{Depth, Grant, Handle, Held, LeaseRequest};
use keylane_model::{Duration, Label, Time, wire::DeliveryDetails};
use serde::{Deserialize, Serialize};

use super::{
    Call,
    consume::{check, hand_over, line_up},
};
use crate::{
    base::{Answer, Refusal},
    cluster::Subject,
    owner::{Core, Owner},
};

/// Takes all that it can from one lane before the next.
#[derive(Serialize, Deserialize)]
pub struct ReceiveItems {
    pub most: u8,
    /// It may be zero.
    pub lease: Duration,
    pub wait: Duration,
    pub consumer: Option<Label>,
    pub request_id: Option<Label>,
}

/// A message whose `receipt` is a handle.
#[derive(Serialize, Deserialize)]
pub struct ReceivedItem {
    pub delivery: DeliveryDetails,
    pub receives: u32,
    pub first_received_at: Time,
}

impl Call for ReceiveItems {
    const NAME: &str = "receive-items";
    type Reply = Vec<ReceivedItem>;

    async fn run(&self, owner: &Owner, subject: &Subject) -> Answer<Vec<ReceivedItem>> {
        let (id, wait) = (subject.subscription()?, self.wait);
        owner.check_whole()?;
        let request = LeaseRequest {
            max_messages: self.most.into(),
            max_per_key: self.most,
            max_keys: usize::MAX,
            lease: Some(self.lease),
            consumer: self.consumer.clone(),
            request_id: self.request_id.clone(),
            itemized: true,
        };
        let served = owner.submit(move |core| check(core, id).and_then(|()| line_up(core, id, request, wait))).await?;
        let lent = served.await.unwrap_or_else(|_| Err(Refusal::moving()))?;
        let show = |grant: &Grant, mut delivery: DeliveryDetails| {
            let handle = Handle { number: grant.receipt.number, position: grant.position };
            delivery.receipt = owner.signer().sign_handle(id, handle);
            ReceivedItem { delivery, receives: grant.received.0, first_received_at: grant.received.1 }
        };
        hand_over(owner, id, lent, self.most.into(), show).await
    }

    fn writes(&self) -> bool {
        true
    }

    fn waits(&self) -> bool {
        self.wait > Duration::ZERO
    }

    fn wait_less(&mut self, by: Duration) {
        self.wait = self.wait.saturating_sub(by);
    }

    fn is_repeatable(&self) -> bool {
        self.request_id.is_some()
    }

    fn make_repeatable(&mut self, request_id: impl FnOnce() -> Label) {
        self.request_id.get_or_insert_with(request_id);
    }
}

/// Answers, for each handle, whether this subscription gave it out.
#[derive(Serialize, Deserialize)]
pub struct AckAlone(pub Vec<String>);

impl Call for AckAlone {
    const NAME: &str = "ack-alone";
    type Reply = Vec<bool>;

    async fn run(&self, owner: &Owner, subject: &Subject) -> Answer<Vec<bool>> {
        let id = subject.subscription()?;
        let handles: Vec<_> = self.0.iter().map(|text| owner.signer().verify_handle(id, text)).collect();
        let (are_valid, valid) =
            (handles.iter().map(Option::is_some).collect(), Vec::from_iter(handles.into_iter().flatten()));
        owner.run(move |core| core.stream.ack_alone(id, &valid)).await.map(|()| are_valid)
    }

    fn writes(&self) -> bool {
        true
    }
}

/// Answers `None` for a handle that this subscription did not give out.
#[derive(Serialize, Deserialize)]
pub struct HoldFor(pub Vec<(String, Duration)>);

impl Call for HoldFor {
    const NAME: &str = "hold-for";
    type Reply = Vec<Option<Held>>;

    async fn run(&self, owner: &Owner, subject: &Subject) -> Answer<Vec<Option<Held>>> {
        let id = subject.subscription()?;
        let verify = |(text, duration): &(String, Duration)| Some((owner.signer().verify_handle(id, text)?, *duration));
        let wanted: Vec<_> = self.0.iter().map(verify).collect();
        // Giving a message back may use up its attempts.
        owner.room_to_derive().await?;
        let valid: Vec<_> = wanted.iter().flatten().copied().collect();
        let mut outcomes = owner.run(move |core| core.stream.hold_for(id, &valid)).await?.into_iter();
        Ok(wanted.iter().map(|it| it.and_then(|_| outcomes.next())).collect())
    }

    fn writes(&self) -> bool {
        true
    }

    fn may_mislead(&self, outcomes: &Vec<Option<Held>>) -> bool {
        outcomes.iter().flatten().any(|held| *held != Held::Yes)
    }
}

#[derive(Serialize, Deserialize)]
pub struct CountDepth;

impl Call for CountDepth {
    const NAME: &str = "depth";
    type Reply = Depth;

    async fn run(&self, owner: &Owner, subject: &Subject) -> Answer<Depth> {
        let id = subject.subscription()?;
        owner.run(move |Core { stream, .. }| Ok(stream.depth_of(stream.subscription(id)?))).await
    }
}
