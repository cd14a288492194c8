//! The questions that people ask of a log. Each is answered by the same code from a running gateway, a stopped home, a
//! bundle or an archive.

pub mod access;
pub mod approvals;
pub mod audit;
pub mod bundle;
pub mod configuration;
mod error;
pub mod events;
pub mod export;
pub mod grep;
pub mod jobs;
pub mod playback;
pub mod reconcile;
pub mod review;
mod rows;
pub mod show;
pub mod stretch;

use serde::{Deserialize, Serialize};
use sshledger_events::{Body, CallId, Checkpoint, NoteError, Seq};

pub use self::{
    error::{LookupError, QueryError, the_one},
    events::EventRow,
    rows::{NOTE, PROGRESS, ROW, Rows},
};
use crate::{Evidence, HistoryRow, Trust, Verification};

/// What the person knows of the log from elsewhere, as text.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Outside {
    /// One key, or several with white space between them.
    pub key: Option<String>,
    pub checkpoints: Vec<String>,
    pub receipts: Vec<String>,
    #[serde(default)]
    pub quorum: Option<crate::Quorum>,
}

impl Outside {
    pub fn trust(&self) -> Result<Trust, NoteError> {
        if self.key.as_ref().is_some_and(|keys| keys.trim().is_empty()) {
            return Err(NoteError::MalformedKey);
        }
        // A key that the person gives is not widened by those of a policy.
        let logs = self.quorum.iter().filter(|_| self.key.is_none()).flat_map(|quorum| &quorum.logs);
        Ok(Trust {
            quorum: self.quorum.clone(),
            keys: self
                .key
                .iter()
                .chain(logs)
                .flat_map(|keys| keys.split_whitespace())
                .map(str::parse)
                .collect::<Result<_, _>>()?,
            checkpoints: self.checkpoints.clone(),
            receipts: self.receipts.iter().map(|receipt| receipt.parse()).collect::<Result<_, _>>()?,
        })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CheckpointRow {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<String>,
    pub origin: String,
    pub size: u64,
    pub receipt: String,
    /// The signed note.
    pub checkpoint: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ChangeRow {
    Call(Box<HistoryRow>),
    /// Where the next inquiry goes on.
    Next(Seq),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct KeyRow {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<String>,
    pub origin: String,
    pub key: String,
}

pub fn checkpoint(evidence: &impl Evidence, rows: &Rows) -> Result<(), QueryError> {
    let note = evidence.anchors()?.checkpoint.ok_or(QueryError::NoCheckpoint)?;
    let Checkpoint { origin, tree } = note.parse()?;
    Ok(rows.send(&CheckpointRow {
        gateway: evidence.gateway(),
        origin,
        size: tree.size,
        receipt: tree.to_string(),
        checkpoint: note,
    })?)
}

pub fn verify(evidence: &impl Evidence, outside: &Outside, rows: &Rows) -> Result<Verification, QueryError> {
    let progress = &mut |done, all| drop(rows.progress(done, all));
    Ok(crate::verify_with_progress(evidence, &outside.trust()?, progress))
}

/// Of each epoch, oldest first.
pub fn origins(evidence: &impl Evidence) -> Result<Vec<String>, QueryError> {
    let mut origins = Vec::new();
    for seq in evidence.look(|state| state.epoch_starts.clone())? {
        if let (_, Body::EpochStarted(epoch)) = evidence.reader().event(seq)? {
            origins.push(epoch.origin);
        }
    }
    Ok(origins)
}

/// A job's id stands for the call that started it.
pub fn find_call(evidence: &impl Evidence, prefix: &str) -> Result<CallId, QueryError> {
    Ok(the_one("call", prefix, evidence.look(|state| state.call_by_prefix(prefix.trim()))?)?)
}
