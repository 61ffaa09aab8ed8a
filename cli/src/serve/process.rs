//! What every server has: logs, a listener, metrics, and a signal to stop.

use std::{
    io::{self, IsTerminal},
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use anyhow::{Context, Result};
use keylane_model::Code;
use keylane_server::{Readiness, Server};
use tokio::{net::TcpListener, sync::watch};
use tokio_util::sync::CancellationToken;
use tracing::{Level, Metadata};
use tracing_subscriber::{EnvFilter, filter::filter_fn, layer::SubscriberExt, util::SubscriberInitExt};

use super::address;

#[derive(clap::Args)]
pub struct ProcessArgs {
    /// Where to serve Prometheus `/metrics`. Off unless set
    #[arg(long, env = "KEYLANE_METRICS_LISTEN", value_name = "ADDR")]
    metrics_listen: Option<String>,
    /// Have an unspecified address, such as 0.0.0.0:7700, take IPv6 as well as IPv4 where the host has it
    #[arg(long, env = "KEYLANE_DUAL_STACK")]
    dual_stack: bool,
    /// How log lines are written to standard error
    #[arg(long, env = "KEYLANE_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// What to log: a level, or a list such as `warn,keylane_engine=debug`
    #[arg(long, env = "KEYLANE_LOG", value_name = "FILTER", default_value = "info")]
    log: String,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

pub struct Process {
    pub listener: TcpListener,
    /// Where it listens. One that takes both families is given as IPv4, which works on every host.
    pub address: SocketAddr,
    /// Cancelled by SIGTERM or Ctrl-C.
    pub stop: CancellationToken,
}

impl Process {
    pub async fn start(listen: &str, args: ProcessArgs) -> Result<Self> {
        let stop = begin(&args).await?;
        let listener = bind(listen, args.dual_stack, "api", "--listen").await?;
        let mut address = listener.local_addr()?;
        if args.dual_stack && address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::UNSPECIFIED.into());
        }
        Ok(Self { listener, address, stop })
    }

    /// Serves only the probes from now on, and answers with the signal to stop.
    pub fn serve_probes(self, readiness: Readiness) -> CancellationToken {
        tokio::spawn(Server::small(keylane_server::probes(readiness)).serve(self.listener));
        self.stop
    }

    /// Runs work that says when it is ready and ends when told to, and serves only the probes meanwhile.
    pub async fn run_with_probes<E, F>(
        self,
        work: impl FnOnce(watch::Sender<bool>, CancellationToken) -> F,
    ) -> Result<()>
    where
        E: Into<anyhow::Error>,
        F: Future<Output = Result<(), E>>,
    {
        let (sender, ready) = watch::channel(false);
        let readiness = move || {
            ready.borrow().then_some(()).ok_or_else(|| Code::Unavailable.because("Not ready. The log says why."))
        };
        work(sender, self.serve_probes(Arc::new(readiness))).await.map_err(Into::into)
    }
}

/// Starts the logs and the metrics, and answers with the signal to stop.
pub async fn begin(args: &ProcessArgs) -> Result<CancellationToken> {
    let filter = EnvFilter::try_new(&args.log).context("--log is not a filter such as `info`")?;
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr).log_internal_errors(false);
    match args.log_format {
        LogFormat::Text => {
            logs.with_ansi(io::stderr().is_terminal()).with_target(false).finish().with(filter_fn(is_discreet)).init()
        }
        LogFormat::Json => logs.json().flatten_event(true).finish().with(filter_fn(is_discreet)).init(),
    }
    let stop = on_signal()?;
    if let Some(address) = &args.metrics_listen {
        let listener = bind(address, args.dual_stack, "metrics", "--metrics-listen").await?;
        tokio::spawn(Server::small(keylane_server::metrics()).serve(listener));
    }
    Ok(stop)
}

/// For a process whose work is not to serve.
pub async fn serve_beside(listen: &str, args: &ProcessArgs, server: Server) -> Result<()> {
    tokio::spawn(server.serve(bind(listen, args.dual_stack, "api", "--listen").await?));
    Ok(())
}

/// Below warnings, the AWS SDK and its HTTP/2 client log whole requests, with the tokens of IAM sign-in in them.
fn is_discreet(line: &Metadata) -> bool {
    *line.level() <= Level::WARN || !["aws_", "h2"].iter().any(|library| line.target().starts_with(library))
}

async fn bind(address: &str, dual_stack: bool, purpose: &str, flag: &str) -> Result<TcpListener> {
    let advice = || format!("cannot listen on {address:?}; give {flag} a free address such as 127.0.0.1:7701");
    let listener = address::listen(address, dual_stack).await.with_context(advice)?;
    tracing::info!(address = %listener.local_addr()?, purpose, "listening");
    Ok(listener)
}

fn on_signal() -> io::Result<CancellationToken> {
    let stop = CancellationToken::new();
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};

        for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
            let (mut signals, stop) = (signal(kind)?, stop.clone());
            tokio::spawn(async move { signals.recv().await.inspect(|()| stop.cancel()) });
        }
    }
    #[cfg(not(unix))]
    {
        let stop = stop.clone();
        tokio::spawn(async move { tokio::signal::ctrl_c().await.inspect(|()| stop.cancel()) });
    }
    Ok(stop)
}
