//! What all the stores must do alike.

use std::sync::Arc;

use bytes::Bytes;
use futures::StreamExt;
use keylane_model::StreamId;
use serde_json::json;

use crate::{Direction::*, Permanence::*, *};

const STREAM: StreamId = StreamId(u64::MAX - 1);

pub(crate) async fn mongodb() -> Arc<Mongo> {
    let uri = std::env::var("KEYLANE_TEST_MONGODB_URI").expect("run this through `cargo xtask test unit`");
    let store = Mongo::new(&uri.replace("/?", &format!("/contract{}?w=0&", rand::random::<u32>()))).unwrap();
    store.prepare().await.unwrap();
    Arc::new(store)
}

macro_rules! on_every_store {
    ($($case:ident),* $(,)?) => {
        $(mod $case {
            #[tokio::test]
            async fn embedded() {
                let directory = tempfile::tempdir().unwrap();
                super::$case(std::sync::Arc::new(crate::Embedded::open(directory.path()).unwrap())).await;
            }

            #[tokio::test]
            async fn memory() {
                super::$case(std::sync::Arc::new(crate::Memory::new(std::sync::Arc::new(crate::System)))).await;
            }

            #[tokio::test]
            async fn mongodb() {
                super::$case(super::mongodb().await).await;
            }
        })*
    };
}

on_every_store! {
    a_place_in_the_journal_goes_to_one_writer,
    trimming_leaves_permanent_entries,
    rows_come_back_in_key_order,
    a_row_shrinks_only_from_the_size_that_was_read,
    a_transaction_is_all_or_nothing,
    a_transaction_replaces_the_rows_that_are_there_and_adds_the_rest,
    a_document_comes_back_whatever_its_keys,
    a_watcher_hears_of_changes,
}

fn row(words: &[u64]) -> Row {
    Row { key: RowKey::new(words), value: format!("{words:?}").into() }
}

fn write(expected: Option<Revision>, number: Option<u64>) -> DocumentWrite {
    let body = number.map(|number| json!({"number": number}).as_object().unwrap().clone());
    DocumentWrite { collection: Collection::Streams, id: "p/s".into(), expected, body }
}

async fn a_place_in_the_journal_goes_to_one_writer(store: Arc<dyn Store>) {
    assert!(!store.is_taken(STREAM, 1).await.unwrap());
    let entry = |writer: usize| Bytes::from(writer.to_string());
    let race = || futures::future::try_join_all((0..8).map(|writer| store.append(STREAM, 1, entry(writer), Trimmable)));
    let outcomes = race().await.unwrap();
    assert_eq!(outcomes.iter().filter(|outcome| **outcome == Appended::Durable).count(), 1);
    assert_eq!(race().await.unwrap(), outcomes, "a writer that asks again learns the same");
    assert!(store.is_taken(STREAM, 1).await.unwrap());
}

async fn trimming_leaves_permanent_entries(store: Arc<dyn Store>) {
    for (seq, permanence) in [(1, Trimmable), (2, Permanent), (3, Trimmable), (4, Trimmable)] {
        store.append(STREAM, seq, "entry".into(), permanence).await.unwrap();
    }
    assert_eq!(store.remove(Table::Journal, KeyRange::between(&[STREAM.0], &[STREAM.0, 3])).await.unwrap(), 2);
    let left = store.scan(Table::Journal, KeyRange::prefix(&[STREAM.0]), Forward, 10).await.unwrap();
    assert_eq!(left.iter().map(|row| row.key.0[1]).collect::<Vec<_>>(), [2, 4]);
    assert_eq!(store.append(STREAM, 2, "late".into(), Trimmable).await.unwrap(), Appended::Fenced);
}

async fn a_row_shrinks_only_from_the_size_that_was_read(store: Arc<dyn Store>) {
    store.append(STREAM, 1, "whole".into(), Trimmable).await.unwrap();
    let row = |seq, value: &'static str| Row { key: RowKey::of_entry(STREAM, seq), value: value.into() };
    assert!(store.shrink(Table::Journal, row(1, "who"), 5).await.unwrap());
    assert!(!store.shrink(Table::Journal, row(1, "hole"), 5).await.unwrap());
    assert!(!store.shrink(Table::Journal, row(2, "new"), 5).await.unwrap());
    assert_eq!(store.scan(Table::Journal, KeyRange::prefix(&[STREAM.0]), Forward, 9).await.unwrap(), [row(1, "who")]);
}

async fn rows_come_back_in_key_order(store: Arc<dyn Store>) {
    let rows = [row(&[1, 2, 9]), row(&[1, 256, 0]), row(&[1, u64::MAX, u64::MAX]), row(&[2, 0, 0])];
    store.put(Table::Chunks, rows.iter().rev().cloned().collect()).await.unwrap();
    store.put(Table::Chunks, rows.to_vec()).await.unwrap();
    let (first, scan) =
        (KeyRange::prefix(&[1]), |range, direction, limit| store.scan(Table::Chunks, range, direction, limit));
    assert_eq!(scan(first, Forward, 10).await.unwrap(), rows[..3]);
    assert_eq!(scan(first.after(rows[0].key), Forward, 1).await.unwrap(), rows[1..2]);
    assert_eq!(scan(first, Backward, 1).await.unwrap(), rows[2..3]);
    assert_eq!(scan(first.after(rows[2].key), Forward, 1).await.unwrap(), []);
    assert_eq!(scan(KeyRange::between(&[2], &[1]), Forward, 1).await.unwrap(), []);
    let keys = vec![rows[3].key, RowKey::new(&[7]), rows[0].key];
    assert_eq!(store.get(Table::Chunks, keys).await.unwrap(), [rows[0].clone(), rows[3].clone()]);

    store.put(Table::Chunks, (0..5000).map(|number| row(&[3, number])).collect()).await.unwrap();
    assert_eq!(scan(KeyRange::prefix(&[3]), Forward, 3000).await.unwrap().len(), 3000);
    assert_eq!(store.remove(Table::Chunks, KeyRange::prefix(&[3])).await.unwrap(), 5000);
}

async fn a_transaction_is_all_or_nothing(store: Arc<dyn Store>) {
    let with_row = |write, words: &[u64]| Transaction {
        documents: vec![write],
        puts: vec![(Table::Operations, row(words))],
        removals: vec![(Table::Operations, RowKey::new(&[words[0] - 1]))],
    };
    let stored = || store.scan(Table::Operations, KeyRange::prefix(&[]), Forward, 10);
    assert!(store.transact(with_row(write(None, Some(1)), &[1])).await.unwrap());
    assert!(!store.transact(with_row(write(None, Some(2)), &[2])).await.unwrap());
    assert_eq!(stored().await.unwrap(), [row(&[1])]);

    let first = store.document(Collection::Streams, "p/s").await.unwrap().unwrap();
    assert_eq!(first.body["number"], 1);
    assert!(store.transact(with_row(write(Some(first.revision), Some(2)), &[2])).await.unwrap());
    assert!(!store.transact(Transaction::from_iter([write(Some(first.revision), None)])).await.unwrap());
    assert_eq!(stored().await.unwrap(), [row(&[2])]);
    assert_eq!(store.documents(Collection::Streams, "p/").await.unwrap()[0].body["number"], 2);
    assert_eq!(store.documents(Collection::Streams, "q").await.unwrap(), []);
}

async fn a_transaction_replaces_the_rows_that_are_there_and_adds_the_rest(store: Arc<dyn Store>) {
    let state = |number, value: &'static str| Row { key: RowKey::new(&[number]), value: value.into() };
    let first = [state(1, "kept"), state(2, "old"), state(3, "same"), state(4, "removed")];
    let second = [state(2, "new"), state(3, "same"), state(5, "added")];
    for (rows, removals) in [(&first[..], Vec::new()), (&second, vec![(Table::State, first[3].key)])] {
        let puts = rows.iter().map(|row| (Table::State, row.clone())).collect();
        assert!(store.transact(Transaction { documents: Vec::new(), puts, removals }).await.unwrap());
    }
    let stored = store.scan(Table::State, KeyRange::prefix(&[]), Forward, 10).await.unwrap();
    assert_eq!(stored, [&first[..1], &second].concat());
}

async fn a_document_comes_back_whatever_its_keys(store: Arc<dyn Store>) {
    let markers = ["$numberLong", "$oid", "$date", "$code", "$entries", keylane_model::json::RAW_VALUE];
    let keys = markers.into_iter().chain(["$ref", "$id", "$set", "_id", "a.b", "a\0b", ""]);
    let objects = keys.flat_map(|key| [json!({key: "7"}), json!({key: "x", "z": 1}), json!({key: [["a", {key: 1}]]})]);
    let body = serde_json::Map::from_iter([("objects".into(), objects.collect())]);
    let mut expected = None;
    for _insert_then_replace in 0..2 {
        let write = DocumentWrite { body: Some(body.clone()), ..write(expected, None) };
        assert!(store.transact(Transaction::from_iter([write])).await.unwrap());
        let found = store.documents(Collection::Streams, "").await.unwrap().remove(0);
        assert_eq!(found.body, body);
        expected = Some(found.revision);
    }
}

async fn a_watcher_hears_of_changes(store: Arc<dyn Store>) {
    let mut changes = store.watch().await.unwrap();
    store.transact(Transaction::from_iter([write(None, Some(1))])).await.unwrap();
    assert_eq!(changes.next().await, Some(Ok(Change { collection: Collection::Streams, id: "p/s".into() })));
}

#[test]
fn a_second_process_cannot_open_the_embedded_store() {
    let directory = tempfile::tempdir().unwrap();
    let _first = Embedded::open(directory.path()).unwrap();
    assert!(Embedded::open(directory.path()).err().unwrap().to_string().contains("another process"));
}

#[test]
fn a_bad_uri_is_refused_without_its_password() {
    let refusal = Mongo::new("mongodb://user:hunter@2@127.0.0.1:port").err().unwrap().to_string();
    assert!(refusal.contains("percent-encoded") && !refusal.contains("hunter"), "{refusal}");
}
