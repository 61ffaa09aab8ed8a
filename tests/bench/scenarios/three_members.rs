//! The cycles of `throughput` on a replica set of three members, all on this machine.
//!
//! After each of Keylane's rounds, the journal entries that it wrote are inserted into another collection, one at a
//! time as Keylane does. That is the rate if the broker and its clients cost nothing.

use serde_json::json;

use super::throughput::ROUND_MESSAGES;
use crate::{
    load::{Crew, Traffic},
    peers::BareMongoDb,
    report::Figure,
    rig::{Rig, Scale},
    turns::{self, Entrant},
};

pub fn run(scale: Scale) -> Vec<Figure> {
    let rig = Rig::with_members(3);
    let (traffic, mongodb) = (Traffic::new("key", scale.of(ROUND_MESSAGES)), BareMongoDb::connect(&rig));
    let mut last_id = None;
    let results = turns::compare_in_order(
        scale,
        vec![
            Entrant::cycling(&rig, rig.queue("replicated", json!({})), traffic.clone(), Crew::BATCHED),
            Entrant::new(BareMongoDb::SYSTEM, rig.database_meter(), |turn| {
                let (entries, cycles) = (mongodb.journal_after(last_id.take()), turn.share_of(&traffic).count);
                let bytes: usize = entries.iter().map(|entry| entry.as_bytes().len()).sum();
                assert!(
                    bytes > cycles as usize * traffic.payload_bytes,
                    "the entries are too small to hold the payloads"
                );
                let id = entries[entries.len() - 1].get("_id").ok().flatten();
                last_id = Some(id.and_then(|id| id.try_into().ok()).expect("an _id"));
                turn.begin();
                mongodb.insert_in_sequence(entries, cycles)
            }),
        ],
    );
    let [keylane, bare] = &results[..] else { unreachable!("two took turns") };
    let ratio = Figure::new("bare_journal_ratio", keylane.rate() / bare.rate());
    keylane.rate_figures().into_iter().chain(bare.rate_figures()).chain([ratio]).collect()
}
