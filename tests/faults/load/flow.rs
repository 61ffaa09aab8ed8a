//! One stream under load: its settings, its history, and how it ends.

use std::sync::{Mutex, atomic::AtomicU64};

use keylane_tests::{
    clock, eventually_some,
    history::{Conditions, Ending, History, Message, Published, Remains},
    number, text,
};
use serde_json::{Value, json};

use super::{Callers, Manners, consumer::SHORT_LEASE_MILLIS};
use crate::rig::BROKERS;

/// Short enough that messages expire during an outage, and that the journal is trimmed under frozen owners.
const SHORT_RETENTION_MILLIS: u64 = 4000;
/// Publishers get refusals to check, and the end of a run has little to drain.
const MAX_BACKLOG_PER_KEY: u64 = 5;

pub struct Flow {
    pub name: String,
    pub subscriptions: Vec<String>,
    pub history: Mutex<History>,
    pub next_payload: AtomicU64,
    conditions: Conditions,
}

impl Flow {
    /// The first stream has two subscriptions, and the second a short retention if consumers are rough anyway.
    pub fn create(callers: &Callers, index: usize, manners: Manners) -> Self {
        let name = format!("stream-{index}");
        let retention_millis = (index == 1 && manners == Manners::Rough).then_some(SHORT_RETENTION_MILLIS);
        let retention = retention_millis.map(|millis| format!("{millis}ms"));
        let settings = json!({"retention": retention, "limits": {"max_backlog_per_key": MAX_BACKLOG_PER_KEY}});
        callers.insist(0, "PUT", &format!("/v1/streams/{name}"), &settings);

        let subscriptions: Vec<_> = (0..if index == 0 { 2 } else { 1 }).map(|n| format!("{name}-reader-{n}")).collect();
        let retry = json!({"max_attempts": "unlimited", "initial_backoff": "50ms", "max_backoff": "200ms"});
        let settings = json!({"stream": name, "lease": manners.lease(), "retry": retry});
        for subscription in &subscriptions {
            callers.insist(0, "PUT", &format!("/v1/subscriptions/{subscription}"), &settings);
        }
        let conditions =
            Conditions { retention_millis, shortest_lease_millis: SHORT_LEASE_MILLIS, ..Conditions::default() };
        Self { name, subscriptions, history: Mutex::default(), next_payload: AtomicU64::new(0), conditions }
    }

    /// How many publishes were acknowledged, and how many leases were seen.
    pub fn progress(&self) -> [usize; 2] {
        let history = self.history.lock().unwrap();
        let stored = history.publishes.iter().filter(|publish| matches!(publish.outcome, Published::Stored { .. }));
        [stored.count(), history.deliveries.len()]
    }

    /// Only the stream's owner can answer this.
    pub fn stats(&self, callers: &Callers, broker: usize) -> Value {
        callers.get(broker, &format!("/v1/streams/{}", self.name))["stats"].take()
    }

    /// Waits until consumers have finished, and reads what is left.
    pub fn ending(&self, callers: &Callers) -> Ending {
        let drained = || {
            eventually_some(&format!("{} has drained", self.name), || {
                let stats = self.stats(callers, 0);
                (stats["backlog"] == 0 && stats["scheduled"] == 0).then(|| number(&stats["next_offset"]))
            })
        };
        // A publish whose caller gave up may still land.
        eventually_some("the log stands still", || {
            let next_offset = drained();
            let log = callers.list(1, &format!("/v1/streams/{}/messages", self.name)).iter().map(message).collect();
            let subscriptions = self.subscriptions.iter().map(|name| (name.clone(), remains(callers, name))).collect();
            let ending = Ending { log, next_offset, subscriptions };
            (drained() == next_offset).then_some(ending)
        })
    }

    pub fn violations(&self, ending: &Ending) -> Vec<String> {
        let violations = self.history.lock().unwrap().check(ending, self.conditions);
        violations.iter().map(|violation| format!("{}: {violation}", self.name)).collect()
    }
}

fn remains(callers: &Callers, subscription: &str) -> Remains {
    let path = format!("/v1/subscriptions/{subscription}");
    let stats = eventually_some("every broker gives the same counts", || {
        let stats: Vec<_> = (0..BROKERS).map(|broker| callers.get(broker, &format!("{path}/stats"))).collect();
        stats.iter().all(|other| *other == stats[0]).then(|| stats[0].clone())
    });
    Remains {
        dlq: callers.list(2, &format!("{path}/dead-letters")).iter().map(message).collect(),
        backlog: number(&stats["backlog"]),
        in_flight: number(&stats["in_flight"]),
        dead_letters: number(&stats["dead_letters"]),
        expired: number(&stats["expired"]),
        filtered: number(&stats["filtered"]),
        groups: number(&stats["groups"]),
    }
}

pub fn message(item: &Value) -> Message {
    Message {
        id: text(&item["id"]).into(),
        offset: number(&item["offset"]),
        key: text(&item["key"]).into(),
        payload: number(&item["payload"]),
        published_at: clock::millis(&item["published_at"]),
    }
}
