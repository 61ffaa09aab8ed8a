//! Deciding commits, with no I/O and no clock.
//!
//! [`Pipeline::decide`] runs a turn and says what must become durable. Its driver sees to that, and only then calls
//! [`Pipeline::advance`] and [`Pipeline::answer`]. One commit is in flight, and what arrives meanwhile forms the next.
//!
//! A check of the fence holds no turn up. The replies that need it wait for [`Pipeline::confirmed`], or for a later
//! entry, which proves as much.

use keylane_lanes::{Effect, Entry, Stream, journal::Fact};
use keylane_model::{Duration, Seq, Time};

use super::{
    Core,
    mailbox::{Command, MAILBOX_COMMANDS},
};
use crate::base::Refusal;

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
    Append(Entry),
    /// No entry follows this one, so no other owner has taken over.
    Confirm(Seq),
    /// Nothing more than the check that is under way, if there is one.
    Nothing,
}

/// How many of the oldest of each.
#[derive(Clone, Copy, Default, PartialEq)]
struct Answers {
    replies: usize,
    receives: usize,
}

pub(super) struct Pipeline {
    core: Core,
    writer: u64,
    /// What was decided before the check that is under way began.
    confirming: Option<Answers>,
}

impl Pipeline {
    pub fn new(mut core: Core, writer: u64) -> Self {
        core.memory.follow(&mut core.stream);
        Self { core, writer, confirming: None }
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
        let (core, mut commands) = (&mut self.core, commands.take(MAILBOX_COMMANDS));
        core.stream.begin(moment.now, moment.seed);
        if moment.lost > Duration::ZERO || core.stream.next_sign_of_life().is_some_and(|due| due <= moment.now) {
            core.stream.stalled(moment.lost);
        }
        core.stream.forget_timers(moment.derived_through);
        core.stream.tick();
        for command in &mut commands {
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
            Ready::Append(entry)
        } else if self.confirming.is_none() && self.core.take_need_for_fence() {
            self.confirming = Some(self.unanswered());
            Ready::Confirm(self.core.stream.seq())
        } else {
            Ready::Nothing
        }
    }

    /// Takes note that the turn's entry is durable, and yields what it changes beyond the log.
    pub fn advance(&mut self, entry: &Entry) -> Vec<Effect> {
        let core = &mut self.core;
        core.index.add(entry, core.stream.index());
        core.activity.record(&core.stream, entry);
        for fact in &entry.facts {
            if let Fact::Unsubscribed(id) = fact {
                core.consumers.forget(*id);
                core.job_faults.remove(id);
            }
        }
        core.stream.take_effects()
    }

    /// Sends what was decided, now that all of it is durable, unless it waits for a check.
    pub fn answer(&mut self) {
        if self.confirming.is_none() {
            self.send(self.unanswered());
        }
    }

    /// Takes note that the check has passed.
    pub fn confirmed(&mut self) {
        let answers = self.confirming.take().expect("a check was asked for");
        self.send(answers);
    }

    fn send(&mut self, Answers { replies, receives }: Answers) {
        self.core.answer(replies, Ok(()));
        self.core.waiters.deliver(receives);
    }

    /// Tells the turn's callers that it will never be durable.
    pub fn fenced(&mut self) {
        self.core.answer(self.core.unanswered(), Err(&Refusal::moving()));
    }

    /// Tells the turn's callers that its outcome is not known in time, and lets nobody else wait for it.
    pub fn give_up(&mut self, trouble: &Refusal) {
        self.core.answer(self.core.unanswered(), Err(trouble));
        self.confirming = self.confirming.map(|_| Answers::default());
        self.core.waiters.warn(trouble);
        self.core.waiters.turn_away();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use futures::{FutureExt, future::LocalBoxFuture};
    use keylane_model::{StreamId, SubscriptionId};
    use keylane_store::{Memory, System};
    use tokio::sync::mpsc;

    use super::*;
    use crate::{
        base::{Answer, Budget},
        owner::{LaneBudgets, mailbox::Mailbox, memory::LaneMemory, waiters::Waiters},
        storage::{Depot, Index},
    };

    const MOMENT: Moment = Moment {
        has_room_to_derive: true,
        now: Time::from_millis(0),
        seed: 0,
        lost: Duration::ZERO,
        derived_through: 0,
        is_halted: false,
        is_closing: false,
    };

    /// It answers with the last entry.
    type Call = LocalBoxFuture<'static, Answer<Seq>>;

    struct Bench(Pipeline, Arc<Mailbox>, mpsc::Receiver<Command>);

    impl Bench {
        fn new() -> Self {
            let depot = Depot::new(Arc::new(Memory::new(Arc::new(System))), Arc::new(System), 0, 0);
            let ((mailbox, commands), stream) = (Mailbox::new(), Stream::new(StreamId(1)));
            let index = Arc::new(Index::new(StreamId(1), Arc::new(depot), stream.index()));
            let waiters = Waiters::new(mailbox.way_back(), Budget::new(0));
            let core = Core::new(stream, waiters, LaneMemory::new(LaneBudgets::new(0)), index);
            Self(Pipeline::new(core, 0), Arc::new(mailbox), commands)
        }

        fn turn(&mut self, decide: impl FnOnce(&mut Core) + Send + 'static) -> (Call, Ready) {
            let mailbox = self.1.clone();
            let mut call = async move { mailbox.in_turn(None, decide, |(), it| Ok(it.seq())).await }.boxed_local();
            assert_eq!(reply(&mut call), None);
            (call, self.0.decide(&MOMENT, self.2.try_recv().into_iter()))
        }

        fn write(&mut self, id: u64) -> (Call, Entry) {
            let (call, Ready::Append(entry)) = self.turn(move |core| core.stream.unsubscribe(SubscriptionId(id)))
            else {
                panic!("the turn decided nothing");
            };
            (call, entry)
        }

        /// Says whether the turn asks for a check.
        fn read(&mut self) -> (Call, bool) {
            let (call, ready) = self.turn(Core::require_fence);
            self.0.answer();
            (call, matches!(ready, Ready::Confirm(0)))
        }
    }

    fn reply(call: &mut Call) -> Option<Answer<Seq>> {
        call.now_or_never()
    }

    #[test]
    fn a_turn_is_answered_only_once_its_driver_says_that_it_is_durable() {
        let mut bench = Bench::new();
        let (mut call, entry) = bench.write(1);
        assert_eq!(reply(&mut call), None);
        bench.0.advance(&entry);
        bench.0.answer();
        assert_eq!(reply(&mut call), Some(Ok(1)));

        let (mut call, _) = bench.write(2);
        bench.0.fenced();
        assert_eq!(reply(&mut call), Some(Err(Refusal::moving())));
    }

    #[test]
    fn a_check_of_the_fence_answers_only_those_who_came_before_it() {
        let mut bench = Bench::new();
        let ((mut first, checks), (mut second, checks_again)) = (bench.read(), bench.read());
        assert_eq!((checks, checks_again, reply(&mut first)), (true, false, None));
        bench.0.confirmed();
        assert_eq!((reply(&mut first), reply(&mut second)), (Some(Ok(0)), None));

        assert_eq!(bench.0.next_upkeep(), Some(Time::default()));
        assert!(matches!(bench.0.decide(&MOMENT, std::iter::empty()), Ready::Confirm(0)));
        bench.0.confirmed();
        assert_eq!(reply(&mut second), Some(Ok(0)));
    }

    #[test]
    fn an_entry_does_not_wait_for_a_check_of_the_fence_and_takes_its_place() {
        let mut bench = Bench::new();
        let ((mut read, checks), (mut write, entry)) = (bench.read(), bench.write(1));
        assert_eq!((checks, reply(&mut read)), (true, None));
        bench.0.advance(&entry);
        bench.0.answer();
        assert_eq!([reply(&mut read), reply(&mut write)], [Some(Ok(1)), Some(Ok(1))]);
    }
}
