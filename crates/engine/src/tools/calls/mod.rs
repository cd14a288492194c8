//! The tools that are about earlier calls: `exec_output`, `await_call`, `cancel_call`, `state_command_purpose` and
//! `list_commands`.

pub(crate) mod list;
pub(crate) mod purpose;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use sshledger_events::{AgentId, CallId, ConnectionId, Finished, LogError, StopRequested, Stream};
use sshledger_ledger::LedgerGuard;
use sshledger_projections::{Call, State};

use self::list::Listed;
use super::{CallContext, LocalTool, command::until_due::state_purpose_and_wait};
use crate::{
    Answer, CallError, Engine, Submission,
    answer::{Detail, RecordedCall},
    erased::erased_subject,
    stopping::stop,
    tools::{Tool, command::result::Page},
};

/// An agent sees the calls of its owner's other agents too.
fn find_visible(state: &State, agent: AgentId, id: CallId) -> Result<Call, CallError> {
    let owner = |agent| state.configuration.owner(agent);
    state.history.get(id).filter(|call| owner(call.agent) == owner(agent)).ok_or(CallError::UnknownCall)
}

fn check_is_own(state: &State, agent: AgentId, id: CallId) -> Result<(), CallError> {
    state.history.get(id).filter(|call| call.agent == agent).map(drop).ok_or(CallError::UnknownCall)
}

pub(crate) struct ExecOutput {
    pub call: CallId,
    pub stream: Stream,
    pub offset: u64,
    pub limit: Option<u64>,
}

impl Tool for ExecOutput {
    fn check(&self, guard: &LedgerGuard, agent: AgentId, connection: Option<ConnectionId>) -> Result<(), CallError> {
        let call = find_visible(guard.state(), agent, self.call)?;
        if connection.is_some() && call.connection != connection {
            return Err(CallError::UnknownCall);
        }
        erased_subject(guard.state(), sshledger_events::Tool::ExecOutput, self.call).map_or(Ok(()), Err)
    }

    fn add_result(
        &self,
        RecordedCall { reader, sources, .. }: &RecordedCall,
        answer: &mut Answer,
    ) -> Result<(), LogError> {
        if let (Some(call), false) = (&sources.parent, answer.is_error) {
            answer.detail = Some(Detail::Page(Page::read(
                reader,
                call,
                self.stream,
                self.offset,
                sources.budget.at_most(self.limit),
            )?));
        }
        Ok(())
    }
}

#[async_trait]
impl LocalTool for ExecOutput {
    async fn serve(&self, _: &Arc<Engine>, _: CallId, _: &CallContext) -> Result<Option<Finished>, CallError> {
        Ok(Some(Finished::done(None)))
    }
}

pub(crate) struct AwaitCall {
    pub call: CallId,
    pub wait_sec: u64,
}

impl Tool for AwaitCall {
    fn check(&self, guard: &LedgerGuard, agent: AgentId, _: Option<ConnectionId>) -> Result<(), CallError> {
        find_visible(guard.state(), agent, self.call).map(drop)
    }

    /// The answer is that of the call which it is about.
    fn add_result(&self, _: &RecordedCall, _: &mut Answer) -> Result<(), LogError> {
        Ok(())
    }
}

#[async_trait]
impl LocalTool for AwaitCall {
    async fn serve(&self, engine: &Arc<Engine>, _: CallId, asked: &CallContext) -> Result<Option<Finished>, CallError> {
        let ended = tokio::time::timeout(Duration::from_secs(self.wait_sec), async {
            engine.wait_for_turn(self.call).await;
            engine.jobs.wait_for_left(self.call).await;
        });
        asked.left.run_until_cancelled(ended).await;
        Ok(Some(Finished::done(None)))
    }
}

pub(crate) struct CancelCall(pub CallId);

impl Tool for CancelCall {
    fn check(&self, guard: &LedgerGuard, agent: AgentId, _: Option<ConnectionId>) -> Result<(), CallError> {
        check_is_own(guard.state(), agent, self.0)
    }

    /// The answer is that of the call which it is about.
    fn add_result(&self, _: &RecordedCall, _: &mut Answer) -> Result<(), LogError> {
        Ok(())
    }
}

#[async_trait]
impl LocalTool for CancelCall {
    async fn serve(
        &self,
        engine: &Arc<Engine>,
        id: CallId,
        asked: &CallContext,
    ) -> Result<Option<Finished>, CallError> {
        stop(&mut engine.ledger.lock(), self.0, StopRequested::Agent)?;
        asked.left.run_until_cancelled(engine.wait_for_end(self.0, Some(asked.deadline.while_running()))).await;
        // Its first poll records the request, and the job's follower goes on from there.
        let cancelling = tokio::time::timeout(asked.deadline.while_running(), engine.jobs.cancel_left(self.0, id));
        cancelling.await.unwrap_or(Ok(()))?;
        Ok(Some(Finished::done(None)))
    }
}

pub(crate) struct StatePurpose(pub CallId);

#[async_trait]
impl Tool for StatePurpose {
    /// The purpose is recorded with the call that it is for, and is erased with that one.
    async fn prepare(&self, _: &Engine, _: AgentId, submission: &mut Submission) -> Result<(), LogError> {
        submission.context.reason = None;
        Ok(())
    }

    fn check(&self, guard: &LedgerGuard, agent: AgentId, _: Option<ConnectionId>) -> Result<(), CallError> {
        check_is_own(guard.state(), agent, self.0)?;
        if purpose::lacking_purpose(guard, self.0).is_empty() { Err(CallError::PurposeNotWanted) } else { Ok(()) }
    }

    /// The answer is that of the call which it is about.
    fn add_result(&self, _: &RecordedCall, _: &mut Answer) -> Result<(), LogError> {
        Ok(())
    }
}

#[async_trait]
impl LocalTool for StatePurpose {
    async fn serve(&self, engine: &Arc<Engine>, _: CallId, asked: &CallContext) -> Result<Option<Finished>, CallError> {
        state_purpose_and_wait(engine, self.0, asked).await?;
        Ok(Some(Finished::done(None)))
    }
}

pub(crate) struct ListCommands {
    pub limit: u64,
}

impl Tool for ListCommands {
    fn add_result(
        &self,
        RecordedCall { reader, sources, .. }: &RecordedCall,
        answer: &mut Answer,
    ) -> Result<(), LogError> {
        if !answer.is_error {
            let commands = Listed::read(reader, &sources.others, self.limit, &sources.configuration, sources.budget)?;
            let (commands, next) = sources.budget.page(commands);
            answer.detail = Some(Detail::Commands { commands });
            answer.continue_at(next, "list_commands");
        }
        Ok(())
    }
}

#[async_trait]
impl LocalTool for ListCommands {
    async fn serve(&self, _: &Arc<Engine>, _: CallId, _: &CallContext) -> Result<Option<Finished>, CallError> {
        Ok(Some(Finished::done(None)))
    }
}
