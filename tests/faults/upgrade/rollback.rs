//! What the released build does with a database whose level has risen, after a rollback or a long sleep.

use keylane_tests::{Build, Node, Stream, Subscription, eventually, offsets, text};
use serde_json::{Value, json};

use super::{
    features::{self, enforces_max_lease, interrupt, outlasts_max_lease, put_max_lease},
    level::{assert_refused_for, once_allowed},
    site::{self, Site, switch},
};
use crate::rig;

#[track_caller]
fn assert_in_force(stream: &Stream, subscription: &Subscription) {
    assert_eq!(features::settings(subscription)["max_lease"], "2h");
    assert!(enforces_max_lease(stream, subscription));
}

/// The released build serves the subscription, replaces its settings, and writes snapshots of it.
fn work_as_released(site: &Site, stream: &Stream, billing: &Subscription) {
    assert!(features::settings(billing).get("max_lease").is_none());
    assert!(!enforces_max_lease(stream, billing));
    billing.configure(json!({"max_in_flight": 7}));
    let (snapshots, first_entries) = (site.documents("snapshots"), site.documents("journal"));
    stream.expire_all();
    eventually("snapshots have taken the place of the journal's start", || {
        let journal = site.documents("journal");
        site.documents("snapshots") != snapshots && first_entries.iter().any(|entry| !journal.contains(entry))
    });
}

#[test]
#[ignore = "needs the released build; `cargo xtask test upgrade` runs it"]
fn max_lease_outlives_a_rollback_and_is_enforced_again_after_the_next_upgrade() {
    let site = Site::start();
    let mut broker = site.broker(Build::Present);
    let project = site::project(&broker);
    let (stream, refunds) = (project.stream("orders", json!({})), project.stream("refunds", json!({})));
    put_max_lease(&stream, "billing").expect(201);
    put_max_lease(&refunds, "refunding").expect(201);
    let billing = Subscription::existing(&project, "billing", "orders");
    assert_in_force(&stream, &billing);
    // The released build has to read this build's snapshots too.
    stream.expire_all();
    eventually("there is a snapshot", || !site.documents("snapshots").is_empty());
    assert_in_force(&stream, &billing);

    switch(&mut broker, Build::Released);
    let mut worker = site.worker(Build::Released);
    work_as_released(&site, &stream, &billing);
    project.delete("/v1/subscriptions/refunding").expect(204);
    let namesake = refunds.subscribe("refunding", json!({}));
    assert_eq!(site.level(), 3);

    switch(&mut broker, Build::Present);
    switch(&mut worker, Build::Present);
    assert_in_force(&stream, &billing);
    assert_eq!(features::settings(&billing)["max_in_flight"], 7);
    assert!(features::settings(&namesake)["max_lease"].is_null() && !enforces_max_lease(&refunds, &namesake));
}

#[test]
#[ignore = "needs the released build; `cargo xtask test upgrade` runs it"]
fn max_lease_outlives_a_released_broker_that_slept_while_the_level_rose() {
    let site = Site::start();
    let [mut released, mut present] = [Build::Released, Build::Present].map(|build| site.broker(build));
    let (_worker, project) = (site.worker(Build::Released), site::project(&present));
    let [stream, other] = site::a_stream_each(&project, [&mut released, &mut present]);
    let billing = stream.subscribe("billing", json!({}));

    released.process.freeze();
    once_allowed(|| put_max_lease(&stream, "billing")).ok();
    assert_in_force(&stream, &billing);

    wake(&mut released, &mut present);
    let at_released = project.at(&released.client());
    work_as_released(&site, &stream.through(at_released.clone()), &billing.through(at_released));
    // The level stays where it is, but every further use waits for this broker too.
    assert_refused_for(&released, &put_max_lease(&other, "shipping"));
    assert_eq!(site.level(), 3);

    rig::stop(&mut released);
    assert_in_force(&stream, &billing);
    assert_eq!(features::settings(&billing)["max_in_flight"], 7);
}

/// Returns once the other broker has given it its streams back.
fn wake(sleeper: &mut Node, other: &mut Node) {
    let meanwhile = other.owned_streams();
    sleeper.process.thaw();
    eventually("its streams go back to it", || other.owned_streams() < meanwhile);
    sleeper.wait_until_ready();
}

/// Publishes three messages of one key, and leases the first.
fn start_work(stream: &Stream) -> (Subscription, Value) {
    let billing = stream.subscribe("billing", json!({}));
    stream.publish_keys("a a a");
    let leased = billing.take();
    (billing, leased)
}

fn assert_too_new(stream: &Stream, billing: &Subscription) {
    eventually("the broker says why", || stream.client.get(&stream.path("/messages")).text().contains("format 3"));
    for reply in [stream.send(json!({"key": "a", "payload": 0})), billing.post("/receive", json!({}))] {
        let problem = reply.refused(503, "unavailable");
        let detail = text(&problem["detail"]);
        assert!(detail.contains("format 3") && detail.contains("run a newer Keylane"), "{reply}");
    }
}

fn assert_nothing_is_lost(billing: &Subscription, interrupted: &Value) {
    assert_eq!(billing.stats()["in_flight"], 1);
    assert!(!outlasts_max_lease(billing, interrupted));
    assert_eq!(billing.ack(interrupted), "ok");
    assert_eq!(offsets(&billing.drain()), [1, 2]);
}

#[test]
#[ignore = "needs the released build; `cargo xtask test upgrade` runs it"]
fn after_a_rollback_only_a_stream_with_an_interrupted_lease_is_refused_and_it_loses_nothing() {
    let site = Site::start();
    let mut broker = site.broker(Build::Present);
    let project = site::project(&broker);
    let (stream, refunds) = (project.stream("orders", json!({})), project.stream("refunds", json!({})));
    let (refunding, (billing, leased)) = (refunds.subscribe("refunding", json!({})), start_work(&stream));
    refunds.publish("a", 0);
    assert_eq!(interrupt(&billing, &leased).ok()["count"], 1);

    switch(&mut broker, Build::Released);
    let _worker = site.worker(Build::Released);
    assert_too_new(&stream, &billing);
    refunds.publish("a", 1);
    assert_eq!(offsets(&refunding.drain()), [0, 1]);
    // So the released worker has made a whole round.
    let entries = site.documents("journal").len();
    project.delete(&refunds.path("")).expect(204);
    eventually("the worker purges", || site.documents("journal").len() < entries);

    switch(&mut broker, Build::Present);
    assert_nothing_is_lost(&billing, &leased);
}

#[test]
#[ignore = "needs the released build; `cargo xtask test upgrade` runs it"]
fn a_released_owner_that_slept_through_an_interrupt_refuses_its_stream_and_loses_nothing() {
    let site = Site::start();
    let [mut released, mut present] = [Build::Released, Build::Present].map(|build| site.broker(build));
    let project = site::project(&present);
    let [stream, other] = site::a_stream_each(&project, [&mut released, &mut present]);
    let (billing, leased) = start_work(&stream);

    released.process.freeze();
    assert_eq!(once_allowed(|| interrupt(&billing, &leased)).ok()["count"], 1);
    wake(&mut released, &mut present);
    let at_released = project.at(&released.client());
    assert_too_new(&stream.through(at_released.clone()), &billing.through(at_released.clone()));
    other.through(at_released).publish("a", 0);

    rig::stop(&mut released);
    eventually("the stream is served again", || stream.client.get(&stream.path("/messages")).status == 200);
    assert_nothing_is_lost(&billing, &leased);
}

#[test]
#[ignore = "needs the released build; `cargo xtask test upgrade` runs it"]
fn a_flood_leaves_the_way_back_open_at_level_2_and_a_stream_with_bundles_is_refused() {
    let site = Site::start();
    let mut broker = site.broker(Build::Present);
    let project = site::project(&broker);
    let [early, late] = ["early", "late"].map(|name| project.stream(name, json!({})));
    let schedule = |stream: &Stream| {
        stream.flood();
        stream.publish_all((0..100).map(|_| json!({"key": "a", "payload": 0, "delay": "1h"})));
        assert_eq!(stream.list("/scheduled").len(), 100);
    };
    schedule(&early);
    assert!(site.newest_format() < 3 && site.level() == 2);
    late.raise_level();
    schedule(&late);
    let billing = late.subscribe("billing", json!({}));

    switch(&mut broker, Build::Released);
    assert_eq!(early.list("/scheduled").len(), 100);
    assert_too_new(&late, &billing);
    switch(&mut broker, Build::Present);
    assert_eq!(late.list("/scheduled").len(), 100);
}
