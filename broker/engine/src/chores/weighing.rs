//! Counting the bytes of the messages that earlier owners scheduled, once after a takeover.

use keylane_lanes::{STEP, Stream};
use keylane_model::Time;
use keylane_store::RowKey;

use super::chore::{AT_ONCE, Chore};
use crate::{base::Answer, owner::Owner, storage::derived::Weight};

const PAGE_ROWS: usize = 10 * STEP;

pub(crate) enum Weighing {
    RowsAlone,
    Bundles { after: Option<RowKey> },
}

impl Chore for Weighing {
    const NAME: &str = "weighing";

    async fn step(&mut self, owner: &Owner) -> Answer<Option<Time>> {
        // For the rows of earlier owners. Nothing can fire while the lock is held, so this comes first.
        owner.caught_up().await?;
        let _alone = owner.data().unscheduling.lock().await;
        // This also waits out a firing or a cancel that is being committed.
        if owner.peek(Stream::scheduled).await? == 0 {
            return Ok(None);
        }
        let (schedule, tally) = (owner.data().schedule(), &owner.holdings().scheduled);
        let leaving = owner.data().derived.leaving();
        let staying = |mut weights: Vec<Weight>| {
            weights.iter_mut().filter(|it| leaving.contains(&it.position)).for_each(|it| it.bytes = 0);
            weights
        };
        if let Self::RowsAlone = self {
            tally.weigh(staying(schedule.weights(tally.reached(), PAGE_ROWS).await?));
            if schedule.weights(tally.reached(), 1).await?.is_empty() {
                *self = Self::Bundles { after: None };
            }
        }
        if let Self::Bundles { after } = self {
            let weights = schedule.bundled_weights(*after).await?;
            let Some(last) = weights.last() else {
                owner.alarms().report.notify_one();
                return Ok(None);
            };
            *after = Some(last.row);
            tally.weigh_bundled(staying(weights));
        }
        Ok(AT_ONCE)
    }
}
