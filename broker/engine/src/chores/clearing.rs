//! The first part of an erasure, which its caller waits for: counting, and removing what outlives the log.

use keylane_lanes::{
    Erasure, ErasureStage, STEP, Stream,
    journal::{Hidden, OperationRecord, Progress},
};
use keylane_model::{OperationId, SubscriptionId, Time};

use super::chore::{AT_ONCE, Chore};
use crate::{
    base::{Answer, Refusal},
    owner::{Core, Owner},
    storage::{
        derived::{Letter, operations},
        erasing::{HiddenLetters, HiddenSchedule, Survey, count},
    },
};

/// So many share one pass.
const BATCH: usize = 100;

pub(crate) struct Clearing;

impl Chore for Clearing {
    const NAME: &str = "clearing";

    async fn step(&mut self, owner: &Owner) -> Answer<Option<Time>> {
        let read = |stream: &Stream| {
            let is_due = |it: &&Erasure| matches!(it.stage, ErasureStage::Counting | ErasureStage::Removing);
            let due: Vec<_> = stream.erasures().filter(is_due).take(BATCH).cloned().collect();
            let subscriptions = stream.subscriptions().map(|it| (it.id(), it.dead_groups().next().is_some()));
            (!due.is_empty()).then(|| (due, Survey::of(stream), Vec::from_iter(subscriptions), stream.scheduled()))
        };
        let Some((due, survey, subscriptions, scheduled)) = owner.peek(read).await? else { return Ok(None) };
        let batch: Hidden = due.iter().map(|erasure| (erasure.hash, erasure.position)).collect();
        owner.caught_up().await?;
        if due.iter().any(|erasure| erasure.stage == ErasureStage::Counting) {
            let mut tallies = count(owner.data(), &batch, &survey).await?;
            let counted =
                |it: &Erasure| (it.number(), Progress::Counted(tallies.remove(&it.position).unwrap_or_default()));
            let steps = due.iter().map(counted).collect();
            owner.change(|stream| stream.advance_erasures(steps)).await?;
        }
        if scheduled > 0 {
            cancel_scheduled(owner, &batch).await?;
        }
        for (id, has_letters) in subscriptions {
            if has_letters {
                remove_letters(owner, id, &batch).await?;
            }
            redact_operations(owner, id, &due).await?;
        }
        let steps = due.iter().map(|erasure| (erasure.number(), Progress::Removed)).collect();
        owner.change(|stream| stream.advance_erasures(steps)).await.map(|()| AT_ONCE)
    }
}

/// Waits out a removal that is being committed, and then for its rows.
async fn settle(owner: &Owner) -> Answer<()> {
    owner.peek(|_| ()).await?;
    owner.caught_up().await
}

/// Nothing else removes a hidden message but a cancel that was under way, so the lock is held only to wait for that.
async fn cancel_scheduled(owner: &Owner, batch: &Hidden) -> Answer<()> {
    drop(owner.data().unscheduling.lock().await);
    settle(owner).await?;
    let mut hidden = HiddenSchedule::new(owner.data().schedule(), batch);
    loop {
        owner.room_to_derive().await?;
        let read_through = owner.data().derived.through();
        let Some(found) = hidden.next().await? else { return Ok(()) };
        let cancel = move |core: &mut Core| Ok(found.into_iter().all(|waiting| core.cancel(waiting, read_through)));
        if !owner.submit(cancel).await? {
            return Err(Refusal::Again("its timers are being read again".into()));
        }
    }
}

async fn remove_letters(owner: &Owner, id: SubscriptionId, batch: &Hidden) -> Answer<()> {
    let _alone = owner.data().removing_letters.lock().await;
    settle(owner).await?;
    let mut hidden = HiddenLetters::new(owner.data().letters(id), batch);
    while let Some(found) = hidden.next().await? {
        let letters = found.iter().map(Letter::reference).collect();
        owner.room_to_derive().await?;
        owner.change(move |stream| stream.remove_erased_letters(id, letters)).await?;
    }
    Ok(())
}

async fn redact_operations(owner: &Owner, subscription: SubscriptionId, erasures: &[Erasure]) -> Answer<()> {
    let names_keys = |OperationRecord { operation, .. }: &OperationRecord| {
        let keys = operation.keys();
        erasures.iter().any(|erasure| operation.stamp.number < erasure.number() && erasure.hash.covers(&keys))
    };
    let mut last = erasures.iter().map(Erasure::number).max();
    while let Some(number) = last {
        let newest =
            operations::newest(&*owner.data().depot.store, owner.id(), OperationId { number, subscription }, STEP);
        let mut records = newest.await?;
        last = records.get(STEP - 1).map(|oldest| oldest.operation.stamp.number - 1);
        records.retain(names_keys);
        if !records.is_empty() {
            owner
                .change(move |stream| records.into_iter().for_each(|record| stream.redact(subscription, record)))
                .await?;
        }
    }
    Ok(())
}
