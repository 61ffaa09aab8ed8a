//! Becoming a stream's owner: a snapshot, the entries since, and a takeover entry that fences the last owner.

use keylane_lanes::{Effect, Entry, Stream, journal::Fact};
use keylane_model::{Code, Seq, StreamId};
use keylane_store::{
    Appended, Permanence,
    catalog::{Floors, Mark},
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
    if is_closed(store, id).await? {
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
        floors: Floors { stream: id, journal: 0, idempotency_keys: 0 },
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
        if state.journal.append(&takeover, takeover.encode(), Permanence::Permanent).await == Appended::Durable {
            break takeover;
        }
    };
    state.taken_at = Instant::now();
    // Below the floor, what looked like the journal's end was a gap that trimming left.
    state.floors = catalog.get(&id.to_string()).await?.unwrap_or(state.floors);
    if takeover.seq < state.floors.journal {
        return Err(Refusal::unreadable("the journal", "it was trimmed past the snapshot"));
    }
    // A purge leaves gaps too, and no floor.
    if is_closed(store, id).await? {
        return Err(deleted());
    }
    state.apply(&takeover)?;
    state.effects = inherit(catalog, (id, takeover.seq), state.effects).await?;
    Ok(state)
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
