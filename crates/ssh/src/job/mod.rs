//! Background jobs on a host: each has a directory there, and a supervisor that needs no link.

mod report;

use std::time::Duration;

use sshledger_events::{CallId, Stream};
use sshledger_ledger::{
    Permit,
    hosts::{Command, End, JobReport, JobStart, Progress, SshError, StartJob, Target, excerpt},
};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{
    SshHosts,
    collect::{Collected, collect, in_sh},
    script,
    script::{Script, without_comments},
    shell,
};

/// The start of the names under which a job's command and `env` values travel.
const CARRIER: &str = "SSHLEDGER_JOB_";
const BLOCK_BYTES: u64 = 16 * 1024;
/// For all that a script prints, other than a job's log.
const MOST_SAID: usize = 4096;
const SCRIPT_TIMEOUT: Duration = Duration::from_secs(60);
const READ_TIMEOUT: Duration = Duration::from_secs(300);
/// See start.sh.
const NO_DIRECTORY: i32 = 64;
const NO_SHELL_OR_ENV: i32 = 65;

impl SshHosts {
    pub(super) async fn send_job(
        &self,
        permit: Permit<StartJob>,
        stop: CancellationToken,
    ) -> Result<Option<JobStart>, SshError> {
        let (target, StartJob { job, command }, check) = permit.spend();
        let (progress, mut packets) = mpsc::channel(4);
        let listening = async {
            let (mut login, mut printed, mut complaints) = (None, Vec::new(), Vec::new());
            while let Some(packet) = packets.recv().await {
                match packet {
                    Progress::Started { login: seq } => login = Some(seq),
                    Progress::Output(stream, bytes) => {
                        let kept = if stream == Stream::Stdout { &mut printed } else { &mut complaints };
                        kept.extend(bytes.iter().take(MOST_SAID - kept.len()));
                    }
                }
            }
            (login, printed, complaints)
        };
        let starting = self.run_command(&target, starter(&target, job, command)?, check, progress, stop);
        let (exit, (login, printed, complaints)) = tokio::join!(starting, listening);
        match exit?.end {
            End::Stopped { .. } if login.is_none() => Ok(None),
            End::Exited { code: Some(NO_DIRECTORY), .. } => Err(SshError::JobDirectory { said: excerpt(&complaints) }),
            End::Exited { code: Some(NO_SHELL_OR_ENV), .. } => Err(SshError::NotStarted { said: excerpt(&complaints) }),
            _ => Ok(Some(JobStart {
                pid: str::from_utf8(printed.trim_ascii()).ok().and_then(|pid| pid.parse().ok()),
                login,
            })),
        }
    }

    pub(super) async fn read_job(
        &self,
        target: &Target,
        job: CallId,
        offset: u64,
        length: u64,
    ) -> Result<JobReport, SshError> {
        let lead = offset % BLOCK_BYTES;
        let blocks = if length == 0 { 0 } else { (lead + length).div_ceil(BLOCK_BYTES) };
        let script = about(job)
            .set("_sl_block", &BLOCK_BYTES.to_string())
            .set("_sl_skip", &(offset / BLOCK_BYTES).to_string())
            .set("_sl_count", &blocks.to_string())
            .code(&without_comments(include_str!("life.sh")))
            .code(&without_comments(include_str!("look.sh")));
        let limit = (blocks * BLOCK_BYTES) as usize + MOST_SAID;
        let seen = collect(&self.pool(target), target, &in_sh(target, script, READ_TIMEOUT)?, limit).await?;
        if !seen.succeeded() {
            return Err(unanswered(&seen));
        }
        report::parse(seen.stdout.into(), lead as usize, length as usize)
            .ok_or_else(|| SshError::JobUnanswered { cause: "its answer made no sense".into() })
    }

    pub(super) async fn signal_job(&self, target: &Target, job: CallId) -> Result<bool, SshError> {
        let script = about(job)
            .code(&script::PROCESSES)
            .code(&without_comments(include_str!("life.sh")))
            .code(&without_comments(include_str!("cancel.sh")));
        let seen = collect(&self.pool(target), target, &in_sh(target, script, SCRIPT_TIMEOUT)?, MOST_SAID).await?;
        if matches!(seen.end, End::Exited { .. }) { Ok(seen.succeeded()) } else { Err(unanswered(&seen)) }
    }

    pub(super) async fn remove_job_directory(&self, target: &Target, job: CallId) -> Result<(), SshError> {
        let script = in_sh(target, about(job).code(r#"rm -rf "$_sl_dir""#), SCRIPT_TIMEOUT)?;
        let seen = collect(&self.pool(target), target, &script, MOST_SAID).await?;
        if seen.succeeded() { Ok(()) } else { Err(unanswered(&seen)) }
    }
}

/// The values travel under names of our own, so that a `PATH` or `HOME` among them reaches the job alone.
fn starter(target: &Target, job: CallId, command: Command) -> Result<Command, SshError> {
    script::check(&command)?;
    if command.env.iter().any(|(name, _)| name.starts_with(CARRIER)) {
        return Err(SshError::Malformed { flaw: "the `env` names SSHLEDGER_JOB_… are the gateway's own" });
    }
    let (mut exports, mut env) = (String::from(":"), vec![(format!("{CARRIER}COMMAND"), command.text.into())]);
    for (index, (name, value)) in command.env.into_iter().enumerate() {
        exports.push_str(&format!(r#" && export {name}="${CARRIER}{index}" && unset {CARRIER}{index}"#));
        env.push((format!("{CARRIER}{index}"), value));
    }
    let program = shell::program(&target.connection)?;
    let supervise = about(job)
        .set("_sl_shell", program)
        .code(&format!("_sl_exports=${CARRIER}EXPORTS; unset {CARRIER}EXPORTS"))
        .code(&without_comments(include_str!("supervise.sh")));
    env.push((format!("{CARRIER}EXPORTS"), exports.into()));
    let start = about(job)
        .set("_sl_shell", program)
        .code(&format!("_sl_exports=${CARRIER}EXPORTS"))
        .set("_sl_supervise", &supervise.finish())
        .code(&without_comments(include_str!("start.sh")));
    Ok(Command { cwd: command.cwd, env, ..in_sh(target, start, SCRIPT_TIMEOUT)? })
}

fn about(job: CallId) -> Script {
    Script::default().set("_sl_job", &job.to_string()).code("_sl_dir=$HOME/.ssh-gateway/jobs/$_sl_job")
}

fn unanswered(seen: &Collected) -> SshError {
    let cause = match seen.end {
        End::LinkLost => "the connection dropped".into(),
        End::TimedOut { .. } => "it took too long".into(),
        End::Exited { .. } | End::Stopped { .. } => excerpt(&seen.stderr),
    };
    SshError::JobUnanswered { cause }
}
