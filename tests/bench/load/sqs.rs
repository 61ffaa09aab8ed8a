//! Cycles through the SQS endpoint, on a FIFO queue. Every call is signed, by AWS's library.

use std::{
    cell::Cell,
    fmt::Write,
    time::{Instant, SystemTime},
};

use futures::future::{join, join_all};
use keylane_tests::{PATIENCE, Sqs};
use serde::{Deserialize, de::IgnoredAny};

use super::{Connection, Crew, Delivery, Flow, Ledger, Outcome, Traffic, expect_backlog, run};
use crate::rig::Queue;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Outcomes {
    successful: Vec<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Received<'a> {
    #[serde(borrow, default)]
    messages: Vec<Message<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Message<'a> {
    receipt_handle: &'a str,
    body: &'a str,
    #[serde(borrow)]
    attributes: Attributes<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Attributes<'a> {
    message_group_id: &'a str,
    approximate_receive_count: &'a str,
}

struct Caller<'a> {
    connection: Connection<'a>,
    sqs: &'a Sqs,
    queue: &'a str,
}

/// As [`super::cycle`].
pub fn cycle(queue: &Queue, sqs: &Sqs, traffic: &Traffic, crew: Crew) -> Outcome {
    let (flow, ledger) = (&Flow::new(traffic, 1), &Ledger::new(traffic));
    let (name, last_progress) = (&format!("{}.fifo", queue.subscription.name), &Cell::new(Instant::now()));
    run(async {
        let callers = async |count| {
            let connections = Connection::open_many(&queue.endpoint, count).await;
            connections.into_iter().map(|connection| Caller { connection, sqs, queue: name })
        };
        let consumers = callers(crew.consumers).await.map(|it| it.consume(flow, ledger, crew, last_progress));
        let publishers = callers(traffic.publishers).await.zip(0..).map(|(it, publisher)| it.publish(flow, publisher));
        join(join_all(consumers), join_all(publishers)).await;
    });
    expect_backlog(&queue.subscription, 0);
    flow.outcome(last_progress.get())
}

impl Caller<'_> {
    async fn call<'b, T: Deserialize<'b>>(&'b mut self, action: &str, fields: &str) -> T {
        let body = format!(r#"{{"QueueUrl":"{}",{fields}}}"#, self.queue);
        let headers = self.sqs.headers(action, body.as_bytes(), SystemTime::now());
        self.connection.post_with("/", &headers, &body, 200).await
    }

    /// `entries` has a comma before each.
    async fn batch(&mut self, action: &str, entries: &str, count: usize) {
        let Outcomes { successful } = self.call(action, &format!(r#""Entries":[{}]"#, &entries[1..])).await;
        assert!(successful.len() == count, "{action} took {} of {count} entries", successful.len());
    }

    async fn publish(mut self, flow: &Flow<'_>, publisher: u64) {
        let (traffic, mut entries) = (flow.traffic, String::new());
        let mut all = traffic.numbers_of(publisher);
        for call in (publisher..).step_by(traffic.publishers as usize) {
            let numbers: Vec<_> = all.by_ref().take(traffic.batch_messages as usize).collect();
            if numbers.is_empty() || !flow.admit(call * traffic.batch_messages, numbers.len() as u64).await {
                break;
            }
            entries.clear();
            for (id, &number) in numbers.iter().enumerate() {
                let once = traffic.idempotency_key(number);
                _ = write!(entries, r#",{{"Id":"{id}","MessageDeduplicationId":"{once:016x}","MessageGroupId":""#);
                traffic.write_key(number, &mut entries);
                entries.push_str(r#"","MessageBody":"#);
                traffic.write_payload(number, &mut entries);
                entries.push('}');
            }
            self.batch("SendMessageBatch", &entries, numbers.len()).await;
        }
    }

    async fn consume(mut self, flow: &Flow<'_>, ledger: &Ledger<'_>, crew: Crew, last_progress: &Cell<Instant>) {
        let wanted = r#""MessageSystemAttributeNames":["MessageGroupId","ApproximateReceiveCount"]"#;
        let receive = format!(r#""MaxNumberOfMessages":{},"WaitTimeSeconds":1,{wanted}"#, crew.max_messages);
        while ledger.delivered() < flow.planned() {
            let (Received { messages }, mut entries) = (self.call("ReceiveMessage", &receive).await, String::new());
            for (id, Message { receipt_handle: receipt, body, attributes }) in messages.iter().enumerate() {
                let (key, attempt) = (attributes.message_group_id, attributes.approximate_receive_count);
                let attempt = attempt.parse().expect("a count");
                let delivery = Delivery { offset: 0, key, payload: body, attempt, fence: 0, state: None, receipt };
                flow.note_delivery(ledger.record(&delivery));
                _ = write!(entries, r#",{{"Id":"{id}","ReceiptHandle":"{receipt}"}}"#);
            }
            match messages.len() {
                0 => assert!(last_progress.get().elapsed() < PATIENCE, "messages are missing"),
                count => {
                    self.batch("DeleteMessageBatch", &entries, count).await;
                    last_progress.set(Instant::now());
                }
            }
        }
    }
}
