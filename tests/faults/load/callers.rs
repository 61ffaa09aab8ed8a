//! Calls to one project through any broker, as a load balancer would spread them.

use std::sync::{
    Mutex, RwLock,
    atomic::{AtomicU64, Ordering::SeqCst},
};

use keylane_tests::{ADMIN_TOKEN, Client, eventually_some, history::Span, query};
use serde_json::{Value, json};

use crate::rig::{BROKERS, Rig};

const PROJECT: &str = "shop";

pub enum Outcome {
    Answered(Value),
    /// The reply said that nothing was written.
    Refused,
    Unknown,
}

pub struct Callers {
    brokers: Vec<Client>,
    /// The broker that is out of rotation. Calls under way hold the lock.
    withdrawn: RwLock<Option<usize>>,
    frozen: Mutex<Option<usize>>,
    ticks: AtomicU64,
    failures: Mutex<Vec<String>>,
}

impl Callers {
    /// Creates the project.
    pub fn new(rig: &Rig) -> Self {
        let admins = rig.brokers.iter().map(|broker| broker.node.client().with_token(ADMIN_TOKEN));
        let brokers = admins.map(|admin| admin.with_header("keylane-project", PROJECT)).collect();
        let (withdrawn, frozen, ticks, failures) = Default::default();
        let callers = Self { brokers, withdrawn, frozen, ticks, failures };
        callers.insist(0, "POST", "/v1/projects", &json!({"name": PROJECT}));
        callers
    }

    /// Sends one broker no more calls, or with `None` sends all of them calls again. Returns once the calls under
    /// way have been answered.
    pub fn withdraw(&self, broker: Option<usize>) {
        *self.withdrawn.write().unwrap() = broker;
    }

    /// Says which broker is about to be frozen, or with `None` that it runs again.
    pub fn note_frozen(&self, broker: Option<usize>) {
        *self.frozen.lock().unwrap() = broker;
    }

    /// The brokers to try in turn. A frozen one keeps a call until it thaws, so only its own callers go there.
    /// Otherwise a few refusals could leave a stream with nobody to publish or to consume.
    pub fn tries_from(&self, home: usize) -> impl Iterator<Item = usize> {
        let is_frozen = |broker| *self.frozen.lock().unwrap() == Some(broker % BROKERS);
        (home..home + BROKERS).filter(move |broker| *broker == home || !is_frozen(*broker))
    }

    /// The calls to `post` that got no answer, or a 503.
    pub fn failures(&self) -> Vec<String> {
        self.failures.lock().unwrap().clone()
    }

    /// Prints the first reply that any broker gives.
    pub fn show(&self, path: &str) {
        if let Some(reply) = self.brokers.iter().find_map(|broker| broker.try_call("GET", path, "").ok()) {
            eprintln!("{reply}");
        }
    }

    /// One try. `broker` counts round.
    pub fn post(&self, broker: usize, path: &str, body: &Value) -> (Span, Outcome) {
        let withdrawn = self.withdrawn.read().unwrap();
        let broker = (broker + usize::from(*withdrawn == Some(broker % BROKERS))) % BROKERS;
        let start = self.ticks.fetch_add(1, SeqCst);
        let reply = self.brokers[broker].try_call("POST", path, body.to_string());
        let span = Span { start, end: self.ticks.fetch_add(1, SeqCst) };
        let (outcome, failure) = match reply {
            Ok(reply) if reply.status < 300 => return (span, Outcome::Answered(reply.json())),
            Ok(reply) => match reply.json()["code"].as_str() {
                Some("backlog_full") => return (span, Outcome::Refused),
                Some("unavailable" | "overloaded") => (Outcome::Refused, reply.to_string()),
                Some("outcome_unknown") => (Outcome::Unknown, reply.to_string()),
                _ => panic!("{reply}"),
            },
            Err(error) => (Outcome::Unknown, format!("{error:?}")),
        };
        self.failures.lock().unwrap().push(failure);
        (span, outcome)
    }

    /// Repeats a call at one broker until it is done. It is no part of any history.
    #[track_caller]
    pub fn insist(&self, broker: usize, method: &str, path: &str, body: &Value) -> Value {
        let (body, mut repeated) = (if body.is_null() { String::new() } else { body.to_string() }, false);
        eventually_some(&format!("broker {broker} answers {method} {path}"), || {
            let reply = self.brokers[broker].try_call(method, path, body.clone()).ok();
            let is_repeat = std::mem::replace(&mut repeated, true);
            let reply = reply.filter(|reply| reply.status != 503)?;
            let done_before = is_repeat && matches!((method, reply.status), ("POST", 409) | ("DELETE", 404));
            assert!(reply.status < 300 || done_before, "{reply}");
            Some(reply.json())
        })
    }

    #[track_caller]
    pub fn get(&self, broker: usize, path: &str) -> Value {
        self.insist(broker, "GET", path, &Value::Null)
    }

    /// `None` for a 404.
    #[track_caller]
    pub fn find(&self, broker: usize, path: &str) -> Option<Value> {
        let reply = eventually_some(&format!("broker {broker} answers GET {path}"), || {
            self.brokers[broker].try_call("GET", path, "").ok().filter(|reply| reply.status != 503)
        });
        assert!(matches!(reply.status, 200 | 404), "{reply}");
        (reply.status == 200).then(|| reply.json())
    }

    #[track_caller]
    pub fn list(&self, broker: usize, path: &str) -> Vec<Value> {
        let (mut items, mut page) = (Vec::new(), self.get(broker, &format!("{path}?limit=1000")));
        loop {
            items.append(page["items"].as_array_mut().expect("a list of items"));
            let Some(cursor) = page["next"].as_str() else { return items };
            page = self.get(broker, &format!("{path}?limit=1000&{}", query(&[("cursor", cursor)])));
        }
    }
}
