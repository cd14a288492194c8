//! The log as records for a SIEM, a line each, and then the latest checkpoint.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use sshledger_events::{ExportFormat, Time};

use super::{QueryError, Rows};
use crate::{Evidence, Exporter, Record, events_between};

const EVENTS_PER_PROGRESS: u64 = 4096;

#[derive(Debug, Serialize, Deserialize)]
pub struct ExportOrder {
    pub format: ExportFormat,
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub output: bool,
}

impl ExportOrder {
    pub fn fill(&self, evidence: &impl Evidence, rows: &Rows) -> Result<(), QueryError> {
        // First, so that the checkpoint covers no event that the export lacks.
        let (note, reader) = (evidence.anchors()?.checkpoint, evidence.reader());
        let runs: Vec<_> = evidence.look(|state| state.clock.ordered_runs().collect())?;
        let mut line = Vec::new();
        let mut send = |record: &Record| {
            line.clear();
            record.write(self.format, usize::MAX, &mut line);
            rows.send_line(&line).map(|()| true).map_err(QueryError::from)
        };
        for run in runs {
            let Range { start, end } = events_between(reader, &run, self.since, self.until)?;
            let mut exporter = Exporter::new(evidence, start, self.output)?;
            while exporter.next() < end {
                rows.progress(exporter.next() - start, end - start)?;
                exporter.advance(evidence, end.min(exporter.next() + EVENTS_PER_PROGRESS), &mut send)?;
            }
        }
        let note = note.ok_or(QueryError::NoCheckpoint)?;
        Exporter::checkpoint(evidence, &note, |record, _| send(record))?.transpose().map(drop)
    }
}
