//! How a fleet tool's client waits. Cancelling ends only the wait, and no one waits for what is not due.

use sshledger_events::{CallId, LogError, Status};

use crate::{
    CallError, Engine,
    deadline::Deadline,
    schedule::Readiness,
    tools::{CallContext, calls::purpose::state_purpose},
};

pub(crate) async fn state_purpose_and_wait(
    engine: &Engine,
    id: CallId,
    asked: &CallContext,
) -> Result<CallId, CallError> {
    state_purpose(engine, id, asked).await?;
    asked.left.run_until_cancelled(wait_if_due(engine, id, asked.deadline)).await.transpose()?;
    Ok(id)
}

async fn wait_if_due(engine: &Engine, id: CallId, deadline: Deadline) -> Result<(), LogError> {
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
    if action.tool().has_members() || action.group().is_some() {
        engine.wait_for_end(id, Some(deadline.for_a_person(engine))).await;
        return Ok(());
    }
    let is_judged = engine.reached(id, |call| call.status != Status::Scheduled);
    let _ = tokio::time::timeout(deadline.before_start(), engine.tasks.closing.run_until_cancelled(is_judged)).await;
    let is_pending = || engine.ledger.lock().open_call(id).is_some_and(|call| !call.dispatched);
    if is_pending() {
        engine.wait_for_end(id, Some(deadline.for_a_person(engine))).await;
    }
    if !is_pending() {
        engine.wait_for_end(id, Some(deadline.while_running())).await;
    }
    Ok(())
}
