//! Bringing a job's record up to date with its host.
//!
//! Each event of output says where reading goes on, and a fetch starts from the latest one. So it can be dropped, or
//! the gateway killed, at any point, and no byte is missed or recorded twice.

use std::time::Duration;

use sshledger_events::{
    Body, CallId, JobClosed, JobCursor, JobEnded, JobGap, JobOutput, JobStarted, JobState, LogError, Sealed, Setting,
    Time,
};
use sshledger_ledger::JobStep;
use sshledger_ledger::{
    blocking,
    hosts::{JobLife, JobReport, SshError, Target},
};
use sshledger_masking::MaskedStream;
use sshledger_projections::Job;
use sshledger_replay::JobTimeline;

use super::{
    Jobs,
    left::{job_of, recorded_bytes},
};
use crate::{CallError, masking::Given, tools::command::recorder::CHUNK_BYTES};

/// The most that is asked of the host at once.
const ROUND_BYTES: u64 = 4 << 20;
const SMALL_ROUND_BYTES: u64 = 256 << 10;
/// How much of the end of the log is followed past the kept limit.
const FOLLOWED_BYTES: u64 = 1 << 20;
/// How long a start that was sent may take to show on the host.
const START_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Asker {
    /// Past the kept limit it records only a job's very end, so that a flood which no one reads fills no disk.
    Follower,
    Someone,
}

/// What the host said first. A fetch catches up with that, and does not chase a job that writes on.
struct Goal {
    size: u64,
    ended: Option<JobEnded>,
}

impl Jobs {
    pub(crate) async fn fetch_job(&self, id: CallId, asker: Asker) -> Result<(), CallError> {
        let mut goal = None;
        loop {
            let _turn = self.turns.take(id).await;
            if self.ledger.lock().open_job(id).is_none() {
                return Ok(());
            }
            let timeline = self.ledger.job_timeline(id).await?.ok_or(CallError::UnknownJob)?;
            let (job, configuration) = (timeline.outline.job, self.ledger.configuration());
            if configuration.connection(job.connection).is_none() {
                return Ok(self.abandon_job(&timeline).await?);
            }
            let target = self.ledger.target(&configuration, job.connection, job.agent)?;
            if job.state.has_ended() {
                timeline.env().inspect(|env| self.ledger.secrets.remove(*env));
                // It stays open until its directory is gone, so the gateway tries again by itself.
                return match self.hosts.clear_job(&target, id).await {
                    Ok(()) => {
                        Ok(self.ledger.lock().job_step(id, JobStep::JobClosed(JobClosed { abandoned: false }))?)
                    }
                    Err(_) if asker == Asker::Someone => Ok(()),
                    Err(error) => Err(error.into()),
                };
            }
            // Short of space, output is safer on the host.
            crate::health(&self.ledger, &self.tasks)?;
            let room =
                configuration.settings.number(Setting::JobStoredOutputLimitBytes).saturating_sub(job.output_bytes);
            let masked =
                self.masking.masker(job.agent, &target, &Given(self.ledger.secrets.env(timeline.env())?))?.stream();
            let round = Round { jobs: self, target, job, cursor: self.cursor(&job).await?, masked };
            if round.run(room, asker, &mut goal).await? {
                let Some(ended) = goal.take().and_then(|goal| goal.ended) else { return Ok(()) };
                self.end_job(&timeline, ended).await?;
            }
        }
    }

    async fn cursor(&self, job: &Job) -> Result<JobCursor, LogError> {
        let (seq, reader) = (job.cursor, self.ledger.reader().clone());
        Ok(match blocking(move || seq.map(|seq| reader.event(seq)).transpose()).await? {
            Some((_, Body::JobOutput(JobOutput { next, .. }) | Body::JobGap(JobGap { next, .. }))) => next,
            _ => JobCursor::default(),
        })
    }

    /// For a job of which nothing more can be learned.
    pub async fn abandon_job(&self, timeline: &JobTimeline) -> Result<(), LogError> {
        let job = &timeline.outline.job;
        if !job.state.has_ended() {
            self.end_job(timeline, JobEnded { state: JobState::Lost, exit_code: None, seconds_ago: 0 }).await?;
        }
        self.ledger.lock().job_step(job.id, JobStep::JobClosed(JobClosed { abandoned: true }))
    }
}

/// One stretch of a job's log, from the host into the record.
struct Round<'a> {
    jobs: &'a Jobs,
    target: Target,
    job: Job,
    cursor: JobCursor,
    masked: MaskedStream,
}

impl Round<'_> {
    /// Whether the goal is reached. `room` is what is left of the kept limit.
    async fn run(mut self, room: u64, asker: Asker, goal: &mut Option<Goal>) -> Result<bool, CallError> {
        // What may begin a secret is read again by the next round, which must still get further.
        let overlap = self.masked.most_held() as u64;
        let large = self.jobs.large_fetches.try_acquire();
        let most = if large.is_ok() { ROUND_BYTES } else { SMALL_ROUND_BYTES };
        let mut wanted = if room == 0 { 0 } else { room.min(most) + overlap };
        let mut report = self.look(wanted).await?;
        if let Some(pid) = report.pid.filter(|_| self.job.state == JobState::Starting) {
            self.jobs.ledger.lock().job_step(self.job.id, JobStep::JobStarted(JobStarted { pid }))?;
        }
        if report.size.is_some_and(|size| size < self.cursor.offset + self.cursor.covered) {
            *goal = None;
            return Ok(self.skip(None, JobCursor { offset: report.whole.start, covered: 0 }).map(|()| false)?);
        }
        let (size, is_left) = (report.size.unwrap_or(0), self.job.id == job_of(self.job.call));
        if room == 0 || report.size.is_none() {
            *goal = None;
        }
        let goal = goal.get_or_insert_with(|| Goal {
            size,
            // A command that was left has a watcher or a directory by now, or it never will.
            ended: ending(
                self.job.state,
                if is_left { Duration::MAX } else { Time::now().since(self.job.started_at) },
                &report,
            ),
        });

        if room == 0 {
            if asker == Asker::Follower && goal.ended.is_none() {
                return Ok(true);
            }
            let (recorded, followed) = (self.cursor.offset + self.cursor.covered, size.saturating_sub(FOLLOWED_BYTES));
            if followed > recorded {
                // Reading starts early enough to recognise a secret that the gap would cut.
                let covered = overlap.min(followed);
                self.skip(Some(followed - recorded), JobCursor { offset: followed - covered, covered })?;
            }
            wanted = size.saturating_sub(self.cursor.offset).min(most + overlap);
            report = self.look(wanted).await?;
        }
        let recorded = self.cursor.offset + self.cursor.covered;
        if report.whole.start > self.cursor.offset {
            // The host has dropped a part, or could not write it.
            let next = JobCursor { offset: report.whole.start, covered: cut_secret(&report.output) };
            self.skip(Some((next.offset + next.covered).saturating_sub(recorded)), next)?;
        } else if is_left && recorded == 0 {
            self.cursor.covered = cut_secret(&report.output);
        }
        let read = report.log_bytes(report.output.len());
        let (reached, meets_gap) = (self.cursor.offset + read >= goal.size, report.whole.end < size);
        let is_last =
            if reached { goal.ended.is_some() } else { meets_gap && self.cursor.offset + read >= report.whole.end };
        self.record(&report, is_last).await?;
        if !reached && !is_last && read < wanted {
            return Err(SshError::JobUnanswered { cause: "it sent less of the log than it has".into() }.into());
        }
        Ok(reached)
    }

    async fn look(&self, length: u64) -> Result<JobReport, SshError> {
        self.jobs.hosts.look_at_job(&self.target, self.job.id, self.cursor.offset, length).await
    }

    fn skip(&mut self, bytes: Option<u64>, next: JobCursor) -> Result<(), LogError> {
        self.cursor = next;
        let mut guard = self.jobs.ledger.lock();
        let gap = JobGap { offset: recorded_bytes(guard.state(), self.job.call), bytes, next };
        guard.job_step(self.job.id, JobStep::JobGap(gap))
    }

    /// The output starts at the cursor. Unless it is the `last`, an end that may begin a secret is left unrecorded.
    async fn record(&mut self, report: &JobReport, last: bool) -> Result<(), LogError> {
        let ledger = &self.jobs.ledger;
        let (start, mut fed) = (self.cursor.offset, 0);
        self.masked.resume(self.cursor.covered);
        let mut pieces: Vec<&[u8]> = report.output.chunks(CHUNK_BYTES).collect();
        if pieces.is_empty() && report.log_bytes(0) > 0 {
            // The cursor must also get past a stretch that has only marks.
            pieces.push(&[]);
        }
        let count = pieces.len();
        for (place, piece) in pieces.into_iter().enumerate() {
            let mut data = Vec::new();
            self.masked.feed(piece, None, &mut data);
            if last && place + 1 == count {
                self.masked.finish(None, &mut data);
            }
            fed += piece.len();
            let (held, covered) = self.masked.pending();
            let next = JobCursor { offset: start + report.log_bytes(fed.saturating_sub(held as usize)), covered };
            if next == self.cursor && data.is_empty() {
                continue;
            }
            let length = u32::try_from(data.len()).unwrap_or(u32::MAX);
            let sealed = Sealed::new(&Body::JobOutput(JobOutput { data: data.into(), next }));
            ledger.room().await?;
            ledger.lock().job_output(self.job.id, sealed, length)?;
            self.cursor = next;
        }
        Ok(())
    }
}

/// How much of what follows a gap may be the rest of a secret whose start is lost, and so cannot be masked: a first word
/// that mixes letters and digits, and the lines of a key after it.
fn cut_secret(output: &[u8]) -> u64 {
    let is_mixed = |word: &[u8]| {
        word.len() >= 8
            && word.iter().any(u8::is_ascii_digit)
            && word.iter().filter(|byte| byte.is_ascii_alphabetic()).count() >= 3
    };
    let is_base64 =
        |line: &[u8]| line.trim_ascii().iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(byte));
    let word = output.split(u8::is_ascii_whitespace).next().unwrap_or_default();
    let lines: Vec<_> = output.split_inclusive(|byte| *byte == b'\n').take_while(|line| is_base64(line)).collect();
    let key = lines.iter().take(2).any(|line| line.len() >= 64 && is_mixed(line));
    (if key {
        lines.concat().len()
    } else if is_mixed(word) {
        word.len()
    } else {
        0
    }) as u64
}

/// How the job has ended, if it has.
fn ending(state: JobState, age: Duration, report: &JobReport) -> Option<JobEnded> {
    let (state, exit_code, seconds_ago) = match report.life {
        JobLife::Running => return None,
        JobLife::Absent if state == JobState::Starting && age < START_TIMEOUT => {
            return None;
        }
        JobLife::Absent | JobLife::Gone => (JobState::Lost, None, 0),
        JobLife::Exited { code, seconds_ago } => (JobState::Exited, Some(code), seconds_ago),
    };
    Some(JobEnded { state: if report.cancelled { JobState::Cancelled } else { state }, exit_code, seconds_ago })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rest_of_a_secret_after_a_gap_is_left_out_and_ordinary_text_is_not() {
        let key = format!("x9\n{}\nAb==\n", "Qw3r".repeat(16));
        assert_eq!(cut_secret(format!("{key}-----END").as_bytes()), key.len() as u64);
        assert_eq!(cut_secret(b"k3Jd92mQx7 rest\n"), 10);
        for text in ["Unpacking nginx\n", "2026-01-01T10:00:00Z up\n", "step2\n3\n4\n", ""] {
            assert_eq!(cut_secret(text.as_bytes()), 0, "{text}");
        }
    }

    #[test]
    fn a_start_that_left_no_trace_is_lost_after_a_minute_and_no_sooner() {
        let absent = JobReport {
            life: JobLife::Absent,
            cancelled: false,
            pid: None,
            size: None,
            whole: 0..0,
            output: "".into(),
            marks: Vec::new(),
        };
        let after = |state, seconds| ending(state, Duration::from_secs(seconds), &absent).map(|ended| ended.state);
        assert_eq!(after(JobState::Starting, 59), None);
        assert_eq!(after(JobState::Starting, 60), Some(JobState::Lost));
        assert_eq!(after(JobState::Running, 1), Some(JobState::Lost));
    }
}
