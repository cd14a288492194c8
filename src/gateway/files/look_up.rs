//! What the gateway asks a host before it decides on a file: where the path leads, and what a write would replace.

use base64::{Engine, prelude::BASE64_STANDARD};
use sshledger_events::{Digest, FileFacts, FileOperation, FileRequest, Verdict};
use sshledger_projections::{Configuration, KnownConnection};

use super::diff;
use crate::{
    gateway::{
        Caller, Env, Gateway, Refusal, Secret, Submission, blocking,
        redact::{Redactor, marks_in},
        ruling, targets,
    },
    policy,
    ssh::sftp::Present,
};

/// A write's content and its diff travel and wait as `env` values do, under names that no variable can have.
const CONTENT: &str = "<content>";
const DIFF: &str = "<diff>";

/// The values that go with a request to write `content`.
pub fn carry_content(content: &[u8]) -> Env {
    [(CONTENT.into(), BASE64_STANDARD.encode(content).into())].into()
}

pub(super) fn content(env: &Env) -> Result<Vec<u8>, Refusal> {
    env.get(CONTENT).and_then(|content| BASE64_STANDARD.decode(content.expose()).ok()).ok_or(Refusal::Secret)
}

/// Leaves the values as the request had them.
pub fn take_diff(env: &mut Env) -> Option<Secret> {
    env.remove(DIFF)
}

pub struct Found {
    pub facts: FileFacts,
    /// It shows a file that the agent has no leave to read, so it stays out of the log.
    diff: Option<Secret>,
}

impl Found {
    /// What to keep of a waiting call.
    pub fn beside(&self, env: &Env) -> Env {
        env.clone().into_iter().chain(self.diff.clone().map(|diff| (DIFF.into(), diff))).collect()
    }
}

impl Gateway {
    /// For a request that nothing else stands in the way of.
    pub(in crate::gateway) async fn look_up(
        &self,
        configuration: &Configuration,
        known: &KnownConnection,
        caller: &Caller,
        submission: &Submission,
        request: &FileRequest,
    ) -> Result<Found, Refusal> {
        let connection = &known.connection;
        let route = targets::route(configuration, connection.id).ok_or(Refusal::UnknownConnection)?;
        if route.iter().any(|hop| hop.trusted.is_empty()) {
            return Err(Refusal::UnknownHostKey);
        }
        let asking = async {
            let target = self.target(configuration, connection.id, configuration.owner(caller.agent))?;
            let lookup = self.hosts.look_up(&target, &request.path).await?;
            let facts = lookup.facts();
            let context = ruling::context_of(configuration, connection, caller.agent, &submission.context);
            let verdict = policy::decide(&ruling::file_subject(request, &facts), &context).decision;
            if !matches!(request.operation, FileOperation::Write { .. }) || verdict == Verdict::Deny {
                return Ok(Found { facts, diff: None });
            }
            let (content, redactor) = (content(&submission.env)?, self.redactor(caller.agent, &target, &Env::new())?);
            let has_marks = redactor.longest_secret() > 0 && marks_in(&content) > 0;
            if verdict != Verdict::Ask && !has_marks {
                return Ok(Found { facts, diff: None });
            }
            let present = lookup.present().await?;
            if has_marks && !keeps_marks_only(&present, &content, &redactor) {
                return Err(Refusal::RedactedContent);
            } else if verdict != Verdict::Ask {
                return Ok(Found { facts, diff: None });
            }
            let before = Some(self.fingerprint(&present));
            let diff = blocking(move || diff::describe(&present, &content, &redactor)).await;
            Ok(Found { facts: FileFacts { before, ..facts }, diff: Some(diff.into()) })
        };
        tokio::select! {
            biased;
            () = self.closing.cancelled() => Err(Refusal::Closing),
            () = caller.cancelled.cancelled() => Err(Refusal::Withdrawn),
            found = Box::pin(asking) => found,
        }
    }

    /// Keyed, or it would allow guesses at the file's content.
    pub(super) fn fingerprint(&self, present: &Present) -> Digest {
        self.keyed_hash(&("file", present))
    }
}

/// Whether the marks in `content` are text that the file has already, and can stand for no password.
fn keeps_marks_only(present: &Present, content: &[u8], redactor: &Redactor) -> bool {
    let Present::Content(old) = present else { return false };
    marks_in(content) <= marks_in(old) && redactor.part(old, 0..old.len()) == *old
}
