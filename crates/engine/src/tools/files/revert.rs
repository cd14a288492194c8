//! `revert_file`: which file it is about. `change.rs` has what it does there.

use sshledger_events::{Action, AgentId, FileOperation, FileRequest, LogError};

use super::change::{ChangeError, NOT_KEPT};
use crate::{CallError, Engine, Submission};

/// Gives a revert the path that the other call changed, and its sudo, so that it is judged on those.
pub(super) async fn prepare(engine: &Engine, agent: AgentId, submission: &mut Submission) -> Result<(), LogError> {
    let Action::File(FileRequest { path, sudo, operation: FileOperation::Revert { call_id, in_place, by } }) =
        &mut submission.action
    else {
        return Ok(());
    };
    let configuration = engine.ledger.configuration();
    // The judge refuses a connection that the agent does not have.
    let Some(named) = submission.context.connection.as_ref().and_then(|name| configuration.usable_named(agent, name))
    else {
        return Ok(());
    };
    let (connection, outline) = (&named.connection, engine.ledger.state().outline(*call_id));
    // Whether a person may see the call was checked with their permission.
    let is_visible = |other| by.is_some() || configuration.owner(other) == configuration.owner(agent);
    let Some(outline) = outline.filter(|it| it.call.connection == Some(connection.id) && is_visible(it.call.agent))
    else {
        submission.error.get_or_insert(CallError::UnknownCall);
        return Ok(());
    };
    let is_kept = outline.replaced.is_some() && outline.erasure.is_none() && outline.call.status.is_final();
    let timeline = if is_kept { engine.ledger.timeline(*call_id).await? } else { None };
    let found =
        timeline.as_ref().and_then(|it| Some((it.request.action.file()?, it.file_facts()?, &it.decided()?.target)));
    let failure = match found {
        None => NOT_KEPT,
        Some((.., then)) if (&then.host, then.port) != (&connection.host, connection.port) => {
            ChangeError::NotRevertible("the connection now leads to another host. Write the content that you want")
        }
        Some((request, facts, _)) => {
            (*path, *sudo, *in_place) = (facts.resolved.clone(), *sudo || request.sudo, request.is_in_place());
            return Ok(());
        }
    };
    submission.error.get_or_insert(failure.into());
    Ok(())
}
