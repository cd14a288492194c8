//! Who could do what on which host, and from when until when.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sshledger_events::{
    Agent, Body, Connection, ConnectionId, Effect, Header, Kind, Login, Mode, Role, Seq, SudoAccess, Time, WorkSession,
};
use sshledger_projections::{Configuration, KnownAgent};

use super::QueryError;
use crate::{Evidence, Filter, Tabular, approval::HOME_OWNER};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AccessRow {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<String>,
    /// Its latest name.
    pub connection: String,
    pub connection_id: ConnectionId,
    #[serde(flatten)]
    pub right: Right,
    /// No earlier than the period's start.
    pub from: Time,
    /// Absent if it held at the period's end.
    pub until: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Right {
    /// A person's role, or `agent`, `rule`, `standing approval`, `work session` or `break-glass`.
    pub through: String,
    pub who: String,
    /// Of an agent.
    pub owner: Option<String>,
    /// The account on the host that an agent acts as.
    pub account: Option<String>,
    pub may: String,
}

impl Tabular for AccessRow {
    const COLUMNS: &[&str] = &["connection", "who", "through", "owner", "account", "may", "from", "until"];
}

/// The rights on one connection, each with the time at which it ends by itself.
type Rights = BTreeMap<Right, Option<Time>>;

struct Periods<'a> {
    filter: &'a Filter,
    latest: &'a Configuration,
    /// Each with its start, and its own end.
    open: BTreeMap<ConnectionId, BTreeMap<Right, (Time, Option<Time>)>>,
    closed: Vec<AccessRow>,
}

/// By connection, then by kind of right. Of the filter, the period, the connections and the tags apply.
pub fn list(evidence: &impl Evidence, filter: &Filter) -> Result<Vec<AccessRow>, QueryError> {
    let (latest, changes) =
        evidence.look(|state| (state.configuration.clone(), state.changes(bears_on_access).collect::<Vec<Seq>>()))?;
    let mut periods = Periods { filter, latest: &latest, open: BTreeMap::new(), closed: Vec::new() };
    let (mut configuration, mut start) = (Configuration::default(), filter.since);
    let end = filter.until.map_or(Time::now(), |until| until.min(Time::now()));
    for seq in changes {
        let (header, body) = evidence.reader().event(seq)?;
        if filter.until.is_some_and(|until| header.time >= until) {
            continue;
        }
        if let Some(since) = start.take_if(|since| *since < header.time) {
            periods.update(&configuration, None, since);
        }
        let touched = touched_by(&header, &body, &configuration);
        configuration.apply(&header, &body);
        if start.is_none() {
            periods.update(&configuration, touched, header.time);
        }
    }
    start.into_iter().for_each(|since| periods.update(&configuration, None, since));
    for (id, rights) in std::mem::take(&mut periods.open) {
        for (right, (from, ends)) in rights {
            periods.close(id, right, from, ends.filter(|ends| *ends <= end));
        }
    }
    let mut rows = periods.closed;
    // A bundle may lack the people of a gateway that has some.
    rows.retain(|row| row.right.who != HOME_OWNER || !evidence.is_partial());
    rows.iter_mut().for_each(|row| row.gateway = evidence.gateway());
    rows.sort_by_cached_key(|row| (row.connection.clone(), row.right.through.clone(), row.right.who.clone(), row.from));
    rows.truncate(filter.limit.unwrap_or(usize::MAX));
    Ok(rows)
}

fn bears_on_access(kind: Kind) -> bool {
    use Kind::*;
    matches!(kind, ConnectionSet | ConnectionRemoved | PersonSet | CredentialsSet | AgentSet | AgentRevoked)
        || matches!(kind, RuleAdded | RuleRemoved | ScriptApproved | ScriptRevoked | WorkSessionSet | WorkSessionClosed)
        || matches!(kind, BreakGlassOpened | BreakGlassClosed)
}

/// None for an event that may change the rights on any connection.
fn touched_by(header: &Header, body: &Body, before: &Configuration) -> Option<Vec<ConnectionId>> {
    let rule = match body {
        Body::RuleAdded(added) => &added.rule,
        Body::RuleRemoved(removed) => before.rules.iter().find(|rule| rule.id == removed.rule)?,
        Body::WorkSessionSet(_) | Body::WorkSessionClosed(_) => return None,
        _ => return header.labels.connection.map(|id| vec![id]),
    };
    Some(before.reached_by(rule).collect())
}

impl Periods<'_> {
    fn update(&mut self, configuration: &Configuration, touched: Option<Vec<ConnectionId>>, now: Time) {
        for id in touched.unwrap_or_else(|| configuration.connections_ever().keys().copied().collect()) {
            let is_wanted =
                self.latest.connections_ever().get(&id).is_some_and(|it| self.filter.takes_connection(it, now));
            let known = configuration.connection(id).filter(|_| is_wanted);
            let mut present = known.map(|known| rights(configuration, &known.connection, now)).unwrap_or_default();
            let mut open = BTreeMap::new();
            for (right, (from, ends)) in self.open.remove(&id).unwrap_or_default() {
                let expired_at = ends.filter(|ends| *ends <= now);
                match present.remove_entry(&right) {
                    Some((right, ends)) if expired_at.is_none() => drop(open.insert(right, (from, ends))),
                    again => {
                        present.extend(again);
                        self.close(id, right, from, expired_at.or(Some(now)));
                    }
                }
            }
            open.extend(present.into_iter().map(|(right, ends)| (right, (now, ends))));
            self.open.insert(id, open);
        }
    }

    fn close(&mut self, connection_id: ConnectionId, right: Right, from: Time, until: Option<Time>) {
        let connection = self.latest.connection_name(connection_id);
        self.closed.push(AccessRow { gateway: None, connection, connection_id, right, from, until });
    }
}

impl Right {
    fn new(through: impl Into<String>, who: impl Into<String>, may: impl Into<String>) -> Self {
        Self { through: through.into(), who: who.into(), owner: None, account: None, may: may.into() }
    }
}

fn rights(within: &Configuration, connection: &Connection, now: Time) -> Rights {
    let mut rights = Rights::new();
    // Of two rules that give the same, the one that lasts longer counts.
    let mut add = |right, ends: Option<Time>| {
        let known: &mut Option<Time> = rights.entry(right).or_insert(ends);
        *known = known.zip(ends).map(|(one, other)| one.max(other));
    };
    let safeguards = connection.safeguards.names().join(", ");
    let approve = if safeguards.is_empty() { "approve".into() } else { format!("approve ({safeguards})") };
    let administer = format!("change it, add agents, {approve}");
    if within.people.all().is_empty() {
        add(Right::new("admin", HOME_OWNER, &administer), None);
    }
    for known in within.people.all().iter().filter(|known| known.is_given(connection)) {
        let (name, role) = (&known.person.name, known.person.role);
        let may = match role {
            Role::Admin => &administer,
            Role::Approver => &approve,
            Role::Auditor => "read its records",
            Role::Member => "add agents",
        };
        add(Right::new(role.name(), name, may), None);
        for glass in within.oversight.open_break_glass(now).filter(|glass| glass.by.name == *name) {
            add(Right::new("break-glass", name, "act without a second person"), Some(glass.expires_at));
        }
    }
    let is_usable = |known: &&KnownAgent| {
        known.is_active(now)
            && !Agent::is_personal_name(&known.agent.name)
            && within.may_use(known.agent.id, connection)
    };
    let agents: Vec<_> = within.agents.values().filter(is_usable).map(|known| &known.agent).collect();
    for agent in &agents {
        of_agent(agent, &within.as_used_by(&agent.owner, connection))
            .into_iter()
            .for_each(|right| add(right, agent.expires_at));
    }
    let unasked = |through, who: String, what: &str| Right::new(through, who, format!("without approval: {what}"));
    for rule in within.rules_in_force(now).filter(|rule| rule.effect == Effect::Allow && rule.scope.reaches(connection))
    {
        let named = agents.iter().filter(|agent| rule.scope.agents.contains(&agent.id)).map(|agent| agent.name.clone());
        let names = named.chain(rule.scope.agents.is_empty().then(|| "any agent".into()));
        let what =
            rule.scope.only.map_or_else(|| rule.pattern.clone(), |only| format!("{}, only for {only}", rule.pattern));
        names.for_each(|who| add(unasked("rule", who, &what), rule.scope.expires_at));
    }
    for script in within.scripts.iter().map(|approved| &approved.approval) {
        if script.connection == connection.id && now < script.expires_at {
            let what = format!("{} {} (sha256 {})", script.interpreter, script.path, script.sha256);
            add(unasked("standing approval", "any agent".into(), &what), Some(script.expires_at));
        }
    }
    let sessions = within.work_sessions.all().filter(|known| known.is_open(now)).map(|known| &known.session);
    let can_be_used = |session: &&WorkSession| session.agent.is_none_or(|id| agents.iter().any(|agent| agent.id == id));
    for session in sessions.filter(|session| session.connections.contains(&connection.id)).filter(can_be_used) {
        let who = session.agent.map_or("any agent".into(), |id| within.agent_name(id));
        session
            .sudo
            .iter()
            .for_each(|pattern| add(unasked("work session", who.clone(), pattern), Some(session.expires_at)));
    }
    rights
}

/// `connection` is as the agent's owner logs in to it. None if they cannot.
fn of_agent(agent: &Agent, connection: &Connection) -> Option<Right> {
    let run = match connection.mode {
        _ if connection.login == Login::Unset => return None,
        Mode::Ask => "run with approval",
        Mode::Auto => "run without approval",
        Mode::Locked => "run what rules allow",
    };
    let tools = agent.tools.iter().map(|groups| groups.iter().map(|group| group.name()).collect::<Vec<_>>().join(", "));
    let terms =
        [(connection.sudo != SudoAccess::None, ", with sudo"), (agent.requires_work_session, ", in a work session")];
    let terms = terms.into_iter().filter(|(holds, _)| *holds).map(|(_, term)| term.to_owned());
    let may = [run.to_owned()]
        .into_iter()
        .chain(terms)
        .chain(tools.map(|tools| format!(", only {tools}")))
        .collect::<String>();
    let account = format!("{}@{}", connection.user, connection.host);
    Some(Right { owner: Some(agent.owner.clone()), account: Some(account), ..Right::new("agent", &agent.name, may) })
}
