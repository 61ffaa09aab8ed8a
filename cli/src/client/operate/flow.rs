//! The part of `stats` that shows a subscription's optional settings: what is in force, and what it does now.

use std::collections::BTreeMap;

use keylane_model::{
    Fairness, Filter, Name, RateLimit, quoted,
    sqs::{DeduplicationScope, QueueName, SqsSettings},
    wire::{StatsDetails, SubscriptionDetails},
    words::{counted, number},
};

use super::waits::Wait;
use crate::client::console::{columns, or_dash};

/// Nothing, if none of them has any.
pub fn table(subscriptions: &[SubscriptionDetails], waits: &BTreeMap<Name, Wait>) -> String {
    let rows: Vec<_> = subscriptions.iter().flat_map(|found| rows(found, waits.get(&found.name))).collect();
    if rows.is_empty() {
        return String::new();
    }
    let heads = ["SUBSCRIPTION", "FLOW CONTROL", "EFFECT", "SETTING"].map(String::from);
    format!("\n{}", columns([heads].into_iter().chain(rows)))
}

fn rows(found: &SubscriptionDetails, wait: Option<&Wait>) -> impl Iterator<Item = [String; 4]> + use<> {
    let row = |what: &str, parts: Option<Vec<String>>, effect: fn(&StatsDetails) -> String| {
        let setting = parts.filter(|parts| !parts.is_empty())?.join(", ");
        Some([found.name.to_string(), what.into(), or_dash(found.stats.as_ref().map(effect)), setting])
    };
    let throttled: fn(&StatsDetails) -> String = |it| format!("{} throttled", counted(it.lanes.throttled, "lane"));
    [
        row("filter", found.filter.as_ref().map(filter), |it| format!("{} filtered", counted(it.filtered, "message"))),
        // One count covers both.
        row(
            "rate limit",
            found.rate_limit.map(rates),
            if wait.is_some() { |_| "counted below".into() } else { throttled },
        ),
        row("wait", wait.map(|wait| vec![wait.summary().into()]), throttled),
        row("fairness", found.fairness.as_ref().map(fairness), |it| {
            format!("{}, {} at the limit", counted(it.groups, "group"), number(it.groups_at_limit))
        }),
        row("max lease", found.added.max_lease.map(|most| vec![format!("a lease ends after {most} at most")]), |it| {
            format!("{} running", counted(it.in_flight, "lease"))
        }),
        row("delivery", delivery(found), |it| format!("{} superseded", counted(it.superseded, "message"))),
        row("expiry", expiry(found), |it| format!("{} lapsed", counted(it.lapsed, "message"))),
        row(
            "dead letters",
            found.added.dead_letter_stream.as_ref().map(|to| vec![format!("published to {to}")]),
            |it| format!("{} in the DLQ", counted(it.dead_letters, "letter")),
        ),
        row("sqs", found.added.sqs.as_ref().map(|settings| queue(&found.name, settings)), |_| or_dash(None::<&str>)),
    ]
    .into_iter()
    .flatten()
}

/// It stays once the setting is gone, for its count.
fn delivery(found: &SubscriptionDetails) -> Option<Vec<String>> {
    let setting = match found.added.keeps_only_latest() {
        true => "only the latest of each key",
        false => found.stats.as_ref().filter(|stats| stats.superseded > 0).map(|_| "every message")?,
    };
    Some(vec![setting.into()])
}

fn expiry(found: &SubscriptionDetails) -> Option<Vec<String>> {
    let setting = match found.added.dead_letters_expired() {
        true => "a message past its ttl or the retention goes to the DLQ",
        false => found.stats.as_ref().filter(|stats| stats.lapsed > 0).map(|_| "a message past its ttl is dropped")?,
    };
    Some(vec![setting.into()])
}

/// Its name, and those of its settings that are not the usual.
fn queue(subscription: &Name, settings: &SqsSettings) -> Vec<String> {
    let (SqsSettings { delay, wait, max_message_size, .. }, usual) = (settings, SqsSettings::USUAL);
    let parts = [
        (true, format!("queue {}", QueueName::of(subscription))),
        (*delay != usual.delay, format!("sends are delayed by {delay}")),
        (*wait != usual.wait, format!("receives wait {wait}")),
        (*max_message_size != usual.max_message_size, format!("messages of up to {max_message_size}")),
        (settings.content_based_deduplication, "deduplicated by content".into()),
        (settings.deduplication_scope == DeduplicationScope::MessageGroup, "deduplicated within each group".into()),
        (!settings.tags.is_empty(), counted(settings.tags.len() as u64, "tag")),
    ];
    parts.into_iter().filter_map(|(is_shown, part)| is_shown.then_some(part)).collect()
}

fn filter(Filter { key_prefix, headers }: &Filter) -> Vec<String> {
    let prefix = key_prefix.iter().map(|prefix| format!("key starts with {}", quoted(prefix.as_str())));
    prefix.chain(headers.iter().map(|(name, value)| format!("header {} is {}", quoted(name), quoted(value)))).collect()
}

fn rates(RateLimit { per_key, total }: RateLimit) -> Vec<String> {
    let per_key = per_key.map(|rate| format!("{rate} for each key"));
    per_key.into_iter().chain(total.map(|rate| format!("{rate} in total"))).collect()
}

fn fairness(Fairness { separator, max_in_flight }: &Fairness) -> Vec<String> {
    let limit = max_in_flight.map(|most| format!("{} in flight for each", number(most.into())));
    [format!("groups end at {}", quoted(separator))].into_iter().chain(limit).collect()
}
