//! What travels on a link, in either direction. Brokers of different releases must agree on it.

use std::{io, time::Duration};

use bytes::Bytes;
use keylane_model::limits;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter},
    sync::mpsc::UnboundedReceiver,
    time::timeout,
};

/// The most that is sent before its receiver has made room for it.
pub(super) const INLINE_BYTES: usize = 64 * limits::KIB;
/// Far more than any reply.
const FRAME_BYTES: usize = 256 * limits::MIB;
/// Each end writes at least this often, and gives up on one that is silent for too long.
const PULSE_EVERY: Duration = Duration::from_secs(1);
const LONGEST_SILENCE: Duration = Duration::from_secs(6);

// The kinds of frame. From 200 on, a kind is the HTTP status of a reply.
const PULSE: u16 = 0;
pub(super) const CALL: u16 = 1;
/// Its caller has left.
pub(super) const CANCEL: u16 = 2;
/// The length of a large reply, which stays with the owner until it is fetched.
pub(super) const OFFER: u16 = 3;
pub(super) const FETCH: u16 = 4;
/// The owner is stopping. It has answered all that it took.
pub(super) const GOODBYE: u16 = 5;

pub(super) struct Frame {
    pub kind: u16,
    /// The call that it is about.
    pub id: u64,
    pub body: Bytes,
}

impl Frame {
    pub fn bare(kind: u16, id: u64) -> Self {
        Self { kind, id, body: Bytes::new() }
    }
}

/// A call's name, and the terms on which its owner admits it.
#[derive(Clone, Copy)]
pub(super) struct Forwarded<'a> {
    pub name: &'a str,
    pub project: &'a str,
    pub waits: bool,
}

impl<'a> Forwarded<'a> {
    /// The body of its frame. No name has a space.
    pub fn with(self, json: &[u8]) -> Bytes {
        let Self { name, project, waits } = self;
        [name.as_bytes(), b" ", project.as_bytes(), if waits { b" w " } else { b" - " }, json].concat().into()
    }

    pub fn read(body: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let mut parts = body.splitn(4, |byte| *byte == b' ');
        let mut word = || str::from_utf8(parts.next()?).ok();
        Some((Self { name: word()?, project: word()?, waits: word()? == "w" }, parts.next()?))
    }
}

pub(super) struct Reader<R>(BufReader<R>);

impl<R: AsyncRead + Unpin> Reader<R> {
    pub fn new(from: R) -> Self {
        Self(BufReader::with_capacity(INLINE_BYTES, from))
    }

    /// After a call that is dropped, the link is only good for [`Self::drain`].
    pub async fn next(&mut self) -> io::Result<Frame> {
        loop {
            let head = async {
                io::Result::Ok((self.0.read_u16().await?, self.0.read_u64().await?, self.0.read_u32().await?))
            };
            let (kind, id, length) = timeout(LONGEST_SILENCE, head).await??;
            if length as usize > FRAME_BYTES {
                return Err(io::ErrorKind::InvalidData.into());
            }
            let mut body = vec![0; length as usize];
            for part in body.chunks_mut(INLINE_BYTES) {
                timeout(LONGEST_SILENCE, self.0.read_exact(part)).await??;
            }
            if kind != PULSE {
                return Ok(Frame { kind, id, body: body.into() });
            }
        }
    }

    /// Waits for the other end to close. Closing with unread bytes could take the last replies with it.
    pub async fn drain(mut self) {
        let _ = timeout(PULSE_EVERY, tokio::io::copy(&mut self.0, &mut tokio::io::sink())).await;
    }
}

/// Ends once no more frames can come.
pub(super) async fn write(to: impl AsyncWrite + Unpin, frames: &mut UnboundedReceiver<Frame>) -> io::Result<()> {
    let mut to = BufWriter::with_capacity(INLINE_BYTES, to);
    while let Some(first) = timeout(PULSE_EVERY, frames.recv()).await.unwrap_or(Some(Frame::bare(PULSE, 0))) {
        // Tasks that are ready add their frames meanwhile, so that one write takes them all.
        tokio::task::yield_now().await;
        // Only those that wait now, since it is a flush that shows the connection to be moving.
        let more = (0..frames.len()).map_while(|_| frames.try_recv().ok());
        for Frame { kind, id, body } in [first].into_iter().chain(more) {
            to.write_u16(kind).await?;
            to.write_u64(id).await?;
            to.write_u32(body.len() as u32).await?;
            to.write_all(&body).await?;
        }
        to.flush().await?;
    }
    Ok(())
}
