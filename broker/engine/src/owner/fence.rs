//! A check that no other owner has taken over, which runs beside the turns.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use keylane_model::Seq;
use keylane_store::Appended;
use tokio::time::{Instant, timeout_at};

use super::Owner;

pub(super) struct Check {
    outcome: BoxFuture<'static, Appended>,
    /// Leases have not been given back the time from here on.
    pub since: Instant,
    patience: Duration,
    late_at: Instant,
}

impl Check {
    /// It must be dropped before this owner appends after `seq`, or it may take that entry for another's.
    pub fn after(seq: Seq, owner: Arc<Owner>, patience: Duration) -> Self {
        let outcome = async move { owner.data().journal.confirm(seq).await }.boxed();
        Self { outcome, since: Instant::now(), patience, late_at: Instant::now() + patience }
    }

    /// It answers `None` each time that its patience runs out, and goes on.
    pub async fn outcome(&mut self) -> Option<Appended> {
        let outcome = timeout_at(self.late_at, &mut self.outcome).await.ok();
        self.late_at = Instant::now() + self.patience;
        outcome
    }
}
