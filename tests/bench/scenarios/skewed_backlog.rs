//! Draining a Zipf-skewed backlog that is wholly in the broker's cache, and the same one at 40 times the cache.
//!
//! About 1,300,000 messages, whose payloads are 40 times a cache of 8 MiB, are drawn over a third as many keys with an
//! exponent of 0.5. The hottest key then has about 1,000, and its round trips in sequence take far less time than the
//! bulk. With an exponent of 1 it would have 100,000, and the run would measure nothing else. Lanes take turns, so
//! later passes want a few messages from all over the journal.
//!
//! Each broker gets the backlog once, and each round drains it through a new subscription. What MongoDB sent during
//! the drains shows how cold each was. A baseline takes a turn with the small cache.

use std::{cell::Cell, path::Path};

use rand::{
    SeedableRng,
    distr::{Distribution, weighted::WeightedIndex},
    rngs::StdRng,
};
use serde_json::json;

use crate::{
    load::{self, Crew, Outcome, Traffic},
    measure::step,
    peers::BareMongoDb,
    report::{Figure, Target},
    rig::{self, Rig, Scale},
    turns::{self, Entrant, Results},
};

const TIMES_THE_CACHE: u64 = 40;
const MESSAGES: u64 = TIMES_THE_CACHE * COLD_CACHE_BYTES / Traffic::PAYLOAD_BYTES as u64;
const KEYS: u64 = MESSAGES / 3;
const EXPONENT: f64 = 0.5;
const COLD_CACHE_BYTES: u64 = 8 << 20;
const WARM_CACHE_BYTES: u64 = 1 << 30;
const COLD_RATIO: Target = Target::AtLeast(0.6);

pub fn run(scale: Scale, baseline: Option<&Path>) -> Vec<Figure> {
    let traffic = skewed(scale.of(MESSAGES), scale.of(KEYS));
    let [warm, cold] = [WARM_CACHE_BYTES, COLD_CACHE_BYTES].map(|bytes| Side::start(scale.of(bytes), None));
    let baseline = baseline.map(|program| Side::start(scale.of(COLD_CACHE_BYTES), Some(program)));
    let mut entrants = vec![warm.draining(&traffic).variant("warm"), cold.draining(&traffic).variant("cold")];
    entrants.extend(baseline.iter().map(|side| side.draining(&traffic).variant("cold_baseline")));
    let results = turns::compare_all(scale, entrants);
    let [from_cache, from_mongodb, baseline @ ..] = &results[..] else { unreachable!("two took turns") };

    let hottest = (0..traffic.count).filter(|number| traffic.key_index(*number) == 0).count();
    let per_cycle = |side: &Side| side.read_bytes.get() / (scale.rounds * traffic.count) as f64;
    let mut figures: Vec<_> = results.iter().flat_map(Results::rate_figures).collect();
    figures.extend([
        Figure::new("hottest_key_messages", hottest as f64),
        from_cache.figure("read_bytes_per_cycle", per_cycle(&warm)),
        from_mongodb.figure("read_bytes_per_cycle", per_cycle(&cold)),
        Figure::new("cold_ratio", from_mongodb.rate() / from_cache.rate()).against(COLD_RATIO),
    ]);
    figures.extend(baseline.iter().map(|it| it.ratio_of(from_mongodb)));
    figures
}

fn skewed(count: u64, keys: u64) -> Traffic {
    let ranks = WeightedIndex::new((1..=keys).map(|rank| (rank as f64).powf(-EXPONENT))).expect("positive weights");
    let indexes = ranks.sample_iter(StdRng::seed_from_u64(0)).take(count as usize).map(|index| index as u32);
    Traffic { keys, key_indexes: Some(indexes.collect()), publishers: 1, ..Traffic::new("key", count) }
}

struct Side {
    rig: Rig,
    read_bytes: Cell<f64>,
}

impl Side {
    fn start(cache_bytes: u64, program: Option<&Path>) -> Self {
        let settings = [("KEYLANE_CACHE_SIZE", &*cache_bytes.to_string())];
        let rig = program.map_or_else(|| Rig::start(&settings), |program| Rig::of_program_with(program, &settings));
        Self { rig, read_bytes: Cell::new(0.0) }
    }

    fn draining<'a>(&'a self, traffic: &'a Traffic) -> Entrant<'a> {
        let Self { rig, read_bytes } = self;
        let (stream, mongodb) = (rig.project.stream("skewed", json!({})), BareMongoDb::connect(rig));
        Entrant::keylane(rig, move |turn| {
            if turn.round == 0 {
                step(&format!("publish {}", traffic.count), || load::fill(&rig.endpoint, &stream, traffic));
                return Outcome::new(0, Default::default());
            }
            let subscription = rig::subscribe(&stream, &format!("round-{}", turn.round), "earliest");
            turn.begin();
            let sent_bytes = || mongodb.counter(&["network", "bytesOut"]);
            let before = sent_bytes();
            let outcome = load::drain(&rig.endpoint, &subscription, traffic, Crew::BATCHED);
            read_bytes.set(read_bytes.get() + sent_bytes() - before);
            outcome
        })
    }
}
