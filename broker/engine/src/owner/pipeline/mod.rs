//! Deciding commits, with no I/O and no clock.
//!
//! [`Pipeline::decide`] runs a turn and says what must become durable. Its driver sees to that, and only then calls
//! [`Pipeline::durable`]. What arrives during a commit forms the next. That may be decided before the first is
//! durable, if both turns have only routine commands.
//!
//! A check of the fence holds no turn up. The replies that need it wait for [`Pipeline::confirmed`], or for a later
//! entry, which proves as much.

use std::{collections::VecDeque, sync::Arc};

use keylane_lanes::{
    Effect, Entry, Stream,
    journal::{Fact, Hidden},
};
use keylane_model::{Duration, Seq, Time};

use super::{
    Core,
    mailbox::{Command, MAILBOX_COMMANDS},
};
use crate::base::{Refusal, metrics};

/// All that a turn is told of the world.
pub(super) struct Moment {
    pub now: Time,
    pub seed: u64,
    /// For how long consumers have been unable to settle, since the last turn.
    pub lost: Duration,
    /// The derived rows reflect every entry through this one.
    pub derived_through: Seq,
    pub has_room_to_derive: bool,
    /// The stream cannot deliver one of its messages, so nothing more is leased.
    pub is_halted: bool,
    /// The process is about to exit.
    pub is_closing: bool,
}

/// What must hold before a turn is answered.
#[must_use]
pub(super) enum Ready {
    /// This entry is durable.
    Append(Arc<Entry>),
    /// No entry follows this one, so no other owner has taken over.
    Confirm(Seq),
    /// Nothing more than the check or the commit that is under way, if there is one.
    Nothing,
}

/// How many of the oldest of each.
#[derive(Clone, Copy, Default, PartialEq)]
struct Answers {
    replies: usize,
    receives: usize,
}

/// An entry, and what it changes beyond the log.
pub(super) struct News {
    pub entry: Arc<Entry>,
    pub effects: Vec<Effect>,
    pub hidden: Arc<Hidden>,
}

/// An entry that is not durable yet, and what waits for it.
struct Commit {
    news: News,
    /// How many messages it adds to the log.
    published: u64,
    answers: Answers,
}

pub(super) struct Pipeline {
    core: Core,
    writer: u64,
    /// The oldest first.
    commits: VecDeque<Commit>,
    /// What was decided before the check that is under way began.
    confirming: Option<Answers>,
    /// All the commands that are unanswered are routine.
    is_routine: bool,
}

impl Pipeline {
    pub fn new(mut core: Core, writer: u64) -> Self {
        core.memory.follow(&mut core.stream);
        Self { core, writer, commits: VecDeque::new(), confirming: None, is_routine: true }
    }

    pub fn stream(&self) -> &Stream {
        &self.core.stream
    }

    pub fn can_wait(&self, command: &Command, now: Time) -> bool {
        command.can_wait(&self.core, now)
    }

    pub fn is_answered(&self) -> bool {
        self.unanswered() == Answers::default()
    }

    fn unanswered(&self) -> Answers {
        Answers { replies: self.core.unanswered(), receives: self.core.waiters.undelivered() }
    }

    /// Whether a turn of routine commands may run before the commit that is under way is durable.
    pub fn may_overlap(&self) -> bool {
        self.commits.len() == 1 && self.is_routine
    }

    pub fn has_waiters(&self) -> bool {
        self.core.waiters.next_turn().is_some()
    }

    /// When time alone next changes the stream.
    pub fn next_tick(&self, has_room_to_derive: bool) -> Option<Time> {
        self.stream().next_tick().into_iter().chain(self.stream().next_letting_go(has_room_to_derive)).min()
    }

    /// When else a turn is due even if no command comes.
    pub fn next_upkeep(&self) -> Option<Time> {
        let stream = self.stream();
        if self.confirming.is_none() && !self.is_answered() {
            return Some(Time::default());
        }
        [self.core.waiters.next_turn(), stream.next_sign_of_life(), stream.next_tidying()].into_iter().flatten().min()
    }

    /// Runs a turn. It takes commands for as long as its entry has room, and the first in any case.
    pub fn decide(&mut self, moment: &Moment, commands: impl Iterator<Item = Command>) -> Ready {
        self.is_routine |= self.is_answered();
        let (core, mut commands) = (&mut self.core, commands.take(MAILBOX_COMMANDS));
        core.in_flight = self.commits.front().map(|commit| commit.news.entry.clone());
        core.stream.begin(moment.now, moment.seed);
        if moment.lost > Duration::ZERO || core.stream.next_sign_of_life().is_some_and(|due| due <= moment.now) {
            core.stream.stalled(moment.lost);
        }
        core.stream.forget_timers(moment.derived_through);
        core.stream.tick();
        for command in &mut commands {
            self.is_routine &= command.is_routine();
            (command.run)(core);
            if core.stream.is_full() {
                break;
            }
        }
        core.stream.let_go(moment.has_room_to_derive);
        if moment.is_halted {
            core.waiters.turn_away();
        }
        core.waiters.serve(&mut core.stream);
        if moment.is_closing {
            core.waiters.dismiss();
        }
        core.in_flight = None;
        self.finish()
    }

    /// A last turn. The next owner gives leases back the time since the last entry, so this leaves it a fresh one.
    pub fn sign_off(&mut self, moment: &Moment) -> Ready {
        self.core.stream.begin(moment.now, moment.seed);
        self.core.stream.stalled(moment.lost);
        self.finish()
    }

    fn finish(&mut self) -> Ready {
        self.core.holdings.scheduled.follow(&self.core.stream);
        self.core.memory.follow(&mut self.core.stream);
        if let Some(entry) = self.core.stream.finish(self.writer) {
            self.core.take_need_for_fence();
            self.confirming = None;
            Ready::Append(self.commit(entry))
        } else if self.confirming.is_some() {
            Ready::Nothing
        } else if self.commits.is_empty() && self.core.take_need_for_fence() {
            self.confirming = Some(self.unanswered());
            Ready::Confirm(self.core.stream.seq())
        } else {
            // A commit that began before a call says nothing of a takeover since.
            let (unanswered, needs_fence) = (self.unanswered(), self.core.needs_fence());
            match self.commits.back_mut() {
                Some(last) if !needs_fence => last.answers = unanswered,
                Some(_) => {}
                None => self.send(unanswered),
            }
            Ready::Nothing
        }
    }

    fn commit(&mut self, entry: Entry) -> Arc<Entry> {
        let (entry, answers, core) = (Arc::new(entry), self.unanswered(), &mut self.core);
        core.activity.record(&core.stream, &entry);
        for fact in &entry.facts {
            if let Fact::Unsubscribed(id) = fact {
                core.consumers.forget(*id);
                core.job_faults.remove(id);
            }
        }
        let (effects, published) = (core.stream.take_effects(), core.stream.log().next_offset() - entry.first_offset);
        let news = News { entry: entry.clone(), effects, hidden: core.stream.hidden().clone() };
        self.commits.push_back(Commit { news, published, answers });
        entry
    }

    /// Takes note that the oldest entry is durable, has it spread, and then answers those who waited for it.
    pub fn durable(&mut self, spread: impl FnOnce(News, &Stream)) {
        let Commit { news, published, answers } = self.commits.pop_front().expect("an entry was decided");
        self.core.index.add(&news.entry, self.core.stream.index());
        metrics::committed(&self.core.stream, &news.entry, published);
        spread(news, &self.core.stream);
        self.send(answers);
    }

    /// Takes note that the check has passed.
    pub fn confirmed(&mut self) {
        let answers = self.confirming.take().expect("a check was asked for");
        self.send(answers);
    }

    fn send(&mut self, Answers { replies, receives }: Answers) {
        self.core.answer(replies, Ok(()));
        self.core.waiters.deliver(receives);
        for Commit { answers, .. } in &mut self.commits {
            (answers.replies, answers.receives) = (answers.replies - replies, answers.receives - receives);
        }
    }

    /// Tells the turn's callers that it will never be durable.
    pub fn fenced(&mut self) {
        self.core.answer(self.core.unanswered(), Err(&Refusal::moving()));
    }

    /// Tells the turn's callers that its outcome is not known in time, and lets nobody else wait for it.
    pub fn give_up(&mut self, trouble: &Refusal) {
        self.core.answer(self.core.unanswered(), Err(trouble));
        self.confirming = self.confirming.map(|_| Answers::default());
        self.commits.iter_mut().for_each(|commit| commit.answers.replies = 0);
        self.core.waiters.warn(trouble);
        self.core.waiters.turn_away();
    }
}

#[cfg(test)]
mod tests;
