//! Finding the records of messages that were just leased.
//!
//! Lanes take turns, so a backlog that has left the cache is wanted from all over the journal, and reading a whole
//! entry for each message would be a hundred times too slow. Instead, passes over the journal keep a [`Window`] stocked
//! with the messages whose turn comes next.

use std::{sync::Arc, time::Duration};

use keylane_lanes::{Entry, Grant, Stream};
use keylane_model::{Position, SubscriptionId};
use parking_lot::Mutex;
use tokio::{
    sync::OwnedMutexGuard,
    task::JoinHandle,
    time::{Instant, timeout_at},
};

use crate::{
    base::{Answer, Refusal},
    owner::Owner,
    storage::{Journal, Stored, Window},
};

/// Leases run while a receive waits for a pass. After this long, or a tenth of them, it reads its own messages.
const PATIENCE: Duration = Duration::from_secs(2);

/// One receive's messages, as far as they have been found.
struct Search<'a> {
    owner: &'a Owner,
    subscription: SubscriptionId,
    grants: &'a [Grant],
    per_turn: usize,
    found: Vec<Option<Stored>>,
    has_used_the_window: bool,
}

pub(super) async fn leased(
    owner: &Owner,
    subscription: SubscriptionId,
    grants: &[Grant],
    per_turn: usize,
) -> Answer<Vec<Stored>> {
    if grants.is_empty() {
        return Ok(Vec::new());
    }
    let found = vec![None; grants.len()];
    let mut search = Search { owner, subscription, grants, per_turn, found, has_used_the_window: false };
    if search.in_memory()? > 0 {
        Box::pin(search.in_the_store()).await?;
    }
    if search.has_used_the_window
        && let Ok(alone) = owner.data().reading_ahead.clone().try_lock_owned()
    {
        // If it fails or is late, a receive that lacks a message tries again.
        let _ = timeout_at(search.deadline(), Box::pin(search.start_pass(alone))).await;
    }
    let lost = |grant: &Grant| Refusal::Missing(grant.position.seq());
    search.found.into_iter().zip(grants).map(|(found, grant)| found.ok_or_else(|| lost(grant))).collect()
}

impl Search<'_> {
    fn window(&self) -> Option<Arc<Mutex<Window>>> {
        self.owner.data().depot.cache.window(self.owner.id(), self.subscription)
    }

    fn deadline(&self) -> Instant {
        Instant::now() + PATIENCE.min(self.grants[0].deadline.since(self.owner.now()).to_std() / 10)
    }

    fn missing(&mut self) -> impl Iterator<Item = (Position, &mut Option<Stored>)> {
        self.grants.iter().map(|grant| grant.position).zip(&mut self.found).filter(|(_, found)| found.is_none())
    }

    /// Answers how many are still missing.
    fn in_memory(&mut self) -> Answer<usize> {
        let (cache, stream) = (&self.owner.data().depot.cache, self.owner.id());
        let (window, mut entry, mut missing) = (self.window(), None, 0);
        for (grant, found) in self.grants.iter().zip(&mut self.found).filter(|(_, found)| found.is_none()) {
            let position = grant.position;
            if let Some(window) = &window {
                *found = window.lock().take(grant)?;
                self.has_used_the_window |= found.is_some();
            }
            if found.is_none() {
                entry = entry.filter(|last: &Arc<Entry>| last.seq == position.seq());
                entry = entry.or_else(|| cache.entry(stream, position.seq()));
                *found = entry.as_ref().and_then(|entry| Stored::of(entry, position));
            }
            missing += usize::from(found.is_none());
        }
        Ok(missing)
    }

    async fn in_the_store(&mut self) -> Answer<()> {
        let deadline = self.deadline();
        if let Ok(alone) = timeout_at(deadline, self.owner.data().reading_ahead.clone().lock_owned()).await
            && self.in_memory()? > 0
            && let Ok(Ok(Some(pass))) = timeout_at(deadline, self.start_pass(alone)).await
        {
            // If it fails or is late, the read below does without it, and reports what it meets.
            let _ = timeout_at(deadline, pass).await;
        }
        self.in_memory()?;
        let mut positions: Vec<_> = self.missing().map(|(position, _)| position).collect();
        positions.sort_unstable();
        let read = self.owner.data().journal.scattered(&positions).await?;
        for (position, found) in self.missing() {
            *found = read.binary_search_by_key(&position, |stored| stored.position).ok().map(|at| read[at].clone());
        }
        Ok(())
    }

    /// Reads on, if the window has room or this receive lacks messages. The pass needs nobody to wait for it.
    async fn start_pass(&mut self, alone: OwnedMutexGuard<()>) -> Answer<Option<JoinHandle<Option<()>>>> {
        let Self { owner, subscription, per_turn, .. } = *self;
        let (depot, stream, fence) = (owner.data().depot.clone(), owner.id(), self.grants[0].fence);
        let (window, room) = (self.window().unwrap_or_default(), depot.cache.room_for_a_window(stream, subscription));
        let missing: Vec<_> = self.missing().map(|(position, _)| position).collect();
        let planner = window.lock().replan_if_due(&missing, room);
        if let Some(planner) = planner {
            let forecast = move |stream: &Stream| {
                let found = stream.subscription(subscription)?;
                Ok((Vec::from_iter(found.leased_with(fence)), planner.enough_of(found.upcoming(per_turn)), planner))
            };
            let forecast: Answer<_> = owner.peek(forecast).await?;
            let (leased, upcoming, planner) = forecast?;
            let plan = planner.plan(&leased, &upcoming, !missing.is_empty());
            window.lock().follow(plan, room);
        }
        let Some(mut pass) = window.lock().next_pass(&missing, room) else { return Ok(None) };
        Ok(Some(owner.detach(async move {
            let _alone = alone;
            if Journal::new(stream, depot.clone()).gather(&mut pass).await.is_ok() {
                window.lock().add(pass);
                depot.cache.keep_window(stream, subscription, window);
            }
        })))
    }
}
