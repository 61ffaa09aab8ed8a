//! Filters: deciding which subscriptions leave a message out, as it joins the log and when a seek replays it.

use std::cell::LazyCell;

use keylane_model::{Filter, Key, Position, SubscriptionId, wire::Headers};

use crate::{
    Stream, Subscription,
    journal::{Event, Fact, LeftOut},
    stream::{Applied, Broken},
};

/// `headers` are as the journal holds them: a JSON object, or nothing.
pub fn passes(filter: &Filter, key: &Key, headers: &[u8]) -> bool {
    passes_by_key(filter, key).unwrap_or_else(|| filter.matches(key, &parse(headers)))
}

/// `None` if it depends on the headers.
pub fn passes_by_key(filter: &Filter, key: &Key) -> Option<bool> {
    Some(filter.matches_key(key)).filter(|matches| !matches || filter.headers.is_empty())
}

fn parse(headers: &[u8]) -> Headers {
    if headers.is_empty() { Headers::new() } else { serde_json::from_slice(headers).unwrap_or_default() }
}

impl Stream {
    /// Decides for the messages that join the log next, given as their keys and headers.
    pub(crate) fn filter<'a>(&mut self, messages: impl Iterator<Item = (&'a Key, &'a [u8])>) {
        let filters = self.subscriptions().filter_map(|found| Some((found.id, found.filter()?)));
        let filters: Vec<_> = filters.collect();
        if filters.is_empty() {
            return;
        }
        let messages: Vec<_> = messages.map(|(key, headers)| (key, LazyCell::new(|| parse(headers)))).collect();
        let mut left_out = LeftOut::from(self.log.next_offset());
        for (id, filter) in filters {
            let is_left_out = messages
                .iter()
                .map(|(key, headers)| !passes_by_key(filter, key).unwrap_or_else(|| filter.matches(key, headers)));
            left_out.add(id, is_left_out);
        }
        if !left_out.is_empty() {
            self.emit(Fact::Filtered(Box::new(left_out)));
        }
    }

    /// Takes the messages that the running seek's filter leaves out, and removes those that wait from their lanes.
    pub(crate) fn unmatch(&mut self, id: SubscriptionId, mut messages: Vec<(Key, Position)>) {
        let lanes = &self.subscriptions[&id].lanes;
        messages.retain(|(key, position)| lanes.find(key).is_some_and(|id| lanes.get(id).awaits_refill(*position)));
        if !messages.is_empty() {
            messages.sort_unstable();
            self.emit_in(id, Event::Unmatched { messages });
        }
    }
}

impl Subscription {
    /// `None` if it takes every message.
    pub fn filter(&self) -> Option<&Filter> {
        self.settings().filter.as_ref().filter(|filter| **filter != Filter::default())
    }

    /// The filter as it was when the running seek began, so that all of its steps agree.
    pub fn seek_filter(&self) -> Option<&Filter> {
        self.seek_filter.as_ref()
    }

    pub(crate) fn on_unmatched(&mut self, messages: &[(Key, Position)]) -> Applied {
        for lane in messages.chunk_by(|a, b| a.0 == b.0) {
            let positions: Vec<_> = lane.iter().map(|(_, position)| *position).collect();
            if self.lanes.edit(self.lane_of(&lane[0].0)?, |lane| lane.remove_all(&positions)) != positions.len() {
                return Err(Broken("an unmatched message is not in its lane"));
            }
        }
        self.running_job()?.skipped += messages.len() as u64;
        Ok(())
    }
}
