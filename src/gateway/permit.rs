//! The only way to a host. Both types can be made here alone, and neither can be copied.

use std::sync::Arc;

use sshledger_events::{AccountHome, Body, CallId, Dispatched, LogError, Status};
use sshledger_projections::Configuration;

use super::ledger::{Desk, Ledger};

/// A call whose `dispatched` event is appended, and may not be on disk yet.
pub(super) struct Dispatch {
    call: CallId,
    /// The configuration under which it was let through.
    pub configuration: Arc<Configuration>,
}

/// Judges a call for the last time. It is told the account's home where the host has just named it.
type LastCheck = Box<dyn Fn(Option<&AccountHome>) -> bool + Send + Sync>;

/// Permission to act on a host, once. Only an event that is on disk yields one: `dispatched` or `job_cancel_requested`.
pub struct Permit {
    call: CallId,
    last_check: LastCheck,
}

impl Dispatch {
    /// None for a call that has ended, was dispatched before, or still waits for a person.
    pub fn record(desk: &mut Desk, call: CallId) -> Result<Option<Self>, LogError> {
        if desk.open_call(call).is_none_or(|call| call.dispatched || call.is_pending()) {
            return Ok(None);
        }
        desk.step(call, Some(Status::Running), &Body::Dispatched(Dispatched {}))?;
        Ok(Some(Self { call, configuration: Arc::clone(&desk.state().configuration) }))
    }

    /// A crash before this returns leaves a call that never ran, and may be marked interrupted. After it, one that
    /// is marked interrupted and never sent again.
    pub async fn into_permit(self, ledger: &Ledger, last_check: LastCheck) -> Result<Permit, LogError> {
        ledger.sync().await?;
        Ok(Permit { call: self.call, last_check })
    }
}

impl Permit {
    /// None unless the job's end was asked for, and it may still run.
    pub(super) async fn to_cancel_job(ledger: &Ledger, job: CallId) -> Result<Option<Self>, LogError> {
        let is_due = ledger.lock().open_job(job).is_some_and(|job| job.cancel_requested && !job.state.has_ended());
        ledger.sync().await?;
        Ok(is_due.then(|| Self { call: job, last_check: Box::new(|_| true) }))
    }

    pub fn call(&self) -> CallId {
        self.call
    }

    /// Waiting for a login or a free session can take minutes, so this is asked once the channel is ready. After a no,
    /// nothing may be sent.
    pub fn still_holds(&self, home: Option<&AccountHome>) -> bool {
        (self.last_check)(home)
    }

    #[cfg(test)]
    pub fn for_test() -> Self {
        Self { call: CallId::fresh(|_| false), last_check: Box::new(|_| true) }
    }
}
