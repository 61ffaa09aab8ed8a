//! Admitting requests for the SQS endpoint, on the same terms as any other.

use axum::{body::Body, http::request::Parts, response::Response};
use keylane_model::limits;
use keylane_sqs::{Endpoint, Fault};

use crate::{admission, extract, metrics::Route};

pub(crate) async fn serve(endpoint: &Endpoint, request: Parts, body: Body) -> Response {
    let mut response = match keylane_sqs::refuse_query_protocol(&request) {
        Some(refusal) => refusal.map(Body::from),
        None => admit(endpoint, &request, body).await.unwrap_or_else(|it| it.into_response().map(Body::from)),
    };
    response.extensions_mut().insert(Route(keylane_sqs::action(&request).unwrap_or("AmazonSQS")));
    response
}

/// A signature covers the body, so that is read first, within the share of the access key's project.
async fn admit(endpoint: &Endpoint, request: &Parts, body: Body) -> Result<Response, Fault> {
    let claimed = endpoint.claim(request).await?;
    admission::enter(claimed.project().as_str())?;
    let body = extract::read(body, limits::REQUEST_BYTES).await?;
    Ok(claimed.serve(&body, admission::receive).await?.map(|json| admission::count_reply(json.into())))
}
