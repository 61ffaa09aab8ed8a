//! The systems that Keylane is compared to, each started on loopback with its data beside MongoDB's.
//!
//! A broker gets the same payloads as Keylane, as many of them in flight on each side, and the same bound on how far
//! publishers run ahead. It is spared the keys, its publishers do not stop between batches, and its time ends when
//! the last ack is sent rather than when it is confirmed.

mod mongodb;
mod nats;
mod rabbitmq;
mod tally;

pub use self::{mongodb::BareMongoDb, nats::Nats, rabbitmq::RabbitMq};
use crate::{
    load::{self, Crew, Flow, Outcome, Traffic},
    processor::Meter,
    turns::Entrant,
};

/// The connections that share what a crew has in flight. Both peers are slower with one or two.
const CONSUMERS: u64 = 4;

pub trait Peer {
    const SYSTEM: &str;

    fn process(&self) -> u32;

    /// Publishes and consumes the flow, with this many consumers that hold `prefetch` messages each.
    async fn cycle(&self, flow: &Flow, consumers: u64, prefetch: u64) -> Outcome;

    fn cycling(&self, traffic: Traffic, crew: Crew) -> Entrant<'_> {
        let consumers = CONSUMERS.min(crew.consumers);
        Entrant::new(Self::SYSTEM, Meter::new().with("broker", [self.process()]), move |turn| {
            load::run(self.cycle(&Flow::new(&turn.share_of(&traffic), 1), consumers, crew.in_flight() / consumers))
        })
    }
}

fn free_ports<const N: usize>() -> [u16; N] {
    keylane_tests::free_addresses("127.0.0.1").map(|address| address.port())
}
