//! What has been erased, and what else goes with a call when it is.

use std::{
    collections::{BTreeSet, HashMap},
    num::NonZeroU32,
    sync::Arc,
};

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};
use sshledger_events::{Actor, CallId, Erased, Header, Hold, Seq, Time};

use crate::{
    Call, State,
    paged::{AnyPages, Index, List, Lists},
};

/// What is left to say of erased content.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Erasure {
    pub seq: Seq,
    pub at: Time,
    /// Absent for the daily expiry.
    pub by: Option<Actor>,
    pub reason: String,
    pub output_only: bool,
}

/// A place in `Retention::erasures`, from 1.
pub(crate) type ErasureRef = NonZeroU32;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Retention {
    erasures: Vec<Arc<Erasure>>,
    /// By the call that they go with.
    attached: Index<CallId, Attached>,
    events: Lists<Seq>,
    /// The open jobs and calls that are about another call, each with that call.
    dependants: HashMap<CallId, CallId>,
}

/// A call's events outside its own chain, while they have their bodies.
#[derive(Clone, Copy, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
struct Attached {
    steps: List,
    output: List,
    updated_at: Time,
}

/// Why a call cannot be erased.
#[derive(Clone, Debug, PartialEq)]
pub enum Kept<'a> {
    Open,
    /// A job or call that depends on it has not ended.
    Needed(CallId),
    Held(&'a Hold),
}

/// Bodies that are chosen for erasure.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    calls: Vec<CallId>,
    bodies: BTreeSet<Seq>,
}

impl Retention {
    /// Oldest first.
    pub fn erasures(&self) -> &[Arc<Erasure>] {
        &self.erasures
    }

    pub(crate) fn pages(&self) -> [&dyn AnyPages; 2] {
        [&self.attached.pages, self.events.pages()]
    }

    /// `owner` is the call behind the event's parent.
    pub(crate) fn apply(&mut self, header: &Header, owner: Option<CallId>, is_of_job: bool) {
        let labels = &header.labels;
        match (labels.call, owner) {
            (Some(chain), _) if labels.last => drop(self.dependants.remove(&chain)),
            (Some(chain), Some(owner)) if labels.previous.is_none() => drop(self.dependants.insert(chain, owner)),
            _ => {}
        }
        if let Some(owner) = owner.filter(|_| header.kind.is_erasable() && (is_of_job || labels.call.is_none())) {
            let mut attached = Attached { updated_at: header.time, ..self.attached.get(owner).unwrap_or_default() };
            let list = if labels.length.is_some() { &mut attached.output } else { &mut attached.steps };
            self.events.push(list, header.seq);
            self.attached.insert(owner, attached);
        }
    }

    pub(crate) fn erase(&mut self, header: &Header, erased: &Erased, people: &crate::People) -> Option<ErasureRef> {
        let by = erased.by.as_ref().map(|by| people.identify(by, header.seq));
        let (reason, output_only) = (erased.reason.clone(), erased.output_only);
        self.erasures.push(Arc::new(Erasure { seq: header.seq, at: header.time, by, reason, output_only }));
        let erasure = NonZeroU32::new(self.erasures.len().try_into().ok()?);
        for chain in &erased.calls {
            if let Some(attached) = self.attached.get(*chain) {
                let left = if output_only { attached } else { Attached::default() };
                self.attached.insert(*chain, Attached { output: List::default(), ..left });
            }
        }
        erasure
    }
}

impl State {
    /// The erasure that took a call or a job, or else its output.
    pub fn erasure(&self, chain: CallId) -> Option<Arc<Erasure>> {
        self.erasure_at(self.history.get(self.call_behind(chain))?.erasure)
    }

    /// The call that started a job. Any other id stands for itself.
    pub fn call_behind(&self, chain: CallId) -> CallId {
        self.jobs.get(chain).map_or(chain, |job| job.call)
    }

    pub(crate) fn erasure_at(&self, place: Option<ErasureRef>) -> Option<Arc<Erasure>> {
        self.retention.erasures.get(place?.get() as usize - 1).cloned()
    }

    pub fn why_kept(&self, call: &Call) -> Option<Kept<'_>> {
        if !call.status.is_final() {
            return Some(Kept::Open);
        }
        let dependants = self.retention.dependants.iter().filter(|(_, owner)| **owner == call.id);
        let held = || self.configuration.holds.iter().find(|hold| self.is_under(hold, call)).map(Kept::Held);
        let open_group = self.group_of(call).filter(|group| !group.status.is_final()).map(|group| group.id);
        dependants.map(|(chain, _)| *chain).min().or(open_group).map(Kept::Needed).or_else(held)
    }

    /// The call to several servers or the plan that made this one, and has some of its text.
    pub fn group_of(&self, call: &Call) -> Option<Call> {
        self.history.get(call.parent.filter(|_| call.tool.can_be_a_member())?)
    }

    pub fn is_under(&self, hold: &Hold, call: &Call) -> bool {
        let attached = self.retention.attached.get(call.id);
        let ended = attached.map_or(call.updated_at, |attached| attached.updated_at.max(call.updated_at));
        let parent = call.parent.map(|parent| self.call_behind(parent));
        hold.call.is_none_or(|held| held == call.id || Some(held) == parent)
            && hold.connection.is_none_or(|held| Some(held) == call.connection)
            && hold.since.is_none_or(|since| since <= ended)
            && hold.until.is_none_or(|until| call.requested_at < until)
    }

    /// Adds the bodies that a call still has, or those of its output. False if there are none.
    pub fn select(&self, call: &Call, output_only: bool, selection: &mut Selection) -> bool {
        let before = selection.bodies.len();
        if let Some(outline) = Some(call.id).filter(|_| !call.erased).and_then(|id| self.outline(id)) {
            let chunks = outline.stdout.iter().chain(&outline.stderr).filter(|_| call.erasure.is_none());
            selection.bodies.extend(chunks.map(|chunk| chunk.seq));
            selection.bodies.extend(outline.replaced.filter(|_| call.erasure.is_none()));
            selection.bodies.extend(outline.steps.iter().filter(|_| !output_only));
        }
        if let Some(attached) = self.retention.attached.get(call.id) {
            let lists = [attached.output].into_iter().chain((!output_only).then_some(attached.steps));
            selection.bodies.extend(lists.flat_map(|list| self.retention.events.items(list)));
        }
        let found = selection.bodies.len() > before;
        if found {
            selection.calls.push(call.id);
        }
        found
    }
}

impl Selection {
    pub fn calls(&self) -> usize {
        self.calls.len()
    }

    /// In the log's order.
    pub fn events(&self) -> impl Iterator<Item = Seq> {
        self.bodies.iter().copied()
    }

    pub fn bodies(&self) -> usize {
        self.bodies.len()
    }

    /// The latest of the bodies.
    pub fn last(&self) -> Option<Seq> {
        self.bodies.last().copied()
    }

    /// Adds one body, after the calls are chosen.
    pub fn add_body(&mut self, seq: Seq) {
        self.bodies.insert(seq);
    }

    pub fn into_event(self, by: Option<Actor>, reason: String, output_only: bool) -> Erased {
        let bodies = Vec::from_iter(self.bodies);
        let runs = bodies.chunk_by(|earlier, later| earlier + 1 == *later);
        let ranges = runs.filter_map(|run| Some((*run.first()?, *run.last()?))).collect();
        Erased { by, reason, calls: self.calls, output_only, ranges }
    }
}
