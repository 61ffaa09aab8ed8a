//! One message, and what has happened to it in each subscription.

use keylane_model::{
    Code, Duration, MessageId, Name, Permission,
    wire::{
        CausedBy, DeliveryStatus, DeliveryStory, LaneState, MessageState, Outcome, TraceDetails, TracedFollowUp,
        TracedReplacement,
    },
    words,
};
use maud::{Markup, Render, html};
use serde::Deserialize;

use super::{repair::Broken, story, subscription::lane_link, waits::Standing};
use crate::{
    links::Link,
    view::{
        Screen, Section, ask, badge, empty, facts, headers,
        payload::{self, Content},
        table::{Column, table},
        text,
    },
    visit::{InProject, Reply},
};

#[derive(Deserialize)]
struct Download {
    /// The subscription whose replacement is meant, in place of the original.
    repaired_in: Option<Name>,
}

pub fn address(at: &InProject, id: MessageId) -> Link {
    at.link(&format!("/messages/{id}"))
}

pub fn link(at: &InProject, id: MessageId, label: impl Render) -> Markup {
    html! { a href=(address(at, id)) { (label) } }
}

fn file(at: &InProject, id: MessageId) -> Link {
    at.link(&format!("/messages/{id}/payload"))
}

pub async fn download(at: InProject) -> Reply {
    let (trace, Download { repaired_in }) = (at.session.trace(at.part("id")?).await?, at.query()?);
    let Some(name) = repaired_in else { return Ok(Content::from(&trace).file(trace.id)?) };
    let replacement = trace.deliveries.iter().find(|it| it.subscription == name).and_then(|it| it.replacement.as_ref());
    let replacement = replacement.ok_or_else(|| Code::NotFound.because(format!("It was not repaired in {name}.")))?;
    Ok(Content::from(replacement).file(trace.id)?)
}

pub async fn trace(at: InProject) -> Reply {
    let trace = at.session.trace(at.part("id")?).await?;
    let (id, stream) = (trace.id, &trace.stream);
    // A subscription may read another project's stream.
    let is_own = at.visitor.project_of(id).await?.as_ref() == Some(at.session.project());
    let may_read = is_own && at.may(Permission::Read, stream);
    let is_repaired = trace.deliveries.iter().any(|delivery| delivery.replacement.is_some());
    let mut deliveries = Vec::new();
    for found in &trace.deliveries {
        let may_ask = is_in_lane(found) && at.may(Permission::Observe, &found.subscription);
        let standing = if may_ask { Some(Standing::of(&at, &found.subscription, &trace.key).await?) } else { None };
        deliveries.push(delivery(&at, &trace, found, standing.as_ref()));
    }
    let body = html! {
        section.card { (facts([
            ("Id", html! { code { (id) } }),
            ("State", badge(trace.state)),
            ("Key", if may_read { story::link(&at, stream, &trace.key) } else { text::key(&trace.key) }),
            ("Offset", html! { @if let Some(offset) = trace.offset { (offset) } }),
            ("Published", text::moment(trace.published_at, at.now)),
            ("Due", trace.deliver_at.map(|due| text::moment(due, at.now)).unwrap_or_default()),
            ("Time to live", html! { @if let Some(ttl) = trace.ttl { (ttl) } }),
            ("Caused by", html! { @if let Some(caused_by) = &trace.caused_by { (cause(&at, caused_by).await) } }),
            ("Headers", headers::list(&trace.headers)),
            (if is_repaired { "Original payload" } else { "Payload" }, payload::original(&trace)),
        ])) }
        @for delivery in deliveries { (delivery) }
        @if !trace.follow_ups.is_empty() { h2 { "Follow-ups" } (follow_ups(&at, &trace.follow_ups)) }
        @if trace.deliveries.is_empty() && trace.state == MessageState::Published {
            (empty("No deliveries", html! { p { "None of this project's subscriptions covers this message." } }))
        }
    };
    let actions = html! {
        a.button href=(file(&at, id)) { "Download payload" }
        @if trace.state == MessageState::Scheduled && at.may(Permission::Publish, stream) {
            (ask(&at, "Cancel", at.stream(stream, &format!("/scheduled/{id}/cancel"))))
        }
    };
    let mut screen = Screen::new(Section::Streams, "Message");
    if may_read {
        screen = screen.under(stream, at.stream(stream, ""));
    }
    Ok(at.show(screen.actions(actions).live().and(body)))
}

/// Only the id, for a visitor whom its trace would refuse.
fn reference(at: &InProject, id: MessageId, may_trace: bool) -> Markup {
    let shown = html! { code { (id) } };
    if may_trace { link(at, id, shown) } else { shown }
}

async fn cause(at: &InProject, CausedBy { id, subscription, .. }: &CausedBy) -> Markup {
    // Its stream is not named, so only asking tells whether the visitor may read that.
    let may_trace = at.may(Permission::Operate, subscription) || at.session.trace(*id).await.is_ok();
    html! { "a step of " (subscription) " on " (reference(at, *id, may_trace)) }
}

fn follow_ups(at: &InProject, follow_ups: &[TracedFollowUp]) -> Markup {
    let rows = follow_ups.iter().enumerate().map(|(index, TracedFollowUp { subscription, stream, id, .. })| {
        let message = match id {
            Some(id) => reference(at, *id, at.may(Permission::Read, stream)),
            None => html! { span.quiet { "It waits to be forwarded, or was discarded." } },
        };
        (index, [html! { (subscription) }, html! { (stream) }, message])
    });
    table([Column::Text("From subscription"), Column::Text("To stream"), Column::Wide("Message")], rows, html! {})
}

fn is_in_lane(delivery: &DeliveryStory) -> bool {
    use DeliveryStatus::{Held, InFlight, Retrying, Waiting};

    matches!(delivery.state, Waiting | InFlight | Retrying | Held)
}

/// `standing` is that of its lane, if it is in one that the visitor may observe.
fn delivery(at: &InProject, trace: &TraceDetails, delivery: &DeliveryStory, standing: Option<&Standing>) -> Markup {
    let (name, state) = (&delivery.subscription, delivery.state);
    let on_it = |label, rest| ask(at, label, at.subscription(name, rest).with("id", trace.id));
    // A message that was acked before a replay may have its follow-ups from a step.
    let has_stepped = delivery.attempts.iter().any(|it| it.outcome == Some(Outcome::Acked));
    let is_moved =
        |it: &&TracedFollowUp| state == DeliveryStatus::DeadLettered && !has_stepped && it.subscription == *name;
    let moved_to = trace.follow_ups.iter().rfind(is_moved).map(|it| &it.stream);
    let slowed = standing.and_then(|it| if it.is_paused() { Some(LaneState::Paused) } else { it.state() });
    html! { section.card data-row=(name) {
        div.heading {
            h2 {
                @if at.may(Permission::Observe, name) { a href=(at.subscription(name, "")) { (name) } } @else { (name) }
                " " (badge(state))
                @if let Some(slowed @ (LaneState::Paused | LaneState::Throttled)) = slowed { " " (badge(slowed)) }
            }
            div.actions {
                @if let Some(broken) = Broken::of(state).filter(|_| moved_to.is_none()) { (broken.button(at, name, trace.id)) }
                @if is_in_lane(delivery) && at.may(Permission::Unstick, name) { (on_it("Skip", "/skip")) }
                @if state == DeliveryStatus::DeadLettered && moved_to.is_none() && at.may(Permission::Operate, name) {
                    (on_it("Redrive", "/dead-letters/redrive")) (on_it("Discard", "/dead-letters/discard"))
                }
            }
        }
        @if is_in_lane(delivery) { (place(at, trace, delivery, standing)) }
        @if let Some(stream) = moved_to { p { "It has left the DLQ for stream " code { (stream) } "." } }
        @match state {
            DeliveryStatus::Filtered => p { "It did not match the subscription's filter, so it is in no lane." },
            DeliveryStatus::Superseded => p { "A newer message of its key replaced it, since only the latest is delivered." },
            DeliveryStatus::Lapsed => p { "Its time to live passed before it was handled. It stays in the log." },
            _ => {},
        }
        @if let Some(replacement) = &delivery.replacement { (repair(at, trace.id, name, replacement)) }
        (timeline(delivery, usize::MAX))
    } }
}

fn repair(at: &InProject, id: MessageId, name: &Name, replacement: &TracedReplacement) -> Markup {
    let download = html! { a href=(file(at, id).with("repaired_in", name)) { "Download the replacement" } };
    html! { div.place { (facts([
        ("Repaired", html! { (text::moment(replacement.at, at.now)) ", by " (text::users(&replacement.actor)) }),
        ("Replacement", html! { (payload::whole(replacement)) (download) }),
    ])) } }
}

fn place(at: &InProject, trace: &TraceDetails, delivery: &DeliveryStory, standing: Option<&Standing>) -> Markup {
    let lane = standing.and_then(|standing| standing.lane.as_ref());
    let error = lane.filter(|lane| delivery.blocked_by.is_some() && lane.head_id == delivery.blocked_by);
    let why = match standing {
        None => html! { "Seeing that needs the scope " code { "observe" } "." },
        Some(standing) if lane.is_none() => html! { "The subscription has yet to load it." (standing.obstacles(at)) },
        Some(standing) => standing.why(at),
    };
    html! { div.place { (facts([
        ("Lane", if standing.is_some() { lane_link(at, &delivery.subscription, &trace.key) } else { text::key(&trace.key) }),
        ("Behind", html! { @if let Some(head) = delivery.blocked_by {
            (link(at, head, "the message that blocks it")) ", " code { (head) }
            @if let Some(standing) = standing { " " (standing.badges()) }
        } }),
        ("Its last error", html! { @if let Some(error) = error.and_then(|lane| lane.last_error.as_ref()) { pre { (text::lines(error)) } } }),
        ("Why it waits", why),
    ])) } }
}

/// The latest `most` of the attempts and operators' actions, oldest first.
pub fn timeline(delivery: &DeliveryStory, most: usize) -> Markup {
    let attempts = delivery.attempts.iter().map(|attempt| {
        let what = html! {
            span.strong { "Attempt " (attempt.attempt) } " "
            (attempt.outcome.map_or_else(|| badge("in_flight"), badge))
            @if let Some(consumer) = &attempt.consumer { " by " (text::users(consumer)) }
            @if let Some(millis) = attempt.duration_ms { " after " (words::span(Duration::from_millis(millis))) }
            @if let Some(error) = &attempt.error { pre { (text::lines(error)) } }
        };
        (attempt.started_at, what)
    });
    let actions =
        delivery.actions.iter().map(|done| (done.at, html! { (badge(done.action)) " by " (text::users(&done.actor)) }));
    let mut events: Vec<_> = attempts.chain(actions).collect();
    events.sort_by_key(|(at, _)| *at);
    let earlier = events.drain(..events.len().saturating_sub(most)).count();
    html! {
        @if earlier > 0 { div.quiet { "Its trace has " (words::counted(earlier as u64, "earlier event")) "." } }
        @if events.is_empty() { p.quiet { "No attempts." } }
        @else { ol.timeline { @for (at, what) in events { li { (text::exact(at)) div { (what) } } } } }
    }
}
