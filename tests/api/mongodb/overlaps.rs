//! A quiet stream's next commit, which on a replica set starts before the last one is durable.

use keylane_tests::{Deployment, Mongod, Store, Stream, eventually, offsets};
use serde_json::json;

use crate::{orders_in, race};

pub const WITH_METRICS: [(&str, &str); 1] = [("KEYLANE_METRICS_LISTEN", "127.0.0.1:0")];
pub const OVERLAPPED: &str = "keylane_overlapped_commits_total";

/// Four callers publish at once, two by two with the same idempotency key. So two messages must be stored.
pub fn publish_twins(stream: &Stream, round: u64) {
    let message = |caller| json!({"key": "a", "payload": round, "idempotency_key": format!("{round}-{}", caller / 2)});
    for twins in race(4, |caller| stream.send(message(caller))).chunks(2) {
        assert_eq!(twins[0].status + twins[1].status, 200 + 201);
        assert_eq!(twins[0].json()["id"], twins[1].json()["id"]);
    }
}

#[test]
#[ignore = "needs MongoDB"]
fn commits_that_overlap_know_each_others_idempotency_keys_and_outlast_a_crash() {
    Store::require_mongodb();
    let mongod = Mongod::replica_set();
    let mut deployment = Deployment::on(Store::mongodb(&mongod.uri()), &WITH_METRICS);
    let ((stream, billing), mut rounds) = (orders_in(&deployment.project(), json!({})), 0);
    eventually("commits have overlapped", || {
        (rounds..rounds + 10).for_each(|round| publish_twins(&stream, round));
        rounds += 10;
        deployment.broker.metric(OVERLAPPED) >= 20
    });
    deployment.crash();
    assert_eq!(offsets(&billing.drain()), Vec::from_iter(0..2 * rounds));
}
