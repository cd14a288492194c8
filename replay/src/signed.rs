//! Holding a person's signature against the call that it approves.

use sshledger_events::{Body, CallId, Digest, FileOperation, Header, PersonalKey, RunAs, Signed, Tool};
use sshledger_projections::Configuration;
use sshledger_signing::{CallFacts, Mismatch, check, digest};

use crate::Timeline;

/// What a statement must say of the call, as it stands.
pub fn facts(call: CallId, timeline: &Timeline) -> Option<CallFacts> {
    let (request, decided) = (&timeline.request, timeline.decided()?);
    let (action, command) = (&request.action, request.action.command());
    let RunAs { username, groupname } = action.run_as().cloned().unwrap_or_default();
    let upload = match action.file().map(|file| &file.operation) {
        Some(FileOperation::Upload { sha256, .. }) => *sha256,
        _ => None,
    };
    Some(own_facts(CallFacts {
        call,
        tool: action.tool(),
        host: decided.target.host.clone(),
        port: decided.target.port,
        account: decided.target.user.clone(),
        sudo: request.uses_sudo(),
        run_as: [username, groupname],
        command: action.summary(),
        cwd: command.and_then(|command| command.cwd.clone()),
        path: decided.file.as_ref().map(|file| file.resolved.clone()),
        content: content_digest(action.script().map(|script| script.content.as_str()).or(action.input()), upload),
        env: command.map(|command| command.env.clone()).unwrap_or_default(),
        secrets: command.map(|command| command.secret_uses()).unwrap_or_default(),
        unmasked: request.context.unmasked,
        request: request.digest?,
    }))
}

/// A `cancel_job` is shown with the command that started the job. That is another call's content, and is left out.
pub fn own_facts(facts: CallFacts) -> CallFacts {
    if facts.tool != Tool::CancelJob {
        return facts;
    }
    let command = facts.command.split(':').next().unwrap_or_default().into();
    CallFacts { command, sudo: false, cwd: None, ..facts }
}

/// `text` is a script, or else standard input.
pub fn content_digest(text: Option<&str>, upload: Option<Digest>) -> Option<Digest> {
    text.map(digest).or(upload)
}

/// The signature of an `approved` or an `endorsed` event.
pub fn of(body: &Body) -> Option<&Signed> {
    match body {
        Body::Approved(approved) => approved.signed.as_ref(),
        Body::Endorsed(first) => first.signed.as_ref(),
        _ => None,
    }
}

/// Gives the origin that the statement names.
pub fn check_against<'a>(signed: &'a Signed, header: &Header, timeline: &Timeline) -> Result<&'a str, Mismatch> {
    let facts = header.labels.call.and_then(|call| facts(call, timeline)).ok_or(Mismatch::Statement)?;
    check(signed, &facts, header.time)
}

/// Whether an approval has the signature that it needs: one by a key that its person has now, if they have any or if
/// the connection demands it. `person` is None while there are no people.
pub fn suffices(
    configuration: &Configuration,
    person: Option<&str>,
    (header, body): &(Header, Body),
    timeline: &Timeline,
    is_demanded: bool,
) -> bool {
    let known = person.and_then(|name| configuration.people.named(name));
    let keys: &[PersonalKey] = known.map_or(&[], |known| &known.keys);
    match of(body) {
        Some(signed) => keys.iter().any(|key| key.key == signed.key) && check_against(signed, header, timeline).is_ok(),
        None => keys.is_empty() && !is_demanded,
    }
}
