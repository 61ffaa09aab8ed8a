//! What outlives the log: dead letters, scheduled messages and the record of operations.
//!
//! Their rows are a function of the journal. The owner writes them behind its commits, in transactions that move the
//! stream's mark only if nobody else has, so a deposed owner cannot write them late.

mod bundles;
mod edits;
mod inheritance;
mod letters;
pub mod operations;
mod pending;
mod scheduled;
mod search;
#[cfg(test)]
mod tests;

pub use self::edits::Bundling;
pub(crate) use self::{
    edits::Edits,
    inheritance::inherit,
    letters::{Letter, Letters, Sizes},
    pending::{Claim, Derived, Unwritten},
    scheduled::{Schedule, Turn, Waiting, Weight, turn},
    search::Search,
};
