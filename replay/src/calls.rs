//! Going through the calls that a filter admits, a few at a time.

use std::{iter, sync::Arc};

use sshledger_events::{CallId, Kind, LogError, Seq, WorkSessionId};
use sshledger_projections::{Call, Configuration, Erasure, KnownWorkSession, State};

use crate::{
    Damage, Evidence, Filter, HistoryRow, JobOutline, JobRow, Timeline, evidence::scan_headers, overview::period,
    recall,
};

/// Rows examined at a time. On a running gateway, that holds the ledger's lock.
pub(crate) const ROWS_PER_LOCK: usize = 4096;
/// Of those, how many are taken to be read.
const BATCH: usize = 64;

/// A call that a filter admits.
pub struct Found {
    pub call: Call,
    /// The latest of its events other than output.
    pub last_step: Seq,
    /// None once it is erased.
    pub timeline: Option<Timeline>,
    pub row: HistoryRow,
    /// Of a group: the call of each host.
    pub members: Vec<HistoryRow>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    NewestFirst,
    OldestFirst,
}

/// Gives what `each_call` does.
pub fn history<E: From<Damage>>(
    evidence: &impl Evidence,
    filter: &Filter,
    mut visit: impl FnMut(HistoryRow) -> Result<(), E>,
) -> Result<u64, E> {
    each_call(evidence, filter, Order::NewestFirst, &mut |_, _| Ok(()), |found| visit(found.row))
}

/// `progress` is told how many of the period's calls have been examined. Gives how many were left out only
/// because what the filter asks about was erased.
pub fn each_call<E: From<Damage>>(
    evidence: &impl Evidence,
    filter: &Filter,
    order: Order,
    progress: &mut dyn FnMut(u64, u64) -> Result<(), E>,
    mut visit: impl FnMut(Found) -> Result<(), E>,
) -> Result<u64, E> {
    let (configuration, mut left) = evidence.look(|state| (state.configuration.clone(), period(state, filter)))?;
    let (admits, all) = (filter.on_rows(&configuration), left.len());
    let (mut wanted, mut unsearched) = (filter.limit.unwrap_or(usize::MAX), 0);
    while !left.is_empty() && wanted > 0 {
        let done = all - left.len();
        let batch: Vec<_> = evidence.look(|state| {
            let slots = iter::from_fn(|| if order == Order::NewestFirst { left.next_back() } else { left.next() });
            let calls = slots.take(ROWS_PER_LOCK).filter_map(|slot| state.history.calls().get(slot));
            calls.filter(|call| admits(call)).take(BATCH).map(|call| CallSnapshot::new(state, &call)).collect()
        })?;
        for (index, snapshot) in batch.into_iter().enumerate() {
            progress((done + index) as u64, all as u64)?;
            let found = snapshot.read(evidence, &configuration)?;
            match filter.on_text(&found.row) {
                Some(true) => {
                    visit(found)?;
                    wanted -= 1;
                }
                Some(false) => {}
                None => unsearched += 1,
            }
            if wanted == 0 {
                break;
            }
        }
    }
    Ok(unsearched)
}

/// Visits the calls that took a step from the event `from` on, or without that the newest ones, oldest first. Gives
/// where to go on from. Over a run of these, each call is visited in its final state exactly once, and again when its job ends.
pub fn changes<E: From<Damage>>(
    evidence: &impl Evidence,
    filter: &Filter,
    from: Option<Seq>,
    mut visit: impl FnMut(HistoryRow) -> Result<(), E>,
) -> Result<Seq, E> {
    let end = evidence.reader().end().map_err(Damage::from)?;
    let Some(from) = from else {
        let mut newest = Vec::new();
        each_call(evidence, filter, Order::NewestFirst, &mut |_, _| Ok::<_, E>(()), |found| {
            newest.extend((found.last_step < end).then_some(found.row));
            Ok(())
        })?;
        return newest.into_iter().rev().try_for_each(visit).map(|()| end);
    };
    let configuration = evidence.look(|state| state.configuration.clone())?;
    let admits = filter.on_rows(&configuration);
    scan_headers(evidence.reader(), from..end.max(from), |event| {
        let header = event.header().map_err(|cause| Damage::from(LogError::Event { seq: event.seq, cause }))?;
        let Some(id) = header.labels.call.filter(|_| header.labels.length.is_none()) else { return Ok(()) };
        let known = evidence.look(|state| {
            let id = if header.kind == Kind::JobEnded { state.call_behind(id) } else { id };
            state.history.get(id).map(|call| CallSnapshot::new(state, &call))
        })?;
        let is_latest = |known: &CallSnapshot| header.kind == Kind::JobEnded || known.steps.last() == Some(&header.seq);
        let latest = known.filter(|known| is_latest(known) && admits(&known.call));
        let Some(snapshot) = latest else { return Ok(()) };
        let Found { row, .. } = snapshot.read(evidence, &configuration)?;
        if filter.on_text(&row) == Some(true) { visit(row) } else { Ok(()) }
    })?;
    Ok(end)
}

/// What is noted of a call under the lock, so that its bodies can be read outside it.
pub(crate) struct CallSnapshot {
    call: Call,
    steps: Vec<Seq>,
    erasure: Option<Arc<Erasure>>,
    job: Option<JobOutline>,
    /// Of a group.
    members: Vec<Self>,
}

impl CallSnapshot {
    pub fn new(state: &State, call: &Call) -> Self {
        Self {
            call: *call,
            steps: state.history.steps(call),
            erasure: state.erasure(call.id),
            job: state.jobs.started_by(call.id).and_then(|job| JobOutline::of(state, &job)),
            members: state.members(call.id).map(|member| Self::new(state, &member)).collect(),
        }
    }

    pub fn read(self, evidence: &impl Evidence, configuration: &Configuration) -> Result<Found, Damage> {
        let Self { call, steps, erasure, job, members } = self;
        let (timeline, erasure) = match Timeline::of(evidence.reader(), &call, &steps) {
            Ok(timeline) => (timeline, erasure),
            // It may have been erased since the look.
            Err(error) => recall(evidence, call.id)?.map(|(now, timeline)| (timeline, now.erasure)).ok_or(error)?,
        };
        let row =
            HistoryRow::read(evidence.reader(), (&call, &steps), timeline.as_ref(), erasure.as_deref(), configuration)?;
        let members = members.into_iter().map(|member| Ok(member.read(evidence, configuration)?.row));
        let members: Vec<_> = members.collect::<Result<_, Damage>>()?;
        let known = call.connection.and_then(|id| configuration.connections_ever().get(&id));
        let connection = known.zip(steps.first()).map(|(known, request)| known.name_at(*request).to_owned());
        let ticket = row.work_session_id.map(|id| ticket(evidence, configuration, id)).transpose()?.flatten();
        let connection = connection.or(row.connection);
        let mut row = HistoryRow { gateway: evidence.gateway(), connection, ticket, ..row }.with_hosts(&members);
        if let Some(job) = job {
            row = row.with_job(&read_job(evidence, job)?);
        }
        Ok(Found { call, last_step: steps.last().copied().unwrap_or(call.latest), timeline, row, members })
    }
}

/// One call, whatever a filter says. None if there is no such call.
pub(crate) fn found(evidence: &impl Evidence, id: CallId) -> Result<Option<Found>, Damage> {
    let known = evidence
        .look(|state| Some((state.configuration.clone(), CallSnapshot::new(state, &state.history.get(id)?))))?;
    known.map(|(configuration, call)| call.read(evidence, &configuration)).transpose()
}

/// The description of a work session that an agent asked for is in that request, and is erased with it.
pub fn ticket(
    evidence: &impl Evidence,
    configuration: &Configuration,
    id: WorkSessionId,
) -> Result<Option<String>, Damage> {
    let Some(KnownWorkSession { session, .. }) = configuration.work_sessions.get(id) else { return Ok(None) };
    let Some(request) = session.from_call else { return Ok(Some(session.description.clone())) };
    Ok(recall(evidence, request)?.and_then(|(_, timeline)| timeline?.request.context.reason))
}

fn read_job(evidence: &impl Evidence, job: JobOutline) -> Result<JobRow, Damage> {
    match job.clone().read(evidence.reader()) {
        Ok(timeline) => Ok(timeline.row()),
        // It may have been erased since the look.
        Err(error) => {
            let now = evidence.look(|state| JobOutline::of(state, &job.job))?;
            Ok(now.ok_or(error)?.read(evidence.reader())?.row())
        }
    }
}
