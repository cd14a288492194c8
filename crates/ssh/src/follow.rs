//! Sending a command to its shell and following it to its end.

use std::time::Duration;

use bytes::Bytes;
use futures::{
    FutureExt, TryFutureExt,
    future::{BoxFuture, OptionFuture},
};
use secrecy::{ExposeSecret, SecretString};
use sshledger_events::Stream;
use sshledger_ledger::hosts::{Command, End, Input, InputStream, SshError, Sudo, excerpt};
use tokio::time::Instant;

use super::{
    call::{Call, Turn, reach},
    marks::Mark,
    run::Shells,
    script,
    script::Script,
    shell::{Event, GRACE, Gone, Shell, Terminal},
    stop::stop,
    sudo::notices::Notices,
};

/// How long the host has to report on a stop. It needs four seconds at most, twice under sudo, unless it is overloaded.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);

/// A shell and what makes it run the command.
pub(super) struct Launch {
    pub shell: Shell,
    /// Comes before the command starts.
    pub script: Script,
    /// Runs the command.
    pub last: String,
    pub direct: Option<Direct>,
    pub notices: Notices,
    pub stderr_merged: bool,
}

/// The command is sudo, which gets one answer: the password if it prompts within that time, else nothing.
pub(super) struct Direct {
    pub password: Option<SecretString>,
    pub prompt_within: Duration,
}

impl Launch {
    /// The shell evaluates the command itself.
    pub async fn evaluating(
        script: Script,
        mut shell: Shell,
        command: &Command,
        merge: bool,
    ) -> Result<Self, SshError> {
        let input = match &command.input {
            Some(input) => store_input(&mut shell, input).await.map(|()| "<&5 5<&-")?,
            None if command.stream.is_some() => "",
            None => "</dev/null",
        };
        Ok(Self {
            script: script.set("_sl_command", &command.text),
            last: format!(r#"exec {input} {}; eval "$_sl_command"; exit"#, if merge { "2>&1" } else { "" }),
            direct: None,
            notices: Notices::default(),
            stderr_merged: merge || shell.terminal == Some(Terminal::OfServer),
            shell,
        })
    }
}

async fn store_input(shell: &mut Shell, input: &Bytes) -> Result<(), SshError> {
    shell.send(Script::default().set("_sl_size", &input.len().to_string()).code(&script::INPUT)).await?;
    if shell.next_mark().await? == Some(Mark::SendInput) {
        shell.copy(input.clone());
        let marks = [shell.await_mark().await?, shell.await_mark().await?];
        if marks.contains(&Some(Mark::InputStored)) && marks.contains(&Some(Mark::Copied)) {
            return Ok(());
        }
    }
    Err(SshError::InputNotStored { said: shell.last_words() })
}

/// An error only where the host has shown that the command did not start.
pub(super) async fn follow(
    launch: Launch,
    source: &Shells<'_>,
    command: &Command,
    call: &mut Call,
) -> Result<End, SshError> {
    let Launch { mut shell, script, last, direct, notices, stderr_merged } = launch;
    let tag = command
        .keeping
        .as_ref()
        .map_or_else(|| hex::encode(rand::random::<[u8; 12]>()), |keeping| format!("job{}", keeping.job));
    let begin = format!("_sl_begin {tag} '{}'", if source.job.is_some() { "job" } else { "" });
    let script = script.cwd(command.cwd.as_deref()).env(command).code(&begin).code(&last);
    let rest = call.stop.run_until_cancelled(shell.send_ahead(script)).await.transpose()?;
    let Some(rest) = rest.filter(|_| call.may_start(shell.home.as_ref())) else {
        return Ok(End::Stopped { confirmed: true });
    };
    call.sending();
    call.stderr_merged = stderr_merged;
    shell.run(&rest, command.keeping.as_ref());
    let mut follower = Follower {
        shell,
        source,
        command,
        call,
        tag,
        direct,
        notices,
        starts: 0,
        open: Vec::new(),
        ends: 0,
        answer_by: None,
        stopping: false,
        separate_stop: None,
    };
    let end = follower.until_end().await;
    let Follower { shell, call, mut notices, .. } = follower;
    if end.is_ok() {
        call.announce(shell.link().seq);
        Stream::ALL.iter().for_each(|stream| call.output(*stream, notices.finish(*stream)));
    }
    match end {
        // The watcher sees the channel close, and keeps what follows.
        Ok(End::LinkLost) => {}
        _ if source.job.is_some() => shell.dismiss(end.is_ok()).await,
        _ => drop(tokio::spawn(async move {
            // On a small host, the watcher's last steps would take the processor from the call that is just ending.
            tokio::time::sleep(Duration::from_millis(3)).await;
            shell.dismiss(false).await;
        })),
    }
    end
}

struct Follower<'a> {
    shell: Shell,
    source: &'a Shells<'a>,
    command: &'a Command,
    call: &'a mut Call,
    /// In the environment of the command's processes.
    tag: String,
    direct: Option<Direct>,
    notices: Notices,
    starts: usize,
    /// The streams that are between their start mark and their end mark.
    open: Vec<Stream>,
    ends: usize,
    answer_by: Option<Instant>,
    stopping: bool,
    /// Over a channel of its own: with sudo, or while the watcher is busy.
    separate_stop: Option<BoxFuture<'static, Result<bool, SshError>>>,
}

enum News {
    Shell(Event),
    NoPrompt,
    Input(Input),
    StoppedSeparately(bool),
}

impl Follower<'_> {
    async fn until_end(&mut self) -> Result<End, SshError> {
        loop {
            let wants_input = self.starts > 0 && !self.shell.is_feeding && !self.stopping;
            let input = self.command.stream.as_ref().filter(|_| wants_input).map(InputStream::next);
            let Self { shell, answer_by, call, separate_stop, .. } = self;
            let news = async {
                tokio::select! {
                    biased;
                    Some(stopped) = OptionFuture::from(separate_stop.as_mut()) => News::StoppedSeparately(stopped == Ok(true)),
                    Some(input) = OptionFuture::from(input) => News::Input(input),
                    event = shell.next() => News::Shell(event),
                    () = reach(*answer_by) => News::NoPrompt,
                }
            };
            match call.next(news, STOP_TIMEOUT).await {
                Turn::Host(News::Shell(event)) => {
                    if let Some(end) = self.handle(event)? {
                        return Ok(end);
                    }
                }
                Turn::Host(News::Input(Input::Data(bytes))) => self.shell.feed(bytes),
                Turn::Host(News::Input(Input::End)) => self.shell.close_input(),
                Turn::Host(News::Input(Input::Resize(_))) => {}
                Turn::Host(News::NoPrompt) => self.answer(false),
                Turn::Host(News::StoppedSeparately(true)) => return Ok(self.call.interrupted(true)),
                Turn::Host(News::StoppedSeparately(false)) => {
                    self.separate_stop = None;
                    self.shell.send_stop(&self.tag);
                }
                Turn::Interrupted if self.is_to_be_left() => return Ok(End::LinkLost),
                Turn::Interrupted => {}
                // The link may be dead, and then the stop has to be sent over another.
                Turn::GaveUp if self.shell.can_be_left() => return Ok(End::LinkLost),
                Turn::GaveUp => return Ok(self.call.interrupted(false)),
            }
            self.stop_if_due();
        }
    }

    fn is_to_be_left(&self) -> bool {
        let is_leaving = self.command.keeping.as_ref().is_some_and(|keeping| keeping.leave.is_cancelled());
        is_leaving && self.shell.can_be_left() && self.answer_by.is_none() && !self.call.has_timed_out()
    }

    fn handle(&mut self, event: Event) -> Result<Option<End>, SshError> {
        let started = self.starts > 0;
        match event {
            Event::Output(stream, bytes) if self.open.contains(&stream) => {
                self.call.output(stream, self.notices.remove(stream, bytes));
            }
            Event::Output(stream, bytes) => self.shell.note(stream, &bytes),
            Event::Mark(_, Mark::Started) if self.source.job.is_some() => {
                self.call.pid = Some(self.shell.pid);
                return Ok(Some(End::Exited { code: Some(0), signal: None }));
            }
            Event::Mark(stream, Mark::Started) => self.start(stream),
            // A command could print any mark, so none that says "did not run" counts once it has started.
            Event::Mark(_, Mark::BadCwd) if !started => return Err(bad_cwd(&mut self.shell, self.command)),
            Event::Mark(_, Mark::BadEnv) if !started => return Err(self.not_started()),
            Event::Mark(_, Mark::NoDirectory) if !started => {
                return Err(SshError::JobDirectory { said: excerpt(self.shell.take_said().as_bytes()) });
            }

            // The collector marks the end also when it is our stop that ended the command.
            Event::Mark(_, Mark::Exit(_) | Mark::End) if self.stopping => {}
            Event::Mark(_, Mark::Exit(end)) => self.shell.exit = Some(end),
            Event::Mark(_, Mark::Stopped { confirmed }) if self.stopping => {
                return Ok(Some(self.call.interrupted(confirmed)));
            }
            Event::Mark(stream, Mark::End) => {
                self.open.retain(|open| *open != stream);
                self.ends += 1;
            }
            Event::Mark(_, Mark::PasswordPrompt) => self.answer(true),
            Event::Mark(..) | Event::Exited => {}
            Event::Gone(gone) => {
                return match self.shell.exit.take().filter(|_| gone == Gone::Closed) {
                    Some(_) if self.cannot_have_started() => Err(self.not_started()),
                    Some(_) if self.stopping => Ok(Some(self.call.interrupted(false))),
                    Some(exit) => Ok(Some(exit)),
                    None => Ok(Some(End::LinkLost)),
                };
            }
        }
        // Both end marks count only if the command ended by itself.
        match self.shell.exit.clone().filter(|_| self.ends >= 2) {
            Some(_) if self.cannot_have_started() => Err(self.not_started()),
            exit => Ok(exit),
        }
    }

    /// For a shell that has ended. sudo or `cat` may have been killed before they passed its start mark on.
    fn cannot_have_started(&self) -> bool {
        self.starts == 0 && !self.call.stderr_merged && self.shell.writes_directly()
    }

    fn start(&mut self, stream: Stream) {
        if self.starts == 0 {
            self.call.announce(self.shell.link().seq);
            self.answer_by = self.direct.as_ref().map(|direct| Instant::now() + direct.prompt_within);
        }
        if self.starts < 2 {
            self.starts += 1;
            self.open.push(stream);
        }
    }

    fn answer(&mut self, prompted: bool) {
        if let Some((_, Direct { password, .. })) = self.answer_by.take().zip(self.direct.as_ref()) {
            password.iter().filter(|_| prompted).for_each(|password| self.shell.send_line(password.expose_secret()));
            self.shell.close_input();
        }
    }

    fn stop_if_due(&mut self) {
        if !self.call.is_interrupted() || self.starts == 0 || self.stopping {
            return;
        }
        self.answer(false);
        self.stopping = true;
        let Shells { pool, target, .. } = self.source;
        let sudo = self.command.sudo.clone().or(self.command.written_sudo.as_ref().map(|_| Sudo::default()));
        // The gateway's own scripts are short, and one of them is this very stop.
        let sudo = sudo.filter(|_| self.direct.is_none() && self.command.keeping.is_some());
        if sudo.is_some() || self.shell.is_feeding {
            let stopping = stop(&[self.shell.processes(&self.tag)], Some(GRACE), pool, target, sudo);
            self.separate_stop = Some(stopping.map_ok(|survivors| survivors.is_none()).boxed());
        } else {
            self.shell.send_stop(&self.tag);
        }
    }

    fn not_started(&self) -> SshError {
        SshError::NotStarted { said: self.shell.last_words() }
    }
}

fn bad_cwd(shell: &mut Shell, command: &Command) -> SshError {
    let cwd = excerpt(command.cwd.as_deref().unwrap_or_default().as_bytes());
    SshError::Cwd { cwd, said: excerpt(shell.take_said().as_bytes()) }
}
