//! What is told of a call whose content is gone.

use std::fmt;

use serde::{Deserialize, Serialize};
use sshledger_events::{CallId, Time};
use sshledger_projections::{Call, Configuration, Erasure, Outline};

use crate::{Damage, Evidence, HistoryRow, Story};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ErasureNote {
    pub at: Time,
    /// Absent for the daily expiry.
    pub by: Option<String>,
    pub reason: String,
    pub output_only: bool,
}

impl From<&Erasure> for ErasureNote {
    fn from(erasure: &Erasure) -> Self {
        let by = erasure.by.as_ref().map(|person| person.name.clone());
        Self { at: erasure.at, by, reason: erasure.reason.clone(), output_only: erasure.output_only }
    }
}

impl fmt::Display for ErasureNote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = if self.output_only { "output erased" } else { "erased" };
        let by = self.by.as_ref().map(|name| format!(" by {name}")).unwrap_or_default();
        write!(f, "{what} {:.0}{by}: {}", self.at.timestamp(), self.reason)
    }
}

/// A call and, unless it is erased, its story. On a running gateway that holds even if the call is erased meanwhile.
pub fn recall(evidence: &impl Evidence, id: CallId) -> Result<Option<(Outline, Option<Story>)>, Damage> {
    let attempt = || {
        let Some(outline) = evidence.look(|state| state.outline(id))? else { return Ok(None) };
        let story = Story::of(evidence.reader(), &outline.call, &outline.steps)?;
        Ok(Some((outline, story)))
    };
    attempt().or_else(|_: Damage| attempt())
}

impl HistoryRow {
    /// The row of any call: a stub if it has no story.
    pub fn of(call: &Call, story: Option<&Story>, erasure: Option<&Erasure>, configuration: &Configuration) -> Self {
        let row = story.map_or_else(|| Self::stub(call, configuration), |story| Self::new(call, story, configuration));
        Self { erased: erasure.map(ErasureNote::from), ..row }
    }

    fn stub(call: &Call, configuration: &Configuration) -> Self {
        Self {
            gateway: None,
            call_id: call.id,
            tool: call.tool,
            connection: call.connection.map(|id| configuration.connection_name(id)),
            agent: configuration.agent_name(call.agent),
            session_id: call.session,
            session_label: None,
            work_session_id: None,
            command: String::new(),
            sudo: false,
            reason: None,
            status: call.status,
            exit_code: None,
            error: None,
            decided_by: None,
            first_approver: None,
            requested_at: call.requested_at,
            started_at: None,
            finished_at: Some(call.updated_at),
            duration_ms: None,
            bytes: None,
            sha256: None,
            erased: None,
        }
    }
}
