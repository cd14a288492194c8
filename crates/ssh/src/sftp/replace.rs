//! Replacing a file: stage the whole content, then rename it over the old one, or failing that copy it in.

use std::time::Duration;

use async_trait::async_trait;
use russh_sftp::protocol::{FileAttributes, OpenFlags};
use sshledger_events::CallId;
use sshledger_ledger::hosts::{Command, End, FileError, FileReader, Obstacle, StagedFile, Sudo};

use super::{file::SftpFile, reading::Reading, resolve::directory_of, writing::Writing};
use crate::{
    collect::{collect, in_sh},
    script::{Script, without_comments},
};

const PRIVATE: u32 = 0o600;
const SET_ID_BITS: u32 = 0o6000;
/// See attributes.sh.
const HAS_OTHER_NAMES: i32 = 64;
const ATTRIBUTES_TIMEOUT: Duration = Duration::from_secs(30);
const NEW_FILE: OpenFlags = OpenFlags::READ.union(OpenFlags::WRITE).union(OpenFlags::CREATE).union(OpenFlags::EXCLUDE);

pub struct Staged<'a> {
    file: &'a SftpFile,
    old: Option<FileAttributes>,
    writing: Writing,
    /// With one, the staged file has no name, and vanishes with its channel.
    obstacle: Option<Obstacle>,
}

/// Named after its call, so that it can be found again after a crash.
pub(super) fn beside(resolved: &str, call: CallId) -> String {
    format!("{}.sshledger-{call}.tmp", directory_of(resolved))
}

impl SftpFile {
    /// Finds out whether an upload could be staged, and leaves nothing behind.
    pub(super) async fn try_staging(&self) -> Result<(), FileError> {
        if self.lacks_directories().await? {
            return Ok(());
        }
        self.begin_staging().await?.abandon().await
    }

    pub(super) async fn begin_staging(&self) -> Result<Staged<'_>, FileError> {
        self.make_directories().await?;
        let old = self.old_file().await?;
        let (handle, obstacle) = match self.stage_beside(old.as_ref()).await? {
            Some(staged) => staged,
            None => (self.stage_elsewhere().await?, Some(Obstacle::Directory)),
        };
        Ok(Staged { file: self, old, writing: Writing::new(&self.session, handle), obstacle })
    }

    /// For content that is whole already, and so needs no staging where it cannot be renamed into place.
    pub(super) async fn replace(&self, content: &[u8], in_place: bool) -> Result<Option<Obstacle>, FileError> {
        self.make_directories().await?;
        let old = self.old_file().await?;
        let staged = if in_place && old.is_some() { None } else { self.stage_beside(old.as_ref()).await? };
        let Some((handle, obstacle)) = staged else {
            self.overwrite(old.as_ref(), async |writing| writing.write(content).await).await?;
            return Ok((!in_place).then_some(Obstacle::Directory));
        };
        let mut staged = Staged { file: self, old, writing: Writing::new(&self.session, handle), obstacle };
        match staged.append(content).await {
            Ok(()) => staged.finish().await,
            Err(error) => staged.abandon().await.and(Err(error)),
        }
    }

    /// The file to replace, if there is one and the account may write to it.
    async fn old_file(&self) -> Result<Option<FileAttributes>, FileError> {
        let session = &self.session;
        match session.attributes(&self.path).await? {
            _ if self.requested.ends_with('/') => Err(FileError::IsADirectory),
            Some(old) if old.file_type().is_dir() => Err(FileError::IsADirectory),
            Some(old) if !old.file_type().is_file() => Err(FileError::NotRegular),
            // A rename would get round a read-only mode. A running program cannot be opened, and can be replaced.
            Some(old) => match session.open(&self.path, OpenFlags::WRITE, None).await {
                Ok(handle) => session.close(&handle).await.map(|()| Some(old)),
                Err(FileError::Refused { .. }) => Ok(Some(old)),
                Err(error) => Err(error),
            },
            None => {
                let parent = directory_of(&self.path).strip_suffix('/').filter(|parent| !parent.is_empty());
                let parent = session.attributes(parent.unwrap_or("/")).await?.ok_or(FileError::NoSuchFile)?;
                if parent.file_type().is_dir() { Ok(None) } else { Err(FileError::NotADirectory) }
            }
        }
    }

    /// None if the directory takes no new file, and there is an old one to overwrite.
    async fn stage_beside(
        &self,
        old: Option<&FileAttributes>,
    ) -> Result<Option<(String, Option<Obstacle>)>, FileError> {
        let (session, name) = (&self.session, beside(&self.path, self.call));
        let handle = match session.open(&name, NEW_FILE, old.map(|_| PRIVATE).or(self.mode)).await {
            Err(FileError::Refused { .. }) if old.is_some() && self.disk_is_full().await => {
                return Err(FileError::Refused { said: "no space is left".into() });
            }
            Err(error) if error.is_answer() && old.is_some() => return Ok(None),
            opened => opened?,
        };
        let Some(old) = old else { return Ok(Some((handle, None))) };
        let owner = FileAttributes { uid: old.uid, gid: old.gid, ..FileAttributes::empty() };
        match session.ask(session.raw.fsetstat(&handle, owner)).await {
            Ok(_) => Ok(Some((handle, None))),
            Err(_) => session.remove(&name).await.map(|()| Some((handle, Some(Obstacle::Owner)))),
        }
    }

    /// Gives the staged file what the old one has beside its content, or says why that is in doubt.
    async fn copy_attributes(&self, staged: &str) -> Result<(), Obstacle> {
        let (pool, target) = &self.shells;
        let script = Script::default().set("_sl_old", &self.path).set("_sl_new", staged);
        let script = in_sh(target, script.code(&without_comments(include_str!("attributes.sh"))), ATTRIBUTES_TIMEOUT);
        let script = Command { sudo: self.sudo.then(Sudo::default), ..script.map_err(|_| Obstacle::Attributes)? };
        match Box::pin(collect(pool, target, &script, 4096)).await.map(|ran| ran.end) {
            Ok(End::Exited { code: Some(0), .. }) => Ok(()),
            Ok(End::Exited { code: Some(HAS_OTHER_NAMES), .. }) => Err(Obstacle::Links),
            _ => Err(Obstacle::Attributes),
        }
    }

    /// A full disk and a read-only one give the same answer, and overwriting on a full one would lose the file.
    async fn disk_is_full(&self) -> bool {
        const READ_ONLY: u64 = 1;
        let disk = self.session.ask(self.session.raw.statvfs(directory_of(&self.path))).await;
        disk.is_ok_and(|disk| disk.flags & READ_ONLY == 0 && disk.blocks > 0 && disk.blocks_avail == 0)
    }

    async fn stage_elsewhere(&self) -> Result<String, FileError> {
        let session = &self.session;
        // `/tmp` comes last, as it is often kept in memory.
        for directory in [session.home.as_str(), "/var/tmp", "/tmp"] {
            let name = beside(&format!("{directory}/"), self.call);
            match session.open(&name, NEW_FILE, Some(PRIVATE)).await {
                Err(error) if error.is_answer() => {}
                opened => return session.remove(&name).await.and(opened),
            }
        }
        Err(FileError::Refused { said: "no directory can hold the content while it is checked".into() })
    }

    /// A failure in here leaves the file with the start of the new content.
    async fn overwrite(
        &self,
        old: Option<&FileAttributes>,
        fill: impl AsyncFnOnce(&mut Writing) -> Result<(), FileError>,
    ) -> Result<(), FileError> {
        let handle = self.session.open(&self.path, OpenFlags::WRITE | OpenFlags::TRUNCATE, None).await?;
        let mut writing = Writing::new(&self.session, handle);
        let written = async {
            fill(&mut writing).await?;
            writing.flush().await?;
            // Writing has cleared these bits, and only the file's owner can set them again.
            if let Some(mode) = old.and_then(|old| old.permissions).filter(|mode| mode & SET_ID_BITS != 0) {
                let mode = FileAttributes { permissions: Some(mode & 0o7777), ..FileAttributes::empty() };
                let _ = self.session.ask(self.session.raw.fsetstat(&writing.handle, mode)).await;
            }
            self.session.close(&writing.handle).await
        };
        written.await.map_err(|cause| FileError::HalfWritten(Box::new(cause)))
    }
}

#[async_trait]
impl StagedFile for Staged<'_> {
    async fn write(&mut self, bytes: &[u8]) -> Result<(), FileError> {
        self.append(bytes).await
    }

    async fn discard(self: Box<Self>) -> Result<(), FileError> {
        self.abandon().await
    }

    async fn commit(self: Box<Self>) -> Result<Option<Obstacle>, FileError> {
        self.finish().await
    }
}

impl Staged<'_> {
    async fn append(&mut self, bytes: &[u8]) -> Result<(), FileError> {
        self.writing.write(bytes).await
    }

    async fn abandon(self) -> Result<(), FileError> {
        match self.obstacle {
            Some(_) => Ok(()),
            None => self.file.session.remove(&beside(&self.file.path, self.file.call)).await,
        }
    }

    /// Gives the reason if the file had to be overwritten in place.
    async fn finish(mut self) -> Result<Option<Obstacle>, FileError> {
        let outcome = self.put_in_place().await;
        if outcome == Ok(None) { outcome } else { self.abandon().await.and(outcome) }
    }

    async fn put_in_place(&mut self) -> Result<Option<Obstacle>, FileError> {
        let (file, session) = (self.file, &self.file.session);
        self.writing.flush().await?;
        let name = beside(&file.path, file.call);
        let obstacle = match self.obstacle {
            None if self.old.is_some() => file.copy_attributes(&name).await.err(),
            obstacle => obstacle,
        };
        file.confirm_path().await?;
        let (handle, obstacle) = match obstacle {
            Some(obstacle) => (self.writing.handle.clone(), obstacle),
            None => {
                self.seal().await?;
                // A crash before the rename leaves the old file, and the staged one for the next start to remove.
                // After it the new file is whole.
                match session.rename(&name, &file.path).await {
                    Err(error) if error.is_answer() && self.old.is_some() => {}
                    renamed => return renamed.map(|()| None),
                }
                (session.open(&name, OpenFlags::READ, None).await?, Obstacle::Rename)
            }
        };
        let length = self.writing.length;
        let mut staged = Reading::new(session, handle, length);
        staged.only(0..length);
        let copy = async move |writing: &mut Writing| {
            while let Some(block) = staged.next().await? {
                writing.write(&block).await?;
            }
            writing.flush().await?;
            if writing.length == length { Ok(()) } else { Err(FileError::Shrank) }
        };
        file.overwrite(self.old.as_ref(), copy).await.map(|()| Some(obstacle))
    }

    /// The mode comes last, since writing clears a set-user-ID bit.
    async fn seal(&self) -> Result<(), FileError> {
        let (session, handle) = (&self.file.session, &self.writing.handle);
        if let Some(old) = &self.old {
            let permissions = old.permissions.map(|mode| mode & 0o7777);
            session
                .ask(session.raw.fsetstat(handle, FileAttributes { permissions, ..FileAttributes::empty() }))
                .await?;
            // Or a crash of the host could leave neither the old content nor the new.
            session.sync(handle).await?;
        }
        session.close(handle).await
    }
}
