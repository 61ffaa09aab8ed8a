//! NATS JetStream: file storage, pipelined publishes that are each confirmed, and a durable pull consumer with
//! explicit acks. Each publisher and consumer has a connection of its own.
//!
//! As by default, the server confirms a message before it is on disk. With `sync_interval: always`, which needs NATS
//! 2.10, it confirms one after that, as Keylane does.

use std::{collections::VecDeque, fs, net::TcpStream, process::Command, time::Duration};

use async_nats::jetstream::{
    self, Context,
    consumer::{AckPolicy, pull},
    context::{ContextBuilder, PublishAckFuture},
    stream::{self, StorageType},
};
use futures::StreamExt;
use keylane_tests::{PATIENCE, Process, eventually, setting};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use super::{Peer, free_ports, tally::Tally};
use crate::{
    load::{self, Flow, Outcome},
    processor::Meter,
};

const PROGRAM_VARIABLE: &str = "KEYLANE_TEST_NATS";
/// The stream, its subject and its consumer.
const NAME: &str = "bench";
const POLL: Duration = Duration::from_millis(10);

pub struct Nats {
    // Fields drop in order: the server stops before its files go.
    server: Process,
    _data: TempDir,
    address: String,
    system: &'static str,
}

impl Nats {
    pub const WITH_FSYNC: &str = "nats_fsync";

    pub fn start() -> Self {
        Self::configured(Self::SYSTEM, "")
    }

    pub fn with_fsync() -> Self {
        Self::configured(Self::WITH_FSYNC, "sync_interval: always")
    }

    fn configured(system: &'static str, settings: &str) -> Self {
        let (data, [port]) = (TempDir::with_prefix("keylane-nats-").expect("a data directory"), free_ports());
        let mut command = Command::new(setting(PROGRAM_VARIABLE));
        let config = data.path().join("nats.conf");
        let jetstream = format!("jetstream {{\nstore_dir: {:?}\n{settings}\n}}\n", data.path());
        fs::write(&config, jetstream).expect("a configuration file");
        command.args(["--addr", "127.0.0.1", "--port", &port.to_string(), "--config"]);
        let (mut server, address) = (Process::spawn(command.arg(config)), format!("127.0.0.1:{port}"));
        eventually("NATS listens", || {
            assert_eq!(server.exit_status(), None, "NATS stopped:\n{}", server.stderr());
            TcpStream::connect(&address).is_ok()
        });
        let nats = Self { server, _data: data, address, system };
        load::run(async {
            let context = nats.connect().await;
            println!("  NATS {} as {system}", context.client().server_info().version);
            let config = stream::Config { name: NAME.into(), storage: StorageType::File, ..Default::default() };
            context.create_stream(config).await.expect("a stream");
        });
        nats
    }

    async fn connect(&self) -> Context {
        let client = async_nats::connect(&self.address).await.expect("a connection to NATS");
        ContextBuilder::new().timeout(PATIENCE).build(client)
    }
}

impl Peer for Nats {
    const SYSTEM: &str = "nats";

    fn system(&self) -> &'static str {
        self.system
    }

    fn meter(&self) -> Meter {
        Meter::new().with("broker", [self.server.id()])
    }

    async fn cycle(&self, flow: &Flow<'_>, consumers: u64, prefetch: u64) -> Outcome {
        let config = pull::Config {
            durable_name: Some(NAME.into()),
            ack_policy: AckPolicy::Explicit,
            ack_wait: PATIENCE,
            max_ack_pending: (consumers * prefetch) as i64,
            ..Default::default()
        };
        let tally = Tally::new(flow, consumers);
        let (mut handles, mut publishing, mut consuming) = (Vec::new(), Vec::new(), Vec::new());
        for consumer in 0..consumers {
            let handle = self.connect().await.create_consumer_on_stream(config.clone(), NAME).await;
            let handle = handle.expect("a consumer");
            let messages = handle.stream().max_messages_per_batch(prefetch as usize).messages().await;
            consuming.push(consume(messages.expect("a pull"), &tally, consumer));
            handles.push(handle);
        }
        for publisher in 0..flow.traffic.publishers {
            publishing.push(publish(self.connect().await, flow, publisher));
        }
        let outcome = tally.run(publishing.into_iter(), consuming.into_iter()).await;

        let settled = async {
            loop {
                let info = handles[0].get_info().await.expect("the consumer's counts");
                if info.num_pending == 0 && info.num_ack_pending == 0 {
                    break;
                }
                sleep(POLL).await;
            }
        };
        timeout(PATIENCE, settled).await.expect("NATS has no messages left");
        outcome
    }
}

async fn publish(context: Context, flow: &Flow<'_>, publisher: u64) {
    let mut unconfirmed = VecDeque::<PublishAckFuture>::new();
    for number in flow.traffic.numbers_of(publisher) {
        if unconfirmed.len() as u64 == flow.traffic.batch_messages {
            unconfirmed.pop_front().expect("a message in flight").await.expect("a confirmation");
        }
        flow.admit(number, 1).await;
        unconfirmed.push_back(context.publish(NAME, flow.traffic.payload(number).into()).await.expect("a publish"));
    }
    for confirmation in unconfirmed {
        confirmation.await.expect("a confirmation");
    }
}

async fn consume(mut messages: pull::Stream, tally: &Tally<'_>, id: u64) {
    while let Some(message) = messages.next().await {
        let message: jetstream::Message = message.expect("a delivery");
        tally.record(id, &message.payload);
        message.ack().await.expect("an ack");
        tally.note_acks(1);
    }
}
