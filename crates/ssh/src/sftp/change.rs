//! The operations of an SFTP client that move no content.

use russh_sftp::protocol::FileAttributes;
use sshledger_events::{Attributes, FileOperation};
use sshledger_ledger::hosts::{FileError, FileStatus};

use super::file::SftpFile;

impl SftpFile {
    pub(super) async fn read_status(&self) -> Result<FileStatus, FileError> {
        let (session, path) = (&self.session, self.path.clone());
        let found = if self.follow {
            session.attributes(&path).await
        } else {
            session.ask(session.raw.lstat(&path)).await.map(|it| Some(it.attrs))
        };
        let found = found.or_else(|error| if error == FileError::NoSuchFile { Ok(None) } else { Err(error) })?;
        let link = match &found {
            Some(found) if found.file_type().is_symlink() => {
                session.ask(session.raw.readlink(&path)).await?.files.pop()
            }
            _ => None,
        };
        let attributes = found.map(|it| Attributes {
            mode: it.permissions,
            owner: it.uid.zip(it.gid),
            times: it.atime.zip(it.mtime),
            size: it.size,
        });
        Ok(FileStatus { path, attributes, link: link.map(|link| link.filename) })
    }

    pub(super) async fn carry_out(&self, operation: &FileOperation, second: Option<&str>) -> Result<(), FileError> {
        let (session, raw, path) = (&self.session, &self.session.raw, self.path.as_str());
        let done = match operation {
            &FileOperation::MakeDirectory { mode } => {
                session.ask(raw.mkdir(path, on_the_wire(Attributes { mode, ..Attributes::default() }))).await
            }
            FileOperation::RemoveDirectory => session.ask(raw.rmdir(path)).await,
            FileOperation::Remove => session.ask(raw.remove(path)).await,
            FileOperation::Rename { to, replace } => {
                let now = session.resolve(to, false).await?;
                let to = second.filter(|then| *then == now.path).ok_or(FileError::PathChanged)?;
                now.check(false)?;
                if *replace {
                    return session.rename(path, to).await;
                }
                session.ask(raw.rename(path, to)).await
            }
            // OpenSSH takes the two in the order opposite to the draft's, and other servers have followed it.
            FileOperation::Symlink { target } => session.ask(raw.symlink(target, path)).await,
            FileOperation::SetAttributes(attributes) => {
                // This refuses a link that leads nowhere yet.
                session.attributes(path).await?;
                session.ask(raw.setstat(path, on_the_wire(*attributes))).await
            }
            _ => return Err(FileError::NotPermitted),
        };
        done.map(drop)
    }
}

fn on_the_wire(Attributes { mode, owner, times, size }: Attributes) -> FileAttributes {
    let ((uid, gid), (atime, mtime)) = (owner.unzip(), times.unzip());
    FileAttributes { size, uid, gid, permissions: mode, atime, mtime, ..FileAttributes::empty() }
}
