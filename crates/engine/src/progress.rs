//! How far a call has come, for a client that asks again and again. It reads nothing from the disk.

use sshledger_events::{AgentId, CallId, Status, Time, Tool};

use crate::{Engine, tools::jobs::left::job_of};

pub struct Progress {
    pub id: CallId,
    pub tool: Tool,
    /// `Running` also for a command that was left on its host, and goes on there.
    pub status: Status,
    pub requested_at: Time,
    pub changed_at: Time,
}

impl Engine {
    /// None unless the call is this agent's.
    pub fn progress(&self, agent: AgentId, id: CallId) -> Option<Progress> {
        let guard = self.ledger.lock();
        let call = guard.state().history.get(id).filter(|call| call.agent == agent)?;
        let goes_on = guard.open_job(job_of(id)).is_some_and(|job| !job.state.has_ended());
        let status = if goes_on { Status::Running } else { call.status };
        Some(Progress { id, tool: call.tool, status, requested_at: call.requested_at, changed_at: call.updated_at })
    }
}
