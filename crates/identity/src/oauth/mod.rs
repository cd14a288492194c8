//! The tokens of agents that come by OAuth. Each is a keyed hash under the gateway's key, so it fits no other gateway, and
//! all that is stored is the generation of the latest refresh token.

mod client;
mod document;
mod refreshes;

use std::{net::IpAddr, time::Duration};

use serde::Serialize;
use sshledger_events::{Agent, AgentId, Body, Labels, LogError, SecretId, Setting, Time, TokenRefreshed};
use sshledger_ledger::{ConfigChange, Secret};

pub use self::client::{Client, ClientError};
pub(crate) use self::refreshes::Refreshes;
use crate::{Identity, IdentityError, Principal, codes::Redeemed};

pub(crate) const ACCESS_PREFIX: &str = "sshla_";

const REFRESH_PREFIX: &str = "sshlr_";
const REFRESH_LIFETIME: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// What an authorization code stands for.
#[derive(Clone)]
pub(crate) struct Grant {
    agent: AgentId,
    /// The agent's when it was given. A later consent replaces it.
    token: SecretId,
}

pub enum Presented<'a> {
    Code { code: &'a str, verifier: &'a str, redirect_uri: Option<&'a str> },
    RefreshToken(&'a str),
}

#[derive(Serialize)]
pub struct Issued {
    access_token: Secret,
    token_type: &'static str,
    expires_in: u64,
    refresh_token: Secret,
}

#[derive(Debug, thiserror::Error)]
pub enum GrantError {
    #[error("The code or token is wrong, expired or revoked. Authorize again.")]
    Invalid,
    /// Two parties may have it, so the caller must revoke this agent's tokens.
    #[error("The code or token was used before, so all of this agent's tokens are revoked. Authorize again.")]
    Reused(AgentId),
    /// The token is not spent.
    #[error("{0}")]
    Later(&'static str),
    #[error("The log has failed: {0}")]
    Log(#[from] LogError),
}

impl Principal {
    /// For an agent that this person has just given to a client.
    pub fn authorization_code(&self, agent: AgentId, challenge: &str) -> Result<String, IdentityError> {
        let configuration = self.configuration();
        let known = configuration
            .agents
            .get(&agent)
            .filter(|known| known.agent.owner == self.name())
            .ok_or(IdentityError::SignedOut)?;
        self.identity.grants.issue(self.name(), challenge, Grant { agent, token: known.agent.token })
    }
}

impl Identity {
    /// What was presented is spent, on disk, before the new tokens are given out.
    pub async fn issue_tokens(
        &self,
        change: &mut ConfigChange<'_>,
        presented: Presented<'_>,
        client_id: &str,
        address: IpAddr,
    ) -> Result<Issued, GrantError> {
        let (configuration, now) = (change.configuration.clone(), Time::now());
        let (id, generation, redirect_uri) = match presented {
            Presented::Code { code, verifier, redirect_uri } => match self.grants.redeem(code, verifier) {
                Some(Redeemed::First(grant) | Redeemed::Again(grant))
                    if configuration.agents.get(&grant.agent).is_none_or(|known| known.agent.token != grant.token) =>
                {
                    return Err(GrantError::Invalid);
                }
                Some(Redeemed::First(grant)) => (grant.agent, 0, redirect_uri),
                Some(Redeemed::Again(grant)) => return Err(GrantError::Reused(grant.agent)),
                None => return Err(GrantError::Invalid),
            },
            Presented::RefreshToken(token) => self
                .read_token(REFRESH_PREFIX, token)
                .map(|(id, generation)| (id, generation, None))
                .ok_or(GrantError::Invalid)?,
        };
        let known = configuration.agents.get(&id).filter(|known| known.is_active(now)).ok_or(GrantError::Invalid)?;
        let (latest, issued_at) = known.refreshed.unwrap_or((0, now));
        let is_its_client =
            known.agent.oauth.as_ref().is_some_and(|client| {
                client.id == client_id && redirect_uri.is_none_or(|uri| uri == client.redirect_uri)
            });
        let is_parallel = is_its_client && self.refreshes.is_parallel(&known.agent, generation, latest, now);
        if generation < latest && !is_parallel {
            return Err(GrantError::Reused(id));
        } else if generation > latest || !is_its_client || now.since(issued_at) > REFRESH_LIFETIME {
            return Err(GrantError::Invalid);
        } else if configuration.people.active(&known.agent.owner).is_none() {
            return Err(GrantError::Later(
                "The agent's owner is suspended. It works again once they have signed in to the console.",
            ));
        } else if !is_parallel && !self.refreshes.admit(id, now) {
            return Err(GrantError::Later("This agent refreshes too often. Use each access token until it expires."));
        }
        let lifetime = configuration.settings.duration(Setting::AccessTokenSec);
        let token =
            |prefix, number| self.token(prefix, &known.agent, number).map(Secret::from).ok_or(GrantError::Invalid);
        let generation = latest + u64::from(!is_parallel);
        let (access_token, refresh_token) =
            (token(ACCESS_PREFIX, now.plus(lifetime).0)?, token(REFRESH_PREFIX, generation)?);
        if !is_parallel {
            let refreshed = Body::TokenRefreshed(TokenRefreshed { generation, address: address.to_string() });
            change
                .commit_all(&[(Labels { agent: Some(id), ..Labels::default() }, refreshed)], |_| Ok::<_, LogError>(()))
                .await?;
        }
        Ok(Issued { access_token, token_type: "Bearer", expires_in: lifetime.as_secs(), refresh_token })
    }

    /// Of a refresh token, or of an access token that has not expired.
    pub fn agent_of_token(&self, token: &str) -> Option<AgentId> {
        let access = self.read_token(ACCESS_PREFIX, token).filter(|(_, expiry)| Time::now() < Time(*expiry));
        access.or_else(|| self.read_token(REFRESH_PREFIX, token)).map(|(agent, _)| agent)
    }

    /// None unless it is an access token of this agent.
    pub(crate) fn access_token_expiry(&self, agent: &Agent, token: &str) -> Option<Time> {
        self.read_token(ACCESS_PREFIX, token).filter(|(id, _)| *id == agent.id).map(|(_, expiry)| Time(expiry))
    }

    /// `number` is an access token's expiry, or a refresh token's generation.
    fn token(&self, prefix: &str, agent: &Agent, number: u64) -> Option<String> {
        let seed = agent.oauth.as_ref().and_then(|_| self.ledger.secrets.get(agent.token).ok())?;
        let proof = self.ledger.secrets.keyed_hash(&(prefix, seed.expose(), number));
        Some(format!("{prefix}{}_{number}_{proof}", agent.id))
    }

    fn read_token(&self, prefix: &str, token: &str) -> Option<(AgentId, u64)> {
        let mut parts = token.strip_prefix(prefix)?.split('_');
        let (id, number) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        let expected = self.token(prefix, &self.ledger.configuration().agents.get(&id)?.agent, number)?;
        // Hashes of this type compare in constant time.
        (blake3::hash(expected.as_bytes()) == blake3::hash(token.as_bytes())).then_some((id, number))
    }
}
