//! The scenarios. To add one, add a variant and a module that says how it measures.

mod at_rest;
mod bridges;
mod capped;
mod crash_halfway;
mod dashboard;
mod deep_backlog;
mod due_at_once;
mod erasure;
mod far_database;
mod flow_control;
mod forwarded;
mod idle;
mod latency;
mod long_log;
mod one_key;
mod redrive;
mod retention;
mod shapes;
mod single_messages;
mod skewed_backlog;
mod sqs;
mod steps;
mod sustained;
mod tenants;
mod three_members;
mod throughput;
mod timers;
mod waiting;

use std::path::Path;

use clap::ValueEnum;

use crate::{report::Figure, rig::Scale};

#[derive(Clone, Copy, ValueEnum)]
pub enum Scenario {
    /// Publish, lease, ack cycles a second, without and with idempotency keys, beside RabbitMQ, NATS and PGMQ
    Throughput,
    /// Throughput on three members, beside the same journal writes with no broker
    ThreeMembers,
    /// One message a call from 256 publishers to 256 consumers, beside RabbitMQ, NATS and a plain MongoDB queue
    SingleMessages,
    /// Batched and single calls that another broker forwards, beside the same at the stream's owner
    Forwarded,
    /// Throughput with 2 ms added to each round trip to MongoDB
    FarDatabase,
    /// From a publish to a waiting consumer at 500 a second, beside RabbitMQ and NATS
    Latency,
    /// The same with 2 ms added to each round trip to MongoDB
    FarLatency,
    /// One key and one consumer, beside bare sequential inserts
    OneKey,
    /// The latency of a quiet key beside a stuck key with 1,000,000 waiting
    StuckKey,
    /// Throughput over 100, 10,000 and 1,000,000 keys
    Keys,
    /// Throughput with 1 and 10 subscriptions
    Subscriptions,
    /// Throughput with 64 KiB payloads
    LargePayloads,
    /// Memory and the time to restart with 10,000,000 waiting over 1,000,000 keys
    DeepBacklog,
    /// Draining a Zipf-skewed backlog from the cache, and from MongoDB at 40 times the cache
    SkewedBacklog,
    /// Processor time and database work of 1,000 idle streams
    Idle,
    /// Throughput over 1,000,000 keys with fairness and with a rate limit
    FlowControl,
    /// How long a tenant with one key waits beside one with 1,000,000
    Tenants,
    /// Draining one key with `max_per_key` at 100 and at 1
    KeyBatches,
    /// Throughput with a step that writes state, and with one that also publishes to another stream
    Steps,
    /// Throughput and memory with state for 5,000,000 keys
    ColdState,
    /// Batches of ten through the SQS endpoint, beside native ones
    Sqs,
    /// Draining an outbox, beside a bare change stream that deletes what it reads
    Relay,
    /// Pushing a backlog, beside a bare HTTP loop
    Push,
    /// Pushing for a healthy tenant, beside a throttled one and one that always fails
    PushTenants,
    /// Throughput, memory and stored bytes over 10 minutes. Runs only when it is named
    Sustained,
    /// Memory and latency with 1,000,000 scheduled messages
    Scheduled,
    /// Memory and latency with 1,000,000 dead letters
    DeadLetters,
    /// Memory and latency with 1,000,000 remembered idempotency keys
    Idempotency,
    /// 100,000 messages due at one instant, beside other traffic
    DueAtOnce,
    /// Storing scheduled messages, firing them and re-arming named timers, beside plain publishes
    Timers,
    /// Redriving 1,000,000 dead letters
    Redrive,
    /// A seek and a redrive of 1,000,000 messages, each with kill -9 halfway
    CrashHalfway,
    /// A trace, a seek and each list on a log of 10,000,000 messages
    LongLog,
    /// Searches, and 1,000 erasures beside other traffic, on a log of 10,000,000 messages
    Erasure,
    /// Stored bytes under steady traffic with a short retention
    Retention,
    /// Throughput beside 10,000 waiting receives
    Waiting,
    /// The dashboard over 1,000,000 lanes
    Dashboard,
    /// A flood of each sort, and a restart, in a cgroup of 256 MiB. Needs root, and runs only when it is named
    Capped,
}

impl Scenario {
    pub fn usual() -> Vec<Self> {
        Self::value_variants()
            .iter()
            .copied()
            .filter(|scenario| !matches!(scenario, Self::Sustained | Self::Capped))
            .collect()
    }

    pub fn name(self) -> String {
        self.to_possible_value().expect("no scenario is hidden").get_name().to_owned()
    }

    pub fn run(self, scale: Scale, baseline: Option<&Path>) -> Vec<Figure> {
        match self {
            Self::Throughput => throughput::run(scale, baseline),
            Self::ThreeMembers => three_members::run(scale),
            Self::SingleMessages => single_messages::run(scale, baseline),
            Self::Forwarded => forwarded::run(scale),
            Self::FarDatabase => far_database::run(scale, baseline),
            Self::Latency => latency::beside_peers(scale, baseline),
            Self::FarLatency => latency::with_a_far_database(scale, baseline),
            Self::OneKey => one_key::beside_bare_inserts(scale),
            Self::StuckKey => latency::beside_a_stuck_key(scale),
            Self::Keys => shapes::keys(scale, baseline),
            Self::Subscriptions => shapes::subscriptions(scale),
            Self::LargePayloads => shapes::large_payloads(scale),
            Self::DeepBacklog => deep_backlog::run(scale),
            Self::SkewedBacklog => skewed_backlog::run(scale, baseline),
            Self::Idle => idle::run(scale),
            Self::FlowControl => flow_control::run(scale),
            Self::Tenants => tenants::run(scale),
            Self::KeyBatches => one_key::in_batches(scale),
            Self::Steps => steps::hot(scale),
            Self::ColdState => steps::cold(scale),
            Self::Sqs => sqs::run(scale),
            Self::Relay => bridges::relay(scale),
            Self::Push => bridges::push(scale),
            Self::PushTenants => bridges::push_tenants(scale),
            Self::Sustained => sustained::run(scale),
            Self::Scheduled => at_rest::scheduled(scale),
            Self::DeadLetters => at_rest::dead_letters(scale),
            Self::Idempotency => at_rest::idempotency_keys(scale),
            Self::DueAtOnce => due_at_once::run(scale),
            Self::Timers => timers::run(scale),
            Self::Redrive => redrive::run(scale, baseline),
            Self::CrashHalfway => crash_halfway::run(scale),
            Self::LongLog => long_log::run(scale),
            Self::Erasure => erasure::run(scale),
            Self::Retention => retention::run(scale),
            Self::Waiting => waiting::run(scale),
            Self::Capped => capped::run(),
            Self::Dashboard => dashboard::run(scale),
        }
    }
}
