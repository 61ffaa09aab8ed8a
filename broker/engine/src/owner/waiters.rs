//! Receives that wait for a message. They are served in arrival order, at the end of every turn.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use foldhash::HashMap;
use keylane_lanes::{Grant, LeaseRequest, Leased, Recall, Stream, Verdict};
use keylane_model::{Code, Label, Problem, SubscriptionId, Time, limits, wire::NackAction};
use tokio::sync::oneshot;

use crate::base::{Account, Answer, Budget, Hold, Refusal, metrics};

const MAX_WAITERS: usize = 100_000;
/// Keeps the facts of a turn that was already full within what an entry holds.
const SERVED_PER_TURN: usize = 1000;
/// A reply this small needs no room, so consuming goes on when memory is short.
const SMALL_REPLY: usize = 16 * limits::KIB;
/// How soon a receive that waits for room for its reply looks again.
const ROOM_POLL: keylane_model::Duration = keylane_model::Duration::from_millis(20);

/// A waiter's subscription, and its place in line.
type Ticket = (SubscriptionId, u64);
type Outcome = Answer<Lent>;
/// Takes leases back to their owner.
pub(super) type WayBack = Arc<dyn Fn(SubscriptionId, Vec<Grant>) + Send + Sync>;

struct Waiter {
    request: LeaseRequest,
    deadline: Time,
    /// Its project's use of the memory for replies.
    account: Account,
    reply: oneshot::Sender<Outcome>,
}

/// Leases on their way to a consumer. If they are dropped on the way, they are released and cost no attempt.
#[derive(Default)]
pub(crate) struct Lent {
    pub grants: Vec<Grant>,
    /// Their keys' state as it was when they were leased.
    pub recall: Option<Recall>,
    /// Room for the reply, taken before the leases were.
    _room: Option<Hold>,
    way_back: Option<(SubscriptionId, WayBack)>,
}

/// Leases, with their state and the room that their reply takes.
type Served = Result<(Option<Recall>, Vec<Grant>, Hold), Problem>;

pub(crate) struct Waiters {
    line: BTreeMap<Ticket, Waiter>,
    deadlines: BTreeSet<(Time, Ticket)>,
    by_request: HashMap<(SubscriptionId, Label), Ticket>,
    /// Decided in this turn, and sent once it is durable.
    served: Vec<(SubscriptionId, Waiter, Served)>,
    arrivals: u64,
    /// The last turn could not serve all that it had lanes for.
    unfinished: bool,
    /// Subscriptions whose next message had no room in the last turn, and when to look again.
    cramped: BTreeMap<SubscriptionId, Time>,
    reply_memory: Budget,
    way_back: WayBack,
}

impl Waiters {
    pub(super) fn new(way_back: WayBack, reply_memory: Budget) -> Self {
        let (line, deadlines, by_request, served, cramped) = Default::default();
        Self { line, deadlines, by_request, served, arrivals: 0, unfinished: false, cramped, reply_memory, way_back }
    }

    pub fn check_room(&self) -> Result<(), Problem> {
        if self.line.len() < MAX_WAITERS {
            return Ok(());
        }
        Err(Code::Overloaded.because(format!("{MAX_WAITERS} receives wait on this stream already. Send fewer.")))
    }

    pub fn has_any(&self, id: SubscriptionId) -> bool {
        self.line.range((id, 0)..=(id, u64::MAX)).any(|(_, waiter)| !waiter.reply.is_closed())
    }

    /// Joins the line. If the channel closes unanswered, nothing was leased, and another owner may have messages.
    pub fn join(
        &mut self,
        stream: &mut Stream,
        id: SubscriptionId,
        request: LeaseRequest,
        deadline: Time,
    ) -> Result<oneshot::Receiver<Outcome>, Problem> {
        let account = self.reply_memory.account(stream.subscription(id)?.config().project.as_str());
        let (reply, receiver) = oneshot::channel();
        let (waiter, ticket) = (Waiter { request, deadline, account, reply }, (id, self.arrivals));
        self.arrivals += 1;
        if let Some(request_id) = &waiter.request.request_id {
            let earlier = stream.lease_again(id, &waiter.request);
            if !earlier.is_empty() {
                let bytes = stream.subscription(id)?.bytes_leased_to(request_id);
                // Its leases stand, so the consumer must not take this for a refusal of the first try.
                let unknown = || Problem::from(Refusal::unknown("the broker has no room for the reply just now"));
                let outcome = (bytes <= waiter.room())
                    .then(|| (stream.recall_for(id, &earlier), earlier, waiter.account.hold(bytes)))
                    .ok_or_else(unknown);
                self.served.push((id, waiter, outcome));
                return Ok(receiver);
            }
            // The first try's caller has given up, whether or not its connection shows it.
            let key = (id, request_id.clone());
            self.by_request
                .get(&key)
                .copied()
                .and_then(|first| self.leave(first))
                .into_iter()
                .for_each(Waiter::send_nothing);
            self.by_request.insert(key, ticket);
        }
        self.deadlines.insert((deadline, ticket));
        self.line.insert(ticket, waiter);
        Ok(receiver)
    }

    pub(super) fn next_turn(&self) -> Option<Time> {
        let (deadline, _) = self.deadlines.first()?;
        Some(if self.unfinished { Time::default() } else { self.cramped.values().copied().fold(*deadline, Time::min) })
    }

    pub(super) fn serve(&mut self, stream: &mut Stream) {
        let (mut from, mut room) = ((SubscriptionId(0), 0), SERVED_PER_TURN);
        self.cramped.clear();
        while room > 0
            && let Some((&ticket @ (id, _), waiter)) = self.line.range(from..).next()
        {
            if waiter.reply.is_closed() {
                self.leave(ticket);
                continue;
            }
            match stream.lease(id, &waiter.request, waiter.room()) {
                Ok(Leased { grants, lacks_room, .. }) if grants.is_empty() => {
                    self.cramped.extend(lacks_room.then(|| (id, stream.now() + ROOM_POLL)));
                    from = (id, u64::MAX);
                }
                outcome => {
                    let outcome = outcome.map(|leased| {
                        (stream.recall_for(id, &leased.grants), leased.grants, waiter.account.hold(leased.bytes))
                    });
                    let waiter = self.leave(ticket);
                    self.served.extend(waiter.map(|waiter| (id, waiter, outcome)));
                    room -= 1;
                }
            }
        }
        self.unfinished = room == 0;
        while !self.unfinished
            && let Some(&(_, ticket)) = self.deadlines.first().filter(|(deadline, _)| *deadline <= stream.now())
        {
            match self.leave(ticket) {
                // An empty reply would say that there is no message.
                Some(waiter) if self.cramped.contains_key(&ticket.0) => {
                    self.served.push((ticket.0, waiter, Err(no_room())))
                }
                waiter => waiter.into_iter().for_each(Waiter::send_nothing),
            }
        }
    }

    pub(super) fn undelivered(&self) -> usize {
        self.served.len()
    }

    /// Sends the first of what was decided, now that it is durable.
    pub(super) fn deliver(&mut self, count: usize) {
        for (id, Waiter { request, reply, .. }, outcome) in self.served.drain(..count) {
            // With a `request_id`, the consumer will ask for these leases again.
            let way_back = request.request_id.is_none().then(|| (id, self.way_back.clone()));
            drop(
                reply.send(
                    outcome
                        .map(|(recall, grants, room)| Lent { grants, recall, _room: Some(room), way_back })
                        .map_err(Refusal::from),
                ),
            );
        }
    }

    /// Sends those who are still in line away empty-handed.
    pub(super) fn dismiss(&mut self) {
        std::mem::take(&mut self.line).into_values().for_each(Waiter::send_nothing);
        self.turn_away();
    }

    /// Drops those who are still in line, so that they ask again.
    pub(super) fn turn_away(&mut self) {
        (self.line, self.deadlines, self.by_request) = Default::default();
    }

    /// Tells those whom this turn served that its commit is in trouble. They must not take that for an empty reply,
    /// or they would never ask for their leases again.
    pub(super) fn warn(&mut self, trouble: &Refusal) {
        for (_, waiter, _) in &mut self.served {
            drop(std::mem::replace(&mut waiter.reply, oneshot::channel().0).send(Err(trouble.clone())));
        }
    }

    fn leave(&mut self, ticket: Ticket) -> Option<Waiter> {
        let waiter = self.line.remove(&ticket)?;
        self.deadlines.remove(&(waiter.deadline, ticket));
        waiter.request.request_id.clone().map(|request_id| self.by_request.remove(&(ticket.0, request_id)));
        Some(waiter)
    }
}

fn no_room() -> Problem {
    metrics::shed("reply_memory");
    Code::Overloaded.because(
        "The broker has no room for more of this project's replies that its clients have not read. Try again shortly.",
    )
}

impl Waiter {
    fn room(&self) -> usize {
        self.account.room_for_one().max(SMALL_REPLY)
    }

    fn send_nothing(self) {
        drop(self.reply.send(Ok(Lent::default())));
    }
}

impl Lent {
    pub fn hand_over(mut self) {
        self.way_back = None;
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        if let Some((id, way_back)) = self.way_back.take() {
            way_back(id, std::mem::take(&mut self.grants));
        }
    }
}

/// Ends leases that never reached their consumer, at no cost in attempts.
pub(crate) fn release(stream: &mut Stream, id: SubscriptionId, grants: &[Grant]) {
    let verdict = Verdict::Nack { action: NackAction::Release, error: None, retry_after: None };
    drop(stream.settle(id, &grants.iter().map(|grant| Some(grant.receipt)).collect::<Vec<_>>(), verdict));
}
