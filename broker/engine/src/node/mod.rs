//! One broker process: its place among the others, its copy of the catalog, and the streams that it owns.
//!
//! Only this layer assumes that a stream has one owner.

mod courier;
mod dispatch;
mod heartbeat;
mod peers;
mod routing;
mod supervisor;
mod tenure;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use keylane_model::{Code, Label, Problem, SecretHash, StreamId, Time};
use keylane_store::{
    Environment, Error, Store,
    catalog::{Catalog, PeerSecret, StreamRecord},
};
use tokio_util::sync::CancellationToken;

pub use self::peers::{PeerError, Peers};
use self::{courier::Post, routing::Router, supervisor::Supervisor};
use crate::{
    base::{Budget, usage_metrics},
    calls::{Call, refusal_to_peer},
    cluster::{Level, Membership, Mirror, Presence, Subject},
    owner::Surroundings,
    storage::{Depot, close, derived::Bundling, is_open},
};

const CONNECT_PAUSE: Duration = Duration::from_millis(500);

pub struct NodeOptions {
    /// Where other brokers reach this one, as `host:port`. No two may share one.
    pub address: String,
    /// For recent entries, and so for payloads.
    pub cache_bytes: usize,
    /// For lanes. Past it, publishes are refused and consuming goes on.
    pub lane_bytes: usize,
    /// For replies that are being built or sent. Past it, receives wait.
    pub reply_bytes: usize,
    /// For filters of idempotency keys. Index rows that are not written yet get half as much again.
    pub index_bytes: usize,
    pub bundling: Bundling,
    /// The same store over connections of its own. With it, heartbeats also get a thread of their own.
    pub heartbeat_store: Option<Arc<dyn Store>>,
}

pub struct Node {
    surroundings: Arc<Surroundings>,
    mirror: Arc<Mirror>,
    router: Arc<Router>,
    level: Level,
    beats_apart: bool,
}

impl Node {
    pub fn new(
        store: Arc<dyn Store>,
        environment: Arc<dyn Environment>,
        peers: impl Peers,
        options: &NodeOptions,
    ) -> Self {
        let catalog = Catalog::new(store.clone(), environment.clone());
        let heartbeats = Catalog::new(options.heartbeat_store.as_ref().unwrap_or(&store).clone(), environment.clone());
        let mirror = Arc::new(Mirror::new(catalog.clone()));
        usage_metrics::lane_memory_limit(options.lane_bytes);
        let surroundings = Arc::new(Surroundings {
            membership: Membership::new(heartbeats, environment.clone(), options.address.clone()),
            depot: Arc::new(Depot::new(store, environment, options.cache_bytes, options.index_bytes)),
            catalog,
            meters: mirror.meters().clone(),
            lane_memory: crate::owner::LaneBudgets::new(options.lane_bytes),
            reply_memory: Budget::new(options.reply_bytes),
            bundling: options.bundling,
            closing: CancellationToken::new(),
        });
        let router = Arc::new_cyclic(|router| {
            let courier = Arc::new(Post { router: router.clone(), mirror: mirror.clone() });
            let (supervisor, peers) = (Supervisor::new(surroundings.clone(), courier), Box::new(peers));
            let (peer_secret, subjects) = (OnceLock::new(), Default::default());
            Router { surroundings: surroundings.clone(), supervisor, peers, peer_secret, subjects }
        });
        Self { surroundings, mirror, router, level: Level::default(), beats_apart: options.heartbeat_store.is_some() }
    }

    /// Keeps the broker going. It waits out a store that is away, and ends only for one that cannot be used.
    pub async fn run(&self) -> Error {
        while let Err(error) = self.connect().await {
            if matches!(error, Error::Unusable(_)) {
                return error;
            }
            self.surroundings.membership.note_trouble(Some(error.to_string()));
            tokio::time::sleep(CONNECT_PAUSE).await;
        }
        let membership = &self.surroundings.membership;
        tokio::select! {
            biased;
            never = membership.pulse() => never,
            error = heartbeat::apart(self.surroundings.clone()), if self.beats_apart => error,
            never = membership.run(), if !self.beats_apart => never,
            never = self.mirror.run() => never,
            never = self.router.supervisor.run(&self.mirror) => never,
        }
    }

    pub fn readiness(&self) -> Result<(), Problem> {
        self.surroundings.membership.check_ready().map_err(|cut_off| cut_off.problem())
    }

    /// Lets other brokers, if there are any, take this one's streams. It goes on taking calls.
    pub async fn hand_over(&self) {
        self.surroundings.membership.announce(Presence::Leaving).await;
    }

    /// Answers the receives that wait, and lets no more wait.
    pub fn end_waits(&self) {
        self.surroundings.closing.cancel();
    }

    /// Gives up every stream. [`Self::run`] must still be running.
    pub async fn stop(&self) {
        self.router.supervisor.stop().await;
        self.surroundings.membership.announce(Presence::Gone).await;
    }

    pub fn catalog(&self) -> &Catalog {
        &self.surroundings.catalog
    }

    pub fn store(&self) -> &dyn Store {
        &*self.surroundings.depot.store
    }

    pub fn mirror(&self) -> &Mirror {
        &self.mirror
    }

    pub fn reply_memory(&self) -> &Budget {
        &self.surroundings.reply_memory
    }

    /// The stream that a message's id names. One that has no journal is not searched for, as anyone can make ids up.
    pub async fn stream_by_incarnation(&self, id: StreamId) -> Result<Option<Arc<StreamRecord>>, Problem> {
        match self.mirror.copy_of_stream(id) {
            None if is_open(self.store(), id).await? => Ok(self.mirror.search_for_stream(id).await?),
            found => Ok(found),
        }
    }

    /// As [`Catalog::require_level`], for a feature that is used all the time. Its answer may be 2 s old.
    pub async fn require_level(&self, feature: &str) -> Result<(), Problem> {
        self.level.require(self.catalog(), feature).await
    }

    pub fn now(&self) -> Time {
        self.surroundings.depot.environment.now()
    }

    pub fn request_id(&self) -> Label {
        self.router.request_id()
    }

    /// Takes a call to its stream's owner.
    pub fn call<C: Call>(&self, subject: &Subject, call: &mut C) -> impl Future<Output = Result<C::Reply, Problem>> {
        self.router.call(subject, call)
    }

    /// A broker that has been cut off for long cannot know what was revoked meanwhile.
    pub fn check_informed(&self) -> Result<(), Problem> {
        match self.surroundings.membership.check() {
            Err(cut_off) if cut_off.is_lasting() || self.router.peer_secret.get().is_none() => Err(cut_off.problem()),
            _ => Ok(()),
        }
    }

    /// Fences a deleted stream's owner, so that no broker with a stale catalog can still publish to it.
    pub async fn close(&self, stream: StreamId) -> Result<(), Problem> {
        close(self.store(), stream, self.now()).await.map_err(|cause| {
            tracing::warn!(%stream, %cause, "leaving a deleted stream for the worker to close");
            cause.into()
        })
    }

    /// Checks the secret that a peer shows with a forwarded call.
    pub fn admit_peer(&self, secret: &str) -> Result<(), Problem> {
        let is_known =
            self.router.peer_secret.get().is_some_and(|known| SecretHash::of(known) == SecretHash::of(secret));
        is_known.then_some(()).ok_or_else(|| Code::Unauthenticated.because("Only brokers may call this."))
    }

    /// Runs a call that a peer forwarded, once [`Self::admit_peer`] has let it in. It is never forwarded again.
    pub async fn serve_peer(&self, call: &str, body: &[u8]) -> Result<Bytes, Problem> {
        dispatch::dispatch(&self.router, call, body).await
    }

    /// The reply of [`Self::serve_peer`] to a call that was refused. Its caller then gets the refusal at once.
    pub fn refusal_from_peer(problem: Problem) -> Bytes {
        refusal_to_peer(problem.into()).into()
    }

    async fn connect(&self) -> Result<(), Error> {
        self.store().prepare().await?;
        let fresh = PeerSecret { secret: Catalog::generate_secret() };
        let stored = self.catalog().update(PeerSecret::ID, |stored| stored.or(Some(fresh.clone()))).await?;
        self.router.peer_secret.get_or_init(|| stored.unwrap_or(fresh).secret);
        Ok(())
    }
}
