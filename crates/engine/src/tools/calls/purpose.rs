//! A purpose that is given after its call.

use futures::future::join_all;
use sshledger_events::{CallId, LogError, PurposeStated, Status};
use sshledger_ledger::CallStep;
use sshledger_ledger::LedgerGuard;
use sshledger_projections::Call;

use crate::{Engine, masking::mask_text, stored_passwords::StoredPasswords, tools::CallContext};

/// The call if it still takes a purpose, or those members of a group that do.
pub(super) fn lacking_purpose(guard: &LedgerGuard, id: CallId) -> Vec<Call> {
    let lacks =
        |call: &Call| call.status == Status::PurposeRequired && !guard.state().fleet.milestones(call.id).purpose_stated;
    guard.open_parts(id).into_iter().filter(lacks).collect()
}

/// Sending a call again with the purpose that it lacked is as good as stating it. Returns once the calls that took it
/// have been judged again.
pub(crate) async fn state_purpose(engine: &Engine, id: CallId, asked: &CallContext) -> Result<(), LogError> {
    let Some(mut purpose) = asked.context.reason.clone() else { return Ok(()) };
    let Some(first) = lacking_purpose(&engine.ledger.lock(), id).first().copied() else { return Ok(()) };
    let kept_env = engine.ledger.timeline(first.id).await?.and_then(|timeline| timeline.queued()?.env);
    mask_text(&mut purpose, &engine.ledger.secrets.env(kept_env).unwrap_or_default());
    StoredPasswords::of_agent(&engine.ledger, &engine.ledger.configuration(), first.agent).mask(&mut purpose);
    let stated = CallStep::PurposeStated(PurposeStated { purpose });
    let lacking = {
        let mut guard = engine.ledger.lock();
        let lacking = lacking_purpose(&guard, id);
        lacking.iter().try_for_each(|call| guard.step(call.id, None, stated.clone()))?;
        lacking
    };
    let judged = lacking.iter().map(|call| engine.reached(call.id, |call| call.status != Status::PurposeRequired));
    tokio::select! {
        biased;
        _ = join_all(judged) => Ok(()),
        () = engine.tasks.closing.cancelled() => Ok(()),
        failure = engine.ledger.failed() => Err(failure),
    }
}
