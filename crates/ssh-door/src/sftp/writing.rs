//! A file that is open for writing: one `upload`, which replaces it whole or not at all. A small one is held here until
//! it is closed, so that its approver sees its size and checksum.

use std::{io, sync::Arc};

use bytes::Bytes;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use russh_sftp::protocol::{Open, OpenFlags, StatusCode};
use sshledger_engine::{Attachment, Attempt, Ending};
use sshledger_events::{Attributes, Digest, FileOperation, Sha256};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::{Answer, call, from_wire, outcome, start, status, unsupported};
use crate::session::Session;

const HELD_BYTES: usize = 1 << 20;
const BLOCKS_QUEUED: usize = 4;
const ONLY_WHOLE: &str = "A file can only be written whole, from front to back. It is as it was.";

pub(super) struct Writing {
    path: String,
    mode: Option<u32>,
    /// Otherwise the client expects old content past its own to stay.
    truncates: bool,
    length: u64,
    attributes: Arc<Mutex<Attributes>>,
    state: State,
}

enum State {
    Held(Vec<u8>),
    /// None in the channel is the end of the content.
    Sending(mpsc::Sender<Option<Bytes>>, AbortOnDropHandle<Answer<Ending>>),
    Failed(StatusCode),
}

impl Writing {
    pub async fn open(session: &Session, Open { filename, pflags, attrs, .. }: &Open) -> Answer<Self> {
        if pflags.contains(OpenFlags::APPEND) {
            return unsupported(session, ONLY_WHOLE).await;
        }
        let (must_be_new, must_exist) = (pflags.contains(OpenFlags::EXCLUDE), !pflags.contains(OpenFlags::CREATE));
        if must_be_new || must_exist {
            match status(session, filename.clone(), true).await?.attributes {
                Some(_) if must_be_new => return Err(StatusCode::Failure),
                None if must_exist => return Err(StatusCode::NoSuchFile),
                _ => {}
            }
        }
        let (mode, truncates) = (from_wire(attrs).mode, must_be_new || pflags.contains(OpenFlags::TRUNCATE));
        Ok(Self {
            path: filename.clone(),
            mode,
            truncates,
            length: 0,
            attributes: Arc::default(),
            state: State::Held(Vec::new()),
        })
    }

    pub fn set(&mut self, Attributes { mode, owner, times, size }: Attributes) -> Answer<()> {
        let mut all = self.attributes.lock();
        *all = Attributes {
            mode: mode.or(all.mode),
            owner: owner.or(all.owner),
            times: times.or(all.times),
            size: size.or(all.size),
        };
        if let State::Failed(code) = self.state { Err(code) } else { Ok(()) }
    }

    pub async fn write(&mut self, session: &Arc<Session>, offset: u64, data: Vec<u8>) -> Answer<()> {
        if offset != self.length && !matches!(self.state, State::Failed(_)) {
            self.state = State::Failed(StatusCode::OpUnsupported);
            return unsupported(session, ONLY_WHOLE).await;
        }
        self.length += data.len() as u64;
        match &mut self.state {
            State::Held(held) => {
                held.extend_from_slice(&data);
                if held.len() > HELD_BYTES { self.begin(session, false).await } else { Ok(()) }
            }
            _ => self.send(Some(data.into())).await,
        }
    }

    pub async fn close(mut self, session: &Arc<Session>) -> Answer<()> {
        self.set(Attributes::default())?;
        let Attributes { mode, owner, size, .. } = *self.attributes.lock();
        let old_size = match (size, self.truncates) {
            (None, false) => status(session, self.path.clone(), true).await?.attributes.and_then(|old| old.size),
            _ => None,
        };
        if size.is_some_and(|size| size != self.length) || old_size.is_some_and(|size| size > self.length) {
            return unsupported(session, ONLY_WHOLE).await;
        }
        self.begin(session, true).await?;
        self.send(None).await?;
        self.end().await?;
        // The upload's approval covers only the mode that it names.
        let rest = Attributes { mode: mode.filter(|_| mode != self.mode), owner, ..Attributes::default() };
        if rest != Attributes::default() {
            call(session, self.path, FileOperation::SetAttributes(rest), Attachment::default()).await?;
        }
        Ok(())
    }

    /// Makes the call, unless that is done.
    async fn begin(&mut self, session: &Arc<Session>, is_whole: bool) -> Answer<()> {
        let State::Held(held) = &mut self.state else { return Ok(()) };
        let (held, (blocks, coming)) = (std::mem::take(held), mpsc::channel::<Option<Bytes>>(BLOCKS_QUEUED));
        let content = stream::unfold(coming, |mut coming| async {
            match coming.recv().await {
                Some(block) => block.map(|block| (Ok(block), coming)),
                None => Some((Err(io::ErrorKind::BrokenPipe.into()), coming)),
            }
        });
        let (bytes, sha256) = is_whole.then(|| (self.length, Digest(Sha256::of(&[&held])))).unzip();
        let operation = FileOperation::Upload { sha256, bytes, create_dirs: false, mode: self.mode };
        let file = Some(Attempt::Upload { announced: None, content: content.boxed() });
        let attachment = Attachment { input: None, file, attributes: Arc::clone(&self.attributes) };
        self.state = State::Sending(blocks, start(session, self.path.clone(), operation, attachment));
        self.send(Some(held.into())).await
    }

    async fn send(&mut self, block: Option<Bytes>) -> Answer<()> {
        match &self.state {
            State::Sending(blocks, _) if blocks.send(block).await.is_ok() => Ok(()),
            _ => self.end().await.and(Err(StatusCode::Failure)),
        }
    }

    async fn end(&mut self) -> Answer<()> {
        let ended = match std::mem::replace(&mut self.state, State::Failed(StatusCode::Failure)) {
            State::Sending(_open, call) => outcome(call).await,
            State::Failed(code) => Err(code),
            State::Held(_) => Err(StatusCode::Failure),
        };
        ended.inspect_err(|code| self.state = State::Failed(*code))
    }
}
