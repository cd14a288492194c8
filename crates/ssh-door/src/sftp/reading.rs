//! A file that is open for reading: one `download`, from its start to its end.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use russh_sftp::protocol::StatusCode;
use sshledger_engine::{Attachment, Attempt, Ending};
use sshledger_events::FileOperation;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::{Answer, outcome, start, unsupported};
use crate::session::Session;

pub(super) struct Reading {
    blocks: mpsc::Receiver<Bytes>,
    /// What is left of the latest block, and where in the file that begins.
    unread: Bytes,
    offset: u64,
    call: Option<AbortOnDropHandle<Answer<Ending>>>,
    ended: Answer<()>,
}

impl Reading {
    pub async fn open(session: &Arc<Session>, path: String) -> Answer<Self> {
        let (begun, outflow) = oneshot::channel();
        let call = start(
            session,
            path,
            FileOperation::Download,
            Attachment { file: Some(Attempt::Download(begun)), ..Attachment::default() },
        );
        match outflow.await {
            Ok(outflow) => {
                Ok(Self { blocks: outflow.blocks, unread: Bytes::new(), offset: 0, call: Some(call), ended: Ok(()) })
            }
            Err(_) => outcome(call).await.and(Err(StatusCode::Failure)),
        }
    }

    /// Only the end of the file makes an answer short, or a client would ask for the rest out of order. That end is told
    /// once the call is recorded as done.
    pub async fn read(&mut self, session: &Session, offset: u64, length: u32) -> Answer<Vec<u8>> {
        if offset < self.offset {
            return unsupported(session, "A file can only be read from front to back.").await;
        }
        let mut data = Vec::with_capacity(length as usize);
        while data.len() < length as usize && self.has_more().await? {
            let skipped = self.unread.len().min((offset.saturating_sub(self.offset)).try_into().unwrap_or(usize::MAX));
            self.unread.advance(skipped);
            let taken = self.unread.split_to(self.unread.len().min(length as usize - data.len()));
            self.offset += (skipped + taken.len()) as u64;
            data.extend_from_slice(&taken);
        }
        if data.is_empty() { Err(StatusCode::Eof) } else { Ok(data) }
    }

    async fn has_more(&mut self) -> Answer<bool> {
        if self.unread.is_empty() {
            self.unread = self.blocks.recv().await.unwrap_or_default();
        }
        if let Some(call) = self.call.take_if(|_| self.unread.is_empty()) {
            self.ended = outcome(call).await;
        }
        self.ended.map(|()| !self.unread.is_empty())
    }
}
