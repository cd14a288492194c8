//! Running a command, and waiting for its end.

use std::time::Duration;

use sshledger_events::{CommandEnd, Finished, Outcome, Setting, ShellCommand, StopRequested};
use sshledger_ledger::{
    Authorization, Live,
    hosts::{Command, End, Exit, InputStream, SshError},
};
use sshledger_policy::Objection;
use tokio::sync::mpsc;

use super::{
    ansible, missing,
    recorder::{Recorded, Recorder},
    streamed_input::StreamedInput,
    sudo::sudo_of,
};
use crate::{
    CallError,
    tools::{RunningCall, jobs::left::job_of},
};

/// Packets between the SSH link and the recorder.
pub(crate) const PACKETS_IN_FLIGHT: usize = 8;

pub(crate) struct Invocation {
    pub command: ShellCommand,
    pub input: Option<String>,
    pub timeout_sec: Option<u64>,
}

pub(crate) async fn run_command(
    call: &RunningCall,
    authorization: Authorization,
    Invocation { command, input, timeout_sec }: Invocation,
) -> Result<Finished, CallError> {
    let (RunningCall { engine, live, .. }, target) = (call, authorization.target().clone());
    let from_client = call.attachment.lock().take().and_then(|attachment| attachment.input);
    let (to_host, stream) = InputStream::new(1);
    let command = Command {
        stream: from_client.is_some().then_some(stream),
        text: command.text,
        cwd: command.cwd,
        env: call.payload.env.iter().map(|(name, value)| (name.clone(), value.0.clone())).collect(),
        input: input.map(Into::into),
        timeout: timeout_sec.map(Duration::from_secs),
        keeping: Some(engine.jobs.keeping(job_of(call.id), &call.configuration)),
        ..sudo_of(&call.timeline.request, &target)
    };
    let (as_login_account, given) = (command.sudo.is_none(), engine.jobs.store_given(call).await?);
    let recorder = Recorder::new(call, call.configuration.settings.number(Setting::ExecStoredOutputLimitBytes));
    let (progress, packets) = mpsc::channel(PACKETS_IN_FLIGHT);
    let running = engine.hosts.run(authorization.permit(command), progress, live.stop.clone());
    let (packets, checking) = ansible::check_slurped(call, packets);
    let mut input = StreamedInput::new(call);
    let (exit, is_withheld, recorded) = input
        .relay_during(from_client, to_host, async { tokio::join!(running, checking, recorder.record(packets)) })
        .await;

    let job = match &exit {
        Ok(Exit { end: End::LinkLost, .. }) => {
            engine.jobs.take_over(&mut engine.ledger.lock(), call.id, &call.timeline, live.stop_cause.get())?
        }
        _ => None,
    };
    match (job, given) {
        (Some(job), _) => engine.jobs.follow_job(job),
        (None, Some(given)) => engine.ledger.secrets.remove(given),
        (None, None) => {}
    }
    let recorded = recorded?;
    let mut finished = ending(call, exit, &recorded, timeout_sec)?;
    if finished.command_end().is_some_and(|end| end.exit_code.is_some()) && as_login_account {
        let hint = missing::hint(&*engine.hosts, &target, &recorded.last_words).await;
        finished.hint = hint.map(|hint| call.masker.text(&hint));
    }
    if is_withheld && finished.error.is_none() {
        finished = Finished { result: finished.result, ..CallError::SecretInEncodedFile.into() };
    }
    Ok(input.add_to(finished)?)
}

pub(crate) fn ending(
    RunningCall { live, .. }: &RunningCall,
    exit: Result<Exit, SshError>,
    &Recorded { dropped: (stdout_dropped, stderr_dropped), .. }: &Recorded,
    timeout_sec: Option<u64>,
) -> Result<Finished, CallError> {
    let Exit { end, stderr_merged, duration } = match exit {
        Err(_) if live.stop.is_cancelled() => return Ok(stopped(live)),
        exit => exit?,
    };
    let timed_out = || CallError::TimedOut(timeout_sec.unwrap_or(0)).into();
    let (finished, may_still_run) = match end {
        End::Exited { .. } => (Finished::done(None), false),
        End::TimedOut { confirmed } => (timed_out(), !confirmed),
        End::Stopped { confirmed } => (stopped(live), !confirmed),
        End::LinkLost if live.stop.is_cancelled() => (stopped(live), true),
        End::LinkLost if timeout_sec.is_some_and(|limit| duration.as_secs() >= limit) => (timed_out(), true),
        End::LinkLost => (CallError::LinkLost.into(), true),
    };
    let (exit_code, signal) = if let End::Exited { code, signal } = end { (code, signal) } else { (None, None) };

    let duration_ms = duration.as_millis().try_into().unwrap_or(u64::MAX);
    let end = CommandEnd {
        exit_code,
        signal,
        duration_ms,
        stderr_merged,
        may_still_run,
        stdout_dropped,
        stderr_dropped,
        ..CommandEnd::default()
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
