//! What only a deployment behind `mongos` has. xtask knows these tests by this module's path.

use keylane_tests::{ADMIN_TOKEN, Deployment, Node, Process, Project, Store, Table, eventually, keylane, offsets};
use mongodb::bson::doc;
use serde_json::json;

use super::guarded_router::GuardedRouter;
use crate::orders_in;

#[test]
#[ignore = "needs a sharded MongoDB"]
fn one_streams_journal_is_spread_and_read_back_in_order() {
    let mut deployment = Deployment::on(Store::sharded(), &[]);
    let (stream, billing) = orders_in(&deployment.project(), json!({}));
    (0..60).for_each(|number| drop(stream.publish("a", number)));
    let spread = deployment.database().spread("journal");
    assert!(spread.len() == 2 && !spread.contains(&0), "{spread:?}");
    deployment.crash();
    assert_eq!(offsets(&billing.drain()), Vec::from_iter(0..60));
}

#[test]
#[ignore = "needs a sharded MongoDB"]
fn a_shard_key_other_than_the_id_is_refused() {
    let store = Store::sharded();
    store.database().shard(&["marks"], doc! {"revision": 1});
    let mut broker = Process::spawn(store.broker_command().env("KEYLANE_LISTEN", "127.0.0.1:0"));
    assert!(!broker.wait().success());
    assert!(
        broker.stderr().contains("marks is sharded on") && broker.stderr().contains("{_id: 1}"),
        "{}",
        broker.stderr()
    );
}

#[test]
#[ignore = "needs a sharded MongoDB"]
fn a_user_with_only_read_write_is_served_and_still_has_its_shard_keys_checked() {
    Store::require_mongodb();
    let router = GuardedRouter::start();
    let command = |role: &str| {
        let mut command = keylane();
        command.arg(role).env("MONGODB_URI", router.uri()).env("KEYLANE_ADMIN_TOKEN", ADMIN_TOKEN);
        command
    };
    router.as_root("admin", doc! {"shardCollection": "keylane.journal", "key": {"_id": "hashed"}});
    let mut nodes = ["broker", "worker"].map(|role| Node::start(command(role)));
    nodes.iter_mut().for_each(Node::wait_until_ready);
    let (stream, billing) = orders_in(&Project::create(&nodes[0].client().with_token(ADMIN_TOKEN)), json!({}));
    stream.publish("a", 0);
    assert_eq!(offsets(&billing.drain()), [0]);
    assert!(!nodes[0].process.stderr().contains("unchecked"), "{}", nodes[0].process.stderr());
    drop(nodes);

    router.as_root("keylane", doc! {"drop": "marks"});
    router.as_root("admin", doc! {"shardCollection": "keylane.marks", "key": {"revision": 1}});
    let mut broker = Process::spawn(command("broker").env("KEYLANE_LISTEN", "127.0.0.1:0"));
    assert!(!broker.wait().success());
    assert!(broker.stderr().contains("marks is sharded on"), "{}", broker.stderr());
}

#[test]
#[ignore = "needs a sharded MongoDB"]
fn a_relay_needs_only_read_write_on_one_database_or_read_for_changes() {
    let (router, project) = (GuardedRouter::start(), Project::shared());
    router.as_root("keylane", doc! {"createUser": "reader", "pwd": "hunter2", "roles": ["read"]});
    let (writer, reader) = (router.uri(), router.uri().replace("app:app", "reader:hunter2"));
    let relay = |words: &str, uri: &str| project.command(&format!("relay {words} --from {uri}"));
    let streams = ["outbox", "orders"].map(|name| {
        Table::at(&writer, name).insert([doc! {"key": "a", "payload": 0}]);
        project.stream(name, json!({}))
    });
    let mut refused = Process::spawn(&mut relay("outbox --collection outbox", &reader));
    assert!(!refused.wait().success() && refused.stderr().contains("readWrite"), "{}", refused.stderr());

    let commands = [
        relay("outbox --collection outbox", &writer),
        relay("orders --collection orders --changes --snapshot", &reader),
    ];
    let _relays = commands.map(Node::ready);
    for stream in streams {
        Table::at(&writer, &stream.name).insert([doc! {"key": "a", "payload": 1}]);
        eventually("both are published", || stream.stats()["messages"] == 2);
    }
}

#[test]
#[ignore = "needs a sharded MongoDB"]
fn a_relays_snapshot_goes_by_id_over_all_shards_so_that_it_can_go_on_from_any() {
    let (store, project) = (Store::sharded(), Project::shared());
    let (stream, uri) = (project.stream("orders", json!({})), store.database().uri());
    store.database().shard(&["orders"], doc! {"_id": "hashed"});
    Table::at(uri, "orders").insert((0..100).map(|id| doc! {"_id": id}));
    let _relay =
        Node::ready(project.command(&format!("relay orders --collection orders --changes --snapshot --from {uri}")));
    eventually("all are published", || stream.stats()["messages"] == 100);
    assert!(
        stream
            .list("/messages")
            .iter()
            .map(|message| &message["payload"]["_id"])
            .eq(&Vec::from_iter((0..100).map(|id| json!(id))))
    );
}
