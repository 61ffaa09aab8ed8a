//! A stream's journal, chunks and snapshots, as they lie in the store.

mod cache;
mod journal;
mod message;
mod scattered;
pub mod snapshot;
mod window;

pub(crate) use self::{
    cache::Cache,
    journal::{Journal, close, is_closed},
    message::{Parts, Stored},
    window::Window,
};
