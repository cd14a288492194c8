//! The host action of every tool that runs a command and waits for its end.

use std::time::Duration;

use sshledger_events::{
    CommandEnd, Connection, Exec, Finished, FleetCommand, Outcome, RunAs, Setting, ShellCommand, Status, StopRequested,
    SudoAccess,
};
use tokio::sync::mpsc;

use super::{Gateway, Refusal, drive::Run, recorder::Recorder};
use crate::{
    policy,
    ssh::{self, End},
};

/// Packets between the SSH link and the recorder.
const PACKETS_IN_FLIGHT: usize = 8;

pub(super) struct Invocation {
    pub command: ShellCommand,
    pub run_as: RunAs,
    pub input: Option<String>,
    pub timeout_sec: Option<u64>,
}

impl From<Exec> for Invocation {
    fn from(Exec { command, timeout_sec, .. }: Exec) -> Self {
        Self { command, run_as: RunAs::default(), input: None, timeout_sec }
    }
}

impl From<FleetCommand> for Invocation {
    fn from(FleetCommand { command, run_as, data, .. }: FleetCommand) -> Self {
        Self { command, run_as, input: data, timeout_sec: None }
    }
}

/// The text to run as root, if the command asks for that by the flag or by starting each part with `sudo`.
pub(super) fn as_root(command: &ShellCommand) -> Option<String> {
    if command.sudo { Some(command.text.clone()) } else { policy::strip_sudo(&command.text) }
}

pub(super) fn obstacle(command: &ShellCommand, connection: &Connection) -> Option<Refusal> {
    (connection.sudo == SudoAccess::None && as_root(command).is_some()).then_some(Refusal::NoSudoPassword)
}

impl Gateway {
    pub(super) async fn run_command(&self, run: Run, exec: Invocation) -> Result<Finished, Refusal> {
        let Run { permit, target, env, configuration, live, redactor, .. } = run;
        let kept_bytes = configuration.settings.number(Setting::ExecStoredOutputLimitBytes);
        let recorder = Recorder::new(&self.ledger, permit.call(), redactor, kept_bytes);
        let root_text = as_root(&exec.command);
        let command = ssh::Command {
            sudo: root_text.as_deref().map(|text| ssh::Sudo {
                user: exec.run_as.username,
                group: exec.run_as.groupname,
                direct: policy::plain_words(text),
            }),
            text: root_text.unwrap_or(exec.command.text),
            cwd: exec.command.cwd,
            env: env.into_iter().map(|(name, value)| (name, value.0)).collect(),
            input: exec.input.map(Into::into),
            timeout: exec.timeout_sec.map(Duration::from_secs),
        };
        let (progress, packets) = mpsc::channel(PACKETS_IN_FLIGHT);
        let running = self.hosts.run(permit, &target, command, progress, live.stop.clone());
        let (exit, dropped) = tokio::join!(running, recorder.record(packets, &live.stop));
        let (stdout_dropped, stderr_dropped) = dropped?;
        let stopped = || match live.stop_cause.get() {
            Some(StopRequested::Shutdown) => Refusal::Interrupted.into(),
            Some(StopRequested::Halt { .. }) => Finished { status: Status::Cancelled, ..Refusal::Halted.into() },
            Some(StopRequested::Revoked { .. }) => {
                Finished { status: Status::Cancelled, ..Refusal::AccessEnded.into() }
            }
            Some(StopRequested::Person { .. }) => Refusal::StoppedByPerson.into(),
            _ => Refusal::Cancelled.into(),
        };
        let exit = match exit {
            Err(_) if live.stop.is_cancelled() => return Ok(stopped()),
            exit => exit?,
        };

        let duration_ms = exit.duration.as_millis().try_into().unwrap_or(u64::MAX);
        let end = CommandEnd {
            duration_ms,
            stderr_merged: exit.stderr_merged,
            stdout_dropped,
            stderr_dropped,
            ..CommandEnd::default()
        };
        let (finished, end) = match exit.end {
            End::Exited { code, signal } => (Finished::done(None), CommandEnd { exit_code: code, signal, ..end }),
            End::TimedOut { confirmed } => (
                Refusal::TimedOut(exec.timeout_sec.unwrap_or(0)).into(),
                CommandEnd { may_still_run: !confirmed, ..end },
            ),
            End::Stopped { confirmed } => (stopped(), CommandEnd { may_still_run: !confirmed, ..end }),
            End::LinkLost => (Refusal::LinkLost.into(), CommandEnd { may_still_run: true, ..end }),
        };
        Ok(Finished { result: Some(Outcome::Command(end)), ..finished })
    }
}
