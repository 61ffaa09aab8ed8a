//! The consumer's loop. It has `concurrency` slots, and each is free, promised to a receive, or taken by a lease
//! until that is settled. So nothing is leased that cannot start at once.

use std::{
    collections::{HashMap, HashSet},
    mem,
    panic::{self, AssertUnwindSafe},
    pin::Pin,
    sync::Arc,
    time::Duration,
};

use keylane_model::{
    limits,
    wire::{ReceiptResult, ReceiptStatus},
};
use tokio::{
    task::{self, JoinError, JoinSet},
    time::{self, Instant, MissedTickBehavior},
};
use tracing::warn;

use super::{
    Failure, Message,
    calls::{Calls, Cargo, Outcome},
    failure::Failed,
    lease::{Ending, Lease},
    reason,
    steps::{Handled, Plan, fitting},
};
use crate::{
    Error,
    telemetry::{self, Span},
};

/// Leases are extended at every beat, and one that goes this many beats unconfirmed is taken for lost.
const BEATS_PER_LEASE: u32 = 3;
/// Acks wait for handlers younger than this, so that quick ones which start together share one call.
const GATHERING: Duration = Duration::from_millis(1);
/// How long past its limit a stop waits for the broker to take the last acks and releases.
const LAST_CALLS: Duration = Duration::from_secs(2);

/// What a consumer asks of handlers that queue for something of their own.
pub(super) struct Pace {
    /// How many of the slots may be in use just now.
    pub allowed: Box<dyn Fn() -> usize + Send + Sync>,
    /// How seldom acks may go out while so many handlers run.
    pub linger: Box<dyn Fn(usize) -> Duration + Send + Sync>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct TimeLimits {
    pub handler: Option<Duration>,
    pub stop: Option<Duration>,
}

#[derive(Clone, Copy)]
enum Call {
    Poll,
    Exchange,
    Settle,
}

/// A call that has ended, and gives back the slots that it held.
struct Reply {
    call: Call,
    slots: usize,
    /// The leases whose steps it had.
    stepped: Vec<String>,
    outcome: Result<Outcome, Error>,
}

pub(super) struct Slots<H> {
    calls: Arc<Calls>,
    handler: H,
    limits: TimeLimits,
    /// When a stop gives up on the handlers.
    stop_by: Option<Instant>,
    concurrency: usize,
    pace: Pace,
    free: usize,
    leases: HashMap<task::Id, Lease>,
    cargo: Cargo,
    /// Leases that are about to be given back together. Each still has its slot.
    released: Vec<String>,
    /// The leases whose steps are in a call. They are still extended, since the broker may make a step wait for room.
    stepping: HashSet<String>,
    is_polling: bool,
    /// How many are under way, and when the last ones were sent.
    exchanges: usize,
    exchanged_at: Instant,
    beat: u64,
    refusal: Option<Error>,
    handlers: JoinSet<Result<(), Failure>>,
    replies: JoinSet<Reply>,
    extensions: JoinSet<(u64, Vec<ReceiptResult>)>,
}

impl<H, F> Slots<H>
where
    H: Fn(Vec<Message>) -> F,
    F: Future<Output = Result<(), Failure>> + Send + 'static,
{
    pub fn new(calls: Calls, handler: H, (concurrency, pace): (usize, Pace), limits: TimeLimits) -> Self {
        Self {
            calls: Arc::new(calls),
            handler,
            limits,
            stop_by: None,
            concurrency,
            pace,
            free: concurrency,
            leases: HashMap::new(),
            cargo: Cargo::default(),
            released: Vec::new(),
            stepping: HashSet::new(),
            is_polling: false,
            exchanges: 0,
            exchanged_at: Instant::now(),
            beat: 0,
            refusal: None,
            handlers: JoinSet::new(),
            replies: JoinSet::new(),
            extensions: JoinSet::new(),
        }
    }

    pub async fn run_until(mut self, mut stop: Pin<&mut impl Future>) -> Result<(), Error> {
        // A lease that is too short is for the broker to refuse.
        let mut beats = time::interval(self.calls.lease.max(limits::LEASE_MIN.to_std()) / BEATS_PER_LEASE);
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut is_stop_asked = false;
        loop {
            let due = [self.abandon_overdue(), self.exchange()].into_iter().flatten().min();
            self.release();
            self.poll();
            let is_out_of_time = self.stop_by.is_some_and(|at| at.elapsed() >= LAST_CALLS);
            if is_out_of_time {
                warn!("the stop gave up on the broker, so leases may run out");
            }
            if is_out_of_time || (self.leases.is_empty() && self.replies.is_empty()) {
                return self.refusal.map_or(Ok(()), Err);
            }
            tokio::select! {
                biased;
                _ = &mut stop, if !is_stop_asked => {
                    is_stop_asked = true;
                    self.calls.stopping.send_replace(true);
                    self.stop_by = self.limits.stop.and_then(|limit| Instant::now().checked_add(limit));
                }
                Some(Ok((beat, results))) = self.extensions.join_next() => self.on_extended(beat, results),
                _ = beats.tick() => self.on_beat(),
                Some(reply) = self.replies.join_next() => self.on_reply(reply.expect("a call does not panic")),
                Some(ended) = self.handlers.join_next_with_id() => {
                    self.on_handled(ended);
                    while let Some(ended) = self.handlers.try_join_next_with_id() {
                        self.on_handled(ended);
                    }
                }
                () = time::sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
            }
        }
    }

    /// Gives up on the handlers that are out of time, and says when to look again.
    fn abandon_overdue(&mut self) -> Option<Instant> {
        if let Some(stop_by) = self.stop_by.filter(|at| *at <= Instant::now()) {
            if !self.leases.is_empty() {
                warn!(count = self.leases.len(), "the stop gave up on its handlers");
            }
            self.abandon(|_| true, Failure::release);
            return Some(stop_by + LAST_CALLS);
        }
        let Some(limit) = self.limits.handler else { return self.stop_by };
        let (now, limit_text) = (Instant::now(), keylane_model::Duration::from_std(limit));
        let failure = || Failure::retry(format_args!("the handler did not end within {limit_text}"));
        self.abandon(|lease| now - lease.started_at >= limit, failure);
        self.leases.values().filter_map(|lease| lease.started_at.checked_add(limit)).chain(self.stop_by).min()
    }

    fn abandon(&mut self, is_chosen: impl Fn(&Lease) -> bool, failure: impl Fn() -> Failure) {
        for (_, lease) in self.leases.extract_if(|_, lease| is_chosen(lease)).collect::<Vec<_>>() {
            self.fail(1, lease.abandon(failure()));
        }
    }

    /// Sends the acks and steps, or says when they are due if they are still being gathered.
    fn exchange(&mut self) -> Option<Instant> {
        if self.exchanges > 0 || self.cargo.slots() == 0 {
            return None;
        }
        let now = Instant::now();
        let gathered_at = || self.leases.values().map(|lease| lease.started_at + GATHERING).max();
        let lingered_at = self.linger().map(|linger| self.exchanged_at + linger);
        if let Some(due) = lingered_at.or_else(gathered_at).filter(|due| *due > now) {
            return Some(due);
        }
        let count = fitting(self.cargo.riders.iter().map(|rider| &rider.steps[..]));
        let mut riders: Vec<_> = self.cargo.riders.drain(..count).collect();
        let mut usable = (self.free + self.cargo.acks.len() + riders.len()).saturating_sub(self.barred());
        self.exchanged_at = now;
        // A receive fills only so many slots. Those that go together share a commit.
        while !riders.is_empty() || !self.cargo.acks.is_empty() {
            let room = (limits::RECEIVE_MESSAGES as usize).saturating_sub(riders.len());
            let acks = self.cargo.acks.split_off(self.cargo.acks.len().saturating_sub(room));
            let stepped = riders.iter().map(|rider| rider.receipt().to_owned()).collect();
            let (calls, cargo) = (self.calls.clone(), Cargo { acks, riders: mem::take(&mut riders) });
            let refill = cargo.slots().min(usable);
            (self.exchanges, usable) = (self.exchanges + 1, usable - refill);
            self.spawn(Call::Exchange, cargo.slots(), stepped, async move { calls.exchange(cargo, refill).await });
        }
        None
    }

    /// A lease whose ack waits is no longer extended, so this is one beat at most.
    fn linger(&self) -> Option<Duration> {
        let linger = (self.pace.linger)(self.leases.len()).min(self.calls.lease / BEATS_PER_LEASE);
        Some(linger).filter(|linger| !linger.is_zero() && !self.calls.is_stopping())
    }

    /// The slots that have to stay free.
    fn barred(&self) -> usize {
        self.concurrency.saturating_sub((self.pace.allowed)().max(1))
    }

    fn poll(&mut self) {
        let usable = self.free.saturating_sub(self.barred());
        // One that lingers asks along with its acks, so that this takes no commit of its own.
        let is_early = self.exchanges == 0 && self.cargo.slots() > 0 && self.linger().is_some();
        if !self.is_polling && usable > 0 && !is_early && !self.calls.is_stopping() {
            let (calls, slots) = (self.calls.clone(), usable.min(limits::RECEIVE_MESSAGES as usize));
            self.is_polling = true;
            self.free -= slots;
            self.spawn(Call::Poll, slots, Vec::new(), async move {
                Ok(Outcome { deliveries: calls.poll(slots).await?, ..Outcome::default() })
            });
        }
    }

    fn release(&mut self) {
        if !self.released.is_empty() {
            let (calls, receipts) = (self.calls.clone(), mem::take(&mut self.released));
            self.settle(receipts.len(), Vec::new(), async move { calls.nack(receipts, Failure::release()).await });
        }
    }

    fn end(&mut self, lease: Lease, outcome: Result<(), Failure>) {
        match lease.end(outcome) {
            Ending::Ack(receipt) => self.cargo.acks.push(receipt),
            Ending::Fail(failed) if failed.is_plain_release() => self.released.push(failed.receipt),
            Ending::Fail(failed) => self.fail(1, failed),
            Ending::Step(handled) => self.step(handled),
        }
    }

    fn step(&mut self, handled: Handled) {
        let calls = self.calls.clone();
        if handled.needs_stream() && calls.stream.get().is_none() {
            return self.spawn(Call::Settle, 1, vec![handled.receipt().to_owned()], async move {
                let read = calls.read_settings().await?.stream;
                calls.step(handled.plan(|stream| *stream == read)).await;
                Ok(Outcome::default())
            });
        }
        let plan = handled.plan(|stream| calls.stream.get() == Some(stream));
        if plan.can_ride() { self.cargo.riders.push(plan) } else { self.step_alone(plan) }
    }

    fn step_alone(&mut self, plan: Plan) {
        let calls = self.calls.clone();
        self.settle(1, vec![plan.receipt().to_owned()], async move { calls.step(plan).await });
    }

    fn fail(&mut self, slots: usize, failed: Failed) {
        let calls = self.calls.clone();
        self.settle(slots, Vec::new(), async move { calls.fail(failed).await });
    }

    fn settle(&mut self, slots: usize, stepped: Vec<String>, call: impl Future<Output = ()> + Send + 'static) {
        self.spawn(Call::Settle, slots, stepped, async move {
            call.await;
            Ok(Outcome::default())
        });
    }

    fn spawn(
        &mut self,
        call: Call,
        slots: usize,
        stepped: Vec<String>,
        outcome: impl Future<Output = Result<Outcome, Error>> + Send + 'static,
    ) {
        self.stepping.extend(stepped.iter().cloned());
        self.replies.spawn(async move { Reply { call, slots, stepped, outcome: outcome.await } });
    }

    fn on_reply(&mut self, Reply { call, slots, stepped, outcome }: Reply) {
        match call {
            Call::Poll => self.is_polling = false,
            Call::Exchange => self.exchanges -= 1,
            Call::Settle => {}
        }
        for receipt in &stepped {
            self.stepping.remove(receipt);
        }
        let Outcome { deliveries, refused, returned } = outcome.unwrap_or_else(|error| {
            if error.is_final() {
                self.calls.stopping.send_replace(true);
                self.refusal.get_or_insert(error);
            } else {
                warn!(%error, "the consumer stops without an answer, so leases may run out");
            }
            Outcome::default()
        });
        let leases = Lease::all_in(deliveries, self.beat, Some(&self.calls.client));
        self.free += slots.saturating_sub(leases.len() + returned.slots());
        self.cargo.acks.extend(returned.acks);
        returned.riders.into_iter().for_each(|rider| self.step_alone(rider));
        refused.into_iter().for_each(|failed| self.fail(0, failed));
        if !self.calls.is_stopping() {
            leases.into_iter().for_each(|(lease, messages)| self.start(lease, messages));
        } else {
            self.released.extend(leases.iter().map(|(lease, _)| lease.receipt().to_owned()));
        }
    }

    fn start(&mut self, mut lease: Lease, messages: Vec<Message>) {
        let span = self.calls.trace(&messages).inspect(|span| lease.trace(span.clone()));
        let _current = span.as_deref().map(Span::enter);
        // What a handler does before it returns its future runs here, and not in its task.
        match panic::catch_unwind(AssertUnwindSafe(|| (self.handler)(messages))) {
            Ok(work) => {
                let task = lease.handler.insert(self.handlers.spawn(telemetry::within(span, work))).id();
                self.leases.insert(task, lease);
            }
            Err(panic) => self.end(lease, Err(Failure::retry(reason::of_panic(&*panic)))),
        }
    }

    fn on_handled(&mut self, ended: Result<(task::Id, Result<(), Failure>), JoinError>) {
        let (id, outcome) = ended.unwrap_or_else(|error| {
            let (id, panic) = (error.id(), error.try_into_panic());
            (id, Err(panic.map_or_else(|_| Failure::release(), |panic| Failure::retry(reason::of_panic(&*panic)))))
        });
        // The end of a handler that was given up on counts for nothing.
        if let Some(lease) = self.leases.remove(&id) {
            self.end(lease, outcome);
        }
    }

    fn on_beat(&mut self) {
        self.beat += 1;
        let waiting = self.cargo.riders.iter().map(Plan::receipt).chain(self.stepping.iter().map(String::as_str));
        let receipts: Vec<_> = self.leases.values().map(Lease::receipt).chain(waiting).map(String::from).collect();
        if receipts.is_empty() {
            return;
        }
        let (calls, beat) = (self.calls.clone(), self.beat);
        for lease in self.leases.values().filter(|lease| beat - lease.confirmed_at_beat >= BEATS_PER_LEASE.into()) {
            lease.lose();
        }
        self.extensions.spawn(async move { (beat, calls.extend(receipts).await) });
    }

    fn on_extended(&mut self, beat: u64, results: Vec<ReceiptResult>) {
        let statuses: HashMap<_, _> = results.into_iter().map(|result| (result.receipt, result.status)).collect();
        for lease in self.leases.values_mut() {
            match statuses.get(lease.receipt()) {
                Some(ReceiptStatus::Ok) => lease.confirmed_at_beat = lease.confirmed_at_beat.max(beat),
                Some(ReceiptStatus::LeaseLost) => lease.lose(),
                None => {}
            }
        }
    }
}
