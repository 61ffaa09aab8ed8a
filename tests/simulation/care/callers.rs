//! Those who publish, consume, erase and replay.

use keylane_model::{
    Code, Duration,
    wire::{DeliveryDetails, NackSpec, PublishSpec, Receive, RedriveSpec, SeekSpec},
};
use keylane_tests::history::Span;
use serde_json::{Value, json};

use super::{
    ALL, KEYS, LATEST, SENDER, Ward,
    story::{Erasure, Lease, Sent, mark, marked},
};
use crate::{
    caller::{Failed, expecting, name, request},
    subscriber::whole_list,
    tally::Event,
    workload::LARGE_BYTES,
};

const REPAIRED: &str = "repaired";

impl Ward {
    pub(super) async fn publish_until(&self, until: u64) {
        let (caller, dice) = (&self.caller, &self.caller.cluster.dice);
        while caller.cluster.now() < until {
            let (number, key) = (caller.tick(), *dice.pick(&KEYS));
            let ttl_millis = dice.percent(30).then(|| *dice.pick(&[1, 100, 1500]));
            let padding = "x".repeat(if dice.percent(self.plan.habits.large) { LARGE_BYTES } else { 0 });
            let mut message = json!({
                "key": key,
                "payload": mark(number) + &padding,
                "headers": {"order": mark(number)},
                "idempotency_key": dice.percent(50).then(|| mark(number)),
                "delay": dice.percent(15).then(|| format!("{}ms", dice.roll(1..=6000))),
                "ttl": ttl_millis.map(|millis| format!("{millis}ms")),
            });
            if dice.percent(self.forwarded) {
                message["stream"] = json!(caller.stream);
                self.forward(number, key, message).await;
                continue;
            }
            let message: PublishSpec = request(&message);
            let (span, reply) = caller.call(async |session| session.publish(&caller.stream, message).await).await;
            if reply != Err(Failed::NothingWritten) {
                let sent = Sent { number, span, key, ttl_millis, id: reply.ok().map(|published| published.id) };
                caller.cluster.say(format_args!("{sent:?}"));
                self.story.lock().messages.insert(number, sent);
            }
            dice.wait(0..=*dice.pick(&[0, 400])).await;
        }
    }

    /// Has a step in another stream send the message, so nobody learns when it is stored.
    async fn forward(&self, number: u64, key: &'static str, message: Value) {
        let (caller, sender, start) = (&self.caller, name(SENDER), self.caller.tick());
        let ttl_millis = message["ttl"].as_str().and_then(|ttl| ttl.trim_end_matches("ms").parse().ok());
        let sent = Sent { number, span: Span { start, end: u64::MAX }, key, ttl_millis, id: None };
        self.story.lock().messages.insert(number, sent);
        let step = async |session: keylane_api::Session| {
            session.publish(&sender, request::<PublishSpec>(&json!({"key": number, "payload": 0}))).await?;
            let Some(got) = session.receive(&sender, Receive::default()).await?.read()?.messages.pop() else {
                return Ok(());
            };
            let steps = json!({"steps": [{"receipt": got.receipt, "publish": [message]}]});
            session.steps(&sender, request(&steps)).await.map(drop)
        };
        caller.call(step).await.1.ok();
    }

    /// Consumes until its caller is stopped.
    pub(super) async fn consume(self, subscription: &'static str) {
        let (caller, dice) = (&self.caller, &self.caller.cluster.dice);
        while caller.goes_on() {
            let receive = Receive { wait: Some(Duration::from_millis(2500)), ..Receive::default() };
            let (span, reply) =
                caller.call(async |session| session.receive(&name(subscription), receive).await?.read()).await;
            let Some(got) = reply.ok().and_then(|mut reply| reply.messages.pop()) else { continue };
            dice.wait(0..=*dice.pick(&[0, 20, 600])).await;
            let settled_at = dice.percent(95).then(|| caller.tick());
            let lease = Lease {
                span,
                subscription,
                number: marked(&got.payload),
                key: got.key.to_string(),
                offset: got.offset,
                fence: got.fence,
                published_at: got.published_at.as_millis(),
                expires_at: got.lease_expires_at.as_millis(),
                is_repaired: got.payload.as_json().contains(REPAIRED),
                state_of: got.state.as_ref().map(marked),
                settled_at,
            };
            caller.cluster.say(format_args!("{lease:?}"));
            caller.cluster.tally.count_if(lease.is_repaired, Event::Repaired);
            self.story.lock().leases.push(lease);
            if settled_at.is_some() {
                self.settle(subscription, &got).await;
            }
        }
    }

    async fn settle(&self, subscription: &str, got: &DeliveryDetails) {
        let (caller, dice, text) = (&self.caller, &self.caller.cluster.dice, mark(marked(&got.payload)));
        let subscription = name(subscription);
        if dice.percent(25) {
            let action = dice.pick(&["retry", "dead_letter"]);
            let nack: NackSpec = request(&json!({"receipts": [got.receipt], "action": action, "error": text}));
            caller.call(async |session| session.nack(&subscription, nack).await).await.1.ok();
        } else {
            let steps = request(&json!({"steps": [{"receipt": got.receipt, "state": text}]}));
            caller.call(async |session| session.steps(&subscription, steps).await).await.1.ok();
        }
    }

    pub(super) async fn erase_until(&self, until: u64) {
        let (cluster, dice) = (&self.caller.cluster, &self.caller.cluster.dice);
        while cluster.now() < until {
            dice.wait(0..=*dice.pick(&[100, 6000, 6000])).await;
            let key = *dice.pick(&KEYS);
            match dice.percent(25) {
                true => self.erase(json!({"key_prefix": &key[..5]}), &key[..5]).await,
                false => self.erase(json!({"key": key}), key).await,
            }
        }
    }

    pub(super) async fn erase(&self, mut body: Value, prefix: &'static str) {
        let (caller, start) = (&self.caller, self.caller.tick());
        body["request_id"] = json!(caller.request_id());
        caller.insist(async |session| session.erase(&caller.stream, request(&body)).await).await;
        let erasure = Erasure { span: Span { start, end: caller.tick() }, prefix };
        caller.cluster.say(format_args!("{erasure:?}"));
        self.story.lock().erasures.push(erasure);
    }

    /// Redrives, repairs and seeks. Whether each took effect does not matter to any rule.
    pub(super) async fn replay_until(&self, until: u64) {
        let (caller, dice) = (&self.caller, &self.caller.cluster.dice);
        while self.replays && caller.cluster.now() < until {
            dice.wait(0..=3000).await;
            let subscription = name(dice.pick::<&str>(&[ALL, LATEST]));
            let letters = caller.insist(async |it| it.dead_letters(&subscription, request(&whole_list())).await).await;
            let repair = dice.any(letters.items).filter(|_| dice.percent(60)).map(|letter| {
                json!({"replacements": [{"id": letter.id, "payload": mark(marked(&letter.payload)) + REPAIRED}]})
            });
            let redrive: RedriveSpec = request(&repair.unwrap_or(json!({"all": true})));
            let seek: Option<SeekSpec> = dice.percent(25).then(|| request(&json!({"to": "earliest"})));
            self.story.lock().redriven_at.get_or_insert(caller.tick());
            caller.cluster.say(format_args!("{seek:?}, or else in {subscription}: {redrive:?}"));
            let replay = async |session: keylane_api::Session| {
                let outcome = match seek {
                    Some(seek) => session.seek(&name(LATEST), seek).await,
                    None => session.redrive(&subscription, redrive).await,
                };
                expecting(&[Code::Conflict], outcome)
            };
            caller.call(replay).await.1.ok();
        }
    }
}
