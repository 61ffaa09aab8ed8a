//! Creating and editing streams and subscriptions.

use axum::response::Response;
use keylane_api::Operated;
use keylane_model::{
    Code, DeliveryMode, Duration, FieldError, Name, Problem, StreamSpec, SubscriptionSpec,
    wire::{
        BrowseQuery, CreateProject, PageLimit, Resource, SelectDeadLetters, Stream, Subscription, SubscriptionDetails,
    },
    words::{bytes, counted},
};
use maud::{Markup, html};
use serde::Serialize;
use serde_json::json;

use super::{pauses::lanes_in_all, projects::NAME};
use crate::{
    links::Link,
    view::{
        Screen, Section, facts,
        form::{self, Field, Form, Kind, Objection, Stakes},
    },
    visit::{InProject, Reply},
};

const STREAM: [Field; 7] = [
    Field("retention", Kind::Duration, "Retention", "How long a message is kept, acked or not."),
    Field("dedup_window", Kind::Duration, "Dedup window", "How long an `idempotency_key` is remembered."),
    Field("limits.max_message_size", Kind::Size, "Largest payload", "Up to `8Mi`."),
    Field("limits.max_backlog", Kind::Number, "Most backlog", "Past it, publishes are refused. Empty for no limit."),
    Field("limits.max_backlog_per_key", Kind::Number, "Most backlog for a key", "Empty for no limit."),
    Field("allowed_projects", Kind::List, "Other projects that may subscribe", "Separated by commas."),
    Field(
        "indexed_headers",
        Kind::ExactLines,
        "Indexed headers",
        "Up to 4, one a line. A search finds the messages published from now on by these headers' values.",
    ),
];
/// These cannot change.
const SOURCE: [Field; 3] = [
    Field("stream", Kind::Required, "Stream", "The stream to read."),
    Field("stream_project", Kind::Text, "The stream's project", "Only if that is another one."),
    Field("start", Kind::Past, "Start", "`earliest`, `latest` or a time."),
];
const SUBSCRIPTION: [Field; 22] = [
    Field("lease", Kind::Duration, "Lease", "How long a consumer has for a message."),
    Field(
        "max_lease",
        Kind::Duration,
        "Handler deadline",
        "No lease is extended past this long after its start. Empty for none.",
    ),
    Field("max_in_flight", Kind::Number, "Most in flight", "Leases at one time."),
    Field("retry.max_attempts", Kind::Number, "Attempts", "A number, or `unlimited`."),
    Field(
        "retry.on_exhausted",
        Kind::Choice(&["dead_letter", "hold"]),
        "After the last attempt",
        "`hold` stops the lane.",
    ),
    Field("retry.initial_backoff", Kind::Duration, "First backoff", ""),
    Field("retry.max_backoff", Kind::Duration, "Longest backoff", ""),
    Field("retry.multiplier", Kind::Number, "Backoff multiplier", ""),
    Field("dead_letter_retention", Kind::Duration, "Dead-letter retention", ""),
    Field(
        "dead_letter_stream",
        Kind::Text,
        "Dead-letter stream",
        "Dead letters are published to it and leave the DLQ, also those that are there now. Empty for none.",
    ),
    Field(
        "state_retention",
        Kind::Duration,
        "State retention",
        "How long a key's state is kept after its last write. Empty for no limit.",
    ),
    Field(
        "delivery",
        Kind::Mode(&["all", "latest"]),
        "Delivery",
        "With `latest`, a newer message replaces the one of its key that waits.",
    ),
    Field(
        "on_expired",
        Kind::Mode(&["drop", "dead_letter"]),
        "When a message expires",
        "For one that outlives its `ttl` or the stream's retention unsettled.",
    ),
    Field("retry.jitter", Kind::Flag, "Jitter", "Wait between half of the backoff and all of it."),
    Field(
        "filter.key_prefix",
        Kind::Exact,
        "Filter by key prefix",
        "Empty for any key. `*` is no wildcard. Waiting messages stay.",
    ),
    Field(
        "filter.headers",
        Kind::Headers,
        "Filter by headers",
        "One `name: value` a line. A message must have them all. Double quotes keep outer spaces.",
    ),
    Field(
        "rate_limit.per_key.messages",
        Kind::Number,
        "Rate for each key",
        "Messages in a period. Empty for no limit.",
    ),
    Field("rate_limit.per_key.per", Kind::Duration, "Period for each key", "Such as `1s` or `1m`."),
    Field("rate_limit.total.messages", Kind::Number, "Total rate", "Messages in a period. Empty for no limit."),
    Field("rate_limit.total.per", Kind::Duration, "Total period", "Such as `1s` or `1m`."),
    Field(
        "fairness.separator",
        Kind::Exact,
        "Group separator",
        "With `/`, `acme/7` is in group `acme`. Groups take turns.",
    ),
    Field("fairness.max_in_flight", Kind::Number, "Most in flight for a group", "Empty for no limit."),
];

/// The name in a form, unless `existing` finds that it is taken. A `PUT` would replace its settings.
async fn new_name<T, F>(form: &Form<'_>, existing: impl FnOnce(Name) -> F) -> Result<Name, Problem>
where
    F: Future<Output = Result<T, Problem>>,
{
    let CreateProject { name } = form.read(&[NAME])?;
    match existing(name.clone()).await {
        Ok(_) => Err(Code::AlreadyExists.because(format!("`name`: {name} exists already. Choose another name."))),
        Err(problem) if problem.code == Code::NotFound => Ok(name),
        Err(problem) => Err(problem),
    }
}

pub async fn new_stream(at: InProject) -> Reply {
    at.session.require_manage().await?;
    let form = Form::new(&at, &[&[NAME][..], &STREAM].concat(), form::values(&STREAM, &StreamSpec::default()));
    let create = async {
        let name = new_name(&form, async |name| at.session.stream(&name).await).await?;
        at.session.put_stream(&name, form.read::<StreamSpec>(&STREAM)?).await?;
        Ok(at.done(&format!("Created stream {name}."), at.link("").with("stream", &name)))
    };
    let screen = Screen::new(Section::Streams, "New stream").under("Streams", at.link("/streams"));
    Ok(form.serve(screen, "Create stream", create).await)
}

pub async fn new_subscription(at: InProject) -> Reply {
    at.session.require_manage().await?;
    let fields = [&SOURCE[..], &SUBSCRIPTION].concat();
    let usual = form::values(&fields, &SubscriptionSpec::new(at.session.project().clone()));
    let usual = usual.with("stream", at.here.query.get("stream").unwrap_or_default());
    let form = Form::new(&at, &[&[NAME][..], &fields].concat(), usual);
    let create = async {
        let name = new_name(&form, async |name| at.session.subscription(&name).await).await?;
        match at.session.put_subscription(&name, form.read(&fields)?).await {
            Err(problem) if problem.code == Code::NotFound => {
                Err(FieldError::new("stream", "there is no such stream that this project may read").into())
            }
            Err(problem) => Err(problem.into()),
            Ok(_) => Ok(at.done(&format!("Created subscription {name}."), at.subscription(&name, ""))),
        }
    };
    let screen = Screen::new(Section::Subscriptions, "New subscription").under("Subscriptions", at.link(""));
    Ok(form.serve(screen, "Create subscription", create).await)
}

pub async fn stream(at: InProject) -> Reply {
    let (stream, screen) = super::stream::frame(&at, "/settings").await?;
    let form = Form::editing(&at, &STREAM, &stream);
    let save = async {
        at.session.require_manage().await?;
        let settings: StreamSpec = form.read_over(&STREAM, json!(stream.spec()))?;
        settings.validate()?;
        agree_to_losses(&at, &stream, &settings).await?;
        at.session.put_stream(&stream.name, settings).await?;
        Ok(at.done(&form.saved("Saved."), &at.here))
    };
    let (managed_by, delete) = (stream.managed_by.as_ref(), at.stream(&stream.name, "/delete"));
    let editor = Editor { values: facts_of(&STREAM, &stream), managed_by, retained: stream.retained, delete };
    Ok(editor.serve(&at, screen, &form, save).await)
}

/// A shorter retention takes effect at once, and so does taking a project off the list.
async fn agree_to_losses(at: &InProject, stream: &Stream, settings: &StreamSpec) -> Result<(), Objection> {
    let mut dropped = 0;
    if settings.retention < stream.retention {
        let from_time = Some(at.now - settings.retention);
        let kept = BrowseQuery { from_time, limit: PageLimit::at_most(1), ..Default::default() };
        let (kept, stats) =
            (at.session.browse(&stream.name, kept).await?.items, stream.stats.clone().unwrap_or_default());
        dropped = kept.first().map_or(stats.next_offset, |message| message.offset).saturating_sub(stats.first_offset);
    }
    let mut withdrawn = stream.allowed_projects.clone();
    withdrawn.retain(|project| !settings.allowed_projects.contains(project) && project != at.session.project());
    let mut readers = if withdrawn.is_empty() { Vec::new() } else { at.session.readers(Some(&stream.name)).await? };
    readers.retain(|reader| withdrawn.iter().any(|project| project.as_str() == reader.project));

    let label = match (dropped, readers.len()) {
        (0, 0) => return Ok(()),
        (_, 0) => "Drop them",
        (0, _) => "Stop those subscriptions",
        _ => "Drop them, and stop those subscriptions",
    };
    let stopped = readers.iter().map(|reader| {
        let backlog = reader.stats.as_ref().map(|stats| counted(stats.backlog, "unsettled message"));
        let (project, name, backlog) =
            (&reader.project, &reader.name, backlog.unwrap_or("what it has yet to handle".into()));
        format!("Subscription {name} of project {project} stops receiving, with {backlog}, which retention will drop.")
    });
    let warnings = Vec::from_iter((dropped > 0).then(|| drops(dropped, "message")).into_iter().chain(stopped));
    let names = Vec::from_iter(readers.iter().map(|reader| (&reader.project, &reader.name)));
    Stakes::new((settings, names), &[dropped]).require_tick(at, &warnings.join(" "), label)
}

fn drops(count: u64, noun: &str) -> String {
    format!("That drops {} at once and for good, processed or not.", counted(count, noun))
}

pub async fn subscription(at: InProject) -> Reply {
    let (found, screen) = super::subscription::frame(&at, "/settings").await?;
    let form = Form::editing(&at, &SUBSCRIPTION, &found);
    let save = async {
        at.session.require_manage().await?;
        let settings: SubscriptionSpec = form.read_over(&SUBSCRIPTION, json!(found.spec()))?;
        settings.validate()?;
        agree_to_expiries(&at, &found, &settings).await?;
        let warning = unmatched_filter(&at, &found, &settings).await.unwrap_or_default();
        at.session.put_subscription(&found.name, settings).await?;
        Ok(at.done(&form.saved(&format!("Saved.{warning}")), &at.here))
    };
    let (managed_by, delete) = (found.managed_by.as_ref(), at.subscription(&found.name, "/delete"));
    let editor = Editor { values: facts_of(&SUBSCRIPTION, &found), managed_by, retained: found.retained, delete };
    Ok(editor.serve(&at, screen, &form, save).await)
}

/// A shorter retention of dead letters or of state takes effect at once, and so does keeping only the latest.
async fn agree_to_expiries(
    at: &InProject,
    before: &SubscriptionDetails,
    settings: &SubscriptionSpec,
) -> Result<(), Objection> {
    let mut dropped = 0;
    if settings.dead_letter_retention < before.dead_letter_retention {
        let dead_before = Some(at.now - settings.dead_letter_retention);
        let older = SelectDeadLetters { dead_before, dry_run: Some(true), ..Default::default() };
        if let Operated::Done(counted) = at.session.discard(&before.name, older).await? {
            dropped = counted.changes.count.unwrap_or(0);
        }
    }
    let state_bytes = before.stats.as_ref().map_or(0, |stats| stats.state_bytes);
    let is_shorter = |retention: &Duration| before.added.state_retention.is_none_or(|before| *retention < before);
    let expiry = settings.state_retention.filter(|it| is_shorter(it) && state_bytes > 0).map(|retention| {
        let all = bytes(state_bytes);
        format!(
            "Each key that no step has written for {retention} loses its state for good. All keys have about {all}."
        )
    });

    let turns_latest = settings.delivery == Some(DeliveryMode::Latest) && !before.added.keeps_only_latest();
    let stats = before.stats.as_ref().filter(|_| turns_latest);
    let superseded = stats.map_or(0, |stats| stats.backlog.saturating_sub(lanes_in_all(stats.lanes)));
    let replacing = (superseded > 0).then(|| {
        format!("Each key keeps only its newest waiting message, which drops about {}.", counted(superseded, "message"))
    });

    let label = match (dropped + superseded, &expiry) {
        (0, None) => return Ok(()),
        (_, None) => "Drop them",
        (0, _) => "Drop that state",
        _ => "Drop them, and that state",
    };
    let warnings = [(dropped > 0).then(|| drops(dropped, "dead letter")), replacing, expiry];
    let warning = Vec::from_iter(warnings.into_iter().flatten()).join(" ");
    Stakes::new((settings, label), &[dropped, superseded]).require_tick(at, &warning, label)
}

/// A filter with a typo leaves out every message, and nothing then waits or fails.
async fn unmatched_filter(at: &InProject, before: &Subscription, settings: &SubscriptionSpec) -> Option<String> {
    let filter =
        settings.filter.as_ref().filter(|_| settings.filter != before.filter && before.stream_project.is_none())?;
    let end = at.session.stream(&before.stream).await.ok()?.stream.stats?.next_offset;
    let latest =
        BrowseQuery { from_offset: Some(end.saturating_sub(PageLimit::default().get() as u64)), ..Default::default() };
    let latest = at.session.browse(&before.stream, latest).await.ok()?.items;
    let is_unmatched =
        !latest.is_empty() && !latest.iter().any(|message| filter.matches(&message.key, &message.headers));
    is_unmatched.then(|| {
        format!(" The new filter would have left out all of the last {}.", counted(latest.len() as u64, "message"))
    })
}

fn facts_of(fields: &[Field], settings: &impl Serialize) -> Markup {
    let values = form::values(fields, settings);
    facts(fields.iter().map(|Field(name, kind, label, _)| {
        let unset = if let Kind::Mode(modes) = kind { modes[0] } else { "–" };
        (*label, html! { @for line in values.get(name).unwrap_or(unset).lines() { div { (line) } } })
    }))
}

/// A form, or only the values if they are not the visitor's to change.
struct Editor<'a> {
    values: Markup,
    managed_by: Option<&'a Resource>,
    retained: bool,
    delete: Link,
}

impl Editor<'_> {
    async fn serve(
        self,
        at: &InProject,
        screen: Screen,
        form: &Form<'_>,
        save: impl Future<Output = Result<Response, Objection>>,
    ) -> Response {
        let Self { values, managed_by, retained, delete } = self;
        let screen = screen.and(html! { @if let Some(resource) = managed_by { p.notice {
            @if retained { "This is what " strong { (resource) } " left when it was deleted. Apply that again to resume." }
            @else { "Kubernetes manages this. To change it, edit " strong { (resource) } "." }
        } } });
        let screen = if at.form.is_none() && (managed_by.is_some() || !at.may_manage()) {
            screen.and(html! { section.card { (values) } })
        } else {
            match form.act(screen, "Save", save).await {
                Ok(saved) => return saved,
                Err(screen) => *screen,
            }
        };
        let may_delete = at.may_manage() && (managed_by.is_none() || retained);
        at.show(screen.and(html! { @if may_delete { p { a.button href=(delete) { "Delete…" } } } }))
    }
}
