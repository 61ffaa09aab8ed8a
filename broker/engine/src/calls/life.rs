//! Finding a message by its id, wherever it is: in the log, among the scheduled ones, in a DLQ or redriven.

use keylane_lanes::{
    Stream,
    journal::{Content, Fact, Kind, Logged, Origin},
};
use keylane_model::{Code, Key, MessageId, Position, Problem, Seq, SubscriptionId, Time, wire::MessageState};

use crate::{
    base::Answer,
    owner::Owner,
    storage::{Stored, Term, derived::Letter},
};

pub(super) struct Life {
    /// With the time for which it was scheduled, which an id that is spelled as a UUID lacks.
    pub id: MessageId,
    pub key: Key,
    /// As it was published.
    pub content: Content,
    pub state: MessageState,
    pub published_at: Time,
    pub logged: Option<Logged>,
    /// Its redriven copies that are still retained.
    pub copies: Vec<(SubscriptionId, Stored)>,
}

pub fn no_message(id: MessageId) -> Problem {
    Code::NotFound.because(format!(
        "There is no message {id} here. Check the id; retention or an erasure may also have removed it."
    ))
}

impl Life {
    pub async fn find(owner: &Owner, id: MessageId) -> Answer<Self> {
        let life = Self::find_stored(owner, id).await?;
        if owner.data().hidden().hides(&life.key, id.position) {
            return Err(no_message(id).into());
        }
        Ok(Self { content: life.content.original(), ..life })
    }

    async fn find_stored(owner: &Owner, id: MessageId) -> Answer<Self> {
        let bounds = |stream: &Stream| {
            (stream.log().start().seq(), stream.subscriptions().map(|found| found.id()).collect::<Vec<_>>())
        };
        let origin = Origin { position: id.position, due: id.due };
        // A message that fires or is redriven just now moves from the rows to the journal, so a miss looks again.
        for _ in (0..2).filter(|_| id.stream == owner.id()) {
            let (log_start, subscriptions) = owner.peek(bounds).await?;
            if let Some(life) = Self::in_journal(owner, origin, log_start).await? {
                return Ok(life);
            }
            owner.caught_up().await?;
            if let Some(waiting) = owner.data().schedule().get(origin).await?.filter(|waiting| waiting.origin == origin)
            {
                let (key, content, published_at) = (waiting.key, waiting.content, waiting.published_at);
                return Ok(Self {
                    id,
                    key,
                    content,
                    state: MessageState::Scheduled,
                    published_at,
                    logged: None,
                    copies: vec![],
                });
            }
            for subscription in subscriptions {
                if let Some(Letter { key, content, logged, .. }) = owner.data().letters(subscription).of(origin).await?
                {
                    let (state, published_at) = (MessageState::Published, logged.at);
                    return Ok(Self { id, key, content, state, published_at, logged: Some(logged), copies: vec![] });
                }
            }
        }
        // A deposed owner would not know the newest messages.
        owner.run(move |_| Err(no_message(id))).await
    }

    /// Its records that can be in a subscription's lane: the one in the log, and that subscription's copies.
    pub fn positions(&self, subscription: SubscriptionId) -> Vec<Position> {
        let copies = self.copies.iter().filter(|(of, _)| *of == subscription).map(|(_, copy)| copy.position);
        self.logged.iter().map(|logged| logged.position).chain(copies).collect()
    }

    async fn in_journal(owner: &Owner, origin: Origin, log_start: Seq) -> Answer<Option<Self>> {
        let first = Some(origin.position.seq()).filter(|seq| (log_start..=owner.last_entry()).contains(seq));
        let later = owner.data().index.entries(Term::Origin(origin.position), log_start, usize::MAX).await?;
        let mut seqs: Vec<_> = first.into_iter().chain(later).collect();
        seqs.dedup();
        let (mut records, mut cancelled) = (Vec::new(), false);
        let is_it = |found: Origin| found.position == origin.position && (origin.due.is_none() || found == origin);
        owner
            .data()
            .journal
            .visit(&seqs, |entry| {
                for (position, fact) in entry.positioned_facts() {
                    match fact {
                        Fact::Message(record) if is_it(record.origin(position)) => {
                            records.push(Stored { position, at: entry.at, record: record.clone() });
                        }
                        Fact::Cancelled { origin: of, .. } => cancelled |= is_it(*of),
                        Fact::Disarmed { timers, .. } => cancelled |= timers.iter().any(|(_, it)| is_it(it.origin)),
                        _ => {}
                    }
                }
            })
            .await?;
        let Some(last) = records.last() else { return Ok(None) };
        let (key, logged) = (last.record.key.clone(), last.record.logged(last.position, last.at));
        let (content, published_at) =
            (owner.data().journal.content(&last.record.body).await?, logged.map_or(last.at, |logged| logged.at));
        let state = match (logged, cancelled) {
            (Some(_), _) => MessageState::Published,
            (None, true) => MessageState::Cancelled,
            (None, false) => MessageState::Scheduled,
        };
        let copy = |stored: Stored| match stored.record.kind {
            Kind::Redriven { subscription, .. } => Some((subscription, stored)),
            _ => None,
        };
        Ok(Some(Self {
            id: last.record.origin(last.position).id(owner.id()),
            key,
            content,
            state,
            published_at,
            logged,
            copies: records.into_iter().filter_map(copy).collect(),
        }))
    }
}
