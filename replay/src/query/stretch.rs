//! A bounded part of a call's output. Both streams count as one, in the order in which they were recorded.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sshledger_events::{CallId, Stream};
use sshledger_projections::{ChunkRef, Outline};

use super::{QueryError, show::outline};
use crate::{Evidence, Timeline, read_output, terminal::Screen};

const MOST_BYTES: u64 = 64 * 1024;
const MOST_PIECES: usize = 1000;
const MOST_SCREENS: usize = 32;
/// Enough to find the colour in force, and the start of a character or an escape that a border cuts.
const LEAD_BYTES: u64 = 2048;

/// At most `bytes` of what lies between `from` and `until`: the start of it, or with `back` the end.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Window {
    from: u64,
    until: Option<u64>,
    back: bool,
    bytes: Option<u64>,
    screens: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Stretch {
    pub range: Range<u64>,
    pub total: u64,
    /// More may come.
    pub open: bool,
    /// What comes just before it in each stream.
    pub lead: Vec<(Stream, Bytes)>,
    pub pieces: Vec<Piece>,
    /// For a terminal, where they were asked for: its screen after each piece, or with `back` after the last alone.
    #[serde(default)]
    pub screens: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Piece {
    pub stream: Stream,
    /// From the call's request.
    pub ms: u64,
    pub data: Bytes,
    /// Nothing follows it in its stream, or ever will.
    pub last: bool,
}

/// A chunk, with where it starts in both streams together, and in its own.
struct Placed {
    chunk: ChunkRef,
    stream: Stream,
    start: u64,
    offset: u64,
}

impl Window {
    pub fn read(&self, evidence: &impl Evidence, id: CallId) -> Result<Stretch, QueryError> {
        // Asked first, so that no output can follow an answer which says that none will.
        let open = evidence.look(|state| {
            state.history.get(id).is_some_and(|call| !call.status.is_final())
                || state.jobs.started_by(id).is_some_and(|job| !job.state.has_ended())
        })?;
        let (outline, reader) = (outline(evidence, id)?, evidence.reader());
        if let Some(erasure) = &outline.erasure {
            return Err(QueryError::Erased(erasure.as_ref().into()));
        }
        let (placed, total) = place(&outline);
        let (range, inside) = self.choose(&placed, total);
        let (mut lead, mut pieces) = (Vec::<(Stream, Bytes)>::new(), Vec::new());
        for &Placed { chunk, stream, start, offset } in inside {
            let part = range.start.saturating_sub(start)..(range.end - start).min(chunk.length.into());
            if lead.iter().all(|(known, _)| *known != stream) {
                let before = (offset + part.start).saturating_sub(LEAD_BYTES)..offset + part.start;
                lead.push((stream, read_output(reader, outline.chunks(stream), before)?.into()));
            }
            pieces.push(Piece {
                stream,
                ms: reader.header(chunk.seq)?.time.since(outline.call.requested_at).as_millis() as u64,
                last: !open && outline.chunks(stream).last() == Some(&chunk) && part.end == u64::from(chunk.length),
                data: read_output(reader, &[chunk], part)?.into(),
            });
        }
        let mut screens = Vec::new();
        let timeline = if self.screens { Timeline::of(reader, &outline.call, &outline.steps)? } else { None };
        if let Some(size) = timeline.and_then(|timeline| timeline.terminal_size()) {
            let mut screen = Screen::at(reader, &outline.stdout, size, range.start)?;
            for (place, piece) in pieces.iter().enumerate() {
                screen.feed(&piece.data);
                screens.push(if self.back && place + 1 < pieces.len() { String::new() } else { screen.coloured() });
            }
        }
        Ok(Stretch { range, total, open, lead, pieces, screens })
    }

    fn choose<'a>(&self, placed: &'a [Placed], total: u64) -> (Range<u64>, &'a [Placed]) {
        let bytes = self.bytes.unwrap_or(MOST_BYTES).min(MOST_BYTES);
        let end = self.until.unwrap_or(total).min(total);
        let start = self.from.min(end);
        let range = if self.back { start.max(end.saturating_sub(bytes))..end } else { start..end.min(start + bytes) };
        let end_of = |each: &Placed| each.start + u64::from(each.chunk.length);
        let inside = placed.partition_point(|each| end_of(each) <= range.start)
            ..placed.partition_point(|each| each.start < range.end);
        let inside = placed.get(inside).filter(|_| !range.is_empty()).unwrap_or_default();
        let most = if self.screens { MOST_SCREENS } else { MOST_PIECES };
        let kept = if self.back { inside.rchunks(most).next() } else { inside.chunks(most).next() };
        match kept.and_then(|kept| Some((kept.first()?, kept.last()?, kept))) {
            Some((first, last, kept)) => (range.start.max(first.start)..range.end.min(end_of(last)), kept),
            None => (range, &[]),
        }
    }
}

fn place(outline: &Outline) -> (Vec<Placed>, u64) {
    let mut placed = Vec::new();
    for stream in [Stream::Stdout, Stream::Stderr] {
        let mut offset = 0;
        for &chunk in outline.chunks(stream) {
            placed.push(Placed { chunk, stream, start: 0, offset });
            offset += u64::from(chunk.length);
        }
    }
    placed.sort_by_key(|each| each.chunk.seq);
    let mut total = 0;
    for each in &mut placed {
        each.start = total;
        total += u64::from(each.chunk.length);
    }
    (placed, total)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_in_either_direction_join_up_and_stay_small() {
        for length in [1, 100, 256 * 1024] {
            let chunk = |seq| Placed {
                chunk: ChunkRef { seq, length },
                stream: Stream::Stdout,
                start: seq * u64::from(length),
                offset: 0,
            };
            let (placed, total): (Vec<_>, _) = ((0..2500).map(chunk).collect(), 2500 * u64::from(length));
            let (mut from, mut until) = (0, total);
            while from < total {
                let (range, inside) = Window { from, ..Window::default() }.choose(&placed, total);
                assert!(
                    range.start == from && range.end - from <= MOST_BYTES && (1..=MOST_PIECES).contains(&inside.len())
                );
                from = range.end;
            }
            while until > 0 {
                let (range, inside) =
                    Window { until: Some(until), back: true, ..Window::default() }.choose(&placed, total);
                assert!(
                    range.end == until
                        && until - range.start <= MOST_BYTES
                        && (1..=MOST_PIECES).contains(&inside.len())
                );
                until = range.start;
            }
            assert!(Window { from: u64::MAX, ..Window::default() }.choose(&placed, total).1.is_empty());
        }
    }
}
