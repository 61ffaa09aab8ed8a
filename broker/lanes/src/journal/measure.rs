//! What an entry needs to know of its facts: their offsets, their format and their size.

use bytes::Bytes;
use keylane_model::{Key, Offset};

use super::{Body, Event, Fact, FollowUp, Format, Kind, Record};

impl Fact {
    /// The offset of the message that it put in the log, even if that has been erased.
    pub fn log_offset(&self) -> Option<Offset> {
        match self {
            Self::Message(record) => record.log_offset(),
            Self::Gone { offset } => *offset,
            _ => None,
        }
    }

    pub(super) fn format(&self) -> Format {
        match self {
            Self::Subscribed { config, .. } | Self::In(_, Event::Reconfigured(config))
                if config.0.judges_staleness() =>
            {
                Format::Steps
            }
            Self::Subscribed { config, .. } | Self::In(_, Event::Reconfigured(config)) if config.0.controls_flow() => {
                Format::Flow
            }
            Self::Filtered(_)
            | Self::In(
                _,
                Event::LeasedBatches { .. } | Event::AckedBatches(_) | Event::Narrowed(_) | Event::Unmatched { .. },
            ) => Format::Flow,
            Self::In(
                _,
                Event::Interrupted(_)
                | Event::Abandoned { .. }
                | Event::FellBehind
                | Event::CaughtUp { .. }
                | Event::Stepped { .. }
                | Event::StateFiled(_)
                | Event::Rebuilds(_)
                | Event::StateCleared(_)
                | Event::StateSwept(_)
                | Event::PauseEnds { .. }
                | Event::Waits { .. }
                | Event::Perishable(_)
                | Event::LetGo { .. }
                | Event::PassedOver(_)
                | Event::Replaced { .. }
                | Event::Redacted(_)
                | Event::Itemized(_)
                | Event::HeldUntil(_)
                | Event::AckedAlone(_),
            )
            | Self::Message(Record { kind: Kind::Armed { .. }, .. } | Record { notes: Some(_), .. })
            | Self::Disarmed { .. }
            | Self::Rang(_)
            | Self::Posted(_)
            | Self::Forwarded(_)
            | Self::Dropped(_)
            | Self::Arrived(..)
            | Self::Caused(_)
            | Self::Checkpointed { .. }
            | Self::Erased(_)
            | Self::Erasing(_)
            | Self::Gone { .. }
            | Self::Bundling => Format::Steps,
            _ => Format::First,
        }
    }

    /// Roughly its encoded size.
    pub fn weight(&self) -> usize {
        const FIXED: usize = 24;
        let key = |key: &Key| key.as_str().len();
        FIXED
            + match self {
                Self::Message(Record { body: Body::Inline(content), key: name, .. }) => key(name) + content.weight(),
                Self::Message(record) => key(&record.key),
                Self::Answered { reply, .. } => reply.len() * FIXED,
                Self::In(_, Event::Leased { heads, .. } | Event::Expired { heads } | Event::Swept { heads, .. }) => {
                    heads.len() * 8
                }
                Self::Filtered(left_out) => left_out.weight(),
                Self::Disarmed { key: name, timers } => key(name) + timers.len() * 2 * FIXED,
                Self::Checkpointed { name, json } => name.as_str().len() + json.as_deref().map_or(0, str::len),
                Self::In(_, Event::Waits { until: Some((_, plea)), .. }) => {
                    2 * key(&plea.key) + plea.error.as_deref().map_or(0, str::len)
                }
                Self::Rang(timers) => timers.len() * FIXED,
                Self::Posted(posted) => FIXED + posted.messages.iter().map(FollowUp::weight).sum::<usize>(),
                Self::Forwarded(it) => it.parents.len() * 8 + it.arrival.reply.len() * FIXED,
                Self::Arrived(_, arrival) => arrival.reply.len() * FIXED,
                Self::Caused(caused) => (1 + caused.links.len()) * FIXED,
                Self::In(_, Event::Stepped { state, .. }) => state.iter().flatten().map(Bytes::len).sum(),
                Self::In(_, Event::LeasedBatches { lanes, .. }) => lanes.len() * 8,
                Self::In(_, Event::AckedBatches(batches)) => {
                    batches.iter().map(|batch| 2 * FIXED + batch.followers.len() * 8).sum()
                }
                Self::In(_, Event::Unmatched { messages }) => messages.iter().map(|(name, _)| key(name) + 8).sum(),
                Self::In(_, Event::Perishable(messages)) => messages.iter().map(|(name, ..)| key(name) + 16).sum(),
                Self::In(_, Event::LetGo { lanes, .. }) => lanes.iter().map(|(_, gone)| 8 + gone.len() * 8).sum(),
                Self::In(_, Event::Redacted(record)) => 4 * FIXED + record.operation.request.len(),
                Self::Erased(erased) => 8 * FIXED + erased.key.as_ref().map_or(0, key),
                Self::Erasing(steps) => steps.iter().map(|(_, progress)| progress.weight()).sum(),
                Self::In(_, Event::HeldUntil(holds)) => holds.len() * 16,
                Self::In(_, Event::AckedAlone(endings)) => endings.len() * 2 * FIXED,
                Self::In(_, Event::Extended { fences, .. }) => fences.len() * 8,
                Self::In(_, Event::Ended { leases, error, .. }) => {
                    leases.len() * 2 * FIXED + error.as_ref().map_or(0, |error| error.len())
                }
                Self::In(_, Event::Unblocked { lanes, .. }) => lanes.iter().map(|(name, _)| key(name) + 8).sum(),
                Self::In(_, Event::Refilled { items, .. } | Event::CaughtUp { items, .. }) => {
                    items.iter().map(|(name, _)| key(name) + 8).sum()
                }
                Self::In(_, Event::LettersRemoved { letters, .. }) => letters.len() * 2 * FIXED,
                Self::In(_, Event::Recorded { operation, .. } | Event::Queued { operation: Some(operation), .. }) => {
                    2 * operation.request.len()
                }
                _ => FIXED,
            }
    }
}
