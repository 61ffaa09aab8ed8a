//! Finding the records of messages that were just leased.
//!
//! Lanes take turns, so a backlog that has left the cache is wanted from all over the journal, and reading a whole
//! entry for each message would be a hundred times too slow. Instead, passes over the journal fill a [`Window`] with
//! the messages whose turn comes next. It grows for as long as it is used, up to most of the cache.

use std::{sync::Arc, time::Duration};

use keylane_lanes::{Entry, Grant, Item, Stream};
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
    window: Option<Arc<Mutex<Window>>>,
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
    let mut search = Search { owner, subscription, grants, per_turn, found: vec![None; grants.len()], window: None };
    if search.in_memory()? > 0 {
        Box::pin(search.in_the_store()).await?;
    }
    // A window that the cache has filled by itself is left to run out.
    if search.window.as_ref().map(|window| window.lock()).is_some_and(|window| window.runs_low() && window.cost() > 0)
        && let Ok(alone) = owner.data().reading_ahead.clone().try_lock_owned()
    {
        // It is for later receives, which start one themselves if this fails.
        let _ = Box::pin(timeout_at(search.deadline(), search.start_pass(alone))).await;
    }
    let lost = |grant: &Grant| Refusal::Missing(grant.position.seq());
    search.found.into_iter().zip(grants).map(|(found, grant)| found.ok_or_else(|| lost(grant))).collect()
}

impl Search<'_> {
    fn missing(&mut self) -> impl Iterator<Item = (Position, &mut Option<Stored>)> {
        self.grants.iter().map(|grant| grant.position).zip(&mut self.found).filter(|(_, found)| found.is_none())
    }

    fn deadline(&self) -> Instant {
        Instant::now() + PATIENCE.min(self.grants[0].deadline.since(self.owner.now()).to_std() / 10)
    }

    /// Answers how many are still missing.
    fn in_memory(&mut self) -> Answer<usize> {
        let (cache, stream) = (&self.owner.data().depot.cache, self.owner.id());
        let (window, mut entry, mut missing) = (cache.window(stream, self.subscription), None, 0);
        for (position, found) in self.missing() {
            if let Some(window) = &window {
                *found = window.lock().take(position)?;
            }
            if found.is_none() {
                entry = entry.filter(|last: &Arc<Entry>| last.seq == position.seq());
                entry = entry.or_else(|| cache.entry(stream, position.seq()));
                *found = entry.as_ref().and_then(|entry| Stored::of(entry, position));
            }
            missing += usize::from(found.is_none());
        }
        self.window = window;
        Ok(missing)
    }

    async fn in_the_store(&mut self) -> Answer<()> {
        let deadline = self.deadline();
        if let Ok(alone) = timeout_at(deadline, self.owner.data().reading_ahead.clone().lock_owned()).await
            && let missing @ 1.. = self.in_memory()?
            && self.window.as_ref().is_none_or(|window| {
                let mut window = window.lock();
                window.clear_if_astray(missing);
                window.runs_low()
            })
            // If it fails or is late, the read below does without it, and reports what it meets.
            && let Ok(Ok(pass)) = timeout_at(deadline, self.start_pass(alone)).await
        {
            let _ = timeout_at(deadline, pass).await;
        }
        self.in_memory()?;
        let mut positions: Vec<_> = self.missing().map(|(position, _)| position).collect();
        positions.sort_unstable();
        self.window.iter().for_each(|window| window.lock().note_misses(positions.len()));
        let read = self.owner.data().journal.scattered(&positions).await?;
        for (position, found) in self.missing() {
            *found = read.binary_search_by_key(&position, |stored| stored.position).ok().map(|at| read[at].clone());
        }
        Ok(())
    }

    /// The pass goes on even if this receive stops waiting for it.
    async fn start_pass(&self, alone: OwnedMutexGuard<()>) -> Answer<JoinHandle<Option<()>>> {
        let Self { owner, subscription: id, grants, per_turn, .. } = *self;
        let (depot, stream, fence) = (owner.data().depot.clone(), owner.id(), grants[0].fence);
        let (window, room) = (self.window.clone().unwrap_or_default(), depot.cache.room_for_a_window());
        let plan = move |stream: &Stream| {
            let subscription = stream.subscription(id)?;
            let leased = subscription.leased_with(fence).count();
            window.lock().drop_used(leased);
            let pass = window.lock().plan(leased, room);
            let forecast = subscription.leased_with(fence).chain(subscription.upcoming(per_turn));
            Answer::Ok((Vec::from_iter(forecast.take(pass.horizon())), pass, window))
        };
        let (forecast, pass, window) = owner.peek(plan).await??;
        Ok(owner.detach(async move {
            let (_alone, wanted) = (alone, pass.choose(within(forecast, room)));
            if let Ok(haul) = Journal::new(stream, depot.clone()).haul(wanted, pass.room).await {
                window.lock().fill(&pass, haul);
                depot.cache.keep_window(stream, id, window);
            }
        }))
    }
}

/// As much of a forecast as a window could reach. An item only bounds its size, and loosely if it is small.
fn within(forecast: Vec<Item>, room: usize) -> impl Iterator<Item = Position> {
    forecast.into_iter().scan(3 * room, |left, item| {
        *left = left.checked_sub(item.max_bytes())?;
        Some(item.position())
    })
}
