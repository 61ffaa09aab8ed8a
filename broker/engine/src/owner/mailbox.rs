//! The commands that wait for a turn.
//!
//! While consumers are idle, the acks that their receives carry are in no hurry. They do not start a commit that the
//! next publish would queue behind, but join that publish's commit.

use std::collections::VecDeque;

use keylane_lanes::Stream;
use keylane_model::{Duration, Time};
use tokio::{sync::mpsc, time::Instant};

use super::{Core, waiters::Waiters};

/// The most commands that wait for a turn, and the most in one turn.
pub(super) const COMMANDS: usize = 16_384;
/// The longest that a command waits for another to share its commit.
const LINGER: Duration = Duration::from_millis(20);
/// Far more than that, so that a busy broker does not let a lease run out under an ack that came in time.
const MARGIN: Duration = Duration::from_millis(500);

/// Says whether a command can be put off until this time, and nobody be the worse for it.
pub(crate) type CanWait = Box<dyn Fn(&Stream, &Waiters, Time) -> bool + Send>;

pub(super) struct Command {
    pub run: Box<dyn FnOnce(&mut Core) + Send>,
    pub can_wait: Option<CanWait>,
}

pub(super) struct Mailbox {
    /// Taken from the channel already, and so ahead of all that is still there.
    taken: VecDeque<Command>,
    channel: mpsc::Receiver<Command>,
}

impl Mailbox {
    pub fn new() -> (mpsc::Sender<Command>, Self) {
        let (sender, channel) = mpsc::channel(COMMANDS);
        (sender, Self { taken: VecDeque::new(), channel })
    }

    /// Waits until a command is worth a turn. If this is cancelled, every command keeps its place.
    pub async fn wait(&mut self, stream: &Stream, waiters: &Waiters, now: impl Fn() -> Time) {
        if !self.taken.is_empty() {
            return;
        }
        self.take().await;
        let (ends, until) = (Instant::now() + LINGER.to_std(), now() + MARGIN);
        let can_wait =
            |command: &Command| command.can_wait.as_ref().is_some_and(|can_wait| can_wait(stream, waiters, until));
        while self.taken.len() < COMMANDS
            && self.taken.back().is_some_and(can_wait)
            && tokio::time::timeout_at(ends, self.take()).await.is_ok()
        {}
    }

    pub fn next(&mut self) -> Option<Command> {
        self.taken.pop_front().or_else(|| self.channel.try_recv().ok())
    }

    /// Drops every command, as it comes.
    pub async fn turn_away(&mut self) -> ! {
        loop {
            self.taken.clear();
            self.take().await;
        }
    }

    pub fn close(&mut self) {
        self.channel.close();
    }

    async fn take(&mut self) {
        match self.channel.recv().await {
            Some(command) => self.taken.push_back(command),
            None => std::future::pending().await,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration as Elapsed;

    use keylane_model::StreamId;
    use tokio::time::{sleep, timeout};

    use super::*;

    fn command(can_wait: Option<bool>) -> Command {
        Command {
            run: Box::new(|_| ()),
            can_wait: can_wait.map(|answer| -> CanWait { Box::new(move |_, _, _| answer) }),
        }
    }

    async fn wait(mailbox: &mut Mailbox) {
        let waiters = Waiters::new(Mailbox::new().0.downgrade());
        mailbox.wait(&Stream::new(StreamId(1)), &waiters, Time::default).await;
    }

    /// Sends each command this many milliseconds after the one before it. Answers when the turn began, and with how many.
    async fn first_turn(commands: &'static [(u64, Option<bool>)]) -> (u128, usize) {
        let ((sender, mut mailbox), started) = (Mailbox::new(), Instant::now());
        tokio::spawn(async move {
            for (pause, can_wait) in commands {
                sleep(Elapsed::from_millis(*pause)).await;
                let _ = sender.try_send(command(*can_wait));
            }
        });
        wait(&mut mailbox).await;
        (started.elapsed().as_millis(), std::iter::from_fn(|| mailbox.next()).count())
    }

    #[tokio::test(start_paused = true)]
    async fn commands_that_can_wait_join_the_next_that_cannot() {
        assert_eq!(first_turn(&[(0, Some(true)), (3, Some(true)), (4, None), (1, None)]).await, (7, 3));
        assert_eq!(first_turn(&[(0, Some(false)), (1, None)]).await, (0, 1));
    }

    #[tokio::test(start_paused = true)]
    async fn later_ones_do_not_prolong_the_wait_of_the_first() {
        assert_eq!(first_turn(&[(5, Some(true)), (15, Some(true)), (15, Some(true))]).await, (25, 2));
    }

    #[tokio::test(start_paused = true)]
    async fn a_turn_that_a_timer_starts_finds_the_commands_that_were_waiting_in_their_order() {
        let (sender, mut mailbox) = Mailbox::new();
        assert!(sender.try_send(command(Some(true))).is_ok());
        assert!(timeout(Elapsed::from_millis(1), wait(&mut mailbox)).await.is_err());
        assert!(sender.try_send(command(None)).is_ok());
        let patient: Vec<_> = std::iter::from_fn(|| mailbox.next()).map(|next| next.can_wait.is_some()).collect();
        assert_eq!(patient, [true, false]);
    }
}
