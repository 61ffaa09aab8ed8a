//! Replies as JSON, and refusals as `application/problem+json`.

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use keylane_api::{Batched, Operated, Relayed};
use keylane_model::{Code, Problem};
use serde::Serialize;

use crate::admission;

pub(crate) type Reply = Result<Response, Failure>;

pub(crate) struct Failure(pub Problem);

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self(problem)
    }
}

pub(crate) fn status_of(problem: &Problem) -> StatusCode {
    StatusCode::from_u16(problem.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let Self(problem) = self;
        let status = status_of(&problem);
        let mut response =
            (status, [(header::CONTENT_TYPE, "application/problem+json")], json_bytes(&problem)).into_response();
        if problem.code.is_temporary() {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        if problem.code == Code::Unauthenticated {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

/// Ends with a line break, for whoever reads it in a terminal.
pub(crate) fn json_bytes(value: &impl Serialize) -> Bytes {
    let mut json = serde_json::to_vec(value).expect("replies are plain data");
    json.push(b'\n');
    json.into()
}

pub(crate) fn json_response(json: Bytes) -> Response {
    ([(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))], admission::count_reply(json))
        .into_response()
}

pub(crate) fn with_status(status: StatusCode, value: &impl Serialize) -> Reply {
    Ok((status, json_response(json_bytes(value))).into_response())
}

/// Ends with a line break, as [`json_bytes`] does.
pub(crate) fn relay(status: StatusCode, reply: &Relayed<impl Batched>, around: [&str; 2]) -> Reply {
    let mut json = reply.json_between(around);
    json.push(b'\n');
    Ok((status, json_response(json.into())).into_response())
}

pub(crate) fn ok(value: impl Serialize) -> Reply {
    with_status(StatusCode::OK, &value)
}

pub(crate) fn created(value: impl Serialize) -> Reply {
    with_status(StatusCode::CREATED, &value)
}

pub(crate) fn created_or_ok((is_new, value): (bool, impl Serialize)) -> Reply {
    if is_new { created(value) } else { ok(value) }
}

pub(crate) fn no_content((): ()) -> Reply {
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub(crate) fn operated(operated: Operated) -> Reply {
    match operated {
        Operated::Done(done) => ok(done),
        Operated::Running(accepted) => with_status(StatusCode::ACCEPTED, &accepted),
    }
}
