//! `login` and `logout`.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpListener,
    path::PathBuf,
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::Context as _;

use sshledger_admin::{operator::PersonView, requests, text_file};
use sshledger_http::outbound;
use sshledger_identity::{SignInAttempt, pkce_challenge};

use super::{Context, Usage, input, output::note};
use crate::control::{DoorError, Remote};

const BROWSER_TIMEOUT: Duration = Duration::from_secs(10 * 60);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Login {
    /// The gateway's address, such as https://gate.example.com
    url: String,
    /// Trust only this certificate authority, in PEM
    #[arg(long, value_name = "FILE")]
    ca_cert: Option<PathBuf>,
    /// Sign in through the console in a browser [default: with single sign-on, unless --as is given]
    #[arg(long)]
    browser: bool,
}

impl Login {
    pub(super) fn run(self, Context { door, out }: &Context) -> anyhow::Result<()> {
        let advice = "the address must start with https://, or with http:// for this machine";
        let url = outbound::private_url(&self.url).ok_or_else(|| Usage(advice.into()))?;
        let authority = self.ca_cert.as_deref().map(text_file).transpose()?;
        let remote = Remote::at(&url, authority);
        if self.browser || (door.person.is_none() && remote.has_sso()?) {
            let verifier = hex::encode(rand::random::<[u8; 32]>());
            remote.take_over(&door.home, &code_from_browser(&remote.url, &pkce_challenge(&verifier))?, &verifier)?;
        } else {
            let name = door.person.clone().map_or_else(|| input::answer("Name:"), Ok)?;
            let mut given = SignInAttempt { name, password: input::secret("Password")?, code: None };
            match remote.sign_in(&door.home, &given) {
                Err(DoorError::CodeRequired) => {
                    given.code = Some(input::secret("TOTP code")?);
                    remote.sign_in(&door.home, &given)
                }
                outcome => outcome,
            }?;
        }
        let person: PersonView = door.ask(requests::ShowAccount)?;
        let message =
            format!("Commands now go to {} as {} ({}), until you log out.", remote.url, person.name, person.role);
        Ok(out.done(&person, &message)?)
    }
}

/// The browser brings it to a port of this machine. One on another machine cannot, so its address can be pasted instead.
fn code_from_browser(gateway: &str, challenge: &str) -> anyhow::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let port = listener.local_addr()?.port();
    note(&format!("Open this in your browser:\n\n  {gateway}/login?port={port}&challenge={challenge}\n"));
    note("If the browser is on another machine, its last page will not load. Paste that page's address here.");
    let code_in =
        |line: &str| Some(line.split_once("?code=")?.1.chars().take_while(char::is_ascii_hexdigit).collect::<String>());
    let (brought, codes) = mpsc::channel();
    let pasted = brought.clone();
    thread::spawn(move || {
        io::stdin().lines().map_while(Result::ok).find_map(|line| code_in(&line)).map(|code| pasted.send(code))
    });
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.set_read_timeout(Some(REQUEST_TIMEOUT));
            let head: Vec<_> = BufReader::new((&stream).take(64 << 10))
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            if let Some(code) = head.first().and_then(|line| code_in(line)) {
                let _ = stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\nconnection: close\r\n\r\nGo back to the terminal.\n");
                return drop(brought.send(code));
            }
        }
    });
    codes.recv_timeout(BROWSER_TIMEOUT).context("no browser has signed in within ten minutes. Try again")
}

pub(super) fn logout(Context { door, .. }: &Context) -> anyhow::Result<()> {
    let told = Remote::of(&door.home).and_then(|remote| remote.map(|_| door.list::<()>(requests::SignOut)).transpose());
    note(if Remote::forget(&door.home)? { "Logged out." } else { "You were not logged in." });
    match told {
        Ok(_) | Err(DoorError::SignedOut(_)) => Ok(()),
        Err(error) => Err(anyhow::Error::from(error).context("the gateway keeps the sign-in until it is idle")),
    }
}
