//! What is particular to calls that an SSH client makes.

use serde::{Deserialize, Serialize};

use crate::{Digest, SshConnectionId};

/// Where a call came in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SshOrigin {
    pub connection: SshConnectionId,
    /// Counts the calls of that connection, from 1.
    pub number: u64,
}

/// Standard input that had not ended when the command was judged.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StreamedInput {
    /// None had come.
    Open,
    Begun,
}

/// The command is the host's side of rsync, git or scp. Its streams are neither masked nor stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transfer {
    /// To the host.
    pub writes: bool,
    /// What it may read or change, and where.
    pub words: String,
}

/// The Ansible module that the command runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub module: String,
    /// Shell text that would do about the same. Rules and guards read it.
    pub equivalent: String,
}

/// Streamed input, masked. It is on disk before the host gets it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InputSent {
    pub text: String,
}

/// All that went one way in a stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Streamed {
    pub bytes: u64,
    /// Present where the log does not have all of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sha256: Option<Digest>,
}
