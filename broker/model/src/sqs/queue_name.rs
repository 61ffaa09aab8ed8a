//! The names of queues. Every subscription has exactly one, and no two have the same.
//!
//! | queue | subscription |
//! |---|---|
//! | `billing.fifo` | `billing` |
//! | `billing` | `billing.standard` |
//! | `Billing.fifo`, `billinG` | `billing.fifo-1`, `billing.standard-40`: the hex number has a bit for each capital |
//! | `_tmp` | `q._tmp.standard` |

use std::{fmt, str::FromStr};

use crate::Name;

const FIFO: &str = ".fifo";
const MOST_CHARS: usize = 80;
/// Goes before a name that starts with what a subscription's cannot.
const LEAD: &str = "q.";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueName {
    text: String,
    subscription: Name,
}

impl QueueName {
    /// Whether SQS would let a queue be created under this name.
    pub fn is_regular(text: &str) -> bool {
        let stem = text.strip_suffix(FIFO).unwrap_or(text);
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
        !stem.is_empty() && text.len() <= MOST_CHARS && stem.bytes().all(is_allowed)
    }

    pub fn of(subscription: &Name) -> Self {
        let text = read(subscription.as_str()).filter(|text| spell(text).as_deref() == Some(subscription.as_str()));
        Self { text: text.unwrap_or_else(|| format!("{subscription}{FIFO}")), subscription: subscription.clone() }
    }

    pub fn subscription(&self) -> &Name {
        &self.subscription
    }

    pub fn is_fifo(&self) -> bool {
        self.text.ends_with(FIFO)
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }
}

/// The subscription's name for a regular queue.
fn spell(text: &str) -> Option<String> {
    QueueName::is_regular(text).then_some(())?;
    let (stem, kind) = text.strip_suffix(FIFO).map_or((text, "standard"), |stem| (stem, "fifo"));
    let capitals = stem.bytes().rev().fold(0u128, |bits, byte| bits << 1 | u128::from(byte.is_ascii_uppercase()));
    let (lead, stem) = (if stem.starts_with(['-', '_']) { LEAD } else { "" }, stem.to_ascii_lowercase());
    Some(match (lead, kind, capitals) {
        ("", "fifo", 0) => stem,
        (_, _, 0) => format!("{lead}{stem}.{kind}"),
        _ => format!("{lead}{stem}.{kind}-{capitals:x}"),
    })
}

/// The only queue that [`spell`] could have given this name with a suffix.
fn read(name: &str) -> Option<String> {
    let (stem, suffix) = name.rsplit_once('.')?;
    let (kind, capitals) = suffix.split_once('-').unwrap_or((suffix, "0"));
    let capitals = u128::from_str_radix(capitals, 16).ok()?;
    let letter = |(c, place): (char, u32)| match capitals.unbounded_shr(place) & 1 {
        1 => c.to_ascii_uppercase(),
        _ => c,
    };
    let stem: String = stem.strip_prefix(LEAD).unwrap_or(stem).chars().zip(0..).map(letter).collect();
    Some(if kind == "fifo" { stem + FIFO } else { stem })
}

impl FromStr for QueueName {
    type Err = String;

    /// Beside regular names it takes those of subscriptions that have dots or are long.
    fn from_str(text: &str) -> Result<Self, String> {
        let subscription = spell(text).or_else(|| text.strip_suffix(FIFO).map(String::from));
        let queue = subscription.and_then(|name| name.parse().ok()).map(|name| Self::of(&name));
        queue.filter(|queue| queue.text == text).ok_or_else(|| format!("{} is not a queue's name", crate::quoted(text)))
    }
}

impl fmt::Display for QueueName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn names_are_as_the_table_has_them() {
        for (queue, subscription) in [
            ("billing.fifo", "billing"),
            ("billing", "billing.standard"),
            ("Billing.fifo", "billing.fifo-1"),
            ("billinG", "billing.standard-40"),
            ("_tmp", "q._tmp.standard"),
            ("q", "q.standard"),
            ("eu.billing.fifo", "eu.billing"),
            ("billing.fifo.fifo", "billing.fifo"),
        ] {
            assert_eq!(queue.parse::<QueueName>().unwrap().subscription().as_str(), subscription);
        }
        assert!("billing.standard.fifo".parse::<QueueName>().is_err());
    }

    proptest! {
        #[test]
        fn every_regular_name_has_a_subscription_of_its_own(text in "([qQa_-]{1,3}|[a-zA-Z0-9_-]{1,75})(\\.fifo)?") {
            let queue: QueueName = text.parse().unwrap();
            prop_assert_eq!(QueueName::of(queue.subscription()).text, text);
        }

        #[test]
        fn every_subscription_is_a_queue_of_its_own(name in "(q\\.|[aq1])[a._-]{0,3}(\\.(fifo|standard|a)(-[013f]{0,2})?)?") {
            let queue = QueueName::of(&name.parse().unwrap());
            prop_assert_eq!(queue.as_str().parse(), Ok(queue));
        }
    }
}
