//! The only way to a host: [`Dispatch`], then [`Authorization`], then [`Permit`]. Each is made here alone, from the one
//! before it, and none can be copied.

use std::sync::Arc;

use sshledger_events::{
    AccountHome, Approved, Body, CallId, Dispatched, LogError, Request, RunAs, Status, Tool, TransferClaimed, Verdict,
};
use sshledger_projections::{Call, Configuration};
use sshledger_replay::{Timeline, signed};

use crate::{
    Ledger, LedgerGuard,
    hosts::{CancelJob, Sudo, Target, TargetError},
};

type Judge = dyn Fn(Option<&AccountHome>) -> bool + Send + Sync;

/// A call whose `dispatched` event is appended, and may not be on disk yet.
pub struct Dispatch {
    call: CallId,
    /// The configuration under which it was let through.
    configuration: Arc<Configuration>,
}

/// Proof that a call is on disk, was allowed or approved, and was dispatched.
pub struct Authorization {
    timeline: Arc<Timeline>,
    configuration: Arc<Configuration>,
    target: Target,
    check: LastCheck,
}

/// Permission to do one thing on one host, once.
pub struct Permit<Action> {
    target: Target,
    action: Action,
    check: LastCheck,
}

/// What is left of a permit while its action gets under way.
pub struct LastCheck {
    call: CallId,
    judge: Box<Judge>,
}

#[derive(Debug, thiserror::Error)]
pub enum PermitError {
    #[error("the log does not show that the call was allowed or approved")]
    Unproven,
    #[error("no witness has cosigned the call")]
    NotWitnessed,
    #[error(transparent)]
    Target(#[from] TargetError),
    #[error(transparent)]
    Log(#[from] LogError),
}

impl Dispatch {
    /// None for a call that has ended, was dispatched before, or still waits for a person.
    pub fn record(guard: &mut LedgerGuard, call: CallId) -> Result<Option<Self>, LogError> {
        if guard.open_call(call).is_none_or(|call| call.dispatched || call.is_pending()) {
            return Ok(None);
        }
        guard.step_any(call, Some(Status::Running), &Body::Dispatched(Dispatched {}))?;
        Ok(Some(Self { call, configuration: Arc::clone(&guard.state().configuration) }))
    }

    /// A transfer uses its host a second time, when its URL is used. None for any other call.
    pub fn record_claim(
        guard: &mut LedgerGuard,
        call: CallId,
        claim: TransferClaimed,
    ) -> Result<Option<Self>, LogError> {
        let is_transfer = |call: Call| call.dispatched && matches!(call.tool, Tool::Upload | Tool::Download);
        if !guard.open_call(call).is_some_and(is_transfer) {
            return Ok(None);
        }
        guard.step_any(call, None, &Body::TransferClaimed(claim))?;
        Ok(Some(Self { call, configuration: Arc::clone(&guard.state().configuration) }))
    }

    /// Syncs the call and reads it back. A crash before this returns leaves a call that never ran, and may be marked
    /// interrupted. After it, one that is marked interrupted and never sent again.
    ///
    /// Where the connection wants a witness, it waits for one until `given_up` resolves.
    ///
    /// `judge` is asked when the channel to the host is ready, with the account's home if the host has just named it.
    pub async fn confirm(
        self,
        ledger: &Arc<Ledger>,
        given_up: impl Future<Output = ()>,
        judge: impl Fn(&Timeline, &Target, Option<&AccountHome>) -> bool + Send + Sync + 'static,
    ) -> Result<Authorization, PermitError> {
        let Self { call, configuration } = self;
        let (agent, connection) = ledger
            .lock()
            .open_call(call)
            .and_then(|call| Some((call.agent, call.connection?)))
            .ok_or(PermitError::Unproven)?;
        let timeline = Arc::new(ledger.timeline(call).await?.ok_or(PermitError::Unproven)?);
        let settings = configuration.connection(connection).map(|known| &known.connection);
        let is_signed_as_needed = |approval: &Approved| {
            let is_demanded = settings.is_some_and(|it| it.safeguards.signed_approvals);
            let person = approval.person.as_deref();
            timeline
                .review()
                .is_some_and(|event| signed::suffices(&configuration, person, event, &timeline, is_demanded))
        };
        match timeline.decided().map(|decided| decided.decision.decision) {
            Some(Verdict::Allow) => {}
            Some(Verdict::Ask) if timeline.approval().is_some_and(is_signed_as_needed) => {}
            _ => return Err(PermitError::Unproven),
        }
        if settings.is_some_and(|it| it.witnessed) {
            tokio::select! {
            biased;
            witnessed = ledger.witnessed() => witnessed?,
            () = given_up => return Err(PermitError::NotWitnessed),
            }
        }
        let target = ledger.target(&configuration, connection, agent)?;
        let judged = (Arc::clone(&timeline), target.clone());
        let check = LastCheck { call, judge: Box::new(move |home| judge(&judged.0, &judged.1, home)) };
        Ok(Authorization { timeline, configuration, target, check })
    }
}

impl Authorization {
    /// The call as the disk has it.
    pub fn timeline(&self) -> &Arc<Timeline> {
        &self.timeline
    }

    pub fn configuration(&self) -> &Arc<Configuration> {
        &self.configuration
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    pub fn permit<Action>(self, action: Action) -> Permit<Action> {
        Permit { target: self.target, action, check: self.check }
    }
}

impl Permit<CancelJob> {
    /// None unless the job's end was asked for, and it may still run.
    pub async fn to_cancel(ledger: &Ledger, job: CallId) -> Result<Option<Self>, PermitError> {
        let due = ledger.lock().open_job(job).filter(|job| job.cancel_requested && !job.state.has_ended());
        let Some(due) = due else { return Ok(None) };
        ledger.sync().await?;
        let configuration = ledger.configuration();
        let target = ledger.target(&configuration, due.connection, due.agent)?;
        let request = ledger.timeline(due.call).await?.map(|timeline| timeline.request);
        let sudo = request.filter(Request::uses_sudo).map(|request| {
            let RunAs { username, groupname } = request.action.run_as().cloned().unwrap_or_default();
            Sudo { user: username, group: groupname, direct: None }
        });
        Ok(Some(Self {
            target,
            action: CancelJob { job, sudo },
            check: LastCheck { call: job, judge: Box::new(|_| true) },
        }))
    }
}

impl<Action> Permit<Action> {
    pub fn spend(self) -> (Target, Action, LastCheck) {
        (self.target, self.action, self.check)
    }

    #[cfg(feature = "simulation")]
    pub fn for_test(target: Target, action: Action) -> Self {
        Self { target, action, check: LastCheck { call: CallId::fresh(|_| false), judge: Box::new(|_| true) } }
    }
}

impl LastCheck {
    pub fn call(&self) -> CallId {
        self.call
    }

    /// Waiting for a login or a free session can take minutes, so this is asked once the channel is ready. After a no,
    /// nothing may be sent.
    pub fn passes(&self, home: Option<&AccountHome>) -> bool {
        (self.judge)(home)
    }
}
