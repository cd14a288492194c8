//! Files on a host. A [`PathLookup`] only reads, and serves a decision. A [`RemoteFile`] takes a permit, and is tied to
//! the path that was decided on.

use std::ops::Range;

use async_trait::async_trait;
use serde::Serialize;
use sshledger_events::{Attributes, FileFacts, FileOperation, Seq};

use super::FileError;

/// The most of a file that is read to compare or edit it: as much as one request can carry.
pub const LARGEST_COMPARED: u64 = 16 << 20;

/// The file that a permit is for.
pub struct FileAccess {
    pub requested: String,
    /// Where the path led when the call was decided.
    pub resolved: String,
    pub lane: Lane,
    /// As root.
    pub sudo: bool,
    /// A write makes the directories that the path lacks.
    pub create_dirs: bool,
    /// A symbolic link at the end of the path stands for where it leads.
    pub follow: bool,
    /// Of a new file, before the host's umask.
    pub mode: Option<u32>,
}

#[derive(Debug, Default, Serialize, serde::Deserialize)]
pub struct FileStatus {
    /// Resolved.
    pub path: String,
    /// None if there is no such file. The mode has the bits of its type.
    pub attributes: Option<Attributes>,
    /// What a symbolic link holds.
    pub link: Option<String>,
}

#[derive(Clone, Copy)]
pub enum Lane {
    Shared,
    /// A link of its own, for a transfer behind which calls would queue.
    Bulk,
}

#[derive(Debug, Serialize)]
pub struct Entry {
    /// Any bytes, so whoever shows it must make text of it.
    #[serde(skip)]
    pub name: Vec<u8>,
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub size: u64,
    pub mode: String,
    pub mtime: Option<jiff::Timestamp>,
}

/// What a write would replace.
#[derive(Clone, Debug, Serialize)]
pub enum Present {
    Nothing,
    Content(bytes::Bytes),
    /// Too large, unreadable, or no regular file.
    Opaque {
        size: Option<u64>,
        modified: Option<u32>,
    },
}

/// Why a file could not be replaced atomically.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Obstacle {
    #[error("no file can be created in its directory")]
    Directory,
    #[error("a new file could not be given its owner and group")]
    Owner,
    #[error("the host refused to rename a file over it, as it does for a mount point")]
    Rename,
    #[error("it has other names, which would have kept the old content")]
    Links,
    #[error("a new file could not be made sure to have its ACL and other attributes")]
    Attributes,
}

#[async_trait]
pub trait PathLookup: Send + Sync {
    fn facts(&self) -> FileFacts;

    async fn present(&self) -> Result<Present, FileError>;

    /// The error that a write is sure to meet. In doubt there is none. It opens nothing for writing.
    async fn foresee_write(&self, create_dirs: bool) -> Result<(), FileError>;
}

#[async_trait]
pub trait RemoteFile: Send + Sync {
    /// The `ssh_login` event of the link that reaches it.
    fn login(&self) -> Seq;

    async fn read(&self) -> Result<Box<dyn FileReader>, FileError>;

    /// A file of over `most` bytes is opaque.
    async fn present(&self, most: u64) -> Result<Present, FileError>;

    /// In the host's order, for as long as `take` says yes. False if it said no.
    async fn list(&self, take: &mut (dyn FnMut(Entry) -> bool + Send)) -> Result<bool, FileError>;

    async fn check_writable(&self) -> Result<(), FileError>;

    /// Gives the reason if the file had to be written in place.
    async fn write(&self, content: &[u8], in_place: bool) -> Result<Option<Obstacle>, FileError>;

    async fn remove(&self) -> Result<(), FileError>;

    async fn status(&self) -> Result<FileStatus, FileError>;

    /// For the operations of `change_file`. `second` is where the other path of a rename led.
    async fn change(&self, operation: &FileOperation, second: Option<&str>) -> Result<(), FileError>;

    async fn stage<'a>(&'a self) -> Result<Box<dyn StagedFile + 'a>, FileError>;
}

#[async_trait]
pub trait FileReader: Send {
    /// As the host reports it, which for a file in `/proc` is 0.
    fn size(&self) -> u64;

    /// Before the first block is read.
    fn only(&mut self, wanted: Range<u64>);

    /// None at the end of the file, or of the part that is wanted.
    async fn next(&mut self) -> Result<Option<Vec<u8>>, FileError>;

    async fn part(&mut self, wanted: Range<u64>) -> Result<Vec<u8>, FileError> {
        self.only(wanted);
        let mut bytes = Vec::new();
        while let Some(block) = self.next().await? {
            bytes.extend(block);
        }
        Ok(bytes)
    }
}

/// Content on its way to a file, which stays untouched until `commit`. It must end in `commit` or `discard`.
#[async_trait]
pub trait StagedFile: Send {
    async fn write(&mut self, bytes: &[u8]) -> Result<(), FileError>;

    async fn discard(self: Box<Self>) -> Result<(), FileError>;

    /// Gives the reason if the file had to be written in place.
    async fn commit(self: Box<Self>) -> Result<Option<Obstacle>, FileError>;
}
