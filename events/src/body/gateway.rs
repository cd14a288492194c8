//! Events about the log and the gateway themselves.

use serde::{Deserialize, Serialize};

use crate::{Actor, CallId, Checkpoint, FORMAT, Seq, Signer, Time};

/// The first event of a tree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EpochStarted {
    pub format: u32,
    pub origin: String,
    /// The verifier key of this epoch's checkpoints.
    pub key: String,
    pub previous: Option<PreviousEpoch>,
}

impl EpochStarted {
    pub fn new(signer: &Signer, previous: Option<PreviousEpoch>) -> Self {
        let key = signer.verifier();
        Self { format: FORMAT, origin: key.name().to_owned(), key: key.to_string(), previous }
    }

    pub fn sets_clock_back(&self) -> bool {
        self.previous.as_ref().is_some_and(|previous| previous.cause == PreviousEpoch::CLOCK)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PreviousEpoch {
    /// `recover`, `restore`, `rotate`, or `clock` where the clock was set back.
    pub cause: String,
    pub by: Actor,
    /// Origin, size and root of what is kept of that epoch, as the text of a checkpoint.
    pub kept: String,
    /// The last signed checkpoint known of it, which after a loss is larger than what is kept.
    pub checkpoint: Option<String>,
    /// How many events are known to be lost, whole or in their bodies.
    pub lost: u64,
    /// A note by which that epoch's key vouches for this one's. Absent if the key stays, or was lost.
    pub handover: Option<String>,
}

impl PreviousEpoch {
    /// The cause of the only epochs whose first event may be earlier than the event before it.
    pub const CLOCK: &str = "clock";
    pub const ROTATE: &str = "rotate";

    /// Whether the epoch of `old_key`, which ended as `kept`, vouches for the one of `key`.
    pub fn vouches(&self, old_key: &crate::VerifierKey, kept: &Checkpoint, key: &crate::VerifierKey) -> bool {
        let handover = Self::handover_text(kept, &key.to_string());
        old_key.same_key_as(key) || self.handover.as_ref().is_some_and(|note| old_key.open(note) == Ok(&handover))
    }

    /// Whether an epoch with this cause follows a `recover` or a `restore`.
    pub fn may_lose_events(cause: &str) -> bool {
        ![Self::ROTATE, Self::CLOCK].contains(&cause)
    }

    /// What a handover note says. Its second line is no number, so it cannot pass for a checkpoint.
    pub fn handover_text(kept: &Checkpoint, next_key: &str) -> String {
        format!("sshledger handover\n{next_key}\n{kept}")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GatewayStarted {
    pub version: String,
    pub listen: String,
    pub pid: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GatewayStopped {
    pub signal: String,
}

/// Accounts for bodies that are about to be removed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Erased {
    /// Absent for expiry.
    pub by: Option<Actor>,
    pub reason: String,
    pub calls: Vec<CallId>,
    /// The calls lose their output and keep the rest.
    pub output_only: bool,
    /// First and last sequence numbers of each run of erased bodies.
    pub ranges: Vec<(Seq, Seq)>,
}

/// Requests without a valid token, in summary.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StrangersRefused {
    pub count: u64,
    pub since: Time,
    /// The first few distinct ones.
    pub addresses: Vec<String>,
}

/// A person read recorded output: that of the header's `parent`, or else of any call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OutputRead {
    pub by: Actor,
    pub command: String,
}

/// The clock is further on than the gateway can account for, by its own running time or by a short stop.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClockJumped {
    pub seconds: u64,
}

/// A running gateway found its files damaged, and wrote them again from what it held.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogRewritten {
    pub by: Actor,
    pub damage: String,
}

/// An agent's calls that were refused because it had used up its budget.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Throttled {
    pub count: u64,
    pub since: Time,
}
