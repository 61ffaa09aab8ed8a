//! One run of traffic through any system: when each message may go, and how the run went.

use std::{
    sync::{Mutex, MutexGuard},
    thread,
    time::{Duration, Instant},
};

use super::Traffic;

/// Publishers may run ahead of consumers by this many times what they have in flight. Without a bound, a run would
/// be a fill and then a drain.
const WINDOW: u64 = 10;
const POLL: Duration = Duration::from_millis(1);

pub struct Outcome {
    pub cycles: u64,
    pub took: Duration,
    /// At a fixed rate: for each delivery, the time since its message was due to be sent.
    pub latencies_ms: Vec<f64>,
}

impl Outcome {
    pub fn new(cycles: u64, took: Duration) -> Self {
        Self { cycles, took, latencies_ms: Vec::new() }
    }

    /// Times `work`, which does this many cycles.
    pub fn of(cycles: u64, work: impl FnOnce()) -> Self {
        let started = Instant::now();
        work();
        Self::new(cycles, started.elapsed())
    }

    pub fn per_second(&self) -> f64 {
        self.cycles as f64 / self.took.as_secs_f64()
    }
}

pub struct Flow<'a> {
    pub traffic: &'a Traffic,
    /// How many times each message is delivered.
    readers: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// When the first publisher asked to send.
    started: Option<Instant>,
    planned: u64,
    admitted: u64,
    delivered: u64,
    latencies_ms: Vec<f64>,
}

impl<'a> Flow<'a> {
    pub fn new(traffic: &'a Traffic, readers: u64) -> Self {
        Self { traffic, readers, state: Mutex::new(State { planned: traffic.count, ..State::default() }) }
    }

    /// Waits until these messages, which come after `position` others, may be sent. False if the flow was cut short.
    pub async fn admit(&self, position: u64, messages: u64) -> bool {
        let started = *self.state().started.get_or_insert_with(Instant::now);
        if let Some(due) = self.due(started, position) {
            // Tokio's timers round up to a millisecond, which would count as latency.
            let sleep = move || thread::sleep(due.saturating_duration_since(Instant::now()));
            tokio::task::spawn_blocking(sleep).await.expect("sleeping does not panic");
        }
        let window = WINDOW * self.traffic.publishers * self.traffic.batch_messages;
        loop {
            {
                let mut state = self.state();
                if state.admitted == state.planned {
                    return false;
                } else if position < state.delivered / self.readers + window {
                    state.admitted += messages;
                    return true;
                }
            }
            tokio::time::sleep(POLL).await;
        }
    }

    pub fn note_delivery(&self, number: u64) {
        let mut state = self.state();
        state.delivered += 1;
        let due = self.due(state.started.expect("something was published"), number);
        state.latencies_ms.extend(due.map(|due| due.elapsed().as_secs_f64() * 1000.0));
    }

    /// Nothing more is sent. What was sent must still arrive.
    pub fn cut_short(&self) {
        let mut state = self.state();
        state.planned = state.admitted;
    }

    /// How many messages each reader must get.
    pub fn planned(&self) -> u64 {
        self.state().planned
    }

    pub fn delivered(&self) -> u64 {
        self.state().delivered
    }

    pub fn outcome(&self, ended: Instant) -> Outcome {
        let State { started, delivered, latencies_ms, .. } = &*self.state();
        let took = ended - started.expect("something was published");
        Outcome { cycles: *delivered, took, latencies_ms: latencies_ms.clone() }
    }

    fn due(&self, started: Instant, position: u64) -> Option<Instant> {
        self.traffic.per_second.map(|rate| started + Duration::from_secs_f64(position as f64 / rate as f64))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing failed")
    }
}
