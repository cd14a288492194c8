//! An agent's way to a running gateway over HTTP, for the bridge, the JSON action and SSH clients. It sends nothing twice.

use std::time::{Duration, Instant};

use bytes::Bytes;
use reqwest::{Response, StatusCode, Url, header};
use serde_json::{Value, json};
use sshledger_http::{SSH_PATH, SSH_PROTOCOL};
use sshledger_ledger::Secret;

use super::{ACTION_HEADER, WORK_SESSION_HEADER};

/// How long a message waits for a gateway that is restarting.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("The gateway at {0} cannot be reached, so nothing was sent. Ask the user to start it.")]
    Unreachable(Url),
    #[error(
        "The link to the gateway broke before it answered, and the request was not sent again. It may have run: \
         check before you repeat it, or repeat it with the same idempotencyKey."
    )]
    Broken,
    #[error("The gateway answered with HTTP status {0}. Ask the user to check SSHLEDGER_URL.")]
    NotMcp(reqwest::StatusCode),
    #[error("{0}")]
    Refused(String),
}

pub struct Link {
    http: reqwest::Client,
    url: Url,
    token: Secret,
    /// For the calls that name none.
    work_session: Option<String>,
}

impl Link {
    pub fn new(backend: &Url, token: Secret, work_session: Option<String>) -> reqwest::Result<Self> {
        let mut url = backend.clone();
        url.set_path(&format!("{}/mcp", backend.path().trim_end_matches('/').trim_end_matches("/mcp")));
        Ok(Self { http: http_client(&url)?, url, token, work_session })
    }

    pub(super) async fn post(&self, headers: &[(&'static str, String)], body: Bytes) -> Result<Response, LinkError> {
        let started = Instant::now();
        loop {
            let request = self.http.post(self.url.clone()).bearer_auth(self.token.expose().trim()).body(body.clone());
            let request = request
                .header(header::CONTENT_TYPE, "application/json")
                .header(header::ACCEPT, "application/json, text/event-stream");
            let work_session = self.work_session.iter().map(|id| (WORK_SESSION_HEADER, id));
            let headers = headers.iter().map(|(name, value)| (*name, value)).chain(work_session);
            match headers.fold(request, |request, (name, value)| request.header(name, value)).send().await {
                // No connection was made, so no byte of the message has left.
                Err(error) if error.is_connect() && started.elapsed() < CONNECT_TIMEOUT => {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
                Err(error) if error.is_connect() || error.is_builder() => {
                    return Err(LinkError::Unreachable(self.url.clone()));
                }
                sent => return sent.map_err(|_| LinkError::Broken),
            }
        }
    }

    /// The key that the SSH door shows, as in `known_hosts`.
    pub async fn ssh_host_key(&self) -> Result<String, LinkError> {
        let response = self.get_ssh(None, StatusCode::OK).await?;
        response.text().await.map_err(|_| LinkError::Broken)
    }

    /// A stream on which the gateway is an SSH server for this connection.
    pub async fn ssh(&self, connection: &str) -> Result<reqwest::Upgraded, LinkError> {
        self.get_ssh(Some(connection), StatusCode::SWITCHING_PROTOCOLS)
            .await?
            .upgrade()
            .await
            .map_err(|_| LinkError::Broken)
    }

    async fn get_ssh(&self, connection: Option<&str>, expected: StatusCode) -> Result<Response, LinkError> {
        let mut url = self.url.clone();
        url.path_segments_mut().iter_mut().for_each(|path| _ = path.pop().push(SSH_PATH).extend(connection));
        let request = self.http.get(url.clone()).bearer_auth(self.token.expose().trim());
        let upgrade =
            connection.into_iter().flat_map(|_| [(header::CONNECTION, "upgrade"), (header::UPGRADE, SSH_PROTOCOL)]);
        let response = upgrade.fold(request, |request, (name, value)| request.header(name, value)).send().await;
        let response = response.map_err(|_| LinkError::Unreachable(url))?;
        match response.status() {
            status if status == expected => Ok(response),
            StatusCode::UNAUTHORIZED
            | StatusCode::FORBIDDEN
            | StatusCode::UPGRADE_REQUIRED
            | StatusCode::TOO_MANY_REQUESTS => Err(LinkError::Refused(response.text().await.unwrap_or_default())),
            status => Err(LinkError::NotMcp(status)),
        }
    }

    /// Calls a tool as the JSON action, and gives its structured result.
    pub async fn call_as_action(&self, tool: &str, arguments: Value) -> Result<Value, LinkError> {
        let client = json!({"name": "sshledger action", "version": env!("CARGO_PKG_VERSION")});
        let params =
            json!({"name": tool, "arguments": arguments, "_meta": {"io.modelcontextprotocol/clientInfo": client}});
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
        let response = self.post(&[(ACTION_HEADER, "1".into())], request.to_string().into()).await?;
        let status = response.status();
        let body = response.bytes().await.map_err(|_| LinkError::Broken)?;
        let mut answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        if let Some(message) = answer["error"]["message"].as_str() {
            return Err(LinkError::Refused(message.into()));
        }
        let result = answer.pointer_mut("/result/structuredContent").filter(|result| result.is_object());
        result.map(Value::take).ok_or(LinkError::NotMcp(status))
    }
}

/// A secret goes to this URL and nowhere else: no proxy, no redirect, no retry.
pub fn http_client(url: &Url) -> reqwest::Result<reqwest::Client> {
    sshledger_http::outbound::client(url).no_proxy().http1_only().connect_timeout(CONNECT_TIMEOUT).build()
}
