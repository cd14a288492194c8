//! What an agent is shown of a terminal. It is drawn from the terminal's recorded output.

use std::ops::{Not, Range};

use serde::Serialize;
use sshledger_events::{CallId, LogError, Outcome, Stream};
use sshledger_projections::Outline;
use sshledger_replay::{
    Timeline,
    terminal::{News, Screen, news},
};

use crate::{
    Answer,
    answer::{Detail, RecordedCall},
    excerpt::Encoding,
    unmasking::OutputText,
};

/// Of a terminal's own call, which can be asked for again and again.
const LATEST_BYTES: u64 = 16 * 1024;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TerminalResult {
    terminal_id: CallId,
    open: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit_code: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    taken_over_by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    screen: Option<String>,
    /// Its start is left out.
    #[serde(skip_serializing_if = "Not::not")]
    truncated: bool,
}

impl TerminalResult {
    pub fn output_texts(&mut self) -> Vec<OutputText<'_>> {
        self.text.iter_mut().chain(&mut self.screen).map(|text| (text, Encoding::Utf8)).collect()
    }

    /// For the terminal's own call.
    pub(super) fn add_latest(record: &RecordedCall, answer: &mut Answer) -> Result<(), LogError> {
        if record.timeline.login().is_some() {
            let end = record.outline.output_bytes(Stream::Stdout);
            let result = Self::read(record, record.outline, end.saturating_sub(LATEST_BYTES)..end, false)?;
            let with_cut = |result: Self| Self {
                truncated: result.truncated || (result.text.is_some() && end > LATEST_BYTES),
                ..result
            };
            answer.detail = result.map(with_cut).map(Detail::Terminal);
        }
        Ok(())
    }

    /// For a send or a read.
    pub(super) fn add_seen(record: &RecordedCall, wants_screen: bool, answer: &mut Answer) -> Result<(), LogError> {
        let outcome = record.timeline.finished().and_then(|finished| finished.result.as_ref());
        if let (Some(Outcome::Terminal(seen)), Some(terminal)) = (outcome, &record.sources.parent) {
            answer.detail = Self::read(record, terminal, seen.from..seen.to, wants_screen)?.map(Detail::Terminal);
        }
        Ok(())
    }

    /// None once its output is erased.
    fn read(
        RecordedCall { reader, sources, .. }: &RecordedCall,
        terminal: &Outline,
        new: Range<u64>,
        wants_screen: bool,
    ) -> Result<Option<Self>, LogError> {
        let timeline =
            Timeline::of(reader, &terminal.call, &terminal.steps)?.filter(|_| !terminal.call.output_erased());
        let Some((size, timeline)) = timeline.and_then(|timeline| Some((timeline.terminal_size()?, timeline))) else {
            return Ok(None);
        };
        let shown = match wants_screen {
            true => News::Screen(Screen::at(reader, &terminal.stdout, size, new.end)?.text()),
            false => news(reader, &terminal.stdout, size, new)?,
        };
        let (mut text, is_screen, is_cut) = match shown {
            News::Text { text, is_cut } => (text, false, is_cut),
            News::Screen(screen) => (screen, true, false),
        };
        // A quote, a backslash and a newline take two bytes in JSON.
        let room = (sources.budget.json_bytes / 2).min(sources.budget.bytes.try_into().unwrap_or(usize::MAX));
        let excess = text.drain(..text.ceil_char_boundary(text.len().saturating_sub(room))).count();
        let (screen, text) = if is_screen { (Some(text), None) } else { (None, Some(text)) };
        Ok(Some(Self {
            terminal_id: terminal.call.id,
            open: !terminal.call.status.is_final(),
            exit_code: timeline.finished().and_then(|finished| finished.command_end()?.exit_code),
            taken_over_by: timeline.taken_over_by().map(str::to_owned),
            text,
            screen,
            truncated: is_cut || excess > 0,
        }))
    }
}
