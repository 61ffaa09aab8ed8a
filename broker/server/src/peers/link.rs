//! The calling end of a link.

use std::{collections::HashMap, io, sync::Arc};

use axum::http::StatusCode;
use bytes::{Buf, Bytes};
use keylane_api::PeerError;
use keylane_model::Problem;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::{mpsc, oneshot},
};

use super::frames::{self, CALL, CANCEL, FETCH, Frame, GOODBYE, OFFER, Reader};
use crate::admission;

pub(super) struct Link {
    outgoing: mpsc::UnboundedSender<Frame>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    is_open: bool,
    last_id: u64,
    waiting: HashMap<u64, oneshot::Sender<Frame>>,
}

/// A call that has been sent. If it is dropped unanswered, the owner drops it too.
struct Sent<'a> {
    link: &'a Link,
    id: u64,
    is_answered: bool,
}

pub(super) fn unanswered() -> PeerError {
    PeerError::Unanswered("did not answer".into())
}

/// The reply is left with the owner, where a repeat of the call finds it again.
pub(super) fn no_room(_: Problem) -> PeerError {
    PeerError::Unanswered("sent a reply for which this broker has no room".into())
}

impl Link {
    /// It opens in the background, and lasts as long as its connection.
    pub fn over<C>(connect: impl Future<Output = Option<C>> + Send + 'static) -> Arc<Self>
    where
        C: AsyncRead + AsyncWrite + Send + 'static,
    {
        let (outgoing, mut frames) = mpsc::unbounded_channel();
        let link = Arc::new(Self { outgoing, state: Mutex::default() });
        let own = link.clone();
        tokio::spawn(async move {
            let Some((from, to)) = connect.await.map(tokio::io::split) else { return };
            own.state.lock().is_open = true;
            let is_goodbye = tokio::select! {
                read = own.read(Reader::new(from)) => read.is_ok(),
                _ = frames::write(to, &mut frames) => false,
            };
            let State { waiting, .. } = std::mem::take(&mut *own.state.lock());
            for (id, caller) in waiting.into_iter().filter(|_| is_goodbye) {
                let _ = caller.send(Frame::bare(GOODBYE, id));
            }
        });
        link
    }

    pub fn is_open(&self) -> bool {
        self.state.lock().is_open
    }

    pub fn has_ended(&self) -> bool {
        self.outgoing.is_closed()
    }

    /// Hands each frame to its caller, until the owner says goodbye.
    async fn read(&self, mut from: Reader<impl AsyncRead + Unpin>) -> io::Result<()> {
        loop {
            let frame = from.next().await?;
            if frame.kind == GOODBYE {
                return Ok(());
            }
            let caller = self.state.lock().waiting.remove(&frame.id);
            drop(caller.map(|caller| caller.send(frame)));
        }
    }

    pub async fn call(&self, body: Bytes) -> Result<(StatusCode, Bytes), PeerError> {
        let not_taken = || PeerError::NotTaken("has closed its connection".into());
        let (id, answer) = self.ask(CALL, None, body).ok_or_else(not_taken)?;
        let mut sent = Sent { link: self, id, is_answered: false };
        let mut reply = answer.await.map_err(|_| unanswered())?;
        if reply.kind == GOODBYE {
            return Err(not_taken());
        }
        let length =
            if reply.kind == OFFER { reply.body.try_get_u32().unwrap_or(0) as usize } else { reply.body.len() };
        admission::reserve_reply(length).await.map_err(no_room)?;
        if reply.kind == OFFER {
            let (_, answer) = self.ask(FETCH, Some(id), Bytes::new()).ok_or_else(unanswered)?;
            reply = answer.await.map_err(|_| unanswered())?;
        }
        sent.is_answered = true;
        Ok((StatusCode::from_u16(reply.kind).map_err(|_| unanswered())?, reply.body))
    }

    /// Sends a frame about this call, or a new one, unless the link has closed.
    fn ask(&self, kind: u16, id: Option<u64>, body: Bytes) -> Option<(u64, oneshot::Receiver<Frame>)> {
        let (caller, answer) = oneshot::channel();
        let mut state = Some(self.state.lock()).filter(|state| state.is_open)?;
        state.last_id += 1;
        let id = id.unwrap_or(state.last_id);
        state.waiting.insert(id, caller);
        drop(state);
        self.outgoing.send(Frame { kind, id, body }).ok().map(|()| (id, answer))
    }
}

impl Drop for Sent<'_> {
    fn drop(&mut self) {
        if !self.is_answered {
            self.link.state.lock().waiting.remove(&self.id);
            let _ = self.link.outgoing.send(Frame::bare(CANCEL, self.id));
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::poll;
    use tokio::io::{DuplexStream, ReadHalf};

    use super::*;

    /// An open link, and its other end.
    async fn linked() -> (Arc<Link>, Reader<ReadHalf<DuplexStream>>, mpsc::UnboundedSender<Frame>) {
        let ((near, far), (replies, mut frames)) = (tokio::io::duplex(4096), mpsc::unbounded_channel());
        let (link, (from, to)) = (Link::over(async { Some(near) }), tokio::io::split(far));
        tokio::spawn(async move { frames::write(to, &mut frames).await });
        while !link.is_open() {
            tokio::task::yield_now().await;
        }
        (link, Reader::new(from), replies)
    }

    #[tokio::test]
    async fn a_call_that_is_dropped_is_cancelled() {
        let (link, mut from, _replies) = linked().await;
        assert!(poll!(Box::pin(link.call(Bytes::new()))).is_pending());
        let (call, cancel) = (from.next().await.unwrap(), from.next().await.unwrap());
        assert_eq!((call.kind, cancel.kind, cancel.id), (CALL, CANCEL, call.id));
        assert!(link.state.lock().waiting.is_empty());
    }

    #[tokio::test]
    async fn an_unanswered_call_was_not_taken_only_if_the_owner_said_goodbye() {
        for says_goodbye in [true, false] {
            let (link, mut from, replies) = linked().await;
            let leave = async move {
                from.next().await.unwrap();
                if says_goodbye {
                    assert!(replies.send(Frame::bare(GOODBYE, 0)).is_ok());
                }
            };
            let (outcome, ()) = tokio::join!(link.call(Bytes::new()), leave);
            assert_eq!(matches!(outcome, Err(PeerError::NotTaken(_))), says_goodbye, "{outcome:?}");
            assert!(outcome.is_err() && !link.is_open());
        }
    }
}
