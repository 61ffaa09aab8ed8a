//! What every call has in common.

use keylane_model::{Duration, Label};
use serde::{Serialize, de::DeserializeOwned};

use super::Reply;
use crate::{base::Answer, cluster::Subject, owner::Owner};

pub trait Call: Serialize + DeserializeOwned + Send + Sync {
    /// Brokers of different releases know the call by this name.
    const NAME: &str;
    type Reply: Reply;

    fn run(&self, owner: &Owner, subject: &Subject) -> impl Future<Output = Answer<Self::Reply>> + Send;

    fn writes(&self) -> bool {
        false
    }

    /// Whether a second run after an unknown outcome does no more than the first.
    fn is_repeatable(&self) -> bool {
        true
    }

    /// Whether this reply would be false if an earlier run, whose outcome is unknown, took effect.
    fn may_mislead(&self, _reply: &Self::Reply) -> bool {
        false
    }

    /// Whether the owner may hold it for long.
    fn waits(&self) -> bool {
        false
    }

    /// Takes this much off the time that it may wait.
    fn wait_less(&mut self, _by: Duration) {}

    /// Gives it a `request_id`, if it needs one to be repeatable.
    fn make_repeatable(&mut self, _request_id: impl FnOnce() -> Label) {}
}
