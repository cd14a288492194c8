//! What follows for calls and jobs from a change of the configuration.

use sshledger_events::{Actor, AgentId, CallId, ConnectionId, JobCancelRequested, LogError, StopRequested};
use sshledger_ledger::LedgerGuard;
use sshledger_projections::{Configuration, Job, State};

use crate::stop;

/// Stops the calls that `next` would leave without access, and asks for the end of such jobs, which it gives. It
/// comes before the change itself, so that no crash leaves them at work.
pub fn end_lost_access(guard: &mut LedgerGuard, next: &Configuration, by: &Actor) -> Result<Vec<CallId>, LogError> {
    let before = guard.state().configuration.clone();
    let loses = |agent, connection| has_access(&before, agent, connection) && !has_access(next, agent, connection);
    let calls = guard.state().open_calls().filter(|call| loses(call.agent, call.connection));
    for id in calls.map(|call| call.id).collect::<Vec<_>>() {
        stop(guard, id, StopRequested::Revoked { by: by.clone() })?;
    }
    let cause = JobCancelRequested::Person { by: by.clone() };
    guard.request_cancelling(|job| loses(job.agent, Some(job.connection)), &cause)
}

/// A call whose connection is gone ends on that account.
pub(crate) fn has_access(configuration: &Configuration, agent: AgentId, connection: Option<ConnectionId>) -> bool {
    let known = connection.and_then(|id| configuration.connection(id));
    !configuration.is_revoked(agent) && known.is_none_or(|known| configuration.may_use(agent, &known.connection))
}

/// The jobs that may still run, and that the gateway could neither follow nor end under `next`.
pub fn stranded_jobs<'a>(state: &'a State, next: &'a Configuration) -> impl Iterator<Item = Job> {
    let place = |configuration: &Configuration, job: &Job| {
        let (route, owner) = (configuration.route(job.connection)?, configuration.owner(job.agent));
        let hops = route.iter().map(|hop| configuration.as_used_by(owner, &hop.connection));
        let hops: Vec<_> = hops
            .map(|hop| (hop.host.clone(), hop.port, hop.user.clone(), hop.login == sshledger_events::Login::Unset))
            .collect();
        (!route.first()?.connection.plain_exec && hops.iter().all(|(.., lacks_login)| !lacks_login)).then_some(hops)
    };
    state
        .jobs
        .unfinished()
        .filter(move |job| place(&state.configuration, job).is_some_and(|now| Some(now) != place(next, job)))
}
