//! Requests and replies of the HTTP API. Requests refuse unknown fields; replies tolerate them.
//!
//! The Rust client exports these types, so one that is closed never changes. What a reply gains goes into the open
//! type around it, in a form that the closed one can still read.

#[macro_use]
mod path_name;

mod bytes;
mod checkpoints;
mod consume;
mod dead_letters;
mod delivering;
mod details;
mod diagnosis;
mod erasures;
mod group_grants;
mod manage;
mod operate;
mod page;
mod publish;
mod quotas;
mod repairs;
mod search;
mod steps;
mod timers;
mod trace;

pub use bytes::*;
pub use checkpoints::*;
pub use consume::*;
pub use dead_letters::*;
pub use details::*;
pub use diagnosis::*;
pub use erasures::*;
pub use group_grants::*;
pub use manage::*;
pub use operate::*;
pub use page::*;
pub use publish::*;
pub use quotas::*;
pub use repairs::*;
pub use search::*;
pub use steps::*;
pub use timers::*;
pub use trace::*;

use crate::{Code, Problem, limits};

/// Refuses a list that is longer than one request may carry.
pub fn check_count(field: &str, count: usize) -> Result<(), Problem> {
    if count <= limits::REQUEST_ITEMS {
        return Ok(());
    }
    let most = limits::REQUEST_ITEMS;
    Err(Code::TooLarge.because(format!("`{field}` has {count} items; send at most {most} in one request.")))
}
