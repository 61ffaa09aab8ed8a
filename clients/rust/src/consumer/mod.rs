//! Running a handler on each message of a subscription, or on each batch of one key's messages.

mod calls;
mod effects;
mod failure;
mod lease;
mod message;
mod reason;
mod slots;
mod steps;
pub mod testing;

use std::{env, future, time::Duration};

use keylane_model::{Label, Name, limits};

use self::{
    calls::Calls,
    slots::{Pace, Slots, TimeLimits},
};
pub use self::{effects::EffectError, failure::Failure, message::Message};
use crate::{Client, Error};

/// A consumer that has yet to start. See [`Client::consume`] and [`Client::consume_batches`].
#[must_use = "nothing is consumed until `run` or `run_until` is awaited"]
pub struct Consume<H, Input = Message> {
    client: Client,
    subscription: Name,
    handler: H,
    input: fn(Vec<Message>) -> Input,
    max_per_key: u32,
    concurrency: usize,
    pace: Pace,
    lease: Option<Duration>,
    name: Option<Label>,
    limits: TimeLimits,
}

impl Client {
    /// Runs `handler` on each message, in a task of its own. `Ok` acks the message, with the effects that were recorded
    /// on it. A [`Failure`] or a panic nacks it, and drops them.
    pub fn consume<H, F>(&self, subscription: &Name, handler: H) -> Consume<H>
    where
        H: Fn(Message) -> F,
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        Consume::new(self, subscription, 1, handler, |mut messages| messages.swap_remove(0))
    }

    /// Runs `handler` on up to `max_per_key` consecutive messages of one key, in order. `Ok` acks them all. A
    /// [`Failure`] or a panic nacks the first, unless [`Failure::at`] names another. The messages before that one keep
    /// their effects.
    ///
    /// # Panics
    /// Unless `max_per_key` is from 1 to 100.
    pub fn consume_batches<H, F>(&self, subscription: &Name, max_per_key: u32, handler: H) -> Consume<H, Vec<Message>>
    where
        H: Fn(Vec<Message>) -> F,
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        assert!((1..=limits::RECEIVE_MESSAGES).contains(&max_per_key), "max_per_key must be from 1 to 100");
        Consume::new(self, subscription, max_per_key, handler, |messages| messages)
    }
}

impl<H, Input, F> Consume<H, Input>
where
    H: Fn(Input) -> F,
    F: Future<Output = Result<(), Failure>> + Send + 'static,
{
    fn new(
        client: &Client,
        subscription: &Name,
        max_per_key: u32,
        handler: H,
        input: fn(Vec<Message>) -> Input,
    ) -> Self {
        Self {
            client: client.clone(),
            subscription: subscription.clone(),
            handler,
            input,
            max_per_key,
            concurrency: 10,
            pace: Pace { allowed: Box::new(|| usize::MAX), linger: Box::new(|_| Duration::ZERO) },
            lease: None,
            // In a pod, this is the pod's name.
            name: env::var("HOSTNAME").ok().and_then(|name| name.parse().ok()),
            limits: TimeLimits::default(),
        }
    }

    /// How many handlers run at once: 10 by default.
    ///
    /// # Panics
    /// Unless it is from 1 to 1,000.
    pub fn concurrency(self, concurrency: usize) -> Self {
        assert!((1..=limits::REQUEST_ITEMS).contains(&concurrency), "concurrency must be from 1 to 1,000");
        Self { concurrency, ..self }
    }

    /// Leases no more messages at once than `allowed` says at the time, which may be fewer than the `concurrency`.
    pub fn adapting(self, allowed: impl Fn() -> usize + Send + Sync + 'static) -> Self {
        Self { pace: Pace { allowed: Box::new(allowed), ..self.pace }, ..self }
    }

    /// Sends acks only as often as `linger` says for the number of running handlers, so that more of them share a
    /// commit. It suits handlers that queue for something of their own. A third of the lease is the most that counts.
    pub fn lingering(self, linger: impl Fn(usize) -> Duration + Send + Sync + 'static) -> Self {
        Self { pace: Pace { linger: Box::new(linger), ..self.pace }, ..self }
    }

    /// How long a lane stays closed if this process dies. By default, the subscription's `lease` at the start.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease: Some(lease), ..self }
    }

    /// How long a handler may run. After that it is aborted, its attempt has failed, and its slot is free.
    ///
    /// # Panics
    /// If it is zero.
    pub fn timeout(self, timeout: Duration) -> Self {
        assert!(!timeout.is_zero(), "timeout must be longer than 0s");
        Self { limits: TimeLimits { handler: Some(timeout), ..self.limits }, ..self }
    }

    /// How long a stop waits for the running handlers. After that they are aborted, and their messages are released.
    pub fn stop_timeout(self, timeout: Duration) -> Self {
        Self { limits: TimeLimits { stop: Some(timeout), ..self.limits }, ..self }
    }

    /// The name in traces and lists: `HOSTNAME` by default.
    pub fn name(self, name: Label) -> Self {
        Self { name: Some(name), ..self }
    }

    /// Consumes through any outage. It ends only if the broker refuses for good, as it does a revoked key.
    pub async fn run(self) -> Result<(), Error> {
        self.run_until(future::pending::<()>()).await
    }

    /// Like [`run`](Self::run), but once `stop` resolves it takes no more messages, and returns when the running
    /// handlers have ended and been settled. Dropping the future aborts them instead.
    pub async fn run_until(self, stop: impl Future) -> Result<(), Error> {
        let Self { client, subscription, handler, input, max_per_key, concurrency, pace, lease, name, limits } = self;
        tokio::pin!(stop);
        let calls = tokio::select! {
            calls = Calls::new(client, subscription, name, lease, max_per_key) => calls?,
            _ = &mut stop => return Ok(()),
        };
        Slots::new(calls, move |messages| handler(input(messages)), (concurrency, pace), limits).run_until(stop).await
    }
}
