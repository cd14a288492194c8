//! What an agent is told of erased content. It learns when, and not why.

use sshledger_events::{CallId, Tool};
use sshledger_projections::{Outline, State};

use crate::{Answer, CallError, answer::answered_call};

/// Why `tool` has nothing to read of the call or job that it is about.
pub(crate) fn erased_subject(state: &State, tool: Tool, subject: CallId) -> Option<CallError> {
    let erasure = state.erasure(subject)?;
    let needs_it = match tool {
        // These answer for the call itself, whose status is still known.
        Tool::AwaitCall | Tool::CancelCall => false,
        // A member of a group has its own request and output.
        Tool::ExecuteCommand => false,
        // It says itself when it lacks what the other call replaced.
        Tool::RevertFile => false,
        Tool::ExecOutput | Tool::JobLogs => true,
        _ => !erasure.output_only,
    };
    needs_it.then_some(CallError::Erased(erasure.at))
}

impl Answer {
    /// The whole answer for a call that has lost what its result was made from. It keeps the status that it had.
    pub(crate) fn if_erased(state: &State, id: CallId) -> Option<Self> {
        let (Outline { call, erasure, .. }, _) = answered_call(state, id)?;
        let own = erasure.map(|erasure| CallError::Erased(erasure.at));
        let error = own.or_else(|| erased_subject(state, call.tool, call.parent?))?;
        Some(Self { status: call.status, ..Self::new(Some(call.id), Some(&error.into()), call.status) })
    }
}
