//! `trace`.

use anyhow::Result;
use keylane_model::{
    Duration, MessageId,
    wire::{DeliveryState, DeliveryTrace},
    words::{self, spelled},
};

use crate::client::{
    console::{Console, columns, or_dash, preview},
    terminal::one_line,
};

const PAYLOAD_CHARS: usize = 2000;

#[derive(clap::Args)]
pub struct Args {
    message_id: MessageId,
}

pub async fn run(args: Args, console: &Console) -> Result<()> {
    let trace = console.client.trace(args.message_id).await?;
    console.print(&trace, || {
        let facts = [
            ("Stream", Some(trace.stream.to_string())),
            ("State", Some(spelled(trace.state))),
            ("Key", Some(trace.key.to_string())),
            ("Offset", trace.offset.map(|offset| offset.to_string())),
            ("Published", Some(trace.published_at.to_string())),
            ("Due", trace.deliver_at.map(|time| time.to_string())),
        ];
        let headers = trace.headers.iter().map(|(name, value)| ("Header", Some(format!("{name}: {value}"))));
        let payload = ("Payload", Some(words::preview(trace.payload.as_json(), PAYLOAD_CHARS)));
        let facts = facts.into_iter().chain(headers).chain([payload]);
        let facts = columns(facts.filter_map(|(label, value)| Some([label.to_owned(), value?])));
        trace.deliveries.iter().fold(facts, |text, found| text + &delivery(found))
    })
}

fn delivery(delivery: &DeliveryTrace) -> String {
    let why = match (delivery.state, delivery.blocked_by) {
        (DeliveryState::Filtered, _) => ", as it did not match the subscription's filter".into(),
        (_, head) => head.map(|head| format!(", behind {head}")).unwrap_or_default(),
    };
    let heading = format!("{}: {}{why}", delivery.subscription, spelled(delivery.state));
    let attempts = delivery.attempts.iter().map(|it| {
        let (outcome, took) = (it.outcome.map_or("running".into(), spelled), it.duration_ms.map(Duration::from_millis));
        let what = format!("attempt {} {outcome}", it.attempt);
        let error = it.error.as_deref().map(preview).unwrap_or_default();
        [format!("  {}", it.started_at), what, or_dash(it.consumer.as_ref()), or_dash(took.map(words::span)), error]
    });
    let actions = (delivery.actions.iter())
        .map(|it| [format!("  {}", it.at), spelled(it.action), it.actor.clone(), String::new(), String::new()]);
    let mut events: Vec<_> = attempts.chain(actions).collect();
    events.sort_by(|one, other| one[0].cmp(&other[0]));
    format!("\n{}\n{}", one_line(&heading), columns(events))
}
