//! Secrets that an agent names and never sees.

use serde::{Deserialize, Serialize};

use crate::{Actor, Connection, ConnectionId, SecretId};

/// Its name and its place together identify it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NamedSecret {
    pub name: String,
    pub place: SecretPlace,
    pub source: SecretSource,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SecretPlace {
    Connection(ConnectionId),
    Tag(String),
}

impl SecretPlace {
    pub fn includes(&self, connection: &Connection) -> bool {
        match self {
            Self::Connection(id) => *id == connection.id,
            Self::Tag(tag) => connection.tags.contains(tag),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum SecretSource {
    Stored {
        value: SecretId,
    },
    Vault {
        entry: VaultEntry,
        token: SecretId,
    },
    /// Its text is in the secret store, since it may hold a credential.
    Command {
        command: SecretId,
    },
}

impl SecretSource {
    /// Its one entry in the secret store.
    pub fn stored(&self) -> SecretId {
        let (Self::Stored { value: id } | Self::Vault { token: id, .. } | Self::Command { command: id }) = self;
        *id
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Stored { .. } => "stored".into(),
            Self::Vault { entry: VaultEntry { address, path, field }, .. } => format!("Vault {address} {path}#{field}"),
            Self::Command { .. } => "a command's output".into(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VaultEntry {
    pub address: String,
    /// As `vault kv get` takes it.
    pub path: String,
    pub field: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SecretSet {
    pub by: Actor,
    pub secret: NamedSecret,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SecretRemoved {
    pub by: Actor,
    pub name: String,
    pub place: SecretPlace,
}
