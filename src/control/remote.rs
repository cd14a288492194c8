//! The command line's sign-in to a gateway on another machine. While it is kept in the home, commands go there.

use std::{
    fs, io,
    io::{BufReader, Read},
    path::Path,
};

use bytes::{Buf, Bytes};
use reqwest::{Certificate, Method, Response, StatusCode, Url};
use serde::{Deserialize, Serialize};
use sshledger_http::outbound;
use sshledger_identity::SignInAttempt;
use sshledger_ledger::{Home, Secret};
use sshledger_replay::query::Rows;
use tokio::runtime::Runtime;

use super::{DoorError, client};

const FILE: &str = "login.json";

#[derive(Serialize, Deserialize)]
pub struct Remote {
    pub url: String,
    /// In PEM: the only authority to trust, where it is not a public one.
    authority: Option<String>,
    token: Option<Secret>,
}

impl Remote {
    /// No one is signed in there yet.
    pub fn at(url: &Url, authority: Option<String>) -> Self {
        Self { url: url.origin().ascii_serialization(), authority, token: None }
    }

    pub fn has_sso(&self) -> Result<bool, DoorError> {
        let ways = serde_json::from_reader(self.send(Method::GET, "/control/sign-in", &())?.take(256));
        Ok(ways.is_ok_and(|ways: serde_json::Value| ways["sso"] == true))
    }

    pub fn sign_in(&self, home: &Path, given: &SignInAttempt) -> Result<(), DoorError> {
        self.keep_token(home, "/control/sign-in", given)
    }

    /// With the code that a browser has brought.
    pub fn take_over(&self, home: &Path, code: &str, verifier: &str) -> Result<(), DoorError> {
        self.keep_token(home, "/control/sign-in/browser", &(code, verifier))
    }

    fn keep_token(&self, home: &Path, path: &str, proof: &impl Serialize) -> Result<(), DoorError> {
        let home = Home::existing_or_new(home)?;
        let token = Some(io::read_to_string(self.send(Method::POST, path, proof)?.take(256))?.into());
        let kept = Self { url: self.url.clone(), authority: self.authority.clone(), token };
        Ok(sshledger_events::replace_file(
            &home.path().join(FILE),
            &serde_json::to_vec(&kept).map_err(io::Error::from)?,
        )?)
    }

    pub fn of(home: &Path) -> Result<Option<Self>, DoorError> {
        match fs::read(home.join(FILE)) {
            Ok(saved) => serde_json::from_slice(&saved).map(Some).map_err(|_| DoorError::LoginUnreadable),
            // What is wrong with the home is found when it is opened.
            Err(_) => Ok(None),
        }
    }

    /// False if there was none.
    pub fn forget(home: &Path) -> io::Result<bool> {
        let file = home.join(FILE);
        if file.exists() { fs::remove_file(file).map(|()| true) } else { Ok(false) }
    }

    pub(super) fn relay(&self, request: &sshledger_admin::requests::Request, rows: &mut Rows) -> Result<(), DoorError> {
        client::read_answer(BufReader::new(self.send(Method::POST, "/control", request)?), rows)
    }

    fn send(&self, method: Method, path: &str, body: &impl Serialize) -> Result<Answer, DoorError> {
        let url = outbound::private_url(&format!("{}{path}", self.url)).ok_or(DoorError::LoginUnreadable)?;
        let unreachable =
            |error: reqwest::Error| DoorError::Unreachable { url: self.url.clone(), cause: error.without_url() };
        let mut client = outbound::client(&url);
        if let Some(authority) = &self.authority {
            client = client.tls_certs_only(Certificate::from_pem_bundle(authority.as_bytes()).map_err(unreachable)?);
        }
        let mut request = client.build().map_err(unreachable)?.request(method, url).json(body);
        if let Some(token) = &self.token {
            request = request.bearer_auth(token.expose());
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let response = runtime.block_on(async { request.send().await }).map_err(unreachable)?;
        let (status, answer) = (response.status(), Answer { response, unread: Bytes::new(), runtime });
        match status {
            StatusCode::OK => Ok(answer),
            StatusCode::PRECONDITION_REQUIRED => Err(DoorError::CodeRequired),
            StatusCode::UNAUTHORIZED if self.token.is_some() => Err(DoorError::SignedOut(self.url.clone())),
            _ => {
                let said = io::read_to_string(answer.take(300)).unwrap_or_default();
                Err(DoorError::RefusedByGateway(format!("{} answered {status}: {said}", self.url)))
            }
        }
    }
}

struct Answer {
    response: Response,
    unread: Bytes,
    runtime: Runtime,
}

impl Read for Answer {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            match self.runtime.block_on(self.response.chunk()).map_err(io::Error::other)? {
                Some(chunk) => self.unread = chunk,
                None => return Ok(0),
            }
        }
        (&mut self.unread).reader().read(buffer)
    }
}
