//! The engine's Prometheus series. None has a label per key.

use std::{collections::BTreeSet, sync::LazyLock, time::Duration};

use keylane_lanes::{
    Entry, Stream,
    journal::{Event, Fact},
};
use keylane_model::{
    Name,
    wire::{Outcome, StatsDetails, StepStatus},
};
use prometheus::{
    Histogram, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, exponential_buckets, register_histogram,
    register_int_counter, register_int_counter_vec, register_int_gauge, register_int_gauge_vec,
};

type Reading = fn(&StatsDetails) -> u64;

const SUBSCRIPTION: [&str; 2] = ["project", "subscription"];
const READINGS: [(&str, &str, Reading); 17] = [
    ("backlog", "Unsettled messages.", |stats| stats.backlog),
    ("in_flight", "Live leases.", |stats| stats.in_flight),
    ("dead_letters", "Messages in the DLQ.", |stats| stats.dead_letters),
    ("expired", "Messages that retention dropped while they were unsettled.", |stats| stats.expired),
    ("lapsed", "Messages that were dropped because their ttl had passed.", |stats| stats.lapsed),
    ("superseded", "Messages that a newer one of their key replaced.", |stats| stats.superseded),
    ("paused", "1 while the whole subscription is paused.", |stats| stats.paused.into()),
    ("runnable_lanes", "How many handlers could work now.", |stats| stats.runnable_lanes),
    ("retrying_lanes", "Lanes that wait out a backoff.", |stats| stats.lanes.retrying),
    ("held_lanes", "Lanes that wait for an unblock or a skip.", |stats| stats.lanes.held),
    ("throttled_lanes", "Lanes that wait for a token of a rate limit.", |stats| stats.lanes.throttled),
    ("groups", "Fairness groups that have a lane.", |stats| stats.groups),
    ("groups_at_limit", "Groups that wait at their limit of leases.", |stats| stats.groups_at_limit),
    ("filtered", "Messages that the filter left out as they joined the log.", |stats| stats.filtered),
    ("forwarding", "Follow-ups that are not yet in their stream.", |stats| stats.forwarding),
    ("state_bytes", "Roughly what the keys' state takes.", |stats| stats.state_bytes),
    ("oldest_pending_timestamp_seconds", "When the oldest unsettled message came, or 0.", |stats| {
        stats.oldest_pending_at.map_or(0, |at| at.as_millis() / 1000)
    }),
];

struct Series {
    commit_seconds: Histogram,
    owned: IntGauge,
    forwarded: IntCounter,
    published: IntCounterVec,
    leased: IntCounterVec,
    attempts: IntCounterVec,
    dead_lettered: IntCounterVec,
    steps: IntCounterVec,
    readings: Vec<(IntGaugeVec, Reading)>,
}

static SERIES: LazyLock<Series> = LazyLock::new(|| register().expect("each series is registered once"));

fn register() -> prometheus::Result<Series> {
    let reading = |(name, help, read)| {
        Ok((register_int_gauge_vec!(format!("keylane_subscription_{name}"), help, &SUBSCRIPTION)?, read))
    };
    Ok(Series {
        commit_seconds: register_histogram!(
            "keylane_commit_duration_seconds",
            "How long journal entries took to become durable.",
            exponential_buckets(0.0005, 2.0, 15)?
        )?,
        owned: register_int_gauge!("keylane_owned_streams", "Streams that this broker serves.")?,
        forwarded: register_int_counter!("keylane_forwarded_calls_total", "Calls sent on to another broker.")?,
        published: register_int_counter_vec!(
            "keylane_published_total",
            "Messages that joined a stream's log.",
            &["project", "stream"]
        )?,
        leased: register_int_counter_vec!("keylane_leased_total", "Messages leased.", &SUBSCRIPTION)?,
        attempts: register_int_counter_vec!(
            "keylane_attempts_total",
            "Attempts that ended.",
            &["project", "subscription", "outcome"]
        )?,
        dead_lettered: register_int_counter_vec!(
            "keylane_dead_lettered_total",
            "Messages that became dead letters.",
            &SUBSCRIPTION
        )?,
        steps: register_int_counter_vec!(
            "keylane_steps_total",
            "Steps that were answered.",
            &["project", "subscription", "status"]
        )?,
        readings: READINGS.into_iter().map(reading).collect::<prometheus::Result<_>>()?,
    })
}

pub(crate) fn forwarded() {
    SERIES.forwarded.inc();
}

pub(crate) fn stepped(project: &Name, subscription: &Name, count: impl Fn(StepStatus) -> usize) {
    for (status, label) in
        [(StepStatus::Ok, "ok"), (StepStatus::LeaseLost, "lease_lost"), (StepStatus::Refused, "refused")]
    {
        SERIES.steps.with_label_values(&[project.as_str(), subscription.as_str(), label]).inc_by(count(status) as u64);
    }
}

pub(crate) fn committed(stream: &Stream, entry: &Entry, took: Duration) {
    SERIES.commit_seconds.observe(took.as_secs_f64());
    if let (Some(config), count @ 1..) = (stream.config(), stream.log().next_offset() - entry.first_offset) {
        SERIES.published.with_label_values(&[config.project.as_str(), config.name.as_str()]).inc_by(count);
    }
    for fact in &entry.facts {
        let Fact::In(id, event) = fact else { continue };
        let Ok(config) = stream.subscription(*id).map(|subscription| subscription.config()) else { continue };
        let labels @ [project, name] = [config.project.as_str(), config.name.as_str()];
        if let leased @ 1.. = event.leased() {
            SERIES.leased.with_label_values(&labels).inc_by(leased);
        }
        if let Event::LetGo { why, lanes } = event
            && why.signature().is_some()
        {
            SERIES.dead_lettered.with_label_values(&labels).inc_by(lanes.iter().map(|it| it.1.len() as u64).sum());
        }
        let Some(ended) = event.endings() else { continue };
        let outcome = match ended.outcome {
            Outcome::Acked => "acked",
            Outcome::Nacked => "nacked",
            Outcome::Released => "released",
            Outcome::LeaseExpired => "lease_expired",
        };
        SERIES.attempts.with_label_values(&[project, name, outcome]).inc_by(ended.count());
        SERIES.dead_lettered.with_label_values(&labels).inc_by(ended.dead_letters());
    }
}

/// Counts a stream as owned for as long as it lives.
pub(crate) struct Owned(());

impl Owned {
    pub fn count() -> Self {
        SERIES.owned.inc();
        Self(())
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        SERIES.owned.dec();
    }
}

/// The gauges of one stream's subscriptions. They go with the owner, so that a sum over brokers counts each once.
#[derive(Default)]
pub(crate) struct Gauges(BTreeSet<(Name, Name)>);

impl Gauges {
    pub fn set<'a>(&mut self, subscriptions: impl Iterator<Item = ((Name, Name), &'a StatsDetails)>) {
        let mut gone = std::mem::take(&mut self.0);
        for (names, stats) in subscriptions {
            for (gauge, read) in &SERIES.readings {
                gauge.with_label_values(&[names.0.as_str(), names.1.as_str()]).set(read(stats).cast_signed());
            }
            gone.remove(&names);
            self.0.insert(names);
        }
        for (project, name) in gone {
            for (gauge, _) in &SERIES.readings {
                // Another stream's subscription may have had the name meanwhile, and removed the series.
                let _ = gauge.remove_label_values(&[project.as_str(), name.as_str()]);
            }
        }
    }
}

impl Drop for Gauges {
    fn drop(&mut self) {
        self.set(std::iter::empty());
    }
}

static SHED: LazyLock<IntCounterVec> = LazyLock::new(|| {
    register_int_counter_vec!("keylane_http_shed_total", "Requests refused with 429 at one of the bounds.", &["bound"])
        .expect("each series is registered once")
});

pub fn shed(bound: &str) {
    SHED.with_label_values(&[bound]).inc();
}
