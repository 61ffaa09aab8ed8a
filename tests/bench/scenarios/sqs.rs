//! Batches of ten through the SQS endpoint, on a FIFO queue, beside native batches of ten.
//!
//! Each entrant has 50 publishers, 50 consumers, 256-byte payloads over 10,000 keys, and a broker and a MongoDB of its
//! own. A cycle in SQS takes three calls and a deduplication id. The native routes take one turn as they are usually
//! called, with acks that ride on the next receive, and one with the same three calls and idempotency keys.

use keylane_tests::Sqs;
use serde_json::json;

use crate::{
    load::{self, Crew, Settle, Traffic},
    report::{Figure, Target},
    rig::{Rig, Scale},
    turns::{self, Entrant, Results},
};

const CALLERS: u64 = 50;
const BATCH: u64 = 10;
const ROUND_MESSAGES: u64 = 150_000;
const NATIVE_RATIO: Target = Target::AtLeast(0.6);

pub fn run(scale: Scale) -> Vec<Figure> {
    let [native_rig, alike_rig, rig] = &[(); 3].map(|()| Rig::start(&[]));
    let traffic =
        Traffic { publishers: CALLERS, batch_messages: BATCH, ..Traffic::new("key", scale.of(ROUND_MESSAGES)) };
    let crew = Crew { consumers: CALLERS, max_messages: BATCH, ..Crew::BATCHED };
    let queue = |rig: &Rig| rig.queue("orders", json!({}));
    let (fifo, sqs) = (queue(rig), Sqs::with_scopes(&rig.project, json!({"publish": ["*"], "consume": ["*"]})));
    let (deduplicated, apart) =
        (Traffic { idempotency_keys: true, ..traffic.clone() }, Crew { settle: Settle::AckApart, ..crew });
    let results @ [native, alike, sqs] = &turns::compare(
        scale,
        [
            Entrant::cycling(native_rig, queue(native_rig), traffic.clone(), crew).variant("native"),
            Entrant::cycling(alike_rig, queue(alike_rig), deduplicated, apart).variant("same_calls"),
            Entrant::keylane(rig, |turn| load::sqs::cycle(&fifo, &sqs, &turn.share_of(&traffic), crew)).variant("sqs"),
        ],
    );
    let ratios = [
        Figure::new("native_ratio", sqs.rate() / native.rate()).against(NATIVE_RATIO),
        Figure::new("same_calls_ratio", sqs.rate() / alike.rate()),
    ];
    results.iter().flat_map(Results::rate_figures).chain(ratios).collect()
}
