//! Listing dead letters and their groups.

use futures::{StreamExt, TryStreamExt, stream};
use keylane_lanes::{DeadGroup, journal::text_hash};
use keylane_model::wire::{DeadLetter, DeadLetterDetails, DeadLetterGroup, DeadLettersQuery, Page, PageQuery};
use serde::{Deserialize, Serialize};

use super::{Call, Pager};
use crate::{
    base::Answer,
    cluster::Subject,
    owner::Owner,
    storage::{
        Parts,
        derived::{Letter, Letters, Search},
    },
};

const CONCURRENT_GROUPS: usize = 8;

#[derive(Serialize, Deserialize)]
pub struct ListLetters(pub DeadLettersQuery);

impl Call for ListLetters {
    const NAME: &str = "dead-letters";
    type Reply = Page<DeadLetterDetails>;

    async fn run(&self, owner: &Owner, subject: &Subject) -> Answer<Page<DeadLetterDetails>> {
        let (id, selector) = (subject.subscription()?, self.0.selector()?);
        let mut pager = Pager::new(("dead-letters", id, &selector), self.0.limit);
        let from = pager.start(self.0.cursor.as_ref())?.unwrap_or_default();
        owner.run(move |core| core.stream.subscription(id).map(drop)).await?;
        owner.caught_up().await?;
        let mut search = Search::listing(owner.data().letters(id), &selector, from, pager.wanted()).await?;
        loop {
            let letters = search.next().await?;
            if letters.is_empty() {
                return Ok(pager.finish());
            }
            for letter in letters {
                if !pager.admits(&(letter.dead_at, letter.logged.position), letter.content.bytes()) {
                    return Ok(pager.finish());
                }
                let (Parts { payload, headers, encoding, content_type }, error) =
                    (Parts::of(&letter.content)?, letter.error());
                let Letter { logged, key, signature, attempts, dead_at, .. } = letter;
                let mut shown = DeadLetterDetails::from(DeadLetter {
                    id: logged.origin.id(owner.id()),
                    offset: logged.offset,
                    key,
                    payload,
                    headers,
                    published_at: logged.at,
                    signature: signature.to_string(),
                    error,
                    attempts,
                    dead_at,
                });
                (shown.encoding, shown.content_type) = (encoding, content_type);
                pager.push(shown);
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct ListGroups(pub PageQuery);

impl Call for ListGroups {
    const NAME: &str = "dead-letter-groups";
    type Reply = Page<DeadLetterGroup>;

    async fn run(&self, owner: &Owner, subject: &Subject) -> Answer<Page<DeadLetterGroup>> {
        let (id, PageQuery { limit, cursor }) = (subject.subscription()?, &self.0);
        let groups = owner.run(move |core| Ok(core.stream.subscription(id)?.dead_groups().cloned().collect())).await?;
        let largest_first = |group: &DeadGroup| (u64::MAX - group.count, group.signature.clone());
        let Page { items, next } = Pager::of(("groups", id), (*limit, cursor.as_ref()), groups, largest_first)?;
        owner.caught_up().await?;
        let reads: Vec<_> = items.into_iter().map(|group| describe(owner.data().letters(id), group)).collect();
        let items: Vec<_> = stream::iter(reads).buffered(CONCURRENT_GROUPS).try_collect().await?;
        Ok(Page { items: items.into_iter().flatten().collect(), next })
    }
}

/// `None` if the group has been emptied since it was counted, or an erasure has yet to remove its example.
async fn describe(letters: Letters<'_>, group: DeadGroup) -> Answer<Option<DeadLetterGroup>> {
    let signature = text_hash(group.signature.as_str());
    let first = letters.oldest(signature, 1).await?.pop();
    let last = letters.newest(signature).await?;
    let Some((first, last)) = first.zip(last) else { return Ok(None) };
    let example = letters.at(&[last.position]).await?.pop();
    if example.as_ref().is_some_and(|example| letters.is_hidden(example)) {
        return Ok(None);
    }
    Ok(Some(DeadLetterGroup {
        signature: group.signature.to_string(),
        count: group.count,
        example_error: example.as_ref().and_then(Letter::error),
        first_at: first.dead_at,
        last_at: last.dead_at,
    }))
}
