//! Asking a witness.

use std::time::Duration;

use reqwest::{RequestBuilder, StatusCode, Url};
use sshledger_events::Hash;
use sshledger_http::outbound;

use crate::messages::{Epochs, Submission, origin_hash};

const TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_ANSWER: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("a witness's URL starts with https:// or http://, and has no password or query")]
    Url,
    #[error("it did not answer: {0}")]
    Unreachable(String),
    #[error("it does not know this log")]
    UnknownLog,
    #[error("it has another key for this log")]
    UnknownKey,
    /// With the size of the tree that it has.
    #[error("it has another checkpoint than expected, of {0} events")]
    Conflict(u64),
    #[error("it found the log inconsistent with what it has cosigned")]
    Inconsistent,
    #[error("it answered {0}")]
    Refused(StatusCode),
    #[error("its answer is not a witness's")]
    Malformed,
}

pub struct Client {
    http: reqwest::Client,
    url: String,
}

impl Client {
    /// It may read the system's certificates.
    pub fn new(url: &str) -> Result<Self, ClientError> {
        let is_plain =
            |url: &Url| url.username().is_empty() && url.password().or(url.query()).or(url.fragment()).is_none();
        let url = Url::parse(url.trim()).ok().filter(|url| ["https", "http"].contains(&url.scheme()) && is_plain(url));
        let url = url.ok_or(ClientError::Url)?;
        let http = outbound::client(&url).timeout(TIMEOUT).build().map_err(unreachable)?;
        Ok(Self { http, url: url.as_str().trim_end_matches('/').trim_end_matches("/add-checkpoint").into() })
    }

    /// Without a final slash.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Gives signature lines, which are not checked.
    pub async fn add_checkpoint(&self, old: u64, proof: Vec<Hash>, note: &str) -> Result<String, ClientError> {
        answer(self.http.post(format!("{}/add-checkpoint", self.url)).body(Submission { old, proof, note }.text()))
            .await
    }

    /// The same. Only sshledger's own witness takes it.
    pub async fn add_epochs(&self, epochs: &Epochs) -> Result<String, ClientError> {
        answer(self.http.post(format!("{}/add-epochs", self.url)).json(epochs)).await
    }

    /// The latest note that it has cosigned for this origin, which is not checked.
    pub async fn checkpoint(&self, origin: &str) -> Result<Option<String>, ClientError> {
        match answer(self.http.get(format!("{}/{}/checkpoint", self.url, origin_hash(origin)))).await {
            Err(ClientError::UnknownLog) => Ok(None),
            note => note.map(Some),
        }
    }

    /// The same for every epoch that followed this one. Only sshledger's own witness knows any.
    pub async fn later_checkpoints(&self, origin: &str) -> Result<Vec<String>, ClientError> {
        match answer(self.http.get(format!("{}/{}/later", self.url, origin_hash(origin)))).await {
            Ok(notes) => serde_json::from_str(&notes).map_err(|_| ClientError::Malformed),
            Err(ClientError::UnknownLog | ClientError::UnknownKey) => Ok(Vec::new()),
            Err(ClientError::Refused(status)) if status.is_client_error() => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }
}

async fn answer(request: RequestBuilder) -> Result<String, ClientError> {
    let response = request.send().await.map_err(unreachable)?;
    let status = response.status();
    let body =
        outbound::read_body(response, LONGEST_ANSWER).await.map_err(unreachable)?.ok_or(ClientError::Malformed)?;
    let text = String::from_utf8_lossy(&body);
    match status {
        StatusCode::OK => Ok(text.into_owned()),
        StatusCode::NOT_FOUND => Err(ClientError::UnknownLog),
        StatusCode::FORBIDDEN => Err(ClientError::UnknownKey),
        StatusCode::CONFLICT => Err(text.trim().parse().map_or(ClientError::Malformed, ClientError::Conflict)),
        StatusCode::UNPROCESSABLE_ENTITY => Err(ClientError::Inconsistent),
        status => Err(ClientError::Refused(status)),
    }
}

fn unreachable(error: reqwest::Error) -> ClientError {
    ClientError::Unreachable(outbound::cause(error))
}
