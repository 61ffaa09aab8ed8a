//! What is checked and created before a database is used.

use keylane_model::Time;
use mongodb::{
    bson::{Document, doc},
    error::ErrorKind,
};

use super::{
    connection::{Call, is_duplicate},
    shard_keys,
};
use crate::{Collection, Error, FORMAT, Result, Table};

async fn hello(call: &Call) -> Result<Document> {
    Ok(call.database.run_command(doc! {"hello": 1}).await?)
}

fn is_router(hello: &Document) -> bool {
    hello.get_str("msg").is_ok_and(|role| role == "isdbgrid")
}

pub(super) async fn is_behind_a_router(call: Call) -> Result<bool> {
    Ok(is_router(&hello(&call).await?))
}

pub(super) async fn clock(call: Call) -> Result<Time> {
    Ok(Time::from_millis(hello(&call).await?.get_datetime("localTime")?.timestamp_millis().unsigned_abs()))
}

pub(super) async fn prepare(call: Call) -> Result<()> {
    let hello = hello(&call).await?;
    if is_router(&hello) {
        shard_keys::check(&call, collection_names()).await?;
    } else if !hello.contains_key("setName") {
        return Err(Error::Unusable(
            "MongoDB is a standalone server, and Keylane needs a replica set; restart mongod with --replSet rs0 \
             and run rs.initiate() once (one member is enough)"
                .into(),
        ));
    }
    check_format(&call).await?;
    create_collections(&call).await
}

fn collection_names() -> impl Iterator<Item = &'static str> {
    Table::ALL.map(Table::name).into_iter().chain(Collection::ALL.map(Collection::name))
}

async fn check_format(call: &Call) -> Result<()> {
    let cluster = call.database.collection::<Document>(Collection::Cluster.name());
    match cluster.find_one(doc! {"_id": "format"}).await? {
        Some(found) => match found.get_i64("format")? {
            FORMAT => Ok(()),
            newer => Err(Error::newer_format(newer)),
        },
        None => match cluster.insert_one(doc! {"_id": "format", "format": FORMAT}).await {
            Err(error) if !is_duplicate(&error) => Err(error.into()),
            _ => Ok(()),
        },
    }
}

/// Transactions at majority cannot create collections.
async fn create_collections(call: &Call) -> Result<()> {
    const NAMESPACE_EXISTS: i32 = 48;
    let existing = call.database.list_collection_names().await?;
    for name in collection_names().filter(|name| !existing.iter().any(|found| found == name)) {
        if name == Table::State.name() && create_with_small_pages(call, name).await {
            continue;
        }
        if let Err(error) = call.database.create_collection(name).await
            && !matches!(&*error.kind, ErrorKind::Command(failure) if failure.code == NAMESPACE_EXISTS)
        {
            return Err(error.into());
        }
    }
    Ok(())
}

/// For rows that are read at random, each of which costs a whole page. A hosted MongoDB may refuse it.
async fn create_with_small_pages(call: &Call, name: &str) -> bool {
    let engine = doc! {"wiredTiger": {"configString": "leaf_page_max=4KB"}};
    let command = doc! {"create": name, "storageEngine": &engine, "indexOptionDefaults": {"storageEngine": &engine}};
    call.database.run_command(command).await.is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn state_has_small_pages() {
        let stats = |call: Call| async move { Ok(call.database.run_command(doc! {"collStats": "state"}).await?) };
        let stats = crate::contract::mongodb().await.0.run(stats).await.unwrap();
        let settings = stats.get_document("wiredTiger").unwrap().get_str("creationString").unwrap();
        assert!(settings.contains("leaf_page_max=4KB"), "{settings}");
    }
}
