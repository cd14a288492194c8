//! Commands as plain exec requests: on a terminal, for a transfer, and on a host with a forced command or no POSIX shell.

use std::{sync::Arc, time::Duration};

use russh::Sig;
use secrecy::ExposeSecret;
use sshledger_events::Stream;
use sshledger_ledger::hosts::{ChannelUse, Command, End, Input, InputStream, SshError, Target};
use tokio_util::task::AbortOnDropHandle;

use super::{
    call::{Call, Turn},
    channel::{Incoming, Outgoing, Process, Terminal},
    pool::Pool,
};

const GRACE: Duration = Duration::from_secs(1);
/// The request is one packet, and a server hangs up on a packet that it finds too large.
const LONGEST_COMMAND: usize = 32_000;

pub(super) async fn run(
    pool: &Arc<Pool>,
    target: &Target,
    command: &Command,
    call: &mut Call,
) -> Result<End, SshError> {
    check(command)?;
    let channel = call.stop.run_until_cancelled(pool.channel(target)).await.transpose()?;
    let Some(channel) = channel.filter(|_| call.may_start(None)) else { return Ok(End::Stopped { confirmed: true }) };
    // sudo may prompt until the server has spoken, and only then does the client's input follow.
    let mut prompt =
        (command.channel == ChannelUse::Transfer { sudo: true }).then(|| hex::encode(rand::random::<[u8; 12]>()));
    let text = prompt.as_ref().map_or_else(
        || command.text.clone(),
        |prompt| command.text.replacen("sudo ", &format!("sudo -S -p {prompt} "), 1),
    );
    let (terminal, mut answers_due, first_signal) = match &command.channel {
        ChannelUse::Terminal { term, size } => (Terminal::Ordinary(term.clone(), *size), 2, Sig::HUP),
        _ => (Terminal::None, 1, Sig::TERM),
    };
    let mut process = channel.start(text, terminal)?;
    call.sending();

    let (mut exit, mut eof, mut password, mut input) = (None, false, target.sudo_password.as_ref(), None);
    let end = loop {
        match call.next(process.next(), GRACE).await {
            Turn::Host(Incoming::Refused) if answers_due == 1 => {
                return Err(SshError::NotStarted { said: "the host refused the exec request".into() });
            }
            // Without its terminal the command runs all the same, as it does for `ssh`.
            Turn::Host(Incoming::Accepted | Incoming::Refused) => answers_due = answers_due.max(1) - 1,
            Turn::Host(Incoming::Data(Stream::Stderr, said))
                if prompt.as_ref().is_some_and(|it| said.ends_with(it.as_bytes())) =>
            {
                let refusal = if target.sudo_password.is_some() {
                    SshError::SudoAuthentication
                } else {
                    SshError::NoSudoPassword
                };
                process.send(Outgoing::Data(format!("{}\n", password.take().ok_or(refusal)?.expose_secret()).into()));
            }
            Turn::Host(Incoming::Data(stream, bytes)) => {
                prompt.take_if(|_| stream == Stream::Stdout);
                call.announce(process.link.seq);
                call.output(stream, bytes);
            }
            Turn::Host(Incoming::Exited(end)) => exit = Some(end),
            Turn::Host(Incoming::Eof) => eof = true,
            Turn::Host(Incoming::Closed) if answers_due > 0 && exit.is_none() => break End::LinkLost,
            // Some devices send no exit status.
            Turn::Host(Incoming::Closed) => break exit.unwrap_or(End::Exited { code: None, signal: None }),
            Turn::Host(Incoming::LinkLost) => break End::LinkLost,
            Turn::Interrupted => {
                input.iter().for_each(AbortOnDropHandle::abort);
                process.send(Outgoing::Signal(first_signal.clone()));
            }
            Turn::GaveUp => break kill(&mut process).await.or(exit).unwrap_or(End::LinkLost),
        }
        if answers_due == 0 && prompt.is_none() && input.is_none() {
            call.announce(process.link.seq);
            input = Some(send_input(&process, command.stream.clone()));
        }
        if let Some(end) = exit.take_if(|_| eof) {
            break end;
        }
    };
    call.announce(process.link.seq);
    // Nothing here can tell what became of a command's children, but those of a terminal or a transfer end with it.
    let is_over = command.channel != ChannelUse::Shell && end != End::LinkLost;
    Ok(if call.is_interrupted() { call.interrupted(is_over) } else { end })
}

fn check(command: &Command) -> Result<(), SshError> {
    // Input too: a cut link would look like the end of it.
    let needs_shell = [
        (command.cwd.is_some(), "`cwd`"),
        (!command.env.is_empty(), "`env`"),
        (command.sudo.is_some(), "sudo"),
        (command.input.is_some(), "Standard input"),
        (command.text.len() > LONGEST_COMMAND, "A command over 32,000 bytes"),
    ];
    let because = match command.channel {
        ChannelUse::Shell => "on this connection, which sends plain exec requests",
        _ => "on a terminal or for a transfer",
    };
    needs_shell
        .into_iter()
        .find(|(used, _)| *used)
        .map_or(Ok(()), |(_, what)| Err(SshError::Unsupported { what, because }))
}

/// In a task of its own, so that neither direction holds up the other.
fn send_input(process: &Process, stream: Option<InputStream>) -> AbortOnDropHandle<()> {
    let outbox = process.outbox();
    AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            let input = if let Some(stream) = &stream { stream.next().await } else { Input::End };
            let (message, is_last) = match input {
                Input::Data(bytes) => (Outgoing::Data(bytes), false),
                Input::Resize(size) => (Outgoing::Resize(size), false),
                Input::End => (Outgoing::Eof, true),
            };
            if outbox.send(message).await.is_err() || is_last {
                return;
            }
        }
    }))
}

async fn kill(process: &mut Process) -> Option<End> {
    process.send(Outgoing::Signal(Sig::KILL));
    let mut exit = None;
    let closing = async {
        loop {
            match process.next().await {
                Incoming::Exited(end) => exit = Some(end),
                Incoming::Closed | Incoming::LinkLost => return,
                _ => {}
            }
        }
    };
    let _ = tokio::time::timeout(GRACE, closing).await;
    exit
}
