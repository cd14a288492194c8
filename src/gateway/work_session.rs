//! An agent's side of work sessions. Its request is filed under the first connection that it names.

use std::time::Duration;

use sshledger_events::{
    Action, AgentId, Body, Finished, Labels, LogError, Mode, Time, WorkSession, WorkSessionClosed, WorkSessionId,
    WorkSessionRequest, WorkSessionSet,
};
use sshledger_projections::Configuration;

use super::{Gateway, Refusal, Submission, drive::Run};

pub(super) fn obstacle(configuration: &Configuration, agent: AgentId, submission: &Submission) -> Option<Refusal> {
    let cited = submission.context.work_session_id.as_ref().map(|id| configuration.work_sessions.cited(agent, id));
    match (&submission.action, cited) {
        (_, Some(None)) => Some(Refusal::UnknownWorkSession),
        (Action::WorkSessionClose, Some(Some(known))) if known.session.agent.is_none() => {
            Some(Refusal::InvalidParameters(
                "Other agents may use this work session too, so only a person can close it.".into(),
            ))
        }
        (Action::WorkSessionCreate(request), _) => connections(configuration, agent, request).err(),
        _ => None,
    }
}

fn connections(
    configuration: &Configuration,
    agent: AgentId,
    request: &WorkSessionRequest,
) -> Result<Vec<sshledger_events::ConnectionId>, Refusal> {
    let id = |name: &String| {
        let connection = &configuration.usable_named(agent, name).ok_or(Refusal::UnknownConnection)?.connection;
        // Its patterns would be a way to ask for what may not be asked for there.
        if connection.mode == Mode::Locked && !request.sudo.is_empty() {
            return Err(Refusal::LockedAgainstPatterns(connection.name.clone()));
        }
        Ok(connection.id)
    };
    let mut ids = request.connections.iter().map(id).collect::<Result<Vec<_>, _>>()?;
    ids.sort();
    ids.dedup();
    Ok(ids)
}

pub(super) fn fresh_id(configuration: &Configuration) -> WorkSessionId {
    WorkSessionId::fresh(|id| configuration.work_sessions.get(id).is_some())
}

impl Gateway {
    /// What an approved `work_session_create` does in place of acting on a host.
    pub(super) async fn open_work_session(&self, run: Run, request: WorkSessionRequest) -> Result<Finished, Refusal> {
        let id = run.permit.call();
        let by = run.story.approval().ok_or(Refusal::Withdrawn)?.by.clone();
        let mut desk = self.ledger.lock();
        let call = desk.open_call(id).filter(|_| !run.live.stop.is_cancelled()).ok_or(Refusal::Withdrawn)?;
        let work_session = WorkSession {
            id: fresh_id(&desk.state().configuration),
            description: String::new(),
            from_call: Some(id),
            agent: Some(call.agent),
            connections: connections(&run.configuration, call.agent, &request)?,
            scopes: request.scopes,
            sudo: request.sudo,
            expires_at: Time::now().plus(Duration::from_secs(request.minutes.saturating_mul(60))),
        };
        let labels = Labels { agent: Some(call.agent), parent: Some(id), ..Labels::default() };
        desk.record(labels, &Body::WorkSessionSet(WorkSessionSet { by, work_session }))?;
        Ok(Finished::done(None))
    }

    /// Does nothing to one that has ended.
    pub(super) fn close_work_session(&self, agent: AgentId, id: &str) -> Result<(), LogError> {
        let mut desk = self.ledger.lock();
        let known = desk.state().configuration.work_sessions.cited(agent, id);
        let Some(work_session) = known.filter(|known| known.is_open(Time::now())).map(|known| known.session.id) else {
            return Ok(());
        };
        let closed = Body::WorkSessionClosed(WorkSessionClosed { by: None, work_session });
        desk.record(Labels { agent: Some(agent), ..Labels::default() }, &closed).map(drop)
    }
}
