//! Calls as CSV.

use std::io;

use serde_json::Value;

use crate::{HistoryRow, visible::visible};

/// Named as in `--json`.
const COLUMNS: [&str; 33] = [
    "callId",
    "requestedAt",
    "tool",
    "connection",
    "agent",
    "command",
    "sudo",
    "reason",
    "status",
    "exitCode",
    "error",
    "decidedBy",
    "startedAt",
    "finishedAt",
    "durationMs",
    "sessionId",
    "sessionLabel",
    "workSessionId",
    "erased",
    "outcome",
    "succeeded",
    "signal",
    "mayStillRun",
    "droppedBytes",
    "owner",
    "account",
    "runAs",
    "cwd",
    "path",
    "resolvedPath",
    "firstApprover",
    "ticket",
    "secrets",
];

/// The titles wait for the first row, so that a command which fails writes nothing.
#[derive(Default)]
pub struct Spreadsheet {
    has_titles: bool,
}

impl Spreadsheet {
    /// The lines that the row adds.
    pub fn add(&mut self, row: &HistoryRow) -> io::Result<Vec<u8>> {
        // Rows from an archive end with their gateway.
        let last = row.gateway.as_ref().map(|_| "gateway");
        let mut lines = self.titles(last)?;
        let erased = row.erased.as_ref().map(ToString::to_string);
        let secrets = row.secrets.join(" ");
        let mut row = serde_json::to_value(row)?;
        (row["erased"], row["secrets"]) = (erased.into(), secrets.into());
        lines.extend(line(COLUMNS.into_iter().chain(last).map(|column| match &row[column] {
            Value::Null => String::new(),
            Value::String(text) => inert(text),
            other => other.to_string(),
        }))?);
        Ok(lines)
    }

    /// The titles, if there was no row.
    pub fn finish(mut self) -> io::Result<Vec<u8>> {
        self.titles(None)
    }

    fn titles(&mut self, last: Option<&str>) -> io::Result<Vec<u8>> {
        if std::mem::replace(&mut self.has_titles, true) {
            Ok(Vec::new())
        } else {
            line(COLUMNS.into_iter().chain(last))
        }
    }
}

fn line(cells: impl IntoIterator<Item: AsRef<[u8]>>) -> io::Result<Vec<u8>> {
    let mut line = csv::WriterBuilder::new().buffer_capacity(256).from_writer(Vec::new());
    line.write_record(cells)?;
    line.into_inner().map_err(csv::IntoInnerError::into_error)
}

/// Puts `'` where a formula would begin. That includes after a `;`, which ends a cell in many locales.
fn inert(text: &str) -> String {
    const SIGNS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
    let shown = visible(text);
    let parts = shown.split(';').map(|part| {
        if part.trim_start_matches([' ', '"']).starts_with(SIGNS) { format!("'{part}") } else { part.to_owned() }
    });
    parts.collect::<Vec<_>>().join(";")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_begins_a_formula() {
        assert_eq!(
            ["=1+1", " @x", "-1", "\t=1", "a\n=1", "a;+1", "a; ls -l"].map(inert),
            ["'=1+1", "' @x", "'-1", "<U+0009>=1", "a↵=1", "a;'+1", "a; ls -l"]
        );
    }
}
