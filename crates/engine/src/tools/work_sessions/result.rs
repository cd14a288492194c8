//! What an agent is told of its work session, and of a sudo that did not go through.

use serde::Serialize;
use sshledger_events::{Action, Ground, Status, Time, Verdict, WorkScope, WorkSessionId};
use sshledger_policy as policy;
use sshledger_projections::{Call, Configuration};
use sshledger_replay::Timeline;

use crate::Answer;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct WorkSessionResult {
    work_session_id: WorkSessionId,
    /// The same, as the fleet tools spell it.
    #[serde(rename = "work_session_id")]
    id: WorkSessionId,
    open: bool,
    connections: Vec<String>,
    scopes: Vec<WorkScope>,
    sudo_patterns: Vec<String>,
    expires_at: Time,
}

impl WorkSessionResult {
    pub fn read(configuration: &Configuration, call: &Call, timeline: &Timeline) -> Option<Self> {
        let known = match timeline.request.action {
            Action::WorkSessionCreate(_) => configuration.work_sessions.opened_by_call(call.id),
            _ => configuration.work_sessions.cited(call.agent, timeline.request.context.work_session_id.as_ref()?),
        }?;
        let session = &known.session;
        Some(Self {
            work_session_id: session.id,
            id: session.id,
            open: known.is_open(Time::now()),
            connections: session.connections.iter().map(|id| configuration.connection_name(*id)).collect(),
            scopes: session.scopes.clone(),
            sudo_patterns: session.sudo.clone(),
            expires_at: session.expires_at,
        })
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PendingApproval {
    category: &'static str,
    next_action: String,
}

impl Answer {
    /// Adds the category of a sudo that waits or was denied.
    pub(crate) fn explain_sudo(&mut self, call: &Call, timeline: &Timeline) {
        let Some(decision) = timeline.decided().map(|decided| &decided.decision) else { return };
        let denied = call.status == Status::Denied && decision.decision == Verdict::Deny;
        let uses_sudo = || matches!(policy::subject(&timeline.request.action, None), Some(policy::Subject::Command(command)) if policy::uses_sudo(&command));
        if !(denied || (call.is_pending() && call.status != Status::PurposeRequired))
            || !(uses_sudo() || timeline.request.action.file().is_some_and(|file| file.sudo))
        {
            return;
        }
        let wait =
            || Some("Tell the user. Do not send it again: get its result from await_call with this callId.".into());
        let (category, cause, next_action) = match decision.grounds.first() {
            _ if !denied && decision.grounds.contains(&Ground::Presence) => {
                ("SUDO_PRESENCE_REQUIRED", "A person must approve this use of sudo with their TOTP code", wait())
            }
            _ if !denied => ("SUDO_APPROVAL_REQUIRED", "A person must approve this use of sudo", wait()),
            Some(Ground::NoSudoPattern { work_session }) => (
                "SUDO_NO_WORKSESSION_POLICY",
                "The work session has no sudo pattern for this command",
                Some(format!(
                    "Ask the user to add one to the work session {work_session}, then send the command again."
                )),
            ),
            Some(Ground::OutsideWorkSession { .. } | Ground::UndeclaredDestructive { .. }) => return,
            _ => {
                ("SUDO_RISK_DENIED", "A rule or guard forbids this use of sudo, and no approval can change that", None)
            }
        };
        self.hint = Some(format!("{category}: {cause}. {}", next_action.as_deref().unwrap_or("Tell the user.")));
        self.pending_approval = next_action.map(|next_action| PendingApproval { category, next_action });
    }
}
