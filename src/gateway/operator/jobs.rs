//! Ending background jobs.

use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use sshledger_events::CallId;
use sshledger_projections::Lookup;
use sshledger_replay::JobRow;

use super::{HaltView, Operator, OperatorError, Permission, the_one};
use crate::gateway::Refusal;

const CANCELS_AT_ONCE: usize = 64;

#[derive(Debug, Serialize, Deserialize)]
pub struct JobCancellation {
    #[serde(flatten)]
    pub job: JobRow,
    /// Why it may still run.
    pub error: Option<String>,
}

impl Operator {
    /// Takes the id of the job, or of the call that started it.
    pub async fn cancel_job(&self, wanted: &str) -> Result<JobCancellation, OperatorError> {
        self.require(Permission::Decide)?;
        let sight = self.sight();
        let found = {
            let desk = self.gateway.ledger.lock();
            let state = desk.state();
            let found = match (state.jobs.by_prefix(wanted.trim()), state.history.by_prefix(wanted.trim())) {
                (Lookup::None, Lookup::One(call)) => {
                    state.jobs.started_by(call).map(|job| job.id).into_iter().collect()
                }
                // `job list` shows the ids of jobs, so one of those wins.
                (found, _) => found,
            };
            let is_seen = |id| state.jobs.get(id).is_some_and(|job| sight.covers(job.agent, Some(job.connection)));
            if matches!(found, Lookup::One(id) if !is_seen(id)) { Lookup::None } else { found }
        };
        self.cancel(the_one("job", wanted, found)?).await
    }

    /// One host that does not answer keeps no other job alive.
    pub async fn cancel_jobs(&self, scope: &HaltView) -> Result<Vec<JobCancellation>, OperatorError> {
        self.require(Permission::Administer)?;
        let halt = scope.resolve(&self.configuration())?;
        let jobs: Vec<CallId> = {
            let desk = self.gateway.ledger.lock();
            let unfinished = desk.state().jobs.open().filter(|job| !job.state.has_ended());
            unfinished.filter(|job| halt.covers(Some(job.agent), Some(job.connection))).map(|job| job.id).collect()
        };
        stream::iter(jobs).map(|id| self.cancel(id)).buffer_unordered(CANCELS_AT_ONCE).try_collect().await
    }

    async fn cancel(&self, id: CallId) -> Result<JobCancellation, OperatorError> {
        let error = self.gateway.cancel_job_for(self.by(), id).await.err().map(|error| error.to_string());
        let story = self.gateway.ledger.job_story(id).await?.ok_or(Refusal::UnknownJob)?;
        Ok(JobCancellation { job: story.row(), error })
    }
}
