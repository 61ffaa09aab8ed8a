//! Publishers, each with one call in flight. They build its body as they go.

use futures::future::join_all;
use keylane_tests::Stream;
use serde::Deserialize;

use super::{Connection, Traffic};

#[derive(Deserialize)]
struct Batch {
    messages: Vec<Published>,
}

#[derive(Deserialize)]
struct Published {
    duplicate: bool,
}

/// `admit` is asked before each call, as [`super::Flow::admit`] is.
pub async fn publish(
    connections: Vec<Connection<'_>>,
    stream: &Stream,
    traffic: &Traffic,
    admit: impl AsyncFn(u64, u64) -> bool,
) {
    let (single, batch) = (stream.path("/messages"), stream.path("/messages/batch"));
    let run_one = async |(publisher, mut connection): (u64, Connection)| {
        let mut body = String::new();
        for (position, numbers) in traffic.batches_of(publisher) {
            if !admit(position, numbers.len() as u64).await {
                break;
            }
            body.clear();
            let published = if traffic.batch_messages == 1 {
                traffic.write_message(numbers[0], &mut body);
                vec![connection.post(&single, &body, 201).await]
            } else {
                write_batch(traffic, &numbers, &mut body);
                connection.post::<Batch>(&batch, &body, 201).await.messages
            };
            let stored = published.iter().filter(|message| !message.duplicate).count();
            assert!(stored == numbers.len(), "{stored} of {} new messages were stored", numbers.len());
        }
    };
    join_all((0..).zip(connections).map(run_one)).await;
}

fn write_batch(traffic: &Traffic, numbers: &[u64], body: &mut String) {
    for (index, number) in numbers.iter().enumerate() {
        body.push_str(if index == 0 { r#"{"messages":["# } else { "," });
        traffic.write_message(*number, body);
    }
    body.push_str("]}");
}
