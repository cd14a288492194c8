//! Stopping calls, and waiting for them to end.

use std::time::Duration;

use sshledger_events::{CallId, LogError, StopRequested};
use sshledger_ledger::CallStep;
use sshledger_ledger::LedgerGuard;
use sshledger_projections::Call;

use crate::{CallError, Engine, USUAL_WAIT, tools::CallContext};

impl Engine {
    pub(crate) async fn wait_as_requester(
        &self,
        asked: &CallContext,
        id: CallId,
        time_limit: Duration,
    ) -> Result<CallId, CallError> {
        let Some(live) = self.ledger.lock().live(id) else { return Ok(id) };
        let requester = live.requesters.enter();
        asked.left.run_until_cancelled(self.wait_for_end(id, Some(time_limit))).await;
        drop(requester);
        // A gateway that stops hangs up on its clients, which is no withdrawal on their part.
        if asked.caller.cancelled.is_cancelled() && live.requesters.get() == 0 && !self.tasks.closing.is_cancelled() {
            stop(&mut self.ledger.lock(), id, StopRequested::Client)?;
            self.wait_for_end(id, Some(USUAL_WAIT)).await;
        }
        Ok(id)
    }

    /// Also returns when the call cannot end in this run: the log has failed, or it waits while the gateway stops.
    /// And when it is the agent's turn, as with a transfer that is ready.
    pub async fn wait_for_end(&self, id: CallId, time_limit: Option<Duration>) {
        let Some(live) = self.ledger.lock().live(id) else { return };
        let (_listener, mut changes) = (live.listeners.enter(), live.changed.subscribe());
        let ended = async {
            loop {
                let Some(call) = self.ledger.lock().open_call(id).filter(|_| !self.offers.is_open(id, &live)) else {
                    return;
                };
                tokio::select! {
                    biased;
                    _ = changes.changed() => {}
                    () = self.tasks.closing.cancelled(), if !call.dispatched => return,
                    _ = self.ledger.failed() => return,
                }
            }
        };
        let _ = tokio::time::timeout(time_limit.unwrap_or(Duration::MAX), ended).await;
    }

    /// Ends the commands that are running and that `chosen` picks.
    pub fn stop_running(&self, chosen: impl Fn(&Call) -> bool, cause: &StopRequested) {
        let mut guard = self.ledger.lock();
        for id in guard.state().queue.open() {
            if guard.open_call(id).is_some_and(|call| call.dispatched && chosen(&call)) {
                // It is stopped even if that cannot be recorded.
                let _ = stop(&mut guard, id, cause.clone());
            }
        }
    }
}

/// Withdraws a call that has not started, and tells one that has to stop. The members of a group go with it.
pub fn stop(guard: &mut LedgerGuard, id: CallId, cause: StopRequested) -> Result<(), LogError> {
    let Some((call, live)) = guard.open_call(id).zip(guard.live(id)) else { return Ok(()) };
    if live.stop_cause.set(cause.clone()).is_err() {
        return Ok(());
    }
    live.stop.cancel();
    guard.step(id, None, CallStep::StopRequested(cause.clone()))?;
    if call.tool.has_members() {
        return guard.open_members(id).iter().try_for_each(|member| stop(guard, member.id, cause.clone()));
    }
    if call.dispatched { Ok(()) } else { guard.finish(id, CallError::withdrawn_by(&cause).into()) }
}
