//! The pure core of one stream: lanes, leases, retries and timers as a synchronous state machine.
//!
//! Work happens in turns. [`Stream::begin`] gives the time and a random seed, commands decide and answer, and
//! [`Stream::finish`] yields the facts decided as one journal [`Entry`]. No answer may leave the process before
//! that entry is durable. Commands change state only by applying facts, and [`Stream::replay`] applies the same
//! facts, so a journal always leads back to the same state.
//!
//! This crate does no I/O, and knows no clock, store, HTTP or Kubernetes.

mod buckets;
mod configure;
mod dead_letters;
#[cfg(test)]
mod driver;
mod expire;
mod filter;
mod jobs;
pub mod journal;
mod lane;
mod lanes;
mod lease;
mod leases;
mod log;
mod operate;
#[cfg(test)]
mod properties;
mod publish;
mod requests;
mod ring;
#[cfg(test)]
mod scenarios;
mod seek;
mod settle;
mod signature;
mod snapshot;
mod stream;
mod subscription;
mod throttle;
mod turns;
mod upcoming;
mod view;

pub use dead_letters::{DeadGroup, Dying};
pub use filter::{passes, passes_by_key};
pub use jobs::{Job, Stage};
pub use journal::Entry;
pub use lane::Item;
pub use lease::LeaseRequest;
pub use leases::{Grant, Receipt};
pub use log::Log;
pub use operate::Order;
pub use publish::{Draft, Due, Fired, Original};
pub use requests::PublishRequest;
pub use seek::{Refill, SeekPreview};
pub use settle::Verdict;
pub use stream::{Broken, Effect, Stream};
pub use subscription::Subscription;
pub use view::{LanePlace, LaneView, Whereabouts};

/// The most lanes, leases or messages that one step of a large job touches, so that other lanes never wait long.
pub const STEP: usize = 1000;
