//! Replacing the key that signs checkpoints.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sshledger_events::Signer;
use sshledger_ledger::{blocking, new_origin};

use super::{Operator, OperatorError};

#[derive(Debug, Serialize, Deserialize)]
pub struct NewKey {
    pub origin: String,
    pub key: String,
}

impl Operator {
    /// Starts an epoch under a new key, for which the old one vouches. Calls go on, in the new epoch.
    pub async fn rotate_key(&self) -> Result<NewKey, OperatorError> {
        self.require(super::Permission::Administer)?;
        let _turn = self.change().await;
        let (gateway, by, seed) = (Arc::clone(&self.gateway), self.by(), rand::random());
        let signer = Signer::new(&new_origin(), &seed);
        let new = NewKey { origin: signer.verifier().name().to_owned(), key: signer.verifier().to_string() };
        blocking(move || {
            // A log that has failed may name the key that is staged now, so that one must stay.
            gateway.ledger.failure().map_or(Ok(()), Err)?;
            // A crash after this leaves both keys, and the next open keeps the one that the log names.
            gateway.ledger.secrets.stage_signing_key(seed)?;
            Ok::<_, OperatorError>(gateway.ledger.lock().hand_over(signer, by)?)
        })
        .await?;
        self.gateway.ledger.sync().await?;
        let gateway = Arc::clone(&self.gateway);
        blocking(move || gateway.ledger.secrets.settle_signing_key(seed)).await?;
        Ok(new)
    }
}
