//! `serve`.

use std::{
    io::{self, IsTerminal},
    net::{SocketAddr, ToSocketAddrs},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context as _, bail};
use axum::{Json, Router, extract::State, http::StatusCode, middleware, routing::get};
use serde_json::{Value, json};
use sshledger_admin::{Gateway, notices, operator::LinkView};
use sshledger_console as console;
use sshledger_engine::DEFAULT_ADDRESS;
use sshledger_ledger::Home;
use sshledger_mcp as mcp;
use sshledger_outlets::sinks;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use super::{Context, Usage, listener, output::note, peers};
use crate::{control, metrics};

/// Time for the last answers to reach their clients.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);
const BLOCKING_THREADS: usize = 32;

#[derive(clap::Args)]
pub struct Serve {
    /// The address of the console and the MCP endpoint; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS, value_parser = address)]
    listen: SocketAddr,
    /// Serve TLS with this certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// A reverse proxy in front provides TLS, and names each client in X-Forwarded-For
    #[arg(long)]
    behind_proxy: bool,
    /// How much to say on standard error: error, warn, info, debug or trace
    #[arg(long, env = "SSHLEDGER_LOG", value_name = "LEVEL", default_value = "info")]
    log: tracing::Level,
}

pub(super) fn address(text: &str) -> Result<SocketAddr, String> {
    let found = text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    found.ok_or_else(|| format!("expected an address and port, such as {DEFAULT_ADDRESS}"))
}

impl Serve {
    pub(super) fn run(self, context: &Context) -> anyhow::Result<()> {
        if !self.listen.ip().is_loopback() && !self.behind_proxy && self.tls_cert.is_none() {
            let advice = "tokens would cross the network in clear. Give --tls-cert and --tls-key, or put a TLS proxy in front and add --behind-proxy";
            bail!(Usage(format!("{} is not a loopback address, so {advice}", self.listen)));
        }
        start_tracing(self.log);
        raise_file_limit();
        let Some(home) = context.door.take_home()? else {
            bail!(
                "a gateway is already running on {}. Stop it first, or name another home with --home",
                context.door.home.display()
            );
        };
        let runtime =
            tokio::runtime::Builder::new_multi_thread().max_blocking_threads(BLOCKING_THREADS).enable_all().build()?;
        let served = runtime.block_on(self.serve(home, context));
        runtime.shutdown_timeout(SHUTDOWN_TIMEOUT);
        served
    }

    async fn serve(self, home: Home, context: &Context) -> anyhow::Result<()> {
        let tls = self
            .tls_cert
            .as_ref()
            .zip(self.tls_key.as_ref())
            .map(|(cert, key)| listener::tls(cert, key))
            .transpose()?;
        let is_new = !sshledger_events::Log::exists(home.path());
        // A prompt must yield to Ctrl-C. Without one, a signal waits until the gateway can stop cleanly.
        let signals = || io::Result::Ok((signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?));
        let early = (!io::stdin().is_terminal()).then(signals).transpose()?;
        let owner = context.door.open_protected(home).await?;
        context.door.identity.lock().take();
        let (mut terminate, mut interrupt) = early.map_or_else(signals, Ok)?;
        let gateway = Arc::clone(owner.gateway());
        let listener = TcpListener::bind(self.listen).await;
        let listener = listener.map_err(|cause| {
            anyhow::anyhow!("cannot listen on {}: {cause}. Choose another address with --listen", self.listen)
        })?;
        let address = listener.local_addr()?;
        if tls.is_some() {
            gateway.engine.endpoint.serves_tls(address);
        }
        let reserved = listener::reserve_localhost(address);
        reserved.iter().for_each(|_| gateway.engine.endpoint.owns_localhost(address.port()));
        gateway.start(address).await?;
        // Anywhere else it could be kept, as in the journal, where other accounts read it.
        let link = if io::stderr().is_terminal() { owner.first_link().await? } else { None };
        let notices = tokio::spawn(notices::announce(owner));
        let deliveries = sinks::deliver(Arc::clone(&gateway.outlets));
        let commands = tokio::spawn(control::serve(Arc::clone(&gateway)).context("cannot open the control socket")?);

        let app = Router::new()
            .route("/health", get(health))
            .with_state(Arc::clone(&gateway))
            .merge(control::http::router(Arc::clone(&gateway)))
            .merge(metrics::router(Arc::clone(&gateway), address.ip().is_loopback() && !self.behind_proxy))
            .merge(console::router(Arc::clone(&gateway)))
            .merge(sshledger_ssh_door::router(Arc::clone(&gateway.engine), Arc::clone(&gateway.identity)))
            .merge(mcp::router(Arc::clone(&gateway.engine), Arc::clone(&gateway.identity)));
        let app = if self.behind_proxy { app.layer(middleware::map_request(listener::believe_proxy)) } else { app };
        let app = app.layer(middleware::from_fn(peers::follow));
        let peers = peers::Peers::new(rustix::process::getrlimit(rustix::process::Resource::Nofile).current);
        tokio::spawn(Arc::clone(&peers).close_overdue());
        let listener = listener::Entrance::new(listener, tls, peers);
        let stopped = CancellationToken::new();
        let http = axum::serve(listener, app.into_make_service_with_connect_info::<peers::Origin>());
        let http = tokio::spawn(http.with_graceful_shutdown(stopped.clone().cancelled_owned()).into_future());
        self.greet(&gateway, address, is_new, link);

        let signal = tokio::select! {
            _ = terminate.recv() => Ok("SIGTERM"),
            _ = interrupt.recv() => Ok("SIGINT"),
            damage = gateway.ledger.damaged() => Err(damage),
        };
        commands.abort();
        notices.abort();
        let _ = std::fs::remove_file(gateway.ledger.home.socket());
        let closed = gateway.stop(signal.as_ref().unwrap_or(&"damage")).await;
        stopped.cancel();
        let _ = tokio::join!(tokio::time::timeout(SHUTDOWN_TIMEOUT, http), deliveries.finish());
        signal.map_err(sshledger_ledger::OpenError::FoundDamaged)?;
        closed.context("the log had failed")
    }

    fn greet(&self, gateway: &Gateway, address: SocketAddr, is_new: bool, link: Option<LinkView>) {
        note(&format!(
            "sshledger is listening on {}://{address}/mcp, with its home in {}",
            if self.tls_cert.is_some() { "https" } else { "http" },
            gateway.ledger.home.path().display()
        ));
        let is_named = gateway.engine.endpoint.public_url().is_some_and(|url| url != format!("https://{address}"));
        if !is_named && (self.behind_proxy || !address.ip().is_loopback()) {
            note("Requests to a host name are refused until you set it: sshledger settings set publicUrl https://…");
        }
        note(&match link {
            Some(link) => format!("Open the console with this link, which signs in once:\n\n  {}", link.url.expose()),
            None if gateway.ledger.secrets.is_protected() => format!(
                "The console is at {}. Sign in as {}",
                gateway.engine.endpoint.console_url(),
                gateway.ledger.configuration().people.admins().next().map_or("an admin", |admin| &admin.name)
            ),
            None => format!(
                "The console is at {}. `sshledger user link` gives a sign-in link",
                gateway.engine.endpoint.console_url()
            ),
        });
        if is_new {
            note("\nNext, to add hosts and an agent, run this in another terminal: sshledger setup");
        }
    }
}

async fn health(State(gateway): State<Arc<Gateway>>) -> (StatusCode, Json<Value>) {
    match gateway.engine.health() {
        Ok(()) => (StatusCode::OK, Json(json!({"ok": true}))),
        Err(refusal) => (StatusCode::SERVICE_UNAVAILABLE, Json(json!({"ok": false, "error": refusal.to_string()}))),
    }
}

/// Only this program's own traces: those of its libraries would print requests, secrets and all.
pub(super) fn start_tracing(level: tracing::Level) {
    let own = Targets::new().with_target("sshledger", level);
    tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).with_filter(own))
        .init();
}

/// A thousand open calls take a socket each, and the usual soft limit is about that.
fn raise_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::debug!("the limit on open files stays as it is: {error}");
    }
}
