//! Writing and reading one stream's entries.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use keylane_lanes::{
    Entry,
    journal::{ChunkId, Fact},
};
use keylane_model::{Position, Seq, StreamId, Time};
use keylane_store::{Appended, Direction, KeyRange, Permanence, Row, RowKey, Store, Table};
use parking_lot::Mutex;

use super::{Depot, Stored};
use crate::base::{Answer, Refusal, decode};

/// The most entries that one read asks for by number.
const FETCH_ENTRIES: usize = 32;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Journal {
    pub(super) stream: StreamId,
    pub(super) depot: Arc<Depot>,
    /// The chunks that this owner has labelled, each with whether its contents lack an entry.
    pub(super) staged: Mutex<BTreeMap<ChunkId, Vec<bool>>>,
}

impl Journal {
    pub fn new(stream: StreamId, depot: Arc<Depot>) -> Self {
        Self { stream, depot, staged: Mutex::default() }
    }

    /// Appends an entry. An error does not undo a write, so it tries the same bytes until the place is taken.
    /// `None` says that another owner has it now, but that a try which failed may have had it first.
    pub async fn append(&self, entry: &Entry, bytes: Bytes, permanence: Permanence) -> Option<Appended> {
        let (store, mut tries) = (&self.depot.store, 0);
        let try_once = || {
            tries += 1;
            store.append(self.stream, entry.seq, bytes.clone(), permanence)
        };
        let outcome = self.insist(try_once).await;
        if outcome == Appended::Durable || tries == 1 {
            return Some(outcome);
        }
        // If an earlier try wrote it, the next owner may have scrubbed it since, or had it trimmed.
        let rows = self.insist(|| store.get(Table::Journal, vec![RowKey::of_entry(self.stream, entry.seq)])).await;
        let is_own = rows.iter().any(|row| decode_entry(row).is_ok_and(|found| found.writer == entry.writer));
        is_own.then_some(Appended::Durable)
    }

    /// What appending after `seq` would meet: the fence for replies that wrote nothing.
    pub async fn confirm(&self, seq: Seq) -> Appended {
        let taken = self.insist(|| self.depot.store.is_taken(self.stream, seq + 1)).await;
        if taken { Appended::Fenced } else { Appended::Durable }
    }

    async fn insist<T, F: Future<Output = keylane_store::Result<T>>>(&self, mut call: impl FnMut() -> F) -> T {
        let mut failures = 0_u32;
        loop {
            match call().await {
                Ok(outcome) => return outcome,
                Err(error) if failures == 0 => tracing::warn!(stream = %self.stream, %error, "retrying a commit"),
                Err(_) => {}
            }
            failures = failures.saturating_add(1);
            tokio::time::sleep(RETRY_PAUSE * failures.min(5)).await;
        }
    }

    /// The first entries from `first` through `last`, at most `limit`. They bypass the cache.
    pub async fn scan(&self, first: Seq, last: Seq, limit: usize) -> Answer<Vec<(Entry, usize)>> {
        let range = KeyRange::between(&[self.stream.0, first], &[self.stream.0, last]);
        let rows = self.depot.store.scan(Table::Journal, range, Direction::Forward, limit).await?;
        rows.iter().map(|row| Ok((decode_entry(row)?, row.value.len()))).collect()
    }

    /// Shows `visit` the entries with these numbers, in order, leaving out those that were trimmed.
    pub async fn visit(&self, seqs: &[Seq], mut visit: impl FnMut(&Arc<Entry>)) -> Answer<()> {
        for group in seqs.chunks(FETCH_ENTRIES) {
            let cached = |seq: &Seq| Some((*seq, self.depot.cache.entry(self.stream, *seq)?));
            let mut entries: BTreeMap<_, _> = group.iter().filter_map(cached).collect();
            let missing = group.iter().filter(|seq| !entries.contains_key(seq));
            let keys = missing.map(|seq| RowKey::of_entry(self.stream, *seq)).collect::<Vec<_>>();
            if !keys.is_empty() {
                for row in self.depot.store.get(Table::Journal, keys).await? {
                    let entry = Arc::new(decode_entry(&row)?);
                    self.depot.cache.keep_entry(self.stream, entry.clone());
                    entries.insert(entry.seq, entry);
                }
            }
            entries.values().for_each(&mut visit);
        }
        Ok(())
    }

    pub async fn entry(&self, seq: Seq) -> Answer<Arc<Entry>> {
        let mut found = self.depot.cache.entry(self.stream, seq);
        if found.is_none() {
            self.visit(&[seq], |entry| found = Some(entry.clone())).await?;
        }
        found.ok_or(Refusal::Missing(seq))
    }

    /// The time of the entry that a position is in.
    pub async fn time_at(&self, position: Option<Position>) -> Answer<Option<Time>> {
        let Some(position) = position else { return Ok(None) };
        Ok(Some(self.entry(position.seq()).await?.at))
    }

    /// The records at these positions, in the order given.
    pub async fn records(&self, positions: &[Position]) -> Answer<Vec<Stored>> {
        let mut wanted: Vec<_> = positions.iter().copied().zip(0..).collect();
        wanted.sort_unstable();
        let mut seqs: Vec<_> = wanted.iter().map(|(position, _)| position.seq()).collect();
        seqs.dedup();
        let mut records = vec![None; positions.len()];
        self.visit(&seqs, |entry| {
            let here = &wanted[wanted.partition_point(|(position, _)| position.seq() < entry.seq)..];
            for &(position, place) in here.iter().take_while(|(position, _)| position.seq() == entry.seq) {
                records[place as usize] = Stored::of(entry, position);
            }
        })
        .await?;
        records
            .into_iter()
            .zip(positions)
            .map(|(record, at)| record.ok_or_else(|| Refusal::Missing(at.seq())))
            .collect()
    }

    /// Those of these entries that exist, with their sizes. They bypass the cache.
    pub async fn fetch(&self, seqs: impl Iterator<Item = Seq>) -> Answer<Vec<(Entry, usize)>> {
        let rows = self.depot.store.get(Table::Journal, seqs.map(|seq| RowKey::of_entry(self.stream, seq)).collect());
        rows.await?.iter().map(|row| Ok((decode_entry(row)?, row.value.len()))).collect()
    }
}

fn decode_entry(row: &Row) -> Answer<Entry> {
    decode(format_args!("journal entry {}", row.key.0[1]), &row.value)
}

/// The number of a journal's last entry, and whether that one closed it.
async fn tail(store: &dyn Store, stream: StreamId) -> Answer<(Seq, bool)> {
    let last = store.scan(Table::Journal, KeyRange::prefix(&[stream.0]), Direction::Backward, 1).await?.pop();
    let closes = |row: &Row| decode_entry(row).is_ok_and(|entry| entry.facts.contains(&Fact::Closed));
    Ok(last.map_or((0, false), |row| (row.key.0[1], closes(&row))))
}

pub async fn is_closed(store: &dyn Store, stream: StreamId) -> Answer<bool> {
    Ok(tail(store, stream).await?.1)
}

/// Whether a stream has been served, and not deleted.
pub(crate) async fn is_open(store: &dyn Store, stream: StreamId) -> Answer<bool> {
    Ok(matches!(tail(store, stream).await?, (1.., false)))
}

/// Ends a deleted stream's journal with an entry that stays for good, so that no owner can ever add to it.
pub async fn close(store: &dyn Store, stream: StreamId, at: Time) -> Answer<()> {
    while let (last, false) = tail(store, stream).await? {
        let entry =
            Entry { seq: last + 1, writer: 0, at, first_offset: 0, facts: vec![Fact::Closed], about: Vec::new() };
        store.append(stream, entry.seq, entry.encode(), Permanence::Permanent).await?;
    }
    Ok(())
}
