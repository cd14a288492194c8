//! Giving an OAuth client its tokens, and revoking them all when it asks or when one turns up twice.

use std::net::IpAddr;

use sshledger_events::{Actor, Agent, AgentId, AgentSet, Body, LogError, SecretId, Time};
use sshledger_identity::oauth::{GrantError, Issued, Presented};
use sshledger_ledger::ConfigChange;

use crate::Gateway;

impl Gateway {
    pub async fn issue_tokens(
        &self,
        presented: Presented<'_>,
        client_id: &str,
        address: IpAddr,
    ) -> Result<Issued, GrantError> {
        let mut change = self.ledger.change().await;
        let issued = self.identity.issue_tokens(&mut change, presented, client_id, address).await;
        match &issued {
            Err(GrantError::Reused(agent)) => {
                self.identity.record_dead_token(*agent, "a code or a refresh token was used twice", address);
                self.revoke(&mut change, *agent).await?;
            }
            Err(GrantError::Invalid) => self.identity.count_unauthenticated(address),
            _ => {}
        }
        issued
    }

    /// Does nothing for a token that is no one's.
    pub async fn revoke_token(&self, token: &str) -> Result<(), LogError> {
        let Some(agent) = self.identity.agent_of_token(token) else { return Ok(()) };
        self.revoke(&mut self.ledger.change().await, agent).await
    }

    /// The agent expires, and keeps its rules and its history for when its person connects it again.
    async fn revoke(&self, change: &mut ConfigChange<'_>, id: AgentId) -> Result<(), LogError> {
        let now = Time::now();
        let Some(known) = change.configuration.agents.get(&id).filter(|known| known.is_active(now)) else {
            return Ok(());
        };
        // No secret has that id, so no token can be derived, whatever the clock says.
        let agent = Agent {
            expires_at: Some(now),
            token: SecretId::fresh(|id| self.ledger.secrets.has(id)),
            ..known.agent.clone()
        };
        self.commit_own(change, Some(id), Body::AgentSet(AgentSet { by: Actor::gateway(), agent })).await
    }
}
