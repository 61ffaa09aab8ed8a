//! The DLQ: its groups, its letters, and redriving or discarding them.

use keylane_api::Operated;
use keylane_model::{
    Key, KeySelector, Label, MessageId, Name, Permission, Time,
    wire::{Action, DeadLetterDetails, DeadLettersQuery, SelectDeadLetters, Subscription, SubscriptionDetails},
    words::counted,
};
use maud::{Markup, html};
use serde::Deserialize;

use super::{actions::report, repair::Broken, stream::KEY_FILTER, subscription::frame, trace};
use crate::{
    links::{Link, Pairs},
    view::{
        Screen, Section, ask, empty, facts,
        form::{self, Field, Kind, Search},
        no_match, payload,
        table::{Column, pager, table},
        text,
    },
    visit::{InProject, Reply},
};

const FILTER: [Field; 5] = [
    KEY_FILTER[0],
    KEY_FILTER[1],
    Field("signature", Kind::Exact, "Error", ""),
    Field("dead_after", Kind::Past, "Dead since", ""),
    Field("dead_before", Kind::Past, "Dead before", ""),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Chosen {
    id: Option<MessageId>,
    signature: Option<Label>,
    key: Option<Key>,
    key_prefix: Option<Key>,
    all: Option<bool>,
    dead_after: Option<Time>,
    dead_before: Option<Time>,
    limit: Option<u64>,
}

fn buttons(at: &InProject, name: &Name, suffix: &str, chosen: &Pairs) -> Markup {
    let button = |verb: &str| {
        let path = at.subscription(name, &format!("/dead-letters/{}", verb.to_lowercase())).path;
        ask(at, &format!("{verb}{suffix}"), Link { path, query: chosen.clone() })
    };
    html! { @if at.may(Permission::Operate, name) { (button("Redrive")) (button("Discard")) } }
}

fn none() -> Markup {
    empty("No dead letters", html! { p { "A message comes here when it has used up its attempts." } })
}

/// Without it, an empty DLQ would say that nothing has failed.
fn moved_to(at: &InProject, stream: &Name) -> Markup {
    html! { p.notice {
        "Dead letters are published to stream "
        @if at.may(Permission::Read, stream) { a href=(at.stream(stream, "")) { (stream) } } @else { (stream) }
        ", and do not stay here."
    } }
}

pub async fn groups(at: InProject) -> Reply {
    let (SubscriptionDetails { subscription: Subscription { name, .. }, added, .. }, screen) =
        frame(&at, "/dead-letters").await?;
    let screen = screen.and(html! { @if let Some(stream) = &added.dead_letter_stream { (moved_to(&at, stream)) } });
    let page = at.session.dead_letter_groups(&name, at.query()?).await?;
    let (list, may_operate) = (at.subscription(&name, "/dead-letters/list"), at.may(Permission::Operate, &name));
    let rows = page.items.iter().map(|group| {
        let signature = text::users(&group.signature);
        let error = html! {
            @if may_operate { a.strong href=(list.clone().with("signature", &group.signature)) { (signature) } }
            @else { span.strong { (signature) } }
            @if let Some(example) = &group.example_error { (text::preview(example)) }
        };
        let buttons = buttons(&at, &name, "", &Pairs::default().with("signature", &group.signature));
        let [first, last] = [group.first_at, group.last_at].map(|time| text::relative(time, at.now));
        (&group.signature, [error, text::number(group.count), first, last, buttons])
    });
    let columns = [
        Column::Wide("Error"),
        Column::Figure("Messages"),
        Column::Text("First"),
        Column::Text("Last"),
        Column::Actions,
    ];
    let body = html! {
        @if !page.items.is_empty() && may_operate { (Search::new(&at, &KEY_FILTER).leading_to(&list)) }
        @if !page.items.is_empty() { div.heading {
            h2 { "Grouped by error" }
            div.actions { (buttons(&at, &name, " all", &Pairs::default().with("all", true))) }
        } }
        (table(columns, rows, none()))
        (pager(&at, page.next.as_ref()))
    };
    Ok(at.show(screen.live().and(body)))
}

pub async fn list(at: InProject) -> Reply {
    let search = Search::new(&at, &FILTER);
    if let Some(settled) = search.settle::<DeadLettersQuery>() {
        return Ok(settled);
    }
    let (SubscriptionDetails { subscription: Subscription { name, .. }, .. }, screen) =
        frame(&at, "/dead-letters").await?;
    at.session.require(Permission::Operate, &name).await?;
    let found = async { at.session.dead_letters(&name, search.read()?).await }.await;
    let columns = [
        Column::Text("Offset"),
        Column::Text("Key"),
        Column::Wide("Payload and error"),
        Column::Figure("Attempts"),
        Column::Text("Dead"),
        Column::Actions,
    ];
    Ok(at.show(search.show(screen.live(), found, |page| {
        let rows = page.items.iter().map(|letter| (letter.id, row(&at, &name, letter)));
        let chosen = at.here.query.clone().without("cursor").without("limit");
        let none = match (search.is_set(), page.next.is_some()) {
            (_, true) => empty("None so far", html! { p { "The search goes on with the next page." } }),
            (true, _) => no_match("dead letter"),
            _ => none(),
        };
        html! {
            @if search.is_set() && !page.items.is_empty() { div.actions.above { (buttons(&at, &name, " all that match", &chosen)) } }
            (table(columns, rows, none))
            (pager(&at, page.next.as_ref()))
        }
    })))
}

fn row(at: &InProject, name: &Name, letter: &DeadLetterDetails) -> [Markup; 6] {
    [
        trace::link(at, letter.id, letter.offset),
        text::key(&letter.key),
        html! { (payload::preview(letter)) @if let Some(error) = &letter.error { (text::preview(error)) } },
        text::number(letter.attempts.into()),
        text::relative(letter.dead_at, at.now),
        html! { (Broken::Letter.button(at, name, letter.id)) (buttons(at, name, "", &Pairs::default().with("id", letter.id))) },
    ]
}

pub async fn redrive(at: InProject) -> Reply {
    let effect = "will join the back of their lanes with fresh attempts, behind any later messages of the same key.";
    settle(at, Action::Redrive, "Redrive", effect).await
}

pub async fn discard(at: InProject) -> Reply {
    settle(at, Action::Discard, "Discard", "will be removed from the DLQ without being processed.").await
}

async fn settle(at: InProject, action: Action, verb: &str, effect: &str) -> Reply {
    let (name, Chosen { id, signature, key, key_prefix, all, dead_after, dead_before, limit }) =
        (at.name()?, at.query()?);
    let keys = KeySelector::new(key.clone(), key_prefix.clone())?;
    let request = SelectDeadLetters {
        message_ids: id.map(|id| vec![id]),
        signature: signature.clone(),
        dry_run: at.form.is_none().then_some(true),
        request_id: at.form_id(),
        key,
        key_prefix,
        all,
        dead_after,
        dead_before,
        limit,
    };
    let operated = match action {
        Action::Redrive => at.session.redrive(&name, request).await?,
        _ => at.session.discard(&name, request).await?,
    };
    let (count, counted_before) = match operated {
        Operated::Done(done) if at.form.is_none() => (done.changes.count.unwrap_or(0), done.dead_before),
        operated => return Ok(report(&at, &name, action, operated)),
    };
    let (letters, list) = (counted(count, "dead letter"), at.subscription(&name, "/dead-letters"));
    let consequence = html! {
        p { strong { (letters) } " of " (name) " " (effect) }
        (facts([
            ("Of", if id.is_some() { html! {} } else { text::keys(&keys) }),
            ("Error", signature.map(text::users).unwrap_or_default()),
            ("Dead since", dead_after.map(text::exact).unwrap_or_default()),
            ("Dead before", dead_before.map(text::exact).unwrap_or_default()),
            ("Message", html! { @if let Some(id) = id { code { (id) } } }),
        ]))
    };
    // Letters that die meanwhile are left alone.
    let confirmed = at.here.clone().with("limit", count).with("dead_before", counted_before.unwrap_or(at.now));
    let body = match count {
        0 => empty("None is left", html! { p { "These dead letters have been dealt with." } }),
        _ => form::confirm(&at, consequence, &format!("{verb} {letters}"), &confirmed, &at.back(list.clone())),
    };
    Ok(at.show(Screen::new(Section::Subscriptions, format!("{verb} {letters}?")).under(&name, list).and(body)))
}
