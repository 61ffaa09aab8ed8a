//! The MongoDB store: majority writes that are journalled, and causal majority reads from the primary.

mod abandoned;
mod body;
mod certificates;
mod connection;
mod documents;
mod polling;
mod prepare;
mod rows;
mod shard_keys;
mod uri;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use keylane_model::{Seq, StreamId, Time};

pub use self::certificates::Certificates;
use self::connection::{Connection, Start};
pub use self::uri::parse as parse_uri;
use crate::{
    Appended, Change, Collection, Direction, Document, KeyRange, Permanence, Result, Row, RowKey, Store, Table,
    Transaction,
};

#[derive(Clone)]
pub struct Mongo(Arc<Connection>);

impl Mongo {
    /// Checks the URI, whose path names the database. It connects on first use, so MongoDB need not be up yet.
    pub fn new(uri: &str) -> Result<Self> {
        Self::with_certificates(uri, None)
    }

    /// Certificates turn TLS on, and take the place of those that the URI names.
    pub fn with_certificates(uri: &str, certificates: Option<Certificates>) -> Result<Self> {
        Connection::new(uri, certificates).map(|connection| Self(Arc::new(connection)))
    }

    async fn find(&self, collection: Collection, filter: mongodb::bson::Document) -> Result<Vec<Document>> {
        let found = self.0.run(move |call| documents::find(call, collection, filter)).await?;
        self.0.sightings.note(collection, &found);
        Ok(found)
    }
}

#[async_trait]
impl Store for Mongo {
    async fn prepare(&self) -> Result<()> {
        self.0.run(prepare::prepare).await
    }

    async fn clock(&self) -> Result<Time> {
        self.0.run(prepare::clock).await
    }

    async fn append(&self, stream: StreamId, seq: Seq, entry: Bytes, permanence: Permanence) -> Result<Appended> {
        let row = Row { key: RowKey::of_entry(stream, seq), value: entry };
        self.0.run_from(Start::AtOnce, move |call| rows::append(call, row, permanence)).await
    }

    async fn is_taken(&self, stream: StreamId, seq: Seq) -> Result<bool> {
        let key = RowKey::of_entry(stream, seq);
        // The read waits for a write of MongoDB's own, which an idle server flushes only every 100 ms.
        let hurry = async {
            for pause_millis in [1, 2, 8] {
                tokio::time::sleep(Duration::from_millis(pause_millis)).await;
                // It changes only how long the read takes.
                let _ = self.0.run(move |call| rows::flush(call, key)).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            taken = self.0.run(move |call| rows::is_taken(call, key)) => taken,
            never = hurry => never,
        }
    }

    async fn get(&self, table: Table, keys: Vec<RowKey>) -> Result<Vec<Row>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        self.0.run(move |mut call| async move { rows::get(&mut call, table, keys).await }).await
    }

    async fn scan(&self, table: Table, range: KeyRange, direction: Direction, limit: usize) -> Result<Vec<Row>> {
        self.0.run(move |call| rows::scan(call, table, range, direction, limit)).await
    }

    async fn put(&self, table: Table, rows: Vec<Row>) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        self.0.run_from(Start::AtOnce, move |call| rows::put(call, table, rows)).await
    }

    async fn shrink(&self, table: Table, row: Row, bytes: usize) -> Result<bool> {
        self.0.run(move |call| rows::shrink(call, table, row, bytes)).await
    }

    async fn remove(&self, table: Table, mut range: KeyRange) -> Result<u64> {
        let mut removed = 0;
        while let Some((count, last)) = self.0.run(move |call| rows::remove_some(call, table, range)).await? {
            removed += count;
            range = range.after(last);
        }
        Ok(removed)
    }

    async fn document(&self, collection: Collection, id: &str) -> Result<Option<Document>> {
        let filter = mongodb::bson::doc! {"_id": id};
        Ok(self.find(collection, filter).await?.pop())
    }

    async fn documents(&self, collection: Collection, prefix: &str) -> Result<Vec<Document>> {
        let filter = mongodb::bson::doc! {"_id": {"$gte": prefix, "$lt": format!("{prefix}{}", char::MAX)}};
        self.find(collection, filter).await
    }

    async fn transact(&self, transaction: Transaction) -> Result<bool> {
        let clear_the_way = async {
            loop {
                tokio::time::sleep(abandoned::IDLE).await;
                if let Err(error) = self.0.run(abandoned::abort).await {
                    tracing::debug!(%error, "cannot look for transactions that were left open");
                }
            }
        };
        tokio::select! {
            outcome = self.0.run(move |call| documents::transact(call, transaction)) => outcome,
            never = clear_the_way => never,
        }
    }

    async fn watch(&self) -> Result<BoxStream<'static, Result<Change>>> {
        if self.0.run(prepare::is_behind_a_router).await? {
            return polling::watch(&self.0).await;
        }
        self.0.run(documents::watch).await
    }
}
