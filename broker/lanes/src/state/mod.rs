//! A stream and its subscriptions. Only applying a fact changes them, so their fields are private to this module.

mod attempts;
mod checkpoints;
mod dead_letters;
mod erasures;
mod itemized;
mod jobs;
mod key_states;
mod log;
mod messages;
mod operations;
mod outbox;
mod requests;
mod seeks;
mod snapshot;
mod stale;
mod stepped;
mod stream;
mod subscription;
mod throttle;
mod timers;
mod waits;

pub(crate) use self::operations::Recent;
pub use self::{
    checkpoints::Checkpoints,
    dead_letters::{DeadGroup, Dying},
    erasures::{Erasure, ErasureStage},
    jobs::{Job, Stage},
    key_states::{Horizon, Kept, KeyStates, Recall},
    log::Log,
    outbox::{Outbox, Outgoing},
    requests::PublishRequest,
    stream::{Effect, Stream},
    subscription::Subscription,
};
