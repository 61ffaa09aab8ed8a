//! Readying messages for a turn: their bodies, and what the store knows of their idempotency keys and timers.

use bytes::{Bytes, BytesMut};
use foldhash::HashMap;
use keylane_lanes::{
    Draft, Due,
    journal::{Body, ChunkId, Content, Json, Named, Pending, Timer, TimerId, Timing, Traits},
};
use keylane_model::{
    Code, Duration, Key, Label, Seq, SubscriptionId, Time, limits,
    wire::{PublishSpec, TimerName},
};
use serde::{Deserialize, Serialize};

use crate::{
    base::{Answer, Refusal},
    owner::{Core, Owner},
    storage::{Probe, digest},
};

/// The largest payload that shares an allocation. A full batch of them is about one chunk.
const SHARED_BYTES: usize = limits::KIB;

/// Other terms for idempotency keys than the stream's own.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Dedup {
    /// Only messages that were sent for the same one can be duplicates.
    pub subscription: SubscriptionId,
    /// The stream's `dedup_window` holds if it is shorter.
    pub window: Duration,
    /// Whether messages of different keys can be duplicates.
    pub across_keys: bool,
}

/// Its body is inline.
pub(super) fn draft(message: &PublishSpec) -> Draft {
    draft_with(message, own_payload(message), None)
}

/// Their bodies are inline. Small payloads that will come and go together share one allocation.
pub(super) fn drafts(messages: &[PublishSpec], dedup: Option<Dedup>) -> Vec<Draft> {
    let mut shared = BytesMut::with_capacity(messages.iter().filter_map(shareable).map(<[u8]>::len).sum());
    let mut payload = |message| match shareable(message) {
        Some(json) => {
            shared.extend_from_slice(json);
            shared.split().freeze()
        }
        None => own_payload(message),
    };
    messages.iter().map(|message| draft_with(message, payload(message), dedup)).collect()
}

/// The cache counts only the payloads that it holds. So one that may be dropped as a duplicate, or be cached again
/// when it fires, shares nothing.
fn shareable(message: &PublishSpec) -> Option<&[u8]> {
    let PublishSpec { payload, encoding, idempotency_key, deliver_at, delay, timer, .. } = message;
    let is_stored_once = idempotency_key.is_none() && deliver_at.is_none() && delay.is_none() && timer.is_none();
    Some(payload.as_json().as_bytes()).filter(|json| is_stored_once && encoding.is_none() && json.len() <= SHARED_BYTES)
}

fn own_payload(message: &PublishSpec) -> Bytes {
    message.payload.to_bytes(message.encoding).expect("the session has validated it").into()
}

fn draft_with(message: &PublishSpec, payload: Bytes, dedup: Option<Dedup>) -> Draft {
    // No key is empty, so no two of these can be the same.
    let hash = |given: &Label| match dedup {
        None => digest(&[message.key.as_str(), given.as_str()]),
        Some(Dedup { subscription, across_keys, .. }) => {
            let key = if across_keys { "" } else { message.key.as_str() };
            digest(&["", key, given.as_str()]) ^ u128::from(subscription.0)
        }
    };
    let headers = message.headers.as_ref().filter(|headers| !headers.is_empty());
    let headers = Bytes::from(headers.and_then(|headers| serde_json::to_vec(headers).ok()).unwrap_or_default());
    let traits = Traits { ttl: message.ttl, encoding: message.encoding, content_type: message.content_type.clone() };
    Draft {
        due: message.deliver_at.map(Due::At).or(message.delay.map(Due::After)),
        idempotency: message.idempotency_key.as_ref().map(hash),
        window: dedup.map_or(Duration::MAX, |dedup| dedup.window),
        timing: message.names_timers().then(|| Box::new(timing(message))),
        ..Draft::new(message.key.clone(), Content::new(payload, headers, traits))
    }
}

fn timing(PublishSpec { key, timer, repeat, cancel_timers, .. }: &PublishSpec) -> Timing {
    let arm = |name: &TimerName| Timer {
        id: timer_id(key, name),
        name: name.clone(),
        repeat: repeat.clone().map(Json),
        since: Time::default(),
        ticks: Vec::new(),
    };
    Timing { disarms: named(key, cancel_timers.iter().flatten().chain(timer)), arms: timer.as_ref().map(arm) }
}

fn timer_id(key: &Key, name: &TimerName) -> TimerId {
    digest(&[key.as_str(), name.as_str()])
}

/// Each of them once.
pub(super) fn named<'a>(key: &Key, names: impl IntoIterator<Item = &'a TimerName>) -> Vec<Named> {
    let mut ids: Vec<_> = names.into_iter().map(|name| timer_id(key, name)).collect();
    ids.sort_unstable();
    ids.dedup();
    ids.into_iter().map(|id| Named { id, pending: None }).collect()
}

/// Waits until derived rows have room for what the drafts add, and moves large bodies into chunks, which it lists.
pub(super) async fn stage(owner: &Owner, drafts: &mut [Draft]) -> Answer<Vec<ChunkId>> {
    if drafts.iter().any(|draft| draft.due.is_some() || draft.timing.is_some()) {
        owner.room_to_derive().await?;
    }
    let take = |draft: &mut Draft| match &mut draft.body {
        Body::Inline(content) => std::mem::take(content),
        Body::Chunked { .. } => unreachable!("a draft is staged once"),
    };
    let (contents, mut chunks) = (drafts.iter_mut().map(take).collect(), Vec::new());
    let bodies = owner.bodies(contents, &Vec::from_iter(drafts.iter().map(|draft| &draft.key))).await?;
    for (draft, body) in drafts.iter_mut().zip(bodies) {
        chunks.extend(if let Body::Chunked { chunk, .. } = body { Some(chunk) } else { None });
        draft.body = body;
    }
    chunks.dedup();
    Ok(chunks)
}

pub(super) async fn unstage_if_refused<T>(owner: &Owner, chunks: &[ChunkId], outcome: Answer<T>) -> Answer<T> {
    if matches!(&outcome, Err(Refusal::Problem(problem)) if problem.code != Code::OutcomeUnknown) {
        owner.data().journal.abandon(chunks).await;
    }
    outcome
}

/// The log's start, or an erasure, has passed the chunks that were staged.
pub(super) fn stage_again() -> Refusal {
    Refusal::Again("its payloads are being written again".into())
}

/// What the store had before the turn.
pub(super) struct Lookup {
    probe: Option<Probe>,
    /// With the last entry that their rows reflected.
    timers: Option<(Seq, HashMap<TimerId, Pending>)>,
}

/// What has to be looked up.
#[derive(Default)]
pub(super) struct Wanted {
    hashes: Vec<u128>,
    timers: Vec<TimerId>,
}

impl Wanted {
    pub fn add(&mut self, drafts: &[Draft], timers: &[Named]) {
        self.hashes.extend(drafts.iter().filter_map(|draft| draft.idempotency));
        let of_drafts = drafts.iter().flat_map(|draft| &draft.timing).flat_map(|timing| &timing.disarms);
        self.timers.extend(of_drafts.chain(timers).map(|named| named.id));
    }

    pub fn len(&self) -> usize {
        self.hashes.len() + self.timers.len()
    }

    pub async fn look_up(mut self, owner: &Owner) -> Answer<Lookup> {
        let (data, mut lookup) = (owner.data(), Lookup { probe: None, timers: None });
        if !self.hashes.is_empty() {
            lookup.probe = Some(data.index.probe(self.hashes).await?);
        }
        if !self.timers.is_empty() {
            // The turn knows of every change after this one.
            let through = data.derived.through();
            data.derived.keep_unchanged(&mut self.timers);
            lookup.timers = Some((through, Box::pin(data.schedule().pending(&self.timers)).await?));
        }
        Ok(lookup)
    }
}

impl Lookup {
    pub async fn of(owner: &Owner, drafts: &[Draft], timers: &[Named]) -> Answer<Self> {
        let mut wanted = Wanted::default();
        wanted.add(drafts, timers);
        wanted.look_up(owner).await
    }

    /// Tells the drafts and timers, in the order in which they were wanted, what it found. It answers `false` if the
    /// memory no longer has all that has changed since, and then the look-up must be repeated.
    #[must_use]
    pub fn fill<'a>(&self, core: &Core, wanted: impl IntoIterator<Item = (&'a mut [Draft], &'a mut [Named])>) -> bool {
        let originals = self.probe.as_ref().map_or(Some(Vec::new()), |probe| core.index.originals(probe));
        let knows_timers = self.timers.iter().all(|(through, _)| core.stream.knows_timers_after(*through));
        let Some(mut originals) = originals.filter(|_| knows_timers).map(Vec::into_iter) else { return false };
        for (drafts, timers) in wanted {
            for draft in drafts.iter_mut().filter(|draft| draft.idempotency.is_some()) {
                draft.original = originals.next().flatten();
            }
            let Some((_, pending)) = &self.timers else { continue };
            let of_drafts =
                drafts.iter_mut().flat_map(|draft| &mut draft.timing).flat_map(|timing| &mut timing.disarms);
            of_drafts.chain(timers).for_each(|named| named.pending = pending.get(&named.id).copied());
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use keylane_model::parse;

    use super::*;

    #[test]
    fn only_small_payloads_that_are_stored_once_share_an_allocation() {
        let large = format!(r#""payload":"{}""#, "x".repeat(SHARED_BYTES - 1));
        let (fields, shares): (Vec<_>, Vec<_>) = [
            (r#""payload":1"#, true),
            (r#""payload":2,"idempotency_key":"a""#, false),
            (r#""payload":3,"delay":"1s""#, false),
            (r#""payload":4,"deliver_at":"2030-01-01T00:00:00Z""#, false),
            (r#""payload":5,"timer":"a","repeat":{"every":"1m"}"#, false),
            (r#""payload":"AAEC","encoding":"base64""#, false),
            (&large, false),
            (r#""payload":{"a": [7]}"#, true),
        ]
        .into_iter()
        .unzip();
        let parse = |fields| parse::body(format!(r#"{{"key":"k",{fields}}}"#).as_bytes()).unwrap();
        let messages: Vec<PublishSpec> = fields.into_iter().map(parse).collect();
        for ((made, message), shares) in drafts(&messages, None).iter().zip(&messages).zip(shares) {
            assert_eq!(made.body, draft(message).body);
            assert!(matches!(&made.body, Body::Inline(content) if content.payload.is_unique() != shares), "{made:?}");
        }
    }
}
