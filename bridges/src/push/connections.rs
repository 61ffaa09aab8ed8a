//! The connections to the endpoint. They are hyper's own, since reqwest copies each call's headers three times.

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::FutureExt;
use http::{Uri, uri::Scheme};
use http_body_util::Full;
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::{
    client::{
        legacy::{
            Client,
            connect::{HttpConnector, proxy::Tunnel},
        },
        proxy::matcher::Matcher,
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::{net::TcpStream, time::timeout};
use tower::{BoxError, ServiceExt, service_fn, util::BoxCloneSyncService};

use crate::Stopped;

/// Under the 5 s after which common servers close an idle connection.
const IDLE: Duration = Duration::from_secs(4);
const KEEPALIVE: Duration = Duration::from_secs(15);

type Connector<Stream> = BoxCloneSyncService<Uri, Stream, BoxError>;
pub(super) type Connections = Client<Connector<MaybeHttpsStream<TokioIo<TcpStream>>>, Full<Bytes>>;

/// `patience` is for a new connection, its tunnel and its handshake together.
pub(super) fn to(endpoint: &Uri, ca: Option<&str>, patience: Duration) -> Result<Connections, Stopped> {
    let is_tls = endpoint.scheme() == Some(&Scheme::HTTPS);
    let secured = Arc::new(HttpsConnector::from((route(endpoint, is_tls, patience)?, trust(ca, is_tls)?)));
    let connect = service_fn(move |endpoint| {
        timeout(patience, HttpsConnector::clone(&secured).oneshot(endpoint))
            .map(|connected| connected.unwrap_or_else(|_| Err(io::Error::from(io::ErrorKind::TimedOut).into())))
    });
    let mut pool = Client::builder(TokioExecutor::new());
    Ok(pool.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE).build(Connector::new(connect)))
}

/// A plain endpoint is inside the network, and is called directly.
fn route(endpoint: &Uri, is_tls: bool, patience: Duration) -> Result<Connector<TokioIo<TcpStream>>, Stopped> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    // A host's addresses share this time, so one that is silent leaves some for the next.
    tcp.set_connect_timeout(Some(patience));
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(KEEPALIVE));
    let Some(proxy) = Matcher::from_env().intercept(endpoint).filter(|_| is_tls) else {
        return Ok(Connector::new(tcp.map_err(BoxError::from)));
    };
    if proxy.uri().scheme() != Some(&Scheme::HTTP) {
        let advice = "or list the endpoint's host in NO_PROXY";
        return Err(Stopped(format!(
            "HTTPS_PROXY, or else ALL_PROXY, must look like http://proxy:3128; change it, {advice}"
        )));
    }
    let tunnel = proxy.basic_auth().cloned().into_iter().fold(Tunnel::new(proxy.uri().clone(), tcp), Tunnel::with_auth);
    Ok(Connector::new(tunnel.map_err(BoxError::from)))
}

fn trust(ca: Option<&str>, is_tls: bool) -> Result<ClientConfig, Stopped> {
    let builder = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().expect("the provider has them");
    let builder = match ca {
        Some(pem) => builder.with_root_certificates(
            authorities(pem).ok_or_else(|| Stopped("the endpoint's CA must be certificates in PEM form".into()))?,
        ),
        None if is_tls => builder.with_platform_verifier().map_err(|error| {
            Stopped(format!("cannot read the system's authorities ({error}); give the endpoint's in KEYLANE_PUSH_CA"))
        })?,
        // An image may have no authorities at all.
        None => builder.with_root_certificates(RootCertStore::empty()),
    };
    let mut config = builder.with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".into()];
    Ok(config)
}

fn authorities(pem: &str) -> Option<RootCertStore> {
    let mut roots = RootCertStore::empty();
    CertificateDer::pem_slice_iter(pem.trim_start_matches('\u{feff}').as_bytes())
        .try_for_each(|found| roots.add(found.ok()?).ok())?;
    Some(roots).filter(|roots| !roots.is_empty())
}
