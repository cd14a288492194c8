//! Ending a job, for an agent's `cancel_job` and for a person. The request is recorded first, and stands until the host
//! has confirmed the end.

use sshledger_events::CallId;
use sshledger_ledger::Permit;

use super::{Jobs, fetch::Asker};
use crate::CallError;

impl Jobs {
    /// Does nothing to a job whose end no one has asked for.
    pub async fn carry_out_cancelling(&self, id: CallId) -> Result<(), CallError> {
        let turn = self.turns.take(id).await;
        let Some(permit) = Permit::to_cancel(&self.ledger, id).await? else { return Ok(()) };
        let stopped = self.hosts.cancel_job(permit).await?;
        drop(turn);
        let Some(job) = self.ledger.lock().open_job(id) else { return confirmed(stopped) };
        let places = self.turns.of_connection(job.connection);
        let _place = places.cancelled.acquire().await;
        self.fetch_job(id, Asker::Someone).await?;
        let is_unfinished = self.ledger.lock().open_job(id).is_some_and(|job| !job.state.has_ended());
        confirmed(stopped && !is_unfinished)
    }
}

fn confirmed(has_ended: bool) -> Result<(), CallError> {
    if has_ended { Ok(()) } else { Err(CallError::JobMayStillRun) }
}
