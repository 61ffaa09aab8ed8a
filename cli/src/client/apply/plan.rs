//! Compares streams and subscriptions with those that the broker has, before anything is saved.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use keylane_client::Client;
use keylane_model::{Duration, Name, StreamSpec, SubscriptionSpec, quoted, wire::Resource};

use crate::client::console::if_found;

pub enum Settings<'a> {
    Stream(&'a StreamSpec),
    Subscription(&'a SubscriptionSpec),
}

pub struct Step<'a> {
    pub name: &'a Name,
    pub settings: Settings<'a>,
    pub is_new: bool,
    /// What saving it takes away, as clauses.
    pub losses: Vec<String>,
}

impl Step<'_> {
    pub fn kind(&self) -> &'static str {
        match self.settings {
            Settings::Stream(_) => "Stream",
            Settings::Subscription(_) => "Subscription",
        }
    }

    /// Answers whether it was created.
    pub async fn save(&self, client: &Client) -> Result<bool> {
        let created = match self.settings {
            Settings::Stream(settings) => client.put_stream_spec(self.name, settings).await.map(|it| it.created),
            Settings::Subscription(spec) => client.put_subscription_spec(self.name, spec).await.map(|it| it.created),
        };
        created.with_context(|| format!("{} {}", self.kind(), self.name))
    }
}

/// In the order to save them. Those with losses come last, so that a refusal that only the broker can foresee, such
/// as for another project's stream, comes before them.
pub async fn steps<'a>(
    client: &Client,
    streams: &'a BTreeMap<Name, StreamSpec>,
    subscriptions: &'a BTreeMap<Name, SubscriptionSpec>,
) -> Result<Vec<Step<'a>>> {
    let mut steps = Vec::new();
    for (name, settings) in streams {
        steps.push(stream(client, name, settings).await.with_context(|| format!("Stream {name}"))?);
    }
    for (name, spec) in subscriptions {
        if spec.stream_project.is_none() && !streams.contains_key(&spec.stream) {
            client.stream(&spec.stream).await.with_context(|| format!("Subscription {name}: spec.streamRef"))?;
        }
        if let Some(stream) = spec.dead_letter_stream.as_ref().filter(|stream| !streams.contains_key(stream)) {
            client.stream(stream).await.with_context(|| format!("Subscription {name}: spec.deadLetterStream"))?;
        }
        steps.push(subscription(client, name, spec).await.with_context(|| format!("Subscription {name}"))?);
    }
    steps.sort_by_key(|step| (!step.losses.is_empty()).then_some(matches!(step.settings, Settings::Stream(_))));
    Ok(steps)
}

async fn stream<'a>(client: &Client, name: &'a Name, settings: &'a StreamSpec) -> Result<Step<'a>> {
    let (stored, mut losses) = (if_found(client.stream_details(name).await)?, Vec::new());
    if let Some(stored) = &stored {
        check_unmanaged(stored.managed_by.as_ref(), stored.retained)?;
        losses.extend(shortened("retention", stored.retention, settings.retention, "drops older messages"));
        losses.extend(shortened("dedupWindow", stored.dedup_window, settings.dedup_window, "forgets older keys"));
        let removed = stored.allowed_projects.iter().filter(|reader| !settings.allowed_projects.contains(reader));
        losses.extend(removed.map(|reader| format!("removes the reader {reader}, which then gets no new messages")));
        let unindexed = stored.added.indexed_headers.iter().filter(|name| !settings.indexed_headers.contains(name));
        losses.extend(unindexed.map(|name| format!("stops indexing the header {}", quoted(name.as_str()))));
    }
    Ok(Step { name, settings: Settings::Stream(settings), is_new: stored.is_none(), losses })
}

async fn subscription<'a>(client: &Client, name: &'a Name, spec: &'a SubscriptionSpec) -> Result<Step<'a>> {
    let (stored, mut losses) = (if_found(client.subscription_details(name).await)?, Vec::new());
    if let Some(stored) = &stored {
        check_unmanaged(stored.managed_by.as_ref(), stored.retained)?;
        // A file may name the key's own project, which the broker leaves out and a key cannot look up.
        let is_same_project = stored.stream_project.is_none() || stored.stream_project == spec.stream_project;
        let owner = stored.stream_project.as_ref().map(|owner| format!(" of {owner}")).unwrap_or_default();
        ensure!(
            stored.stream == spec.stream && is_same_project,
            "spec.streamRef: it reads the stream {}{owner}, and that cannot change. Delete it first, or use a new name",
            stored.stream
        );
        let (from, to) = (stored.dead_letter_retention, spec.dead_letter_retention);
        losses.extend(shortened("deadLetterRetention", from, to, "drops older dead letters"));
        losses.extend(match (stored.added.state_retention, spec.state_retention) {
            (Some(from), Some(to)) => shortened("stateRetention", from, to, "drops older state"),
            (None, Some(to)) => Some(format!("sets stateRetention to {to}, which drops older state")),
            (_, None) => None,
        });
        let (_, added) = spec.clone().split();
        if added.keeps_only_latest() && !stored.added.keeps_only_latest() {
            losses.push("sets delivery to Latest, which drops a waiting message once its key has a newer one".into());
        }
        if stored.added.dead_letters_expired() && !added.dead_letters_expired() {
            losses.push("sets onExpired to Drop, which keeps no dead letter of a message that runs out of time".into());
        }
        if let (None, Some(stream)) = (&stored.added.dead_letter_stream, &spec.dead_letter_stream) {
            losses.push(format!("sets deadLetterStream to {stream}, which empties the DLQ into that stream"));
        }
        if spec.filter.is_some() && spec.filter != stored.filter {
            losses.push("changes the filter, which leaves out the messages that do not match".into());
        }
    }
    Ok(Step { name, settings: Settings::Subscription(spec), is_new: stored.is_none(), losses })
}

fn check_unmanaged(managed_by: Option<&Resource>, is_retained: bool) -> Result<()> {
    match managed_by {
        Some(resource) if is_retained => {
            bail!("it holds the data that {resource} left. Apply that to its cluster, or `keylane retained delete` it")
        }
        Some(resource) => bail!("it is managed by {resource}. Change that resource instead"),
        None => Ok(()),
    }
}

fn shortened(field: &str, from: Duration, to: Duration, effect: &str) -> Option<String> {
    (to < from).then(|| format!("shortens {field} from {from} to {to}, which {effect}"))
}
