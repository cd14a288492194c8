//! People watching over each other: refusals, second admins, break-glass, reviews, and checks of a host's own log.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Actor, Authentication, ProposalId, SecretId, Seq, Time};

/// A person was not allowed to do something, or the token of the header's agent was not taken. The header's `parent` is
/// the call that it was about. It holds none of the request's text, since it is never erased.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ActionRefused {
    /// Absent for an agent.
    pub by: Option<Actor>,
    /// Such as `approve` or `add rule`.
    pub action: String,
    pub why: String,
    pub address: Option<String>,
    /// More than one where it sums up those past the limit of a minute. The other fields are then of the latest.
    pub count: u64,
}

/// A change that takes a second admin, and has not been made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Proposal {
    pub id: ProposalId,
    pub by: Actor,
    /// As in [`Authentication`], of the sign-in that proposed it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub known_to: Vec<String>,
    /// What it would do, in words.
    pub changes: Vec<String>,
    /// Where the request is kept, which may hold a password.
    pub request: SecretId,
    pub expires_at: Time,
}

/// If it was approved, the events of the change follow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChangeSettled {
    pub by: Actor,
    pub proposal: ProposalId,
    pub approved: bool,
}

/// Until it ends, `by` needs no second approver and no second admin.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BreakGlass {
    pub by: Actor,
    pub reason: String,
    pub expires_at: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BreakGlassClosed {
    pub by: Actor,
    /// Whose it was.
    pub person: String,
}

/// A person signed off the exceptions since the last review.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reviewed {
    pub by: Actor,
    pub note: String,
    pub sign_in: Authentication,
    /// It covers the events before this one.
    pub through: Seq,
    pub exceptions: u64,
    /// A signed note that covers those events.
    pub checkpoint: String,
}

/// The sshd log of the header's connection was compared with the gateway's own logins.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reconciled {
    pub by: Actor,
    pub matched: u64,
    pub unmatched: u64,
    /// The first few of the unmatched that no earlier event of this kind has.
    pub logins: Vec<HostLogin>,
    /// How many more of those there are.
    pub unlisted: u64,
}

/// A login as the host's sshd logged it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HostLogin {
    /// Absent where the line has none.
    pub at: Option<Time>,
    pub user: String,
    pub source_address: String,
    pub source_port: u16,
    pub method: String,
    /// Its fingerprint.
    pub key: Option<String>,
    /// That of its certificate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub serial: Option<u64>,
}

impl fmt::Display for HostLogin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { at, user, source_address, source_port, method, key, serial } = self;
        write!(f, "{user} from {source_address} port {source_port} by {method}")?;
        key.iter().try_for_each(|key| write!(f, " {key}"))?;
        serial.iter().try_for_each(|serial| write!(f, " with the serial {serial}"))?;
        at.iter().try_for_each(|at| write!(f, " at {:.0}", at.timestamp()))
    }
}
