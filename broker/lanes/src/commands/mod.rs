//! What can be asked of a stream. A command reads the state, refuses or decides, and emits facts.

mod calendar;
mod checkpoint;
mod configure;
mod dead_letters;
mod erase;
mod expire;
mod filter;
mod fire;
mod forward;
mod itemized;
mod jobs;
mod lag;
mod operate;
mod orders;
mod publish;
mod receive;
mod repair;
mod seek;
mod settle;
mod signature;
mod stale;
mod step;
mod wait;

pub use self::{
    calendar::check_repeat,
    dead_letters::Revived,
    filter::{passes, passes_by_key},
    fire::Fired,
    forward::Parcel,
    itemized::{Handle, Held},
    lag::CatchUp,
    operate::Order,
    publish::{Draft, Due, Original, retained_stream},
    receive::{LeaseRequest, Leased},
    seek::Refill,
    settle::Verdict,
    step::{Effects, Gatekeeper, Shipment, Step, StepOutcome, Steps},
};
