//! Rows as CSV.

use std::{io, marker::PhantomData};

use serde::Serialize;
use serde_json::Value;

use crate::{HistoryRow, visible::visible};

pub trait Tabular: Serialize {
    /// Named as in `--json`.
    const COLUMNS: &[&str];

    fn cells(&self) -> serde_json::Result<Value> {
        serde_json::to_value(self)
    }
}

impl Tabular for HistoryRow {
    const COLUMNS: &[&str] = &[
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
        "tags",
        "selfApproved",
        "group",
        "bytes",
        "sha256",
    ];

    fn cells(&self) -> serde_json::Result<Value> {
        let mut cells = serde_json::to_value(self)?;
        cells["erased"] = self.erased.as_ref().map(ToString::to_string).into();
        (cells["secrets"], cells["tags"]) = (self.secrets.join(" ").into(), self.tags.join(" ").into());
        Ok(cells)
    }
}

/// The titles wait for the first row, so that a command which fails writes nothing.
pub struct Spreadsheet<T> {
    has_titles: bool,
    rows: PhantomData<fn(T)>,
}

impl<T> Default for Spreadsheet<T> {
    fn default() -> Self {
        Self { has_titles: false, rows: PhantomData }
    }
}

impl<T: Tabular> Spreadsheet<T> {
    /// The lines that the row adds.
    pub fn add(&mut self, row: &T) -> io::Result<Vec<u8>> {
        let row = row.cells()?;
        // Rows from an archive end with their gateway.
        let last = row.get("gateway").map(|_| "gateway");
        let mut lines = self.titles(last)?;

        lines.extend(line(T::COLUMNS.iter().copied().chain(last).map(|column| match &row[column] {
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
            line(T::COLUMNS.iter().copied().chain(last))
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
