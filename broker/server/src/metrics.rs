//! `/metrics`, and the series of the HTTP API.

use std::{sync::LazyLock, time::Instant};

use axum::{
    Router,
    extract::{MatchedPath, Request},
    http::{Method, StatusCode, header},
    middleware::Next,
    response::Response,
    routing::get,
};
use prometheus::{HistogramVec, TextEncoder, exponential_buckets, register_histogram_vec, register_int_gauge_vec};

pub(crate) use keylane_api::shed;

static REQUESTS: LazyLock<HistogramVec> = LazyLock::new(|| {
    let register = |buckets| {
        let (name, help) =
            ("keylane_http_request_duration_seconds", "How long requests took, a receive's wait included.");
        register_histogram_vec!(name, help, &["method", "route", "status"], buckets)
    };
    exponential_buckets(0.001, 3.0, 10).and_then(register).expect("each series is registered once")
});

/// Serves every series of this process.
pub fn metrics() -> Router {
    if let Ok(build) = register_int_gauge_vec!("keylane_build_info", "The running release.", &["version"]) {
        build.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);
    }
    let render = async || {
        let text = TextEncoder::new().encode_to_string(&prometheus::gather());
        text.map(|text| ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    Router::new().route("/metrics", get(render))
}

/// What a reply's request counts under, if no path names that.
#[derive(Clone, Copy)]
pub(crate) struct Route(pub &'static str);

pub(crate) async fn observe(request: Request, next: Next) -> Response {
    let (method, route) = (request.method().clone(), request.extensions().get::<MatchedPath>().cloned());
    let started = Instant::now();
    let response = next.run(request).await;
    // Callers can make up paths and methods, which must not each become a series.
    let is_known = [Method::GET, Method::POST, Method::PUT, Method::DELETE].contains(&method);
    let named = response.extensions().get::<Route>().map(|Route(name)| *name);
    let (route, status) = (named.or(route.as_ref().map(MatchedPath::as_str)).unwrap_or("other"), response.status());
    record(if is_known { method.as_str() } else { "other" }, route, status, started);
    response
}

pub(crate) fn record(method: &str, route: &str, status: StatusCode, started: Instant) {
    REQUESTS.with_label_values(&[method, route, status.as_str()]).observe(started.elapsed().as_secs_f64());
}
