//! Becoming a stream's owner: a snapshot, the entries since, and a takeover entry that fences the last owner.

use std::ops::RangeInclusive;

use keylane_lanes::{Effect, Entry, Stream, journal::Fact};
use keylane_model::{Code, Seq, StreamId};
use keylane_store::{
    Appended, Permanence,
    catalog::{Catalog, Floors, Mark},
};
use tokio::time::Instant;

use super::Surroundings;
use crate::{
    base::{Answer, Refusal, heavy},
    storage::{Index, Journal, derived::inherit, is_closed, snapshot},
};

const REPLAY_ENTRIES: usize = 1024;

pub(crate) struct Recovered {
    pub stream: Stream,
    pub journal: Journal,
    pub index: Index,
    /// The effects that the stored rows do not reflect yet.
    pub effects: Vec<(Seq, Effect)>,
    pub snapshot: snapshot::Header,
    pub replayed_bytes: u64,
    pub floors: Floors,
    pub writer: u64,
    /// When its takeover entry became durable.
    pub taken_at: Instant,
    derived_through: Seq,
    next: Seq,
}

pub(crate) async fn recover(id: StreamId, surroundings: &Surroundings) -> Answer<Recovered> {
    let Surroundings { depot, catalog, membership, .. } = surroundings;
    let (store, environment) = (&*depot.store, &depot.environment);
    let (was_closed, first_floors) = futures::try_join!(is_closed(store, id), floors(catalog, id))?;
    if was_closed {
        return Err(deleted());
    }
    let (snapshot, mut stream) = snapshot::newest(store, id).await?;
    stream.keep_histories_within(surroundings.lane_memory.history_room());
    let mut state = Recovered {
        index: Index::new(id, depot.clone(), stream.index()),
        journal: Journal::new(id, depot.clone()),
        stream,
        effects: Vec::new(),
        snapshot,
        replayed_bytes: 0,
        floors: first_floors,
        writer: environment.random(),
        taken_at: Instant::now(),
        derived_through: catalog.get::<Mark>(&id.to_string()).await?.map_or(0, |mark| mark.derived_through),
        next: snapshot.base.max(1),
    };
    let mut receipt_key = [0; 32];
    receipt_key.as_chunks_mut().0.fill_with(|| environment.random().to_be_bytes());
    let takeover = loop {
        state.catch_up().await?;
        let now = membership.trusted_time().filter(|_| membership.owns(id)).ok_or_else(Refusal::moving)?;
        let takeover = state.stream.takeover(now, state.writer, receipt_key);
        if state.journal.append(&takeover, takeover.encode(), Permanence::Permanent).await == Some(Appended::Durable) {
            break takeover;
        }
    };
    state.taken_at = Instant::now();
    let first_floors = std::mem::replace(&mut state.floors, floors(catalog, id).await?);
    check_replay(snapshot.base.max(1)..=takeover.seq, [first_floors.journal, state.floors.journal])?;
    // A purge leaves gaps too, and no floor.
    if is_closed(store, id).await? {
        return Err(deleted());
    }
    state.apply(&takeover)?;
    state.effects = inherit(catalog, (id, takeover.seq), state.effects).await?;
    Ok(state)
}

/// Holds the entries that a recovery went through against the journal's floor, as it was before and after.
fn check_replay(entries: RangeInclusive<Seq>, [first_floor, floor]: [Seq; 2]) -> Answer<()> {
    // A gap that trimming left meanwhile may have looked like the end, or have had another broker's takeover in it.
    if floor > first_floor.max(*entries.start()) {
        return Err(Refusal::Again("its journal was trimmed while a new owner read it".into()));
    }
    // A replay starts below the floor if snapshots are damaged, or went while they were read. It may still be whole.
    if floor > *entries.end() {
        return Err(Refusal::unreadable("the journal", "it was trimmed past the snapshot"));
    }
    Ok(())
}

async fn floors(catalog: &Catalog, id: StreamId) -> Answer<Floors> {
    Ok(catalog.get(&id.to_string()).await?.unwrap_or(Floors { stream: id, journal: 0, idempotency_keys: 0 }))
}

impl Recovered {
    async fn catch_up(&mut self) -> Answer<()> {
        loop {
            let entries = self.journal.scan(self.next, Seq::MAX, REPLAY_ENTRIES).await?;
            if entries.is_empty() && self.next > self.stream.seq() {
                return Ok(());
            }
            if entries.is_empty() {
                return Err(self.gap());
            }
            let bytes = entries.iter().map(|(_, bytes)| bytes).sum();
            heavy(bytes, || entries.into_iter().try_for_each(|(entry, _)| self.apply(&entry)))?;
            self.replayed_bytes += bytes as u64;
        }
    }

    fn apply(&mut self, entry: &Entry) -> Answer<()> {
        if entry.facts.contains(&Fact::Closed) {
            return Err(deleted());
        }
        if entry.seq != self.next {
            return Err(self.gap());
        }
        if entry.seq > self.stream.seq() {
            let broken = |why| Refusal::unreadable(format_args!("journal entry {}", entry.seq), why);
            self.stream.replay(entry).map_err(broken)?;
            let effects = self.stream.take_effects().into_iter().filter(|_| entry.seq > self.derived_through);
            self.effects.extend(effects.map(|effect| (entry.seq, effect)));
        }
        self.index.add(entry, self.stream.index());
        self.next += 1;
        Ok(())
    }

    fn gap(&self) -> Refusal {
        Refusal::unreadable("the journal", format_args!("entry {} is missing", self.next))
    }
}

fn deleted() -> Refusal {
    Code::NotFound.because("The stream has been deleted.").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replay_counts_unless_the_floor_has_overtaken_it_or_lies_beyond_its_end() {
        assert_eq!([[0, 0], [0, 10], [15, 15]].map(|floors| check_replay(10..=20, floors)), [Ok(()), Ok(()), Ok(())]);
        for floors in [[0, 11], [15, 16], [0, 21]] {
            assert!(matches!(check_replay(10..=20, floors), Err(Refusal::Again(_))), "{floors:?}");
        }
        assert!(matches!(check_replay(10..=20, [21, 21]), Err(Refusal::Damaged(_))));
    }
}
