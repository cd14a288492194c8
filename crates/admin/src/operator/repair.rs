//! Writing a damaged log's files again while the gateway runs, and still holds what they have lost.

use std::{path::PathBuf, sync::Arc};

use serde::{Deserialize, Serialize};
use sshledger_events::{Labels, LogError, LogRewritten, Time};
use sshledger_identity::Permission;
use sshledger_ledger::Entry;
use sshledger_ledger::blocking;
use sshledger_replay::{Trust, verify};

use super::{Operator, OperatorError};

pub const ADVICE: &str = "Run `sshledger recover`. If the gateway is running, do not stop it first: it may still hold what the files have lost";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RepairView {
    /// None if there was none, and then nothing was changed.
    pub damage: Option<String>,
    pub kept_events: u64,
    pub set_aside: Option<PathBuf>,
}

impl Operator {
    pub async fn repair(&self) -> Result<RepairView, OperatorError> {
        self.require(Permission::Administer)?;
        let (gateway, by) = (Arc::clone(&self.gateway), self.by());
        blocking(move || {
            let ledger = &*gateway.ledger;
            let found = verify(ledger, &Trust::default());
            let Some(damage) = found.damage else {
                return Ok(RepairView { damage: None, kept_events: found.events, set_aside: None });
            };
            tracing::warn!("the log's files are damaged, and are written again: {damage}");
            // What it recorded from now on would be dropped by the recovery that must follow.
            let give_up = |cause: String| {
                ledger.give_up(LogError::Volume { path: gateway.ledger.home.path().join("log"), cause: cause.clone() });
                OperatorError::BeyondRepair(cause)
            };
            let set_aside = ledger.write_again(Time::now()).map_err(|cause| give_up(cause.to_string()))?;
            ledger
                .lock()
                .record(Labels::default(), Entry::LogRewritten(LogRewritten { by, damage: damage.clone() }))?;
            let found = verify(ledger, &Trust::default());
            match found.damage {
                None => Ok(RepairView { damage: Some(damage), kept_events: found.events, set_aside: Some(set_aside) }),
                Some(left) => Err(give_up(left)),
            }
        })
        .await
    }
}
