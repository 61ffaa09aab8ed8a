//! 100,000 messages are due at one instant. All must fire, none early, in the order they were published.
//!
//! From that instant until the last is delivered, another key of the same stream sends one message after another,
//! each once the one before has been delivered. That key flows if its offsets fall among those of the burst.

use std::{
    sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    thread,
};

use keylane_model::{Duration, Time};
use keylane_tests::Stream;
use serde_json::json;

use crate::{
    abort,
    load::{self, Crew, Delivery, Ledger, Traffic, calls},
    measure::{highest, median, step, timed},
    report::{Figure, Target},
    rig::{Queue, Rig, Scale},
};

const MESSAGES: u64 = 100_000;
/// Few enough that the consumers hold them all, so the other key waits for the broker and not for a consumer.
const KEYS: u64 = 1_000;
/// The instant is chosen so that scheduling at this rate would end just before it.
pub const SLOWEST_PER_SECOND: u64 = 8_000;
const DEADLINE: Duration = Duration::from_secs(180);

pub fn run(scale: Scale) -> Vec<Figure> {
    let rig = Rig::upgraded(&[]);
    let Queue { stream, subscription, .. } = rig.queue("due", json!({}));
    let count = scale.of(MESSAGES);
    let due = Time::now() + Duration::from_secs(3 + count / SLOWEST_PER_SECOND);
    // One publisher, so that the messages have one publish order.
    let burst = Traffic { keys: KEYS, publishers: 1, deliver_at: Some(due), ..Traffic::new("due", count) };
    let other = Traffic { keys: 1, ..Traffic::new("other", u64::MAX) };
    step(&format!("schedule {count}"), || load::fill(&rig.endpoint, &stream, &burst));
    assert!(Time::now() < due, "scheduling went on past the instant at which the messages were due");

    let (burst_ledger, other_ledger) = (Ledger::new(&burst), Ledger::new(&other));
    let offsets: Vec<_> = (0..count).map(|_| AtomicU64::new(0)).collect();
    let record = |delivery: &Delivery| {
        if delivery.key.starts_with(&burst.prefix) {
            assert!(Time::now() >= due, "this fired before {due}: {delivery:?}");
            offsets[burst_ledger.record(delivery) as usize].store(delivery.offset, SeqCst);
        } else {
            other_ledger.record(delivery);
        }
    };
    let ended = AtomicBool::new(false);
    let (other_ms, took) = thread::scope(|scope| {
        scope.spawn(|| load::consume(&rig.endpoint, &subscription, Crew::BATCHED, record, || ended.load(SeqCst)));
        abort::wait_until(|| Time::now() >= due);
        let mut other_ms = vec![round_trip_ms(&stream, &other, &other_ledger)];
        while !burst_ledger.is_complete() {
            other_ms.push(round_trip_ms(&stream, &other, &other_ledger));
            // The other key keeps the consumers busy, so they would never notice a loss.
            assert!(Time::now().since(due) < DEADLINE, "only {} of {count} fired", burst_ledger.delivered());
        }
        ended.store(true, SeqCst);
        (other_ms, Time::now().since(due))
    });

    load::expect_backlog(&subscription, 0);
    let offsets: Vec<_> = offsets.into_iter().map(AtomicU64::into_inner).collect();
    if let Some(number) = offsets.windows(2).position(|pair| pair[0] >= pair[1]) {
        panic!("message {} fired before message {number}", number + 1);
    }
    assert_eq!(stream.stats()["scheduled"], 0);
    let others_among = offsets[offsets.len() - 1] - offsets[0] + 1 - count;
    vec![
        Figure::new("messages", count as f64),
        Figure::new("all_delivered_seconds", took.to_std().as_secs_f64()),
        Figure::new("other_key_messages_among_them", others_among as f64).against(Target::AtLeast(1.0)),
        Figure::new("other_key_median_ms", median(&other_ms)),
        Figure::new("other_key_slowest_ms", highest(&other_ms)),
    ]
}

/// From the start of a publish until a consumer has the message.
fn round_trip_ms(stream: &Stream, traffic: &Traffic, ledger: &Ledger) -> f64 {
    let number = ledger.delivered();
    let ((), millis) = timed(|| {
        calls::post(&stream.client, &stream.path("/messages"), traffic.message(number), 201);
        abort::wait_until(|| ledger.delivered() > number);
    });
    millis
}
