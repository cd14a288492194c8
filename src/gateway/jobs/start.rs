//! The host action of `start_job`.

use std::sync::Arc;

use sshledger_events::{
    Body, CallId, Finished, JobClosed, JobCreated, JobEnded, JobStarted, JobState, Labels, SecretId, ShellCommand,
    Started,
};

use crate::{
    gateway::{Gateway, Refusal, blocking, drive::Run, ledger::Live, redact},
    ssh::{self, JobStart},
};

impl Gateway {
    pub(in crate::gateway) async fn start_job(
        self: &Arc<Self>,
        run: Run,
        command: ShellCommand,
    ) -> Result<Finished, Refusal> {
        let Run { permit, target, env, live, .. } = run;
        let (gateway, secret) = (Arc::clone(self), redact::secret_part(&env));
        let kept = blocking(move || (!secret.is_empty()).then(|| gateway.secrets.put(&secret)).transpose()).await?;

        let (call, id) = (permit.call(), CallId::fresh(|id| self.is_taken(id)));
        let _turn = self.job_turns.take(id).await;
        self.create_job(call, id, kept, &live)
            .inspect_err(|_| kept.into_iter().for_each(|kept| self.secrets.remove(kept)))?;
        self.follow_job(id);
        // A crash from here on leaves a job that is `starting`. It is never sent again: a fetch finds out what it is.
        let story = self.ledger.job_story(id).await?.ok_or(Refusal::UnknownJob)?;

        let env = env.into_iter().map(|(name, value)| (name, value.0)).collect();
        let command = ssh::Command { text: command.text, cwd: command.cwd, env, ..ssh::Command::default() };
        let refusal = match self.hosts.start_job(permit, &target, id, command, live.stop.clone()).await {
            Ok(Some(JobStart { pid, login })) => {
                let mut desk = self.ledger.lock();
                login.map_or(Ok(()), |login| desk.step(call, None, &Body::Started(Started { login })))?;
                let pid = pid.ok_or(Refusal::JobUnconfirmed)?;
                desk.job_step(id, &Body::JobStarted(JobStarted { pid }))?;
                return Ok(Finished::done(None));
            }
            Ok(None) => Refusal::Withdrawn,
            Err(error) => error.into(),
        };
        self.end_job(&story, JobEnded { state: JobState::NotStarted, exit_code: None, seconds_ago: 0 }).await?;
        self.ledger.lock().job_step(id, &Body::JobClosed(JobClosed { abandoned: false }))?;
        Err(refusal)
    }

    fn is_taken(&self, id: CallId) -> bool {
        let desk = self.ledger.lock();
        desk.state().jobs.get(id).is_some() || desk.state().history.get(id).is_some()
    }

    /// A halt stops calls under the same lock, so it either prevents the job or finds it.
    fn create_job(&self, call: CallId, id: CallId, env: Option<SecretId>, live: &Live) -> Result<(), Refusal> {
        let mut desk = self.ledger.lock();
        let starter = desk.open_call(call).filter(|_| !live.stop.is_cancelled()).ok_or(Refusal::Withdrawn)?;
        let labels = Labels { call: Some(id), previous: None, parent: Some(call), ..starter.next_labels() };
        Ok(desk.record(labels, &Body::JobCreated(JobCreated { env })).map(drop)?)
    }
}
