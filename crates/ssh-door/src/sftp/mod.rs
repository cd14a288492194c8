//! SFTP, version 3. Requests are answered in order, and each that reaches the host is a file call.

mod listing;
mod reading;
mod writing;

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use russh::ChannelReadHalf;
use russh_sftp::{
    extensions::{LIMITS, LimitsExtension},
    protocol::{self as sftp, File, FileAttributes, OpenFlags, Packet, StatusCode},
};
use sshledger_engine::{Attachment, Ending};
use sshledger_events::{Action, Attributes, FileOperation, FileRequest, Status, Stream};
use sshledger_ledger::hosts::FileStatus;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::task::AbortOnDropHandle;

use self::{reading::Reading, writing::Writing};
use crate::session::{Exit, Session};

const POSIX_RENAME: &str = "posix-rename@openssh.com";
const LARGEST_PACKET: u32 = 256 * 1024;
const LARGEST_BLOCK: u32 = LARGEST_PACKET - 1024;
const LONGEST_PATH: usize = 4096;
/// Each can hold some megabytes.
const MOST_HANDLES: usize = 4;
const NAMES_IN_A_PACKET: usize = 50;

type Answer<T = Packet> = Result<T, StatusCode>;

enum Open {
    Directory(Vec<File>),
    Reading(Reading),
    Writing(Writing),
}

struct Server<'a> {
    session: &'a Arc<Session>,
    /// Each with its path.
    handles: HashMap<String, (String, Open)>,
    opened: u64,
}

pub(crate) async fn serve(session: &Arc<Session>, mut reader: ChannelReadHalf) -> Exit {
    let (mut server, mut stream) = (Server { session, handles: HashMap::new(), opened: 0 }, reader.make_reader());
    while let Ok(length) = stream.read_u32().await {
        let Some(request) = read_packet(&mut stream, length).await else { return Exit::FAILED };
        let id = request.get_request_id();
        let answer = server.answer(id, request).await.unwrap_or_else(|code| Packet::error(id, code));
        let Ok(answer) = Bytes::try_from(answer) else { return Exit::FAILED };
        session.write(Stream::Stdout, answer).await;
    }
    Exit::Status(0)
}

async fn read_packet(stream: &mut (impl AsyncRead + Unpin), length: u32) -> Option<Packet> {
    let mut bytes = (length <= LARGEST_PACKET).then(|| vec![0; length as usize])?;
    stream.read_exact(&mut bytes).await.ok()?;
    Packet::try_from(&mut Bytes::from(bytes)).ok()
}

impl Server<'_> {
    async fn answer(&mut self, id: u32, request: Packet) -> Answer {
        let attrs = |attributes: Option<Attributes>| {
            Ok(sftp::Attrs { id, attrs: to_wire(attributes.ok_or(StatusCode::NoSuchFile)?) }.into())
        };
        let name = |path: String| Ok(sftp::Name { id, files: vec![File::dummy(path)] }.into());
        let session = self.session;
        let (path, operation) = match request {
            Packet::Init(_) => {
                let extensions = [LIMITS, POSIX_RENAME].map(|name| (name.into(), "1".into())).into();
                return Ok(sftp::Version { version: 3, extensions }.into());
            }
            Packet::Stat(it) => return attrs(status(session, it.path, true).await?.attributes),
            Packet::Lstat(it) => return attrs(status(session, it.path, false).await?.attributes),
            Packet::Fstat(it) => {
                return attrs(status(session, self.handle(&it.handle)?.0.clone(), true).await?.attributes);
            }
            Packet::RealPath(it) => return name(status(session, it.path, true).await?.path),
            Packet::ReadLink(it) => {
                return name(status(session, it.path, false).await?.link.ok_or(StatusCode::Failure)?);
            }
            Packet::Open(_) | Packet::OpenDir(_) if self.handles.len() >= MOST_HANDLES => {
                return unsupported(session, "Only 4 files can be open at once in one session.").await;
            }
            Packet::Open(it) if it.pflags.contains(OpenFlags::WRITE) => {
                let writing = Writing::open(session, &it).await?;
                return self.keep(id, it.filename, Open::Writing(writing));
            }
            Packet::Open(it) => {
                return self.keep(id, it.filename.clone(), Open::Reading(Reading::open(session, it.filename).await?));
            }
            Packet::OpenDir(it) => {
                let lines = call(session, it.path.clone(), FileOperation::List, Attachment::default()).await?.listing;
                return self.keep(id, it.path, Open::Directory(listing::files(&lines)));
            }
            Packet::ReadDir(it) => {
                let Open::Directory(left) = &mut self.handle(&it.handle)?.1 else { return Err(StatusCode::Failure) };
                let files: Vec<_> = left.drain(..left.len().min(NAMES_IN_A_PACKET)).collect();
                return if files.is_empty() { Err(StatusCode::Eof) } else { Ok(sftp::Name { id, files }.into()) };
            }
            Packet::Read(it) => {
                let Open::Reading(reading) = &mut self.handle(&it.handle)?.1 else { return Err(StatusCode::Failure) };
                return Ok(
                    sftp::Data { id, data: reading.read(session, it.offset, it.len.min(LARGEST_BLOCK)).await? }.into()
                );
            }
            Packet::Write(it) => {
                let Open::Writing(writing) = &mut self.handle(&it.handle)?.1 else { return Err(StatusCode::Failure) };
                return writing.write(session, it.offset, it.data).await.and(Err(StatusCode::Ok));
            }
            Packet::Close(it) => {
                if let Open::Writing(writing) = self.handles.remove(&it.handle).ok_or(StatusCode::Failure)?.1 {
                    writing.close(session).await?;
                }
                return Err(StatusCode::Ok);
            }
            Packet::FSetStat(it) => match self.handle(&it.handle)? {
                (_, Open::Writing(writing)) => return writing.set(from_wire(&it.attrs)).and(Err(StatusCode::Ok)),
                (path, _) => (path.clone(), FileOperation::SetAttributes(from_wire(&it.attrs))),
            },
            Packet::SetStat(it) => (it.path, FileOperation::SetAttributes(from_wire(&it.attrs))),
            Packet::MkDir(it) => (it.path, FileOperation::MakeDirectory { mode: from_wire(&it.attrs).mode }),
            Packet::RmDir(it) => (it.path, FileOperation::RemoveDirectory),
            Packet::Remove(it) => (it.filename, FileOperation::Remove),
            Packet::Rename(it) => (it.oldpath, FileOperation::Rename { to: it.newpath, replace: false }),
            // Clients send the two in OpenSSH's order, which is the opposite of the draft's.
            Packet::Symlink(it) => (it.targetpath, FileOperation::Symlink { target: it.linkpath }),
            Packet::Extended(it) if it.request == POSIX_RENAME => {
                let (from, to) = russh_sftp::de::from_bytes(&mut it.data.into()).map_err(|_| StatusCode::BadMessage)?;
                (from, FileOperation::Rename { to, replace: true })
            }
            Packet::Extended(it) if it.request == LIMITS => {
                let (block, max_packet_len, max_open_handles) =
                    (LARGEST_BLOCK.into(), LARGEST_PACKET.into(), MOST_HANDLES as u64);
                let limits =
                    LimitsExtension { max_packet_len, max_read_len: block, max_write_len: block, max_open_handles };
                return Ok(sftp::ExtendedReply {
                    id,
                    data: russh_sftp::ser::to_bytes(&limits).map_err(|_| StatusCode::Failure)?.into(),
                }
                .into());
            }
            _ => return Err(StatusCode::OpUnsupported),
        };
        call(session, path, operation, Attachment::default()).await.and(Err(StatusCode::Ok))
    }

    fn keep(&mut self, id: u32, path: String, open: Open) -> Answer {
        self.opened += 1;
        self.handles.insert(self.opened.to_string(), (path, open));
        Ok(sftp::Handle { id, handle: self.opened.to_string() }.into())
    }

    fn handle(&mut self, handle: &str) -> Answer<&mut (String, Open)> {
        self.handles.get_mut(handle).ok_or(StatusCode::Failure)
    }
}

/// A client shows only the code of a refusal, so its reason goes to standard error.
async fn call(session: &Session, path: String, mut operation: FileOperation, attachment: Attachment) -> Answer<Ending> {
    // The library has replaced whatever was not UTF-8, which makes it the name of another file.
    let is_unfit = |path: &String| path.len() > LONGEST_PATH || path.contains(['\0', char::REPLACEMENT_CHARACTER]);
    if is_unfit(&path) || operation.second_path_mut().is_some_and(|path| is_unfit(path)) {
        return unsupported(
            session,
            "A path must be UTF-8, of up to 4,096 bytes. rsync copies files with other names.",
        )
        .await;
    }
    let request = FileRequest { path: if path.is_empty() { ".".into() } else { path }, sudo: false, operation };
    let ending = session.call(Action::File(request).into(), attachment, None).await;
    let code = match (ending.finished.error.as_ref().map(|error| error.code.as_str()), ending.finished.status) {
        (None, _) => return Ok(ending),
        // The host's own answers, which the client knows how to tell, and often expects.
        (Some("no_such_file"), _) => return Err(StatusCode::NoSuchFile),
        (Some("permission_denied"), _) => return Err(StatusCode::PermissionDenied),
        (Some("sftp_refused"), _) if ending.finished.result.is_none() => return Err(StatusCode::Failure),
        (_, Status::Denied | Status::Expired) => StatusCode::PermissionDenied,
        _ => StatusCode::Failure,
    };
    session.tell_of_error(&ending).await;
    Err(code)
}

/// For one that goes on while further requests come. Dropping it ends the call.
fn start(
    session: &Arc<Session>,
    path: String,
    operation: FileOperation,
    attachment: Attachment,
) -> AbortOnDropHandle<Answer<Ending>> {
    let session = Arc::clone(session);
    AbortOnDropHandle::new(tokio::spawn(async move { call(&session, path, operation, attachment).await }))
}

async fn outcome(started: AbortOnDropHandle<Answer<Ending>>) -> Answer<()> {
    started.await.map_err(|_| StatusCode::Failure)?.map(drop)
}

async fn status(session: &Session, path: String, follow: bool) -> Answer<FileStatus> {
    let ending = call(session, path, FileOperation::Stat { follow }, Attachment::default()).await?;
    serde_json::from_slice(&ending.listing).map_err(|_| StatusCode::Failure)
}

async fn unsupported<T>(session: &Session, why: &str) -> Answer<T> {
    session.say(why).await;
    Err(StatusCode::OpUnsupported)
}

fn from_wire(attrs: &FileAttributes) -> Attributes {
    let mode = attrs.permissions.map(|mode| mode & 0o7777);
    Attributes { mode, owner: attrs.uid.zip(attrs.gid), times: attrs.atime.zip(attrs.mtime), size: attrs.size }
}

fn to_wire(Attributes { mode, owner, times, size }: Attributes) -> FileAttributes {
    let ((uid, gid), (atime, mtime)) = (owner.unzip(), times.unzip());
    FileAttributes { size, uid, gid, permissions: mode, atime, mtime, ..FileAttributes::empty() }
}
