//! Publishing, and reading a stream's messages.

use axum::http::StatusCode;
use keylane_model::{
    MessageId, parse,
    wire::{
        BatchSpec, BrowseQuery, Checkpoint, CheckpointName, KeyQuery, MessageDetails, Page, PageQuery, PublishSpec,
        Published, PublishedBatch, ScheduledDetails, ScheduledQuery, SearchQuery, SearchResults, TimerName,
        TraceDetails,
    },
};
use utoipa_axum::routes;

use super::Routes;
use crate::{
    admission,
    extract::{Body, Caller, Id, Last, Named, NoQuery, Query},
    reply::{Reply, created_or_ok, no_content, ok, relay},
};

pub(super) fn routes() -> Routes {
    Routes::default()
        .routes(routes!(publish, browse))
        .routes(routes!(publish_batch))
        .routes(routes!(list_checkpoints))
        .routes(routes!(get_checkpoint, delete_checkpoint))
        .routes(routes!(list_scheduled))
        .routes(routes!(cancel))
        .routes(routes!(cancel_timer))
        .routes(routes!(trace))
        .routes(routes!(search))
}

/// Publish a message
///
/// Answers once it is durable.
#[utoipa::path(
    post,
    path = "/v1/streams/{stream}/messages",
    request_body = PublishSpec,
    responses(
        (status = 201, body = Published),
        (status = 200, body = Published, description = "A duplicate, so nothing was stored"),
    ),
)]
async fn publish(Caller(session): Caller, Named(name): Named, Body(body): Body) -> Reply {
    let published = session.publish(&name, parse::body::<PublishSpec>(&body)?).await?;
    created_or_ok((!published.duplicate, published))
}

/// List the messages in a stream's log
#[utoipa::path(
    get,
    path = "/v1/streams/{stream}/messages",
    params(BrowseQuery),
    responses((status = 200, body = Page<MessageDetails>)),
)]
async fn browse(Caller(session): Caller, Named(name): Named, Query(query): Query<BrowseQuery>) -> Reply {
    admission::expect_page().await?;
    ok(session.browse(&name, query).await?)
}

/// Publish messages, all or none
#[utoipa::path(
    post,
    path = "/v1/streams/{stream}/messages/batch",
    request_body = BatchSpec,
    responses((status = 201, body = PublishedBatch)),
)]
async fn publish_batch(Caller(session): Caller, Named(name): Named, Body(body): Body) -> Reply {
    let messages = session.publish_batch(&name, BatchSpec::parse(&body)?).await?;
    relay(StatusCode::CREATED, &messages, [r#"{"messages":"#, "}"])
}

/// List a stream's checkpoints
#[utoipa::path(
    get,
    path = "/v1/streams/{stream}/checkpoints",
    params(PageQuery),
    responses((status = 200, body = Page<Checkpoint>)),
)]
async fn list_checkpoints(Caller(session): Caller, Named(name): Named, Query(query): Query<PageQuery>) -> Reply {
    admission::expect_page().await?;
    ok(session.checkpoints(&name, query).await?)
}

/// Get a checkpoint
///
/// Its `value` is null if there is none.
#[utoipa::path(
    get,
    path = "/v1/streams/{stream}/checkpoints/{name}",
    params(("name" = CheckpointName, Path, description = "As in the batches that move it.")),
    responses((status = 200, body = Checkpoint)),
)]
async fn get_checkpoint(
    Caller(session): Caller,
    Named(stream): Named,
    Last(name): Last<CheckpointName>,
    _: NoQuery,
) -> Reply {
    ok(session.checkpoint(&stream, name).await?)
}

/// Delete a checkpoint
///
/// It succeeds even if there is none.
#[utoipa::path(
    delete,
    path = "/v1/streams/{stream}/checkpoints/{name}",
    params(("name" = CheckpointName, Path, description = "As in the batches that move it.")),
    responses((status = 204)),
)]
async fn delete_checkpoint(
    Caller(session): Caller,
    Named(stream): Named,
    Last(name): Last<CheckpointName>,
    _: NoQuery,
) -> Reply {
    no_content(session.delete_checkpoint(&stream, name).await?)
}

/// List scheduled messages, soonest first
#[utoipa::path(
    get,
    path = "/v1/streams/{stream}/scheduled",
    params(ScheduledQuery),
    responses((status = 200, body = Page<ScheduledDetails>)),
)]
async fn list_scheduled(Caller(session): Caller, Named(name): Named, Query(query): Query<ScheduledQuery>) -> Reply {
    admission::expect_page().await?;
    ok(session.scheduled(&name, query).await?)
}

/// Cancel a scheduled message
#[utoipa::path(
    delete,
    path = "/v1/streams/{stream}/scheduled/{id}",
    params(("id" = MessageId, Path, description = "The `id` that the publish answered with.")),
    responses((status = 204)),
)]
async fn cancel(Caller(session): Caller, Named(name): Named, Id(id): Id<MessageId>, _: NoQuery) -> Reply {
    no_content(session.cancel(&name, id).await?)
}

/// Cancel a named timer
///
/// It succeeds even if none is pending.
#[utoipa::path(
    delete,
    path = "/v1/streams/{stream}/timers/{name}",
    params(("name" = TimerName, Path, description = "The `timer` that it was published with."), KeyQuery),
    responses((status = 204)),
)]
async fn cancel_timer(
    Caller(session): Caller,
    Named(name): Named,
    Last(timer): Last<TimerName>,
    Query(query): Query<KeyQuery>,
) -> Reply {
    no_content(session.cancel_timer(&name, timer, query).await?)
}

/// Trace a message through its subscriptions
#[utoipa::path(
    get,
    path = "/v1/messages/{id}",
    params(("id" = MessageId, Path, description = "The `id` that the publish answered with.")),
    responses((status = 200, body = TraceDetails)),
)]
async fn trace(Caller(session): Caller, Id(id): Id<MessageId>, _: NoQuery) -> Reply {
    admission::expect_page().await?;
    ok(session.trace(id).await?)
}

/// Find messages by id, key or indexed header, newest first
///
/// It covers the streams that the caller may read.
#[utoipa::path(get, path = "/v1/search", params(SearchQuery), responses((status = 200, body = SearchResults)))]
async fn search(Caller(session): Caller, Query(query): Query<SearchQuery>) -> Reply {
    ok(session.search(query).await?)
}
