//! Checking that a bundle's events are the signed ones, and that they are all which its selection asks for.

use std::collections::{BTreeMap, HashMap, HashSet};

use sshledger_events::{Body, CallId, ConnectionId, Cosigned, Header, Kind, LogError, Seq, StoredEvent, Tool};

use super::{Contents, Flaw, Selection, record::Piece, selection::Owners};
use crate::{Damage, Trust, Verification, verify::Verifier, walk::Record};

/// Each new epoch is compared with all before it, and anyone can make a bundle.
const MOST_EPOCHS: usize = 10_000;

#[derive(Default)]
pub(super) struct Checker {
    verifier: Verifier,
    selection: Selection,
    owners: Owners,
    /// The calls that are shown, and whether the selection has picked an event of each.
    calls: HashMap<CallId, bool>,
    /// Open calls that may begin a job. No link leads from a call to its job, so nothing may be hidden meanwhile.
    starting_jobs: HashSet<CallId>,
    /// The first of the hidden events that come just before the next one, unless the period was over by then.
    gap: Option<Seq>,
    /// The event after the last hidden one.
    hidden_end: Seq,
    names: BTreeMap<ConnectionId, String>,
    chosen: u64,
    context: u64,
    headers: u64,
}

impl Checker {
    pub fn begin(
        &mut self,
        selection: Selection,
        checkpoint: &str,
        cosigned: &Cosigned,
        trust: &Trust,
    ) -> Result<(), Damage> {
        self.selection = selection;
        self.verifier.walk.expect_note(Record::Bundle, checkpoint)?;
        self.verifier.expect_outside(trust)?;
        self.verifier.expect_cosigned(cosigned, trust)
    }

    pub fn take(&mut self, piece: &Piece) -> Result<(), Damage> {
        match piece {
            Piece::Event { event, chosen } => self.take_event(event, *chosen),
            Piece::Subtree { height, root } => {
                let walk = &mut self.verifier.walk;
                if !self.starting_jobs.is_empty() {
                    return Err(Damage::Inconsistent {
                        seq: walk.tail.next,
                        problem: "it is hidden, and may begin a job",
                    });
                }
                if self.selection.is_period() && !self.selection.ends_by(walk.tail.time) {
                    self.gap = self.gap.or(Some(walk.tail.next));
                }
                walk.skip(*height, root)?;
                self.hidden_end = walk.tail.next;
                Ok(())
            }
        }
    }

    fn take_event(&mut self, event: &StoredEvent, chosen: bool) -> Result<(), Damage> {
        let header = event.header().map_err(LogError::event(event.seq))?;
        let has_body = event.salt_and_body().is_some();
        if chosen || has_body {
            self.verifier.step(event)?;
        } else {
            self.verifier.walk.step(event, |header| event.body(header).map_err(LogError::event(event.seq)))?;
        }
        if self.verifier.walk.epochs.len() > MOST_EPOCHS {
            return Err(Flaw::TooManyEpochs(MOST_EPOCHS).into());
        }
        // Hidden events lie before the period only if the next one does, and the clock was not set back for that one.
        let is_set_back =
            self.verifier.walk.epochs.last().is_some_and(|it| it.first == header.seq && it.sets_clock_back());
        if let Some(first) = self.gap.take().filter(|_| is_set_back || !self.selection.begins_after(header.time)) {
            return Err(Flaw::Gap(first).into());
        }
        let inconsistent = |problem| Err(Damage::Inconsistent { seq: header.seq, problem });
        match (chosen, self.is_wanted(&header, chosen)) {
            (true, true) => self.chosen += 1,
            (true, false) => return inconsistent("the bundle's selection does not ask for it"),
            (false, true) => return inconsistent("the bundle's selection asks for it, and it is left out"),
            (false, false) if !has_body => self.headers += 1,
            (false, false) if is_context(&header) => self.context += 1,
            (false, false) => return inconsistent("it is the content of a call that the bundle is not about"),
        }
        if header.kind == Kind::ConnectionSet
            && let Ok(Body::ConnectionSet(set)) = event.body(&header)
            && self.selection.connections.contains(&set.connection.id)
        {
            self.names.insert(set.connection.id, set.connection.name);
        }
        Ok(())
    }

    /// A call may begin before the event that gets it picked. So a chosen request is believed, until `finish`.
    fn is_wanted(&mut self, header: &Header, chosen: bool) -> bool {
        let (picked, owner) = (self.selection.picks(header), self.owners.of(header));
        if let Some(call) = header.labels.call.filter(|call| chosen && owner == Some(*call)) {
            self.calls.entry(call).or_default();
            if header.labels.last {
                self.starting_jobs.remove(&call);
            } else if header.labels.tool == Some(Tool::StartJob) {
                self.starting_jobs.insert(call);
            }
        }
        match owner.and_then(|owner| self.calls.get_mut(&owner)) {
            Some(justified) => {
                *justified |= picked && header.labels.call.is_some();
                true
            }
            None => picked,
        }
    }

    pub fn needs_every_header(&self) -> bool {
        !self.starting_jobs.is_empty()
    }

    /// Whether an erasure of these ranges accounts for a body that the bundle lacks.
    pub fn needs_erasure(&self, ranges: &[(Seq, Seq)]) -> bool {
        let lacking = &self.verifier.bodiless;
        ranges.iter().any(|(first, last)| {
            lacking.get(lacking.partition_point(|(_, end)| end < first)).is_some_and(|(start, _)| start <= last)
        })
    }

    pub fn finish(&mut self, trust: &Trust) -> Result<Seq, Damage> {
        let end = self.verifier.walk.tail.next;
        if self.hidden_end == end {
            return Err(Flaw::CutShort.into());
        }
        self.verifier.finish(trust)?;
        // An outside checkpoint may be signed too, and must not stand in for the bundle's own.
        if self.verifier.walk.end_of(Record::Bundle) != Some(end) {
            return Err(Flaw::Unsigned.into());
        }
        if let Some(latest) = self.verifier.chains.values().filter(|latest| **latest < self.hidden_end).min() {
            let problem = "its chain has not ended, and events after it are hidden";
            return Err(Damage::Inconsistent { seq: *latest, problem });
        }
        if let Some(call) = self.selection.calls.iter().find(|call| !self.calls.contains_key(call)) {
            return Err(Flaw::CallAbsent(*call).into());
        }
        let unselected = self.calls.iter().filter(|(_, justified)| !**justified).map(|(call, _)| *call).min();
        unselected.map_or(Ok(end), |call| Err(Flaw::CallNotSelected(call).into()))
    }

    pub fn report(self, trust: &Trust, outcome: Result<Seq, Damage>) -> Verification {
        let contents = Contents {
            calls: self.calls.len() as u64,
            open_chains: self.verifier.chains.len() as u64,
            context_events: self.context,
            other_headers: self.headers,
            ends_at: self.verifier.walk.tail.time,
            connection_names: self.names,
            selection: self.selection,
        };
        let bundle = outcome.is_ok().then_some(contents);
        Verification { events: self.chosen, bundle, ..self.verifier.report(trust, outcome) }
    }
}

/// Whether the body is no call's content, so that a bundle may carry it to explain the chosen events.
pub(super) fn is_context(header: &Header) -> bool {
    header.labels.call.is_none() && !header.kind.is_erasable()
}
