//! The segment indexes, which find a key's messages, a message's attempts and an idempotency key.
//!
//! The newest entries are indexed in memory. Sealing writes those rows as runs, and an `Indexed` fact then adds the
//! runs to the manifest. A run is removed only once it has left the manifest, so a reader that still finds its
//! manifest in force afterwards has read whole runs.

mod runs;
mod terms;
mod upkeep;

use std::sync::Arc;

use foldhash::HashMap;
use futures::{StreamExt, TryStreamExt, stream};
use keylane_lanes::{
    Entry, Original,
    journal::{Fact, Family, Run},
};
use keylane_model::{Seq, StreamId, Time};
use parking_lot::Mutex;

use self::runs::{Pages, Posting, Used};
pub(crate) use self::{terms::Term, upkeep::ripe_for_merging};
use super::{Depot, filter::Filter};
use crate::base::{Answer, Hold};

/// The open segment is sealed once it has this many rows.
const SEGMENT_ROWS: usize = 1 << 16;
/// Or this many, while the segments of all streams together fill their memory.
const CRAMPED_SEGMENT_ROWS: usize = 1 << 10;
const CONCURRENT_READS: usize = 16;
/// How the token of a run starts if it has every key's mentions, which not every release files.
const WITH_MENTIONS: u64 = 0x6d_656e << TOKEN_BITS;
const TOKEN_BITS: u32 = 40;

fn has_mentions(run: &Run) -> bool {
    run.family == Family::Postings && run.token >> TOKEN_BITS << TOKEN_BITS == WITH_MENTIONS
}

pub(crate) struct Index {
    stream: StreamId,
    depot: Arc<Depot>,
    state: Mutex<State>,
    memory: Mutex<Hold>,
}

#[derive(Default)]
struct State {
    runs: Arc<[Run]>,
    /// The last entry that the runs cover.
    through: Seq,
    /// Being written as runs.
    sealed: Option<Arc<Segment>>,
    open: Segment,
    /// By the token of their run.
    filters: HashMap<u64, Arc<Filter>>,
}

#[derive(Default)]
struct Segment {
    through: Seq,
    last_at: Time,
    postings: Vec<Posting>,
    used: HashMap<u128, Original>,
}

/// What the runs know of some idempotency keys.
pub(crate) struct Probe {
    hashes: Vec<u128>,
    through: Seq,
    found: HashMap<u128, Original>,
}

impl Segment {
    fn footprint(&self) -> usize {
        self.postings.capacity() * size_of::<Posting>() + self.used.capacity() * size_of::<(u128, Original)>()
    }
}

impl State {
    fn segments(&self) -> impl DoubleEndedIterator<Item = &Segment> {
        self.sealed.as_deref().into_iter().chain([&self.open])
    }
}

impl Index {
    pub fn new(stream: StreamId, depot: Arc<Depot>, (runs, through): (&[Run], Seq)) -> Self {
        Self {
            stream,
            memory: Mutex::new(depot.row_memory.hold(0)),
            depot,
            state: Mutex::new(State { runs: runs.into(), through, ..State::default() }),
        }
    }

    /// Files a durable entry. `manifest` is the stream's, once that entry is applied.
    pub fn add(&self, entry: &Entry, (runs, through): (&[Run], Seq)) {
        let terms = terms::of(entry);
        let mut state = self.state.lock();
        let State { open, filters, .. } = &mut *state;
        (open.through, open.last_at) = (entry.seq, entry.at);
        open.postings.extend(terms.into_iter().map(|term| Posting(term, entry.seq)));
        for (position, fact) in entry.positioned_facts() {
            match fact {
                Fact::Message(record) => open.used.extend(record.idempotency.map(|hash| {
                    (hash, Original { origin: record.origin(position), offset: record.log_offset(), at: entry.at })
                })),
                Fact::Indexed { removed, .. } => {
                    filters.retain(|token, _| removed.iter().all(|run| run.token != *token))
                }
                _ => {}
            }
        }
        if state.through < through && state.sealed.take().is_none() {
            // A replay: an earlier owner sealed these rows.
            state.open.postings.retain(|posting| posting.1 > through);
            state.open.used.retain(|_, original| original.origin.position.seq() > through);
        }
        state.through = through;
        if *state.runs != *runs {
            state.runs = runs.into();
        }
        self.memory.lock().resize(state.segments().map(Segment::footprint).sum());
    }

    pub fn has_open_rows(&self) -> bool {
        self.state.lock().segments().any(|segment| !segment.postings.is_empty() || !segment.used.is_empty())
    }

    pub fn is_full(&self) -> bool {
        let state = self.state.lock();
        let most = if self.depot.row_memory.free() > 0 { SEGMENT_ROWS } else { CRAMPED_SEGMENT_ROWS };
        state.sealed.is_some() || state.open.postings.len() + state.open.used.len() >= most
    }

    /// The entries filed under a term from `from` on, in order: all of them, or the first `limit`.
    pub async fn entries(&self, term: Term<'_>, from: Seq, limit: usize) -> Answer<Vec<Seq>> {
        let hash = term.hash();
        loop {
            let (runs, recent) = {
                let state = self.state.lock();
                let postings = state.segments().flat_map(|segment| &segment.postings);
                let recent = postings.filter(|posting| posting.0 == hash && posting.1 >= from);
                (state.runs.clone(), recent.copied().collect::<Vec<_>>())
            };
            let wanted = runs.iter().filter(|run| run.family == Family::Postings && run.through >= from);
            let reads: Vec<_> = wanted.map(|run| self.pages(*run).find::<Posting>(hash, from, limit)).collect();
            let (mut reads, mut found) = (stream::iter(reads).buffered(CONCURRENT_READS), Vec::new());
            while found.len() < limit
                && let Some(postings) = reads.try_next().await?
            {
                found.extend(postings);
            }
            if self.still_has(&runs) {
                return Ok(found.into_iter().chain(recent).take(limit).map(|posting| posting.1).collect());
            }
        }
    }

    /// The last `limit` entries filed under a term within a span, from the end.
    pub async fn last_entries(&self, term: Term<'_>, (first, last): (Seq, Seq), limit: usize) -> Answer<Vec<Seq>> {
        let hash = term.hash();
        loop {
            let (runs, mut found) = {
                let state = self.state.lock();
                let postings = state.segments().flat_map(|segment| &segment.postings).rev();
                (
                    state.runs.clone(),
                    Vec::from_iter(postings.filter(|it| it.0 == hash && it.1 <= last).take(limit).copied()),
                )
            };
            let wanted =
                runs.iter().rev().filter(|it| it.family == Family::Postings && it.first <= last && it.through >= first);
            let reads: Vec<_> = wanted.map(|run| self.pages(*run).find_last::<Posting>(hash, last, limit)).collect();
            let mut reads = stream::iter(reads).buffered(CONCURRENT_READS);
            while found.len() < limit
                && let Some(postings) = reads.try_next().await?
            {
                found.extend(postings);
            }
            if self.still_has(&runs) {
                return Ok(found.into_iter().map(|it| it.1).take_while(|seq| *seq >= first).take(limit).collect());
            }
        }
    }

    /// The first and the last entry of each span in which [`Term::Mention`] may miss some.
    pub fn spans_without_mentions(&self) -> Vec<(Seq, Seq)> {
        let state = self.state.lock();
        let covered = || state.runs.iter().filter(|run| has_mentions(run));
        let firsts = std::iter::once(1).chain(covered().map(|run| run.through + 1));
        firsts.zip(covered().map(|run| run.first - 1).chain([state.through])).collect()
    }

    /// Looks idempotency keys up in the runs. This reads the store, so it happens before the turn.
    pub async fn probe(&self, hashes: Vec<u128>) -> Answer<Probe> {
        loop {
            let (runs, through, filters) = {
                let state = self.state.lock();
                let runs = state.runs.iter().filter(|run| run.family == Family::IdempotencyKeys);
                let filters: Vec<_> = runs.map(|run| (*run, state.filters.get(&run.token).cloned())).collect();
                (state.runs.clone(), state.through, filters)
            };
            let mut reads = Vec::new();
            for (run, filter) in &filters {
                let likely = hashes.iter().filter(|hash| filter.as_ref().is_none_or(|filter| filter.may_have(**hash)));
                reads.extend(likely.map(|hash| self.pages(*run).find::<Used>((hash >> 64) as u64, 0, usize::MAX)));
            }
            // Runs come oldest first, so the latest use of a key is the one that stays.
            let rows: Vec<Used> = stream::iter(reads).buffered(CONCURRENT_READS).try_concat().await?;
            if self.still_has(&runs) {
                let original = |Used { hash, origin, offset, at }| (hash, Original { origin, offset, at });
                return Ok(Probe { hashes, through, found: rows.into_iter().map(original).collect() });
            }
        }
    }

    /// The latest durable use of each key. `None` if rows left the memory since the probe, which must be repeated.
    pub fn originals(&self, probe: &Probe) -> Option<Vec<Option<Original>>> {
        let state = self.state.lock();
        let original = |hash| state.segments().rev().find_map(|recent| recent.used.get(hash)).or(probe.found.get(hash));
        (state.through == probe.through).then(|| probe.hashes.iter().map(|hash| original(hash).copied()).collect())
    }

    fn still_has(&self, runs: &Arc<[Run]>) -> bool {
        let state = self.state.lock();
        Arc::ptr_eq(&state.runs, runs) || runs.iter().all(|run| state.runs.contains(run))
    }

    fn pages(&self, run: Run) -> Pages<'_> {
        Pages { store: &*self.depot.store, stream: self.stream, run }
    }
}
