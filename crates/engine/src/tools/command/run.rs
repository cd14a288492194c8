//! Running a command, and waiting for its end.

use std::time::Duration;

use sshledger_events::{CommandEnd, Finished, Outcome, RunAs, Setting, ShellCommand, StopRequested};
use sshledger_ledger::{
    Authorization, Live,
    hosts::{Command, End, Sudo},
};
use sshledger_policy as policy;
use sshledger_policy::Objection;
use tokio::sync::mpsc;

use super::recorder::Recorder;
use crate::{CallError, tools::RunningCall};

/// Packets between the SSH link and the recorder.
const PACKETS_IN_FLIGHT: usize = 8;

pub(crate) struct Invocation {
    pub command: ShellCommand,
    pub run_as: RunAs,
    pub input: Option<String>,
    pub timeout_sec: Option<u64>,
}

pub(crate) async fn run_command(
    call: &RunningCall,
    authorization: Authorization,
    exec: Invocation,
) -> Result<Finished, CallError> {
    let RunningCall { engine, live, .. } = call;
    let root_text = policy::as_root(&exec.command);
    let command = Command {
        sudo: root_text.as_deref().map(|text| Sudo {
            user: exec.run_as.username,
            group: exec.run_as.groupname,
            direct: policy::plain_words(text),
        }),
        text: root_text.unwrap_or(exec.command.text),
        cwd: exec.command.cwd,
        env: call.payload.env.iter().map(|(name, value)| (name.clone(), value.0.clone())).collect(),
        input: exec.input.map(Into::into),
        timeout: exec.timeout_sec.map(Duration::from_secs),
    };

    let kept_bytes = call.configuration.settings.number(Setting::ExecStoredOutputLimitBytes);
    let recorder = Recorder::new(call, kept_bytes);
    let (progress, packets) = mpsc::channel(PACKETS_IN_FLIGHT);
    let running = engine.hosts.run(authorization.permit(command), progress, live.stop.clone());
    let (exit, dropped) = tokio::join!(running, recorder.record(packets, &live.stop));
    let (stdout_dropped, stderr_dropped) = dropped?;
    let exit = match exit {
        Err(_) if live.stop.is_cancelled() => return Ok(stopped(live)),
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
        End::TimedOut { confirmed } => {
            (CallError::TimedOut(exec.timeout_sec.unwrap_or(0)).into(), CommandEnd { may_still_run: !confirmed, ..end })
        }
        End::Stopped { confirmed } => (stopped(live), CommandEnd { may_still_run: !confirmed, ..end }),
        End::LinkLost => (CallError::LinkLost.into(), CommandEnd { may_still_run: true, ..end }),
    };
    Ok(Finished { result: Some(Outcome::Command(end)), ..finished })
}

/// How a call ends that was told to stop.
pub(crate) fn stopped(live: &Live) -> Finished {
    match live.stop_cause.get() {
        Some(StopRequested::Shutdown) => CallError::Interrupted.into(),
        Some(StopRequested::Halt { .. }) => CallError::from(Objection::Halted).into_stopped(),
        Some(StopRequested::Revoked { .. }) => CallError::AccessEnded.into_stopped(),
        Some(StopRequested::Person { .. }) => CallError::StoppedByPerson.into(),
        _ => CallError::Cancelled.into(),
    }
}
