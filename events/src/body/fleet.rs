//! Commands that wait for a time or for each other, commands on many hosts, and reviewed scripts.

use serde::{Deserialize, Serialize};

use crate::{Actor, CallId, ConnectionId, Digest, ScriptId, ShellCommand, Time};

/// Whom sudo is to act as. With either set, the command's `sudo` is too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunAs {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub username: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groupname: Option<String>,
}

impl RunAs {
    pub fn is_set(&self) -> bool {
        self.username.is_some() || self.groupname.is_some()
    }

    /// Whom sudo acts as, in words.
    pub fn account(&self) -> String {
        match (&self.username, &self.groupname) {
            (None, None) => "root".into(),
            (Some(user), None) => user.clone(),
            (user, Some(group)) => format!("{} with the group {group}", user.as_deref().unwrap_or("the login")),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct FleetCommand {
    #[serde(flatten)]
    pub command: ShellCommand,
    #[serde(flatten)]
    pub run_as: RunAs,
    /// Standard input.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<String>,
    #[serde(flatten)]
    pub schedule: Schedule,
    /// The group call that made it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<CallId>,
    /// Only in requests of earlier releases, whose digests cover it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait_sec: Option<u64>,
}

/// What must have happened before a call is due.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Schedule {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheduled_at: Option<Time>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub run_after: Vec<CallId>,
    /// Its group gives it a turn.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub in_turn: bool,
}

/// One command for many hosts. It runs nothing itself: each host gets a call of its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    #[serde(flatten)]
    pub command: ShellCommand,
    #[serde(flatten)]
    pub run_as: RunAs,
    /// As the agent wrote them.
    pub servers: Vec<String>,
    pub tag: Option<String>,
    /// Without one, all start at once.
    pub batch_size: Option<u64>,
    pub max_failures: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReviewedScript {
    /// The interpreter, the path and the arguments as one line, for rules and for people.
    #[serde(flatten)]
    pub command: ShellCommand,
    #[serde(flatten)]
    pub run_as: RunAs,
    pub interpreter: String,
    pub path: String,
    pub args: Vec<String>,
    pub content: String,
    /// How long the agent would like a standing approval to last.
    pub reuse_days: Option<u64>,
    /// Only in requests of earlier releases, whose digests cover it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait_sec: Option<u64>,
}

/// A step of a call that its kind and header describe in full.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reached {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PurposeStated {
    pub purpose: String,
}

/// Permission to run one exact script again without asking.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StandingApproval {
    pub id: ScriptId,
    pub connection: ConnectionId,
    /// The digest of the host and account that the connection led to.
    pub target: Digest,
    #[serde(flatten)]
    pub run_as: RunAs,
    pub interpreter: String,
    pub path: String,
    pub args: Vec<String>,
    /// Of the script, in hex.
    pub sha256: String,
    pub expires_at: Time,
    /// The call that holds the script.
    pub from_call: CallId,
}

impl StandingApproval {
    pub fn is_for_the_same_request(&self, other: &Self) -> bool {
        *self == Self { id: self.id, expires_at: self.expires_at, from_call: self.from_call, ..other.clone() }
    }
}

/// Takes the place of an earlier approval of the same request, so that revoking it leaves none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScriptApproved {
    pub by: Actor,
    pub approval: StandingApproval,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScriptRevoked {
    pub by: Actor,
    pub approval: ScriptId,
}
