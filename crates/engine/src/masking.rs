//! Which secrets are kept out of what a call records, and the values of the named ones.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use sshledger_events::{AgentId, Connection, NamedSecret, SecretId, SecretSource};
use sshledger_ledger::{Env, Ledger, Secret, hosts::Target};
use sshledger_masking::{Known, Masker, REDACTED, Rules, SHORTEST_WITHIN_A_WORD, redact_credentials};
use sshledger_policy as policy;
use sshledger_projections::Configuration;

use crate::{CallError, read_command, read_vault, stored_passwords::StoredPasswords};

/// In [`Given`], it starts the key of a named secret. No variable can have such a name.
const NAMED: &str = "secret:";

/// The secrets that a command was given. A job keeps them, to mask its log.
#[derive(Default)]
pub(crate) struct Given(pub Env);

pub(crate) struct Masking {
    ledger: Arc<Ledger>,
    /// What each reference last gave, so that it is also masked in calls that do not use it.
    last_read: Mutex<HashMap<SecretId, Secret>>,
}

/// For an agent's prose, and for a command that will not run.
pub(crate) fn mask_text(text: &mut String, env: &Env) {
    if let Some(masked) = redact_credentials(text) {
        *text = masked;
    }
    for (_, secret) in env.iter().filter(is_secret) {
        *text = text.replace(secret.expose(), REDACTED);
    }
}

pub(crate) fn redactions_in(content: &[u8]) -> usize {
    memchr::memmem::find_iter(content, REDACTED).count()
}

/// A shorter value would match by chance.
fn is_secret((name, value): &(&String, &Secret)) -> bool {
    value.expose().len() >= SHORTEST_WITHIN_A_WORD && policy::looks_secret(name)
}

/// A program may print a value of several lines indented, numbered or in part.
fn long_lines(Known { value, name, .. }: &Known) -> impl Iterator<Item = Known> {
    let lines = value.expose_secret().lines().map(str::trim).filter(|line| line.len() >= SHORTEST_WITHIN_A_WORD);
    lines.map(|line| Known { value: line.into(), name: name.clone(), is_given: false })
}

impl Masking {
    pub fn new(ledger: Arc<Ledger>) -> Self {
        Self { ledger, last_read: Mutex::default() }
    }

    /// Reads the secrets that a command names, and adds their variables to `env`.
    pub async fn give(
        &self,
        configuration: &Configuration,
        connection: &Connection,
        wanted: &BTreeMap<String, String>,
        env: &mut Env,
    ) -> Result<Given, CallError> {
        let mut given: Env = env.iter().filter(is_secret).map(|(name, value)| (name.clone(), value.clone())).collect();
        for (variable, name) in wanted {
            let key = format!("{NAMED}{name}");
            let value = match (given.get(&key), &configuration.secrets_meant(connection, name)[..]) {
                (Some(value), _) => value.clone(),
                (None, [secret]) => self.read(secret).await?,
                (None, _) => return Err(policy::Objection::UnknownSecret(variable.clone()).into()),
            };
            env.insert(variable.clone(), value.clone());
            given.insert(key, value);
        }
        Ok(Given(given))
    }

    async fn read(&self, NamedSecret { name, source, .. }: &NamedSecret) -> Result<Secret, CallError> {
        let stored = self.ledger.secrets.get(source.stored())?;
        let value = match source {
            SecretSource::Stored { .. } => return Ok(stored),
            SecretSource::Vault { entry, .. } => read_vault(entry, &stored).await,
            SecretSource::Command { .. } => read_command(&stored).await,
        };
        let value = value.map_err(|cause| CallError::SecretUnavailable { name: name.clone(), cause })?;
        let (configuration, mut last_read) = (self.ledger.configuration(), self.last_read.lock());
        last_read.retain(|id, _| configuration.named_secrets.iter().any(|secret| secret.source.stored() == *id));
        last_read.insert(source.stored(), value.clone());
        Ok(value)
    }

    /// For what the command was given, the connection's named secrets, the passwords of the host and of those on the way
    /// to it, the agent's other long passwords, and whatever the connection masks by its form.
    pub fn masker(&self, agent: AgentId, target: &Target, Given(given): &Given) -> Result<Masker, CallError> {
        let configuration = self.ledger.configuration();
        let unnamed = |value: &SecretString| Known { value: value.clone(), name: None, is_given: false };
        let mut known = Vec::new();
        for (key, Secret(value)) in given.iter().rev() {
            let name = key.strip_prefix(NAMED).map(str::to_owned);
            known.push(Known { is_given: name.is_some(), name, value: value.clone() });
        }
        for NamedSecret { name, source, .. } in configuration.secrets_on(&target.connection) {
            let value = match source {
                SecretSource::Stored { value } => self.ledger.secrets.get(*value).ok(),
                _ => self.last_read.lock().get(&source.stored()).cloned(),
            };
            known.extend(value.map(|Secret(value)| Known {
                is_given: value.expose_secret().len() >= SHORTEST_WITHIN_A_WORD,
                name: Some(name.clone()),
                value,
            }));
        }
        let lines: Vec<_> = known.iter().filter(|known| known.name.is_some()).flat_map(long_lines).collect();
        known.extend(lines);
        for hop in std::iter::successors(Some(target), |hop| hop.jump.as_deref()) {
            known.extend(hop.credentials.passwords().into_iter().chain(&hop.sudo_password).map(unnamed));
        }
        let others = StoredPasswords::of_agent(&self.ledger, &configuration, agent).long_ones();
        known.extend(others.map(|password| unnamed(&password.0)));
        let mut seen = HashSet::new();
        known.retain(|known| seen.insert(blake3::hash(known.value.expose_secret().as_bytes())));
        self.with_known(Some(&target.connection), known)
    }

    /// Without a connection, it masks what a new one would.
    pub fn with_known(&self, connection: Option<&Connection>, known: Vec<Known>) -> Result<Masker, CallError> {
        let rules = Rules {
            key: self.ledger.secrets.keyed_hash(&"fingerprints").0,
            by_form: connection.is_none_or(|connection| !connection.masking_off),
            patterns: connection.map(|connection| connection.mask_patterns.clone()).unwrap_or_default(),
            known,
        };
        Masker::new(rules).map_err(|cause| CallError::OverLimit(format!("Nothing was run: {cause}. Send less in env.")))
    }
}
