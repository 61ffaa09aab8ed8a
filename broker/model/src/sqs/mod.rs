//! What the SQS endpoint shares with the operator, the CLI and the dashboard: its keys, names, headers and settings.

pub mod headers;
mod keys;
mod queue_name;
mod settings;

pub use self::{
    keys::{AwsCredentials, SqsKeys},
    queue_name::QueueName,
    settings::{DeduplicationScope, FifoThroughputLimit, SqsSettings},
};
