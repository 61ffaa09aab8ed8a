//! The consumer's loop. It has `concurrency` slots, and each is free, promised to a receive, or taken by a lease
//! until that is settled. So no single message is leased that cannot start at once.
//!
//! A receive counts messages and not keys, so one that has room for a whole batch may bring more leases than it has
//! slots. Those wait for a handler, and the slots are overdrawn until enough leases are settled.

use std::{
    collections::{HashMap, VecDeque},
    pin::Pin,
    sync::Arc,
    time::Duration,
};

use keylane_model::{
    limits,
    wire::{Delivery, ReceiptResult, ReceiptStatus},
};
use tokio::{
    task::{self, JoinError, JoinSet},
    time::{self, Instant, MissedTickBehavior},
};
use tracing::warn;

use super::{
    Failure, Message,
    calls::{Calls, is_final},
    lease::Lease,
};
use crate::Error;

/// Leases are extended at every beat, and one that goes this many beats unconfirmed is taken for lost.
const BEATS_PER_LEASE: u32 = 3;
/// Acks wait for handlers younger than this, so that quick ones which start together share one call.
const GATHERING: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
enum Call {
    Poll,
    Exchange,
    Nack,
}

/// A call that has ended, and gives back the slots that it held.
struct Reply {
    call: Call,
    slots: usize,
    deliveries: Result<Vec<Delivery>, Error>,
}

pub(super) struct Slots<H> {
    calls: Arc<Calls>,
    handler: H,
    concurrency: usize,
    free: isize,
    waiting: VecDeque<(Lease, Vec<Message>)>,
    running: HashMap<task::Id, Lease>,
    acks: Vec<String>,
    is_polling: bool,
    is_exchanging: bool,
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
    pub fn new(calls: Calls, handler: H, concurrency: usize) -> Self {
        Self {
            calls: Arc::new(calls),
            handler,
            concurrency,
            free: concurrency as isize,
            waiting: VecDeque::new(),
            running: HashMap::new(),
            acks: Vec::new(),
            is_polling: false,
            is_exchanging: false,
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
        loop {
            self.dispatch();
            let acks_due = self.exchange();
            self.poll();
            if self.handlers.is_empty() && self.replies.is_empty() {
                return self.refusal.map_or(Ok(()), Err);
            }
            tokio::select! {
                biased;
                _ = &mut stop, if !self.calls.is_stopping() => drop(self.calls.stopping.send_replace(true)),
                Some(Ok((beat, results))) = self.extensions.join_next() => self.on_extended(beat, results),
                _ = beats.tick() => self.on_beat(),
                Some(reply) = self.replies.join_next() => self.on_reply(reply.expect("a call does not panic")),
                Some(ended) = self.handlers.join_next_with_id() => {
                    self.on_handled(ended);
                    while let Some(ended) = self.handlers.try_join_next_with_id() {
                        self.on_handled(ended);
                    }
                }
                () = time::sleep_until(acks_due.unwrap_or_else(Instant::now)), if acks_due.is_some() => {}
            }
        }
    }

    /// Gives waiting leases to idle handlers. Those that are lost, or that a stop overtakes, are released.
    fn dispatch(&mut self) {
        let (is_stopping, mut unwanted) = (self.calls.is_stopping(), Vec::new());
        while (is_stopping || self.running.len() < self.concurrency)
            && let Some((mut lease, messages)) = self.waiting.pop_front()
        {
            if is_stopping || lease.is_lost() {
                unwanted.push(lease.receipt().to_owned());
            } else {
                lease.started_at = Instant::now();
                let task = self.handlers.spawn((self.handler)(messages));
                self.running.insert(task.id(), lease);
            }
        }
        if !unwanted.is_empty() {
            let calls = self.calls.clone();
            self.nack(unwanted.len(), async move { calls.nack(unwanted, Failure::release()).await });
        }
    }

    /// Sends the acks, or says when they are due if they are still being gathered.
    fn exchange(&mut self) -> Option<Instant> {
        if self.is_exchanging || self.acks.is_empty() {
            return None;
        }
        let due = self.running.values().map(|lease| lease.started_at + GATHERING).max();
        let due = due.filter(|due| *due > Instant::now());
        if due.is_none() {
            let count = self.acks.len().min(limits::REQUEST_ITEMS);
            let (calls, receipts) = (self.calls.clone(), self.acks.drain(..count).collect());
            self.is_exchanging = true;
            self.free += count as isize;
            let slots = self.promise(count);
            self.spawn(Call::Exchange, slots, async move { calls.exchange(receipts, slots).await });
        }
        due
    }

    fn poll(&mut self) {
        if !self.is_polling && self.free > 0 && !self.calls.is_stopping() {
            let (calls, slots) = (self.calls.clone(), self.promise(limits::RECEIVE_MESSAGES as usize));
            self.is_polling = true;
            self.spawn(Call::Poll, slots, async move { calls.poll(slots).await });
        }
    }

    /// Takes up to `most` of the free slots.
    fn promise(&mut self, most: usize) -> usize {
        let slots = self.free.clamp(0, most as isize);
        self.free -= slots;
        slots as usize
    }

    fn nack(&mut self, slots: usize, call: impl Future<Output = ()> + Send + 'static) {
        self.spawn(Call::Nack, slots, async move {
            call.await;
            Ok(Vec::new())
        });
    }

    fn spawn(
        &mut self,
        call: Call,
        slots: usize,
        deliveries: impl Future<Output = Result<Vec<Delivery>, Error>> + Send + 'static,
    ) {
        self.replies.spawn(async move { Reply { call, slots, deliveries: deliveries.await } });
    }

    fn on_reply(&mut self, Reply { call, slots, deliveries }: Reply) {
        match call {
            Call::Poll => self.is_polling = false,
            Call::Exchange => self.is_exchanging = false,
            Call::Nack => {}
        }
        let deliveries = deliveries.unwrap_or_else(|error| {
            if is_final(&error) {
                self.calls.stopping.send_replace(true);
                self.refusal.get_or_insert(error);
            } else {
                warn!(%error, "the consumer stops without an answer, so leases may run out");
            }
            Vec::new()
        });
        let leases = Lease::all_in(deliveries, self.beat);
        self.free += slots as isize - leases.len() as isize;
        self.waiting.extend(leases);
    }

    fn on_handled(&mut self, ended: Result<(task::Id, Result<(), Failure>), JoinError>) {
        let (id, outcome) = ended.unwrap_or_else(|panic| (panic.id(), Err(Failure::retry(panic))));
        let lease = self.running.remove(&id).expect("every handler has a lease");
        match outcome {
            Ok(()) => self.acks.push(lease.receipt().to_owned()),
            Err(failure) => {
                let (calls, failed) = (self.calls.clone(), lease.fail(failure));
                self.nack(1, async move { calls.fail(failed).await });
            }
        }
    }

    fn leases(&mut self) -> impl Iterator<Item = &mut Lease> {
        self.running.values_mut().chain(self.waiting.iter_mut().map(|(lease, _)| lease))
    }

    fn on_beat(&mut self) {
        self.beat += 1;
        let (beat, mut receipts) = (self.beat, Vec::new());
        for lease in self.leases() {
            if beat - lease.confirmed_at_beat >= BEATS_PER_LEASE.into() {
                lease.lose();
            }
            receipts.push(lease.receipt().to_owned());
        }
        for receipts in receipts.chunks(limits::REQUEST_ITEMS) {
            let (calls, receipts) = (self.calls.clone(), receipts.to_vec());
            self.extensions.spawn(async move { (beat, calls.extend(receipts).await) });
        }
    }

    fn on_extended(&mut self, beat: u64, results: Vec<ReceiptResult>) {
        let statuses: HashMap<_, _> = results.into_iter().map(|result| (result.receipt, result.status)).collect();
        for lease in self.leases() {
            match statuses.get(lease.receipt()) {
                Some(ReceiptStatus::Ok) => lease.confirmed_at_beat = lease.confirmed_at_beat.max(beat),
                Some(ReceiptStatus::LeaseLost) => lease.lose(),
                None => {}
            }
        }
    }
}
