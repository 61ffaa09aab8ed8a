//! The commands that wait for a turn, and the way back for their answers.

use std::sync::Arc;

use keylane_lanes::{Receipt, Stream};
use keylane_model::{Code, Duration, SubscriptionId, Time};
use tokio::sync::{mpsc, oneshot};

use super::{Core, release, waiters::WayBack};
use crate::base::{Answer, Refusal};

/// The most commands that wait for a turn, and the most in one turn.
pub(super) const MAILBOX_COMMANDS: usize = 16_384;

/// An ack never waits if its lease ends sooner than this.
const SPARE_LEASE: Duration = Duration::from_secs(1);

pub(super) struct Command {
    pub run: Box<dyn FnOnce(&mut Core) + Send>,
    pub errand: Option<Errand>,
}

/// All that a call does which only acks, or asks for messages.
pub(crate) struct Errand {
    pub subscription: SubscriptionId,
    pub acks: Vec<Option<Receipt>>,
    /// It would go on to wait for a message.
    pub waits: bool,
}

impl Command {
    /// Whether running it a moment later delays no delivery.
    pub fn can_wait(&self, core: &Core, now: Time) -> bool {
        self.errand.as_ref().is_some_and(|Errand { subscription: id, acks, waits }| {
            core.stream.subscription(*id).is_ok_and(|found| found.is_drained_by(acks, now + SPARE_LEASE))
                && (*waits || (!acks.is_empty() && core.waiters.has_any(*id)))
        })
    }
}

pub(super) struct Mailbox(mpsc::Sender<Command>);

impl Mailbox {
    pub fn new() -> (Self, mpsc::Receiver<Command>) {
        let (sender, receiver) = mpsc::channel(MAILBOX_COMMANDS);
        (Self(sender), receiver)
    }

    /// Runs `decide` in a turn, and `afterwards` once that turn is durable.
    pub async fn in_turn<D: Send + 'static, T: Send + 'static>(
        &self,
        errand: Option<Errand>,
        decide: impl FnOnce(&mut Core) -> D + Send + 'static,
        afterwards: impl FnOnce(D, &Stream) -> Answer<T> + Send + 'static,
    ) -> Answer<T> {
        let (sender, receiver) = oneshot::channel();
        let run = Box::new(move |core: &mut Core| {
            if !sender.is_closed() {
                let decided = decide(core);
                core.after_turn(Box::new(|turn| {
                    drop(sender.send(turn.map_err(Refusal::clone).and_then(|stream| afterwards(decided, stream))));
                }));
            }
        });
        if let Err(mpsc::error::TrySendError::Full(_)) = self.0.try_send(Command { run, errand }) {
            return Err(Code::Overloaded
                .because("Too many calls wait for this stream. Slow down and try again.")
                .into());
        }
        // A command is dropped only if nothing of it was written.
        receiver.await.unwrap_or_else(|_| Err(Refusal::moving()))
    }

    /// Releases leases that never reached their consumer. If that is lost too, they run out.
    pub fn way_back(&self) -> WayBack {
        let sender = self.0.downgrade();
        Arc::new(move |id, grants| {
            let run = Box::new(move |core: &mut Core| release(&mut core.stream, id, &grants));
            drop(sender.upgrade().map(|sender| sender.try_send(Command { run, errand: None })));
        })
    }
}
