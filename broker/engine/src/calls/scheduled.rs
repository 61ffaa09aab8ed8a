//! Listing and cancelling scheduled messages, and cancelling timers by name.

use keylane_lanes::{
    STEP,
    journal::{Json, text_hash},
};
use keylane_model::{
    Code, Key, KeySelector, MessageId, Position, Problem, Time,
    wire::{MessageState, Page, ScheduledDetails, ScheduledMessage, ScheduledQuery, TimerName},
};
use serde::{Deserialize, Serialize};

use super::{
    Call, Pager,
    drafts::{Lookup, named},
    life::Life,
};
use crate::{
    base::{Answer, Refusal},
    cluster::Subject,
    owner::{Core, Owner},
    storage::{Parts, Upcoming, derived::Waiting},
};

#[derive(Serialize, Deserialize)]
pub struct ListScheduled(pub ScheduledQuery);

impl Call for ListScheduled {
    const NAME: &str = "scheduled";
    type Reply = Page<ScheduledDetails>;

    async fn run(&self, owner: &Owner, _: &Subject) -> Answer<Page<ScheduledDetails>> {
        let ScheduledQuery { key, key_prefix, limit, cursor } = self.0.clone();
        let keys = KeySelector::new(key, key_prefix).map_err(Problem::from)?;
        let mut pager = Pager::new(("scheduled", owner.id(), &keys), limit);
        let mut from = pager.start(cursor.as_ref())?.unwrap_or_default();
        owner.run(|_| Ok(())).await?;
        owner.caught_up().await?;
        loop {
            let found = match &keys {
                KeySelector::Key(key) => {
                    owner.data().schedule().soonest_under(text_hash(key.as_str()), from, pager.wanted()).await?
                }
                KeySelector::All => owner.data().schedule().soonest(from, Time::MAX, pager.wanted()).await?,
                KeySelector::Prefix(_) => owner.data().schedule().soonest(from, Time::MAX, STEP).await?,
            };
            let Some(last) = found.last() else { return Ok(pager.finish()) };
            from = last.next_turn();
            let hidden = owner.data().hidden();
            for waiting in
                found.into_iter().filter(|it| keys.matches(&it.key) && !hidden.hides(&it.key, it.origin.position))
            {
                let turn @ (deliver_at, _) = waiting.turn();
                if !pager.admits(&turn, waiting.content.bytes()) {
                    return Ok(pager.finish());
                }
                let Waiting { origin, key, published_at, content, timer } = waiting;
                let Parts { payload, headers, encoding, content_type } = Parts::of(&content)?;
                let mut shown = ScheduledDetails::from(ScheduledMessage {
                    id: origin.id(owner.id()),
                    key,
                    payload,
                    headers,
                    published_at,
                    deliver_at,
                });
                (shown.ttl, shown.encoding, shown.content_type) = (content.traits().ttl, encoding, content_type);
                if let Some(timer) = timer {
                    (shown.timer, shown.repeat) = (Some(timer.name), timer.repeat.map(|Json(repeat)| repeat));
                }
                pager.push(shown);
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Cancel(pub MessageId);

impl Call for Cancel {
    const NAME: &str = "cancel";
    type Reply = ();

    async fn run(&self, owner: &Owner, _: &Subject) -> Answer<()> {
        let id = if self.0.due.is_some() { self.0 } else { Life::find(owner, self.0).await?.id };
        if let Some(due) = id.due.filter(|_| id.stream == owner.id()) {
            owner.room_to_derive().await?;
            let _alone = owner.data().unscheduling.lock().await;
            // This also waits out a firing or a cancel whose caller left while it was being committed.
            owner.run(|_| Ok(())).await?;
            let Upcoming { mut messages, read_through } = owner.data().upcoming((due, id.position), due, 1).await?;
            let waiting = messages.pop().filter(|it| it.origin.position == id.position);
            // One that is hidden is its erasure's to remove.
            if let Some(waiting) = waiting.filter(|it| !owner.data().hidden().hides(&it.key, id.position)) {
                let is_known = owner.run(move |core| Ok(core.cancel(waiting, read_through))).await?;
                return is_known.then_some(()).ok_or_else(|| Refusal::Again("its timers are being read again".into()));
            }
        }
        if Life::find(owner, id).await?.state == MessageState::Cancelled {
            return Ok(());
        }
        let detail = "The message is in the log already. To keep a subscription from getting it, skip it there.";
        Err(Code::AlreadyFired.because(detail).into())
    }

    fn writes(&self) -> bool {
        true
    }
}

#[derive(Serialize, Deserialize)]
pub struct CancelTimer(pub Key, pub TimerName);

impl Call for CancelTimer {
    const NAME: &str = "cancel-timer";
    type Reply = ();

    async fn run(&self, owner: &Owner, _: &Subject) -> Answer<()> {
        owner.room_to_derive().await?;
        loop {
            let (key, mut timers) = (self.0.clone(), named(&self.0, [&self.1]));
            let lookup = Lookup::of(owner, &[], &timers).await?;
            let cancel = move |core: &mut Core| {
                Ok(lookup.fill(core, [(&mut [][..], &mut *timers)]).then(|| core.stream.disarm(&key, &timers)))
            };
            if owner.run(cancel).await?.is_some() {
                return Ok(());
            }
        }
    }

    fn writes(&self) -> bool {
        true
    }
}

/// One step of cancelling all the scheduled messages that have no name, if the caller's is the only subscription.
/// It answers with where the next step begins.
#[derive(Serialize, Deserialize)]
pub struct CancelAll {
    /// Later ones stay.
    pub published_by: Time,
    pub from: (Time, Position),
}

impl Call for CancelAll {
    const NAME: &str = "cancel-all";
    type Reply = Option<(Time, Position)>;

    async fn run(&self, owner: &Owner, _: &Subject) -> Answer<Self::Reply> {
        owner.room_to_derive().await?;
        let _alone = owner.data().unscheduling.lock().await;
        if !owner.run(|core| Ok(core.stream.scheduled() > 0 && core.stream.subscriptions().count() == 1)).await? {
            return Ok(None);
        }
        let Upcoming { messages: mut found, read_through } = owner.data().upcoming(self.from, Time::MAX, STEP).await?;
        let next = found.last().map(Waiting::next_turn);
        found.retain(|it| it.timer.is_none() && it.published_at <= self.published_by);
        let cancel = move |core: &mut Core| {
            found.retain(|it| !core.stream.hidden().hides(&it.key, it.origin.position));
            found.into_iter().for_each(|waiting| _ = core.cancel(waiting, read_through));
            Ok(next)
        };
        owner.run(cancel).await
    }

    fn writes(&self) -> bool {
        true
    }
}
