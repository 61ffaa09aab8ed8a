//! Consumers, each with one call in flight.

use std::{cell::Cell, time::Instant};

use futures::future::join_all;
use keylane_model::{limits::RECEIVE_MESSAGES, wire::ReceiptStatus};
use keylane_tests::{PATIENCE, Subscription};
use serde::Deserialize;

use super::{Connection, calls};

#[derive(Clone, Copy)]
pub enum Settle {
    /// In the next receive.
    Ack,
    /// In a call of its own.
    AckApart,
    DeadLetter,
    /// In the next receive, with a step that makes the payload its key's state, and perhaps publishes it again.
    Step {
        forward_to: Option<&'static str>,
    },
}

/// The consumers of one subscription.
#[derive(Clone, Copy)]
pub struct Crew {
    pub consumers: u64,
    pub max_messages: u64,
    pub max_per_key: u64,
    pub settle: Settle,
}

impl Crew {
    pub const BATCHED: Self =
        Self { consumers: 16, max_messages: RECEIVE_MESSAGES as u64, max_per_key: 1, settle: Settle::Ack };
    pub const DEAD_LETTERING: Self = Self { settle: Settle::DeadLetter, ..Self::BATCHED };

    /// Each takes one message a call.
    pub const fn unbatched(consumers: u64) -> Self {
        Self { consumers, max_messages: 1, ..Self::BATCHED }
    }

    pub fn in_flight(self) -> u64 {
        self.consumers * self.max_messages
    }
}

#[derive(Debug, Deserialize)]
pub struct Delivery<'a> {
    pub offset: u64,
    pub key: &'a str,
    pub payload: &'a str,
    pub attempt: u32,
    pub fence: u64,
    #[serde(borrow, default)]
    pub state: Option<&'a str>,
    pub(super) receipt: &'a str,
}

impl<'a> Delivery<'a> {
    /// As much of one as a [`super::Ledger`] checks.
    pub fn of_a_peer(key: &'a str, payload: &'a str, attempt: u32) -> Self {
        Self { offset: 0, key, payload, attempt, fence: 0, state: None, receipt: "" }
    }
}

/// The reply to a receive, an ack or a nack.
#[derive(Deserialize)]
struct Answer<'a> {
    #[serde(borrow, default)]
    messages: Vec<Delivery<'a>>,
    #[serde(alias = "results", default)]
    acks: Vec<Settled>,
    #[serde(default)]
    steps: Vec<Settled>,
}

#[derive(Deserialize)]
struct Settled {
    status: ReceiptStatus,
}

/// Passes every delivery to `record` and settles it, until `is_complete`. Answers when the last one was settled.
pub async fn consume(
    connections: Vec<Connection<'_>>,
    subscription: &Subscription,
    crew: Crew,
    record: impl Fn(&Delivery),
    is_complete: impl Fn() -> bool,
) -> Instant {
    let last_progress = Cell::new(Instant::now());
    let run_one = async |connection| {
        let mut consumer = Consumer::new(connection, subscription, crew);
        while consumer.held > 0 || !is_complete() {
            if consumer.held > 0 && (is_complete() || matches!(crew.settle, Settle::AckApart | Settle::DeadLetter)) {
                consumer.settle().await;
            } else if consumer.receive(&record).await == 0 {
                let idle = last_progress.get().elapsed();
                assert!(idle < PATIENCE, "messages are missing after {idle:?}: {}", calls::stats(subscription));
                continue;
            }
            last_progress.set(Instant::now());
        }
    };
    join_all(connections.into_iter().map(run_one)).await;
    last_progress.get()
}

pub struct Consumer<'a> {
    connection: Connection<'a>,
    subscription: &'a Subscription,
    crew: Crew,
    /// The receipts of what it holds, or their steps, as the inside of an array.
    receipts: String,
    held: usize,
}

impl<'a> Consumer<'a> {
    pub fn new(connection: Connection<'a>, subscription: &'a Subscription, crew: Crew) -> Self {
        Self { connection, subscription, crew, receipts: String::new(), held: 0 }
    }

    /// Acks what it holds and waits briefly for more, in one call. Answers how many messages came.
    pub async fn receive(&mut self, record: impl Fn(&Delivery)) -> usize {
        let (Crew { max_messages, max_per_key, .. }, acks) = (self.crew, &self.receipts);
        let per_key = if max_per_key > 1 { format!(r#""max_per_key":{max_per_key},"#) } else { String::new() };
        let field = if matches!(self.crew.settle, Settle::Step { .. }) { "steps" } else { "ack" };
        let body = format!(r#"{{"max_messages":{max_messages},{per_key}"wait":"200ms","{field}":[{acks}]}}"#);
        self.exchange("/receive", &body, record).await
    }

    /// Settles what it holds in a call of its own.
    pub async fn settle(&mut self) {
        if self.held == 0 {
            return;
        }
        let (route, fields) = match self.crew.settle {
            Settle::Ack | Settle::AckApart => ("/ack", r#""receipts""#),
            Settle::DeadLetter => ("/nack", r#""action":"dead_letter","error":"HTTP 503","receipts""#),
            Settle::Step { .. } => ("/steps", r#""steps""#),
        };
        self.exchange(route, &format!(r#"{{{fields}:[{}]}}"#, self.receipts), |_| {}).await;
    }

    async fn exchange(&mut self, route: &str, body: &str, record: impl Fn(&Delivery)) -> usize {
        let Answer { messages, acks, steps } = self.connection.post(&self.subscription.path(route), body, 200).await;
        let settled = acks.iter().chain(&steps).filter(|ack| ack.status == ReceiptStatus::Ok).count();
        assert!(settled == self.held, "{settled} of {} live leases were settled", self.held);
        messages.iter().for_each(record);
        self.receipts.clear();
        self.held = 0;
        for lease in messages.chunk_by(|one, next| one.key == next.key) {
            assert!(lease.len() as u64 <= self.crew.max_per_key, "too many messages of one key: {:?}", lease[0]);
            // Acking the last message of a lease acks those before it.
            self.receipts.push_str(if self.held == 0 { "" } else { "," });
            write_settlement(self.crew.settle, &lease[lease.len() - 1], &mut self.receipts);
            self.held += 1;
        }
        messages.len()
    }
}

fn write_settlement(settle: Settle, &Delivery { key, payload, receipt, .. }: &Delivery, json: &mut String) {
    let Settle::Step { forward_to } = settle else { return json.extend(["\"", receipt, "\""]) };
    json.extend([r#"{"receipt":""#, receipt, r#"","state":""#, payload, "\""]);
    if let Some(stream) = forward_to {
        json.extend([r#","publish":[{"stream":""#, stream, r#"","key":""#, key, r#"","payload":""#, payload, r#""}]"#]);
    }
    json.push('}');
}
