//! Accepting connections, as many as the bound allows, and speaking HTTP on them.

mod connection;
mod write_deadline;

use std::{io::ErrorKind, sync::Arc, time::Duration};

use axum::Router;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub(crate) use self::connection::Upgrades;
use self::connection::{Connection, Welcome};
use crate::{Bounds, Tls};

/// Connections past the bound, each kept just long enough to answer a probe or to say that there is no room.
const SPARE_CONNECTIONS: usize = 128;
const SPARE_TIME: Duration = Duration::from_secs(2);
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

pub struct Server {
    pub routes: Router,
    pub bounds: Bounds,
    pub tls: Option<Arc<Tls>>,
}

impl Server {
    /// For probes or metrics.
    pub fn small(routes: Router) -> Self {
        Self { routes, bounds: Bounds { connections: 128, ..Bounds::default() }, tls: None }
    }

    /// Serves for as long as the process lasts.
    pub async fn serve(self, listener: TcpListener) {
        self.serve_until(listener, CancellationToken::new(), CancellationToken::new()).await;
    }

    /// From `leaving` on, each reply ends its connection. After `stop`, only the requests under way are answered.
    pub async fn serve_until(self, listener: TcpListener, leaving: CancellationToken, stop: CancellationToken) {
        let (server, tasks) = (Arc::new(self), TaskTracker::new());
        let sockets = Arc::new(Semaphore::new(server.bounds.connections + SPARE_CONNECTIONS));
        let places = Arc::new(Semaphore::new(server.bounds.connections));
        let next = async || (sockets.clone().acquire_owned().await, accept(&listener).await);
        while let Some((counted, socket)) = stop.run_until_cancelled(next()).await {
            let place = places.clone().try_acquire_owned();
            let welcome = if place.is_ok() { Welcome::Full } else { Welcome::NoRoom };
            // Tokens of its own, so that connections do not contend for one lock whenever they are polled.
            let (leaving, stop) = (leaving.child_token(), stop.child_token());
            let connection = Connection { server: server.clone(), welcome, leaving, stop };
            tasks.spawn(async move {
                match place {
                    Ok(_place) => connection.run(socket).await,
                    Err(_) => _ = timeout(SPARE_TIME, Box::pin(connection.run(socket))).await,
                }
                drop(counted);
            });
        }
        drop(listener);
        tasks.close();
        tasks.wait().await;
    }
}

async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => {
                // Replies are small and awaited, so they must not sit out a delayed ACK.
                let _ = socket.set_nodelay(true);
                return socket;
            }
            Err(error) if matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset) => {}
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection; raise the limit on open files if they ran out");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}
