//! Putting scheduled messages in the log when their time has come.

use std::sync::Arc;

use keylane_lanes::{Fired, STEP};
use keylane_model::{Key, Position, Time};

use super::chore::{AT_ONCE, Chore, ROOM_POLL};
use crate::{
    base::Answer,
    owner::{Core, Owner},
    storage::{
        Upcoming,
        derived::{Turn, Waiting},
    },
};

/// How soon firings look again for whether every broker can read that a reader fell behind, or ticks may go on.
const SLOW_POLL: keylane_model::Duration = keylane_model::Duration::from_secs(5);

pub(crate) struct Firing {
    /// When there is next something to do, not counting what has been scheduled since.
    next: Option<Time>,
    /// Nothing that fires before this time still waits. MongoDB would walk over every removed row to find that out.
    from: Turn,
    /// But for ticks, which wait from here on while the stream takes no publishes.
    put_off: Option<Turn>,
}

impl Default for Firing {
    fn default() -> Self {
        Self { next: AT_ONCE, from: Turn::default(), put_off: None }
    }
}

impl Chore for Firing {
    const NAME: &str = "firing";

    async fn step(&mut self, owner: &Owner) -> Answer<Option<Time>> {
        self.next = self.next.into_iter().chain(owner.data().derived.take_soonest()).min();
        if self.next.is_some_and(|next| next <= owner.now()) {
            self.next = self.fire_some(owner).await?;
        }
        Ok(self.next)
    }
}

impl Firing {
    async fn fire_some(&mut self, owner: &Owner) -> Answer<Option<Time>> {
        owner.room_to_fire().await?;
        let _alone = owner.data().unscheduling.lock().await;
        // Later turns schedule only for later times, so all that is due by `now` is then durable.
        let (now, scheduled) = owner.peek(|stream| (stream.now(), stream.scheduled())).await?;
        if scheduled == 0 {
            return Ok(None);
        }
        // Before any read, so that waiting for room costs none.
        let most = owner.submit(|core| Ok(core.memory.messages_that_fit(&core.stream))).await?.min(STEP);
        if most == 0 {
            return Ok(Some(now + ROOM_POLL));
        }
        if self.put_off.is_some() && may_tick(owner).await? {
            self.from = self.put_off.take().map_or(self.from, |first| first.min(self.from));
        }
        let Upcoming { messages: mut due, read_through } = owner.data().upcoming(self.from, now, most).await?;
        let Some(end) = due.last().map(Waiting::next_turn) else {
            self.from = self.from.max((now, Position::default()));
            let next = owner.data().upcoming(self.from, Time::MAX, 1).await?.messages.pop().map(|next| next.turn().0);
            return Ok(next.into_iter().chain(self.put_off.map(|_| now + SLOW_POLL)).min());
        };
        if let Some(first_tick) = due.iter().find(|it| is_tick(it)).map(Waiting::turn)
            && !may_tick(owner).await?
        {
            self.put_off = self.put_off.into_iter().chain([first_tick]).min();
            due.retain(|it| !is_tick(it));
        }
        // An erasure is about to remove these.
        let hidden = owner.data().hidden();
        due.retain(|it| !hidden.hides(&it.key, it.origin.position));
        let Some(first) = due.first() else {
            self.from = end;
            return Ok(AT_ONCE);
        };
        if !make_room(owner, due.iter().map(|due| due.key.clone()).collect()).await? {
            return Ok(Some(now + SLOW_POLL));
        }
        self.from = first.turn();
        let contents = due.iter().map(|it| it.content.clone()).collect();
        let bodies = owner.bodies(contents, &Vec::from_iter(due.iter().map(|it| &it.key))).await?;
        let fired = |(Waiting { origin, key, content, timer, .. }, body)| {
            let notes = content.notes();
            Fired { origin, key, body, headers: content.headers, notes, timer }
        };
        let mut due: Vec<_> = due.into_iter().zip(bodies).map(fired).collect();
        let fire = move |Core { stream, .. }: &mut Core| {
            if !due.iter().all(|it| stream.can_store(&it.key, &it.body)) {
                return Ok(false);
            }
            // Any turn may have replaced a named timer. If that cannot be told, the next step reads it again.
            let is_known = stream.knows_timers_after(read_through);
            due.retain(|it| {
                it.timer.as_ref().is_none_or(|timer| is_known && stream.still_stands_for(timer.id, it.origin))
            });
            stream.fire(due);
            Ok(is_known)
        };
        if owner.submit(fire).await? {
            self.from = end;
        }
        Ok(AT_ONCE)
    }
}

fn is_tick(waiting: &Waiting) -> bool {
    waiting.timer.as_ref().is_some_and(|timer| timer.repeat.is_some())
}

/// Any other scheduled message was paid for when it was stored, but each tick is a new one.
async fn may_tick(owner: &Owner) -> Answer<bool> {
    let open = owner.peek(|stream| stream.config().filter(|it| !it.retained).map(|it| it.project.clone())).await?;
    let Some(project) = open else { return Ok(false) };
    let meter = match owner.meters().of(&project).await {
        Ok(Some(meter)) if meter.prepare(0, owner.now()).await.is_ok() => meter,
        Ok(None) => return Ok(true),
        _ => return Ok(false),
    };
    let has_room = move |Core { stream, holdings, .. }: &mut Core| {
        Ok(meter.admit(stream.id(), holdings.stored_bytes(stream, &project), 1).is_ok())
    };
    owner.submit(has_room).await
}

/// Lets the readers that have no room for these fall behind, and says whether that could be done.
async fn make_room(owner: &Owner, keys: Arc<[Key]>) -> Answer<bool> {
    let admit = |may_shed| {
        let keys = keys.clone();
        owner.submit(move |core| Ok(core.memory.admit_readers(&mut core.stream, &Vec::from_iter(&*keys), may_shed)))
    };
    Ok(admit(false).await?.is_ok() || (owner.allow_shedding().await.is_ok() && admit(true).await?.is_ok()))
}
