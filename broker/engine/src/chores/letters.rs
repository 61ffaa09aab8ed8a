//! The steps that take dead letters out: for a job, for another stream, or because they have expired.

use keylane_lanes::{
    Draft, Effect, STEP, Stream,
    journal::{Content, LetterRef, Traits},
};
use keylane_model::{
    Duration, Name, Position, SubscriptionId, Time,
    wire::{DEAD_LETTER_FROM, DEAD_LETTER_ID, DeadLetterSelector, Headers},
};

use super::agenda::{Agenda, Load};
use crate::{
    base::Answer,
    owner::Owner,
    storage::derived::{Letter, Search},
};

/// The next selected letters in the order of the log, among those that are wanted.
pub(super) async fn select(
    owner: &Owner,
    id: SubscriptionId,
    selector: &DeadLetterSelector,
    from: Position,
    is_wanted: impl Fn(&Letter) -> bool,
) -> Answer<Vec<Letter>> {
    let is_behind = |effect: &Effect| match effect {
        Effect::LettersRemoved(of, letters) => *of == id && letters.iter().all(|letter| letter.position < from),
        _ => false,
    };
    owner.caught_up_but_for(is_behind).await?;
    // A search takes several reads, so of two letters that are written meanwhile it may see only the later.
    let written_through = owner.data().derived.through();
    let is_wanted = |letter: &Letter| letter.died.seq() <= written_through && is_wanted(letter);
    let mut search = Search::in_log_order(owner.data().letters(id), selector, from).await?;
    loop {
        let found = search.next().await?;
        let ended = found.is_empty();
        let found: Vec<_> = found.into_iter().filter(is_wanted).collect();
        if ended || !found.is_empty() {
            return Ok(found);
        }
    }
}

pub(super) async fn remove(owner: &Owner, agenda: &Agenda, letters: &[Letter]) -> Answer<()> {
    let letters = letters.iter().map(Letter::reference).collect();
    agenda.change(owner, |stream, id| stream.remove_letters(id, letters)).await
}

pub(super) async fn redrive(owner: &Owner, agenda: &Agenda, mut letters: Vec<Letter>, mut load: Load) -> Answer<()> {
    letters.truncate(letters.iter().take_while(|letter| load.takes(&letter.key, true)).count());
    let stamp = agenda.job.iter().flat_map(|job| &job.operation).map(|operation| &operation.stamp).next();
    for (history, stamp) in letters.iter_mut().filter_map(|letter| letter.content.history.as_mut().zip(stamp)) {
        history.add_action(stamp.clone());
    }
    let letters = owner.revive(agenda.id, letters).await?;
    let redrive = |stream: &mut Stream, id| {
        if letters.iter().all(|letter| stream.can_store(&letter.key, &letter.body)) {
            stream.redrive(id, letters);
        }
    };
    agenda.change(owner, redrive).await
}

/// Sends the oldest letters on their way to the `dead_letter_stream`, and says whether there were any.
pub(super) async fn post(owner: &Owner, agenda: &Agenda, subscription: &Name) -> Answer<bool> {
    let letters = select(owner, agenda.id, &DeadLetterSelector::default(), Position::default(), |_| true).await?;
    let as_message = |letter: Letter| {
        let mut headers: Headers = serde_json::from_slice(&letter.content.headers).unwrap_or_default();
        headers.entry(DEAD_LETTER_ID.into()).or_insert_with(|| letter.logged.origin.id(owner.id()).to_string());
        headers.insert(DEAD_LETTER_FROM.into(), subscription.to_string());
        let (headers, traits) = (serde_json::to_vec(&headers).expect("they are plain data"), letter.content.traits());
        let content =
            Content::new(letter.content.payload.clone(), headers.into(), Traits { ttl: None, ..traits.clone() });
        (letter.reference(), Draft::new(letter.key, content))
    };
    let letters: Vec<_> = letters.into_iter().map(as_message).collect();
    if letters.is_empty() {
        return Ok(false);
    }
    agenda.change(owner, |stream, id| stream.post_letters(id, letters)).await.map(|()| true)
}

pub(super) async fn expire(
    owner: &Owner,
    id: SubscriptionId,
    signature: u64,
    now: Time,
    retention: Duration,
) -> Answer<()> {
    owner.caught_up().await?;
    let mut letters = owner.data().letters(id).oldest(signature, STEP + 1).await?;
    let is_over = |letter: &LetterRef| letter.dead_at + retention <= now;
    let staying = letters.split_off(letters.partition_point(is_over).min(STEP));
    let oldest_at = staying.first().map_or(now, |letter| letter.dead_at.min(now));
    owner.change(move |stream| stream.expire_letters(id, signature, letters, oldest_at)).await
}
