//! Reviewing a script, and the standing approvals that come of it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use similar::TextDiff;
use sshledger_engine::LONGEST_STANDING_DAYS;
use sshledger_events::{
    Body, CallId, ReviewedScript, RunAs, ScriptApproved, ScriptId, ScriptRevoked, StandingApproval, Time,
};
use sshledger_ledger::blocking;
use sshledger_policy as policy;
use sshledger_projections::{Call, Configuration};
use sshledger_replay::Timeline;

use super::{Change, Operator, OperatorError, starts_with, the_one};

const DEFAULT_STANDING_DAYS: u64 = 30;
/// After this the diff is still right, and no longer the shortest.
const DIFF_TIMEOUT: Duration = Duration::from_millis(200);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PendingScript {
    pub path: String,
    pub content: String,
    pub sha256: String,
    /// The latest call for this path that a person approved on this connection, as far as that is still on record.
    pub last_approved: Option<CallId>,
    /// From that call's script. Empty if they are the same.
    pub diff: Option<String>,
    /// How long a standing approval lasts unless the approver says otherwise.
    pub standing_days: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Standing {
    /// Without it, as many as the agent asked for.
    pub days: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ScriptView {
    pub id: ScriptId,
    pub connection: String,
    #[serde(flatten)]
    pub run_as: RunAs,
    pub interpreter: String,
    pub path: String,
    pub args: Vec<String>,
    pub sha256: String,
    pub approved_by: String,
    pub from_call: CallId,
    pub expires_at: Time,
    /// False once the connection is gone, or leads to another host or account.
    pub applies: bool,
}

impl ScriptView {
    pub fn new(configuration: &Configuration, approved: &ScriptApproved) -> Self {
        let StandingApproval { id, connection, target, run_as, interpreter, path, args, sha256, expires_at, from_call } =
            approved.approval.clone();
        Self {
            id,
            connection: configuration.connection_name(connection),
            run_as,
            interpreter,
            path,
            args,
            sha256,
            approved_by: approved.by.name.clone(),
            from_call,
            expires_at,
            applies: configuration.people.all().iter().map(|known| known.person.name.as_str()).chain([""]).any(
                |person| {
                    policy::account(configuration, connection, person).is_some_and(|account| account.digest == target)
                },
            ),
        }
    }
}

impl Standing {
    /// For the host and account that the person saw.
    pub(super) fn of(
        self,
        configuration: &Configuration,
        call: &Call,
        timeline: &Timeline,
    ) -> Result<StandingApproval, OperatorError> {
        let bound = timeline.request.action.script().zip(call.connection).zip(timeline.decided());
        let ((script, connection), decided) = bound.ok_or(OperatorError::NoScript)?;
        let days = self.days.unwrap_or_else(|| standing_days(script));
        if !(1..=LONGEST_STANDING_DAYS).contains(&days) {
            let needs = "to be from 1 to 90";
            return Err(OperatorError::Invalid { what: "number of days", given: days.to_string(), needs });
        }
        let ReviewedScript { run_as, interpreter, path, args, .. } = script.clone();
        Ok(StandingApproval {
            id: ScriptId::fresh(|id| configuration.scripts.iter().any(|known| known.approval.id == id)),
            connection,
            target: decided.target.digest,
            run_as,
            interpreter,
            path,
            args,
            sha256: policy::script_sha256(script),
            expires_at: Time::now().plus(Duration::from_secs(days * 24 * 3600)),
            from_call: call.id,
        })
    }
}

fn standing_days(script: &ReviewedScript) -> u64 {
    script.reuse_days.unwrap_or(DEFAULT_STANDING_DAYS)
}

impl Operator {
    /// Those that have not expired.
    pub fn scripts(&self) -> Vec<ScriptView> {
        let configuration = self.configuration();
        let current = configuration.scripts.iter().filter(|approved| Time::now() < approved.approval.expires_at);
        current.map(|approved| ScriptView::new(&configuration, approved)).collect()
    }

    pub async fn revoke_script(&self, id: &str) -> Result<ScriptView, OperatorError> {
        let mut change = self.change().await;
        let found = change.configuration.scripts.iter().filter(|approved| starts_with(approved.approval.id, id));
        let approved = the_one("script", id, found.collect())?;
        let (view, connection) = (ScriptView::new(&change.configuration, approved), approved.approval.connection);
        change
            .commit(Some(connection), None, Body::ScriptRevoked(ScriptRevoked { by: self.by(), approval: view.id }))
            .await?;
        Ok(view)
    }

    pub(super) async fn commit_standing(
        &self,
        change: &mut Change<'_>,
        approval: StandingApproval,
    ) -> Result<ScriptView, OperatorError> {
        let (connection, approved) = (approval.connection, ScriptApproved { by: self.by(), approval });
        let view = ScriptView::new(&change.configuration, &approved);
        change.commit(Some(connection), None, Body::ScriptApproved(approved)).await?;
        Ok(view)
    }

    pub(super) async fn review_script(
        &self,
        call: &Call,
        script: &ReviewedScript,
    ) -> Result<PendingScript, OperatorError> {
        let (last_approved, old) = self.last_approved(call, &script.path).await?.unzip();
        let new = script.content.clone();
        let diff = move |old: String| {
            TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(&old, &new).unified_diff().to_string()
        };
        Ok(PendingScript {
            path: script.path.clone(),
            content: script.content.clone(),
            sha256: policy::script_sha256(script),
            diff: blocking(move || old.map(diff)).await,
            last_approved,
            standing_days: standing_days(script),
        })
    }

    async fn last_approved(&self, call: &Call, path: &str) -> Result<Option<(CallId, String)>, OperatorError> {
        let Some(connection) = call.connection else { return Ok(None) };
        let recent: Vec<CallId> = self.gateway.ledger.state().fleet.approved_scripts(connection).collect();
        let configuration = self.configuration();
        let standing = configuration.scripts.iter().rev().map(|approved| &approved.approval);
        let standing = standing.filter(|approval| approval.connection == connection && approval.path == path);
        let candidates: Vec<CallId> = recent.into_iter().chain(standing.map(|approval| approval.from_call)).collect();
        for id in candidates {
            let timeline = self.gateway.ledger.timeline(id).await?;
            if let Some(script) = timeline
                .as_ref()
                .and_then(|timeline| timeline.request.action.script())
                .filter(|script| script.path == path)
            {
                return Ok(Some((id, script.content.clone())));
            }
        }
        Ok(None)
    }
}
