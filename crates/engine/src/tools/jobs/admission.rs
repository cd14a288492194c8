//! Which requests about jobs can go on.

use sshledger_events::{AgentId, CallId, ConnectionId};
use sshledger_projections::{Job, State};

use crate::CallError;

const OPEN_JOBS_PER_AGENT: usize = 1000;

pub(super) fn check_room(state: &State, agent: AgentId) -> Result<(), CallError> {
    if state.jobs.unfinished().filter(|job| job.agent == agent).count() < OPEN_JOBS_PER_AGENT {
        return Ok(());
    }
    Err(CallError::OverLimit(format!(
        "This agent has {OPEN_JOBS_PER_AGENT} running jobs, which is the limit. Let some end, or use cancel_job."
    )))
}

pub(super) fn visible_job(state: &State, agent: AgentId, connection: Option<ConnectionId>, id: CallId) -> Option<Job> {
    let owner = |agent| state.configuration.owner(agent);
    state.jobs.get(id).filter(|job| owner(job.agent) == owner(agent) && Some(job.connection) == connection)
}

#[cfg(test)]
mod tests {
    use sshledger_events::{Actor, Agent, AgentSet, Body, Digest, Header, Kind, Labels, SecretId, SessionId, Time};

    use super::*;

    const WEB: Option<ConnectionId> = Some(ConnectionId(1));

    fn header(kind: Kind, labels: Labels) -> Header {
        Header { seq: 0, time: Time(0), kind, labels, digest: Digest([0; 32]) }
    }

    fn create_job(state: &mut State, id: u64) {
        let (call, parent) = (Some(CallId(id)), Some(CallId(!id)));
        let (agent, session) = (Some(AgentId(1)), Some(SessionId(1)));
        let labels = Labels { call, parent, agent, session, connection: WEB, ..Labels::default() };
        state.apply(&header(Kind::JobCreated, labels), None);
    }

    #[test]
    fn an_agent_may_not_run_more_jobs_than_the_limit() {
        let mut state = State::default();
        for id in 0..OPEN_JOBS_PER_AGENT as u64 {
            assert!(check_room(&state, AgentId(1)).is_ok());
            create_job(&mut state, id);
        }
        assert!(check_room(&state, AgentId(1)).unwrap_err().to_string().contains("1000 running jobs"));
        assert!(check_room(&state, AgentId(2)).is_ok());
    }

    #[test]
    fn the_job_of_another_owner_is_unknown() {
        let mut state = State::default();
        for (id, owner) in [(1, "ops"), (2, "ops"), (3, "dev")] {
            let (id, by) = (AgentId(id), Actor::os_user(owner, 0));
            let agent = Agent {
                id,
                name: id.to_string(),
                owner: owner.into(),
                client: None,
                token: SecretId(1),
                expires_at: None,
                output_limit: None,
                tools: None,
                requires_work_session: false,
                connections: None,
                oauth: None,
            };
            let labels = Labels { agent: Some(id), ..Labels::default() };
            state.apply(&header(Kind::AgentSet, labels), Some(&Body::AgentSet(AgentSet { by, agent })));
        }
        create_job(&mut state, 7);
        let asks = |agent| visible_job(&state, AgentId(agent), WEB, CallId(7)).is_some();
        assert!(asks(2) && !asks(3));
    }
}
