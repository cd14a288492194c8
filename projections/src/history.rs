//! One small row for each call. Its text stays in the log.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
};

use sshledger_events::{AgentId, CallId, ConnectionId, Header, Kind, Labels, Seq, SessionId, Status, Time, Tool};

use crate::{
    lists::{List, Lists},
    retention::ErasureRef,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Call {
    pub id: CallId,
    pub tool: Tool,
    pub status: Status,
    pub agent: AgentId,
    pub connection: Option<ConnectionId>,
    pub session: SessionId,
    /// The call that it is about.
    pub parent: Option<CallId>,
    pub requested_at: Time,
    /// The time and place of its latest event.
    pub updated_at: Time,
    pub latest: Seq,
    /// A person said yes. Its status stays as it is until it is dispatched.
    pub approved: bool,
    /// The rules have had their say on it.
    pub(crate) decided: bool,
    pub dispatched: bool,
    /// Unknown for a command that ended under format 1, whose timeline has it.
    pub exit_code: Option<u32>,
    /// None of its events has a body, so it has no timeline.
    pub erased: bool,
    /// Also set where only its output is gone.
    pub(crate) erasure: Option<ErasureRef>,
    /// It is scheduled, and its latest decision was to ask a person.
    asks_ahead: bool,
    steps: List,
}

impl Call {
    /// It waits for a person.
    pub fn is_pending(&self) -> bool {
        !self.approved
            && (self.status == Status::AwaitingApproval || (self.status == Status::Scheduled && self.asks_ahead))
    }

    /// Its chunks have no bodies, whether or not the rest has.
    pub fn output_erased(&self) -> bool {
        self.erasure.is_some()
    }

    /// The labels of this call's next event.
    pub fn next_labels(&self) -> Labels {
        Labels {
            call: Some(self.id),
            previous: Some(self.latest),
            connection: self.connection,
            agent: Some(self.agent),
            session: Some(self.session),
            tool: Some(self.tool),
            ..Labels::default()
        }
    }
}

/// What the start of an id stands for.
#[derive(Debug, PartialEq)]
pub enum Lookup<T> {
    None,
    One(T),
    Several,
}

impl<T> FromIterator<T> for Lookup<T> {
    fn from_iter<I: IntoIterator<Item = T>>(found: I) -> Self {
        let mut found = found.into_iter();
        match (found.next(), found.next()) {
            (None, _) => Self::None,
            (Some(one), None) => Self::One(one),
            _ => Self::Several,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    calls: Vec<Call>,
    slots: BTreeMap<CallId, u32>,
    /// The few that still take events, so that replay does not search the large map for each.
    open: HashMap<CallId, usize>,
    steps: Lists<Seq>,
    /// The places of the calls that are earlier than the one before them, since the clock was set back.
    set_backs: Vec<usize>,
}

impl History {
    /// Oldest first.
    pub fn calls(&self) -> &[Call] {
        &self.calls
    }

    /// The shortest stretch of `calls` that has all those requested from `since` up to but not at `until`.
    pub fn period(&self, since: Option<Time>, until: Option<Time>) -> Range<usize> {
        let ends = self.set_backs.iter().copied().chain([self.calls.len()]);
        let runs = [0].into_iter().chain(self.set_backs.iter().copied()).zip(ends).map(|(first, end)| {
            let run = self.calls.get(first..end).unwrap_or_default();
            let place = |time: Time| first + run.partition_point(|call| call.requested_at < time);
            since.map_or(first, place)..until.map_or(end, place)
        });
        runs.filter(|run| !run.is_empty()).reduce(|first, last| first.start..last.end).unwrap_or(0..0)
    }

    pub fn get(&self, id: CallId) -> Option<&Call> {
        self.slot(id).map(|(_, call)| call)
    }

    pub fn by_prefix(&self, prefix: &str) -> Lookup<CallId> {
        self.starting_with(prefix).map(|call| call.id).collect()
    }

    pub fn starting_with(&self, prefix: &str) -> impl Iterator<Item = &Call> + use<'_> {
        let slots = CallId::with_prefix(prefix).into_iter().flat_map(|ids| self.slots.range(ids));
        slots.filter_map(|(_, slot)| self.calls.get(*slot as usize))
    }

    /// The call's events other than output, oldest first.
    pub fn steps(&self, call: &Call) -> Vec<Seq> {
        self.steps.items(call.steps)
    }

    pub(crate) fn slot(&self, id: CallId) -> Option<(usize, &Call)> {
        let slot = *self.slots.get(&id)? as usize;
        Some((slot, self.calls.get(slot)?))
    }

    /// Gives the call's place in `calls`, if the event belongs to an open one.
    pub(crate) fn apply(&mut self, header: &Header) -> Option<usize> {
        let labels = &header.labels;
        let id = labels.call?;
        if header.kind == Kind::Requested {
            self.begin(id, header)?;
        }
        let slot = if labels.last { self.open.remove(&id)? } else { *self.open.get(&id)? };
        let call = self.calls.get_mut(slot)?;
        (call.latest, call.updated_at) = (header.seq, header.time);
        call.status = labels.outcome.unwrap_or(call.status);
        call.exit_code = labels.exit_code;
        call.approved = header.kind == Kind::Approved || (call.approved && header.kind != Kind::ApprovalLapsed);
        call.decided |= header.kind == Kind::Decided;
        call.dispatched |= header.kind == Kind::Dispatched;
        call.asks_ahead = header.kind == Kind::AskedAhead || (call.asks_ahead && header.kind != Kind::Decided);
        if labels.length.is_none() {
            self.steps.push(&mut call.steps, header.seq);
        }
        Some(slot)
    }

    pub(crate) fn erase(&mut self, id: CallId, erasure: Option<ErasureRef>, output_only: bool) {
        let call = self.slots.get(&id).and_then(|slot| self.calls.get_mut(*slot as usize));
        // A call that is erased again, for what was attached to it since, keeps the first reason.
        if let Some(call) = call.filter(|call| !call.erased) {
            (call.erased, call.erasure) = (!output_only, erasure);
        }
    }

    fn begin(&mut self, id: CallId, header: &Header) -> Option<()> {
        let call = Call {
            id,
            tool: header.labels.tool?,
            status: Status::Running,
            agent: header.labels.agent?,
            connection: header.labels.connection,
            session: header.labels.session?,
            parent: header.labels.parent,
            requested_at: header.time,
            updated_at: header.time,
            latest: header.seq,
            approved: false,
            decided: false,
            dispatched: false,
            exit_code: None,
            erased: false,
            erasure: None,
            asks_ahead: false,
            steps: List::default(),
        };
        if self.calls.last().is_some_and(|last| header.time < last.requested_at) {
            self.set_backs.push(self.calls.len());
        }
        self.slots.insert(id, self.calls.len().try_into().ok()?);
        self.open.insert(id, self.calls.len());
        self.calls.push(call);
        Some(())
    }
}
