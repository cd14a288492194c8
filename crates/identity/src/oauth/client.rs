//! Who an OAuth client is. Its id is the URL of its metadata, or holds that metadata itself, so registering stores nothing.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use reqwest::Url;
use serde::{Deserialize, Serialize};
use sshledger_http::{inbound::is_loopback, outbound};

use super::document;
use crate::Identity;

const PREFIX: &str = "sshlc_";
const LONGEST_ID: usize = 2048;
const LONGEST_NAME: usize = 100;

#[derive(Debug, Serialize, Deserialize)]
pub struct Client {
    #[serde(default)]
    pub client_name: Option<String>,
    pub redirect_uris: Vec<String>,
    /// The host that its metadata came from.
    #[serde(skip)]
    pub described_by: Option<String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ClientError {
    #[error("this gateway does not know that client. Remove the server from your client, and add it again")]
    Unknown,
    #[error(
        "a client needs a redirect URI that starts with https://, or with http:// for its own machine, and has no fragment"
    )]
    NoRedirect,
    #[error("the client's name and redirect URIs are too long. Register fewer")]
    TooLong,
    #[error("the client has not registered that redirect URI, so nothing is sent there")]
    OtherRedirect,
    #[error("a client's metadata is fetched only from an https:// URL with a path, on a public address")]
    NotPublic,
    #[error("the client's metadata cannot be used: {0}. For this client, make a token with `sshledger agent add`")]
    Document(String),
    #[error(
        "the client's metadata cannot be fetched: {0}. Have the client register itself instead, or give it a token from `sshledger agent add`"
    )]
    Unreachable(String),
}

fn redirect_url(text: &str) -> Option<Url> {
    outbound::private_url(text)
        .filter(|url| url.fragment().is_none() && url.username().is_empty() && url.password().is_none())
}

impl Client {
    /// Without the redirect URIs that no code may go to.
    pub(super) fn checked(mut self) -> Result<Self, ClientError> {
        self.redirect_uris.retain(|uri| redirect_url(uri).is_some());
        self.client_name = self
            .client_name
            .map(|name| name.chars().filter(|letter| !letter.is_control()).take(LONGEST_NAME).collect());
        if self.redirect_uris.is_empty() { Err(ClientError::NoRedirect) } else { Ok(self) }
    }

    /// Where the gateway has no way out, a program on the person's machine counts as one that has registered itself, which it
    /// could do anyway.
    fn undescribed(error: ClientError, redirect_uri: &str) -> Result<Self, ClientError> {
        if matches!(error, ClientError::Unreachable(_))
            && redirect_url(redirect_uri).is_some_and(|url| is_loopback(&url))
        {
            Ok(Self { client_name: None, redirect_uris: vec![redirect_uri.into()], described_by: None })
        } else {
            Err(error)
        }
    }

    /// It must be one of its own, letter for letter. A program on the person's machine may choose its port.
    pub fn redirect(&self, wanted: &str) -> Result<Url, ClientError> {
        let without_port = |text: &str| {
            let mut url = redirect_url(text).filter(|url| url.scheme() == "http" && is_loopback(url))?;
            url.set_port(None).ok().map(|()| url)
        };
        let fits =
            |own: &String| own == wanted || without_port(own).is_some_and(|own| Some(own) == without_port(wanted));
        redirect_url(wanted)
            .filter(|_| wanted.len() <= LONGEST_ID && self.redirect_uris.iter().any(fits))
            .ok_or(ClientError::OtherRedirect)
    }
}

impl Identity {
    /// Gives the client's id, and what was registered.
    pub fn register_client(&self, client: Client) -> Result<(String, Client), ClientError> {
        let client = client.checked()?;
        let id = self.client_id(&BASE64.encode(serde_json::to_vec(&client).unwrap_or_default()));
        if id.len() > LONGEST_ID { Err(ClientError::TooLong) } else { Ok((id, client)) }
    }

    /// It may fetch a document, so it is only for someone who has signed in.
    pub async fn client(&self, id: &str, redirect_uri: &str) -> Result<Client, ClientError> {
        match id.strip_prefix(PREFIX).and_then(|rest| rest.split_once('.')) {
            _ if id.len() > LONGEST_ID => Err(ClientError::Unknown),
            Some((metadata, _)) if blake3::hash(self.client_id(metadata).as_bytes()) == blake3::hash(id.as_bytes()) => {
                serde_json::from_slice(&BASE64.decode(metadata).unwrap_or_default()).map_err(|_| ClientError::Unknown)
            }
            None if id.contains("://") => {
                document::fetch(id).await.or_else(|error| Client::undescribed(error, redirect_uri))
            }
            _ => Err(ClientError::Unknown),
        }
    }

    fn client_id(&self, metadata: &str) -> String {
        format!("{PREFIX}{metadata}.{:.32}", self.ledger.secrets.keyed_hash(&("client", metadata)).to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_local_program_does_without_a_document_that_is_out_of_reach() {
        let (unreachable, local) = (|| ClientError::Unreachable(String::new()), "http://127.0.0.1:4711/back");
        assert_eq!(Client::undescribed(unreachable(), local).unwrap().described_by, None);
        assert!(Client::undescribed(unreachable(), "https://client.test/back").is_err());
        assert!(Client::undescribed(ClientError::NotPublic, local).is_err());
    }
}
