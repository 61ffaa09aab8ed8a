//! Bundles: neighbouring rows that were written together, stored as one. MongoDB's cost is by the document.
//!
//! A row is either under its own key or in its bundle, which follows from that key. [`Rows`] reads both as one table.

use std::sync::OnceLock;

use bytes::Bytes;
use keylane_lanes::journal::encode_for_steps;
use keylane_model::Seq;
use keylane_store::{Direction, KeyRange, Row, RowKey, Store, Table};
use serde::{Deserialize, Serialize};

use crate::base::{Answer, decode};

/// A bundle is for this many positions in a row. It is a stored format.
const WINDOW: u64 = 64;
/// Added to the number of an order, it gives that of its bundles. It is a stored format.
pub(super) const BUNDLED: u64 = 16;
/// The most bundles that one read asks for by key, and by range.
pub(super) const FETCH_BUNDLES: usize = 128;
const SCAN_BUNDLES: usize = 1024;

/// Which rows of a table share a bundle.
pub(super) struct Layout {
    pub table: Table,
    /// `None` for an order that has no bundles.
    pub bundle_of: fn(RowKey) -> Option<RowKey>,
    /// `None` for a row that is not counted while it is in a bundle.
    pub tally_of: fn(&Row) -> Answer<Option<Counted>>,
}

/// The row of a [`Tally`], and the bytes that another row adds to it.
type Counted = (RowKey, usize);

/// A number of rows, and the bytes that they stand for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Tally {
    pub rows: i64,
    pub bytes: i64,
}

impl Tally {
    pub fn add(&mut self, more: Self) {
        self.rows += more.rows;
        self.bytes += more.bytes;
    }
}

/// The first position of the bundle that has this one.
pub(super) fn window(position: u64) -> u64 {
    position - position % WINDOW
}

/// Each key is stored as its difference from the one before, which is mostly zeros.
pub(super) fn pack(bundle: RowKey, members: Vec<Row>) -> Bytes {
    let mut last = bundle;
    let step = |Row { key, value }| (difference(std::mem::replace(&mut last, key), key).0, value);
    encode_for_steps(&Vec::from_iter(members.into_iter().map(step)))
}

pub(super) fn unpack(bundle: &Row) -> Answer<impl Iterator<Item = Row> + use<>> {
    let members: Vec<([u64; 6], Bytes)> = decode("a bundle of dead letters or scheduled messages", &bundle.value)?;
    let mut key = bundle.key;
    Ok(members.into_iter().map(move |(step, value)| {
        key = difference(key, RowKey(step));
        Row { key, value }
    }))
}

fn difference(one: RowKey, other: RowKey) -> RowKey {
    RowKey(std::array::from_fn(|word| one.0[word] ^ other.0[word]))
}

/// One table of a stream. Rows are read before bundles, since one that is written again may move into its bundle.
#[derive(Clone, Copy)]
pub(super) struct Rows<'a> {
    pub store: &'a dyn Store,
    pub layout: &'static Layout,
    pub bundles_after: &'a OnceLock<Seq>,
}

impl Rows<'_> {
    pub fn has_bundles(self) -> bool {
        self.bundles_after.get().is_some()
    }

    /// As [`Store::get`].
    pub async fn get(self, mut keys: Vec<RowKey>) -> Answer<Vec<Row>> {
        let mut rows = self.store.get(self.layout.table, keys.clone()).await?;
        if !self.has_bundles() {
            return Ok(rows);
        }
        keys.retain(|key| rows.binary_search_by_key(key, |row| row.key).is_err());
        keys.sort_unstable();
        let mut bundles: Vec<_> = keys.iter().copied().filter_map(self.layout.bundle_of).collect();
        bundles.dedup();
        for bundles in bundles.chunks(FETCH_BUNDLES) {
            for bundle in self.store.get(self.layout.table, bundles.to_vec()).await? {
                rows.extend(unpack(&bundle)?.filter(|row| keys.binary_search(&row.key).is_ok()));
            }
        }
        rows.sort_unstable_by_key(|row| row.key);
        Ok(rows)
    }

    /// As [`Store::scan`], forwards. The rows of the range must be in the same order as their bundles.
    pub async fn scan(self, mut range: KeyRange, limit: usize) -> Answer<Vec<Row>> {
        let mut rows = self.scan_alone(range, limit).await?;
        if !self.has_bundles() {
            return Ok(rows);
        }
        if let Some(last) = rows.last()
            && (rows.len() == limit || !self.scan_alone(range.after(last.key), 1).await?.is_empty())
        {
            range = range.through(last.key);
        }
        let (alone, mut bundles) = (rows.len(), self.bundles_of(range));
        let mut batch = limit / WINDOW as usize + 2;
        while rows.len() - alone < limit
            && let Some(members) = self.next_members(&mut bundles, batch).await?
        {
            rows.extend(members.into_iter().filter(|row| range.contains(row.key)));
            batch = SCAN_BUNDLES.min(4 * batch);
        }
        rows.sort_by_key(|row| row.key);
        rows.dedup_by_key(|row| row.key);
        rows.truncate(limit);
        Ok(rows)
    }

    /// The last row of a range that has whole bundles.
    pub async fn last(self, range: KeyRange) -> Answer<Option<Row>> {
        let last = |range| self.store.scan(self.layout.table, range, Direction::Backward, 1);
        let mut rows = last(range).await?;
        if self.has_bundles()
            && let Some(bundle) = last(self.bundles_of(range)).await?.pop()
        {
            rows.extend(unpack(&bundle)?);
        }
        Ok(rows.into_iter().max_by_key(|row| row.key))
    }

    /// The first rows of a range that are in no bundle.
    pub async fn scan_alone(self, range: KeyRange, limit: usize) -> Answer<Vec<Row>> {
        Ok(self.store.scan(self.layout.table, range, Direction::Forward, limit).await?)
    }

    /// What the first bundles of a range hold, after the one that has the row `after`. It is empty only at the end.
    pub async fn scan_members(self, range: KeyRange, after: Option<RowKey>) -> Answer<Vec<Row>> {
        let all = self.bundles_of(range);
        let mut bundles = after.and_then(self.layout.bundle_of).map_or(all, |last| all.after(last));
        Ok(self.next_members(&mut bundles, SCAN_BUNDLES).await?.unwrap_or_default())
    }

    pub async fn tally(self, key: RowKey) -> Answer<Tally> {
        let keys = Vec::from_iter(self.has_bundles().then_some(key));
        let row = self.store.get(self.layout.table, keys).await?.pop();
        row.map_or(Ok(Tally::default()), |row| decode("a tally", &row.value))
    }

    fn bundles_of(self, range: KeyRange) -> KeyRange {
        let [first, last] = range.ends().map(|end| (self.layout.bundle_of)(end).expect("its order has bundles"));
        KeyRange::between(&first.0, &last.0)
    }

    /// What the first bundles of a range hold. It moves the range past them.
    async fn next_members(self, bundles: &mut KeyRange, batch: usize) -> Answer<Option<Vec<Row>>> {
        let (found, mut members) = (self.scan_alone(*bundles, batch).await?, Vec::new());
        let Some(last) = found.last() else { return Ok(None) };
        *bundles = bundles.after(last.key);
        for bundle in &found {
            members.extend(unpack(bundle)?);
        }
        Ok(Some(members))
    }
}
