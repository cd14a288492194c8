//! A session channel that is always closed in the end, and whose writes never hold up its reads.

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use bytes::Bytes;
use russh::{ChannelMsg, ChannelReadHalf, ChannelWriteHalf, Pty, Sig, client::Msg};
use sshledger_events::{Stream, TerminalSize};
use sshledger_ledger::hosts::{End, SshError};
use tokio::{sync::mpsc, time::timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    link::{Link, Slot, in_background},
    wire,
    wire::Wire,
};

/// How long a host may take over a step that runs nothing of the caller's.
pub(super) const SETUP_TIMEOUT: Duration = Duration::from_secs(30);
/// A channel that has brought this much counts as a flood.
const FLOOD_BYTES: usize = 256 * 1024;
/// An exchange has a handful of messages in all.
const OUTBOX: usize = 16;
/// A terminal that passes every byte unchanged, and echoes none.
const RAW: [Pty; 11] = [
    Pty::ECHO,
    Pty::ECHONL,
    Pty::ICANON,
    Pty::ISIG,
    Pty::IEXTEN,
    Pty::IXON,
    Pty::ICRNL,
    Pty::INLCR,
    Pty::IGNCR,
    Pty::ISTRIP,
    Pty::OPOST,
];

/// Open, with nothing started on it yet.
pub(super) struct Channel {
    link: Arc<Link>,
    parts: Option<(russh::Channel<Msg>, Slot)>,
}

/// A channel that runs a program.
pub(super) struct Process {
    pub link: Arc<Link>,
    reader: ChannelReadHalf,
    outbox: mpsc::Sender<Outgoing>,
    received: usize,
    _close: DropGuard,
}

pub(super) enum Outgoing {
    Data(Bytes),
    Eof,
    Signal(Sig),
    Resize(TerminalSize),
}

pub(super) enum Terminal {
    None,
    Raw,
    /// With the value of `TERM`. An empty command is then the login shell.
    Ordinary(String, TerminalSize),
}

pub(super) enum Incoming {
    Accepted,
    Refused,
    Data(Stream, Bytes),
    Exited(End),
    Eof,
    /// By the host, after all else that it had to say.
    Closed,
    LinkLost,
}

impl Channel {
    pub fn new(channel: russh::Channel<Msg>, slot: Slot) -> Self {
        Self { link: slot.link.clone(), parts: Some((channel, slot)) }
    }

    pub fn link(&self) -> &Link {
        &self.link
    }

    pub fn exec(self, command: String, terminal: bool) -> Result<Process, SshError> {
        self.start(command, if terminal { Terminal::Raw } else { Terminal::None })
    }

    /// The host answers for an ordinary terminal too, before it does for the command.
    pub fn start(mut self, command: String, terminal: Terminal) -> Result<Process, SshError> {
        let (channel, slot) = self.parts.take().ok_or(SshError::Dropped)?;
        let (reader, writer) = channel.split();
        let (outbox, queue) = mpsc::channel(OUTBOX);
        let closing = CancellationToken::new();
        let process =
            Process { link: self.link.clone(), reader, outbox, received: 0, _close: closing.clone().drop_guard() };
        tokio::spawn(async move {
            closing.run_until_cancelled(write(&writer, command, terminal, queue)).await;
            let _ = writer.close().await;
            drop(slot);
        });
        Ok(process)
    }

    /// `None` if the host has no such subsystem. Dropping the stream closes the channel.
    pub async fn subsystem(mut self, name: &str) -> Result<Option<Box<dyn Wire>>, SshError> {
        let (channel, _) = self.parts.as_mut().ok_or(SshError::Dropped)?;
        channel.request_subsystem(true, name).await.map_err(|_| SshError::Dropped)?;
        loop {
            match timeout(SETUP_TIMEOUT, channel.wait()).await.ok().flatten().ok_or(SshError::Dropped)? {
                ChannelMsg::Success => break,
                ChannelMsg::Failure => return Ok(None),
                ChannelMsg::Close => return Err(SshError::NoSession),
                _ => {}
            }
        }
        Ok(self.parts.take().map(|(channel, slot)| wire::holding(channel.into_stream(), slot)))
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        if let Some((channel, slot)) = self.parts.take() {
            in_background(async move {
                let _ = channel.close().await;
                drop(slot);
            });
        }
    }
}

async fn write(
    writer: &ChannelWriteHalf<Msg>,
    command: String,
    terminal: Terminal,
    mut queue: mpsc::Receiver<Outgoing>,
) -> Result<(), russh::Error> {
    match &terminal {
        Terminal::None => {}
        Terminal::Raw => writer.request_pty(false, "dumb", 200, 50, 0, 0, &RAW.map(|mode| (mode, 0))).await?,
        Terminal::Ordinary(term, size) => {
            writer.request_pty(true, term, size.columns.into(), size.rows.into(), 0, 0, &[]).await?
        }
    }
    if command.is_empty() && matches!(terminal, Terminal::Ordinary(..)) {
        writer.request_shell(true).await?;
    } else {
        writer.exec(true, command).await?;
    }
    while let Some(message) = queue.recv().await {
        match message {
            Outgoing::Data(bytes) => writer.data_bytes(bytes).await?,
            Outgoing::Eof => writer.eof().await?,
            Outgoing::Signal(signal) => writer.signal(signal).await?,
            Outgoing::Resize(size) => writer.window_change(size.columns.into(), size.rows.into(), 0, 0).await?,
        }
    }
    Ok(())
}

impl Process {
    /// A failure shows in what comes back.
    pub fn send(&self, message: Outgoing) {
        let _ = self.outbox.try_send(message);
    }

    /// For more than a handful of messages, whose sender must wait for room.
    pub fn outbox(&self) -> mpsc::Sender<Outgoing> {
        self.outbox.clone()
    }

    /// Cancel-safe.
    pub async fn next(&mut self) -> Incoming {
        loop {
            return match self.reader.wait().await {
                None => Incoming::LinkLost,
                Some(ChannelMsg::Success) => Incoming::Accepted,
                Some(ChannelMsg::Failure) => Incoming::Refused,
                Some(ChannelMsg::Data { data }) => self.count(Stream::Stdout, data),
                Some(ChannelMsg::ExtendedData { data, .. }) => self.count(Stream::Stderr, data),
                Some(ChannelMsg::ExitStatus { exit_status }) => {
                    Incoming::Exited(End::Exited { code: Some(exit_status.cast_signed()), signal: None })
                }
                Some(ChannelMsg::ExitSignal { signal_name, .. }) => {
                    Incoming::Exited(End::Exited { code: None, signal: Some(name_of(signal_name)) })
                }
                Some(ChannelMsg::Eof) => Incoming::Eof,
                Some(ChannelMsg::Close) => Incoming::Closed,
                Some(_) => continue,
            };
        }
    }

    fn count(&mut self, stream: Stream, data: Bytes) -> Incoming {
        let before = self.received;
        self.received = before.saturating_add(data.len());
        if before < FLOOD_BYTES && self.received >= FLOOD_BYTES {
            self.link.floods.fetch_add(1, SeqCst);
        }
        Incoming::Data(stream, data)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.received >= FLOOD_BYTES {
            self.link.floods.fetch_sub(1, SeqCst);
        }
    }
}

fn name_of(signal: Sig) -> String {
    match signal {
        // What OpenSSH sends for any signal that the protocol has no name for.
        Sig::Custom(name) if name == "SIG@openssh.com" => "UNKNOWN".into(),
        Sig::Custom(name) => name.chars().filter(char::is_ascii_alphanumeric).take(16).collect(),
        known => format!("{known:?}"),
    }
}
