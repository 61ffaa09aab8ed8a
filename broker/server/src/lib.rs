//! The HTTP API. It reads requests and writes replies; every rule lies behind it, in the engine and the model.

mod admission;
mod bounds;
mod extract;
mod linger;
mod listener;
mod metrics;
mod openapi;
mod pages;
mod peers;
mod probes;
mod reply;
mod routes;
mod sqs;
mod tls;

use std::sync::Arc;

use axum::{Router, extract::Request, http::request::Parts, middleware, response::Response, routing::get};
use keylane_api::Broker;
use keylane_model::Code;
pub use keylane_sqs::Account;
use keylane_sqs::Endpoint;

use self::{admission::Gate, pages::Audience};
pub use self::{
    bounds::Bounds,
    listener::Server,
    metrics::metrics,
    peers::HttpPeers,
    probes::{Readiness, status},
    tls::{Tls, TlsError},
};

/// A broker's routes.
pub fn api(
    broker: Arc<Broker>,
    readiness: Readiness,
    bounds: &Bounds,
    dashboard: keylane_dashboard::Options,
    sqs_account: Account,
) -> Router {
    let (routes, paths) = routes::all().split_for_parts();
    let description = openapi::describe(paths);
    let endpoint = Endpoint { broker: broker.clone(), account: sqs_account, is_tls: dashboard.is_tls };
    let prefix = dashboard.path_prefix.clone();
    let pages = keylane_dashboard::routes(broker.clone(), dashboard, description.clone());
    let description = reply::json_bytes(&description);
    let gate = Gate::new(bounds, broker.node().reply_memory().clone());
    let description = Router::new().route("/openapi.json", get(async move || reply::json_response(description)));
    let routes = routes
        .merge(peers::routes(gate.clone()))
        .with_state(broker)
        .merge(description.clone())
        .merge(prefix.mount(pages.route_layer(middleware::from_fn(pages::admit)), description))
        .merge(probes::routes(readiness));
    // SDKs send to the root or to a queue's URL. No route takes either, so native calls pay nothing for this.
    let endpoint = Arc::new(endpoint);
    let or_sqs = |refuse: fn(Audience, &Parts) -> Response| {
        let endpoint = endpoint.clone();
        async move |request: Request| match request.into_parts() {
            (parts, body) if keylane_sqs::is_meant(&parts) => sqs::serve(&endpoint, parts, body).await,
            (parts, _) => refuse(Audience::of(&parts.uri, &parts.headers), &parts),
        }
    };
    let routes = routes.fallback(or_sqs(unknown)).method_not_allowed_fallback(or_sqs(wrong_method));
    // One layer for both, since each layer copies those below it for every request.
    routes.layer(middleware::from_fn(move |request, next| gate.with_pass(metrics::observe(request, next))))
}

/// The routes of a process that is not a broker.
pub fn probes(readiness: Readiness) -> Router {
    let routes = probes::routes(readiness).fallback(async |request: Parts| unknown(Audience::Program, &request));
    routes.method_not_allowed_fallback(async |request: Parts| wrong_method(Audience::Program, &request))
}

fn unknown(audience: Audience, _: &Parts) -> Response {
    audience.refuse(Code::NotFound.because(match audience {
        Audience::Person => "There is no such page.",
        Audience::Program => "There is no such route. GET /openapi.json lists them all.",
    }))
}

fn wrong_method(audience: Audience, request: &Parts) -> Response {
    let method = keylane_model::quoted(request.method.as_str());
    audience.refuse(Code::MethodNotAllowed.because(match audience {
        Audience::Person => "This address cannot be used that way, so nothing was changed.".into(),
        Audience::Program => format!("This route does not take {method}. See the `Allow` header."),
    }))
}
