//! Files on a host, over SFTP. `docs/files.md` tells what happens there.

mod file;
mod lifeline;
mod reading;
mod replace;
mod resolve;
mod session;
mod with_sudo;
mod writing;

use async_trait::async_trait;
use sshledger_events::{CallId, FileFacts};
use sshledger_ledger::{
    Permit,
    hosts::{FileAccess, FileError, Lane, PathLookup, Present, Target},
};

use self::{file::SftpFile, session::Session};
use super::SshHosts;

pub struct Lookup {
    session: Session,
    resolved: String,
}

impl SshHosts {
    pub(super) async fn resolve(&self, target: &Target, path: &str) -> Result<Lookup, FileError> {
        let session = self.sftp(target, Lane::Shared).await?;
        Ok(Lookup { resolved: session.resolve(path).await?.path, session })
    }

    pub(super) async fn reach(&self, permit: Permit<FileAccess>) -> Result<SftpFile, FileError> {
        let (target, FileAccess { requested, resolved: path, lane }, check) = permit.spend();
        let session = self.sftp(&target, lane).await?;
        let file = SftpFile { session, shells: (self.pool(&target), target), call: check.call(), requested, path };
        file.confirm_path().await?;
        if check.passes(None) { Ok(file) } else { Err(FileError::NotPermitted) }
    }

    pub(super) async fn remove_beside(&self, target: &Target, call: CallId, resolved: &str) -> Result<(), FileError> {
        self.sftp(target, Lane::Shared).await?.remove(&replace::beside(resolved, call)).await
    }

    async fn sftp(&self, target: &Target, lane: Lane) -> Result<Session, FileError> {
        let pool = match lane {
            Lane::Shared => self.pool(target),
            Lane::Bulk => self.dedicated_pool(),
        };
        let opening = pool.start(target, |channel| async {
            let login = channel.link().seq;
            Ok(channel.subsystem("sftp").await?.map(|stream| (stream, login)))
        });
        let (stream, login) = Box::pin(opening).await?.ok_or(FileError::NoSftp)?;
        Session::begin(stream, login).await
    }
}

#[async_trait]
impl PathLookup for Lookup {
    fn facts(&self) -> FileFacts {
        FileFacts { resolved: self.resolved.clone(), home: self.session.home.clone(), before: None }
    }

    async fn present(&self) -> Result<Present, FileError> {
        self.session.present(&self.resolved).await
    }
}
