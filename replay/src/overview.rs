//! Bounded views of the calls, for a screen: a page of them, and the open ones.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};
use sshledger_events::{Status, Time};
use sshledger_projections::{Call, State};

use crate::{Damage, Evidence, Filter, HistoryRow, calls::CallSnapshot};

/// Rows examined under one look at the projections, which on a running gateway holds its lock.
pub(crate) const STRIDE: usize = 8192;
const BATCH: usize = 64;
/// How far back, and among how many calls that failed, ends that no host confirmed are looked for.
const UNCONFIRMED_AGE: Duration = Duration::from_secs(24 * 3600);
const UNCONFIRMED_DEPTH: usize = 256;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Page {
    /// Newest first.
    pub rows: Vec<HistoryRow>,
    /// Where the next page starts, unless every call has been examined.
    pub next: Option<usize>,
    /// Calls on the way that may match, and of which too much is erased to tell.
    pub unsearched: u64,
}

/// Up to `filter.limit` calls that came before the `before`th. It ends early once its time is used up.
pub fn page(
    evidence: &impl Evidence,
    filter: &Filter,
    before: Option<usize>,
    time_limit: Duration,
) -> Result<Page, Damage> {
    let (configuration, mut left) = evidence.look(|state| (state.configuration.clone(), period(state, filter)))?;
    left.end = left.end.min(before.unwrap_or(usize::MAX));
    let mut unsearched = 0;
    let (admits, start, mut rows) = (filter.on_rows(&configuration), Instant::now(), Vec::new());
    while !left.is_empty() {
        let batch: Vec<_> = evidence.look(|state| {
            let calls =
                left.by_ref().rev().take(STRIDE).filter_map(|slot| Some((slot, state.history.calls().get(slot)?)));
            calls
                .filter(|(_, call)| admits(call))
                .take(BATCH)
                .map(|(slot, call)| (slot, CallSnapshot::new(state, &call)))
                .collect()
        })?;
        for (slot, snapshot) in batch {
            let row = snapshot.read(evidence, &configuration)?.row;
            match filter.on_text(&row) {
                Some(true) if Some(rows.len()) == filter.limit => {
                    return Ok(Page { rows, next: Some(slot + 1), unsearched });
                }
                Some(true) => rows.push(row),
                Some(false) => {}
                None => unsearched += 1,
            }
        }
        if start.elapsed() > time_limit {
            break;
        }
    }
    Ok(Page { rows, next: (!left.is_empty()).then_some(left.end), unsearched })
}

#[derive(Debug, Serialize, Deserialize)]
pub struct UnderWay {
    /// Calls and jobs on hosts.
    pub running: FirstOf<HistoryRow>,
    /// Approved or scheduled, and not sent yet.
    pub not_started: FirstOf<HistoryRow>,
    /// Ended for the gateway, and perhaps not on the host.
    pub unconfirmed: FirstOf<HistoryRow>,
}

/// The first few, up to the filter's limit, and how many there are.
type FirstOf<T> = (Vec<T>, usize);

pub fn under_way(evidence: &impl Evidence, filter: &Filter, now: Time) -> Result<UnderWay, Damage> {
    let limit = filter.limit.unwrap_or(usize::MAX);
    let (configuration, running, not_started, failed) = evidence.look(|state| {
        let admits = filter.on_rows(&state.configuration);
        let first = |calls: Vec<Call>, limit| {
            (calls.iter().take(limit).map(|call| CallSnapshot::new(state, call)).collect::<Vec<_>>(), calls.len())
        };
        let open = state.open_calls().filter(|call| call.connection.is_some() && !call.is_pending() && admits(call));
        let (mut running, not_started): (Vec<_>, Vec<_>) = open.partition(|call| call.dispatched);
        let jobs = state.jobs.unfinished().filter_map(|job| state.history.get(job.call));
        running.extend(jobs.filter(|call| call.status.is_final() && admits(call)));
        let since = Time(now.0.saturating_sub(UNCONFIRMED_AGE.as_micros() as u64));
        let recent = state.history.calls().iter().rev().take(STRIDE).take_while(|call| call.requested_at >= since);
        let failed = recent.filter(|call| call.dispatched && call.status.is_final() && call.status != Status::Done);
        let failed = failed.filter(|call| call.connection.is_some() && admits(call)).collect();
        (
            state.configuration.clone(),
            first(running, limit),
            first(not_started, limit),
            first(failed, UNCONFIRMED_DEPTH),
        )
    })?;
    let read = |(snapshots, all): FirstOf<CallSnapshot>| -> Result<FirstOf<HistoryRow>, Damage> {
        let rows = snapshots.into_iter().map(|snapshot| Ok(snapshot.read(evidence, &configuration)?.row));
        Ok((rows.collect::<Result<_, Damage>>()?, all))
    };
    let (mut unconfirmed, _) = read(failed)?;
    unconfirmed.retain(|row| row.may_still_run == Some(true) && !row.job_is_open);
    let all = unconfirmed.len();
    unconfirmed.truncate(limit);
    Ok(UnderWay { running: read(running)?, not_started: read(not_started)?, unconfirmed: (unconfirmed, all) })
}

/// The places in the history of the calls between `since` and `until`.
pub(crate) fn period(state: &State, filter: &Filter) -> Range<usize> {
    state.history.period(filter.since, filter.until)
}
