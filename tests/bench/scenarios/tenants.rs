//! How many deliveries a tenant with one key waits for, beside a tenant with 1,000,000 ready keys.
//!
//! Fences rise with each lease of a subscription, so they put its deliveries in order. The small tenant publishes
//! while every consumer holds a full batch and has no call under way. Its wait is then exactly the deliveries whose
//! fences lie between the highest so far and its own. A second subscription, without fairness, is probed once for
//! comparison. Both are drained to the end.

use std::cell::{Cell, RefCell};

use futures::future::join_all;
use keylane_tests::Subscription;
use serde_json::json;

use crate::{
    load::{self, Connection, Consumer, Crew, Delivery, Ledger, Traffic, calls},
    measure::{highest, median, step},
    report::{Figure, Target},
    rig::{self, Queue, Rig, Scale},
};

const READY_KEYS: u64 = 1_000_000;
const PROBES: u64 = 50;
/// One turn of the one other group.
const WAITED: Target = Target::AtMost(1.0);

pub fn run(scale: Scale) -> Vec<Figure> {
    let rig = Rig::start(&[]);
    let queue = rig.queue_with("fair", json!({}), json!({"fairness": {"separator": "/"}}));
    let unfair = rig::subscribe(&queue.stream, "unfair", "earliest");
    // However small the scale, the large tenant outlasts a few probes.
    let keys = scale.of(READY_KEYS).max(20 * Crew::BATCHED.in_flight()).next_multiple_of(4);
    let large = Traffic { keys, groups: Some(1), ..Traffic::new("large", keys) };
    step(&format!("publish {keys}"), || queue.fill(&large));

    let small = Traffic { groups: Some(1), ..Traffic::of_one_key("small", Traffic::ENDLESS) };
    let contest = |subscription| Contest::new(&queue, subscription, &large, &small);
    let (fair, unfair) = (contest(&queue.subscription), contest(&unfair));
    let without = step("without fairness", || unfair.probe(1, 0));
    // That probe's message is in this subscription too.
    let with = step("with fairness", || fair.probe(PROBES, 1));
    step("check order and completeness", || [fair, unfair].map(|contest| contest.drain(1 + with.len() as u64)));
    vec![
        Figure::new("probes", with.len() as f64),
        Figure::new("median_waited_deliveries", median(&with)),
        Figure::new("most_waited_deliveries", highest(&with)).against(WAITED),
        Figure::new("without_fairness_waited_deliveries", without[0]),
    ]
}

struct Contest<'a> {
    queue: &'a Queue,
    subscription: &'a Subscription,
    large: Ledger<'a>,
    small: Ledger<'a>,
    ready_keys: u64,
    probes: &'a Traffic,
    /// Of the large tenant's deliveries since the last probe.
    fences: RefCell<Vec<u64>>,
    small_fence: Cell<u64>,
}

impl<'a> Contest<'a> {
    fn new(queue: &'a Queue, subscription: &'a Subscription, large: &'a Traffic, probes: &'a Traffic) -> Self {
        let (ready_keys, fences, small_fence) = (large.keys, RefCell::default(), Cell::default());
        let (large, small) = (Ledger::new(large), Ledger::new(probes));
        Self { queue, subscription, large, small, ready_keys, probes, fences, small_fence }
    }

    /// Goes on while half of the large tenant's keys are ready. Answers the wait of each probe.
    fn probe(&self, most: u64, published: u64) -> Vec<f64> {
        let Queue { endpoint, stream, .. } = self.queue;
        load::run(async {
            let connections = Connection::open_many(endpoint, Crew::BATCHED.consumers).await.into_iter();
            let mut consumers: Vec<_> =
                connections.map(|it| Consumer::new(it, self.subscription, Crew::BATCHED)).collect();
            self.receive_until(&mut consumers, published).await;
            let mut waits = Vec::new();
            for number in published..published + most {
                // The probe before this one must be acked, or this one would wait for its own lane.
                self.receive_until(&mut consumers, number).await;
                self.fences.take();
                calls::post(&stream.client, &stream.path("/messages"), self.probes.message(number), 201);
                self.receive_until(&mut consumers, number + 1).await;
                waits.push(self.fences.take().iter().filter(|fence| **fence < self.small_fence.get()).count() as f64);
                if self.large.delivered() > self.ready_keys / 2 {
                    break;
                }
            }
            join_all(consumers.iter_mut().map(Consumer::settle)).await;
            waits
        })
    }

    /// Every consumer receives at least once, and again until this many of the small tenant's messages have come.
    async fn receive_until(&self, consumers: &mut [Consumer<'_>], delivered: u64) {
        loop {
            let received = join_all(consumers.iter_mut().map(|one| one.receive(|it| self.record(it)))).await;
            if self.small.delivered() == delivered {
                return;
            }
            assert!(received.iter().any(|messages| *messages > 0), "the small tenant's message never came");
        }
    }

    fn record(&self, delivery: &Delivery) {
        if delivery.key.starts_with(&self.probes.prefix) {
            self.small.record(delivery);
            self.small_fence.set(delivery.fence);
        } else {
            self.large.record(delivery);
            self.fences.borrow_mut().push(delivery.fence);
        }
    }

    fn drain(&self, probes: u64) {
        let is_complete = || self.large.is_complete() && self.small.delivered() == probes;
        load::consume(&self.queue.endpoint, self.subscription, Crew::BATCHED, |it| self.record(it), is_complete);
        load::expect_backlog(self.subscription, 0);
    }
}
