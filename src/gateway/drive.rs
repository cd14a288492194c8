//! Taking a dispatched call to its end. This goes on whether or not its agent still listens.

use std::sync::{Arc, OnceLock};

use sshledger_events::{AccountHome, Action, CallId, Finished};
use sshledger_projections::Configuration;
use sshledger_replay::Story;

use super::{Env, Gateway, Refusal, ledger::Live, permit::Dispatch};

impl Gateway {
    pub(super) fn launch(self: &Arc<Self>, id: CallId, dispatch: Dispatch, action: Action, env: Env) {
        let gateway = Arc::clone(self);
        self.tasks.spawn(async move {
            let finished = gateway.perform(id, dispatch, action, env).await.unwrap_or_else(Finished::from);
            // If the log has failed, the next start finds the call open and marks it interrupted.
            let _ = gateway.ledger.lock().finish(id, finished);
        });
    }

    async fn perform(
        self: &Arc<Self>,
        id: CallId,
        dispatch: Dispatch,
        action: Action,
        env: Env,
    ) -> Result<Finished, Refusal> {
        let (call, live) = {
            let mut desk = self.ledger.lock();
            desk.open_call(id).zip(desk.live(id)).ok_or(Refusal::UnknownCall)?
        };
        let configuration = Arc::clone(&dispatch.configuration);
        let target = self.target(
            &configuration,
            call.connection.ok_or(Refusal::UnknownConnection)?,
            configuration.owner(call.agent),
        )?;
        let env_for_redaction = if action.file().is_some() { Env::new() } else { env.clone() };
        let story = Arc::new(self.ledger.story(id).await?.ok_or(Refusal::UnknownCall)?);
        let refused = Arc::new(OnceLock::new());
        let last_check = {
            let (gateway, story, target, refused) =
                (Arc::clone(self), Arc::clone(&story), target.clone(), refused.clone());
            move |home: Option<&AccountHome>| {
                let learned = home.map_or(Ok(()), |home| gateway.learn_home(&target, home));
                learned.and_then(|()| gateway.judge_last(id, &story)).map_err(|refusal| refused.set(refusal)).is_ok()
            }
        };
        let permit = dispatch.into_permit(&self.ledger, Box::new(last_check)).await?;
        let run = Run {
            redactor: self.redactor(call.agent, &target, &env_for_redaction)?,
            permit,
            target,
            env,
            configuration,
            live,
            story,
        };
        let finished = match action {
            Action::Exec(exec) => self.run_command(run, exec.into()).await,
            Action::ExecuteCommand(command) => self.run_command(run, command.into()).await,
            Action::ExecuteFile(script) => self.run_script(run, script).await,
            Action::File(request) => Box::pin(self.file(run, request)).await,
            Action::StartJob(command) => Box::pin(self.start_job(run, command)).await,
            Action::CancelJob { job, .. } => Box::pin(self.cancel_job(run, job)).await,
            Action::WorkSessionCreate(request) => self.open_work_session(run, request).await,
            Action::Malformed { .. }
            | Action::JobStatus { .. }
            | Action::JobLogs { .. }
            | Action::WorkSessionClose
            | Action::ListConnections
            | Action::ExecOutput { .. }
            | Action::ExecuteCommandMultiServer(_)
            | Action::StateCommandPurpose { .. }
            | Action::ListCommands { .. }
            | Action::AwaitCall { .. }
            | Action::CancelCall { .. } => Err(Refusal::Withdrawn),
        };
        refused.get().cloned().map_or(finished, Err)
    }
}

/// What a host action is given.
pub(super) struct Run {
    pub permit: super::Permit,
    pub target: crate::ssh::Target,
    pub env: Env,
    pub redactor: super::redact::Redactor,
    pub configuration: Arc<Configuration>,
    pub live: Arc<Live>,
    /// The call up to its dispatch.
    pub story: Arc<Story>,
}
