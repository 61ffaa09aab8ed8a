//! DeleteMessage and ChangeMessageVisibility, with their batch forms.

use keylane_api::Held;
use keylane_model::{limits, quoted};
use serde::Deserialize;

use crate::{
    batch::{Outcomes, check_ids},
    call::{Call, Done, Named},
    fault::{Fault, Kind, invalid, missing, seconds},
};

/// A whole request, or one entry of a batch.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct Receipt {
    queue_url: Option<String>,
    id: String,
    receipt_handle: String,
    visibility_timeout: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct Receipts {
    queue_url: Option<String>,
    entries: Vec<Receipt>,
}

fn unknown_handle() -> Fault {
    Kind::ReceiptHandleIsInvalid.because("The input receipt handle is invalid.")
}

/// In a batch, where the reply says which one.
fn unknown_in_batch(entry: &Receipt) -> Fault {
    let handle = quoted(&entry.receipt_handle);
    Kind::ReceiptHandleIsInvalid.because(format!("The input receipt handle {handle} is not a valid receipt handle."))
}

pub(crate) async fn delete(call: &Call<'_>, request: Receipt) -> Result<Done, Fault> {
    let from = call.queue(request.queue_url.as_deref()).await?;
    let are_known = call.session.ack_alone(&from.queue, vec![request.receipt_handle]).await?;
    are_known[0].then_some(Done {}).ok_or_else(unknown_handle)
}

pub(crate) async fn delete_batch(call: &Call<'_>, request: Receipts) -> Result<Outcomes<Done>, Fault> {
    let (from, ids) = request.check(call, "DeleteMessageBatchRequestEntry").await?;
    let handles = request.entries.iter().map(|entry| entry.receipt_handle.clone()).collect();
    let are_known = call.session.ack_alone(&from.queue, handles).await?;
    let outcome = |(entry, is_known): (_, bool)| is_known.then_some(Done {}).ok_or_else(|| unknown_in_batch(entry));
    Ok(Outcomes::new(ids, request.entries.iter().zip(are_known).map(outcome)))
}

pub(crate) async fn change_visibility(call: &Call<'_>, request: Receipt) -> Result<Done, Fault> {
    let from = call.queue(request.queue_url.as_deref()).await?;
    hold(call, &from, &[request], |_| unknown_handle()).await?.remove(0)
}

pub(crate) async fn change_visibility_batch(call: &Call<'_>, request: Receipts) -> Result<Outcomes<Done>, Fault> {
    let (from, ids) = request.check(call, "ChangeMessageVisibilityBatchRequestEntry").await?;
    Ok(Outcomes::new(ids, hold(call, &from, &request.entries, unknown_in_batch).await?))
}

impl Receipts {
    async fn check(&self, call: &Call<'_>, shape: &str) -> Result<(Named, Vec<String>), Fault> {
        let queue = call.queue(self.queue_url.as_deref()).await?;
        let ids: Vec<_> = self.entries.iter().map(|entry| entry.id.clone()).collect();
        check_ids(shape, &ids).map(|()| (queue, ids))
    }
}

async fn hold(
    call: &Call<'_>,
    from: &Named,
    entries: &[Receipt],
    unknown: fn(&Receipt) -> Fault,
) -> Result<Vec<Result<Done, Fault>>, Fault> {
    const PARAMETER: &str = "VisibilityTimeout";
    let wanted = |entry: &Receipt| -> Result<_, Fault> {
        let given = entry.visibility_timeout.ok_or_else(|| missing(PARAMETER))?;
        Ok((entry.receipt_handle.clone(), seconds(PARAMETER, given, limits::LEASE_MAX)?))
    };
    let valid = entries.iter().filter_map(|entry| wanted(entry).ok()).collect();
    let mut answers = call.session.hold_for(&from.queue, valid).await?.into_iter();
    let outcome = |entry: &Receipt| match wanted(entry).map(|(_, timeout)| (timeout, answers.next().flatten()))? {
        (_, Some(Held::Yes)) => Ok(Done {}),
        (_, None) => Err(unknown(entry)),
        (_, Some(Held::NotLeased)) => Err(Kind::MessageNotInflight
            .because("The message is not in flight: its time has run out, or it was deleted, purged or interrupted.")),
        (_, Some(Held::ByAnother)) => Err(Kind::MessageNotInflight
            .because("The message has been received again since, and only that receiver may shorten its time.")),
        (timeout, Some(Held::AtMost(left))) => {
            let reason = format!("The message can stay in flight for {} more seconds", left.as_millis() / 1000);
            Err(invalid(PARAMETER, timeout.as_millis() / 1000, &reason))
        }
    };
    Ok(entries.iter().map(outcome).collect())
}
