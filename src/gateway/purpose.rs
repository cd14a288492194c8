//! A purpose that is given after its call.

use futures::future::join_all;
use sshledger_events::{AgentId, Body, CallId, LogError, PurposeStated, Status};
use sshledger_projections::Call;

use super::{Gateway, Refusal, ledger::Desk, redact::mask_text};

impl Desk<'_> {
    pub(super) fn purpose_obstacle(&self, agent: AgentId, id: CallId) -> Option<Refusal> {
        if self.state().history.get(id).is_none_or(|call| call.agent != agent) {
            return Some(Refusal::UnknownCall);
        }
        self.lacking_purpose(id).is_empty().then_some(Refusal::PurposeNotWanted)
    }

    /// The call if it still takes a purpose, or those members of a group that do.
    fn lacking_purpose(&self, id: CallId) -> Vec<Call> {
        let lacks = |call: &Call| {
            call.status == Status::PurposeRequired && !self.state().fleet.milestones(call.id).purpose_stated
        };
        self.open_parts(id).into_iter().filter(lacks).collect()
    }
}

impl Gateway {
    /// Returns once the calls that took it have been judged again.
    pub(super) async fn state_purpose(&self, id: CallId, mut purpose: String) -> Result<(), LogError> {
        let Some(first) = self.ledger.lock().lacking_purpose(id).first().copied() else { return Ok(()) };
        let kept_env = self.ledger.story(first.id).await?.and_then(|story| story.queued()?.env);
        mask_text(&mut purpose, &self.secrets.env(kept_env).unwrap_or_default());
        self.stored_passwords(&self.ledger.configuration(), first.agent).mask(&mut purpose);
        let stated = Body::PurposeStated(PurposeStated { purpose });
        let lacking = {
            let mut desk = self.ledger.lock();
            let lacking = desk.lacking_purpose(id);
            lacking.iter().try_for_each(|call| desk.step(call.id, None, &stated))?;
            lacking
        };
        let judged = lacking.iter().map(|call| self.reached(call.id, |call| call.status != Status::PurposeRequired));
        tokio::select! {
            biased;
            _ = join_all(judged) => Ok(()),
            () = self.closing.cancelled() => Ok(()),
            failure = self.ledger.log.failed() => Err(failure),
        }
    }
}
