//! Publishing: all that can be done before the turn is, so that the commit loop only decides.

use std::sync::Arc;

use keylane_lanes::{Draft, PublishRequest};
use keylane_model::{
    Code, Label, Problem,
    wire::{Advance, BatchSpec, PublishSpec, Published},
};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::{
    Call, Relayed,
    drafts::{Dedup, Lookup, drafts, stage, stage_again, unstage_if_refused},
};
use crate::{
    base::{Answer, Refusal},
    cluster::{Meter, Subject},
    owner::{Core, Owner, Shortage},
    storage::digest,
};

#[derive(Serialize, Deserialize)]
pub struct Publish(pub BatchSpec);

/// How a turn ended for a publish that was not refused.
enum Decided {
    Published(Vec<Published>),
    /// The look-up is out of date.
    LookUpAgain(Vec<Draft>),
    /// A reader has to fall behind first.
    Shed(Vec<Draft>),
    /// The log's start passed its chunks.
    WriteAgain,
}

impl Call for Publish {
    const NAME: &str = "publish";
    type Reply = Relayed<Vec<Published>>;

    async fn run(&self, owner: &Owner, subject: &Subject) -> Answer<Self::Reply> {
        publish(owner, subject, &self.0, None).await.map(Relayed::Made)
    }

    fn writes(&self) -> bool {
        true
    }

    fn is_repeatable(&self) -> bool {
        self.0.request_id.is_some()
    }

    fn make_repeatable(&mut self, request_id: impl FnOnce() -> Label) {
        self.0.request_id.get_or_insert_with(request_id);
    }
}

/// A publish whose idempotency keys count for a time of their own, and never match those of a plain one.
#[derive(Serialize, Deserialize)]
pub struct PublishOnce(pub Publish, pub Dedup);

impl Call for PublishOnce {
    const NAME: &str = "publish-once";
    type Reply = Vec<Published>;

    async fn run(&self, owner: &Owner, subject: &Subject) -> Answer<Vec<Published>> {
        publish(owner, subject, &self.0.0, Some(self.1)).await
    }

    fn writes(&self) -> bool {
        true
    }

    fn is_repeatable(&self) -> bool {
        self.0.is_repeatable()
    }

    fn make_repeatable(&mut self, request_id: impl FnOnce() -> Label) {
        self.0.make_repeatable(request_id);
    }
}

async fn publish(owner: &Owner, subject: &Subject, batch: &BatchSpec, dedup: Option<Dedup>) -> Answer<Vec<Published>> {
    let request = (batch.request_id.as_ref())
        .map(|id| PublishRequest { id: digest(&[id.as_str()]), fingerprint: fingerprint(batch) });
    owner.check_whole()?;
    // The turn decides. This spares a publish that it would refuse the writing of its chunks.
    if !owner.lane_memory(&subject.stream.project, true).is_within_share() {
        return owner.run(move |core| core.stream.repeated(request)?.ok_or_else(|| Shortage::Own.problem())).await;
    }
    match owner.meters().of(&subject.stream.project).await? {
        Some(meter) => Box::pin(write_metered(owner, (batch, dedup), request, meter)).await,
        None => write(owner, (batch, dedup), request, None).await,
    }
}

/// Only messages that are stored, or may have been, use up the project's rate.
async fn write_metered(
    owner: &Owner,
    (batch, dedup): (&BatchSpec, Option<Dedup>),
    request: Option<PublishRequest>,
    meter: Arc<Meter>,
) -> Answer<Vec<Published>> {
    // A repeat gets its first reply, whatever is left of the quotas.
    match meter.prepare(batch.messages.len() as u32, owner.now()).await {
        Ok(()) => {}
        Err(refusal) if request.is_some() => {
            return owner.run(move |core| core.stream.repeated(request)?.ok_or(refusal)).await;
        }
        Err(refusal) => return Err(refusal.into()),
    }
    let outcome = write(owner, (batch, dedup), request, Some(meter.clone())).await;
    let unused = match &outcome {
        Ok(published) => published.iter().filter(|message| message.duplicate).count(),
        Err(Refusal::Problem(problem)) if problem.code == Code::OutcomeUnknown => 0,
        Err(_) => batch.messages.len(),
    };
    meter.refund(unused as u32);
    outcome
}

async fn write(
    owner: &Owner,
    (batch, dedup): (&BatchSpec, Option<Dedup>),
    request: Option<PublishRequest>,
    meter: Option<Arc<Meter>>,
) -> Answer<Vec<Published>> {
    let mut drafts = drafts(&batch.messages, dedup);
    let chunks = stage(owner, &mut drafts).await?;
    unstage_if_refused(owner, &chunks, store(owner, drafts, batch.checkpoint.as_ref(), request, meter).await).await
}

async fn store(
    owner: &Owner,
    mut drafts: Vec<Draft>,
    advance: Option<&Advance>,
    request: Option<PublishRequest>,
    meter: Option<Arc<Meter>>,
) -> Answer<Vec<Published>> {
    let mut may_shed = false;
    loop {
        let (lookup, meter, advance) = (Lookup::of(owner, &drafts, &[]).await?, meter.clone(), advance.cloned());
        let decide =
            move |core: &mut Core| decide(core, drafts, advance.as_ref(), &lookup, request, may_shed, meter.as_deref());
        match owner.run(decide).await? {
            Decided::Published(published) => return Ok(published),
            Decided::LookUpAgain(returned) => drafts = returned,
            Decided::Shed(returned) => {
                Box::pin(owner.allow_shedding()).await?;
                (drafts, may_shed) = (returned, true);
            }
            Decided::WriteAgain => return Err(stage_again()),
        }
    }
}

fn decide(
    core: &mut Core,
    mut drafts: Vec<Draft>,
    advance: Option<&Advance>,
    lookup: &Lookup,
    request: Option<PublishRequest>,
    may_shed: bool,
    meter: Option<&Meter>,
) -> Result<Decided, Problem> {
    if let Some(first_reply) = core.stream.repeated(request)? {
        return Ok(Decided::Published(first_reply));
    }
    // Before any limit, so that a source which has been overtaken hears of that, and does not wait.
    advance.into_iter().try_for_each(|advance| core.stream.check_advance(advance))?;
    if !drafts.iter().all(|draft| core.stream.can_store(&draft.key, &draft.body)) {
        return Ok(Decided::WriteAgain);
    }
    let keys: Vec<_> = drafts.iter().map(|draft| &draft.key).collect();
    match core.memory.admit(&mut core.stream, &keys, may_shed) {
        Ok(()) => {}
        Err(Shortage::Reader) => return Ok(Decided::Shed(drafts)),
        Err(own) => return Err(own.problem()),
    }
    if !lookup.fill(core, [(&mut *drafts, &mut [][..])]) {
        return Ok(Decided::LookUpAgain(drafts));
    }
    let Core { stream, holdings, .. } = core;
    let Some(meter) = meter else { return stream.publish_after(advance, drafts, request).map(Decided::Published) };
    let (id, stored) = (stream.id(), holdings.stored_bytes(stream, meter.project()));
    meter.admit(id, stored, stream.new_among(&drafts).iter().map(|(_, draft)| draft.bytes() as u64).sum())?;
    stream.publish_after(advance, drafts, request).map(Decided::Published).inspect_err(|_| meter.withdraw(id, stored))
}

/// Leaves out the times, which a client may work out again when it retries.
fn fingerprint(BatchSpec { messages, checkpoint, .. }: &BatchSpec) -> u64 {
    let mut hasher = Xxh3::new();
    for message @ PublishSpec { key, payload, headers, idempotency_key, deliver_at, delay, .. } in messages {
        let given = idempotency_key.as_ref().map_or("", Label::as_str);
        let headers = headers.iter().flatten().flat_map(|(name, value)| [&**name, &**value]);
        for text in [key.as_str(), payload.as_json(), given].into_iter().chain(headers) {
            hasher.update(&(text.len() as u32).to_be_bytes());
            hasher.update(text.as_bytes());
        }
        if message.names_timers() {
            hasher.update(
                &serde_json::to_vec(&(&message.timer, &message.repeat, &message.cancel_timers)).unwrap_or_default(),
            );
        }
        if message.has_traits() {
            let traits = (message.ttl.is_some(), message.encoding, &message.content_type);
            hasher.update(&serde_json::to_vec(&traits).unwrap_or_default());
        }
        // No length starts with either, so it also ends the message.
        hasher.update(if deliver_at.is_some() || delay.is_some() { &[254] } else { &[255] });
    }
    if let Some(advance) = checkpoint {
        hasher.update(&serde_json::to_vec(advance).unwrap_or_default());
    }
    hasher.digest()
}
