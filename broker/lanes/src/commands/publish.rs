//! Messages entering a stream, at once or for later.

use std::collections::BTreeMap;

use bytes::Bytes;
use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};
use keylane_model::{
    Code, Duration, Key, Name, Offset, Position, Problem, StreamLimits, Time,
    wire::{Advance, Published},
};

use super::{filter::parse, passes};
use crate::{
    journal::{Accepted, Body, Content, Fact, Kind, Notes, Origin, Record, StreamConfig, Timer, Timing, text_hash},
    state::{PublishRequest, Stream},
};

/// A message to publish.
#[derive(Clone, Debug)]
pub struct Draft {
    pub key: Key,
    pub body: Body,
    /// For filters, which cannot see into a chunk.
    pub headers: Bytes,
    pub notes: Option<Box<Notes>>,
    pub payload_bytes: usize,
    pub due: Option<Due>,
    /// The hash of its key and `idempotency_key`.
    pub idempotency: Option<u128>,
    /// The latest message with that hash, however old, as the index knows it.
    pub original: Option<Original>,
    /// That one counts only for this long, if that is less than the stream's `dedup_window`.
    pub window: Duration,
    pub timing: Option<Box<Timing>>,
}

impl Draft {
    /// One that joins the log at once. Its body is inline.
    pub fn new(key: Key, content: Content) -> Self {
        let (headers, notes, payload_bytes) = (content.headers.clone(), content.notes(), content.payload.len());
        let (due, idempotency, original, timing) = Default::default();
        let (body, window) = (Body::Inline(content), Duration::MAX);
        Self { key, body, headers, notes, payload_bytes, due, idempotency, original, window, timing }
    }

    /// Its key, headers and payload.
    pub fn bytes(&self) -> usize {
        self.key.as_str().len() + self.headers.len() + self.payload_bytes
    }

    fn repeats(&self) -> bool {
        self.timing.as_ref().and_then(|timing| timing.arms.as_ref()).is_some_and(|timer| timer.repeat.is_some())
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Due {
    At(Time),
    After(Duration),
}

impl Due {
    pub(super) fn time(self, now: Time) -> Time {
        match self {
            Self::At(time) => time,
            Self::After(delay) => now + delay,
        }
    }
}

/// The message that used an idempotency key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Original {
    pub origin: Origin,
    pub offset: Option<Offset>,
    pub at: Time,
}

impl Stream {
    /// Stores all the messages, in order, or refuses them all.
    pub fn publish(&mut self, drafts: Vec<Draft>, request: Option<PublishRequest>) -> Result<Vec<Published>, Problem> {
        self.publish_after(None, drafts, request)
    }

    /// As [`Self::publish`], if they follow on a checkpoint. That moves with them.
    pub fn publish_after(
        &mut self,
        advance: Option<&Advance>,
        drafts: Vec<Draft>,
        request: Option<PublishRequest>,
    ) -> Result<Vec<Published>, Problem> {
        if let Some(reply) = self.repeated(request)? {
            return Ok(reply);
        }
        let config = self.open_for_publishing()?;
        advance.into_iter().try_for_each(|advance| self.check_advance(advance))?;
        let new = self.new_among(&drafts);
        Problem::for_batch(new.iter().filter_map(|(index, draft)| {
            Some((*index, config.settings.limits.check_payload(draft.payload_bytes).err()?))
        }))?;
        let StreamLimits { max_backlog, max_backlog_per_key, .. } = config.settings.limits;
        // A source goes in one order, so one full key would stop all the others.
        self.check_backlog(max_backlog, max_backlog_per_key.filter(|_| advance.is_none()), &new)?;
        let reply = self.store_all(drafts);
        advance.into_iter().for_each(|advance| self.advance(advance));
        let published = Accepted::expand(&reply, self.id());
        if let Some(PublishRequest { id, fingerprint }) = request {
            self.emit(Fact::Answered { request: id, fingerprint, reply: reply.into() });
        }
        Ok(published)
    }

    /// The drafts that are no duplicates, with their indexes.
    pub fn new_among<'a>(&self, drafts: &'a [Draft]) -> Vec<(usize, &'a Draft)> {
        let mut seen = HashSet::new();
        let mut is_new =
            |draft: &Draft| self.original_of(draft).is_none() && draft.idempotency.is_none_or(|it| seen.insert(it));
        drafts.iter().enumerate().filter(|(_, draft)| is_new(draft)).collect()
    }

    fn original_of(&self, draft: &Draft) -> Option<(Origin, Option<Offset>)> {
        let is_remembered = |original: &Original| {
            self.config()
                .is_some_and(|config| original.at + config.settings.dedup_window.min(draft.window) > self.now())
        };
        let indexed = draft.original.filter(is_remembered).map(|it| (it.origin, it.offset));
        self.used(draft.idempotency?)
            .or(indexed)
            .filter(|(origin, _)| !self.hidden().hides(&draft.key, origin.position))
    }

    /// Stores those that are no duplicates, whatever the limits, and answers for each.
    pub(super) fn store_all(&mut self, drafts: Vec<Draft>) -> Vec<Accepted> {
        if self.subscriptions().any(|found| found.filter().is_some()) {
            let mut joining = self.new_among(&drafts);
            joining.retain(|(_, draft)| !self.is_for_later(draft));
            self.leave_out(joining.into_iter().map(|(_, draft)| (&draft.key, &*draft.headers)), None);
        }
        let mut reply = Vec::new();
        for draft in drafts {
            let original = self.original_of(&draft);
            let (origin, offset) = original.unwrap_or_else(|| self.store(draft));
            Accepted { origin, offset, duplicate: original.is_some(), count: 1 }.append_to(&mut reply);
        }
        reply
    }

    /// The first reply to this request, if there was one.
    pub fn repeated(&self, request: Option<PublishRequest>) -> Result<Option<Vec<Published>>, Problem> {
        match request.and_then(|request| Some((request.fingerprint, self.requests().get(request.id)?))) {
            None => Ok(None),
            Some((fingerprint, (first, reply))) if fingerprint == first => Ok(Some(Accepted::expand(reply, self.id()))),
            Some(_) => Err(Code::Conflict.because(
                "This `request_id` was used for other messages in the last 2 minutes. Give each call its own.",
            )),
        }
    }

    /// Whether a key's body can still be referred to. A chunk may have been removed if it is from before the log's
    /// start, or scrubbed if it is from before an erasure of that key.
    pub fn can_store(&self, key: &Key, body: &Body) -> bool {
        let Body::Chunked { chunk, .. } = body else { return true };
        chunk.seq >= self.log().start().seq() && !self.hidden().hides(key, Position::start_of(chunk.seq + 1))
    }

    /// Adds the values of a message's indexed headers to its notes.
    pub(super) fn with_indexed(&self, mut notes: Option<Box<Notes>>, headers: &[u8]) -> Option<Box<Notes>> {
        if let Some(names @ [_, ..]) = self.config().map(|config| &*config.added.indexed_headers) {
            let headers = parse(headers);
            for value in names.iter().filter_map(|name| headers.get(name.as_str())) {
                notes.get_or_insert_default().indexed.push(text_hash(value));
            }
        }
        notes
    }

    pub(super) fn open_for_publishing(&self) -> Result<&StreamConfig, Problem> {
        match self.config() {
            Some(StreamConfig { retained: true, name, .. }) => Err(retained_stream(name)),
            Some(config) => Ok(config),
            None => Err(Code::Unavailable.because("The stream is still being created. Try again shortly.")),
        }
    }

    /// Holds the messages that are not duplicates against the stream's limits.
    fn check_backlog(
        &self,
        most: Option<u64>,
        most_per_key: Option<u64>,
        new: &[(usize, &Draft)],
    ) -> Result<(), Problem> {
        if most.is_none() && most_per_key.is_none() {
            return Ok(());
        }
        let (mut full, mut never) = (BTreeMap::new(), None);
        for subscription in self.subscriptions().filter(|found| self.is_local(found) && !found.config().retained) {
            let (lanes, mut joined, mut joined_by_key) = (subscription.lanes(), 0, HashMap::new());
            let takes = |draft: &Draft| subscription.filter().is_none_or(|it| passes(it, &draft.key, &draft.headers));
            for (index, draft) in new.iter().filter(|(_, draft)| takes(draft)) {
                // It takes the place of one that waits, so it needs no room.
                let waits = |id| lanes.get(id).queue.len() > subscription.leased_in(lanes.get(id));
                if subscription.latest_since().is_some()
                    && (joined_by_key.contains_key(&draft.key) || lanes.find(&draft.key).is_some_and(waits))
                {
                    continue;
                }
                // A scheduled message needs room for itself, but takes none until it fires.
                let (added, added_to_key) = if self.is_for_later(draft) {
                    (1, 1)
                } else {
                    joined += 1;
                    (joined, *joined_by_key.entry(&draft.key).and_modify(|count| *count += 1).or_insert(1))
                };
                let in_lane = lanes.find(&draft.key).map_or(0, |id| lanes.get(id).queue.len() as u64);
                let limits = [
                    ("max_backlog", most, lanes.backlog(), added),
                    ("max_backlog_per_key", most_per_key, in_lane, added_to_key),
                ];
                for (name, limit, waiting, added) in limits {
                    if let Some(limit) = limit.filter(|limit| waiting + added > *limit) {
                        full.entry(*index).or_insert((&subscription.config().name, name));
                        never = never.or((added > limit).then_some((name, limit)));
                    }
                }
            }
        }
        if let Some((name, limit)) = never {
            let detail = format!("This batch can never fit, as `{name}` is {limit}. Split it, or raise the limit.");
            return Err(Problem { indexes: full.into_keys().collect(), ..Code::TooLarge.because(detail) });
        }
        Problem::for_batch(full.into_iter().map(|(index, (subscription, limit))| {
            let detail =
                format!("Subscription `{subscription}` is at `{limit}`. Wait for its consumers, or raise the limit.");
            (index, Code::BacklogFull.because(detail))
        }))
    }

    /// Whether it is scheduled, and does not join the log at once.
    pub fn is_for_later(&self, draft: &Draft) -> bool {
        draft.due.is_some_and(|due| due.time(self.now()) > self.now()) || draft.repeats()
    }

    fn store(&mut self, draft: Draft) -> (Origin, Option<Offset>) {
        let is_for_later = self.is_for_later(&draft);
        let Draft { key, body, headers, notes, due, idempotency, timing, .. } = draft;
        let due = due.map(|due| due.time(self.now()));
        let timer = timing.and_then(|timing| {
            self.disarm(&key, &timing.disarms);
            timing.arms
        });
        let kind = match (timer, due) {
            (Some(timer), _) if is_for_later => self.arm(timer, due),
            (None, Some(due)) if is_for_later => Kind::Scheduled { due },
            _ => Kind::Published { offset: self.log().next_offset() },
        };
        let record = Record { key, kind, body, idempotency, notes: self.with_indexed(notes, &headers) };
        let stored = (record.origin(self.next_position()), record.log_offset());
        self.emit(Fact::Message(record));
        stored
    }

    fn arm(&self, timer: Timer, start: Option<Time>) -> Kind {
        let timer = Timer { since: start.unwrap_or(self.now()), ..timer };
        // Firing counts on nothing being scheduled for a time that has come.
        let soonest = self.now() + Duration::from_millis(1);
        let due = start.or_else(|| self.next_tick_of(&timer)).unwrap_or(Time::MAX).max(soonest);
        Kind::Armed { due, timer: Box::new(timer) }
    }
}

pub fn retained_stream(name: &Name) -> Problem {
    Code::Retained.because(format!(
        "Stream `{name}` was deleted in Kubernetes and only its data is kept. Apply the Stream again to publish."
    ))
}
