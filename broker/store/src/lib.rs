//! Where Keylane keeps everything: one narrow interface, the stores behind it, and the catalog on top.
//!
//! A store holds *rows*, which are opaque bytes under ordered keys, and *documents*, which people can read.
//! It knows nothing of what the rows mean.

pub mod catalog;
#[cfg(test)]
mod contract;
mod documents;
mod embedded;
mod environment;
mod memory;
mod mongo;
mod rows;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use keylane_model::{Code, Problem, Seq, StreamId, Time};

pub use documents::{Change, Collection, Document, DocumentWrite, Revision, Transaction};
pub use embedded::Embedded;
pub use environment::{Environment, System};
pub use memory::Memory;
pub use mongo::{Certificates, Mongo, parse_uri};
pub use rows::{Direction, KeyRange, Row, RowKey, Table};

/// The layout of collections, keys and documents that this release reads and writes.
const FORMAT: i64 = 1;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The store did not answer, or not in time. A write may or may not have happened.
    #[error("{0}")]
    Unavailable(String),
    /// The store answers but cannot be used until someone changes it. The text says how.
    #[error("{0}")]
    Unusable(String),
    /// One document is there, but is not what this release expects. All else can be used.
    #[error("Keylane cannot read {0}. If a newer release wrote it, upgrade. Otherwise mend it, or delete it.")]
    Unreadable(String),
}

impl Error {
    fn newer_format(found: i64) -> Self {
        Self::Unusable(format!(
            "the data is in format {found}, and this release reads up to format {FORMAT}; run a newer Keylane"
        ))
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Code::Unavailable.because(match error {
            Error::Unreadable(_) => error.to_string(),
            _ => format!("The database cannot be used just now: {error}. Try again shortly."),
        })
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Whether trimming may remove a journal entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permanence {
    Trimmable,
    /// For takeovers: a deposed owner must find one there to collide with, however late it comes.
    Permanent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Appended {
    Durable,
    /// Another writer has this place in the journal. This try wrote nothing.
    Fenced,
}

/// Every write is durable when it returns. Every read sees only what is durable, all that this process wrote, and
/// the rows that were written with a mark that it has read. The futures may be dropped at any point.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Checks that the store can keep Keylane's promises, and creates what is missing.
    async fn prepare(&self) -> Result<()>;

    /// The store's own clock, which brokers hold theirs against.
    async fn clock(&self) -> Result<Time>;

    /// Inserts a journal entry unless its place is taken. After an error, call again with the same bytes to learn
    /// the outcome.
    async fn append(&self, stream: StreamId, seq: Seq, entry: Bytes, permanence: Permanence) -> Result<Appended>;

    /// Whether a journal entry exists, as of a moment during this call: the fence for replies that wrote nothing.
    async fn is_taken(&self, stream: StreamId, seq: Seq) -> Result<bool>;

    /// The rows that exist among these keys, in key order.
    async fn get(&self, table: Table, keys: Vec<RowKey>) -> Result<Vec<Row>>;

    /// The first rows of a range: at most `limit`, fewer if they are large, and none only if there are none.
    async fn scan(&self, table: Table, range: KeyRange, direction: Direction, limit: usize) -> Result<Vec<Row>>;

    /// Writes rows that never change, so writing one again is harmless.
    async fn put(&self, table: Table, rows: Vec<Row>) -> Result<()>;

    /// Replaces a row with a shorter value, and says whether it did. It does only if the row still has `bytes`, so it
    /// neither brings one back nor undoes another such change.
    async fn shrink(&self, table: Table, row: Row, bytes: usize) -> Result<bool>;

    /// Removes a range, but for permanent journal entries, and says how many rows went. It need not be atomic.
    async fn remove(&self, table: Table, range: KeyRange) -> Result<u64>;

    async fn document(&self, collection: Collection, id: &str) -> Result<Option<Document>>;

    /// The documents whose id starts with `prefix`, in id order.
    async fn documents(&self, collection: Collection, prefix: &str) -> Result<Vec<Document>>;

    /// Applies all of a transaction, or, if a document is not as expected, none of it and answers `false`.
    async fn transact(&self, transaction: Transaction) -> Result<bool>;

    /// Hints that documents of [`Collection::WATCHED`] changed after this call. Once the stream fails or ends,
    /// changes may have been missed. A document that came and went may be left out, unless this store has read it.
    async fn watch(&self) -> Result<BoxStream<'static, Result<Change>>>;
}
