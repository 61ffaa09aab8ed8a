//! What a handler asks for in place of an ack.

use std::{error::Error, fmt::Display, mem, time::Duration};

use keylane_model::{
    limits,
    wire::{Nack, NackAction, NackScope, NackSpec},
};

use super::reason;

/// Why a message was not handled, and what should become of it. Any error converts to a retry, so `?` works, and
/// keeps its chain of sources.
#[derive(Clone, Debug)]
pub struct Failure {
    action: NackAction,
    error: Option<String>,
    after: Option<Duration>,
    scope: Option<NackScope>,
    pub(super) index: usize,
}

impl Failure {
    /// Spends an attempt. The lane waits out the subscription's backoff.
    pub fn retry(error: impl Display) -> Self {
        Self { action: NackAction::Retry, error: Some(reason::of_display(error)), after: None, scope: None, index: 0 }
    }

    /// Spends an attempt. The lane waits this long in place of the backoff.
    pub fn retry_after(delay: Duration, error: impl Display) -> Self {
        Self { after: Some(delay), ..Self::retry(error) }
    }

    /// Gives the message back without spending an attempt.
    pub fn release() -> Self {
        Self { action: NackAction::Release, error: None, after: None, scope: None, index: 0 }
    }

    /// Spends no attempt. The lane waits this long.
    pub fn release_after(delay: Duration) -> Self {
        Self { after: Some(delay), ..Self::release() }
    }

    /// Spends no attempt. The key, its whole group or the whole subscription waits this long, and the diagnosis says why.
    pub fn back_off(scope: NackScope, delay: Duration, why: impl Display) -> Self {
        let scope = Some(scope).filter(|scope| *scope != NackScope::Key);
        Self { scope, error: Some(reason::of_display(why)), ..Self::release_after(delay) }
    }

    /// Sends the message to the DLQ now.
    pub fn dead_letter(error: impl Display) -> Self {
        Self { action: NackAction::DeadLetter, ..Self::retry(error) }
    }

    /// Says which message of a batch failed, counted from 0. Those before it are acked, and those after it are
    /// delivered again at no cost in attempts. Without this, it is the first.
    pub fn at(self, index: usize) -> Self {
        Self { index, ..self }
    }

    pub(super) fn is_plain_retry(&self) -> bool {
        self.action == NackAction::Retry && self.after.is_none()
    }

    /// What is done about it and why, unless it is a release that reports nothing.
    pub(super) fn reported(&self) -> Option<(NackAction, &str)> {
        Some((self.action, self.error.as_deref()?))
    }

    pub(super) fn into_nack(self, receipts: Vec<String>) -> NackSpec {
        let mut nack = NackSpec::from(Nack {
            receipts,
            error: self.error.map(|text| text[..text.floor_char_boundary(limits::ERROR_BYTES)].into()),
            retry_after: self.after.map(keylane_model::Duration::from_std),
            action: Some(self.action),
        });
        nack.scope = self.scope;
        if nack.scope.is_some() {
            // The broker would refuse a longer one, and the lease would then run out.
            nack.retry_after = nack.retry_after.min(Some(limits::SCOPE_WAIT_MAX));
        }
        nack
    }
}

impl<E: Into<Box<dyn Error + Send + Sync>>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::retry(reason::of_error(&*error.into()))
    }
}

/// A handler's failure, in the broker's terms.
pub(super) struct Failed {
    /// The receipt of the last message before the one that failed, if that has yet to be acked.
    pub handled: Option<String>,
    pub receipt: String,
    pub failure: Failure,
}

impl Failed {
    /// Whether it only gives the whole lease back, and so can share a call.
    pub fn is_plain_release(&self) -> bool {
        let Failure { action, error, after, .. } = &self.failure;
        self.handled.is_none() && *action == NackAction::Release && error.is_none() && after.is_none()
    }

    /// `receipts` are those of the whole lease.
    pub fn among(mut receipts: Vec<String>, failure: Failure) -> Self {
        let mut take = |index: usize| mem::take(&mut receipts[index]);
        Self { handled: failure.index.checked_sub(1).map(&mut take), receipt: take(failure.index), failure }
    }
}
