//! Metadata, registration, tokens and revocation. None of them reads a cookie.

use std::{net::SocketAddr, sync::Arc};

use axum::{
    Json, Router,
    body::Bytes,
    extract::{ConnectInfo, DefaultBodyLimit, Request, State},
    http::{HeaderMap, HeaderValue, StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde::Deserialize;
use serde_json::{Value, json};
use sshledger_admin::Gateway;
use sshledger_http::{RESOURCE_METADATA_PATH, inbound};
use sshledger_identity::oauth::{ClientError, GrantError, Presented};

use super::{AUTHORIZE_PATH, issuer_of, own_url};

const REQUEST_BYTES: usize = 16 << 10;
const GRANT_TYPES: [&str; 2] = ["authorization_code", "refresh_token"];

#[derive(Default, Deserialize)]
#[serde(default)]
struct TokenRequest {
    grant_type: String,
    client_id: String,
    code: String,
    code_verifier: String,
    redirect_uri: Option<String>,
    refresh_token: String,
    resource: Option<String>,
    /// The one to revoke.
    token: String,
}

/// A code of OAuth's, and its description.
struct Refusal(&'static str, String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = match self.0 {
            "server_error" => StatusCode::INTERNAL_SERVER_ERROR,
            "temporarily_unavailable" => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        };
        (status, Json(json!({"error": self.0, "error_description": self.1}))).into_response()
    }
}

pub fn routes(gateway: Arc<Gateway>) -> Router<Arc<Gateway>> {
    Router::new()
        .route(RESOURCE_METADATA_PATH, get(resource))
        .route("/.well-known/oauth-authorization-server", get(metadata))
        .route("/oauth/register", post(register))
        .route("/oauth/token", post(token))
        .route("/oauth/revoke", post(revoke))
        .route_layer(DefaultBodyLimit::max(REQUEST_BYTES))
        .route_layer(middleware::from_fn_with_state(gateway, guard))
}

async fn guard(State(gateway): State<Arc<Gateway>>, request: Request, next: Next) -> Response {
    if inbound::is_foreign(request.headers(), gateway.engine.endpoint.public_url().as_deref()) {
        return (StatusCode::FORBIDDEN, inbound::REFUSAL).into_response();
    }
    ([(header::CACHE_CONTROL, HeaderValue::from_static("no-store"))], next.run(request).await).into_response()
}

async fn resource(State(gateway): State<Arc<Gateway>>, headers: HeaderMap) -> Json<Value> {
    let own = own_url(&gateway, &headers);
    Json(json!({
        "resource": format!("{own}/mcp"),
        "resource_name": "sshledger",
        "authorization_servers": [own],
        "bearer_methods_supported": ["header"],
    }))
}

async fn metadata(State(gateway): State<Arc<Gateway>>, headers: HeaderMap) -> Json<Value> {
    let own = own_url(&gateway, &headers);
    // On this machine, people are signed in under the console's own name for it.
    let console = Some(gateway.engine.endpoint.console_url())
        .filter(|url| issuer_of(Some(url), &own).is_some())
        .unwrap_or(own.clone());
    Json(json!({
        "issuer": own,
        "authorization_endpoint": format!("{console}{AUTHORIZE_PATH}"),
        "token_endpoint": format!("{own}/oauth/token"),
        "registration_endpoint": format!("{own}/oauth/register"),
        "revocation_endpoint": format!("{own}/oauth/revoke"),
        "response_types_supported": ["code"],
        "grant_types_supported": GRANT_TYPES,
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": ["none"],
        "revocation_endpoint_auth_methods_supported": ["none"],
        "authorization_response_iss_parameter_supported": true,
        "client_id_metadata_document_supported": true,
    }))
}

async fn register(State(gateway): State<Arc<Gateway>>, body: Bytes) -> Result<Response, Refusal> {
    let client = serde_json::from_slice(&body)
        .map_err(|_| Refusal("invalid_client_metadata", "expected JSON with redirect_uris".into()))?;
    let (id, client) = gateway.identity.register_client(client).map_err(|error| {
        Refusal(
            if error == ClientError::NoRedirect { "invalid_redirect_uri" } else { "invalid_client_metadata" },
            error.to_string(),
        )
    })?;
    let registered = json!({
        "client_id": id,
        "client_name": client.client_name.unwrap_or_default(),
        "redirect_uris": client.redirect_uris,
        "grant_types": GRANT_TYPES,
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
    });
    Ok((StatusCode::CREATED, Json(registered)).into_response())
}

fn form(body: &[u8]) -> Result<TokenRequest, Refusal> {
    serde_urlencoded::from_bytes(body)
        .map_err(|_| Refusal("invalid_request", "expected a form with each field once".into()))
}

async fn token(
    State(gateway): State<Arc<Gateway>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, Refusal> {
    let asked = form(&body)?;
    let presented = match &*asked.grant_type {
        "authorization_code" => Presented::Code {
            code: &asked.code,
            verifier: &asked.code_verifier,
            redirect_uri: asked.redirect_uri.as_deref(),
        },
        "refresh_token" => Presented::RefreshToken(&asked.refresh_token),
        _ => return Err(Refusal("unsupported_grant_type", format!("expected {}", GRANT_TYPES.join(" or ")))),
    };
    if issuer_of(asked.resource.as_deref(), &own_url(&gateway, &headers)).is_none() {
        return Err(Refusal("invalid_target", "the resource is not this gateway".into()));
    }
    match gateway.issue_tokens(presented, &asked.client_id, peer.ip()).await {
        Ok(issued) => Ok(Json(issued).into_response()),
        Err(error @ GrantError::Log(_)) => Err(Refusal("server_error", error.to_string())),
        Err(error @ GrantError::Later(_)) => Err(Refusal("temporarily_unavailable", error.to_string())),
        Err(error) => Err(Refusal("invalid_grant", error.to_string())),
    }
}

async fn revoke(State(gateway): State<Arc<Gateway>>, body: Bytes) -> Result<(), Refusal> {
    gateway.revoke_token(&form(&body)?.token).await.map_err(|error| Refusal("server_error", error.to_string()))
}
