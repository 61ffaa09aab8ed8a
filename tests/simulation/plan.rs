//! What a seed picks before its run starts.

use std::time::Duration;

use keylane_tests::history::Conditions;

use crate::{
    dice::Dice,
    faults::{Fault, TRUSTED_SKEW_MILLIS},
    flow_control::Features,
    operator::Tools,
    workload::Habits,
};

const TIME_TO_DRAIN: Duration = Duration::from_secs(300);
/// No run lasts so long, so only an unblock ends it.
const LONG_BACKOFF_MILLIS: u64 = 3_000_000;
/// Of `max_attempts`, where it is a number.
pub const ATTEMPTS: u32 = 2;

#[derive(Clone, Debug)]
pub struct Plan {
    pub brokers: usize,
    pub workers: usize,
    pub faults: Vec<Fault>,
    /// For how long faults start. In a short run, how late an append can land.
    pub millis: u64,
    /// Set for memory pressure.
    pub lane_bytes: Option<usize>,
    pub subscriptions: Vec<Seat>,
    pub habits: Habits,
    pub tools: Tools,
    pub doomed: Option<Doomed>,
    pub conditions: Conditions,
}

#[derive(Clone, Copy, Debug)]
pub struct Seat {
    pub name: &'static str,
    pub lease_millis: u64,
    /// Whether it belongs to another project than the stream.
    pub is_reader: bool,
}

/// What is deleted under load and made again, beside the subscriptions of the plan.
#[derive(Clone, Copy, Debug)]
pub enum Doomed {
    Subscription(Seat),
    Stream(Seat),
}

impl Plan {
    /// Each run has only some kinds of fault and habit, since a few at full strength reach further than all at once.
    pub fn roll(dice: &Dice) -> Self {
        let mut faults: Vec<_> = Fault::ALL.into_iter().filter(|_| dice.percent(40)).collect();
        faults.push(*dice.pick(&[Fault::Crash, Fault::Freeze, Fault::Flaky]));
        let lane_bytes = dice.percent(20).then(|| *dice.pick(&[6, 8, 12, 12, 24, 64]) << 10);
        let seat = |name| Seat {
            name,
            lease_millis: *dice.pick(&[300, 1000, 4000]),
            is_reader: dice.percent(if lane_bytes.is_some() { 70 } else { 10 }),
        };
        let doomed = dice
            .percent(16)
            .then(|| *dice.pick(&[Doomed::Subscription(seat("spare")), Doomed::Stream(seat("review"))]));
        let count = if doomed.is_some() { 1 } else { dice.roll(1..=2) as usize };
        let subscriptions: Vec<_> = ["billing", "audit"].into_iter().take(count).map(seat).collect();
        let seats = || subscriptions.iter().copied().chain(doomed.map(Doomed::seat));
        let limited_attempts = dice.percent(25);
        let extending = *dice.pick(&[0, 0, 0, 40]);
        let max_lease_millis = (extending > 0 && dice.percent(50)).then(|| *dice.pick(&[250, 1200, 4500]));
        let conditions = Conditions {
            skew_millis: if faults.contains(&Fault::SmallSkew) { TRUSTED_SKEW_MILLIS } else { 0 },
            retention_millis: dice.percent(50).then(|| dice.roll(1000..=5000)),
            limited_attempts,
            shortest_lease_millis: seats()
                .map(|seat| seat.lease_millis)
                .chain(max_lease_millis)
                .min()
                .unwrap_or_default(),
            holds_after: (!limited_attempts && doomed.is_none() && dice.percent(12)).then_some(ATTEMPTS),
            shortest_backoff_millis: if doomed.is_none() && dice.percent(6) { LONG_BACKOFF_MILLIS } else { 0 },
            max_lease_millis,
            may_fall_behind: lane_bytes.is_some() && seats().any(|seat| seat.is_reader),
        };
        let (scheduled, tools) = (*dice.pick(&[0, 0, 25]), Tools::roll(dice, conditions, extending > 0));
        let habits = Habits {
            keys: *dice.pick(if lane_bytes.is_some() { &[3, 24, 40, 40] } else { &[1, 3, 8] }),
            idempotent: *dice.pick(&[0, 40, 100]),
            scheduled,
            cancels: scheduled > 0 && dice.percent(50),
            large: if dice.percent(3) { 4 } else { 0 },
            failing: if tools.needs_failures() { 30 } else { *dice.pick(&[0, 10, 30]) },
            extending,
            features: Features::roll(dice),
        };
        let millis = dice.roll(4000..=16_000);
        let brokers = dice.roll(1..=3) as usize;
        Self { brokers, workers: 2, faults, millis, lane_bytes, subscriptions, habits, tools, doomed, conditions }
    }

    /// A few runs last long enough for the journal to be trimmed under an append that is on its way.
    pub fn short(dice: &Dice) -> Self {
        let (trims, lease_millis) = (dice.percent(3), 1000);
        Self {
            brokers: 1,
            workers: trims.into(),
            faults: Vec::new(),
            millis: if trims { 8000 } else { *dice.pick(&[5, 30, 300]) },
            lane_bytes: None,
            subscriptions: vec![Seat { name: "billing", lease_millis, is_reader: false }],
            habits: Habits {
                keys: *dice.pick(&[2, 8, 8]),
                idempotent: *dice.pick(&[0, 60]),
                scheduled: *dice.pick(&[0, 0, 0, 0, 0, 10]),
                cancels: false,
                large: 0,
                failing: *dice.pick(&[0, 0, 10]),
                extending: 0,
                features: Features::default(),
            },
            tools: Tools::default(),
            doomed: None,
            conditions: Conditions {
                retention_millis: trims.then_some(1000),
                shortest_lease_millis: lease_millis,
                ..Conditions::default()
            },
        }
    }

    pub fn time_to_drain(&self) -> Duration {
        TIME_TO_DRAIN * if self.habits.features.slows_draining() || self.tools.unblocks { 3 } else { 1 }
    }
}

impl Doomed {
    fn seat(self) -> Seat {
        let (Self::Subscription(seat) | Self::Stream(seat)) = self;
        seat
    }
}
