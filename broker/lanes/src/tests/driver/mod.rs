//! Drives a stream as its owner does, with the journal and the DLQ in plain vectors.
//!
//! Every entry is encoded, decoded and replayed into two followers, one of which starts over at each snapshot.
//! So every test also shows that the journal, and a snapshot with the rest of it, lead back to the live state.

mod jobs;
mod verbs;

use std::{
    collections::{BTreeMap, HashMap},
    fmt::Write,
    str::FromStr,
};

use bytes::Bytes;
use keylane_model::{
    Duration, Key, KeySelector, Position, Start, StreamId, StreamSettings, SubscriptionId, SubscriptionSettings, Time,
};

pub use self::{
    jobs::{Letter, Step},
    verbs::{draft, nack, order, paid, paid_only},
};
use crate::{
    Effect, Entry, Grant, Stage, Stream, Subscription,
    journal::{Fact, OperationRecord, Record, StreamConfig, SubscriptionConfig, decode},
};

pub const STREAM: StreamId = StreamId(7);
pub const BILLING: SubscriptionId = SubscriptionId(0);
pub const AUDIT: SubscriptionId = SubscriptionId(1);
pub const START: Time = Time::from_millis(1_900_000_000_000);

pub fn parsed<T: FromStr<Err = String>>(text: &str) -> T {
    text.parse().unwrap()
}

/// The defaults, without jitter.
pub fn subscription_config() -> SubscriptionConfig {
    let mut settings = SubscriptionSettings::new(parsed("orders"));
    settings.retry.jitter = false;
    SubscriptionConfig {
        orders: keylane_model::Orders::default(),
        redriven: Vec::new(),
        project: parsed("shop"),
        name: parsed("reader"),
        version: 1,
        settings,
        added: Default::default(),
        retained: false,
    }
}

pub struct Driver {
    /// It is always within a turn.
    pub stream: Stream,
    /// The subscription that commands are about.
    pub id: SubscriptionId,
    pub journal: Vec<Entry>,
    pub letters: Vec<Letter>,
    pub operations: Vec<(SubscriptionId, OperationRecord)>,
    /// The latest lease of each message, by its name.
    pub grants: HashMap<String, Grant>,
    pub snapshot: Bytes,
    followers: [Stream; 2],
}

impl Driver {
    /// A stream with the subscription `BILLING`.
    pub fn new() -> Self {
        let mut driver = Self {
            stream: Stream::new(STREAM),
            id: BILLING,
            journal: Vec::new(),
            letters: Vec::new(),
            operations: Vec::new(),
            grants: HashMap::new(),
            snapshot: Stream::new(STREAM).snapshot(),
            followers: [Stream::new(STREAM), Stream::new(STREAM)],
        };
        driver.begin(START);
        let (project, name, settings) = (parsed("shop"), parsed("orders"), StreamSettings::default());
        let added = Default::default();
        driver.stream.configure(StreamConfig { project, name, version: 1, settings, added, retained: false });
        driver.subscribe(BILLING, Start::Earliest);
        driver
    }

    pub fn now(&self) -> Time {
        self.stream.now()
    }

    pub fn subscription(&self) -> &Subscription {
        self.stream.subscription(self.id).unwrap()
    }

    /// Adds a subscription, and turns to it.
    pub fn subscribe(&mut self, id: SubscriptionId, start: Start) {
        self.stream.subscribe(id, subscription_config(), start);
        self.id = id;
    }

    pub fn change_stream(&mut self, change: impl FnOnce(&mut StreamConfig)) {
        let mut config = self.stream.config().unwrap().clone();
        config.version += 1;
        change(&mut config);
        self.stream.configure(config);
    }

    pub fn change_subscription(&mut self, change: impl FnOnce(&mut SubscriptionConfig)) {
        let mut config = self.subscription().config().clone();
        config.version += 1;
        change(&mut config);
        self.stream.subscribe(self.id, config, Start::Earliest);
    }

    /// Ends this turn, and begins the next one at `now`.
    pub fn turn_at(&mut self, now: Time) {
        self.commit();
        self.begin(now);
    }

    pub fn turn(&mut self) {
        self.turn_at(self.now());
    }

    /// Lets time pass, with a turn whenever the stream asks for one.
    pub fn wait(&mut self, duration: &str) {
        let end = self.now() + parsed::<Duration>(duration);
        while let Some(due) = self.next_turn().filter(|due| *due <= end) {
            self.turn_at(due);
        }
        self.turn_at(end);
    }

    pub fn keep_histories_within(&mut self, bytes: usize) {
        self.followers.iter_mut().chain([&mut self.stream]).for_each(|stream| stream.keep_histories_within(bytes));
    }

    pub fn take_snapshot(&mut self) {
        self.commit();
        self.snapshot = self.stream.snapshot();
        self.followers[1] = Stream::restore(&self.snapshot).unwrap();
        assert_eq!(describe(&self.followers[1]), describe(&self.stream), "a snapshot differs from the live state");
        self.begin(self.now());
    }

    /// The owner dies, and another recovers from the last snapshot. Answers for how long nothing was written.
    pub fn fail_over(&mut self, downtime: Duration) -> Duration {
        self.commit();
        let now = self.now() + downtime;
        let silence = now.since(self.journal.last().unwrap().at);
        self.stream = Stream::restore(&self.snapshot).unwrap();
        for entry in &self.journal[self.stream.seq() as usize..] {
            self.stream.replay(entry).unwrap();
        }
        self.stream.take_effects();
        let takeover = self.stream.takeover(now, 1, [0; 32]);
        self.stream.replay(&takeover).unwrap();
        self.append(takeover);
        self.begin(now);
        silence
    }

    /// The record at a position, committed or not.
    pub fn record(&self, position: Position) -> &Record {
        let facts = self.journal.get(position.seq() as usize - 1).map_or(self.stream.decided(), |entry| &entry.facts);
        let Fact::Message(record) = &facts[position.index()] else { panic!("no message is at {position:?}") };
        record
    }

    /// The records in a key's lane, head first.
    pub fn queue(&self, key: &Key) -> Vec<Position> {
        let lanes = self.subscription().lanes();
        lanes.find(key).into_iter().flat_map(|id| &lanes.get(id).queue).map(|item| item.position()).collect()
    }

    fn next_turn(&self) -> Option<Time> {
        self.stream.next_tick().into_iter().chain(self.stream.next_letting_go(true)).min()
    }

    fn begin(&mut self, now: Time) {
        self.stream.begin(now, self.journal.len() as u64 * 1000);
        self.stream.tick();
    }

    fn commit(&mut self) {
        self.stream.let_go(true);
        if let Some(entry) = self.stream.finish(0) {
            self.append(entry);
        }
    }

    fn append(&mut self, entry: Entry) {
        let (stored, effects) = (decode::<Entry>(&entry.encode()).unwrap(), self.stream.take_effects());
        assert_eq!(stored, entry);
        let live = describe(&self.stream);
        for (follower, source) in self.followers.iter_mut().zip(["the journal", "a snapshot"]) {
            follower.replay(&stored).unwrap();
            assert_eq!(follower.take_effects(), effects, "recovery from {source} has other effects");
            assert_eq!(describe(follower), live, "recovery from {source} leads to another state");
        }
        self.journal.push(stored);
        for effect in effects {
            match effect {
                Effect::DeadLettered(id, dying) => self.keep_letter(id, *dying),
                Effect::LettersRemoved(id, removed) => {
                    self.letters.retain(|letter| letter.subscription != id || !removed.contains(&letter.reference));
                }
                Effect::Operation(id, record) => self.operations.push((id, *record)),
                Effect::Scheduled(_) | Effect::Unscheduled { .. } | Effect::Timer { .. } => {}
            }
        }
    }
}

/// What decides a stream's behaviour, as text that does not depend on how it lies in memory.
fn describe(stream: &Stream) -> String {
    let mut text = format!("{:?}", (stream.stats(), stream.counter(), stream.next_tick(), stream.oldest_needed()));
    for found in stream.subscriptions() {
        let mut lanes: Vec<_> = found.lanes().selected(&KeySelector::All).map(|(_, lane)| lane).collect();
        lanes.sort_by_key(|lane| &lane.key);
        let lanes: Vec<_> = lanes.iter().map(|it| (&it.key, &it.queue, it.status, it.state(), &it.trouble)).collect();
        // Until a seek has swept them, lanes that it closes may or may not still be leased, unless they are in groups.
        let sweeping = found.job().is_some_and(|job| matches!(job.stage, Stage::Sweeping { .. }));
        let turns = found.lanes().turns();
        let ready = turns.leasable().filter(|_| !sweeping || turns.fairness().is_some());
        let ready: Vec<_> = ready.map(|id| &found.lanes().get(id).key).collect();
        let (leases, pauses): (Vec<_>, Vec<_>) = (found.leases().iter().collect(), found.list_pauses(None).collect());
        let rest =
            (found.config().version, found.first(), found.lanes().gate(), found.copies(), found.dead(), found.jobs());
        let full = found.buckets().limit().per_key.map_or(0, |rate| rate.messages as usize);
        let buckets = found.buckets().by_key().iter().filter(|(key, _)| found.buckets().tokens(key) < full);
        let flow = (
            buckets.collect::<BTreeMap<_, _>>(),
            found.buckets().total(),
            found.leases().batches(),
            found.seek_filter(),
        );
        let states = (found.states().fresh().collect::<BTreeMap<_, _>>(), found.horizon(Time::MAX));
        write!(text, "\n{:?}", (postcard::to_stdvec(found.staleness()).unwrap(), found.returns())).unwrap();
        write!(text, "\n{:?}", (found.stats(), found.lag(), lanes, ready, leases, pauses, rest, flow, states)).unwrap();
    }
    let waits = Vec::from_iter(stream.subscriptions().map(|found| Vec::from_iter(found.waits().0.ends())));
    write!(text, "\n{:?}", (stream.checkpoints(), waits, stream.hidden(), Vec::from_iter(stream.erasures()))).unwrap();
    for (route, outbox) in stream.outboxes() {
        write!(text, "\n{:?}", (route, outbox.bytes(), outbox.waiting().len(), outbox.waiting().back())).unwrap();
    }
    text
}
