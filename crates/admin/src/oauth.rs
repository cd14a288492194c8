//! Giving an OAuth client its tokens, and revoking its agent when it asks or when a token turns up twice.

use std::net::IpAddr;

use sshledger_events::{Actor, AgentId, Body, Changed, LogError};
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

    async fn revoke(&self, change: &mut ConfigChange<'_>, agent: AgentId) -> Result<(), LogError> {
        if change.configuration.is_revoked(agent) {
            return Ok(());
        }
        self.commit_own(change, Some(agent), Body::AgentRevoked(Changed { by: Actor::gateway() })).await
    }
}
