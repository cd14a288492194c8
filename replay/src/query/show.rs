//! One call: its timeline, or its output.

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use serde::{Deserialize, Serialize};
use sshledger_events::{CallId, Decision, Stream, explain};
use sshledger_projections::Outline;

use super::{EventRow, LookupError, QueryError, Rows};
use crate::{Evidence, Found, HistoryRow, JobOutline, JobRow, Timeline, calls::CallSnapshot, recall, visit_output};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CallRecord {
    #[serde(flatten)]
    pub call: HistoryRow,
    /// The latest decision by the rules.
    #[serde(flatten)]
    pub decision: Option<Decision>,
    pub why: Option<String>,
    pub stdout_bytes: u64,
    pub stderr_bytes: u64,
    /// What it replaced in a file is kept.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub revertible: bool,
    /// The job that it started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<JobRow>,
    /// Of a group: the call of each host.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<HistoryRow>,
    /// Its own events, its job's, and the SSH login that carried it.
    pub events: Vec<EventRow>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct OutputPiece {
    pub base64: String,
}

pub fn record(evidence: &impl Evidence, id: CallId) -> Result<CallRecord, QueryError> {
    let (outline, timeline) =
        recall(evidence, id)?.ok_or(LookupError::NotFound { kind: "call", wanted: id.to_string() })?;
    let (reader, timeline) = (evidence.reader(), timeline.as_ref());
    let mut events = Vec::new();
    for seq in outline.steps.iter().copied().filter(|_| timeline.is_some()).chain(timeline.and_then(Timeline::login)) {
        let (header, body) = reader.event(seq)?;
        events.push(EventRow::new(&header, Some(&body)));
    }
    let chunks = outline.stdout.iter().chain(&outline.stderr).map(|chunk| chunk.seq).chain(outline.replaced);
    for seq in chunks.chain(outline.steps.iter().copied().filter(|_| timeline.is_none())) {
        events.push(EventRow::new(&reader.header(seq)?, None));
    }
    let job = evidence.look(|state| JobOutline::of(state, &state.jobs.started_by(id)?))?;
    let job = job.map(|job| job.read(reader)).transpose()?;
    if let Some(job) = &job {
        events.extend(job.events.iter().map(|(header, body)| EventRow::new(header, Some(body))));
        for seq in job.outline.steps.iter().filter(|_| job.outline.erased) {
            events.push(EventRow::new(&reader.header(*seq)?, None));
        }
    }
    events.sort_by_key(|event| event.seq);
    let decision = timeline.and_then(Timeline::decided).map(|decided| decided.decision.clone());
    let (configuration, snapshot) = evidence.look(|state| {
        (state.configuration.clone(), CallSnapshot::new(state, &state.history.get(id).unwrap_or(outline.call)))
    })?;
    let Found { row, members, .. } = snapshot.read(evidence, &configuration)?;
    Ok(CallRecord {
        call: row,
        members,
        why: decision.as_ref().map(explain),
        decision,
        stdout_bytes: outline.output_bytes(Stream::Stdout),
        stderr_bytes: outline.output_bytes(Stream::Stderr),
        revertible: outline.replaced.is_some() && outline.erasure.is_none(),
        job: job.map(|job| job.row()),
        events,
    })
}

pub fn output(evidence: &impl Evidence, id: CallId, stream: Stream, rows: &mut Rows) -> Result<(), QueryError> {
    let unerased = || match outline(evidence, id)? {
        Outline { erasure: Some(erasure), .. } => Err(QueryError::Erased(erasure.as_ref().into())),
        outline => Ok(outline),
    };
    let sent = visit_output(evidence.reader(), unerased()?.chunks(stream), 0..u64::MAX, |bytes| {
        Ok(rows.send(&OutputPiece { base64: BASE64.encode(bytes) })?)
    });
    // It may have been erased while it was being read.
    sent.or_else(|error| unerased().and(Err(error)))
}

pub fn outline(evidence: &impl Evidence, id: CallId) -> Result<Outline, QueryError> {
    Ok(evidence
        .look(|state| state.outline(id))?
        .ok_or(LookupError::NotFound { kind: "call", wanted: id.to_string() })?)
}
