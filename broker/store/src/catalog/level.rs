//! The database's format level, which says what a process must be able to read. It only rises.
//!
//! | level | adds |
//! |---|---|
//! | 2 | flow control |
//! | 3 | steps, state, named timers, `max_lease`, interrupted leases, cancelled operations, readers that fall behind, quotas, orders, erasure, repair, indexed headers, `delivery`, `on_expired`, `ttl`, bytes, itemized leases, `dead_letter_stream`, `sqs` and bundles |

use keylane_model::{Code, Problem, Time};
use serde::{Deserialize, Serialize};

use super::{BrokerRecord, Catalog, Record, Slot};
use crate::Result;

/// The highest that this release reads.
pub const LEVEL: u32 = 3;

/// That of a database, or of a broker, that states none.
pub(super) const fn unstated() -> u32 {
    2
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct LevelRecord {
    level: u32,
}

impl LevelRecord {
    const ID: &str = "level";
}

/// A worker's heartbeat. Its id is [`Self::PREFIX`] and a random number.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkerRecord {
    /// By the store's clock.
    pub expires_at: Time,
    pub reads: u32,
}

impl WorkerRecord {
    pub const PREFIX: &str = "workers/";
}

/// Names the processes that are alive and cannot read [`LEVEL`]. An unreadable heartbeat proves neither.
fn lagging<R: Record>(role: &str, slots: &[Slot<R>], now: Time, read: impl Fn(&R) -> (Time, u32)) -> Vec<String> {
    let describe = |slot: &Slot<R>| match slot.record.as_ref().map(&read) {
        Some((expires_at, reads)) if expires_at <= now || reads >= LEVEL => None,
        Some((_, reads)) => Some(format!("{role} {} reads up to level {reads}", slot.name())),
        None => Some(format!("{role} {} has a heartbeat that cannot be read", slot.name())),
    };
    slots.iter().filter_map(describe).collect()
}

impl Catalog {
    pub async fn level(&self) -> Result<u32> {
        Ok(self.get::<LevelRecord>(LevelRecord::ID).await?.map_or(unstated(), |record| record.level))
    }

    /// Comes before each use of a feature of [`LEVEL`]. It refuses unless every live process can read that, and
    /// otherwise raises the database to it.
    pub async fn require_level(&self, feature: &str) -> Result<(), Problem> {
        let (now, brokers) = (self.store.clock().await?, self.slots("").await?);
        let mut behind = lagging("broker", &brokers, now, |it: &BrokerRecord| (it.expires_at, it.reads));
        let workers = self.slots(WorkerRecord::PREFIX).await?;
        behind.extend(lagging("worker", &workers, now, |it: &WorkerRecord| (it.expires_at, it.reads)));
        if !behind.is_empty() {
            return Err(Code::Conflict.because(format!(
                "{feature} needs format level {LEVEL}, but {}. Upgrade every broker and worker, and try again.",
                behind.join(", and ")
            )));
        }
        let raise =
            |stored: Option<LevelRecord>| stored.filter(|it| it.level >= LEVEL).or(Some(LevelRecord { level: LEVEL }));
        self.update(LevelRecord::ID, raise).await?;
        Ok(())
    }
}
