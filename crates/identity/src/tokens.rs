//! Agents' bearer tokens. A token names its agent, and only its hash is kept.

use std::net::IpAddr;

use sshledger_events::{AgentId, SecretId, Time};
use sshledger_ledger::{Secret, SecretError};

use crate::{Identity, oauth};

const PREFIX: &str = "sshl_";

impl Identity {
    /// A new token, and the stored hash that an `agent_set` event must name before it works.
    pub fn mint_token(&self, agent: AgentId) -> Result<(Secret, SecretId), SecretError> {
        let token = Secret::from(format!("{PREFIX}{agent}_{}", hex::encode(rand::random::<[u8; 24]>())));
        let stored = self.ledger.secrets.put(&blake3::hash(token.expose().as_bytes()).to_hex().as_str())?;
        Ok((token, stored))
    }

    /// Records a refusal: under the agent that the token names, if there is one.
    pub fn authenticate(&self, token: Option<&str>, address: IpAddr) -> Option<AgentId> {
        let configuration = self.ledger.configuration();
        let named = |token: &str| {
            let rest = token.strip_prefix(PREFIX).or(token.strip_prefix(oauth::ACCESS_PREFIX))?;
            configuration.agents.get(&rest.split_once('_')?.0.parse().ok()?)
        };
        let Some((token, known)) = token.zip(token.and_then(named)) else {
            self.count_unauthenticated(address);
            return None;
        };
        let expiry = self.access_token_expiry(&known.agent, token);
        let why = if known.revoked_at.is_some() {
            "the agent is revoked"
        } else if expiry.is_none() && !self.is_hash_of(known.agent.token, token) {
            "the token is not the agent's present one"
        } else if !known.is_active(Time::now()) {
            "the token has expired"
        } else if configuration.people.named(&known.agent.owner).is_some_and(|owner| owner.person.disabled) {
            "its owner is suspended"
        } else if let Some(expiry) = expiry.filter(|expiry| *expiry <= Time::now()) {
            // That is how most clients learn that it is time to refresh.
            self.refreshes.note_refusal(
                &known.agent,
                known.refreshed.map_or(0, |(generation, _)| generation),
                expiry,
                Time::now(),
            );
            return None;
        } else {
            return Some(known.agent.id);
        };
        self.record_dead_token(known.agent.id, why, address);
        None
    }

    pub fn is_hash_of(&self, stored: SecretId, token: &str) -> bool {
        let expected = self.ledger.secrets.get(stored).ok().and_then(|hash| blake3::Hash::from_hex(hash.expose()).ok());
        // Hashes of this type compare in constant time.
        expected.is_some_and(|expected| blake3::hash(token.as_bytes()) == expected)
    }
}
