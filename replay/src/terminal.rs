//! A terminal's recorded output as a person would have seen it. Agents, the console and `replay` all get it from here.

use std::{num::NonZeroU16, ops::Range};

use sshledger_events::{Action, Body, LogError, Reader, TerminalSize};
use sshledger_projections::ChunkRef;

use crate::{Timeline, read_output};

/// A screen is drawn from so much of the output before it.
const SCREEN_BYTES: u64 = 512 * 1024;
/// New text is cut to its last lines.
const MOST_LINES: usize = 2000;
const TEXT_BYTES: u64 = 128 * 1024;
/// How far back the start of a line is looked for.
const LINE_BYTES: u64 = 4096;

pub struct Screen(vt100::Parser);

/// What is new on a terminal.
pub enum News {
    Text {
        text: String,
        is_cut: bool,
    },
    /// A program draws on the whole screen, so its bytes are no lines.
    Screen(String),
}

impl Timeline {
    /// The largest that it has had. None if the call is no terminal.
    pub fn terminal_size(&self) -> Option<TerminalSize> {
        let Action::TerminalOpen(open) = &self.request.action else { return None };
        let sizes = self
            .events
            .iter()
            .filter_map(|(_, body)| if let Body::TerminalResized(size) = body { Some(size) } else { None });
        Some(sizes.fold(open.size, |all, size| TerminalSize {
            columns: all.columns.max(size.columns),
            rows: all.rows.max(size.rows),
        }))
    }

    /// The person who has taken its terminal over.
    pub fn taken_over_by(&self) -> Option<&str> {
        let mut latest = self
            .events
            .iter()
            .rev()
            .filter_map(|(_, body)| if let Body::TakenOver(taken) = body { Some(taken) } else { None });
        latest.next().filter(|taken| !taken.handed_back).map(|taken| taken.by.name.as_str())
    }
}

impl Screen {
    pub fn new(size: TerminalSize) -> Self {
        let TerminalSize { columns, rows } = TerminalSize::nearest(size.columns.into(), size.rows.into());
        Self::with(rows, columns)
    }

    fn with(rows: u16, columns: u16) -> Self {
        let [rows, columns] = [rows, columns].map(|count| NonZeroU16::new(count).unwrap_or(NonZeroU16::MIN));
        Self(vt100::Parser::new(rows, columns, 0))
    }

    /// As it was after `end` bytes of output.
    pub fn at(reader: &Reader, chunks: &[ChunkRef], size: TerminalSize, end: u64) -> Result<Self, LogError> {
        let mut screen = Self::new(size);
        screen.feed(&read_output(reader, chunks, end.saturating_sub(SCREEN_BYTES)..end)?);
        Ok(screen)
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.0.process(bytes);
    }

    pub fn text(&self) -> String {
        let lines: Vec<_> = self.0.screen().contents().lines().map(|line| line.trim_end().to_owned()).collect();
        lines.join("\n").trim_end().into()
    }

    /// With no escape but those for colours.
    pub fn coloured(&self) -> String {
        self.0.screen().contents_formatted_basic()
    }

    /// Feeds it, and gives what makes a real terminal show the same. That only moves the cursor, erases and colours.
    pub fn redraw(&mut self, bytes: &[u8]) -> String {
        let before = self.0.screen().clone();
        self.feed(bytes);
        self.0.screen().contents_diff(&before)
    }

    /// With the rows that it has wrapped over.
    fn cursor_line(&self) -> String {
        let (screen, (row, column)) = (self.0.screen(), self.0.screen().cursor_position());
        let first = (0..row).rev().take_while(|row| screen.row_wrapped(*row)).last().unwrap_or(row);
        let last = (row..screen.size().0.get()).find(|row| !screen.row_wrapped(*row)).unwrap_or(row);
        let line = screen.contents_between(first, 0, last, screen.size().1.get());
        let before_cursor = usize::from(row - first) * usize::from(screen.size().1.get()) + usize::from(column);
        format!("{:before_cursor$}", line.trim_end())
    }
}

/// The line that the cursor was on after `end` bytes of output.
pub fn cursor_line(reader: &Reader, chunks: &[ChunkRef], size: TerminalSize, end: u64) -> Result<String, LogError> {
    let mut screen = Screen::new(size);
    screen.feed(&read_output(reader, chunks, end.saturating_sub(LINE_BYTES)..end)?);
    Ok(screen.cursor_line())
}

/// New text begins with the whole of the line that it goes on from.
pub fn news(reader: &Reader, chunks: &[ChunkRef], size: TerminalSize, new: Range<u64>) -> Result<News, LogError> {
    let screen = Screen::at(reader, chunks, size, new.end)?;
    let start = new.start.max(new.end.saturating_sub(TEXT_BYTES));
    let (before, bytes) = (
        read_output(reader, chunks, start.saturating_sub(LINE_BYTES)..start)?,
        read_output(reader, chunks, start..new.end)?,
    );
    if bytes.is_empty() {
        return Ok(News::Text { text: String::new(), is_cut: false });
    } else if screen.0.screen().alternate_screen() || places_the_cursor(&bytes) {
        return Ok(News::Screen(screen.text()));
    }
    let bytes = [before.rsplit(|byte| *byte == b'\n').next().unwrap_or_default(), &bytes].concat();
    let columns = screen.0.screen().size().1.get();
    let rows: usize = bytes.split(|byte| *byte == b'\n').map(|line| 1 + line.len() / usize::from(columns)).sum();
    let mut tall = Screen::with(rows.clamp(2, MOST_LINES) as u16, columns);
    tall.feed(&bytes);
    Ok(News::Text { text: tall.text(), is_cut: start > new.start || rows > MOST_LINES })
}

fn places_the_cursor(bytes: &[u8]) -> bool {
    let ends = memchr::memmem::find_iter(bytes, b"\x1b[")
        .map(|at| bytes.iter().skip(at + 2).find(|byte| !b"0123456789;".contains(byte)));
    ends.flatten().any(|end| b"Hfd".contains(end))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SMALL: TerminalSize = TerminalSize { columns: 20, rows: 5 };

    #[test]
    fn the_cursors_line_is_whole_and_keeps_the_space_after_a_prompt() {
        for (output, line) in [
            ("one\r\n$ ", "$ "),
            ("$ lx\x08s", "$ ls"),
            ("$ echo 0123456789 0123456789", "$ echo 0123456789 0123456789"),
        ] {
            let mut screen = Screen::new(SMALL);
            screen.feed(output.as_bytes());
            assert_eq!(screen.cursor_line(), line);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_output_panics_or_gets_a_command_through_to_a_real_terminal(
            pieces in prop::collection::vec("\x1b\\[[?]?[0-9]{0,5}(;[0-9]{0,5})?[@-~]|\x1b\\]52;c;QQ==\x07|\x1b[0-~]|[\x00-\x1f]|[a語\u{301}]{1,25}", 0..60),
        ) {
            let mut screen = Screen::new(SMALL);
            let drawn: String = pieces.iter().map(|piece| screen.redraw(piece.as_bytes())).collect();
            prop_assert!(!drawn.contains("\x1b]") && !drawn.contains('\x07'));
            prop_assert!(!(screen.text() + &screen.cursor_line()).contains('\x1b'));
        }
    }
}
