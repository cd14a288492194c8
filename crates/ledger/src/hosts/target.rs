//! What it takes to log in to a host, and who is told of it.

use secrecy::SecretString;
use sshledger_events::{AgentId, Connection, ConnectionId, HostKey, Login, Seq, SshLogin, SudoAccess};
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
    Key {
        key: SecretString,
        passphrase: Option<SecretString>,
        certificate: Option<String>,
    },
    Password(SecretString),
    Agent,
    AgentKey {
        fingerprint: String,
        certificate: Option<String>,
    },
    /// `keys` are the authority's, the newest first. A jump host's certificate lets it `forward`.
    Authority {
        keys: Vec<SecretString>,
        key_id: String,
        forward: bool,
    },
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
            Self::Unset | Self::Agent | Self::AgentKey { .. } | Self::Authority { .. } => Vec::new(),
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
    /// For what a person does themselves, such as a test.
    pub fn target_of_person(
        &self,
        configuration: &Configuration,
        id: ConnectionId,
        person: &str,
    ) -> Result<Target, TargetError> {
        self.target_as(configuration, id, person, &format!("sshledger person={person}"))
    }

    pub fn target(
        &self,
        configuration: &Configuration,
        id: ConnectionId,
        agent: AgentId,
    ) -> Result<Target, TargetError> {
        let owner = configuration.owner(agent);
        self.target_as(
            configuration,
            id,
            owner,
            &format!("sshledger agent={} owner={owner}", configuration.agent_name(agent)),
        )
    }

    /// `person` is the one whose credentials a personal connection takes.
    fn target_as(
        &self,
        configuration: &Configuration,
        id: ConnectionId,
        person: &str,
        key_id: &str,
    ) -> Result<Target, TargetError> {
        let secret = |id| self.secrets.get(id).map(|secret| secret.0);
        let mut target = None;
        for KnownConnection { connection, trusted, .. } in configuration.route(id).into_iter().flatten().rev() {
            let connection = configuration.as_used_by(person, connection);
            let certified = || {
                let keys = configuration
                    .authorities
                    .iter()
                    .map(|authority| secret(authority.private_key))
                    .collect::<Result<_, _>>()?;
                Ok(LoginSecret::Authority { keys, key_id: key_id.into(), forward: connection.id != id })
            };
            let credentials = self.login_secret(&connection.login, &certified)?;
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

    fn login_secret(
        &self,
        login: &Login,
        certified: &dyn Fn() -> Result<LoginSecret, SecretError>,
    ) -> Result<LoginSecret, SecretError> {
        let secret = |id| self.secrets.get(id).map(|secret| secret.0);
        Ok(match login.clone() {
            Login::Unset => LoginSecret::Unset,
            Login::Agent => LoginSecret::Agent,
            Login::Authority => certified()?,
            Login::AgentKey { fingerprint, certificate } => LoginSecret::AgentKey { fingerprint, certificate },
            Login::Password { password } => LoginSecret::Password(secret(password)?),
            Login::Key { key, passphrase, certificate, .. } => {
                LoginSecret::Key { key: secret(key)?, passphrase: passphrase.map(secret).transpose()?, certificate }
            }
            Login::Several { logins } => LoginSecret::Several(
                logins.iter().map(|login| self.login_secret(login, certified)).collect::<Result<_, _>>()?,
            ),
        })
    }
}
