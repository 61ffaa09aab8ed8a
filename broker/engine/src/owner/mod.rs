//! The owner of one stream: a commit pipeline that holds its lanes, the driver that writes for it, and the handle
//! through which all else reaches it.

mod activity;
mod consumers;
mod driver;
mod fence;
mod handle;
mod holdings;
mod inbox;
mod mailbox;
mod memory;
mod pipeline;
mod receipt;
mod recovery;
mod revival;
mod scheduled_bytes;
mod settings;
mod surroundings;
mod turn;
mod waiters;

pub use self::handle::Owner;
pub(crate) use self::{
    driver::Driver,
    handle::Alarms,
    holdings::Holdings,
    mailbox::Errand,
    memory::{LaneBudgets, LaneMemory, Shortage},
    recovery::{Recovered, recover},
    settings::InForce,
    surroundings::Surroundings,
    turn::Core,
    waiters::{Lent, release},
};
