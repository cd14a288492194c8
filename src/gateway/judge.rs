//! Judging a recorded call again: when it has waited, and for the last time when its channel to the host is ready.

use sshledger_events::{AccountHome, Body, CallId, Decided, HomeLearned, Labels, Verdict};
use sshledger_projections::{Call, Configuration};
use sshledger_replay::Story;

use super::{Gateway, Refusal, approvers, obstacles, ruling, targets};
use crate::{policy::Purpose, ssh::Target};

/// What `configuration` makes of the call. An error is for what stands in its way, other than the rules.
pub(super) fn judge(configuration: &Configuration, call: &Call, story: &Story) -> Result<Decided, Refusal> {
    obstacles::check_agent(configuration, call.agent, call.tool)?;
    let (action, context) = (&story.request.action, &story.request.context);
    let known = call.connection.and_then(|id| configuration.connection(id)).ok_or(Refusal::TargetChanged)?;
    if action.command().is_some() || action.file().is_some() {
        targets::obstacle(configuration, known.connection.id, call.agent).map_or(Ok(()), Err)?;
    }
    let purpose = if story.reason().is_some() { Purpose::Given } else { Purpose::Missing };
    ruling::decide(configuration, &known.connection, call.agent, (action, context), story.file_facts(), purpose)
        .ok_or(Refusal::TargetChanged)
}

impl Gateway {
    /// For a call that was dispatched, and has not yet been sent. A decision that ends it is recorded.
    pub(super) fn judge_last(&self, id: CallId, story: &Story) -> Result<(), Refusal> {
        let (call, configuration) = {
            let desk = self.ledger.lock();
            (desk.open_call(id).ok_or(Refusal::Withdrawn)?, desk.state().configuration.clone())
        };
        if configuration.is_halted(call.agent, call.connection) {
            return Err(Refusal::Halted);
        }
        let decided = judge(&configuration, &call, story)?;
        if story.decided().is_none_or(|before| before.target.digest != decided.target.digest) {
            return Err(Refusal::TargetChanged);
        }
        let is_approved = call.approved && approvers::lapse(&configuration, &call, story).is_none();
        let refusal = match decided.decision.decision {
            Verdict::Ask if !is_approved => Some(Refusal::ApprovalRequired),
            _ => ruling::refusal(&decided.decision),
        };
        let Some(refusal) = refusal else { return Ok(()) };
        self.ledger.lock().step(id, None, &Body::Decided(decided))?;
        Err(refusal)
    }

    /// Records where the account's home is, unless that is known.
    pub(super) fn learn_home(&self, target: &Target, home: &AccountHome) -> Result<(), Refusal> {
        let (then, mut desk) = (&target.connection, self.ledger.lock());
        let configuration = &desk.state().configuration;
        let is_same_host = |now: &sshledger_events::Connection| (&now.host, now.port) == (&then.host, then.port);
        let is_current = configuration.connection(then.id).is_some_and(|known| is_same_host(&known.connection));
        if is_current && configuration.home_of(then) != Some(home) {
            let learned = HomeLearned { user: then.user.clone(), home: home.clone() };
            desk.record(Labels { connection: Some(then.id), ..Labels::default() }, &Body::HomeLearned(learned))?;
        }
        Ok(())
    }
}
