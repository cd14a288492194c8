//! Break-glass: for a short time, one person needs no second approver and no second admin.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sshledger_events::{Body, BreakGlass, BreakGlassClosed, Time};
use sshledger_identity::Permission;
use sshledger_replay::visible::visible;

use super::{Operator, OperatorError, OversightError, retention::reason};

const USUAL: Duration = Duration::from_secs(15 * 60);
const LONGEST: Duration = Duration::from_secs(60 * 60);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BreakGlassView {
    pub by: String,
    pub reason: String,
    pub expires_at: Time,
}

impl From<&BreakGlass> for BreakGlassView {
    fn from(glass: &BreakGlass) -> Self {
        Self { by: glass.by.name.clone(), reason: glass.reason.clone(), expires_at: glass.expires_at }
    }
}

impl Operator {
    /// Everyone sees them.
    pub fn open_break_glass(&self) -> Vec<BreakGlassView> {
        self.configuration().oversight.open_break_glass(Time::now()).map(BreakGlassView::from).collect()
    }

    pub async fn break_glass(&self, why: &str, length: Option<Duration>) -> Result<BreakGlassView, OperatorError> {
        let length = Some(length.unwrap_or(USUAL)).filter(|length| !length.is_zero() && *length <= LONGEST);
        let expires_at = Time::now().plus(length.ok_or(OversightError::BreakGlassLength)?);
        let glass = BreakGlass { by: self.by(), reason: reason(why)?, expires_at };
        let view = BreakGlassView::from(&glass);
        self.change_as(Permission::Decide).await.commit(None, None, Body::BreakGlassOpened(glass)).await?;
        tracing::warn!("{} has opened break-glass until {expires_at}: {}", view.by, visible(&view.reason));
        Ok(view)
    }

    /// One's own, or with a name, another's.
    pub async fn end_break_glass(&self, person: Option<String>) -> Result<BreakGlassView, OperatorError> {
        let person = person.unwrap_or_else(|| self.name());
        let is_own = person.eq_ignore_ascii_case(&self.name());
        let mut change = self.change_as(if is_own { Permission::Decide } else { Permission::Administer }).await;
        let open = self.open_break_glass().into_iter().find(|glass| glass.by.eq_ignore_ascii_case(person.trim()));
        let view = open.ok_or(OversightError::NoBreakGlass(person))?;
        let closed = BreakGlassClosed { by: self.by(), person: view.by.clone() };
        change.commit(None, None, Body::BreakGlassClosed(closed)).await.map(|()| view)
    }
}
