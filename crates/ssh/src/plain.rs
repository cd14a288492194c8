//! Commands as plain exec requests, for a host with a forced command or no POSIX shell.

use std::{sync::Arc, time::Duration};

use russh::Sig;
use sshledger_ledger::hosts::{Command, End, SshError, Target};

use super::{
    call::{Call, Turn},
    channel::{Incoming, Outgoing},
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
    // Input too: a cut link would look like the end of it.
    let needs_shell = [
        (command.cwd.is_some(), "`cwd`"),
        (!command.env.is_empty(), "`env`"),
        (command.sudo.is_some(), "sudo"),
        (command.input.is_some(), "Standard input"),
        (command.text.len() > LONGEST_COMMAND, "A command over 32,000 bytes"),
    ];
    if let Some((_, what)) = needs_shell.into_iter().find(|(used, _)| *used) {
        return Err(SshError::Unsupported { what, because: "on this connection, which sends plain exec requests" });
    }
    let channel = call.stop.run_until_cancelled(pool.channel(target)).await.transpose()?;
    let Some(channel) = channel.filter(|_| call.may_start(None)) else { return Ok(End::Stopped { confirmed: true }) };
    let mut process = channel.exec(command.text.clone(), false)?;
    call.sending();
    let (mut exit, mut eof, mut accepted) = (None, false, false);
    let end = loop {
        match call.next(process.next(), GRACE).await {
            Turn::Host(Incoming::Refused) if !accepted => {
                return Err(SshError::NotStarted { said: "the host refused the exec request".into() });
            }
            Turn::Host(Incoming::Refused) => {}
            Turn::Host(Incoming::Accepted) => {
                accepted = true;
                call.announce(process.link.seq);
                process.send(Outgoing::Eof);
            }
            Turn::Host(Incoming::Data(stream, bytes)) => {
                call.announce(process.link.seq);
                call.output(stream, bytes);
            }
            Turn::Host(Incoming::Exited(end)) => exit = Some(end),
            Turn::Host(Incoming::Eof) => eof = true,
            Turn::Host(Incoming::Closed) if !accepted && exit.is_none() => break End::LinkLost,
            // Some devices send no exit status.
            Turn::Host(Incoming::Closed) => break exit.unwrap_or(End::Exited { code: None, signal: None }),
            Turn::Host(Incoming::LinkLost) => break End::LinkLost,
            Turn::Interrupted => process.send(Outgoing::Signal(Sig::TERM)),
            Turn::GaveUp => {
                process.send(Outgoing::Signal(Sig::KILL));
                let _ = tokio::time::timeout(GRACE, async {
                    while !matches!(process.next().await, Incoming::Closed | Incoming::LinkLost) {}
                })
                .await;
                break End::LinkLost;
            }
        }
        if let Some(end) = exit.take_if(|_| eof) {
            break end;
        }
    };
    call.announce(process.link.seq);
    // Nothing here can tell what became of the command's children.
    Ok(if call.is_interrupted() { call.interrupted(false) } else { end })
}
