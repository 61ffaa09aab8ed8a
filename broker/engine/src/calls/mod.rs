//! What a stream's owner can be asked. A call is plain data, so that any broker can send it to the owner.

pub mod browse;
mod call;
pub mod checkpoints;
pub mod consume;
pub mod dead_letters;
pub mod diagnose;
mod drafts;
pub mod dry_run;
pub mod erase;
pub mod follow_ups;
mod gate;
pub mod inspect;
pub mod itemized;
mod life;
mod links;
pub mod operate;
mod pager;
pub mod publish;
mod read_ahead;
mod record;
pub mod repair;
mod reply;
pub mod scheduled;
pub mod search;
pub mod state;
pub mod steps;
pub mod trace;

pub(crate) use self::reply::{refusal_to_peer, to_json};
pub use self::{
    call::Call,
    drafts::Dedup,
    life::no_message,
    operate::Operated,
    pager::Pager,
    reply::{Batched, Relayed, Reply},
};
