//! All that is stored for one stream, and reading messages out of it.

use std::sync::{Arc, OnceLock};

use keylane_lanes::{
    Effect, Entry,
    journal::{Content, Fact, Hidden, History, Kind, Record},
    passes, passes_by_key,
};
use keylane_model::{
    Filter, Position, Seq, StreamId, SubscriptionId, limits,
    wire::{Message, MessageDetails},
};
use keylane_store::catalog::{Catalog, Mark};
use parking_lot::RwLock;

use super::{
    Depot, Index, Journal, Parts, Stored,
    derived::{Bundling, Claim, Derived, Edits, Letter, Letters, Schedule, Waiting, operations},
    index::Term,
    states::{Filed, States},
};
use crate::base::{Answer, Refusal};

pub(crate) struct StreamData {
    pub id: StreamId,
    pub depot: Arc<Depot>,
    pub journal: Journal,
    pub index: Arc<Index>,
    pub derived: Derived,
    /// The entry with which the stream started bundling, once that is durable.
    pub bundles_after: OnceLock<Seq>,
    pub filed: Filed,
    /// Held from reading a scheduled message until it is fired or cancelled, so that only one of the two happens.
    pub unscheduling: tokio::sync::Mutex<()>,
    /// Held from reading dead letters until they are removed, so that none is removed twice.
    pub removing_letters: tokio::sync::Mutex<()>,
    /// What erasures have hidden, as of the latest durable entry. No read may show it.
    pub hidden: RwLock<Arc<Hidden>>,
    /// Held during a pass over the journal. Consumers that want the same messages wait for it.
    pub reading_ahead: Arc<tokio::sync::Mutex<()>>,
}

impl StreamData {
    pub fn new(journal: Journal, index: Index, derived: Derived) -> Self {
        let (id, depot, (unscheduling, reading_ahead)) = (journal.stream, journal.depot.clone(), Default::default());
        Self {
            id,
            depot,
            journal,
            index: Arc::new(index),
            derived,
            bundles_after: OnceLock::new(),
            filed: Filed::default(),
            unscheduling,
            removing_letters: Default::default(),
            hidden: Default::default(),
            reading_ahead,
        }
    }

    pub fn hidden(&self) -> Arc<Hidden> {
        self.hidden.read().clone()
    }

    /// It reads a chunk only for headers that the filter needs.
    pub async fn passes(&self, filter: Option<&Filter>, record: &Record) -> Answer<bool> {
        let Some(filter) = filter else { return Ok(true) };
        Ok(match passes_by_key(filter, &record.key) {
            Some(verdict) => verdict,
            None => passes(filter, &record.key, &self.journal.content(&record.body).await?.headers),
        })
    }

    /// A message of the log, as lists show it.
    pub async fn show(&self, stored: Stored) -> Answer<MessageDetails> {
        let logged = stored.logged()?;
        let Parts { payload, headers, encoding, content_type } =
            Parts::of(&self.journal.content(&stored.record.body).await?)?;
        let (id, key) = (logged.origin.id(self.id), stored.record.key);
        let mut shown =
            MessageDetails::from(Message { id, offset: logged.offset, key, payload, headers, published_at: logged.at });
        (shown.encoding, shown.content_type) = (encoding, content_type);
        Ok(shown)
    }

    pub fn letters(&self, subscription: SubscriptionId) -> Letters<'_> {
        Letters::new(&*self.depot.store, &self.bundles_after, &self.hidden, (self.id, subscription))
    }

    pub fn schedule(&self) -> Schedule<'_> {
        Schedule::new(&*self.depot.store, &self.bundles_after, self.id)
    }

    pub fn states(&self, subscription: SubscriptionId) -> States<'_> {
        States { depot: &self.depot, filed: &self.filed, stream: self.id, subscription }
    }

    /// The entries from `first` on that are filed under a record's failures: the first, and the `latest` ones.
    pub async fn troubled(&self, id: SubscriptionId, record: Position, first: Seq, latest: usize) -> Answer<Vec<Seq>> {
        let mut found = self.index.entries(Term::Troubled(id, record), first, usize::MAX).await?;
        if let Some(surplus @ 1..) = found.len().checked_sub(1 + latest) {
            found.drain(1..=surplus);
        }
        Ok(found)
    }

    /// What those entries tell of it, for when its lane has kept only an abridged history.
    pub async fn history(&self, id: SubscriptionId, record: Position, latest: usize) -> Answer<History> {
        let (seqs, mut history) = (self.troubled(id, record, record.seq(), latest).await?, History::default());
        let read = |entry: &Arc<Entry>| {
            for fact in &entry.facts {
                match fact {
                    Fact::In(of, event) if *of == id => history.note(event, |position| *position == record),
                    _ => {}
                }
            }
        };
        self.journal.visit(&seqs, read).await.map(|()| history)
    }

    /// Writes some of the pending effects as rows. An entry's effects may span transactions, as writing one again is
    /// harmless. It answers `None` if there were none, and otherwise whether the stream should start bundling.
    pub async fn derive_some(&self, catalog: &Catalog, epoch: Seq, bundling: Bundling) -> Answer<Option<bool>> {
        if self.derived.first().is_none() {
            return Ok(None);
        }
        let (store, mark) = (&*self.depot.store, catalog.slot::<Mark>(&self.id.to_string()).await?);
        // A successor's mark does not cover the later changes that this owner has folded into earlier ones.
        if mark.record.as_ref().is_some_and(|mark| mark.epoch > epoch) {
            return Err(Refusal::moving());
        }
        self.derived.written_through(mark.record.as_ref().map_or(0, |mark| mark.derived_through));
        let Some(first) = self.derived.first() else { return Ok(None) };

        // Until the mark has passed that entry, a former owner that knows of no bundles may still write.
        let has_bundles = self.bundles_after.get().is_some_and(|seq| first > *seq);
        let (mut edits, mut taken) = (Edits::new(bundling, has_bundles), 0);
        while edits.has_room(store).await?
            && let Some(Claim { effect, may_repeat }) = self.derived.claim(taken)
        {
            edits.may_repeat = may_repeat;
            self.derive(&effect, &mut edits).await?;
            taken += 1;
        }
        let calls_for_bundles = self.bundles_after.get().is_none() && edits.calls_for_bundles();
        let mut transaction = edits.finish(store).await?;
        transaction.documents.push(mark.set(&Mark { derived_through: self.derived.through_after(taken), epoch }));
        if store.transact(transaction).await? {
            self.derived.written_first(taken);
        }
        Ok(Some(calls_for_bundles))
    }

    async fn derive(&self, effect: &Effect, edits: &mut Edits) -> Answer<()> {
        match effect {
            Effect::Scheduled(origin) => self.schedule().put(&self.waiting(origin.position).await?, edits),
            Effect::Timer { id, was, now } => {
                was.iter().for_each(|(origin, key)| self.schedule().remove(*origin, key, edits));
                match now {
                    Some(origin) => self.schedule().put(&self.waiting(origin.position).await?, edits),
                    None => self.schedule().remove_name(*id, edits),
                }
            }
            Effect::Unscheduled { origin, key } => self.schedule().remove(*origin, key, edits),
            Effect::DeadLettered(id, dying) => {
                let (stored, mut content) = self.message(dying.position).await?;
                if dying.history.is_abridged() {
                    // Merging keeps the first of two copies, so the whole ones go in before the cut one does.
                    let whole = self.history(*id, dying.position, 2 * limits::TRACE_ATTEMPTS).await?;
                    content.history.get_or_insert_default().merge(whole);
                }
                self.letters(*id).put(&Letter::new(dying, &stored, content)?, edits);
            }
            Effect::LettersRemoved(id, letters) => {
                letters.iter().for_each(|letter| self.letters(*id).remove(letter, edits));
            }
            Effect::Operation(id, record) => operations::put(self.id, *id, record, edits),
        }
        Ok(())
    }

    pub(super) async fn waiting(&self, position: Position) -> Answer<Waiting> {
        let (Stored { record, at, .. }, content) = self.message(position).await?;
        let origin = record.origin(position);
        let timer = if let Kind::Armed { timer, .. } = record.kind { Some(*timer) } else { None };
        Ok(Waiting { origin, key: record.key, published_at: at, content, timer })
    }

    async fn message(&self, position: Position) -> Answer<(Stored, Content)> {
        let entry = self.journal.entry(position.seq()).await?;
        let stored = Stored::of(&entry, position).ok_or(Refusal::Missing(position.seq()))?;
        let content = self.journal.content(&stored.record.body).await?;
        Ok((stored, content))
    }
}
