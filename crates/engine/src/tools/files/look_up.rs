//! What the gateway asks a host before it decides on a file: where the path leads, and what a write would replace.

use bytes::Bytes;
use sshledger_events::{Digest, FileFacts, FileRequest, Verdict};
use sshledger_ledger::{Ledger, blocking, hosts::Present};
use sshledger_masking::{Masker, damaged_masks_in, masks_in};
use sshledger_policy as policy;

use super::diff;
use crate::{
    CallError,
    masking::{Given, redactions_in},
    tools::{Found, LookUp},
};

/// How much longer a file may be with its secrets than with their masks.
const MOST_GROWTH: usize = 1 << 20;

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
    let masker = engine.masking.masker(agent, &target, &Given::default())?;
    let has_redactions = masker.redacts() && redactions_in(&content) > 0;
    if objection.is_some() || !(needs_diff || has_redactions || has_masks(&content)) {
        return Ok(without_diff);
    }
    let present = path.present().await?;
    if has_redactions && !keeps_redactions_only(&present, &content, &masker) {
        return Err(CallError::RedactedContent);
    }
    with_secrets(content.clone(), present.clone(), masker.clone()).await?;
    if !needs_diff {
        return Ok(without_diff);
    }
    let before = Some(fingerprint(&engine.ledger, &present));
    let diff = blocking(move || diff::describe(&present, &content, &masker)).await;
    Ok(Found { facts: Some(FileFacts { before, ..facts }), diff: Some(diff.into()) })
}

/// Keyed, or it would allow guesses at the file's content.
pub(super) fn fingerprint(ledger: &Ledger, present: &Present) -> Digest {
    ledger.secrets.keyed_hash(&("file", present))
}

pub(super) fn has_masks(content: &[u8]) -> bool {
    masks_in(content).next().is_some() || damaged_masks_in(content) > 0
}

/// `content` with the file's secrets in the place of their masks.
pub(super) async fn with_secrets(content: Bytes, present: Present, masker: Masker) -> Result<Bytes, CallError> {
    match present {
        _ if !has_masks(&content) => Ok(content),
        Present::Content(old) => {
            let restored = blocking(move || masker.restore(&content, &old, MOST_GROWTH)).await;
            restored.map(Bytes::from).ok_or(CallError::UnknownMask)
        }
        _ if masks_in(&content).next().is_none() => Ok(content),
        _ => Err(CallError::UnknownMask),
    }
}

/// Whether each `[REDACTED]` in `content` is text that the file has already, and can stand for no password.
fn keeps_redactions_only(present: &Present, content: &[u8], masker: &Masker) -> bool {
    let Present::Content(old) = present else { return false };
    redactions_in(content) <= redactions_in(old) && redactions_in(&masker.whole(old)) == redactions_in(old)
}
