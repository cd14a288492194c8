//! One small row for each call. Its text stays in the log.

use std::{collections::HashMap, ops::Range};

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};
use sshledger_events::{AgentId, CallId, ConnectionId, Header, Kind, Labels, Seq, SessionId, Status, Time, Tool};

use crate::{
    paged::{AnyPages, Index, List, Lists, Table},
    retention::ErasureRef,
};

/// A prefix that more calls share is too short, whichever of them are meant.
const MOST_WITH_PREFIX: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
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
    pub denied_by_a_person: bool,
    /// The rules have had their say on it.
    pub(crate) decided: bool,
    pub dispatched: bool,
    /// It is a group or a plan, and has made calls of its own.
    pub has_members: bool,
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    calls: Table<Call>,
    slots: Index<CallId, usize>,
    /// The few that still take events, so that the index is not searched for each.
    open: HashMap<CallId, usize>,
    steps: Lists<Seq>,
    /// The places of the calls that are earlier than the one before them, since the clock was set back.
    set_backs: Vec<usize>,
}

impl History {
    /// Oldest first.
    pub fn calls(&self) -> &Table<Call> {
        &self.calls
    }

    /// The shortest stretch of `calls` that has all those requested from `since` up to but not at `until`.
    pub fn period(&self, since: Option<Time>, until: Option<Time>) -> Range<usize> {
        let ends = self.set_backs.iter().copied().chain([self.calls.len()]);
        let runs = [0].into_iter().chain(self.set_backs.iter().copied()).zip(ends).map(|(first, end)| {
            let place = |time: Time| self.calls.partition_point(first..end, |call| call.requested_at < time);
            since.map_or(first, place)..until.map_or(end, place)
        });
        runs.filter(|run| !run.is_empty()).reduce(|first, last| first.start..last.end).unwrap_or(0..0)
    }

    pub fn get(&self, id: CallId) -> Option<Call> {
        self.slot(id).map(|(_, call)| call)
    }

    pub fn by_prefix(&self, prefix: &str) -> Lookup<CallId> {
        self.ids_with_prefix(prefix).map(|(id, _)| id).collect()
    }

    /// As `by_prefix`, among some of the calls.
    pub fn by_prefix_among(&self, prefix: &str, is_among: impl Fn(&Call) -> bool) -> Lookup<Call> {
        let found: Vec<_> = self.ids_with_prefix(prefix).take(MOST_WITH_PREFIX + 1).collect();
        if found.len() > MOST_WITH_PREFIX {
            return Lookup::Several;
        }
        found.into_iter().filter_map(|(_, slot)| self.calls.get(slot)).filter(is_among).collect()
    }

    fn ids_with_prefix(&self, prefix: &str) -> impl Iterator<Item = (CallId, usize)> + use<'_> {
        CallId::with_prefix(prefix).into_iter().flat_map(|ids| self.slots.range(ids))
    }

    /// The call's events other than output, oldest first.
    pub fn steps(&self, call: &Call) -> Vec<Seq> {
        self.steps.items(call.steps)
    }

    pub(crate) fn slot(&self, id: CallId) -> Option<(usize, Call)> {
        let slot = self.open.get(&id).copied().or_else(|| self.slots.get(id))?;
        Some((slot, self.calls.get(slot)?))
    }

    pub fn open_call(&self, id: CallId) -> Option<Call> {
        self.calls.get(*self.open.get(&id)?)
    }

    pub(crate) fn pages(&self) -> [&dyn AnyPages; 3] {
        [&self.calls.pages, &self.slots.pages, self.steps.pages()]
    }

    /// Gives the call's place in `calls`, if the event belongs to an open one.
    pub(crate) fn apply(&mut self, header: &Header) -> Option<usize> {
        let labels = &header.labels;
        let id = labels.call?;
        if header.kind == Kind::Requested {
            self.begin(id, header)?;
        }
        let slot = if labels.last { self.open.remove(&id)? } else { *self.open.get(&id)? };
        self.calls.change(slot, |call| {
            (call.latest, call.updated_at) = (header.seq, header.time);
            call.status = labels.outcome.unwrap_or(call.status);
            call.exit_code = labels.exit_code;
            call.approved = header.kind == Kind::Approved || (call.approved && header.kind != Kind::ApprovalLapsed);
            call.denied_by_a_person |= header.kind == Kind::Denied;
            call.decided |= header.kind == Kind::Decided;
            call.dispatched |= header.kind == Kind::Dispatched;
            call.asks_ahead = header.kind == Kind::AskedAhead || (call.asks_ahead && header.kind != Kind::Decided);
            if labels.length.is_none() {
                self.steps.push(&mut call.steps, header.seq);
            }
            slot
        })
    }

    pub(crate) fn erase(&mut self, id: CallId, erasure: Option<ErasureRef>, output_only: bool) {
        // A call that is erased again, for what was attached to it since, keeps the first reason.
        if let Some((slot, _)) = self.slot(id).filter(|(_, call)| !call.erased) {
            self.calls.change(slot, |call| (call.erased, call.erasure) = (!output_only, erasure));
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
            denied_by_a_person: false,
            decided: false,
            dispatched: false,
            has_members: false,
            exit_code: None,
            erased: false,
            erasure: None,
            asks_ahead: false,
            steps: List::default(),
        };
        if self.calls.last().is_some_and(|last| header.time < last.requested_at) {
            self.set_backs.push(self.calls.len());
        }
        if let Some(group) = call.parent.filter(|_| call.tool.can_be_a_member()).and_then(|id| self.open.get(&id)) {
            self.calls.change(*group, |group| group.has_members = true);
        }
        let slot = self.calls.push(call);
        self.slots.insert(id, slot);
        self.open.insert(id, slot);
        Some(())
    }
}
