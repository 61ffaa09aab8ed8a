//! A consumer that settles in every way, and records each lease and each try.

use std::{thread, time::Duration};

use keylane_tests::{
    clock, column,
    history::{Action, Delivery, Settle, Settled, Span},
    number, text,
};
use rand::{random, random_bool, random_range};
use serde_json::{Value, json};

use super::{Callers, Flow, Manners, Outcome, flow::message};

/// How long it holds its leases, so that faults find some in flight.
const WORK: Duration = Duration::from_millis(150);
/// It ends at about the time of the ack, so the two race.
pub const SHORT_LEASE_MILLIS: u64 = 300;
/// For the consumers at every other broker. The rest take one message a lease.
const MAX_PER_KEY: u32 = 3;

pub struct Consumer<'a> {
    pub callers: &'a Callers,
    pub flow: &'a Flow,
    pub subscription: &'a str,
    /// The broker that it tries first.
    pub home: usize,
    pub manners: Manners,
}

impl Consumer<'_> {
    /// Receives once, acking `done` in the same call. Answers the messages that it leaves for the next round to ack.
    pub fn round(&self, done: &[Value]) -> Vec<Value> {
        let hasty = self.manners == Manners::Rough && random_bool(0.2);
        let received = self.receive(done, hasty.then(|| format!("{SHORT_LEASE_MILLIS}ms")));
        thread::sleep(WORK);
        let [mut acks, mut prefixes, mut nacks, mut dead]: [Vec<Value>; 4] = Default::default();
        for lease in received.chunk_by(|a, b| a["fence"] == b["fence"]) {
            let (before, from_there) = lease.split_at(random_range(0..lease.len()));
            match random_range(0..100) {
                _ if self.manners == Manners::Prompt => acks.extend_from_slice(lease),
                roll @ 0..10 => {
                    prefixes.extend(before.last().cloned());
                    if roll < 3 { &mut dead } else { &mut nacks }.push(from_there[0].clone());
                }
                10..30 if hasty => prefixes.extend(before.last().cloned()), // Its lease runs out.
                _ => acks.extend(lease.last().cloned()),
            }
        }
        self.settle("ack", json!({}), &prefixes, Action::Ack);
        self.settle("nack", json!({"error": "failed"}), &nacks, Action::Nack);
        self.settle("nack", json!({"action": "dead_letter"}), &dead, Action::DeadLetter);
        if random_bool(0.5) {
            self.settle("ack", json!({}), &std::mem::take(&mut acks), Action::Ack);
        }
        acks
    }

    fn receive(&self, done: &[Value], lease: Option<String>) -> Vec<Value> {
        let request_id = random_bool(0.8).then(|| random::<u64>().to_string());
        let max_per_key = if self.home.is_multiple_of(2) { MAX_PER_KEY } else { 1 };
        let body = json!({
            "max_messages": 20,
            "max_per_key": max_per_key,
            "wait": "2s",
            "lease": lease,
            "ack": column(done, "receipt"),
            "request_id": request_id,
        });
        let Some((span, mut reply)) = self.call("receive", &body, "acks", done, Action::Ack) else { return Vec::new() };
        let messages: Vec<Value> = serde_json::from_value(reply["messages"].take()).expect("a list of messages");
        let seen_at = clock::now();
        self.flow.history.lock().unwrap().deliveries.extend(messages.iter().map(|leased| Delivery {
            span,
            seen_at,
            subscription: self.subscription.into(),
            message: message(leased),
            attempt: number(&leased["attempt"]) as u32,
            fence: number(&leased["fence"]),
            lease_expires_at: clock::millis(&leased["lease_expires_at"]),
            max_per_key,
        }));
        messages
    }

    fn settle(&self, route: &str, mut body: Value, messages: &[Value], action: Action) {
        if !messages.is_empty() {
            body["receipts"] = column(messages, "receipt").into();
            self.call(route, &body, "results", messages, action);
        }
    }

    /// Tries each broker in turn. The call settles `messages`, and the reply has their statuses in `field`.
    fn call(
        &self,
        route: &str,
        body: &Value,
        field: &str,
        messages: &[Value],
        action: Action,
    ) -> Option<(Span, Value)> {
        let (path, mut first_start) = (format!("/v1/subscriptions/{}/{route}", self.subscription), None);
        for broker in self.callers.tries_from(self.home) {
            let (span, outcome) = self.callers.post(broker, &path, body);
            let (start, seen_at) = (*first_start.get_or_insert(span.start), clock::now());
            let record = |(index, leased): (usize, &Value)| {
                let outcome = match &outcome {
                    Outcome::Answered(reply) if text(&reply[field][index]["status"]) == "ok" => Settled::Ok,
                    Outcome::Answered(_) => Settled::LeaseLost,
                    Outcome::Unknown => Settled::Unknown,
                    Outcome::Refused => return None,
                };
                let (subscription, key) = (self.subscription.into(), text(&leased["key"]).into());
                let (fence, offset) = (number(&leased["fence"]), number(&leased["offset"]));
                Some(Settle { span, seen_at, subscription, key, fence, offset, action, outcome })
            };
            self.flow.history.lock().unwrap().settles.extend(messages.iter().enumerate().filter_map(record));
            if let Outcome::Answered(reply) = outcome {
                return Some((Span { start, ..span }, reply));
            }
        }
        None
    }
}
