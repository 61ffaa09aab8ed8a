//! The record of operations as rows, by subscription and number. Any broker can read them.

use keylane_lanes::journal::{OperationRecord, encode};
use keylane_model::{OperationId, StreamId, SubscriptionId, Time};
use keylane_store::{Direction, KeyRange, Row, RowKey, Store, Table};

use super::Edits;
use crate::base::{Answer, decode};

pub(in crate::storage) fn put(
    stream: StreamId,
    subscription: SubscriptionId,
    record: &OperationRecord,
    edits: &mut Edits,
) {
    let id = OperationId { number: record.operation.stamp.number, subscription };
    edits.set(Table::Operations, key(stream, id), Some(encode(record)));
}

pub async fn get(store: &dyn Store, stream: StreamId, id: OperationId) -> Answer<Option<OperationRecord>> {
    store.get(Table::Operations, vec![key(stream, id)]).await?.first().map(record).transpose()
}

/// The newest `limit` operations of `last`'s subscription, up to and including `last`.
pub async fn newest(
    store: &dyn Store,
    stream: StreamId,
    mut last: OperationId,
    limit: usize,
) -> Answer<Vec<OperationRecord>> {
    let mut found = Vec::new();
    while found.len() < limit {
        let rows = store.scan(Table::Operations, up_to(stream, last), Direction::Backward, limit - found.len()).await?;
        let Some(oldest) = rows.last() else { break };
        last.number = oldest.key.0[2].saturating_sub(1);
        found.extend(rows.iter().map(record).collect::<Answer<Vec<_>>>()?);
    }
    Ok(found)
}

pub async fn remove_before(
    store: &dyn Store,
    stream: StreamId,
    subscription: SubscriptionId,
    time: Time,
) -> Answer<u64> {
    // An operation's number is its time in microseconds, or a little more.
    let last = OperationId { number: time.as_millis() * 1000, subscription };
    Ok(store.remove(Table::Operations, up_to(stream, last)).await?)
}

fn key(stream: StreamId, id: OperationId) -> RowKey {
    RowKey::new(&[stream.0, id.subscription.0, id.number])
}

fn up_to(stream: StreamId, last: OperationId) -> KeyRange {
    KeyRange::between(&[stream.0, last.subscription.0], &[stream.0, last.subscription.0, last.number])
}

fn record(row: &Row) -> Answer<OperationRecord> {
    decode("an operation", &row.value)
}
