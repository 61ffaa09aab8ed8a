//! What every action is given: its caller, and the way to the queue that it names.

use keylane_api::{Queue, Session};
use keylane_model::{
    Duration, Problem, limits,
    sqs::{QueueName, SqsSettings},
};
use serde::{Deserialize, Serialize};

use crate::{
    addresses::Addresses,
    fault::{Fault, missing},
};

pub(crate) struct Call<'a> {
    pub session: Session,
    pub addresses: Addresses<'a>,
    pub admit_receive: fn(bool) -> Result<(), Problem>,
}

/// A queue under its name in SQS.
pub(crate) struct Named {
    pub name: QueueName,
    pub queue: Queue,
}

/// The request of an action that takes nothing else.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct OnQueue {
    pub queue_url: Option<String>,
}

/// The reply of an action that has nothing to say.
#[derive(Serialize)]
pub(crate) struct Done {}

impl Call<'_> {
    fn name_at(&self, url: Option<&str>) -> Result<QueueName, Fault> {
        self.addresses.queue_at(url.ok_or_else(|| missing("QueueUrl"))?)
    }

    pub async fn queue(&self, url: Option<&str>) -> Result<Named, Fault> {
        let name = self.name_at(url)?;
        Ok(Named { queue: self.session.queue(name.subscription()).await?, name })
    }

    /// For actions on the queue itself, which must see the latest change through any broker.
    pub async fn fresh_queue(&self, url: Option<&str>) -> Result<Named, Fault> {
        self.fresh(self.name_at(url)?).await
    }

    pub async fn fresh(&self, name: QueueName) -> Result<Named, Fault> {
        Ok(Named { queue: self.session.fresh_queue(name.subscription()).await?, name })
    }
}

impl Named {
    pub fn sqs(&self) -> &SqsSettings {
        self.queue.added().sqs.as_ref().unwrap_or(SqsSettings::USUAL)
    }

    /// A subscription cannot have a lease of no time, so the shortest one stands for that.
    pub fn visibility_timeout(&self) -> Duration {
        let lease = self.queue.settings().lease;
        if lease == limits::LEASE_MIN { Duration::ZERO } else { lease }
    }

    pub fn max_message_size(&self) -> u64 {
        self.sqs().max_message_size.0.min(self.queue.stream().limits.max_message_size.0)
    }
}
