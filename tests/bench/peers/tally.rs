//! Checks a peer's deliveries for what it promises: each message intact and once, and for each consumer, a
//! publisher's messages in the order they were sent.

use std::{
    cell::{Cell, RefCell},
    time::Instant,
};

use futures::future::{join, join_all};
use keylane_tests::PATIENCE;
use tokio::{sync::Notify, time::timeout};

use crate::load::{Flow, Outcome};

pub struct Tally<'a> {
    flow: &'a Flow<'a>,
    seen: RefCell<Vec<bool>>,
    /// For each consumer and publisher, one more than the last number that came.
    floors: RefCell<Vec<u64>>,
    acked: Cell<u64>,
    progress: Notify,
}

impl<'a> Tally<'a> {
    pub fn new(flow: &'a Flow<'a>, consumers: u64) -> Self {
        Self {
            flow,
            seen: vec![false; flow.traffic.count as usize].into(),
            floors: vec![0; (consumers * flow.traffic.publishers) as usize].into(),
            acked: Cell::new(0),
            progress: Notify::new(),
        }
    }

    pub fn record(&self, consumer: u64, payload: &[u8]) {
        let traffic = self.flow.traffic;
        let text = str::from_utf8(payload).ok().and_then(|json| json.strip_prefix('"')?.strip_suffix('"'));
        let Some(number) = text.and_then(|text| traffic.identify(text)) else {
            panic!("this was never published: {}", String::from_utf8_lossy(payload));
        };
        assert!(!std::mem::replace(&mut self.seen.borrow_mut()[number as usize], true), "{number} came twice");
        let line = consumer * traffic.publishers + number % traffic.publishers;
        let floor = std::mem::replace(&mut self.floors.borrow_mut()[line as usize], number + 1);
        assert!(number >= floor, "consumer {consumer} got message {number} after {}", floor - 1);
        self.flow.note_delivery(number);
    }

    pub fn note_acks(&self, messages: u64) {
        self.acked.update(|acked| acked + messages);
        if self.acked.get() == self.flow.traffic.count {
            self.progress.notify_one();
        }
    }

    /// Runs publishers to their end, and consumers until they have acked everything.
    pub async fn run(
        &self,
        publishers: impl Iterator<Item = impl Future>,
        consumers: impl Iterator<Item = impl Future>,
    ) -> Outcome {
        let published = async { timeout(10 * PATIENCE, join_all(publishers)).await.expect("every confirmation") };
        tokio::select! {
            (_, ended) = join(published, self.all_acked()) => self.flow.outcome(ended),
            _ = join_all(consumers) => panic!("the consumers were cut off"),
        }
    }

    async fn all_acked(&self) -> Instant {
        let mut before = 0;
        while timeout(PATIENCE, self.progress.notified()).await.is_err() {
            let acked = self.acked.get();
            assert!(acked > before, "only {acked} of {} messages came", self.flow.traffic.count);
            before = acked;
        }
        Instant::now()
    }
}
