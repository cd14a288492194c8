//! Ending background jobs.

use futures::{TryStreamExt, stream::FuturesUnordered};
use serde::{Deserialize, Serialize};
use sshledger_engine::CallError;
use sshledger_events::{CallId, JobCancelRequested};
use sshledger_identity::Permission;
use sshledger_projections::{Job, Lookup};
use sshledger_replay::JobRow;

use super::{Change, HaltView, Operator, OperatorError, the_one};

#[derive(Debug, Serialize, Deserialize)]
pub struct JobCancellation {
    #[serde(flatten)]
    pub job: JobRow,
    /// Why it may still run.
    pub error: Option<String>,
}

impl Operator {
    /// Takes the id of the job, or of the call that started it. With `abandon`, a job whose end the host does not
    /// confirm is given up as lost.
    pub async fn cancel_job(&self, wanted: &str, abandon: bool) -> Result<JobCancellation, OperatorError> {
        self.require(Permission::Decide)?;
        let visibility = self.visibility();
        let found = {
            let guard = self.gateway.ledger.lock();
            let state = guard.state();
            let found = match (state.jobs.by_prefix(wanted.trim()), state.history.by_prefix(wanted.trim())) {
                (Lookup::None, Lookup::One(call)) => {
                    state.jobs.started_by(call).map(|job| job.id).into_iter().collect()
                }
                // `job list` shows the ids of jobs, so one of those wins.
                (found, _) => found,
            };
            let is_seen = |id| state.jobs.get(id).is_some_and(|job| visibility.covers(job.agent, Some(job.connection)));
            if matches!(found, Lookup::One(id) if !is_seen(id)) { Lookup::None } else { found }
        };
        let id = the_one("job", wanted, found)?;
        self.gateway.ledger.lock().request_cancelling(|job| job.id == id, &self.cancel_cause())?;
        let cancellation = self.cancel(id).await?;
        if abandon && !cancellation.job.state.has_ended() {
            self.require(Permission::Administer)?;
            self.gateway
                .engine
                .jobs
                .abandon_job(&self.gateway.ledger.job_timeline(id).await?.ok_or(CallError::UnknownJob)?)
                .await?;
            return self.cancel(id).await;
        }
        Ok(cancellation)
    }

    pub async fn cancel_jobs(&self, scope: &HaltView) -> Result<Vec<JobCancellation>, OperatorError> {
        self.require(Permission::Administer)?;
        let halt = scope.resolve(&self.configuration())?;
        let is_covered = |job: &Job| halt.covers(Some(job.agent), Some(job.connection));
        let jobs = self.gateway.ledger.lock().request_cancelling(is_covered, &self.cancel_cause())?;
        self.cancel_all(jobs).await
    }

    /// For jobs whose end was asked for. One host that does not answer keeps no other job alive.
    pub(super) async fn cancel_all(&self, jobs: Vec<CallId>) -> Result<Vec<JobCancellation>, OperatorError> {
        jobs.into_iter().map(|id| self.cancel(id)).collect::<FuturesUnordered<_>>().try_collect().await
    }

    /// Ends a change, and then the jobs that it has left without access. Gives a sentence for each that may still run.
    pub(super) async fn conclude(&self, change: Change<'_>) -> Result<Vec<String>, OperatorError> {
        let jobs = change.cancelled.clone();
        drop(change);
        let cancellations = self.cancel_all(jobs).await?.into_iter();
        let warning = |JobCancellation { job, error }| {
            Some(format!("The job {} on {} may still run. {}", job.job_id, job.connection, error?))
        };
        Ok(cancellations.filter_map(warning).collect())
    }

    fn cancel_cause(&self) -> JobCancelRequested {
        JobCancelRequested::Person { by: self.by() }
    }

    async fn cancel(&self, id: CallId) -> Result<JobCancellation, OperatorError> {
        let error = self.gateway.engine.jobs.carry_out_cancelling(id).await.err().map(|error| error.to_string());
        let timeline = self.gateway.ledger.job_timeline(id).await?.ok_or(CallError::UnknownJob)?;
        Ok(JobCancellation { job: timeline.row(), error })
    }
}
