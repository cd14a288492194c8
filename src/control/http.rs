//! The control protocol over HTTP, for people on other machines. It takes a person's token, and never a cookie or
//! an agent's token.

use std::{io, io::Write, net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Json, Router,
    body::{Body, to_bytes},
    extract::{ConnectInfo, DefaultBodyLimit, Request, State},
    http::{StatusCode, header},
    middleware,
    middleware::Next,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use sshledger_admin::{Gateway, operator::Operator};
use sshledger_http::{inbound, inbound::bearer};
use sshledger_identity::{IdentityError, SignInAttempt, Visit};
use tokio::{
    runtime::Handle,
    sync::{Semaphore, mpsc},
};

use super::{
    server,
    server::{REQUEST_BYTES, REQUEST_TIMEOUT},
};

const VIA: &str = "remote";
/// Each has a thread, as on the socket.
static REQUESTS_AT_ONCE: Semaphore = Semaphore::const_new(64);
/// How long a client may leave its answer unread.
const READER_TIMEOUT: Duration = Duration::from_secs(600);

pub fn router(gateway: Arc<Gateway>) -> Router {
    Router::new()
        .route("/control", post(command))
        .route("/control/sign-in", get(ways).post(sign_in).layer(DefaultBodyLimit::max(16 << 10)))
        .route("/control/sign-in/browser", post(take_over).layer(DefaultBodyLimit::max(16 << 10)))
        .route_layer(middleware::from_fn_with_state(Arc::clone(&gateway), keep_pages_out))
        .with_state(gateway)
}

async fn keep_pages_out(State(gateway): State<Arc<Gateway>>, request: Request, next: Next) -> Response {
    if inbound::is_foreign(request.headers(), gateway.engine.endpoint.public_url().as_deref()) {
        return (StatusCode::FORBIDDEN, inbound::REFUSAL).into_response();
    }
    next.run(request).await
}

async fn ways(State(gateway): State<Arc<Gateway>>) -> Json<serde_json::Value> {
    Json(serde_json::json!({"sso": gateway.has_sso()}))
}

/// Takes the code that the browser brought, and its verifier.
async fn take_over(
    State(gateway): State<Arc<Gateway>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    Json((code, verifier)): Json<(String, String)>,
) -> (StatusCode, String) {
    match gateway.identity.take_over(&code, &verifier, Visit { via: VIA, address: Some(peer.ip()) }).await {
        Ok(token) => (StatusCode::OK, token.expose().into()),
        Err(IdentityError::DeadLink) => {
            (StatusCode::UNAUTHORIZED, "that code is wrong, used or too old. Log in again".into())
        }
        Err(error) => (StatusCode::UNAUTHORIZED, error.to_string()),
    }
}

/// Answers with the token, or with 428 if it needs a TOTP code as well.
async fn sign_in(
    State(gateway): State<Arc<Gateway>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    Json(credentials): Json<SignInAttempt>,
) -> (StatusCode, String) {
    match gateway.identity.sign_in(credentials, Visit { via: VIA, address: Some(peer.ip()) }).await {
        Ok(token) => (StatusCode::OK, token.expose().into()),
        Err(error @ IdentityError::CodeRequired) => (StatusCode::PRECONDITION_REQUIRED, error.to_string()),
        Err(error @ IdentityError::TooManyAttempts(_)) => (StatusCode::TOO_MANY_REQUESTS, error.to_string()),
        Err(error) => (StatusCode::UNAUTHORIZED, error.to_string()),
    }
}

async fn command(
    State(gateway): State<Arc<Gateway>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
) -> Response {
    let visit = Visit { via: VIA, address: Some(peer.ip()) };
    let Some(operator) = bearer(request.headers()).and_then(|token| Operator::signed_in(&gateway, token, visit, true))
    else {
        gateway.identity.count_unauthenticated(peer.ip());
        return (StatusCode::UNAUTHORIZED, "you are not signed in, or your sign-in has ended").into_response();
    };
    let busy =
        || (StatusCode::SERVICE_UNAVAILABLE, "the gateway is busy with other commands. Try again").into_response();
    let Ok(slot) = REQUESTS_AT_ONCE.try_acquire() else { return busy() };
    let Ok(read) = tokio::time::timeout(REQUEST_TIMEOUT, to_bytes(request.into_body(), REQUEST_BYTES)).await else {
        return (StatusCode::REQUEST_TIMEOUT, "the command did not arrive within 30 s. Try again").into_response();
    };
    let Ok(line) = read else {
        return (StatusCode::PAYLOAD_TOO_LARGE, "the command is over the limit of 16 MiB").into_response();
    };
    let (sender, mut pieces) = mpsc::channel(8);
    let runtime = Handle::current();
    let answering = std::thread::Builder::new().name("control".into()).spawn(move || {
        // A command that went away needs no answer.
        let _ = server::respond(operator, &runtime, &line, Pipe { sender, runtime: runtime.clone() });
        drop(slot);
    });
    if answering.is_err() {
        return busy();
    }
    let body = Body::from_stream(futures::stream::poll_fn(move |context| pieces.poll_recv(context)));
    ([(header::CONTENT_TYPE, "application/octet-stream"), (header::CACHE_CONTROL, "no-store")], body).into_response()
}

struct Pipe {
    sender: mpsc::Sender<io::Result<Vec<u8>>>,
    runtime: Handle,
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.runtime.block_on(self.sender.send_timeout(Ok(bytes.to_vec()), READER_TIMEOUT));
        sent.map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
