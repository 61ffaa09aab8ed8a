//! Applying the facts that begin and end an attempt.

use std::sync::Arc;

use keylane_model::{Label, Position, Time, limits, wire::Outcome};

use super::{Subscription, stream::Context};
use crate::{
    journal::{Applied, Broken, Ending, Fence, Member, Next, PastAttempt},
    queue::{Batch, Lease, Status},
};

/// A history that has grown past this is abridged before the next failure is added.
const LANE_HISTORY_BYTES: usize = 8 * limits::KIB;

impl Subscription {
    pub(super) fn on_leased(
        &mut self,
        lanes: impl Iterator<Item = (Position, u8)>,
        first_fence: Fence,
        deadline: Time,
        consumer: Option<&Label>,
        request: Option<&Label>,
        now: Time,
    ) -> Applied {
        let find = |(head, count)| Ok((self.lane_with_head(head)?, head, count));
        let lanes = lanes.map(find).collect::<Result<Vec<_>, Broken>>()?;
        // Among many buckets each look-up misses the processor's cache. In a loop of their own, the misses overlap.
        let spend = |&(id, _, count): &(_, _, u8)| self.buckets.spend(&self.lanes.get(id).key, count.into());
        let emptied: Vec<_> = lanes.iter().map(spend).collect();
        let mut fence = first_fence;
        for ((id, head, count), throttled) in lanes.into_iter().zip(emptied) {
            let lane = self.lanes.get(id);
            if lane.status != Status::Open || !(1..=lane.queue.len()).contains(&count.into()) {
                return Err(Broken("a lane that is not open, or is too short, was leased"));
            }
            let followers = lane.queue.range(1..count.into()).map(|it| Member { position: it.position(), void: false });
            let lease = Lease {
                key: lane.key.clone(),
                position: head,
                attempt: lane.attempts_used().saturating_add(1),
                consumer: consumer.cloned(),
                started_at: now,
                deadline,
                void: false,
                first_deadline: deadline,
                request: request.cloned(),
                batch: Batch { acked: 0, followers: followers.collect() },
                interrupted: false,
                holds: None,
            };
            self.lanes.edit(id, |lane| (lane.status, lane.throttled) = (Status::Leased(fence), throttled));
            self.leases.add(fence, lease);
            fence += u64::from(count);
        }
        request.into_iter().for_each(|request| self.leases.add_request(request, first_fence, fence));
        Ok(())
    }

    pub(super) fn on_ended(
        &mut self,
        outcome: Outcome,
        error: Option<&Arc<str>>,
        ending: &Ending,
        context: &mut Context,
    ) -> Applied {
        let (fence, now) = (ending.attempt.fence, context.now);
        let lease = self.leases.get_mut(fence)?;
        let (id, position) = (self.lanes.find(&lease.key).ok_or(Broken("a lease has no lane"))?, lease.position);
        if ending.next != Next::Nothing && self.lanes.get(id).head() != Some(position) {
            return Err(Broken("a leased message is not at the head of its lane"));
        }
        if !self.staleness.perishable.is_empty() {
            lease.members().for_each(|(it, _)| self.staleness.perishable.unpark(it.position..=it.position));
        }
        if matches!(outcome, Outcome::Nacked | Outcome::LeaseExpired) {
            self.returns.note(fence, lease);
        }
        let key = self.staleness.is_latest().then(|| lease.key.clone());
        let goes_on = outcome == Outcome::Acked && lease.move_on();
        if !goes_on {
            self.leases.remove(fence, now)?;
        }
        let is_cramped = self.lanes.trouble_bytes() >= context.history_room;
        let (gone, trouble) = self.lanes.edit(id, |lane| {
            lane.status = match ending.next {
                _ if goes_on => Status::Leased(fence),
                Next::RetryAt(due) if due > now => Status::Retrying(due),
                Next::Held => Status::Held { expired: 0 },
                _ => Status::Open,
            };
            if !matches!(ending.next, Next::Settled | Next::Nothing) {
                let trouble = lane.trouble.get_or_insert_default();
                trouble.attempts_used = ending.attempt.number - u32::from(outcome == Outcome::Released);
                let (history, stays) = (&mut trouble.history, !matches!(ending.next, Next::DeadLetter { .. }));
                if stays && history.weight() > LANE_HISTORY_BYTES {
                    history.abridge();
                }
                history.add_attempt(PastAttempt { attempt: ending.attempt.clone(), outcome, error: error.cloned() });
                if stays && is_cramped && history.is_long() {
                    history.abridge();
                }
            }
            match ending.next {
                Next::Settled | Next::DeadLetter { .. } => (lane.queue.pop_front(), lane.trouble.take()),
                _ => (None, None),
            }
        });
        if let (Some(key), Some(item), Next::DeadLetter { .. }) = (&key, gone, &ending.next) {
            self.note_dead(key, self.log_position(item));
        }
        gone.into_iter().for_each(|item| self.note_left(item));
        key.iter().for_each(|key| self.note_crowding(key));
        if let (Next::DeadLetter { signature }, Some(trouble)) = (&ending.next, trouble) {
            self.on_dead_lettered(position, signature, *trouble, context);
        }
        Ok(())
    }
}
