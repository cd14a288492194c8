//! The log on disk: a row of fjall volumes, of which only the last is written.

mod anchors;
mod commit_times;
mod committer;
mod import;
mod journals;
mod manifest;
#[cfg(feature = "simulation")]
mod manual;
mod private_copy;
mod purge;
mod ranges;
mod reader;
mod restart;
mod rewrite;
mod scratch;
mod snapshot;
mod trail;
mod volume;
mod writer;

#[cfg(test)]
mod tests;

use std::{
    fs::{self, File, OpenOptions},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use anchors::Anchors;
pub use commit_times::CommitTimes;
pub use import::{discard_import, import};
#[cfg(feature = "simulation")]
pub use manual::ManualCommitter;
pub use ranges::Ranges;
pub use reader::Reader;
pub use restart::{Restart, set_aside_directories};
pub use scratch::ScratchLog;
pub use snapshot::Snapshot;
pub use writer::{Log, Tail};

use crate::{EventError, FORMAT, Seq};

#[derive(Clone, Debug, thiserror::Error)]
pub enum LogError {
    #[error("{}: {cause}{}", path.display(), advice(cause))]
    Io { path: PathBuf, cause: Arc<io::Error> },
    #[error("the volume {} failed: {cause}", path.display())]
    Volume { path: PathBuf, cause: String },
    #[error("{} is damaged", .0.display())]
    Malformed(PathBuf),
    #[error("event {seq}: {cause}")]
    Event { seq: Seq, cause: EventError },
    #[error("the log has format {0}, and this release knows formats up to {FORMAT}. Upgrade sshledger")]
    NewerFormat(u32),
    #[error("the log is closed")]
    Closed,
    #[error("the gateway is stopping, or its disk has no room to write a volume again")]
    PurgeStopped,
}

impl LogError {
    fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause: Arc::new(cause) }
    }

    /// Otherwise the files may be intact, and the fault lies with this machine or this release.
    pub fn is_damage(&self) -> bool {
        const EIO: i32 = 5;
        match self {
            // Those without a code come from a decoder.
            Self::Io { cause, .. } => {
                // fjall tries to make anew what has lost a part, and finds the rest in its way.
                matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::AlreadyExists)
                    || cause.raw_os_error().is_none_or(|code| code == EIO)
            }
            Self::Volume { .. } | Self::Malformed(_) | Self::Event { .. } => true,
            Self::NewerFormat(_) | Self::Closed | Self::PurgeStopped => false,
        }
    }

    pub fn event(seq: Seq) -> impl FnOnce(EventError) -> Self {
        move |cause| Self::Event { seq, cause }
    }
}

fn advice(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => ". Free some space there",
        _ => "",
    }
}

/// Gives `path` this content, for its owner alone. A crash leaves the old content or the new.
pub fn replace_file(path: &Path, content: &[u8]) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(content)?;
    file.sync_all()?;
    fs::rename(&draft, path)?;
    path.parent().map_or(Ok(()), |directory| File::open(directory)?.sync_all())
}

fn read_if_present(path: &Path) -> Result<Option<String>, LogError> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::InvalidData => Err(LogError::Malformed(path.to_owned())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(LogError::io(path)),
    }
}

fn tolerate_damage<T>(result: Result<T, LogError>) -> Result<Option<T>, LogError> {
    result.map(Some).or_else(|error| if error.is_damage() { Ok(None) } else { Err(error) })
}
