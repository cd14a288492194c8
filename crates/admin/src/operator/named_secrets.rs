//! Setting, listing and removing named secrets. A value is taken and never shown.

use serde::{Deserialize, Serialize};
use sshledger_engine::{SourceError, read_command, read_vault};
use sshledger_events::{Body, NamedSecret, SecretPlace, SecretRemoved, SecretSet, SecretSource, VaultEntry};
use sshledger_ledger::Secret;
use sshledger_projections::Configuration;

use super::{Operator, OperatorError, check_name, find_connection};

#[derive(Debug, thiserror::Error)]
pub enum NamedSecretError {
    #[error("name either a connection or a tag for the secret")]
    Place,
    #[error("there is no secret {0}. `sshledger secret list` shows those that there are")]
    Unknown(String),
    #[error("several secrets are named {0}. Say which, with its connection or tag")]
    Several(String),
    #[error("the secret was not set: {0}")]
    Source(#[from] SourceError),
    #[error("a command as a secret's source would run on the gateway's machine, so it can be set only there")]
    CommandFromAfar,
    #[error("a rule gives a secret as NAME or VARIABLE=NAME, with the name from `sshledger secret list`")]
    Use,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SecretName {
    pub name: String,
    pub connection: Option<String>,
    pub tag: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum GivenSource {
    Value(Secret),
    Vault { entry: VaultEntry, token: Secret },
    Command(Secret),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SecretView {
    pub name: String,
    pub connection: Option<String>,
    pub tag: Option<String>,
    pub source: String,
    /// The connections that have it.
    pub connections: Vec<String>,
}

impl SecretView {
    fn new(configuration: &Configuration, secret: &NamedSecret) -> Self {
        let (connection, tag) = match &secret.place {
            SecretPlace::Connection(id) => (Some(configuration.connection_name(*id)), None),
            SecretPlace::Tag(tag) => (None, Some(tag.clone())),
        };
        let having = configuration.connections().map(|known| &known.connection);
        let having = having.filter(|each| configuration.secrets_meant(each, &secret.name).contains(&secret));
        let connections = having.map(|each| each.name.clone()).collect();
        Self { name: secret.name.clone(), connection, tag, source: secret.source.describe(), connections }
    }

    pub fn place(&self) -> String {
        self.connection.clone().or(self.tag.as_ref().map(|tag| format!("the tag {tag}"))).unwrap_or_default()
    }
}

impl SecretName {
    fn name(&self) -> String {
        self.name.trim().to_ascii_lowercase()
    }

    fn place(&self, configuration: &Configuration) -> Result<Option<SecretPlace>, OperatorError> {
        Ok(match (&self.connection, &self.tag) {
            (Some(name), None) => Some(SecretPlace::Connection(find_connection(configuration, name)?.connection.id)),
            (None, Some(tag)) => Some(check_name("tag", tag).map(|()| SecretPlace::Tag(tag.to_ascii_lowercase()))?),
            (None, None) => None,
            (Some(_), Some(_)) => return Err(NamedSecretError::Place.into()),
        })
    }
}

impl Operator {
    pub fn named_secrets(&self) -> Vec<SecretView> {
        let configuration = self.configuration();
        configuration.named_secrets.iter().map(|secret| SecretView::new(&configuration, secret)).collect()
    }

    /// A reference is read once now, so that a wrong one shows before any call needs it.
    pub async fn set_secret(&self, which: SecretName, mut given: GivenSource) -> Result<SecretView, OperatorError> {
        check_name("secret's name", &which.name())?;
        which.place(&self.configuration())?.ok_or(NamedSecretError::Place)?;
        let tried = match &mut given {
            GivenSource::Value(value) => SourceError::check(value.expose()),
            GivenSource::Vault { entry, token } => {
                entry.path = entry.path.trim().trim_matches('/').into();
                // The address stays in the log.
                let is_bare = !entry.address.contains(['@', '?', '#']);
                if is_bare { read_vault(entry, token).await.map(drop) } else { Err(SourceError::Address) }
            }
            GivenSource::Command(_) if !self.is_at_the_home() => return Err(NamedSecretError::CommandFromAfar.into()),
            GivenSource::Command(command) => read_command(command).await.map(drop),
        };
        tried.map_err(NamedSecretError::from)?;

        let (mut change, store) = (self.change().await, &self.gateway.ledger.secrets);
        let place = which.place(&self.configuration())?.ok_or(NamedSecretError::Place)?;
        let source = match given {
            GivenSource::Value(value) => SecretSource::Stored { value: store.put(&value)? },
            GivenSource::Vault { entry, token } => SecretSource::Vault { entry, token: store.put(&token)? },
            GivenSource::Command(command) => SecretSource::Command { command: store.put(&command)? },
        };
        let secret = NamedSecret { name: which.name(), place, source };
        change.commit(None, None, Body::SecretSet(SecretSet { by: self.by(), secret: secret.clone() })).await?;
        Ok(SecretView::new(&self.configuration(), &secret))
    }

    /// Its place can be left out where the name is set only once.
    pub async fn remove_secret(&self, which: SecretName) -> Result<SecretView, OperatorError> {
        let mut change = self.change().await;
        let (configuration, name) = (self.configuration(), which.name());
        let place = which.place(&configuration)?;
        let is_meant =
            |secret: &&NamedSecret| secret.name == name && place.as_ref().is_none_or(|place| *place == secret.place);
        let secret = match configuration.named_secrets.iter().filter(is_meant).collect::<Vec<_>>()[..] {
            [secret] => secret,
            [] => {
                let there = place.map(|place| format!(" {}", configuration.place_in_words(&place)));
                return Err(NamedSecretError::Unknown(name + &there.unwrap_or_default()).into());
            }
            _ => return Err(NamedSecretError::Several(name).into()),
        };
        let removed = SecretRemoved { by: self.by(), name, place: secret.place.clone() };
        change.commit(None, None, Body::SecretRemoved(removed)).await?;
        Ok(SecretView::new(&configuration, secret))
    }
}
