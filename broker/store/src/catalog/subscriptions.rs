//! Declaring, retaining and deleting subscriptions.

use keylane_model::{
    Code, Name, Orders, Problem, StreamId, SubscriptionId, SubscriptionSettings, SubscriptionSpec, Time,
    sqs::QueueName, wire::Resource,
};
use serde_json::json;

use super::{
    Author, Catalog, Declared, Effect, Identity, Plan, Slot, StreamRecord, SubscriptionRecord, no_stream, path,
};
use crate::{DocumentWrite, Result};

/// What removes a subscription's documents, and whose data they named, as far as that can be read.
pub(super) struct Removal {
    pub writes: Vec<DocumentWrite>,
    pub stream: Option<StreamId>,
    subscription: Option<SubscriptionId>,
}

/// What a resource adds to a subscription's settings.
#[derive(Clone, Debug, Default)]
pub struct Asked {
    /// When it was created.
    pub at: Option<Time>,
    pub orders: Orders,
}

impl Catalog {
    /// Creates a subscription or replaces its settings. Data that is already there under this name is adopted.
    pub async fn declare_subscription(
        &self,
        project: &Name,
        name: &Name,
        spec: &SubscriptionSpec,
        author: &Author,
        asked: Option<Asked>,
    ) -> Result<Declared<SubscriptionRecord>, Problem> {
        let (mut spec, asked) = (spec.clone(), asked.unwrap_or_default());
        spec.stream_project.take_if(|own| own == project);
        spec.validate()?;
        let declare = self.swap(|| async {
            let slots = self.subscription_slots(project, name).await?;
            self.plan_subscription(slots, (project, name), &spec, author, &asked).await
        });
        self.within_project(project, declare).await
    }

    /// Keeps the data of a resource that is being deleted, and says whether it had any.
    pub async fn retain_subscription(&self, project: &Name, name: &Name, resource: &Resource) -> Result<bool, Problem> {
        self.swap(|| async {
            let (slot, identity_slot) = self.subscription_slots(project, name).await?;
            let declared =
                |found: &SubscriptionRecord| found.managed_by.as_ref().is_some_and(|by| by.uid == resource.uid);
            match slot.record.clone().filter(declared).zip(identity_slot.record.clone()) {
                Some((found, identity)) if !found.retained => {
                    let version = identity.version + 1;
                    let record = SubscriptionRecord { version, retained: true, ..found };
                    Ok((vec![identity_slot.set(&Identity { version, ..identity }), slot.set(&record)], true))
                }
                found => Ok((Vec::new(), found.is_some())),
            }
        })
        .await
    }

    /// Deletes a subscription, and says whether there was one for this author to delete.
    pub async fn delete_subscription(&self, project: &Name, name: &Name, author: &Author) -> Result<bool, Problem> {
        Ok(self.take_subscription(project, name, author).await?.is_some())
    }

    /// The same, and answers with the very document that it deleted.
    pub async fn take_subscription(
        &self,
        project: &Name,
        name: &Name,
        author: &Author,
    ) -> Result<Option<Slot<SubscriptionRecord>>, Problem> {
        self.remove_subscription(&path(project, name), |found| author.may_delete(found)).await
    }

    /// It works on unreadable documents too.
    pub(super) async fn remove_subscription(
        &self,
        id: &str,
        goes: impl Fn(&Slot<SubscriptionRecord>) -> Result<bool, Problem>,
    ) -> Result<Option<Slot<SubscriptionRecord>>, Problem> {
        self.swap(|| async {
            let slot = self.any_slot(id).await?;
            if !goes(&slot)? {
                return Ok((Vec::new(), None));
            }
            let Removal { mut writes, stream, subscription } = self.plan_removal(&slot).await?;
            if let Some((stream, subscription)) = stream.zip(subscription) {
                writes.push(self.bury(id, stream, Some(subscription)).await?);
            }
            Ok((writes, Some(slot)))
        })
        .await
    }

    pub(super) async fn plan_removal(&self, slot: &Slot<SubscriptionRecord>) -> Result<Removal> {
        let identity = self.any_slot::<Identity>(&Identity::of_subscription(&slot.id)).await?;
        let mut writes = vec![slot.clear(), identity.clear()];
        writes.extend(self.plan_removing_added(slot).await?);
        let stream = identity.field("stream").or(slot.field("stream"));
        Ok(Removal { writes, stream, subscription: identity.field("subscription").or(slot.field("incarnation")) })
    }

    pub(super) async fn subscription_slots(
        &self,
        project: &Name,
        name: &Name,
    ) -> Result<(Slot<SubscriptionRecord>, Slot<Identity>)> {
        Ok((self.slot(&path(project, name)).await?, self.slot(&Identity::of_subscription(&path(project, name))).await?))
    }

    pub(super) async fn plan_subscription(
        &self,
        (slot, identity_slot): (Slot<SubscriptionRecord>, Slot<Identity>),
        (project, name): (&Name, &Name),
        spec: &SubscriptionSpec,
        author: &Author,
        asked: &Asked,
    ) -> Result<Plan<Declared<SubscriptionRecord>>, Problem> {
        if let Some(stored) = &slot.record {
            author.may_declare(stored.managed_by.as_ref(), stored.retained)?;
        }
        let (settings, added) = spec.clone().split();
        let (stream_slot, mut stream) = self.readable_stream(project, &settings).await?;
        let is_awaited =
            settings.stream_project.is_none() && settings.stream == *name && std::mem::take(&mut stream.awaits_reader);
        let was_awaited = slot.record.as_ref().is_some_and(|it| it.predates_stream && it.name == it.settings.stream);
        let stored_identity = identity_slot.record.clone().or_else(|| {
            let (found, created_at) = (slot.record.as_ref()?, self.environment.now());
            Some(Identity {
                stream: found.stream,
                subscription: Some(found.incarnation),
                version: found.version,
                created_at,
                changed_at: None,
                awaits_reader: false,
            })
        });
        if stored_identity.as_ref().is_some_and(|identity| identity.stream != stream.stream) {
            return Err(reads_another_stream(name, slot.record.as_ref(), author));
        }
        let (version, created_at) =
            stored_identity.as_ref().map_or((0, self.environment.now()), |found| (found.version, found.created_at));
        let incarnation = stored_identity.and_then(|identity| identity.subscription);
        let mut record = SubscriptionRecord {
            project: project.clone(),
            name: name.clone(),
            incarnation: incarnation.unwrap_or_else(|| SubscriptionId(self.environment.random())),
            stream: stream.stream,
            version,
            settings,
            added,
            orders: asked.orders.clone(),
            managed_by: author.resource(),
            retained: false,
            predates_stream: is_awaited
                || was_awaited
                || asked.at.is_some_and(|asked_at| asked_at <= stream.created_at),
        };
        if identity_slot.record.is_some() && slot.record.as_ref() == Some(&record) {
            return Ok((Vec::new(), Declared { record, effect: Effect::Unchanged }));
        }
        if !record.orders.is_empty() && slot.record.as_ref().is_none_or(|stored| stored.orders != record.orders) {
            self.require_level("Pausing or redriving through a resource").await?;
        }
        record.version += 1;
        let identity = Identity {
            stream: record.stream,
            subscription: Some(record.incarnation),
            version: record.version,
            created_at,
            changed_at: (version > 0).then(|| self.environment.now()),
            awaits_reader: false,
        };
        // Rewriting the stream's identity makes this conflict with a deletion of the stream.
        let mut writes = vec![stream_slot.set(&stream), identity_slot.set(&identity), slot.set(&record)];
        writes.extend(self.admit_subscription(slot.record.as_ref(), &record, version == 0).await?);
        writes.extend(self.plan_added(&slot, record.incarnation.to_string(), json!(record.added)).await?);
        Ok((writes, Declared { record, effect: if version == 0 { Effect::Created } else { Effect::Changed } }))
    }

    /// The identity of the stream to subscribe to. One that is not shared looks like one that does not exist.
    async fn readable_stream(
        &self,
        project: &Name,
        settings: &SubscriptionSettings,
    ) -> Result<(Slot<Identity>, Identity), Problem> {
        let (owner, name) = (settings.stream_project.as_ref().unwrap_or(project), &settings.stream);
        let slot = self.slot::<Identity>(&Identity::of_stream(&path(owner, name))).await?;
        let stream = self.any_slot::<StreamRecord>(&path(owner, name)).await?;
        let is_shared =
            stream.field("settings").map(keylane_model::json::Literal::into_value).is_some_and(|settings| {
                settings["allowed_projects"]
                    .as_array()
                    .is_some_and(|allowed| allowed.contains(&project.as_str().into()))
            });
        let stream = if owner == project || is_shared { stream.readable()?.record } else { None };
        let readable = stream.is_some_and(|stream| stream.may_be_read_by(project));
        match slot.record.clone().filter(|_| readable) {
            Some(identity) => Ok((slot, identity)),
            None if owner == project => Err(no_stream(name)),
            None => Err(Code::NotFound.because(format!(
                "Project `{owner}` has no stream `{name}` that allows project `{project}`. Ask its owners to allow it."
            ))),
        }
    }
}

/// A resource's stream cannot change, so what stands in its way is the data of an earlier one.
fn reads_another_stream(name: &Name, stored: Option<&SubscriptionRecord>, author: &Author) -> Problem {
    let stream = stored.map_or("another stream".into(), |stored| format!("stream `{}`", stored.settings.stream));
    Code::Conflict.because(match (author, stored) {
        (Author::Kubernetes(resource), Some(SubscriptionRecord { managed_by: Some(_), .. })) => format!(
            "An earlier Subscription {name} left its place and its dead letters in {stream}, and they are retained. \
             Drop them with `kubectl keylane retained delete subscription {name} --namespace {}`, or use a new name.",
            resource.namespace
        ),
        (Author::Kubernetes(_), _) => format!(
            "Subscription `{name}` was made through the API and reads {stream}, which cannot change. \
             Remove it with DELETE /v1/subscriptions/{name}, or use a new name."
        ),
        (Author::Api, _) => {
            format!("Subscription `{name}` reads {stream}, and that cannot change. Delete it first, or use a new name.")
        }
    })
}

pub fn no_subscription(name: &Name) -> Problem {
    if let Some(queue) = name.as_str().parse::<QueueName>().ok().filter(QueueName::is_fifo) {
        let meant = queue.subscription();
        return Code::NotFound.because(format!(
            "There is no subscription `{name}`. That of the SQS queue `{name}` is called `{meant}`."
        ));
    }
    Code::NotFound.because(format!(
        "There is no subscription `{name}`. Check the name, or create it with a Subscription resource or \
         PUT /v1/subscriptions/{name}."
    ))
}
