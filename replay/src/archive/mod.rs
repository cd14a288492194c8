//! A log as a row of objects that never change. Nothing here knows how they are stored or fetched.
//!
//! Each **segment** is one object with a run of headers and the bodies that are kept for good, and up to two more with
//! what can be erased. So a bucket's lifecycle can remove content, and the rest still verifies.

mod content;
mod layout;
mod segment;
mod survey;
mod unpacked;

#[cfg(test)]
mod tests;

use std::{io, sync::Arc};

pub use content::Events;
pub use layout::{LogName, Part, first_in, object_name};
pub use segment::{Cut, LONGEST_OBJECT, MOST_EVENTS, Segment, Writer};
use serde::{Deserialize, Serialize};
use sshledger_events::{LogError, Seq, Time};
pub use survey::{Reading, Survey};
pub use unpacked::ArchivedLog;

use crate::Damage;

/// The objects of one log. Their names are relative to its directory.
pub trait Objects {
    /// The name and size of each object under `log/`, in any order.
    fn segments(&self) -> io::Result<Vec<(String, u64)>>;

    /// In the order of `names`, with None for one that is not there.
    fn fetch(&self, names: &[String]) -> io::Result<Vec<Option<Vec<u8>>>>;

    /// As a person would look for it.
    fn full_name(&self, name: &str) -> String;
}

/// What only an archive can have wrong.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    #[error("the object {name} is missing")]
    Missing { name: String, first: Seq },
    #[error("the object {name} is missing, and no erasure accounts for its event {seq}")]
    ContentMissing { name: String, seq: Seq },
    #[error("the object {name} is altered")]
    Altered { name: String, first: Seq },
    #[error("the object {name} is altered, or a newer release wrote it")]
    UnknownVersion { name: String, first: Seq },
    #[error("the object {name} belongs to another place or another log")]
    Misplaced { name: String, first: Seq },
    #[error("the object {name} is altered: {cause}")]
    Damaged { name: String, cause: Box<Damage> },
    #[error("one of the objects from {from} to {to} is altered: their events are not the signed ones")]
    NotSigned { from: String, to: String, first: Seq },
    #[error("no object under {0} has a checkpoint. The first copy is under way, or was never finished")]
    NoCheckpoint(String),
    #[error("the log never gave itself the name {0}")]
    Misnamed(String),
}

impl Fault {
    /// The first event that may be affected.
    pub(crate) fn seq(&self) -> Option<Seq> {
        match self {
            Self::Missing { first, .. } | Self::Altered { first, .. } | Self::NotSigned { first, .. } => Some(*first),
            Self::UnknownVersion { first, .. } | Self::Misplaced { first, .. } => Some(*first),
            Self::ContentMissing { seq, .. } => Some(*seq),
            Self::Damaged { cause, .. } => cause.seq(),
            Self::NoCheckpoint(_) | Self::Misnamed(_) => None,
        }
    }
}

/// Why an archive could not be judged. It may be intact.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Outside(Box<Damage>),
    #[error("{0}")]
    Store(Arc<io::Error>),
    #[error("the archive cannot be unpacked: {0}. TMPDIR names the place, which needs room for a copy")]
    Scratch(Arc<io::Error>),
    #[error("the archive cannot be unpacked: {0}")]
    Log(#[from] LogError),
}

impl ReadError {
    fn store(error: io::Error) -> Self {
        Self::Store(Arc::new(error))
    }

    fn scratch(error: io::Error) -> Self {
        Self::Scratch(Arc::new(error))
    }
}

/// What an archived log was found to hold.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Holdings {
    /// The time of the last signed event.
    pub ends_at: Time,
    pub segments: u64,
    /// Bodies that were erased after they had been copied.
    pub erased_but_held: u64,
    /// Objects that are gone, and held only erased bodies.
    pub expired_objects: u64,
}
