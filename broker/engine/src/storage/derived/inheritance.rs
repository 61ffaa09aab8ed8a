//! Taking over the effects that an earlier owner has left unwritten.

use std::{collections::BTreeMap, sync::OnceLock};

use keylane_lanes::Effect;
use keylane_model::{Seq, StreamId};
use keylane_store::catalog::{Catalog, Mark};

use super::Schedule;
use crate::base::Answer;

/// A timer's rows may be at any of its changes after the mark. So this shuts earlier owners out of the rows, and has
/// each change give up the message that they hold. All the changes of a timer can then be folded into one.
pub(crate) async fn inherit(
    catalog: &Catalog,
    (stream, epoch): (StreamId, Seq),
    mut effects: Vec<(Seq, Effect)>,
) -> Answer<Vec<(Seq, Effect)>> {
    if !effects.iter().any(|(_, effect)| matches!(effect, Effect::Timer { .. })) {
        return Ok(effects);
    }
    let shut_out = |mark: Option<Mark>| {
        let mark = mark.unwrap_or_default();
        Some(Mark { epoch: mark.epoch.max(epoch), ..mark })
    };
    let mark = catalog.update(&stream.to_string(), shut_out).await?.unwrap_or_default();
    effects.retain(|(seq, _)| *seq > mark.derived_through);

    // Any other timer has only fired or been armed, and a firing removes its own rows.
    let mut keys = BTreeMap::new();
    for (_, effect) in &effects {
        if let Effect::Timer { id, was: Some((_, key)), .. } = effect {
            keys.insert(*id, key.clone());
        }
    }
    let (ids, no_bundles) = (Vec::from_iter(keys.keys().copied()), OnceLock::new());
    let stored = Schedule::new(&**catalog.store(), &no_bundles, stream).pending(&ids).await?;
    for (_, effect) in &mut effects {
        if let Effect::Timer { id, was, .. } = effect {
            *was = stored.get(id).map(|pending| (pending.origin, keys[id].clone()));
        }
    }
    Ok(effects)
}
