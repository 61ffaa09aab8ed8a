//! Each subscription's background work, a step at a time: its jobs, catching up, and what becomes of dead letters.

use std::collections::BTreeMap;

use keylane_lanes::{Job, STEP, Stage, Stream, journal::Task};
use keylane_model::{Duration, Position, SubscriptionId, Time, limits};

use super::{
    agenda::{Agenda, Load},
    catching_up::catch_up,
    chore::{AT_ONCE, Chore, RETRY_PAUSE, ROOM_POLL},
    letters::{expire, post, redrive, remove, select},
    seeking::seek,
};
use crate::{
    base::{Answer, Refusal},
    owner::{Core, Owner},
};

/// Dead letters expire in batches, so up to this much late.
const EXPIRY_SLACK: Duration = Duration::from_millis(250);
/// A subscription that is behind and has work waits for this much room, so that it catches up in few steps.
const WORTH_A_STEP: usize = 32 * limits::KIB;
/// Its own consumers ring the alarm. This is for room that another stream gives back.
const CATCH_UP_POLL: Duration = Duration::from_secs(1);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Jobs {
    failing: BTreeMap<SubscriptionId, Failure>,
}

/// One subscription's steps fail, and the others go on.
struct Failure {
    /// Where the job that failed was queued.
    job: Option<Position>,
    pause: Duration,
    retry_at: Time,
}

impl Chore for Jobs {
    const NAME: &str = "jobs";

    async fn step(&mut self, owner: &Owner) -> Answer<Option<Time>> {
        let _alone = owner.data().removing_letters.lock().await;
        let read =
            |stream: &Stream| (stream.now(), Vec::from_iter(stream.subscriptions().map(|it| Agenda::of(stream, it))));
        let (now, agendas) = owner.peek(read).await?;
        let (mut failed, mut next) = (std::mem::take(&mut self.failing), None);
        for agenda in agendas {
            let (id, job) = (agenda.id, agenda.job.as_ref().map(|job| job.queued));
            let last = failed.remove(&id);
            let outcome = match &last {
                Some(failure) if failure.job == job && now < failure.retry_at => None,
                _ => Some(advance(owner, &agenda, now).await),
            };
            let failure = match outcome {
                None => last,
                Some(Ok(more_at)) => {
                    next = next.into_iter().chain(more_at).min();
                    if last.is_some() {
                        note_fault(owner, id, None).await;
                    }
                    None
                }
                Some(Err(cause)) => {
                    if !matches!(cause, Refusal::Again(_)) {
                        if last.is_none() {
                            tracing::warn!(stream = %owner.id(), subscription = %id, %cause, "retrying a job");
                        }
                        note_fault(owner, id, Some(cause.to_string())).await;
                    }
                    let doubled = |last: Failure| Duration::from_millis(2 * last.pause.as_millis());
                    let pause = last.map_or(RETRY_PAUSE, doubled).min(LONGEST_RETRY_PAUSE);
                    Some(Failure { job, pause, retry_at: now + pause })
                }
            };
            self.failing.extend(failure.map(|failure| (id, failure)));
        }
        Ok(self.failing.values().map(|failure| failure.retry_at).chain(next).min())
    }
}

/// For the diagnosis. If the owner is changing, the next one finds out for itself.
async fn note_fault(owner: &Owner, id: SubscriptionId, fault: Option<String>) {
    let note = move |core: &mut Core| {
        core.job_faults.remove(&id);
        core.job_faults.extend(fault.map(|fault| (id, fault)));
        Ok(())
    };
    let _ = owner.submit(note).await;
}

/// Takes one step, and says when there is another.
async fn advance(owner: &Owner, agenda: &Agenda, now: Time) -> Answer<Option<Time>> {
    let mut next = None;
    if let Some(job) = &agenda.job {
        if work_on(owner, agenda, job).await? {
            return Ok(AT_ONCE);
        }
        next = Some(now + ROOM_POLL);
    } else if let Some(name) = &agenda.posts_letters_as
        && post(owner, agenda, name).await?
    {
        return Ok(AT_ONCE);
    } else if let Some((at, signature)) = agenda.expiry {
        if at + EXPIRY_SLACK <= now {
            return expire(owner, agenda.id, signature, now, agenda.retention).await.map(|()| AT_ONCE);
        }
        next = Some(at + EXPIRY_SLACK);
    }
    // A seek catches up by itself, in step with its refill.
    let is_seeking = agenda.job.as_ref().is_some_and(|job| matches!(job.task, Task::Seek { .. }));
    let Some(lacking) = agenda.lacking.clone().filter(|_| !is_seeking) else { return Ok(next) };
    let account = owner.lane_memory(&agenda.project, agenda.is_local);
    // Retention waits for these, so they do not wait for room.
    if let Some(overdue) = agenda.overdue_lag {
        return catch_up(owner, agenda, lacking.start..overdue, None, Load::regardless(&account))
            .await
            .map(|()| AT_ONCE);
    }
    if account.room() >= if agenda.has_work { WORTH_A_STEP } else { usize::from(agenda.has_lanes) } {
        return catch_up(owner, agenda, lacking, None, Load::within(&account)).await.map(|()| AT_ONCE);
    }
    Ok(next.into_iter().chain([now + CATCH_UP_POLL]).min())
}

/// Says whether it took a step. It takes none while it waits for room.
async fn work_on(owner: &Owner, agenda: &Agenda, job: &Job) -> Answer<bool> {
    let (selector, limit) = match &job.task {
        Task::Seek { .. } => return seek(owner, agenda, job).await,
        Task::Unblock { .. } => return agenda.change(owner, Stream::unblock_some).await.map(|()| true),
        Task::Redrive { selector, limit } | Task::Discard { selector, limit } => (selector, limit),
    };
    let (account, is_redrive) =
        (owner.lane_memory(&agenda.project, agenda.is_local), matches!(job.task, Task::Redrive { .. }));
    if is_redrive && (agenda.lacking.is_some() || agenda.has_work && account.room() == 0) {
        return Ok(false);
    }
    let from = if let Stage::Letters { next } = job.stage { next } else { Position::default() };
    let left = limit.map_or(u64::MAX, |limit| limit.saturating_sub(job.count));
    let mut letters = match left {
        0 => Vec::new(),
        _ => select(owner, agenda.id, selector, from, |letter| letter.died < job.queued).await?,
    };
    letters.truncate(left.min(STEP as u64) as usize);
    if letters.is_empty() {
        agenda.change(owner, Stream::finish_job).await?;
    } else if is_redrive {
        redrive(owner, agenda, letters, Load::within(&account)).await?;
    } else {
        remove(owner, agenda, &letters).await?;
    }
    Ok(true)
}
