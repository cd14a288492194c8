//! Meeting a host: seeing its key, trusting it, and testing the way in.

use serde::{Deserialize, Serialize};
use sshledger_engine::CallError;
use sshledger_events::{Body, HostKey, HostKeysTrusted, SudoAccess};
use sshledger_keys as keys;
use sshledger_ledger::hosts::Step;

use super::{ConnectionView, Operator, OperatorError, find_connection};

#[derive(Debug, Serialize, Deserialize)]
pub struct OfferedKey {
    pub connection: ConnectionView,
    pub offered: HostKey,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TestResult {
    pub connection: String,
    pub ok: bool,
    pub steps: Vec<Step>,
}

impl Operator {
    /// Asks the host for its key, and sends it no credential.
    pub async fn offered_key(&self, name: &str) -> Result<OfferedKey, OperatorError> {
        self.require(super::Permission::Administer)?;
        let configuration = self.configuration();
        let known = find_connection(&configuration, name)?;
        let target = self.gateway.ledger.target_of_person(&configuration, known.connection.id, &self.name())?;
        let offered = self.gateway.hosts.offered_key(&target).await.map_err(CallError::from)?;
        Ok(OfferedKey { connection: ConnectionView::new(&configuration, known), offered })
    }

    /// Trusts these keys in place of all earlier ones. `address` is where the person believes the connection leads.
    pub async fn trust(
        &self,
        name: &str,
        address: (String, u16),
        keys: &[HostKey],
    ) -> Result<ConnectionView, OperatorError> {
        let mut change = self.change().await;
        let connection = self.connection(name)?;
        if (connection.host, connection.port) != address {
            return Err(OperatorError::AddressChanged);
        }
        // Parsed again, so that a recorded fingerprint is always that of its key.
        let keys = keys.iter().map(|key| keys::parse_host_key(&key.key, key.authority)).collect::<Result<_, _>>()?;
        change
            .commit(Some(connection.id), None, Body::HostKeysTrusted(HostKeysTrusted { by: self.by(), keys }))
            .await?;
        self.connection(&connection.name)
    }

    /// Also notes whether sudo needs a password there.
    pub async fn test_connection(&self, name: &str) -> Result<TestResult, OperatorError> {
        self.require(super::Permission::Administer)?;
        let configuration = self.configuration();
        let tested = find_connection(&configuration, name)?.connection.clone();
        let check = self
            .gateway
            .hosts
            .check(&self.gateway.ledger.target_of_person(&configuration, tested.id, &self.name())?)
            .await;
        let sudo = match (tested.sudo, check.passwordless_sudo) {
            (SudoAccess::None, Some(true)) => SudoAccess::Passwordless,
            (SudoAccess::Passwordless, Some(false)) => SudoAccess::None,
            (known, _) => known,
        };
        let mut change = self.change().await;
        let unchanged = change.configuration.connection(tested.id).is_some_and(|now| now.connection == tested);
        if sudo != tested.sudo && unchanged {
            self.commit_connection(&mut change, sshledger_events::Connection { sudo, ..tested.clone() }).await?;
        }
        Ok(TestResult { connection: tested.name, ok: check.steps.iter().all(|step| step.ok), steps: check.steps })
    }
}
