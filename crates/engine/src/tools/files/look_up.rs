//! What the gateway asks a host before it decides on a file: where the path leads, and what a write would replace.

use sshledger_events::{Digest, FileFacts, FileRequest, Verdict};
use sshledger_ledger::{Env, Ledger, blocking, hosts::Present};
use sshledger_policy as policy;

use super::diff;
use crate::{
    CallError,
    redact::{Redactor, marks_in},
    tools::{Found, LookUp},
};

pub(super) async fn look_up(asking: &LookUp<'_>, request: &FileRequest) -> Result<Found, CallError> {
    let LookUp { engine, configuration, agent, connection, submission } = *asking;
    let target = asking.target()?;
    let path = engine.hosts.look_up(&target, &request.path).await?;
    let facts = path.facts();
    let without_diff = Found { facts: Some(facts.clone()), diff: None };
    let Some(content) = submission.payload.content.clone() else { return Ok(without_diff) };

    let (action, context, purpose) = (&submission.action, &submission.context, policy::Purpose::Given);
    let judged = policy::Request {
        agent: Some(agent),
        connection: Some(connection),
        action,
        context,
        facts: Some(&facts),
        purpose,
    };
    let policy::Judgement { decided, objection } = policy::judge(configuration, judged);
    let needs_diff = decided.is_some_and(|decided| decided.decision.decision == Verdict::Ask);
    let redactor = Redactor::for_agent(&engine.ledger, agent, &target, &Env::new())?;
    let has_marks = redactor.longest_secret() > 0 && marks_in(&content) > 0;
    if objection.is_some() || !(needs_diff || has_marks) {
        return Ok(without_diff);
    }
    let present = path.present().await?;
    if has_marks && !keeps_marks_only(&present, &content, &redactor) {
        return Err(CallError::RedactedContent);
    } else if !needs_diff {
        return Ok(without_diff);
    }
    let before = Some(fingerprint(&engine.ledger, &present));
    let diff = blocking(move || diff::describe(&present, &content, &redactor)).await;
    Ok(Found { facts: Some(FileFacts { before, ..facts }), diff: Some(diff.into()) })
}

/// Keyed, or it would allow guesses at the file's content.
pub(super) fn fingerprint(ledger: &Ledger, present: &Present) -> Digest {
    ledger.secrets.keyed_hash(&("file", present))
}

/// Whether the marks in `content` are text that the file has already, and can stand for no password.
fn keeps_marks_only(present: &Present, content: &[u8], redactor: &Redactor) -> bool {
    let Present::Content(old) = present else { return false };
    marks_in(content) <= marks_in(old) && redactor.part(old, 0..old.len()) == *old
}
