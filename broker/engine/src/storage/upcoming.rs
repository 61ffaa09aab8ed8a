//! Reading scheduled messages without waiting for their rows, which a flood of timers can leave seconds behind.

use std::collections::{BTreeMap, BTreeSet};

use keylane_lanes::STEP;
use keylane_model::{Seq, Time, limits};

use super::{
    StreamData,
    derived::{Turn, Unwritten, Waiting},
};
use crate::base::Answer;

pub(crate) struct Upcoming {
    /// A named timer among them may have been replaced or cancelled, but only after `read_through`.
    pub messages: Vec<Waiting>,
    pub read_through: Seq,
}

impl StreamData {
    /// The soonest messages from `from` on that are due by `until`, as of the entries that were durable before this
    /// call: at most `limit`, and none only if there are none.
    pub async fn upcoming(&self, mut from: Turn, until: Time, limit: usize) -> Answer<Upcoming> {
        // First, so that it has every change that the rows undergo while they are read.
        let Unwritten { through, mut scheduled, unscheduled } = self.derived.unwritten(from, until);
        let gone = BTreeSet::from_iter(unscheduled);
        let rows = loop {
            let mut rows = self.schedule().soonest(from, until, (limit + gone.len()).min(STEP)).await?;
            let Some(last) = rows.last() else { break rows };
            from = last.next_turn();
            rows.retain(|row| !gone.contains(&row.turn()));
            if !rows.is_empty() {
                break rows;
            }
        };
        // Past the last row that was read, there may be others.
        scheduled.retain(|turn| !gone.contains(turn) && (rows.is_empty() || *turn < from));
        scheduled.sort_unstable();
        let without_rows = scheduled.into_iter().take(limit).map(|turn| (turn, None));
        let all: BTreeMap<_, _> = without_rows.chain(rows.into_iter().map(|row| (row.turn(), Some(row)))).collect();

        let (mut messages, mut bytes) = (Vec::new(), 0);
        for ((_, position), row) in all.into_iter().take(limit) {
            let message = if let Some(row) = row { row } else { self.waiting(position).await? };
            bytes += message.content.bytes();
            messages.push(message);
            if bytes >= limits::REPLY_BYTES {
                break;
            }
        }
        Ok(Upcoming { messages, read_through: through })
    }
}
