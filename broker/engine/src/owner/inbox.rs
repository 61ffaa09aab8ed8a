//! The receiving end of the mailbox, and when a turn waits for more.
//!
//! A publish that comes during the commit of an ack waits for it, or at least for its flush to disk. Once that
//! has happened, acks that free nothing wait a moment for the next publish, and share its commit.

use std::{collections::VecDeque, pin::pin, time::Duration};

use tokio::sync::mpsc;

use super::mailbox::Command;

/// The longest that an ack waits for company.
const LINGER: Duration = Duration::from_millis(4);

pub(super) struct Inbox {
    receiver: mpsc::Receiver<Command>,
    /// Received, and not yet run.
    taken: VecDeque<Command>,
    /// All the commands of the last turn could have waited.
    was_unhurried: bool,
    lingers: bool,
}

impl Inbox {
    pub fn new(receiver: mpsc::Receiver<Command>) -> Self {
        Self { receiver, taken: VecDeque::new(), was_unhurried: false, lingers: false }
    }

    /// Waits until there is a command.
    pub async fn arrival(&mut self) {
        if self.taken.is_empty() {
            self.take_one().await;
        }
    }

    pub fn next(&mut self) -> Option<Command> {
        self.taken.pop_front().or_else(|| self.receiver.try_recv().ok())
    }

    /// Waits for a routine command that cannot wait, and for ever if another kind comes first.
    pub async fn routine_hurry(&mut self, mut can_wait: impl FnMut(&Command) -> bool) {
        while !self.finds_hurry(&mut can_wait) {
            self.take_one().await;
        }
        self.lingers |= std::mem::take(&mut self.was_unhurried);
        if !self.taken.iter().all(Command::is_routine) {
            std::future::pending().await
        }
    }

    /// The next command, unless it is not routine. Nothing overtakes such a one.
    pub fn next_routine(&mut self) -> Option<Command> {
        let command = self.next()?;
        if command.is_routine() {
            return Some(command);
        }
        self.taken.push_front(command);
        None
    }

    pub fn close(&mut self) {
        self.receiver.close();
    }

    /// Comes before a turn, and may hold it back until `due` for as long as all the commands can wait.
    pub async fn gather(&mut self, mut can_wait: impl FnMut(&Command) -> bool, due: impl Future<Output = ()>) {
        let (mut over, mut due) = (pin!(tokio::time::sleep(LINGER)), pin!(due));
        loop {
            self.was_unhurried = !self.finds_hurry(&mut can_wait) && !self.taken.is_empty();
            if !(self.lingers && self.was_unhurried) {
                return;
            }
            tokio::select! {
                biased;
                () = &mut due => return,
                () = &mut over => self.lingers = false,
                () = self.take_one() => {}
            }
        }
    }

    /// Comes after a commit, to see whether that has held anyone up for nothing.
    pub fn look_back(&mut self, can_wait: impl FnMut(&Command) -> bool) {
        self.lingers |= self.was_unhurried && self.finds_hurry(can_wait);
    }

    /// Takes commands up to the first that cannot wait, so only the last one taken may be such.
    fn finds_hurry(&mut self, mut can_wait: impl FnMut(&Command) -> bool) -> bool {
        while self.taken.back().is_none_or(&mut can_wait) {
            let Ok(command) = self.receiver.try_recv() else { return false };
            self.taken.push_back(command);
        }
        true
    }

    async fn take_one(&mut self) {
        match self.receiver.recv().await {
            Some(command) => self.taken.push_back(command),
            None => std::future::pending().await,
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use keylane_model::SubscriptionId;
    use tokio::time::Instant;

    use super::*;
    use crate::owner::{
        Errand,
        mailbox::{Mailbox, Purpose},
    };

    const ACK: bool = true;
    const PUBLISH: bool = false;

    fn send(mailbox: &Mailbox, is_ack: bool) {
        let errand = Errand { subscription: SubscriptionId(1), acks: Vec::new(), waits: true };
        let purpose = if is_ack { Purpose::Errand(errand) } else { Purpose::Publish };
        assert!(mailbox.in_turn(purpose, |_| (), |(), _| Ok(())).now_or_never().is_none());
    }

    fn is_ack(command: &Command) -> bool {
        matches!(command.purpose, Purpose::Errand(_))
    }

    /// A turn that starts with an ack, if a publish follows after this long: when it ran, and its commands.
    async fn turn(inbox: &mut Inbox, mailbox: &Mailbox, publish_after: Duration) -> (Duration, Vec<bool>) {
        let started = Instant::now();
        send(mailbox, ACK);
        let publish = async {
            tokio::time::sleep(publish_after).await;
            send(mailbox, PUBLISH);
            std::future::pending().await
        };
        tokio::select! {
            () = inbox.gather(is_ack, std::future::pending()) => {}
            () = publish => {}
        }
        (started.elapsed(), std::iter::from_fn(|| inbox.next()).map(|command| is_ack(&command)).collect())
    }

    #[test]
    fn a_turn_that_overlaps_starts_for_a_publish_and_overtakes_no_other_kind_of_command() {
        let (mailbox, commands) = Mailbox::new();
        let inbox = &mut Inbox::new(commands);
        let starts = |inbox: &mut Inbox| inbox.routine_hurry(is_ack).now_or_never().is_some();
        send(&mailbox, ACK);
        assert!(!starts(inbox));

        send(&mailbox, PUBLISH);
        assert!(mailbox.in_turn(Purpose::Other, |_| (), |(), _| Ok(())).now_or_never().is_none());
        send(&mailbox, PUBLISH);
        assert!(starts(inbox));
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| inbox.next_routine()).map(|it| is_ack(&it))), [ACK, PUBLISH]);
        assert!(!starts(inbox));
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| inbox.next()).map(|it| it.is_routine())), [false, true]);
    }

    #[tokio::test(start_paused = true)]
    async fn acks_wait_from_when_one_has_held_a_publish_up_until_one_has_waited_in_vain() {
        let (mailbox, commands) = Mailbox::new();
        let (inbox, [soon, late]) = (&mut Inbox::new(commands), [LINGER / 2, LINGER * 2]);
        assert_eq!(turn(inbox, &mailbox, soon).await, (Duration::ZERO, vec![ACK]));
        inbox.look_back(is_ack);
        assert_eq!(turn(inbox, &mailbox, soon).await, (Duration::ZERO, vec![ACK]));

        send(&mailbox, PUBLISH);
        inbox.look_back(is_ack);
        assert_eq!(turn(inbox, &mailbox, soon).await, (Duration::ZERO, vec![PUBLISH, ACK]));
        assert_eq!(turn(inbox, &mailbox, soon).await, (soon, vec![ACK, PUBLISH]));
        assert_eq!(turn(inbox, &mailbox, late).await, (LINGER, vec![ACK]));
        assert_eq!(turn(inbox, &mailbox, soon).await, (Duration::ZERO, vec![ACK]));
    }
}
