//! Counting the bytes of the messages that earlier owners scheduled, once after a takeover.

use keylane_lanes::{STEP, Stream};
use keylane_model::{Position, Time};

use super::chore::{AT_ONCE, Chore};
use crate::{base::Answer, owner::Owner};

const PAGE_ROWS: usize = 10 * STEP;

pub(crate) struct Weighing;

impl Chore for Weighing {
    const NAME: &str = "weighing";

    async fn step(&mut self, owner: &Owner) -> Answer<Option<Time>> {
        let _alone = owner.data().unscheduling.lock().await;
        // This also waits out a firing or a cancel that is being committed.
        if owner.peek(Stream::scheduled).await? == 0 {
            return Ok(None);
        }
        owner.caught_up().await?;
        let (schedule, tally) = (owner.data().schedule(), &owner.holdings().scheduled);
        let mut weighed = 0;
        while weighed < PAGE_ROWS {
            let weights = schedule.weights(tally.reached(), PAGE_ROWS).await?;
            if weights.is_empty() {
                tally.finish(schedule.bundled_bytes(Position::start_of(owner.epoch())).await?);
                break;
            }
            weighed += weights.len();
            tally.weigh(weights);
        }
        owner.alarms().report.notify_one();
        Ok(AT_ONCE.filter(|_| weighed >= PAGE_ROWS))
    }
}
