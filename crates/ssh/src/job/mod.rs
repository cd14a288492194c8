//! Jobs on a host. A job is a command that no gateway listens to, from its start or since its link ended. It has a
//! directory there, in which `log.sh` keeps its output and `keep.sh` its exit code.

mod report;

use std::time::Duration;

use sshledger_events::CallId;
use sshledger_ledger::{
    Permit,
    hosts::{CancelJob, End, JobReport, JobStart, SshError, StartJob, Target},
};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{
    SshHosts,
    call::Call,
    collect::{check_shell, collect, in_sh},
    run::{Shells, run_in_shell},
    script,
    script::{Script, without_comments},
    stop::Processes,
};

/// For all that a script prints, other than a job's log.
const MOST_SAID: usize = 4096;
const SCRIPT_TIMEOUT: Duration = Duration::from_secs(60);
const READ_TIMEOUT: Duration = Duration::from_secs(300);
const GRACE: Duration = Duration::from_secs(5);

impl SshHosts {
    pub(super) async fn send_job(
        &self,
        permit: Permit<StartJob>,
        stop: CancellationToken,
    ) -> Result<Option<JobStart>, SshError> {
        let (target, StartJob(command), check) = permit.spend();
        check_shell(&target)?;
        script::check(&command)?;
        let (pool, mut call) =
            (self.pool(&target), Call::new(Some(check), Some(SCRIPT_TIMEOUT), mpsc::channel(1).0, stop));
        let source = Shells::new(&pool, &target, command.keeping.as_ref());
        Ok(match Box::pin(run_in_shell(source, &command, &mut call)).await? {
            End::Stopped { .. } if call.login.is_none() => None,
            _ => Some(JobStart { pid: call.pid, login: call.login }),
        })
    }

    pub(super) async fn read_job(
        &self,
        target: &Target,
        job: CallId,
        offset: u64,
        length: u64,
    ) -> Result<JobReport, SshError> {
        let asked = report::bytes_for(length as usize);
        let script = about(job).set("_sl_offset", &offset.to_string()).set("_sl_length", &asked.to_string());
        let script = script.code(&without_comments(include_str!("look.sh")));
        let printed = self.ask_about_job(target, script, READ_TIMEOUT, asked).await?;
        report::parse(printed.into(), length as usize).ok_or_else(made_no_sense)
    }

    pub(super) async fn signal_job(
        &self,
        target: &Target,
        CancelJob { job, sudo }: CancelJob,
    ) -> Result<bool, SshError> {
        let script = about(job).code(&without_comments(include_str!("cancel.sh")));
        let printed = self.ask_about_job(target, script, SCRIPT_TIMEOUT, 0).await?;
        let ids: Result<Vec<u32>, _> = String::from_utf8_lossy(&printed).split_whitespace().map(str::parse).collect();
        let [shell, session, ref helpers @ ..] = ids.map_err(|_| made_no_sense())?[..] else { return Ok(true) };
        let processes = Processes { tag: format!("job{job}"), shell, session, helpers: helpers.to_vec(), grace: GRACE };
        let pool = self.pool(target);
        // sudoers may forbid the shell that this takes.
        if sudo.is_some() && processes.stop(&pool, target, sudo).await == Ok(true) {
            return Ok(true);
        }
        processes.stop(&pool, target, None).await
    }

    pub(super) async fn remove_job_directory(&self, target: &Target, job: CallId) -> Result<(), SshError> {
        let script = about(job).code(&without_comments(include_str!("clear.sh")));
        self.ask_about_job(target, script, SCRIPT_TIMEOUT, 0).await.map(drop)
    }

    async fn ask_about_job(
        &self,
        target: &Target,
        script: Script,
        timeout: Duration,
        log_bytes: usize,
    ) -> Result<Vec<u8>, SshError> {
        let script = in_sh(target, script, timeout)?;
        let seen = Box::pin(collect(&self.pool(target), target, &script, log_bytes + MOST_SAID)).await?;
        if seen.succeeded() { Ok(seen.stdout) } else { Err(seen.unanswered()) }
    }
}

fn about(job: CallId) -> Script {
    Script::default()
        .set("_sl_job", &job.to_string())
        .code("_sl_dir=$HOME/.ssh-gateway/jobs/$_sl_job")
        .code(&script::LIFE)
}

fn made_no_sense() -> SshError {
    SshError::JobUnanswered { cause: "its answer made no sense".into() }
}
