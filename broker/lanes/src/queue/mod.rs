//! The structures that a subscription is made of. They know nothing of turns or of the stream.

mod book;
mod buckets;
mod lag;
mod lane;
mod pauses;
mod perishable;
mod ring;
mod table;
mod terms;
mod turns;

pub(crate) use self::{
    book::{Batch, Batches, Holds, Lease, Leases},
    buckets::{Bucket, Buckets},
    lane::{Lane, Status, Trouble},
    pauses::Pauses,
    perishable::Perishable,
    table::{Gate, LaneId, Lanes},
    terms::Terms,
};
pub use self::{
    book::{Grant, Receipt},
    lag::Lag,
    table::WORST_MESSAGE_BYTES,
};
