//! Dead letters and scheduled messages read the same, whichever of their rows are in bundles.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use futures::FutureExt;
use keylane_lanes::journal::{Content, Logged, Origin, Traits, encode, text_hash};
use keylane_model::{Key, Position, StreamId, SubscriptionId, Time};
use keylane_store::{Direction, KeyRange, Memory, Store, System, Table};
use proptest::prelude::*;

use super::*;

const STREAM: StreamId = StreamId(7);
const KEYS: [&str; 3] = ["a", "b", "c"];
const SIGNATURES: [&str; 2] = ["declined", "timed out"];

/// Writes or removes the messages at these positions. What a message holds follows from its position and `shape`.
#[derive(Clone, Debug)]
struct Edit {
    positions: Vec<u64>,
    shape: Option<u64>,
}

fn edit() -> impl Strategy<Value = Edit> {
    (1..300u64, prop_oneof![1..4usize, 1..200usize], 1..4usize, prop::option::weighted(0.6, 1..40u64)).prop_map(
        |(first, count, step, shape)| Edit { positions: (first..).step_by(step).take(count).collect(), shape },
    )
}

fn message(position: u64, shape: u64) -> (Letter, Waiting) {
    let (at, key): (_, Key) = (Time::from_millis(position / shape % 3), KEYS[position as usize % 3].parse().unwrap());
    let payload = vec![b'1'; if position.is_multiple_of(shape + 20) { 3000 } else { shape as usize }];
    let (content, place) =
        (Content::new(payload.into(), Default::default(), Traits::default()), Position::from_bits(position));
    let origin = Origin { position: Position::from_bits(position + 1000), due: Some(at) };
    let letter = Letter {
        logged: Logged { position: place, origin, offset: position, at },
        key: key.clone(),
        signature: SIGNATURES[(position / shape % 2) as usize].parse().unwrap(),
        attempts: 1,
        died: place,
        dead_at: at,
        content: content.clone(),
    };
    (letter, Waiting { origin, key, published_at: at, content, timer: None })
}

struct Tables {
    store: Memory,
    bundles_after: OnceLock<u64>,
    hidden: parking_lot::RwLock<Arc<keylane_lanes::journal::Hidden>>,
    model: BTreeMap<u64, (Letter, Waiting)>,
}

impl Tables {
    fn new() -> Self {
        let (bundles_after, hidden, model) = Default::default();
        Self { store: Memory::new(Arc::new(System)), bundles_after, hidden, model }
    }

    fn views(&self) -> (Letters<'_>, Schedule<'_>) {
        let letters = Letters::new(&self.store, &self.bundles_after, &self.hidden, (STREAM, SubscriptionId(1)));
        (letters, Schedule::new(&self.store, &self.bundles_after, STREAM))
    }

    /// A message that is written again unchanged is not removed first, as after a takeover.
    async fn write(&mut self, changes: &[Edit]) {
        let mut edits = Edits::new(Bundling::USUAL, self.bundles_after.get().is_some());
        for (position, shape) in changes.iter().flat_map(|it| it.positions.iter().map(|at| (*at, it.shape))) {
            let new = shape.map(|shape| message(position, shape));
            let old = self.model.remove(&position);
            self.model.extend(new.clone().map(|new| (position, new)));
            let (letters, schedule) = self.views();
            let is_same = |old: &(Letter, Waiting)| new.as_ref().is_some_and(|new| encode(new) == encode(old));
            edits.may_repeat = old.as_ref().is_some_and(is_same);
            if let Some((letter, waiting)) = old.filter(|old| !is_same(old)) {
                letters.remove(&letter.reference(), &mut edits);
                schedule.remove(waiting.origin, &waiting.key, &mut edits);
            }
            if let Some((letter, waiting)) = new {
                letters.put(&letter, &mut edits);
                schedule.put(&waiting, &mut edits);
            }
            edits.has_room(&self.store).await.unwrap();
        }
        assert!(self.store.transact(edits.finish(&self.store).await.unwrap()).await.unwrap());
    }

    async fn check_letters(&self, page: usize) {
        let (letters, all) = (self.views().0, Vec::from_iter(self.model.values().map(|(letter, _)| letter)));
        for key in KEYS.map(Some).into_iter().chain([None]) {
            let (mut search, mut found) = (Search::under(letters, key.map(text_hash)), Vec::new());
            while let Some(more) = search.read().await.unwrap() {
                found.extend(more);
            }
            let wanted = Vec::from_iter(all.iter().filter(|it| key.is_none_or(|key| it.key.as_str() == key)));
            assert_eq!(encode(&found), encode(&wanted), "under {key:?}");
        }
        for signature in SIGNATURES.map(text_hash) {
            let mut group = Vec::from_iter(all.iter().map(|it| it.reference()).filter(|it| it.signature == signature));
            group.sort_by_key(|it| (it.dead_at, it.position));
            assert_eq!(letters.newest(signature).await.unwrap(), group.last().copied());
            assert_eq!(letters.oldest(signature, page).await.unwrap(), group[..page.min(group.len())]);
        }
        let origins = Vec::from_iter((0..1000).map(|position| message(position, 1).1.origin));
        let places = letters.places_of(&origins).await.unwrap();
        assert!(places.iter().map(|place| place.bits()).eq(self.model.keys().copied()));

        let Sizes { bundled, sample } = letters.sizes(usize::MAX).await.unwrap();
        let bytes = all.iter().map(|it| encode(it).len() as u64).sum();
        assert_eq!((bundled.0 as usize + sample.len(), bundled.1 + sample.iter().sum::<u64>()), (all.len(), bytes));
    }

    async fn check_schedule(&self, page: usize) {
        let (schedule, mut all) = (self.views().1, Vec::from_iter(self.model.values().map(|(_, waiting)| waiting)));
        all.sort_by_key(|it| it.turn());
        let until = Time::from_millis(1);
        for key in KEYS.map(Some).into_iter().chain([None]) {
            let mut found: Vec<Waiting> = Vec::new();
            loop {
                let from = found.last().map(Waiting::next_turn).unwrap_or_default();
                let more = match key {
                    Some(key) => schedule.soonest_under(text_hash(key), from, page).await.unwrap(),
                    None => schedule.soonest(from, until, page).await.unwrap(),
                };
                assert!(more.len() <= page);
                if more.is_empty() {
                    break;
                }
                found.extend(more);
            }
            let is_wanted = |it: &&&Waiting| key.map_or(it.turn().0 <= until, |key| it.key.as_str() == key);
            assert_eq!(encode(&found), encode(&Vec::from_iter(all.iter().filter(is_wanted))), "under {key:?}");
        }
        let alone: u64 = schedule.weights(None, usize::MAX).await.unwrap().iter().map(|it| it.bytes).sum();
        let bundled = schedule.bundled_weights(None).await.unwrap();
        assert!(schedule.bundled_weights(bundled.last().map(|it| it.row)).await.unwrap().is_empty());
        let weighed = alone + bundled.iter().map(|it| it.bytes).sum::<u64>();
        let bytes: u64 = all.iter().map(|it| u64::from(it.pending().bytes)).sum();
        assert!(weighed.abs_diff(bytes) <= all.len() as u64, "{weighed} for {bytes}");
    }

    async fn documents(&self) -> [usize; 2] {
        let all = |table| self.store.scan(table, KeyRange::prefix(&[STREAM.0]), Direction::Forward, usize::MAX);
        [all(Table::DeadLetters).await.unwrap().len(), all(Table::Scheduled).await.unwrap().len()]
    }
}

fn run(test: impl Future<Output = ()>) {
    test.now_or_never().expect("the store in memory never waits");
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn every_order_has_what_was_written_and_nothing_stays_behind(
        transactions in prop::collection::vec(prop::collection::vec(edit(), 1..4), 1..6),
        unbundled in 0..3usize,
        page in prop_oneof![5..10usize, 60..300usize],
    ) {
        run(async {
            let mut tables = Tables::new();
            for (number, changes) in transactions.iter().enumerate() {
                if number == unbundled {
                    tables.bundles_after.set(1).unwrap();
                }
                tables.write(changes).await;
                tables.check_letters(page).await;
                tables.check_schedule(page).await;
            }
            tables.write(&[Edit { positions: (0..1000).collect(), shape: None }]).await;
            assert_eq!(tables.documents().await, [0, 0]);
        });
    }
}

#[test]
fn neighbours_share_a_document_in_each_order_and_a_few_do_not() {
    run(async {
        let mut tables = Tables::new();
        tables.bundles_after.set(1).unwrap();
        // With this shape, they have one time and one signature.
        let put = |positions: std::ops::Range<u64>| [Edit { positions: positions.collect(), shape: Some(1000) }];
        tables.write(&put(64..88)).await;
        assert_eq!(tables.documents().await, [5, 2]);
        tables.write(&put(128..135)).await;
        assert_eq!(tables.documents().await, [5 + 4 * 7, 2 + 2 * 7]);
    });
}
