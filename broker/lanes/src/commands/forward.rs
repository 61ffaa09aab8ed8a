//! Follow-ups to other streams: posting them, handing them out, taking each in once, and confirming that.

use keylane_model::{Code, Name, Position, Problem, Size, StreamId, SubscriptionId, limits, wire::Action, words};
use serde::{Deserialize, Serialize};

use super::{Draft, Order, Shipment};
use crate::{
    PARCEL_MESSAGES, STEP,
    journal::{Accepted, Arrival, Body, Caused, Event, Fact, FollowUp, Forwarded, LetterRef, Posted, Route, Source},
    state::{Outgoing, Stream, Subscription},
};

/// What may wait on one route. A step always fits an empty one.
const MOST_WAITING: usize = 20_000;
const MOST_BYTES: usize = 16 * limits::MIB;
/// A parcel closes at this weight.
const PARCEL_BYTES: usize = limits::MIB;

/// A lot of dead letters has at most this many bytes, unless it is a single one.
const LETTERS_BYTES: usize = 256 * limits::KIB;
/// No stream was looked up, so each parcel goes to the one that has the name by then.
const UNSEEN: StreamId = StreamId(0);

/// The oldest follow-ups of one route.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parcel {
    pub project: Name,
    pub stream: Name,
    pub seen: StreamId,
    pub source: Source,
    pub messages: Vec<Outgoing>,
}

impl Stream {
    /// Refuses what would take a route past its bounds.
    pub fn check_outbox(&self, id: SubscriptionId, Shipment { stream, drafts, .. }: &Shipment) -> Result<(), Problem> {
        let Some(outbox) = self.outboxes().get(&Route { subscription: id, stream: stream.clone() }) else {
            return Ok(());
        };
        let (count, bytes) = (outbox.waiting().len(), drafts.iter().map(Draft::bytes).sum::<usize>());
        if count + drafts.len() <= MOST_WAITING && outbox.bytes() + bytes <= MOST_BYTES {
            return Ok(());
        }
        Err(Code::BacklogFull.because(format!(
            "{} wait for stream `{stream}`, and at most {} or {} may. The diagnosis says why they wait.",
            words::counted(count as u64, "follow-up"),
            words::number(MOST_WAITING as u64),
            Size(MOST_BYTES as u64),
        )))
    }

    pub(super) fn post(&mut self, id: SubscriptionId, parent: Position, Shipment { stream, seen, drafts }: Shipment) {
        let follow_up = |Draft { key, body, due, idempotency, timing, .. }| {
            let Body::Inline(content) = body else { panic!("a follow-up to another stream is never in a chunk") };
            FollowUp { key, content, idempotency, due: due.map(|due| due.time(self.now())), timing }
        };
        let (route, messages) = (Route { subscription: id, stream }, drafts.into_iter().map(follow_up).collect());
        self.emit(Fact::Posted(Box::new(Posted { route, seen, parent, messages })));
    }

    /// The stream that a subscription's dead letters go to, if some can go now. Each lot waits for the one before.
    pub fn letters_due_at<'a>(&self, subscription: &'a Subscription) -> Option<&'a Name> {
        let stream = subscription.config().added.dead_letter_stream.as_ref()?;
        let route = || Route { subscription: subscription.id(), stream: stream.clone() };
        (subscription.dead_letters() > 0 && !self.outboxes().contains_key(&route())).then_some(stream)
    }

    /// Turns the first of these dead letters into follow-ups. Nothing else may have removed them since they were read.
    pub fn post_letters(&mut self, id: SubscriptionId, mut letters: Vec<(LetterRef, Draft)>) {
        let Some(stream) = self.find(id).and_then(|found| self.letters_due_at(found)).cloned() else { return };
        letters.retain(|(letter, draft)| !self.hidden().hides(&draft.key, letter.position));
        let totals =
            letters.iter().scan(0, |total, (_, draft)| Some(*total + draft.bytes()).inspect(|it| *total = *it));
        letters.truncate(totals.take(STEP).take_while(|total| *total <= LETTERS_BYTES).count().max(1));
        if !letters.is_empty() {
            self.emit_in(id, Event::LettersRemoved { letters: letters.iter().map(|it| it.0).collect(), stamp: None });
        }
        for (letter, draft) in letters {
            self.post(id, letter.position, Shipment { stream: stream.clone(), seen: UNSEEN, drafts: vec![draft] });
        }
    }

    /// What to send next. It may leave only once this turn is durable.
    pub fn parcel(&self, route: &Route) -> Option<Parcel> {
        let (outbox, mut weight) = (self.outboxes().get(route)?, 0);
        let has_room = |next: &&Outgoing| {
            weight += next.message.weight();
            weight <= PARCEL_BYTES || weight == next.message.weight()
        };
        let messages = outbox.waiting().iter().take(PARCEL_MESSAGES).take_while(has_room).cloned().collect();
        let (project, source) = (outbox.project.clone(), outbox.source.clone());
        Some(Parcel { project, stream: route.stream.clone(), seen: outbox.seen, source, messages })
    }

    /// The answer to a parcel that starts with this number, if some of it is here already. Its sender confirms that
    /// much, and sends the rest again.
    pub fn arrived_before(&self, source: &Source, first: u64) -> Option<Arrival> {
        self.last_arrival(source.subscription).filter(|last| last.through >= first).cloned()
    }

    /// Stores a parcel of which none is here yet, whatever the limits: its messages were accepted by their steps.
    pub fn arrive(
        &mut self,
        source: Source,
        through: u64,
        parents: &[Position],
        drafts: Vec<Draft>,
    ) -> Result<Arrival, Problem> {
        self.open_for_publishing()?;
        let arrival = Arrival { stream: self.id(), through, reply: self.store_all(drafts).into() };
        let links = parents.iter().copied().zip(Accepted::each(&arrival.reply).map(|it| it.origin)).collect();
        self.emit(Fact::Arrived(source.subscription, Box::new(arrival.clone())));
        self.emit(Fact::Caused(Box::new(Caused { source, links })));
        Ok(arrival)
    }

    /// Lets go of the follow-ups that their stream has.
    pub fn confirm(&mut self, route: &Route, arrival: Arrival) {
        let waiting = self.outboxes().get(route).into_iter().flat_map(|outbox| outbox.waiting());
        let parents: Vec<_> = waiting.take_while(|it| it.number <= arrival.through).map(|it| it.parent).collect();
        if !parents.is_empty() {
            self.emit(Fact::Forwarded(Box::new(Forwarded { route: route.clone(), arrival, parents })));
        }
    }

    /// Drops what waits for a stream that is gone, if its subscription is gone too and so nobody could discard it.
    pub fn drop_orphans(&mut self, route: &Route) {
        if self.find(route.subscription).is_none() && self.outboxes().contains_key(route) {
            self.emit(Fact::Dropped(route.clone()));
        }
    }

    pub fn discard_follow_ups(&mut self, id: SubscriptionId, stream: Name, order: Order) -> Result<u64, Problem> {
        let (route, mut is_new) = (Route { subscription: id, stream }, false);
        let count = self.outboxes().get(&route).map_or(0, |outbox| outbox.waiting().len() as u64);
        let number = self.operate_at_once(id, Action::Discard, order, |_, _| {
            is_new = true;
            Ok((None, count))
        })?;
        if is_new && count > 0 {
            self.emit(Fact::Dropped(route));
        }
        Ok(number)
    }
}
