//! One call from its agent's side: hand it in, and wait for as long as the client should be kept waiting.

use std::{sync::Arc, time::Duration};

use sshledger_events::{Action, AgentId, CallId, Client, Finished, LogError, RequestContext, Setting, StopRequested};
use sshledger_projections::Call;
use tokio_util::sync::CancellationToken;

use super::{Env, Gateway, Refusal, admit::Admitted, fleet_call::is_for_a_fleet, ledger::Desk};

pub struct Caller {
    pub agent: AgentId,
    pub client: Client,
    /// Fires when the client cancels the request or hangs up.
    pub cancelled: CancellationToken,
}

#[derive(Debug)]
pub struct Submission {
    pub action: Action,
    pub context: RequestContext,
    /// What `action` leaves out: the values of the names that it lists, or the content of a write.
    pub env: Env,
    /// Set by a door that could not make sense of the request. It is recorded all the same.
    pub refusal: Option<Refusal>,
}

impl From<Action> for Submission {
    fn from(action: Action) -> Self {
        Self { action, context: RequestContext::default(), env: Env::new(), refusal: None }
    }
}

impl Gateway {
    pub fn has_tool(&self, agent: AgentId, tool: sshledger_events::Tool) -> bool {
        self.ledger.configuration().has_tool(agent, tool)
    }

    /// Gives the call to `answer` with. An error means that the call could not be recorded.
    pub async fn call(self: &Arc<Self>, caller: Caller, submission: Submission) -> Result<CallId, Refusal> {
        // A task of its own, so that a door which drops this future leaves no call half recorded.
        let call = self.tasks.spawn(Arc::clone(self).serve_call(caller, submission));
        call.await.unwrap_or(Err(Refusal::Interrupted))
    }

    async fn serve_call(self: Arc<Self>, caller: Caller, submission: Submission) -> Result<CallId, Refusal> {
        match self.health() {
            // These two are how an agent winds down its open calls, which is what the reserve is for.
            Err(Refusal::DiskReserve) if is_about_an_open_call(&submission.action) => {}
            health => health?,
        }
        let hold = Some(self.ledger.configuration().settings.duration(Setting::ApprovalWaitSec));
        if is_for_a_fleet(&submission.action) {
            return self.serve_fleet_call(&caller, submission).await;
        }
        let closed =
            submission.context.work_session_id.clone().filter(|_| submission.action == Action::WorkSessionClose);
        match self.admit(&caller, submission).await? {
            Admitted::Running(id) => self.wait_as_requester(&caller, id, None).await,
            Admitted::Waiting(id) => self.wait_as_requester(&caller, id, hold).await,
            Admitted::Repeat(first) => {
                caller.cancelled.run_until_cancelled(self.wait_for_end(first, hold)).await;
                Ok(first)
            }
            Admitted::Ended(id) => Ok(id),
            Admitted::Enquiry(id, action) => {
                closed.map(|work_session| self.close_work_session(caller.agent, &work_session)).transpose()?;
                self.enquire(&caller, &action).await?;
                let fetched = Box::pin(self.fetch_for(&caller, &action)).await;
                self.ledger.lock().finish(id, Finished::done(fetched))?;
                Ok(id)
            }
        }
    }

    /// What a tool that only concerns the gateway's own records does before it is answered.
    async fn enquire(&self, caller: &Caller, action: &Action) -> Result<(), LogError> {
        let (id, patience) = match *action {
            Action::AwaitCall { call_id, wait_sec } => (call_id, Some(Duration::from_secs(wait_sec))),
            Action::CancelCall { call_id } => {
                self.ledger.lock().stop(call_id, StopRequested::Agent)?;
                (call_id, None)
            }
            _ => return Ok(()),
        };
        caller.cancelled.run_until_cancelled(self.wait_for_end(id, patience)).await;
        Ok(())
    }

    async fn wait_as_requester(
        &self,
        caller: &Caller,
        id: CallId,
        patience: Option<Duration>,
    ) -> Result<CallId, Refusal> {
        let Some(live) = self.ledger.lock().live(id) else { return Ok(id) };
        let requester = live.requesters.enter();
        let waited = caller.cancelled.run_until_cancelled(self.wait_for_end(id, patience)).await;
        drop(requester);
        // A gateway that stops hangs up on its clients, which is no withdrawal on their part.
        if waited.is_none() && live.requesters.get() == 0 && !self.closing.is_cancelled() {
            self.ledger.lock().stop(id, StopRequested::Client)?;
            self.wait_for_end(id, None).await;
        }
        Ok(id)
    }

    /// Also returns when the call cannot end in this run: the log has failed, or it waits while the gateway stops.
    /// And when it is the agent's turn, as with a transfer that is ready.
    pub(super) async fn wait_for_end(&self, id: CallId, patience: Option<Duration>) {
        let Some(live) = self.ledger.lock().live(id) else { return };
        let (_listener, mut changes) = (live.listeners.enter(), live.changed.subscribe());
        let ended = async {
            loop {
                let Some(call) = self.ledger.lock().open_call(id).filter(|_| !live.is_on_offer()) else { return };
                tokio::select! {
                    biased;
                    _ = changes.changed() => {}
                    () = self.closing.cancelled(), if !call.dispatched => return,
                    _ = self.ledger.log.failed() => return,
                }
            }
        };
        let _ = tokio::time::timeout(patience.unwrap_or(Duration::MAX), ended).await;
    }

    /// Ends the commands that are running and that `chosen` picks.
    pub(super) fn stop_running(&self, chosen: impl Fn(&Call) -> bool, cause: &StopRequested) {
        let mut desk = self.ledger.lock();
        for id in desk.state().queue.open() {
            if desk.open_call(id).is_some_and(|call| call.dispatched && chosen(&call)) {
                // It is stopped even if that cannot be recorded.
                let _ = desk.stop(id, cause.clone());
            }
        }
    }
}

pub(super) fn is_about_an_open_call(action: &Action) -> bool {
    matches!(action, Action::AwaitCall { .. } | Action::CancelCall { .. })
}

impl Desk<'_> {
    /// Withdraws a call that has not started, and tells one that has to stop.
    pub(super) fn stop(&mut self, id: CallId, cause: StopRequested) -> Result<(), LogError> {
        let Some((call, live)) = self.open_call(id).zip(self.live(id)) else { return Ok(()) };
        if live.stop_cause.set(cause.clone()).is_err() {
            return Ok(());
        }
        live.stop.cancel();
        self.step(id, None, &sshledger_events::Body::StopRequested(cause.clone()))?;
        if call.tool == sshledger_events::Tool::ExecuteCommandMultiServer {
            return self.open_members(id).iter().try_for_each(|member| self.stop(member.id, cause.clone()));
        }
        if call.dispatched { Ok(()) } else { self.finish(id, Refusal::withdrawn_by(&cause).into()) }
    }
}
