//! How requests reach `serve`: in clear, over TLS, or through a reverse proxy.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::Path,
    sync::Arc,
};

use anyhow::Context as _;
use axum::{
    extract::{ConnectInfo, Request, connect_info::Connected},
    serve::{IncomingStream, Listener},
};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use sshledger_admin::text_file;
use sshledger_http::outbound;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    task::JoinSet,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::either::Either;

use super::peers::{Origin, Peers, Watched};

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

/// `localhost` also stands for `::1`, which a browser may try first. This holds the port there without listening, so that
/// no other program is sent a person's link or password. None if `localhost` may not lead to `address`.
pub fn reserve_localhost(address: SocketAddr) -> Option<Option<TcpSocket>> {
    if address.ip() != Ipv4Addr::LOCALHOST {
        return None;
    }
    let bound = TcpSocket::new_v6()
        .and_then(|socket| socket.bind((Ipv6Addr::LOCALHOST, address.port()).into()).map(|()| socket));
    match bound {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
            tracing::warn!("another program has this port on ::1, so links name 127.0.0.1, where passkeys do not work");
            None
        }
        // Without IPv6 there is nothing to hold.
        bound => Some(bound.ok()),
    }
}

/// Handshakes run beside each other, so that a silent peer holds up no one.
pub struct Entrance {
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
    peers: Arc<Peers>,
    /// At most one connection that waits for a place. Meanwhile those that have one must be handed on, or none ends.
    arriving: JoinSet<(Watched<TcpStream>, SocketAddr)>,
    handshakes: JoinSet<Option<(TlsStream<Watched<TcpStream>>, Origin)>>,
}

impl Entrance {
    pub fn new(socket: TcpListener, tls: Option<TlsAcceptor>, peers: Arc<Peers>) -> Self {
        Self { socket, tls, peers, arriving: JoinSet::new(), handshakes: JoinSet::new() }
    }
}

impl Connected<IncomingStream<'_, Entrance>> for Origin {
    fn connect_info(stream: IncomingStream<'_, Entrance>) -> Self {
        stream.remote_addr().clone()
    }
}

impl Listener for Entrance {
    type Io = Either<Watched<TcpStream>, TlsStream<Watched<TcpStream>>>;
    type Addr = Origin;

    async fn accept(&mut self) -> (Self::Io, Self::Addr) {
        loop {
            tokio::select! {
                biased;
                Some(ended) = self.handshakes.join_next() => {
                    if let Ok(Some((stream, origin))) = ended { return (Either::Right(stream), origin); }
                }
                (stream, address) = Listener::accept(&mut self.socket), if self.arriving.is_empty() => {
                    // Without it a small answer can wait 40 ms for an acknowledgement.
                    let _ = stream.set_nodelay(true);
                    let peers = Arc::clone(&self.peers);
                    self.arriving.spawn(async move { (peers.admit(stream).await, address) });
                }
                Some(arrived) = self.arriving.join_next() => {
                    let Ok((stream, address)) = arrived else { continue };
                    let origin = Origin { address, peer: Arc::clone(&stream.peer) };
                    let Some(tls) = &self.tls else { return (Either::Left(stream), origin) };
                    let handshake = tls.accept(stream);
                    self.handshakes.spawn(async move { Some((handshake.await.ok()?, origin)) });
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<Self::Addr> {
        Err(io::ErrorKind::Unsupported.into())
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
