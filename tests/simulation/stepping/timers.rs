//! Arming, replacing and cancelling named timers, before, as and after they fire.

use std::collections::BTreeSet;

use futures::future::join_all;
use keylane_api::Session;
use keylane_model::{
    Duration, Key, Time,
    wire::{KeyQuery, PublishSpec, Repeat, TimerName},
};
use keylane_tests::history::{
    Span,
    steps::{Arming, Log, StepHistory, TimerCall, TimerChange},
};

use super::{Stage, effects::number};
use crate::{
    caller::Failed,
    flow_control::key,
    tally::{Event, Tally},
};

/// Few, so that calls often meet the same timer.
const NAMES: [&str; 2] = ["timeout", "reminder"];
const KEYS: u64 = 2;

pub fn any_change(stage: &Stage, may_repeat: bool) -> TimerChange {
    let (cluster, dice) = (&stage.caller.cluster, &stage.caller.cluster.dice);
    let arming = dice.percent(65).then(|| Arming {
        payload: cluster.tick(),
        deliver_at: cluster.now() + dice.roll(0..=*dice.pick(&[30, 1000, 5000])),
        repeats: may_repeat && dice.percent(25),
    });
    TimerChange { name: dice.pick(&NAMES).to_string(), arming }
}

pub fn name_in(change: &TimerChange) -> TimerName {
    change.name.parse().expect("a timer's name")
}

/// `None` for a cancel.
pub fn arming_message(key: &Key, change: &TimerChange) -> Option<PublishSpec> {
    let Arming { payload, deliver_at, repeats } = change.arming?;
    let mut message = PublishSpec::new(key.clone(), number(payload));
    (message.timer, message.deliver_at) = (Some(name_in(change)), Some(Time::from_millis(deliver_at)));
    message.repeat = repeats.then(|| Repeat::every(Duration::from_secs(2)));
    Some(message)
}

pub async fn set_until(stage: &Stage, until: u64) {
    let (cluster, dice) = (&stage.caller.cluster, &stage.caller.cluster.dice);
    while stage.has_timers && cluster.now() < until {
        let (key, first) = (key(dice.roll(1..=KEYS.min(stage.habits.keys))), any_change(stage, true));
        apply(stage, &key, first.clone()).await;
        if dice.percent(30) {
            rearm_in_a_burst(stage).await;
        }
        let left = first.arming.map(|it| it.deliver_at.saturating_sub(cluster.now())).filter(|left| *left < 1500);
        if let Some(left) = left.filter(|_| dice.percent(60)) {
            // It races the firing.
            dice.wait(left.saturating_sub(5)..=left + 15).await;
            apply(stage, &key, TimerChange { name: first.name, ..any_change(stage, true) }).await;
        }
        dice.wait(0..=900).await;
    }
}

/// Changes every timer at once, again and again, so that their rows fall behind.
async fn rearm_in_a_burst(stage: &Stage) {
    let rearm = async |(number, name): (u64, &str)| {
        for _ in 0..stage.caller.cluster.dice.roll(1..=4) {
            apply(stage, &key(number), TimerChange { name: name.into(), ..any_change(stage, true) }).await;
        }
    };
    join_all((1..=KEYS.min(stage.habits.keys)).flat_map(|number| NAMES.map(|name| (number, name))).map(rearm)).await;
}

/// Cancels every timer that was ever made to repeat.
pub async fn stop_ticking(stage: &Stage) {
    let calls = stage.history.lock().timer_calls.clone();
    let repeating = calls.into_iter().filter(|call| call.change.arming.is_some_and(|it| it.repeats));
    for (key, name) in repeating.map(|call| (call.key, call.change.name)).collect::<BTreeSet<_>>() {
        let key = key.parse().expect("a key");
        while !apply(stage, &key, TimerChange { name: name.clone(), arming: None }).await {}
    }
}

/// Says whether it was done. It gives up only while it knows that nothing was written.
async fn apply(stage: &Stage, key: &Key, change: TimerChange) -> bool {
    let (caller, start, mut is_in_doubt) = (&stage.caller, stage.caller.tick(), false);
    let mut message = arming_message(key, &change);
    if message.is_none() && caller.cluster.dice.percent(30) {
        let mut carrier = PublishSpec::new(key.clone(), number(caller.tick()));
        carrier.cancel_timers = Some(vec![name_in(&change)]);
        message = Some(carrier);
    }
    message.iter_mut().for_each(|message| message.request_id = Some(caller.request_id()));
    let call = async |session: Session| match message.clone() {
        Some(message) => session.publish(&caller.stream, message).await.map(drop),
        None => session.cancel_timer(&caller.stream, name_in(&change), KeyQuery::new(key.clone())).await,
    };
    loop {
        match caller.call(call).await.1 {
            Ok(()) => break,
            Err(Failed::NothingWritten) if !is_in_doubt => return false,
            Err(_) => is_in_doubt = true,
        }
    }
    let (span, seen_at) = (Span { start, end: caller.tick() }, caller.cluster.now());
    let call = TimerCall { span, seen_at, key: key.to_string(), change };
    caller.cluster.say(format_args!("{call:?}"));
    stage.history.lock().timer_calls.push(call);
    true
}

pub fn tally(history: &StepHistory, log: &Log, tally: &Tally) {
    let is_whole = log.messages.len() as u64 == log.next_offset;
    for arming in history.timer_calls.iter().filter_map(|call| call.change.arming) {
        match log.messages.iter().filter(|message| message.payload == arming.payload).count() {
            0 => tally.count_if(is_whole, Event::TimerEnded),
            1 => tally.add(Event::TimerFired, 1),
            _ => tally.add(Event::TimerTicked, 1),
        }
    }
}
