//! All about one key of a stream: its lanes and state, its timers, and its messages with their attempts.
//!
//! It takes a trace for each message and several calls for each subscription, so it is bounded, and not live.

use keylane_model::{
    Code, Key, Name, Permission, Problem,
    wire::{
        Cursor, DeadLettersQuery, MessageState, PageLimit, PageQuery, SearchQuery, SubscriptionDetails, TraceDetails,
    },
    words::counted,
};
use maud::{Markup, html};
use serde::Deserialize;

use super::{actions::lane_buttons, search, state, timers, trace, waits::Standing};
use crate::{
    links::Link,
    view::{Screen, Section, alert, ask, badge, empty, exact, facts, headers, payload, table::pager, text},
    visit::{InProject, Reply},
};

const MESSAGES: usize = 20;
const SUBSCRIPTIONS: usize = 20;
/// Of one message's attempts and actions in one subscription.
const EVENTS: usize = 3;
/// More are not counted.
const DEAD_LETTERS: usize = 10;

#[derive(Deserialize)]
struct Chosen {
    key: Key,
    cursor: Option<Cursor>,
}

pub fn address(at: &InProject, stream: &Name, key: &Key) -> Link {
    at.stream(stream, "/key").with("key", key)
}

pub fn link(at: &InProject, stream: &Name, key: &Key) -> Markup {
    html! { a.key href=(address(at, stream, key)) { (text::users(exact::spell(key.as_str()))) } }
}

pub async fn story(at: InProject) -> Reply {
    let (stream, Chosen { key, cursor }) = (at.name()?, at.query()?);
    let is_first_page = cursor.is_none();
    let messages = messages(&at, &stream, &key, cursor).await?;
    let body = html! {
        @if is_first_page { (subscriptions(&at, &stream, &key).await?) (timers::in_stream(&at, &stream, &key).await) }
        (messages)
    };
    let erase = html! { @if at.may_manage() { (ask(&at, "Erase", at.stream(&stream, "/erase").with("key", &key))) } };
    let screen = Screen::new(Section::Streams, exact::spell(key.as_str())).under(&stream, at.stream(&stream, ""));
    Ok(at.show(screen.actions(erase).and(body)))
}

async fn subscriptions(at: &InProject, stream: &Name, key: &Key) -> Result<Markup, Problem> {
    let mut page = at.session.subscriptions(PageQuery { limit: PageLimit::MAX, cursor: None }).await?.page;
    page.items.retain(|subscription| subscription.stream == *stream && at.has_stream_of(subscription));
    Ok(html! {
        @if !page.items.is_empty() { h2 { "Lanes and state" } }
        @for subscription in page.items.iter().take(SUBSCRIPTIONS) {
            (lane(at, subscription, key).await.unwrap_or_else(|problem| html! {
                section.card { h3 { (subscription.name) } (alert(&problem)) }
            }))
        }
        @if page.items.len() > SUBSCRIPTIONS || page.next.is_some() {
            p { "Not every subscription is shown. For another, open the key under its Lanes." }
        }
    })
}

async fn lane(at: &InProject, subscription: &SubscriptionDetails, key: &Key) -> Result<Markup, Problem> {
    let name = &subscription.name;
    let standing = Standing::of(at, name, key).await?;
    let waiting = standing.lane.as_ref().map_or(0, |lane| lane.backlog);
    let error = standing.lane.as_ref().and_then(|lane| lane.last_error.as_deref());
    let shown = [
        ("Backlog", text::number(waiting)),
        ("Why it waits", standing.why(at)),
        ("Last error", error.map(text::preview).unwrap_or_default()),
        ("Dead letters", dead_letters(at, name, key).await?),
        ("State", state::of(at, subscription, key).await),
    ];
    Ok(html! { section.card {
        div.heading {
            h3 { a href=(at.subscription(name, "/lane").with("key", key)) { (name) } " " (standing.badges()) }
            @if standing.lane.is_some() { div.actions { (lane_buttons(at, name, &standing)) } }
        }
        (facts(shown))
    } })
}

/// They can outlast the log, and are then among no messages.
async fn dead_letters(at: &InProject, name: &Name, key: &Key) -> Result<Markup, Problem> {
    if !at.may(Permission::Operate, name) {
        return Ok(html! {});
    }
    let query =
        DeadLettersQuery { key: Some(key.clone()), limit: PageLimit::at_most(DEAD_LETTERS), ..Default::default() };
    let page = at.session.dead_letters(name, query).await?;
    Ok(html! { @if !page.items.is_empty() { a href=(at.subscription(name, "/dead-letters/list").with("key", key)) {
        @if page.next.is_some() { "At least " } (counted(page.items.len() as u64, "dead letter"))
    } } })
}

async fn messages(at: &InProject, stream: &Name, key: &Key, cursor: Option<Cursor>) -> Result<Markup, Problem> {
    let mut query = SearchQuery::new(key.as_str());
    (query.stream, query.limit, query.cursor) = (Some(stream.clone()), PageLimit::at_most(MESSAGES), cursor);
    let (results, mut cards) = (at.session.search(query).await?, Vec::new());
    // Another key's header may have this key as its value.
    for found in results.page.items.iter().filter(|found| found.key == *key) {
        match at.session.trace(found.id).await {
            Ok(trace) => cards.push(message(at, &trace)),
            // It has left the log since the search.
            Err(problem) if problem.code == Code::NotFound => {}
            Err(problem) => return Err(problem),
        }
    }
    let next = results.page.next.as_ref();
    let none = match next {
        Some(_) => empty("None so far", html! { p { "The search goes on with the next page." } }),
        None => empty("No messages", html! { p { "None with this key is in the log, or scheduled." } }),
    };
    Ok(html! {
        h2 { "Messages, newest first" }
        (search::unsearched(&results))
        @if cards.is_empty() && results.unsearched.is_empty() { (none) }
        @for card in cards { (card) }
        (pager(at, next))
    })
}

fn message(at: &InProject, trace: &TraceDetails) -> Markup {
    let due = trace.deliver_at.filter(|_| trace.state == MessageState::Scheduled);
    let own = [
        ("Due", due.map(|due| text::moment(due, at.now)).unwrap_or_default()),
        ("Headers", headers::list(&trace.headers)),
        ("Payload", payload::preview(trace)),
    ];
    let deliveries = trace.deliveries.iter().take(SUBSCRIPTIONS).map(|delivery| {
        let has_events = !(delivery.attempts.is_empty() && delivery.actions.is_empty());
        let shown = html! {
            (badge(delivery.state))
            @if let Some(replacement) = &delivery.replacement { " repaired by " (text::users(&replacement.actor)) }
            @if has_events { (trace::timeline(delivery, EVENTS)) }
        };
        (delivery.subscription.as_str(), shown)
    });
    let title = trace.offset.map_or("Scheduled".into(), |offset| format!("Offset {offset}"));
    html! { section.card {
        div.heading { h3 { (trace::link(at, trace.id, title)) } span.quiet { (text::exact(trace.published_at)) } }
        (facts(own.into_iter().chain(deliveries)))
        @if trace.deliveries.len() > SUBSCRIPTIONS { p.quiet { "Its trace has more subscriptions." } }
    } }
}
