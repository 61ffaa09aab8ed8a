//! Which brokers are alive, and so which one owns each stream. It costs one heartbeat a broker.
//!
//! This decides only who tries. If two brokers disagree, the journal's fence keeps them apart.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU8, Ordering::Relaxed},
};

use keylane_model::{Code, Duration, Problem, StreamId, Time};
use keylane_store::{
    Environment,
    catalog::{BrokerRecord, Catalog, LEVEL},
};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use super::suspicion::{PROMPT, Suspicion};
use crate::base::Signal;

const HEARTBEAT: Duration = Duration::from_millis(700);
const SHORTEST_HEARTBEAT: Duration = Duration::from_millis(50);
/// Others count a broker as alive for this long after a heartbeat. It stops serving a little sooner.
const LIFETIME: Duration = Duration::from_secs(3);
const OWN_LIFETIME: Duration = Duration::from_millis(2800);
/// A broker that joins others owns nothing for this long. It exceeds a heartbeat, so that they all hear of it first.
const GATHERING: Duration = Duration::from_secs(1);
/// Heartbeats may have a thread of their own. If the rest of the process has not run for this long, they say so.
const LONGEST_STANDSTILL: Duration = Duration::from_secs(15);
const PULSE: Duration = Duration::from_secs(5);
/// Leases depend on the clock, so a broker whose clock is further from the store's owns nothing.
const GREATEST_SKEW: Duration = Duration::from_secs(2);

/// How long a call is held for its stream to come back. It covers the death of an owner.
pub(crate) const HOLD: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Presence {
    Serving,
    /// It hands its streams over, if there is anyone to take them.
    Leaving,
    Gone,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Placement {
    Here,
    At(Arc<str>),
}

/// Why this broker cannot say who owns a stream, and for how long that has been so.
pub(crate) struct CutOff {
    pub cause: String,
    pub since: Instant,
}

impl CutOff {
    pub fn is_lasting(&self) -> bool {
        self.since.elapsed() >= HOLD.to_std()
    }

    pub fn problem(&self) -> Problem {
        Code::Unavailable.because(format!("The broker cannot serve just now: {}. Try again shortly.", self.cause))
    }
}

/// The store's clock, as it was at some moment between two of this process.
#[derive(Clone, Copy)]
struct Reading {
    time: Time,
    asked_at: Instant,
    answered_at: Instant,
}

impl Reading {
    /// How far `now` is, at the least, from what the store's clock shows by now.
    fn skew(self, now: Time) -> Duration {
        let since = |at: Instant| self.time + Duration::from_std(at.elapsed());
        now.since(since(self.asked_at)).max(since(self.answered_at).since(now))
    }
}

#[derive(Default)]
struct View {
    /// From the last heartbeat that succeeded.
    reading: Option<Reading>,
    live: Vec<Arc<str>>,
    /// Every process that has a record, alive or not. One that came and went between two looks still shows here.
    instances: Vec<String>,
    /// Others were probably cut off too, so they get time to renew.
    lenient_until: Option<Instant>,
    /// What its last heartbeat said. If its record says less, a peer has found it dead.
    expires_at: Time,
    /// Until then such a peer, or one whose view is older, may still take its streams over.
    contested_until: Option<Instant>,
    /// From when this broker owns streams, by the store's clock. Its first heartbeat decides.
    owns_from: Option<Time>,
    /// The next time at which a broker begins to own streams.
    next_entrance: Option<Time>,
    downtime: Duration,
    trouble: Option<String>,
}

pub(crate) struct Membership {
    catalog: Catalog,
    environment: Arc<dyn Environment>,
    address: Arc<str>,
    instance: String,
    started_at: Instant,
    presence: AtomicU8,
    pulsed_at: Mutex<Instant>,
    suspicion: Mutex<Suspicion>,
    view: Signal<View>,
    changes: Signal<u64>,
    hurry: Notify,
}

impl View {
    fn renewed_at(&self) -> Option<Instant> {
        self.reading.map(|reading| reading.asked_at)
    }

    fn is_gathering(&self) -> bool {
        self.reading.zip(self.owns_from).is_some_and(|(reading, from)| reading.time < from)
    }

    fn is_current(&self) -> bool {
        self.renewed_at().is_some_and(|at| at.elapsed() < OWN_LIFETIME.to_std())
    }
}

impl Membership {
    pub fn new(catalog: Catalog, environment: Arc<dyn Environment>, address: String) -> Self {
        Self {
            instance: format!("{:016x}", environment.random()),
            catalog,
            environment,
            address: address.into(),
            started_at: Instant::now(),
            presence: AtomicU8::new(Presence::Serving as u8),
            pulsed_at: Mutex::new(Instant::now()),
            suspicion: Mutex::default(),
            view: Signal::default(),
            changes: Signal::default(),
            hurry: Notify::new(),
        }
    }

    pub fn instance(&self) -> &str {
        &self.instance
    }

    /// Rendezvous hashing: a broker that comes or goes moves only the streams that are its own.
    pub fn place(&self, stream: StreamId) -> Result<Placement, CutOff> {
        let view = self.view.read();
        let score = |address: &&Arc<str>| xxhash_rust::xxh3::xxh3_64_with_seed(address.as_bytes(), stream.0);
        match view.live.iter().max_by_key(score).filter(|_| view.is_current()) {
            Some(address) if *address == self.address => Ok(Placement::Here),
            Some(address) => Ok(Placement::At(address.clone())),
            None => Err(self.cut_off(&view)),
        }
    }

    pub fn check(&self) -> Result<(), CutOff> {
        let view = self.view.read();
        if view.is_current() && !view.live.is_empty() { Ok(()) } else { Err(self.cut_off(&view)) }
    }

    /// Like [`Self::check`], and it has taken its share of the streams.
    pub fn check_ready(&self) -> Result<(), CutOff> {
        self.check()?;
        let view = self.view.read();
        if view.is_gathering() { Err(self.cut_off(&view)) } else { Ok(()) }
    }

    fn cut_off(&self, view: &View) -> CutOff {
        let awaited = if view.is_gathering() { "other brokers that may be starting" } else { "the database" };
        let cause = view.trouble.clone().unwrap_or_else(|| format!("this broker is waiting for {awaited}"));
        CutOff { cause, since: view.renewed_at().unwrap_or(self.started_at) }
    }

    pub fn owns(&self, stream: StreamId) -> bool {
        matches!(self.place(stream), Ok(Placement::Here))
    }

    pub fn is_current(&self) -> bool {
        self.view.read().is_current()
    }

    /// The time, if this broker may decide by it. A clock that jumped is caught here, before it can expire anything.
    pub fn trusted_time(&self) -> Option<Time> {
        self.trusted_time_in(&self.view.read())
    }

    pub async fn trusted(&self) -> Time {
        self.view.find(|view| self.trusted_time_in(view)).await
    }

    fn trusted_time_in(&self, view: &View) -> Option<Time> {
        let now = self.environment.now();
        view.reading.filter(|reading| view.is_current() && reading.skew(now) <= GREATEST_SKEW).map(|_| now)
    }

    /// For how long, in all, this broker has been cut off.
    pub fn downtime(&self) -> Duration {
        self.view.read().downtime
    }

    /// Counts the times that brokers came or went, this one's own outages included.
    pub fn changes(&self) -> &Signal<u64> {
        &self.changes
    }

    /// Looks at the other brokers again, now.
    pub async fn refresh(&self) {
        let asked_at = Instant::now();
        self.hurry.notify_one();
        let _ = timeout(HEARTBEAT.to_std(), self.view.until(|view| view.renewed_at().is_some_and(|at| at >= asked_at)))
            .await;
    }

    /// A call to this broker has failed.
    pub fn suspect(&self, address: &Arc<str>) {
        self.suspicion.lock().note_unreachable(address.clone());
    }

    pub async fn announce(&self, presence: Presence) {
        self.presence.store(presence as u8, Relaxed);
        self.refresh().await;
    }

    pub fn note_trouble(&self, trouble: Option<String>) {
        self.view.change(|view| {
            match (&view.trouble, &trouble) {
                (None, Some(cause)) => tracing::warn!(cause, "this broker cannot own streams"),
                (Some(_), None) => tracing::info!("this broker can own streams again"),
                _ => {}
            }
            view.trouble = trouble;
        });
    }

    pub async fn run(&self) -> ! {
        loop {
            if let Err(error) = self.beat().await {
                self.suspicion.lock().note_slow_store();
                self.note_trouble(Some(error.to_string()));
            }
            sleep(SHORTEST_HEARTBEAT.to_std()).await;
            let pause = {
                let view = self.view.read();
                view.next_entrance.zip(view.reading).map_or(HEARTBEAT, |(at, last)| at.since(last.time).min(HEARTBEAT))
            };
            let _ = timeout(pause.to_std().saturating_sub(SHORTEST_HEARTBEAT.to_std()), self.hurry.notified()).await;
        }
    }

    /// Runs beside the streams, to show that they can run.
    pub async fn pulse(&self) -> ! {
        loop {
            *self.pulsed_at.lock() = Instant::now();
            sleep(PULSE.to_std()).await;
        }
    }

    async fn beat(&self) -> keylane_store::Result<()> {
        let asked_at = Instant::now();
        let now = self.catalog.store().clock().await?;
        let reading = Reading { time: now, asked_at, answered_at: Instant::now() };
        let skew = reading.skew(self.environment.now());
        let (own, mut others): (Vec<_>, Vec<_>) =
            self.catalog.list::<BrokerRecord>("").await?.into_iter().partition(|found| *found.address == *self.address);
        let shared = own.iter().any(|found| found.instance != self.instance) && self.is_current();
        if shared {
            tracing::error!(address = &*self.address, "another broker has this address; set KEYLANE_ADVERTISE");
        }

        let (presence, can_serve) = (self.presence.load(Relaxed), |other: &BrokerRecord| other.serves_at(now));
        let is_leaving = presence == Presence::Leaving as u8 && others.iter().any(can_serve);
        // It would fail on streams that a newer broker can serve.
        let is_outdated = others.iter().any(|other| can_serve(other) && other.reads > LEVEL)
            && self.catalog.level().await.is_ok_and(|level| level > LEVEL);
        let stands_still = self.pulsed_at.lock().elapsed() > LONGEST_STANDSTILL.to_std();
        let present =
            skew <= GREATEST_SKEW && presence != Presence::Gone as u8 && !is_leaving && !is_outdated && !stands_still;
        let owns_from = self.view.read().owns_from.unwrap_or_else(|| entrance(now, own.first(), &others));
        let record = BrokerRecord {
            address: self.address.to_string(),
            instance: self.instance.clone(),
            expires_at: if present { now + LIFETIME } else { now },
            owns_from,
            reads: LEVEL,
        };
        self.write(&record).await?;
        self.expire_the_dead(reading, &mut others).await?;

        self.note_trouble((skew > GREATEST_SKEW).then(|| format!("this broker's clock is {skew} off the database's")));
        self.renew(reading, &record, &others);
        Ok(())
    }

    async fn write(&self, record: &BrokerRecord) -> keylane_store::Result<()> {
        let (written, was_expired) = (self.view.read().expires_at, AtomicBool::new(false));
        let replace = |found: Option<BrokerRecord>| {
            was_expired
                .fetch_or(found.is_some_and(|it| it.instance == self.instance && it.expires_at < written), Relaxed);
            Some(record.clone())
        };
        let outcome = self.catalog.overwrite(&self.address, replace).await;
        if was_expired.into_inner() {
            tracing::warn!("a peer took this broker for dead, and may have served its streams");
            self.view.change(|view| view.contested_until = Some(Instant::now() + LIFETIME.to_std()));
        }
        outcome.map(drop)
    }

    /// It is done in the store, so that all brokers agree on who owns their streams now.
    async fn expire_the_dead(&self, reading: Reading, others: &mut [BrokerRecord]) -> keylane_store::Result<()> {
        if reading.asked_at.elapsed() > PROMPT.to_std() {
            self.suspicion.lock().note_slow_store();
            return Ok(());
        }
        let dead = self.suspicion.lock().verdict(reading.time, LIFETIME, others);
        for other in dead {
            let expired = BrokerRecord { expires_at: reading.time, ..other.clone() };
            let unless_renewed = |found: Option<_>| found.map(|it| if it == *other { expired.clone() } else { it });
            *other = self.catalog.overwrite(&expired.address, unless_renewed).await?.unwrap_or(expired.clone());
            if *other == expired {
                tracing::warn!(address = other.address, "a broker cannot be reached and has missed a heartbeat");
            }
        }
        Ok(())
    }

    fn renew(&self, reading: Reading, own: &BrokerRecord, others: &[BrokerRecord]) {
        let mut changed = false;
        self.view.change(|view| {
            if let Some(last) = view.renewed_at().filter(|_| !view.is_current()) {
                view.downtime = Duration::from_std(view.downtime.to_std() + last.elapsed());
                view.lenient_until = Some(Instant::now() + LIFETIME.to_std());
                changed = true;
            }
            let lenient = view.lenient_until.is_some_and(|until| Instant::now() < until);
            let was_alive = |other: &BrokerRecord| view.live.iter().any(|address| **address == *other.address);
            let alive = others.iter().filter(|other| other.serves_at(reading.time) || (lenient && was_alive(other)));
            let entrances = others.iter().chain([own]).map(|broker| broker.owns_from).filter(|at| *at > reading.time);
            (view.owns_from, view.next_entrance) = (Some(own.owns_from), entrances.min());
            let present = own.serves_at(reading.time);
            let live: Vec<_> =
                alive.map(|other| other.address.as_str().into()).chain(present.then(|| self.address.clone())).collect();
            let instances: Vec<_> = others.iter().map(|other| other.instance.clone()).collect();
            changed |= live != view.live || instances != view.instances;
            if changed && !others.is_empty() {
                // One that has yet to see this change may still take a stream from its new owner.
                view.contested_until = Some(Instant::now() + LIFETIME.to_std());
            }
            // Each change has idle owners check their fence. The first that is past that time counts too.
            changed |= view.contested_until.is_some();
            view.contested_until.take_if(|until| *until <= Instant::now());
            view.expires_at = own.expires_at;
            (view.reading, view.live, view.instances) = (Some(reading), live, instances);
        });
        if changed {
            self.changes.change(|count| *count += 1);
        }
    }
}

/// When a broker that starts now begins to own streams. Each move of a stream costs a recovery, so brokers that start
/// together enter together. One that takes its predecessor's place moves none, and nor does the only one there is.
fn entrance(now: Time, predecessor: Option<&BrokerRecord>, others: &[BrokerRecord]) -> Time {
    if others.is_empty() || predecessor.is_some_and(|last| last.serves_at(now)) {
        return Time::default();
    }
    let gathering = others.iter().filter(|other| other.expires_at > now && other.owns_from > now);
    gathering.map(|other| other.owns_from).fold(now + GATHERING, Time::min)
}

#[cfg(test)]
mod tests {
    use keylane_store::{Memory, System};

    use super::*;

    #[tokio::test]
    async fn a_broker_that_a_peer_found_dead_counts_that_as_a_change() {
        let catalog = Catalog::new(Arc::new(Memory::new(Arc::new(System))), Arc::new(System));
        let membership = Membership::new(catalog.clone(), Arc::new(System), "b".into());
        membership.beat().await.unwrap();
        membership.beat().await.unwrap();
        assert!(membership.view.read().contested_until.is_none());

        let before = *membership.changes().read();
        let expire = |found: Option<BrokerRecord>| found.map(|it| BrokerRecord { expires_at: Time::default(), ..it });
        catalog.overwrite("b", expire).await.unwrap();
        membership.beat().await.unwrap();
        assert!(*membership.changes().read() > before);
    }

    #[tokio::test(start_paused = true)]
    async fn a_change_counts_again_until_every_other_broker_must_have_seen_it() {
        let catalog = Catalog::new(Arc::new(Memory::new(Arc::new(System))), Arc::new(System));
        let membership = Membership::new(catalog, Arc::new(System), "a".into());
        let record = |address: &str| BrokerRecord {
            address: address.into(),
            instance: address.into(),
            expires_at: Time::MAX,
            owns_from: Time::default(),
            reads: LEVEL,
        };
        let (changed_at, mut last_counted) = (Instant::now(), None);
        for _ in 0..10 {
            let (now, before) = (Instant::now(), *membership.changes().read());
            let reading = Reading { time: Time::default(), asked_at: now, answered_at: now };
            membership.renew(reading, &record("a"), &[record("b")]);
            last_counted = (*membership.changes().read() > before).then_some(now - changed_at).or(last_counted);
            sleep(HEARTBEAT.to_std()).await;
        }
        let just_past = LIFETIME.to_std()..LIFETIME.to_std() + HEARTBEAT.to_std();
        assert!(last_counted.is_some_and(|after| just_past.contains(&after)), "{last_counted:?}");
    }

    #[test]
    fn brokers_that_start_together_enter_together() {
        let at = Time::from_millis;
        let broker = |owns_from, expires_at| BrokerRecord {
            address: String::new(),
            instance: String::new(),
            expires_at: at(expires_at),
            owns_from: at(owns_from),
            reads: LEVEL,
        };
        let (gone, serving, gathering) = (broker(0, 4000), broker(0, 8000), broker(5600, 8000));
        assert_eq!(entrance(at(5000), Some(&gone), &[]), at(0));
        assert_eq!(entrance(at(5000), Some(&serving), std::slice::from_ref(&gone)), at(0));
        assert_eq!(entrance(at(5000), Some(&gone), &[gone.clone(), serving.clone()]), at(6000));
        assert_eq!(entrance(at(5000), None, &[gone, serving, gathering]), at(5600));
    }
}
