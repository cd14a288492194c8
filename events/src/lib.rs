//! The events of sshledger, the log that stores them, and the tree and checkpoints that prove them.
//!
//! `docs/format.md` describes the same bytes for those who do not use this crate.

mod body;
mod checkpoint;
mod consistency;
mod cosignature;
mod decider;
mod event;
mod explain;
mod header;
mod id;
mod log;
mod note;
mod seal;
mod sha256;
mod time;
mod tree;
mod vocabulary;

pub use body::*;
pub use checkpoint::{Checkpoint, NoteError, Receipt, Signer, VerifierKey};
pub use consistency::{consistency_ranges, is_consistent};
pub use cosignature::{Cosigned, Cosigner, MOST_COSIGNATURES, WitnessKey, without_cosignatures};
pub use decider::Decider;
pub use event::{Digest, EventError, Sealed, StoredEvent};
pub use explain::explain;
pub use header::{Header, Labels};
pub use id::*;
#[cfg(feature = "simulation")]
pub use log::ManualCommitter;
pub use log::{
    Anchors, CommitTimes, Log, LogError, Ranges, Reader, Restart, ScratchLog, Snapshot, Tail, discard_import, import,
    replace_file, set_aside_directories,
};
pub use seal::{SealKey, Sealing};
pub use sha256::Sha256;
pub use time::Time;
pub use tree::{Hash, Tree};
pub use vocabulary::{Status, Stream, Tool, ToolGroup, UnknownWord};

/// The version of the stored format that this release writes, and the newest that it opens.
pub const FORMAT: u32 = 2;
