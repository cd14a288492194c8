//! A person's revert. The agent that made the change may be revoked by now, and the record must not put this down to it.

use serde::{Deserialize, Serialize};
use sshledger_events::{Action, CallId, FileOperation, FileRequest, Status};
use sshledger_identity::Permission;

use super::{Operator, OperatorError, OwnCall};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reverted {
    /// The revert's own.
    pub call_id: CallId,
    pub reverts: CallId,
    pub status: Status,
    pub path: String,
    /// The file had been new.
    pub removed: bool,
    /// Why it failed, or why this person's approval was not taken.
    pub error: Option<String>,
}

impl Operator {
    pub async fn revert(&self, wanted: &str, reason: Option<String>) -> Result<Reverted, OperatorError> {
        self.require(Permission::Decide)?;
        let earlier = self.visible_call(wanted)?;
        let is_kept = self.gateway.ledger.replacement(earlier.id).await?.is_some();
        let connection = earlier.connection.filter(|_| is_kept).ok_or(OperatorError::NothingKept(earlier.id))?;
        let operation = FileOperation::Revert { call_id: earlier.id, in_place: false, by: Some(self.by()) };
        let reason = reason.unwrap_or_else(|| format!("Revert the call {}", earlier.id));
        let action = Action::File(FileRequest { path: String::new(), sudo: false, operation });
        let (OwnCall { call_id, status, error, .. }, timeline) =
            self.call("revert", connection, action.into(), &reason).await?;
        Ok(Reverted {
            call_id,
            reverts: earlier.id,
            status,
            path: timeline.request.action.file().map(|file| file.path.clone()).unwrap_or_default(),
            removed: timeline.finished().and_then(|finished| finished.file_end()).is_some_and(|end| end.removed),
            error,
        })
    }
}

impl Reverted {
    pub fn message(&self) -> String {
        let Self { call_id: id, reverts, path, .. } = self;
        match (self.status, &self.error) {
            (Status::Done, _) if self.removed => {
                format!("Removed {path}, which {reverts} had made. This is the call {id}.")
            }
            (Status::Done, _) => format!("Put back what {reverts} replaced in {path}. This is the call {id}."),
            (Status::AwaitingApproval, None) => {
                format!("The revert waits for a second person: `sshledger approve {id}`.")
            }
            (Status::AwaitingApproval, Some(why)) => format!("The revert waits for `sshledger approve {id}`: {why}."),
            (status, Some(why)) => format!("The revert {id} has the status {status}. {why}"),
            (_, None) => format!("The revert has not ended yet. Follow it with `sshledger show {id}`."),
        }
    }
}
