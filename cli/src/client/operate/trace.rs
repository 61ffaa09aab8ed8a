//! `trace`.

use anyhow::{Result, anyhow};
use keylane_model::{Code, MessageId, Name, quoted};

use super::{story, traced};
use crate::client::console::{Console, Limit};

#[derive(clap::Args)]
#[command(mut_arg("limit", |limit| limit.help("Show at most this many of a key's messages, the newest")))]
pub struct Args {
    /// A message's id or its MessageId in SQS, a whole key, or the whole value of an indexed header
    #[arg(allow_negative_numbers = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    text: String,
    /// Look for a key or a header's value only in this stream [default: all that you may read]
    #[arg(long)]
    stream: Option<Name>,
    #[command(flatten)]
    limit: Limit,
}

pub async fn run(Args { text, stream, limit }: Args, console: &Console) -> Result<()> {
    let nothing = match text.parse::<MessageId>() {
        Ok(id) => match console.client.trace_details(id).await {
            Ok(trace) => {
                let text = traced::text(&trace, console).await;
                return console.print(&trace, || text);
            }
            // A key or a header may hold the id of a message that is gone.
            Err(error) if error.code() == Some(Code::NotFound) => error.into(),
            Err(error) => return Err(error.into()),
        },
        Err(_) => anyhow!(
            "found nothing for {} that you may see. It must be a message's id, a whole key, or the whole value of a \
             header that its stream indexed when it was published. `keylane dlq list --key` finds dead letters that \
             have left the log",
            quoted(&text)
        ),
    };
    let stories = story::find(&text, stream.as_ref(), limit, console).await?;
    if stories.is_empty() {
        return Err(nothing);
    }
    let mut pages = Vec::new();
    for story in &stories {
        pages.push(story.text(console).await);
    }
    console.print(&stories, || pages.join("\n"))
}
