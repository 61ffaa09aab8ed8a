//! RabbitMQ: a quorum queue, persistent messages, pipelined publisher confirms, and manual acks of many messages at
//! once. Each publisher and consumer has a connection of its own.

use std::{collections::BTreeSet, env, fs, path::PathBuf, process::Command, time::Duration};

use amqprs::{
    Ack, BasicProperties, Cancel, CloseChannel, DELIVERY_MODE_PERSISTENT, FieldTable, Nack, Return,
    callbacks::ChannelCallback,
    channel::{
        BasicAckArguments, BasicConsumeArguments, BasicPublishArguments, BasicQosArguments, Channel,
        ConfirmSelectArguments, ConsumerMessage, QueueDeclareArguments,
    },
    connection::{Connection, OpenConnectionArguments},
    error::Error,
};
use async_trait::async_trait;
use keylane_tests::{Process, eventually, setting};
use tempfile::TempDir;
use tokio::{
    sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
    time::timeout,
};

use super::{Peer, free_ports, tally::Tally};
use crate::{
    load::{self, Flow, Outcome},
    processor::Meter,
};

/// Names the directory that conda-forge's `rabbitmq-server` and its Erlang are unpacked in.
const PREFIX_VARIABLE: &str = "KEYLANE_TEST_RABBITMQ";
const QUEUE: &str = "bench";
const ACKS_PER_PREFETCH: u64 = 4;
const PAUSE: Duration = Duration::from_millis(5);

pub struct RabbitMq {
    // Fields drop in order: the servers stop before their files go.
    server: Process,
    _port_mapper: Process,
    _data: TempDir,
    port: u16,
}

impl RabbitMq {
    pub fn start() -> Self {
        let prefix = PathBuf::from(setting(PREFIX_VARIABLE));
        let data = TempDir::with_prefix("keylane-rabbitmq-").expect("a data directory");
        let [port, mapper_port, distribution_port] = free_ports();
        let config = format!("listeners.tcp.1 = 127.0.0.1:{port}\nlog.console = true\nlog.file = false\n");
        fs::write(data.path().join("rabbitmq.conf"), config).expect("a configuration file");

        // Erlang would otherwise start one that outlives the benchmark.
        let mut mapper = Command::new(prefix.join("bin/epmd"));
        let port_mapper = Process::spawn(mapper.args(["-address", "127.0.0.1", "-port", &mapper_port.to_string()]));
        let inherited = env::var("PATH").unwrap_or_default();
        let mut command = Command::new(prefix.join("lib/rabbitmq/sbin/rabbitmq-server"));
        command.env_clear().env("PATH", format!("{}:{inherited}", prefix.join("bin").display()));
        // The scripts name the directory that they were built in, which these replace.
        command.env("ERL_ROOTDIR", prefix.join("lib/erlang")).env("HOME", data.path()).current_dir(data.path());
        for (variable, file) in [
            ("RABBITMQ_CONFIG_FILE", "rabbitmq.conf"),
            ("RABBITMQ_ENABLED_PLUGINS_FILE", "plugins"),
            ("RABBITMQ_MNESIA_BASE", "data"),
            ("RABBITMQ_LOG_BASE", "log"),
        ] {
            command.env(variable, data.path().join(file));
        }
        command.env("ERL_EPMD_ADDRESS", "127.0.0.1").env("ERL_EPMD_PORT", mapper_port.to_string());
        command.env("ERL_AFLAGS", "-kernel inet_dist_use_interface {127,0,0,1}").env("LANG", "C.UTF-8");
        command.env("RABBITMQ_NODENAME", "bench@localhost").env("RABBITMQ_DIST_PORT", distribution_port.to_string());
        // With this, the script becomes the server instead of starting it as a child.
        command.env("RABBITMQ_ALLOW_INPUT", "true").arg("-noinput");

        let mut server = Process::spawn(&mut command);
        eventually("RabbitMQ has started", || {
            assert_eq!(server.exit_status(), None, "RabbitMQ stopped:\n{}", server.stdout());
            server.stdout().contains("Server startup complete")
        });
        let rabbitmq = Self { server, _port_mapper: port_mapper, _data: data, port };
        load::run(async {
            let (connection, channel) = rabbitmq.connect().await;
            println!("  RabbitMQ {}", connection.server_properties().version());
            declare(&channel).await;
            connection.close().await.expect("the connection closes");
        });
        rabbitmq
    }

    async fn connect(&self) -> (Connection, Channel) {
        let arguments = OpenConnectionArguments::new("127.0.0.1", self.port, "guest", "guest");
        let connection = Connection::open(&arguments).await.expect("a connection to RabbitMQ");
        let channel = connection.open_channel(None).await.expect("a channel");
        (connection, channel)
    }
}

impl Peer for RabbitMq {
    const SYSTEM: &str = "rabbitmq";

    fn meter(&self) -> Meter {
        Meter::new().with("broker", [self.server.id()])
    }

    async fn cycle(&self, flow: &Flow<'_>, consumers: u64, prefetch: u64) -> Outcome {
        let tally = Tally::new(flow, consumers);
        let (mut connections, mut publishing, mut consuming) = (Vec::new(), Vec::new(), Vec::new());
        for consumer in 0..consumers {
            let (connection, channel) = self.connect().await;
            channel.basic_qos(BasicQosArguments::new(0, prefetch as u16, false)).await.expect("a prefetch");
            let arguments = BasicConsumeArguments::new(QUEUE, "").manual_ack(true).finish();
            let (_, deliveries) = channel.basic_consume_rx(arguments).await.expect("a consumer");
            consuming.push(consume(channel.clone(), deliveries, &tally, consumer, prefetch));
            connections.push((connection, channel));
        }
        for publisher in 0..flow.traffic.publishers {
            let ((connection, channel), (sender, confirms)) = (self.connect().await, unbounded_channel());
            channel.register_callback(Confirms(sender)).await.expect("a callback");
            channel.confirm_select(ConfirmSelectArguments::new(false)).await.expect("publisher confirms");
            publishing.push(publish(channel.clone(), confirms, flow, publisher));
            connections.push((connection, channel));
        }
        let outcome = tally.run(publishing.into_iter(), consuming.into_iter()).await;

        // Closing returns what was not acked to the queue.
        for (connection, channel) in connections {
            channel.close().await.expect("the channel closes");
            connection.close().await.expect("the connection closes");
        }
        let (connection, channel) = self.connect().await;
        assert_eq!(declare(&channel).await, 0, "RabbitMQ still has messages");
        connection.close().await.expect("the connection closes");
        outcome
    }
}

/// Answers how many messages wait in the queue.
async fn declare(channel: &Channel) -> u32 {
    let mut table = FieldTable::new();
    table.insert("x-queue-type".try_into().expect("a short name"), "quorum".into());
    let arguments = QueueDeclareArguments::durable_client_named(QUEUE).arguments(table).finish();
    channel.queue_declare(arguments).await.expect("a quorum queue").expect("a reply").1
}

async fn publish(channel: Channel, mut confirms: UnboundedReceiver<Ack>, flow: &Flow<'_>, publisher: u64) {
    let properties = BasicProperties::default().with_delivery_mode(DELIVERY_MODE_PERSISTENT).finish();
    let mut unconfirmed = BTreeSet::new();
    let mut confirm_down_to = async |unconfirmed: &mut BTreeSet<u64>, most: u64| {
        while unconfirmed.len() as u64 > most {
            let ack = confirms.recv().await.expect("a confirmation");
            if ack.mutiple() {
                *unconfirmed = unconfirmed.split_off(&ack.delivery_tag());
            }
            unconfirmed.remove(&ack.delivery_tag());
        }
    };
    for (tag, number) in (1..).zip(flow.traffic.numbers_of(publisher)) {
        confirm_down_to(&mut unconfirmed, flow.traffic.batch_messages - 1).await;
        flow.admit(number, 1).await;
        let (payload, arguments) = (flow.traffic.payload(number).into_bytes(), BasicPublishArguments::new("", QUEUE));
        channel.basic_publish(properties.clone(), payload, arguments).await.expect("a publish");
        unconfirmed.insert(tag);
    }
    confirm_down_to(&mut unconfirmed, 0).await;
}

/// Acks a share of its prefetch at a time, so that deliveries keep coming, and the rest when they pause.
async fn consume(
    channel: Channel,
    mut deliveries: UnboundedReceiver<ConsumerMessage>,
    tally: &Tally<'_>,
    id: u64,
    prefetch: u64,
) {
    let (mut messages, most) = (Vec::new(), prefetch.div_ceil(ACKS_PER_PREFETCH) as usize);
    while deliveries.recv_many(&mut messages, most).await > 0 {
        let mut recorded = 0;
        while recorded < messages.len() {
            for message in &messages[recorded..] {
                tally.record(id, message.content.as_deref().expect("a payload"));
            }
            recorded = messages.len();
            _ = timeout(PAUSE, deliveries.recv_many(&mut messages, most - recorded)).await;
        }
        let last = messages.last().and_then(|message| message.deliver.as_ref()).expect("a delivery");
        channel.basic_ack(BasicAckArguments::new(last.delivery_tag(), true)).await.expect("an ack");
        tally.note_acks(messages.drain(..).len() as u64);
    }
}

struct Confirms(UnboundedSender<Ack>);

#[async_trait]
impl ChannelCallback for Confirms {
    async fn publish_ack(&mut self, _: &Channel, ack: Ack) {
        // The publisher is gone only once the run has failed.
        _ = self.0.send(ack);
    }

    async fn publish_nack(&mut self, _: &Channel, nack: Nack) {
        panic!("RabbitMQ refused a message: {nack:?}");
    }

    async fn publish_return(&mut self, _: &Channel, returned: Return, _: BasicProperties, _: Vec<u8>) {
        panic!("RabbitMQ returned a message: {returned}");
    }

    async fn close(&mut self, _: &Channel, close: CloseChannel) -> Result<(), Error> {
        panic!("RabbitMQ closed a channel: {close}");
    }

    async fn cancel(&mut self, _: &Channel, _: Cancel) -> Result<(), Error> {
        Ok(())
    }

    async fn flow(&mut self, _: &Channel, active: bool) -> Result<bool, Error> {
        Ok(active)
    }
}
