//! A message's payload, which is JSON or bytes: showing it, and offering it as a file.

use axum::{
    http::header,
    response::{IntoResponse, Response},
};
use keylane_model::{
    Label, MessageId, Problem,
    wire::{DeadLetterDetails, Encoding, MessageDetails, Payload, ScheduledDetails, TraceDetails, TracedReplacement},
    words,
};
use maud::{Markup, html};

use super::text;

/// A payload, with what says how to read it.
#[derive(Clone, Copy)]
pub struct Content<'a> {
    pub payload: &'a Payload,
    pub encoding: Option<Encoding>,
    pub content_type: Option<&'a Label>,
}

macro_rules! content_of {
    ($($holder:ty),*) => {$(
        impl<'a> From<&'a $holder> for Content<'a> {
            fn from(it: &'a $holder) -> Self {
                Self { payload: &it.payload, encoding: it.encoding, content_type: it.content_type.as_ref() }
            }
        }
    )*};
}

content_of!(DeadLetterDetails, MessageDetails, ScheduledDetails, TraceDetails, TracedReplacement);

impl Content<'_> {
    /// `Bytes in base64 · 12 B · image/png`. Nothing, for plain JSON.
    fn description(self) -> Markup {
        let bytes = self.encoding.and_then(|_| self.payload.to_bytes(self.encoding).ok());
        html! { @if bytes.is_some() || self.content_type.is_some() { div.quiet {
            @if let Some(bytes) = &bytes { "Bytes in base64 · " (words::bytes(bytes.len() as u64)) }
            @if let Some(content_type) = self.content_type { @if bytes.is_some() { " · " } (text::users(content_type)) }
        } } }
    }

    /// A publisher's content type is not passed on, so that no browser is led to run the file.
    pub fn file(self, id: MessageId) -> Result<Response, Problem> {
        let (kind, ending) =
            if self.encoding.is_some() { ("application/octet-stream", "bin") } else { ("application/json", "json") };
        let file = format!("attachment; filename=\"{id}.{ending}\"");
        let headers = [(header::CONTENT_TYPE, kind.to_owned()), (header::CONTENT_DISPOSITION, file)];
        Ok((headers, self.payload.to_bytes(self.encoding)?).into_response())
    }
}

pub fn preview<'a>(content: impl Into<Content<'a>>) -> Markup {
    let content = content.into();
    html! { (content.description()) (text::preview(content.payload.as_json())) }
}

/// The text that was sent through SQS is shown as that, and not as the JSON string that holds it.
pub fn original(trace: &TraceDetails) -> Markup {
    let is_text = trace.encoding.is_none() && keylane_model::sqs::headers::is_text(&trace.headers);
    match is_text.then(|| serde_json::from_str::<String>(trace.payload.as_json())) {
        Some(Ok(body)) => html! { div.quiet { "Text · " (words::bytes(body.len() as u64)) } (text::body(&body)) },
        _ => whole(trace),
    }
}

pub fn whole<'a>(content: impl Into<Content<'a>>) -> Markup {
    let content = content.into();
    html! { (content.description()) (text::payload(content.payload)) }
}
