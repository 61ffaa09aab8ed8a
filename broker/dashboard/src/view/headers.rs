//! A message's headers. Some of those that the SQS endpoint writes only say how to read the rest.

use base64::{Engine, prelude::BASE64_STANDARD};
use keylane_model::{limits, sqs::headers::TYPE_OF, wire::Headers, words};
use maud::{Markup, html};

use super::{exact::spell_header, text::users};

/// An attribute has its type beside it.
pub fn list(headers: &Headers) -> Markup {
    let is_a_type =
        |name: &str| name.strip_prefix(TYPE_OF).is_some_and(|of| headers.contains_key(of) && !of.contains(':'));
    html! { @for (name, value) in headers.iter().filter(|(name, _)| !is_a_type(name)) {
        // Only an attribute can be longer.
        @let shown = &value[..value.floor_char_boundary(limits::HEADER_BYTES)];
        div {
            code { (users(spell_header(name, shown))) }
            @if shown.len() < value.len() { "…" }
            @if let Some(kind) = headers.get(&format!("{TYPE_OF}{name}")).filter(|_| !name.contains(':')) {
                " " span.quiet { (data_type(kind, value)) }
            }
        }
    } }
}

/// `Number`, or `Binary.png · 12 B in base64`.
fn data_type(kind: &str, value: &str) -> Markup {
    let bytes = kind.starts_with("Binary").then(|| BASE64_STANDARD.decode(value).ok()).flatten();
    html! { (users(kind)) @if let Some(bytes) = bytes { " · " (words::bytes(bytes.len() as u64)) " in base64" } }
}
