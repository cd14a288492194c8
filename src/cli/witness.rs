//! `witness`.

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use anyhow::{Context as _, bail};
use axum::middleware;
use clap::Subcommand;
use sshledger_admin::{
    operator::{FORK_ADVICE, WitnessView},
    requests,
};
use sshledger_events::VerifierKey;
use sshledger_witness::Store;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

use super::{
    Context, Reported, Usage,
    examining::keys_in,
    listener, output,
    output::{note, or_blank, visible},
    peers, serve,
    witnessed::witness_key,
};

const BLOCKING_THREADS: usize = 4;

#[derive(Subcommand)]
pub enum Command {
    /// Have a witness cosign every new checkpoint
    Add {
        /// What to call it here
        name: String,
        /// Where it takes checkpoints, without /add-checkpoint
        url: String,
        /// The witness's key, or a file with it
        #[arg(long, value_name = "VKEY")]
        key: String,
    },
    /// List the witnesses, and how far each has cosigned
    List,
    /// Stop sending to a witness
    Remove {
        /// Its name here
        name: String,
    },
    /// Be a witness for gateways on other machines
    ///
    /// It prints its key, and keeps its state in `witness` under --home.
    Serve(Serve),
}

#[derive(clap::Args)]
pub struct Serve {
    /// Follow the log with this key, as `sshledger key` prints it, or a file of them; it is remembered
    #[arg(long, value_name = "VKEY")]
    log: Vec<String>,
    /// The address to listen on; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3718", value_parser = serve::address)]
    listen: SocketAddr,
    /// The name in its key, for a new witness [default: a random one]
    #[arg(long)]
    name: Option<String>,
    /// Serve TLS with this certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl Command {
    pub(super) fn run(self, context @ Context { door, out }: &Context) -> anyhow::Result<()> {
        let views: Vec<WitnessView> = match self {
            Self::Serve(serve) => return serve.run(context),
            Self::Remove { name } => {
                let view: WitnessView = door.ask(requests::RemoveWitness(name))?;
                return Ok(out.done(
                    &view,
                    &format!("Removed the witness {}. Its last cosignature is kept.", view.status.name),
                )?);
            }
            Self::Add { name, url, key } => {
                let view: WitnessView = door.ask(requests::AddWitness { name, url, key: witness_key(&key)? })?;
                let how = match view.status.anchor.as_ref().filter(|_| view.status.trouble.is_none()) {
                    Some(_) => format!("has cosigned {} events", view.status.next),
                    None => "has not cosigned yet. A running gateway keeps trying".into(),
                };
                out.done(&view, &format!("Added the witness {}, which {how}.", view.status.name))?;
                vec![view]
            }
            Self::List => {
                let (views, titles) =
                    (door.list(requests::ListWitnesses)?, ["NAME", "URL", "STATE", "COSIGNED", "BEHIND BY"]);
                out.table(
                    &views,
                    "No witnesses. Add one with `sshledger witness add`.",
                    titles,
                    |view: &WitnessView| {
                        let cosigned = or_blank(view.status.anchor.as_ref().map(|anchor| output::time(anchor.at)));
                        let lag = format!("{} events", view.status.lag_events);
                        [view.status.name.clone(), view.url.clone(), view.state.clone(), cosigned, lag]
                    },
                )?;
                views
            }
        };
        for WitnessView { status, .. } in &views {
            match &status.trouble {
                Some(trouble) if status.fork => note(&format!("ALARM: {}. {FORK_ADVICE}.", visible(&trouble.error))),
                Some(trouble) => note(&format!("{}: {}", status.name, visible(&trouble.error))),
                None => {}
            }
        }
        if views.iter().any(|view| view.status.fork) { bail!(Reported) } else { Ok(()) }
    }
}

impl Serve {
    fn run(self, Context { door, out }: &Context) -> anyhow::Result<()> {
        let keys = keys_in(&self.log)?;
        let keys: Vec<VerifierKey> =
            keys.split_whitespace().map(str::parse).collect::<Result<_, _>>().context("--log")?;
        let tls =
            self.tls_cert.zip(self.tls_key).map(|(certificate, key)| listener::tls(&certificate, &key)).transpose()?;
        let directory = door.home.join("witness");
        let mut store = Store::open(&directory, self.name.as_deref())?;
        keys.iter().try_for_each(|key| store.follow(key))?;
        if store.is_idle() {
            bail!(Usage(
                "this witness follows no log yet. Give --log with what `sshledger key` prints at the gateway".into()
            ));
        }
        serve::start_tracing(tracing::Level::INFO);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .max_blocking_threads(BLOCKING_THREADS)
            .enable_all()
            .build()?;
        runtime.block_on(async {
            let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
            let socket = TcpListener::bind(self.listen).await;
            let socket = socket
                .with_context(|| format!("cannot listen on {}. Choose another address with --listen", self.listen))?;
            let (url, key) = (
                format!("http{}://{}", or_blank(tls.as_ref().map(|_| 's')), socket.local_addr()?),
                store.key().to_string(),
            );
            note(&format!("The witness is listening on {url}, with its state in {}. Its key:", directory.display()));
            out.show(&serde_json::json!({"url": url, "key": key}), |_| key.clone())?;

            let peers = peers::Peers::new(rustix::process::getrlimit(rustix::process::Resource::Nofile).current);
            tokio::spawn(Arc::clone(&peers).close_overdue());
            let app = sshledger_witness::router(store).layer(middleware::from_fn(peers::follow));
            let http = axum::serve(
                listener::Entrance::new(socket, tls, peers),
                app.into_make_service_with_connect_info::<peers::Origin>(),
            );
            tokio::select! {
                served = http.into_future() => Ok(served?),
                _ = terminate.recv() => Ok(()),
                _ = interrupt.recv() => Ok(()),
            }
        })
    }
}
