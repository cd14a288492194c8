//! One session channel: what it asks for, the calls that this makes, and how it is told of their end.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use russh::{
    Channel, ChannelMsg, ChannelWriteHalf, Sig,
    server::{Handle, Msg},
};
use sshledger_engine::{Attachment, CallError, Caller, Ending, Submission, Update};
use sshledger_events::{
    self as events, Action, CallId, RequestContext, SshOrigin, Status, Stream, TerminalOpen, TerminalSize, Tool,
};
use sshledger_policy::{Objection, ansible};
use tokio::{sync::mpsc, time::timeout};
use tokio_util::sync::CancellationToken;

use crate::{command, connection::Client, sftp, terminal};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const UPDATES_QUEUED: usize = 4;
const LONGEST_COMMAND: usize = 120 * 1024;
/// As a shell has it for a command that it may not run.
const DENIED: u32 = 126;
/// As `ssh` has it for its own failures.
const FAILED: u32 = 255;

pub(crate) struct Session {
    pub client: Arc<Client>,
    writer: ChannelWriteHalf<Msg>,
    context: RequestContext,
    line_end: &'static str,
    /// Fires when the client has closed the channel, or has gone.
    left: CancellationToken,
}

pub(crate) enum Exit {
    Status(u32),
    Signal(String),
}

pub(crate) async fn serve(client: Arc<Client>, channel: Channel<Msg>, handle: Handle, left: CancellationToken) {
    let ((mut reader, writer), mut pty) = (channel.split(), None);
    let context = RequestContext { connection: Some(client.connection.clone()), ..RequestContext::default() };
    let mut session = Session { client, writer, context, line_end: "\n", left };
    let text = loop {
        match timeout(REQUEST_TIMEOUT, reader.wait()).await.ok().flatten() {
            Some(ChannelMsg::SetEnv { variable_name, variable_value, .. }) => {
                session.take_variable(&variable_name, &variable_value)
            }
            Some(ChannelMsg::RequestPty { term, col_width, row_height, .. }) => {
                pty = Some((term, TerminalSize::nearest(col_width.into(), row_height.into())))
            }
            Some(ChannelMsg::Exec { command, .. }) => break Some(command),
            Some(ChannelMsg::RequestShell { .. }) => break Some(Vec::new()),
            Some(ChannelMsg::RequestSubsystem { name, .. }) if name == "sftp" => break None,
            Some(_) => {}
            None => return drop(session.writer.close().await),
        }
    };
    let text = text.map(|text| String::from_utf8(text).ok());
    pty.take_if(|_| text.iter().flatten().any(|text| ansible::is_command(text)));
    session.line_end = if pty.is_some() { "\r\n" } else { "\n" };
    let session = Arc::new(session);
    let exit = match (text, pty) {
        (None, _) => sftp::serve(&session, reader).await,
        (Some(None), _) => session.refuse("The command is not UTF-8, so no person or rule could read it.").await,
        (Some(Some(text)), Some((term, size))) => {
            let is_a_name = (1..=64).contains(&term.len())
                && term.bytes().all(|it| it.is_ascii_alphanumeric() || b"-+._".contains(&it));
            let term = if is_a_name { term } else { TerminalOpen::USUAL_TERM.into() };
            terminal::serve(
                &session,
                reader,
                TerminalOpen { command: events::ShellCommand { text, ..Default::default() }, size, term },
            )
            .await
        }
        (Some(Some(text)), None) => command::serve(&session, reader, text).await,
    };
    let writer = &session.writer;
    match exit {
        Exit::Status(status) => drop(writer.exit_status(status).await),
        Exit::Signal(name) => {
            _ = handle.exit_signal_request(writer.id(), Sig::Custom(name), false, String::new(), String::new()).await
        }
    }
    let _ = (writer.eof().await, writer.close().await);
}

impl Session {
    /// No variable reaches the host.
    fn take_variable(&mut self, name: &str, value: &str) {
        let (field, most) = match name {
            "SSHLEDGER_REASON" => (&mut self.context.reason, 2000),
            "SSHLEDGER_WORK_SESSION" => (&mut self.context.work_session_id, 200),
            "SSHLEDGER_SESSION_LABEL" => (&mut self.context.session_label, 200),
            _ => return,
        };
        *field = Some(value.trim().chars().take(most).collect()).filter(|value: &String| !value.is_empty());
    }

    /// A client that has gone is noticed by `left`.
    pub async fn write(&self, stream: Stream, bytes: impl Into<bytes::Bytes>) {
        let _ = match stream {
            Stream::Stdout => self.writer.data_bytes(bytes).await,
            Stream::Stderr => self.writer.extended_data_bytes(1, bytes).await,
        };
    }

    pub async fn say(&self, message: &str) {
        let message: String = message.chars().map(|letter| if letter.is_control() { ' ' } else { letter }).collect();
        self.write(Stream::Stderr, format!("sshledger: {message}{}", self.line_end)).await;
    }

    /// For what cannot be made into a call at all. That it was tried is recorded.
    pub async fn refuse(&self, why: &str) -> Exit {
        let action = Action::Malformed { tool: Tool::Exec, parameters: Vec::new() };
        let submission = Submission { error: Some(CallError::InvalidParameters(why.into())), ..action.into() };
        self.exit(&self.call(submission, Attachment::default(), None).await).await
    }

    /// Dropping the future withdraws or stops the call. That it waits for a person is said here, and `others` gets
    /// the other updates.
    pub async fn call(
        &self,
        mut submission: Submission,
        attachment: Attachment,
        others: Option<mpsc::Sender<Update>>,
    ) -> Ending {
        let Client { door, id, agent, token, address, program, calls, .. } = &*self.client;
        if door.identity.authenticate(Some(token.expose()), address.ip()) != Some(*agent) {
            return Ending {
                call: None,
                finished: CallError::from(Objection::AgentRevoked).into(),
                listing: Vec::new(),
            };
        }
        submission.context = self.context.clone();
        submission.error = submission.error.take().or_else(|| self.flaw(&submission.action));
        let (cancelled, (updates, mut coming)) = (self.left.child_token(), mpsc::channel(UPDATES_QUEUED));
        let _ends_with_this = cancelled.clone().drop_guard();
        let caller = Caller {
            agent: *agent,
            client: events::Client { name: program.get().cloned(), address: address.to_string() },
            cancelled,
        };
        let origin = SshOrigin { connection: *id, number: calls.fetch_add(1, Ordering::Relaxed) + 1 };
        let telling = async {
            while let Some(update) = coming.recv().await {
                if let Update::Waits { call, why } = &update {
                    self.say(&format!("Waiting for a person to approve the call {call}. {why}")).await;
                } else if let Some(others) = &others {
                    let _ = others.send(update).await;
                }
            }
        };
        tokio::join!(door.engine.call_attached(caller, origin, submission, attachment, updates), telling).0
    }

    fn flaw(&self, action: &Action) -> Option<CallError> {
        let Client { door, agent, connection, login, .. } = &*self.client;
        if let Some(account) = door.engine.account_of(*agent, connection).filter(|account| login.get() != Some(account))
        {
            let advice = "Name no other user, and run `sshledger ssh-config` again if the account has changed.";
            return Some(CallError::InvalidParameters(format!("This connection logs in as {account}. {advice}")));
        }
        let text = &action.command()?.text;
        (text.len() > LONGEST_COMMAND)
            .then(|| CallError::OverLimit("The command is over the limit of 120 KiB. Send less.".into()))
    }

    /// True if there was none.
    pub async fn tell_of_error(&self, Ending { call, finished, .. }: &Ending) -> bool {
        let Some(error) = &finished.error else { return true };
        let call = call.map(|id: CallId| format!(", call {id}")).unwrap_or_default();
        self.say(&format!("{} ({}{call})", error.message, error.code)).await;
        false
    }

    pub async fn exit(&self, ending: &Ending) -> Exit {
        if !self.tell_of_error(ending).await {
            return Exit::Status(if matches!(ending.finished.status, Status::Denied | Status::Expired) {
                DENIED
            } else {
                FAILED
            });
        }
        if let Some(hint) = &ending.finished.hint {
            self.say(hint).await;
        }
        let end = ending.finished.command_end().cloned().unwrap_or_default();
        end.signal.map_or(Exit::Status(end.exit_code.map_or(FAILED, i32::cast_unsigned)), Exit::Signal)
    }
}

impl Exit {
    pub const FAILED: Self = Self::Status(FAILED);
}
