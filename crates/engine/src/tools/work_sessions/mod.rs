//! `work_session_create` and `work_session_close`. The request for one is filed under the first connection that it names.

pub(crate) mod result;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use sshledger_events::{
    CallId, Finished, Labels, LogError, Time, WorkSession, WorkSessionClosed, WorkSessionId, WorkSessionRequest,
    WorkSessionSet,
};
use sshledger_ledger::Authorization;
use sshledger_ledger::Entry;
use sshledger_policy as policy;
use sshledger_projections::Configuration;

use self::result::WorkSessionResult;
use super::{CallContext, HostTool, LocalTool, RunningCall};
use crate::{
    Answer, CallError, Engine,
    answer::{Detail, RecordedCall},
    tools::Tool,
};

pub fn fresh_work_session_id(configuration: &Configuration) -> WorkSessionId {
    WorkSessionId::fresh(|id| configuration.work_sessions.get(id).is_some())
}

pub(crate) struct Create<'a>(pub &'a WorkSessionRequest);

impl Tool for Create<'_> {
    fn add_result(&self, record: &RecordedCall, answer: &mut Answer) -> Result<(), LogError> {
        tell_work_session(record, answer);
        Ok(())
    }
}

/// It takes an approval, and uses no host.
#[async_trait]
impl HostTool for Create<'_> {
    async fn run(&self, running: &RunningCall, _: Authorization) -> Result<Finished, CallError> {
        let (id, request) = (running.id, self.0.clone());
        let by = running.timeline.approval().ok_or(CallError::Withdrawn)?.by.clone();
        let mut guard = running.engine.ledger.lock();
        let call = guard.open_call(id).filter(|_| !running.live.stop.is_cancelled()).ok_or(CallError::Withdrawn)?;
        let work_session = WorkSession {
            id: fresh_work_session_id(&guard.state().configuration),
            description: String::new(),
            from_call: Some(id),
            agent: Some(call.agent),
            connections: policy::work_session_connections(&running.configuration, call.agent, &request)?,
            scopes: request.scopes,
            sudo: request.sudo,
            expires_at: Time::now().plus(Duration::from_secs(request.minutes.saturating_mul(60))),
        };
        let labels = Labels { agent: Some(call.agent), parent: Some(id), ..Labels::default() };
        guard.record(labels, Entry::WorkSessionSet(WorkSessionSet { by, work_session }))?;
        Ok(Finished::done(None))
    }
}

pub(crate) struct Close;

impl Tool for Close {
    fn add_result(&self, record: &RecordedCall, answer: &mut Answer) -> Result<(), LogError> {
        tell_work_session(record, answer);
        Ok(())
    }
}

#[async_trait]
impl LocalTool for Close {
    /// Does nothing to one that has ended.
    async fn serve(&self, engine: &Arc<Engine>, _: CallId, asked: &CallContext) -> Result<Option<Finished>, CallError> {
        let (agent, mut guard) = (asked.caller.agent, engine.ledger.lock());
        let known = asked
            .context
            .work_session_id
            .as_ref()
            .and_then(|id| guard.state().configuration.work_sessions.cited(agent, id));
        if let Some(work_session) = known.filter(|known| known.is_open(Time::now())).map(|known| known.session.id) {
            let closed = Entry::WorkSessionClosed(WorkSessionClosed { by: None, work_session });
            guard.record(Labels { agent: Some(agent), ..Labels::default() }, closed)?;
        }
        Ok(Some(Finished::done(None)))
    }
}

fn tell_work_session(RecordedCall { outline, timeline, sources, .. }: &RecordedCall, answer: &mut Answer) {
    if !answer.is_error {
        answer.detail =
            WorkSessionResult::read(&sources.configuration, &outline.call, timeline).map(Detail::WorkSession);
    }
}
