//! Taking follow-ups to the owner of the stream that has their name now, and erasures back to their source.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use keylane_lanes::{Parcel, journal::Arrival, retained_stream};
use keylane_model::{Code, KeyHash, Problem, StreamId};
use keylane_store::catalog::{StreamRecord, path};

use super::routing::Router;
use crate::{
    base::Refusal,
    calls::{erase::ScrubSent, follow_ups::Arrive},
    chores::Courier,
    cluster::{Mirror, Subject},
};

pub(super) struct Post {
    /// The router holds the owners, which hold this.
    pub router: Weak<Router>,
    pub mirror: Arc<Mirror>,
}

#[async_trait]
impl Courier for Post {
    async fn deliver(&self, parcel: Parcel) -> Result<Arrival, Problem> {
        let (router, id) = (self.router.upgrade().ok_or_else(Refusal::moving)?, path(&parcel.project, &parcel.stream));
        // Any other copy than the one that the step saw may be of a stream that had been deleted by then.
        let stream = match self.mirror.copy::<StreamRecord>(&id).filter(|it| it.incarnation == parcel.seen) {
            Some(stream) => Some(stream),
            None => self.mirror.refresh(&id).await?,
        };
        let gone =
            || Code::NotFound.because("That stream was deleted, or never made. Create it, or discard the follow-ups.");
        let stream = stream.ok_or_else(gone)?;
        if stream.retained {
            return Err(retained_stream(&stream.name));
        }
        match router.call(&Subject { stream, subscription: None }, &mut Arrive(parcel)).await {
            Err(problem) if problem.code == Code::NotFound => match self.mirror.refresh::<StreamRecord>(&id).await? {
                Some(_) => Err(Code::Unavailable.because("That stream is being made again.")),
                None => Err(gone()),
            },
            outcome => outcome,
        }
    }

    async fn scrub_sent(&self, source: StreamId, target: StreamId, hashes: Vec<KeyHash>) -> Result<(), Problem> {
        let router = self.router.upgrade().ok_or_else(Refusal::moving)?;
        let target = self.mirror.copy_of_stream(target).ok_or_else(Refusal::moving)?.name.clone();
        let stream = match self.mirror.copy_of_stream(source) {
            Some(stream) => Some(stream),
            None => self.mirror.search_for_stream(source).await?,
        };
        // The worker purges one that was deleted.
        let Some(stream) = stream else { return Ok(()) };
        let (subject, mut call) = (Subject { stream, subscription: None }, ScrubSent { target, hashes, rest: None });
        while let Some(rest) = router.call(&subject, &mut call).await? {
            call.rest = Some(rest);
        }
        Ok(())
    }
}
