//! One consumer drains the backlog of one key, with each ack riding on the next receive. Filling it is not timed.

use mongodb::bson::rawdoc;
use serde_json::json;

use crate::{
    load::{Crew, Traffic},
    peers::BareMongoDb,
    report::{Figure, Target},
    rig::{Rig, Scale},
    turns::{self, Entrant, Results},
};

const ROUND_LEASES: u64 = 3_000;
const BARE_RATIO: Target = Target::AtLeast(0.6);
const MAX_PER_KEY: u64 = 100;
const BATCHED_ROUND_MESSAGES: u64 = 100_000;
const BATCHED_RATIO: Target = Target::AtLeast(30.0);

/// Each lease needs a commit, so the ceiling is the rate of majority inserts in sequence. They are about as large as
/// an entry with an ack and a lease, and so have no payload.
pub fn beside_bare_inserts(scale: Scale) -> Vec<Figure> {
    let rig = Rig::start(&[]);
    let (mongodb, traffic) = (BareMongoDb::connect(&rig), Traffic::of_one_key("key", scale.of(ROUND_LEASES)));
    let results @ [keylane, bare] = &turns::compare(
        scale,
        [
            draining(&rig, "serial", traffic.clone(), 1),
            Entrant::new(BareMongoDb::SYSTEM, rig.database_meter(), |turn| {
                let Traffic { earlier, count, .. } = turn.share_of(&traffic);
                let documents =
                    (earlier..earlier + count).map(|id| rawdoc! {"_id": id as i64, "v": format!("{id:064}")});
                mongodb.insert_in_sequence(documents.collect(), count)
            }),
        ],
    );
    let ratio = Figure::new("bare_inserts_ratio", keylane.rate() / bare.rate()).against(BARE_RATIO);
    results.iter().flat_map(Results::rate_figures).chain([ratio]).collect()
}

/// With `max_per_key`, the consumer acks only the last message of each lease.
pub fn in_batches(scale: Scale) -> Vec<Figure> {
    let rig = Rig::start(&[]);
    let traffic = |count| Traffic::of_one_key("key", scale.of(count));
    let results @ [single, batched] = &turns::compare(
        scale,
        [
            draining(&rig, "single", traffic(ROUND_LEASES), 1).variant("single"),
            draining(&rig, "batched", traffic(BATCHED_ROUND_MESSAGES), MAX_PER_KEY).variant("batched"),
        ],
    );
    let ratio = Figure::new("batched_ratio", batched.rate() / single.rate()).against(BATCHED_RATIO);
    results.iter().flat_map(Results::rate_figures).chain([ratio]).collect()
}

fn draining(rig: &Rig, name: &str, traffic: Traffic, max_per_key: u64) -> Entrant<'static> {
    let crew = Crew { max_messages: max_per_key, max_per_key, ..Crew::unbatched(1) };
    Entrant::draining(rig, rig.queue(name, json!({})), traffic, crew)
}
