//! Documents as plain BSON with a `revision`, transactions over them, and the change stream.

use std::{collections::HashMap, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use mongodb::{
    bson::{self, RawDocument, doc},
    change_stream::event::ChangeStreamEvent,
    error::{TRANSIENT_TRANSACTION_ERROR, UNKNOWN_TRANSACTION_COMMIT_RESULT},
    options::{FindOptions, ReadConcern},
};
use tokio::sync::mpsc;

use super::{
    body,
    connection::{Call, durable, is_duplicate},
    rows,
};
use crate::{Change, Collection, Document, DocumentWrite, Error, Result, Revision, Table, Transaction};

/// With their pauses, these outlast a conflict with a transaction that was left open.
const TRANSACTION_TRIES: u64 = 60;
/// A change stream that waits in the server is woken by every commit of every broker, which adds a quarter to what
/// a small commit costs. So it waits there only briefly, and then pauses here.
const WATCH_WAIT: Duration = Duration::from_millis(5);
const WATCH_PAUSE: Duration = Duration::from_millis(200);
/// A server that leaves a change stream unanswered for this long is gone.
const WATCH_SILENCE: Duration = Duration::from_secs(4);

pub(super) async fn find(call: Call, collection: Collection, filter: bson::Document) -> Result<Vec<Document>> {
    let in_order = FindOptions::builder().sort(doc! {"_id": 1}).build();
    let document =
        |id, revision, stored: &RawDocument| Document { id, revision, body: body::decode(stored).unwrap_or_default() };
    read(call, collection, filter, in_order, document).await
}

pub(super) async fn revisions(call: Call, collection: Collection) -> Result<HashMap<String, Revision>> {
    let no_body = FindOptions::builder().projection(doc! {"revision": 1}).build();
    Ok(HashMap::from_iter(read(call, collection, doc! {}, no_body, |id, revision, _| (id, revision)).await?))
}

async fn read<T>(
    mut call: Call,
    collection: Collection,
    filter: bson::Document,
    options: FindOptions,
    convert: impl Fn(String, Revision, &RawDocument) -> T,
) -> Result<Vec<T>> {
    let stored = call.database.collection::<bson::Document>(collection.name());
    let mut cursor = stored.find(filter).with_options(options).batch_size(10_000).session(&mut call.session).await?;
    let mut found = Vec::new();
    while cursor.advance(&mut call.session).await? {
        let stored = cursor.current();
        let Ok(id) = stored.get_str("_id") else { continue };
        // One that was edited by hand reads as revision 0 or as empty, so that it can still be replaced.
        let revision = Revision(stored.get_i64("revision").unwrap_or(0));
        found.push(convert(id.into(), revision, stored));
    }
    if collection == Collection::Marks {
        // The rows that were written with a mark may be on another shard, which can show them a moment later.
        call.note_write();
    }
    Ok(found)
}

pub(super) async fn transact(mut call: Call, transaction: Transaction) -> Result<bool> {
    let applied = match &transaction.documents[..] {
        [only] if transaction.puts.is_empty() && transaction.removals.is_empty() => write(&mut call, only).await?,
        _ => retry_transient(&mut call, &transaction).await?,
    };
    if applied {
        call.note_write();
    }
    Ok(applied)
}

async fn retry_transient(call: &mut Call, transaction: &Transaction) -> Result<bool> {
    let mut tries = 0;
    loop {
        tries += 1;
        match attempt(call, transaction).await {
            Err(error) if error.contains_label(TRANSIENT_TRANSACTION_ERROR) && tries < TRANSACTION_TRIES => {
                tokio::time::sleep(Duration::from_millis(rand::random_range(1..=5 * tries))).await;
            }
            outcome => return Ok(outcome?),
        }
    }
}

async fn attempt(call: &mut Call, transaction: &Transaction) -> mongodb::error::Result<bool> {
    call.session.start_transaction().read_concern(ReadConcern::majority()).write_concern(durable()).await?;
    let written = write_all(call, transaction).await;
    if !matches!(written, Ok(true)) {
        // The server ends it by itself if this does not arrive.
        let _ = call.session.abort_transaction().await;
        return written;
    }
    match call.session.commit_transaction().await {
        Err(error) if error.contains_label(UNKNOWN_TRANSACTION_COMMIT_RESULT) => {
            call.session.commit_transaction().await
        }
        outcome => outcome,
    }
    .map(|()| true)
}

async fn write_all(call: &mut Call, transaction: &Transaction) -> mongodb::error::Result<bool> {
    for document in &transaction.documents {
        if !write(call, document).await? {
            return Ok(false);
        }
    }
    for table in Table::ALL {
        rows::rewrite(call, table, &transaction.puts, &transaction.removals).await?;
    }
    Ok(true)
}

async fn write(call: &mut Call, write: &DocumentWrite) -> mongodb::error::Result<bool> {
    let stored = call.database.collection::<bson::Document>(write.collection.name());
    let session = &mut call.session;
    let filter = match write.expected {
        None => doc! {"_id": &write.id},
        Some(Revision(0)) => doc! {"_id": &write.id, "revision": {"$not": {"$type": "long"}}},
        Some(Revision(revision)) => doc! {"_id": &write.id, "revision": revision},
    };
    let Some(body) = &write.body else {
        return Ok(match write.expected {
            Some(_) => stored.delete_one(filter).session(session).await?.deleted_count == 1,
            None => stored.find_one(filter).session(session).await?.is_none(),
        });
    };
    let mut document = doc! {"_id": &write.id, "revision": Revision::fresh().0};
    document.extend(body::encode(body)?);
    if write.expected.is_some() {
        return Ok(stored.replace_one(filter, document).session(session).await?.matched_count == 1);
    }
    match stored.insert_one(document).session(session).await {
        Err(error) if is_duplicate(&error) => Ok(false),
        outcome => outcome.map(|_| true),
    }
}

pub(super) async fn watch(call: Call) -> Result<BoxStream<'static, Result<Change>>> {
    let pipeline = [
        doc! {"$match": {"ns.coll": {"$in": Collection::WATCHED.map(Collection::name).to_vec()}}},
        doc! {"$project": {"fullDocument": 0, "updateDescription": 0}},
    ];
    let mut events = call.database.watch().pipeline(pipeline).max_await_time(WATCH_WAIT).await?;
    let (sender, receiver) = mpsc::channel(1024);
    tokio::spawn(async move {
        while events.is_alive() {
            let next = events.next_if_any().await.map_err(Error::from).and_then(|event| event.map(change).transpose());
            let (failed, caught_up) = (next.is_err(), matches!(next, Ok(None)));
            if sender.send(next).await.is_err() || failed {
                break;
            }
            if caught_up {
                tokio::time::sleep(WATCH_PAUSE).await;
            }
        }
    });
    let next = |mut receiver: mpsc::Receiver<Result<Option<Change>>>| async {
        loop {
            let event = tokio::time::timeout(WATCH_SILENCE, receiver.recv()).await.ok()??;
            if let Some(change) = event.transpose() {
                return Some((change, receiver));
            }
        }
    };
    Ok(futures::stream::unfold(receiver, next).boxed())
}

fn change(event: ChangeStreamEvent<bson::Document>) -> Result<Change> {
    let name = event.ns.and_then(|namespace| namespace.coll);
    let collection = Collection::WATCHED.into_iter().find(|collection| Some(collection.name()) == name.as_deref());
    let id = event.document_key.and_then(|key| key.get_str("_id").ok().map(str::to_owned));
    let change = collection.zip(id).map(|(collection, id)| Change { collection, id });
    change.ok_or_else(|| Error::Unavailable("a watched collection was dropped or renamed".into()))
}
