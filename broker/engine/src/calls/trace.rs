//! The trace of a message, put together from the lanes, the journal and the DLQ.

use std::sync::Arc;

use keylane_lanes::{
    Entry, Whereabouts,
    journal::{Content, Event, Fact, History, Logged, Next, Origin, PastAttempt, Stale},
    passes,
};
use keylane_model::{
    Code, MessageId, Name, OperationId, Permission, Position, Scopes, Seq, SubscriptionId, limits,
    wire::{
        self, Action, DeliveryStatus, DeliveryStory, TraceDetails, TracedAction, TracedFollowUp, TracedReplacement,
    },
};
use serde::{Deserialize, Serialize};

use super::{
    Call,
    life::Life,
    links::{FollowUps, cause_of},
    no_message,
};
use crate::{
    base::{Answer, Refusal},
    cluster::Subject,
    owner::{Core, Owner},
    storage::{Parts, Term},
};

/// It shows the subscriptions of the caller's project: all for one who may read the stream, else those it operates.
#[derive(Serialize, Deserialize)]
pub struct Trace {
    pub id: MessageId,
    pub project: Name,
    pub scopes: Scopes,
}

/// Where a message stands in one subscription's lanes.
struct Standing {
    id: SubscriptionId,
    name: Name,
    positions: Vec<Position>,
    whereabouts: Option<Whereabouts>,
    running: Option<wire::Attempt>,
    /// The subscription is behind, and has not got as far as the message.
    is_lacking: bool,
}

impl Call for Trace {
    const NAME: &str = "trace";
    type Reply = TraceDetails;

    async fn run(&self, owner: &Owner, subject: &Subject) -> Answer<TraceDetails> {
        let is_own = subject.stream.project == self.project;
        let reads_stream = is_own && self.scopes.allow(Permission::Read, &subject.stream.name);
        let (project, scopes) = (self.project.clone(), self.scopes.clone());
        let visible = move |core: &mut Core| {
            let shown = core.stream.subscriptions().filter(|found| {
                let config = found.config();
                config.project == project && (reads_stream || scopes.allow(Permission::Operate, &config.name))
            });
            Ok(shown.map(|found| (found.id(), core.stream.reader(found.id()).is_ok())).collect::<Vec<_>>())
        };
        let visible = owner.run(visible).await?;
        if is_own && !reads_stream && visible.is_empty() {
            let detail =
                "This key may not trace that message. It needs `read` on its stream, or `operate` on a subscription.";
            return Err(Code::Forbidden.because(detail).into());
        }

        let life = Life::find(owner, self.id).await?;
        let mut deliveries = Vec::new();
        for (id, granted) in visible {
            let Some(logged) = life.logged else { break };
            let delivery = delivery(owner, &subject.stream.name, &life, logged, id).await?;
            // A project whose grant was withdrawn keeps its DLQ, and sees nothing else.
            deliveries.extend(delivery.filter(|(found, _)| granted || found.state == DeliveryStatus::DeadLettered));
        }
        deliveries.sort_by(|a, b| a.0.subscription.cmp(&b.0.subscription));
        let (deliveries, follow_ups): (Vec<_>, Vec<_>) = deliveries.into_iter().unzip();
        if !reads_stream && deliveries.is_empty() {
            return Err(no_message(self.id).into());
        }
        if Life::find(owner, self.id).await?.copies != life.copies {
            return Err(Refusal::Again("the message was redriven while it was being traced".into()));
        }
        let Parts { payload, headers, encoding, content_type } = Parts::of(&life.content)?;
        let plain = wire::Trace {
            id: life.id,
            stream: subject.stream.name.clone(),
            state: life.state,
            offset: life.logged.map(|logged| logged.offset),
            key: life.key,
            payload,
            headers,
            published_at: life.published_at,
            deliver_at: life.id.due,
            deliveries: Vec::new(),
        };
        let mut trace = TraceDetails::new(plain, deliveries);
        (trace.ttl, trace.encoding, trace.content_type) = (life.content.traits().ttl, encoding, content_type);
        trace.follow_ups = follow_ups.concat();
        // Readers are not told of the owner's subscriptions.
        if is_own {
            trace.caused_by = cause_of(owner, Origin { position: life.id.position, due: life.id.due }).await?;
        }
        Ok(trace)
    }
}

/// The id of the message that a record holds, while its entry is kept.
#[derive(Serialize, Deserialize)]
pub struct Identify(pub Position);

impl Call for Identify {
    const NAME: &str = "identify";
    type Reply = Option<MessageId>;

    async fn run(&self, owner: &Owner, _: &Subject) -> Answer<Option<MessageId>> {
        let (position, mut origin) = (self.0, None);
        let read = |entry: &Arc<Entry>| origin = entry.record(position.index()).map(|it| it.origin(position));
        owner.data().journal.visit(&[position.seq()], read).await?;
        Ok(origin.map(|origin| origin.id(owner.id())))
    }
}

/// `None` if the subscription never had the message, or nothing is left to tell of it.
async fn delivery(
    owner: &Owner,
    stream: &Name,
    life: &Life,
    logged: Logged,
    id: SubscriptionId,
) -> Answer<Option<(DeliveryStory, Vec<TracedFollowUp>)>> {
    let (key, positions) = (life.key.clone(), life.positions(id));
    let stand = move |stream: &keylane_lanes::Stream| {
        let subscription = stream.subscription(id).ok().filter(|found| found.covers(&key, logged.position))?;
        let (whereabouts, running) =
            (subscription.whereabouts(&key, &positions), subscription.running_attempt(&key, &positions));
        let (name, is_lacking) = (subscription.config().name.clone(), subscription.lacks(logged.position));
        let standing = Standing { id, name, positions, whereabouts, running, is_lacking };
        Some((standing, stream.log().start().seq(), stream.seq()))
    };
    let Some((standing, log_start, last)) = owner.peek(stand).await? else { return Ok(None) };

    let history = History::default();
    let mut story = Story { life, logged, standing: &standing, history, settled: None, is_passed_over: false };
    let mut seqs = entries_about(owner, &standing, log_start.max(logged.position.seq()), last).await?;
    // Its own entry says whether a filter left it out.
    if logged.position.seq() >= log_start && seqs.first() != Some(&logged.position.seq()) {
        seqs.insert(0, logged.position.seq());
    }
    let (stream, subscription) = ((owner.id(), stream), (id, &standing.name));
    let mut links = FollowUps { stream, subscription, parents: &standing.positions, found: Vec::new() };
    let read = |entry: &Arc<Entry>| {
        story.read(entry);
        links.read(entry);
    };
    owner.data().journal.visit(&seqs, read).await?;
    let follow_ups = links.found.into_iter().map(|(_, link)| link).collect();
    let Story { mut history, mut settled, .. } = story;
    let mut replacement = None;
    let mut learn = |content: Content| -> Answer<()> {
        replacement = replacement_in(&content)?.or(replacement.take());
        history.merge(content.history.map(|kept| *kept).unwrap_or_default());
        Ok(())
    };
    for (_, copy) in life.copies.iter().filter(|(of, _)| *of == id) {
        learn(owner.data().journal.content(&copy.record.body).await?)?;
    }
    if standing.whereabouts.is_none() && settled.is_none_or(|state| state == DeliveryStatus::DeadLettered) {
        owner.caught_up().await?;
        if let Some(letter) = owner.data().letters(id).at(&[logged.position]).await?.pop() {
            learn(letter.content)?;
            settled = Some(DeliveryStatus::DeadLettered);
        }
    }

    let (state, blocked_by) = match (standing.whereabouts, settled) {
        (Some(Whereabouts { state, blocked_by, history: kept }), _) => {
            history.merge(kept);
            (state, blocked_by)
        }
        (None, Some(state)) => (state, None),
        (None, None) if standing.is_lacking => (DeliveryStatus::Waiting, None),
        (None, None) => return Ok(None),
    };
    let blocker = owner.data().journal.records(blocked_by.as_slice()).await?.pop();
    let mut attempts: Vec<_> = history.attempts.into_iter().map(attempt).chain(standing.running).collect();
    if attempts.len() > limits::TRACE_ATTEMPTS {
        attempts.remove(1);
    }
    let actions = history.actions.into_iter().map(|stamp| TracedAction {
        operation: OperationId { number: stamp.number, subscription: id },
        action: stamp.action,
        actor: stamp.actor.to_string(),
        at: stamp.at,
    });
    let mut delivery = DeliveryStory::new(standing.name, state);
    delivery.blocked_by = blocker.map(|stored| stored.record.origin(stored.position).id(owner.id()));
    (delivery.attempts, delivery.actions, delivery.replacement) = (attempts, actions.collect(), replacement);
    Ok(Some((delivery, follow_ups)))
}

fn replacement_in(content: &Content) -> Answer<Option<TracedReplacement>> {
    let Some(repair) = content.repair() else { return Ok(None) };
    let Parts { payload, encoding, content_type, .. } = Parts::of(content)?;
    let mut shown = TracedReplacement::new(payload, repair.actor.to_string(), repair.at);
    (shown.encoding, shown.content_type) = (encoding, content_type);
    Ok(Some(shown))
}

/// The entries that may tell of a message. Of endless failures, only the first and the latest are read.
async fn entries_about(owner: &Owner, standing: &Standing, first: Seq, last: Seq) -> Answer<Vec<Seq>> {
    let (data, id) = (owner.data(), standing.id);
    let mut seqs = data.index.entries(Term::Seeks(id), first, usize::MAX).await?;
    for position in &standing.positions {
        seqs.extend(data.index.entries(Term::Settled(id, *position), first, usize::MAX).await?);
        seqs.extend(data.troubled(id, *position, first, 2 * limits::TRACE_ATTEMPTS).await?);
    }
    seqs.retain(|seq| *seq <= last);
    seqs.sort_unstable();
    seqs.dedup();
    Ok(seqs)
}

/// What the journal tells of one message in one subscription, read in order.
struct Story<'a> {
    life: &'a Life,
    logged: Logged,
    standing: &'a Standing,
    history: History,
    /// `None` while it waits.
    settled: Option<DeliveryStatus>,
    /// The filter of the seek that is located next leaves it out.
    is_passed_over: bool,
}

impl Story<'_> {
    fn read(&mut self, entry: &Entry) {
        for (position, fact) in entry.positioned_facts() {
            match fact {
                Fact::In(id, event) if *id == self.standing.id && position > self.logged.position => self.note(event),
                // A letter that was taken out for its `dead_letter_stream` has not expired.
                Fact::Posted(it)
                    if (it.route.subscription, it.parent) == (self.standing.id, self.logged.position)
                        && self.settled == Some(DeliveryStatus::Expired) =>
                {
                    self.settled = Some(DeliveryStatus::DeadLettered);
                }
                Fact::Filtered(left_out) if left_out.has(self.standing.id, self.logged.offset) => {
                    self.settled = Some(DeliveryStatus::Filtered);
                }
                _ => {}
            }
        }
    }

    fn note(&mut self, event: &Event) {
        let is_it = |position: &Position| self.standing.positions.contains(position);
        self.history.note(event, is_it);
        let (stamp, settled) = match event {
            _ if let Some(ended) = event.endings() => {
                for ending in ended.each().filter(|ending| is_it(&ending.position)) {
                    match ending.next {
                        Next::Settled => self.settled = Some(DeliveryStatus::Acked),
                        Next::DeadLetter { .. } => self.settled = Some(DeliveryStatus::DeadLettered),
                        Next::RetryAt(_) | Next::Held | Next::Nothing => {}
                    }
                }
                return;
            }
            Event::Skipped { position, stamp, .. } if is_it(position) => (Some(stamp), Some(DeliveryStatus::Skipped)),
            Event::Unblocked { lanes, .. } if lanes.iter().flat_map(|(_, head)| head).any(is_it) => (None, None),
            Event::LettersRemoved { letters, stamp } if letters.iter().any(|letter| is_it(&letter.position)) => {
                let gone = stamp.as_ref().map_or(Some(DeliveryStatus::Expired), |stamp| {
                    (stamp.action == Action::Discard).then_some(DeliveryStatus::Discarded)
                });
                (stamp.as_ref(), gone)
            }
            Event::LetGo { why, lanes } if lanes.iter().flat_map(|(_, gone)| gone).any(is_it) => match why {
                Stale::Superseded => (None, Some(DeliveryStatus::Superseded)),
                Stale::Lapsed => (None, Some(DeliveryStatus::Lapsed)),
                Stale::PastTtl | Stale::PastRetention => (None, Some(DeliveryStatus::DeadLettered)),
            },
            Event::Narrowed(filter) => {
                self.is_passed_over = !passes(&filter.0, &self.life.key, &self.life.content.headers);
                return;
            }
            Event::Located { from, keys, skip_earlier, stamp } => {
                let (is_passed_over, waits) = (std::mem::take(&mut self.is_passed_over), self.settled.is_none());
                match (keys.matches(&self.life.key), *from <= self.logged.position) {
                    (true, true) if !is_passed_over => (stamp.as_ref(), None),
                    (true, true) if waits => (stamp.as_ref(), Some(DeliveryStatus::Filtered)),
                    (true, false) if waits && *skip_earlier => (stamp.as_ref(), Some(DeliveryStatus::Skipped)),
                    _ => return,
                }
            }
            _ => return,
        };
        self.settled = settled;
        stamp.into_iter().for_each(|stamp| self.history.add_action(stamp.clone()));
    }
}

fn attempt(PastAttempt { attempt, outcome, error }: PastAttempt) -> wire::Attempt {
    wire::Attempt {
        attempt: attempt.number,
        consumer: attempt.consumer,
        started_at: attempt.started_at,
        duration_ms: Some(attempt.ended_at.since(attempt.started_at).as_millis()),
        outcome: Some(outcome),
        error: error.map(|error| error.to_string()),
    }
}
