//! Reading the state. Nothing here emits a fact.

mod counts;
mod diagnosis;
mod lanes;
mod memory;
mod message;
mod obstacles;
mod seek;
mod upcoming;

pub use self::{
    counts::Depth,
    lanes::{LanePlace, LaneView},
    memory::worst_cost,
    message::Whereabouts,
    obstacles::Obstacles,
    seek::{Restarts, SeekPreview},
};
