//! Keylane's vocabulary: names, ids, settings, their validation, and the types that travel over HTTP.
//!
//! The API, the CLI and the operator all validate through this crate, so a rule lives here once.

#[macro_use]
mod extended;
#[macro_use]
mod text;

mod access;
mod duration;
mod either;
mod finite;
mod flow;
mod ids;
pub mod json;
mod key;
mod key_hash;
pub mod limits;
mod name;
mod orders;
pub mod parse;
mod problem;
mod quotas;
mod settings;
mod size;
pub mod sqs;
mod stream_settings;
mod symptoms;
mod time;
pub mod typed;
pub mod wire;
pub mod words;

pub use access::{ApiKeyId, ApiKeySecret, Pattern, Permission, Scopes, SecretHash};
pub use duration::Duration;
pub use flow::{Fairness, Filter, Rate, RateLimit};
pub use ids::{MessageId, Offset, OperationId, Position, Seq, StreamId, SubscriptionId};
pub use key::{Key, KeySelector, Label};
pub use key_hash::KeyHash;
pub use name::Name;
pub use orders::{Orders, RedriveOrder};
pub use problem::{Code, FieldError, Problem};
pub use quotas::{Quota, Quotas};
pub use settings::{
    AddedSettings, DeliveryMode, MaxAttempts, OnExhausted, OnExpired, Retry, Start, SubscriptionSettings,
    SubscriptionSpec,
};
pub use size::Size;
pub use stream_settings::{AddedStreamSettings, StreamLimits, StreamSettings, StreamSpec};
pub use symptoms::Symptoms;
pub use text::quoted;
pub use time::Time;
