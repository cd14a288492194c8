//! The file or directory that a call was permitted, and the ways to read it.

use std::sync::Arc;

use async_trait::async_trait;
use russh_sftp::protocol::{FileAttributes, FileType, OpenFlags};
use sshledger_events::{CallId, FileOperation, Seq};
use sshledger_ledger::hosts::{
    Entry, FileError, FileReader, FileStatus, Obstacle, Present, RemoteFile, StagedFile, Target,
};

use super::{
    names::Answers,
    reading::Reading,
    session::{Session, until_end},
};
use crate::pool::Pool;

pub struct SftpFile {
    pub(super) session: Session,
    pub(super) answers: Answers,
    /// Where a shell on the same host comes from.
    pub(super) shells: (Arc<Pool>, Target),
    pub(super) sudo: bool,
    pub(super) create_dirs: bool,
    pub(super) follow: bool,
    /// Of a new file.
    pub(super) mode: Option<u32>,
    pub(super) call: CallId,
    pub(super) requested: String,
    /// Resolved.
    pub(super) path: String,
}

impl SftpFile {
    pub(super) async fn confirm_path(&self) -> Result<(), FileError> {
        let now = self.session.resolve(&self.requested, self.follow).await?;
        if now.path == self.path { now.check(self.create_dirs) } else { Err(FileError::PathChanged) }
    }
}

#[async_trait]
impl RemoteFile for SftpFile {
    fn login(&self) -> Seq {
        self.session.login
    }

    async fn read(&self) -> Result<Box<dyn FileReader>, FileError> {
        let attributes = self.session.attributes(&self.path).await?.ok_or(FileError::NoSuchFile)?;
        Ok(Box::new(self.session.read(&self.path, &attributes).await?))
    }

    async fn present(&self, most: u64) -> Result<Present, FileError> {
        self.session.present(&self.path, most).await
    }

    async fn list(&self, take: &mut (dyn FnMut(Entry) -> bool + Send)) -> Result<bool, FileError> {
        let (raw, attributes) = (&self.session.raw, self.session.attributes(&self.path).await?);
        if !attributes.ok_or(FileError::NoSuchFile)?.file_type().is_dir() {
            return Err(FileError::NotADirectory);
        }
        let handle = self.session.ask(raw.opendir(&self.path)).await?.handle;
        self.answers.keep();
        while let Some(batch) = self.session.ask(async { until_end(raw.readdir(&handle).await) }).await? {
            if batch.files.is_empty() {
                break;
            }
            let files = self.answers.names_of(&batch.files).into_iter().zip(&batch.files);
            let files = files.filter(|(name, _)| !matches!(&name[..], b"." | b".."));
            if !files.map(|(name, file)| entry(name, &file.attrs)).all(&mut *take) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn check_writable(&self) -> Result<(), FileError> {
        self.try_staging().await
    }

    async fn write(&self, content: &[u8], in_place: bool) -> Result<Option<Obstacle>, FileError> {
        self.replace(content, in_place).await
    }

    async fn remove(&self) -> Result<(), FileError> {
        self.session.remove(&self.path).await
    }

    async fn status(&self) -> Result<FileStatus, FileError> {
        self.read_status().await
    }

    async fn change(&self, operation: &FileOperation, second: Option<&str>) -> Result<(), FileError> {
        self.carry_out(operation, second).await
    }

    async fn stage<'a>(&'a self) -> Result<Box<dyn StagedFile + 'a>, FileError> {
        Ok(Box::new(self.begin_staging().await?))
    }
}

impl Session {
    /// The type is checked first, because opening a pipe blocks and opening a device can set it off.
    async fn read(&self, path: &str, attributes: &FileAttributes) -> Result<Reading, FileError> {
        if !attributes.file_type().is_file() {
            return Err(FileError::NotRegular);
        }
        Ok(Reading::new(self, self.open(path, OpenFlags::READ, None).await?, attributes.len()))
    }

    pub(super) async fn present(&self, path: &str, most: u64) -> Result<Present, FileError> {
        let attributes = match self.attributes(path).await {
            Ok(Some(attributes)) => attributes,
            Ok(None) => return Ok(Present::Nothing),
            Err(FileError::LinkLost) => return Err(FileError::LinkLost),
            Err(_) => FileAttributes::empty(),
        };
        let opaque = Present::Opaque { size: attributes.size, modified: attributes.mtime };
        if attributes.len() > most {
            return Ok(opaque);
        }
        match async { self.read(path, &attributes).await?.part(0..most + 1).await }.await {
            Ok(content) if content.len() as u64 <= most => Ok(Present::Content(content.into())),
            Err(FileError::LinkLost) => Err(FileError::LinkLost),
            _ => Ok(opaque),
        }
    }
}

fn entry(name: Vec<u8>, attributes: &FileAttributes) -> Entry {
    let kind = match attributes.file_type() {
        FileType::File => "file",
        FileType::Dir => "directory",
        FileType::Symlink => "symlink",
        FileType::Other => "other",
    };
    Entry {
        name,
        kind,
        size: attributes.len(),
        mode: format!("{:04o}", attributes.permissions.unwrap_or(0) & 0o7777),
        mtime: attributes.mtime.and_then(|seconds| jiff::Timestamp::from_second(seconds.into()).ok()),
    }
}
