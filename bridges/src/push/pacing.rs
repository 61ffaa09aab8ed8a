//! How many calls go at once, and who waits after a refusal.
//!
//! The broker keeps the waits, so that every copy heeds them and the diagnosis shows them. What is kept here makes
//! each wait longer than the last, and turns back the messages that were leased before the broker heard of it.

use std::{
    collections::{HashMap, HashSet},
    pin::pin,
    time::{Duration, Instant},
};

use http::StatusCode;
use keylane_client::model::{Fairness, Key, MessageId, limits, wire::NackScope};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::reply::Refusal;

const FIRST_LIMIT: f64 = 4.0;
const LONGEST_PROBE: Duration = Duration::from_secs(10);
const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// After this long the broker knows of a wait, so a message that it delivers all the same was unblocked by someone.
const ECHO: Duration = Duration::from_secs(2);
/// So many keys or groups that are refused alike, with no success between them, mean the endpoint as a whole.
const SEVERAL: usize = 3;
/// Messages are leased only about this long ahead of their calls, and at most so many for each slot. Half of it is
/// spent gathering acks, and the rest covers the time that new leases take.
const LEAD: Duration = Duration::from_millis(40);
pub(super) const MOST_AHEAD: usize = 15;
/// A leased message that gets no slot in this time goes back, since a lease that runs out would cost it an attempt.
const PATIENCE: Duration = Duration::from_millis(200);
/// The payloads that are leased at once, if they are like the last ones.
const MOST_BYTES: f64 = (8 * limits::MIB) as f64;
/// What the latest call counts for in an average.
const WEIGHT: f64 = 0.1;
const MOST_REMEMBERED: usize = 10_000;

pub(super) struct Wait {
    pub scope: NackScope,
    pub delay: Duration,
    pub why: String,
}

/// What a key, a group or the endpoint has met since its last success.
struct Strike {
    at: Instant,
    until: Instant,
    /// The next wait, unless the endpoint names one.
    backoff: Duration,
    why: String,
    /// Its last call timed out, so it gets one at a time, and cannot take the slots of the others.
    is_slow: bool,
    is_probing: bool,
}

impl Strike {
    fn new(now: Instant) -> Self {
        Self { at: now, until: now, backoff: FIRST_WAIT, why: String::new(), is_slow: false, is_probing: false }
    }

    /// Calls that were under way together count once.
    fn add(&mut self, scope: NackScope, now: Instant, retry_after: Option<Duration>, why: String) -> Wait {
        let own = if self.until > now { self.until - now } else { self.backoff };
        if self.until <= now {
            self.backoff = LONGEST_WAIT.min(2 * self.backoff);
        }
        let delay = retry_after.filter(|it| *it >= FIRST_WAIT).unwrap_or(own).min(limits::SCOPE_WAIT_MAX.to_std());
        (self.at, self.until, self.why) = (now, now + delay, why.clone());
        Wait { scope, delay, why }
    }

    fn wait(&self, scope: NackScope, now: Instant) -> Option<Wait> {
        let delay = if self.is_probing { FIRST_WAIT } else { self.until.saturating_duration_since(now) };
        (self.is_probing || (now < self.until && now < self.at + ECHO)).then(|| Wait {
            scope,
            delay,
            why: self.why.clone(),
        })
    }
}

struct State {
    fairness: Option<Fairness>,
    most: f64,
    limit: f64,
    /// Below this the limit doubles with each round of calls, and above it grows by one.
    threshold: f64,
    /// Calls from before then say nothing of the present limit.
    lowered_at: Instant,
    in_flight: usize,
    /// Averages of the latest calls.
    seconds: f64,
    bytes: f64,
    /// The messages whose connection has ended with no answer.
    dropped: HashSet<MessageId>,
    of_all: Option<Strike>,
    by_group: HashMap<String, Strike>,
    /// How many keys or groups have met this for the first time since the last answer of another kind.
    streak: (StatusCode, usize),
}

pub(super) struct Pacing {
    state: Mutex<State>,
    changed: Notify,
}

/// A slot, which is given back when this is dropped.
pub(super) struct Call<'a> {
    pacing: &'a Pacing,
    group: String,
    began: Instant,
}

impl Pacing {
    pub fn new(most: usize, fairness: Option<Fairness>) -> Self {
        let most = most as f64;
        let state = State {
            fairness,
            most,
            limit: FIRST_LIMIT.min(most),
            threshold: most,
            lowered_at: Instant::now(),
            in_flight: 0,
            seconds: 1.0,
            bytes: 0.0,
            dropped: HashSet::new(),
            of_all: None,
            by_group: HashMap::new(),
            streak: (StatusCode::OK, 0),
        };
        Self { state: Mutex::new(state), changed: Notify::new() }
    }

    pub fn set_fairness(&self, fairness: Option<Fairness>) {
        self.state.lock().fairness = fairness;
    }

    pub fn limit(&self) -> usize {
        self.state.lock().limit as usize
    }

    /// Whether the whole subscription waits, or has just stopped waiting and is about to probe.
    pub fn is_stopped(&self) -> bool {
        self.state.lock().of_all.as_ref().is_some_and(|strike| strike.until + LONGEST_PROBE > Instant::now())
    }

    /// How many messages to have leased.
    pub fn leases(&self) -> usize {
        let State { limit, seconds, bytes, .. } = *self.state.lock();
        let ahead = (LEAD.as_secs_f64() / seconds).min(MOST_AHEAD as f64);
        (limit * (1.0 + ahead)).min(MOST_BYTES / bytes) as usize
    }

    /// A key's next message waits for its ack, so acks are gathered only while that would wait for a slot anyway.
    pub fn linger(&self, leased: usize) -> Duration {
        if leased > self.limit().max(self.leases() / 2) { LEAD / 2 } else { Duration::ZERO }
    }

    /// Says whether this is the first time. A pod that goes away does it once, and a message that kills it every time.
    pub fn note_drop(&self, message: MessageId) -> bool {
        let dropped = &mut self.state.lock().dropped;
        if dropped.len() >= MOST_REMEMBERED {
            dropped.clear();
        }
        dropped.insert(message)
    }

    /// Waits a moment for a slot. Otherwise the message goes back to the broker, for a while if that is the error.
    pub async fn admit(&self, key: &Key, bytes: usize) -> Result<Call<'_>, Option<Wait>> {
        {
            let average = &mut self.state.lock().bytes;
            *average = (*average + WEIGHT * (bytes as f64 - *average)).max(bytes as f64 / 4.0);
        }
        let Ok(admitted) = tokio::time::timeout(PATIENCE, self.slot(key)).await else {
            // Calls that hang have not yet counted in the average.
            let seconds = &mut self.state.lock().seconds;
            *seconds = seconds.max(PATIENCE.as_secs_f64());
            return Err(None);
        };
        admitted.map_err(Some)
    }

    async fn slot(&self, key: &Key) -> Result<Call<'_>, Wait> {
        loop {
            let mut changed = pin!(self.changed.notified());
            changed.as_mut().enable();
            let admitted = self.state.lock().admit(key);
            match admitted {
                Ok(None) => changed.await,
                Ok(Some(group)) => return Ok(Call { pacing: self, group, began: Instant::now() }),
                Err(wait) => {
                    // It may have been woken for a slot, which it leaves to the next.
                    self.changed.notify_one();
                    return Err(wait);
                }
            }
        }
    }
}

impl State {
    /// Answers the key's group if it has got a slot.
    fn admit(&mut self, key: &Key) -> Result<Option<String>, Wait> {
        let (group, now) = (self.fairness.as_ref().map_or(key.as_str(), |it| it.group(key)), Instant::now());
        let (scope, strike) = (self.scope(), self.by_group.get_mut(group));
        let of_all = self.of_all.as_ref().and_then(|it| it.wait(NackScope::Subscription, now));
        if let Some(wait) = of_all.or_else(|| strike.as_ref()?.wait(scope, now)) {
            return Err(wait);
        } else if self.in_flight >= self.limit as usize {
            return Ok(None);
        }
        strike.into_iter().for_each(|strike| strike.is_probing = strike.is_slow);
        self.in_flight += 1;
        Ok(Some(group.into()))
    }

    fn scope(&self) -> NackScope {
        if self.fairness.is_some() { NackScope::Group } else { NackScope::Key }
    }

    /// Notes trouble for a group, and says whether it now looks like the whole endpoint's. Only a group's first
    /// trouble counts towards that, so a few that always fail cannot hold back the rest.
    fn strike(&mut self, call: &Call, status: StatusCode) -> (&mut Strike, bool) {
        let (now, is_new) = (Instant::now(), !self.by_group.contains_key(&call.group));
        if is_new {
            self.streak = (status, if self.streak.0 == status { self.streak.1 + 1 } else { 1 });
            if self.by_group.len() >= MOST_REMEMBERED {
                self.by_group.clear();
            }
        }
        let is_widespread = is_new && self.streak.1 >= SEVERAL;
        if (is_widespread || (is_new && self.fairness.is_none())) && call.began >= self.lowered_at {
            self.limit = (self.limit / 2.0).max(1.0);
            (self.threshold, self.lowered_at) = (self.limit, now);
        }
        (self.by_group.entry(call.group.clone()).or_insert_with(|| Strike::new(now)), is_widespread)
    }

    /// One call then probes, and the limit soon returns to what it was.
    fn stop_all(&mut self, retry_after: Option<Duration>, why: String) -> Wait {
        let now = Instant::now();
        (self.limit, self.lowered_at) = (1.0, now);
        self.of_all.get_or_insert_with(|| Strike::new(now)).add(NackScope::Subscription, now, retry_after, why)
    }

    /// A call that began before a refusal says nothing of whether that still holds.
    fn forgive(&mut self, call: &Call) {
        self.streak.1 = 0;
        self.of_all.take_if(|strike| strike.at <= call.began);
        if self.by_group.get(&call.group).is_some_and(|strike| strike.at <= call.began) {
            self.by_group.remove(&call.group);
        }
    }
}

impl Call<'_> {
    pub fn succeeded(self) {
        let mut state = self.pacing.state.lock();
        state.forgive(&self);
        let before = state.limit as usize;
        state.limit = state.most.min(state.limit + if state.limit < state.threshold { 1.0 } else { 1.0 / state.limit });
        if state.limit as usize > before {
            self.pacing.changed.notify_one();
        }
    }

    /// With an error that is the message's own.
    pub fn answered(self) {
        self.pacing.state.lock().forgive(&self);
    }

    pub fn timed_out(self) {
        let mut state = self.pacing.state.lock();
        let (strike, _) = state.strike(&self, StatusCode::REQUEST_TIMEOUT);
        (strike.at, strike.is_slow, strike.why) = (Instant::now(), true, "its last call timed out".into());
    }

    pub fn refused(self, Refusal { status, retry_after, why }: Refusal) -> Wait {
        let mut state = self.pacing.state.lock();
        let (scope, (strike, is_widespread)) =
            (state.scope(), state.strike(&self, status.unwrap_or(StatusCode::BAD_GATEWAY)));
        let own = strike.add(scope, Instant::now(), retry_after, why.clone());
        self.pacing.changed.notify_waiters();
        if is_widespread && scope == NackScope::Key { state.stop_all(retry_after, why) } else { own }
    }

    pub fn unreachable(self) -> Wait {
        let mut state = self.pacing.state.lock();
        self.pacing.changed.notify_waiters();
        state.stop_all(None, "there is no connection to the endpoint".into())
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let mut state = self.pacing.state.lock();
        state.in_flight -= 1;
        state.seconds += WEIGHT * (self.began.elapsed().as_secs_f64() - state.seconds);
        state.by_group.get_mut(&self.group).into_iter().for_each(|strike| strike.is_probing = false);
        self.pacing.changed.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn by_tenant() -> Option<Fairness> {
        Some(Fairness { separator: "/".into(), max_in_flight: None })
    }

    fn admit<'a>(pacing: &'a Pacing, key: &str) -> Result<Call<'a>, NackScope> {
        pacing.slot(&key.parse().unwrap()).now_or_never().expect("a free slot").map_err(|wait| wait.scope)
    }

    fn refuse(pacing: &Pacing, key: &str) -> NackScope {
        let refusal = Refusal { status: Some(StatusCode::TOO_MANY_REQUESTS), retry_after: None, why: String::new() };
        admit(pacing, key).unwrap().refused(refusal).scope
    }

    #[test]
    fn a_refusal_holds_back_one_key_until_several_fail_alike() {
        let pacing = Pacing::new(64, None);
        assert_eq!(["a", "b"].map(|key| refuse(&pacing, key)), [NackScope::Key; 2]);
        admit(&pacing, "c").unwrap().succeeded();
        assert_eq!(["d", "e", "f"].map(|key| refuse(&pacing, key))[1..], [NackScope::Key, NackScope::Subscription]);
        assert_eq!(pacing.limit(), 1);
    }

    #[test]
    fn with_fairness_refusals_hold_back_only_their_groups() {
        let pacing = Pacing::new(64, by_tenant());
        assert_eq!(["a/1", "b/1"].map(|key| refuse(&pacing, key)), [NackScope::Group; 2]);
        assert_eq!(pacing.limit(), 4);
        assert_eq!(["c/1", "d/1"].map(|key| refuse(&pacing, key)), [NackScope::Group; 2]);
        assert!(admit(&pacing, "e/1").is_ok());
    }

    #[test]
    fn a_group_that_times_out_gets_one_call_at_a_time_until_it_answers() {
        let pacing = Pacing::new(64, by_tenant());
        admit(&pacing, "slow/1").unwrap().timed_out();
        let probe = admit(&pacing, "slow/2").unwrap();
        assert_eq!(admit(&pacing, "slow/3").err(), Some(NackScope::Group));
        probe.succeeded();
        assert!([admit(&pacing, "slow/3"), admit(&pacing, "slow/4")].iter().all(Result::is_ok));
    }

    #[test]
    fn the_limit_grows_to_its_bound_halves_under_overload_and_returns_after_an_outage() {
        let pacing = Pacing::new(16, None);
        let succeed = |calls| (0..calls).for_each(|_| admit(&pacing, "a").unwrap().succeeded());
        succeed(20);
        assert_eq!(pacing.limit(), 16);
        refuse(&pacing, "b");
        succeed(4);
        assert_eq!(pacing.limit(), 8);
        admit(&pacing, "a").unwrap().unreachable();
        pacing.state.lock().of_all = None;
        assert_eq!(pacing.limit(), 1);
        succeed(7);
        assert_eq!(pacing.limit(), 8);
    }

    #[test]
    fn messages_are_leased_ahead_only_for_quick_calls_and_fewer_if_they_are_large() {
        let pacing = Pacing::new(4, None);
        let leases = |seconds, bytes| {
            let mut state = pacing.state.lock();
            (state.seconds, state.bytes) = (seconds, bytes);
            drop(state);
            pacing.leases()
        };
        assert_eq!([leases(2.0, 0.0), leases(0.0001, 256.0), leases(0.0001, 4e6)], [4, 64, 2]);
    }

    #[test]
    fn acks_are_gathered_only_while_enough_messages_wait_for_a_slot() {
        let pacing = Pacing::new(4, None);
        let lingers = |leased| !pacing.linger(leased).is_zero();
        assert_eq!([3, 4, 5].map(lingers), [false, false, true]);
        pacing.state.lock().seconds = 0.0001;
        assert_eq!([5, 32, 33].map(lingers), [false, false, true]);
    }

    #[test]
    fn waits_double_up_to_a_bound_and_calls_that_were_under_way_together_count_once() {
        let (mut now, mut waits) = (Instant::now(), Vec::new());
        let mut strike = Strike::new(now);
        for _ in 0..7 {
            let [first, second] = [(); 2].map(|()| strike.add(NackScope::Key, now, None, String::new()).delay);
            assert_eq!(first, second);
            waits.push(first.as_secs());
            now += first;
        }
        assert_eq!(waits, [1, 2, 4, 8, 16, 30, 30]);
    }
}
