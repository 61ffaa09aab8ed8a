//! The faults. Each lasts until its effect has been seen, and is then undone.

use std::time::{Duration, Instant};

use keylane_tests::{eventually, eventually_some, text};
use mongodb::bson::{Bson, doc};
use rand::seq::IteratorRandom;
use serde_json::{Value, json};

use crate::{
    load::Load,
    rig::{BROKERS, Cut, Rig},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    KillOwner,
    FreezeOwner,
    StopOwner,
    KillWorker,
    OwnerLosesDatabase(Cut),
    PeersLoseOwner(Cut),
    StepDown,
    KillPrimary,
    FreezePrimary,
    LoseMajority,
    RollBack,
    WriteConcernErrors,
    RollOplog,
}

impl Fault {
    pub const ALL: [Self; 15] = [
        Self::KillOwner,
        Self::FreezeOwner,
        Self::StopOwner,
        Self::KillWorker,
        Self::OwnerLosesDatabase(Cut::Silent),
        Self::OwnerLosesDatabase(Cut::Reset),
        Self::PeersLoseOwner(Cut::Silent),
        Self::PeersLoseOwner(Cut::Reset),
        Self::StepDown,
        Self::KillPrimary,
        Self::FreezePrimary,
        Self::LoseMajority,
        Self::RollBack,
        Self::WriteConcernErrors,
        Self::RollOplog,
    ];

    /// Answers how long it took until every stream was served again, where that happens while the fault lasts.
    pub fn inflict(self, rig: &mut Rig, load: &Load) -> Option<Duration> {
        let (owner, primary) = (an_owner(rig), rig.replicas.primary());
        let (bystander, started) = ((owner + 1) % BROKERS, Instant::now());
        let mut outage = None;
        let mut carry_on = || {
            load.wait_until_served(bystander);
            outage = Some(started.elapsed());
            load.wait_for_progress();
        };
        let broker = &mut rig.brokers[owner];
        match self {
            Self::KillOwner => {
                broker.node.process.kill();
                carry_on();
                broker.restart();
            }
            Self::FreezeOwner => {
                load.callers.note_frozen(Some(owner));
                broker.node.process.freeze();
                carry_on();
                broker.node.process.thaw();
                load.callers.note_frozen(None);
            }
            Self::StopOwner => {
                broker.stop();
                carry_on();
                broker.restart();
            }
            Self::KillWorker => rig.workers[owner % 2].restart(),
            Self::OwnerLosesDatabase(cut) => {
                broker.to_database.cut(cut);
                carry_on();
                eventually("the broker that is cut off is not ready", || !broker.is_ready());
                broker.to_database.mend();
            }
            Self::PeersLoseOwner(cut) => {
                broker.from_peers.cut(cut);
                eventually("peers have called in vain", || broker.from_peers.blocked() >= 2);
                load.wait_until_served(owner);
                load.wait_for_progress();
                broker.from_peers.mend();
            }
            Self::StepDown => {
                eventually("the primary steps down", || {
                    let command = doc! {"replSetStepDown": 3, "secondaryCatchUpPeriodSecs": 2};
                    rig.replicas.members[rig.replicas.primary()].try_run("admin", command).is_ok()
                });
                carry_on();
            }
            Self::KillPrimary => {
                rig.replicas.members[primary].process.kill();
                carry_on();
                rig.replicas.members[primary].restart();
            }
            Self::FreezePrimary => {
                rig.replicas.members[primary].process.freeze();
                rig.replicas.primary_other_than(primary);
                carry_on();
                rig.replicas.members[primary].process.thaw();
            }
            Self::LoseMajority => {
                rig.replicas.others(primary).for_each(|member| member.process.freeze());
                rig.wait_until_no_broker_is_ready();
                rig.replicas.others(primary).for_each(|member| member.process.thaw());
            }
            Self::RollBack => roll_back(rig, primary),
            Self::WriteConcernErrors => write_concern_errors(rig),
            Self::RollOplog => roll_oplog(rig, load, owner, bystander),
        }
        outage
    }
}

fn an_owner(rig: &mut Rig) -> usize {
    eventually_some("a broker owns a stream", || {
        (0..BROKERS).filter(|index| rig.brokers[*index].owned_streams() > 0).choose(&mut rand::rng())
    })
}

/// The primary dies with writes that no other member has, and has to undo them when it returns.
fn roll_back(rig: &mut Rig, primary: usize) {
    rig.replicas.set_replication(primary, false);
    rig.wait_until_no_broker_is_ready();
    rig.replicas.members[primary].process.kill();
    rig.replicas.set_replication(primary, true);
    rig.replicas.primary_other_than(primary);
    rig.replicas.members[primary].restart();
}

/// Writes are done, but answered with an error.
fn write_concern_errors(rig: &Rig) {
    const WRITE_CONCERN_FAILED: i32 = 64;
    let data = doc! {
        "appName": "keylane",
        "failCommands": ["insert", "update", "delete", "commitTransaction"],
        "writeConcernError": {"code": WRITE_CONCERN_FAILED, "errmsg": "waiting for replication timed out"},
    };
    let set = |mode: Bson| -> i64 {
        rig.replicas.members.iter().map(|member| member.fail_point("failCommand", &mode, data.clone())).sum()
    };
    let often = Bson::from(doc! {"activationProbability": 0.3});
    let before = set(often.clone());
    eventually("many writes have failed", || set(often.clone()) >= before + 50);
    set("off".into());
}

/// A broker sleeps through a revocation, until the oplog no longer has it or the change stream's resume point.
fn roll_oplog(rig: &mut Rig, load: &Load, sleeper: usize, bystander: usize) {
    let scopes = json!({"name": format!("key-{}", rand::random::<u32>()), "manage": true});
    let created = eventually_some("a key is created", || {
        Some(load.callers.insist(bystander, "POST", "/v1/api-keys", &scopes)).filter(|key| key["api_key"].is_string())
    });
    let holder = rig.brokers[sleeper].node.client().with_token(text(&created["api_key"]));
    eventually("the key works", || holder.get("/v1/streams").status == 200);

    rig.brokers[sleeper].to_database.cut(Cut::Reset);
    rig.brokers[sleeper].node.process.freeze();
    load.callers.insist(bystander, "DELETE", &format!("/v1/api-keys/{}", text(&created["id"])), &Value::Null);
    rig.replicas.roll_oplog();
    rig.brokers[sleeper].to_database.mend();
    rig.brokers[sleeper].node.process.thaw();
    // A broker that knows it has been cut off answers 503, which lets nothing through either.
    keylane_tests::revoked_in_time("the key", || holder.get("/v1/streams").status != 200);
    eventually("the key has stopped working", || holder.get("/v1/streams").status == 401);
}
