//! The private keys and certificates that imported hosts log in with.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use sshledger_keys as keys;
use sshledger_ledger::{Secret, hosts::KeyError};

use super::Ask;
use crate::{
    operator::{ImportedHost, LoginChange},
    text_file::text_file,
};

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

    /// Gives the host this key, with the first certificate that is for it: one of those named, or the one beside it.
    pub fn log_in(
        &mut self,
        host: &mut ImportedHost,
        file: &Path,
        own_passphrase: Option<Secret>,
        certificates: &[PathBuf],
    ) -> Result<(), Unusable> {
        if !self.reads_files {
            return Err(Unusable::OutOfReach);
        }
        let (login, fingerprint) = match own_passphrase {
            Some(passphrase) => open(file, Some(passphrase), self.ask),
            None => {
                self.seen.entry(file.into()).or_insert_with(|| open(file, self.passphrase.clone(), self.ask)).clone()
            }
        }?;
        let mut beside = file.as_os_str().to_owned();
        beside.push("-cert.pub");
        let candidates = certificates.iter().cloned().chain([beside.into()]);
        host.certificate = candidates
            .filter_map(|file| text_file(&file).ok())
            .find(|certificate| keys::check_certificate(certificate, &fingerprint).is_ok());
        if host.certificate.is_none() && !certificates.is_empty() {
            host.notes.push(format!("no CertificateFile holds a certificate for {}", file.display()));
        }
        host.login = Some(login);
        Ok(())
    }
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
