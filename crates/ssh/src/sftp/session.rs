//! One SFTP channel, and what its server can do.

use std::{sync::Arc, time::Duration};

use futures::future::OptionFuture;
use russh_sftp::{
    client::{Config, RawSftpSession, error::Error},
    extensions,
    protocol::{FileAttributes, OpenFlags, Packet, StatusCode},
};
use sshledger_events::Seq;
use sshledger_ledger::hosts::{FileError, excerpt};
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::lifeline::Lifeline;
use crate::{sftp_preamble::Preamble, wire::Wire};

const POSIX_RENAME: &str = "posix-rename@openssh.com";
/// What every server must take in one request.
const SMALL_BLOCK: u64 = 32 * 1024;
/// What fits, with its framing, in the largest packet that the library reads.
const LARGE_BLOCK: u64 = 255 * 1024;
/// More than an SSH channel's usual window, so that the link and not SFTP sets the pace.
const BYTES_IN_FLIGHT: u64 = 4 << 20;
/// For the next answer. A dead link is noticed sooner, by its keepalives.
const TIMEOUT: Duration = Duration::from_secs(60);
/// The library's own limit counts the time that a request queues behind others, so it only bounds `fsync`.
const LONGEST_REQUEST_SEC: u64 = 3600;

/// Dropping the last copy closes the channel, and with it every open handle.
#[derive(Clone)]
pub(super) struct Session {
    pub raw: Arc<RawSftpSession>,
    /// The `ssh_login` event of its link.
    pub login: Seq,
    pub home: String,
    /// The bytes in one read or write.
    pub block: u64,
    can_sync: bool,
    can_rename_over: bool,
    ended: Arc<DropGuard>,
}

impl Session {
    pub async fn begin(stream: Box<dyn Wire>, login: Seq) -> Result<Self, FileError> {
        let config = Config { request_timeout_secs: LONGEST_REQUEST_SEC, ..Config::default() };
        let ended = CancellationToken::new();
        let (stream, preamble) = Preamble::skip(stream);
        let session = Self {
            raw: Arc::new(RawSftpSession::new_with_config(Lifeline::new(stream, ended.clone()), config)),
            login,
            home: String::new(),
            block: SMALL_BLOCK,
            can_sync: false,
            can_rename_over: false,
            ended: Arc::new(ended.drop_guard()),
        };
        let offered = session.ask(session.raw.init()).await.map_err(|_| preamble.error())?.extensions;
        let limits =
            OptionFuture::from(offered.contains_key(extensions::LIMITS).then(|| session.ask(session.raw.limits())));
        let (home, limits) = tokio::join!(session.real_path("."), limits);
        let block = limits.and_then(Result::ok).map(|limits| limits.max_read_len.min(limits.max_write_len));
        Ok(Self {
            home: home?,
            block: block.filter(|block| *block > 0).map_or(SMALL_BLOCK, |block| block.min(LARGE_BLOCK)),
            can_sync: offered.contains_key(extensions::FSYNC),
            can_rename_over: offered.contains_key(POSIX_RENAME),
            ..session
        })
    }

    pub async fn ask<T>(&self, request: impl Future<Output = Result<T, Error>>) -> Result<T, FileError> {
        timeout(TIMEOUT, self.while_open(request)).await.unwrap_or(Err(FileError::LinkLost))
    }

    async fn while_open<T>(&self, request: impl Future<Output = Result<T, Error>>) -> Result<T, FileError> {
        tokio::select! {
            biased;
            answer = request => answer.map_err(file_error),
            () = self.ended.token().cancelled() => Err(FileError::LinkLost),
        }
    }

    pub fn requests_in_flight(&self) -> usize {
        (BYTES_IN_FLIGHT / self.block.max(SMALL_BLOCK)) as usize
    }

    pub async fn real_path(&self, path: &str) -> Result<String, FileError> {
        let found = self.ask(self.raw.realpath(path)).await?.files.into_iter().next();
        found.map(|file| file.filename).filter(|real| real.starts_with('/')).ok_or(FileError::NoSftp)
    }

    /// None if there is no such file. A resolved path ends in a symbolic link only where that cannot be followed.
    pub async fn attributes(&self, resolved: &str) -> Result<Option<FileAttributes>, FileError> {
        match self.ask(self.raw.lstat(resolved)).await {
            Ok(found) if found.attrs.file_type().is_symlink() => {
                Err(self.ask(self.raw.stat(resolved)).await.err().unwrap_or(FileError::PathChanged))
            }
            Ok(found) => Ok(Some(found.attrs)),
            Err(FileError::NoSuchFile) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Without `mode`, a new file gets the host's umask.
    pub async fn open(&self, path: &str, flags: OpenFlags, mode: Option<u32>) -> Result<String, FileError> {
        let attributes = FileAttributes { permissions: mode, ..FileAttributes::empty() };
        Ok(self.ask(self.raw.open(path, flags, attributes)).await?.handle)
    }

    /// Where the server can.
    pub async fn sync(&self, handle: &str) -> Result<(), FileError> {
        if self.can_sync {
            self.while_open(self.raw.fsync(handle)).await?;
        }
        Ok(())
    }

    pub async fn close(&self, handle: &str) -> Result<(), FileError> {
        self.ask(self.raw.close(handle)).await.map(drop)
    }

    pub async fn remove(&self, path: &str) -> Result<(), FileError> {
        match self.ask(self.raw.remove(path)).await {
            Ok(_) | Err(FileError::NoSuchFile) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// The protocol's own rename fails over an existing file.
    pub async fn rename(&self, from: &str, to: &str) -> Result<(), FileError> {
        if !self.can_rename_over {
            return self.ask(self.raw.rename(from, to)).await.map(drop);
        }
        let paths = russh_sftp::ser::to_bytes(&(from, to)).map_err(|error| file_error(error.into()))?;
        match self.ask(self.raw.extended(POSIX_RENAME, paths.into())).await? {
            Packet::Status(status) if status.status_code == StatusCode::Ok => Ok(()),
            Packet::Status(status) => Err(file_error(Error::Status(status))),
            _ => Err(FileError::LinkLost),
        }
    }
}

/// The protocol tells of the end of a file or a listing with an error.
pub(super) fn until_end<T>(answer: Result<T, Error>) -> Result<Option<T>, Error> {
    match answer {
        Err(Error::Status(status)) if status.status_code == StatusCode::Eof => Ok(None),
        answer => answer.map(Some),
    }
}

pub(super) fn file_error(error: Error) -> FileError {
    let Error::Status(status) = error else { return FileError::LinkLost };
    match status.status_code {
        StatusCode::NoSuchFile => FileError::NoSuchFile,
        StatusCode::PermissionDenied => FileError::PermissionDenied,
        _ => FileError::Refused { said: excerpt(status.error_message.as_bytes()) },
    }
}
