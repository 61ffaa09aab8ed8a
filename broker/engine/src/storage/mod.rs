//! A stream's data as it lies in the store. It takes a store, and knows of no owner.

mod cache;
mod chunks;
mod data;
mod depot;
pub mod derived;
mod digest;
pub(crate) mod erasing;
mod filter;
mod index;
mod journal;
mod kept;
mod message;
mod plan;
mod returns;
mod scattered;
pub(crate) mod snapshot;
pub(crate) mod states;
mod upcoming;
mod walk;
mod window;

pub use self::{
    chunks::labels_between,
    journal::{close, is_closed},
};
pub(crate) use self::{
    data::StreamData,
    depot::Depot,
    digest::digest,
    index::{Index, Probe, Term, ripe_for_merging},
    journal::{Journal, is_open},
    message::{Parts, Stored},
    upcoming::Upcoming,
    walk::{Walk, first_at},
    window::{Pass, Window},
};
