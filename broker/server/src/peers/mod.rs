//! Calls between brokers, by which one forwards to a stream's owner.
//!
//! Small calls share a link: one connection, upgraded from HTTP, on which many go in one write. A large call, and any
//! to a peer that takes no link, is a request of its own.

mod answering;
mod calling;
mod frames;
mod link;

pub(crate) use self::answering::routes;
pub use self::calling::HttpPeers;

const CALLS_PATH: &str = "/internal/v1/calls";
const CALL_ROUTE: &str = "/internal/v1/calls/{call}";
const LINK_PATH: &str = "/internal/v1/link";
const LINK_PROTOCOL: &str = "keylane-calls/1";
/// Marks a receive that may wait.
const WAITS_HEADER: &str = "keylane-waits";
