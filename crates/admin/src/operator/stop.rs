//! Stopping one call.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sshledger_engine::CallError;
use sshledger_events::{CallId, JobState, Status, StopRequested, Tool};
use sshledger_identity::Permission;
use sshledger_projections::{Job, Lookup};

use super::{Operator, OperatorError, the_one};

/// Time for TERM, then KILL, and for the host to say that it worked.
const END_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stopped {
    pub call_id: CallId,
    pub status: Status,
    pub may_still_run: bool,
}

impl Operator {
    /// Ends a running call or the command that it has left running, or withdraws one that has not started.
    pub async fn stop(&self, wanted: &str) -> Result<Stopped, OperatorError> {
        self.require(Permission::Decide)?;
        let (ledger, visibility) = (&self.gateway.ledger, self.visibility());
        let status_of = |id| ledger.state().history.get(id).map(|call| call.status).ok_or(CallError::UnknownCall);
        let (id, was_left) = {
            let guard = ledger.lock();
            let state = guard.state();
            let named = if let Lookup::One(call) = state.call_by_prefix(wanted.trim()) { Some(call) } else { None };
            let job = named.and_then(|call| state.jobs.started_by(call)).filter(|job| !job.state.has_ended());
            let has_started = |job: &Job| guard.open_call(job.call).is_none();
            let job = job.filter(has_started).filter(|job| visibility.covers(job.agent, Some(job.connection)));
            let is_a_job = |job: &Job| state.history.get(job.call).is_some_and(|call| call.tool == Tool::StartJob);
            if let Some(job) = job.filter(is_a_job) {
                return Err(OperatorError::IsAJob(job.id));
            }
            let seen = state.history.by_prefix_among(wanted.trim(), |call| visibility.sees_whole(state, call));
            match job {
                Some(job) => (job.call, true),
                None => (the_one("call", wanted, seen)?.id, false),
            }
        };
        if was_left {
            let state = self.cancel_job(&id.to_string(), false).await?.job.state;
            let status = if state == JobState::Cancelled { Status::Cancelled } else { status_of(id)? };
            return Ok(Stopped { call_id: id, status, may_still_run: !state.has_ended() });
        }
        let status = status_of(id)?;
        if status.is_final() {
            return Err(OperatorError::Ended { call: id, status });
        }
        sshledger_engine::stop(&mut ledger.lock(), id, StopRequested::Person { by: self.by() })?;
        self.gateway.engine.wait_for_end(id, Some(END_TIMEOUT)).await;
        let (status, timeline) = (status_of(id)?, ledger.timeline(id).await?);
        let end = timeline.as_ref().and_then(|timeline| timeline.finished()?.command_end());
        Ok(Stopped {
            call_id: id,
            status,
            may_still_run: !status.is_final() || end.is_some_and(|end| end.may_still_run),
        })
    }
}

impl Stopped {
    pub fn message(&self) -> String {
        match self.status {
            _ if self.may_still_run => {
                format!("The host has not confirmed the end of {}. It may still run.", self.call_id)
            }
            Status::Cancelled => format!("Stopped {}.", self.call_id),
            status => format!("{} ended by itself first: its status is {status}.", self.call_id),
        }
    }
}
