//! Dead letters and scheduled messages that came in bulk, and so share documents.

use keylane_tests::{
    Deployment, Mongod, Project, Store, Stream, Subscription, assert_has, clock, column, eventually, ids, number,
};
use serde_json::{Value, json};

use crate::numbered;

const COUNT: u64 = 600;
const KEYS: u64 = 200;

fn bundling(project: &Project) -> (Stream, Subscription) {
    let stream = project.stream("orders", json!({}));
    stream.raise_level();
    stream.flood();
    let billing = stream.subscribe("billing", json!({"start": "latest"}));
    (stream, billing)
}

fn schedule(stream: &Stream, time: &str) -> Vec<Value> {
    let due = |mut message: Value| {
        message["deliver_at"] = json!(time);
        message
    };
    stream.publish_all(numbered(COUNT, KEYS).map(due))
}

fn kill(stream: &Stream, billing: &Subscription) -> Vec<Value> {
    let published = stream.publish_all(numbered(COUNT, KEYS));
    for error in ["declined", "timed out"].repeat(COUNT as usize / 200) {
        let receipts = column(&billing.take_ready(), "receipt");
        billing.post("/nack", json!({"receipts": receipts, "action": "dead_letter", "error": error})).ok();
    }
    assert_eq!(ids(&billing.list("/dead-letters")), ids(&published));
    published
}

fn of_key(all: &[Value], key: usize) -> impl Iterator<Item = &Value> {
    all.iter().skip(key).step_by(KEYS as usize)
}

#[test]
#[ignore = "needs MongoDB"]
fn they_take_few_documents_but_only_once_something_else_has_raised_the_level() {
    Store::require_mongodb();
    let deployment = Deployment::start();
    let (project, rows) = (deployment.project(), |collection| deployment.database().rows(collection));
    let early = project.stream("early", json!({}));
    early.flood();
    schedule(&early, "2999-01-01T00:00:00Z");
    assert_eq!((early.list("/scheduled").len() as u64, rows("scheduled")), (COUNT, 2 * COUNT));

    let (stream, billing) = bundling(&project);
    schedule(&stream, "2999-01-01T00:00:00Z");
    kill(&stream, &billing);
    assert!(rows("scheduled") - 2 * COUNT < COUNT / 10, "{}", rows("scheduled"));
    assert!(rows("dead_letters") < COUNT / 2, "{}", rows("dead_letters"));

    billing.operate("/dead-letters/discard", json!({"all": true}));
    assert_eq!((billing.list("/dead-letters").len(), rows("dead_letters")), (0, 0));
}

#[test]
fn scheduled_ones_are_found_cancelled_and_weighed_through_a_crash() {
    let mut deployment = Deployment::start();
    let project = deployment.project();
    let (stream, _) = bundling(&project);
    let mut all = schedule(&stream, "2999-01-01T00:00:00Z");
    assert_eq!(ids(&stream.list("/scheduled?key=k7&limit=2")), ids(of_key(&all, 7)));
    let cancelled = all.remove(70);
    stream.cancel(&cancelled).expect(204);
    let bytes = stream.list("/scheduled").into_iter().map(|it| format!("{}{}", it["key"], it["payload"]).len() - 2);
    let bytes = bytes.sum::<usize>() as u64;

    deployment.crash();
    assert_eq!(ids(&stream.list("/scheduled")), ids(&all));
    assert_eq!([&cancelled, &all[70]].map(|it| stream.trace(it).ok()["state"].take()), ["cancelled", "scheduled"]);
    // Only the new owner can report this one.
    stream.send(json!({"key": "k", "payload": "x".repeat(9997), "delay": "1h"})).expect(201);
    let stored = || number(&project.get("/v1/quotas").ok()["usage"]["stored_bytes"]);
    eventually("they are weighed", || stored().abs_diff(bytes + 10_000) <= COUNT);
}

#[test]
fn scheduled_ones_fire_once_and_in_order_among_those_that_are_alone() {
    let deployment = Deployment::start();
    let (stream, _) = bundling(&deployment.project());
    let time = clock::spelled(clock::now() + clock::SECOND);
    let message = |index: u64| {
        let padding = "x".repeat(if index.is_multiple_of(50) { 3000 } else { 0 });
        json!({"key": "a", "payload": padding, "deliver_at": time})
    };
    let all = stream.publish_all((0..1000).map(message));
    eventually("all have fired", || stream.stats()["scheduled"] == 0);
    assert_eq!(ids(&stream.list("/messages")), ids(&all));
    assert!(stream.list("/scheduled").is_empty());
}

#[test]
#[ignore = "needs MongoDB"]
fn named_timers_share_their_pointers_by_key_and_leave_none_behind() {
    Store::require_mongodb();
    let mut deployment = Deployment::start();
    let (stream, _) = bundling(&deployment.project());
    let arm = |count, time: &str| {
        stream.publish_all(numbered(count, KEYS).zip(0..).map(|(mut message, index)| {
            message["timer"] = json!(format!("t{}", index / KEYS));
            message["deliver_at"] = json!(time);
            message
        }))
    };
    let first = arm(COUNT, "2998-01-01T00:00:00Z");
    assert_eq!(ids(&stream.list("/scheduled?key=k7")), ids(of_key(&first, 7)));
    let pointers = deployment.database().rows("scheduled") - 2 * COUNT;
    assert!(pointers < COUNT / 10, "{pointers}");

    let again = arm(KEYS, "2999-01-01T00:00:00Z");
    deployment.crash();
    assert_eq!(ids(&stream.list("/scheduled?key=k7")), ids(of_key(&first, 7).skip(1).chain([&again[7]])));

    arm(COUNT, "2001-01-01T00:00:00Z");
    assert_eq!((stream.list("/scheduled").len(), deployment.database().rows("scheduled")), (0, 0));
}

#[test]
fn letters_are_grouped_redriven_and_expired_through_a_crash() {
    let mut deployment = Deployment::start();
    let (stream, billing) = bundling(&deployment.project());
    let all = kill(&stream, &billing);
    deployment.crash();
    let groups = billing.list("/dead-letters/groups");
    assert_has(
        json!(groups),
        json!([{"signature": "declined", "count": 300}, {"example_error": "timed out", "count": 300}]),
    );
    assert_eq!(ids(&billing.list("/dead-letters?key=k7")), ids(of_key(&all, 7)));
    assert_eq!(billing.trace(&all[70])["state"], "dead_lettered");

    let redrive = |selector| number(&billing.operate("/dead-letters/redrive", selector)["count"]);
    assert_eq!(redrive(json!({"key": "k7"})), 3);
    assert_eq!(ids(&billing.drain()), ids(of_key(&all, 7)));
    assert_eq!(redrive(json!({"message_ids": [all[150]["id"]]})), 1);
    assert_eq!(redrive(json!({"signature": "declined"})), 297);
    assert_eq!(billing.drain().len(), 298);
    assert_eq!(billing.list("/dead-letters?signature=timed+out").len(), 299);

    billing.configure(json!({"start": "latest", "dead_letter_retention": "1s"}));
    eventually("the rest have expired", || billing.stats()["dead_letters"] == 0);
    assert!(billing.list("/dead-letters").is_empty());
}

#[test]
#[ignore = "needs MongoDB"]
fn an_erasure_takes_its_key_out_of_each_bundle_and_leaves_the_neighbours() {
    Store::require_mongodb();
    let deployment = Deployment::start();
    let (stream, billing) = bundling(&deployment.project());
    let stores =
        || ["scheduled", "dead_letters"].map(|it| deployment.database().collections_with("k177").contains(&it.into()));
    schedule(&stream, "2999-01-01T00:00:00Z");
    kill(&stream, &billing);
    assert_eq!(stores(), [true; 2]);

    stream.wait_until_erased(&stream.erase(json!({"key": "k177"})));
    assert_eq!(stores(), [false; 2]);
    stream.wait_until_erased(&stream.erase(json!({"key_prefix": "k19"})));
    let left = COUNT as usize - 3 * (1 + 11);
    assert_eq!([stream.list("/scheduled").len(), billing.list("/dead-letters").len()], [left; 2]);
}

#[test]
#[ignore = "needs MongoDB"]
fn letters_that_die_during_a_read_reach_their_stream_in_order() {
    const LETTERS: u64 = 4000;
    const KEYS: u64 = 20;
    Store::require_mongodb();
    let mongod = Mongod::with_slow_reads(60);
    let deployment = Deployment::on(Store::mongodb(&mongod.uri()), &[]);
    let project = deployment.project();
    let ((stream, billing), failed) = (bundling(&project), project.stream("failed", json!({})));
    billing.configure(json!({"start": "latest", "dead_letter_stream": "failed"}));
    // A large one stays alone, and the next of its key goes into a bundle.
    let padding = |index: u64| "x".repeat(if index.is_multiple_of(7) { 2500 } else { 0 });
    stream.publish_all((0..LETTERS).map(|index| json!({"key": index % KEYS, "payload": [index, padding(index)]})));
    for _ in 0..LETTERS / KEYS {
        let receipts = column(&billing.take_ready(), "receipt");
        billing.post("/nack", json!({"receipts": receipts, "action": "dead_letter"})).ok();
    }

    eventually("all have moved", || failed.stats()["messages"] == LETTERS);
    let mut moved = Vec::from_iter(failed.list("/messages").iter().map(|it| number(&it["payload"][0])));
    moved.sort_by_key(|index| index % KEYS);
    assert_eq!(moved.windows(2).find(|pair| pair[0] % KEYS == pair[1] % KEYS && pair[0] >= pair[1]), None);
}
