//! The filters on a list of calls.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use sshledger_events::{
    Agent, AgentId, Body, CallId, ConnectionId, Header, SessionId, Status, Time, Tool, ToolGroup, WorkSessionId,
};
use sshledger_projections::{Call, Configuration, KnownConnection, Visibility};

use crate::HistoryRow;

/// A shorter text is not taken for the start of an id or a checksum, since a word may look like one.
const SHORTEST_ID: usize = 8;

/// Every field that is set must match, with any one of its values.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Filter {
    /// An id, or a present or former name, also of one that was since removed.
    pub connection: Vec<String>,
    /// One that the connection had at the time of the request, or has now.
    pub tag: Vec<String>,
    pub agent: Vec<String>,
    pub owner: Vec<String>,
    pub tool: Vec<Tool>,
    pub status: Vec<Status>,
    pub since: Option<Time>,
    pub until: Option<Time>,
    /// This and the next three are an id or a checksum, or the start of one.
    pub work_session: Vec<String>,
    pub call: Vec<String>,
    pub session: Vec<String>,
    pub sha256: Vec<String>,
    pub exit_code: Vec<i32>,
    pub sudo: bool,
    pub self_approved: bool,
    /// It has ended, and did not succeed.
    pub failed: bool,
    /// The name of a secret that the call asked for.
    pub secret: Vec<String>,
    /// As given or resolved. One that starts with `/` or `~` is a file, or a directory with all under it.
    pub path: Vec<String>,
    /// This and the next four are found anywhere in their field, in any letter case.
    pub command: Vec<String>,
    pub reason: Vec<String>,
    pub ticket: Vec<String>,
    pub decided_by: Vec<String>,
    /// In the command, the reason, the ticket, the session's label, the error or a file's resolved path.
    pub text: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<usize>,
    /// Set by the gateway for a person who may not see every call.
    #[serde(skip)]
    pub visibility: Option<Visibility>,
}

fn is(wanted: &str, name: &str) -> bool {
    name.eq_ignore_ascii_case(wanted.trim())
}

fn is_connection(wanted: &str, known: &KnownConnection) -> bool {
    known.names().any(|name| is(wanted, name)) || is(wanted, &known.connection.id.to_string())
}

fn is_agent(wanted: &str, agent: &Agent) -> bool {
    is(wanted, &agent.name) || is(wanted, &agent.id.to_string())
}

/// True where nothing is wanted.
fn any<T>(wanted: &[T], matches: impl FnMut(&T) -> bool) -> bool {
    wanted.is_empty() || wanted.iter().any(matches)
}

fn holds(wanted: &str, fields: &[Option<&String>]) -> bool {
    let wanted = wanted.to_lowercase();
    fields.iter().flatten().any(|field| field.to_lowercase().contains(&wanted))
}

fn is_at(wanted: &str, path: &str) -> bool {
    if !wanted.starts_with(['/', '~']) {
        return path.contains(wanted);
    }
    path.strip_prefix(wanted.trim_end_matches('/')).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn has_checksum(row: &HistoryRow, start: &str) -> bool {
    let start = start.trim().to_ascii_lowercase();
    row.sha256.iter().chain(&row.expected_sha256).any(|digest| digest.to_string().starts_with(&start))
}

fn ids_in(text: &str) -> Option<RangeInclusive<CallId>> {
    Some(text.trim()).filter(|text| text.len() >= SHORTEST_ID).and_then(CallId::with_prefix)
}

impl Filter {
    /// The part of the filter that needs the call's events. None if it turns on something that is erased.
    pub(crate) fn on_text(&self, row: &HistoryRow) -> Option<bool> {
        let unless = |is_unknown: bool, matches: bool| (matches || !is_unknown).then_some(matches);
        let in_content = |matches| unless(row.is_erased(), matches);
        let in_file = |matches| unless(row.is_erased() && row.tool.groups() == [ToolGroup::Files], matches);
        let (command, reason, ticket) = (Some(&row.command), row.reason.as_ref(), row.ticket.as_ref());
        let prose = [
            command,
            row.meaning.as_ref(),
            reason,
            ticket,
            row.session_label.as_ref(),
            row.error.as_ref(),
            row.resolved_path.as_ref(),
        ];
        let is_named = |text: &str| {
            ids_in(text).is_some_and(|ids| [row.call_id].iter().chain(&row.group).any(|id| ids.contains(id)))
                || (text.trim().len() >= SHORTEST_ID && has_checksum(row, text))
        };
        let is_decided_by = |wanted: &String| holds(wanted, &[row.decided_by.as_ref(), row.first_approver.as_ref()]);
        let secrets = || row.secrets.iter().filter_map(|used| Some(used.split_once('=')?.1));
        let is_in = |prefix: &String| {
            WorkSessionId::with_prefix(prefix.trim())
                .zip(row.work_session_id)
                .is_some_and(|(ids, id)| ids.contains(&id))
        };
        let lost_its_end = row.is_erased() && row.succeeded.is_none();
        let answers = [
            if self.sudo { row.sudo } else { Some(true) },
            if self.self_approved { row.self_approved } else { Some(true) },
            unless(lost_its_end, !self.failed || row.succeeded == Some(false)),
            unless(lost_its_end, any(&self.exit_code, |code| row.exit_code == Some(*code))),
            unless(row.sudo.is_none(), any(&self.decided_by, is_decided_by)),
            in_content(any(&self.secret, |wanted| secrets().any(|name| is(wanted, name)))),
            in_content(any(&self.work_session, is_in)),
            in_content(any(&self.command, |wanted| holds(wanted, &[command, row.meaning.as_ref()]))),
            in_content(any(&self.reason, |wanted| holds(wanted, &[reason]))),
            in_content(any(&self.ticket, |wanted| holds(wanted, &[ticket]))),
            in_content(any(&self.text, |wanted| is_named(wanted) || holds(wanted, &prose))),
            in_file(any(&self.sha256, |start| has_checksum(row, start))),
            in_file(any(&self.path, |wanted| {
                row.path.iter().chain(&row.resolved_path).any(|path| is_at(wanted, path))
            })),
        ];
        if answers.contains(&Some(false)) { Some(false) } else { answers.iter().all(Option::is_some).then_some(true) }
    }

    /// Whether `on_text` can refuse any call.
    pub fn needs_text(&self) -> bool {
        let Self { secret, work_session, command, reason, ticket, decided_by, text, sha256, path, .. } = self;
        let texts = [secret, work_session, command, reason, ticket, decided_by, text, sha256, path];
        self.sudo
            || self.self_approved
            || self.failed
            || !self.exit_code.is_empty()
            || texts.iter().any(|it| !it.is_empty())
    }

    /// The connections, tags, agents and owners that it names and the log never had, each with its kind.
    pub fn unknown_names(&self, configuration: &Configuration) -> Vec<(&'static str, String)> {
        let connections = || configuration.connections_ever().values();
        let agents = || configuration.agents.values().map(|known| &known.agent);
        let is_known = |kind, wanted: &str| match kind {
            "connection" => connections().any(|known| is_connection(wanted, known)),
            "tag" => connections().flat_map(KnownConnection::tags).any(|tag| is(wanted, tag)),
            "agent" => agents().any(|agent| is_agent(wanted, agent)),
            _ => configuration.people.named(wanted).is_some() || agents().any(|agent| is(wanted, &agent.owner)),
        };
        let named =
            [("connection", &self.connection), ("tag", &self.tag), ("agent", &self.agent), ("owner", &self.owner)];
        let named = named.into_iter().flat_map(|(kind, names)| names.iter().map(move |name| (kind, name.clone())));
        named.filter(|(kind, name)| !is_known(kind, name)).collect()
    }

    /// The connections that have, or have had, this name.
    pub fn connections_named(name: &str, configuration: &Configuration) -> Vec<ConnectionId> {
        let known = configuration.connections_ever().values();
        known.filter(|known| is_connection(name, known)).map(|known| known.connection.id).collect()
    }

    /// Whether a connection is among those asked for, at that time.
    pub(crate) fn takes_connection(&self, known: &KnownConnection, at: Time) -> bool {
        let tags = || known.tags_at(at).iter().chain(&known.connection.tags);
        any(&self.connection, |wanted| is_connection(wanted, known))
            && any(&self.tag, |wanted| tags().any(|tag| is(wanted, tag)))
    }

    pub fn is_in_period(&self, time: Time) -> bool {
        self.since.is_none_or(|since| since <= time) && self.until.is_none_or(|until| time < until)
    }

    /// For an event of no call: it is in the period, and is not about another connection or agent.
    /// `before` is the configuration that it met.
    pub(crate) fn takes_event(
        &self,
        header: &Header,
        body: &Body,
        before: &Configuration,
        latest: &Configuration,
    ) -> bool {
        let rule = match body {
            Body::RuleAdded(added) => Some(&added.rule),
            Body::RuleRemoved(removed) => before.rules.iter().find(|rule| rule.id == removed.rule),
            _ => None,
        };
        let connections: Vec<ConnectionId> = match (body, rule) {
            (_, Some(rule)) => before.reached_by(rule).collect(),
            (Body::WorkSessionSet(set), _) => set.work_session.connections.clone(),
            _ => Vec::from_iter(header.labels.connection),
        };
        let is_taken = |id: &ConnectionId| {
            latest.connections_ever().get(id).is_none_or(|known| self.takes_connection(known, header.time))
        };
        let agent = header.labels.agent.and_then(|id| latest.agents.get(&id));
        self.is_in_period(header.time)
            && any(&connections, is_taken)
            && agent.is_none_or(|known| self.takes_agent(&known.agent))
    }

    fn takes_agent(&self, agent: &Agent) -> bool {
        any(&self.agent, |wanted| is_agent(wanted, agent)) && any(&self.owner, |wanted| is(wanted, &agent.owner))
    }

    /// A call to many hosts, or a plan, does nothing itself, and each of its parts is a call. So it counts only where it
    /// is asked for by its tool or its id.
    pub(crate) fn counts(&self, call: &Call) -> bool {
        let has_id = |ids: RangeInclusive<CallId>| ids.contains(&call.id);
        let is_asked_for = !self.tool.is_empty() || !self.call.is_empty();
        !call.has_members || is_asked_for || self.text.iter().filter_map(|text| ids_in(text)).any(has_id)
    }

    /// It only chooses a stretch of the history, in which calls that do not count are listed too.
    pub fn only_browses(&self) -> bool {
        let Self { since, until, limit, ref session, ref visibility, .. } = *self;
        *self
            == Self { since, until, limit, session: session.clone(), visibility: visibility.clone(), ..Self::default() }
    }

    /// The part of the filter that needs no event.
    pub(crate) fn on_rows<'a>(&'a self, configuration: &'a Configuration) -> impl Fn(&Call) -> bool {
        let agents = configuration.agents.values().filter(|known| self.takes_agent(&known.agent));
        let agents: Vec<AgentId> = agents.map(|known| known.agent.id).collect();
        let calls: Vec<_> = self.call.iter().map(|prefix| CallId::with_prefix(prefix.trim())).collect();
        let sessions: Vec<_> = self.session.iter().map(|prefix| SessionId::with_prefix(prefix.trim())).collect();
        let only_browses = self.only_browses();
        move |call| {
            let connection = || configuration.connections_ever().get(&call.connection?);
            self.is_in_period(call.requested_at)
                && ((self.agent.is_empty() && self.owner.is_empty()) || agents.contains(&call.agent))
                && self.visibility.as_ref().is_none_or(|visibility| visibility.sees(call))
                && any(&self.tool, |tool| *tool == call.tool)
                && any(&self.status, |status| *status == call.status)
                && any(&calls, |ids| ids.as_ref().is_some_and(|ids| ids.contains(&call.id)))
                && any(&sessions, |ids| ids.as_ref().is_some_and(|ids| ids.contains(&call.session)))
                && (only_browses || self.counts(call))
                && ((self.connection.is_empty() && self.tag.is_empty())
                    || connection().is_some_and(|known| self.takes_connection(known, call.requested_at)))
        }
    }
}
