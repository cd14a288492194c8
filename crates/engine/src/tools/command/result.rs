//! A command's result, and pages of its output.

use std::ops::Not;

use serde::Serialize;
use sshledger_events::{Action, CallId, Finished, JobState, LogError, Reader, Status, Stream};
use sshledger_projections::Outline;
use sshledger_replay::{Timeline, read_output};

use crate::{
    answer::Budget,
    excerpt::{Encoding, Excerpt, share},
    tools::jobs::left::Afterwards,
    unmasking::OutputText,
};

const TAIL_BYTES: u64 = 2048;
/// What sudo and sudo-rs say when they want a password and have no way to ask.
const SUDO_WANTS_PASSWORD: [&str; 4] =
    ["a terminal is required", "a password is required", "no tty present", "authentication is required"];

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CommandResult {
    exit_code: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    signal: Option<String>,
    timed_out: bool,
    #[serde(skip_serializing_if = "Not::not")]
    cancelled: bool,
    #[serde(skip_serializing_if = "Not::not")]
    may_still_run: bool,
    duration_ms: Option<u64>,
    stderr_merged: bool,
    stdout: String,
    #[serde(skip_serializing_if = "Encoding::is_text")]
    stdout_encoding: Encoding,
    stderr: String,
    #[serde(skip_serializing_if = "Encoding::is_text")]
    stderr_encoding: Encoding,
    #[serde(flatten)]
    truncation: Option<Truncation>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Truncation {
    truncated: bool,
    output_id: CallId,
    stdout_bytes: u64,
    stderr_bytes: u64,
    stdout_next_offset: Option<u64>,
    stderr_next_offset: Option<u64>,
    #[serde(skip_serializing_if = "Not::not")]
    stdout_cut: bool,
    #[serde(skip_serializing_if = "Not::not")]
    stderr_cut: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    stdout_tail: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stdout_tail_encoding: Option<Encoding>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stderr_tail: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stderr_tail_encoding: Option<Encoding>,
}

impl CommandResult {
    pub fn output_texts(&mut self) -> Vec<OutputText<'_>> {
        let mut texts = vec![(&mut self.stdout, self.stdout_encoding), (&mut self.stderr, self.stderr_encoding)];
        if let Some(cut) = &mut self.truncation {
            texts.extend(
                cut.stdout_tail.as_mut().map(|tail| (tail, cut.stdout_tail_encoding.unwrap_or(Encoding::Utf8))),
            );
            texts.extend(
                cut.stderr_tail.as_mut().map(|tail| (tail, cut.stderr_tail_encoding.unwrap_or(Encoding::Utf8))),
            );
        }
        texts
    }

    /// None for a call that was refused, or whose command could not be started.
    pub fn read(
        reader: &Reader,
        outline: &Outline,
        finished: Option<&Finished>,
        budget: Budget,
    ) -> Result<Option<Self>, LogError> {
        let (status, end) = (outline.call.status, finished.and_then(Finished::command_end));
        if end.is_none() && !matches!(status, Status::Cancelled | Status::Interrupted) {
            return Ok(None);
        }
        let (stdout_bytes, stderr_bytes) = (outline.output_bytes(Stream::Stdout), outline.output_bytes(Stream::Stderr));
        let (stdout_share, stderr_share) = share(budget.bytes, stdout_bytes, stderr_bytes);
        let raw_stdout = read_output(reader, &outline.stdout, 0..stdout_share)?;
        let raw_stderr = read_output(reader, &outline.stderr, 0..stderr_share)?;
        let heads = |stdout_room, stderr_room| {
            let stdout = Excerpt::head(&raw_stdout, stdout_share < stdout_bytes, stdout_room);
            (stdout, Excerpt::head(&raw_stderr, stderr_share < stderr_bytes, stderr_room))
        };
        let (mut stdout, mut stderr) = heads(budget.json_bytes, budget.json_bytes);
        let encoded = (stdout.json_bytes(), stderr.json_bytes());
        if encoded.0 + encoded.1 > budget.json_bytes {
            let (stdout_room, stderr_room) = share(budget.json_bytes as u64, encoded.0 as u64, encoded.1 as u64);
            (stdout, stderr) = heads(stdout_room as usize, stderr_room as usize);
        }

        let rest = |stream, shown: &Excerpt, total: u64| {
            let next = Some(shown.bytes as u64).filter(|next| *next < total);
            let tail = next.map(|next| {
                read_output(reader, outline.chunks(stream), next.max(total.saturating_sub(TAIL_BYTES))..total)
            });
            let (content, encoding) = tail
                .transpose()?
                .map(|tail| Excerpt::tail(&tail, budget.json_bytes / 8))
                .map(|tail| (tail.content, tail.encoding))
                .unzip();
            Ok::<_, LogError>((next, content, encoding.filter(|encoding| !encoding.is_text())))
        };
        let (stdout_next_offset, stdout_tail, stdout_tail_encoding) = rest(Stream::Stdout, &stdout, stdout_bytes)?;
        let (stderr_next_offset, stderr_tail, stderr_tail_encoding) = rest(Stream::Stderr, &stderr, stderr_bytes)?;
        let truncation = stdout_next_offset.or(stderr_next_offset).map(|_| Truncation {
            truncated: true,
            output_id: outline.call.id,
            stdout_bytes,
            stderr_bytes,
            stdout_next_offset,
            stderr_next_offset,
            stdout_cut: was_cut(finished, Stream::Stdout),
            stderr_cut: was_cut(finished, Stream::Stderr),
            stdout_tail,
            stdout_tail_encoding,
            stderr_tail,
            stderr_tail_encoding,
        });
        Ok(Some(Self {
            exit_code: end.and_then(|end| end.exit_code),
            signal: end.and_then(|end| end.signal.clone()),
            timed_out: status == Status::TimedOut,
            cancelled: status == Status::Cancelled,
            may_still_run: end
                .map_or(status == Status::Interrupted && outline.call.dispatched, |end| end.may_still_run),
            duration_ms: end.map(|end| end.duration_ms),
            stderr_merged: end.is_some_and(|end| end.stderr_merged),
            stdout: stdout.content,
            stdout_encoding: stdout.encoding,
            stderr: stderr.content,
            stderr_encoding: stderr.encoding,
            truncation,
        }))
    }

    pub fn add(&mut self, afterwards: &Afterwards) {
        (self.exit_code, self.duration_ms) = (afterwards.exit_code, afterwards.duration_ms);
        self.timed_out |= afterwards.timed_out;
        self.may_still_run &= !matches!(afterwards.state, JobState::Exited | JobState::Cancelled);
    }

    pub fn without_tails(mut self) -> Self {
        if let Some(cut) = &mut self.truncation {
            (cut.stdout_tail, cut.stdout_tail_encoding, cut.stderr_tail, cut.stderr_tail_encoding) = Default::default();
        }
        self
    }

    pub fn hint(&self, action: &Action) -> Option<String> {
        let complains =
            |line: &str| line.starts_with("sudo") && SUDO_WANTS_PASSWORD.iter().any(|words| line.contains(words));
        let wanted_password = action.command().is_some()
            && (self.stderr.lines().any(complains)
                || (self.exit_code != Some(0) && self.stdout.lines().any(complains)));
        wanted_password.then(|| {
            "sudo wanted a password, which only a call that shows its sudo gets. Write sudo in the command itself, or \
             send the script with execute_file."
                .into()
        })
    }
}

fn was_cut(finished: Option<&Finished>, stream: Stream) -> bool {
    let end = finished.and_then(Finished::command_end);
    end.is_some_and(|end| (if stream == Stream::Stdout { end.stdout_dropped } else { end.stderr_dropped }) > 0)
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Page {
    content: String,
    encoding: Encoding,
    offset: u64,
    next_offset: Option<u64>,
    total_bytes: u64,
    #[serde(skip_serializing_if = "Not::not")]
    cut: bool,
    /// The command has not ended, so more may follow the end.
    #[serde(skip_serializing_if = "Not::not")]
    still_running: bool,
}

impl Page {
    pub fn output_text(&mut self) -> OutputText<'_> {
        (&mut self.content, self.encoding)
    }

    pub fn read(reader: &Reader, of: &Outline, stream: Stream, offset: u64, budget: Budget) -> Result<Self, LogError> {
        let total_bytes = of.output_bytes(stream);
        let end = offset.saturating_add(budget.bytes).min(total_bytes);
        let page =
            Excerpt::head(&read_output(reader, of.chunks(stream), offset..end)?, end < total_bytes, budget.json_bytes);
        Ok(Self {
            next_offset: Some(offset.saturating_add(page.bytes as u64)).filter(|next| *next < total_bytes),
            content: page.content,
            encoding: page.encoding,
            offset,
            total_bytes,
            cut: was_cut(Timeline::read(reader, &of.steps)?.finished(), stream),
            still_running: !of.call.status.is_final(),
        })
    }
}
