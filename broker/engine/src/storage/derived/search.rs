//! Finding the dead letters that selectors name, through the narrowest order that they allow.

use keylane_lanes::{
    STEP,
    journal::{Origin, text_hash},
};
use keylane_model::{KeySelector, Position, Time, limits, wire::DeadLetterSelector};
use keylane_store::KeyRange;

use super::{
    Letter, Letters,
    letters::{Order, letter, pointer},
};
use crate::base::Answer;

/// Letters that are named by id are read this many at a time, as their sizes are not known.
const NAMED_BATCH: usize = 16;

pub(crate) struct Search<'a> {
    letters: Letters<'a>,
    selector: &'a DeadLetterSelector,
    source: Source,
    batch: usize,
}

enum Source {
    Letters(KeyRange),
    Pointers(KeyRange),
    Places(std::vec::IntoIter<Position>),
}

impl<'a> Search<'a> {
    /// In the order of the log, from a place in it.
    pub async fn in_log_order(letters: Letters<'a>, selector: &'a DeadLetterSelector, from: Position) -> Answer<Self> {
        let source = if let Some(ids) = &selector.message_ids {
            let origins: Vec<_> = ids.iter().map(|id| Origin { position: id.position, due: id.due }).collect();
            let mut places = letters.places_of(&origins).await?;
            places.retain(|place| *place >= from);
            Source::Places(places.into_iter())
        } else if let KeySelector::Key(key) = &selector.keys {
            let key = text_hash(key.as_str());
            Source::Pointers(letters.range(Order::Key, [key, from.bits(), 0], [key, u64::MAX]))
        } else {
            Source::Letters(letters.range(Order::Log, [from.bits(), 0, 0], [u64::MAX; 2]))
        };
        Ok(Self { letters, selector, source, batch: STEP })
    }

    /// For [`Self::read`]: the letters whose key has this hash, or all.
    pub fn under(letters: Letters<'a>, hash: Option<u64>) -> Self {
        const ANY: &DeadLetterSelector = &DeadLetterSelector {
            signature: None,
            keys: KeySelector::All,
            dead_after: None,
            dead_before: None,
            message_ids: None,
        };
        let source = match hash {
            Some(hash) => Source::Pointers(letters.range(Order::Key, [hash, 0, 0], [hash, u64::MAX])),
            None => Source::Letters(letters.range(Order::Log, [0; 3], [u64::MAX; 2])),
        };
        Self { letters, selector: ANY, source, batch: STEP }
    }

    /// In whichever order is quickest, from a letter's time of death and place in the log.
    pub async fn listing(
        letters: Letters<'a>,
        selector: &'a DeadLetterSelector,
        (dead_at, from): (Time, Position),
        batch: usize,
    ) -> Answer<Self> {
        let mut search = Self { batch, ..Self::in_log_order(letters, selector, from).await? };
        if let (Some(signature), Source::Letters(_)) = (&selector.signature, &search.source) {
            let signature = text_hash(signature.as_str());
            let (dead_at, from) = (dead_at, from).max((selector.dead_after.unwrap_or_default(), Position::default()));
            let last = [signature, selector.dead_before.unwrap_or(Time::MAX).as_millis()];
            search.source =
                Source::Pointers(letters.range(Order::Signature, [signature, dead_at.as_millis(), from.bits()], last));
        }
        Ok(search)
    }

    /// Some more letters, or none once there are no more.
    pub async fn next(&mut self) -> Answer<Vec<Letter>> {
        while let Some(mut found) = self.read().await? {
            found.retain(|letter| self.selects(letter));
            if !found.is_empty() {
                return Ok(found);
            }
            self.batch = STEP;
        }
        Ok(Vec::new())
    }

    pub async fn count(mut self, limit: u64, counts: impl Fn(&Letter) -> bool) -> Answer<u64> {
        let mut count = 0;
        while count < limit
            && let more @ [_, ..] = &*self.next().await?
        {
            count += more.iter().filter(|letter| counts(letter)).count() as u64;
        }
        Ok(count.min(limit))
    }

    /// The next rows, also those that are hidden or not selected.
    pub async fn read(&mut self) -> Answer<Option<Vec<Letter>>> {
        let (letters, batch) = (self.letters, self.batch);
        let scan = |range| letters.rows.scan(range, batch);
        let places: Vec<_> = match &mut self.source {
            Source::Letters(range) => {
                let rows = scan(*range).await?;
                let Some(last) = rows.last() else { return Ok(None) };
                *range = range.after(last.key);
                return rows.iter().map(letter).collect::<Answer<_>>().map(Some);
            }
            Source::Pointers(range) => {
                let (mut places, mut bytes) = (Vec::new(), 0);
                for row in scan(*range).await? {
                    let pointer = pointer(&row)?;
                    places.push(pointer.letter.position);
                    (*range, bytes) = (range.after(row.key), bytes + pointer.bytes);
                    if bytes >= limits::REPLY_BYTES {
                        break;
                    }
                }
                places
            }
            Source::Places(places) => places.take(NAMED_BATCH).collect(),
        };
        if places.is_empty() {
            return Ok(None);
        }
        let mut found = letters.at(&places).await?;
        found.sort_by_cached_key(|letter| places.iter().position(|place| *place == letter.logged.position));
        Ok(Some(found))
    }

    fn selects(&self, letter: &Letter) -> bool {
        let DeadLetterSelector { signature, keys, dead_after, dead_before, message_ids } = self.selector;
        keys.matches(&letter.key)
            && !self.letters.is_hidden(letter)
            && signature.as_ref().is_none_or(|signature| *signature == letter.signature)
            && dead_after.is_none_or(|after| letter.dead_at >= after)
            && dead_before.is_none_or(|before| letter.dead_at < before)
            && message_ids.as_ref().is_none_or(|ids| ids.contains(&letter.logged.origin.id(self.letters.stream)))
    }
}
