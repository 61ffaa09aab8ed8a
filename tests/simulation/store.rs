//! The store as one process sees it: slow, away, or failing calls that took effect or still will.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, stream::BoxStream};
use keylane_model::{Seq, StreamId, Time};
use keylane_store::{
    Appended, Change, Collection, Direction, Document, Error, KeyRange, Memory, Permanence, Result, Row, RowKey, Store,
    Table, Transaction,
};

use crate::{
    cluster::Process,
    outages::Outages,
    tally::{Event, Tally},
};

/// The orders of rows from this number on are bundles.
const BUNDLED: u64 = 16;

/// How late a flaky process's call can land.
const LATEST_MILLIS: u64 = 8000;

pub const STALL: Duration = Duration::from_secs(4);

/// A kind of call that takes [`STALL`], while all others go on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stall {
    ScheduledRows,
    FenceChecks,
    /// A takeover reads it, before its entry and after.
    EndOfJournal,
}

/// How often a call goes wrong, and how late it can then land or be answered.
#[derive(Clone, Copy, Default)]
pub struct Mishaps {
    pub percent: u64,
    pub longest_millis: u64,
}

pub struct FaultyStore {
    pub process: Arc<Process>,
    pub store: Arc<Memory>,
    pub outages: Arc<Outages>,
    pub tally: Arc<Tally>,
}

impl FaultyStore {
    async fn suffer(&self, stall: Stall) {
        if self.process.condition().stall == Some(stall) {
            self.process.change(|condition| condition.has_stalled = true);
            tokio::time::sleep(STALL).await;
        }
    }

    async fn call<T: Send + 'static, F>(&self, call: impl FnOnce(Arc<Memory>) -> F + Send) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.call_with(Mishaps::default(), call).await
    }

    async fn call_with<T: Send + 'static, F>(
        &self,
        own: Mishaps,
        call: impl FnOnce(Arc<Memory>) -> F + Send,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.process.awake().await;
        let (dice, condition, call) = (self.process.dice.clone(), self.process.condition(), call(self.store.clone()));
        let outcome = if condition.cut_from_store {
            dice.wait(100..=3000).await;
            None
        } else if condition.refusals > 0 && dice.percent(condition.refusals) {
            dice.wait(0..=3).await;
            None
        } else if dice.percent(condition.flakiness) {
            self.go_wrong(call, LATEST_MILLIS).await
        } else if own.percent > 0 && dice.percent(own.percent) {
            self.go_wrong(call, own.longest_millis).await
        } else {
            dice.wait(0..=3).await;
            Some(call.await)
        };
        self.process.awake().await;
        outcome.unwrap_or_else(|| Err(Error::Unavailable("a simulated fault".into())))
    }

    async fn go_wrong<T: Send + 'static>(
        &self,
        call: impl Future<Output = Result<T>> + Send + 'static,
        longest_millis: u64,
    ) -> Option<Result<T>> {
        let dice = self.process.dice.clone();
        match dice.roll(0..=4) {
            // It lands after its caller gave up, or while that waits, and even if that has died.
            kind @ (0 | 1) => {
                let late = tokio::spawn(async move {
                    dice.wait(1..=longest_millis).await;
                    call.await
                });
                if kind == 0 { None } else { late.await.ok() }
            }
            2 => None,
            3 => call.await.ok().and(None),
            _ => {
                let outcome = call.await;
                dice.wait(1..=longest_millis).await;
                Some(outcome)
            }
        }
    }
}

#[async_trait]
impl Store for FaultyStore {
    async fn prepare(&self) -> Result<()> {
        self.call(async |store| store.prepare().await).await
    }

    async fn clock(&self) -> Result<Time> {
        self.call(async |store| store.clock().await).await
    }

    async fn append(&self, stream: StreamId, seq: Seq, entry: Bytes, permanence: Permanence) -> Result<Appended> {
        let (outages, dice) = (self.outages.clone(), self.process.dice.clone());
        self.call_with(self.process.condition().appends, async move |store| {
            let appended = store.append(stream, seq, entry.clone(), permanence).await?;
            if appended == Appended::Durable {
                outages.note(stream, &entry);
            }
            dice.wait(0..=2).await;
            Ok(appended)
        })
        .await
    }

    async fn is_taken(&self, stream: StreamId, seq: Seq) -> Result<bool> {
        self.suffer(Stall::FenceChecks).await;
        self.call(async move |store| store.is_taken(stream, seq).await).await
    }

    async fn get(&self, table: Table, keys: Vec<RowKey>) -> Result<Vec<Row>> {
        self.call(async move |store| store.get(table, keys).await).await
    }

    async fn scan(&self, table: Table, range: KeyRange, direction: Direction, limit: usize) -> Result<Vec<Row>> {
        if (table, direction) == (Table::Journal, Direction::Backward) {
            self.suffer(Stall::EndOfJournal).await;
        }
        // A store may return fewer rows than were asked for.
        let limit = if self.process.dice.percent(20) { limit.div_ceil(8) } else { limit };
        self.call(async move |store| store.scan(table, range, direction, limit).await).await
    }

    async fn put(&self, table: Table, rows: Vec<Row>) -> Result<()> {
        self.call(async move |store| store.put(table, rows).await).await
    }

    async fn shrink(&self, table: Table, row: Row, bytes: usize) -> Result<bool> {
        self.call(async move |store| store.shrink(table, row, bytes).await).await
    }

    async fn remove(&self, table: Table, range: KeyRange) -> Result<u64> {
        self.call(async move |store| store.remove(table, range).await).await
    }

    async fn document(&self, collection: Collection, id: &str) -> Result<Option<Document>> {
        let id = id.to_owned();
        self.call(async move |store| store.document(collection, &id).await).await
    }

    async fn documents(&self, collection: Collection, prefix: &str) -> Result<Vec<Document>> {
        let prefix = prefix.to_owned();
        self.call(async move |store| store.documents(collection, &prefix).await).await
    }

    async fn transact(&self, transaction: Transaction) -> Result<bool> {
        for (table, Row { key: RowKey([_, second, third, ..]), .. }) in &transaction.puts {
            self.tally.count_if(*table == Table::Scheduled && *second >= BUNDLED, Event::ScheduleBundled);
            self.tally.count_if(*table == Table::DeadLetters && *third >= BUNDLED, Event::LettersBundled);
        }
        if transaction.puts.iter().any(|(table, _)| *table == Table::Scheduled) {
            self.suffer(Stall::ScheduledRows).await;
        }
        self.call(async |store| store.transact(transaction).await).await
    }

    async fn watch(&self) -> Result<BoxStream<'static, Result<Change>>> {
        let (process, dice) = (self.process.clone(), self.process.dice.clone());
        // A change arrives a little later, so brokers work with settings and names that are gone.
        let lag = move |change| {
            let dice = dice.clone();
            async move {
                dice.wait(0..=*dice.pick(&[0, 200, 200, 1500])).await;
                change
            }
        };
        let holds = move |_: &_| std::future::ready(!process.dice.percent(process.condition().flakiness));
        Ok(self.call(async |store| store.watch().await).await?.take_while(holds).then(lag).boxed())
    }
}
