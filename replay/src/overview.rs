//! Bounded views of the calls, for a screen: a page of them, the open ones, their sessions, and counts over time.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};
use sshledger_events::{Body, SessionId, Status, Time};
use sshledger_projections::{Call, State};

use crate::{Damage, Evidence, Filter, HistoryRow, calls::CallSnapshot};

/// Rows examined under one look at the projections, which on a running gateway holds its lock.
const STRIDE: usize = 8192;
const BATCH: usize = 64;
const MOST_COLUMNS: u64 = 90;
const COLUMN_SECONDS: [u64; 13] =
    [1, 10, 60, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, DAY, 7 * DAY, 30 * DAY, 365 * DAY];
const DAY: u64 = 24 * 3600;
/// A session's label is looked for in so many of its newest calls, and in its first.
const LABEL_DEPTH: usize = 64;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Page {
    /// Newest first.
    pub rows: Vec<HistoryRow>,
    /// Where the next page starts, unless every call has been examined.
    pub next: Option<usize>,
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
    let (admits, start, mut rows) = (filter.on_rows(&configuration), Instant::now(), Vec::new());
    while !left.is_empty() {
        let batch: Vec<_> = evidence.look(|state| {
            let calls =
                left.by_ref().rev().take(STRIDE).filter_map(|slot| Some((slot, state.history.calls().get(slot)?)));
            calls
                .filter(|(_, call)| admits(call))
                .take(BATCH)
                .map(|(slot, call)| (slot, CallSnapshot::new(state, call)))
                .collect()
        })?;
        for (slot, snapshot) in batch {
            let row = snapshot.read(evidence, &configuration)?.row;
            if filter.on_text(&row) {
                if Some(rows.len()) == filter.limit {
                    return Ok(Page { rows, next: Some(slot + 1) });
                }
                rows.push(row);
            }
        }
        if start.elapsed() > time_limit {
            break;
        }
    }
    Ok(Page { rows, next: (!left.is_empty()).then_some(left.end) })
}

/// The calls on a host that have not ended and wait for no person: those that run first, and then the oldest.
pub fn under_way(evidence: &impl Evidence, filter: &Filter) -> Result<(Vec<HistoryRow>, usize), Damage> {
    let (configuration, snapshots, all) = evidence.look(|state| {
        let admits = filter.on_rows(&state.configuration);
        let open = state.open_calls();
        let mut open: Vec<_> =
            open.filter(|call| call.connection.is_some() && !call.is_pending() && admits(call)).collect();
        open.sort_by_key(|call| !call.dispatched);
        let shown = open.iter().take(filter.limit.unwrap_or(usize::MAX)).map(|call| CallSnapshot::new(state, call));
        (state.configuration.clone(), shown.collect::<Vec<_>>(), open.len())
    })?;
    let rows = snapshots.into_iter().map(|snapshot| Ok(snapshot.read(evidence, &configuration)?.row));
    Ok((rows.collect::<Result<_, Damage>>()?, all))
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Activity {
    pub start: Time,
    pub column_seconds: u64,
    pub columns: Vec<BTreeMap<Status, u64>>,
}

/// It reads no body, so the filters on text do not apply.
pub fn activity(evidence: &impl Evidence, filter: &Filter, now: Time) -> Result<Activity, Damage> {
    let (first, last) = evidence.look(|state| {
        let calls = state.history.calls();
        (calls.first().map_or(now, |call| call.requested_at), calls.last().map_or(now, |call| call.requested_at))
    })?;
    let end = filter.until.unwrap_or(Time(now.max(last).0 + 1));
    let start = filter.since.unwrap_or(first.min(Time(end.0.saturating_sub(3_600_000_000))));
    let seconds = end.since(start).as_secs();
    let column_seconds = COLUMN_SECONDS.into_iter().find(|width| seconds / width <= MOST_COLUMNS);
    let column_seconds = column_seconds.unwrap_or(seconds / MOST_COLUMNS);
    let width = column_seconds * 1_000_000;
    let start = Time(start.0 - start.0 % width);
    let mut columns = vec![BTreeMap::new(); end.0.saturating_sub(start.0).div_ceil(width) as usize];
    each_row(evidence, filter, |call| {
        if let Some(column) = columns.get_mut((call.requested_at.0.saturating_sub(start.0) / width) as usize) {
            *column.entry(call.status).or_default() += 1;
        }
    })?;
    Ok(Activity { start, column_seconds, columns })
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SessionRow {
    pub id: SessionId,
    pub agent: String,
    pub label: Option<String>,
    pub first_at: Time,
    pub last_at: Time,
    pub calls: BTreeMap<Status, u64>,
}

/// Up to `filter.limit` sessions after the `skip` that were active last.
pub fn sessions(evidence: &impl Evidence, filter: &Filter, skip: usize) -> Result<Vec<SessionRow>, Damage> {
    let configuration = evidence.look(|state| state.configuration.clone())?;
    let (mut ranks, mut found) = (HashMap::new(), Vec::<(SessionRow, Vec<Call>)>::new());
    let wanted = skip..skip.saturating_add(filter.limit.unwrap_or(usize::MAX));
    each_row(evidence, filter, |call| {
        let next = ranks.len();
        if next < wanted.end && !ranks.contains_key(&call.session) {
            ranks.insert(call.session, next);
            let (id, agent, at) = (call.session, configuration.agent_name(call.agent), call.requested_at);
            let row = SessionRow { id, agent, label: None, first_at: at, last_at: at, calls: BTreeMap::new() };
            found.extend(wanted.contains(&next).then_some((row, Vec::new())));
        }
        if let Some((row, calls)) = ranks.get(&call.session).and_then(|rank| found.get_mut(rank.checked_sub(skip)?)) {
            row.first_at = call.requested_at;
            *row.calls.entry(call.status).or_default() += 1;
            calls.truncate(LABEL_DEPTH);
            calls.push(*call);
        }
    })?;
    let labelled = found.into_iter().map(|(row, calls)| {
        let requests: Vec<_> = evidence
            .look(|state| calls.iter().filter_map(|call| state.history.steps(call).first().copied()).collect())?;
        // An erased request has no body, and no label.
        let label = requests.into_iter().find_map(|seq| match evidence.reader().event(seq) {
            Ok((_, Body::Requested(request))) => request.context.session_label,
            _ => None,
        });
        Ok(SessionRow { label, ..row })
    });
    labelled.collect()
}

/// Newest first, under the lock.
fn each_row(evidence: &impl Evidence, filter: &Filter, mut visit: impl FnMut(&Call)) -> Result<(), Damage> {
    let (configuration, mut left) = evidence.look(|state| (state.configuration.clone(), period(state, filter)))?;
    let admits = filter.on_rows(&configuration);
    while !left.is_empty() {
        evidence.look(|state| {
            let calls = left.by_ref().rev().take(STRIDE).filter_map(|slot| state.history.calls().get(slot));
            calls.filter(|call| admits(call)).for_each(&mut visit);
        })?;
    }
    Ok(())
}

/// The places in the history of the calls between `since` and `until`.
pub(crate) fn period(state: &State, filter: &Filter) -> Range<usize> {
    state.history.period(filter.since, filter.until)
}
