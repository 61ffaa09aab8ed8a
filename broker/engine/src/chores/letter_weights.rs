//! How many bytes a stream's dead letters have. The stored state has only their number, so a sample is weighed.

use foldhash::HashMap;
use keylane_model::SubscriptionId;

use crate::{owner::Owner, storage::derived::Sizes};

const SAMPLE: usize = 250;

/// For each subscription: how many letters it had when it was weighed, and their bytes.
#[derive(Default)]
pub(super) struct LetterWeights(HashMap<SubscriptionId, (u64, u64)>);

impl LetterWeights {
    /// Takes each subscription's count. Answers with the bytes of all, and whether some rows have yet to be written.
    pub async fn weigh(&mut self, owner: &Owner, counts: Vec<(SubscriptionId, u64)>) -> (u64, bool) {
        let (known, mut total, mut is_early) = (std::mem::take(&mut self.0), 0, false);
        for (id, count) in counts.into_iter().filter(|(_, count)| *count > 0) {
            let mut weight = known.get(&id).copied().unwrap_or_default();
            // Rows that cannot be read keep their last weight, and must not hold up the report.
            if weight.0 != count
                && let Ok(Sizes { bundled, sample }) = owner.data().letters(id).sizes(SAMPLE).await
            {
                let (sampled, others) = (sample.len() as u64, count.saturating_sub(bundled.0));
                let is_whole = bundled.0 <= count && sampled >= others.min(SAMPLE as u64);
                let bytes = bundled.1 + (sample.iter().sum::<u64>() / sampled.max(1)).saturating_mul(others);
                weight = (if is_whole { count } else { 0 }, bytes);
                is_early |= !is_whole;
            }
            self.0.insert(id, weight);
            total += weight.1;
        }
        (total, is_early)
    }
}
