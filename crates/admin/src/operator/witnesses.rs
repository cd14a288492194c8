//! Adding and removing witnesses.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sshledger_events::{Body, Connection, Fork, OutletId, Witness, WitnessAdded, WitnessKey, WitnessRemoved};
use sshledger_ledger::blocking;
use sshledger_outlets::OutletStatus;
use sshledger_projections::Configuration;
use sshledger_witness::{Client, ClientError};

use super::{Operator, OperatorError, check_name, the_one};

pub const FORK_ADVICE: &str = "The log was rewritten or rolled back, or a copy of its home is running. Check it with `sshledger verify --witness KEY --witness-url URL`. If this home is the one to keep, stop it and run `sshledger recover --restored`";
const MOST_WITNESSES: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum WitnessError {
    #[error(transparent)]
    Url(#[from] ClientError),
    #[error("there are {MOST_WITNESSES} witnesses, which is the limit")]
    TooMany,
    #[error("the witness `{0}` has that key already. If it has moved, remove it and add it again")]
    SameKey(String),
    #[error("there is no witness, so no call could run there. Add one with `sshledger witness add`")]
    NoWitness,
    #[error(
        "`{0}` runs only witnessed calls, and this is the last witness. Add another first, or edit that connection"
    )]
    Needed(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct WitnessView {
    #[serde(flatten)]
    pub status: OutletStatus,
    pub url: String,
    pub key: WitnessKey,
    pub state: String,
}

impl Operator {
    /// Everyone sees them.
    pub fn forks(&self) -> Vec<Fork> {
        self.configuration().forks.iter().map(|(_, fork)| fork.clone()).collect()
    }

    /// Oldest first.
    pub async fn witnesses(&self) -> Result<Vec<WitnessView>, OperatorError> {
        let (statuses, configuration) = (self.gateway.outlets.status_of_witnesses().await?, self.configuration());
        let view = |status: OutletStatus| {
            let Witness { url, key, .. } =
                configuration.witnesses.iter().find(|witness| witness.id == status.id)?.clone();
            Some(WitnessView { url, key, state: status.state().into(), status })
        };
        Ok(statuses.into_iter().filter_map(view).collect())
    }

    /// It is tried at once, and added even if that fails, since its owner may have yet to register the log.
    pub async fn add_witness(&self, name: &str, url: String, key: WitnessKey) -> Result<WitnessView, OperatorError> {
        let mut change = self.change().await;
        let known = &change.configuration.witnesses;
        check_name("name", name)?;
        if known.iter().any(|witness| witness.name.eq_ignore_ascii_case(name)) {
            return Err(OperatorError::Exists { kind: "witness", name: name.into() });
        } else if let Some(twin) = known.iter().find(|witness| witness.key.same_key_as(&key)) {
            return Err(WitnessError::SameKey(twin.name.clone()).into());
        } else if known.len() >= MOST_WITNESSES {
            return Err(WitnessError::TooMany.into());
        }
        let url = blocking(move || Client::new(&url)).await.map_err(WitnessError::Url)?.url().into();
        let witness =
            Witness { id: OutletId::fresh(|id| known.iter().any(|it| it.id == id)), name: name.into(), url, key };
        change.commit(None, None, Body::WitnessAdded(WitnessAdded { by: self.by(), witness: witness.clone() })).await?;
        drop(change);
        let ledger = Arc::clone(&self.gateway.ledger);
        blocking(move || ledger.current_anchors()).await?;
        self.gateway.outlets.witness_now(&witness).await;
        self.witness(name).await
    }

    pub async fn remove_witness(&self, name: &str) -> Result<WitnessView, OperatorError> {
        let mut change = self.change().await;
        let view = self.witness(name).await?;
        let demanding = change.configuration.connections().find(|known| known.connection.witnessed);
        if let Some(known) = demanding.filter(|_| change.configuration.witnesses.len() == 1) {
            return Err(WitnessError::Needed(known.connection.name.clone()).into());
        }
        let removed = WitnessRemoved { by: self.by(), witness: view.status.id };
        change.commit(None, None, Body::WitnessRemoved(removed)).await.map(|()| view)
    }

    async fn witness(&self, name: &str) -> Result<WitnessView, OperatorError> {
        let named =
            self.witnesses().await?.into_iter().filter(|view| view.status.name.eq_ignore_ascii_case(name.trim()));
        the_one("witness", name, named.collect())
    }
}

pub(super) fn check_has_a_witness(configuration: &Configuration, connection: &Connection) -> Result<(), WitnessError> {
    if connection.witnessed && configuration.witnesses.is_empty() { Err(WitnessError::NoWitness) } else { Ok(()) }
}
