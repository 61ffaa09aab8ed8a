//! When each caller is answered.

use futures::{FutureExt, future::LocalBoxFuture};
use keylane_model::{StreamId, SubscriptionId};
use keylane_store::{Memory, System};
use tokio::sync::mpsc;

use super::*;
use crate::{
    base::{Answer, Budget},
    owner::{
        LaneBudgets,
        mailbox::{Mailbox, Purpose},
        memory::LaneMemory,
        waiters::Waiters,
    },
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

struct Bench {
    pipeline: Pipeline,
    mailbox: Arc<Mailbox>,
    commands: mpsc::Receiver<Command>,
    /// Of the calls that follow.
    are_routine: bool,
}

impl Bench {
    fn new() -> Self {
        let depot = Depot::new(Arc::new(Memory::new(Arc::new(System))), Arc::new(System), 0, 0);
        let ((mailbox, commands), stream) = (Mailbox::new(), Stream::new(StreamId(1)));
        let index = Arc::new(Index::new(StreamId(1), Arc::new(depot), stream.index()));
        let waiters = Waiters::new(mailbox.way_back(), Budget::new(0));
        let core = Core::new(stream, waiters, LaneMemory::new(LaneBudgets::new(0)), index);
        Self { pipeline: Pipeline::new(core, 0), mailbox: Arc::new(mailbox), commands, are_routine: true }
    }

    fn turn(&mut self, decide: impl FnOnce(&mut Core) + Send + 'static) -> (Call, Ready) {
        let (mailbox, purpose) =
            (self.mailbox.clone(), if self.are_routine { Purpose::Publish } else { Purpose::Other });
        let mut call = async move { mailbox.in_turn(purpose, decide, |(), it| Ok(it.seq())).await }.boxed_local();
        assert_eq!(reply(&mut call), None);
        (call, self.pipeline.decide(&MOMENT, self.commands.try_recv().into_iter()))
    }

    fn write(&mut self) -> Call {
        let id = SubscriptionId(self.pipeline.stream().seq());
        let (call, ready) = self.turn(move |core| core.stream.unsubscribe(id));
        assert!(matches!(ready, Ready::Append(_)));
        call
    }

    /// Says whether the turn asks for a check.
    fn read(&mut self) -> (Call, bool) {
        let (call, ready) = self.turn(Core::require_fence);
        (call, matches!(ready, Ready::Confirm(_)))
    }

    /// Says which entry that was.
    fn durable(&mut self) -> Seq {
        let mut seq = 0;
        self.pipeline.durable(|news, _| seq = news.entry.seq);
        seq
    }
}

fn reply(call: &mut Call) -> Option<Answer<Seq>> {
    call.now_or_never()
}

fn is_answered(call: &mut Call) -> bool {
    reply(call).is_some_and(|answer| answer.is_ok())
}

#[test]
fn a_turn_is_answered_only_once_its_driver_says_that_it_is_durable() {
    let mut bench = Bench::new();
    let mut call = bench.write();
    assert_eq!(reply(&mut call), None);
    bench.durable();
    assert_eq!(reply(&mut call), Some(Ok(1)));

    let mut calls = [bench.write(), bench.write()];
    bench.pipeline.fenced();
    assert_eq!(calls.each_mut().map(reply), [Some(Err(Refusal::moving())), Some(Err(Refusal::moving()))]);
}

#[test]
fn a_check_of_the_fence_answers_only_those_who_came_before_it() {
    let mut bench = Bench::new();
    let ((mut first, checks), (mut second, checks_again)) = (bench.read(), bench.read());
    assert_eq!((checks, checks_again, reply(&mut first)), (true, false, None));
    bench.pipeline.confirmed();
    assert_eq!((reply(&mut first), reply(&mut second)), (Some(Ok(0)), None));

    assert_eq!(bench.pipeline.next_upkeep(), Some(Time::default()));
    assert!(matches!(bench.pipeline.decide(&MOMENT, std::iter::empty()), Ready::Confirm(0)));
    bench.pipeline.confirmed();
    assert_eq!(reply(&mut second), Some(Ok(0)));
}

#[test]
fn an_entry_does_not_wait_for_a_check_of_the_fence_and_takes_its_place() {
    let mut bench = Bench::new();
    let ((mut read, checks), mut write) = (bench.read(), bench.write());
    assert_eq!((checks, reply(&mut read)), (true, None));
    bench.durable();
    assert_eq!([reply(&mut read), reply(&mut write)], [Some(Ok(1)), Some(Ok(1))]);
}

#[test]
fn turns_that_overlap_are_answered_in_order_and_each_by_its_own_entry() {
    let mut bench = Bench::new();
    let mut first = bench.write();
    assert!(bench.pipeline.may_overlap());
    let mut second = bench.write();
    assert!(!bench.pipeline.may_overlap());
    assert_eq!((bench.durable(), is_answered(&mut first), reply(&mut second)), (1, true, None));

    assert!(bench.pipeline.may_overlap());
    let mut third = bench.write();
    assert_eq!((bench.durable(), is_answered(&mut second), reply(&mut third)), (2, true, None));
    assert_eq!((bench.durable(), is_answered(&mut third)), (3, true));
}

#[test]
fn a_commit_that_began_before_a_call_does_not_take_it_past_the_fence() {
    let mut bench = Bench::new();
    let (_write, (mut unfenced, _), (mut read, checks)) = (bench.write(), bench.turn(|_| ()), bench.read());
    assert_eq!((checks, reply(&mut unfenced)), (false, None));
    bench.durable();
    assert_eq!((is_answered(&mut unfenced), reply(&mut read)), (true, None));

    assert_eq!(bench.pipeline.next_upkeep(), Some(Time::default()));
    assert!(matches!(bench.pipeline.decide(&MOMENT, std::iter::empty()), Ready::Confirm(1)));
    bench.pipeline.confirmed();
    assert!(is_answered(&mut read));
}

#[test]
fn no_turn_overlaps_a_commit_that_answers_a_command_which_is_not_routine() {
    let mut bench = Bench::new();
    bench.are_routine = false;
    let (mut read, _) = bench.read();
    bench.are_routine = true;
    let _write = bench.write();
    assert!(!bench.pipeline.may_overlap());
    assert_eq!((bench.durable(), reply(&mut read)), (1, Some(Ok(1))));

    let _write = bench.write();
    assert!(bench.pipeline.may_overlap());
}

#[test]
fn callers_who_were_given_up_on_leave_no_claim_on_later_answers() {
    let (mut bench, trouble) = (Bench::new(), Refusal::unknown("it takes long"));
    let (mut first, mut second) = (bench.write(), bench.write());
    bench.pipeline.give_up(&trouble);
    assert_eq!([reply(&mut first), reply(&mut second)], [Some(Err(trouble.clone())), Some(Err(trouble))]);
    bench.durable();
    let mut third = bench.write();
    assert_eq!((bench.durable(), reply(&mut third)), (2, None));
    assert_eq!((bench.durable(), is_answered(&mut third)), (3, true));
}
