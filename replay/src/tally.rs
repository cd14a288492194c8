//! Counting calls by how they ended: over time, and by session.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};
use sshledger_events::{Body, SessionId, Status, Time};
use sshledger_projections::{Call, State};

use crate::{
    Damage, Evidence, Filter, HistoryRow,
    calls::CallSnapshot,
    overview::{STRIDE, period},
};

/// The most calls whose events are read after one look at the projections.
const BATCH: usize = 64;
const MOST_COLUMNS: u64 = 90;
const COLUMN_SECONDS: [u64; 13] =
    [1, 10, 60, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, DAY, 7 * DAY, 30 * DAY, 365 * DAY];
const DAY: u64 = 24 * 3600;
/// A session's label is looked for in so many of its newest calls, and in its first.
const LABEL_DEPTH: usize = 64;

/// An outcome, coarsely.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Ending {
    Succeeded,
    Open,
    Failed,
    Denied,
    Unknown,
}

pub type Tally = BTreeMap<Ending, u64>;

impl Ending {
    pub fn of(row: &HistoryRow) -> Self {
        match row.succeeded {
            _ if row.is_open() => Self::Open,
            _ if row.status == Status::Denied => Self::Denied,
            Some(true) => Self::Succeeded,
            Some(false) => Self::Failed,
            None => Self::Unknown,
        }
    }

    /// What `of` would say, where that follows without reading the call's events.
    fn if_plain(state: &State, call: &Call) -> Option<Self> {
        match (call.status, call.exit_code) {
            _ if state.jobs.started_by(call.id).is_some() => None,
            (status, _) if !status.is_final() => Some(Self::Open),
            (Status::Denied, _) => Some(Self::Denied),
            (Status::Done, _) if !state.fleet.members(call.id).is_empty() => None,
            (Status::Done, Some(0)) => Some(Self::Succeeded),
            (Status::Done, None) => (!call.tool.runs_a_command()).then_some(Self::Succeeded),
            _ => Some(Self::Failed),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Activity {
    pub start: Time,
    pub column_seconds: u64,
    pub columns: Vec<Tally>,
    /// False if time ran out before the oldest calls were counted.
    pub is_whole: bool,
}

/// It reads no body, so the filters on text do not apply.
pub fn activity(
    evidence: &impl Evidence,
    filter: &Filter,
    now: Time,
    time_limit: Duration,
) -> Result<Activity, Damage> {
    let (first, last) = evidence.look(|state| {
        let calls = state.history.calls();
        (calls.get(0).map_or(now, |call| call.requested_at), calls.last().map_or(now, |call| call.requested_at))
    })?;
    let end = filter.until.unwrap_or(Time(now.max(last).0 + 1));
    let start = filter.since.unwrap_or(first.min(Time(end.0.saturating_sub(3_600_000_000))));
    let seconds = end.since(start).as_secs();
    let column_seconds = COLUMN_SECONDS.into_iter().find(|width| seconds / width <= MOST_COLUMNS);
    let column_seconds = column_seconds.unwrap_or(seconds / MOST_COLUMNS);
    let width = column_seconds * 1_000_000;
    let start = Time(start.0 - start.0 % width);
    let mut columns = vec![BTreeMap::new(); end.0.saturating_sub(start.0).div_ceil(width) as usize];
    let is_whole = each_ending(evidence, filter, time_limit, |call, ending| {
        if let Some(column) = columns.get_mut((call.requested_at.0.saturating_sub(start.0) / width) as usize) {
            *column.entry(ending).or_default() += 1;
        }
    })?;
    Ok(Activity { start, column_seconds, columns, is_whole })
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SessionRow {
    pub id: SessionId,
    pub agent: String,
    pub label: Option<String>,
    pub first_at: Time,
    pub last_at: Time,
    pub calls: Tally,
}

/// Up to `filter.limit` sessions after the `skip` that were active last.
pub fn sessions(evidence: &impl Evidence, filter: &Filter, skip: usize) -> Result<Vec<SessionRow>, Damage> {
    let configuration = evidence.look(|state| state.configuration.clone())?;
    let (mut ranks, mut found) = (HashMap::new(), Vec::<(SessionRow, VecDeque<Call>)>::new());
    let wanted = skip..skip.saturating_add(filter.limit.unwrap_or(usize::MAX));
    each_ending(evidence, filter, Duration::MAX, |call, ending| {
        let next = ranks.len();
        if next < wanted.end && !ranks.contains_key(&call.session) {
            ranks.insert(call.session, next);
            let (id, agent, at) = (call.session, configuration.agent_name(call.agent), call.requested_at);
            let row = SessionRow { id, agent, label: None, first_at: at, last_at: at, calls: BTreeMap::new() };
            found.extend(wanted.contains(&next).then_some((row, VecDeque::new())));
        }
        if let Some((row, calls)) = ranks.get(&call.session).and_then(|rank| found.get_mut(rank.checked_sub(skip)?)) {
            row.first_at = call.requested_at;
            *row.calls.entry(ending).or_default() += 1;
            calls.truncate(LABEL_DEPTH);
            calls.push_front(*call);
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

/// Newest first. False if time ran out.
fn each_ending(
    evidence: &impl Evidence,
    filter: &Filter,
    time_limit: Duration,
    mut visit: impl FnMut(&Call, Ending),
) -> Result<bool, Damage> {
    let (configuration, mut left) = evidence.look(|state| (state.configuration.clone(), period(state, filter)))?;
    let (admits, reads_all, start) = (filter.on_rows(&configuration), filter.needs_text(), Instant::now());
    while !left.is_empty() && start.elapsed() < time_limit {
        let (mut calls, mut unread) = (Vec::new(), Vec::new());
        evidence.look(|state| {
            let stride = left.by_ref().rev().take(STRIDE).filter_map(|slot| state.history.calls().get(slot));
            for call in stride.filter(|call| admits(call) && filter.counts(call)) {
                let ending = Ending::if_plain(state, &call).filter(|_| !reads_all);
                unread.extend(ending.is_none().then(|| (calls.len(), CallSnapshot::new(state, &call))));
                calls.push((call, ending));
                if unread.len() == BATCH {
                    break;
                }
            }
        })?;
        for (at, snapshot) in unread {
            let row = snapshot.read(evidence, &configuration)?.row;
            calls[at].1 = (filter.on_text(&row) == Some(true)).then(|| Ending::of(&row));
        }
        calls
            .iter()
            .filter_map(|(call, ending)| Some((call, (*ending)?)))
            .for_each(|(call, ending)| visit(call, ending));
    }
    Ok(left.is_empty())
}
