//! One pass over the log, from any event on, in bounded memory.

use std::{collections::HashMap, ops::Range};

use sshledger_events::{
    Body, CallId, Checkpoint, EventError, Header, Kind, LogError, Ranges, Seq, StoredEvent, Time, Tool,
};
use sshledger_projections::{Configuration, People, State};

use super::{
    context::Context,
    details::Details,
    record::{Record, is_of_job},
};
use crate::{Damage, Difference, Evidence, Found, calls::found};

/// Past this many open calls, they are forgotten and read again when they are needed.
const REMEMBERED_CALLS: usize = 1024;
const STRIDE_EVENTS: u64 = 1024;
/// After a stride with this much output that is left out, bodies are fetched singly in order not to read it.
const BULKY_BYTES: u64 = 1 << 20;

pub struct Exporter {
    with_output: bool,
    next: Seq,
    origin: String,
    /// As it was at `next`.
    configuration: Configuration,
    calls: HashMap<CallId, Context>,
    erased: Ranges,
    skipped_bytes: u64,
}

/// Why a scan ended early.
enum Stop<E> {
    Enough,
    Failed(E),
}

impl<E: From<Damage>> From<LogError> for Stop<E> {
    fn from(error: LogError) -> Self {
        Self::Failed(Damage::from(error).into())
    }
}

impl<E: From<Damage>> From<Damage> for Stop<E> {
    fn from(damage: Damage) -> Self {
        Self::Failed(damage.into())
    }
}

impl Exporter {
    pub fn new(evidence: &impl Evidence, first: Seq, with_output: bool) -> Result<Self, Damage> {
        let mut exporter = Self {
            with_output,
            next: 0,
            origin: String::new(),
            configuration: Configuration::default(),
            calls: HashMap::new(),
            erased: erased_from(evidence, first)?,
            skipped_bytes: if with_output { 0 } else { BULKY_BYTES },
        };
        exporter.skip_to(evidence, first).map(|()| exporter)
    }

    /// Leaves out the events before `first`.
    pub fn skip_to(&mut self, evidence: &impl Evidence, first: Seq) -> Result<(), Damage> {
        let skipped: Vec<Seq> = evidence.look(|state| {
            let changes = &state.configuration_events;
            let changes = changes.iter().skip(changes.partition_point(|(seq, _)| *seq < self.next));
            let changes = changes.map(|(seq, _)| *seq).take_while(|seq| *seq < first);
            state.epoch_starts.iter().copied().filter(|seq| (self.next..first).contains(seq)).chain(changes).collect()
        })?;
        for seq in skipped {
            let (header, body) = evidence.reader().event(seq)?;
            match body {
                Body::EpochStarted(epoch) => self.origin = epoch.origin,
                body => self.configuration.apply(&header, &body),
            }
        }
        self.calls.clear();
        self.next = first;
        Ok(())
    }

    /// The first event that has not been visited or left out.
    pub fn next(&self) -> Seq {
        self.next
    }

    /// Goes on up to `end`, or until `visit` says that it wants no more.
    pub fn advance<E: From<Damage>>(
        &mut self,
        evidence: &impl Evidence,
        end: Seq,
        mut visit: impl FnMut(&Record) -> Result<bool, E>,
    ) -> Result<(), E> {
        while self.next < end {
            match self.stride(evidence, self.next..end.min(self.next + STRIDE_EVENTS), &mut visit) {
                Ok(()) => {}
                Err(Stop::Enough) => break,
                Err(Stop::Failed(error)) => return Err(error),
            }
        }
        Ok(())
    }

    fn stride<E: From<Damage>>(
        &mut self,
        evidence: &impl Evidence,
        range: Range<Seq>,
        visit: &mut impl FnMut(&Record) -> Result<bool, E>,
    ) -> Result<(), Stop<E>> {
        let (reader, singly) = (evidence.reader(), std::mem::take(&mut self.skipped_bytes) >= BULKY_BYTES);
        let check_no_gap = |next: Seq, found: Seq| {
            let is_whole = next == found || evidence.bundle().is_some();
            if is_whole { Ok(()) } else { Err(LogError::Event { seq: next, cause: EventError::Missing }) }
        };
        let take = |event: StoredEvent| {
            let seq = event.seq;
            check_no_gap(self.next, seq)?;
            let header = event.header().map_err(LogError::event(seq))?;
            let mut wants_more = true;
            match header.labels.length.filter(|_| !self.with_output) {
                Some(length) => self.skipped_bytes += u64::from(length),
                None => {
                    let body = self.body(evidence, &header, if singly { reader.stored(seq)? } else { event })?;
                    wants_more = self.tell(evidence, &header, body.as_ref(), visit)?;
                }
            }
            self.next = seq + 1;
            if wants_more { Ok(()) } else { Err(Stop::Enough) }
        };
        if singly { reader.scan_headers(range.clone(), take) } else { reader.scan(range.clone(), take) }?;
        check_no_gap(self.next, range.end)?;
        self.next = range.end;
        Ok(())
    }

    /// None if it is erased, even where the purge has not come yet.
    fn body(&mut self, evidence: &impl Evidence, header: &Header, event: StoredEvent) -> Result<Option<Body>, Damage> {
        if event.salt_and_body().is_none() && !self.erased.contains(header.seq) {
            // An archive may have lost content to its bucket's lifecycle, and has said so when it was opened.
            if evidence.verified().is_some() && header.kind.is_erasable() {
                return Ok(None);
            }
            self.erased = erased_from(evidence, header.seq)?;
            self.calls.clear();
        }
        let body = (!self.erased.contains(header.seq)).then(|| event.body(header)).transpose();
        let mut body = body.map_err(LogError::event(header.seq))?;
        if let Some(Body::Requested(request)) = body.as_mut().filter(|_| !self.with_output)
            && let Some(input) = request.action.input_or_script_mut()
        {
            *input = format!("[{} bytes, exported only with output]", input.len());
        }
        Ok(body)
    }

    fn tell<E: From<Damage>>(
        &mut self,
        evidence: &impl Evidence,
        header: &Header,
        body: Option<&Body>,
        visit: &mut impl FnMut(&Record) -> Result<bool, E>,
    ) -> Result<bool, Stop<E>> {
        let mut details = body.map(|body| Details::of(header, body, &self.configuration)).unwrap_or_default();
        if let Some(difference) = body.and_then(|body| self.fold(header, body)) {
            (details.change, details.weakens) = (Some(difference.to_string()), difference.weakens);
        }
        details.identified =
            details.by.map(|by| self.configuration.people.identify(by, header.seq)).map(|by| (by.name, by.person_id));
        details.exit_code = details.exit_code.or(header.labels.exit_code.map(u32::cast_signed));
        details.hosts = outcome_of_group(evidence, header)?;
        let labels = header.labels;
        let passing;
        let call = match labels.call {
            Some(chain) => {
                if !self.calls.contains_key(&chain) {
                    self.remember(evidence, chain, header)?;
                }
                let call = self.calls.entry(chain).or_default();
                call.apply(header, body, &self.configuration.people);
                if body.is_none() {
                    details.identified =
                        call.person(header, None, &self.configuration.people).map(|name| (name, labels.person));
                }
                &*call
            }
            None => {
                let parent = labels.parent.filter(|_| !matches!(header.kind, Kind::Erased | Kind::ActionRefused));
                passing = parent
                    .map(|parent| recall(evidence, parent, header.seq, &self.configuration.people))
                    .transpose()?
                    .unwrap_or_default();
                &passing
            }
        };
        let wants_more = visit(&Record::of_event(&self.origin, (header, body), call, &details, &self.configuration));
        if let Some(chain) = labels.call.filter(|_| labels.last) {
            self.calls.remove(&chain);
        }
        wants_more.map_err(Stop::Failed)
    }

    fn remember(&mut self, evidence: &impl Evidence, chain: CallId, header: &Header) -> Result<(), Damage> {
        if self.calls.len() >= REMEMBERED_CALLS {
            self.calls.clear();
        }
        let is_first = header.labels.previous.is_none() && !is_of_job(header.kind);
        let call = if is_first {
            Context::default()
        } else {
            recall(evidence, chain, header.seq, &self.configuration.people)?
        };
        self.calls.insert(chain, call);
        Ok(())
    }

    fn fold(&mut self, header: &Header, body: &Body) -> Option<Difference> {
        if let Body::EpochStarted(epoch) = body {
            self.origin.clone_from(&epoch.origin);
        }
        header.kind.is_configuration().then(|| Difference::of_applying(&mut self.configuration, header, body))?
    }

    /// The record that tells a sink that the gateway is alive at `now`.
    pub fn heartbeat(&self, now: Time) -> Record<'_> {
        Record::of_heartbeat(&self.origin, now)
    }

    /// Visits the record of a signed note, and the end of the events that it covers. None if it is of no
    /// epoch that the projections know.
    pub fn checkpoint<T>(
        evidence: &impl Evidence,
        note: &str,
        visit: impl FnOnce(&Record, Seq) -> T,
    ) -> Result<Option<T>, Damage> {
        let (Ok(Checkpoint { origin, tree }), reader) = (note.parse(), evidence.reader()) else { return Ok(None) };
        for first in evidence.look(|state| state.epoch_starts.clone())?.into_iter().rev() {
            if matches!(reader.event(first)?, (_, Body::EpochStarted(epoch)) if epoch.origin == origin) {
                let end = first.saturating_add(tree.size);
                let time = match evidence.bundle().and_then(|bundle| bundle.verification.bundle.as_ref()) {
                    Some(contents) => contents.ends_at,
                    None => reader.header(end.saturating_sub(1))?.time,
                };
                return Ok(Some(visit(&Record::of_checkpoint(&origin, tree.size, time, note), end)));
            }
        }
        Ok(None)
    }
}

/// None unless this is the end of a group, which comes after those of all its hosts.
fn outcome_of_group(evidence: &impl Evidence, header: &Header) -> Result<Option<(String, Option<bool>)>, Damage> {
    let labels = header.labels;
    let Some(id) = labels.call.filter(|_| labels.last && labels.tool == Some(Tool::ExecuteCommandMultiServer)) else {
        return Ok(None);
    };
    Ok(found(evidence, id)?.map(|Found { row, .. }| (row.outcome, row.succeeded)))
}

/// What was said before the event `before` of a call, or of a job and the call that started it.
fn recall(evidence: &impl Evidence, chain: CallId, before: Seq, people: &People) -> Result<Context, Damage> {
    let (steps, is_erased) = evidence.look(|state| {
        let call = state.history.get(state.call_behind(chain));
        let job = state.jobs.get(chain).map(|job| state.jobs.steps(&job));
        let steps = call.map(|call| state.history.steps(&call)).unwrap_or_default();
        ([steps, job.unwrap_or_default()], call.is_none_or(|call| call.erased))
    })?;
    let (mut call, [of_call, of_job]) = (Context::default(), steps);
    let is_job = !of_job.is_empty();
    for seq in of_call.into_iter().chain(of_job).filter(|seq| *seq < before) {
        let event = evidence.reader().stored(seq)?;
        let header = event.header().map_err(LogError::event(seq))?;
        // A job has its own status, and its call may end at any time after it began.
        if is_job && matches!(header.kind, Kind::Finished | Kind::Interrupted) {
            continue;
        }
        // One that was erased a moment ago has no body.
        let body = (!is_erased && event.salt_and_body().is_some()).then(|| event.body(&header)).transpose();
        call.apply(&header, body.map_err(LogError::event(seq))?.as_ref(), people);
    }
    Ok(call)
}

/// The erased bodies from `first` on, and perhaps some earlier ones.
fn erased_from(evidence: &impl Evidence, first: Seq) -> Result<Ranges, Damage> {
    // What stands for an archive's missing content is no event, and comes after the last.
    let end = if evidence.verified().is_some() { evidence.reader().end()? } else { Seq::MAX };
    let later = |state: &State| {
        state
            .retention
            .erasures()
            .iter()
            .map(|erasure| erasure.seq)
            .filter(|seq| (first..end).contains(seq))
            .collect::<Vec<_>>()
    };
    let mut runs = Vec::new();
    for seq in evidence.look(later)? {
        if let (_, Body::Erased(erased)) = evidence.reader().event(seq)? {
            runs.extend(erased.ranges);
        }
    }
    Ok(runs.into_iter().collect())
}
