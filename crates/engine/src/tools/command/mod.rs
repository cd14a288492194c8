//! `exec` and `execute_command`.

pub(crate) mod ansible;
mod missing;
pub(crate) mod recorder;
pub(crate) mod result;
pub(crate) mod run;
mod streamed_input;
pub(crate) mod sudo;
mod transfer;
pub(crate) mod until_due;

use std::sync::Arc;

use async_trait::async_trait;
use sshledger_events::{
    Action, AgentId, CallId, ConnectionId, Exec, Finished, FleetCommand, Ground, LogError, Schedule, ShellCommand,
    Transfer,
};
use sshledger_ledger::{Authorization, LedgerGuard};
use sshledger_policy as policy;
use sshledger_projections::State;

use self::{
    result::CommandResult,
    run::{Invocation, run_command},
    until_due::state_purpose_and_wait,
};
use super::{CallContext, HostTool, LookUp, RunningCall};
use crate::{
    Answer, CallError, Engine, Submission,
    admission::Assessment,
    answer::{Detail, RecordedCall},
    pipeline::Admitted,
    rejudge::learn_home,
    tools::{Found, Tool, jobs::left::Afterwards},
};

pub(crate) struct ExecTool<'a>(pub &'a Exec);

#[async_trait]
impl Tool for ExecTool<'_> {
    /// Only the gateway says that a command is a transfer or a task.
    async fn prepare(&self, engine: &Engine, agent: AgentId, submission: &mut Submission) -> Result<(), LogError> {
        let (Action::Exec(exec), Some(_)) = (&mut submission.action, submission.context.ssh) else { return Ok(()) };
        match policy::transfer(&exec.command.text) {
            Ok(Some(policy::Transfer { writes, words, .. })) => {
                (exec.transfer, exec.streamed_input) = (Some(Transfer { writes, words }), None)
            }
            Ok(None) => {
                let Some(mut task) = engine.modules.task_of(exec) else { return Ok(()) };
                let configuration = engine.ledger.configuration();
                let known =
                    submission.context.connection.as_ref().and_then(|name| configuration.usable_named(agent, name));
                match engine.masking.with_known(known.map(|known| &known.connection), Vec::new()) {
                    Ok(masker) => {
                        task.equivalent =
                            String::from_utf8_lossy(&masker.input(task.equivalent.as_bytes())).into_owned();
                        exec.task = Some(task);
                    }
                    Err(error) => submission.error = Some(error),
                }
            }
            Err(error) => submission.error = Some(CallError::InvalidParameters(error.to_string())),
        }
        Ok(())
    }

    fn add_result(&self, record: &RecordedCall, answer: &mut Answer) -> Result<(), LogError> {
        add_command_result(record, self.0.max_output, answer)
    }
}

#[async_trait]
impl HostTool for ExecTool<'_> {
    fn needs_look_up(&self, assessment: &Assessment) -> bool {
        needs_remote_home(&self.0.command, assessment)
    }

    async fn look_up(&self, asking: LookUp<'_>) -> Result<Found, CallError> {
        look_up_remote_home(asking).await
    }

    async fn run(&self, call: &RunningCall, authorization: Authorization) -> Result<Finished, CallError> {
        if self.0.transfer.is_some() {
            return transfer::run(call, authorization, &self.0.command.text).await;
        }
        let Exec { command, data, timeout_sec, .. } = self.0.clone();
        let input = data.map(|data| call.exact_input(data));
        run_command(call, authorization, Invocation { command, input, timeout_sec }).await
    }
}

pub(crate) struct ExecuteCommand<'a>(pub &'a FleetCommand);

#[async_trait]
impl Tool for ExecuteCommand<'_> {
    fn check(&self, guard: &LedgerGuard, agent: AgentId, _: Option<ConnectionId>) -> Result<(), CallError> {
        unknown_dependency(guard.state(), agent, &self.0.schedule).map_or(Ok(()), Err)
    }

    async fn wait(&self, engine: &Arc<Engine>, admitted: Admitted, asked: &CallContext) -> Result<CallId, CallError> {
        state_purpose_and_wait(engine, admitted.call(), asked).await
    }

    fn names_a_command_id(&self) -> bool {
        true
    }

    fn add_result(&self, record: &RecordedCall, answer: &mut Answer) -> Result<(), LogError> {
        add_command_result(record, None, answer)
    }
}

#[async_trait]
impl HostTool for ExecuteCommand<'_> {
    fn needs_look_up(&self, assessment: &Assessment) -> bool {
        needs_remote_home(&self.0.command, assessment)
    }

    async fn look_up(&self, asking: LookUp<'_>) -> Result<Found, CallError> {
        look_up_remote_home(asking).await
    }

    async fn run(&self, call: &RunningCall, authorization: Authorization) -> Result<Finished, CallError> {
        let FleetCommand { command, data, .. } = self.0.clone();
        let input = data.map(|data| call.exact_input(data));
        run_command(call, authorization, Invocation { command, input, timeout_sec: None }).await
    }
}

/// Another agent's call is as unknown as one that never was.
fn unknown_dependency(state: &State, agent: AgentId, schedule: &Schedule) -> Option<CallError> {
    schedule.run_after.iter().find_map(|&id| match state.history.get(id).filter(|call| call.agent == agent) {
        None => Some(CallError::UnknownDependency(id)),
        Some(call) if call.tool.runs_a_command() || call.tool == sshledger_events::Tool::ExecuteCommandMultiServer => {
            None
        }
        Some(call) => Some(CallError::InvalidParameters(format!(
            "`run_after` names {id}, a call of {}, which has no exit code. Name only commands.",
            call.tool
        ))),
    })
}

/// The preset allows a search only if it stays out of the account's home, so the host is asked before the first.
pub(crate) fn needs_remote_home(command: &ShellCommand, assessment: &Assessment) -> bool {
    let Assessment { configuration, decided, .. } = assessment;
    let Some(known) = assessment.connection.and_then(|id| configuration.connection(id)) else { return false };
    let mut grounds = decided.iter().flat_map(|decided| &decided.decision.grounds);
    grounds.any(|ground| matches!(ground, Ground::Preset { .. }))
        && configuration
            .home_of(&configuration.as_used_by(configuration.owner(assessment.agent), &known.connection))
            .is_none()
        && policy::searches_directories(&command.text)
}

/// What is learned changes the configuration, and so the request is assessed again.
pub(crate) async fn look_up_remote_home(asking: LookUp<'_>) -> Result<Found, CallError> {
    let target = asking.target()?;
    if let Some(home) = asking.engine.hosts.home(&target).await? {
        learn_home(&asking.engine.ledger, &target, &home)?;
    }
    Ok(Found::default())
}

pub(crate) fn add_command_result(
    record: &RecordedCall,
    max_output: Option<u64>,
    answer: &mut Answer,
) -> Result<(), LogError> {
    let RecordedCall { reader, outline, timeline, sources } = record;
    if let Some(mut result) =
        CommandResult::read(reader, outline, timeline.finished(), sources.budget.at_most(max_output))?
    {
        answer.hint = answer.hint.take().or_else(|| result.hint(&timeline.request.action));
        if let Some(afterwards) = Afterwards::read(record)? {
            result.add(&afterwards);
            afterwards.add_to(answer);
        }
        answer.detail = Some(Detail::Command(Box::new(result)));
    }
    Ok(())
}
