//! The journal changes behind a broker's back, as if a rival had served the stream, at moments that chance rarely finds.

use std::time::Duration;

use keylane_api::Session;
use keylane_lanes::{Entry, journal::Fact};
use keylane_model::{Code, Problem, Seq, StreamSpec, wire::PublishSpec};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::{
    caller::{Caller, name, request},
    cluster::{ADMIN_TOKEN, Cluster},
    dice::Dice,
    plan::Plan,
    stalls::TIME_TO_SETTLE,
    store::{STALL, Stall},
};

type Outcome = Result<(), String>;

pub async fn run(dice: &Dice, narrate: bool) -> Vec<String> {
    let script = async || Script::new(dice, narrate).await;
    let outcomes = [
        script().await.a_recovery_starts_over(1, 1).await,
        script().await.a_recovery_starts_over(2, 2).await,
        script().await.a_fenced_publish_gets(0, Ok(())).await,
        script().await.a_fenced_publish_gets(100, Err(Code::OutcomeUnknown)).await,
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
        timeout(TIME_TO_SETTLE, broker.until(|condition| condition.has_stalled)).await.or(Err("no recovery began"))?;
        sleep(STALL / 2).await;
        cluster.set_floor(floor).await;
        broker.change(|condition| condition.stall = None);

        self.0.insist(async |session| self.publish(session).await).await;
        let takes_over = |entry: &&Entry| matches!(entry.facts.first(), Some(Fact::Takeover { .. }));
        let takeovers = cluster.journal().await[before..].iter().filter(takes_over).count();
        (takeovers == expected_takeovers).then_some(()).ok_or(format!("floor {floor} led to {takeovers} takeovers"))
    }

    /// `refusals` is the chance that its first try fails. The owner cannot tell whether such a try stored the entry.
    async fn a_fenced_publish_gets(&self, refusals: u64, expected: Result<(), Code>) -> Outcome {
        let (cluster, journal) = (&self.0.cluster, self.0.cluster.journal().await);
        let last = journal.last().expect("a stream that is served");
        let takeover =
            Entry { seq: last.seq + 1, writer: !last.writer, facts: journal[0].facts.clone(), ..last.clone() };
        cluster.append_for_a_rival(&takeover).await;

        let process = cluster.brokers()[0].clone();
        let broker = process.broker().expect("a live broker");
        let session = broker.session(Some(ADMIN_TOKEN), Some(self.0.project)).await.expect("a sound broker");
        process.change(|condition| condition.refusals = refusals);
        let mend = async {
            sleep(Duration::from_millis(20)).await;
            process.change(|condition| condition.refusals = 0);
        };
        let reply = tokio::join!(biased; self.publish(session), mend).0.map_err(|problem| problem.code);
        (reply == expected)
            .then_some(())
            .ok_or(format!("with {refusals}% of tries failing, a fenced publish got {reply:?}"))
    }

    async fn new(dice: &Dice, narrate: bool) -> Self {
        let cluster = Cluster::start(dice.clone(), &Plan { workers: 0, ..Plan::short(dice) }, narrate);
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
