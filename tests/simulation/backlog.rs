//! A backlog that builds up with no consumer, and then a seek or a redrive under faults. Nothing else goes on, so
//! the counts and what is delivered are known exactly.

use std::collections::{BTreeMap, BTreeSet};

use keylane_api::{Operated, Relayed, Session};
use keylane_model::{
    Code, Filter,
    wire::{Ack, Changes, DeliveryStatus, PublishBatch, SubscriptionStats},
};
use keylane_tests::history::{Message, Published, passes};
use serde_json::json;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::{
    caller::{expecting, request},
    faults::inflict,
    flow_control::{eased, key},
    scene::Scene,
    subscriber::{Subscriber, whole_list},
    tally::Event,
    workload::{Habits, draft, letter},
};

const BATCH: usize = 8;
/// More than a stream takes when it has no subscription, and more than it takes to remember one publish.
const STREAM_BYTES: usize = 2048;
const REQUEST_BYTES: usize = 250;

/// For each key, its offsets in the order of their delivery.
type Lanes = BTreeMap<String, Vec<u64>>;

#[derive(Debug)]
enum Job {
    Redrive,
    Seek { offset: u64, key: Option<String>, skip_earlier: bool },
}

/// What the subscription must hold.
struct Model {
    /// By offset, with their keys.
    waiting: BTreeMap<u64, String>,
    dlq: Vec<Message>,
    filter: Filter,
    filtered: u64,
    expired: u64,
    /// The publishes that are not in the history, each with its payload's number.
    sent: Vec<(u64, keylane_model::wire::Publish)>,
}

/// Takes a scene that has drained.
pub async fn build_and_replay(scene: &Scene) -> Result<(), String> {
    let (plan, cluster, dice) = (&scene.plan, &scene.caller.cluster, &scene.caller.cluster.dice);
    let subscriber = scene.subscribers.iter().max_by_key(|it| it.is_reader()).expect("a subscription").patient();
    let SubscriptionStats { filtered, expired, .. } = subscriber.stats().await;
    let dlq = subscriber.dead_letters().await.iter().map(letter).collect();
    let (waiting, filter, sent) = Default::default();
    let mut model = Model { waiting, dlq, filter, filtered, expired, sent };
    for _ in 0..dice.roll(1..=2) {
        let flow_control = eased(plan.habits.features.flow_control(dice, plan.habits.keys));
        model.filter = flow_control.filter.clone().unwrap_or_default();
        subscriber.put(flow_control).await;
        model.publish(scene).await?;
        dice.wait(0..=plan.conditions.retention_millis.unwrap_or(0)).await;
    }
    // What is left must not expire before it is counted.
    scene.retain_for(None).await;
    let (log, next_offset) = (scene.log().await, scene.stats().await.next_offset);
    model.expire_before(log.first().map_or(next_offset, |oldest| oldest.offset));
    model.check_counts(&subscriber, model.waiting.len()).await?;
    let was_behind = is_behind(&subscriber).await?;
    cluster.tally.count_if(was_behind, Event::BehindBeforeJob);

    let job = if dice.percent(35) {
        Job::Redrive
    } else {
        let (key, skip_earlier) = (dice.percent(40).then(|| key(1).to_string()), dice.percent(40));
        let from = dice.any(model.waiting.keys()).copied().filter(|_| dice.percent(50));
        Job::Seek { offset: from.unwrap_or_else(|| dice.roll(0..=next_offset)), key, skip_earlier }
    };
    cluster.say(format_args!("{job:?}, with {:?} waiting", model.waiting.keys()));
    let (changes, mut seen) =
        run_and_drain(scene, &subscriber, &job).await.ok_or_else(|| format!("{job:?} never drained"))?;
    let mut redriven = if let Job::Redrive = job { std::mem::take(&mut model.dlq) } else { Vec::new() };
    redriven.sort_by_key(|letter| letter.offset);
    if let (Job::Seek { offset, key: Some(key), skip_earlier: true }, true) = (&job, was_behind) {
        let consumed = model.take_consumed(key, *offset, &mut seen);
        for message in log.iter().filter(|it| consumed.contains(&it.offset)) {
            // A message that is in flight when the seek begins is both delivered and skipped.
            if !was_skipped(&subscriber, message).await {
                model.waiting.remove(&message.offset);
            }
        }
    }
    let expected = model.apply(&job, &log, scene, redriven.len());
    cluster.tally.add(Event::Replayed, expected.count.or(expected.replayed).unwrap_or(0));
    if (Changes { backlog: None, ..changes }) != expected {
        return Err(format!("{job:?} answered {changes:?}, not {expected:?}"));
    }
    let waiting = model.waiting.iter().map(|(offset, key)| (key.clone(), *offset));
    let expected = by_key(waiting.chain(redriven.into_iter().map(|letter| (letter.key, letter.offset))));
    if let Some(key) = seen.keys().chain(expected.keys()).find(|key| seen.get(*key) != expected.get(*key)) {
        return Err(format!("{job:?} brought {:?}, not {:?}, for {key}", seen.get(key), expected.get(key)));
    }
    model.check_counts(&subscriber, 0).await
}

impl Model {
    /// A few batches, or enough to fill a small memory.
    async fn publish(&mut self, scene: &Scene) -> Result<(), String> {
        let (caller, dice) = (&scene.caller, &scene.caller.cluster.dice);
        let habits = Habits { idempotent: 0, scheduled: 0, large: 0, ..scene.plan.habits };
        let (batches, habits) = match scene.plan.lane_bytes {
            Some(bytes) => (
                dice.roll(bytes as u64 / 10_000 + 1..=bytes as u64 / 4000 + 2),
                Habits { keys: bytes as u64 / 200, ..habits },
            ),
            None => (dice.roll(0..=1), habits),
        };
        for _ in 0..batches {
            let numbers: Vec<_> = (0..BATCH).map(|_| caller.tick()).collect();
            let messages = numbers.iter().map(|number| draft(caller, habits, *number)).collect();
            let batch = PublishBatch { messages, request_id: Some(caller.request_id()) };
            let publish = async |session: Session| {
                expecting(
                    &[Code::Overloaded],
                    session.publish_batch(&caller.stream, batch.clone()).await.and_then(Relayed::read),
                )
            };
            let Ok(reply) = caller.insist(publish).await else { return may_be_refused(scene, self.sent.len() / BATCH) };
            for ((number, sent), stored) in numbers.into_iter().zip(batch.messages).zip(reply) {
                if passes(&self.filter, sent.key.as_str(), &sent.headers.clone().unwrap_or_default()) {
                    self.waiting.insert(stored.offset.expect("an offset"), sent.key.to_string());
                } else {
                    self.filtered += 1;
                }
                self.sent.push((number, sent));
            }
        }
        Ok(())
    }

    fn expire_before(&mut self, oldest: u64) {
        let staying = self.waiting.split_off(&oldest);
        self.expired += std::mem::replace(&mut self.waiting, staying).len() as u64;
    }

    /// To skip in one lane, a seek first loads the others as far as its target. While it waits for room for that,
    /// consumers may take what it would have skipped, in order.
    fn take_consumed(&self, key: &str, target: u64, seen: &mut Lanes) -> Vec<u64> {
        let Some(lane) = seen.get_mut(key) else { return Vec::new() };
        let earlier = self.waiting.range(..target).filter(|(_, of)| *of == key).map(|(offset, _)| offset);
        let consumed = earlier.zip(&*lane).take_while(|(waited, came)| waited == came).count();
        let consumed = lane.drain(..consumed).collect();
        seen.retain(|_, lane| !lane.is_empty());
        consumed
    }

    async fn check_counts(&self, subscriber: &Subscriber, backlog: usize) -> Result<(), String> {
        let stats = subscriber.stats().await;
        let expected = [backlog as u64, self.dlq.len() as u64, self.expired, self.filtered];
        if [stats.backlog, stats.dead_letters, stats.expired, stats.filtered] == expected {
            return Ok(());
        }
        Err(format!("the backlog, dead letters, expired and filtered are {expected:?}, not as in {stats:?}"))
    }

    /// A seek goes by the filter that is in force, and a redrive by none.
    fn apply(&mut self, job: &Job, log: &[Message], scene: &Scene, redriven: usize) -> Changes {
        let Job::Seek { offset: from, key, skip_earlier } = job else {
            return Changes { count: Some(redriven as u64), ..Changes::default() };
        };
        let history = scene.caller.history.lock();
        let earlier = history.publishes.iter().map(|sent| (sent.payload, sent.key.as_str(), sent.headers.clone()));
        let later =
            self.sent.iter().map(|(number, it)| (*number, it.key.as_str(), it.headers.clone().unwrap_or_default()));
        let passing = earlier.chain(later).filter(|(_, key, headers)| passes(&self.filter, key, headers));
        let passing: BTreeSet<_> = passing.map(|(payload, ..)| payload).collect();
        let selects = |named: &String| key.as_ref().is_none_or(|key| key == named);
        let replay = log.iter().filter(|it| it.offset >= *from && selects(&it.key) && passing.contains(&it.payload));
        let replay: BTreeMap<_, _> = replay.map(|it| (it.offset, it.key.clone())).collect();

        let (waited, letters) = (self.waiting.len(), self.dlq.len());
        self.waiting
            .retain(|offset, key| !selects(key) || replay.contains_key(offset) || (offset < from && !skip_earlier));
        self.dlq.retain(|letter| !replay.contains_key(&letter.offset));
        let stayed = self.waiting.len();
        self.waiting.extend(replay);
        let [replayed, skipped, dead_letters_removed] =
            [self.waiting.len() - stayed, waited - stayed, letters - self.dlq.len()].map(|count| Some(count as u64));
        Changes { replayed, skipped, dead_letters_removed, ..Changes::default() }
    }
}

/// Readers leave a quarter of the memory free, and a project may take three times what is free. So a project that
/// has only its stream, and few calls to remember, is never refused.
fn may_be_refused(scene: &Scene, batches: usize) -> Result<(), String> {
    let has_only_readers = scene.plan.doomed.is_none() && scene.subscribers.iter().all(Subscriber::is_reader);
    let history = scene.caller.history.lock();
    let taken = history.publishes.iter().filter(|sent| sent.outcome != Published::Refused);
    let calls = taken.map(|sent| sent.span.start).collect::<BTreeSet<_>>().len();
    // What it takes after the readers have had their fill also lessens what is free.
    let own = STREAM_BYTES + REQUEST_BYTES * (calls + 3 * batches);
    match scene.plan.lane_bytes {
        Some(bytes) if !has_only_readers || own > bytes * 2 / 5 => Ok(()),
        bytes => Err(format!("a publish was refused, though its project has at most {own} of {bytes:?} bytes")),
    }
}

/// Whether it says that it is catching up. Otherwise its lanes must hold all of its backlog.
async fn is_behind(subscriber: &Subscriber) -> Result<bool, String> {
    let (Subscriber { caller, name, .. }, stats) = (subscriber, subscriber.stats().await);
    let lanes = caller.insist(async |session| session.lanes(name, request(&whole_list())).await).await.items;
    let loaded: u64 = lanes.iter().map(|lane| lane.backlog).sum();
    match stats.catching_up {
        false if loaded == stats.backlog => Ok(false),
        true if subscriber.is_reader() => Ok(true),
        _ => Err(format!("the lanes hold {loaded} messages, with {stats:?}")),
    }
}

async fn was_skipped(Subscriber { caller, name, .. }: &Subscriber, message: &Message) -> bool {
    let id = message.id.parse().expect("a message's id");
    let trace = caller.insist(async |session| session.trace(id).await).await;
    trace.deliveries.iter().any(|told| told.subscription == *name && told.state == DeliveryStatus::Skipped)
}

/// Consuming starts once the job has ended, or has had a long time with no faults and so must be waiting for room.
async fn run_and_drain(scene: &Scene, subscriber: &Subscriber, job: &Job) -> Option<(Changes, Lanes)> {
    let (plan, cluster, caller) = (&scene.plan, &scene.caller.cluster, &subscriber.caller);
    let ([is_calm, has_begun, has_ended], request_id) =
        ([(); 3].map(|()| CancellationToken::new()), caller.request_id());
    let call = async |session: Session| {
        let (name, was_calm) = (&subscriber.name, is_calm.is_cancelled());
        let reply = match job {
            Job::Redrive => {
                session
                    .redrive(
                        name,
                        request::<keylane_model::wire::RedriveSpec>(&json!({"all": true, "request_id": request_id})),
                    )
                    .await
            }
            Job::Seek { offset, key, skip_earlier } => {
                let seek =
                    json!({"offset": offset, "key": key, "skip_earlier": skip_earlier, "request_id": request_id});
                session.seek(name, request::<keylane_model::wire::SeekSpec>(&seek)).await
            }
        };
        reply.map(|reply| (reply, was_calm))
    };
    let operate = async {
        let _guards = (has_begun.drop_guard_ref(), has_ended.drop_guard_ref());
        loop {
            match caller.insist(call).await {
                (Operated::Done(done), _) => return done.changes,
                (Operated::Running(_), false) => {}
                (Operated::Running(_), true) => {
                    cluster.tally.count_if(!has_begun.is_cancelled(), Event::JobWaited);
                    has_begun.cancel();
                }
            }
        }
    };
    let storm = async {
        cluster.dice.wait(0..=20).await;
        inflict(cluster, &plan.faults, 3000).await;
        is_calm.cancel();
    };
    let consume = async {
        has_begun.cancelled().await;
        drain(subscriber, plan.habits.features.receive(&cluster.dice).max_per_key, &has_ended).await
    };
    let all = async { tokio::join!(biased; operate, storm, consume) };
    timeout(plan.time_to_drain(), all).await.ok().map(|(changes, (), seen)| (changes, seen))
}

fn by_key(messages: impl IntoIterator<Item = (String, u64)>) -> Lanes {
    let mut lanes = Lanes::new();
    messages.into_iter().for_each(|(key, offset)| lanes.entry(key).or_default().push(offset));
    lanes
}

/// Receives and acks until the job has ended and the backlog is empty.
async fn drain(subscriber: &Subscriber, max_per_key: Option<u32>, job_has_ended: &CancellationToken) -> Lanes {
    let (Subscriber { caller, name, .. }, mut seen) = (subscriber, Vec::new());
    while !job_has_ended.is_cancelled() || subscriber.stats().await.backlog > 0 {
        let receive = json!({
            "max_messages": 100,
            "max_per_key": max_per_key,
            "wait": "1s",
            "lease": "1m",
            "request_id": caller.request_id(),
        });
        let messages = caller
            .insist(async |session| {
                session.receive(name, request::<keylane_model::wire::ReceiveSpec>(&receive)).await?.read()
            })
            .await
            .messages;
        seen.extend(messages.iter().map(|message| (message.key.to_string(), message.offset)));
        let ack = Ack { receipts: messages.into_iter().map(|message| message.receipt).collect() };
        caller.insist(async |session| session.ack(name, ack.clone()).await).await;
    }
    by_key(seen)
}
