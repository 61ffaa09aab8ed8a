//! The databases that releases have written stay readable, and damage to one is never passed over.
//!
//! `databases/` has a directory for each release. Add a database with `cargo xtask test stored -- --ignored NAME`,
//! where `NAME` is the test that writes it, and never rewrite one that a release which is out has written.

mod archive;
mod bundles;
mod care;
mod contents;
mod damage;
mod flow;
mod level_3;
mod sqs;
mod steps;

use keylane_tests::{Deployment, Process, Store, Stream, Subscription, keys, setting};
use redb::TableDefinition;
use serde_json::{Value, json};

use crate::archive::Archive;

fn empty_mongodb() -> Store {
    Store::mongodb(&setting("KEYLANE_TEST_MONGODB_URI"))
}

#[test]
fn the_embedded_store_of_each_release_opens_and_drains() {
    for archive in Archive::all("embedded") {
        contents::drain(&Deployment::on(archive.unpack(), &[]), &archive.notes());
    }
}

#[test]
fn the_mongodb_database_of_each_release_opens_and_drains() {
    for archive in Archive::all("mongodb") {
        contents::drain(&Deployment::on(archive.dump().load(), &[]), &archive.notes());
    }
}

#[test]
fn the_embedded_store_with_flow_control_opens_and_drains() {
    for archive in Archive::all("embedded-flow") {
        flow::drain(&Deployment::on(archive.unpack(), &[]), &archive.notes());
    }
}

#[test]
fn the_mongodb_database_with_flow_control_opens_and_drains() {
    for archive in Archive::all("mongodb-flow") {
        flow::drain(&Deployment::on(archive.dump().load(), &[]), &archive.notes());
    }
}

#[test]
fn the_embedded_store_at_level_3_opens_and_drains() {
    for archive in Archive::all("embedded-level-3") {
        level_3::drain(&Deployment::on(archive.unpack(), level_3::SETTINGS), &archive.notes());
    }
}

#[test]
fn the_mongodb_database_at_level_3_opens_and_drains() {
    for archive in Archive::all("mongodb-level-3") {
        level_3::drain(&Deployment::on(archive.dump().load(), level_3::SETTINGS), &archive.notes());
    }
}

#[test]
fn the_embedded_store_with_steps_opens_and_drains() {
    for archive in Archive::all("embedded-steps") {
        steps::drain(&Deployment::on(archive.unpack(), steps::SETTINGS), &archive.notes());
    }
}

#[test]
fn the_mongodb_database_with_steps_opens_and_drains() {
    for archive in Archive::all("mongodb-steps") {
        steps::drain(&Deployment::on(archive.dump().load(), steps::SETTINGS), &archive.notes());
    }
}

#[test]
fn the_embedded_store_with_erasures_and_repairs_opens_and_drains() {
    for archive in Archive::all("embedded-care") {
        care::drain(&Deployment::on(archive.unpack(), &[]), &archive.notes());
    }
}

#[test]
fn the_mongodb_database_with_erasures_and_repairs_opens_and_drains() {
    for archive in Archive::all("mongodb-care") {
        care::drain(&Deployment::on(archive.dump().load(), &[]), &archive.notes());
    }
}

#[test]
fn the_embedded_store_with_sqs_queues_opens_and_drains() {
    for archive in Archive::all("embedded-sqs") {
        sqs::drain(&Deployment::on(archive.unpack(), &[]), &archive.notes());
    }
}

#[test]
fn the_mongodb_database_with_sqs_queues_opens_and_drains() {
    for archive in Archive::all("mongodb-sqs") {
        sqs::drain(&Deployment::on(archive.dump().load(), &[]), &archive.notes());
    }
}

#[test]
fn the_embedded_store_with_bundles_opens_and_drains() {
    for archive in Archive::all("embedded-bundles") {
        bundles::drain(&Deployment::on(archive.unpack(), &[]), &archive.notes());
    }
}

#[test]
fn the_mongodb_database_with_bundles_opens_and_drains() {
    for archive in Archive::all("mongodb-bundles") {
        let mut dump = archive.dump();
        assert!(["scheduled", "dead_letters"].iter().all(|table| (1..50).contains(&dump.collection(table).len())));
        bundles::drain(&Deployment::on(dump.load(), &[]), &archive.notes());
    }
}

#[test]
fn keys_that_an_earlier_release_stored_are_erased_from_every_document() {
    const TEXTS: [&str; 4] = ["before/", "after/", "card declined", "timed out"];
    for archive in Archive::all("mongodb") {
        let (deployment, notes) = (Deployment::on(archive.dump().load(), &[]), archive.notes());
        let (client, database) = (contents::client(&deployment, &notes), deployment.database());
        let (orders, billing) =
            (Stream::existing(&client, "orders"), Subscription::existing(&client, "billing", "orders"));
        assert!(TEXTS.iter().all(|text| !database.collections_with(text).is_empty()));
        let mut erasures = Vec::new();
        for era in ["before", "after"] {
            let names = ["acked", "dead", "retrying", "leased", "paused", "never"];
            erasures.extend(names.map(|name| orders.erase(json!({"key": format!("{era}/{name}")}))));
            billing.ack(&notes[era]["leased"]);
        }
        erasures.iter().for_each(|erased| orders.wait_until_erased(erased));
        assert_eq!(TEXTS.map(|text| database.collections_with(text)), [[""; 0]; 4]);
        assert_eq!(keys(&billing.list("/dead-letters")), ["old"]);
        contents::assert_refunds_drain(&client);
    }
}

#[test]
fn each_database_has_rows_of_the_format_that_its_features_need_and_none_newer() {
    for (kind, newest) in [("mongodb", 1), ("mongodb-flow", 2), ("mongodb-level-3", 3), ("mongodb-steps", 3)] {
        let mut dump = Archive::current(kind).dump();
        for table in ["journal", "snapshots"] {
            // A snapshot's format is at the start of its first part.
            let rows = dump.collection(table).iter().filter(|row| table == "journal" || damage::word(row, 3) == 0);
            let formats = rows.map(|row| row.get_binary_generic("v").unwrap()[0]);
            assert_eq!(formats.max(), Some(newest), "the {table} of {kind}");
        }
    }
}

#[test]
fn the_databases_of_this_release_have_rows_of_every_kind() {
    let [mut plain, mut with_steps] = ["mongodb", "mongodb-steps"].map(|kind| Archive::current(kind).dump());
    for table in keylane_tests::ROW_COLLECTIONS {
        let dump = if table == "state" { &mut with_steps } else { &mut plain };
        assert!(!dump.collection(table).is_empty(), "it has no {table}");
    }
}

#[test]
fn an_embedded_store_of_a_newer_format_is_refused() {
    let store = Archive::current("embedded").unpack();
    let database = redb::Database::open(archive::embedded_file(&store)).unwrap();
    let transaction = database.begin_write().unwrap();
    transaction.open_table(TableDefinition::<&str, i64>::new("format")).unwrap().insert("format", 99).unwrap();
    transaction.commit().unwrap();
    drop(database);
    assert_too_new(store.broker_command());
}

#[test]
fn a_mongodb_database_of_a_newer_format_is_refused() {
    let mut dump = Archive::current("mongodb").dump();
    let format = dump.collection("cluster").iter_mut().find(|document| document.contains_key("format"));
    format.unwrap().insert("format", 99_i64);
    let store = dump.load();
    assert_too_new(store.broker_command());
    let mut worker = keylane_tests::keylane();
    worker.arg("worker").env("MONGODB_URI", archive::uri(&store));
    assert_too_new(worker);
}

#[track_caller]
fn assert_too_new(mut command: std::process::Command) {
    let mut process = Process::spawn(command.env("KEYLANE_LISTEN", "127.0.0.1:0"));
    assert!(!process.wait().success());
    let error = process.stderr();
    assert!(error.contains("format 99") && error.contains("run a newer Keylane"), "{error}");
}

#[test]
#[ignore = "it writes the committed files"]
fn write_the_databases_of_this_release() {
    write("", &[], contents::fill);
}

#[test]
#[ignore = "it writes the committed files"]
fn write_the_databases_with_flow_control() {
    write("-flow", &[], flow::fill);
}

#[test]
#[ignore = "it writes the committed files"]
fn write_the_databases_at_level_3() {
    write("-level-3", level_3::SETTINGS, level_3::fill);
}

#[test]
#[ignore = "it writes the committed files"]
fn write_the_databases_with_steps() {
    write("-steps", steps::SETTINGS, steps::fill);
}

#[test]
#[ignore = "it writes the committed files"]
fn write_the_databases_with_erasures_and_repairs() {
    write("-care", &[], care::fill);
}

#[test]
#[ignore = "it writes the committed files"]
fn write_the_databases_with_sqs_queues() {
    write("-sqs", &[], sqs::fill);
}

#[test]
#[ignore = "it writes the committed files"]
fn write_the_databases_with_bundles() {
    write("-bundles", &[], bundles::fill);
}

fn write(suffix: &str, settings: &[(&str, &str)], fill: fn(&Deployment) -> Value) {
    for (kind, store) in [("embedded", Store::embedded()), ("mongodb", empty_mongodb())] {
        let mut deployment = Deployment::on(store, settings);
        let notes = fill(&deployment);
        deployment.broker.process.terminate();
        assert!(deployment.broker.process.wait().success());
        Archive::current(&format!("{kind}{suffix}")).save(&deployment.store, &notes);
    }
}
