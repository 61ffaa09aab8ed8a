//! Receiving and settling.

use keylane_model::{
    Duration, parse,
    wire::{Ack, Extend, Nack, ReceiptResults, Receive, Received, SubscriptionStats},
};
use utoipa_axum::routes;

use super::Routes;
use crate::{
    admission,
    extract::{Body, Caller, Named, NoQuery},
    reply::{Reply, ok},
};

pub(super) fn routes() -> Routes {
    Routes::default()
        .routes(routes!(receive))
        .routes(routes!(ack))
        .routes(routes!(nack))
        .routes(routes!(extend))
        .routes(routes!(stats))
}

/// Lease messages from the front of their lanes
#[utoipa::path(
    post,
    path = "/v1/subscriptions/{subscription}/receive",
    request_body = Receive,
    responses((status = 200, body = Received)),
)]
async fn receive(Caller(session): Caller, Named(name): Named, Body(body): Body) -> Reply {
    let request: Receive = parse::body(&body)?;
    admission::expect_reply()?;
    if request.wait.is_some_and(|wait| wait > Duration::ZERO) {
        admission::wait()?;
    }
    ok(session.receive(&name, request).await?)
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

/// Give messages back, to be retried or dead-lettered
#[utoipa::path(
    post,
    path = "/v1/subscriptions/{subscription}/nack",
    request_body = Nack,
    responses((status = 200, body = ReceiptResults)),
)]
async fn nack(Caller(session): Caller, Named(name): Named, Body(body): Body) -> Reply {
    ok(session.nack(&name, parse::body(&body)?).await?)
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
    responses((status = 200, body = SubscriptionStats)),
)]
async fn stats(Caller(session): Caller, Named(name): Named, _: NoQuery) -> Reply {
    ok(session.stats(&name).await?)
}
