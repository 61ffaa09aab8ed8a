//! A success means that a majority has it on disk, whatever the URI asks for.

use keylane_tests::{column, eventually_some};
use mongodb::bson::doc;
use serde_json::json;

use crate::{
    load::{Callers, Outcome},
    rig::{DATABASE, Rig},
};

const WEAK: &str = "&w=1&journal=false&readConcernLevel=local&readPreference=secondaryPreferred";
const MESSAGES: &str = "/v1/streams/orders/messages";

fn with_orders(members: usize) -> (Rig, Callers) {
    let rig = Rig::start(members, WEAK);
    let callers = Callers::new(&rig);
    callers.insist(0, "PUT", "/v1/streams/orders", &json!({}));
    (rig, callers)
}

#[test]
fn a_weaker_uri_weakens_no_write_and_no_read() {
    let (mut rig, callers) = with_orders(1);
    rig.replicas.members[0].run(DATABASE, doc! {"profile": 2, "filter": {"ns": format!("{DATABASE}.journal")}});
    callers.insist(0, "POST", MESSAGES, &json!({"key": "a", "payload": 1}));
    // Whoever owns the stream, it is recovered from the journal at least once.
    rig.brokers.iter_mut().for_each(|broker| broker.restart());
    callers.list(0, MESSAGES);

    let commands = |name: &str| {
        let filter = doc! {format!("command.{name}"): "journal"};
        let found = rig.replicas.members[0].find(DATABASE, doc! {"find": "system.profile", "filter": filter});
        assert!(!found.is_empty(), "no {name} was profiled");
        found.into_iter().map(|entry| entry.get_document("command").unwrap().clone())
    };
    for insert in commands("insert") {
        let concern = insert.get_document("writeConcern").unwrap();
        assert!(concern.get_str("w").unwrap() == "majority" && concern.get_bool("j").unwrap(), "{insert}");
    }
    for find in commands("find") {
        let level = find.get_document("readConcern").unwrap().get_str("level").unwrap();
        assert!(matches!(level, "majority" | "linearizable") && !find.contains_key("$readPreference"), "{find}");
    }
}

#[test]
fn a_write_that_times_out_short_of_a_majority_is_not_acknowledged_and_is_done_once() {
    let (mut rig, callers) = with_orders(3);
    let mut round = 0;
    // On a slow machine the broker may notice the outage before it writes, and then the round proves nothing.
    eventually_some("a publish has an unknown outcome", || {
        let message = json!({"key": "a", "payload": round, "request_id": round.to_string()});
        callers.get(0, "/v1/streams/orders");
        let primary = rig.replicas.primary();
        rig.replicas.set_replication(primary, false);
        let (_, outcome) = callers.post(0, MESSAGES, &message);
        assert!(!matches!(outcome, Outcome::Answered(_)), "only the primary had the write");
        rig.replicas.set_replication(primary, true);
        assert_eq!(callers.insist(1, "POST", MESSAGES, &message)["offset"], round);
        round += 1;
        matches!(outcome, Outcome::Unknown).then_some(())
    });
    assert_eq!(column(&callers.list(2, MESSAGES), "payload"), Vec::from_iter(0..round));
}

#[test]
fn a_scheduled_message_fires_though_the_write_of_its_row_seemed_to_fail() {
    let (rig, callers) = with_orders(1);
    callers.insist(0, "POST", MESSAGES, &json!({"key": "a", "payload": "now"}));
    let error = doc! {"code": 64, "errmsg": "waiting for replication timed out"};
    let failure = doc! {"failCommands": ["commitTransaction"], "writeConcernError": error};
    rig.replicas.members[0].fail_point("failCommand", "alwaysOn", failure);
    callers.insist(0, "POST", MESSAGES, &json!({"key": "a", "payload": "later", "delay": "100ms"}));
    let log = eventually_some("it has fired", || Some(callers.list(0, MESSAGES)).filter(|log| log.len() == 2));
    assert_eq!(column(&log, "payload"), ["now", "later"]);
}
