//! The load generator. It shares the machine with what it measures, so it does little work a message: its
//! publishers and consumers are tasks on the caller's thread.

pub mod calls;
mod connection;
mod consumers;
mod flow;
mod ledger;
mod publishers;
pub mod sqs;
mod traffic;

use std::{
    slice,
    time::{Duration, Instant},
};

pub use connection::{Connection, Endpoint};
pub use consumers::{Consumer, Crew, Delivery, Settle};
pub use flow::{Flow, Outcome};
use futures::future::{join, join_all};
use keylane_tests::{Stream, Subscription};
pub use ledger::Ledger;
pub use traffic::Traffic;

use crate::{abort, rig::Queue};

const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(200);

/// Runs `work`, and the tasks that it spawns, on this thread.
pub fn run<T>(work: impl Future<Output = T>) -> T {
    let watch = async {
        loop {
            tokio::time::sleep(CHECKPOINT_INTERVAL).await;
            abort::checkpoint();
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    runtime.block_on(async {
        tokio::select! {
            result = work => result,
            never = watch => never,
        }
    })
}

/// Publishes all of the traffic as fast as it is taken.
pub fn fill(endpoint: &Endpoint, stream: &Stream, traffic: &Traffic) {
    run(async {
        let connections = Connection::open_many(endpoint, traffic.publishers).await;
        publishers::publish(connections, stream, traffic, async |_, _| true).await;
    });
}

/// Passes every delivery to `record` and settles it, until `is_complete`. Answers when the last one was settled.
pub fn consume(
    endpoint: &Endpoint,
    subscription: &Subscription,
    crew: Crew,
    record: impl Fn(&Delivery),
    is_complete: impl Fn() -> bool,
) -> Instant {
    run(async {
        let connections = Connection::open_many(endpoint, crew.consumers).await;
        consumers::consume(connections, subscription, crew, record, is_complete).await
    })
}

/// Consumes a backlog that must be exactly this traffic.
pub fn drain(endpoint: &Endpoint, subscription: &Subscription, traffic: &Traffic, crew: Crew) -> Outcome {
    let (ledger, started) = (Ledger::new(traffic), Instant::now());
    let ended = consume(endpoint, subscription, crew, |delivery| _ = ledger.record(delivery), || ledger.is_complete());
    expect_backlog(subscription, 0);
    Outcome::new(traffic.count, ended - started)
}

/// Publishes and consumes at once. The time runs from the first publish until the last message is settled.
pub fn cycle(queue: &Queue, traffic: &Traffic, crew: Crew) -> Outcome {
    fan_out(queue, slice::from_ref(&queue.subscription), &Flow::new(traffic, 1), crew)
}

/// A cycle through these subscriptions of the queue's stream, each with a crew of its own. It must leave their
/// backlogs as it found them.
pub fn fan_out(queue: &Queue, subscriptions: &[Subscription], flow: &Flow, crew: Crew) -> Outcome {
    let (Queue { endpoint, stream, .. }, traffic) = (queue, flow.traffic);
    let backlog = |subscription| calls::stats(subscription)["backlog"].as_u64().expect("a backlog");
    let backlogs: Vec<_> = subscriptions.iter().map(backlog).collect();
    let ends = run(async {
        let mut crews = Vec::new();
        for subscription in subscriptions {
            let (connections, ledger) = (Connection::open_many(endpoint, crew.consumers).await, Ledger::new(traffic));
            crews.push(async move {
                let record = |delivery: &Delivery| flow.note_delivery(ledger.record(delivery));
                consumers::consume(connections, subscription, crew, record, || ledger.delivered() == flow.planned())
                    .await
            });
        }
        let connections = Connection::open_many(endpoint, traffic.publishers).await;
        let admit = async |position, messages| flow.admit(position, messages).await;
        join(join_all(crews), publishers::publish(connections, stream, traffic, admit)).await.0
    });
    subscriptions.iter().zip(backlogs).for_each(|(subscription, backlog)| expect_backlog(subscription, backlog));
    flow.outcome(ends.into_iter().max().expect("a subscription"))
}

#[track_caller]
pub fn expect_backlog(subscription: &Subscription, backlog: u64) {
    let stats = calls::stats(subscription);
    assert!(stats["backlog"] == backlog && stats["expired"] == 0, "expected a backlog of {backlog}: {stats}");
}
