//! What is told of a call whose content is gone.

use crate::Damage;
use crate::Evidence;
use crate::Timeline;
use serde::Deserialize;
use serde::Serialize;
use sshledger_events::CallId;
use sshledger_events::Time;
use sshledger_projections::Erasure;
use sshledger_projections::Outline;
use std::fmt;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ErasureNote {
    pub at: Time,
    /// Absent for the daily expiry.
    pub by: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proposed_by: Option<String>,
    pub reason: String,
    pub output_only: bool,
}

impl From<&Erasure> for ErasureNote {
    fn from(erasure: &Erasure) -> Self {
        let by = erasure.by.as_ref().map(|person| person.name.clone());
        let proposed_by = erasure.by.as_ref().and_then(|person| person.proposed_by.clone());
        Self { at: erasure.at, by, proposed_by, reason: erasure.reason.clone(), output_only: erasure.output_only }
    }
}

impl fmt::Display for ErasureNote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = if self.output_only { "output erased" } else { "erased" };
        let names = self.proposed_by.iter().chain(&self.by).zip([" by ", " and "]);
        let by: String = names.map(|(name, joint)| format!("{joint}{name}")).collect();
        write!(f, "{what} {:.0}{by}: {}", self.at.timestamp(), self.reason)
    }
}

/// A call and, unless it is erased, its timeline. On a running gateway that holds even if the call is erased meanwhile.
pub fn recall(evidence: &impl Evidence, id: CallId) -> Result<Option<(Outline, Option<Timeline>)>, Damage> {
    let attempt = || {
        let Some(outline) = evidence.look(|state| state.outline(id))? else { return Ok(None) };
        let timeline = Timeline::of(evidence.reader(), &outline.call, &outline.steps)?;
        Ok(Some((outline, timeline)))
    };
    attempt().or_else(|_: Damage| attempt())
}
