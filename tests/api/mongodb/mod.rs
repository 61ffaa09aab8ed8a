//! What only a deployment on MongoDB has.

mod atlas;
mod brokers;
mod database;
mod documents;
mod guarded_router;
mod links;
mod service_accounts;
mod shards;
mod unreadable;
mod uris;
mod worker;
