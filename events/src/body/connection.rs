//! Hosts: how the gateway reaches them, and which of their keys it trusts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Actor, ConnectionId, Guard, GuardLevel, Mode, Safeguards, SecretId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Connection {
    pub id: ConnectionId,
    pub name: String,
    pub host: String,
    pub port: u16,
    pub user: String,
    pub login: Login,
    pub jump: Option<ConnectionId>,
    /// Shell text that the gateway runs, and speaks SSH to, in place of connecting. Never together with `jump`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proxy_command: Option<String>,
    /// The name that the host's certificate must have, where it is not `host`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host_key_alias: Option<String>,
    /// The SSH agent's socket, where it is not the gateway's `SSH_AUTH_SOCK`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent_socket: Option<String>,
    pub sudo: SudoAccess,
    /// The shell that runs commands, where it is not `sh`.
    pub shell: Option<String>,
    /// Send commands as plain exec requests, for a host with a forced command or no POSIX shell.
    pub plain_exec: bool,
    pub old_algorithms: bool,
    pub description: String,
    pub tags: Vec<String>,
    pub mode: Mode,
    /// Only the guards that were set; the others are at their default.
    pub guards: BTreeMap<Guard, GuardLevel>,
    pub allow_inline_credentials: bool,
    /// Secrets that are known only by their form are recorded and returned as they are.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub masking_off: bool,
    /// Regular expressions for further text to mask.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mask_patterns: Vec<String>,
    /// Each person logs in with credentials of their own.
    #[serde(default)]
    pub personal: bool,
    #[serde(default)]
    pub safeguards: Safeguards,
    /// A call runs only once a witness has cosigned its dispatch.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub witnessed: bool,
}

impl Connection {
    /// A connection with every option at its default.
    pub fn new(id: ConnectionId, name: String, user: String, host: String, port: u16, login: Login) -> Self {
        Self {
            id,
            name,
            host,
            port,
            user,
            login,
            jump: None,
            proxy_command: None,
            host_key_alias: None,
            agent_socket: None,
            sudo: SudoAccess::None,
            shell: None,
            plain_exec: false,
            old_algorithms: false,
            description: String::new(),
            tags: Vec::new(),
            mode: Mode::Ask,
            guards: BTreeMap::new(),
            allow_inline_credentials: false,
            masking_off: false,
            mask_patterns: Vec::new(),
            personal: false,
            safeguards: Safeguards::default(),
            witnessed: false,
        }
    }

    pub fn guard_level(&self, guard: Guard) -> GuardLevel {
        self.guards.get(&guard).copied().unwrap_or(guard.default_level())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "method", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Login {
    /// Nothing to log in with yet.
    Unset,
    /// `certificate` is an OpenSSH user certificate, which is public.
    Key {
        key: SecretId,
        passphrase: Option<SecretId>,
        fingerprint: String,
        certificate: Option<String>,
    },
    Password {
        password: SecretId,
    },
    /// Every key of the SSH agent.
    Agent,
    /// One key of the SSH agent.
    AgentKey {
        fingerprint: String,
        certificate: Option<String>,
    },
    /// A certificate from the gateway's own authority, made for each login.
    Authority,
    /// Two or more of the others, for a host that takes one of them or wants more than one.
    Several {
        logins: Vec<Login>,
    },
}

impl Login {
    pub fn from_each(mut logins: Vec<Self>) -> Self {
        if logins.len() > 1 { Self::Several { logins } } else { logins.pop().unwrap_or(Self::Unset) }
    }

    /// The single logins that it consists of.
    pub fn each(&self) -> &[Self] {
        match self {
            Self::Unset => &[],
            Self::Several { logins } => logins,
            one => std::slice::from_ref(one),
        }
    }

    /// What it needs of the secret store. Whatever this leaves out is swept away at the next start.
    pub fn secrets(&self) -> Vec<Option<SecretId>> {
        match self {
            Self::Key { key, passphrase, .. } => vec![Some(*key), *passphrase],
            Self::Password { password } => vec![Some(*password)],
            Self::Several { logins } => logins.iter().flat_map(Self::secrets).collect(),
            Self::Unset | Self::Agent | Self::AgentKey { .. } | Self::Authority => Vec::new(),
        }
    }

    /// Its password and its keys' passphrases.
    pub fn passwords(&self) -> Vec<SecretId> {
        match self {
            Self::Key { passphrase, .. } => Vec::from_iter(*passphrase),
            Self::Password { password } => vec![*password],
            Self::Several { logins } => logins.iter().flat_map(Self::passwords).collect(),
            Self::Unset | Self::Agent | Self::AgentKey { .. } | Self::Authority => Vec::new(),
        }
    }

    /// Of a login with one key.
    pub fn fingerprint(&self) -> Option<&str> {
        match self {
            Self::Key { fingerprint, .. } | Self::AgentKey { fingerprint, .. } => Some(fingerprint),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum SudoAccess {
    None,
    /// A test found that sudo asks this account for no password.
    Passwordless,
    Password {
        password: SecretId,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HostKey {
    /// `<algorithm> <base64>`, as in `known_hosts`.
    pub key: String,
    /// `SHA256:…`, as `ssh-keygen -l` prints it.
    pub fingerprint: String,
    /// The key signs host certificates, and is not the host's own.
    pub authority: bool,
}

/// One SSH login, with what it takes to find it in the host's own log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SshLogin {
    pub host: String,
    pub port: u16,
    pub user: String,
    /// Absent behind a jump host or a proxy command, which picks the port itself.
    pub source_address: Option<String>,
    pub source_port: Option<u16>,
    /// `publickey`, `password` or `keyboard-interactive`, or several of them with commas between.
    pub method: String,
    pub host_key_fingerprint: String,
    pub client_key_fingerprint: Option<String>,
    /// The key id and the serial of a certificate from the gateway's own authority.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub serial: Option<u64>,
}

/// The keys that sign the gateway's login certificates, the newest first. There are two during a rotation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AuthoritiesSet {
    pub by: Actor,
    pub authorities: Vec<Authority>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Authority {
    /// `<algorithm> <base64>`.
    pub key: String,
    pub fingerprint: String,
    pub private_key: SecretId,
}

/// The header's connection told where one of its accounts has its home directory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HomeLearned {
    pub user: String,
    #[serde(flatten)]
    pub home: AccountHome,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AccountHome {
    /// What `~` stands for.
    pub path: String,
    /// The same, with symbolic links followed.
    pub real_path: String,
}
