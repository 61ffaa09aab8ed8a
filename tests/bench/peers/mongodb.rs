//! MongoDB with no broker in front of it. Writes are majority, journalled and not retryable, as Keylane's are.

use std::{
    sync::{Arc, Mutex},
    time::Instant,
};

use futures::{TryStreamExt, future::join_all};
use keylane_tests::runtime;
use mongodb::{
    Client, Database, IndexModel,
    bson::{Bson, Document, RawDocumentBuf, doc},
    error::Result,
    options::{Acknowledgment, ClientOptions, WriteConcern},
};
use tokio::{sync::Semaphore, task::JoinSet};

use crate::{
    load::{self, Flow, Outcome, Traffic},
    rig::Rig,
};

/// So that no caller waits for another's connection.
const CONNECTIONS: u32 = 1_000;

/// Keylane's database, in which it leaves other collections alone.
pub struct BareMongoDb(Database);

impl BareMongoDb {
    pub const SYSTEM: &str = "mongodb";

    pub fn connect(rig: &Rig) -> Self {
        let uri = rig.deployment.database().uri().to_owned();
        Self(finish(async move {
            let mut options = ClientOptions::parse(uri).await?;
            options.write_concern = Some(WriteConcern::builder().w(Acknowledgment::Majority).journal(true).build());
            options.retry_writes = Some(false);
            options.max_pool_size = Some(CONNECTIONS);
            Ok(Client::with_options(options)?.default_database().expect("a URI with a database"))
        }))
    }

    /// The sum of these counters of `serverStatus`. A path that ends at a document counts all that is in it.
    pub fn counter(&self, path: &[&str]) -> f64 {
        let database = self.0.clone();
        let status = Bson::from(finish(async move { database.run_command(doc! {"serverStatus": 1}).await }));
        let found = path.iter().try_fold(&status, |value, name| value.as_document()?.get(name));
        sum(found.unwrap_or_else(|| panic!("serverStatus has no {path:?}")))
    }

    /// How long each of these pings took, one after another.
    pub fn pings_ms(&self, count: usize) -> Vec<f64> {
        let database = self.0.clone();
        finish(async move {
            let mut trips = Vec::new();
            for _ in 0..count {
                let started = Instant::now();
                database.run_command(doc! {"ping": 1}).await?;
                trips.push(started.elapsed().as_secs_f64() * 1000.0);
            }
            Ok(trips)
        })
    }

    /// Keylane's journal entries, in order, from after the one with this `_id`.
    pub fn journal_after(&self, id: Option<Bson>) -> Vec<RawDocumentBuf> {
        let (journal, filter) = (self.0.collection("journal"), id.map(|id| doc! {"_id": {"$gt": id}}));
        finish(async move { journal.find(filter.unwrap_or_default()).sort(doc! {"_id": 1}).await?.try_collect().await })
    }

    /// Inserts each document once the one before it is durable. They stand for this many cycles.
    pub fn insert_in_sequence(&self, documents: Vec<RawDocumentBuf>, cycles: u64) -> Outcome {
        let collection = self.0.collection::<RawDocumentBuf>("bare_inserts");
        finish(async move {
            let started = Instant::now();
            for document in documents {
                collection.insert_one(document).await?;
            }
            Ok(Outcome::new(cycles, started.elapsed()))
        })
    }

    /// Inserts each message when it is due. It counts as delivered once it is durable.
    pub fn insert_when_due(&self, traffic: &Traffic) -> Outcome {
        let (collection, flow) = (self.0.collection::<Document>("bare_inserts"), Flow::new(traffic, 1));
        let insert = async |publisher| {
            for number in traffic.numbers_of(publisher) {
                flow.admit(number, 1).await;
                collection.insert_one(doc! {"v": traffic.payload(number)}).await.expect("an insert");
                flow.note_delivery(number);
            }
        };
        load::run(join_all((0..traffic.publishers).map(insert)));
        flow.outcome(Instant::now())
    }

    /// A queue that writes each step: an insert to publish, an indexed `findAndModify` to claim the oldest message,
    /// and a delete to ack. It keeps no order within a key. Its consumers are told when there is a message to claim,
    /// so they never poll in vain.
    pub fn cycle_step_by_step(&self, traffic: Traffic, consumers: u64) -> Outcome {
        let (queue, traffic) = (self.0.collection::<Document>("bare_queue"), Arc::new(traffic));
        let (ready, seen) = (Arc::new(Semaphore::new(0)), Arc::new(Mutex::new(Vec::new())));
        finish(async move {
            queue.create_index(IndexModel::builder().keys(doc! {"leased": 1, "_id": 1}).build()).await?;
            let (started, mut tasks) = (Instant::now(), JoinSet::<Result<()>>::new());
            for publisher in 0..traffic.publishers {
                let (queue, traffic, ready) = (queue.clone(), traffic.clone(), ready.clone());
                tasks.spawn(async move {
                    for number in traffic.numbers_of(publisher) {
                        let (key, payload) = (traffic.key(number), traffic.payload(number));
                        queue.insert_one(doc! {"key": key, "payload": payload, "leased": false}).await?;
                        ready.add_permits(1);
                    }
                    Ok(())
                });
            }
            for _ in 0..consumers {
                let (queue, traffic, ready, seen) = (queue.clone(), traffic.clone(), ready.clone(), seen.clone());
                tasks.spawn(async move {
                    while let Ok(permit) = ready.acquire().await {
                        permit.forget();
                        let message = loop {
                            let claim =
                                queue.find_one_and_update(doc! {"leased": false}, doc! {"$set": {"leased": true}});
                            if let Some(message) = claim.sort(doc! {"_id": 1}).await? {
                                break message;
                            }
                        };
                        queue.delete_one(doc! {"_id": message.get("_id")}).await?;
                        let payload = message.get_str("payload").expect("a payload").trim_matches('"');
                        let mut seen = seen.lock().expect("no consumer failed");
                        seen.push(traffic.identify(payload).expect("a message that was published"));
                        if seen.len() as u64 == traffic.count {
                            ready.close();
                        }
                    }
                    Ok(())
                });
            }
            while let Some(ended) = tasks.join_next().await {
                ended.expect("no task panics")?;
            }
            let outcome = Outcome::new(traffic.count, started.elapsed());
            assert_eq!(queue.count_documents(doc! {}).await?, 0, "the queue still has messages");
            let mut seen = seen.lock().expect("no consumer failed");
            seen.sort_unstable();
            assert!(seen.iter().copied().eq(0..traffic.count), "a message was lost, or came twice");
            Ok(outcome)
        })
    }
}

fn finish<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> T {
    runtime::finish(work).expect("MongoDB does as it is asked")
}

fn sum(value: &Bson) -> f64 {
    match value {
        Bson::Document(counters) => counters.values().map(sum).sum(),
        Bson::Int32(count) => f64::from(*count),
        Bson::Int64(count) => *count as f64,
        other => panic!("{other} is not a count"),
    }
}
