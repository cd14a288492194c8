//! The directories that a file's path lacks.

use russh_sftp::protocol::FileAttributes;
use sshledger_ledger::hosts::FileError;

use super::{file::SftpFile, session::Session};

/// Each takes a request to find, and another to make.
const MOST_MISSING: usize = 64;

/// The directories above a file.
pub(super) struct Above<'a> {
    /// The deepest that exists.
    pub existing: (&'a str, FileAttributes),
    /// Deepest first.
    pub missing: Vec<&'a str>,
}

impl Session {
    pub(super) async fn above<'a>(&self, resolved: &'a str) -> Result<Above<'a>, FileError> {
        let mut missing = Vec::new();
        for (end, _) in resolved.rmatch_indices('/').take(MOST_MISSING + 1) {
            let directory = resolved.get(..end.max(1)).unwrap_or("/");
            match self.attributes(directory).await? {
                Some(found) if found.file_type().is_dir() => {
                    return Ok(Above { existing: (directory, found), missing });
                }
                Some(_) => return Err(FileError::NotADirectory),
                None => missing.push(directory),
            }
        }
        Err(FileError::NoSuchFile)
    }
}

impl SftpFile {
    /// Whether a write would have some to make.
    pub(super) async fn lacks_directories(&self) -> Result<bool, FileError> {
        Ok(!self.directories_to_make().await?.is_empty())
    }

    /// They get the host's umask.
    pub(super) async fn make_directories(&self) -> Result<(), FileError> {
        let (session, missing) = (&self.session, self.directories_to_make().await?);
        for directory in missing.iter().rev() {
            if let Err(error) = session.ask(session.raw.mkdir(*directory, FileAttributes::empty())).await {
                // Another call may just have made it.
                session.attributes(directory).await?.filter(|found| found.file_type().is_dir()).ok_or(error)?;
            }
        }
        if missing.is_empty() { Ok(()) } else { self.confirm_path().await }
    }

    async fn directories_to_make(&self) -> Result<Vec<&str>, FileError> {
        if !self.create_dirs || self.requested.ends_with('/') {
            return Ok(Vec::new());
        }
        Ok(self.session.above(&self.path).await?.missing)
    }
}
