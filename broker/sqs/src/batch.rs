//! What the three batch actions share: the rules for their entries, and a reply that has each entry's outcome.

use serde::Serialize;

use crate::fault::{Fault, Kind};

const MOST_ENTRIES: usize = 10;
const ID_CHARS: usize = 80;

/// `shape` is what SQS calls one entry.
pub(crate) fn check_ids(shape: &str, ids: &[String]) -> Result<(), Fault> {
    if ids.is_empty() {
        return Err(Kind::EmptyBatchRequest.because(format!("There should be at least one {shape} in the request.")));
    } else if ids.len() > MOST_ENTRIES {
        let detail = format!("Maximum number of entries per request are {MOST_ENTRIES}. You have sent {}.", ids.len());
        return Err(Kind::TooManyEntriesInBatchRequest.because(detail));
    }
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
    if !ids.iter().all(|id| (1..=ID_CHARS).contains(&id.len()) && id.bytes().all(is_allowed)) {
        return Err(Kind::InvalidBatchEntryId.because(
            "A batch entry id can only contain alphanumeric characters, hyphens and underscores. \
             It can be at most 80 letters long.",
        ));
    }
    match ids.iter().enumerate().find(|(index, id)| ids[..*index].contains(id)) {
        Some((_, id)) => Err(Kind::BatchEntryIdsNotDistinct.because(format!("Id {id} repeated."))),
        None => Ok(()),
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Outcomes<T> {
    successful: Vec<Success<T>>,
    failed: Vec<Failure>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Success<T> {
    id: String,
    #[serde(flatten)]
    result: T,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Failure {
    id: String,
    sender_fault: bool,
    code: &'static str,
    message: String,
}

impl<T> Outcomes<T> {
    pub fn new(ids: Vec<String>, outcomes: impl IntoIterator<Item = Result<T, Fault>>) -> Self {
        let (mut successful, mut failed) = (Vec::with_capacity(ids.len()), Vec::new());
        for (id, outcome) in ids.into_iter().zip(outcomes) {
            match outcome {
                Ok(result) => successful.push(Success { id, result }),
                Err(it) => {
                    failed.push(Failure { id, sender_fault: it.is_senders(), code: it.code(), message: it.message })
                }
            }
        }
        Self { successful, failed }
    }
}
