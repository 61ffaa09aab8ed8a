//! Rows as `{_id: BinData, v: BinData}`, with no index but `_id`.

use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use mongodb::{
    bson::{Binary, Document, RawBinaryRef, RawDocument, RawDocumentBuf, cstr, doc, spec::BinarySubtype},
    options::{ReadConcern, WriteConcern},
    raw_batch_cursor::{RawBatch, SessionRawBatchCursor},
};

use super::connection::{Call, is_duplicate};
use crate::{Appended, Direction, Error, KeyRange, Permanence, Result, Row, RowKey, Table};

/// Rows that one delete removes, so that it stays short and replication keeps up.
const REMOVAL_ROWS: i64 = 1000;
/// More than a row's document has beside its value.
const FRAMING_BYTES: usize = 128;

fn collection(call: &Call, table: Table) -> mongodb::Collection<RawDocumentBuf> {
    call.database.collection(table.name())
}

fn id(table: Table, key: RowKey) -> Binary {
    Binary { subtype: BinarySubtype::Generic, bytes: table.encode(key) }
}

fn within(table: Table, range: KeyRange) -> Document {
    let from = if range.includes_first { "$gte" } else { "$gt" };
    doc! {"_id": {from: id(table, range.first), "$lte": id(table, range.last)}}
}

fn among(table: Table, keys: impl IntoIterator<Item = RowKey>) -> Document {
    doc! {"_id": {"$in": keys.into_iter().map(|key| id(table, key)).collect::<Vec<_>>()}}
}

fn encode(table: Table, row: &Row) -> RawDocumentBuf {
    // A buffer that fits the value exactly would be copied once more, for the document's last byte.
    let mut bytes = Vec::with_capacity(row.value.len() + FRAMING_BYTES);
    bytes.extend(RawDocumentBuf::new().as_bytes());
    let mut document = RawDocumentBuf::from_bytes(bytes).expect("an empty document is valid");
    document.append(cstr!("_id"), RawBinaryRef { subtype: BinarySubtype::Generic, bytes: &table.encode(row.key) });
    document.append(cstr!("v"), RawBinaryRef { subtype: BinarySubtype::Generic, bytes: &row.value });
    document
}

fn key_of(document: &RawDocument) -> mongodb::error::Result<RowKey> {
    Ok(RowKey::decode(document.get_binary("_id")?.bytes))
}

/// The rows of one reply keep its memory, so none is copied.
struct Reply(Arc<RawBatch>);

impl AsRef<[u8]> for Reply {
    fn as_ref(&self) -> &[u8] {
        self.0.as_raw_document().as_bytes()
    }
}

async fn collect(call: &mut Call, mut cursor: SessionRawBatchCursor) -> Result<Vec<Row>> {
    let (mut rows, mut batches) = (Vec::new(), cursor.stream(&mut call.session));
    while let Some(batch) = batches.try_next().await?.map(Arc::new) {
        let reply = Bytes::from_owner(Reply(batch.clone()));
        for place in batch.doc_slices()? {
            let document = place?.as_document().ok_or_else(|| Error::Unusable("MongoDB sent no document".into()))?;
            rows.push(Row { key: key_of(document)?, value: reply.slice_ref(document.get_binary("v")?.bytes) });
        }
    }
    Ok(rows)
}

pub(super) async fn append(mut call: Call, row: Row, permanence: Permanence) -> Result<Appended> {
    let mut document = encode(Table::Journal, &row);
    if permanence == Permanence::Permanent {
        document.append(cstr!("permanent"), true);
    }
    match collection(&call, Table::Journal).insert_one(&document).session(&mut call.session).await {
        Ok(_) => {}
        Err(error) if is_duplicate(&error) => match get(&mut call, Table::Journal, vec![row.key]).await?.pop() {
            Some(found) if found.value == row.value => {}
            Some(_) => return Ok(Appended::Fenced),
            // Whoever wrote it has not reached a majority, and may yet be rolled back.
            None => return Err(Error::Unavailable("a journal entry has not reached a majority of members".into())),
        },
        Err(error) => return Err(error.into()),
    }
    call.note_write();
    Ok(Appended::Durable)
}

pub(super) async fn is_taken(call: Call, key: RowKey) -> Result<bool> {
    // A majority read could come from a primary that does not yet know it was replaced.
    let journal = collection(&call, Table::Journal);
    let find = journal.find_one(doc! {"_id": id(Table::Journal, key)}).projection(doc! {"_id": 1});
    Ok(find.read_concern(ReadConcern::linearizable()).max_time(std::time::Duration::from_secs(5)).await?.is_some())
}

/// Makes the shard of this entry flush its own journal, by a journalled update that matches nothing.
pub(super) async fn flush(call: Call, key: RowKey) -> Result<()> {
    let (journal, concern) = (collection(&call, Table::Journal), WriteConcern::builder().journal(true).build());
    let nothing = doc! {"_id": id(Table::Journal, key), "absent": true};
    journal.update_one(nothing, doc! {"$unset": {"absent": ""}}).write_concern(concern).await?;
    Ok(())
}

pub(super) async fn get(call: &mut Call, table: Table, keys: Vec<RowKey>) -> Result<Vec<Row>> {
    let batch = u32::try_from(keys.len() + 1).unwrap_or(u32::MAX);
    let rows = collection(call, table);
    let cursor = rows.find(among(table, keys)).batch_size(batch).session(&mut call.session).batch().await?;
    let mut rows = collect(call, cursor).await?;
    rows.sort_unstable_by_key(|row| row.key);
    Ok(rows)
}

pub(super) async fn scan(
    mut call: Call,
    table: Table,
    range: KeyRange,
    direction: Direction,
    limit: usize,
) -> Result<Vec<Row>> {
    let order = doc! {"_id": if direction == Direction::Forward { 1 } else { -1 }};
    let limit = u32::try_from(limit).unwrap_or(u32::MAX).clamp(1, 1 << 20);
    let rows = collection(&call, table);
    // A negative limit asks for a single batch, which the server ends at 16 MiB.
    let find = rows.find(within(table, range)).sort(order).limit(-i64::from(limit)).batch_size(limit);
    let cursor = find.session(&mut call.session).batch().await?;
    collect(&mut call, cursor).await
}

pub(super) async fn put(mut call: Call, table: Table, rows: Vec<Row>) -> Result<()> {
    let documents = rows.iter().map(|row| encode(table, row));
    match collection(&call, table).insert_many(documents).ordered(false).session(&mut call.session).await {
        Err(error) if !is_duplicate(&error) => return Err(error.into()),
        _ => call.note_write(),
    }
    Ok(())
}

pub(super) async fn shrink(mut call: Call, table: Table, row: Row, bytes: usize) -> Result<bool> {
    let unchanged = doc! {"_id": id(table, row.key), "$expr": {"$eq": [{"$binarySize": "$v"}, bytes as i64]}};
    let shorter = doc! {"$set": {"v": Binary { subtype: BinarySubtype::Generic, bytes: row.value.into() }}};
    let outcome = collection(&call, table).update_one(unchanged, shorter).session(&mut call.session).await?;
    call.note_write();
    Ok(outcome.matched_count > 0)
}

/// Removes the first rows of a range. Answers how many went and the last key it covered, or `None` if it was empty.
pub(super) async fn remove_some(mut call: Call, table: Table, range: KeyRange) -> Result<Option<(u64, RowKey)>> {
    let rows = collection(&call, table);
    let find = rows.find(within(table, range)).projection(doc! {"_id": 1}).sort(doc! {"_id": 1}).limit(REMOVAL_ROWS);
    let (mut cursor, mut last) = (find.session(&mut call.session).await?, None);
    while cursor.advance(&mut call.session).await? {
        last = Some(key_of(cursor.current())?);
    }
    let Some(last) = last else { return Ok(None) };
    let mut filter = within(table, KeyRange { last, ..range });
    filter.insert("permanent", doc! {"$exists": false});
    let removed = rows.delete_many(filter).session(&mut call.session).await?.deleted_count;
    call.note_write();
    Ok(Some((removed, last)))
}

/// Removes and replaces rows of one table, inside the session's transaction.
pub(super) async fn rewrite(
    call: &mut Call,
    table: Table,
    puts: &[(Table, Row)],
    removals: &[(Table, RowKey)],
) -> mongodb::error::Result<()> {
    let puts = || puts.iter().filter(|(of, _)| *of == table).map(|(_, row)| row);
    let removals = removals.iter().filter(|(of, _)| *of == table).map(|(_, key)| *key);
    let keys: Vec<_> = removals.chain(puts().map(|row| row.key)).collect();
    let rows = collection(call, table);
    if !keys.is_empty() {
        rows.delete_many(among(table, keys)).session(&mut call.session).await?;
    }
    let documents: Vec<_> = puts().map(|row| encode(table, row)).collect();
    if !documents.is_empty() {
        rows.insert_many(documents).session(&mut call.session).await?;
    }
    Ok(())
}
