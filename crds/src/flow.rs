//! A Subscription's flow control: its filter, its rate limits and fairness between groups of keys.

use std::collections::BTreeMap;

use keylane_model::{self as model, Duration, Key, SubscriptionSettings, limits};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Filter {
    /// What the message's key starts with.
    #[schemars(with = "Option<String>", transform = schema::text(limits::KEY_BYTES))]
    pub key_prefix: Option<Key>,
    /// Headers that the message has, with exactly these values.
    #[schemars(transform = schema::headers)]
    pub headers: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RateLimit {
    /// The limit for each key on its own.
    pub per_key: Option<Rate>,
    /// The limit for the whole subscription.
    pub total: Option<Rate>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Rate {
    /// How many tokens the bucket holds.
    #[schemars(with = "i32", range(min = 1, max = model::Rate::MAX_MESSAGES))]
    pub messages: u32,
    /// How long an empty bucket takes to refill, which it does evenly.
    #[schemars(with = "String", transform = schema::duration_within(model::Rate::MIN_PER, model::Rate::MAX_PER))]
    pub per: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Fairness {
    /// A key's group is the part before the first of these, or the whole key if it has none.
    #[schemars(transform = schema::text(model::Fairness::SEPARATOR_BYTES))]
    pub separator: String,
    /// The most live leases in one group. Left out, there is no limit.
    #[schemars(with = "Option<i32>", range(min = 1, max = SubscriptionSettings::MAX_IN_FLIGHT))]
    pub max_in_flight: Option<u32>,
}

impl From<Filter> for model::Filter {
    fn from(Filter { key_prefix, headers }: Filter) -> Self {
        Self { key_prefix, headers: headers.unwrap_or_default() }
    }
}

impl From<RateLimit> for model::RateLimit {
    fn from(RateLimit { per_key, total }: RateLimit) -> Self {
        let rate = |Rate { messages, per }| model::Rate { messages, per };
        Self { per_key: per_key.map(rate), total: total.map(rate) }
    }
}

impl From<Fairness> for model::Fairness {
    fn from(Fairness { separator, max_in_flight }: Fairness) -> Self {
        Self { separator, max_in_flight }
    }
}
