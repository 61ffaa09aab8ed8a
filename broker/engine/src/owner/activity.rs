//! The last hour's traffic, by the minute. Only this owner knows it, and a new one starts over.

use std::collections::{BTreeMap, VecDeque};

use keylane_lanes::{Entry, Stream, journal::Fact};
use keylane_model::{
    Duration, SubscriptionId, Time,
    wire::{Minute, Outcome},
};

const MINUTE_MILLIS: u64 = 60_000;
const KEPT: Duration = Duration::from_secs(3600);

pub(crate) struct Activity {
    pub since: Time,
    published: Minutes,
    settled: BTreeMap<SubscriptionId, Minutes>,
    /// Those of `published` that a filter left out.
    filtered: BTreeMap<SubscriptionId, Minutes>,
}

/// Only those in which something happened.
#[derive(Default)]
struct Minutes(VecDeque<Minute>);

impl Minutes {
    fn current(&mut self, now: Time) -> &mut Minute {
        let at = Time::from_millis(now.as_millis() / MINUTE_MILLIS * MINUTE_MILLIS);
        if self.0.back().is_none_or(|last| last.at < at) {
            self.0.retain(|minute| minute.at + KEPT > now);
            self.0.push_back(Minute { at, ..Minute::default() });
        }
        self.0.back_mut().expect("one was just added")
    }
}

impl Activity {
    pub(super) fn new(since: Time) -> Self {
        Self { since, published: Minutes::default(), settled: BTreeMap::new(), filtered: BTreeMap::new() }
    }

    pub(super) fn record(&mut self, stream: &Stream, entry: &Entry) {
        let now = stream.now();
        if let count @ 1.. = stream.log().next_offset() - entry.first_offset {
            self.published.current(now).published += count;
        }
        for fact in &entry.facts {
            match fact {
                Fact::In(id, event) if let Some(ended) = event.endings() => {
                    let minute = self.settled.entry(*id).or_default().current(now);
                    match ended.outcome {
                        Outcome::Acked => minute.acked += ended.count(),
                        Outcome::Nacked | Outcome::LeaseExpired => minute.failed += ended.count(),
                        Outcome::Released => {}
                    }
                }
                Fact::Filtered(left_out) => {
                    left_out
                        .counts()
                        .for_each(|(id, count)| self.filtered.entry(id).or_default().current(now).published += count);
                }
                Fact::Unsubscribed(id) => drop((self.settled.remove(id), self.filtered.remove(id))),
                _ => {}
            }
        }
    }

    pub fn of(&self, id: SubscriptionId, now: Time) -> Vec<Minute> {
        let mut minutes: BTreeMap<_, _> = self.published.0.iter().map(|minute| (minute.at, *minute)).collect();
        for filtered in self.filtered.get(&id).into_iter().flat_map(|minutes| &minutes.0) {
            minutes.entry(filtered.at).and_modify(|minute| minute.published -= filtered.published);
        }
        for settled in self.settled.get(&id).into_iter().flat_map(|minutes| &minutes.0) {
            let published = minutes.get(&settled.at).map_or(0, |minute| minute.published);
            minutes.insert(settled.at, Minute { published, ..*settled });
        }
        minutes.into_values().filter(|minute| minute.at + KEPT > now).collect()
    }
}
