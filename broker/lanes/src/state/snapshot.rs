//! A stream's state between two turns, as bytes.
//!
//! Format 1 is the state without flow control. Formats 2 and 3 each add a part behind it, and are written only when
//! that part holds something.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use foldhash::HashMap;
use keylane_model::{Duration, Filter, Key, KeySelector, Position, Seq};
use serde::{Deserialize, Serialize};

use super::{
    Checkpoints, KeyStates, Stream, Subscription, erasures::Erasures, itemized::Itemized, outbox::Exchange,
    stale::Staleness, stepped::Stepped, waits::Waits,
};
use crate::{
    journal::{Fence, Format, Json, Trailing, Unreadable, decode, encode_in, format_of},
    queue::{Batches, Bucket, Buckets, Lag, Terms},
};

/// The buckets are written from a map and read as a list of pairs, which are the same bytes.
#[derive(Default, Serialize, Deserialize)]
struct Flow<ByKey = Vec<(Key, Bucket)>> {
    filtered: u64,
    seek_filter: Option<Json<Filter>>,
    batches: Batches,
    total: Bucket,
    by_key: ByKey,
    /// With `fairness`: how many lanes have a turn.
    leasable: usize,
}

/// Written from references, and read whole.
#[derive(Default, Serialize, Deserialize)]
struct Later<States = KeyStates, Numbers = Stepped, Ends = Terms<KeySelector>, Asked = Waits> {
    interrupted: Vec<Fence>,
    lag: Option<Lag>,
    states: States,
    stepped: Numbers,
    pause_ends: Ends,
    waits: Asked,
}

type LaterOf<'a> = Later<&'a KeyStates, &'a Stepped, &'a Terms<KeySelector>, &'a Waits>;

/// The end of format 3: for each subscription, what is stale and the erasures that its rows of state await, and then
/// the stream's erasures and what they took from the log, and then the tail.
type Care = (Vec<(Staleness, BTreeSet<Position>)>, Erasures, BTreeMap<Seq, u64>, Trailing<Tail>);

/// Each subscription's itemized leases, and the entry after which the stream has bundles.
type Tail = (Vec<Itemized>, Trailing<Seq>);

impl Stream {
    pub fn snapshot(&self) -> Bytes {
        let flows: Vec<_> = self.subscriptions().map(Subscription::flow).collect();
        let later: Vec<_> = self.subscriptions().map(Subscription::later).collect();
        let itemized: Vec<Itemized<_>> = self.subscriptions().map(|it| (it.leases.holds(), &it.returns)).collect();
        let has_tail = self.bundles_after.is_some()
            || itemized.iter().any(|(holds, returns)| !(holds.is_empty() && returns.is_empty()));
        let has_care = has_tail
            || self.erasures.footprint() > 0
            || self.subscriptions().any(|it| it.config().judges_staleness() || !it.staleness.is_unused());
        if has_care || !(self.exchange.is_unused() && self.checkpoints.is_empty() && later.iter().all(Later::is_empty))
        {
            let each: Vec<_> = self.subscriptions().map(|it| (&it.staleness, &it.states.erased)).collect();
            let own = (&self.exchange, &self.checkpoints);
            let tail = (itemized, Trailing(self.bundles_after));
            let care = (each, &self.erasures, &self.log.erased, Trailing(has_tail.then_some(tail)));
            return encode_in(
                Format::Steps,
                self.footprint(),
                &(self, flows, later, own, Trailing(has_care.then_some(care))),
            );
        }
        if !self.subscriptions().any(|found| found.config().controls_flow()) && flows.iter().all(Flow::is_empty) {
            return encode_in(Format::First, self.footprint(), self);
        }
        encode_in(Format::Flow, self.footprint(), &(self, flows))
    }

    pub fn restore(bytes: &[u8]) -> Result<Self, Unreadable> {
        type Parts = (Stream, Vec<Flow>, Vec<Later>, (Exchange, Checkpoints), Trailing<Care>);
        let early = |stream, flows| (stream, flows, Vec::new(), Default::default(), Trailing(None));
        let (mut stream, flows, later, own, Trailing(care)): Parts = match format_of(bytes) {
            Some(Format::Steps) => decode(bytes)?,
            Some(Format::Flow) => decode(bytes).map(|(stream, flows)| early(stream, flows))?,
            _ => early(decode(bytes)?, Vec::new()),
        };
        let (each, tail);
        ((stream.exchange, stream.checkpoints), (each, stream.erasures, stream.log.erased, Trailing(tail))) =
            (own, care.unwrap_or_default());
        let (itemized, Trailing(bundles_after)) = tail.unwrap_or_default();
        stream.bundles_after = bundles_after;
        let mut itemized = itemized.into_iter();
        let (mut flows, mut later, mut each) = (flows.into_iter(), later.into_iter(), each.into_iter());
        for subscription in stream.subscriptions.values_mut() {
            let Later { interrupted, lag, states, stepped, pause_ends, waits } = later.next().unwrap_or_default();
            (subscription.lag, subscription.states, subscription.stepped) = (lag, states, stepped);
            for fence in interrupted {
                subscription.leases.get_mut(fence).map_err(|_| Unreadable::Damaged)?.interrupted = true;
            }
            let Flow { filtered, seek_filter, batches, total, by_key, leasable } = flows.next().unwrap_or_default();
            (subscription.filtered, subscription.seek_filter) = (filtered, seek_filter.map(|filter| filter.0));
            subscription.leases.restore(batches);
            subscription.restore_itemized(itemized.next().unwrap_or_default()).ok_or(Unreadable::Damaged)?;
            let limit = subscription.settings().rate_limit.unwrap_or_default();
            // A bucket divides by both.
            if limit.per_key.iter().chain(&limit.total).any(|rate| rate.messages == 0 || rate.per == Duration::ZERO) {
                return Err(Unreadable::Damaged);
            }
            subscription.replace_buckets(Buckets::new(limit, stream.now, total, by_key));
            if let Some(fairness) = subscription.settings().fairness.clone() {
                subscription.lanes.restore_groups(fairness, leasable);
            }
            subscription.pause_ends = pause_ends;
            subscription.restore_waits(waits);
            (subscription.staleness, subscription.states.erased) = each.next().unwrap_or_default();
            subscription.follow_delivery(Position::default());
        }
        stream.share_hidden();
        Ok(stream)
    }
}

impl Flow<&HashMap<Key, Bucket>> {
    fn is_empty(&self) -> bool {
        let Self { filtered, seek_filter, batches, total, by_key, leasable } = self;
        (*filtered, *total, by_key.len(), *leasable) == Default::default()
            && seek_filter.is_none()
            && *batches == Batches::default()
    }
}

impl LaterOf<'_> {
    fn is_empty(&self) -> bool {
        self.interrupted.is_empty()
            && self.lag.is_none()
            && self.states.is_unused()
            && self.stepped.is_empty()
            && self.pause_ends.len() + self.waits.0.len() == 0
    }
}

impl Subscription {
    fn later(&self) -> LaterOf<'_> {
        let (interrupted, lag) = (self.leases.interrupted(), self.lag.clone());
        Later {
            interrupted,
            lag,
            states: &self.states,
            stepped: &self.stepped,
            pause_ends: &self.pause_ends,
            waits: &self.waits,
        }
    }

    fn flow(&self) -> Flow<&HashMap<Key, Bucket>> {
        Flow {
            filtered: self.filtered,
            seek_filter: self.seek_filter.clone().map(Json),
            batches: self.leases.batches(),
            total: self.buckets.total(),
            by_key: self.buckets.by_key(),
            leasable: self.settings().fairness.as_ref().map_or(0, |_| self.lanes.turns().leasable().count()),
        }
    }
}
