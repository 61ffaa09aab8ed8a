//! A subscription: what is wrong with it, its lanes and its consumers.

use keylane_model::{
    Key, Name, Permission, Problem,
    sqs::QueueName,
    wire::{
        Cause, DiagnosisDetails, FindingDetails, LaneState, LanesQuery, Page, PageLimit, PageQuery, Reason,
        StatsDetails, Subscription, SubscriptionDetails,
    },
    words,
};
use maud::{Markup, html};

use super::{actions::lane_buttons, flow, pauses, prefixes::PREFIX, steps, waits::Standing};
use crate::{
    links::Link,
    view::{
        Screen, Section, act, ask, badge,
        chart::Rates,
        copyable, empty, exact, figures,
        form::{Field, Kind, Search},
        table::{Column, pager, table},
        text,
    },
    visit::{InProject, Reply},
};

const STATES: &[&str] = &["", "ready", "in_flight", "retrying", "throttled", "held", "paused"];
const FILTER: [Field; 3] = [
    PREFIX,
    Field("state", Kind::Choice(STATES), "State", ""),
    Field("sort", Kind::Choice(&["backlog", "age"]), "Sort by", ""),
];
/// Of each consumer's lanes.
const KEYS_SHOWN: usize = 5;

/// The heading and the tabs. `tab` is the rest of the current one's path.
pub async fn frame(at: &InProject, tab: &str) -> Result<(SubscriptionDetails, Screen), Problem> {
    let subscription = at.session.subscription(&at.name()?).await?;
    let (name, stats) = (&subscription.name, subscription.stats.clone().unwrap_or_default());
    let may_operate = at.may(Permission::Operate, name);
    let tabs = [
        ("", "Lanes".into(), true),
        ("/consumers", "Consumers".into(), true),
        ("/dead-letters", format!("Dead letters ({})", words::number(stats.dead_letters)), true),
        ("/replay", "Replay".into(), may_operate),
        ("/settings", "Settings".into(), true),
    ];
    let actions = html! {
        @if subscription.stream_project.is_none() && at.may(Permission::Read, &subscription.stream) {
            a.button href=(at.stream(&subscription.stream, "")) { "Stream " (subscription.stream) }
        }
        @if may_operate {
            @if stats.paused { (act(at, "Resume all", at.subscription(name, "/resume"))) }
            @else { (ask(at, "Pause all", at.subscription(name, "/pause-all"))) }
        }
    };
    let screen = Screen::new(Section::Subscriptions, name).under("Subscriptions", at.link("")).actions(actions);
    let screen = screen.subtitle(html! { "SQS queue " code { (QueueName::of(name)) } });
    let screen = (tabs.into_iter().filter(|(.., is_shown)| *is_shown))
        .fold(screen, |screen, (rest, label, _)| screen.tab(label, at.subscription(name, rest), rest == tab));
    Ok((subscription, screen))
}

pub fn lane_link(at: &InProject, name: &Name, key: &Key) -> Markup {
    html! { a.key href=(at.subscription(name, "/lane").with("key", key)) { (text::users(exact::spell(key.as_str()))) } }
}

pub async fn lanes(at: InProject) -> Reply {
    let search = Search::new(&at, &FILTER);
    if let Some(settled) = search.settle::<LanesQuery>() {
        return Ok(settled);
    }
    let (subscription, screen) = frame(&at, "").await?;
    let (name, diagnosis) = (&subscription.name, at.session.diagnose(&subscription.name).await?);
    let pauses = match at.may(Permission::Operate, name) {
        true => pauses::section(&at, name, &at.session.pauses(name, PageQuery::default()).await?),
        false => html! {},
    };
    let stats = &diagnosis.stats;
    let found = async { find_lanes(&at, name, search.read()?, stats.paused).await }.await;
    let head = html! {
        (findings(&at, &subscription, &diagnosis))
        div.split {
            (figures([
                ("Backlog", text::number(stats.backlog)),
                ("Oldest", text::age(stats.oldest_pending_at, at.now)),
                ("In flight", text::number(stats.in_flight)),
                ("Expired", text::number(stats.expired)),
            ].into_iter().chain(flow::stale(stats.superseded, stats.lapsed))))
            (Rates::sum([&diagnosis], at.now).chart())
        }
        (flow::card(&subscription, stats, is_backing_off(&diagnosis)))
        (steps::section(&at, name, stats).await?)
        div.heading { h2 { "Lanes" } div.actions { @for (state, count) in STATES[1..].iter().zip(counts(stats)).filter(|it| it.1 > 0) {
            a class={ "badge " (state) } href=(at.subscription(name, "").with("state", state)) {
                (words::number(count)) " " (state.replace('_', " "))
            }
        } } }
    };
    let columns = [
        Column::Text("Key"),
        Column::Text("State"),
        Column::Figure("Backlog"),
        Column::Figure("Oldest"),
        Column::Wide("Head"),
        Column::Actions,
    ];
    let screen = search.show(screen.live().and(head), found, |page| {
        let rows = page.items.iter().map(|standing| (&standing.key, row(&at, name, standing)));
        html! { (on_prefix(&at, name)) (table(columns, rows, no_lanes(&at, &subscription))) (pager(&at, page.next.as_ref())) }
    });
    Ok(at.show(screen.and(pauses)))
}

/// In the order of [`STATES`]. A pause of the whole subscription leaves the API's lane states as they are. Here it
/// makes every lane a paused one, and none ready.
fn counts(&StatsDetails { lanes, paused, .. }: &StatsDetails) -> [u64; 6] {
    match paused {
        true => [0, lanes.in_flight, lanes.retrying, 0, lanes.held, pauses::lanes_in_all(lanes)],
        false => [lanes.ready, lanes.in_flight, lanes.retrying, lanes.throttled, lanes.held, lanes.paused],
    }
}

async fn find_lanes(
    at: &InProject,
    name: &Name,
    mut query: LanesQuery,
    is_paused: bool,
) -> Result<Page<Standing>, Problem> {
    if is_paused && matches!(query.state, Some(LaneState::Ready | LaneState::Throttled)) {
        return Ok(Page { items: Vec::new(), next: None });
    }
    query.state.take_if(|state| is_paused && *state == LaneState::Paused);
    let Page { items, next } = at.session.lanes(name, query).await?;
    Ok(Page { items: Standing::of_each(at, name, items).await?, next })
}

/// They start from the prefix that the list is narrowed to. It also leads to a key that has state or timers, but no lane.
fn on_prefix(at: &InProject, name: &Name) -> Markup {
    let prefix = at.here.query.get(PREFIX.0).unwrap_or_default();
    let which = if prefix.is_empty() { "a" } else { "this" };
    let button =
        |verb, rest| ask(at, &format!("{verb} {which} prefix"), at.subscription(name, rest).with(PREFIX.0, prefix));
    let may_unstick = at.may(Permission::Unstick, name);
    html! { @if may_unstick || !prefix.is_empty() { div.actions.above {
        @if !prefix.is_empty() { a.button href=(at.subscription(name, "/lane").with("key", prefix)) { "Open this key" } }
        @if at.may(Permission::Operate, name) { (button("Pause", "/pause-prefix")) }
        @if may_unstick { (button("Unblock", "/unblock-prefix")) }
    } } }
}

fn is_backing_off(diagnosis: &DiagnosisDetails) -> bool {
    diagnosis.findings.iter().any(|finding| finding.cause == Reason::BackingOff)
}

fn findings(at: &InProject, subscription: &Subscription, diagnosis: &DiagnosisDetails) -> Markup {
    let Subscription { name, stream, stream_project, .. } = subscription;
    let way_on = |FindingDetails { cause, key, .. }: &FindingDetails| {
        let to = |label: &str, link: Link| html! { a href=(link) { (label) } };
        match (cause, key) {
            (_, Some(key)) => to("Open the lane", at.subscription(name, "/lane").with("key", key)),
            (Reason::Cause(Cause::DeadLetters), _) => to("See them", at.subscription(name, "/dead-letters")),
            (Reason::Cause(Cause::PausedLanes), _) => to("See them", at.subscription(name, "").with("state", "paused")),
            (Reason::Cause(Cause::InFlightLimit | Cause::RateLimit), _) => {
                to("See the settings", at.subscription(name, "/settings"))
            }
            (Reason::Cause(Cause::NoConsumer | Cause::OldMessage), _) => {
                to("See consumers", at.subscription(name, "/consumers"))
            }
            (Reason::Expired, _) if stream_project.is_none() && at.may(Permission::Read, stream) => {
                to("See the retention", at.stream(stream, "/settings"))
            }
            (Reason::Behind, _) => to("See consumers", at.subscription(name, "/consumers")),
            (Reason::Forwarding, _) => html! { a href={ "#" (steps::ANCHOR) } { "See the follow-ups" } },
            (Reason::FailingOperation, _) if at.may(Permission::Operate, name) => {
                to("See operations", at.link("/operations").with("subscription", name))
            }
            _ => html! {},
        }
    };
    html! { ul.findings.card {
        @for finding in &diagnosis.findings { li { (badge(finding.health)) span {
            (text::users(&finding.summary)) " "
            @if finding.cause == Reason::Cause(Cause::RateLimit) && is_backing_off(diagnosis) {
                "Some of those may wait only because a consumer asked. "
            }
            (way_on(finding))
        } } }
        @if diagnosis.findings.is_empty() { li { (badge(diagnosis.health)) span { (diagnosis.summary) } } }
    } }
}

fn row(at: &InProject, name: &Name, standing: &Standing) -> [Markup; 6] {
    let Some(lane) = &standing.lane else { return Default::default() };
    let head = html! {
        @if !standing.has_void_lease() {
            @if lane.attempt > 0 { "Attempt " (lane.attempt) }
            @if let Some(consumer) = &lane.consumer { " by " (text::users(consumer)) }
        }
        @if lane.next_attempt_at.is_some() && !standing.is_paused() {
            @if lane.attempt > 0 { ", next " } @else { "Next " } (text::relative(lane.next_attempt_at, at.now))
        }
        @if lane.expired > 0 { div { (words::counted(lane.expired, "message")) " expired while it was held." } }
        (standing.obstacles(at))
        @if let Some(error) = &lane.last_error { (text::preview(error)) }
    };
    let (key, oldest) = (lane_link(at, name, &lane.key), text::age(lane.oldest_pending_at, at.now));
    [key, standing.badges(), text::number(lane.backlog), oldest, head, lane_buttons(at, name, standing)]
}

fn no_lanes(at: &InProject, subscription: &Subscription) -> Markup {
    if ["key_prefix", "state"].iter().any(|name| at.here.query.get(name).is_some()) {
        return empty("No lane matches", html! { p { "A key has a lane only while it has unsettled messages." } });
    }
    let may_publish = subscription.stream_project.is_none() && at.may(Permission::Publish, &subscription.stream);
    empty(
        "No messages are waiting",
        html! {
            p { "Each key with unsettled messages gets a lane here." }
            @if may_publish { a.button href=(at.stream(&subscription.stream, "/publish")) { "Publish a test message" } }
        },
    )
}

pub async fn consumers(at: InProject) -> Reply {
    let (SubscriptionDetails { subscription: Subscription { name, .. }, .. }, screen) =
        frame(&at, "/consumers").await?;
    let page = at.session.consumers(&name, at.query()?).await?;
    let leased = LanesQuery { state: Some(LaneState::InFlight), limit: PageLimit::MAX, ..LanesQuery::default() };
    let leased = at.session.lanes(&name, leased).await?.items;
    let rows = page.items.iter().map(|found| {
        let own: Vec<_> = leased.iter().filter(|lane| lane.consumer == found.consumer).take(KEYS_SHOWN).collect();
        let more = found.in_flight.saturating_sub(own.len() as u64);
        let cells = [
            found.consumer.as_ref().map_or(html! { span.quiet { "Unnamed" } }, text::users),
            text::relative(found.last_seen_at, at.now),
            text::number(found.in_flight),
            text::age(found.oldest_lease_at, at.now),
            html! {
                @for (index, lane) in own.iter().enumerate() { @if index > 0 { ", " } (lane_link(&at, &name, &lane.key)) }
                @if more > 0 { " and " (more) " more" }
            },
        ];
        (format!("{:?}", found.consumer), cells)
    });
    let columns = [
        Column::Text("Consumer"),
        Column::Text("Last poll"),
        Column::Figure("Leases"),
        Column::Figure("Longest"),
        Column::Wide("Holds"),
    ];
    let none = empty(
        "No consumer has polled in the last hour",
        html! {
            p { "With an API key in " code { "KEYLANE_API_KEY" } ", this receives and acks messages:" }
            (copyable("the command", &format!("keylane consume {name} --url {}", at.origin)))
        },
    );
    Ok(at.show(screen.live().and(table(columns, rows, none)).and(pager(&at, page.next.as_ref()))))
}
