//! Brokers and workers as processes that can freeze and die, and the network between them.

use std::{
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use keylane_api::{Broker, BrokerOptions, Bundling, NodeOptions, PeerError, Peers};
use keylane_lanes::{
    Entry,
    journal::{Fact, decode},
};
use keylane_model::{Seq, StreamId, Time};
use keylane_store::{
    Appended, Direction, Environment, KeyRange, Memory, Permanence, Row, Store, Table,
    catalog::{Catalog, Floors},
};
use keylane_worker::Worker;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};
use tokio_util::sync::CancellationToken;

use crate::{
    caller::{PROJECT, READER, name},
    dice::Dice,
    outages::Outages,
    plan::Plan,
    store::{FaultyStore, Mishaps, Stall},
    tally::Tally,
};

pub const ADMIN_TOKEN: &str = "admin";
const EPOCH_MILLIS: u64 = 1_900_000_000_000;

#[derive(Clone, Copy, Default)]
pub struct Condition {
    pub dead: bool,
    /// Nothing enters or leaves it.
    pub frozen: bool,
    pub cut_from_store: bool,
    pub cut_from_peers: bool,
    /// The chance, in percent, that a call to the store or a peer goes wrong.
    pub flakiness: u64,
    /// What goes wrong with appends, on top of that.
    pub appends: Mishaps,
    /// The chance that a call to the store fails at once, and does nothing.
    pub refusals: u64,
    pub skew_millis: i64,
    pub stall: Option<Stall>,
    pub has_stalled: bool,
}

/// One life of a broker or a worker. The store has one too, for its clock.
pub struct Process {
    pub dice: Dice,
    began: Instant,
    condition: Mutex<Condition>,
    changed: Notify,
    broker: OnceLock<Weak<Broker>>,
}

impl Process {
    fn new(dice: Dice, began: Instant) -> Arc<Self> {
        Arc::new(Self { dice, began, condition: Mutex::default(), changed: Notify::new(), broker: OnceLock::new() })
    }

    pub fn condition(&self) -> Condition {
        *self.condition.lock()
    }

    pub fn change(&self, change: impl FnOnce(&mut Condition)) {
        change(&mut self.condition.lock());
        self.changed.notify_waiters();
    }

    pub fn broker(&self) -> Option<Arc<Broker>> {
        self.broker.get()?.upgrade().filter(|_| !self.condition().dead)
    }

    /// Never returns for a dead process, so the tasks that it leaves behind can do nothing more.
    pub async fn awake(&self) {
        self.until(|condition| !condition.frozen && !condition.dead).await;
    }

    /// Runs work inside this process, and drops it if the process dies.
    pub async fn host<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let work = async {
            self.awake().await;
            let done = work.await;
            self.awake().await;
            done
        };
        tokio::select! {
            biased;
            () = self.until(|condition| condition.dead) => None,
            done = work => Some(done),
        }
    }

    pub async fn until(&self, done: impl Fn(Condition) -> bool) {
        while !done(self.condition()) {
            self.changed.notified().await;
        }
    }
}

impl Environment for Process {
    fn now(&self) -> Time {
        let true_millis = EPOCH_MILLIS + self.began.elapsed().as_millis() as u64;
        Time::from_millis(true_millis.saturating_add_signed(self.condition().skew_millis))
    }

    fn random(&self) -> u64 {
        self.dice.roll(0..=u64::MAX)
    }
}

pub struct Cluster {
    pub dice: Dice,
    pub tally: Arc<Tally>,
    pub outages: Arc<Outages>,
    /// Cancelled once the first faults have subsided.
    pub calm: CancellationToken,
    ticks: AtomicU64,
    lane_bytes: usize,
    clock: Arc<Process>,
    store: Arc<Memory>,
    /// The latest life at each address, which is its index.
    brokers: Mutex<Vec<Arc<Process>>>,
    workers: Mutex<Vec<Arc<Process>>>,
    narrate: bool,
}

impl Cluster {
    pub fn start(dice: Dice, plan: &Plan, narrate: bool) -> Arc<Self> {
        let clock = Process::new(dice.clone(), Instant::now());
        let (store, lives) = (Arc::new(Memory::new(clock.clone())), || Mutex::new(Vec::new()));
        let cluster = Arc::new(Self {
            dice,
            tally: Arc::default(),
            outages: Arc::new(Outages::new(plan.habits.extending > 0)),
            calm: CancellationToken::new(),
            ticks: AtomicU64::new(1),
            lane_bytes: plan.lane_bytes.unwrap_or(usize::MAX),
            clock,
            store,
            brokers: lives(),
            workers: lives(),
            narrate,
        });
        (0..plan.brokers).for_each(|index| cluster.start_broker(index));
        (0..plan.workers).for_each(|_| cluster.start_worker());
        cluster
    }

    pub async fn create_projects(&self) {
        let broker = self.brokers()[0].broker().expect("a live broker");
        while broker.node().readiness().is_err() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        let admin = broker.admin(Some(ADMIN_TOKEN)).await.expect("admin access");
        for project in [PROJECT, READER] {
            admin.create_project(name(project)).await.expect("a project");
        }
        // Without that, only the runs that use a later feature would have bundles.
        if self.dice.percent(50) {
            broker.node().require_level("The simulation").await.expect("every broker reads it");
        }
    }

    /// The true time, in milliseconds.
    pub fn now(&self) -> u64 {
        self.clock.now().as_millis()
    }

    /// A number that was not given out before, and is higher than all that were.
    pub fn tick(&self) -> u64 {
        self.ticks.fetch_add(1, Relaxed)
    }

    /// The catalog as it truly is, with no fault in between.
    pub fn catalog(&self) -> Catalog {
        Catalog::new(self.store.clone(), self.clock.clone())
    }

    /// The first of these tables that has such rows, not counting the entries that stay for good to fence owners.
    pub async fn table_with_data(&self, tables: &[Table], range: KeyRange) -> Option<Table> {
        let is_fence = |row: &Row| {
            let Entry { facts, .. } = decode(&row.value).expect("a sound entry");
            matches!(facts.first(), Some(Fact::Takeover { .. } | Fact::Closed))
        };
        for &table in tables {
            let rows = self.store.scan(table, range, Direction::Forward, usize::MAX).await.expect("a sound store");
            if rows.iter().any(|row| table != Table::Journal || !is_fence(row)) {
                return Some(table);
            }
        }
        None
    }

    /// For a run that has one stream.
    pub async fn entries_above_the_floor(&self) -> Vec<Entry> {
        let floor = self.catalog().list::<Floors>("").await.expect("a sound store").pop().map_or(0, |it| it.journal);
        self.journal().await.into_iter().filter(|entry| entry.seq >= floor).collect()
    }

    /// For a run that has one stream.
    pub async fn journal(&self) -> Vec<Entry> {
        self.journal_rows().await.iter().map(|row| decode(&row.value).expect("a sound entry")).collect()
    }

    pub async fn set_floor(&self, journal: Seq) {
        let stream = self.only_stream().await;
        let floors = |_| Some(Floors { stream, journal, idempotency_keys: 0 });
        self.catalog().update(&stream.to_string(), floors).await.expect("a sound store");
    }

    pub async fn append_for_a_rival(&self, entry: &Entry) {
        let appended = self.store.append(self.only_stream().await, entry.seq, entry.encode(), Permanence::Permanent);
        assert_eq!(appended.await.expect("a sound store"), Appended::Durable);
    }

    async fn only_stream(&self) -> StreamId {
        StreamId(self.journal_rows().await[0].key.0[0])
    }

    async fn journal_rows(&self) -> Vec<Row> {
        let rows = self.store.scan(Table::Journal, KeyRange::prefix(&[]), Direction::Forward, usize::MAX);
        rows.await.expect("a sound store")
    }

    /// One of these texts that any row of any stream holds, and that row.
    pub async fn find_in_rows<'a>(&self, texts: &'a [String]) -> Option<(&'a str, String)> {
        for table in Table::ALL {
            let rows = self.store.scan(table, KeyRange::prefix(&[]), Direction::Forward, usize::MAX).await;
            for row in rows.expect("a sound store") {
                let value = String::from_utf8_lossy(&row.value);
                if let Some(text) = texts.iter().find(|text| value.contains(*text)) {
                    return Some((text, format!("{table:?} {:?}", row.key)));
                }
            }
        }
        None
    }

    pub fn say(&self, event: std::fmt::Arguments) {
        if self.narrate {
            println!("{:>7} ms  {event}", self.now() - EPOCH_MILLIS);
        }
    }

    pub fn brokers(&self) -> Vec<Arc<Process>> {
        self.brokers.lock().clone()
    }

    pub fn workers(&self) -> Vec<Arc<Process>> {
        self.workers.lock().iter().filter(|worker| !worker.condition().dead).cloned().collect()
    }

    pub fn start_broker(self: &Arc<Self>, index: usize) {
        self.start_broker_as(index, index);
    }

    /// One more broker, which has the address of the first.
    pub fn start_rival(self: &Arc<Self>) -> Arc<Process> {
        let index = self.brokers.lock().len();
        self.start_broker_as(index, 0);
        self.brokers.lock()[index].clone()
    }

    /// Kills every broker, and starts one.
    pub fn replace_brokers(self: &Arc<Self>) {
        self.brokers.lock().drain(..).for_each(|broker| broker.change(|condition| condition.dead = true));
        self.start_broker(0);
    }

    fn start_broker_as(self: &Arc<Self>, index: usize, address: usize) {
        let (process, store) = self.process();
        let options = BrokerOptions {
            admin_token: Some(ADMIN_TOKEN.into()),
            admin_groups: Vec::new(),
            sqs_keys: None,
            node: NodeOptions {
                address: address.to_string(),
                cache_bytes: *self.dice.pick(&[0, 4096, 1 << 20]),
                lane_bytes: self.lane_bytes,
                reply_bytes: usize::MAX,
                index_bytes: 1 << 20,
                bundling: Bundling {
                    transaction_rows: *self.dice.pick(&[1, 20, 3000]),
                    neighbours: *self.dice.pick(&[1, 2, 8]),
                    first_rows: 1,
                },
                heartbeat_store: None,
            },
        };
        let network = Network { from: process.clone(), cluster: Arc::downgrade(self) };
        let broker = Broker::new(store, process.clone(), network, &options);
        process.broker.get_or_init(|| Arc::downgrade(&broker));
        let mut brokers = self.brokers.lock();
        if index < brokers.len() {
            brokers[index] = process.clone()
        } else {
            brokers.push(process.clone())
        }
        tokio::spawn(
            async move { process.host(broker.node().run()).await.map(|error| panic!("a broker ended: {error}")) },
        );
    }

    pub fn start_worker(&self) {
        let (process, store) = self.process();
        self.workers.lock().push(process.clone());
        let work = Worker::new(store, process.clone()).run();
        tokio::spawn(async move { process.host(work).await.map(|error| panic!("a worker ended: {error}")) });
    }

    fn process(&self) -> (Arc<Process>, Arc<FaultyStore>) {
        let process = Process::new(self.dice.clone(), self.clock.began);
        let (store, outages, tally) = (self.store.clone(), self.outages.clone(), self.tally.clone());
        (process.clone(), Arc::new(FaultyStore { process, store, outages, tally }))
    }
}

struct Network {
    from: Arc<Process>,
    cluster: Weak<Cluster>,
}

#[async_trait]
impl Peers for Network {
    async fn send(&self, address: &str, secret: &str, call: &str, body: Bytes) -> Result<Bytes, PeerError> {
        let (dice, not_taken) = (&self.from.dice, || PeerError::NotTaken("cannot be reached".into()));
        self.from.awake().await;
        dice.wait(0..=2).await;
        let to = self.cluster.upgrade().ok_or_else(not_taken)?.brokers()[address.parse::<usize>().expect("an index")]
            .clone();
        let is_cut = || self.from.condition().cut_from_peers || to.condition().cut_from_peers;
        if is_cut() {
            tokio::time::sleep(Duration::from_secs(1)).await;
            return Err(not_taken());
        }
        let broker = to.broker().ok_or_else(not_taken)?;
        broker.node().admit_peer(secret).map_err(|_| not_taken())?;
        let reply = to.host(broker.node().serve_peer(call, &body)).await.map(|reply| reply.expect("a valid call"));
        self.from.awake().await;
        let arrives = !is_cut() && !dice.percent(self.from.condition().flakiness);
        reply.filter(|_| arrives).ok_or_else(|| PeerError::Unanswered("did not answer".into()))
    }
}
