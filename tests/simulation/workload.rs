//! The habits of a run's callers, and publishers that record all they see.

use keylane_model::{
    Key, MessageId, Time,
    wire::{self, Payload, PublishBatch},
};
use keylane_tests::history::{Message, Publish, Published};

use crate::{
    caller::{Caller, Failed},
    dice::Dice,
    flow_control::{Features, key},
};

/// Large enough to be written as a chunk.
pub const LARGE_BYTES: usize = 260 << 10;

/// The numbers are percentages, but for that of keys.
#[derive(Clone, Copy, Debug)]
pub struct Habits {
    pub keys: u64,
    pub idempotent: u64,
    pub scheduled: u64,
    pub cancels: bool,
    pub large: u64,
    pub failing: u64,
    pub extending: u64,
    pub features: Features,
}

/// A payload is a number, or a string of that number and padding.
pub fn message(id: MessageId, offset: u64, key: &Key, payload: &Payload, published_at: Time) -> Message {
    let digits = payload.as_json().trim_start_matches('"').split('x').next();
    let payload = digits.and_then(|digits| digits.parse().ok()).expect("a payload as it was published");
    Message { id: id.to_string(), offset, key: key.to_string(), payload, published_at: published_at.as_millis() }
}

pub fn letter(dead: &wire::DeadLetter) -> Message {
    message(dead.id, dead.offset, &dead.key, &dead.payload, dead.published_at)
}

pub async fn publish_until(caller: Caller, habits: Habits, until: u64) {
    let goes_on = || caller.cluster.now() < until && caller.goes_on();
    while goes_on() {
        publish_once(&caller, habits, goes_on).await;
        if goes_on() {
            caller.cluster.dice.wait(0..=600).await;
        }
    }
}

/// Sends one batch, and repeats it if that is safe.
pub async fn publish_once(caller: &Caller, habits: Habits, goes_on: impl Fn() -> bool) {
    let (cluster, dice) = (&caller.cluster, &caller.cluster.dice);
    let numbers: Vec<_> = (0..*dice.pick(&[1, 1, 2, 5])).map(|_| caller.tick()).collect();
    let messages: Vec<_> = numbers.iter().map(|number| draft(caller, habits, *number)).collect();
    let request_id = dice.percent(50).then(|| caller.request_id());
    let may_repeat = request_id.is_some() || messages.iter().all(|message| message.idempotency_key.is_some());
    let batch = PublishBatch { messages, request_id };
    loop {
        let (stream, sent) = (caller.stream.clone(), batch.clone());
        let (span, outcome) =
            caller.call(async move |session| session.publish_batch(&stream, sent).await?.read()).await;
        for (index, (sent, payload)) in batch.messages.iter().zip(&numbers).enumerate() {
            let outcome = match outcome.as_ref().map(|reply| reply[index]) {
                Ok(wire::Published { id, offset, duplicate }) => {
                    Published::Stored { id: id.to_string(), offset, duplicate }
                }
                Err(Failed::NothingWritten) => Published::Refused,
                Err(Failed::Unknown) => Published::Unknown,
            };
            let publish = Publish {
                span,
                key: sent.key.to_string(),
                payload: *payload,
                headers: sent.headers.clone().unwrap_or_default(),
                idempotency_key: sent.idempotency_key.as_ref().map(ToString::to_string),
                deliver_at: sent.deliver_at.map(Time::as_millis),
                outcome,
            };
            cluster.say(format_args!("{}: {publish:?}", caller.stream));
            caller.history.lock().publishes.push(publish);
        }
        // Now and then, a reply that did come is taken as lost.
        if !may_repeat || !goes_on() || (outcome.is_ok() && dice.percent(90)) {
            break;
        }
    }
}

pub fn payload(dice: &Dice, habits: Habits, number: u64) -> Payload {
    let json = if dice.percent(habits.large) {
        format!("\"{number}{}\"", "x".repeat(LARGE_BYTES))
    } else {
        number.to_string()
    };
    Payload::from_json(json).expect("valid JSON")
}

pub fn draft(caller: &Caller, habits: Habits, number: u64) -> wire::Publish {
    let dice = &caller.cluster.dice;
    let payload = payload(dice, habits, number);
    let key = key(dice.roll(1..=habits.keys));
    wire::Publish {
        headers: habits.features.headers(dice),
        // Few enough that they are often used again.
        idempotency_key: dice
            .percent(habits.idempotent)
            .then(|| dice.roll(0..=15).to_string().parse().expect("a label")),
        deliver_at: dice
            .percent(habits.scheduled)
            .then(|| Time::from_millis(caller.cluster.now() + dice.roll(0..=6000))),
        ..wire::Publish::new(key, payload)
    }
}
