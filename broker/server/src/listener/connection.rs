//! One connection, from its first byte to its last reply.

use std::{
    future::ready,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use axum::{
    body::Body,
    extract::Request,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use futures::{TryFutureExt, future::Either};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use keylane_model::{Code, Problem, limits};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::{Instant, sleep_until, timeout_at},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower_service::Service;

use super::{Server, write_deadline::WriteDeadline};
use crate::{linger, metrics, probes, reply::Failure};

/// It also bounds a request's line and headers.
const BUFFER_BYTES: usize = 64 * limits::KIB;
/// The first byte that a TLS client sends, and with which no HTTP request starts.
const TLS_HANDSHAKE: u8 = 22;

/// What a connection is served. Probes are answered on any.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Welcome {
    Full,
    NoRoom,
    NeedsTls,
}

impl Welcome {
    fn refusal(self, path: &str) -> Option<Problem> {
        match self {
            Self::Full => None,
            _ if probes::PATHS.contains(&path) => None,
            Self::NoRoom => {
                metrics::shed("connections");
                Some(Code::Overloaded.because("The broker has no room for more connections. Reuse the open ones."))
            }
            Self::NeedsTls => Some(Code::InvalidRequest.because("This broker requires TLS. Use an https:// URL.")),
        }
    }
}

/// What a request that asks for an upgrade carries. Its connection counts, and is waited for, until these tasks end.
#[derive(Clone)]
pub(crate) struct Upgrades {
    pub tasks: TaskTracker,
    pub stop: CancellationToken,
}

trait Transport: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Transport for T {}

pub(super) struct Connection {
    pub server: Arc<Server>,
    pub welcome: Welcome,
    pub leaving: CancellationToken,
    pub stop: CancellationToken,
}

impl Connection {
    pub async fn run(self, socket: TcpStream) {
        let first_request_by = Instant::now() + self.server.bounds.client_timeout;
        let Some(tls) = &self.server.tls else { return self.speak(socket, first_request_by).await };
        let mut first = [0];
        let peek = self.stop.run_until_cancelled(timeout_at(first_request_by, socket.peek(&mut first)));
        let Some(Ok(Ok(1))) = peek.await else { return };
        if first != [TLS_HANDSHAKE] {
            return Self { welcome: Welcome::NeedsTls, ..self }.speak(socket, first_request_by).await;
        }
        match timeout_at(first_request_by, Box::pin(tls.acceptor().accept(socket))).await {
            Ok(Ok(stream)) => self.speak(Box::new(stream), first_request_by).await,
            Ok(Err(error)) => tracing::debug!(%error, "a TLS handshake failed"),
            Err(_) => {}
        }
    }

    /// A caller cannot tell what became of a request that it sent just as its connection closed. So those who keep
    /// one busy are sent away beforehand, with a reply.
    fn last_if_leaving(&self, mut reply: Response) -> Response {
        if self.leaving.is_cancelled() && reply.status() != StatusCode::SWITCHING_PROTOCOLS {
            reply.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        reply
    }

    async fn speak(self, stream: impl Transport, first_request_by: Instant) {
        let upgrades = TaskTracker::new();
        // An upgrade that has failed learns of that only when its HTTP connection is dropped.
        self.speak_http(stream, first_request_by, &upgrades).await;
        upgrades.close();
        upgrades.wait().await;
    }

    async fn speak_http(self, stream: impl Transport, first_request_by: Instant, upgrades: &TaskTracker) {
        let (Server { routes, bounds, .. }, has_asked) = (&*self.server, AtomicBool::new(false));
        let service = service_fn(|request: Request<Incoming>| {
            has_asked.store(true, Relaxed);
            let mut request = request.map(|body| linger::wrap(Body::new(body)));
            if request.headers().contains_key(header::UPGRADE) {
                request.extensions_mut().insert(Upgrades { tasks: upgrades.clone(), stop: self.stop.clone() });
            }
            match self.welcome.refusal(request.uri().path()) {
                None => Either::Left(routes.clone().call(request).map_ok(|reply| self.last_if_leaving(reply))),
                Some(problem) => Either::Right(ready(Ok(Failure(problem).into_response()))),
            }
        });
        let mut connection = pin!(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(bounds.idle_timeout)
                .max_buf_size(BUFFER_BYTES)
                // Replies are queued and not copied, so each is dropped, and no longer counted, once it is written.
                .writev(true)
                .keep_alive(self.welcome == Welcome::Full)
                .serve_connection(TokioIo::new(WriteDeadline::new(stream, bounds.client_timeout)), service)
                .with_upgrades()
        );
        let stays_silent = async {
            sleep_until(first_request_by).await;
            if has_asked.load(Relaxed) {
                std::future::pending().await
            }
        };
        tokio::select! {
            biased;
            _ = connection.as_mut() => {}
            () = stays_silent => {}
            () = self.stop.cancelled() => {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        }
    }
}
