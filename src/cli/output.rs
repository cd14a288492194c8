//! Printing. Data goes to standard output and messages to standard error, and no one's text can steer the terminal.

use std::{io, io::Write};

use comfy_table::{Table, presets};
use serde::Serialize;
use sshledger_events::Time;
pub use sshledger_replay::visible::visible;
use sshledger_replay::{
    Spreadsheet, Tabular,
    visible::{escape_hidden_in_json, is_hidden},
};

use super::Usage;

/// A table's cell is cut here. `show` and `--json` have the whole.
const CELL_CHARACTERS: usize = 72;

pub struct Output {
    pub json: bool,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Csv {
    /// Write CSV, in which no cell can pass for a formula
    #[arg(long)]
    csv: bool,
}

impl Csv {
    /// None unless it was asked for.
    pub(super) fn sheet<T>(self, out: &Output) -> Result<Option<Spreadsheet<T>>, Usage> {
        if self.csv && out.json {
            Err(Usage("give --csv or --json, not both".into()))
        } else {
            Ok(self.csv.then(Spreadsheet::default))
        }
    }
}

impl Output {
    /// One thing: as JSON, or as the text that `for_people` makes, in which others' words must be made `visible`.
    pub fn show<T: Serialize>(&self, thing: &T, for_people: impl FnOnce(&T) -> String) -> io::Result<()> {
        if self.json { json(thing) } else { line(&for_people(thing)) }
    }

    /// The result of a change: JSON if asked for, and else only a message.
    pub fn done<T: Serialize>(&self, thing: &T, message: &str) -> io::Result<()> {
        note(&visible(message));
        if self.json { json(thing) } else { Ok(()) }
    }

    pub fn table<T: Serialize, const N: usize>(
        &self,
        rows: &[T],
        if_empty: &str,
        titles: [&str; N],
        cells: impl Fn(&T) -> [String; N],
    ) -> io::Result<()> {
        self.table_by_gateway(rows, if_empty, titles, |row| (None, cells(row)))
    }

    /// Rows from an archive get a first column for their gateway.
    pub fn table_by_gateway<T: Serialize, const N: usize>(
        &self,
        rows: &[T],
        if_empty: &str,
        titles: [&str; N],
        cells: impl Fn(&T) -> (Option<String>, [String; N]),
    ) -> io::Result<()> {
        self.lay_out(rows, if_empty, titles, cells, shortened)
    }

    /// As `table_by_gateway`, or as CSV. No cell is cut, since no other command shows these rows in full.
    pub fn listing<T: Tabular, const N: usize>(
        &self,
        format: Csv,
        rows: &[T],
        if_empty: &str,
        titles: [&str; N],
        cells: impl Fn(&T) -> (Option<String>, [String; N]),
    ) -> anyhow::Result<()> {
        let Some(mut sheet) = format.sheet(self)? else {
            return Ok(self.lay_out(rows, if_empty, titles, cells, visible)?);
        };
        rows.iter().try_for_each(|row| bytes(&sheet.add(row)?))?;
        Ok(bytes(&sheet.finish()?)?)
    }

    fn lay_out<T: Serialize, const N: usize>(
        &self,
        rows: &[T],
        if_empty: &str,
        titles: [&str; N],
        cells: impl Fn(&T) -> (Option<String>, [String; N]),
        shown: fn(&str) -> String,
    ) -> io::Result<()> {
        if self.json {
            return rows.iter().try_for_each(json);
        }
        if rows.is_empty() {
            note(if_empty);
            return Ok(());
        }
        let mut table = Table::new();
        let lead = rows.first().and_then(|row| cells(row).0).map(|_| "GATEWAY");
        table.load_preset(presets::NOTHING).set_header(lead.into_iter().chain(titles));
        for (gateway, cells) in rows.iter().map(cells) {
            table.add_row(gateway.into_iter().chain(cells).map(|cell| shown(&cell)));
        }
        table.column_iter_mut().for_each(|column| {
            column.set_padding((0, 2));
        });
        line(&table.trim_fmt())
    }
}

/// Labelled values, one below the other. Empty ones are left out, and further lines of one stand behind a bar.
pub fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let mut lines = Vec::new();
    for (label, value) in fields.into_iter().filter(|(_, value)| !value.is_empty()) {
        let bar = if value.contains('\n') { "│ " } else { "" };
        for (index, part) in value.split('\n').enumerate() {
            lines.push(format!("{:<11} {bar}{}", if index == 0 { label } else { "" }, visible(part)));
        }
    }
    lines.join("\n")
}

pub fn shortened(text: &str) -> String {
    visible(&sshledger_replay::visible::shortened(text, CELL_CHARACTERS))
}

/// For people: to the second, in the user's zone.
pub fn time(time: Time) -> String {
    sshledger_admin::human::show_time(time, &jiff::tz::TimeZone::system())
}

/// What a line from an archive begins with.
pub fn lead(gateway: &Option<String>) -> String {
    or_blank(gateway.as_ref().map(|name| format!("{}  ", visible(name))))
}

pub fn or_blank(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub fn json<T: Serialize>(value: &T) -> io::Result<()> {
    let plain = serde_json::to_string(value)?;
    line(&if plain.contains(is_hidden) { escape_hidden_in_json(&plain) } else { plain })
}

pub fn line(text: &str) -> io::Result<()> {
    writeln!(io::stdout().lock(), "{text}")
}

pub fn bytes(bytes: &[u8]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(bytes).and_then(|()| out.flush())
}

pub fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| note(&visible(&format!("Warning: {warning}"))));
}

pub fn note(text: &str) {
    // With standard error closed there is no one left to tell.
    let _ = writeln!(io::stderr().lock(), "{text}");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_cannot_be_seen_is_spelled_out() {
        assert_eq!(
            visible("a\u{1b}[2J\r\u{202e}b\u{200b}\u{a0}\u{9b}é 日\n"),
            "a<U+001B>[2J<U+000D><U+202E>b<U+200B><U+00A0><U+009B>é 日↵"
        );
    }

    #[test]
    fn a_second_line_cannot_pass_for_another_field() {
        assert_eq!(
            fields([("reason", "x\nsudo        no".into()), ("cwd", String::new())]),
            "reason      │ x\n            │ sudo        no"
        );
    }
}
