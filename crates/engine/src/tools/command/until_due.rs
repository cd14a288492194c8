//! How a fleet tool's client waits. Cancelling ends only the wait, and no one waits for what is not due.

use std::time::Duration;

use sshledger_events::{Action, CallId, LogError, Setting, Status};
use tokio::time::Instant;

use crate::{
    CallError, Engine,
    schedule::Readiness,
    tools::{CallContext, calls::purpose::state_purpose},
};

/// How many times over `timeout` is waited for a command that is still running.
const WAITS_WHILE_RUNNING: u32 = 3;

pub(crate) async fn state_purpose_and_wait(
    engine: &Engine,
    id: CallId,
    asked: &CallContext,
) -> Result<CallId, CallError> {
    state_purpose(engine, id, asked).await?;
    asked.caller.cancelled.run_until_cancelled(wait_if_due(engine, id)).await.transpose()?;
    Ok(id)
}

async fn wait_if_due(engine: &Engine, id: CallId) -> Result<(), LogError> {
    let status = engine.ledger.lock().open_call(id).map(|call| call.status);
    if status.is_none_or(|status| status == Status::PurposeRequired) {
        return Ok(());
    }
    let Some(action) = engine.ledger.timeline(id).await?.map(|timeline| timeline.request.action) else { return Ok(()) };
    if let Some(schedule) = action.schedule()
        && let Readiness::NotYet { .. } = engine.readiness(id, schedule).await?
    {
        return Ok(());
    }
    let approval_wait = engine.ledger.configuration().settings.duration(Setting::ApprovalWaitSec);
    let timeout = match action {
        Action::ExecuteCommand(command) if command.group.is_none() => Duration::from_secs(command.wait_sec),
        Action::ExecuteFile(script) => Duration::from_secs(script.wait_sec),
        _ => {
            engine.wait_for_end(id, Some(approval_wait)).await;
            return Ok(());
        }
    };
    let deadline = Instant::now() + timeout * WAITS_WHILE_RUNNING;
    let is_judged = engine.reached(id, |call| call.status != Status::Scheduled);
    let _ = tokio::time::timeout(timeout, engine.tasks.closing.run_until_cancelled(is_judged)).await;
    let is_pending = || engine.ledger.lock().open_call(id).is_some_and(|call| !call.dispatched);
    if is_pending() {
        engine.wait_for_end(id, Some(approval_wait.min(timeout))).await;
    }
    if !is_pending() {
        engine.wait_for_end(id, Some(deadline.saturating_duration_since(Instant::now()))).await;
    }
    Ok(())
}
