//! Connections, trust, rules, agents, settings, halts and holds.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sshledger_events::{
    AccountHome, Agent, AgentId, Archive, Authority, Body, CallId, Connection, ConnectionId, Fork, Header, Hold,
    HostKey, Labels, NamedSecret, OutletId, Rule, RuleId, ScriptApproved, ScriptId, SecretId, SecretPlace, Seq,
    Setting, Sso, SudoAccess, Time, Tool, Webhook, Witness,
};

use crate::{KnownSink, Oversight, People, Settings, WorkSessions};

/// The host itself and the jump hosts before it.
pub const LONGEST_ROUTE: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Configuration {
    /// Removed ones too, since History still names them.
    connections: BTreeMap<ConnectionId, KnownConnection>,
    /// Revoked ones too.
    pub agents: BTreeMap<AgentId, KnownAgent>,
    /// In the order in which they were added.
    pub rules: Vec<Rule>,
    /// Standing approvals, expired ones too.
    pub scripts: Vec<ScriptApproved>,
    /// Removed ones too, since what they copy stays in the log when the call is erased.
    pub made_from_calls: Vec<(CallId, MadeFromCall)>,
    /// Oldest first.
    pub archives: Vec<Archive>,
    /// Oldest first.
    pub witnesses: Vec<Witness>,
    /// Those that are not cleared, each with the time of its report.
    pub forks: Vec<(Time, Fork)>,
    pub settings: Settings,
    pub people: People,
    pub work_sessions: WorkSessions,
    pub webhook: Option<Webhook>,
    /// The newest first.
    pub authorities: Vec<Authority>,
    pub sso: Option<Sso>,
    pub halts: BTreeSet<Halt>,
    /// Oldest first.
    pub holds: Vec<Hold>,
    pub sinks: BTreeMap<OutletId, KnownSink>,
    /// Those that have yet to be told, each with the event of its removal as `set_at`.
    pub removed_sinks: BTreeMap<OutletId, KnownSink>,
    pub oversight: Oversight,
    /// By name.
    pub named_secrets: Vec<NamedSecret>,
    /// Where its hash is kept.
    pub metrics_token: Option<SecretId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum MadeFromCall {
    Rule(RuleId),
    Script(ScriptId),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KnownConnection {
    pub connection: Connection,
    pub trusted: Vec<HostKey>,
    /// By account, as the host last told them.
    pub homes: BTreeMap<String, AccountHome>,
    pub removed: bool,
    /// Each with the event that replaced it, oldest first.
    former_names: Vec<(Seq, String)>,
    /// Each with the time at which others replaced them, oldest first.
    former_tags: Vec<(Time, Vec<String>)>,
}

impl KnownConnection {
    /// The one that it had when the event `seq` was recorded.
    pub fn name_at(&self, seq: Seq) -> &str {
        self.former_names.iter().find(|(until, _)| seq < *until).map_or(&self.connection.name, |(_, name)| name)
    }

    pub fn tags_at(&self, time: Time) -> &[String] {
        self.former_tags.iter().find(|(until, _)| time < *until).map_or(&self.connection.tags, |(_, tags)| tags)
    }

    /// Every tag that it has had. One may come twice.
    pub fn tags(&self) -> impl Iterator<Item = &String> {
        self.former_tags.iter().flat_map(|(_, tags)| tags).chain(&self.connection.tags)
    }

    /// Every name that it has had.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.former_names.iter().map(|(_, name)| name.as_str()).chain([self.connection.name.as_str()])
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KnownAgent {
    pub agent: Agent,
    pub added_at: Time,
    pub revoked_at: Option<Time>,
    /// The generation of its OAuth client's latest refresh token, and when that was issued.
    pub refreshed: Option<(u64, Time)>,
}

impl KnownAgent {
    pub fn is_active(&self, now: Time) -> bool {
        self.revoked_at.is_none() && self.agent.expires_at.is_none_or(|expiry| now < expiry)
    }
}

/// What is halted: one agent, one connection, one agent on one connection, or with neither, everything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Halt {
    pub agent: Option<AgentId>,
    pub connection: Option<ConnectionId>,
}

impl Halt {
    pub fn covers(&self, agent: Option<AgentId>, connection: Option<ConnectionId>) -> bool {
        (self.agent.is_none() || self.agent == agent) && (self.connection.is_none() || self.connection == connection)
    }
}

impl Configuration {
    pub fn connections(&self) -> impl Iterator<Item = &KnownConnection> {
        self.connections.values().filter(|known| !known.removed)
    }

    pub fn connection(&self, id: ConnectionId) -> Option<&KnownConnection> {
        self.connections.get(&id).filter(|known| !known.removed)
    }

    pub fn has_safeguards(&self, id: ConnectionId) -> bool {
        self.connection(id).is_some_and(|known| known.connection.safeguards.any())
    }

    pub fn fork_at(&self, witness: OutletId) -> Option<&(Time, Fork)> {
        self.forks.iter().find(|(_, fork)| fork.witness == witness)
    }

    pub fn reached_by(&self, rule: &Rule) -> impl Iterator<Item = ConnectionId> {
        self.connections().map(|known| &known.connection).filter(|it| rule.scope.reaches(it)).map(|it| it.id)
    }

    /// By name in any letter case, or else by its whole id.
    pub fn connection_named(&self, name: &str) -> Option<&KnownConnection> {
        let name = name.trim();
        let named = self.connections().find(|known| known.connection.name.eq_ignore_ascii_case(name));
        named.or_else(|| self.connection(name.parse().ok()?))
    }

    /// Removed ones too.
    pub fn connections_ever(&self) -> &BTreeMap<ConnectionId, KnownConnection> {
        &self.connections
    }

    pub fn connection_name(&self, id: ConnectionId) -> String {
        self.connections.get(&id).map_or_else(|| id.to_string(), |known| known.connection.name.clone())
    }

    pub fn agent_name(&self, id: AgentId) -> String {
        self.agents.get(&id).map_or_else(|| id.to_string(), |known| known.agent.name.clone())
    }

    /// `connection` is as its user logs in to it.
    pub fn home_of(&self, connection: &Connection) -> Option<&AccountHome> {
        self.connections.get(&connection.id)?.homes.get(&connection.user)
    }

    pub fn is_revoked(&self, agent: AgentId) -> bool {
        self.agents.get(&agent).is_none_or(|known| known.revoked_at.is_some())
    }

    /// Those that have not expired, and are not only for connections that were removed or agents that were revoked.
    pub fn rules_in_force(&self, now: Time) -> impl Iterator<Item = &Rule> {
        self.rules.iter().filter(move |Rule { scope, .. }| {
            let has_a_connection = scope.connections.iter().any(|id| self.connection(*id).is_some());
            (has_a_connection || scope.connections.is_empty() || !scope.tags.is_empty())
                && (scope.agents.is_empty() || !scope.agents.iter().all(|id| self.is_revoked(*id)))
                && scope.expires_at.is_none_or(|expiry| now < expiry)
        })
    }

    /// Without those of a removed connection or a revoked agent.
    pub fn halts_in_force(&self) -> impl Iterator<Item = &Halt> {
        self.halts.iter().filter(|halt| {
            halt.agent.is_none_or(|id| !self.is_revoked(id))
                && halt.connection.is_none_or(|id| self.connection(id).is_some())
        })
    }

    pub fn has_tool(&self, agent: AgentId, tool: Tool) -> bool {
        self.agents.get(&agent).is_some_and(|known| known.agent.has_tool(tool))
    }

    pub fn is_halted(&self, agent: AgentId, connection: Option<ConnectionId>) -> bool {
        self.halts.iter().any(|halt| halt.covers(Some(agent), connection))
    }

    /// The entries of the secret store that are in use.
    pub fn secrets(&self) -> BTreeSet<SecretId> {
        // The next start deletes any secret that is not listed, so a new field does not compile until it is named here.
        let Self {
            connections: _,
            agents,
            rules: _,
            scripts: _,
            made_from_calls: _,
            archives,
            witnesses: _,
            forks: _,
            settings: _,
            people,
            work_sessions: _,
            webhook,
            authorities,
            sso,
            halts: _,
            holds: _,
            sinks,
            removed_sinks,
            oversight,
            named_secrets,
            metrics_token,
        } = self;
        let tokens = agents.values().filter(|known| known.revoked_at.is_none()).map(|known| known.agent.token);
        let mut secrets: BTreeSet<_> = tokens.chain(people.secrets()).collect();
        secrets.extend(webhook.map(|webhook| webhook.url));
        secrets.extend(*metrics_token);
        secrets.extend(authorities.iter().map(|authority| authority.private_key));
        secrets.extend(sso.iter().filter_map(|sso| sso.client_secret));
        secrets.extend(named_secrets.iter().map(|secret| secret.source.stored()));
        secrets.extend(oversight.proposals.iter().map(|proposal| proposal.request));
        let sinks = sinks.values().chain(removed_sinks.values());
        secrets.extend(sinks.flat_map(|known| known.sink.token.into_iter().chain(known.sink.key)));
        secrets.extend(archives.iter().filter_map(|archive| archive.credentials));
        for KnownConnection { connection, .. } in self.connections() {
            secrets.extend(connection.login.secrets().into_iter().flatten());
            if let SudoAccess::Password { password } = connection.sudo {
                secrets.insert(password);
            }
        }
        secrets
    }

    /// The connection, then each jump host on the way back. None if one is gone, or the way is too long or a circle.
    pub fn route(&self, id: ConnectionId) -> Option<Vec<&KnownConnection>> {
        let mut route = vec![self.connection(id)?];
        while let Some(jump) = route.last()?.connection.jump {
            if route.len() >= LONGEST_ROUTE {
                return None;
            }
            route.push(self.connection(jump)?);
        }
        Some(route)
    }

    pub fn apply(&mut self, header: &Header, body: &Body) {
        self.work_sessions.apply(header, body, &self.people);
        self.oversight.apply(header, body);
        let Labels { connection, agent, .. } = header.labels;
        self.people.forget_idle(self.settings.duration(Setting::SignInIdleSec), header.time);
        if let (Body::PersonSet(first), []) = (body, self.people.all()) {
            self.agents.values_mut().for_each(|known| known.agent.owner.clone_from(&first.person.name));
        }
        self.people.apply(header, body, &self.oversight);
        let known_connection = connection.and_then(|id| self.connections.get_mut(&id));
        let known_agent = agent.and_then(|id| self.agents.get_mut(&id));
        match (body, known_connection, known_agent) {
            (Body::ConnectionSet(set), Some(known), _) => {
                // Trust was given to the host at one address.
                if (&known.connection.host, known.connection.port) != (&set.connection.host, set.connection.port) {
                    known.trusted.clear();
                    known.homes.clear();
                    // So were people's own credentials.
                    self.people.forget_accounts(set.connection.id);
                } else if !set.connection.personal {
                    self.people.forget_accounts(set.connection.id);
                }
                let before = std::mem::replace(&mut known.connection, set.connection.clone());
                if before.tags != set.connection.tags {
                    known.former_tags.push((header.time, before.tags));
                }
                if before.name != set.connection.name {
                    known.former_names.push((header.seq, before.name));
                }
            }
            (Body::ConnectionSet(set), None, _) => {
                let (trusted, homes, former_names, former_tags) = Default::default();
                let known = KnownConnection {
                    connection: set.connection.clone(),
                    trusted,
                    homes,
                    former_names,
                    former_tags,
                    removed: false,
                };
                self.connections.insert(set.connection.id, known);
            }
            (Body::ConnectionRemoved(_), Some(known), _) => {
                known.removed = true;
                self.named_secrets.retain(|secret| secret.place != SecretPlace::Connection(known.connection.id));
                self.people.forget_accounts(known.connection.id);
            }
            (Body::HomeLearned(learned), Some(known), _) => {
                known.homes.insert(learned.user.clone(), learned.home.clone());
            }
            (Body::SecretSet(set), ..) => self.set_named_secret(set.secret.clone()),
            (Body::SecretRemoved(removed), ..) => self.remove_named_secret(&removed.name, &removed.place),
            (Body::WebhookSet(set), ..) => self.webhook = set.webhook,
            (Body::AuthoritiesSet(set), ..) => self.authorities.clone_from(&set.authorities),
            (Body::SsoSet(set), ..) => self.sso.clone_from(&set.sso),
            (Body::TokenRefreshed(refreshed), _, Some(known)) => {
                known.refreshed = Some((refreshed.generation, header.time))
            }
            (Body::HostKeysTrusted(trust), Some(known), _) => known.trusted.clone_from(&trust.keys),
            (Body::RuleAdded(added), ..) => {
                self.rules.push(added.rule.clone());
                self.made_from_calls.extend(added.from_call.map(|call| (call, MadeFromCall::Rule(added.rule.id))));
            }
            (Body::RuleRemoved(removed), ..) => self.rules.retain(|rule| rule.id != removed.rule),
            (Body::ScriptApproved(approved), ..) => {
                let approval = &approved.approval;
                self.made_from_calls.push((approval.from_call, MadeFromCall::Script(approval.id)));
                self.scripts.retain(|each| !each.approval.is_for_the_same_request(&approved.approval));
                self.scripts
                    .push(ScriptApproved { by: self.people.identify(&approved.by, header.seq), ..approved.clone() });
            }
            (Body::ScriptRevoked(revoked), ..) => self.scripts.retain(|each| each.approval.id != revoked.approval),
            (Body::ArchiveSet(set), ..) => match self.archives.iter_mut().find(|each| each.id == set.archive.id) {
                Some(known) => known.clone_from(&set.archive),
                None => self.archives.push(set.archive.clone()),
            },
            (Body::ArchiveRemoved(removed), ..) => self.archives.retain(|archive| archive.id != removed.archive),
            (Body::AgentSet(set), _, Some(known)) => {
                known.refreshed.take_if(|_| known.agent.token != set.agent.token);
                known.agent = set.agent.clone();
            }
            (Body::AgentSet(set), _, None) => {
                let known =
                    KnownAgent { agent: set.agent.clone(), added_at: header.time, revoked_at: None, refreshed: None };
                self.agents.insert(set.agent.id, known);
            }
            (Body::AgentRevoked(_), _, Some(known)) => known.revoked_at = Some(header.time),
            (Body::SettingChanged(change), ..) => {
                self.settings.set(change.name, change.value.clone());
                if change.name == Setting::RequireSso && self.settings.is_on(change.name) {
                    self.people.end_local_sign_ins();
                }
            }
            (Body::HoldPlaced(hold), ..) => {
                self.holds.push(Hold { by: self.people.identify(&hold.by, header.seq), ..hold.clone() })
            }
            (Body::HoldReleased(released), ..) => self.holds.retain(|hold| hold.id != released.hold),
            (Body::SinkSet(set), ..) => {
                self.sinks.insert(set.sink.id, KnownSink { sink: set.sink.clone(), set_at: header.seq });
            }
            (Body::SinkRemoved(removed), ..) => {
                if let Some(known) = self.sinks.remove(&removed.sink).filter(|_| removed.notify) {
                    self.removed_sinks.insert(removed.sink, KnownSink { set_at: header.seq, ..known });
                }
            }
            (Body::WitnessAdded(added), ..) => self.witnesses.push(added.witness.clone()),
            (Body::WitnessRemoved(removed), ..) => {
                self.witnesses.retain(|witness| witness.id != removed.witness);
                self.forks.retain(|(_, fork)| fork.witness != removed.witness);
            }
            (Body::ForkReported(fork), ..) => self.forks.push((header.time, fork.clone())),
            (Body::ForkCleared(cleared), ..) => self.forks.retain(|(_, fork)| fork.witness != cleared.witness),
            (Body::SinkClosed(closed), ..) => drop(self.removed_sinks.remove(&closed.sink)),
            (Body::MetricsTokenSet(set), ..) => self.metrics_token = set.token,
            (Body::Halted(_), ..) => self.halts.extend([Halt { agent, connection }]),
            (Body::Resumed(resumed), ..) => {
                let scope = Halt { agent, connection };
                self.halts.retain(|halt| {
                    if resumed.exact { *halt != scope } else { !scope.covers(halt.agent, halt.connection) }
                });
            }
            _ => {}
        }
    }
}
