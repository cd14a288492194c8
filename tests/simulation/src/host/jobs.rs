//! The host's background jobs. They go on by the clock alone, so they outlast the gateway.

use std::time::Duration;

use sshledger_events::{CallId, Seq};
use sshledger_ledger::{
    Permit,
    hosts::{CancelJob, JobLife, JobReport, JobStart, SshError, StartJob},
};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{note_run, reach};
use crate::{
    dice::{chance, one_of, roll},
    notes::{note, notes},
};

const PID: u32 = 1000;
const KILLED: i32 = 143;

pub struct HostJob {
    pub started_by: CallId,
    /// When it prints each of its lines.
    lines: Vec<Instant>,
    ends_at: Instant,
    pub exit_code: i32,
    /// What was on disk when it was killed.
    pub killed: Option<Seq>,
    /// What was on disk when its directory was removed.
    pub cleared: Option<Seq>,
}

impl HostJob {
    /// All that it prints before it ends.
    pub fn whole_log(&self) -> String {
        self.log_until(self.ends_at)
    }

    fn log_until(&self, time: Instant) -> String {
        let printed = self.lines.iter().take_while(|at| **at <= time.min(self.ends_at));
        printed.enumerate().map(|(line, _)| format!("line {line} of a job\n")).collect()
    }
}

pub async fn start(permit: Permit<StartJob>, stop: CancellationToken) -> Result<Option<JobStart>, SshError> {
    let (target, StartJob(command), check) = permit.spend();
    let job = command.keeping.as_ref().unwrap().job;
    reach().await?;
    if stop.is_cancelled() || !check.passes(None) {
        return Ok(None);
    }
    let unconfirmed = Ok(Some(JobStart { pid: None, login: None }));
    if chance(5) {
        return unconfirmed;
    }
    note_run(&target, check.call(), &command, None);
    let (now, pace, lines) = (Instant::now(), Duration::from_millis(one_of([5, 700, 20_000])), roll(0..4) as u32);
    let started = HostJob {
        started_by: check.call(),
        lines: (1..=lines).map(|line| now + pace * line).collect(),
        ends_at: now + pace * (lines + 1),
        exit_code: chance(25).into(),
        killed: None,
        cleared: None,
    };
    notes(|notes| assert!(notes.jobs.insert(job, started).is_none(), "the job {job} is started twice"));
    if reach().await.is_err() { unconfirmed } else { Ok(Some(JobStart { pid: Some(PID), login: Some(0) })) }
}

pub async fn look(id: CallId, offset: u64, length: u64) -> Result<JobReport, SshError> {
    reach().await?;
    let now = Instant::now();
    let report = notes(|notes| {
        let Some(job) = notes.jobs.get(&id).filter(|job| job.cleared.is_none()) else {
            return JobReport {
                life: JobLife::Absent,
                cancelled: false,
                pid: None,
                size: None,
                whole: offset..offset,
                output: "".into(),
                marks: Vec::new(),
            };
        };
        let log = job.log_until(now);
        let life = match now.checked_duration_since(job.ends_at) {
            Some(since) => JobLife::Exited { code: job.exit_code, seconds_ago: since.as_secs() },
            None => JobLife::Running,
        };
        let output: Vec<_> = log.bytes().skip(offset as usize).take(length as usize).collect();
        let (cancelled, size) = (job.killed.is_some(), Some(log.len() as u64));
        JobReport {
            life,
            cancelled,
            pid: Some(PID),
            size,
            whole: offset..log.len() as u64,
            output: output.into(),
            marks: Vec::new(),
        }
    });
    reach().await.map(|()| report)
}

pub async fn cancel(permit: Permit<CancelJob>) -> Result<bool, SshError> {
    let (_, CancelJob { job: id, .. }, _) = permit.spend();
    reach().await?;
    note(format!("the job {id} is told to end"));
    notes(|notes| {
        if let Some(job) = notes.jobs.get_mut(&id).filter(|job| Instant::now() < job.ends_at) {
            (job.ends_at, job.exit_code, job.killed) = (Instant::now(), KILLED, Some(notes.synced));
        }
    });
    reach().await.map(|()| true)
}

pub async fn clear(id: CallId) -> Result<(), SshError> {
    reach().await?;
    notes(|notes| {
        if let Some(job) = notes.jobs.get_mut(&id) {
            assert!(job.ends_at <= Instant::now(), "the directory of the running job {id} is removed");
            job.cleared.get_or_insert(notes.synced);
        }
    });
    reach().await
}
