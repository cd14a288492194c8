//! How requests reach `serve`: in clear, over TLS, or through a reverse proxy.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::Context as _;
use axum::{
    extract::{ConnectInfo, Request},
    serve::Listener,
};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use sshledger_admin::text_file;
use sshledger_http::outbound;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::either::Either;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const HANDSHAKES_AT_ONCE: usize = 1024;

pub fn tls(certificate: &Path, key: &Path) -> anyhow::Result<TlsAcceptor> {
    let chain = CertificateDer::pem_slice_iter(text_file(certificate)?.as_bytes()).collect::<Result<Vec<_>, _>>();
    let chain = chain.ok().filter(|chain| !chain.is_empty());
    let chain = chain.with_context(|| format!("{} holds no certificate in PEM form", certificate.display()))?;
    // The parser's own message could quote the key.
    let secret = PrivateKeyDer::from_pem_slice(text_file(key)?.as_bytes()).ok();
    let secret = secret.with_context(|| format!("{} holds no unencrypted private key in PEM form", key.display()))?;
    let config =
        ServerConfig::builder_with_provider(outbound::tls_back_end().into()).with_safe_default_protocol_versions()?;
    let config = config.with_no_client_auth().with_single_cert(chain, secret);
    let config = config.with_context(|| format!("{} does not go with {}", key.display(), certificate.display()))?;
    Ok(Arc::new(config).into())
}

pub struct Entrance {
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
    /// Side by side, so that a client that says nothing holds up no other.
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl Entrance {
    pub fn new(socket: TcpListener, tls: Option<TlsAcceptor>) -> Self {
        Self { socket, tls, handshakes: JoinSet::new() }
    }
}

impl Listener for Entrance {
    type Io = Either<TcpStream, TlsStream<TcpStream>>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, peer) = Listener::accept(&mut self.socket), if self.handshakes.len() < HANDSHAKES_AT_ONCE => {
                    // Without it a small answer can wait 40 ms for an acknowledgement.
                    let _ = stream.set_nodelay(true);
                    let Some(tls) = &self.tls else { return (Either::Left(stream), peer) };
                    let handshake = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(stream));
                    self.handshakes.spawn(async move { Some((handshake.await.ok()?.ok()?, peer)) });
                }
                Some(ended) = self.handshakes.join_next() => {
                    if let Ok(Some((stream, peer))) = ended {
                        return (Either::Right(stream), peer);
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}

/// Takes the client's address from the proxy. Only the last one listed is the proxy's word; the others are the client's.
pub async fn believe_proxy(mut request: Request) -> Request {
    let listed = request.headers().get_all("x-forwarded-for").iter().next_back().and_then(|line| line.to_str().ok());
    if let Some(client) = listed.and_then(|line| line.rsplit(',').next()?.trim().parse::<IpAddr>().ok()) {
        request.extensions_mut().insert(ConnectInfo(SocketAddr::new(client, 0)));
    }
    request
}
