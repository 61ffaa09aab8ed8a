//! The catalog: projects, API keys, streams and subscriptions, and the rules for changing them.
//!
//! The HTTP API and the operator both write through it. Every change is a compare-and-swap that is tried again
//! from a fresh read, so any number of them can run at once.

mod added;
mod api_keys;
mod identity;
mod level;
mod observation;
mod people;
mod projects;
mod queues;
mod quotas;
mod records;
mod service_accounts;
mod slot;
mod streams;
mod subscriptions;
#[cfg(test)]
mod tests;
mod usage;

use std::sync::Arc;

use keylane_model::{Code, Problem, wire::Resource};

pub use self::{
    identity::NamespaceRecord,
    level::{LEVEL, WorkerRecord},
    observation::Observation,
    people::{GroupGrantRecord, Holder, SignInRecord},
    projects::no_project,
    quotas::{QuotaRecord, is_over_quota},
    records::*,
    service_accounts::{Grant, ServiceAccountRecord, TokenIssuer},
    slot::{Slot, sort_out},
    streams::no_stream,
    subscriptions::{Asked, no_subscription},
    usage::PublishBucket,
};
use crate::{DocumentWrite, Environment, Result, Store, Transaction};

const SWAP_TRIES: usize = 50;

#[derive(Clone)]
pub struct Catalog {
    store: Arc<dyn Store>,
    environment: Arc<dyn Environment>,
}

/// Who makes a change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Author {
    Api,
    Kubernetes(Resource),
}

impl Author {
    fn resource(&self) -> Option<Resource> {
        match self {
            Self::Api => None,
            Self::Kubernetes(resource) => Some(resource.clone()),
        }
    }

    /// Refuses the API what Kubernetes manages, and refuses an operator that has fallen behind another.
    fn may_change(&self, managed_by: Option<&Resource>) -> Result<(), Problem> {
        match (self, managed_by) {
            (Self::Api, Some(resource)) => Err(Code::ManagedByKubernetes
                .because(format!("Kubernetes manages this. Edit or delete {resource} instead."))),
            (Self::Kubernetes(mine), Some(theirs)) if mine.uid == theirs.uid && mine.generation < theirs.generation => {
                Err(Code::Conflict.because(format!("A later generation of {theirs} is already in force.")))
            }
            _ => Ok(()),
        }
    }

    /// Whether a deletion goes ahead. A resource deletes only what it declared itself.
    fn may_delete<R: Record>(&self, slot: &Slot<R>) -> Result<bool, Problem> {
        let managed_by = slot.field::<Resource>("managed_by");
        match self {
            _ if !slot.exists() => Ok(false),
            Self::Api if slot.field("retained") == Some(true) => Ok(true),
            Self::Api => self.may_change(managed_by.as_ref()).map(|()| true),
            Self::Kubernetes(mine) => Ok(managed_by.is_some_and(|theirs| theirs.uid == mine.uid)),
        }
    }

    fn may_declare(&self, managed_by: Option<&Resource>, retained: bool) -> Result<(), Problem> {
        match managed_by {
            Some(resource) if retained && *self == Self::Api => Err(Code::Retained.because(format!(
                "This holds the data that {resource} left when it was deleted. Apply that again, or DELETE this first."
            ))),
            _ => self.may_change(managed_by),
        }
    }
}

/// What a declaration did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Created,
    Changed,
    Unchanged,
}

#[derive(Clone, Debug)]
pub struct Declared<R> {
    pub record: R,
    pub effect: Effect,
}

/// What one try at a change has decided: the writes, and the answer if they go through.
type Plan<T> = (Vec<DocumentWrite>, T);

impl Catalog {
    pub fn new(store: Arc<dyn Store>, environment: Arc<dyn Environment>) -> Self {
        Self { store, environment }
    }

    pub fn store(&self) -> &Arc<dyn Store> {
        &self.store
    }

    /// Refuses a document that is unreadable.
    pub async fn slot<R: Record>(&self, id: &str) -> Result<Slot<R>> {
        self.any_slot(id).await?.readable()
    }

    pub async fn any_slot<R: Record>(&self, id: &str) -> Result<Slot<R>> {
        let Some(mut document) = self.store.document(R::COLLECTION, id).await? else {
            return Ok(Slot::vacant(id.into()));
        };
        self.join_added::<R>(&mut document).await?;
        Ok(Slot::of(document))
    }

    /// The documents whose id starts with `prefix`, in id order, readable or not.
    pub async fn slots<R: Record>(&self, prefix: &str) -> Result<Vec<Slot<R>>> {
        let mut documents = self.store.documents(R::COLLECTION, prefix).await?;
        self.join_all_added::<R>(&mut documents, prefix).await?;
        Ok(documents.into_iter().map(Slot::of).collect())
    }

    pub async fn get<R: Record>(&self, id: &str) -> Result<Option<R>> {
        Ok(self.slot(id).await?.record)
    }

    /// The readable records among [`Self::slots`]. That one is missing here does not show that it is absent.
    pub async fn list<R: Record>(&self, prefix: &str) -> Result<Vec<R>> {
        Ok(sort_out(self.slots(prefix).await?).0)
    }

    /// Replaces one record with what `change` makes of it, `None` being no record, and answers with the result.
    pub async fn update<R: Record>(&self, id: &str, change: impl Fn(Option<R>) -> Option<R>) -> Result<Option<R>> {
        self.rewrite(id, Slot::readable, change).await
    }

    /// Like [`Self::update`], but an unreadable document goes too. For deleting, and for what its writer knows whole.
    pub async fn overwrite<R: Record>(&self, id: &str, change: impl Fn(Option<R>) -> Option<R>) -> Result<Option<R>> {
        self.rewrite(id, Ok, change).await
    }

    async fn rewrite<R: Record>(
        &self,
        id: &str,
        check: fn(Slot<R>) -> Result<Slot<R>>,
        change: impl Fn(Option<R>) -> Option<R>,
    ) -> Result<Option<R>> {
        for _ in 0..SWAP_TRIES {
            let slot = check(self.any_slot(id).await?)?;
            let changed = change(slot.record.clone());
            let write = changed.as_ref().map_or_else(|| slot.clear(), |record| slot.set(record));
            let is_same = changed == slot.record && !slot.is_unreadable();
            if is_same || self.store.transact(Transaction::from_iter([write])).await? {
                return Ok(changed);
            }
        }
        Err(crate::Error::Unavailable(format!("others keep changing {} {id}", R::COLLECTION.name())))
    }

    async fn swap<T, F: Future<Output = Result<Plan<T>, Problem>>>(&self, plan: impl Fn() -> F) -> Result<T, Problem> {
        for _ in 0..SWAP_TRIES {
            let (writes, answer) = plan().await?;
            let unknown = |error| {
                Code::OutcomeUnknown.because(format!("The change may or may not be stored: {error}. Send it again."))
            };
            if writes.is_empty() || self.store.transact(writes.into_iter().collect()).await.map_err(unknown)? {
                return Ok(answer);
            }
        }
        Err(Code::Unavailable.because("Others keep changing this at the same time. Try again shortly."))
    }
}
