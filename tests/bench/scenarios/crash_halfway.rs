//! A seek of 1,000,000 messages and then a redrive of them, each with `kill -9` of the broker halfway.
//!
//! Halfway is when the backlog shows half of them. Nobody repeats the call: the operation must end by itself, with
//! exact counts, and then deliver every message once and in order. Consuming the seek's messages makes the dead
//! letters for the redrive.

use std::{
    thread,
    time::{Duration, Instant},
};

use keylane_tests::{Subscription, eventually_within};
use serde_json::{Value, json};

use crate::{
    abort,
    load::{self, Crew, Traffic, calls},
    measure::{step, timed},
    report::{Figure, Target},
    rig::{self, Rig, Scale},
};

const MESSAGES: u64 = 1_000_000;
/// For each half of an operation.
const DEADLINE: Duration = Duration::from_secs(600);

struct Bulk {
    action: &'static str,
    route: &'static str,
    body: &'static str,
    /// The field of the result that counts the messages.
    counted_in: &'static str,
    then: Crew,
}

const OPERATIONS: [Bulk; 2] = [
    Bulk {
        action: "seek",
        route: "/seek",
        body: r#"{"to":"earliest"}"#,
        counted_in: "replayed",
        then: Crew::DEAD_LETTERING,
    },
    Bulk {
        action: "redrive",
        route: "/dead-letters/redrive",
        body: r#"{"all":true}"#,
        counted_in: "count",
        then: Crew::BATCHED,
    },
];

pub fn run(scale: Scale) -> Vec<Figure> {
    let mut rig = Rig::upgraded(&[]);
    let traffic = Traffic::new("replayed", scale.of(MESSAGES));
    let count = traffic.count;
    let stream = rig.project.stream("crashing", json!({}));
    step(&format!("publish {count}"), || load::fill(&rig.endpoint, &stream, &traffic));
    let subscription = rig::subscribe(&stream, "crashing", "latest");

    let mut figures = vec![Figure::new("messages", count as f64)];
    for bulk @ Bulk { action, .. } in &OPERATIONS {
        let done = step(&format!("{action}, and kill"), || bulk.kill_halfway(&mut rig, &subscription, count));
        let (result, rest_ms) = timed(|| {
            rig.deployment.broker.restart();
            bulk.result(&subscription)
        });
        assert!(result[bulk.counted_in] == count, "the {action} of {count} messages ended with {result}");
        let stats = calls::stats(&subscription);
        let exact = stats["backlog"] == count && stats["dead_letters"] == 0 && stats["catching_up"] == false;
        assert!(exact, "the {action} of {count} messages left {stats}");
        step("check order and completeness", || load::drain(&rig.endpoint, &subscription, &traffic, bulk.then));
        figures.extend([
            // At 100 the operation was too quick to interrupt, and the run shows nothing about a crash.
            Figure::new(format!("{action}_killed_at_percent"), done as f64 / count as f64 * 100.0)
                .against(Target::Under(100.0)),
            Figure::new(format!("{action}_restart_to_done_seconds"), rest_ms / 1000.0),
        ]);
    }
    figures
}

impl Bulk {
    /// Starts the operation. Answers how many messages it was last seen to have moved when the broker died.
    fn kill_halfway(&self, rig: &mut Rig, subscription: &Subscription, count: u64) -> u64 {
        let backlog = || calls::stats(subscription)["backlog"].as_u64().expect("a backlog");
        assert_eq!(backlog(), 0, "there is a backlog before the {}", self.action);
        thread::scope(|scope| {
            let call = scope.spawn(|| {
                // No reply is the usual case.
                let reply = subscription.client.try_call("POST", &subscription.path(self.route), self.body).ok()?;
                assert!(matches!(reply.status, 200 | 202), "{reply}");
                Some(reply.status)
            });
            let (started, mut moved) = (Instant::now(), 0);
            abort::wait_until(|| {
                moved = backlog();
                assert!(started.elapsed() < DEADLINE, "the {} is stuck at {moved} of {count}", self.action);
                moved >= count / 2
            });
            rig.deployment.broker.process.kill();
            let had_ended = call.join().expect("the operation was accepted") == Some(200);
            if had_ended { count } else { moved }
        })
    }

    /// Waits for the one operation of this kind to end.
    fn result(&self, subscription: &Subscription) -> Value {
        let path = format!("/v1/operations?subscription={}", subscription.name);
        eventually_within(DEADLINE, &format!("the {} ends", self.action), || {
            let page = calls::get(&subscription.client, &path);
            let all = page["items"].as_array().expect("a list of operations");
            let found: Vec<_> = all.iter().filter(|operation| operation["action"] == self.action).collect();
            let [operation] = found[..] else { panic!("expected one {} in {page}", self.action) };
            (operation["state"] == "done").then(|| operation["result"].clone())
        })
    }
}
