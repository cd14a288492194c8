//! What it takes to log in to a host, and who is told of it.

use secrecy::SecretString;
use sshledger_events::{Connection, ConnectionId, HostKey, Login, Seq, SshLogin, SudoAccess};
use sshledger_projections::{Configuration, KnownConnection};

use crate::{Ledger, SecretError};

/// A connection together with its secrets, as they are at the time of one call.
#[derive(Clone)]
pub struct Target {
    pub connection: Connection,
    pub trusted: Vec<HostKey>,
    pub credentials: LoginSecret,
    pub sudo_password: Option<SecretString>,
    pub jump: Option<Box<Target>>,
}

#[derive(Clone)]
pub enum LoginSecret {
    Unset,
    Key { key: SecretString, passphrase: Option<SecretString>, certificate: Option<String> },
    Password(SecretString),
    Agent,
    AgentKey { fingerprint: String, certificate: Option<String> },
    Several(Vec<LoginSecret>),
}

impl LoginSecret {
    /// The single logins that it consists of.
    pub fn each(&self) -> &[Self] {
        match self {
            Self::Unset => &[],
            Self::Several(logins) => logins,
            one => std::slice::from_ref(one),
        }
    }

    /// Its password and its keys' passphrases.
    pub fn passwords(&self) -> Vec<&SecretString> {
        match self {
            Self::Key { passphrase, .. } => Vec::from_iter(passphrase),
            Self::Password(password) => vec![password],
            Self::Several(logins) => logins.iter().flat_map(Self::passwords).collect(),
            Self::Unset | Self::Agent | Self::AgentKey { .. } => Vec::new(),
        }
    }
}

/// Records what happens to links. Neither method may block.
pub trait LinkRecorder: Send + Sync + 'static {
    /// `None` if the login could not be recorded: the link is then closed unused.
    fn logged_in(&self, connection: ConnectionId, login: SshLogin) -> Option<Seq>;
    fn host_key_refused(&self, connection: ConnectionId, offered: HostKey);
}

#[derive(Debug, thiserror::Error)]
pub enum TargetError {
    #[error("the connection, or one of its jump hosts, was removed")]
    Gone,
    #[error(transparent)]
    Secret(#[from] SecretError),
}

impl Ledger {
    /// `person` is the one whose credentials a personal connection takes.
    pub fn target(&self, configuration: &Configuration, id: ConnectionId, person: &str) -> Result<Target, TargetError> {
        let secret = |id| self.secrets.get(id).map(|secret| secret.0);
        let mut target = None;
        for KnownConnection { connection, trusted, .. } in configuration.route(id).into_iter().flatten().rev() {
            let connection = configuration.as_used_by(person, connection);
            let credentials = self.login_secret(&connection.login)?;
            let sudo_password = match connection.sudo {
                SudoAccess::Password { password } => Some(secret(password)?),
                SudoAccess::None | SudoAccess::Passwordless => None,
            };
            let jump = target.map(Box::new);
            target = Some(Target {
                connection: connection.into_owned(),
                trusted: trusted.clone(),
                credentials,
                sudo_password,
                jump,
            });
        }
        target.ok_or(TargetError::Gone)
    }

    fn login_secret(&self, login: &Login) -> Result<LoginSecret, SecretError> {
        let secret = |id| self.secrets.get(id).map(|secret| secret.0);
        Ok(match login.clone() {
            Login::Unset => LoginSecret::Unset,
            Login::Agent => LoginSecret::Agent,
            Login::AgentKey { fingerprint, certificate } => LoginSecret::AgentKey { fingerprint, certificate },
            Login::Password { password } => LoginSecret::Password(secret(password)?),
            Login::Key { key, passphrase, certificate, .. } => {
                LoginSecret::Key { key: secret(key)?, passphrase: passphrase.map(secret).transpose()?, certificate }
            }
            Login::Several { logins } => {
                LoginSecret::Several(logins.iter().map(|login| self.login_secret(login)).collect::<Result<_, _>>()?)
            }
        })
    }
}
