//! Background jobs, as a host sees them.

use std::ops::Range;

use bytes::Bytes;
use sshledger_events::{CallId, Seq};

use super::{Command, Sudo};

/// Its command's `keeping` names the job.
pub struct StartJob(pub Command);

pub struct CancelJob {
    pub job: CallId,
    /// The account that some of its processes may belong to.
    pub sudo: Option<Sudo>,
}

/// A start that may have reached the host.
#[derive(Debug)]
pub struct JobStart {
    /// None if the host did not confirm it.
    pub pid: Option<u32>,
    pub login: Option<Seq>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JobLife {
    /// Nothing shows that it was ever started.
    Absent,
    Running,
    Exited {
        code: i32,
        seconds_ago: u64,
    },
    /// It was started, and has left no exit code.
    Gone,
}

#[derive(Debug, PartialEq)]
pub struct JobReport {
    pub life: JobLife,
    /// It was told to stop while it ran.
    pub cancelled: bool,
    pub pid: Option<u32>,
    /// Of its log, if there is one.
    pub size: Option<u64>,
    /// A stretch of the log that the host has whole. `output` begins at its start.
    pub whole: Range<u64>,
    pub output: Bytes,
    /// What the shell wrote into the log for the gateway, and `output` lacks: at which of its bytes, and how long it is.
    pub marks: Vec<(usize, usize)>,
}

impl JobReport {
    /// How much of the log lies before the byte `at` of `output`.
    pub fn log_bytes(&self, at: usize) -> u64 {
        (at + self.marks.iter().filter(|(place, _)| *place <= at).map(|(_, length)| length).sum::<usize>()) as u64
    }
}
