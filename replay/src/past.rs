//! The projections as they were at an earlier point of the log.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use sshledger_events::{Header, LogError, Reader, Seq, StoredEvent, Time};
use sshledger_projections::State;

use crate::{Damage, Evidence, evidence::scan_headers};

/// An event at exactly this point has happened.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Point {
    Seq(Seq),
    Time(Time),
}

#[derive(Default)]
pub struct Past {
    pub state: State,
    /// None before the first event.
    pub latest: Option<Header>,
}

pub fn state_at(evidence: &impl Evidence, point: Point) -> Result<Past, Damage> {
    // This fails unless the log extends its checkpoint, which the fold below does not check.
    let runs: Vec<_> = evidence.look(|state| state.clock.ordered_runs().collect())?;
    let end = match point {
        Point::Seq(seq) => seq.saturating_add(1),
        Point::Time(time) => end_at(evidence.reader(), &runs, time)?,
    };
    fold(evidence.reader(), |header| header.seq < end)
}

/// The event after those that had happened by `time`. Where the clock was set back, the log passes a time more than
/// once, and the pass with the nearest event before it is taken: any other is likely a jump of the clock.
fn end_at(reader: &Reader, runs: &[Range<Seq>], time: Time) -> Result<Seq, LogError> {
    let mut passes = Vec::new();
    for run in runs {
        let happened = events_between(reader, run, None, Some(Time(time.0.saturating_add(1))))?;
        if !happened.is_empty() {
            // A bundle may hide that event.
            passes.push((reader.header(happened.end - 1).ok().map(|header| header.time), happened.end));
        }
    }
    Ok(passes.into_iter().max().map_or(0, |(_, end)| end))
}

/// The events of `run` from `since` up to but not at `until`. Time must not run backwards within it.
pub fn events_between(
    reader: &Reader,
    run: &Range<Seq>,
    since: Option<Time>,
    until: Option<Time>,
) -> Result<Range<Seq>, LogError> {
    let run = run.start..run.end.min(reader.end()?);
    let place = |time: Option<Time>| time.map(|time| first_event_at(reader, run.clone(), time)).transpose();
    Ok(place(since)?.unwrap_or(run.start)..place(until)?.unwrap_or(run.end))
}

/// Or the end of `run`, if all of it is earlier. It allows for the gaps of a bundle.
fn first_event_at(reader: &Reader, run: Range<Seq>, time: Time) -> Result<Seq, LogError> {
    enum Found {
        Event(Seq, Time),
        Failure(LogError),
    }
    impl From<LogError> for Found {
        fn from(error: LogError) -> Self {
            Self::Failure(error)
        }
    }
    let stop_at =
        |event: StoredEvent| Err(Found::Event(event.seq, event.header().map_err(LogError::event(event.seq))?.time));
    let (mut low, mut high) = (run.start, run.end);
    while low < high {
        let middle = low + (high - low) / 2;
        match reader.scan_headers(middle..high, stop_at) {
            Err(Found::Failure(error)) => return Err(error),
            Err(Found::Event(seq, its_time)) if its_time < time => low = seq + 1,
            _ => high = middle,
        }
    }
    Ok(low)
}

/// Folds events up to the first that has not `happened`.
pub(crate) fn fold(reader: &Reader, happened: impl Fn(&Header) -> bool) -> Result<Past, Damage> {
    let mut past = Past::default();
    let scanned = scan_headers(reader, 0..Seq::MAX, |event| {
        let header = event.header().map_err(|cause| Damage::from(LogError::Event { seq: event.seq, cause }))?;
        if !happened(&header) {
            return Err(None);
        }
        let whole = State::reads_body(header.kind).then(|| reader.event(header.seq));
        past.state.apply(&header, whole.transpose().map_err(Damage::from)?.as_ref().map(|(_, body)| body));
        past.latest = Some(header);
        Ok::<_, Option<Damage>>(())
    });
    scanned.err().flatten().map_or(Ok(past), Err)
}
