//! The journal's floor rises behind a broker's back, as if a rival had served the stream and had it trimmed.

use keylane_api::Session;
use keylane_lanes::{Entry, journal::Fact};
use keylane_model::{Code, Problem, Seq, StreamSpec, wire::PublishSpec};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    caller::{Caller, name, request},
    cluster::{ADMIN_TOKEN, Cluster},
    dice::Dice,
    plan::Plan,
    stalls::TIME_TO_SETTLE,
    store::{STALL, Stall},
};

type Outcome = Result<(), String>;

pub async fn run(dice: &Dice) -> Vec<String> {
    let outcomes = [
        Script::new(dice).await.a_recovery_starts_over(1, 1).await,
        Script::new(dice).await.a_recovery_starts_over(2, 2).await,
        Script::new(dice).await.a_fenced_publish_gets(0, Ok(())).await,
        Script::new(dice).await.a_fenced_publish_gets(1, Err(Code::OutcomeUnknown)).await,
    ];
    outcomes.into_iter().filter_map(Result::err).collect()
}

/// It has a broker of its own, with one stream and no worker.
struct Script(Caller);

impl Script {
    /// With no snapshot, a replay starts at entry 1.
    async fn a_recovery_starts_over(&self, floor: Seq, expected_takeovers: usize) -> Outcome {
        let (cluster, before) = (&self.0.cluster, self.0.cluster.journal().await.len());
        cluster.replace_brokers();
        let broker = cluster.brokers()[0].clone();
        broker.change(|condition| condition.stall = Some(Stall::EndOfJournal));
        broker.until(|condition| condition.has_stalled).await;
        sleep(STALL / 2).await;
        cluster.set_floor(floor).await;
        broker.change(|condition| condition.stall = None);

        self.0.insist(async |session| self.publish(session).await).await;
        let takes_over = |entry: &&Entry| matches!(entry.facts.first(), Some(Fact::Takeover { .. }));
        let takeovers = cluster.journal().await[before..].iter().filter(takes_over).count();
        (takeovers == expected_takeovers).then_some(()).ok_or(format!("floor {floor} led to {takeovers} takeovers"))
    }

    /// Below the floor, the owner's own entry may have had the place first.
    async fn a_fenced_publish_gets(&self, floor_beyond: Seq, expected: Result<(), Code>) -> Outcome {
        let (cluster, journal) = (&self.0.cluster, self.0.cluster.journal().await);
        let last = journal.last().expect("a stream that is served");
        let takeover =
            Entry { seq: last.seq + 1, writer: !last.writer, facts: journal[0].facts.clone(), ..last.clone() };
        cluster.append_for_a_rival(&takeover).await;
        cluster.set_floor(takeover.seq + floor_beyond).await;

        let broker = cluster.brokers()[0].broker().expect("a live broker");
        let session = broker.session(Some(ADMIN_TOKEN), Some(self.0.project)).await.expect("a sound broker");
        let reply = self.publish(session).await.map_err(|problem| problem.code);
        (reply == expected).then_some(()).ok_or(format!("with the floor {floor_beyond} beyond it, it got {reply:?}"))
    }

    async fn new(dice: &Dice) -> Self {
        let cluster = Cluster::start(dice.clone(), &Plan { workers: 0, ..Plan::short(dice) }, false);
        cluster.create_projects().await;
        let caller = Caller::new(cluster, name("orders"));
        let settings = request::<StreamSpec>(&json!({}));
        caller.insist(async |session| session.put_stream(&caller.stream, settings.clone()).await).await;
        sleep(TIME_TO_SETTLE).await;
        Self(caller)
    }

    async fn publish(&self, session: Session) -> Result<(), Problem> {
        session.publish(&self.0.stream, request::<PublishSpec>(&json!({"key": "k", "payload": 0}))).await.map(drop)
    }
}
