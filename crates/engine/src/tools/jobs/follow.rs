//! When jobs are fetched: by the gateway for as long as they are open, and before an agent is told of one.

use std::{sync::Arc, time::Duration};

use sshledger_events::{CallId, JobFetch, LogError, Outcome, SecretId};

use super::{Jobs, fetch::Asker};
use crate::pipeline::Caller;

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// A host that refuses the login may count the attempts.
const LONGEST_PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(300);
/// Well within the minute that clients wait.
const AGENT_TIMEOUT: Duration = Duration::from_secs(25);

impl Jobs {
    /// The secrets that the jobs of the last run still need.
    pub(crate) async fn secrets(&self) -> Result<Vec<SecretId>, LogError> {
        let mut secrets = Vec::new();
        for id in self.open_jobs() {
            let timeline = self.ledger.job_timeline(id).await?;
            secrets.extend(
                timeline.filter(|timeline| !timeline.outline.job.state.has_ended()).and_then(|timeline| timeline.env()),
            );
        }
        Ok(secrets)
    }

    pub(crate) fn follow_open_jobs(self: &Arc<Self>) {
        self.open_jobs().into_iter().for_each(|id| self.follow_job(id));
    }

    fn open_jobs(&self) -> Vec<CallId> {
        self.ledger.state().jobs.open().map(|job| job.id).collect()
    }

    pub(crate) fn follow_job(self: &Arc<Self>, id: CallId) {
        let jobs = Arc::clone(self);
        self.tasks.spawn(async move { jobs.tasks.closing.run_until_cancelled(jobs.keep_fetching(id)).await });
    }

    /// Pauses grow while a job is quiet or its host is away. A change of configuration may have mended the latter.
    async fn keep_fetching(&self, id: CallId) -> Option<()> {
        let (mut pause, mut failed) = (SHORTEST_PAUSE, false);
        let mut configuration_changes = self.ledger.configuration_changes();
        loop {
            tokio::select! {
                biased;
                () = tokio::time::sleep(pause) => {}
                _ = configuration_changes.changed(), if failed => {}
            }
            configuration_changes.mark_unchanged();
            let before = self.ledger.lock().open_job(id)?;
            let places = self.turns.of_connection(before.connection);
            let place = places.following.acquire().await;
            let mut fetched = self.fetch_job(id, Asker::Follower).await;
            drop(place);
            // Its host was away when someone asked for its end, or the gateway stopped.
            if fetched.is_ok() && before.cancel_requested {
                fetched = self.carry_out_cancelling(id).await;
            }
            self.cancel_if_overdue(id).await.ok()?;
            let after = self.ledger.lock().open_job(id)?;
            failed = fetched.is_err();
            pause = match fetched {
                Ok(()) if after.latest != before.latest => SHORTEST_PAUSE,
                Ok(()) => LONGEST_PAUSE.min(pause * 2),
                Err(error) => {
                    tracing::debug!("the job {id} could not be fetched: {error}");
                    LONGEST_PAUSE_AFTER_FAILURE.min(pause * 2)
                }
            };
        }
    }

    /// For `job_status` and `job_logs`. Gives what went wrong, if anything did.
    pub(crate) async fn fetch_for(&self, caller: &Caller, job: CallId) -> Option<Outcome> {
        let fetching = tokio::time::timeout(AGENT_TIMEOUT, self.fetch_job(job, Asker::Someone));
        let sync_error =
            match caller.cancelled.run_until_cancelled(self.tasks.closing.run_until_cancelled(fetching)).await {
                Some(Some(Ok(fetched))) => fetched.err()?.to_string(),
                _ => "The host has not sent all of it yet. This is what is recorded so far; ask again.".into(),
            };
        // Once the end is recorded, so is everything else.
        self.ledger.lock().open_job(job).filter(|job| !job.state.has_ended())?;
        Some(Outcome::JobFetch(JobFetch { sync_error }))
    }
}
