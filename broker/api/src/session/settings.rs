//! Declaring, reading and deleting streams and subscriptions.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use keylane_engine::{
    calls::{
        Pager,
        inspect::{CountStream, CountSubscription},
        operate::Unsubscribe,
    },
    cluster::Subject,
};
use keylane_model::{
    Code, FieldError, Name, Permission, Problem, StreamSpec, SubscriptionSpec,
    wire::{
        self, DiagnosisDetails, Listing, Page, PageQuery, StatsDetails, StreamDetails, StreamStats, SubscriptionDetails,
    },
};
use keylane_store::catalog::{Author, Effect, StreamRecord, SubscriptionRecord, no_stream, no_subscription, path};
use tokio::time::{Instant, sleep, timeout};

use super::{Named, Session, Source};

/// A list waits this long for each item's counts.
pub(super) const COUNT_PATIENCE: Duration = Duration::from_secs(2);
pub(super) const CONCURRENT_COUNTS: usize = 100;
/// A new subscription's reply waits this long for it to load, so that on a small stream its counts are whole.
const LOADING_PATIENCE: Duration = Duration::from_secs(2);
const LOADING_POLL: Duration = Duration::from_millis(10);

impl Session {
    /// Answers once the settings are in force, and says whether the stream is new.
    pub async fn put_stream(
        &self,
        name: &Name,
        settings: impl Into<StreamSpec>,
    ) -> Result<(bool, StreamDetails), Problem> {
        let settings = settings.into();
        self.require_manage().await?;
        let declared =
            self.counted(self.node().catalog().declare_stream(&self.project, name, &settings, &Author::Api).await)?;
        self.close_predecessors(name).await.map_err(stored_but)?;
        Ok((declared.effect == Effect::Created, self.stream(name).await.map_err(stored_but)?))
    }

    pub async fn stream(&self, name: &Name) -> Result<StreamDetails, Problem> {
        self.require(Permission::Read, name).await?;
        let subject = self.resolve(Named::Stream(name), Source::Store).await?;
        Ok(show_stream(&subject.stream, Some(self.node().call(&subject, &mut CountStream).await?)))
    }

    /// Those that the caller may read.
    pub async fn streams(&self, PageQuery { limit, cursor }: PageQuery) -> Result<Listing<StreamDetails>, Problem> {
        let (records, unreadable) = self.permitted::<StreamRecord>(Permission::Read).await?;
        let page =
            Pager::of(("streams", &self.project), (limit, cursor.as_ref()), records, |found| found.name.clone())?;
        let count = |record| async move {
            let subject = Subject { stream: Arc::new(record), subscription: None };
            let stats = timeout(COUNT_PATIENCE, self.node().call(&subject, &mut CountStream)).await;
            show_stream(&subject.stream, stats.ok().and_then(Result::ok))
        };
        let items = stream::iter(page.items).map(count).buffered(CONCURRENT_COUNTS).collect().await;
        Ok(Listing::new(Page { items, next: page.next }, unreadable))
    }

    /// The streams that the caller may publish to, with those that its scopes name and a first publish would create.
    pub async fn publishable(&self) -> Result<BTreeSet<Name>, Problem> {
        let (records, _) = self.permitted::<StreamRecord>(Permission::Publish).await?;
        let creatable = if self.is_namespace().await? { &[][..] } else { &self.scopes().publish };
        let named = creatable.iter().filter_map(|pattern| pattern.to_string().parse().ok());
        Ok(records.into_iter().map(|record| record.name).chain(named).collect())
    }

    pub async fn delete_stream(&self, name: &Name) -> Result<(), Problem> {
        self.require_manage().await?;
        let existed = self.node().catalog().delete_stream(&self.project, name, &Author::Api).await?;
        self.close_predecessors(name).await.map_err(deleted_but)?;
        existed.then_some(()).ok_or_else(|| no_stream(name))
    }

    /// Ends every deleted stream of this name, also one whose deletion was cut short. Otherwise a broker that has
    /// not heard of that deletion could still accept messages for it.
    pub(super) async fn close_predecessors(&self, name: &Name) -> Result<(), Problem> {
        for stream in self.node().catalog().buried_streams(&self.project, name).await? {
            self.node().close(stream).await?;
        }
        Ok(())
    }

    /// Answers once the settings are in force, and says whether the subscription is new.
    pub async fn put_subscription(
        &self,
        name: &Name,
        settings: SubscriptionSpec,
    ) -> Result<(bool, SubscriptionDetails), Problem> {
        self.require_manage().await?;
        self.check_dead_letter_stream(name, &settings).await?;
        let catalog = self.node().catalog();
        let declared = catalog.declare_subscription(&self.project, name, &settings, &Author::Api, None).await;
        let is_new = self.counted(declared)?.effect == Effect::Created;
        let deadline = Instant::now() + LOADING_PATIENCE;
        loop {
            let shown = self.subscription(name).await.map_err(stored_but)?;
            if !is_new || shown.stats.as_ref().is_none_or(|stats| !stats.catching_up) || Instant::now() >= deadline {
                return Ok((is_new, shown));
            }
            sleep(LOADING_POLL).await;
        }
    }

    /// Letters leave for it at once, so a slip of the hand would strand some. One that was deleted since may stay.
    async fn check_dead_letter_stream(&self, name: &Name, settings: &SubscriptionSpec) -> Result<(), Problem> {
        let (Some(stream), catalog) = (&settings.dead_letter_stream, self.node().catalog()) else { return Ok(()) };
        if catalog.get::<StreamRecord>(&path(&self.project, stream)).await?.is_some() {
            return Ok(());
        }
        let stored = catalog.get::<SubscriptionRecord>(&path(&self.project, name)).await?;
        if stored.is_some_and(|it| it.added.dead_letter_stream.as_ref() == Some(stream)) {
            return Ok(());
        }
        Err(FieldError::new("dead_letter_stream", format!("there is no stream `{stream}`; create it first")).into())
    }

    pub async fn subscription(&self, name: &Name) -> Result<SubscriptionDetails, Problem> {
        self.require(Permission::Observe, name).await?;
        let subject = self.resolve(Named::Subscription(name), Source::Store).await?;
        let stats = self.node().call(&subject, &mut CountSubscription).await?;
        subject.subscription.map(|record| show_subscription(&record, Some(stats))).ok_or_else(|| no_subscription(name))
    }

    /// Those that the caller may observe.
    pub async fn subscriptions(
        &self,
        PageQuery { limit, cursor }: PageQuery,
    ) -> Result<Listing<SubscriptionDetails>, Problem> {
        let (records, unreadable) = self.permitted::<SubscriptionRecord>(Permission::Observe).await?;
        let list = ("subscriptions", &self.project);
        let page = Pager::of(list, (limit, cursor.as_ref()), records, |found| found.name.clone())?;
        let count = |record: SubscriptionRecord| async move {
            let stats = timeout(COUNT_PATIENCE, self.stats(&record.name)).await;
            show_subscription(&record, stats.ok().and_then(Result::ok))
        };
        let items = stream::iter(page.items).map(count).buffered(CONCURRENT_COUNTS).collect().await;
        Ok(Listing::new(Page { items, next: page.next }, unreadable))
    }

    /// Every subscription that the caller may observe, with no `stats`, and what can be learnt of it just now.
    pub async fn survey(&self) -> Result<Vec<(SubscriptionDetails, Result<DiagnosisDetails, Problem>)>, Problem> {
        let examine = |record: SubscriptionRecord| async move {
            let silent = |_| Err(Code::Unavailable.because("Its stream does not answer just now."));
            let diagnosis = timeout(COUNT_PATIENCE, self.diagnose(&record.name)).await.unwrap_or_else(silent);
            (show_subscription(&record, None), diagnosis)
        };
        let (records, _) = self.permitted(Permission::Observe).await?;
        Ok(stream::iter(records).map(examine).buffered(CONCURRENT_COUNTS).collect().await)
    }

    pub async fn delete_subscription(&self, name: &Name) -> Result<(), Problem> {
        self.require_manage().await?;
        let taken = self.node().catalog().take_subscription(&self.project, name, &Author::Api).await?;
        let Some(deleted) = taken.ok_or_else(|| no_subscription(name))?.record else { return Ok(()) };
        let Some(stream) = self.stream_of(&deleted).await.map_err(deleted_but)? else { return Ok(()) };
        let subject = Subject { stream: Arc::new(stream), subscription: None };
        match self.node().call(&subject, &mut Unsubscribe(deleted.incarnation)).await {
            Err(problem) if problem.code.is_temporary() => Err(deleted_but(problem)),
            // Any other refusal is of a stream that is gone too.
            _ => Ok(()),
        }
    }

    /// `None` if it is missing or unreadable, and so is served by nobody.
    async fn stream_of(&self, subscription: &SubscriptionRecord) -> Result<Option<StreamRecord>, Problem> {
        let settings = &subscription.settings;
        let id = path(settings.stream_project.as_ref().unwrap_or(&self.project), &settings.stream);
        let stream = self.node().catalog().any_slot::<StreamRecord>(&id).await?.record;
        Ok(stream.filter(|stream| stream.incarnation == subscription.stream))
    }
}

/// A 204 promises that nothing more is served, which only the stream's owner or its journal can ensure.
pub(super) fn deleted_but(problem: Problem) -> Problem {
    let detail = "It is deleted, but brokers that have not heard of that may serve it a little longer.";
    Code::OutcomeUnknown.because(format!("{detail} {}", problem.detail))
}

/// `unavailable` promises that nothing was written, which no longer holds once the catalog has the settings.
pub(super) fn stored_but(problem: Problem) -> Problem {
    if !problem.code.is_temporary() {
        return problem;
    }
    Code::OutcomeUnknown.because(format!("The settings are stored, but may not be in force yet. {}", problem.detail))
}

fn show_stream(record: &StreamRecord, stats: Option<StreamStats>) -> StreamDetails {
    let StreamRecord { name, settings, added, managed_by, retained, .. } = record.clone();
    StreamDetails::new(wire::Stream { managed_by, retained, stats, ..wire::Stream::new(name, settings) }, added)
}

fn show_subscription(record: &SubscriptionRecord, stats: Option<StatsDetails>) -> SubscriptionDetails {
    let SubscriptionRecord { name, settings, added, managed_by, retained, .. } = record.clone();
    SubscriptionDetails::new(
        wire::Subscription { managed_by, retained, ..wire::Subscription::new(name, settings) },
        added,
        stats,
    )
}
