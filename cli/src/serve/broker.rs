//! Running a broker, and stopping it without failing a request.

use std::{
    io::{self, Write},
    net::Ipv4Addr,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use keylane_api::{Broker, BrokerOptions, Bundling, NodeOptions};
use keylane_model::{Code, Size};
use keylane_server::{Bounds, HttpPeers, Server, Tls};
use keylane_store::{Store, System};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{address, door, memory::Memory, process::Process, sign_in, sqs};

pub const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// How long requests under way get to end, and then the streams' last commits.
const DRAIN: Duration = Duration::from_secs(15);
const LAST_COMMITS: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[group(id = "broker")]
pub struct Args {
    /// Where other brokers reach this one. An IPv6 address needs no brackets. The listen address by default
    #[arg(long, env = "KEYLANE_ADVERTISE", value_name = "HOST:PORT")]
    advertise: Option<String>,

    /// Memory for recent messages. By default a 32nd of the container's, up to 64Mi
    #[arg(long, env = "KEYLANE_CACHE_SIZE", value_name = "SIZE")]
    cache_size: Option<Size>,
    /// Memory for lanes. Past it, publishes are refused and consuming goes on. By default a fifth of the container's, up to 1Gi
    #[arg(long, env = "KEYLANE_LANE_MEMORY", value_name = "SIZE")]
    lane_memory: Option<Size>,
    /// How long to go on serving after SIGTERM, while load balancers notice that `/readyz` fails
    #[arg(long, env = "KEYLANE_SHUTDOWN_DELAY", value_name = "DURATION", default_value = "0s")]
    shutdown_delay: keylane_model::Duration,
    /// The path under which a proxy shows the dashboard, such as /keylane
    #[arg(long, env = "KEYLANE_DASHBOARD_PATH_PREFIX", value_name = "PATH")]
    dashboard_path_prefix: Option<keylane_dashboard::PathPrefix>,
    #[command(flatten)]
    door: door::Args,
    #[command(flatten)]
    sign_in: sign_in::Args,
    #[command(flatten)]
    pub sqs: sqs::Args,
}

/// A broker that is about to serve.
pub struct Built {
    pub broker: Arc<Broker>,
    /// Where this machine reaches it.
    pub url: String,
    tls: Option<Arc<Tls>>,
    bounds: Bounds,
    dashboard: keylane_dashboard::Options,
    has_new_admin_token: bool,
}

impl Args {
    /// `alone_as` is the address of a broker whose store no other can open. The second way to the store is for
    /// heartbeats, which must not queue behind bulk reads.
    pub async fn build(
        &self,
        [store, heartbeat_store]: [Arc<dyn Store>; 2],
        process: &Process,
        alone_as: Option<&str>,
    ) -> Result<Built> {
        let address = match (alone_as, &self.advertise) {
            (Some(address), _) => address.to_owned(),
            (None, Some(address)) => address::advertised(address)?,
            (None, None) => process.address.to_string(),
        };
        let (admin_token, has_new_admin_token) = self.sign_in.admin_token()?;
        let memory = Memory::of_container();
        memory.tune_allocator();
        let (bounds, tls) = (self.door.bounds(memory.bounds())?, self.door.tls().await?);
        let options = BrokerOptions {
            admin_token,
            admin_groups: self.sign_in.admin_groups(),
            sqs_keys: self.sqs.keys()?,
            node: NodeOptions {
                address,
                cache_bytes: self.cache_size.map_or(Ok(memory.cache()), |size| size.0.try_into())?,
                lane_bytes: self.lane_memory.map_or(Ok(memory.lanes()), |size| size.0.try_into())?,
                reply_bytes: bounds.reply_bytes,
                index_bytes: memory.index(),
                bundling: Bundling::USUAL,
                heartbeat_store: Some(heartbeat_store),
            },
        };
        let mut local = process.address;
        if local.ip().is_unspecified() {
            local.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        Ok(Built {
            broker: Broker::new(store, Arc::new(System), HttpPeers::new(tls.clone())?, &options),
            url: format!("{}://{local}", if tls.is_some() { "https" } else { "http" }),
            dashboard: keylane_dashboard::Options {
                is_tls: tls.is_some(),
                oidc: self.sign_in.oidc()?,
                path_prefix: self.dashboard_path_prefix.clone().unwrap_or_default(),
            },
            tls,
            bounds,
            has_new_admin_token,
        })
    }
}

/// A link that signs in as the admin, once. It waits for the broker to be ready.
pub async fn sign_in_link(broker: &Broker, url: &str) -> String {
    loop {
        if broker.node().readiness().is_ok()
            && let Ok(code) = broker.sign_ins().sign_in_link().await
        {
            return format!("{url}{}", keylane_dashboard::sign_in_path(&code));
        }
        sleep(RETRY_PAUSE).await;
    }
}

pub async fn serve(
    Built { broker, url, tls, bounds, dashboard, has_new_admin_token }: Built,
    args: &Args,
    Process { listener, stop, .. }: Process,
) -> Result<()> {
    if has_new_admin_token {
        let broker = broker.clone();
        // Standard output, so that it stays out of the log's stream.
        tokio::spawn(async move {
            let link = sign_in_link(&broker, &url).await;
            writeln!(
                io::stdout(),
                "Generated the admin token. This link signs in to the dashboard, once:\n\n  {link}\n"
            )
        });
    }
    let readiness = {
        let (broker, stop) = (broker.clone(), stop.clone());
        move || {
            if stop.is_cancelled() {
                Err(Code::Unavailable.because("The broker is stopping."))
            } else {
                broker.node().readiness()
            }
        }
    };
    let routes =
        keylane_server::api(broker.clone(), Arc::new(readiness), &bounds, dashboard, args.sqs.sqs_account.clone());
    let closed = CancellationToken::new();
    let server = tokio::spawn(Server { routes, bounds, tls }.serve_until(listener, stop.clone(), closed.clone()));
    let shutdown = pin!(async {
        stop.cancelled().await;
        tracing::info!("stopping");
        tokio::join!(broker.node().hand_over(), sleep(args.shutdown_delay.to_std()));
        closed.cancel();
        broker.node().end_waits();
        if timeout(DRAIN, server).await.is_err() {
            tracing::warn!("some requests did not end in time");
        }
        if timeout(LAST_COMMITS, broker.node().stop()).await.is_err() {
            tracing::warn!("some streams did not stop in time");
        }
    });
    tokio::select! {
        error = broker.node().run() => Err(error.into()),
        () = shutdown => Ok(()),
    }
}
