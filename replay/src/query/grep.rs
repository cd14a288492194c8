//! Searching commands and recorded output.

use regex::bytes::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};
use sshledger_events::{Action, CallId, Stream, Time};

use super::{QueryError, Rows, show::outline};
use crate::{Evidence, Filter, Found, Hit, LineSearch, Order, each_call, visit_output};

#[derive(Debug, Serialize, Deserialize)]
pub struct Search {
    pub pattern: String,
    pub fixed: bool,
    pub ignore_case: bool,
    pub commands_only: bool,
    pub filter: Filter,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum GrepRow {
    Match(Match),
    /// A call of which some or all could not be searched.
    Erased,
    /// A call of which the log never had all the output.
    Incomplete(CallId),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Match {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<String>,
    pub call_id: CallId,
    pub connection: Option<String>,
    pub agent: String,
    pub requested_at: Time,
    /// `command`, `input`, `script`, `stdout` or `stderr`.
    pub source: String,
    pub line: u64,
    pub offset: u64,
    pub text: String,
}

impl Search {
    pub fn reads_output(&self) -> bool {
        !self.commands_only && self.regex().is_ok()
    }

    pub fn run(&self, evidence: &impl Evidence, rows: &Rows) -> Result<(), QueryError> {
        let regex = self.regex()?;
        let progress = &mut |done, all| Ok(rows.progress(done, all)?);
        let unsearched = each_call::<QueryError>(evidence, &self.filter, Order::OldestFirst, progress, |found| {
            let action = found.timeline.as_ref().map(|timeline| &timeline.request.action);
            let events = found.timeline.iter().flat_map(|timeline| &timeline.events);
            let streamed: String = events
                .filter_map(|(_, body)| {
                    if let sshledger_events::Body::InputSent(sent) = body { Some(&sent.text[..]) } else { None }
                })
                .collect();
            let texts = [
                ("command", action.map(|_| &found.row.command[..])),
                ("command", found.row.meaning.as_deref()),
                ("input", action.and_then(Action::input).or(Some(&streamed))),
                ("script", action.and_then(Action::script).map(|script| &script.content[..])),
            ];
            for (source, text) in texts {
                let (mut search, mut send) = (LineSearch::new(&regex), sender(rows, &found, source));
                search.feed(text.unwrap_or_default().as_bytes(), &mut send)?;
                search.finish(&mut send)?;
            }
            if self.commands_only {
                return Ok(if found.timeline.is_none() { rows.send(&GrepRow::Erased) } else { Ok(()) }?);
            }
            let outline = outline(evidence, found.call.id)?;
            if outline.erasure.is_some() {
                return Ok(rows.send(&GrepRow::Erased)?);
            }
            if found.row.missing_output().is_some() {
                rows.send(&GrepRow::Incomplete(found.call.id))?;
            }
            for stream in [Stream::Stdout, Stream::Stderr] {
                let (mut search, mut send) = (LineSearch::new(&regex), sender(rows, &found, stream.name()));
                let chunks = outline.chunks(stream);
                visit_output(evidence.reader(), chunks, 0..u64::MAX, |bytes| search.feed(bytes, &mut send))?;
                search.finish(&mut send)?;
            }
            Ok(())
        })?;
        Ok((0..unsearched).try_for_each(|_| rows.send(&GrepRow::Erased))?)
    }

    fn regex(&self) -> Result<Regex, regex::Error> {
        let pattern = if self.fixed { regex::escape(&self.pattern) } else { self.pattern.clone() };
        RegexBuilder::new(&pattern).case_insensitive(self.ignore_case).build()
    }
}

fn sender(rows: &Rows, Found { row, .. }: &Found, source: &str) -> impl FnMut(Hit) -> Result<(), QueryError> {
    move |Hit { line, offset, text }| {
        Ok(rows.send(&GrepRow::Match(Match {
            gateway: row.gateway.clone(),
            call_id: row.call_id,
            connection: row.connection.clone(),
            agent: row.agent.clone(),
            requested_at: row.requested_at,
            source: source.into(),
            line,
            offset,
            text,
        }))?)
    }
}
