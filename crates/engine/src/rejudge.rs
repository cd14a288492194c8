//! Putting a recorded call to the judge again: when it has waited, and when its channel to the host is ready.

use std::sync::Arc;

use sshledger_events::{
    AccountHome, Action, CallId, Decided, Decision, Ground, HomeLearned, Labels, StreamedInput, Verdict,
};
use sshledger_ledger::{CallStep, Entry};
use sshledger_ledger::{Ledger, hosts::Target};
use sshledger_policy as policy;
use sshledger_policy::{Judgement, Objection, Purpose};
use sshledger_projections::{Call, Configuration};
use sshledger_replay::Timeline;

use crate::{CallError, approvers};

/// The decision, and the objection if there is one. An error is for a call that is no longer what was asked for, or
/// whose agent may not go on.
pub(crate) fn rejudge(
    configuration: &Configuration,
    call: &Call,
    timeline: &Timeline,
) -> Result<(Decided, Option<Objection>), CallError> {
    use Objection::{AgentRevoked, Halted, PersonalCredentials, ToolNotGiven};

    let purpose = if purpose_of(timeline) == Purpose::Given { Purpose::Given } else { Purpose::Missing };
    match policy::judge(configuration, request_of(call, timeline, purpose)) {
        Judgement {
            objection: Some(objection @ (AgentRevoked | ToolNotGiven(_) | Halted | PersonalCredentials(_))),
            ..
        } => Err(objection.into()),
        Judgement { decided: None, .. } => Err(CallError::TargetChanged),
        Judgement { decided: Some(decided), objection } => Ok((decided, objection)),
    }
}

/// What would become of a waiting call if it were approved now: the present decision, or why it would not start.
pub fn prospect(configuration: &Configuration, call: &Call, timeline: &Timeline) -> Result<Decision, CallError> {
    match rejudge(configuration, call, timeline)? {
        (_, Some(objection)) => Err(objection.into()),
        (now, None) if timeline.decided().is_some_and(|then| then.target.digest == now.target.digest) => {
            Ok(now.decision)
        }
        _ => Err(CallError::TargetChanged),
    }
}

/// What this configuration would make of a past call. None if rules have no say on it, or if its connection or its
/// work session is gone.
pub fn decide_past_call(configuration: &Configuration, call: &Call, timeline: &Timeline) -> Option<Decision> {
    let decision = policy::judge(configuration, request_of(call, timeline, purpose_of(timeline))).decided?.decision;
    // A work session that has ended since would deny everything that was done in it.
    (!matches!(decision.grounds.first(), Some(Ground::OutsideWorkSession { .. }))).then_some(decision)
}

fn purpose_of(timeline: &Timeline) -> Purpose {
    if timeline.reason().is_some() {
        Purpose::Given
    } else {
        Purpose::of(&timeline.request.action, &timeline.request.context)
    }
}

/// For a running command whose input begins only now. A person who approved it was told that input could come.
pub(crate) fn judge_input(ledger: &Ledger, id: CallId, timeline: &Timeline) -> Result<(), CallError> {
    let (call, mut with_input) = (ledger.lock().open_call(id).ok_or(CallError::Withdrawn)?, timeline.clone());
    if let Action::Exec(exec) = &mut with_input.request.action {
        exec.streamed_input = Some(StreamedInput::Begun);
    }
    match rejudge(&ledger.configuration(), &call, &with_input)? {
        (decided, None) if call.approved || decided.decision.decision == Verdict::Allow => Ok(()),
        _ => Err(CallError::InputNotAllowed),
    }
}

fn request_of<'a>(call: &Call, timeline: &'a Timeline, purpose: Purpose) -> policy::Request<'a> {
    let (action, context) = (&timeline.request.action, &timeline.request.context);
    policy::Request {
        agent: Some(call.agent),
        connection: call.connection,
        action,
        context,
        facts: timeline.file_facts(),
        purpose,
    }
}

/// For a call that was dispatched, and has not yet been sent. A decision that ends it is recorded.
pub(crate) fn judge_last(ledger: &Ledger, id: CallId, timeline: &Timeline) -> Result<(), CallError> {
    let (call, configuration) = {
        let guard = ledger.lock();
        (guard.open_call(id).ok_or(CallError::Withdrawn)?, Arc::clone(&guard.state().configuration))
    };
    let (decided, objection) = rejudge(&configuration, &call, timeline)?;
    if timeline.decided().is_none_or(|before| before.target.digest != decided.target.digest) {
        return Err(CallError::TargetChanged);
    }
    let is_approved = call.approved && approvers::lapse(&configuration, &call, timeline).is_none();
    let error = match objection {
        Some(objection) if !objection.is_a_decision() => return Err(objection.into()),
        Some(objection) => objection.into(),
        None if decided.decision.decision == Verdict::Ask && !is_approved => CallError::ApprovalRequired,
        None => return Ok(()),
    };
    ledger.lock().step(id, None, CallStep::Decided(decided))?;
    Err(error)
}

/// Records where the account's home is, unless that is known.
pub(crate) fn learn_home(ledger: &Ledger, target: &Target, home: &AccountHome) -> Result<(), CallError> {
    let (then, mut guard) = (&target.connection, ledger.lock());
    let configuration = &guard.state().configuration;
    let is_same_host = |now: &sshledger_events::Connection| (&now.host, now.port) == (&then.host, then.port);
    let is_current = configuration.connection(then.id).is_some_and(|known| is_same_host(&known.connection));
    if is_current && configuration.home_of(then) != Some(home) {
        let learned = HomeLearned { user: then.user.clone(), home: home.clone() };
        guard.record(Labels { connection: Some(then.id), ..Labels::default() }, Entry::HomeLearned(learned))?;
    }
    Ok(())
}
