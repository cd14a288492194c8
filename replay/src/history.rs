//! The filters on a list of calls.

use serde::{Deserialize, Serialize};
use sshledger_events::{CallId, ConnectionId, SessionId, Status, Time, Tool, WorkSessionId};
use sshledger_projections::{Call, Configuration, KnownConnection, Visibility};

use crate::HistoryRow;

/// Every field that is set must match.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Filter {
    /// An id, or a present or former name, also of one that was since removed.
    pub connection: Option<String>,
    pub agent: Option<String>,
    pub tool: Option<Tool>,
    pub status: Option<Status>,
    pub since: Option<Time>,
    pub until: Option<Time>,
    /// Its id, or the start of it.
    pub work_session: Option<String>,
    /// The start of an id.
    pub call: Option<String>,
    pub session: Option<String>,
    pub exit_code: Option<i32>,
    /// Only calls through sudo.
    pub sudo: bool,
    /// The name of a secret that the call asked for.
    pub secret: Option<String>,
    /// This and the next three are found anywhere in their field, in any letter case.
    pub command: Option<String>,
    pub reason: Option<String>,
    pub decided_by: Option<String>,
    /// In the command, the reason, the session's label, the error or a file's resolved path.
    pub text: Option<String>,
    pub limit: Option<usize>,
    /// Set by the gateway for a person who may not see every call.
    #[serde(skip)]
    pub visibility: Option<Visibility>,
}

fn is(wanted: &str, name: &str, id: impl ToString) -> bool {
    name.eq_ignore_ascii_case(wanted.trim()) || id.to_string() == wanted
}

impl Filter {
    /// The part of the filter that needs the call's bodies.
    pub(crate) fn on_text(&self, row: &HistoryRow) -> bool {
        let holds = |wanted: &Option<String>, fields: &[Option<&String>]| {
            let wanted = wanted.as_deref().map(str::to_lowercase);
            wanted.is_none_or(|wanted| fields.iter().flatten().any(|field| field.to_lowercase().contains(&wanted)))
        };
        let (command, reason) = (Some(&row.command), row.reason.as_ref());
        (row.uses_sudo() || !self.sudo)
            && self.on_secret(row)
            && self.on_work_session(row)
            && self.exit_code.is_none_or(|code| row.exit_code == Some(code))
            && holds(&self.command, &[command])
            && holds(&self.reason, &[reason])
            && holds(&self.decided_by, &[row.decided_by.as_ref(), row.first_approver.as_ref()])
            && (self.names_the_id(row)
                || holds(
                    &self.text,
                    &[command, reason, row.session_label.as_ref(), row.error.as_ref(), row.resolved_path.as_ref()],
                ))
    }

    /// Whether `on_text` can refuse any call.
    pub fn needs_text(&self) -> bool {
        let texts = [&self.secret, &self.work_session, &self.command, &self.reason, &self.decided_by, &self.text];
        self.sudo || self.exit_code.is_some() || texts.iter().any(|text| text.is_some())
    }

    /// A text finds a call by its id too, or by enough of its start that no word is taken for it.
    fn names_the_id(&self, row: &HistoryRow) -> bool {
        let start = self.text.as_deref().map(str::trim).filter(|text| text.len() >= 8);
        let ids = start.and_then(CallId::with_prefix);
        ids.is_some_and(|ids| ids.contains(&row.call_id) || row.group.is_some_and(|group| ids.contains(&group)))
    }

    fn on_secret(&self, row: &HistoryRow) -> bool {
        let mut names = row.secrets.iter().filter_map(|used| Some(used.split_once('=')?.1));
        self.secret.as_ref().is_none_or(|wanted| names.any(|name| name.eq_ignore_ascii_case(wanted.trim())))
    }

    fn on_work_session(&self, row: &HistoryRow) -> bool {
        let wanted = self.work_session.as_ref().map(|prefix| WorkSessionId::with_prefix(prefix.trim()));
        wanted.is_none_or(|ids| ids.zip(row.work_session_id).is_some_and(|(ids, id)| ids.contains(&id)))
    }

    /// A connection or agent that it names and the log never had, with its kind.
    pub fn unknown_name(&self, configuration: &Configuration) -> Option<(&'static str, String)> {
        let (connections, agents) = (configuration.connections_ever(), &configuration.agents);
        let is_connection =
            |wanted: &str| connections.iter().any(|(id, known)| known.names().any(|name| is(wanted, name, id)));
        let is_agent = |wanted: &str| agents.iter().any(|(id, known)| is(wanted, &known.agent.name, id));
        let connection = self.connection.clone().filter(|wanted| !is_connection(wanted));
        let agent = self.agent.clone().filter(|wanted| !is_agent(wanted));
        connection.map(|name| ("connection", name)).or(agent.map(|name| ("agent", name)))
    }

    /// The connections that have, or have had, the name that it gives.
    pub fn connections(&self, configuration: &Configuration) -> Vec<ConnectionId> {
        let is_named = |(id, known): &(&ConnectionId, &KnownConnection)| {
            self.connection.as_ref().is_some_and(|wanted| known.names().any(|name| is(wanted, name, id)))
        };
        configuration.connections_ever().iter().filter(is_named).map(|(id, _)| *id).collect()
    }

    /// The part of the filter that needs no body.
    pub(crate) fn on_rows(&self, configuration: &Configuration) -> impl Fn(&Call) -> bool + use<> {
        let connections = self.connection.as_ref().map(|_| self.connections(configuration));
        let agents = self.agent.as_ref().map(|wanted| {
            let known = configuration.agents.iter();
            known.filter(|(id, known)| is(wanted, &known.agent.name, id)).map(|(id, _)| *id).collect::<Vec<_>>()
        });
        let visibility = self.visibility.clone();
        let (tool, status, since, until) = (self.tool, self.status, self.since, self.until);
        let calls = self.call.as_ref().map(|prefix| CallId::with_prefix(prefix.trim()));
        let sessions = self.session.as_ref().map(|prefix| SessionId::with_prefix(prefix.trim()));
        move |call| {
            connections.as_ref().is_none_or(|ids| call.connection.is_some_and(|id| ids.contains(&id)))
                && agents.as_ref().is_none_or(|ids| ids.contains(&call.agent))
                && visibility.as_ref().is_none_or(|visibility| visibility.sees(call))
                && tool.is_none_or(|tool| tool == call.tool)
                && status.is_none_or(|status| status == call.status)
                && since.is_none_or(|since| since <= call.requested_at)
                && until.is_none_or(|until| call.requested_at < until)
                && calls.as_ref().is_none_or(|ids| ids.as_ref().is_some_and(|ids| ids.contains(&call.id)))
                && sessions.as_ref().is_none_or(|ids| ids.as_ref().is_some_and(|ids| ids.contains(&call.session)))
        }
    }
}
