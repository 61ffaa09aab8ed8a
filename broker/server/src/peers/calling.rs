//! Forwarding a call to a peer: over the link to it if there is one, and otherwise as a request of its own.

use std::{
    collections::HashMap,
    error::Error,
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use axum::http::{StatusCode, header};
use bytes::Bytes;
use keylane_api::{Node, PeerError, Peers};
use parking_lot::Mutex;

use super::{
    CALLS_PATH, LINK_PATH, LINK_PROTOCOL, WAITS_HEADER,
    frames::{Forwarded, INLINE_BYTES},
    link::{Link, no_room, unanswered},
};
use crate::{Tls, admission, extract::PROJECT_HEADER};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// Longer than any call waits on its owner.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// Each counts against the peer's bound on connections.
const IDLE_CONNECTIONS: usize = 1024;
/// Between tries to open a link. An older release takes none, and nor does every proxy.
const LINK_PAUSE: Duration = Duration::from_secs(2);

pub struct HttpPeers {
    client: reqwest::Client,
    scheme: &'static str,
    /// By address, with when each was begun.
    links: Mutex<HashMap<String, (Arc<Link>, Instant)>>,
}

impl HttpPeers {
    pub fn new(tls: Option<Arc<Tls>>) -> reqwest::Result<Self> {
        // A proxy would be shown the peer secret, and an image may have no root certificates to load.
        let builder =
            reqwest::Client::builder().no_proxy().tls_certs_only([]).redirect(reqwest::redirect::Policy::none());
        let builder =
            builder.connect_timeout(CONNECT_TIMEOUT).timeout(CALL_TIMEOUT).pool_max_idle_per_host(IDLE_CONNECTIONS);
        let (builder, scheme) = match tls {
            Some(tls) => (builder.tls_backend_preconfigured(tls.for_peers()), "https"),
            None => (builder, "http"),
        };
        Ok(Self { client: builder.build()?, scheme, links: Mutex::default() })
    }

    /// The open link to this peer. No call waits for one to open.
    fn link(&self, address: &str, secret: &str) -> Option<Arc<Link>> {
        let mut links = self.links.lock();
        if let Some((link, _)) = links.get(address).filter(|(link, _)| link.is_open()) {
            return Some(link.clone());
        }
        links.retain(|_, (link, begun)| !link.has_ended() || begun.elapsed() < LINK_PAUSE);
        if !links.contains_key(address) {
            let request = self.client.get(format!("{}://{address}{LINK_PATH}", self.scheme)).bearer_auth(secret);
            let request = request.header(header::CONNECTION, "upgrade").header(header::UPGRADE, LINK_PROTOCOL);
            let link = Link::over(async { request.send().await.ok()?.upgrade().await.ok() });
            links.insert(address.into(), (link, Instant::now()));
        }
        None
    }

    async fn post(&self, address: &str, secret: &str, call: Forwarded<'_>, body: Bytes) -> Result<Bytes, PeerError> {
        let failed = |error: reqwest::Error| match error.is_connect() || error.is_builder() {
            true => PeerError::NotTaken(format!("cannot be reached ({})", root_cause(&error))),
            false => unanswered(),
        };
        let url = format!("{}://{address}{CALLS_PATH}/{}", self.scheme, call.name);
        let mut request = self.client.post(url).bearer_auth(secret).header(PROJECT_HEADER, call.project).body(body);
        if call.waits {
            request = request.header(WAITS_HEADER, "true");
        }
        let response = request.send().await.map_err(failed)?;
        match response.status() {
            status if status.is_success() => {
                admission::reserve_reply(response.content_length().unwrap_or(0) as usize).await.map_err(no_room)?;
                response.bytes().await.map_err(failed)
            }
            status => refused(status, &response.bytes().await.unwrap_or_default()),
        }
    }
}

#[async_trait]
impl Peers for HttpPeers {
    async fn send(&self, address: &str, secret: &str, name: &str, body: Bytes) -> Result<Bytes, PeerError> {
        let (project, waits) = admission::terms().unwrap_or((admission::NO_PROJECT.into(), false));
        let call = Forwarded { name, project: &project, waits };
        let Some(link) = self.link(address, secret).filter(|_| body.len() <= INLINE_BYTES) else {
            return Box::pin(self.post(address, secret, call, body)).await;
        };
        match tokio::time::timeout(CALL_TIMEOUT, link.call(call.with(&body))).await.map_err(|_| unanswered())?? {
            (StatusCode::OK, reply) => Ok(reply),
            (status, problem) => refused(status, &problem),
        }
    }
}

fn refused(status: StatusCode, problem: &[u8]) -> Result<Bytes, PeerError> {
    match status {
        StatusCode::TOO_MANY_REQUESTS => {
            let refusal = serde_json::from_slice(problem).map(Node::refusal_from_peer);
            refusal.map_err(|_| PeerError::NotTaken("is overloaded".into()))
        }
        status if status.is_client_error() => Err(PeerError::NotTaken(format!("answered {status}"))),
        status => Err(PeerError::Unanswered(format!("answered {status}"))),
    }
}

/// The outer errors only say which layer noticed.
fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
