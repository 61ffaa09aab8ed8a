//! Taking a call to its stream's owner, here or on a peer, and holding it through a change of owner.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use foldhash::HashMap;
use keylane_model::{Code, Label, Problem};
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::{PeerError, Peers, supervisor::Supervisor};
use crate::{
    base::{Answer, Refusal, metrics},
    calls::{Call, Reply, to_json},
    cluster::{HOLD, Placement, Subject},
    owner::Surroundings,
};

/// An owner that hands a stream over still answers the calls that it has taken.
const LAST_WORD: Duration = Duration::from_millis(500);
const RETRY_PAUSE: Duration = Duration::from_millis(25);
/// How many subjects are remembered, and how long each may be.
const KNOWN_SUBJECTS: usize = 512;
const SUBJECT_BYTES: usize = 4096;

pub(super) struct Router {
    pub surroundings: Arc<Surroundings>,
    pub supervisor: Arc<Supervisor>,
    pub peers: Box<dyn Peers>,
    /// Set once the store has been prepared.
    pub peer_secret: OnceLock<String>,
    /// By their JSON, which is most of a small forwarded call.
    pub subjects: Mutex<HashMap<Box<str>, Subject>>,
}

impl Router {
    pub fn request_id(&self) -> Label {
        let environment = &self.surroundings.depot.environment;
        Label::from_bits(u128::from(environment.random()) << 64 | u128::from(environment.random()))
    }

    pub async fn call<C: Call>(&self, subject: &Subject, call: &mut C) -> Result<C::Reply, Problem> {
        let (membership, stream) = (&self.surroundings.membership, subject.stream.incarnation);
        let (mut first_failure, mut unknown) = (None, None);
        loop {
            if self.surroundings.closing.is_cancelled() {
                call.wait_less(keylane_model::Duration::MAX);
            }
            let tried_at = Instant::now();
            let outcome = match membership.place(stream) {
                Ok(Placement::Here) => self.run_here(subject, call).await,
                Ok(Placement::At(address)) => {
                    call.make_repeatable(|| self.request_id());
                    self.forward(&address, subject, call).await
                }
                Err(cut_off) if cut_off.is_lasting() => Err(cut_off.problem().into()),
                Err(cut_off) => Err(Refusal::Again(cut_off.cause)),
            };
            let cause = match outcome {
                Ok(reply) => return unknown.filter(|_| call.may_mislead(&reply)).map_or(Ok(reply), Err),
                Err(again @ (Refusal::Again(_) | Refusal::Missing(_))) => again.to_string(),
                Err(damaged @ Refusal::Damaged(_)) => return Err(unknown.unwrap_or_else(|| damaged.into())),
                Err(Refusal::Problem(problem)) if problem.code == Code::OutcomeUnknown && call.is_repeatable() => {
                    unknown = call.writes().then_some(problem);
                    "its owner did not answer".into()
                }
                Err(Refusal::Problem(problem)) => {
                    return Err(unknown.filter(|_| problem.code.is_temporary()).unwrap_or(problem));
                }
            };
            // It may have found an owner and waited there, so this is a new outage.
            if call.waits() && tried_at.elapsed() > LAST_WORD {
                first_failure = None;
            }
            match first_failure.replace(first_failure.unwrap_or_else(Instant::now)) {
                Some(since) if since.elapsed() >= HOLD.to_std() => {
                    return Err(unknown.unwrap_or_else(|| Refusal::Again(cause).into()));
                }
                Some(_) => tokio::time::sleep(RETRY_PAUSE).await,
                None => {}
            }
            membership.refresh().await;
            call.wait_less(keylane_model::Duration::from_std(tried_at.elapsed()));
        }
    }

    async fn run_here<C: Call>(&self, subject: &Subject, call: &C) -> Answer<C::Reply> {
        let in_force = self.supervisor.owner(subject.stream.incarnation).await?;
        in_force.enforce(&subject.stream, subject.subscription.as_slice()).await?;
        call.run(&in_force.owner, subject).await
    }

    async fn forward<C: Call>(&self, address: &Arc<str>, subject: &Subject, call: &C) -> Answer<C::Reply> {
        metrics::forwarded();
        let secret = self.peer_secret.get().ok_or_else(Refusal::moving)?;
        let membership = &self.surroundings.membership;
        // A frozen peer never answers, but its heartbeat stops.
        let owner_changes = async {
            let is_another = |place| place != Placement::At(address.clone());
            membership.changes().until(|_| membership.place(subject.stream.incarnation).is_ok_and(is_another)).await;
            tokio::time::sleep(LAST_WORD).await;
        };
        let reply = tokio::select! {
            biased;
            reply = self.peers.send(address, secret, C::NAME, to_json(&(subject, call)).into()) => reply,
            () = owner_changes => return Err(Refusal::unknown("the stream's owner changed")),
            () = self.surroundings.closing.cancelled(), if call.waits() => return Err(Refusal::unknown("this broker is stopping")),
        };
        match reply.inspect_err(|_| membership.suspect(address)) {
            Ok(answer) => C::Reply::from_peer(&answer),
            Err(PeerError::NotTaken(cause)) => Err(Refusal::Again(format!("its owner at {address} {cause}"))),
            Err(PeerError::Unanswered(cause)) => Err(Refusal::unknown(format_args!("the owner at {address} {cause}"))),
        }
    }

    pub async fn serve_forwarded<C: Call>(&self, body: &[u8]) -> Result<Bytes, Problem> {
        let read = || {
            let (subject, call): (&RawValue, C) = serde_json::from_slice(body)?;
            serde_json::Result::Ok((self.subject(subject.get())?, call))
        };
        let (subject, call) = read()
            .map_err(|error| Code::InvalidRequest.because(format!("The forwarded call is not valid: {error}.")))?;
        let (membership, stream) = (&self.surroundings.membership, subject.stream.incarnation);
        if !membership.owns(stream) {
            membership.refresh().await;
        }
        let outcome =
            if membership.owns(stream) { self.run_here(&subject, &call).await } else { Err(Refusal::moving()) };
        Ok(Reply::to_peer(outcome).into())
    }

    fn subject(&self, json: &str) -> serde_json::Result<Subject> {
        if let Some(known) = self.subjects.lock().get(json) {
            return Ok(known.clone());
        }
        let subject: Subject = serde_json::from_str(json)?;
        if json.len() <= SUBJECT_BYTES {
            let mut known = self.subjects.lock();
            if known.len() >= KNOWN_SUBJECTS {
                known.clear();
            }
            known.insert(json.into(), subject.clone());
        }
        Ok(subject)
    }
}
