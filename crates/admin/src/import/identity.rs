//! The private keys and certificates that imported hosts log in with.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use sshledger_keys as keys;
use sshledger_ledger::{Secret, hosts::KeyError};

use super::Ask;
use crate::{operator::LoginChange, text_file::text_file};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Unusable {
    #[error("{0}")]
    Unreadable(String),
    #[error("{} is encrypted; import again with --passphrase-stdin", .0.display())]
    Encrypted(PathBuf),
    #[error("{}: {}", .0.display(), .1)]
    Key(PathBuf, KeyError),
    #[error("its key file was not read")]
    OutOfReach,
}

/// A key that could be opened, and its fingerprint.
type Opened = (LoginChange, String);

/// Many hosts share a key, and its passphrase is asked for once.
pub struct Identities {
    passphrase: Option<Secret>,
    seen: HashMap<PathBuf, Result<Opened, Unusable>>,
    reads_files: bool,
    ask: Ask,
}

impl Identities {
    pub fn new(passphrase: Option<Secret>, ask: Ask) -> Self {
        Self { passphrase, seen: HashMap::new(), reads_files: true, ask }
    }

    pub fn out_of_reach() -> Self {
        Self { reads_files: false, ..Self::new(None, |_| None) }
    }

    pub fn open(&mut self, file: &Path, own_passphrase: Option<Secret>) -> Result<Opened, Unusable> {
        if !self.reads_files {
            return Err(Unusable::OutOfReach);
        }
        match own_passphrase {
            Some(passphrase) => open(file, Some(passphrase), self.ask),
            None => {
                self.seen.entry(file.into()).or_insert_with(|| open(file, self.passphrase.clone(), self.ask)).clone()
            }
        }
    }
}

/// The first certificate for the key in `file`: one of those named, or the one beside it, or the file itself.
pub fn certificate_of(file: &Path, fingerprint: &str, named: &[PathBuf]) -> Option<String> {
    let private = if file.extension().is_some_and(|it| it == "pub") { file.with_extension("") } else { file.into() };
    let candidates = named.iter().cloned().chain([with_suffix(&private, "-cert.pub"), file.into()]);
    let mut texts = candidates.filter_map(|file| Some(text_file(&file).ok()?.trim().lines().next()?.to_owned()));
    texts.find(|certificate| keys::check_certificate(certificate, fingerprint).is_ok())
}

/// The login by which an SSH agent signs in place of this file. As in ssh, it may be either half of the key.
pub fn in_agent(file: &Path) -> Option<Opened> {
    let text = |file: &Path| text_file(file).ok();
    let half = text(file).and_then(|key| keys::public_half(&key.into()));
    [half, text(file), text(&with_suffix(file, ".pub"))].into_iter().flatten().find_map(|public_key| {
        let fingerprint = keys::public_fingerprint(&public_key).ok()?;
        Some((LoginChange::AgentKey { public_key }, fingerprint))
    })
}

fn with_suffix(file: &Path, suffix: &str) -> PathBuf {
    let mut name = file.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn open(file: &Path, passphrase: Option<Secret>, ask: Ask) -> Result<Opened, Unusable> {
    let key = Secret::from(text_file(file).map_err(|error| Unusable::Unreadable(format!("{error:#}")))?);
    let (fingerprint, passphrase) = match keys::key_fingerprint(&key.0, None) {
        Err(KeyError::NeedsPassphrase) => {
            let passphrase = passphrase.or_else(|| ask(file)).ok_or_else(|| Unusable::Encrypted(file.into()))?;
            (keys::key_fingerprint(&key.0, Some(&passphrase.0)), Some(passphrase))
        }
        unencrypted => (unencrypted, None),
    };
    Ok((LoginChange::Key { key, passphrase }, fingerprint.map_err(|error| Unusable::Key(file.into(), error))?))
}
