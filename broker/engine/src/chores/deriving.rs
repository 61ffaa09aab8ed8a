//! Writing dead letters, scheduled messages and operations as rows, behind the commits.

use keylane_lanes::Stream;
use keylane_model::Time;
use keylane_store::catalog::Catalog;

use super::chore::{AT_ONCE, Chore};
use crate::{
    base::{Answer, Refusal},
    owner::Owner,
    storage::derived::Bundling,
};

/// The format level whose processes can read bundles.
const BUNDLES_LEVEL: u32 = 3;

pub(crate) struct Deriving {
    pub catalog: Catalog,
    pub bundling: Bundling,
}

impl Chore for Deriving {
    const NAME: &str = "deriving";

    async fn step(&mut self, owner: &Owner) -> Answer<Option<Time>> {
        owner.data().derived.linger().await;
        let outcome = owner.data().derive_some(&self.catalog, owner.epoch(), self.bundling).await;
        *owner.data().derived.damage.lock() = outcome.clone().err().filter(|it| matches!(it, Refusal::Damaged(_)));
        let Some(calls_for_bundles) = outcome? else { return Ok(None) };
        // They never raise the level: a flood of dead letters after an upgrade must not bar the way back.
        if calls_for_bundles
            && self.catalog.level().await? >= BUNDLES_LEVEL
            && self.catalog.require_level("A bundle").await.is_ok()
        {
            owner.change(Stream::start_bundling).await?;
        }
        Ok(AT_ONCE)
    }
}
