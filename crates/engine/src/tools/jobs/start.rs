//! The host action of `start_job`.

use std::sync::Arc;

use sshledger_events::{
    CallId, Finished, JobClosed, JobCreated, JobEnded, JobStarted, JobState, Labels, SecretId, ShellCommand, Started,
};
use sshledger_ledger::{
    Authorization, Live, blocking,
    hosts::{Command, JobStart, StartJob},
};
use sshledger_ledger::{CallStep, Entry, JobStep};

use super::Jobs;
use crate::{
    CallError,
    tools::{RunningCall, command::sudo::sudo_of},
};

impl Jobs {
    pub(crate) async fn start(
        self: &Arc<Self>,
        running: &RunningCall,
        authorization: Authorization,
        command: ShellCommand,
    ) -> Result<Finished, CallError> {
        let (env, live) = (&running.payload.env, &running.live);
        let (jobs, secret) = (Arc::clone(self), running.given.0.clone());
        let kept = blocking(move || (!secret.is_empty()).then(|| jobs.ledger.secrets.put(&secret)).transpose()).await?;

        let (call, id) = (running.id, CallId::fresh(|id| self.is_taken(id)));
        let _turn = self.turns.take(id).await;
        self.create_job(call, id, kept, live)
            .inspect_err(|_| kept.into_iter().for_each(|kept| self.ledger.secrets.remove(kept)))?;
        self.follow_job(id);
        // A crash from here on leaves a job that is `starting`. It is never sent again: a fetch finds out what it is.
        let timeline = self.ledger.job_timeline(id).await?.ok_or(CallError::UnknownJob)?;

        let env = env.iter().map(|(name, value)| (name.clone(), value.0.clone())).collect();
        let keeping = Some(self.keeping(id, &running.configuration));
        let sudo = sudo_of(&running.timeline.request, authorization.target());
        let command = Command { text: command.text, cwd: command.cwd, env, keeping, ..sudo };
        let error = match self.hosts.start_job(authorization.permit(StartJob(command)), live.stop.clone()).await {
            Ok(Some(JobStart { pid, login })) => {
                let mut guard = self.ledger.lock();
                login.map_or(Ok(()), |login| guard.step(call, None, CallStep::Started(Started { login })))?;
                let pid = pid.ok_or(CallError::JobUnconfirmed)?;
                guard.job_step(id, JobStep::JobStarted(JobStarted { pid }))?;
                return Ok(Finished::done(None));
            }
            Ok(None) => CallError::Withdrawn,
            Err(error) => error.into(),
        };
        self.end_job(&timeline, JobEnded { state: JobState::NotStarted, exit_code: None, seconds_ago: 0 }).await?;
        self.ledger.lock().job_step(id, JobStep::JobClosed(JobClosed { abandoned: false }))?;
        Err(error)
    }

    fn is_taken(&self, id: CallId) -> bool {
        let guard = self.ledger.lock();
        guard.state().jobs.get(id).is_some() || guard.state().history.get(id).is_some()
    }

    /// A halt stops calls under the same lock, so it either prevents the job or finds it.
    fn create_job(&self, call: CallId, id: CallId, env: Option<SecretId>, live: &Live) -> Result<(), CallError> {
        let mut guard = self.ledger.lock();
        let starter = guard.open_call(call).filter(|_| !live.stop.is_cancelled()).ok_or(CallError::Withdrawn)?;
        let labels = Labels { call: Some(id), previous: None, parent: Some(call), ..starter.next_labels() };
        Ok(guard.record(labels, Entry::JobCreated(JobCreated { env, ends_at: None })).map(drop)?)
    }
}
