//! The systems that Keylane is compared to, each started on loopback with its data beside MongoDB's.
//!
//! A peer gets the same payloads as Keylane, as many of them in flight on each side, and the same bound on how far
//! publishers run ahead. A broker is spared the keys, its publishers do not stop between batches, and its time ends
//! when the last ack is sent rather than when it is confirmed.

mod mongodb;
mod nats;
mod pgmq;
mod postgres;
mod rabbitmq;
mod tally;

pub use self::{mongodb::BareMongoDb, nats::Nats, pgmq::Pgmq, rabbitmq::RabbitMq};
use crate::{
    load::{self, Crew, Flow, Outcome, Traffic},
    processor::Meter,
    turns::Entrant,
};

pub trait Peer {
    const SYSTEM: &str;
    /// The connections that share what a crew has in flight. RabbitMQ and NATS are slower with one or two.
    const CONSUMERS: u64 = 4;

    /// The name of its row.
    fn system(&self) -> &'static str {
        Self::SYSTEM
    }

    fn meter(&self) -> Meter;

    /// Publishes and consumes the flow, with this many consumers that hold `prefetch` messages each.
    async fn cycle(&self, flow: &Flow, consumers: u64, prefetch: u64) -> Outcome;

    fn cycling(&self, traffic: Traffic, crew: Crew) -> Entrant<'_> {
        let consumers = Self::CONSUMERS.min(crew.consumers);
        Entrant::new(self.system(), self.meter(), move |turn| {
            load::run(self.cycle(&Flow::new(&turn.share_of(&traffic), 1), consumers, crew.in_flight() / consumers))
        })
    }
}

fn free_ports<const N: usize>() -> [u16; N] {
    keylane_tests::free_addresses("127.0.0.1").map(|address| address.port())
}
