//! What is particular to jobs when a request is judged.

use sshledger_events::{Action, AgentId, CallId, ConnectionId, Decision, Ground, LogError, ShellCommand};
use sshledger_projections::{Job, State};

use crate::gateway::{Ledger, Refusal, Submission, answer::erased_subject};

const OPEN_JOBS_PER_AGENT: usize = 1000;

/// Why a request about a job cannot go on.
pub fn obstacle(state: &State, agent: AgentId, connection: Option<ConnectionId>, action: &Action) -> Option<Refusal> {
    if let Action::StartJob(_) = action {
        let unfinished = state.jobs.open().filter(|job| job.agent == agent && !job.state.has_ended());
        return (unfinished.count() >= OPEN_JOBS_PER_AGENT).then(|| {
            Refusal::OverLimit(format!(
                "This agent has {OPEN_JOBS_PER_AGENT} running jobs, which is the limit. Let some end, or use cancel_job."
            ))
        });
    }
    match visible_job(state, agent, connection, action.job()?) {
        Some(job) => erased_subject(state, action.tool(), job.id),
        None => Some(Refusal::UnknownJob),
    }
}

fn visible_job(state: &State, agent: AgentId, connection: Option<ConnectionId>, id: CallId) -> Option<&Job> {
    let owner = |agent| state.configuration.owner(agent);
    state.jobs.get(id).filter(|job| owner(job.agent) == owner(agent) && Some(job.connection) == connection)
}

/// Grounds quote the command. That of a job is its starting call's content, which no other call may copy.
pub fn withhold_command(action: &Action, mut decision: Decision) -> Decision {
    if let Action::CancelJob { .. } = action {
        for ground in &mut decision.grounds {
            match ground {
                Ground::Guard { matched, .. } => *matched = "the job's command".into(),
                Ground::NotCovered { part, why } => {
                    (*part, *why) = ("the job's command".into(), "no allow rule covers all of it".into());
                }
                _ => {}
            }
        }
        decision.grounds.dedup();
    }
    decision
}

impl Ledger {
    /// Gives `cancel_job` the command that it is judged on. Without one it is a mere enquiry, which suits a job that
    /// has ended.
    pub(in crate::gateway) async fn recall_for_admission(
        &self,
        agent: AgentId,
        submission: &mut Submission,
    ) -> Result<(), LogError> {
        let Action::CancelJob { job, .. } = submission.action else { return Ok(()) };
        let unfinished = {
            let desk = self.lock();
            let named = submission.context.connection.as_ref();
            let connection = named.and_then(|name| desk.state().configuration.connection_named(name));
            visible_job(desk.state(), agent, connection.map(|known| known.connection.id), job)
                .is_some_and(|job| !job.state.has_ended())
        };
        if unfinished { self.recall_job_command(&mut submission.action).await } else { Ok(()) }
    }

    pub(in crate::gateway) async fn recall_job_command(&self, action: &mut Action) -> Result<(), LogError> {
        if let Action::CancelJob { job, command } = action {
            let started = self.job_story(*job).await?.and_then(|story| story.command);
            // Cancelling sets no variables.
            *command = started.map(|started| ShellCommand { env: Vec::new(), ..started });
        }
        Ok(())
    }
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
        let (mut state, start) = (State::default(), Action::StartJob(ShellCommand::default()));
        for id in 0..OPEN_JOBS_PER_AGENT as u64 {
            assert!(obstacle(&state, AgentId(1), WEB, &start).is_none());
            create_job(&mut state, id);
        }
        assert!(obstacle(&state, AgentId(1), WEB, &start).unwrap().to_string().contains("1000 running jobs"));
        assert!(obstacle(&state, AgentId(2), WEB, &start).is_none());
    }

    #[test]
    fn the_job_of_another_owner_is_unknown() {
        let mut state = State::default();
        for (id, owner) in [(1, "ops"), (2, "ops"), (3, "dev")] {
            let (id, by) = (AgentId(id), Actor { name: owner.into(), via: "cli".into(), uid: None });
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
            };
            let labels = Labels { agent: Some(id), ..Labels::default() };
            state.apply(&header(Kind::AgentSet, labels), Some(&Body::AgentSet(AgentSet { by, agent })));
        }
        create_job(&mut state, 7);
        let asks = |agent| obstacle(&state, AgentId(agent), WEB, &Action::JobStatus { job: CallId(7) });
        assert!(asks(2).is_none() && matches!(asks(3), Some(Refusal::UnknownJob)));
    }
}
