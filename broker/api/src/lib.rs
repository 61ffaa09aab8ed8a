//! All that a front end sees: who is calling, what they may do, and every call that they can make.
//!
//! A request enters through a [`Session`], which checks it, finds its stream and hands it to the engine.

mod admin;
mod broker;
mod credentials;
mod quotas;
mod session;
mod visitor;

pub use self::{
    admin::Admin,
    broker::{Broker, BrokerOptions, Claim},
    credentials::jws,
    session::{Queue, Reader, Session},
    visitor::{SIGN_IN_LIFE, SignIns, Visitor},
};
pub use keylane_engine::{
    Node, NodeOptions, PeerError, Peers,
    base::{Account, Budget, Hold, metrics::shed},
    calls::{
        Batched, Dedup, Operated, Relayed,
        dry_run::Counted,
        itemized::{ReceiveItems, ReceivedItem},
    },
    storage::derived::Bundling,
};
pub use keylane_lanes::{Depth, Held, Obstacles, Restarts};

/// 256 random bits, as text.
pub fn generate_secret() -> String {
    keylane_store::catalog::Catalog::generate_secret()
}
