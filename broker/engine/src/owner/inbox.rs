//! The receiving end of the mailbox, and when a turn waits for more.
//!
//! One commit is in flight, so a publish that comes during the commit of an ack takes up to twice as long. Once that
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
    use crate::owner::{Errand, mailbox::Mailbox};

    const ACK: bool = true;
    const PUBLISH: bool = false;

    fn send(mailbox: &Mailbox, is_ack: bool) {
        let errand = is_ack.then(|| Errand { subscription: SubscriptionId(1), acks: Vec::new(), waits: true });
        assert!(mailbox.in_turn(errand, |_| (), |(), _| Ok(())).now_or_never().is_none());
    }

    fn is_ack(command: &Command) -> bool {
        command.errand.is_some()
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
