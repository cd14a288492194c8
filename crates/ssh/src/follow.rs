//! Sending a command to its shell and following it to its end.

use std::time::Duration;

use bytes::Bytes;
use secrecy::{ExposeSecret, SecretString};
use sshledger_events::Stream;
use sshledger_ledger::hosts::{Command, End, SshError, excerpt};
use tokio::time::Instant;

use super::{
    call::{Call, Turn, reach},
    marks::Mark,
    script::Script,
    shell::{Event, Gone, Shell},
};

/// How long the watcher has to report on a stop. It needs four seconds at most, unless the host is overloaded.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);

/// A shell and the script that makes it run the command.
pub(super) struct Launch {
    pub shell: Shell,
    pub script: Script,
    pub manner: Manner,
    /// What sudo had to say, which goes before the output.
    pub notice: Bytes,
}

pub(super) enum Manner {
    /// The shell evaluates the command itself. Its exit status and two end marks are the end.
    Own,
    /// The shell waits for the command, and marks how it ended.
    Supervised,
    /// As supervised, and sudo gets one answer: the password if it prompts within that time, else nothing.
    Direct { password: Option<SecretString>, prompt_within: Duration },
}

/// An error only where the host has shown that the command did not start.
pub(super) async fn follow(launch: Launch, command: &Command, call: &mut Call) -> Result<End, SshError> {
    let Launch { mut shell, script, manner, notice } = launch;
    call.sending();
    match manner {
        Manner::Own => shell.send_to_watch(script),
        _ => shell.send(script),
    }
    let mut follower = Follower {
        shell,
        manner,
        notice,
        command,
        call,
        starts: 0,
        open: Vec::new(),
        ends: 0,
        answer_by: None,
        stopping: false,
    };
    loop {
        let Follower { shell, answer_by, call, .. } = &mut follower;
        let event = async {
            tokio::select! {
                biased;
                event = shell.next() => Some(event),
                () = reach(*answer_by) => None,
            }
        };
        let end = match call.next(event, STOP_TIMEOUT).await {
            Turn::Host(Some(event)) => follower.handle(event)?,
            Turn::Host(None) => {
                follower.answer(false);
                None
            }
            Turn::Interrupted => None,
            Turn::GaveUp => Some(follower.call.interrupted(false)),
        };
        if let Some(end) = end {
            follower.call.announce(follower.shell.link().seq);
            return Ok(end);
        }
        follower.stop_if_due();
    }
}

struct Follower<'a> {
    shell: Shell,
    manner: Manner,
    notice: Bytes,
    command: &'a Command,
    call: &'a mut Call,
    starts: usize,
    /// The streams that are between their start mark and their end mark.
    open: Vec<Stream>,
    ends: usize,
    answer_by: Option<Instant>,
    stopping: bool,
}

impl Follower<'_> {
    fn handle(&mut self, event: Event) -> Result<Option<End>, SshError> {
        let (own, started) = (matches!(self.manner, Manner::Own), self.starts > 0);
        match event {
            Event::Output(stream, bytes) if self.open.contains(&stream) => self.call.output(stream, bytes),
            Event::Output(stream, bytes) => self.shell.note(stream, &bytes),
            Event::Mark(stream, Mark::Started) => self.start(stream),
            // A command could print any mark, so none that says "did not run" counts once it has started.
            Event::Mark(_, Mark::BadCwd) if !started => return Err(bad_cwd(&mut self.shell, self.command)),

            // A supervisor goes on to the end marks also when it is our stop that ended the command.
            Event::Mark(_, Mark::Exit(_) | Mark::End) if !own && self.stopping => {}
            Event::Mark(_, Mark::Exit(end)) if !own => drop(self.shell.exit.get_or_insert(end)),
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
                    Some(_) if !started => Err(self.not_started()),
                    Some(_) if self.stopping => Ok(Some(self.call.interrupted(false))),
                    exit => Ok(Some(exit.unwrap_or_else(|| self.call.lost()))),
                };
            }
        }
        // Both end marks count only if the command ended by itself.
        match self.shell.exit.clone().filter(|_| self.ends >= 2) {
            Some(_) if self.starts == 0 => Err(self.not_started()),
            exit => Ok(exit),
        }
    }

    fn start(&mut self, stream: Stream) {
        if self.starts == 0 {
            self.call.announce(self.shell.link().seq);
            self.call.output(Stream::Stdout, std::mem::take(&mut self.notice));
            if let Manner::Direct { prompt_within, .. } = self.manner {
                self.answer_by = Some(Instant::now() + prompt_within);
            }
        }
        if self.starts < 2 {
            self.starts += 1;
            self.open.push(stream);
        }
    }

    fn answer(&mut self, prompted: bool) {
        if let (Some(_), Manner::Direct { password, .. }) = (self.answer_by.take(), &self.manner) {
            let password = password.as_ref().filter(|_| prompted).map_or("", ExposeSecret::expose_secret);
            self.shell.send_bytes(format!("{password}\n").into());
        }
    }

    fn stop_if_due(&mut self) {
        if self.call.is_interrupted() && self.starts > 0 && !self.stopping {
            self.answer(false);
            self.shell.send_stop(!matches!(self.manner, Manner::Own));
            self.stopping = true;
        }
    }

    fn not_started(&self) -> SshError {
        SshError::NotStarted { said: self.shell.last_words() }
    }
}

pub(super) fn bad_cwd(shell: &mut Shell, command: &Command) -> SshError {
    let cwd = excerpt(command.cwd.as_deref().unwrap_or_default().as_bytes());
    SshError::Cwd { cwd, said: excerpt(&shell.take_said()) }
}
