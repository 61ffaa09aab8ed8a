//! The headers of a call. What a publisher chose only ever goes into the value of one that push names. It is
//! encoded, but for a content type, which the broker has held to printable ASCII.

use std::fmt::{Display, Write};

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, header};
use keylane_client::model::{Name, wire::Delivery};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use url::{Position, Url};

use super::signing::Signer;
use crate::Stopped;

/// As the HTTP binding of CloudEvents has it. All that is not ASCII is encoded too.
const ENCODED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');
const USUAL_BYTES: usize = 256;
/// What a fixed header cannot be called, or start with.
const RESERVED: [&str; 9] = [
    "ce-id",
    "ce-specversion",
    "ce-subject",
    "ce-time",
    "connection",
    "content-length",
    "keylane-",
    "transfer-encoding",
    "webhook-",
];

/// Reads lines of `Name: value`. A refusal does not quote one, since it may hold a token.
pub(super) fn fixed(lines: &[String]) -> Result<HeaderMap, Stopped> {
    let mut headers = HeaderMap::new();
    for (index, line) in lines.iter().flat_map(|it| it.lines()).filter(|line| !line.trim().is_empty()).enumerate() {
        let read = |(name, value): (&str, &str)| name.trim().parse::<HeaderName>().ok().zip(value.trim().parse().ok());
        let (name, mut value): (_, HeaderValue) = (line.split_once(':').and_then(read))
            .ok_or_else(|| Stopped(format!("header {} is not written as `Name: value`", index + 1)))?;
        if RESERVED.iter().any(|it| name == *it || (it.ends_with('-') && name.as_str().starts_with(it))) {
            return Err(Stopped(format!("push sets the header {name} itself; leave it out")));
        }
        value.set_sensitive(true);
        headers.append(name, value);
    }
    Ok(headers)
}

/// The user and the password in a URL, as basic authentication spells them.
pub(super) fn credentials(url: &Url) -> Option<String> {
    let both = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    (both != ":").then(|| STANDARD.encode(Vec::from_iter(percent_decode_str(&both))))
}

/// These two add what is the same in every call, unless a fixed header has given it.
pub(super) fn of_url(url: &Url, mut fixed: HeaderMap) -> HeaderMap {
    let usual = [
        (header::HOST, url[Position::BeforeHost..Position::AfterPort].into()),
        (header::ACCEPT, "*/*".into()),
        (header::USER_AGENT, concat!("keylane-push/", env!("CARGO_PKG_VERSION")).into()),
    ];
    for (name, value) in
        usual.into_iter().chain(credentials(url).map(|it| (header::AUTHORIZATION, format!("Basic {it}"))))
    {
        fixed.entry(name).or_insert(visible(value));
    }
    fixed
}

pub(super) fn of_stream(stream: &Name, mut fixed: HeaderMap) -> HeaderMap {
    let source = visible(format!("/streams/{stream}"));
    let [version, kind] = ["1.0", "dev.keylane.message"].map(HeaderValue::from_static);
    for (name, value) in [("ce-specversion", version), ("ce-source", source), ("ce-type", kind)] {
        fixed.entry(HeaderName::from_static(name)).or_insert(value);
    }
    fixed
}

pub(super) fn of(
    delivery: &Delivery,
    content_type: &str,
    body: &[u8],
    fixed: &HeaderMap,
    signer: &Signer,
) -> HeaderMap {
    let (id, timestamp) = (delivery.id.to_string(), keylane_client::model::Time::now().as_millis() / 1000);
    let own = form_urlencoded::Serializer::new(String::new()).extend_pairs(&delivery.headers).finish();
    let signature = signer.sign(&id, timestamp, body).unwrap_or_default();
    let fields: [(_, &dyn Display); _] = [
        (header::CONTENT_TYPE, &content_type),
        (const { HeaderName::from_static("webhook-signature") }, &signature),
        (const { HeaderName::from_static("webhook-id") }, &id),
        (const { HeaderName::from_static("webhook-timestamp") }, &timestamp),
        (const { HeaderName::from_static("ce-id") }, &id),
        (const { HeaderName::from_static("ce-subject") }, &utf8_percent_encode(delivery.key.as_str(), ENCODED)),
        (const { HeaderName::from_static("ce-time") }, &delivery.published_at),
        (const { HeaderName::from_static("keylane-attempt") }, &delivery.attempt),
        (const { HeaderName::from_static("keylane-fence") }, &delivery.fence),
        (const { HeaderName::from_static("keylane-headers") }, &own),
    ];
    let mut text = String::with_capacity(USUAL_BYTES);
    let spans = fields.map(|(name, value)| (name, text.len()..write!(text, "{value}").map_or(0, |()| text.len())));
    let (text, mut headers) = (Bytes::from(text), HeaderMap::with_capacity(fixed.len() + spans.len() + 1));
    fixed.iter().for_each(|(name, value)| _ = headers.append(name, value.clone()));
    // hyper would leave it out for an empty body, which some servers refuse.
    headers.insert(header::CONTENT_LENGTH, body.len().into());
    for (name, span) in spans.into_iter().filter(|(_, span)| !span.is_empty()) {
        headers.entry(name).or_insert(visible(text.slice(span)));
    }
    headers
}

fn visible(text: impl Into<Bytes>) -> HeaderValue {
    HeaderValue::from_maybe_shared(text.into()).expect("each is visible ASCII")
}
