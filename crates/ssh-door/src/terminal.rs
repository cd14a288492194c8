//! `ssh -t`. Keys go out as they come where they need no approval. Elsewhere they are gathered into lines, so that a
//! person is asked about a line and not about each of its letters.

use std::mem;

use russh::{ChannelMsg, ChannelReadHalf};
use sshledger_engine::{Attachment, Update};
use sshledger_events::{Action, CallId, Stream, TerminalOpen, TerminalSend, TerminalSize};
use tokio::sync::{mpsc, oneshot};

use crate::session::{Exit, Session};

const NO_PASSWORDS: &str =
    "A password would stay in the record, so it is not sent. Type it on this terminal's page in the console.";

pub(crate) async fn serve(session: &Session, reader: ChannelReadHalf, open: TerminalOpen) -> Exit {
    let (started, id) = oneshot::channel();
    let mut started = Some(started);
    let (updates, mut coming) = mpsc::channel(1);
    let pass_on = async {
        while let Some(update) = coming.recv().await {
            match update {
                Update::Started(id) => started.take().into_iter().for_each(|started| _ = started.send(id)),
                Update::Output(stream, bytes) => session.write(stream, bytes).await,
                Update::Waits { .. } => {}
            }
        }
    };
    let calling = session.call(Action::TerminalOpen(open).into(), Attachment::default(), Some(updates));
    let typing = async {
        if let Ok(id) = id.await {
            Keyboard { session, id, line: String::new(), is_in_a_password: false }.read(reader).await;
        }
        std::future::pending().await
    };
    let ending = tokio::select! {
        (ending, ()) = async { tokio::join!(calling, pass_on) } => ending,
        never = typing => never,
    };
    session.exit(&ending).await
}

struct Keyboard<'a> {
    session: &'a Session,
    id: CallId,
    /// Gathered, and shown to the client alone.
    line: String,
    is_in_a_password: bool,
}

impl Keyboard<'_> {
    async fn read(mut self, mut reader: ChannelReadHalf) {
        let mut unread = Vec::new();
        while let Some(message) = reader.wait().await {
            match message {
                ChannelMsg::Data { data } => {
                    unread.extend_from_slice(&data);
                    // The last character may be cut short.
                    let cut = str::from_utf8(&unread).err().filter(|error| error.error_len().is_none());
                    let rest = unread.split_off(cut.map_or(unread.len(), |error| error.valid_up_to()));
                    let keys = String::from_utf8_lossy(&mem::replace(&mut unread, rest)).into_owned();
                    self.take(&keys).await;
                }
                ChannelMsg::WindowChange { col_width, row_height, .. } => {
                    let size = TerminalSize::nearest(col_width.into(), row_height.into());
                    let _ = self.session.client.door.engine.resize_terminal(self.id, size);
                }
                _ => {}
            }
        }
    }

    /// A line at a time, since each can lead to another prompt.
    async fn take(&mut self, keys: &str) {
        for keys in keys.replace("\r\n", "\r").split_inclusive(['\r', '\n']) {
            let (is_free, is_secret) = self.session.client.door.engine.terminal_takes_keys(self.id).await;
            if is_secret && !self.is_in_a_password && !keys.chars().all(char::is_control) {
                self.is_in_a_password = true;
                self.session.write(Stream::Stderr, "\r\n").await;
                self.session.say(NO_PASSWORDS).await;
            }
            if self.is_in_a_password && !keys.contains('\x03') {
                self.is_in_a_password = !keys.ends_with(['\r', '\n']);
            } else if mem::take(&mut self.is_in_a_password) {
                self.send("\x03").await;
            } else if is_free || self.line.len() + keys.len() > TerminalSend::MOST_KEYS {
                self.send(keys).await;
            } else {
                self.gather(keys).await;
            }
        }
    }

    async fn gather(&mut self, keys: &str) {
        for (at, key) in keys.char_indices() {
            match key {
                '\x7f' | '\x08' if self.line.pop().is_some() => self.session.write(Stream::Stdout, "\x08 \x08").await,
                _ if key.is_control() => return self.send(keys.get(at..).unwrap_or_default()).await,
                _ => {
                    self.line.push(key);
                    self.session.write(Stream::Stdout, key.to_string()).await;
                }
            }
        }
    }

    /// The host echoes the line anew.
    async fn send(&mut self, keys: &str) {
        self.session.write(Stream::Stdout, "\x08 \x08".repeat(self.line.chars().count())).await;
        let mut keys = mem::take(&mut self.line) + keys;
        while !keys.is_empty() {
            let rest = keys.split_off(keys.floor_char_boundary(TerminalSend::MOST_KEYS));
            let action = Action::TerminalSend(TerminalSend::new(self.id, &mem::replace(&mut keys, rest)));
            let ending = self.session.call(action.into(), Attachment::default(), None).await;
            let has_closed = ending.finished.error.as_ref().is_some_and(|error| error.code == "terminal_not_open");
            if has_closed || !self.session.tell_of_error(&ending).await {
                return;
            }
        }
    }
}
