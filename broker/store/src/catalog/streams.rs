//! Declaring, retaining and deleting streams.

use keylane_model::{Code, Name, Problem, StreamId, StreamSpec, SubscriptionId, wire::Resource};
use serde_json::json;

use super::{
    Author, Catalog, Declared, Effect, Identity, Plan, Slot, StreamRecord, SubscriptionRecord, Tombstone, path,
};
use crate::DocumentWrite;

/// What a stream's record has beside its settings.
#[derive(Default)]
pub(super) struct Standing {
    pub managed_by: Option<Resource>,
    pub retained: bool,
    pub made_for_reader: bool,
}

impl Catalog {
    /// Creates a stream or replaces its settings. Data that is already there under this name is adopted.
    pub async fn declare_stream(
        &self,
        project: &Name,
        name: &Name,
        settings: &StreamSpec,
        author: &Author,
    ) -> Result<Declared<StreamRecord>, Problem> {
        settings.validate()?;
        let declare = self.swap(|| async {
            let slot = self.slot::<StreamRecord>(&path(project, name)).await?;
            if let Some(stored) = &slot.record {
                author.may_declare(stored.managed_by.as_ref(), stored.retained)?;
            }
            self.plan_stream(
                &slot,
                project,
                name,
                settings,
                Standing { managed_by: author.resource(), ..Standing::default() },
            )
            .await
        });
        self.within_project(project, declare).await
    }

    /// Creates a stream with the default settings, as far as the quotas allow, unless it exists.
    pub async fn ensure_stream(&self, project: &Name, name: &Name) -> Result<StreamRecord, Problem> {
        let ensure = self.swap(|| async {
            let slot = self.slot::<StreamRecord>(&path(project, name)).await?;
            match slot.record.clone() {
                Some(record) => Ok((Vec::new(), Declared { record, effect: Effect::Unchanged })),
                None => {
                    let settings = self.default_stream_settings(project).await?.into();
                    self.plan_stream(&slot, project, name, &settings, Standing::default()).await
                }
            }
        });
        Ok(self.within_project(project, ensure).await?.record)
    }

    /// Keeps the data of a resource that is being deleted, and says whether it had any.
    pub async fn retain_stream(&self, project: &Name, name: &Name, resource: &Resource) -> Result<bool, Problem> {
        self.swap(|| async {
            let slot = self.slot::<StreamRecord>(&path(project, name)).await?;
            let declared = |stream: &&StreamRecord| stream.managed_by.as_ref().is_some_and(|by| by.uid == resource.uid);
            let Some(stream) = slot.record.as_ref().filter(declared) else { return Ok((Vec::new(), false)) };
            let settings = StreamSpec::join(stream.settings.clone(), stream.added.clone());
            let standing = Standing { managed_by: stream.managed_by.clone(), retained: true, ..Standing::default() };
            Ok((self.plan_stream(&slot, project, name, &settings, standing).await?.0, true))
        })
        .await
    }

    /// Deletes a stream with all its subscriptions, and says whether there was one for this author to delete.
    pub async fn delete_stream(&self, project: &Name, name: &Name, author: &Author) -> Result<bool, Problem> {
        self.remove_stream(&path(project, name), |stream| author.may_delete(stream)).await
    }

    /// It works on unreadable documents too.
    pub(super) async fn remove_stream(
        &self,
        id: &str,
        goes: impl Fn(&Slot<StreamRecord>) -> Result<bool, Problem>,
    ) -> Result<bool, Problem> {
        self.remove_stream_unless_read(id, goes, |_| false).await
    }

    /// The same, unless it has a subscription that `keeps` it.
    pub(super) async fn remove_stream_unless_read(
        &self,
        id: &str,
        goes: impl Fn(&Slot<StreamRecord>) -> Result<bool, Problem>,
        keeps: impl Fn(&Slot<SubscriptionRecord>) -> bool,
    ) -> Result<bool, Problem> {
        self.swap(|| async {
            // Read first: a new subscription rewrites it, so one that the list below misses fails this try.
            let identity = self.any_slot::<Identity>(&Identity::of_stream(id)).await?;
            let slot = self.any_slot::<StreamRecord>(id).await?;
            if !goes(&slot)? {
                return Ok((Vec::new(), false));
            }
            let mut writes = vec![slot.clear(), identity.clear()];
            writes.extend(self.plan_removing_added(&slot).await?);
            // The identity decides whose data goes, because settings can have been edited by hand.
            let Some(stream) = identity.field("stream").or(slot.field("incarnation")) else {
                return Ok((writes, true));
            };
            writes.push(self.bury(id, stream, None).await?);
            for reader in self.slots::<SubscriptionRecord>("").await? {
                if reader.field::<StreamId>("stream").is_none_or(|read| read == stream) {
                    let removal = self.plan_removal(&reader).await?;
                    if removal.stream == Some(stream) && keeps(&reader) {
                        return Ok((Vec::new(), false));
                    } else if removal.stream == Some(stream) {
                        writes.extend(removal.writes);
                    }
                }
            }
            Ok((writes, true))
        })
        .await
    }

    /// The deleted streams of this name that the worker has not finished purging.
    pub async fn buried_streams(&self, project: &Name, name: &Name) -> Result<Vec<StreamId>, Problem> {
        let (id, tombstones) = (path(project, name), self.slots::<Tombstone>("").await?);
        let readable = tombstones.into_iter().filter_map(|slot| slot.record);
        Ok(readable.filter(|it| it.subscription.is_none() && it.path == id).map(|it| it.stream).collect())
    }

    /// Leaves the data for the worker to purge. That counts a tombstone's age by the store's clock.
    pub(super) async fn bury(
        &self,
        id: &str,
        stream: StreamId,
        subscription: Option<SubscriptionId>,
    ) -> Result<DocumentWrite, Problem> {
        let tombstone = Tombstone { stream, subscription, at: self.store.clock().await?, path: id.to_owned() };
        Ok(Slot::vacant(tombstone.id()).set(&tombstone))
    }

    pub(super) async fn plan_stream(
        &self,
        slot: &Slot<StreamRecord>,
        project: &Name,
        name: &Name,
        settings: &StreamSpec,
        Standing { managed_by, retained, made_for_reader }: Standing,
    ) -> Result<Plan<Declared<StreamRecord>>, Problem> {
        let identity_slot = self.slot::<Identity>(&Identity::of_stream(&path(project, name))).await?;
        let mut identity = identity_slot.record.clone().unwrap_or_else(|| Identity {
            stream: slot.record.as_ref().map_or_else(|| StreamId(self.environment.random()), |found| found.incarnation),
            subscription: None,
            version: slot.record.as_ref().map_or(0, |found| found.version),
            created_at: self.environment.now(),
            changed_at: None,
            awaits_reader: made_for_reader,
        });
        let (settings, added) = settings.clone().split();
        let mut record = StreamRecord {
            project: project.clone(),
            name: name.clone(),
            incarnation: identity.stream,
            version: identity.version,
            settings,
            added,
            managed_by,
            retained,
            made_for_reader: made_for_reader || slot.record.as_ref().is_some_and(|stored| stored.made_for_reader),
        };
        if identity_slot.record.is_some() && slot.record.as_ref() == Some(&record) {
            return Ok((Vec::new(), Declared { record, effect: Effect::Unchanged }));
        }
        let effect = if identity.version == 0 { Effect::Created } else { Effect::Changed };
        identity.version += 1;
        record.version = identity.version;
        let mut writes = vec![identity_slot.set(&identity), slot.set(&record)];
        writes.extend(self.admit_stream(slot.record.as_ref(), &record, effect == Effect::Created).await?);
        if !record.added.is_empty() || slot.record.as_ref().is_some_and(|stored| !stored.added.is_empty()) {
            writes.extend(self.plan_added(slot, record.incarnation.to_string(), json!(record.added)).await?);
        }
        Ok((writes, Declared { record, effect }))
    }
}

pub fn no_stream(name: &Name) -> Problem {
    Code::NotFound.because(format!(
        "There is no stream `{name}`. Check the name, or create it with a Stream resource or PUT /v1/streams/{name}."
    ))
}
