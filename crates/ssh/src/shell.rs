//! A shell on the host that reads scripts from us and answers with marks. Each runs one command. What we send goes
//! through its watcher: see `watch.sh`.

use std::{mem, time::Duration};

use bytes::Bytes;
use futures::FutureExt;
use sshledger_events::{AccountHome, Connection, Stream};
use sshledger_ledger::hosts::{End, Keeping, SshError, excerpt};
use tokio::time::{Instant, timeout};

use super::{
    channel::{Channel, Incoming, Outgoing, Process, SETUP_TIMEOUT},
    link::Link,
    marks::{Mark, NONCE_BYTES, Piece, Scanner},
    script,
    script::{Script, escape, quote},
    stop::{self, Processes},
};

/// How much is kept of what is said outside a command. It has room for a long answer of `sudo -l`.
const MOST_SAID: usize = 64 * 1024;
/// The watcher reads a line byte by byte. Past this, starting `head` is the quicker way.
const LONGEST_LINE: usize = 8192;
pub(super) const GRACE: Duration = Duration::from_secs(1);

pub(super) struct Shell {
    process: Process,
    pub nonce: String,
    /// The process that reads our scripts now.
    pub pid: u32,
    /// The channel's process, whose id names its session if it leads one, and the watcher if that can keep output.
    /// A 0 stands for `cat`, where that passes the streams on.
    helpers: Vec<u32>,
    pub terminal: Option<Terminal>,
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
    /// The watcher is passing input on to the command, and reads no request until that has taken it.
    pub is_feeding: bool,
}

/// Whose controlling terminal a shell has, for sudo's sake. Its streams are pipes even then.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Terminal {
    OfHost,
    /// It ends with the link, and both streams arrive as one.
    OfServer,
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
    pub async fn start(channel: Channel, connection: &Connection, terminal: bool) -> Result<Self, SshError> {
        Self::start_for(channel, connection, terminal, None).await
    }

    /// With a `job`, its standard output is that job's log from the start.
    pub async fn start_for(
        channel: Channel,
        connection: &Connection,
        terminal: bool,
        job: Option<&Keeping>,
    ) -> Result<Self, SshError> {
        let (nonce, program) = (hex::encode(rand::random::<[u8; NONCE_BYTES]>()), program(connection)?);
        let request = if terminal {
            // BusyBox's cat would keep the pipe locked while it waits for the terminal.
            "exec sh -c 'tee | sh 2>&1 | cat'".to_owned()
        } else if channel.link().openssh {
            "exec sh".to_owned()
        } else {
            format!("exec sh -c '{}' sh sh", script::LAUNCH.replace('\n', "; "))
        };
        let mut shell = Self {
            process: channel.exec(request, terminal)?,
            scanners: [Scanner::new(&nonce), Scanner::new(&nonce)],
            nonce,
            pid: 0,
            helpers: Vec::new(),
            terminal: terminal.then_some(Terminal::OfServer),
            born: Instant::now(),
            home: None,
            said: Default::default(),
            ended: None,
            answered: false,
            exit: None,
            is_feeding: false,
        };
        let supervisor = Script::default()
            .set("_sl_nonce", &shell.nonce)
            .set("_sl_shell", program)
            .set("_sl_terminal", if terminal { "yes" } else { "" })
            .set("_sl_job", &job.map(|keeping| keeping.job.to_string()).unwrap_or_default())
            .set("_sl_kept", &job.map_or(0, |keeping| keeping.bytes).to_string())
            .set("_sl_greeting", &shell.greeting().finish())
            .set("_sl_keep", &script::KEEP)
            .set("_sl_log", &script::LOG);
        shell.send_bytes(supervisor.code(&script::WATCH).code(&script::SUPERVISE).finish().into());
        shell.helpers = shell.await_greeting().await?;
        shell.home = home_in(&shell.take_said());
        Ok(shell)
    }

    /// For the shell that sudo or `script` has started in the place of the last.
    pub async fn greet(&mut self) -> Result<(), SshError> {
        self.send(self.greeting()).await?;
        self.await_greeting().await?;
        self.take_said();
        Ok(())
    }

    fn greeting(&self) -> Script {
        Script::default().set("_sl_nonce", &self.nonce).code(&script::GREETING)
    }

    async fn await_greeting(&mut self) -> Result<Vec<u32>, SshError> {
        match self.next_mark().await? {
            Some(Mark::Ready { pid, helpers }) => {
                self.pid = pid;
                Ok(helpers)
            }
            None if self.ended.is_some() && !self.answered => Err(SshError::NoSession),
            _ => Err(SshError::NoShell { said: self.last_words() }),
        }
    }

    pub fn link(&self) -> &Link {
        &self.process.link
    }

    /// Whether it writes to the server itself, with no process between that could die with a mark unsent.
    pub fn writes_directly(&self) -> bool {
        self.terminal != Some(Terminal::OfServer) && !self.helpers.contains(&0)
    }

    /// Whether its command's output is kept if the link ends.
    pub fn can_be_left(&self) -> bool {
        self.helpers.get(1).is_some_and(|watcher| *watcher != 0) && self.terminal != Some(Terminal::OfServer)
    }

    pub async fn send(&mut self, script: Script) -> Result<(), SshError> {
        let rest = self.send_ahead(script).await?;
        self.send_bytes(format!("send {rest}\n").into());
        Ok(())
    }

    /// Sends most of a long script, and gives the rest of it, without which none of it runs.
    pub async fn send_ahead(&mut self, script: Script) -> Result<String, SshError> {
        let text = script.finish();
        let Some(most) = text.strip_suffix("}\n").filter(|_| text.len() > LONGEST_LINE) else {
            return Ok(escape(&text));
        };
        self.copy(Bytes::copy_from_slice(most.as_bytes()));
        match self.await_mark().await? {
            Some(Mark::Copied) => Ok(escape("}\n")),
            _ => Err(SshError::NotStarted { said: self.last_words() }),
        }
    }

    /// Sends what [`Self::send_ahead`] gave, as the start of a command.
    pub fn run(&self, rest: &str, keeping: Option<&Keeping>) {
        self.send_bytes(match keeping {
            Some(Keeping { job, bytes, .. }) => format!("run {job} {bytes} {} {rest}\n", self.pid).into(),
            None => format!("send {rest}\n").into(),
        });
    }

    /// Nothing more may be sent before [`Mark::Copied`], since `head` may read ahead.
    pub fn copy(&self, bytes: Bytes) {
        self.send_bytes(format!("copy {}\n", bytes.len()).into());
        self.send_bytes(bytes);
    }

    /// As [`Self::copy`], once the command has started.
    pub fn feed(&mut self, bytes: Bytes) {
        self.is_feeding = true;
        self.send_bytes(format!("feed {}\n", bytes.len()).into());
        self.send_bytes(bytes);
    }

    pub fn send_line(&self, text: &str) {
        self.send_bytes(format!("send {}\\n\n", escape(text)).into());
    }

    pub fn close_input(&self) {
        self.send_bytes("close\n".into());
    }

    pub fn send_bytes(&self, bytes: Bytes) {
        self.process.send(Outgoing::Data(bytes));
    }

    #[cfg(test)]
    pub fn end_input(&self) {
        self.process.send(Outgoing::Eof);
    }

    pub fn processes(&self, tag: &str) -> Processes {
        let session = self.helpers.first().copied().unwrap_or_default();
        Processes { tag: tag.into(), shell: self.pid, session, helpers: self.helpers.clone() }
    }

    /// The watcher runs it, with the login account's rights.
    pub fn send_stop(&self, tag: &str) {
        let report = format!(r#"printf '\036%s:%s\036' {} "$verdict""#, quote(&self.nonce));
        let script = stop::script(&[self.processes(tag)], Some(GRACE))
            .code("case $? in 0) verdict=stopped ;; *) verdict=survivors ;; esac");
        self.send_bytes(format!("stop {}\n", escape(&script.code(&report).finish())).into());
    }

    /// Tells the watcher to go. Only with `keep` does the host keep the command's output and exit code.
    pub async fn dismiss(mut self, keep: bool) {
        let gone = async {
            while self.is_feeding && self.await_mark().await.is_ok_and(|mark| mark.is_some()) {}
            self.send_bytes(if keep { "leave\n" } else { "done\n" }.into());
            while self.await_mark().await.is_ok_and(|mark| mark.is_some_and(|it| it != Mark::Bye)) {}
        };
        let _ = timeout(SETUP_TIMEOUT, gone).await;
    }

    /// From here on, the channel's input is that of the command, which has said nothing yet.
    pub fn into_process(self) -> Process {
        self.send_bytes("stream\n".into());
        self.process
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
                    Some(Piece::Mark(mark)) => {
                        self.is_feeding &= mark != Mark::Copied;
                        return Event::Mark(stream, mark);
                    }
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
                Event::Mark(_, Mark::End) | Event::Exited => {}
                Event::Mark(_, mark) => return Ok(Some(mark)),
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

    /// What the shell has said since this was last asked.
    pub fn take_said(&mut self) -> String {
        let stream = if self.terminal == Some(Terminal::OfServer) { Stream::Stdout } else { Stream::Stderr };
        String::from_utf8_lossy(&mem::take(&mut self.said[index(stream)])).into_owned()
    }

    pub fn last_words(&self) -> String {
        excerpt(&self.said.join(&b' '))
    }
}

/// The connection's shell and its options. Without one, the host chooses: see `supervise.sh`.
fn program(connection: &Connection) -> Result<&str, SshError> {
    let Some(program) = connection.shell.as_deref().map(str::trim) else { return Ok("") };
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || " /._+-".contains(letter);
    if program.is_empty() || !program.chars().all(is_plain) {
        return Err(SshError::NoShell { said: "the connection's shell is not a plain program name or path".into() });
    }
    Ok(program)
}

/// The greeting ends with two lines for it.
fn home_in(said: &str) -> Option<AccountHome> {
    let mut lines = said.lines().rev();
    let (real_path, path) = (lines.next()?.to_owned(), lines.next()?.to_owned());
    (path.starts_with('/') && real_path.starts_with('/')).then_some(AccountHome { path, real_path })
}

fn index(stream: Stream) -> usize {
    usize::from(stream == Stream::Stderr)
}
