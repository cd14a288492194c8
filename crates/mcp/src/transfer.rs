//! The one-time URLs of `upload` and `download`.

use std::{io, net::SocketAddr, sync::Arc};

use axum::{
    Json, Router,
    body::{Body, Bytes, HttpBody},
    extract::{ConnectInfo, Path, Request, State},
    http::{Method, StatusCode, header},
    response::{IntoResponse, Response},
    routing::any,
};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use sshledger_engine::{Answer, Attempt, Outflow, TRANSFER_PATH};
use sshledger_events::{AgentId, CallId, Status};
use sshledger_http::{inbound, inbound::bearer};
use tokio::sync::oneshot;

use crate::Backend;

pub(crate) fn router(backend: Arc<Backend>) -> Router {
    Router::new().route(&format!("{TRANSFER_PATH}{{call}}"), any(serve)).with_state(backend)
}

async fn serve(
    State(backend): State<Arc<Backend>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    Path(call): Path<String>,
    request: Request,
) -> Response {
    let (parts, body) = request.into_parts();
    let refuse = |error: &str| {
        backend.identity.count_unauthenticated(peer.ip());
        (StatusCode::FORBIDDEN, Json(json!({"error": error}))).into_response()
    };
    if inbound::is_foreign(&parts.headers, backend.engine.endpoint.public_url().as_deref()) {
        return refuse(inbound::REFUSAL);
    }
    let (begun, outflow) = oneshot::channel();
    let attempt = match parts.method {
        // A resumed upload would replace the file with its own last part.
        Method::PUT if !parts.headers.contains_key(header::CONTENT_RANGE) => Attempt::Upload {
            announced: body.size_hint().exact(),
            content: body.into_data_stream().map_err(io::Error::other).boxed(),
        },
        Method::GET => Attempt::Download(begun),
        _ => Attempt::Other,
    };
    let downloads = matches!(attempt, Attempt::Download(_));
    let claim = |(call, secret)| Some((call, backend.engine.claim_transfer(call, secret, peer, attempt)?));
    let Some((call, agent)) = call.parse().ok().zip(bearer(&parts.headers)).and_then(claim) else {
        return refuse("This URL and header are wrong, used or expired. Call the tool again for new ones.");
    };
    if downloads && let Ok(outflow) = outflow.await {
        return download(backend, agent, call, outflow);
    }
    let answer = backend.engine.final_answer(agent, call).await;
    (status(&answer), Json(answer)).into_response()
}

/// The last block is held back until the outcome is recorded as done, so that a download never ends well otherwise.
fn download(backend: Arc<Backend>, agent: AgentId, call: CallId, Outflow { size, blocks }: Outflow) -> Response {
    let content = stream::try_unfold(Some((blocks, Bytes::new(), backend)), move |flow| async move {
        let Some((mut blocks, held, backend)) = flow else { return Ok(None) };
        match blocks.recv().await {
            Some(next) => Ok(Some((held, Some((blocks, next, backend))))),
            None if backend.engine.final_answer(agent, call).await.is_error => {
                Err(io::Error::other("the download failed"))
            }
            None => Ok(Some((held, None))),
        }
    });
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream"),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (headers, size.map(|size| [(header::CONTENT_LENGTH, size)]), Body::from_stream(content)).into_response()
}

/// All that `curl --fail` shows of a failure.
fn status(answer: &Answer) -> StatusCode {
    match answer.code() {
        None => StatusCode::OK,
        Some("wrong_method") => StatusCode::METHOD_NOT_ALLOWED,
        Some("file_too_large") => StatusCode::PAYLOAD_TOO_LARGE,
        Some("checksum_mismatch" | "size_mismatch") => StatusCode::UNPROCESSABLE_ENTITY,
        Some("transfer_broken") => StatusCode::BAD_REQUEST,
        Some("no_such_file") => StatusCode::NOT_FOUND,
        Some("cancelled" | "path_changed" | "target_changed" | "credentials_changed") => StatusCode::CONFLICT,
        Some("agent_revoked" | "halted" | "permission_denied") => StatusCode::FORBIDDEN,
        Some(_) if answer.status == Status::Denied => StatusCode::FORBIDDEN,
        Some(_) => StatusCode::BAD_GATEWAY,
    }
}
