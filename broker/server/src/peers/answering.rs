//! The owner's end: running the calls that peers forward, on the terms of any other request.

use std::{collections::HashMap, io, sync::Arc, time::Instant};

use axum::{
    Extension, Router,
    extract::{Path, Request, State},
    http::{StatusCode, header},
    response::IntoResponse,
    routing::{get, post},
};
use bytes::Bytes;
use hyper_util::rt::TokioIo;
use keylane_api::Broker;
use keylane_model::{Code, Problem, limits};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::{mpsc, oneshot},
    task::{AbortHandle, JoinSet},
};
use tokio_util::sync::CancellationToken;

use super::{
    CALL_ROUTE, LINK_PATH, LINK_PROTOCOL, WAITS_HEADER,
    frames::{self, CALL, CANCEL, FETCH, Forwarded, Frame, GOODBYE, INLINE_BYTES, OFFER, Reader},
};
use crate::{
    admission::{self, Gate},
    extract::{PROJECT_HEADER, bearer, read},
    listener::Upgrades,
    metrics,
    reply::{Reply, json_bytes, json_response, status_of},
};

/// A request that was within the limit, with room for how it is spelled again and for the settings beside it.
const CALL_BYTES: usize = 2 * limits::REQUEST_BYTES;

pub(crate) fn routes(gate: Arc<Gate>) -> Router<Arc<Broker>> {
    Router::new().route(CALL_ROUTE, post(serve_request)).route(LINK_PATH, get(open_link).layer(Extension(gate)))
}

async fn serve_request(State(broker): State<Arc<Broker>>, Path(call): Path<String>, request: Request) -> Reply {
    let (head, body) = request.into_parts();
    broker.node().admit_peer(bearer(&head.headers).unwrap_or_default())?;
    let project = head.headers.get(PROJECT_HEADER).and_then(|name| name.to_str().ok());
    admission::enter(project.unwrap_or(admission::NO_PROJECT))?;
    let body = read(body, CALL_BYTES).await?;
    if head.headers.contains_key(WAITS_HEADER) {
        admission::wait()?;
    }
    Ok(json_response(broker.node().serve_peer(&call, &body).await?))
}

async fn open_link(
    State(broker): State<Arc<Broker>>,
    Extension(gate): Extension<Arc<Gate>>,
    mut request: Request,
) -> Reply {
    broker.node().admit_peer(bearer(request.headers()).unwrap_or_default())?;
    let is_asked_for = request.headers().get(header::UPGRADE).is_some_and(|it| it == LINK_PROTOCOL);
    let Some(Upgrades { tasks, stop }) = request.extensions_mut().remove().filter(|_| is_asked_for) else {
        return Err(Code::InvalidRequest.because(format!("Ask for an upgrade to {LINK_PROTOCOL}.")).into());
    };
    tasks.spawn(async move {
        if let Ok(connection) = hyper::upgrade::on(request).await {
            serve_link(TokioIo::new(connection), Answerer { broker, gate }, stop).await;
        }
    });
    let headers = [(header::CONNECTION, "upgrade"), (header::UPGRADE, LINK_PROTOCOL)];
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response())
}

/// After `stop` it takes no more calls, answers those that it has, and says goodbye. If the link breaks, they are dropped.
async fn serve_link(connection: impl AsyncRead + AsyncWrite, answerer: Answerer, stop: CancellationToken) {
    let ((from, to), (outgoing, mut frames)) = (tokio::io::split(connection), mpsc::unbounded_channel());
    let mut from = Reader::new(from);
    let calls = Calls { answerer: Arc::new(answerer), outgoing, tasks: JoinSet::new(), running: HashMap::new() };
    if tokio::try_join!(calls.serve(&mut from, stop), frames::write(to, &mut frames)).is_ok() {
        from.drain().await;
    }
}

/// Those of one link that are under way.
struct Calls {
    answerer: Arc<Answerer>,
    outgoing: mpsc::UnboundedSender<Frame>,
    tasks: JoinSet<u64>,
    /// With the way to tell each that its reply is fetched.
    running: HashMap<u64, (AbortHandle, Option<oneshot::Sender<()>>)>,
}

impl Calls {
    async fn serve(mut self, from: &mut Reader<impl AsyncRead + Unpin>, stop: CancellationToken) -> io::Result<()> {
        loop {
            // Reading a frame cannot be resumed, so calls that end are collected beside it.
            let mut next = std::pin::pin!(from.next());
            let frame = loop {
                tokio::select! {
                    biased;
                    Some(ended) = self.tasks.join_next() => match ended {
                        Ok(id) => _ = self.running.remove(&id),
                        Err(error) if error.is_panic() => return Err(io::Error::other(error)),
                        Err(_) => {}
                    },
                    frame = &mut next, if !stop.is_cancelled() || !self.tasks.is_empty() => break frame?,
                    () = stop.cancelled(), if self.tasks.is_empty() => {
                        let _ = self.outgoing.send(Frame::bare(GOODBYE, 0));
                        return Ok(());
                    }
                }
            };
            match frame.kind {
                CALL if !stop.is_cancelled() => self.start(frame),
                CANCEL => self.running.remove(&frame.id).into_iter().for_each(|(task, _)| task.abort()),
                FETCH => _ = self.running.get_mut(&frame.id).and_then(|(_, fetch)| fetch.take()?.send(()).ok()),
                _ => {}
            }
        }
    }

    fn start(&mut self, Frame { id, body, .. }: Frame) {
        let (answerer, outgoing, (fetch, fetched)) = (self.answerer.clone(), self.outgoing.clone(), oneshot::channel());
        let task = self.tasks.spawn(async move {
            let (status, body) = answerer.gate.with_pass(answerer.answer(body)).await;
            if body.len() > INLINE_BYTES {
                let length = Bytes::copy_from_slice(&(body.len() as u32).to_be_bytes());
                let _ = outgoing.send(Frame { kind: OFFER, id, body: length });
                let _ = fetched.await;
            }
            let _ = outgoing.send(Frame { kind: status.as_u16(), id, body });
            id
        });
        self.running.insert(id, (task, Some(fetch)));
    }
}

struct Answerer {
    broker: Arc<Broker>,
    gate: Arc<Gate>,
}

impl Answerer {
    async fn answer(&self, frame: Bytes) -> (StatusCode, Bytes) {
        let started = Instant::now();
        let (status, reply) = match self.run(&frame).await {
            Ok(reply) => (StatusCode::OK, reply),
            Err(problem) => (status_of(&problem), json_bytes(&problem)),
        };
        metrics::record("POST", CALL_ROUTE, status, started);
        (status, admission::counted(reply))
    }

    async fn run(&self, frame: &[u8]) -> Result<Bytes, Problem> {
        let (call, body) = Forwarded::read(frame).ok_or_else(|| Code::InvalidRequest.because("It names no call."))?;
        admission::enter(call.project)?;
        admission::count_body(body.len())?;
        if call.waits {
            admission::wait()?;
        }
        self.broker.node().serve_peer(call.name, body).await
    }
}
