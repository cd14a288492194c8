//! The log as records for a SIEM, a line each, and then the latest checkpoint.

use std::{
    io::{self, BufRead},
    ops::Range,
    sync::mpsc::{self, SyncSender},
    thread,
};

use serde::{Deserialize, Serialize};
use sshledger_events::{ExportFormat, Seq, Time};

use super::{QueryError, Rows};
use crate::{Evidence, Exporter, events_between};

const THREADS: usize = 2;
const BLOCK_EVENTS: usize = 2048;
const PIECE_BYTES: usize = 128 << 10;
/// Room for the records of a usual block.
const PIECES_AHEAD: usize = 32;

/// Some of a block's lines, cut anywhere. None ends the block.
type Piece = Result<Option<Vec<u8>>, QueryError>;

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
        for run in runs {
            self.send_events(evidence, events_between(reader, &run, self.since, self.until)?, rows)?;
        }
        let (note, mut line) = (note.ok_or(QueryError::NoCheckpoint)?, Vec::new());
        let written =
            Exporter::checkpoint(evidence, &note, |record, _| record.write(self.format, usize::MAX, &mut line))?;
        Ok(written.map_or(Ok(()), |_| rows.send_line(&line))?)
    }

    /// Threads take turns at the blocks, and their records are sent in order.
    fn send_events(&self, evidence: &impl Evidence, events: Range<Seq>, rows: &Rows) -> Result<(), QueryError> {
        let blocks =
            events.clone().step_by(BLOCK_EVENTS).map(|first| first..events.end.min(first + BLOCK_EVENTS as u64));
        thread::scope(|scope| {
            let start = |turn| {
                let ((ahead, pieces), blocks) =
                    (mpsc::sync_channel(PIECES_AHEAD), blocks.clone().skip(turn).step_by(THREADS));
                let render =
                    move || self.render(evidence, blocks, &ahead).or_else(|error| ahead.send(Err(error))).is_ok();
                thread::Builder::new().spawn_scoped(scope, render).map(|_| pieces)
            };
            let (threads, mut line) = ((0..THREADS).map(start).collect::<io::Result<Vec<_>>>()?, Vec::new());
            for (block, pieces) in blocks.clone().zip(threads.iter().cycle()) {
                rows.progress(block.start - events.start, events.end - events.start)?;
                while let Some(piece) = pieces.recv().map_err(io::Error::other)?? {
                    let mut rest = &piece[..];
                    while rest.read_until(b'\n', &mut line)? > 0 && line.pop_if(|last| *last == b'\n').is_some() {
                        rows.send_line(&line)?;
                        line.clear();
                    }
                }
            }
            Ok(())
        })
    }

    fn render(
        &self,
        evidence: &impl Evidence,
        blocks: impl Iterator<Item = Range<Seq>>,
        ahead: &SyncSender<Piece>,
    ) -> Result<(), QueryError> {
        let mut blocks = blocks.peekable();
        let Some(first) = blocks.peek() else { return Ok(()) };
        let (mut exporter, mut lines, mut line) =
            (Exporter::new(evidence, first.start, self.output)?, Vec::new(), Vec::new());
        let send = |piece| ahead.send(Ok(piece)).map_err(|_| io::Error::from(io::ErrorKind::BrokenPipe));
        let flush = |lines: &mut Vec<u8>| {
            lines.chunks(PIECE_BYTES).try_for_each(|piece| send(Some(piece.to_vec()))).map(|()| lines.clear())
        };
        for block in blocks {
            exporter.skip_to(evidence, block.start)?;
            let advanced = exporter.advance(evidence, block.end, |record| {
                line.clear();
                record.write(self.format, usize::MAX, &mut line);
                if lines.len() + line.len() >= PIECE_BYTES {
                    flush(&mut lines)?;
                }
                lines.extend_from_slice(&line);
                lines.push(b'\n');
                Ok::<_, QueryError>(true)
            });
            // What comes before damage is sent.
            flush(&mut lines)?;
            advanced?;
            send(None)?;
        }
        Ok(())
    }
}
