//! What an agent is told of a job, and pages of its log.

use serde::Serialize;
use sshledger_events::{Action, CallId, Finished, JobState, LogError, Outcome, Reader, Stream, Time};
use sshledger_projections::{Call, ChunkRef, Outline, State};
use sshledger_replay::{JobOutline, JobTimeline, read_output};

use crate::{
    answer::Budget,
    excerpt::{Encoding, Excerpt, shortened, whole_characters},
    unmasking::OutputText,
};

/// How much of a log's end is searched for lines at first.
const FIRST_WINDOW: u64 = 64 * 1024;
const MOST_GAPS: usize = 20;

/// The job that a call started or is about.
pub(crate) struct JobSource {
    job: JobOutline,
    /// Of the starting call, which has the job's log.
    starter: Outline,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct JobResult {
    job_id: CallId,
    state: JobState,
    #[serde(skip_serializing_if = "Option::is_none")]
    sync_error: Option<String>,
    #[serde(flatten)]
    part: Part,
}

#[derive(Debug, Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum Part {
    Start {
        pid: Option<u32>,
        started_at: Time,
    },
    Status {
        command: Option<String>,
        exit_code: Option<i32>,
        pid: Option<u32>,
        started_at: Time,
        finished_at: Option<Time>,
        output_bytes: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        skipped_bytes: Option<u64>,
    },
    Logs {
        offset: u64,
        /// Never null, since more may follow the end.
        next_offset: u64,
        total_bytes: u64,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        gaps: Vec<Gap>,
        encoding: Encoding,
        content: String,
    },
    Cancel {
        exit_code: Option<i32>,
        finished_at: Option<Time>,
    },
}

#[derive(Debug, Serialize)]
pub(super) struct Gap {
    offset: u64,
    bytes: Option<u64>,
}

impl Gap {
    pub fn all(timeline: &JobTimeline) -> Vec<Self> {
        timeline.gaps().map(|gap| Self { offset: gap.offset, bytes: gap.bytes }).take(MOST_GAPS).collect()
    }
}

impl JobResult {
    pub fn output_text(&mut self) -> Option<OutputText<'_>> {
        if let Part::Logs { content, encoding, .. } = &mut self.part { Some((content, *encoding)) } else { None }
    }
}

impl JobSource {
    pub fn of(state: &State, call: &Call) -> Option<Self> {
        let job = state.jobs.started_by(call.id).or_else(|| state.jobs.get(call.parent?))?;
        Some(Self { job: JobOutline::of(state, &job)?, starter: state.outline(job.call)? })
            .filter(|_| job.state != JobState::NotStarted)
    }

    pub fn timeline(&self, reader: &Reader) -> Result<JobTimeline, LogError> {
        self.job.clone().read(reader)
    }

    pub fn result(
        &self,
        reader: &Reader,
        action: &Action,
        finished: Option<&Finished>,
        budget: Budget,
    ) -> Result<JobResult, LogError> {
        let timeline = self.timeline(reader)?;
        let row = timeline.row();
        let part = match *action {
            Action::StartJob(_) => Part::Start { pid: row.pid, started_at: row.started_at },
            Action::JobLogs { offset, tail, .. } => self.page(reader, &timeline, offset, tail, budget)?,
            Action::CancelJob { .. } => Part::Cancel { exit_code: row.exit_code, finished_at: row.finished_at },
            _ => Part::Status {
                command: row.command.map(|command| shortened(&command, budget.json_bytes)),
                exit_code: row.exit_code,
                pid: row.pid,
                started_at: row.started_at,
                finished_at: row.finished_at,
                output_bytes: row.output_bytes,
                skipped_bytes: Some(row.skipped_bytes).filter(|bytes| *bytes > 0),
            },
        };
        let sync_error = match finished.and_then(|finished| finished.result.as_ref()) {
            Some(Outcome::JobFetch(fetch)) => Some(fetch.sync_error.clone()),
            _ => None,
        };
        Ok(JobResult { job_id: row.job_id, state: row.state, sync_error, part })
    }

    fn page(
        &self,
        reader: &Reader,
        timeline: &JobTimeline,
        offset: Option<u64>,
        tail: Option<u64>,
        budget: Budget,
    ) -> Result<Part, LogError> {
        let (chunks, total_bytes) = (self.starter.chunks(Stream::Stdout), self.job.job.output_bytes);
        let offset = match tail {
            Some(lines) => {
                let start = tail_offset(reader, chunks, total_bytes, lines, budget.bytes)?;
                // Where escapes make it too long, its start has to go, and not its end.
                let whole = read_output(reader, chunks, start..total_bytes)?;
                let whole = whole.get(..whole_characters(&whole)).unwrap_or_default();
                match Excerpt::head(whole, false, budget.json_bytes).bytes < whole.len() {
                    true => start + (whole.len() - Excerpt::tail(whole, budget.json_bytes).bytes) as u64,
                    false => start,
                }
            }
            None => offset.unwrap_or(0),
        };
        let end = offset.saturating_add(budget.bytes).min(total_bytes);
        let more = end < total_bytes || !self.job.job.state.has_ended();
        let page = Excerpt::head(&read_output(reader, chunks, offset..end)?, more, budget.json_bytes);
        let next_offset = offset.saturating_add(page.bytes as u64);
        let gaps = timeline.gaps().filter(|gap| (offset..next_offset).contains(&gap.offset));
        let gaps = gaps.map(|gap| Gap { offset: gap.offset, bytes: gap.bytes }).collect();
        Ok(Part::Logs { offset, next_offset, total_bytes, gaps, encoding: page.encoding, content: page.content })
    }
}

/// Where the last `lines` begin, or else the last `most` bytes, on a character.
fn tail_offset(reader: &Reader, chunks: &[ChunkRef], total: u64, lines: u64, most: u64) -> Result<u64, LogError> {
    let (most, mut window) = (most.min(total), FIRST_WINDOW);
    loop {
        let start = total - window.min(most);
        let bytes = read_output(reader, chunks, start..total)?;
        if let Some(at) = start_of_last_lines(&bytes, lines) {
            return Ok(start + at as u64);
        } else if window >= most {
            let cut_off = bytes.iter().take(3).take_while(|byte| start > 0 && **byte & 0xc0 == 0x80);
            return Ok(start + cut_off.count() as u64);
        }
        window *= 8;
    }
}

/// None if `bytes` has no more lines than that. The last line need not be complete.
fn start_of_last_lines(bytes: &[u8], lines: u64) -> Option<usize> {
    let Some(earlier) = lines.checked_sub(1) else { return Some(bytes.len()) };
    let mut line_ends = memchr::memrchr_iter(b'\n', bytes.strip_suffix(b"\n").unwrap_or(bytes));
    line_ends.nth(earlier.try_into().ok()?).map(|end| end + 1)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_tail_is_the_last_lines_whether_or_not_the_last_is_complete(text in "[a\n]{0,12}", wanted in 0..8usize) {
            let lines: Vec<&str> = text.split_inclusive('\n').collect();
            let start = start_of_last_lines(text.as_bytes(), wanted as u64).unwrap_or(0);
            prop_assert_eq!(&text[start..], lines[lines.len().saturating_sub(wanted)..].concat());
        }
    }
}
