//! Jobs on a host. A job is a command that no gateway listens to, from its start or since its link ended. It has a
//! directory there, in which `log.sh` keeps its output and `keep.sh` its exit code.

pub(super) mod cancel;
mod report;

use std::{sync::Arc, time::Duration};

use sshledger_events::CallId;
use sshledger_ledger::{
    Permit,
    hosts::{End, JobReport, JobStart, SshError, StartJob, Target},
};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{
    SshHosts,
    call::Call,
    collect::{check_shell, collect, in_sh},
    pool::Pool,
    run::{Shells, run_in_shell},
    script,
    script::{Script, without_comments},
};

/// For all that a script prints, other than a job's log.
const MOST_SAID: usize = 4096;
const SCRIPT_TIMEOUT: Duration = Duration::from_secs(60);
const READ_TIMEOUT: Duration = Duration::from_secs(300);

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
        let script = about(&[job]).set("_sl_offset", &offset.to_string()).set("_sl_length", &asked.to_string());
        let script = script.code(&without_comments(include_str!("look.sh")));
        let printed = ask(&self.pool(target), target, script, READ_TIMEOUT, asked).await?;
        report::parse(printed.into(), length as usize).ok_or_else(made_no_sense)
    }

    pub(super) async fn remove_job_directory(&self, target: &Target, job: CallId) -> Result<(), SshError> {
        let script = about(&[job]).code(&without_comments(include_str!("clear.sh")));
        ask(&self.pool(target), target, script, SCRIPT_TIMEOUT, 0).await.map(drop)
    }
}

/// `more_bytes` is what it may print besides [`MOST_SAID`].
async fn ask(
    pool: &Arc<Pool>,
    target: &Target,
    script: Script,
    timeout: Duration,
    more_bytes: usize,
) -> Result<Vec<u8>, SshError> {
    let script = in_sh(target, script, timeout)?;
    let seen = Box::pin(collect(pool, target, &script, more_bytes + MOST_SAID)).await?;
    if seen.succeeded() { Ok(seen.stdout) } else { Err(seen.unanswered()) }
}

fn about(jobs: &[CallId]) -> Script {
    let ids: Vec<_> = jobs.iter().map(CallId::to_string).collect();
    Script::default().set("_sl_jobs", &ids.join(" ")).code(&script::LIFE)
}

fn made_no_sense() -> SshError {
    SshError::JobUnanswered { cause: "its answer made no sense".into() }
}
