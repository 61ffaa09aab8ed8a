//! What an operator does to steps under way: rebuilding state, and deleting a target and making it again.

use keylane_api::{Operated, Session};
use keylane_model::{Code, wire::SeekSpec};
use keylane_tests::history::{Span, steps::Rebuild};
use serde_json::json;

use super::Stage;
use crate::{
    caller::{expecting, request},
    flow_control::key,
    scene::Scene,
    tally::Event,
};

/// Each begins at any time within `millis`.
pub async fn meddle(stage: &Stage, target: &Scene, millis: u64) {
    let dice = &stage.caller.cluster.dice;
    let rebuilds = async {
        for _ in 0..*dice.pick(&[0, 0, 1, 2]) {
            dice.wait(0..=millis * 2 / 3).await;
            rebuild(stage).await;
        }
    };
    let deletion = async {
        if dice.percent(60) {
            dice.wait(0..=*dice.pick(&[millis / 8, millis])).await;
            remake(stage, target).await;
        }
    };
    tokio::join!(biased; rebuilds, deletion);
}

async fn rebuild(stage: &Stage) {
    let (caller, start, one) = (&stage.caller, stage.caller.tick(), key(1).to_string());
    let (only, prefix) = *caller.cluster.dice.pick(&[(Some(&one), None), (None, Some("eu/")), (None, None)]);
    let seek: SeekSpec = request(&json!({
        "to": "earliest",
        "key": only,
        "key_prefix": prefix,
        "clear_state": true,
        "request_id": caller.request_id(),
    }));
    let seek = async |session: Session| session.seek(&stage.subscription, seek.clone()).await;
    while !matches!(caller.call(seek).await.1, Ok(Operated::Done(_))) {}
    let selects = |key: &String| only.is_none_or(|only| only == key) && key.starts_with(prefix.unwrap_or_default());
    let keys = (1..=stage.habits.keys).map(|number| key(number).to_string()).filter(selects).collect();
    caller.cluster.say(format_args!("rebuilt key {only:?} or prefix {prefix:?}, since tick {start}"));
    caller.cluster.tally.add(Event::StateRebuilt, 1);
    stage.history.lock().rebuilds.push(Rebuild { span: Span { start, end: caller.tick() }, keys });
}

/// A step that publishes to it may make it again sooner.
async fn remake(stage: &Stage, target: &Scene) {
    let (caller, cluster) = (&target.caller, &target.caller.cluster);
    let delete = async |session: Session| expecting(&[Code::NotFound], session.delete_stream(&caller.stream).await);
    while caller.call(delete).await.1.is_err() {}
    let deleted_at = caller.tick();
    cluster.say(format_args!("{} was deleted by tick {deleted_at}", caller.stream));
    cluster.tally.add(Event::TargetDeleted, 1);
    stage.history.lock().deletions.insert(caller.stream.to_string(), deleted_at);

    for _ in 0..cluster.dice.roll(0..=60) {
        cluster.dice.wait(0..=50).await;
        let (_, stats) = caller.call(async |session| session.stats(&stage.subscription).await).await;
        cluster.tally.count_if(stats.is_ok_and(|stats| stats.forwarding > 0), Event::ForwardingWaited);
    }
    target.retain_for(None).await;
}
