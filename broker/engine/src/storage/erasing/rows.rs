//! The dead letters and the scheduled messages that a batch of erasures hides, some at a time.

use keylane_lanes::{STEP, journal::Hidden};
use keylane_model::Time;

use crate::{
    base::Answer,
    storage::derived::{Letter, Letters, Schedule, Search, Turn, Waiting},
};

/// Each takes a pass over the pointers in bundles, so for more it is quicker to read everything once.
const MOST_PASSES: usize = 8;

fn hashes(batch: &Hidden, has_bundles: bool) -> Vec<Option<u64>> {
    Some(super::hashes(batch)).filter(|hashes| !has_bundles || hashes.len() <= MOST_PASSES).unwrap_or(vec![None])
}

pub(crate) struct HiddenLetters<'a> {
    batch: &'a Hidden,
    searches: Vec<Search<'a>>,
}

impl<'a> HiddenLetters<'a> {
    pub fn new(letters: Letters<'a>, batch: &'a Hidden) -> Self {
        let hashes = hashes(batch, letters.has_bundles());
        Self { batch, searches: hashes.into_iter().map(|hash| Search::under(letters, hash)).collect() }
    }

    pub async fn next(&mut self) -> Answer<Option<Vec<Letter>>> {
        while let Some(search) = self.searches.last_mut() {
            let Some(mut letters) = search.read().await? else {
                self.searches.pop();
                continue;
            };
            letters.retain(|letter| self.batch.hides(&letter.key, letter.logged.position));
            if !letters.is_empty() {
                return Ok(Some(letters));
            }
        }
        Ok(None)
    }
}

pub(crate) struct HiddenSchedule<'a> {
    batch: &'a Hidden,
    schedule: Schedule<'a>,
    searches: Vec<(Option<u64>, Turn)>,
}

impl<'a> HiddenSchedule<'a> {
    pub fn new(schedule: Schedule<'a>, batch: &'a Hidden) -> Self {
        let hashes = hashes(batch, schedule.has_bundles());
        Self { batch, schedule, searches: hashes.into_iter().map(|hash| (hash, Turn::default())).collect() }
    }

    pub async fn next(&mut self) -> Answer<Option<Vec<Waiting>>> {
        while let Some((hash, from)) = self.searches.pop() {
            let mut found = match hash {
                Some(hash) => self.schedule.soonest_under(hash, from, STEP).await?,
                None => self.schedule.soonest(from, Time::MAX, STEP).await?,
            };
            self.searches.extend(found.last().map(|last| (hash, last.next_turn())));
            found.retain(|waiting| self.batch.hides(&waiting.key, waiting.origin.position));
            if !found.is_empty() {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }
}
