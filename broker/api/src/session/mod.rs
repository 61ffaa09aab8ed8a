//! What a caller may do. Every operation checks its permission and its input here, whichever front end it came by.

mod api_keys;
mod erasures;
mod group_grants;
mod messages;
mod operating;
mod queue_messages;
mod queues;
mod readers;
mod search;
mod settings;
mod steps;

use std::{sync::Arc, time::Duration};

use keylane_engine::{
    Node,
    base::usage_metrics::count_if_over_quota,
    calls::Call,
    cluster::{Mirrored, Subject},
};
use keylane_model::{Code, Name, Permission, Problem, Scopes, limits, wire::ProjectQuotas};
use keylane_store::catalog::{
    ProjectRecord, Record, Slot, StreamRecord, SubscriptionRecord, no_project, no_stream, no_subscription, path,
    sort_out,
};
use tokio::time::{Instant, sleep_until, timeout};

pub use self::{queues::Queue, readers::Reader};
use crate::credentials::{Credentials, Principal};

/// A session is taken at its word for this long. After that, each use of it checks its token again.
const FRESH: Duration = Duration::from_secs(1);

/// An authenticated caller within one project.
pub struct Session {
    credentials: Arc<Credentials>,
    project: Name,
    principal: Principal,
    /// A visitor has none, and gets a new session for each page. Nor has a caller that signs its request.
    token: Option<Box<str>>,
    authenticated_at: Instant,
}

/// What a call names.
#[derive(Clone, Copy)]
enum Named<'a> {
    Stream(&'a Name),
    /// A stream that is created if it is missing and the project is not a namespace.
    StreamOrNew(&'a Name),
    Subscription(&'a Name),
    /// A subscription, by a caller that needs its permission on this stream, which it reads.
    StreamOf(&'a Name, &'a Name),
}

impl<'a> Named<'a> {
    /// The one that permissions are about.
    fn name(self) -> &'a Name {
        let (Self::Stream(name) | Self::StreamOrNew(name) | Self::Subscription(name) | Self::StreamOf(_, name)) = self;
        name
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Mirror,
    Store,
}

impl Session {
    pub(crate) fn new(credentials: Arc<Credentials>, project: Name, principal: Principal, token: Option<&str>) -> Self {
        Self { credentials, project, principal, token: token.map(Into::into), authenticated_at: Instant::now() }
    }

    fn node(&self) -> &Node {
        &self.credentials.node
    }

    pub fn project(&self) -> &Name {
        &self.project
    }

    pub fn scopes(&self) -> &Scopes {
        self.principal.scopes()
    }

    pub async fn require(&self, permission: Permission, name: &Name) -> Result<(), Problem> {
        if self.has(|scopes| scopes.allow(permission, name)).await? {
            return Ok(());
        }
        Err(self.principal.lacks(&format!("{} on `{name}`", permission.scopes())))
    }

    pub async fn require_manage(&self) -> Result<(), Problem> {
        if !self.has(|scopes| scopes.manage).await? {
            return Err(self.principal.lacks("`manage`"));
        }
        if self.principal.is_admin() {
            return Ok(());
        }
        self.counted(self.node().catalog().check_manage_allowed(&self.project).await)
    }

    /// Any caller may read them, since any may be refused by them.
    pub async fn quotas(&self) -> Result<ProjectQuotas, Problem> {
        crate::quotas::show(self.node(), &self.project).await
    }

    /// Passes on the outcome of a call that a quota may have refused.
    fn counted<T>(&self, outcome: Result<T, Problem>) -> Result<T, Problem> {
        outcome.inspect_err(|problem| count_if_over_quota(&self.project, problem))
    }

    /// Asks the store before it says no, so that a scope which was just given works at once.
    async fn has(&self, scope: impl Fn(&Scopes) -> bool) -> Result<bool, Problem> {
        // A body can take long to arrive, and a receive long to get a message.
        let again = match (self.token.as_deref(), &self.principal) {
            _ if self.authenticated_at.elapsed() < FRESH => None,
            (Some(token), _) => Some(Box::pin(self.credentials.authenticate(Some(token))).await?),
            (None, Principal::Key(key)) => Some(Principal::Key(Box::pin(self.credentials.live_key(&key.id)).await?)),
            (None, _) => None,
        };
        let principal = again.as_ref().unwrap_or(&self.principal);
        Ok(scope(principal.scopes())
            || Box::pin(self.credentials.reread(principal)).await.is_some_and(|now| scope(now.scopes())))
    }

    /// Ends once the caller has lost a permission, with the refusal that it would get now.
    async fn revoked(&self, permission: Permission, name: &Name) -> Problem {
        sleep_until(self.authenticated_at + FRESH).await;
        let changes = self.node().mirror().access_changes();
        loop {
            let seen = *changes.read();
            let patience = match Box::pin(self.require(permission, name)).await {
                Err(refusal) if !refusal.code.is_temporary() => return refusal,
                Err(_) => FRESH,
                Ok(()) => {
                    self.principal.expires_at().map_or(limits::WAIT_MAX, |at| at.since(self.node().now())).to_std()
                }
            };
            let _ = timeout(patience.max(FRESH), changes.until(|count| *count != seen)).await;
        }
    }

    async fn call<C: Call>(&self, permission: Permission, named: Named<'_>, mut call: C) -> Result<C::Reply, Problem> {
        let name = named.name();
        self.require(permission, name).await?;
        let subject = self.resolve(named, Source::Mirror).await?;
        // A call that only writes shows nothing, and is not broken off once it may have taken effect.
        let is_watched = call.waits() || !call.writes();
        let outcome = tokio::select! {
            biased;
            outcome = self.node().call(&subject, &mut call) => outcome,
            refusal = self.revoked(permission, name), if is_watched => return Err(refusal),
        };
        match outcome {
            // The name may have been deleted and used again before the mirror heard of it.
            Err(problem) if problem.code == Code::NotFound => {
                let fresh = self.resolve(named, Source::Store).await?;
                let incarnations = |subject: &Subject| (subject.stream.incarnation, subject.subscription().ok());
                if incarnations(&fresh) == incarnations(&subject) {
                    return Err(problem);
                }
                Box::pin(self.node().call(&fresh, &mut call)).await
            }
            outcome => outcome,
        }
    }

    async fn resolve(&self, named: Named<'_>, source: Source) -> Result<Subject, Problem> {
        let name = match named {
            Named::Stream(name) | Named::StreamOrNew(name) => name,
            Named::Subscription(name) => {
                let subscription = self.record(&path(&self.project, name), source).await?;
                return self.subject_of(subscription.ok_or_else(|| no_subscription(name))?, source).await;
            }
            Named::StreamOf(name, stream) => {
                let reads_it = |it: &Arc<SubscriptionRecord>| {
                    it.settings.stream == *stream && it.settings.stream_project.is_none()
                };
                let subscription = self.record(&path(&self.project, name), source).await?.filter(reads_it);
                return self.subject_of(subscription.ok_or_else(|| no_subscription(name))?, source).await;
            }
        };
        let stream = match (self.record(&path(&self.project, name), source).await?, named) {
            (Some(stream), _) => stream,
            (None, Named::StreamOrNew(_)) if !self.is_namespace().await? => {
                Arc::new(Box::pin(self.node().catalog().ensure_stream(&self.project, name)).await?)
            }
            (None, _) => return Err(no_stream(name)),
        };
        Ok(Subject { stream, subscription: None })
    }

    async fn subject_of(&self, subscription: Arc<SubscriptionRecord>, source: Source) -> Result<Subject, Problem> {
        let settings = &subscription.settings;
        let id = path(settings.stream_project.as_ref().unwrap_or(&subscription.project), &settings.stream);
        for source in [source, Source::Store] {
            if let Some(stream) = self.record::<StreamRecord>(&id, source).await?
                && stream.incarnation == subscription.stream
            {
                return Ok(Subject { stream, subscription: Some(subscription) });
            }
        }
        // Its stream was deleted, and took it along. A newer subscription may have its name.
        match self
            .node()
            .mirror()
            .refresh::<SubscriptionRecord>(&path(&subscription.project, &subscription.name))
            .await?
        {
            Some(newer) if newer != subscription => Box::pin(self.subject_of(newer, Source::Store)).await,
            Some(_) => Err(no_stream(&settings.stream)),
            None => Err(no_subscription(&subscription.name)),
        }
    }

    async fn record<R: Mirrored>(&self, id: &str, source: Source) -> Result<Option<Arc<R>>, Problem> {
        Ok(match source {
            Source::Mirror => self.node().mirror().get(id).await?,
            Source::Store => self.node().mirror().refresh(id).await?,
        })
    }

    /// The project's documents of one kind, from the store.
    async fn slots<R: Record>(&self) -> Result<Vec<Slot<R>>, Problem> {
        Ok(self.node().catalog().slots(&format!("{}/", self.project)).await?)
    }

    /// Those that the caller has a permission on, and the names of any among them that are unreadable.
    async fn permitted<R: Record>(&self, permission: Permission) -> Result<(Vec<R>, Vec<String>), Problem> {
        let mut slots = self.slots().await?;
        slots.retain(|slot| slot.name().parse().is_ok_and(|name| self.scopes().allow(permission, &name)));
        Ok(sort_out(slots))
    }

    pub async fn is_namespace(&self) -> Result<bool, Problem> {
        let project = self.record::<ProjectRecord>(self.project.as_str(), Source::Mirror).await?;
        Ok(project.ok_or_else(|| no_project(&self.project))?.kubernetes)
    }
}
