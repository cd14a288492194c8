//! What became of a request.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Actor, Authentication, Client, Decision, Digest, FileEnd, FileFacts, SecretId, Seq, Status, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Decided {
    #[serde(flatten)]
    pub decision: Decision,
    pub target: Account,
    /// Present if the call waits: for a person, a purpose or its turn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queued: Option<Queued>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<FileFacts>,
}

/// Where a connection led when a call was decided.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Account {
    pub host: String,
    pub port: u16,
    pub user: String,
    /// Covers the above, the shell, and the jump hosts on the way.
    pub digest: Digest,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Queued {
    /// Of the wait for a person or a purpose.
    pub expires_at: Time,
    /// Where the call's `env` values, or a write's content and diff, are kept while it waits.
    pub env: Option<SecretId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Approved {
    pub by: Actor,
    pub request: Digest,
    pub target: Digest,
    /// Whom `by` stood for. Absent while there are no people.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub person: Option<String>,
    /// It came with a TOTP code, or with a passkey in its place.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub with_code: bool,
    /// Absent in format 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sign_in: Option<Authentication>,
    /// It stands for two approvals, for as long as the person's break-glass lasts.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub break_glass: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signed: Option<crate::Signed>,
}

/// The call's approval no longer meets what its connection demands, so it waits for a person again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ApprovalLapsed {
    pub why: String,
    /// Whose approval still counts as the first of two.
    pub first_approver: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Denied {
    pub by: Actor,
    pub message: Option<String>,
}

/// From here on the action may have reached the host, so it is never sent again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dispatched {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Started {
    /// The `ssh_login` event of the link that carries the call.
    pub login: Seq,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chunk {
    pub data: Bytes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Finished {
    pub status: Status,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<Outcome>,
}

impl Finished {
    pub fn done(result: Option<Outcome>) -> Self {
        Self { status: Status::Done, error: None, hint: None, result }
    }

    pub fn command_end(&self) -> Option<&CommandEnd> {
        if let Some(Outcome::Command(end)) = &self.result { Some(end) } else { None }
    }

    pub fn file_end(&self) -> Option<&FileEnd> {
        if let Some(Outcome::File(end)) = &self.result { Some(end) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub code: String,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Outcome {
    Command(CommandEnd),
    File(FileEnd),
    JobFetch(crate::JobFetch),
    Terminal(crate::TerminalSeen),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CommandEnd {
    pub exit_code: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<String>,
    pub duration_ms: u64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stderr_merged: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub may_still_run: bool,
    /// Bytes past the kept limit.
    pub stdout_dropped: u64,
    pub stderr_dropped: u64,
    /// Its streamed input.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sent: Option<crate::Streamed>,
    /// The standard output of a transfer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub received: Option<crate::Streamed>,
}

impl CommandEnd {
    /// The direction in which more went.
    pub fn streamed(&self) -> Option<crate::Streamed> {
        self.sent.into_iter().chain(self.received).max_by_key(|streamed| streamed.bytes)
    }
}

/// A request that was answered from the header's `parent`, and started nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Repeated {
    pub client: Client,
    /// Otherwise it was identical to a waiting call.
    pub by_idempotency_key: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "cause", rename_all = "snake_case")]
pub enum StopRequested {
    /// The agent's client cancelled the request, or hung up.
    Client,
    /// The agent used `cancel_call`.
    Agent,
    Halt {
        by: Actor,
    },
    /// A person stopped this one call.
    Person {
        by: Actor,
    },
    /// A person revoked its agent, or took the connection from the agent's owner.
    Revoked {
        by: Actor,
    },
    Shutdown,
}
