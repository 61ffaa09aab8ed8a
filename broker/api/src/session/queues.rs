//! Subscriptions as queues, which are sent to as well as received from: finding, making, changing and deleting them.

use std::sync::Arc;

use keylane_engine::calls::inspect::CountStream;
use keylane_model::{
    AddedSettings, Code, Duration, Name, Permission, Problem, Scopes, StreamSettings, StreamSpec, SubscriptionId,
    SubscriptionSettings, SubscriptionSpec, Time,
};
use keylane_store::catalog::{StreamRecord, SubscriptionRecord, no_subscription, path, sort_out};

use super::{
    Named, Session, Source,
    settings::{deleted_but, stored_but},
};

/// A subscription with its stream.
pub struct Queue {
    subscription: Arc<SubscriptionRecord>,
    stream: Arc<StreamRecord>,
}

impl Queue {
    pub fn name(&self) -> &Name {
        &self.subscription.name
    }

    pub fn id(&self) -> SubscriptionId {
        self.subscription.incarnation
    }

    pub fn settings(&self) -> &SubscriptionSettings {
        &self.subscription.settings
    }

    pub fn added(&self) -> &AddedSettings {
        &self.subscription.added
    }

    pub fn stream(&self) -> &StreamSettings {
        &self.stream.settings
    }

    /// Whether its stream was made for it.
    pub fn owns_stream(&self) -> bool {
        is_made_for(&self.stream, &self.subscription.project, self.name())
    }
}

fn is_made_for(stream: &StreamRecord, project: &Name, queue: &Name) -> bool {
    stream.made_for_reader && (&stream.project, &stream.name) == (project, queue)
}

/// A caller may know of a queue if it may send to it, or has any scope on it.
fn may_know(scopes: &Scopes, SubscriptionRecord { name, settings, .. }: &SubscriptionRecord) -> bool {
    scopes.allow(Permission::Observe, name)
        || (settings.stream_project.is_none() && scopes.allow(Permission::Publish, &settings.stream))
}

impl Session {
    /// From this broker's copy, which another broker's change reaches within moments.
    pub async fn queue(&self, name: &Name) -> Result<Queue, Problem> {
        self.find_queue(name, Source::Mirror).await
    }

    /// As the store has it now.
    pub async fn fresh_queue(&self, name: &Name) -> Result<Queue, Problem> {
        self.find_queue(name, Source::Store).await
    }

    async fn find_queue(&self, name: &Name, source: Source) -> Result<Queue, Problem> {
        let subject = self.resolve(Named::Subscription(name), source).await?;
        let subscription = subject.subscription.filter(|it| !it.retained).ok_or_else(|| no_subscription(name))?;
        if !self.has(|scopes| may_know(scopes, &subscription)).await? {
            return Err(self.principal.lacks(&format!("`consume` on `{name}`, or `publish` on its stream")));
        }
        Ok(Queue { subscription, stream: subject.stream })
    }

    /// The name and the settings of each that the caller may know of.
    pub async fn queues(&self) -> Result<Vec<(Name, SubscriptionSpec)>, Problem> {
        let (records, _) = sort_out(self.slots::<SubscriptionRecord>().await?);
        let known = records.into_iter().filter(|it| !it.retained && may_know(self.scopes(), it));
        Ok(known.map(|it| (it.name, SubscriptionSpec::join(it.settings, it.added))).collect())
    }

    /// The queue that stands for a stream: the one of the same name if that reads it, or else the first that does.
    pub fn queue_of(&self, stream: &Name) -> Option<Name> {
        let mut readers = self.node().mirror().all::<SubscriptionRecord>();
        readers.retain(|it| {
            it.project == self.project && it.settings.stream == *stream && it.settings.stream_project.is_none()
        });
        readers.iter().map(|it| &it.name).min_by_key(|name| (*name != stream, *name)).cloned()
    }

    /// When it was created, and when it was last changed.
    pub async fn queue_times(&self, queue: &Queue) -> Result<(Time, Time), Problem> {
        let times = self.node().catalog().subscription_times(&self.project, queue.name()).await?;
        times.ok_or_else(|| no_subscription(queue.name()))
    }

    /// Makes a subscription that has its stream's name, and that stream if there is none. It refuses with
    /// `already_exists` if the subscription does. The stream's retention yields to the quota, unless it is `asked` for.
    pub async fn create_queue(
        &self,
        spec: &SubscriptionSpec,
        mut stream: StreamSpec,
        asked: Option<Duration>,
    ) -> Result<(), Problem> {
        let (catalog, project, name) = (self.node().catalog(), &self.project, &spec.stream);
        if self.is_namespace().await? {
            return Err(Code::ManagedByKubernetes.because(format!(
                "Queues in a Kubernetes namespace are declared. Apply a Stream, and a Subscription named `{name}`."
            )));
        }
        self.require_manage().await?;
        spec.validate()?;
        self.node().require_level("An SQS queue").await?;
        let most = self.quotas().await?.quotas.retention.unwrap_or(Duration::MAX);
        stream.retention = asked.unwrap_or(stream.retention.min(most));
        self.counted(catalog.ensure_own_stream(project, name, &stream).await)?;
        self.close_predecessors(name).await?;
        let found = self.resolve(Named::Stream(name), Source::Store).await?.stream;
        let retention = self.new_retention(&found, name, asked).await?;
        let only_new = |present: Option<_>| match present {
            None => Ok(spec.clone()),
            Some(_) => Err(Code::AlreadyExists.because(format!("Subscription `{name}` exists."))),
        };
        match self.counted(catalog.revise_subscription(project, name, only_new).await) {
            Ok(()) => self.bring_into_force(name, retention).await,
            Err(problem) => {
                let is_target = |(_, it): &(Name, SubscriptionSpec)| it.dead_letter_stream.as_ref() == Some(name);
                if problem.code == Code::Forbidden && !self.queues().await?.iter().any(is_target) {
                    // A quota has refused it, so its stream would only be in the way, unless dead letters came.
                    let _ = catalog.delete_unread_stream(project, name).await;
                }
                Err(problem)
            }
        }
    }

    /// Changes some of its settings, and the retention of a stream that it owns.
    pub async fn revise_queue(
        &self,
        queue: &Queue,
        retention: Option<Duration>,
        revise: impl Fn(&mut SubscriptionSpec),
    ) -> Result<(), Problem> {
        self.require_manage().await?;
        let name = queue.name();
        let retention = self.new_retention(&queue.stream, name, retention).await?;
        let revised = |present: Option<SubscriptionSpec>| {
            let mut spec = present.ok_or_else(|| no_subscription(name))?;
            revise(&mut spec);
            Ok(spec)
        };
        self.counted(self.node().catalog().revise_subscription(&self.project, name, revised).await)?;
        self.bring_into_force(name, retention).await
    }

    /// The retention that is asked for, if it is a change. A queue may make one only to a stream that is its alone.
    async fn new_retention(
        &self,
        stream: &StreamRecord,
        queue: &Name,
        asked: Option<Duration>,
    ) -> Result<Option<Duration>, Problem> {
        let retention = asked.filter(|asked| *asked != stream.settings.retention);
        if retention.is_some()
            && (!is_made_for(stream, &self.project, queue) || self.has_other_readers(stream, queue).await?)
        {
            return Err(shared_retention(&stream.name));
        }
        Ok(retention)
    }

    async fn has_other_readers(&self, stream: &StreamRecord, own: &Name) -> Result<bool, Problem> {
        let all = self.node().catalog().list::<SubscriptionRecord>("").await?;
        Ok(all.iter().any(|it| it.stream == stream.incarnation && (&it.project, &it.name) != (&self.project, own)))
    }

    async fn bring_into_force(&self, name: &Name, retention: Option<Duration>) -> Result<(), Problem> {
        if let Some(retention) = retention {
            let revise = |stream: &mut StreamSpec| stream.retention = retention;
            self.counted(self.node().catalog().revise_stream(&self.project, name, revise).await)?;
        }
        let subject = self.resolve(Named::Subscription(name), Source::Store).await.map_err(stored_but)?;
        self.node().call(&subject, &mut CountStream).await.map(drop).map_err(stored_but)
    }

    /// Its stream goes too if it was made for it, and nothing else reads it.
    pub async fn delete_queue(&self, queue: &Queue) -> Result<(), Problem> {
        self.require_manage().await?;
        let name = queue.name();
        if queue.owns_stream() && self.node().catalog().delete_own_stream(&self.project, name).await? {
            self.close_predecessors(name).await.map_err(deleted_but)?;
        } else {
            self.delete_subscription(name).await?;
        }
        // It is then gone at once here. Other brokers hear of it within moments, as this one would.
        let _ = self.node().mirror().refresh::<SubscriptionRecord>(&path(&self.project, name)).await;
        Ok(())
    }
}

fn shared_retention(stream: &Name) -> Problem {
    Code::Conflict.because(format!("Stream `{stream}` is not this queue's alone. Change the retention on the stream."))
}
