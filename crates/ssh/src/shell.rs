//! A shell on the host that reads scripts from us and answers with marks. Each runs one command.

use std::mem;

use bytes::Bytes;
use futures::FutureExt;
use sshledger_events::{AccountHome, Connection, Stream};
use sshledger_ledger::hosts::{End, SshError, excerpt};
use tokio::time::{Instant, timeout};

use super::{
    channel::{Channel, Incoming, Outgoing, Process, SETUP_TIMEOUT},
    link::Link,
    marks::{Mark, Piece, Scanner},
    script,
    script::Script,
};

/// How much is kept of what a stream says outside a command.
const MOST_SAID: usize = 4096;

pub(super) struct Shell {
    process: Process,
    pub nonce: String,
    /// In the environment of the command's processes.
    tag: String,
    /// The first shell's process id, which names its session if it leads one.
    session: u32,
    terminal: bool,
    /// Its watcher is there already, and reads the next line: see `standby.sh`.
    standing_by: bool,
    pub born: Instant,
    /// That of the login account, if the first shell named one.
    pub home: Option<AccountHome>,
    scanners: [Scanner; 2],
    said: [Vec<u8>; 2],
    /// How the channel ended, kept while the scanners are emptied.
    ended: Option<Gone>,
    /// The host has answered the exec request.
    answered: bool,
    pub exit: Option<End>,
}

pub(super) enum Event {
    Output(Stream, Bytes),
    Mark(Stream, Mark),
    /// [`Shell::exit`] is now set.
    Exited,
    Gone(Gone),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Gone {
    Closed,
    LinkLost,
}

impl Shell {
    /// `terminal` gives the shell a controlling terminal, for sudo's sake. Its streams are pipes even then.
    pub async fn start(channel: Channel, connection: &Connection, terminal: bool) -> Result<Self, SshError> {
        let mut shell = Self::request(channel, connection, terminal)?;
        shell.session = shell.greet().await?;
        Ok(shell)
    }

    /// A shell for a call that is yet to come.
    pub async fn start_ahead(channel: Channel, connection: &Connection) -> Result<Self, SshError> {
        let mut shell = Self::request(channel, connection, false)?;
        // On other servers every command is supervised, which needs a watcher of another kind.
        let stands_by = shell.link().openssh;
        shell.session = shell.greet_with(if stands_by { &script::STANDBY } else { "" }).await?;
        shell.standing_by = stands_by;
        Ok(shell)
    }

    fn request(channel: Channel, connection: &Connection, terminal: bool) -> Result<Self, SshError> {
        let [nonce, tag] = [(); 2].map(|()| hex::encode(rand::random::<[u8; 12]>()));
        let program = program(connection)?;
        let request = if terminal {
            "exec sh -c 'cat | sh 2>&1 | cat'".to_owned()
        } else if channel.link().openssh {
            format!("exec {program}")
        } else {
            format!("exec sh -c '{}' sh {program}", script::LAUNCH.replace('\n', "; "))
        };
        Ok(Self {
            process: channel.exec(request, terminal)?,
            scanners: [Scanner::new(&nonce), Scanner::new(&nonce)],
            nonce,
            tag,
            session: 0,
            terminal,
            standing_by: false,
            born: Instant::now(),
            home: None,
            said: Default::default(),
            ended: None,
            answered: false,
            exit: None,
        })
    }

    /// Also for the shell that sudo starts. Gives its process id.
    pub async fn greet(&mut self) -> Result<u32, SshError> {
        self.greet_with("").await
    }

    async fn greet_with(&mut self, sequel: &str) -> Result<u32, SshError> {
        self.send(self.introduction().code(&script::GREETING).code(sequel));
        match self.next_mark().await? {
            Some(Mark::Ready { pid }) => {
                let said = self.take_said();
                if self.session == 0 {
                    self.home = home_in(&said);
                }
                Ok(pid)
            }
            None if self.ended.is_some() && !self.answered => Err(SshError::NoSession),
            _ => Err(SshError::NoShell { said: self.last_words() }),
        }
    }

    pub fn link(&self) -> &Link {
        &self.process.link
    }

    pub fn send(&mut self, script: Script) {
        let dismissal = if mem::take(&mut self.standing_by) { ":\n" } else { "" };
        self.send_bytes([dismissal, &script.finish()].concat().into());
    }

    /// Sends a script that calls `_sl_begin`, and so can use a watcher that stands by.
    pub fn send_to_watch(&mut self, script: Script) {
        match script.as_line().filter(|_| self.standing_by) {
            Some(line) => {
                self.standing_by = false;
                self.send_bytes(line.into());
            }
            None => self.send(script),
        }
    }

    pub fn send_bytes(&self, bytes: Bytes) {
        self.process.send(Outgoing::Data(bytes));
    }

    #[cfg(test)]
    pub fn end_input(&self) {
        self.process.send(Outgoing::Eof);
    }

    /// Only once the command has started: until then it is the shell that reads, not the watcher.
    pub fn send_stop(&self, supervised: bool) {
        let script = self.introduction().set("_sl_session", &self.session.to_string());
        let flag = |set: bool| if set { "yes" } else { "" };
        let script = script.set("_sl_supervised", flag(supervised)).set("_sl_terminal", flag(self.terminal));
        self.send_bytes(format!("stop\n{}", script.code(&script::PROCESSES).code(&script::STOP).finish()).into());
    }

    /// As far as is known without asking the host.
    pub fn is_alive(&mut self) -> bool {
        while let Some(event) = tokio::task::unconstrained(self.next()).now_or_never() {
            if !matches!(event, Event::Output(..)) {
                return false;
            }
        }
        self.link().is_answering()
    }

    /// Cancel-safe.
    pub async fn next(&mut self) -> Event {
        loop {
            for (stream, scanner) in [Stream::Stdout, Stream::Stderr].into_iter().zip(&mut self.scanners) {
                match scanner.next().or_else(|| self.ended.and_then(|_| scanner.flush()).map(Piece::Output)) {
                    Some(Piece::Output(bytes)) => return Event::Output(stream, bytes),
                    Some(Piece::Mark(mark)) => return Event::Mark(stream, mark),
                    None => {}
                }
            }
            if let Some(gone) = self.ended {
                return Event::Gone(gone);
            }
            match self.process.next().await {
                Incoming::Data(stream, bytes) => self.scanners[index(stream)].push(bytes),
                Incoming::Exited(end) => {
                    self.exit.get_or_insert(end);
                    return Event::Exited;
                }
                Incoming::Accepted => self.answered = true,
                Incoming::Refused => (self.answered, self.ended) = (true, Some(Gone::Closed)),
                Incoming::Closed => self.ended = Some(Gone::Closed),
                Incoming::LinkLost => self.ended = Some(Gone::LinkLost),
                Incoming::Eof => {}
            }
        }
    }

    /// Before the command is sent. `None` if the shell ends or takes too long.
    pub async fn next_mark(&mut self) -> Result<Option<Mark>, SshError> {
        timeout(SETUP_TIMEOUT, self.await_mark()).await.unwrap_or(Ok(None))
    }

    /// As [`Self::next_mark`], for as long as the link lives.
    pub async fn await_mark(&mut self) -> Result<Option<Mark>, SshError> {
        loop {
            match self.next().await {
                Event::Output(stream, bytes) => self.note(stream, &bytes),
                Event::Mark(_, mark) => return Ok(Some(mark)),
                Event::Exited => {}
                Event::Gone(Gone::Closed) => return Ok(None),
                Event::Gone(Gone::LinkLost) => return Err(SshError::Dropped),
            }
        }
    }

    /// Keeps the end of what was said outside a command.
    pub fn note(&mut self, stream: Stream, bytes: &[u8]) {
        let said = &mut self.said[index(stream)];
        said.extend_from_slice(bytes);
        said.drain(..said.len().saturating_sub(MOST_SAID));
    }

    /// What standard output has said since this was last asked. The scripts put their complaints there.
    pub fn take_said(&mut self) -> Vec<u8> {
        mem::take(&mut self.said[index(Stream::Stdout)])
    }

    pub fn last_words(&self) -> String {
        excerpt(&self.said.join(&b' '))
    }

    fn introduction(&self) -> Script {
        Script::default().set("_sl_nonce", &self.nonce).set("_sl_tag", &self.tag)
    }
}

/// The connection's shell and its options, which an unknown login shell will read unquoted.
pub(super) fn program(connection: &Connection) -> Result<&str, SshError> {
    let program = connection.shell.as_deref().map_or("sh", str::trim);
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || " /._+-".contains(letter);
    if program.is_empty() || !program.chars().all(is_plain) {
        return Err(SshError::NoShell { said: "the connection's shell is not a plain program name or path".into() });
    }
    Ok(program)
}

/// The greeting ends with two lines for it.
fn home_in(said: &[u8]) -> Option<AccountHome> {
    let said = String::from_utf8_lossy(said);
    let mut lines = said.lines().rev();
    let (real_path, path) = (lines.next()?.to_owned(), lines.next()?.to_owned());
    (path.starts_with('/') && real_path.starts_with('/')).then_some(AccountHome { path, real_path })
}

fn index(stream: Stream) -> usize {
    usize::from(stream == Stream::Stderr)
}
