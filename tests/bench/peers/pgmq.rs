//! PGMQ with FIFO groups: order by key on PostgreSQL. It gets the keys, and is checked as Keylane is.
//!
//! The queue is a logged table with PGMQ's FIFO index. Publishers send batches. A consumer deletes what it holds and
//! reads the heads of the next groups, in one round trip and one commit. Of PGMQ's three grouped reads that is the
//! cheapest, and the one that gives what Keylane does: a key's next message once the last is settled. Each read groups
//! the whole table, so a few large ones do best.

use std::{
    cell::Cell,
    fs,
    time::{Duration, Instant},
};

use futures::future::{join, join_all};
use keylane_tests::{PATIENCE, setting};
use tokio::time::sleep;
use tokio_postgres::{Client, SimpleQueryMessage, SimpleQueryRow};

use super::{Peer, postgres::Postgres};
use crate::{
    load::{self, Delivery, Flow, Ledger, Outcome},
    processor::Meter,
};

/// Names the file that defines PGMQ's schema.
const SQL_VARIABLE: &str = "KEYLANE_TEST_PGMQ";
const CREATE: &str = "SELECT pgmq.create('bench'); SELECT pgmq.create_fifo_index('bench')";
const SEND: &str = "SELECT count(*) FROM pgmq.send_batch('bench', $1::text[]::jsonb[], $2::text[]::jsonb[])";
const POLL: Duration = Duration::from_millis(2);

pub struct Pgmq(Postgres);

impl Pgmq {
    pub fn start() -> Self {
        let (postgres, schema) = (Postgres::start(), fs::read_to_string(setting(SQL_VARIABLE)).expect("PGMQ's SQL"));
        load::run(async {
            let client = postgres.connect().await;
            println!("  PGMQ on PostgreSQL {}", value(&query(&client, "SHOW server_version").await[0], 0));
            query(&client, &schema).await;
            query(&client, CREATE).await;
        });
        Self(postgres)
    }
}

impl Peer for Pgmq {
    const SYSTEM: &str = "pgmq";
    const CONSUMERS: u64 = 2;

    fn meter(&self) -> Meter {
        Meter::new().with_family("database", self.0.server.id())
    }

    async fn cycle(&self, flow: &Flow<'_>, consumers: u64, prefetch: u64) -> Outcome {
        let connect = |count| join_all((0..count).map(|_| self.0.connect()));
        let (readers, senders) = (connect(consumers).await, connect(flow.traffic.publishers).await);
        let (ledger, last_progress) = (Ledger::new(flow.traffic), Cell::new(Instant::now()));
        let consuming = readers.iter().map(|client| consume(client, flow, &ledger, prefetch, &last_progress));
        let publishing = senders.iter().zip(0..).map(|(client, publisher)| publish(client, flow, publisher));
        join(join_all(consuming), join_all(publishing)).await;
        let left = query(&readers[0], "SELECT queue_length FROM pgmq.metrics('bench')").await;
        assert_eq!(value(&left[0], 0), "0", "PGMQ still has messages");
        flow.outcome(last_progress.get())
    }
}

async fn publish(client: &Client, flow: &Flow<'_>, publisher: u64) {
    let (traffic, send) = (flow.traffic, client.prepare(SEND).await.expect("a statement"));
    for (position, numbers) in traffic.batches_of(publisher) {
        flow.admit(position, numbers.len() as u64).await;
        let group = |number: &u64| format!(r#"{{"x-pgmq-group":"{}"}}"#, traffic.key(*number));
        let headers = Vec::from_iter(numbers.iter().map(group));
        let payloads = Vec::from_iter(numbers.iter().map(|number| traffic.payload(*number)));
        let stored: i64 = client.query_one(&send, &[&payloads, &headers]).await.expect("a send").get(0);
        assert!(stored as usize == numbers.len(), "{stored} of {} messages were stored", numbers.len());
    }
}

async fn consume(client: &Client, flow: &Flow<'_>, ledger: &Ledger<'_>, most: u64, last_progress: &Cell<Instant>) {
    let read = format!(
        "SELECT msg_id, read_ct, headers->>'x-pgmq-group', message#>>'{{}}' \
         FROM pgmq.read_grouped_head('bench', {}, {most})",
        PATIENCE.as_secs()
    );
    let mut held = Vec::new();
    while !held.is_empty() || !ledger.is_complete() {
        let ids = Vec::from_iter(held.iter().map(|row| value(row, 0))).join(",");
        let read = if ledger.is_complete() { "" } else { &read };
        let statements = format!("SELECT count(*) FROM pgmq.delete('bench', '{{{ids}}}'::bigint[]); {read}");
        let mut rows = query(client, &statements).await;
        assert_eq!(value(&rows.remove(0), 0).parse(), Ok(held.len()), "not all that was held was deleted");
        if held.is_empty() && rows.is_empty() {
            assert!(last_progress.get().elapsed() < PATIENCE, "only {} messages came", ledger.delivered());
            sleep(POLL).await;
            continue;
        }
        last_progress.set(Instant::now());
        for row in &rows {
            let attempt = value(row, 1).parse().expect("a count of reads");
            flow.note_delivery(ledger.record(&Delivery::of_a_peer(value(row, 2), value(row, 3), attempt)));
        }
        held = rows;
    }
}

/// The statements are one transaction. Answers the rows of them all.
async fn query(client: &Client, statements: &str) -> Vec<SimpleQueryRow> {
    let messages = client.simple_query(statements).await.expect("PostgreSQL does as it is asked");
    let row = |message| if let SimpleQueryMessage::Row(row) = message { Some(row) } else { None };
    messages.into_iter().filter_map(row).collect()
}

fn value(row: &SimpleQueryRow, column: usize) -> &str {
    row.get(column).expect("a value")
}
