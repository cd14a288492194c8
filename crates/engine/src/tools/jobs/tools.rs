//! `start_job`, `job_status`, `job_logs` and `cancel_job`.

use std::sync::Arc;

use async_trait::async_trait;
use sshledger_events::{Action, AgentId, CallId, ConnectionId, Finished, JobCancelRequested, LogError, ShellCommand};
use sshledger_ledger::{Authorization, LedgerGuard};

use super::admission::{check_room, visible_job};
use crate::{
    Answer, CallError, Engine, Submission,
    admission::Assessment,
    answer::{Detail, RecordedCall},
    erased::erased_subject,
    tools::{
        CallContext, Found, HostTool, LocalTool, LookUp, RunningCall, Tool,
        command::{look_up_remote_home, needs_remote_home},
    },
};

pub(crate) struct StartJobTool<'a>(pub &'a ShellCommand);

impl Tool for StartJobTool<'_> {
    fn check(&self, guard: &LedgerGuard, agent: AgentId, _: Option<ConnectionId>) -> Result<(), CallError> {
        check_room(guard.state(), agent)
    }

    fn add_result(&self, record: &RecordedCall, answer: &mut Answer) -> Result<(), LogError> {
        add_job(record, answer)
    }
}

#[async_trait]
impl HostTool for StartJobTool<'_> {
    fn needs_look_up(&self, assessment: &Assessment) -> bool {
        needs_remote_home(self.0, assessment)
    }

    async fn look_up(&self, asking: LookUp<'_>) -> Result<Found, CallError> {
        look_up_remote_home(asking).await
    }

    async fn run(&self, call: &RunningCall, authorization: Authorization) -> Result<Finished, CallError> {
        call.engine.jobs.start(call, authorization, self.0.clone()).await
    }
}

/// The three tools that are about a job which exists.
pub(crate) struct JobTool<'a> {
    pub action: &'a Action,
    pub job: CallId,
}

#[async_trait]
impl Tool for JobTool<'_> {
    /// Gives `cancel_job` the command that it is judged on, unless the job has ended.
    async fn prepare(&self, engine: &Engine, agent: AgentId, submission: &mut Submission) -> Result<(), LogError> {
        let is_unfinished = {
            let state = engine.ledger.state();
            let connection =
                submission.context.connection.as_ref().and_then(|name| state.configuration.connection_named(name));
            visible_job(&state, agent, connection.map(|known| known.connection.id), self.job)
                .is_some_and(|job| !job.state.has_ended())
        };
        if is_unfinished { engine.ledger.recall_job_command(&mut submission.action).await } else { Ok(()) }
    }

    fn check(&self, guard: &LedgerGuard, agent: AgentId, connection: Option<ConnectionId>) -> Result<(), CallError> {
        visible_job(guard.state(), agent, connection, self.job).ok_or(CallError::UnknownJob)?;
        erased_subject(guard.state(), self.action.tool(), self.job).map_or(Ok(()), Err)
    }

    fn add_result(&self, record: &RecordedCall, answer: &mut Answer) -> Result<(), LogError> {
        add_job(record, answer)
    }
}

/// `cancel_job`, for a job that may still run.
#[async_trait]
impl HostTool for JobTool<'_> {
    async fn run(&self, call: &RunningCall, _: Authorization) -> Result<Finished, CallError> {
        let cause = JobCancelRequested::Call { call: call.id };
        call.engine.ledger.lock().request_cancelling(|job| job.id == self.job, &cause)?;
        let cancelling = call.engine.jobs.carry_out_cancelling(self.job);
        call.live.stop.run_until_cancelled(cancelling).await.ok_or(CallError::JobMayStillRun)??;
        Ok(Finished::done(None))
    }
}

#[async_trait]
impl LocalTool for JobTool<'_> {
    async fn serve(&self, engine: &Arc<Engine>, _: CallId, asked: &CallContext) -> Result<Option<Finished>, CallError> {
        if matches!(self.action, Action::CancelJob { .. }) {
            return Ok(Some(Finished::done(None)));
        }
        Ok(Some(Finished::done(engine.jobs.fetch_for(&asked.caller, self.job).await)))
    }
}

/// Also beside an error, which may leave the job running.
fn add_job(RecordedCall { reader, timeline, sources, .. }: &RecordedCall, answer: &mut Answer) -> Result<(), LogError> {
    if let Some(job) = &sources.job {
        answer.detail =
            Some(Detail::Job(job.result(reader, &timeline.request.action, timeline.finished(), sources.budget)?));
    }
    Ok(())
}
