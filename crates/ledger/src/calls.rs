//! Reading the timelines of calls and jobs, and adding to those of jobs.

use sshledger_events::{Action, Body, CallId, JobCancelRequested, Labels, LogError, ShellCommand};
use sshledger_projections::{Call, Job};
use sshledger_replay::{JobOutline, JobTimeline, Timeline};

use crate::{JobStep, Ledger, LedgerGuard, blocking};

impl Ledger {
    /// None for a call that is unknown or erased.
    pub async fn timeline(&self, id: CallId) -> Result<Option<Timeline>, LogError> {
        let Some(outline) = self.state().outline(id).filter(|outline| !outline.call.erased) else {
            return Ok(None);
        };
        let mut timeline = self.read(outline, |_, _, timeline, _| Ok(timeline)).await?;
        self.recall_job_command(&mut timeline.request.action).await?;
        Ok(Some(timeline))
    }

    pub async fn recall_job_command(&self, action: &mut Action) -> Result<(), LogError> {
        if let Action::CancelJob { job, command } = action {
            let started = self.job_timeline(*job).await?.and_then(|timeline| timeline.command);
            // Cancelling sets no variables.
            *command = started.map(|started| ShellCommand { env: Vec::new(), secrets: Default::default(), ..started });
        }
        Ok(())
    }

    pub async fn job_timeline(&self, id: CallId) -> Result<Option<JobTimeline>, LogError> {
        let outline = {
            let guard = self.lock();
            guard.state().jobs.get(id).and_then(|job| JobOutline::of(guard.state(), &job))
        };
        self.sync().await?;
        let reader = self.log.reader().clone();
        blocking(move || outline.map(|outline| outline.read(&reader)).transpose()).await
    }
}

impl LedgerGuard<'_> {
    pub fn open_members(&self, group: CallId) -> Vec<Call> {
        self.state().fleet.members(group).iter().filter_map(|id| self.open_call(*id)).collect()
    }

    /// The open members of a group, or else the call itself if it is open.
    pub fn open_parts(&self, id: CallId) -> Vec<Call> {
        if self.state().fleet.members(id).is_empty() {
            Vec::from_iter(self.open_call(id))
        } else {
            self.open_members(id)
        }
    }

    pub fn open_job(&self, id: CallId) -> Option<Job> {
        self.state().jobs.get(id).filter(|job| job.open)
    }

    /// Adds to a job's chain. Does nothing once that is closed.
    pub fn job_step(&mut self, id: CallId, step: JobStep) -> Result<(), LogError> {
        self.job_step_any(id, &step.into())
    }

    fn job_step_any(&mut self, id: CallId, body: &Body) -> Result<(), LogError> {
        let Some(job) = self.open_job(id) else { return Ok(()) };
        let outcome = match body {
            Body::JobStarted(_) => sshledger_events::JobState::Running.outcome(),
            Body::JobEnded(ended) => ended.state.outcome(),
            _ => None,
        };

        self.record_any(Labels { outcome, last: matches!(body, Body::JobClosed(_)), ..job.next_labels() }, body)
            .map(drop)
    }

    /// Gives the jobs that `chosen` picks among those that may still run.
    pub fn request_cancelling(
        &mut self,
        chosen: impl Fn(&Job) -> bool,
        cause: &JobCancelRequested,
    ) -> Result<Vec<CallId>, LogError> {
        let jobs: Vec<CallId> = self.state().jobs.unfinished().filter(|job| chosen(job)).map(|job| job.id).collect();
        jobs.iter().try_for_each(|id| self.job_step_any(*id, &Body::JobCancelRequested(cause.clone())))?;
        Ok(jobs)
    }
}
