//! Receiving and settling, with or without effects.

use axum::http::StatusCode;
use keylane_model::{
    Duration, parse,
    wire::{
        Ack, Extend, KeyQuery, KeyState, NackSpec, ReceiptResults, ReceiveSpec, ReceivedDetails, StatsDetails,
        StepResults, Steps,
    },
};
use utoipa_axum::routes;

use super::Routes;
use crate::{
    admission,
    extract::{Body, Caller, Named, NoQuery, Query},
    reply::{Reply, ok, relay},
};

pub(super) fn routes() -> Routes {
    Routes::default()
        .routes(routes!(receive))
        .routes(routes!(ack))
        .routes(routes!(take_steps))
        .routes(routes!(get_state))
        .routes(routes!(nack))
        .routes(routes!(extend))
        .routes(routes!(stats))
}

/// Lease messages from the front of their lanes
#[utoipa::path(
    post,
    path = "/v1/subscriptions/{subscription}/receive",
    request_body = ReceiveSpec,
    responses((status = 200, body = ReceivedDetails)),
)]
async fn receive(Caller(session): Caller, Named(name): Named, Body(body): Body) -> Reply {
    let request = ReceiveSpec::parse(&body)?;
    admission::receive(request.wait.is_some_and(|wait| wait > Duration::ZERO))?;
    let received = session.receive(&name, request).await?;
    relay(StatusCode::OK, &received, ["", ""])
}

/// Settle messages as done
#[utoipa::path(
    post,
    path = "/v1/subscriptions/{subscription}/ack",
    request_body = Ack,
    responses((status = 200, body = ReceiptResults)),
)]
async fn ack(Caller(session): Caller, Named(name): Named, Body(body): Body) -> Reply {
    ok(session.ack(&name, parse::body(&body)?).await?)
}

/// Ack messages together with their effects
///
/// Each step acks, publishes, writes state and cancels timers: all of that, or none.
#[utoipa::path(
    post,
    path = "/v1/subscriptions/{subscription}/steps",
    request_body = Steps,
    responses((status = 200, body = StepResults)),
)]
async fn take_steps(Caller(session): Caller, Named(name): Named, Body(body): Body) -> Reply {
    ok(session.steps(&name, Steps::parse(&body)?).await?)
}

/// Get a key's state
#[utoipa::path(
    get,
    path = "/v1/subscriptions/{subscription}/state",
    params(KeyQuery),
    responses((status = 200, body = KeyState)),
)]
async fn get_state(Caller(session): Caller, Named(name): Named, Query(query): Query<KeyQuery>) -> Reply {
    ok(session.state(&name, query).await?)
}

/// Give messages back, to be retried or dead-lettered
#[utoipa::path(
    post,
    path = "/v1/subscriptions/{subscription}/nack",
    request_body = NackSpec,
    responses((status = 200, body = ReceiptResults)),
)]
async fn nack(Caller(session): Caller, Named(name): Named, Body(body): Body) -> Reply {
    ok(session.nack(&name, parse::body::<NackSpec>(&body)?).await?)
}

/// Extend leases
#[utoipa::path(
    post,
    path = "/v1/subscriptions/{subscription}/extend",
    request_body = Extend,
    responses((status = 200, body = ReceiptResults)),
)]
async fn extend(Caller(session): Caller, Named(name): Named, Body(body): Body) -> Reply {
    ok(session.extend(&name, parse::body(&body)?).await?)
}

/// Get a subscription's counts
#[utoipa::path(
    get,
    path = "/v1/subscriptions/{subscription}/stats",
    responses((status = 200, body = StatsDetails)),
)]
async fn stats(Caller(session): Caller, Named(name): Named, _: NoQuery) -> Reply {
    ok(session.stats(&name).await?)
}
