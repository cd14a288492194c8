//! `terminal_read`.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use sshledger_events::{
    self as events, Action, AgentId, CallId, ConnectionId, Finished, LogError, Outcome, Stream, TerminalSeen,
};
use sshledger_ledger::LedgerGuard;

use super::{TerminalError, TerminalResult, find};
use crate::{
    Answer, CallError, Engine, Submission,
    answer::RecordedCall,
    erased::erased_subject,
    tools::{CallContext, LocalTool, Tool},
};

const USUAL_WAIT_FOR_OUTPUT: Duration = Duration::from_secs(10);

pub(crate) struct Read {
    pub terminal: CallId,
    pub screen: bool,
}

#[async_trait]
impl Tool for Read {
    async fn prepare(&self, engine: &Engine, agent: AgentId, submission: &mut Submission) -> Result<(), LogError> {
        let call = find(&engine.ledger.state(), self.terminal).filter(|call| call.agent == agent);
        if let (Action::TerminalRead { call_id, .. }, Some(call)) = (&mut submission.action, call) {
            (*call_id, submission.context.connection) = (call.id, call.connection.map(|id| id.to_string()));
        }
        Ok(())
    }

    fn check(&self, guard: &LedgerGuard, agent: AgentId, _: Option<ConnectionId>) -> Result<(), CallError> {
        let call =
            find(guard.state(), self.terminal).filter(|call| call.agent == agent).ok_or(TerminalError::Unknown)?;
        if !call.dispatched {
            return Err(TerminalError::NotOpen.into());
        }
        erased_subject(guard.state(), events::Tool::ExecOutput, call.id).map_or(Ok(()), Err)
    }

    fn add_result(&self, record: &RecordedCall, answer: &mut Answer) -> Result<(), LogError> {
        TerminalResult::add_seen(record, self.screen, answer)
    }
}

#[async_trait]
impl LocalTool for Read {
    async fn serve(&self, engine: &Arc<Engine>, _: CallId, asked: &CallContext) -> Result<Option<Finished>, CallError> {
        let id = self.terminal;
        let usual = if self.screen { Duration::ZERO } else { USUAL_WAIT_FOR_OUTPUT };
        let wait = if asked.deadline.was_given() { asked.deadline.while_running() } else { usual };
        let seen = match engine.terminals.get(id) {
            // What no one is given stays new.
            Some(terminal) => asked.left.run_until_cancelled(engine.settled(id, &terminal, wait)).await,
            None => {
                let to = engine.ledger.state().outline(id).map_or(0, |outline| outline.output_bytes(Stream::Stdout));
                let mut ended = engine.terminals.ended.lock();
                let from =
                    ended.iter_mut().find(|(ended, _)| *ended == id).map_or(0, |(_, seen)| std::mem::replace(seen, to));
                Some(TerminalSeen { from, to })
            }
        };
        Ok(Some(Finished::done(seen.map(Outcome::Terminal))))
    }
}
