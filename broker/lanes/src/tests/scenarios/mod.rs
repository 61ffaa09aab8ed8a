//! What the core promises, told as stories. Each starts from one stream and one subscription with the default
//! settings: leases of 30 s, five attempts, and a backoff that starts at 10 s and doubles, here without jitter.

mod batches;
mod checkpoints;
mod dead_letters;
mod deadlines;
mod delivery;
mod failure;
mod fairness;
mod filters;
mod formats;
mod itemized;
mod memory;
mod operating;
mod publishing;
mod rate_limits;
mod retention;
mod seek;
mod size;
mod steps;
mod waits;

use keylane_model::{Code, Filter, MaxAttempts, OnExhausted, Problem, Rate, RateLimit};

use crate::tests::driver::{Driver, parsed};

fn refusal<T>(outcome: Result<T, Problem>) -> Option<Code> {
    outcome.err().map(|problem| problem.code)
}

fn rate(messages: u32, per: &str) -> Option<Rate> {
    Some(Rate { messages, per: parsed(per) })
}

impl Driver {
    fn retaining(retention: &str) -> Self {
        let mut driver = Self::new();
        driver.change_stream(|config| config.settings.retention = parsed(retention));
        driver
    }

    /// The memory in use, beyond what an empty subscription takes.
    fn footprint(&self) -> usize {
        self.stream.footprint() - Self::new().stream.footprint()
    }

    fn allow_attempts(&mut self, most: u32, then: OnExhausted) {
        self.change_subscription(|config| {
            config.settings.retry.max_attempts = MaxAttempts::Limited(most);
            config.settings.retry.on_exhausted = then;
        });
    }

    /// Receives this message, which must be next, and fails it so that its lane is held.
    fn hold(&mut self, name: &str) {
        self.allow_attempts(1, OnExhausted::Hold);
        assert_eq!(self.receive_up_to(1), name);
        self.fail(name);
    }

    fn set_filter(&mut self, filter: Option<Filter>) {
        self.change_subscription(|config| config.settings.filter = filter);
    }

    fn limit_rate(&mut self, per_key: Option<Rate>, total: Option<Rate>) {
        self.change_subscription(|config| config.settings.rate_limit = Some(RateLimit { per_key, total }));
    }

    fn limit_backlog(&mut self, whole: Option<u64>, per_key: Option<u64>) {
        self.change_stream(|config| {
            (config.settings.limits.max_backlog, config.settings.limits.max_backlog_per_key) = (whole, per_key);
        });
    }
}
