//! The changes that one transaction makes to derived rows, and which of them go into bundles.

use std::collections::BTreeMap;

use bytes::Bytes;
use keylane_lanes::{STEP, journal::encode_for_steps};
use keylane_model::limits;
use keylane_store::{Row, RowKey, Store, Table, Transaction};

use super::bundles::{FETCH_BUNDLES, Layout, Tally, pack, unpack};
use crate::base::{Answer, decode};

const TRANSACTION_BYTES: usize = 4 * limits::MIB;
/// A larger row stays alone, since taking one out of a bundle rewrites the others.
const MEMBER_BYTES: usize = 2 * limits::KIB;

/// How many rows are written together, and when they are stored in bundles.
#[derive(Clone, Copy)]
pub struct Bundling {
    /// A transaction ends once it has this many.
    pub transaction_rows: usize,
    /// The fewest rows of one transaction that join a bundle.
    pub neighbours: usize,
    /// A stream starts once a transaction has had this many that could have.
    pub first_rows: usize,
}

impl Bundling {
    pub const USUAL: Self = Self { transaction_rows: 3 * STEP, neighbours: 8, first_rows: STEP };
}

type Place = (Table, RowKey);

/// Rows to write or remove. A later change to a row replaces an earlier one.
pub(crate) struct Edits {
    /// Whether an earlier transaction may have put the rows that are put now.
    pub may_repeat: bool,
    bundling: Bundling,
    has_bundles: bool,
    /// Of the orders that have no bundles. `None` removes the row.
    others: BTreeMap<Place, Option<Bytes>>,
    bundles: BTreeMap<Place, Bundle>,
    unread: Vec<Place>,
    /// Not counting those that join a bundle which has enough already.
    rows: usize,
    bytes: usize,
}

/// The edits of the rows that are or could be in one bundle, and what it holds now.
struct Bundle {
    layout: &'static Layout,
    edits: BTreeMap<RowKey, Edit>,
    candidates: usize,
    stored: Vec<Row>,
}

struct Edit {
    value: Option<Bytes>,
    may_join: bool,
    /// If so, a row that joins has to be removed where it is alone. MongoDB takes time even to find that it is not.
    may_exist: bool,
}

impl Edits {
    pub fn new(bundling: Bundling, has_bundles: bool) -> Self {
        let (others, bundles, unread) = Default::default();
        Self { may_repeat: true, bundling, has_bundles, others, bundles, unread, rows: 0, bytes: 0 }
    }

    /// For a row of an order that has no bundles. `None` removes it.
    pub(super) fn set(&mut self, table: Table, key: RowKey, value: Option<Bytes>) {
        (self.rows, self.bytes) = (self.rows + 1, self.bytes + value.as_ref().map_or(0, Bytes::len));
        self.others.insert((table, key), value);
    }

    pub(super) fn put(&mut self, layout: &'static Layout, key: RowKey, value: Bytes, may_join: bool) {
        self.bytes += value.len();
        let may_join = may_join && value.len() <= MEMBER_BYTES;
        self.edit(layout, key, Edit { value: Some(value), may_join, may_exist: self.may_repeat });
    }

    pub(super) fn remove(&mut self, layout: &'static Layout, keys: impl IntoIterator<Item = RowKey>) {
        keys.into_iter().for_each(|key| self.edit(layout, key, Edit { value: None, may_join: false, may_exist: true }));
    }

    fn edit(&mut self, layout: &'static Layout, key: RowKey, edit: Edit) {
        let place = (layout.table, (layout.bundle_of)(key).expect("its order has bundles"));
        let bundle = self.bundles.entry(place).or_insert_with(|| {
            self.unread.extend(self.has_bundles.then_some(place));
            Bundle { layout, edits: BTreeMap::new(), candidates: 0, stored: Vec::new() }
        });
        self.rows += usize::from(!(self.has_bundles && edit.may_join && bundle.candidates >= self.bundling.neighbours));
        bundle.candidates += usize::from(edit.may_join);
        if let Some(earlier) = bundle.edits.insert(key, edit) {
            bundle.candidates -= usize::from(earlier.may_join);
            bundle.edits.entry(key).and_modify(|edit| edit.may_exist = true);
        }
    }

    /// Whether it can take one more effect. The bundles that it rewrites count, so it reads them now and then.
    pub async fn has_room(&mut self, store: &dyn Store) -> Answer<bool> {
        if self.unread.len() >= FETCH_BUNDLES {
            self.read_bundles(store).await?;
        }
        Ok(self.rows < self.bundling.transaction_rows && self.bytes < TRANSACTION_BYTES)
    }

    pub fn calls_for_bundles(&self) -> bool {
        let Bundling { neighbours, first_rows, .. } = self.bundling;
        self.bundles.values().map(|it| it.candidates).filter(|count| *count >= neighbours).sum::<usize>() >= first_rows
    }

    /// What it answers is right only if nobody else writes these rows first.
    pub async fn finish(mut self, store: &dyn Store) -> Answer<Transaction> {
        self.read_bundles(store).await?;
        let (mut transaction, mut tallies) = (Transaction::default(), BTreeMap::new());
        for (place, bundle) in self.bundles {
            let is_joined = self.has_bundles && bundle.candidates >= self.bundling.neighbours;
            bundle.write(place, is_joined, &mut transaction, &mut tallies)?;
        }
        for (table, row) in read(store, tallies.keys().copied().collect()).await? {
            tallies.entry((table, row.key)).or_default().add(decode("a tally", &row.value)?);
        }
        self.others
            .extend(tallies.into_iter().map(|(place, it)| (place, (it.rows > 0).then(|| encode_for_steps(&it)))));
        self.others.into_iter().for_each(|(place, value)| write(&mut transaction, place, value));
        Ok(transaction)
    }

    async fn read_bundles(&mut self, store: &dyn Store) -> Answer<()> {
        for (table, row) in read(store, std::mem::take(&mut self.unread)).await? {
            self.bytes += row.value.len();
            self.bundles.get_mut(&(table, row.key)).expect("it was asked for").stored = unpack(&row)?.collect();
        }
        Ok(())
    }
}

impl Bundle {
    /// Takes the edited rows out, puts in those that join, and writes the others alone.
    fn write(
        self,
        place @ (table, _): Place,
        is_joined: bool,
        transaction: &mut Transaction,
        tallies: &mut BTreeMap<Place, Tally>,
    ) -> Answer<()> {
        let Self { layout, edits, stored, .. } = self;
        let mut count = |row: &Row, sign: i64| -> Answer<()> {
            if let Some((key, bytes)) = (layout.tally_of)(row)? {
                tallies.entry((table, key)).or_default().add(Tally { rows: sign, bytes: sign * bytes as i64 });
            }
            Ok(())
        };
        let (leaving, mut members): (Vec<_>, _) = stored.into_iter().partition(|row| edits.contains_key(&row.key));
        leaving.iter().try_for_each(|row| count(row, -1))?;
        for (key, Edit { value, may_join, may_exist }) in edits {
            match value.map(|value| Row { key, value }) {
                Some(row) if is_joined && may_join => {
                    count(&row, 1)?;
                    members.push(row);
                }
                Some(row) => {
                    transaction.puts.push((table, row));
                    continue;
                }
                None => {}
            }
            if may_exist && leaving.binary_search_by_key(&key, |row| row.key).is_err() {
                transaction.removals.push((table, key));
            }
        }
        if is_joined || !leaving.is_empty() {
            members.sort_unstable_by_key(|row| row.key);
            write(transaction, place, (!members.is_empty()).then(|| pack(place.1, members)));
        }
        Ok(())
    }
}

fn write(transaction: &mut Transaction, (table, key): Place, value: Option<Bytes>) {
    match value {
        Some(value) => transaction.puts.push((table, Row { key, value })),
        None => transaction.removals.push((table, key)),
    }
}

async fn read(store: &dyn Store, places: Vec<Place>) -> Answer<Vec<(Table, Row)>> {
    let (mut keys, mut rows) = (BTreeMap::<Table, Vec<RowKey>>::new(), Vec::new());
    places.into_iter().for_each(|(table, key)| keys.entry(table).or_default().push(key));
    for (table, keys) in keys {
        rows.extend(store.get(table, keys).await?.into_iter().map(|row| (table, row)));
    }
    Ok(rows)
}
