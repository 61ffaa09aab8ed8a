//! What the endpoint's answer, or the lack of one, means for a message. No text here holds the endpoint's URL.

use std::{
    error::Error,
    time::{Duration, SystemTime},
};

use http::{Response, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::client::legacy;
use keylane_client::{
    Message,
    model::{
        limits, parse,
        wire::{FollowUp, Payload, TimerName},
    },
};
use serde::Deserialize;
use tokio::time::{Instant, error::Elapsed, timeout_at};

use super::redaction::Redaction;

/// So much of an error's body goes into the attempt.
const QUOTED_BYTES: usize = 200;
/// A reply that says nothing to push is read this far, so that its connection can be used again.
const DRAINED_BYTES: usize = 16 * limits::KIB;
const DRAINING: Duration = Duration::from_secs(2);
const STEP_BYTES: usize = limits::MIB;

pub(super) enum Verdict {
    Delivered,
    /// These two spend an attempt.
    Failed(String),
    TimedOut(String),
    Refused(Refusal),
    Unreachable(String),
}

/// The endpoint cannot take this call just now.
pub(super) struct Refusal {
    /// `None` if the connection ended with no answer.
    pub status: Option<StatusCode>,
    pub retry_after: Option<Duration>,
    pub why: String,
}

/// A step, whose receipt is always that of the delivery.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Effects {
    #[serde(rename = "receipt")]
    _receipt: Option<String>,
    publish: Option<Vec<FollowUp>>,
    state: Option<Payload>,
    clear_state: Option<bool>,
    cancel_timers: Option<Vec<TimerName>>,
}

/// With `stepping`, a JSON reply becomes that message's effects.
pub(super) async fn judge(
    mut response: Response<Incoming>,
    stepping: Option<&Message>,
    deadline: Instant,
    redaction: &Redaction,
) -> Result<Verdict, Elapsed> {
    let status = response.status();
    if let Some(message) = stepping.filter(|_| status.is_success()) {
        let body = timeout_at(deadline, read(response.body_mut(), STEP_BYTES)).await?;
        return Ok(match body.map(|body| record(&body, message)) {
            Ok(Ok(())) => Verdict::Delivered,
            Ok(Err(why)) => Verdict::Failed(redaction.apply(&why)),
            Err(error) => cut_off(&error),
        });
    }
    let body = timeout_at(deadline.min(Instant::now() + DRAINING), read(response.body_mut(), DRAINED_BYTES)).await;
    let body = body.ok().and_then(Result::ok).unwrap_or_default();
    if status.is_success() {
        return Ok(Verdict::Delivered);
    }
    let text = redaction.apply(&String::from_utf8_lossy(&body));
    let start = text[..text.floor_char_boundary(QUOTED_BYTES)].split_whitespace().collect::<Vec<_>>().join(" ");
    let why = format!("HTTP {status}{}{start}", if start.is_empty() { "" } else { ": " });
    let retry_after = response.headers().get(header::RETRY_AFTER).and_then(|value| delay(value.to_str().ok()?));
    Ok(match status.as_u16() {
        429 | 502..=504 => Verdict::Refused(Refusal { status: Some(status), retry_after, why }),
        _ => Verdict::Failed(why),
    })
}

pub(super) fn judge_silence(error: &legacy::Error, redaction: &Redaction) -> Verdict {
    if !error.is_connect() {
        return cut_off(error);
    }
    let cause = redaction.apply(&root_cause(error));
    let advice = "; give the endpoint a certificate that its authority has issued, and not the authority's own";
    Verdict::Unreachable(cause.clone() + if cause.contains("CaUsedAsEndEntity") { advice } else { "" })
}

fn cut_off(error: &(dyn Error + 'static)) -> Verdict {
    let why = format!("the connection ended without an answer: {}", root_cause(error));
    Verdict::Refused(Refusal { status: None, retry_after: None, why })
}

/// The outer errors only say which layer noticed.
fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |cause| (*cause).source()).last().unwrap_or(error).to_string()
}

/// It stops once it has more than `most`.
async fn read(reply: &mut Incoming, most: usize) -> hyper::Result<Vec<u8>> {
    let mut body = Vec::new();
    while body.len() <= most
        && let Some(frame) = reply.frame().await
    {
        body.extend_from_slice(&frame?.into_data().unwrap_or_default());
    }
    Ok(body)
}

/// A reply that is no object or list, such as `OK`, has no effects. Any other must be a step, whatever its type says.
fn record(body: &[u8], message: &Message) -> Result<(), String> {
    let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii();
    if !matches!(json.first(), Some(b'{' | b'[')) {
        return Ok(());
    } else if body.len() > STEP_BYTES {
        return Err("the reply is over 1 MiB, which is the most that push takes as a step".into());
    }
    let effects: Effects = parse::body(json).map_err(|problem| format!("the reply is not a step: {problem}"))?;
    match (effects.state, effects.clear_state) {
        (Some(_), Some(true)) => return Err("the reply is not a step: give `state` or `clear_state`, not both".into()),
        (Some(state), _) => message.set_state(&state),
        (None, Some(true)) => message.clear_state(),
        (None, _) => Ok(()),
    }
    .and_then(|()| effects.cancel_timers.iter().flatten().try_for_each(|name| message.cancel_timer(name)))
    .and_then(|()| {
        let mut follow_ups = effects.publish.into_iter().flatten().map(FollowUp::split);
        follow_ups.try_for_each(|(stream, follow_up)| message.publish(&stream, follow_up))
    })
    .map_err(|error| error.to_string())
}

/// Seconds, or a date.
fn delay(retry_after: &str) -> Option<Duration> {
    let seconds = retry_after.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.or_else(|| httpdate::parse_http_date(retry_after).ok()?.duration_since(SystemTime::now()).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(7200));
        assert!(delay(&date).is_some_and(|delay| (3600..=7200).contains(&delay.as_secs())));
        assert_eq!([delay("2"), delay("0.5")], [2000, 500].map(|it| Some(Duration::from_millis(it))));
        assert_eq!(["-1", "NaN", "soon", "Mon, 01 Jan 2001 00:00:00 GMT"].map(delay), [None; 4]);
    }
}
