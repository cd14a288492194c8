//! The door for SSH clients. A client's ProxyCommand shows an agent's token and upgrades its HTTP request, and from then
//! on the gateway is an SSH server for one connection. Whatever the client asks for there becomes a call.

mod command;
mod connection;
mod places;
mod session;
mod sftp;
mod terminal;

use std::{borrow::Cow, net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{ConnectInfo, Path, Request, State},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use hyper_util::rt::TokioIo;
use russh::{
    MethodKind, cipher, kex,
    keys::{PrivateKey, ssh_key::private::Ed25519Keypair},
    server::{Config, run_stream},
};
use sshledger_engine::Engine;
use sshledger_events::AgentId;
use sshledger_http::{SSH_PATH, SSH_PROTOCOL, inbound};
use sshledger_identity::Identity;

use self::{connection::Connection, places::Places};

const REFUSED_TOKEN: &str = "The token in SSHLEDGER_TOKEN is wrong, expired or revoked. Ask the user for a new one.";
const LONGEST_NAME: usize = 200;

/// All that this door reaches.
struct Door {
    engine: Arc<Engine>,
    identity: Arc<Identity>,
    server: Arc<Config>,
    connections: Places,
    /// Each can hold some megabytes.
    channels: Places,
}

pub fn router(engine: Arc<Engine>, identity: Arc<Identity>) -> Router {
    let mut server = Config::default();
    server.keys = vec![PrivateKey::from(Ed25519Keypair::from_seed(&engine.ssh_host_key_seed()))];
    // The token was the login.
    server.methods = [MethodKind::None][..].into();
    // A client takes the first of its own that is offered, and its favourites are the slowest.
    server.preferred.kex = Cow::Borrowed(&[
        kex::MLKEM768X25519_SHA256,
        kex::CURVE25519,
        kex::CURVE25519_PRE_RFC_8731,
        kex::EXTENSION_OPENSSH_STRICT_KEX_AS_SERVER,
    ]);
    server.preferred.cipher = Cow::Borrowed(&[cipher::AES_256_GCM]);
    server.keepalive_interval = Some(Duration::from_secs(60));
    let door = Door {
        engine,
        identity,
        server: server.into(),
        connections: Places::new(256, 1024),
        channels: Places::new(64, 128),
    };
    Router::new()
        .route(&format!("/{SSH_PATH}"), get(host_key))
        .route(&format!("/{SSH_PATH}/{{connection}}"), get(connect))
        .with_state(Arc::new(door))
}

impl Door {
    fn authenticate(&self, headers: &HeaderMap, peer: SocketAddr) -> Result<AgentId, (StatusCode, &'static str)> {
        if inbound::is_foreign(headers, self.engine.endpoint.public_url().as_deref()) {
            self.identity.count_unauthenticated(peer.ip());
            return Err((StatusCode::FORBIDDEN, inbound::REFUSAL));
        }
        self.identity.authenticate(inbound::bearer(headers), peer.ip()).ok_or((StatusCode::UNAUTHORIZED, REFUSED_TOKEN))
    }
}

async fn host_key(
    State(door): State<Arc<Door>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
) -> Response {
    let keys = door.server.keys.iter().filter_map(|key| key.public_key().to_openssh().ok());
    door.authenticate(&headers, peer).map(|_| keys.collect::<String>()).into_response()
}

async fn connect(
    State(door): State<Arc<Door>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    Path(name): Path<String>,
    mut request: Request,
) -> Result<Response, (StatusCode, &'static str)> {
    let (headers, agent) = (request.headers(), door.authenticate(request.headers(), peer)?);
    if headers.get(header::UPGRADE).is_none_or(|wanted| wanted != SSH_PROTOCOL) {
        let advice = "A proxy in front of the gateway has dropped the Upgrade header. Ask the user to let that and Connection through.";
        return Err((StatusCode::UPGRADE_REQUIRED, advice));
    }
    let place = door
        .connections
        .take(agent)
        .ok_or((StatusCode::TOO_MANY_REQUESTS, "Too many SSH connections are open. Close some."))?;
    let token = inbound::bearer(headers).unwrap_or_default().to_owned();
    let (server, upgrade) = (Arc::clone(&door.server), hyper::upgrade::on(&mut request));
    let connection = Connection::new(door, agent, token.into(), peer, name.chars().take(LONGEST_NAME).collect());
    tokio::spawn(async move {
        let _place = place;
        run_stream(server, TokioIo::new(upgrade.await.ok()?), connection).await.ok()?.await.ok()
    });
    Ok((StatusCode::SWITCHING_PROTOCOLS, [(header::CONNECTION, "upgrade"), (header::UPGRADE, SSH_PROTOCOL)])
        .into_response())
}
