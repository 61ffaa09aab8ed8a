//! What the owners of one broker share.

use std::sync::Arc;

use keylane_store::catalog::Catalog;
use tokio_util::sync::CancellationToken;

use super::memory::LaneBudgets;
use crate::{
    base::Budget,
    cluster::{Membership, Meters},
    storage::{Depot, derived::Bundling},
};

pub(crate) struct Surroundings {
    pub depot: Arc<Depot>,
    pub catalog: Catalog,
    pub membership: Membership,
    pub meters: Arc<Meters>,
    pub lane_memory: LaneBudgets,
    pub reply_memory: Budget,
    pub bundling: Bundling,
    /// The process is about to exit, so no receive may wait any more.
    pub closing: CancellationToken,
}
