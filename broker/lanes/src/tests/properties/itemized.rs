//! Itemized leases, against a model of their own and then among everything else that can befall a lane.

use std::collections::BTreeMap;

use keylane_model::{
    DeliveryMode, Duration, MaxAttempts, OnExhausted, Time,
    wire::{NackAction, Target},
};
use proptest::{collection::vec, prelude::*, sample::select};

use super::commands::Recent;
use crate::{
    Handle, Held, Verdict,
    tests::driver::{Driver, nack, order, parsed},
};

const KEYS: [&str; 2] = ["a", "b"];

/// Times are in seconds.
#[derive(Clone, Debug)]
enum Command {
    Publish(&'static str),
    Receive(u8, u64),
    Ack(Vec<Recent>),
    Hold(Recent, u64),
    Wait(u64),
    Snapshot,
}

#[derive(Clone, Debug)]
enum Upset {
    FailOver,
    PlainLease(u8, Option<Verdict>),
    Skip(Recent),
    /// So many messages before the end, and whether it skips earlier ones.
    Seek(Recent, bool),
    Redrive,
    Work,
    Interrupt(&'static str),
    Unblock(&'static str),
    Attempts(u32, OnExhausted),
    Deliver(DeliveryMode),
    Retain(u64),
}

fn command() -> impl Strategy<Value = Command> {
    prop_oneof![
        5 => select(&KEYS[..]).prop_map(Command::Publish),
        4 => (1..5u8, 0..4u64).prop_map(|(most, lease)| Command::Receive(most, lease)),
        3 => vec(0..8usize, 1..4).prop_map(Command::Ack),
        3 => (0..8usize, 0..4u64).prop_map(|(back, time)| Command::Hold(back, time)),
        2 => (1..3u64).prop_map(Command::Wait),
        1 => Just(Command::Snapshot),
    ]
}

fn upset() -> impl Strategy<Value = Upset> {
    let verdict = select(vec![Verdict::Ack, nack(NackAction::Retry, None), nack(NackAction::DeadLetter, None)]);
    prop_oneof![
        1 => Just(Upset::FailOver),
        2 => (1..4u8, prop::option::of(verdict)).prop_map(|(most, verdict)| Upset::PlainLease(most, verdict)),
        2 => (0..8usize).prop_map(Upset::Skip),
        1 => (0..8usize, any::<bool>()).prop_map(|(back, skips)| Upset::Seek(back, skips)),
        1 => Just(Upset::Redrive),
        6 => Just(Upset::Work),
        1 => select(&KEYS[..]).prop_map(Upset::Interrupt),
        1 => select(&KEYS[..]).prop_map(Upset::Unblock),
        1 => (1..4u32, select(&[OnExhausted::DeadLetter, OnExhausted::Hold][..])).prop_map(|(a, b)| Upset::Attempts(a, b)),
        1 => select(&[DeliveryMode::All, DeliveryMode::Latest][..]).prop_map(Upset::Deliver),
        1 => (2..30u64).prop_map(Upset::Retain),
    ]
}

/// A message that the model has not seen acked.
struct Waiting {
    name: String,
    /// While its key is leased: the handle of its lease, and the end of its hold.
    hold: Option<(Handle, Time)>,
}

struct Run {
    driver: Driver,
    published: usize,
    handles: Vec<(String, Handle)>,
    /// `None` once something has happened that it does not know.
    model: Option<BTreeMap<String, Vec<Waiting>>>,
}

fn key_of(name: &str) -> &str {
    &name[..1]
}

impl Run {
    fn new() -> Self {
        let mut driver = Driver::new();
        driver.change_subscription(|config| {
            let retry = &mut config.settings.retry;
            (retry.max_attempts, retry.initial_backoff) = (MaxAttempts::Unlimited, Duration::ZERO);
        });
        Self { driver, published: 0, handles: Vec::new(), model: Some(KEYS.map(|key| (key.into(), Vec::new())).into()) }
    }

    fn recent(&self, back: Recent) -> Option<(String, Handle)> {
        self.handles.iter().rev().cycle().nth(back).cloned()
    }

    fn lane(&mut self, name: &str) -> Option<&mut Vec<Waiting>> {
        self.model.as_mut()?.get_mut(key_of(name))
    }

    fn run(&mut self, command: Command) {
        match command {
            Command::Publish(key) => {
                self.published += 1;
                let name = format!("{key}{}", self.published);
                self.driver.publish(&name);
                self.lane(key).into_iter().for_each(|lane| lane.push(Waiting { name: name.clone(), hold: None }));
            }
            Command::Receive(most, lease) => self.receive(most, lease),
            Command::Ack(backs) => {
                let acked: Vec<_> = backs.into_iter().filter_map(|back| self.recent(back)).collect();
                self.driver.ack_alone(&Vec::from_iter(acked.iter().map(|(_, handle)| *handle)));
                for (name, handle) in acked {
                    let stays = |it: &Waiting| it.name != name || it.hold.is_some_and(|(own, _)| own != handle);
                    self.lane(&name).into_iter().for_each(|lane| lane.retain(stays));
                }
            }
            Command::Hold(back, seconds) => self.hold(back, seconds),
            Command::Wait(seconds) => self.driver.wait(&format!("{seconds}s")),
            Command::Snapshot => self.driver.take_snapshot(),
        }
        let now = self.driver.now();
        for lane in self.model.iter_mut().flat_map(BTreeMap::values_mut) {
            if lane.iter().filter_map(|it| it.hold).all(|(_, until)| until <= now) {
                lane.iter_mut().for_each(|it| it.hold = None);
            }
        }
        if let Some(model) = &self.model {
            assert_eq!(self.driver.stats().backlog, model.values().map(|lane| lane.len() as u64).sum::<u64>());
        }
    }

    fn receive(&mut self, most: u8, lease: u64) {
        let (got, until) =
            (self.driver.receive_items(most, &format!("{lease}s")), self.driver.now() + Duration::from_secs(lease));
        let names = got.split_whitespace().filter_map(|name| name.split('#').next());
        let got: Vec<_> = names.map(|name| (name.to_owned(), self.driver.handle_of(name))).collect();
        self.handles.extend(got.clone());
        let Some(model) = &mut self.model else { return };
        let is_open = |lane: &&Vec<Waiting>| lane.iter().all(|it| it.hold.is_none());
        assert_eq!(got.len(), model.values().filter(is_open).map(Vec::len).sum::<usize>().min(most.into()));
        for batch in got.chunk_by(|a, b| key_of(&a.0) == key_of(&b.0)) {
            let lane = model.get_mut(key_of(&batch[0].0)).unwrap();
            assert!(is_open(&&*lane), "{batch:?} came while its key was held");
            for (index, (name, handle)) in batch.iter().enumerate() {
                assert_eq!(*name, lane[index].name);
                lane[index].hold = Some((*handle, until));
            }
        }
    }

    fn hold(&mut self, back: Recent, seconds: u64) {
        let Some((name, handle)) = self.recent(back) else { return };
        let (held, wanted) =
            (self.driver.hold_for(handle, &format!("{seconds}s")), self.driver.now() + Duration::from_secs(seconds));
        let Some(lane) = self.lane(&name) else { return };
        let expected = match lane.iter_mut().find(|it| it.name == name).and_then(|it| it.hold.as_mut()) {
            None => Held::NotLeased,
            Some((own, until)) if *own != handle && wanted < *until => Held::ByAnother,
            Some((_, until)) => {
                *until = wanted;
                Held::Yes
            }
        };
        assert_eq!(held, expected);
    }

    fn upset(&mut self, upset: Upset) {
        self.model = None;
        let skipped = if let Upset::Skip(back) = upset { self.recent(back) } else { None };
        let (it, offset) = (&mut self.driver, |back| Target::Offset(self.published.saturating_sub(back) as u64));
        match upset {
            Upset::FailOver => _ = it.fail_over(Duration::from_secs(1)),
            Upset::PlainLease(most, verdict) => {
                let got = it.receive_batches(most);
                let first = got.split(['#', ' ']).next().filter(|name| !name.is_empty());
                first.zip(verdict).into_iter().for_each(|(name, verdict)| _ = it.settle(name, verdict));
            }
            Upset::Skip(_) => skipped.iter().for_each(|(name, _)| _ = it.skip(name)),
            Upset::Seek(back, true) => it.seek_skipping_earlier("*", offset(back)),
            Upset::Seek(back, false) => it.seek("*", offset(back)),
            Upset::Redrive => it.redrive("*"),
            Upset::Work => it.plan(2).into_iter().for_each(|step| it.take(step)),
            Upset::Interrupt(key) => _ = it.stream.interrupt(it.id, &parsed(key), order()),
            Upset::Unblock(key) => it.unblock(key),
            Upset::Attempts(most, then) => it.change_subscription(|config| {
                let retry = &mut config.settings.retry;
                (retry.max_attempts, retry.on_exhausted) = (MaxAttempts::Limited(most), then);
            }),
            Upset::Deliver(mode) => it.change_subscription(|config| config.added.delivery = Some(mode)),
            Upset::Retain(seconds) => {
                it.change_stream(|config| config.settings.retention = Duration::from_secs(seconds))
            }
        }
        it.turn();
    }
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 20_000, ..ProptestConfig::with_cases(128) })]

    #[test]
    fn itemized_leases_keep_order_and_lose_only_what_is_acked(commands in vec(command(), 0..120)) {
        let mut run = Run::new();
        commands.into_iter().for_each(|command| run.run(command));
    }

    /// The driver replays every entry as well, so this also finds a fact that cannot be applied.
    #[test]
    fn whatever_befalls_itemized_leases_every_lane_drains_and_leaves_nothing_behind(
        history in vec(prop_oneof![3 => command().prop_map(Ok), 1 => upset().prop_map(Err)], 0..160),
    ) {
        let mut run = Run::new();
        for event in history {
            match event {
                Ok(command) => run.run(command),
                Err(upset) => run.upset(upset),
            }
        }
        let it = &mut run.driver;
        it.wait("1m");
        it.finish_jobs();
        KEYS.into_iter().for_each(|key| it.unblock(key));
        it.drain();
        prop_assert_eq!((it.stats().backlog, it.stats().in_flight), (0, 0));
        prop_assert!(run.handles.iter().all(|(_, handle)| it.subscription().returns().get(handle.position).is_none()));
    }
}
