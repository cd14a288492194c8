//! The HTTP side of `/mcp`: who is calling, from where, and how much they may send.

use std::{net::SocketAddr, sync::Arc};

use axum::{
    Json, Router,
    body::{Body, Bytes, HttpBody},
    extract::{ConnectInfo, Request, State},
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
    routing::any,
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use http_body_util::BodyExt;
use rmcp::{
    model::{Implementation, RequestId},
    transport::{
        common::http_header::HEADER_SESSION_ID,
        streamable_http_server::{
            StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
        },
    },
};
use serde::Deserialize;
use serde_json::json;
use sshledger_http::{RESOURCE_METADATA_PATH, inbound, inbound::bearer};

use super::{
    ACTION_HEADER, REQUEST_BYTES, STDIO_HEADER, WORK_SESSION_HEADER,
    handler::{Handler, Visitor, client_name},
    memory::{REQUEST_WAIT, Slot},
    values,
};
use crate::Backend;

/// How much of an oversized request is read and dropped, so that its sender gets as far as reading the refusal.
const DRAINED_BYTES: usize = 4 * REQUEST_BYTES;
/// A body holds its lease while it arrives. This is time for the largest at 1 Mbit/s.
const BODY_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(150);

#[derive(Clone)]
struct Endpoint {
    handler: Handler,
    service: StreamableHttpService<Handler, NeverSessionManager>,
}

/// The little that must be known of a message before rmcp reads it.
#[derive(Default, Deserialize)]
struct Envelope {
    method: String,
    #[serde(default)]
    params: EnvelopeParams,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct EnvelopeParams {
    client_info: Option<Implementation>,
    request_id: Option<RequestId>,
}

pub(crate) fn router(backend: Arc<Backend>) -> Router {
    let handler = Handler::new(backend);
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(REQUEST_BYTES)
        // `inbound` checks these, against a public URL that can change while the gateway runs.
        .disable_allowed_hosts()
        .disable_allowed_origins();
    let for_each_request = handler.clone();
    let service = StreamableHttpService::new(move || Ok(for_each_request.clone()), Arc::default(), config);
    Router::new().route("/mcp", any(serve)).with_state(Endpoint { handler, service })
}

async fn serve(
    State(endpoint): State<Endpoint>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
) -> Response {
    let backend = &endpoint.handler.backend;
    let (mut parts, body) = request.into_parts();
    let header = |name: &str| parts.headers.get(name).and_then(|value| value.to_str().ok());
    if inbound::is_foreign(&parts.headers, backend.engine.endpoint.public_url().as_deref()) {
        backend.identity.count_unauthenticated(peer.ip());
        return refuse(StatusCode::FORBIDDEN, inbound::REFUSAL);
    }
    let Some(agent) = backend.identity.authenticate(bearer(&parts.headers), peer.ip()) else {
        let refusal = refuse(
            StatusCode::UNAUTHORIZED,
            "The bearer token is missing, wrong, expired or revoked, or its owner is suspended. Ask the user.",
        );
        let own = inbound::own_url(&parts.headers, backend.engine.endpoint.public_url());
        let error = if bearer(&parts.headers).is_some() { ", error=\"invalid_token\"" } else { "" };
        let challenge = format!("Bearer resource_metadata=\"{own}{RESOURCE_METADATA_PATH}\"{error}");
        return ([(header::WWW_AUTHENTICATE, challenge)], refusal).into_response();
    };
    let announced = body.size_hint().exact().and_then(|bytes| usize::try_from(bytes).ok()).unwrap_or(REQUEST_BYTES);
    let (request_lease, answer_lease) = (Slot::default(), Slot::default());
    if announced <= REQUEST_BYTES {
        let Ok(lease) = tokio::time::timeout(REQUEST_WAIT, endpoint.handler.requests.lease(agent, announced)).await
        else {
            read_body(body, 0).await;
            let refusal = refuse(
                StatusCode::TOO_MANY_REQUESTS,
                "Too many large requests are under way. Nothing was run. Send fewer at once.",
            );
            return ([(header::RETRY_AFTER, "10")], refusal).into_response();
        };
        request_lease.put(lease);
    }
    let Some(body) = read_body(body, if announced <= REQUEST_BYTES { announced } else { 0 }).await else {
        return refuse(
            StatusCode::PAYLOAD_TOO_LARGE,
            "The request is over the limit of 16 MiB, or did not arrive whole. Send less.",
        );
    };
    if values::are_too_many(&body) {
        return refuse(StatusCode::PAYLOAD_TOO_LARGE, values::REFUSAL);
    }

    let session = header(HEADER_SESSION_ID).map(str::to_owned);
    let client = session.as_deref().and_then(name_in_session);
    let visitor = Visitor {
        agent,
        address: peer,
        session,
        client,
        over_stdio: header(STDIO_HEADER).is_some(),
        is_action: header(ACTION_HEADER).is_some(),
        work_session: header(WORK_SESSION_HEADER).map(str::to_owned),
        request_lease,
        answer_lease: answer_lease.clone(),
    };
    let Envelope { method, params } = serde_json::from_slice(&body).unwrap_or_default();
    match (method.as_str(), params.request_id) {
        ("initialize" | "server/discover", _) => backend.engine.reconnected(agent),
        ("notifications/cancelled", Some(request)) => endpoint.handler.in_flight.cancel(&visitor, request),
        _ => {}
    }
    parts.extensions.insert(visitor);
    let mut response = endpoint.service.handle(Request::from_parts(parts, Body::from(body))).await.map(|body| {
        Body::new(body.map_frame(move |frame| {
            frame.map_data(|bytes| Bytes::from_owner(Leased { bytes, _lease: answer_lease.clone() }))
        }))
    });
    if let Some(session) = params.client_info.filter(|_| method == "initialize").and_then(|client| new_session(&client))
    {
        response.headers_mut().insert("mcp-session-id", session);
    }
    response
}

async fn read_body(mut body: Body, most: usize) -> Option<Vec<u8>> {
    let (mut kept, mut seen) = (Vec::with_capacity(body.size_hint().exact().map_or(0, |_| most)), 0);
    let deadline = tokio::time::Instant::now() + BODY_TIMEOUT;
    while seen <= DRAINED_BYTES
        && let Some(frame) = tokio::time::timeout_at(deadline, body.frame()).await.ok()?
    {
        let data = frame.ok()?.into_data().unwrap_or_default();
        seen += data.len();
        if seen <= most {
            kept.extend_from_slice(&data);
        }
    }
    (seen <= most).then_some(kept)
}

/// An answer keeps its lease until its last byte has been sent.
struct Leased {
    bytes: Bytes,
    _lease: Slot,
}

impl AsRef<[u8]> for Leased {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// The id carries the client's name, so the gateway keeps nothing and the id never goes stale.
fn new_session(client: &Implementation) -> Option<HeaderValue> {
    format!("{:016x}.{}", rand::random::<u64>(), BASE64.encode(client_name(client))).try_into().ok()
}

fn name_in_session(session: &str) -> Option<String> {
    String::from_utf8(BASE64.decode(session.split_once('.')?.1).ok()?).ok()
}

fn refuse(status: StatusCode, message: &str) -> Response {
    (status, Json(json!({"jsonrpc": "2.0", "id": null, "error": {"code": -32600, "message": message}}))).into_response()
}
