//! Showing what a call replaced in a file.

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use serde::{Deserialize, Serialize};
use sshledger_events::CallId;
use sshledger_identity::Permission;
use sshledger_projections::Call;

use super::{Operator, OperatorError, the_one};

/// All of it is masked.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReplacedView {
    pub call_id: CallId,
    /// None if there was no file.
    pub before_base64: Option<String>,
    pub diff: String,
}

impl Operator {
    pub async fn replaced(&self, wanted: &str) -> Result<ReplacedView, OperatorError> {
        // As with the diff on a card: a member could otherwise read a file by writing it.
        if !self.may(Permission::Decide) {
            self.require(Permission::Audit)?;
        }
        let call_id = self.visible_call(wanted)?.id;
        let kept = self.gateway.ledger.replacement(call_id).await?.ok_or(OperatorError::NothingKept(call_id))?;
        self.note_output_read("show", Some(call_id)).await?;
        Ok(ReplacedView {
            call_id,
            before_base64: kept.masked_before().map(|before| BASE64.encode(before)),
            diff: kept.diff,
        })
    }

    pub fn sees(&self, id: CallId) -> bool {
        let (visibility, state) = (self.visibility(), self.gateway.ledger.state());
        state.history.get(id).is_some_and(|call| visibility.sees_whole(&state, &call))
    }

    pub(super) fn visible_call(&self, wanted: &str) -> Result<Call, OperatorError> {
        let visibility = self.visibility();
        let state = self.gateway.ledger.state();
        the_one("call", wanted, state.history.by_prefix_among(wanted.trim(), |call| visibility.sees(call)))
    }
}
