//! Finding a stream's messages by id, key or indexed header, newest first. It reads only entries that the index names.

use std::sync::Arc;

use keylane_lanes::{
    Entry,
    journal::{Fact, Kind, text_hash},
};
use keylane_model::{
    Code, Duration, Key, MessageId, Position, Time,
    wire::{Found, Matched, Target},
};
use keylane_store::catalog::StreamRecord;
use serde::{Deserialize, Serialize};

use super::{Call, life::Life};
use crate::{
    base::{Answer, Refusal},
    cluster::Subject,
    owner::Owner,
    storage::{Parts, Stored, Term},
};

/// In one look-up.
const ENTRIES: usize = 32;
/// A page ends after this many entries beyond its limit, full or not. Those of replaced timers add nothing to it.
const SPARE_ENTRIES: usize = 256;

/// Orders the records of all streams: by time, and then as an id would that named the record.
pub type Place = (Time, MessageId);

#[derive(Serialize, Deserialize)]
pub struct Find {
    pub text: String,
    pub before: Option<Place>,
    pub limit: usize,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Findings {
    pub found: Vec<(Place, Found)>,
    /// There may be more, but only before this.
    pub reached: Option<Place>,
}

impl Call for Find {
    const NAME: &str = "search";
    type Reply = Findings;

    async fn run(&self, owner: &Owner, subject: &Subject) -> Answer<Findings> {
        let (first, mut last) = owner.run(|core| Ok((core.stream.log().start().seq(), core.stream.seq()))).await?;
        if let Some((time, _)) = self.before {
            last = last.min(owner.locate(Target::Time(time + Duration::from_millis(1))).await?.0.seq());
        }
        let (stream, key, index) = (&*subject.stream, self.text.parse::<Key>().ok(), &owner.data().index);
        let terms: Vec<_> = key.iter().map(Term::Key).chain([Term::Header(text_hash(&self.text))]).collect();
        let mut found = Vec::from_iter(self.by_id(owner, stream).await?);
        let (limit, mut left) = (found.len() + self.limit, self.limit + SPARE_ENTRIES);
        loop {
            let mut seqs = Vec::new();
            for term in &terms {
                seqs.extend(index.last_entries(*term, (first, last), ENTRIES).await?);
            }
            seqs.sort_unstable_by(|a, b| b.cmp(a));
            seqs.dedup();
            for &seq in seqs.iter().take(ENTRIES) {
                let mut entry = None;
                owner.data().journal.visit(&[seq], |read| entry = Some(read.clone())).await?;
                last = seq - 1;
                let Some(entry) = entry else { continue };
                for stored in self.candidates(owner, &entry) {
                    let place = place_of(owner, stored.at, stored.position);
                    found.extend(self.examine(owner, stream, stored).await?.map(|it| (place, it)));
                    if found.len() >= limit {
                        return Ok(Findings { found, reached: Some(place) });
                    }
                }
                let start = place_of(owner, entry.at, Position::start_of(seq));
                left -= usize::from(self.is_wanted(start));
                if left == 0 {
                    return Ok(Findings { found, reached: Some(start) });
                }
            }
            if seqs.len() < ENTRIES {
                return Ok(Findings { found, reached: None });
            }
        }
    }
}

fn place_of(owner: &Owner, at: Time, position: Position) -> Place {
    (at, MessageId { stream: owner.id(), position, due: None })
}

impl Find {
    fn is_wanted(&self, place: Place) -> bool {
        self.before.is_none_or(|before| place < before)
    }

    async fn by_id(&self, owner: &Owner, stream: &StreamRecord) -> Answer<Option<(Place, Found)>> {
        let Some(id) = self.text.parse().ok().filter(|id: &MessageId| id.stream == owner.id()) else { return Ok(None) };
        let life = match Life::find(owner, id).await {
            Err(Refusal::Problem(problem)) if problem.code == Code::NotFound => return Ok(None),
            life => life?,
        };
        let mut found = Found::new(stream.name.clone(), life.id, life.key, Matched::Id, life.published_at);
        found.offset = life.logged.map(|logged| logged.offset);
        Ok(Some(((life.published_at, id), found)).filter(|(place, _)| self.is_wanted(*place)))
    }

    /// The records of an entry that have the key or the hash, last first.
    fn candidates(&self, owner: &Owner, entry: &Arc<Entry>) -> Vec<Stored> {
        let (hash, hidden) = (text_hash(&self.text), owner.data().hidden());
        let is_candidate = |(position, fact): &(Position, &Fact)| {
            let Fact::Message(record) = fact else { return false };
            (record.key.as_str() == self.text || record.notes.iter().any(|notes| notes.indexed.contains(&hash)))
                && !matches!(record.kind, Kind::Redriven { .. })
                && self.is_wanted(place_of(owner, entry.at, *position))
                && !hidden.hides(&record.key, *position)
        };
        let positions = Vec::from_iter(entry.positioned_facts().filter(is_candidate).map(|(position, _)| position));
        positions.into_iter().rev().filter_map(|position| Stored::of(entry, position)).collect()
    }

    /// A scheduled message counts only while it waits, since it has another record once it has fired.
    async fn examine(
        &self,
        owner: &Owner,
        stream: &StreamRecord,
        Stored { position, at, record }: Stored,
    ) -> Answer<Option<Found>> {
        let (origin, offset) = (record.origin(position), record.log_offset());
        if offset.is_none() {
            owner.caught_up().await?;
            if owner.data().schedule().get(origin).await?.is_none() {
                return Ok(None);
            }
        }
        let mut found = Found::new(stream.name.clone(), origin.id(owner.id()), record.key, Matched::Key, at);
        found.offset = offset;
        if found.key.as_str() != self.text {
            let headers = Parts::of(&owner.data().journal.content(&record.body).await?)?.headers;
            let names = headers.into_iter().filter(|(_, value)| *value == self.text).map(|(name, _)| name);
            let is_indexed = |name: &String| stream.added.indexed_headers.iter().any(|it| it.as_str() == name);
            let Some(name) = names.max_by_key(is_indexed) else { return Ok(None) };
            (found.matched, found.header) = (Matched::Header, Some(name));
        }
        Ok(Some(found))
    }
}
