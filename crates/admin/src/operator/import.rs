//! Taking in hosts from another program's file. An import adds what is missing, and overwrites nothing.

use serde::{Deserialize, Serialize};
use sshledger_events::{Body, Connection, ConnectionId, HostKey, HostKeysTrusted, Login};
use sshledger_keys as keys;
use sshledger_projections::KnownConnection;
use sshledger_replay::query::LookupError;

use super::{Change, ConnectionChange, ConnectionView, LoginChange, Operator, OperatorError};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ImportedHost {
    pub name: String,
    pub user: String,
    pub host: String,
    pub port: u16,
    pub login: Option<LoginChange>,
    pub certificate: Option<String>,
    pub jump: Option<String>,
    pub proxy_command: Option<String>,
    pub host_key_alias: Option<String>,
    pub agent_socket: Option<String>,
    pub tags: Vec<String>,
    pub host_keys: Vec<HostKey>,
    /// The fingerprints of keys that must not be trusted.
    pub revoked: Vec<String>,
    /// What the reader of the file has to say about it.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ImportOutcome {
    Added,
    Updated,
    Unchanged,
    #[default]
    Skipped,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ImportResult {
    pub name: String,
    pub outcome: ImportOutcome,
    pub user: Option<String>,
    pub host: Option<String>,
    pub port: Option<u16>,
    pub jump: Option<String>,
    pub login: Option<String>,
    pub host_key_trusted: bool,
    pub notes: Vec<String>,
}

impl ImportOutcome {
    pub fn word(self) -> &'static str {
        match self {
            Self::Added => "added",
            Self::Updated => "updated",
            Self::Unchanged => "unchanged",
            Self::Skipped => "skipped",
        }
    }
}

impl ImportResult {
    pub fn skipped(name: String, why: String) -> Self {
        Self { name, notes: vec![why], ..Self::default() }
    }

    fn new(view: ConnectionView, outcome: ImportOutcome, notes: Vec<String>) -> Self {
        let ConnectionView { name, user, host, port, jump, login, host_key_trusted, .. } = view;
        let (user, host, port, login) = (Some(user), Some(host), Some(port), Some(login));
        Self { name, outcome, user, host, port, jump, login, host_key_trusted, notes }
    }
}

impl Operator {
    /// A jump host must come before the hosts behind it.
    pub async fn import_connections(&self, hosts: Vec<ImportedHost>) -> Result<Vec<ImportResult>, OperatorError> {
        let mut change = self.change().await;
        let mut results: Vec<ImportResult> = Vec::new();
        for host in hosts {
            let name = host.name.clone();
            // A connection of that name may exist and lead elsewhere.
            let jump_skipped = results
                .iter()
                .any(|done| done.outcome == ImportOutcome::Skipped && Some(&done.name) == host.jump.as_ref());
            results.push(if jump_skipped {
                ImportResult::skipped(name, "its jump host was skipped".into())
            } else {
                match self.import(&mut change, host).await {
                    Err(error @ (OperatorError::Log(_) | OperatorError::Secret(_))) => return Err(error),
                    done => done.unwrap_or_else(|why| ImportResult::skipped(name, why.to_string())),
                }
            });
        }
        Ok(results)
    }

    async fn import(&self, change: &mut Change<'_>, mut imported: ImportedHost) -> Result<ImportResult, OperatorError> {
        // From another machine, it names a socket there. The host's other logins may still do.
        if !self.is_at_the_home() && imported.agent_socket.take().is_some() {
            imported
                .notes
                .push("its IdentityAgent was left out, since only an admin at the gateway can set one".into());
        }
        let ImportedHost {
            name,
            user,
            host,
            port,
            login,
            certificate,
            jump,
            proxy_command,
            host_key_alias,
            agent_socket,
            tags,
            host_keys,
            revoked,
            notes,
        } = imported;
        let host_keys = host_keys.iter().map(|key| keys::parse_host_key(&key.key, key.authority));
        let host_keys = host_keys.collect::<Result<Vec<_>, _>>()?;
        let configuration = change.configuration.clone();
        let named = |name: &str| configuration.connection_named(name);
        let missing =
            |jump: &str| OperatorError::from(LookupError::NotFound { kind: "connection", wanted: jump.into() });
        let jump =
            jump.map(|jump| named(&jump).map(|known| known.connection.id).ok_or_else(|| missing(&jump))).transpose()?;
        let credentials = ConnectionChange { login, certificate, agent_socket, ..ConnectionChange::default() };

        let (mut outcome, view) = match named(&name) {
            None => {
                let id = ConnectionId::fresh(|id| configuration.connections_ever().contains_key(&id));
                let new = Connection {
                    jump,
                    proxy_command,
                    host_key_alias,
                    ..Connection::new(id, name, user, host, port, Login::Unset)
                };
                let given = ConnectionChange { add_tags: tags, ..credentials };
                (ImportOutcome::Added, self.set_connection(change, new, given).await?)
            }
            Some(KnownConnection { connection: old, .. })
                if (&old.user, old.port, old.jump, &old.proxy_command) != (&user, port, jump, &proxy_command)
                    || !old.host.eq_ignore_ascii_case(&host) =>
            {
                return Ok(ImportResult::skipped(
                    name,
                    "a connection of this name leads elsewhere, and was kept".into(),
                ));
            }
            Some(known) => {
                let old = &known.connection;
                let lacks_login = old.login == Login::Unset && credentials.login.is_some();
                let host_key_alias = host_key_alias.filter(|_| old.host_key_alias.is_none());
                if lacks_login || host_key_alias.is_some() {
                    let credentials = if lacks_login { credentials } else { ConnectionChange::default() };
                    let given = ConnectionChange { host_key_alias, ..credentials };
                    (ImportOutcome::Updated, self.set_connection(change, old.clone(), given).await?)
                } else {
                    (ImportOutcome::Unchanged, ConnectionView::new(&configuration, known))
                }
            }
        };

        let mut keys = view.host_keys.clone();
        keys.retain(|key| !revoked.contains(&key.fingerprint));
        if keys.is_empty() {
            keys = host_keys;
        }
        if keys != view.host_keys {
            change.commit(Some(view.id), None, Body::HostKeysTrusted(HostKeysTrusted { by: self.by(), keys })).await?;
            if outcome == ImportOutcome::Unchanged {
                outcome = ImportOutcome::Updated;
            }
        }
        let notes = if outcome == ImportOutcome::Unchanged && view.login != "none" && view.host_key_trusted {
            Vec::new()
        } else {
            notes
        };
        let notes = if outcome == ImportOutcome::Added { [notes, view.warnings].concat() } else { notes };
        Ok(ImportResult::new(self.connection(&view.name)?, outcome, notes))
    }
}
