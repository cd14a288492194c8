//! Working out which events a bundle needs, before any is written.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ops::RangeInclusive,
};

use sshledger_events::{
    AgentId, Body, CallId, ConnectionId, Header, KeyAdded, KeysRemoved, Kind, PersonId, Seq, WorkSessionId,
};

use super::{Selection, check::is_context, selection::Owners, write::Source};
use crate::Damage;

/// How many passes over the headers `Plan::new` makes.
pub(super) const PASSES: u64 = 2;
/// Only the body of such an event tells whether it is needed.
const LOOKED_INTO: [Kind; 9] = [
    Kind::KeyAdded,
    Kind::KeysRemoved,
    Kind::AgentSet,
    Kind::ConnectionSet,
    Kind::RuleAdded,
    Kind::RuleRemoved,
    Kind::PersonSet,
    Kind::WorkSessionSet,
    Kind::WorkSessionClosed,
];

pub(super) struct Plan<'a> {
    selection: &'a Selection,
    calls: HashSet<CallId>,
    /// The period, with one event on each side to show where it begins and ends. Each time that the clock was set back,
    /// it can come again.
    period: Vec<RangeInclusive<Seq>>,
    /// From here on every header is needed, to show that an open chain has no further event.
    open_from: Seq,
    last_chosen: Seq,
    connections: HashSet<ConnectionId>,
    agents: HashSet<AgentId>,
    /// The logins, rules, work sessions and people that explain the chosen events.
    explaining: HashSet<Seq>,
    /// First and last of each run of bodies that were erased with a chosen call.
    erased: BTreeMap<Seq, Seq>,
}

impl<'a> Plan<'a> {
    pub fn new<E: From<Damage>>(source: &mut Source<'_, E>, selection: &'a Selection) -> Result<Self, E> {
        let (mut calls, mut owners) = (HashSet::new(), Owners::default());
        let (mut before, mut after, mut period, reader) = (0, Seq::MAX, Vec::new(), source.reader);
        source.headers(|header| {
            if header.kind == Kind::EpochStarted
                && matches!(reader.event(header.seq), Ok((_, Body::EpochStarted(epoch))) if epoch.sets_clock_back())
            {
                period.push(before..=after.min(header.seq));
                (before, after) = (header.seq, Seq::MAX);
            }
            let owner = owners.of(header);
            calls.extend(owner.filter(|_| header.labels.call.is_some() && selection.picks(header)));
            if selection.begins_after(header.time) {
                before = header.seq;
            } else if selection.ends_by(header.time) {
                after = after.min(header.seq);
            }
            Ok(())
        })?;
        period.push(before..=after);
        let mut plan = Self {
            selection,
            calls,
            period: if selection.is_period() { period } else { Vec::new() },
            open_from: Seq::MAX,
            last_chosen: 0,
            connections: selection.connections.iter().copied().collect(),
            agents: HashSet::new(),
            explaining: HashSet::new(),
            erased: BTreeMap::new(),
        };
        plan.find_context(source)?;
        Ok(plan)
    }

    fn find_context<E: From<Damage>>(&mut self, source: &mut Source<'_, E>) -> Result<(), E> {
        let (mut owners, mut open, reader) = (Owners::default(), HashMap::new(), source.reader);
        let (mut changes, mut deciders, mut cited) = (Vec::new(), HashSet::new(), HashSet::new());
        source.headers(|header| {
            if LOOKED_INTO.contains(&header.kind) {
                changes.push(*header);
            }
            if header.kind == Kind::Erased
                && let Ok((_, Body::Erased(erasure))) = reader.event(header.seq)
                && erasure.calls.iter().any(|call| self.calls.contains(call))
            {
                self.erased.extend(erasure.ranges);
            }
            if !self.chooses(header, &mut owners) {
                return Ok(());
            }
            let labels = &header.labels;
            self.last_chosen = header.seq;
            self.connections.extend(labels.connection);
            self.agents.extend(labels.agent);
            deciders.extend(labels.person);
            if let Some(chain) = labels.call {
                let _ = if labels.last { open.remove(&chain) } else { open.insert(chain, header.seq) };
            }
            if header.kind == Kind::Requested
                && let Ok((_, Body::Requested(request))) = reader.event(header.seq)
            {
                cited.extend(request.context.work_session_id.and_then(|id| id.trim().parse::<WorkSessionId>().ok()));
            }
            // An erased one names no login. A damaged one is caught when it is written.
            if header.kind == Kind::Started
                && let Ok((_, Body::Started(started))) = reader.event(header.seq)
            {
                self.explaining.insert(started.login);
            }
            Ok(())
        })?;
        self.open_from = open.into_values().min().unwrap_or(Seq::MAX);
        changes.retain(|header| header.seq < self.last_chosen || self.is_in_period(header.seq));
        // One that another bundle has only as a header stays out.
        let changes: Vec<_> = changes.iter().filter_map(|header| reader.event(header.seq).ok()).collect();
        self.find_rules(&changes);
        let is_cited = |body: &Body| match body {
            Body::WorkSessionSet(set) => cited.contains(&set.work_session.id),
            Body::WorkSessionClosed(closed) => cited.contains(&closed.work_session),
            _ => false,
        };
        self.explaining.extend(changes.iter().filter(|(_, body)| is_cited(body)).map(|(header, _)| header.seq));
        self.find_people(&changes, deciders);
        Ok(())
    }

    /// Those that reached a selected connection in the period, with the agents that they name.
    fn find_rules(&mut self, changes: &[(Header, Body)]) {
        let (mut connections, mut rules, mut removals) = (Vec::new(), Vec::new(), HashMap::new());
        for (header, body) in changes {
            match body {
                Body::ConnectionSet(set) if self.selection.connections.contains(&set.connection.id) => {
                    connections.push(&set.connection)
                }
                Body::RuleAdded(added) => rules.push((header.seq, &added.rule)),
                Body::RuleRemoved(removed) => drop(removals.insert(removed.rule, header)),
                _ => {}
            }
        }
        for (seq, rule) in rules {
            let removal = removals.get(&rule.id);
            let mut ends = removal.map(|header| header.time).into_iter().chain(rule.scope.expires_at);
            if connections.iter().any(|it| rule.scope.reaches(it)) && !ends.any(|end| self.selection.begins_after(end))
            {
                self.explaining.extend([seq].into_iter().chain(removal.map(|header| header.seq)));
                self.agents.extend(&rule.scope.agents);
            }
        }
    }

    /// Those who decided a chosen call, whom its headers name only by id. With them come their keys, the agents' owners, and the first
    /// person, who took over the agents that there were.
    fn find_people(&mut self, changes: &[(Header, Body)], deciders: HashSet<PersonId>) {
        let (mut people, mut owners) = (Vec::new(), HashSet::new());
        for (header, body) in changes.iter().filter(|_| !deciders.is_empty()) {
            match body {
                Body::PersonSet(set) => people.push((header.seq, &set.person)),
                Body::AgentSet(set) if self.agents.contains(&set.agent.id) => drop(owners.insert(&set.agent.owner)),
                _ => {}
            }
        }
        owners.extend(people.first().map(|(_, first)| &first.name));
        let needed =
            people.iter().filter(|(_, person)| deciders.contains(&person.id()) || owners.contains(&person.name));
        self.explaining.extend(needed.map(|(seq, _)| seq));
        let is_decider = |name: &String| people.iter().any(|(_, it)| it.name == *name && deciders.contains(&it.id()));
        let keys = changes.iter().filter(|(_, body)| match body {
            Body::KeyAdded(KeyAdded { person, .. }) | Body::KeysRemoved(KeysRemoved { person, .. }) => {
                is_decider(person)
            }
            _ => false,
        });
        self.explaining.extend(keys.map(|(header, _)| header.seq));
    }

    pub fn chooses(&self, header: &Header, owners: &mut Owners) -> bool {
        owners.of(header).is_some_and(|owner| self.calls.contains(&owner)) || self.selection.picks(header)
    }

    /// Such a body is still on disk if its purge has not finished, and must not get out.
    pub fn is_erased(&self, seq: Seq) -> bool {
        self.erased.range(..=seq).next_back().is_some_and(|(_, last)| seq <= *last)
    }

    /// Whether the event says who or what the chosen ones are about. Other hosts and their rules are left out,
    /// unless the bundle is of the whole gateway.
    pub fn explains(&self, header: &Header) -> bool {
        let labels = &header.labels;
        let is_early = header.seq < self.last_chosen || self.is_in_period(header.seq);
        is_context(header)
            && match header.kind {
                Kind::EpochStarted | Kind::ForkReported | Kind::ForkCleared | Kind::WitnessRemoved => true,
                _ if self.explaining.contains(&header.seq) => true,
                Kind::SshLogin => false,
                Kind::LinkIssued | Kind::SignedIn | Kind::SignInRenewed | Kind::SignedOut | Kind::CodeUsed => false,
                kind if self.selection.is_whole_gateway() => {
                    kind.is_configuration()
                        && (self.selection.begins_after(header.time) || header.seq < self.last_chosen)
                }
                Kind::ConnectionSet | Kind::ConnectionRemoved | Kind::HostKeysTrusted => {
                    is_early && labels.connection.is_some_and(|id| self.connections.contains(&id))
                }
                Kind::AgentSet | Kind::AgentRevoked => {
                    is_early && labels.agent.is_some_and(|id| self.agents.contains(&id))
                }
                _ => false,
            }
    }

    /// Whether the header is needed to show that nothing was left out.
    pub fn needs_header(&self, seq: Seq) -> bool {
        seq >= self.open_from || self.is_in_period(seq)
    }

    fn is_in_period(&self, seq: Seq) -> bool {
        let next = self.period.get(self.period.partition_point(|run| *run.end() < seq));
        next.is_some_and(|run| run.contains(&seq))
    }
}
