//! Files on a host, over SFTP. `docs/files.md` tells what happens there.
//!
//! A [`Lookup`] only reads, and serves a decision. A [`RemoteFile`] takes a permit, and is tied to the path that was
//! decided on.

mod error;
mod file;
mod lifeline;
mod reading;
mod replace;
mod resolve;
mod session;
mod writing;

use sshledger_events::{CallId, FileFacts, FileRequest};

use self::session::Session;
pub use self::{
    error::FileError,
    file::{Entry, Present, RemoteFile},
    replace::{Obstacle, Staged},
};
use super::{Hosts, Target};
use crate::gateway::Permit;

pub struct Lookup {
    session: Session,
    resolved: String,
}

#[derive(Clone, Copy)]
pub enum Lane {
    Shared,
    /// A link of its own, for a transfer behind which calls would queue.
    Bulk,
}

impl Hosts {
    /// Never fails on account of the path, so that an agent learns nothing of a file before the decision.
    pub async fn look_up(&self, target: &Target, path: &str) -> Result<Lookup, FileError> {
        let session = self.sftp(target, Lane::Shared).await?;
        Ok(Lookup { resolved: session.resolve(path).await?.path, session })
    }

    /// Fails if the path no longer leads where `facts` say.
    pub async fn reach(
        &self,
        permit: &Permit,
        target: &Target,
        request: &FileRequest,
        facts: &FileFacts,
        lane: Lane,
    ) -> Result<RemoteFile, FileError> {
        let session = self.sftp(target, lane).await?;
        let (requested, path) = (request.path.clone(), facts.resolved.clone());
        let file =
            RemoteFile { session, shells: (self.pool(target), target.clone()), call: permit.call(), requested, path };
        file.confirm_path().await?;
        if permit.still_holds(None) { Ok(file) } else { Err(FileError::NotPermitted) }
    }

    /// Removes the temporary file that this call made beside `facts.resolved`, if it is still there.
    pub async fn sweep_up_after(&self, call: CallId, target: &Target, facts: &FileFacts) -> Result<(), FileError> {
        self.sftp(target, Lane::Shared).await?.remove(&replace::beside(&facts.resolved, call)).await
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

impl Lookup {
    pub fn facts(&self) -> FileFacts {
        FileFacts { resolved: self.resolved.clone(), home: self.session.home.clone(), before: None }
    }

    pub async fn present(&self) -> Result<Present, FileError> {
        self.session.present(&self.resolved).await
    }
}
