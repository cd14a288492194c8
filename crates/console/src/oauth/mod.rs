//! The authorization server for MCP clients: what programs ask of it, and the page on which a person agrees.

pub mod consent;
pub mod server;

use axum::http::HeaderMap;
use reqwest::Url;
use sshledger_admin::Gateway;
use sshledger_http::inbound::{self, is_loopback};

const AUTHORIZE_PATH: &str = "/oauth/authorize";

fn own_url(gateway: &Gateway, headers: &HeaderMap) -> String {
    inbound::own_url(headers, gateway.engine.endpoint.public_url())
}

/// The issuer as the client knows it, or None if `resource` is not this gateway. A client and its person's browser may have
/// different names for the same machine.
fn issuer_of(resource: Option<&str>, own: &str) -> Option<String> {
    let Some(resource) = resource.filter(|resource| !resource.is_empty()) else { return Some(own.into()) };
    let (named, known) = (Url::parse(resource).ok()?, Url::parse(own).ok()?);
    let path = named.path().trim_end_matches('/');
    let is_same_machine =
        is_loopback(&named) && is_loopback(&known) && (named.scheme(), named.port()) == (known.scheme(), known.port());
    let base = known.path().trim_end_matches('/');
    let is_own =
        (named.origin() == known.origin() || is_same_machine) && path.strip_suffix("/mcp").unwrap_or(path) == base;
    (is_own && named.fragment().is_none()).then(|| named.origin().ascii_serialization() + base)
}
