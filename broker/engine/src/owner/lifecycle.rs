//! One broker's time as a stream's owner, from recovery until it is fenced or told to stop.

use std::{sync::Arc, time::Duration};

use keylane_model::{Code, StreamId};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;

use super::{
    Declared, Owner,
    commit::{CommitLoop, MAILBOX_COMMANDS},
    receipt::Signer,
    recovery::{Recovered, recover},
};
use crate::{
    chores::{self, Checkpoints, Compaction, Firing, Jobs, Reports},
    derived::{Derived, Deriving},
    metrics,
    refusal::{Answer, Refusal},
    resources::Resources,
    signal::Signal,
};

/// A recovery that has failed this often is not just a hiccup of the database, so the stream's status shows it.
const TRIES_BEFORE_FAULT: u32 = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// How the supervisor and one owner's task see each other.
pub(crate) struct Tenure {
    pub stream: StreamId,
    /// `None` during the first recovery.
    pub owner: Arc<Signal<Option<Answer<Arc<Owner>>>>>,
    pub declared: watch::Receiver<Declared>,
    pub stop: CancellationToken,
}

pub(crate) async fn serve(tenure: Tenure, resources: Arc<Resources>, recoveries: Arc<tokio::sync::Semaphore>) {
    let Some(Some(recovered)) = tenure.stop.run_until_cancelled(take_over(&tenure, &resources, &recoveries)).await
    else {
        return;
    };
    let Recovered { stream, journal, index, effects, snapshot, replayed_bytes, floors, writer, .. } = recovered;
    let (sender, mailbox) = mpsc::channel(MAILBOX_COMMANDS);
    let owner = Arc::new(Owner {
        id: tenure.stream,
        epoch: stream.seq(),
        resources,
        journal,
        index: Arc::new(index),
        derived: Derived::new(effects),
        signer: Signer::new(stream.receipt_key().expect("a takeover leaves a key")),
        alarms: Default::default(),
        reading_ahead: Arc::default(),
        unscheduling: Default::default(),
        damage: Default::default(),
        account: Default::default(),
        written_bytes: replayed_bytes.into(),
        last_entry: stream.seq().into(),
        in_force: Default::default(),
        mailbox: sender,
        stop: tenure.stop.clone(),
    });
    tracing::info!(stream = %owner.id, epoch = owner.epoch, replayed_bytes, "serving a stream");
    let _counted = metrics::Owned::count();

    let mut tasks = JoinSet::new();
    tasks.spawn(CommitLoop::new(owner.clone(), stream, mailbox, writer).run());
    tasks.spawn(follow_catalog(owner.clone(), tenure.declared.clone()));
    tasks.spawn(chores::keep(owner.clone(), Deriving, |alarms| &alarms.deriving));
    tasks.spawn(chores::keep(owner.clone(), Firing::default(), |alarms| &alarms.firing));
    tasks.spawn(chores::keep(owner.clone(), Jobs, |alarms| &alarms.jobs));
    tasks.spawn(chores::keep(owner.clone(), Checkpoints::new(snapshot, floors), |alarms| &alarms.checkpoint));
    tasks.spawn(chores::keep(owner.clone(), Compaction, |alarms| &alarms.compaction));
    tasks.spawn(chores::keep(owner.clone(), Reports::default(), |alarms| &alarms.report));
    tenure.owner.change(|state| *state = Some(Ok(owner.clone())));

    // A broken invariant stops this stream alone, which then recovers from its journal.
    let told_to_stop = tasks.join_next().await.is_some_and(|ended| ended.is_ok()) && tenure.stop.is_cancelled();
    tenure.stop.cancel();
    while tasks.join_next().await.is_some() {}
    tracing::info!(stream = %owner.id, "no longer serving a stream");
    if !told_to_stop {
        // Whoever fenced this owner may know of a broker that this one does not.
        owner.resources.membership.refresh().await;
    }
}

async fn take_over(
    tenure: &Tenure,
    resources: &Arc<Resources>,
    recoveries: &tokio::sync::Semaphore,
) -> Option<Recovered> {
    for tries in 1.. {
        resources.membership.trusted().await;
        let turn = recoveries.acquire().await;
        let refusal = match recover(tenure.stream, resources).await {
            Ok(recovered) => return Some(recovered),
            Err(refusal) => refusal,
        };
        drop(turn);
        let is_gone = matches!(&refusal, Refusal::Problem(problem) if problem.code == Code::NotFound);
        let is_faulty = !is_gone && tries >= TRIES_BEFORE_FAULT && !matches!(refusal, Refusal::Again(_));
        if is_gone || is_faulty {
            tenure.owner.change(|state| *state = Some(Err(refusal.clone())));
        }
        if is_faulty {
            tracing::error!(stream = %tenure.stream, cause = %refusal, "cannot recover a stream");
            chores::report_fault(resources, tenure.stream, refusal.to_string()).await;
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
async fn follow_catalog(owner: Arc<Owner>, mut declared: watch::Receiver<Declared>) {
    let brokers = owner.resources.membership.changes();
    let follow = async {
        // Brokers may have changed while it was recovering, too.
        let mut confirmed = None;
        loop {
            let (latest, seen) = (declared.borrow_and_update().clone(), *brokers.read());
            let in_doubt = confirmed != Some(seen);
            if owner.enforce_all(&latest).await.is_err() || (in_doubt && owner.run(|_| Ok(())).await.is_err()) {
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
