//! Finding the records of messages that were just leased.
//!
//! Lanes take turns, so a backlog that has left the cache is wanted from all over the journal, and reading a whole
//! entry for each message would be a hundred times too slow. Instead, one pass over the journal fills a window with
//! the messages whose turn comes next. Windows double for as long as they are used, up to most of the cache.

use std::{sync::Arc, time::Duration};

use keylane_lanes::{Entry, Grant, Item, Stream, journal::Fence};
use keylane_model::{Position, SubscriptionId};
use tokio::{
    sync::OwnedMutexGuard,
    time::{Instant, timeout_at},
};

use crate::{
    base::{Answer, Refusal},
    owner::Owner,
    storage::{Journal, Stored},
};

/// Leases run while a receive waits for a pass. After this long, or a tenth of them, it reads its own messages.
const PATIENCE: Duration = Duration::from_secs(2);
const SHORTEST_WINDOW: usize = 8;

/// One receive's messages, as far as they have been found.
struct Search<'a> {
    owner: &'a Owner,
    subscription: SubscriptionId,
    grants: &'a [Grant],
    found: Vec<Option<Stored>>,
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
    let mut search = Search { owner, subscription, grants, found: vec![None; grants.len()] };
    if search.in_memory()? > 0 {
        Box::pin(search.in_the_store(per_turn)).await?;
    }
    let lost = |grant: &Grant| Refusal::Missing(grant.position.seq());
    search.found.into_iter().zip(grants).map(|(found, grant)| found.ok_or_else(|| lost(grant))).collect()
}

impl Search<'_> {
    fn missing(&mut self) -> impl Iterator<Item = (Position, &mut Option<Stored>)> {
        self.grants.iter().map(|grant| grant.position).zip(&mut self.found).filter(|(_, found)| found.is_none())
    }

    /// Answers how many are still missing.
    fn in_memory(&mut self) -> Answer<usize> {
        let (cache, stream) = (&self.owner.data().depot.cache, self.owner.id());
        let (window, mut entry, mut missing) = (cache.window(stream, self.subscription), None, 0);
        for (position, found) in self.missing() {
            if let Some(window) = &window {
                *found = window.take(position)?;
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

    async fn in_the_store(&mut self, per_turn: usize) -> Answer<()> {
        let left = self.grants[0].deadline.since(self.owner.now());
        let deadline = Instant::now() + PATIENCE.min(left.to_std() / 10);
        if let Ok(alone) = timeout_at(deadline, self.owner.data().reading_ahead.clone().lock_owned()).await
            && let missing @ 1.. = self.in_memory()?
        {
            // If it fails or is late, the read below does without it, and reports what it meets.
            let _ = timeout_at(deadline, self.read_ahead(alone, missing, per_turn)).await;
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

    /// Replaces the window if that is worth it. The pass goes on even if this receive stops waiting for it.
    async fn read_ahead(&self, alone: OwnedMutexGuard<()>, missing: usize, per_turn: usize) -> Answer<()> {
        let Self { owner, subscription, grants, .. } = *self;
        let (depot, stream) = (owner.data().depot.clone(), owner.id());
        let (last, room) = (depot.cache.window(stream, subscription), depot.cache.room_for_a_window());
        if last.as_ref().is_some_and(|last| !last.is_spent_after(missing)) {
            return Ok(());
        }
        let length = last.map_or(0, |last| last.next_length(room)).max(SHORTEST_WINDOW);
        let fence = grants[0].fence;
        let positions = owner.peek(move |stream| forecast(stream, subscription, fence, per_turn, length, room)).await?;
        let pass = async move {
            let _alone = alone;
            depot.cache.drop_window(stream, subscription);
            if let Ok(window) = Journal::new(stream, depot.clone()).window(positions, room).await {
                depot.cache.keep_window(stream, subscription, window);
            }
        };
        owner.detach(pass).await;
        Ok(())
    }
}

fn forecast(
    stream: &Stream,
    id: SubscriptionId,
    fence: Fence,
    per_turn: usize,
    length: usize,
    room: usize,
) -> Vec<Position> {
    // An item only bounds its size, and loosely if it is small.
    let mut left = Some(2 * room);
    let fits = |item: &Item| {
        left = left.and_then(|left| left.checked_sub(item.max_bytes()));
        left.is_some()
    };
    let Ok(subscription) = stream.subscription(id) else { return Vec::new() };
    let length = length.max(2 * subscription.leased_with(fence).count());
    let wanted = subscription.leased_with(fence).chain(subscription.upcoming(per_turn));
    wanted.take(length).take_while(fits).map(Item::position).collect()
}
