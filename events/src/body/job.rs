//! A background job. It is a chain of its own, and each of its headers has the starting call as `parent`.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Actor, CallId, SecretId, Status, Time, vocabulary::vocabulary};

vocabulary! {
    JobState {
        /// Sent, and not yet confirmed by the host.
        Starting = 1 "starting",
        Running = 2 "running",
        Exited = 3 "exited",
        Cancelled = 4 "cancelled",
        /// Gone with no exit code.
        Lost = 5 "lost",
        /// The starting call failed, and it is certain that nothing ran.
        NotStarted = 6 "not_started",
    }
}

impl JobState {
    /// The header's `outcome` for a job that enters this state.
    pub fn outcome(self) -> Option<Status> {
        match self {
            Self::Starting => None,
            Self::Running => Some(Status::Running),
            Self::Exited => Some(Status::Done),
            Self::Cancelled => Some(Status::Cancelled),
            Self::Lost => Some(Status::Interrupted),
            Self::NotStarted => Some(Status::Failed),
        }
    }

    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Starting | Self::Running)
    }
}

/// On disk before the job is sent to its host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobCreated {
    /// Where the `env` values are kept that its output must not show.
    pub env: Option<SecretId>,
    /// The time limit of the command that it follows.
    #[serde(default, rename = "endsAt", skip_serializing_if = "Option::is_none")]
    pub ends_at: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobStarted {
    pub pid: u32,
}

/// Where reading the host's copy of the output goes on. Redaction makes it differ from what has been recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobCursor {
    pub offset: u64,
    /// So many bytes from there on are read only to recognise secrets, and not recorded.
    pub covered: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobOutput {
    pub data: Bytes,
    pub next: JobCursor,
}

/// Output that is not recorded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobGap {
    /// The bytes recorded before it.
    pub offset: u64,
    /// Unknown where a link ended, or if someone shortened the host's copy.
    pub bytes: Option<u64>,
    pub next: JobCursor,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "cause", rename_all = "snake_case")]
pub enum JobCancelRequested {
    /// An agent's `cancel_job` or `cancel_call`, or the call that was being stopped when its command was left.
    Call {
        call: CallId,
    },
    Person {
        by: Actor,
    },
    Timeout,
}

/// All of the job's output is before this event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JobEnded {
    pub state: JobState,
    pub exit_code: Option<i32>,
    /// By the host's clock, how long before this event it ended.
    #[serde(default)]
    pub seconds_ago: u64,
}

/// The last event of a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JobClosed {
    /// A person gave it up, or its connection was removed first, so its directory and its processes may still be on the host.
    pub abandoned: bool,
}

/// Why a call about a job was answered from what had been recorded before.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JobFetch {
    pub sync_error: String,
}
