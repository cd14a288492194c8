//! What a connection logs in with: as a person gives it, as it is stored, and as it is shown.

use serde::{Deserialize, Serialize};
use sshledger_events::{Login, SecretId};
use sshledger_keys as keys;
use sshledger_ledger::{Secret, hosts::KeyError};

use super::OperatorError;
use crate::Gateway;

pub const MOST_LOGINS: usize = 16;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum LoginChange {
    Key {
        key: Secret,
        passphrase: Option<Secret>,
    },
    Password(Secret),
    Agent,
    /// `public_key` may also be a certificate.
    AgentKey {
        public_key: String,
    },
    Authority,
    Several(Vec<LoginChange>),
}

impl LoginChange {
    pub(super) fn has(&self, is_wanted: fn(&Self) -> bool) -> bool {
        match self {
            Self::Several(logins) => logins.iter().any(|login| login.has(is_wanted)),
            one => is_wanted(one),
        }
    }

    /// It logs in with what the gateway has, and with nothing that its sender gave.
    pub(super) fn is_the_gateways(&self) -> bool {
        self.has(|login| matches!(login, Self::Agent | Self::AgentKey { .. } | Self::Authority))
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LoginView {
    /// `key`, `certificate`, `password`, `agent` or `ca`.
    pub login: String,
    pub key_fingerprint: Option<String>,
}

impl LoginView {
    pub(super) fn new(single: &Login) -> Self {
        let login = match single {
            Login::Key { certificate: None, .. } => "key",
            Login::Key { .. } => "certificate",
            Login::Password { .. } => "password",
            Login::Authority => "ca",
            Login::Agent | Login::AgentKey { .. } => "agent",
            Login::Unset | Login::Several { .. } => "none",
        };
        Self { login: login.into(), key_fingerprint: single.fingerprint().map(Into::into) }
    }
}

/// Stores the secrets of `given`, and adds it to `kept`. A password, or a key that is there already, replaces the old.
pub(super) fn store(gateway: &Gateway, kept: &[Login], given: LoginChange) -> Result<Login, OperatorError> {
    let (mut logins, mut to_add) = (kept.to_vec(), vec![given]);
    while let Some(given) = to_add.pop() {
        let login = match given {
            LoginChange::Several(several) if several.len() > MOST_LOGINS => return Err(OperatorError::TooManyLogins),
            LoginChange::Several(several) => {
                to_add.extend(several.into_iter().rev());
                continue;
            }
            LoginChange::Key { key, passphrase } => {
                let fingerprint = keys::key_fingerprint(&key.0, passphrase.as_ref().map(|passphrase| &passphrase.0))?;
                let passphrase = passphrase.map(|passphrase| store_secret(gateway, &passphrase)).transpose()?;
                Login::Key { key: store_secret(gateway, &key)?, passphrase, fingerprint, certificate: None }
            }
            LoginChange::Password(password) => Login::Password { password: store_secret(gateway, &password)? },
            LoginChange::Agent => Login::Agent,
            LoginChange::Authority => Login::Authority,
            LoginChange::AgentKey { public_key } => Login::AgentKey {
                fingerprint: keys::public_fingerprint(&public_key)?,
                certificate: keys::user_certificate(&public_key).ok().and_then(|it| it.to_openssh().ok()),
            },
        };
        let same_kind = |old: &Login| std::mem::discriminant(old) == std::mem::discriminant(&login);
        logins.retain(|old| !same_kind(old) || old.fingerprint() != login.fingerprint());
        logins.push(login);
        if logins.len() > MOST_LOGINS {
            return Err(OperatorError::TooManyLogins);
        }
    }
    Ok(Login::from_each(logins))
}

/// With each line of `certificates` on the key that it certifies.
pub(super) fn certified(login: &Login, certificates: &str) -> Result<Login, OperatorError> {
    let mut logins = login.each().to_vec();
    if logins.iter().all(|login| login.fingerprint().is_none()) {
        return Err(OperatorError::CertificateWithoutKey);
    }
    for line in certificates.trim().split('\n').map(str::trim) {
        let certified = keys::fingerprint(keys::user_certificate(line)?.public_key());
        match logins.iter_mut().find(|login| login.fingerprint() == Some(&certified)) {
            Some(Login::Key { certificate, .. } | Login::AgentKey { certificate, .. }) => {
                *certificate = Some(line.into())
            }
            _ => return Err(KeyError::CertificateOfOtherKey(certified).into()),
        }
    }
    Ok(Login::from_each(logins))
}

pub(super) fn store_secret(gateway: &Gateway, secret: &Secret) -> Result<SecretId, OperatorError> {
    match secret.expose() {
        "" => Err(OperatorError::EmptyPassword),
        _ => Ok(gateway.ledger.secrets.put(secret)?),
    }
}
