//! Applying the facts that bring messages in, and those that retention takes away.

use keylane_model::{Key, Offset, Position};

use super::{Effect, Stream, Subscription, stream::Context};
use crate::{
    journal::{Applied, Broken, Item, Kind, Origin, Pending, Record},
    queue::Status,
};

impl Stream {
    pub(super) fn on_message(&mut self, position: Position, record: &Record) -> Applied {
        if record.log_offset().is_some_and(|offset| offset != self.log.next_offset()) {
            return Err(Broken("an offset is out of turn"));
        }
        let retention = self.config().ok_or(Broken("a message came before the settings"))?.settings.retention;
        self.log.add(position.seq(), self.now, retention, record);
        match &record.kind {
            Kind::Published { offset } => self.fan_out(position, *offset, record),
            Kind::Scheduled { .. } => {
                self.scheduled += 1;
                self.effects.push(Effect::Scheduled(record.origin(position)));
            }
            Kind::Armed { timer, .. } => {
                self.scheduled += 1;
                let pending = Pending { origin: record.origin(position), bytes: record.bytes() as u32 };
                self.on_timer_changed(position, timer.id, None, Some(pending));
            }
            Kind::Fired { origin, offset } => {
                self.fan_out(position, *offset, record);
                self.on_unscheduled(*origin, &record.key)?;
            }
            Kind::Redriven { subscription, letter } => {
                let subscription = self.subscriptions.get_mut(subscription).ok_or(Broken("no such subscription"))?;
                subscription.copies.insert(position, letter.position);
                subscription.join(&record.key, Item::copy(position, record.bytes()), record.lapses_at(self.now));
            }
        }
        Ok(())
    }

    pub(super) fn on_unscheduled(&mut self, origin: Origin, key: &Key) -> Applied {
        self.effects.push(Effect::Unscheduled { origin, key: key.clone() });
        self.count_unscheduled()
    }

    pub(super) fn count_unscheduled(&mut self) -> Applied {
        self.scheduled = self.scheduled.checked_sub(1).ok_or(Broken("no message is scheduled"))?;
        Ok(())
    }

    pub(super) fn on_trimmed(&mut self, windows: usize) {
        self.log.trim(windows);
        self.forget_erasures();
        for subscription in self.subscriptions.values_mut() {
            if let Some(expired @ 1..) = subscription.lag.as_mut().map(|lag| lag.expire(self.log.start())) {
                (subscription.expired, subscription.expired_at) = (subscription.expired + expired, Some(self.now));
            }
        }
    }

    fn fan_out(&mut self, position: Position, offset: Offset, record: &Record) {
        let (item, lapses_at) = (Item::new(position, record.bytes()), record.lapses_at(self.now));
        for subscription in self.subscriptions.values_mut() {
            if self.now < subscription.not_before {
                subscription.first = position.next();
            } else if self.turn.left_out.has(subscription.id, offset) {
                subscription.filtered += 1;
            } else if let Some(lag) = &mut subscription.lag {
                lag.add(self.log.latest_window());
            } else {
                subscription.join(&record.key, item, lapses_at);
            }
        }
    }
}

impl Subscription {
    pub(super) fn on_caught_up(&mut self, items: &[(Key, Item)], skipped: u64, next: Position) -> Applied {
        self.lag.as_mut().ok_or(Broken("the subscription is not behind"))?.take(items.len() as u64 + skipped, next)?;
        self.lag.take_if(|lag| lag.count() == 0);
        items.iter().for_each(|(key, item)| self.join(key, *item, None));
        if skipped > 0 {
            self.running_job()?.skipped += skipped;
        }
        Ok(())
    }

    pub(super) fn on_passed_over(&mut self, count: u64) -> Applied {
        let lag = self.lag.as_mut().ok_or(Broken("the subscription is not behind"))?;
        lag.take(count, lag.from())
    }

    pub(super) fn on_expired(&mut self, head: Position, context: &Context) -> Applied {
        let (id, log_start) = (self.lane_with_head(head)?, context.log_start);
        self.expired_at = Some(context.now);
        let head_expired = head < log_start;
        self.void_lease(id, |position, _| position < log_start);
        let mut gone = Vec::new();
        self.lanes.edit(id, |lane| {
            gone.extend(std::iter::from_fn(|| lane.queue.pop_front_if(|item| item.position() < log_start)));
            if lane.queue.front().is_some_and(|item| item.is_copy()) {
                // Behind a copy there may be messages that are older than it.
                gone.extend(lane.queue.iter().filter(|item| item.position() < log_start));
                lane.queue.retain(|item| item.position() >= log_start);
            }
            if let Status::Held { expired } = &mut lane.status {
                *expired += gone.len() as u64;
            }
            if head_expired {
                lane.start_afresh();
            }
        });
        self.expired += gone.len() as u64;
        gone.into_iter().for_each(|item| self.note_left(item));
        Ok(())
    }
}
