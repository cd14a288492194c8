//! What the gateway asks a host before it decides on a file: where the path leads, what a change would replace, and
//! whether it is sure to fail.

use std::sync::Arc;

use sshledger_events::{Action, FileFacts, FileOperation, FileRequest, RequestContext, Setting, Tool, Verdict};
use sshledger_ledger::{Secret, blocking, hosts::FileError};
use sshledger_policy as policy;

use super::{
    TransferError,
    change::{Change, check_place, fingerprint},
    with_next_step,
};
use crate::{
    CallError,
    masking::Given,
    tools::{Found, LookUp},
};

const UNWRITABLE_NOW: &str = "Unless an earlier step changes that, the account may not write this file without sudo.";

pub(super) async fn look_up(asking: &LookUp<'_>, request: &FileRequest) -> Result<Found, CallError> {
    let LookUp { engine, agent, submission, .. } = *asking;
    let target = asking.target()?;
    let only = |facts| Found { facts: Some(facts), ..Found::default() };
    let verdict = |facts: &FileFacts| asking.verdict(&submission.action, &submission.context, facts);
    let follow = request.operation.follows_links();
    let mut path = engine.hosts.look_up(&target, &request.path, false, follow).await?;
    // sudo is not started for a request that is denied as far as the login account can see.
    if request.sudo && verdict(&path.facts()).is_some() {
        drop(path);
        path = engine.hosts.look_up(&target, &request.path, true, follow).await?;
    }
    let facts = path.facts();
    if request.tool() == Tool::ChangeFile {
        drop(path);
        let second = match &request.operation {
            FileOperation::Rename { to, .. } => Some((to.clone(), false)),
            FileOperation::Symlink { target } if target.starts_with('/') => Some((target.clone(), true)),
            FileOperation::Symlink { target } => {
                Some((format!("{}{target}", facts.resolved.trim_end_matches(|it| it != '/')), true))
            }
            _ => None,
        };
        let Some((second, follow)) = second else { return Ok(only(facts)) };
        let second = engine.hosts.look_up(&target, &second, false, follow).await?.facts().resolved;
        return Ok(only(FileFacts { second: Some(second), ..facts }));
    }
    let (step, asks) = (submission.context.plan_step, verdict(&facts) == Some(Verdict::Ask));
    if !request.tool().changes_a_file() || (!asks && step.is_none()) {
        return Ok(only(facts));
    }

    let foresee_write = async || match path.foresee_write(request.creates_directories()).await {
        Err(error @ (FileError::LinkLost | FileError::Ssh(_))) => Err(error),
        foreseen => Ok(foreseen.err().map(|error| with_next_step(request, error.into()))),
    };
    // An earlier step may make or change the file, so what it has now says nothing, and binds nothing.
    if step.is_some_and(|step| step.number > 1 || step.rollback || !asks) {
        let change = Change::of(&engine.ledger, request, &submission.payload).await?;
        let masker = engine.masking.masker(agent, &target, &Given::default())?;
        let diff = blocking(move || change.describe_texts(&masker)).await;
        let is_denied = path.foresee_write(false).await == Err(FileError::PermissionDenied);
        let warning = if is_denied { UNWRITABLE_NOW } else { "" };
        return Ok(Found { diff: diff.map(Secret::from), warning: Some(warning.to_owned().into()), ..only(facts) });
    }
    if let FileOperation::Upload { bytes, .. } = request.operation {
        let limit = asking.configuration.settings.number(Setting::TransferMaxBytes);
        if let Some(bytes) = bytes.filter(|bytes| *bytes > limit) {
            return Err(TransferError::TooLarge { bytes, so_far: false, limit }.into());
        }
        let warning = refuse_or_warn(foresee_write().await?, || asking.may_read(request, &facts))?;
        return Ok(Found { warning, ..only(facts) });
    }
    let change = Change::of(&engine.ledger, request, &submission.payload).await?;
    let unwritable = if change.removes_the_file() { None } else { foresee_write().await? };
    let (present, ledger) = (path.present().await?, Arc::clone(&engine.ledger));
    let masker = engine.masking.masker(agent, &target, &Given::default())?;
    let (before, diff, failure) = blocking(move || {
        let changed = change.apply(&ledger, &present, &masker);
        (fingerprint(&ledger, &present), change.describe(&present, changed.as_ref().ok(), &masker), changed.err())
    })
    .await;
    let failure = check_place(request, &facts).err().or(unwritable).or(failure);
    let warning = refuse_or_warn(failure, || asking.may_read(request, &facts))?;
    Ok(Found { facts: Some(FileFacts { before: Some(before), ..facts }), diff: diff.map(Secret::from), warning })
}

/// A failure tells something of the file. So the agent is told only if it may know, and otherwise the approver is.
pub(crate) fn refuse_or_warn(
    failure: Option<CallError>,
    may_know: impl FnOnce() -> bool,
) -> Result<Option<Secret>, CallError> {
    match failure {
        Some(failure) if may_know() => Err(failure),
        // An empty one is stored too, so that the record does not show whether there is a warning.
        failure => Ok(Some(failure.map(|failure| failure.to_string()).unwrap_or_default().into())),
    }
}

impl LookUp<'_> {
    /// Whether the agent could read the file of this request without approval.
    pub(crate) fn may_read(&self, request: &FileRequest, facts: &FileFacts) -> bool {
        let read = FileRequest { operation: FileOperation::Read { offset: None, limit: None }, ..request.clone() };
        let context = RequestContext { unmasked: false, ..self.submission.context.clone() };
        self.verdict(&Action::File(read), &context, facts) == Some(Verdict::Allow)
    }

    /// None if it may not go on.
    fn verdict(&self, action: &Action, context: &RequestContext, facts: &FileFacts) -> Option<Verdict> {
        let (agent, connection) = (Some(self.agent), Some(self.connection));
        let purpose = policy::Purpose::of(action, context);
        let judged = policy::Request { agent, connection, action, context, facts: Some(facts), purpose };
        let policy::Judgement { decided, objection } = policy::judge(self.configuration, judged);
        decided.filter(|_| objection.is_none()).map(|decided| decided.decision.decision)
    }
}
