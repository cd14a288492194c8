//! Files on a host, over SFTP. `docs/files.md` tells what happens there.

mod change;
mod directories;
mod file;
mod lifeline;
mod names;
mod reading;
mod replace;
mod resolve;
mod session;
mod with_sudo;
mod writable;
mod writing;

use std::sync::Arc;

use async_trait::async_trait;
use sshledger_events::{CallId, FileFacts};
use sshledger_ledger::{
    Permit,
    hosts::{FileAccess, FileError, LARGEST_COMPARED, Lane, PathLookup, Present, Target},
};

use self::{file::SftpFile, names::Answers, resolve::Resolved, session::Session};
use super::{SshHosts, call::name_for_sudo, pool::Pool};

pub struct Lookup {
    session: Session,
    shells: (Arc<Pool>, Target),
    sudo: bool,
    requested: String,
    resolved: Resolved,
}

impl SshHosts {
    pub(super) async fn resolve(
        &self,
        target: &Target,
        path: &str,
        sudo: bool,
        follow: bool,
    ) -> Result<Lookup, FileError> {
        let (session, _) = self.sftp(target, Lane::Shared, sudo.then(|| name_for_sudo(None))).await?;
        let (resolved, shells) = (session.resolve(path, follow).await?, (self.pool(target), target.clone()));
        Ok(Lookup { session, shells, sudo, requested: path.into(), resolved })
    }

    pub(super) async fn reach(&self, permit: Permit<FileAccess>) -> Result<SftpFile, FileError> {
        let (target, FileAccess { requested, resolved: path, lane, sudo, create_dirs, follow, mode }, check) =
            permit.spend();
        let (session, answers) = self.sftp(&target, lane, sudo.then(|| name_for_sudo(Some(check.call())))).await?;
        let (shells, call) = ((self.pool(&target), target), check.call());
        let file = SftpFile { session, answers, shells, sudo, create_dirs, follow, mode, call, requested, path };
        file.confirm_path().await?;
        if check.passes(None) { Ok(file) } else { Err(FileError::NotPermitted) }
    }

    pub(super) async fn remove_beside(
        &self,
        target: &Target,
        call: CallId,
        resolved: &str,
        sudo: bool,
    ) -> Result<(), FileError> {
        self.sftp(target, Lane::Shared, sudo.then(|| name_for_sudo(Some(call))))
            .await?
            .0
            .remove(&replace::beside(resolved, call))
            .await
    }

    /// `sudo` is the name that sudo's own log is to show.
    async fn sftp(&self, target: &Target, lane: Lane, sudo: Option<String>) -> Result<(Session, Answers), FileError> {
        let pool = match lane {
            Lane::Shared => self.pool(target),
            Lane::Bulk => self.dedicated_pool(),
        };
        let opening = pool.start(target, |channel| async {
            let login = channel.link().seq;
            Ok(channel.subsystem("sftp").await?.map(|stream| (stream, login)))
        });
        let (stream, login) = match sudo {
            Some(name) => Box::pin(with_sudo::start(&pool, target, &name)).await?,
            None => Box::pin(opening).await?.ok_or(FileError::NoSftp)?,
        };
        let (stream, answers) = Answers::of(stream);
        Ok((Session::begin(stream, login).await?, answers))
    }
}

#[async_trait]
impl PathLookup for Lookup {
    fn facts(&self) -> FileFacts {
        FileFacts { resolved: self.resolved.path.clone(), home: self.session.home.clone(), before: None, second: None }
    }

    async fn present(&self) -> Result<Present, FileError> {
        self.session.present(&self.resolved.path, LARGEST_COMPARED).await
    }

    async fn foresee_write(&self, create_dirs: bool) -> Result<(), FileError> {
        self.check_writable(create_dirs).await
    }
}
