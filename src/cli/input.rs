//! Reading secrets, answers and small files from the person.

use std::{
    io,
    io::{BufRead, IsTerminal, Read, Write},
};

use anyhow::{bail, ensure};
use console::Term;
use sshledger_admin::operator::Consent;
use sshledger_engine::SECRET_BYTES;
use sshledger_ledger::Secret;
use sshledger_replay::visible::visible;

use crate::control::{Door, DoorError};

const LINE_BYTES: u64 = 4096;

/// From a hidden prompt at a terminal, and else the next line of standard input.
pub fn secret(prompt: &str) -> anyhow::Result<Secret> {
    let text = if can_prompt() { typed(prompt)? } else { line()? };
    if text.is_empty() {
        bail!("{prompt}: nothing was given. Type it at the prompt, or pipe it to standard input");
    }
    Ok(text.into())
}

/// Like [`secret`], but typed twice, since a slip could lock the home.
pub fn new_password(prompt: &str) -> anyhow::Result<Secret> {
    let chosen = secret(prompt)?;
    if can_prompt() {
        ensure!(secret("Repeat the password")?.expose() == chosen.expose(), "the two differ, so nothing was changed");
    }
    Ok(chosen)
}

pub fn can_prompt() -> bool {
    io::stdin().is_terminal() && Term::stderr().is_term()
}

pub fn typed(prompt: &str) -> io::Result<String> {
    write!(io::stderr(), "{prompt}: ")?;
    Term::stderr().read_secure_line()
}

/// Like [`secret`], but all of standard input, without the line ends that close it. With no terminal to ask at, its last
/// line is the person's password, if `door` needs one.
pub fn whole_secret(prompt: &str, door: &Door) -> anyhow::Result<Secret> {
    if io::stdin().is_terminal() {
        return secret(prompt);
    }
    let has_password = door.asks_password() && !Term::stderr().is_term();
    has_password.then(super::password::forbid_tracing).transpose()?;
    let text = io::read_to_string(io::stdin().take(2 * SECRET_BYTES as u64));
    let text = text.map_err(|_| anyhow::anyhow!("{prompt}: standard input is not UTF-8 text"))?;
    let mut text = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    if let Some((value, password)) = text.rsplit_once('\n').filter(|_| has_password) {
        door.take_password(password.to_owned().into());
        text = value.trim_end_matches(['\r', '\n']);
    }
    ensure!(!text.is_empty(), "{prompt}: nothing was given. Type it at the prompt, or pipe it to standard input");
    Ok(text.to_owned().into())
}

pub fn answer(question: &str) -> io::Result<String> {
    write!(io::stderr(), "{question} ")?;
    Ok(line()?.trim().to_owned())
}

/// The option of a command whose change may erase something.
#[derive(Clone, Copy, clap::Args)]
pub struct Yes {
    /// Do not ask before retention is shortened
    #[arg(long, short)]
    yes: bool,
}

impl Yes {
    /// Makes the request again if it needs the person's consent, and they give it.
    pub fn ask<T>(self, request: impl Fn(Consent) -> anyhow::Result<T>) -> anyhow::Result<T> {
        let at_first = if io::stdin().is_terminal() { Consent::CanBeAsked } else { Consent::Unattended };
        let outcome = request(if self.yes { Consent::Given } else { at_first });
        match outcome.as_ref().err().and_then(anyhow::Error::downcast_ref) {
            Some(DoorError::NeedsConsent(what)) if at_first == Consent::CanBeAsked => {
                ensure!(confirm(&format!("{} Go ahead?", visible(what)))?, "nothing was changed");
                request(Consent::Given)
            }
            _ => outcome,
        }
    }
}

/// No, unless the answer is yes.
pub fn confirm(question: &str) -> io::Result<bool> {
    yes_or_no(question, false)
}

/// Enter gives the `usual` answer. At a terminal, it asks again after anything that is neither yes nor no.
pub fn yes_or_no(question: &str, usual: bool) -> io::Result<bool> {
    loop {
        match answer(&format!("{question} {}", if usual { "[Y/n]" } else { "[y/N]" }))?.to_ascii_lowercase().as_str() {
            "" => return Ok(usual),
            "y" | "yes" => return Ok(true),
            other if matches!(other, "n" | "no") || !io::stdin().is_terminal() => return Ok(false),
            _ => {}
        }
    }
}

fn line() -> io::Result<String> {
    let mut line = String::new();
    io::stdin().lock().take(LINE_BYTES).read_line(&mut line)?;
    Ok(line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
}
