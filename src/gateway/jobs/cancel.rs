//! Ending a job, for an agent's `cancel_job` and for a person. The request is recorded first, and stands until the host
//! has confirmed the end.

use sshledger_events::{Body, CallId, Finished, JobCancelRequested, LogError};
use sshledger_projections::Job;

use super::fetch::Asker;
use crate::gateway::{Gateway, Permit, Refusal, drive::Run, ledger::Desk};

impl Desk<'_> {
    /// Gives the jobs that `chosen` picks among those that may still run.
    pub(in crate::gateway) fn request_cancelling(
        &mut self,
        chosen: impl Fn(&Job) -> bool,
        cause: &JobCancelRequested,
    ) -> Result<Vec<CallId>, LogError> {
        let jobs: Vec<CallId> = self.state().jobs.unfinished().filter(|job| chosen(job)).map(|job| job.id).collect();
        jobs.iter().try_for_each(|id| self.job_step(*id, &Body::JobCancelRequested(cause.clone())))?;
        Ok(jobs)
    }
}

impl Gateway {
    pub(in crate::gateway) async fn cancel_job(&self, run: Run, id: CallId) -> Result<Finished, Refusal> {
        let cause = JobCancelRequested::Call { call: run.permit.call() };
        self.ledger.lock().request_cancelling(|job| job.id == id, &cause)?;
        run.live.stop.run_until_cancelled(self.carry_out_cancelling(id)).await.ok_or(Refusal::JobMayStillRun)??;
        Ok(Finished::done(None))
    }

    /// Does nothing to a job whose end no one has asked for.
    pub(in crate::gateway) async fn carry_out_cancelling(&self, id: CallId) -> Result<(), Refusal> {
        let turn = self.job_turns.take(id).await;
        let Some(job) = self.ledger.lock().open_job(id) else { return Ok(()) };
        let Some(permit) = Permit::to_cancel_job(&self.ledger, id).await? else { return Ok(()) };
        let configuration = self.ledger.configuration();
        let target = self.target(&configuration, job.connection, configuration.owner(job.agent))?;
        let stopped = self.hosts.cancel_job(permit, &target, id).await?;
        drop(turn);
        self.fetch_job(id, Asker::Someone).await?;
        let is_unfinished = self.ledger.lock().open_job(id).is_some_and(|job| !job.state.has_ended());
        if stopped && !is_unfinished { Ok(()) } else { Err(Refusal::JobMayStillRun) }
    }
}
