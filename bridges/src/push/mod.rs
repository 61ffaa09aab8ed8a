//! Delivering a subscription's messages to an HTTP endpoint. It is a consumer whose handler makes one request.

mod connections;
mod endpoint;
mod headers;
mod pacing;
mod redaction;
mod reply;
mod signing;
mod tally;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use keylane_client::{
    Client, Config, Failure, Message,
    model::{
        Name, limits,
        wire::{NackScope, Subscription},
    },
};
use tokio_util::sync::CancellationToken;

pub use self::endpoint::{Body, Target};
use self::{
    endpoint::Endpoint,
    pacing::{MOST_AHEAD, Pacing, Wait},
    reply::Verdict,
    tally::Tally,
};
use crate::{Monitor, Stopped};

pub const DEFAULT_CONCURRENCY: u32 = 64;
pub const MOST_CONCURRENCY: u32 = limits::REQUEST_ITEMS as u32;
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// How often it looks whether the subscription has `fairness`, and whether the broker answers.
const SETTINGS_PAUSE: Duration = Duration::from_secs(5);
/// Under the 30 s that Kubernetes gives a pod by default.
const GRACE: Duration = Duration::from_secs(25);

pub struct Push {
    subscription: Name,
    endpoint: Endpoint,
    concurrency: usize,
}

struct Shared {
    endpoint: Endpoint,
    pacing: Pacing,
    tally: Tally,
}

impl Push {
    pub fn new(subscription: Name, target: Target, concurrency: u32) -> Result<Self, Stopped> {
        if !(1..=MOST_CONCURRENCY).contains(&concurrency) {
            return Err(Stopped(format!("the concurrency must be from 1 to {MOST_CONCURRENCY}, not {concurrency}")));
        }
        Ok(Self { subscription, endpoint: Endpoint::new(target)?, concurrency: concurrency as usize })
    }

    /// Goes on through any outage, until `stop` or until the broker refuses for good.
    pub async fn run(self, config: Config, monitor: Monitor, stop: CancellationToken) -> Result<(), Stopped> {
        let Self { subscription, endpoint, concurrency } = self;
        let stopped = |error: &dyn std::error::Error| Stopped(error.to_string());
        let client = Client::new(config.clone()).map_err(|error| stopped(&error))?;
        let hasty = Client::new(config.retry_for(Duration::ZERO)).map_err(|error| stopped(&error))?;
        let settings = || read_settings(&hasty, &subscription, &monitor);
        let Some(first) = stop.run_until_cancelled(settings()).await.transpose()? else { return Ok(()) };
        let (pacing, tally) = (Pacing::new(concurrency, first.fairness), Tally::new(monitor.clone(), &subscription));
        let shared = Arc::new(Shared { endpoint: endpoint.of_stream(&first.stream), pacing, tally });
        let following = async {
            loop {
                tokio::time::sleep(SETTINGS_PAUSE).await;
                shared.pacing.set_fairness(settings().await?.fairness);
                // Another copy may have got the messages since, so that no call of this one's shows it.
                if !shared.pacing.is_stopped() {
                    monitor.recovered();
                }
            }
        };
        let (pacer, gatherer) = (shared.clone(), shared.clone());
        let consumer = client.consume(&subscription, |message| shared.clone().deliver(message));
        let consumer = consumer
            .concurrency(((1 + MOST_AHEAD) * concurrency).min(limits::REQUEST_ITEMS))
            .adapting(move || pacer.pacing.leases())
            .lingering(move |leased| gatherer.pacing.linger(leased));
        tokio::select! {
            outcome = consumer.stop_timeout(GRACE).run_until(stop.cancelled()) => {
                outcome.map_err(|error| stopped(&error))
            }
            outcome = following => outcome,
        }
    }
}

/// Waits for the broker to answer, and is not ready meanwhile.
async fn read_settings(client: &Client, name: &Name, monitor: &Monitor) -> Result<Subscription, Stopped> {
    let mut has_failed = false;
    loop {
        let found = client.subscription(name).await;
        monitor.set_ready(found.is_ok());
        match found {
            Ok(settings) => {
                if has_failed {
                    monitor.recovered();
                }
                return Ok(settings);
            }
            Err(error) if error.is_final() => return Err(Stopped(error.to_string())),
            Err(error) => monitor.trouble(&error.to_string()),
        }
        has_failed = true;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

impl Shared {
    async fn deliver(self: Arc<Self>, message: Message) -> Result<(), Failure> {
        let back_off = |Wait { scope, delay, why }| Failure::back_off(scope, delay, why);
        let admitted = self.pacing.admit(&message.key, message.payload.as_json().len()).await;
        let call = admitted.map_err(|wait| wait.map_or_else(Failure::release, back_off))?;
        let started = Instant::now();
        let verdict = match self.endpoint.call(&message).await {
            Verdict::Refused(refusal) if refusal.status.is_none() && !self.pacing.note_drop(message.id) => {
                Verdict::Failed(refusal.why)
            }
            verdict => verdict,
        };
        self.tally.count(&verdict, started.elapsed(), self.pacing.limit());
        match verdict {
            Verdict::Delivered => {
                call.succeeded();
                Ok(())
            }
            Verdict::Failed(error) => {
                call.answered();
                Err(Failure::retry(error))
            }
            Verdict::TimedOut(error) => {
                call.timed_out();
                Err(Failure::retry(error))
            }
            Verdict::Refused(refusal) => {
                let wait = call.refused(refusal);
                if wait.scope == NackScope::Subscription {
                    self.tally.monitor.trouble(&wait.why);
                }
                Err(back_off(wait))
            }
            Verdict::Unreachable(cause) => {
                self.tally.monitor.trouble(&format!("there is no connection to the endpoint: {cause}"));
                Err(back_off(call.unreachable()))
            }
        }
    }
}
