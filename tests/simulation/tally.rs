//! How often runs reached each state, so that a rule cannot pass for never being put to the test.

use std::{collections::BTreeMap, fmt};

use parking_lot::Mutex;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    Fault,
    Delivery,
    Overloaded,
    Cancelled,
    AlreadyFired,
    Paused,
    Skipped,
    SkipRefused,
    Unblocked,
    Discarded,
    Extended,
    Capped,
    Interrupted,
    TracedRetry,
    SubscriptionDeleted,
    StreamDeleted,
    BehindUnderLoad,
    BehindBeforeJob,
    Replayed,
    JobWaited,
    Stepped,
    StepRode,
    StepRepeated,
    StepLost,
    StepRefused,
    BatchStepped,
    StateFiled,
    StateRebuilt,
    StatePurged,
    Forwarded,
    ForwardingWaited,
    TargetDeleted,
    TimerFired,
    TimerTicked,
    TimerEnded,
    Erased,
    Repaired,
    Superseded,
    Lapsed,
    DiedOfAge,
    LettersBundled,
    ScheduleBundled,
}

impl Event {
    const ALL: [Self; 42] = [
        Self::Fault,
        Self::Delivery,
        Self::Overloaded,
        Self::Cancelled,
        Self::AlreadyFired,
        Self::Paused,
        Self::Skipped,
        Self::SkipRefused,
        Self::Unblocked,
        Self::Discarded,
        Self::Extended,
        Self::Capped,
        Self::Interrupted,
        Self::TracedRetry,
        Self::SubscriptionDeleted,
        Self::StreamDeleted,
        Self::BehindUnderLoad,
        Self::BehindBeforeJob,
        Self::Replayed,
        Self::JobWaited,
        Self::Stepped,
        Self::StepRode,
        Self::StepRepeated,
        Self::StepLost,
        Self::StepRefused,
        Self::BatchStepped,
        Self::StateFiled,
        Self::StateRebuilt,
        Self::StatePurged,
        Self::Forwarded,
        Self::ForwardingWaited,
        Self::TargetDeleted,
        Self::TimerFired,
        Self::TimerTicked,
        Self::TimerEnded,
        Self::Erased,
        Self::Repaired,
        Self::Superseded,
        Self::Lapsed,
        Self::DiedOfAge,
        Self::LettersBundled,
        Self::ScheduleBundled,
    ];
}

#[derive(Default)]
pub struct Tally(Mutex<BTreeMap<Event, u64>>);

impl Tally {
    pub fn add(&self, event: Event, times: u64) {
        *self.0.lock().entry(event).or_default() += times;
    }

    pub fn count_if(&self, happened: bool, event: Event) {
        self.add(event, happened.into());
    }

    pub fn counts(&self) -> BTreeMap<Event, u64> {
        self.0.lock().clone()
    }

    pub fn never_reached(&self) -> Vec<Event> {
        let counts = self.counts();
        Event::ALL.into_iter().filter(|event| counts.get(event).is_none_or(|times| *times == 0)).collect()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let each: Vec<_> = self.counts().iter().map(|(event, times)| format!("{event:?} {times}")).collect();
        f.write_str(&each.join(", "))
    }
}
