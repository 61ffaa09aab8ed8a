//! One broker's time as a stream's owner, from recovery until it is fenced or told to stop.

use std::{sync::Arc, time::Duration};

use keylane_model::{Code, StreamId};
use tokio::{
    sync::{Semaphore, SemaphorePermit, watch},
    task::{JoinError, JoinSet},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use crate::{
    base::{Answer, Refusal, Signal, metrics},
    chores::{
        Checkpoints, Clearing, Compaction, Courier, Deriving, Filing, Firing, Jobs, Reports, Scrubbing, Weighing,
        forward, keep, report_fault,
    },
    cluster::Declared,
    owner::{Driver, InForce, Recovered, Surroundings, recover},
};

/// A recovery that has failed this often is not just a hiccup of the database, so the stream's status shows it.
const TRIES_BEFORE_FAULT: u32 = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// The pause after a panic grows up to this. An owner that has lasted twice as long starts the count afresh.
const LONGEST_PANIC_PAUSE: Duration = Duration::from_secs(30);
const IDLE_RECOVERIES: usize = 2;
const WANTED_RECOVERIES: usize = 6;

/// How many streams recover at once. Those that a caller waits for have a line of their own.
pub(super) struct Recoveries {
    idle: Semaphore,
    wanted: Semaphore,
}

impl Default for Recoveries {
    fn default() -> Self {
        Self { idle: Semaphore::new(IDLE_RECOVERIES), wanted: Semaphore::new(WANTED_RECOVERIES) }
    }
}

impl Recoveries {
    async fn turn(&self, is_wanted: &Signal<bool>) -> Option<SemaphorePermit<'_>> {
        let wanted = async {
            is_wanted.until(|wanted| *wanted).await;
            self.wanted.acquire().await
        };
        tokio::select! {
            biased;
            turn = wanted => turn.ok(),
            turn = self.idle.acquire() => turn.ok(),
        }
    }
}

/// How the supervisor and one owner's task see each other.
#[derive(Clone)]
pub(crate) struct Tenure {
    pub stream: StreamId,
    /// `None` during the first recovery.
    pub owner: Arc<Signal<Option<Answer<Arc<InForce>>>>>,
    /// Whether a call has waited for it.
    pub is_wanted: Arc<Signal<bool>>,
    pub declared: watch::Receiver<Declared>,
    pub courier: Arc<dyn Courier>,
    pub stop: CancellationToken,
}

/// A broken invariant stops this stream alone, which then recovers from its journal.
pub(super) async fn serve(tenure: Tenure, surroundings: Arc<Surroundings>, recoveries: Arc<Recoveries>) {
    let mut pause = Duration::ZERO;
    loop {
        let (life, started) = (Tenure { stop: tenure.stop.child_token(), ..tenure.clone() }, Instant::now());
        let end_of_life = life.stop.clone().drop_guard();
        if !tokio::spawn(live(life, surroundings.clone(), recoveries.clone()))
            .await
            .is_err_and(|error| error.is_panic())
        {
            return;
        }
        drop(end_of_life);
        pause = pause_after_panic(pause, started.elapsed());
        let keeps_failing = pause > RETRY_PAUSE;
        let fault = "its owner keeps failing on a fault in Keylane; see the broker's log, and report it";
        tenure.owner.change(|state| *state = keeps_failing.then(|| Err(Refusal::Again(fault.into()))));
        if keeps_failing {
            tracing::error!(stream = %tenure.stream, "a stream keeps failing");
            report_fault(&surroundings.catalog, surroundings.membership.instance(), tenure.stream, fault.into()).await;
        }
        tenure.stop.run_until_cancelled(tokio::time::sleep(pause)).await;
    }
}

fn pause_after_panic(last: Duration, lived: Duration) -> Duration {
    if lived < 2 * LONGEST_PANIC_PAUSE { (4 * last).clamp(RETRY_PAUSE, LONGEST_PANIC_PAUSE) } else { RETRY_PAUSE }
}

async fn live(tenure: Tenure, surroundings: Arc<Surroundings>, recoveries: Arc<Recoveries>) {
    let Some(Some(recovered)) = tenure.stop.run_until_cancelled(take_over(&tenure, &surroundings, &recoveries)).await
    else {
        return;
    };
    let (snapshot, floors, replayed_bytes) = (recovered.snapshot, recovered.floors.clone(), recovered.replayed_bytes);
    let (driver, owner) = Driver::new(recovered, surroundings.clone(), tenure.stop.clone());
    tracing::info!(stream = %owner.id(), epoch = owner.epoch(), replayed_bytes, "serving a stream");
    let _counted = metrics::Owned::count();

    let (in_force, catalog) = (Arc::new(InForce::new(owner.clone())), &surroundings.catalog);
    let checkpoints = Checkpoints::new(snapshot, floors, catalog.clone());
    let reports = Reports::new(catalog.clone(), surroundings.membership.instance());
    let deriving = Deriving { catalog: catalog.clone(), bundling: surroundings.bundling };
    let mut tasks = JoinSet::new();
    tasks.spawn(driver.run());
    tasks.spawn(follow_catalog(in_force.clone(), surroundings.clone(), tenure.declared.clone()));
    tasks.spawn(keep(owner.clone(), deriving, |alarms| &alarms.deriving));
    tasks.spawn(keep(owner.clone(), Firing::default(), |alarms| &alarms.firing));
    tasks.spawn(keep(owner.clone(), Jobs::default(), |alarms| &alarms.jobs));
    tasks.spawn(keep(owner.clone(), checkpoints, |alarms| &alarms.checkpoint));
    tasks.spawn(keep(owner.clone(), Compaction, |alarms| &alarms.compaction));
    tasks.spawn(keep(owner.clone(), reports, |alarms| &alarms.report));
    tasks.spawn(keep(owner.clone(), Weighing::RowsAlone, |alarms| &alarms.weighing));
    tasks.spawn(keep(owner.clone(), Filing::new(catalog.clone()), |alarms| &alarms.filing));
    tasks.spawn(keep(owner.clone(), Clearing, |alarms| &alarms.clearing));
    tasks.spawn(keep(owner.clone(), Scrubbing::new(catalog.clone(), tenure.courier.clone()), |alarms| {
        &alarms.scrubbing
    }));
    tasks.spawn(forward(owner.clone(), tenure.courier.clone()));
    tenure.owner.change(|state| *state = Some(Ok(in_force)));

    let first_to_end = tasks.join_next().await;
    let told_to_stop = tenure.stop.is_cancelled();
    tenure.stop.cancel();
    while tasks.join_next().await.is_some() {}
    tracing::info!(stream = %owner.id(), "no longer serving a stream");
    if let Some(Ok(panic)) = first_to_end.and_then(Result::err).map(JoinError::try_into_panic) {
        std::panic::resume_unwind(panic);
    }
    if !told_to_stop {
        // Whoever fenced this owner may know of a broker that this one does not.
        surroundings.membership.refresh().await;
    }
}

async fn take_over(tenure: &Tenure, surroundings: &Arc<Surroundings>, recoveries: &Recoveries) -> Option<Recovered> {
    for tries in 1.. {
        surroundings.membership.trusted().await;
        let turn = recoveries.turn(&tenure.is_wanted).await;
        let refusal = match recover(tenure.stream, surroundings).await {
            Ok(recovered) => return Some(recovered),
            Err(refusal) => refusal,
        };
        drop(turn);
        tracing::debug!(stream = %tenure.stream, cause = %refusal, "a takeover failed");
        let is_gone = matches!(&refusal, Refusal::Problem(problem) if problem.code == Code::NotFound);
        let is_faulty = !is_gone && tries >= TRIES_BEFORE_FAULT && !matches!(refusal, Refusal::Again(_));
        if is_gone || is_faulty {
            tenure.owner.change(|state| *state = Some(Err(refusal.clone())));
        }
        if is_faulty {
            tracing::error!(stream = %tenure.stream, cause = %refusal, "cannot recover a stream");
            report_fault(&surroundings.catalog, surroundings.membership.instance(), tenure.stream, refusal.to_string())
                .await;
        }
        tokio::time::sleep(RETRY_PAUSE * tries.min(20)).await;
        if is_gone {
            break;
        }
    }
    None
}

/// Applies the catalog's settings as they change. It also passes the fence whenever brokers come or go, since an
/// idle owner would otherwise never learn that another one had served its stream for a while.
async fn follow_catalog(
    in_force: Arc<InForce>,
    surroundings: Arc<Surroundings>,
    mut declared: watch::Receiver<Declared>,
) {
    let (owner, brokers) = (&in_force.owner, surroundings.membership.changes());
    let follow = async {
        // Brokers may have changed while it was recovering, too.
        let mut confirmed = None;
        loop {
            let (latest, seen) = (declared.borrow_and_update().clone(), *brokers.read());
            let in_doubt = confirmed != Some(seen);
            if in_force.enforce_all(&latest).await.is_err() || (in_doubt && owner.run(|_| Ok(())).await.is_err()) {
                tokio::time::sleep(RETRY_PAUSE).await;
                continue;
            }
            confirmed = Some(seen);
            tokio::select! {
                biased;
                () = brokers.until(|changes| *changes != seen) => {}
                Ok(()) = declared.changed() => {}
            }
        }
    };
    let _: Answer<()> = owner.unless_stopped(follow).await;
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_stream_that_is_wanted_passes_the_idle_ones_that_were_in_line_before_it() {
        let (recoveries, idle, called) = (Recoveries::default(), Signal::default(), Signal::default());
        let _running = [(); IDLE_RECOVERIES].map(|()| recoveries.turn(&idle).now_or_never().unwrap());
        let [mut first, mut last] = [&idle, &called].map(|is_wanted| Box::pin(recoveries.turn(is_wanted)));
        assert!(first.as_mut().now_or_never().is_none() && last.as_mut().now_or_never().is_none());

        called.change(|is_wanted| *is_wanted = true);
        assert!(first.now_or_never().is_none() && last.now_or_never().is_some());
    }

    #[test]
    fn the_pause_grows_with_each_panic_until_an_owner_lasts() {
        let mut pause = Duration::ZERO;
        let pauses = [0, 0, 0, 0, 0, 0, 60].map(|lived| {
            pause = pause_after_panic(pause, Duration::from_secs(lived));
            pause.as_millis()
        });
        assert_eq!(pauses, [250, 1000, 4000, 16_000, 30_000, 30_000, 250]);
    }
}
