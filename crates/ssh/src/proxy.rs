//! Reaching a host through the standard input and output of its proxy command.

use std::{io, process::Stdio, sync::Arc, time::Duration};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use sshledger_ledger::hosts::excerpt;
use tokio::{
    io::AsyncReadExt,
    process::{Child, ChildStderr, Command},
    task::JoinHandle,
    time::{sleep, timeout},
};

use super::{
    link::in_background,
    wire::{self, Wire},
};

const MOST_STDERR: usize = 4096;
/// For the command to end by itself once its input is closed, and again after TERM.
const GRACE: Duration = Duration::from_secs(1);

/// The end of what a proxy command has written to standard error.
pub(super) struct Stderr {
    tail: Arc<Mutex<Vec<u8>>>,
    reading: JoinHandle<()>,
}

/// Dropping the stream ends the command, and all that it started.
pub(super) fn start(command: &str) -> io::Result<(Box<dyn Wire>, Stderr)> {
    let mut shell = Command::new("/bin/sh");
    shell.arg("-c").arg(command).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"SSHLEDGER_")) {
        shell.env_remove(name);
    }
    let mut group = ProcessGroup(shell.spawn()?);
    let (Some(stdin), Some(stdout), Some(stderr)) =
        (group.0.stdin.take(), group.0.stdout.take(), group.0.stderr.take())
    else {
        return Err(io::ErrorKind::BrokenPipe.into());
    };
    let tail = Arc::default();
    let reading = tokio::spawn(keep_tail(stderr, Arc::clone(&tail)));
    Ok((wire::holding(tokio::io::join(stdout, stdin), EndOnDrop(Some(group))), Stderr { tail, reading }))
}

impl Stderr {
    /// One line for an error, without secrets. None if it wrote nothing.
    pub async fn excerpt(self) -> Option<String> {
        let _ = timeout(GRACE, self.reading).await;
        let text = String::from_utf8_lossy(&self.tail.lock()).trim().to_owned();
        let text = sshledger_masking::redact_credentials(&text).unwrap_or(text);
        (!text.is_empty()).then(|| excerpt(text.as_bytes()))
    }
}

async fn keep_tail(mut stderr: ChildStderr, tail: Arc<Mutex<Vec<u8>>>) {
    let mut piece = Vec::with_capacity(MOST_STDERR);
    while stderr.read_buf(&mut piece).await.is_ok_and(|read| read > 0) {
        let mut tail = tail.lock();
        tail.append(&mut piece);
        let excess = tail.len().saturating_sub(MOST_STDERR);
        tail.drain(..excess);
    }
}

/// Its leader is not waited for before the drop, so no other process can have the group's number.
struct ProcessGroup(Child);

impl ProcessGroup {
    fn signal(&self, signal: Signal) {
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            let _ = kill_process_group(leader, signal);
        }
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

struct EndOnDrop(Option<ProcessGroup>);

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        let Some(group) = self.0.take() else { return };
        in_background(async move {
            sleep(GRACE).await;
            group.signal(Signal::TERM);
            sleep(GRACE).await;
        });
    }
}
