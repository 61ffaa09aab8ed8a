//! Where an entry holds keys and their data, and taking out those that were erased.
//!
//! Both matches name every fact, so that a new one cannot be forgotten. Scrubbing keeps every position, and only ever
//! makes an entry shorter. A scrubbed entry is read, but never replayed.

use keylane_model::{Key, KeySelector, Position, wire::Outcome};
use serde_json::{Map, Value};

use super::{Body, ChunkId, Content, Entry, Event, Fact, FollowUp, Hidden, Operation, Record};

macro_rules! keyless_facts {
    () => {
        Fact::Takeover { .. }
            | Fact::Closed
            | Fact::Stalled(_)
            | Fact::Configured(_)
            | Fact::Subscribed { .. }
            | Fact::Unsubscribed(_)
            | Fact::Answered { .. }
            | Fact::Trimmed { .. }
            | Fact::Indexed { .. }
            | Fact::Filtered(_)
            | Fact::Rang(_)
            | Fact::Forwarded(_)
            | Fact::Dropped(_)
            | Fact::Arrived(..)
            | Fact::Caused(_)
            | Fact::Checkpointed { .. }
            | Fact::Erasing { .. }
            | Fact::Gone { .. }
            | Fact::Bundling
    };
}

macro_rules! keyless_events {
    () => {
        Event::Leased { .. }
            | Event::Extended { .. }
            | Event::Expired { .. }
            | Event::Reconfigured(_)
            | Event::Queued { operation: None, .. }
            | Event::Swept { .. }
            | Event::LettersRemoved { .. }
            | Event::LettersAged { .. }
            | Event::Finished
            | Event::LeasedBatches { .. }
            | Event::AckedBatches(_)
            | Event::Narrowed(_)
            | Event::Interrupted(_)
            | Event::Abandoned { .. }
            | Event::FellBehind
            | Event::Stepped { .. }
            | Event::StateFiled(_)
            | Event::Rebuilds(_)
            | Event::StateSwept(_)
            | Event::LetGo { .. }
            | Event::PassedOver(_)
            | Event::Replaced { .. }
            | Event::Redacted(_)
            | Event::Itemized(_)
            | Event::HeldUntil(_)
            | Event::AckedAlone(_)
    };
}

impl Operation {
    /// The keys that its request names.
    pub fn keys(&self) -> KeySelector {
        let fields = self.fields();
        let text = |name: &str| fields.get(name)?.as_str()?.parse().ok();
        KeySelector::new(text("key"), text("key_prefix")).unwrap_or_default()
    }

    /// Takes them out of its request, and all else that may spell their data.
    pub fn redact(&mut self) {
        let mut fields = self.fields();
        fields.retain(|name, _| !["key", "key_prefix", "request_id", "signature", "payload_hash"].contains(&&**name));
        fields.insert("erased".into(), true.into());
        (self.request, self.request_id) = (Value::from(fields).to_string(), None);
    }

    fn fields(&self) -> Map<String, Value> {
        serde_json::from_str(&self.request).unwrap_or_default()
    }
}

impl Entry {
    /// Shows `visit` the keys that it holds anywhere but in its messages.
    pub fn mentions(&self, mut visit: impl FnMut(&str)) {
        self.about.iter().for_each(|(_, key)| visit(key.as_str()));
        for fact in &self.facts {
            match fact {
                Fact::In(_, event) => event.mentions(&mut visit),
                Fact::Cancelled { key, .. } | Fact::Disarmed { key, .. } => visit(key.as_str()),
                Fact::Posted(posted) => posted.messages.iter().for_each(|it| visit(it.key.as_str())),
                Fact::Erased(erased) => erased.key.iter().for_each(|key| visit(key.as_str())),
                keyless_facts!() | Fact::Message(_) => {}
            }
        }
    }

    /// Whether it has an error whose key it does not give, as an earlier release wrote them.
    pub fn has_unattributed_errors(&self) -> bool {
        self.about.is_empty()
            && self.facts.iter().any(|fact| matches!(fact, Fact::In(_, event) if event.has_users_error()))
    }

    /// Takes out what is hidden, and answers with the contents in chunks that must go too. `is_gone` tells of the
    /// message of an unattributed error.
    pub fn scrub(&mut self, hidden: &Hidden, is_gone: impl Fn(Position) -> bool) -> Vec<(ChunkId, u32)> {
        let is_attributed = !self.has_unattributed_errors();
        let erased = self.about.extract_if(.., |(position, key)| hidden.hides(key, *position));
        let mut erased: Vec<_> = erased.map(|(position, _)| position).collect();
        erased.sort_unstable();
        let is_erased = |at: Position| erased.binary_search(&at).is_ok() || (!is_attributed && is_gone(at));
        let (mut chunked, mut is_step_erased) = (Vec::new(), false);
        for (index, fact) in self.facts.iter_mut().enumerate() {
            let here = Position::new(self.seq, index);
            let goes = match fact {
                Fact::Message(Record { key, body, .. }) => {
                    let goes = hidden.hides(key, here);
                    if let (Body::Chunked { chunk, index, .. }, true) = (body, goes) {
                        chunked.push((*chunk, *index));
                    }
                    goes
                }
                Fact::In(_, Event::Stepped { .. }) => {
                    is_step_erased = erased.binary_search(&here).is_ok();
                    is_step_erased
                }
                Fact::In(_, event) => {
                    // What is posted after this is a dead letter, and no part of that step.
                    is_step_erased &= !matches!(event, Event::LettersRemoved { .. });
                    event.scrub(hidden, here, is_erased)
                }
                Fact::Cancelled { key, origin } => hidden.hides(key, origin.position),
                Fact::Disarmed { key, timers } => {
                    timers.retain(|(_, pending)| !hidden.hides(key, pending.origin.position));
                    timers.is_empty()
                }
                Fact::Posted(_) => is_step_erased,
                Fact::Erased(erased) => erased.key.as_ref().is_some_and(|key| hidden.hides(key, here)),
                keyless_facts!() => false,
            };
            if goes {
                *fact = Fact::Gone { offset: fact.log_offset() };
            }
        }
        self.scrub_follow_ups(hidden);
        chunked
    }

    /// Each keeps its place, by which the trace of its parent finds it.
    pub fn scrub_follow_ups(&mut self, hidden: &Hidden) {
        for (index, fact) in self.facts.iter_mut().enumerate() {
            if let (Fact::Posted(posted), here) = (fact, Position::new(self.seq, index)) {
                posted.messages.iter_mut().filter(|it| hidden.hides(&it.key, here)).for_each(FollowUp::blank);
            }
        }
    }
}

impl Event {
    pub(crate) fn has_users_error(&self) -> bool {
        matches!(self, Self::Ended { outcome: Outcome::Nacked | Outcome::Released, error: Some(_), .. })
    }

    fn mentions(&self, visit: &mut impl FnMut(&str)) {
        let mut selected = |keys: &KeySelector| {
            if let KeySelector::Key(key) = keys {
                visit(key.as_str());
            }
        };
        match self {
            Self::Paused { keys, .. }
            | Self::Resumed { keys }
            | Self::PauseEnds { keys, .. }
            | Self::Located { keys, .. }
            | Self::StateCleared(keys) => selected(keys),
            Self::Recorded { operation, .. } | Self::Queued { operation: Some(operation), .. } => {
                selected(&operation.keys());
            }
            Self::Skipped { key, .. } => visit(key.as_str()),
            Self::Unblocked { lanes, .. } => lanes.iter().for_each(|(key, _)| visit(key.as_str())),
            Self::Refilled { items, .. } | Self::CaughtUp { items, .. } => {
                items.iter().for_each(|(key, _)| visit(key.as_str()));
            }
            Self::Unmatched { messages } => messages.iter().for_each(|(key, _)| visit(key.as_str())),
            Self::Perishable(messages) => messages.iter().for_each(|(key, ..)| visit(key.as_str())),
            Self::Waits { group, until } => {
                group.as_deref().into_iter().chain(until.as_ref().map(|(_, plea)| plea.key.as_str())).for_each(visit);
            }
            keyless_events!() | Self::Ended { .. } => {}
        }
    }

    /// Answers whether all of it must go.
    fn scrub(&mut self, hidden: &Hidden, here: Position, is_erased: impl Fn(Position) -> bool) -> bool {
        let (stays, has_users_error) = (|key: &Key| !hidden.hides(key, here), self.has_users_error());
        match self {
            Self::Paused { keys, .. }
            | Self::Resumed { keys }
            | Self::PauseEnds { keys, .. }
            | Self::StateCleared(keys) => return hidden.covers(keys, here),
            Self::Recorded { operation, .. } | Self::Queued { operation: Some(operation), .. } => {
                return hidden.covers(&operation.keys(), here);
            }
            Self::Skipped { key, .. } => return !stays(key),
            Self::Waits { group, until } => {
                return group.as_ref().is_some_and(|group| hidden.hidden_by(group, here).is_some())
                    || until.as_ref().is_some_and(|(_, plea)| !stays(&plea.key));
            }
            Self::Ended { leases, .. } if has_users_error => {
                leases.retain(|ending| !is_erased(ending.position));
                return leases.is_empty();
            }
            // Traces pair it with the filter before it, so it stays, as a seek that touches nothing.
            Self::Located { keys, .. } if hidden.covers(keys, here) => {
                *self = Self::Located { from: Position::MAX, keys: KeySelector::All, skip_earlier: false, stamp: None };
            }
            Self::Unblocked { lanes, .. } => lanes.retain(|(key, _)| stays(key)),
            Self::Refilled { items, .. } | Self::CaughtUp { items, .. } => items.retain(|(key, _)| stays(key)),
            Self::Unmatched { messages } => messages.retain(|(key, _)| stays(key)),
            Self::Perishable(messages) => messages.retain(|(key, ..)| stays(key)),
            keyless_events!() | Self::Ended { .. } | Self::Located { .. } => {}
        }
        false
    }
}

impl FollowUp {
    fn blank(&mut self) {
        let key = "-".parse().expect("it is a valid key");
        *self = Self { key, content: Content::default(), idempotency: None, due: None, timing: None };
    }
}
