//! Comparing a script with the host's file before a person is asked. It is compared again when it runs, so whatever is
//! in doubt here is left to that.

use sshledger_events::{FileOperation, FileRequest, ReviewedScript};
use sshledger_ledger::hosts::Present;

use super::{DIFFERENT, MISSING};
use crate::{
    CallError,
    masking::Given,
    tools::{Found, LookUp, files::refuse_or_warn},
};

pub(super) async fn look_up(asking: &LookUp<'_>, script: &ReviewedScript) -> Result<Found, CallError> {
    let (hosts, target) = (&asking.engine.hosts, asking.target()?);
    let Ok(path) = hosts.look_up(&target, &script.path, false, true).await else { return Ok(Found::default()) };
    let (facts, Ok(present)) = (path.facts(), path.present().await) else { return Ok(Found::default()) };
    drop(path);
    let exact = asking.submission.payload.input.as_ref().map_or(script.content.as_str(), |exact| exact.expose());
    let mut failure = match &present {
        Present::Content(content) => (content != exact.as_bytes()).then_some(DIFFERENT),
        // Another account may be able to read it.
        Present::Opaque { .. } if script.command.sudo || script.run_as.is_set() => None,
        Present::Opaque { .. } | Present::Nothing => Some(MISSING),
    };
    // Some hosts show SFTP other directories than they show a shell.
    if failure.is_some() && hosts.home(&target).await.ok().flatten().is_some_and(|home| home.real_path != facts.home) {
        failure = None;
    }
    let masker = asking.engine.masking.masker(asking.agent, &target, &Given::default())?;
    // To be told that it differs would be a way to guess a secret in it.
    let has_secrets = || matches!(&present, Present::Content(content) if masker.whole(content) != *content);
    let operation = FileOperation::Read { offset: None, limit: None };
    let read = FileRequest { path: script.path.clone(), sudo: false, operation };
    let warning = refuse_or_warn(failure, || asking.may_read(&read, &facts) && !has_secrets())?;
    Ok(Found { warning, ..Found::default() })
}
