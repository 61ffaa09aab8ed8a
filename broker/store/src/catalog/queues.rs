//! Queues: subscriptions that get a stream of their own, and whose settings change a part at a time.

use keylane_model::{Name, Problem, StreamSpec, SubscriptionSpec, Time, wire::Resource};

use super::{
    Asked, Author, Catalog, Identity, Slot, StreamRecord, SubscriptionRecord, no_stream, path, streams::Standing,
};

impl Catalog {
    /// Makes a stream for the subscription of this name, unless there is one.
    pub async fn ensure_own_stream(&self, project: &Name, name: &Name, settings: &StreamSpec) -> Result<(), Problem> {
        settings.validate()?;
        let ensure = self.swap(|| async {
            let slot = self.slot::<StreamRecord>(&path(project, name)).await?;
            if slot.record.is_some() {
                return Ok((Vec::new(), ()));
            }
            let standing = Standing { made_for_reader: true, ..Standing::default() };
            Ok((self.plan_stream(&slot, project, name, settings, standing).await?.0, ()))
        });
        self.within_project(project, ensure).await
    }

    /// Deletes such a stream with that subscription, unless another reads it, and says whether it did.
    pub async fn delete_own_stream(&self, project: &Name, name: &Name) -> Result<bool, Problem> {
        let id = path(project, name);
        let keeps =
            |reader: &Slot<SubscriptionRecord>| reader.id != id || reader.field::<Resource>("managed_by").is_some();
        self.remove_stream_unless_read(&id, is_own, keeps).await
    }

    /// The same for one whose subscription could not be made, and so only if none reads it.
    pub async fn delete_unread_stream(&self, project: &Name, name: &Name) -> Result<bool, Problem> {
        self.remove_stream_unless_read(&path(project, name), is_own, |_| true).await
    }

    /// Changes a stream's settings, and loses no change that another makes meanwhile.
    pub async fn revise_stream(
        &self,
        project: &Name,
        name: &Name,
        revise: impl Fn(&mut StreamSpec),
    ) -> Result<(), Problem> {
        self.swap(|| async {
            let slot = self.slot::<StreamRecord>(&path(project, name)).await?;
            let stored = slot.record.clone().ok_or_else(|| no_stream(name))?;
            Author::Api.may_declare(stored.managed_by.as_ref(), stored.retained)?;
            let mut spec = StreamSpec::join(stored.settings, stored.added);
            revise(&mut spec);
            spec.validate()?;
            Ok((self.plan_stream(&slot, project, name, &spec, Standing::default()).await?.0, ()))
        })
        .await
    }

    /// The same for a subscription, whose present settings are `None` if there is none.
    pub async fn revise_subscription(
        &self,
        project: &Name,
        name: &Name,
        revise: impl Fn(Option<SubscriptionSpec>) -> Result<SubscriptionSpec, Problem>,
    ) -> Result<(), Problem> {
        let declare = self.swap(|| async {
            let slots = self.subscription_slots(project, name).await?;
            let spec = revise(slots.0.record.clone().map(|it| SubscriptionSpec::join(it.settings, it.added)))?;
            spec.validate()?;
            self.plan_subscription(slots, (project, name), &spec, &Author::Api, &Asked::default()).await
        });
        self.within_project(project, declare).await.map(drop)
    }

    /// When a subscription was created, and when it was last changed.
    pub async fn subscription_times(&self, project: &Name, name: &Name) -> Result<Option<(Time, Time)>, Problem> {
        let identity = self.get::<Identity>(&Identity::of_subscription(&path(project, name))).await?;
        Ok(identity.map(|it| (it.created_at, it.changed_at.unwrap_or(it.created_at))))
    }
}

fn is_own(slot: &Slot<StreamRecord>) -> Result<bool, Problem> {
    Ok(slot.record.as_ref().is_some_and(|stream| stream.made_for_reader && stream.managed_by.is_none()))
}
