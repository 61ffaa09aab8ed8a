//! A trace, the seek of a rare key and the first page of each list, on a log of 10,000,000 small messages.
//!
//! Nearly all of them still wait in one subscription, over 100,000 keys. The rare key has ten, spread evenly. Each
//! call is timed the first time it is made, since a repeat would find what it needs in a cache.

use keylane_model::{Duration, Time};
use keylane_tests::{Stream, query};
use serde_json::{Value, json};

use crate::{
    load::{self, Crew, Traffic, calls},
    measure::{highest, step, timed},
    report::{Figure, Target},
    rig::{self, Queue, Rig, Scale},
};

const MESSAGES: u64 = 10_000_000;
const KEYS: u64 = 100_000;
const PAYLOAD_BYTES: usize = 16;
const RARE_KEY: &str = "rare";
const RARE_MESSAGES: u64 = 10;
/// Enough dead letters and scheduled messages to fill a page.
const LISTED: u64 = 1_000;
const MILLIS: Target = Target::Under(200.0);

/// Places in the log to look for.
struct Landmarks {
    /// The replies to some publishes, and the state that each message must be in.
    traced: Vec<(Value, &'static str)>,
    rare_ids: Vec<Value>,
    busy_key: String,
    middle_offset: u64,
    middle_time: Time,
}

pub fn run(scale: Scale) -> Vec<Figure> {
    let rig = Rig::start(&[]);
    let queue = rig.queue("long", json!({}));
    let count = scale.of(MESSAGES);
    let landmarks = step(&format!("publish {count}"), || write_log(&queue, count));
    let messages = queue.stream.stats()["messages"].as_u64().expect("a count");
    assert!(messages >= count, "the log has {messages} of {count} messages");

    let mut figures = vec![
        Figure::new("messages", messages as f64),
        Figure::new("slowest_trace_ms", slowest_trace_ms(&queue.stream, &landmarks)).against(MILLIS),
        Figure::new("seek_rare_key_ms", seek_ms(&queue.stream, &landmarks)).against(MILLIS),
    ];
    // So that there is a consumer to list, and a pause.
    queue.subscription.take_ready();
    queue.subscription.operate("/pause", json!({"key": landmarks.busy_key}));
    for (name, path) in lists(&queue, &landmarks) {
        let (page, millis) = timed(|| calls::get(&rig.project, &path));
        assert!(page["items"][0].is_object(), "{path} is empty");
        figures.push(Figure::new(format!("list_{name}_ms"), millis).against(MILLIS));
    }
    figures
}

fn write_log(queue @ Queue { stream, subscription, .. }: &Queue, count: u64) -> Landmarks {
    let acked = stream.publish("acked", 0);
    assert_eq!(subscription.ack(&subscription.take()), "ok");
    stream.publish("failed", 0);
    let mut traced = vec![(acked, "acked"), (subscription.dead_letter_next("HTTP 404"), "dead_lettered")];
    load::cycle(queue, &Traffic::new("failed", LISTED), Crew::DEAD_LETTERING);
    let tomorrow = Time::now() + Duration::from_days(1);
    queue.fill(&Traffic { deliver_at: Some(tomorrow), ..Traffic::new("later", LISTED) });

    let part =
        Traffic { keys: KEYS, payload_bytes: PAYLOAD_BYTES, ..Traffic::new("busy", count.div_ceil(RARE_MESSAGES)) };
    let (busy_key, mut rare_ids, mut times) = (part.key(0), Vec::new(), Vec::new());
    for number in 0..RARE_MESSAGES {
        times.push(Time::now());
        let rare = stream.publish(RARE_KEY, number);
        rare_ids.push(rare["id"].clone());
        traced.extend([(rare, "waiting"), (stream.publish(&busy_key, number), "waiting")]);
        queue.fill(&part);
    }
    Landmarks { traced, rare_ids, busy_key, middle_offset: count / 2, middle_time: times[times.len() / 2] }
}

fn slowest_trace_ms(stream: &Stream, landmarks: &Landmarks) -> f64 {
    let time = |(message, state): &(Value, &str)| {
        let (trace, millis) = timed(|| stream.trace(message));
        assert!(trace.ok()["deliveries"][0]["state"] == *state, "expected a message that is {state}: {trace}");
        millis
    };
    highest(&landmarks.traced.iter().map(time).collect::<Vec<_>>())
}

/// On a subscription that starts at the end of the log, so that the seek has to find every message.
fn seek_ms(stream: &Stream, landmarks: &Landmarks) -> f64 {
    let subscription = rig::subscribe(stream, "seeking", "latest");
    let (result, millis) = timed(|| subscription.operate("/seek", json!({"to": "earliest", "key": RARE_KEY})));
    assert!(result["replayed"] == RARE_MESSAGES, "the seek of {RARE_MESSAGES} messages ended with {result}");
    let replayed: Vec<_> = subscription.drain().iter().map(|message| message["id"].clone()).collect();
    assert_eq!(replayed, landmarks.rare_ids, "the seek did not replay the key's messages in order");
    millis
}

fn lists(Queue { stream, subscription, .. }: &Queue, landmarks: &Landmarks) -> Vec<(&'static str, String)> {
    let browse = |selector, value: &str| stream.path(&format!("/messages?{}", query(&[(selector, value)])));
    vec![
        ("messages", stream.path("/messages")),
        ("messages_from_offset", browse("from_offset", &landmarks.middle_offset.to_string())),
        ("messages_from_time", browse("from_time", &landmarks.middle_time.to_string())),
        ("messages_of_rare_key", browse("key", RARE_KEY)),
        ("messages_of_busy_key", browse("key", &landmarks.busy_key)),
        ("messages_of_rare_prefix", browse("key_prefix", RARE_KEY)),
        ("scheduled", stream.path("/scheduled")),
        ("lanes_by_backlog", subscription.path("/lanes?sort=backlog")),
        ("lanes_by_age", subscription.path("/lanes?sort=age")),
        ("lanes_in_flight", subscription.path("/lanes?state=in_flight")),
        ("consumers", subscription.path("/consumers")),
        ("pauses", subscription.path("/pauses")),
        ("dead_letters", subscription.path("/dead-letters")),
        ("dead_letter_groups", subscription.path("/dead-letters/groups")),
        ("operations", "/v1/operations".to_owned()),
        ("streams", "/v1/streams".to_owned()),
        ("subscriptions", "/v1/subscriptions".to_owned()),
    ]
}
