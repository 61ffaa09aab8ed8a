//! Reading a few records from each of many entries, without filling the cache with the rest.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use keylane_lanes::journal::{Body, Content, Packed, pick};
use keylane_model::Position;
use keylane_store::{RowKey, Table};

use super::{Journal, Pass, Stored};
use crate::base::{Answer, Refusal};

/// Few enough for a reply to stay in the processor's cache, on both sides.
const READ_ENTRIES: usize = 8;
/// The store sends some groups of entries while others are taken apart.
const READS_IN_FLIGHT: usize = 4;

impl Journal {
    /// The records at these sorted positions, leaving out those that were trimmed.
    pub async fn scattered(&self, positions: &[Position]) -> Answer<Vec<Stored>> {
        let mut records = Vec::with_capacity(positions.len());
        for group in groups(positions) {
            for (position, packed) in self.read_group(group).await?.0 {
                records.push(Stored::unpack(position, &packed)?);
            }
        }
        Ok(records)
    }

    /// Gives a pass its messages with their contents, as far as they fit.
    pub async fn gather(&self, pass: &mut Pass) -> Answer<()> {
        let groups = stream::iter(groups(&pass.positions()));
        let mut reads = groups.map(|group| self.read_group(group)).buffered(READS_IN_FLIGHT);
        while let Some(read) = reads.next().await {
            let ((records, entries), mut last_chunk) = (read?, None);
            pass.entries_read += entries;
            for (position, mut packed) in records {
                if !packed.is_inline()
                    && let mut stored = Stored::unpack(position, &packed)?
                    && let Body::Chunked { chunk, index, .. } = stored.record.body
                {
                    let contents = match last_chunk.filter(|(last, _)| *last == chunk) {
                        Some((_, contents)) => contents,
                        None => self.chunk(chunk).await?,
                    };
                    let content: Option<&Content> = contents.get(index as usize);
                    stored.record.body = content.cloned().map_or(stored.record.body, Body::Inline);
                    (packed, last_chunk) = (stored.pack(), Some((chunk, contents)));
                }
                if !pass.push(position, packed) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// It also answers how many entries came from the store.
    async fn read_group(&self, positions: Vec<Position>) -> Answer<(Vec<(Position, Packed)>, usize)> {
        let (mut records, mut cold) = (Vec::with_capacity(positions.len()), BTreeMap::new());
        for wanted in by_entry(&positions) {
            let Some(entry) = self.depot.cache.entry(self.stream, wanted[0].seq()) else {
                cold.insert(wanted[0].seq(), wanted);
                continue;
            };
            records.extend(wanted.iter().filter_map(|at| Some((*at, Packed::of(entry.at, entry.record(at.index())?)))));
        }
        if cold.is_empty() {
            return Ok((records, 0));
        }
        let keys = cold.keys().map(|seq| RowKey::of_entry(self.stream, *seq)).collect();
        for row in self.depot.store.get(Table::Journal, keys).await? {
            let seq = row.key.0[1];
            let indexes = cold.get(&seq).copied().unwrap_or_default().iter().map(|position| position.index());
            let damaged = |why| Refusal::unreadable(format_args!("journal entry {seq}"), why);
            let picked = pick(&row.value, indexes).map_err(damaged)?;
            records.extend(picked.into_iter().map(|(index, packed)| (Position::new(seq, index), packed)));
        }
        records.sort_by_key(|(position, _)| *position);
        Ok((records, cold.len()))
    }
}

fn by_entry(positions: &[Position]) -> impl Iterator<Item = &[Position]> {
    positions.chunk_by(|one, next| one.seq() == next.seq())
}

/// As many positions as one read covers.
fn groups(positions: &[Position]) -> Vec<Vec<Position>> {
    by_entry(positions).collect::<Vec<_>>().chunks(READ_ENTRIES).map(<[_]>::concat).collect()
}
