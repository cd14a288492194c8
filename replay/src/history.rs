//! A call as one row of a list, and the filters on such rows.

use serde::{Deserialize, Serialize};
use sshledger_events::{CallId, Digest, Ground, SessionId, Status, Time, Tool, WorkSessionId};
use sshledger_projections::{Call, Configuration, Sight};

use crate::{ErasureNote, Story};

/// Every field that is set must match.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Filter {
    /// A name or an id, also of one that was since removed.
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
    /// This and the next three are found anywhere in their field, in any letter case.
    pub command: Option<String>,
    pub reason: Option<String>,
    pub decided_by: Option<String>,
    /// In the command, the reason, the session's label or the error.
    pub text: Option<String>,
    pub limit: Option<usize>,
    /// Set by the gateway for a person who may not see every call.
    #[serde(skip)]
    pub sight: Option<Sight>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HistoryRow {
    /// Set in what comes from an archive.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<String>,
    pub call_id: CallId,
    pub tool: Tool,
    pub connection: Option<String>,
    pub agent: String,
    pub session_id: SessionId,
    pub session_label: Option<String>,
    /// The one that it named, or opened.
    pub work_session_id: Option<WorkSessionId>,
    pub command: String,
    pub sudo: bool,
    pub reason: Option<String>,
    pub status: Status,
    pub exit_code: Option<i32>,
    pub error: Option<String>,
    /// A person's name, or the rule, guard or mode.
    pub decided_by: Option<String>,
    /// Set where two people must approve.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_approver: Option<String>,
    pub requested_at: Time,
    pub started_at: Option<Time>,
    pub finished_at: Option<Time>,
    pub duration_ms: Option<u64>,
    /// When and why its output, or all of its content, was erased.
    pub erased: Option<ErasureNote>,
    /// What a file tool read, wrote or transferred.
    pub bytes: Option<u64>,
    pub sha256: Option<Digest>,
}

impl HistoryRow {
    pub fn new(call: &Call, story: &Story, configuration: &Configuration) -> Self {
        let (request, finished) = (&story.request, story.finished());
        let end = finished.and_then(|finished| finished.command_end());
        let file = finished.and_then(|finished| finished.file_end());
        let ground = || story.decided().filter(|decided| decided.queued.is_none())?.decision.grounds.first();
        Self {
            gateway: None,
            call_id: call.id,
            tool: call.tool,
            connection: call
                .connection
                .map(|id| configuration.connection_name(id))
                .or(request.context.connection.clone()),
            agent: configuration.agent_name(call.agent),
            session_id: call.session,
            session_label: request.context.session_label.clone(),
            work_session_id: work_session(call, story, configuration),
            command: request.action.summary(),
            sudo: request.uses_sudo(),
            reason: story.reason().cloned(),
            status: call.status,
            exit_code: end.and_then(|end| end.exit_code),
            error: finished.and_then(|finished| finished.error.as_ref()).map(|error| error.message.clone()),
            decided_by: story.reviewer().map(|person| person.name.clone()).or_else(|| ground().map(decider)),
            first_approver: story.first_approver().cloned(),
            requested_at: call.requested_at,
            started_at: story.dispatched_at(),
            finished_at: call.status.is_final().then_some(call.updated_at),
            duration_ms: end.map(|end| end.duration_ms),
            erased: None,
            bytes: file.map(|file| file.bytes),
            sha256: file.and_then(|file| file.sha256),
        }
    }

    /// Everyone who had a say, in order.
    pub fn deciders(&self) -> Option<String> {
        let last = self.decided_by.as_ref()?;
        Some(self.first_approver.as_ref().map_or_else(|| last.clone(), |first| format!("{first}, then {last}")))
    }
}

fn work_session(call: &Call, story: &Story, configuration: &Configuration) -> Option<WorkSessionId> {
    let known = match call.tool {
        Tool::WorkSessionCreate => configuration.work_sessions.opened_by_call(call.id),
        _ => configuration.work_sessions.cited(call.agent, story.request.context.work_session_id.as_ref()?),
    };
    known.map(|known| known.session.id)
}

pub(crate) fn decider(ground: &Ground) -> String {
    match ground {
        Ground::Rule { rule, .. } => format!("rule {rule}"),
        Ground::Guard { guard, .. } => format!("guard {guard}"),
        Ground::StandingApproval { approval } => format!("standing approval {approval}"),
        Ground::WorkSession { work_session, .. } => format!("work session {work_session}"),
        Ground::Mode { mode } => format!("mode {mode}"),
        _ => "gateway".into(),
    }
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
        (row.sudo || !self.sudo)
            && self.on_work_session(row)
            && self.exit_code.is_none_or(|code| row.exit_code == Some(code))
            && holds(&self.command, &[command])
            && holds(&self.reason, &[reason])
            && holds(&self.decided_by, &[row.decided_by.as_ref(), row.first_approver.as_ref()])
            && holds(&self.text, &[command, reason, row.session_label.as_ref(), row.error.as_ref()])
    }

    fn on_work_session(&self, row: &HistoryRow) -> bool {
        let wanted = self.work_session.as_ref().map(|prefix| WorkSessionId::with_prefix(prefix.trim()));
        wanted.is_none_or(|ids| ids.zip(row.work_session_id).is_some_and(|(ids, id)| ids.contains(&id)))
    }

    /// A connection or agent that it names and the log never had, with its kind.
    pub fn unknown_name(&self, configuration: &Configuration) -> Option<(&'static str, String)> {
        let (connections, agents) = (configuration.connections_ever(), &configuration.agents);
        let is_connection = |wanted: &str| connections.iter().any(|(id, known)| is(wanted, &known.connection.name, id));
        let is_agent = |wanted: &str| agents.iter().any(|(id, known)| is(wanted, &known.agent.name, id));
        let connection = self.connection.clone().filter(|wanted| !is_connection(wanted));
        let agent = self.agent.clone().filter(|wanted| !is_agent(wanted));
        connection.map(|name| ("connection", name)).or(agent.map(|name| ("agent", name)))
    }

    /// The part of the filter that needs no body.
    pub(crate) fn on_rows(&self, configuration: &Configuration) -> impl Fn(&Call) -> bool + use<> {
        let connections = self.connection.as_ref().map(|wanted| {
            let known = configuration.connections_ever().iter();
            known
                .filter(|(id, known)| is(wanted, &known.connection.name, id))
                .map(|(id, _)| Some(*id))
                .collect::<Vec<_>>()
        });
        let agents = self.agent.as_ref().map(|wanted| {
            let known = configuration.agents.iter();
            known.filter(|(id, known)| is(wanted, &known.agent.name, id)).map(|(id, _)| *id).collect::<Vec<_>>()
        });
        let sight = self.sight.clone();
        let (tool, status, since, until) = (self.tool, self.status, self.since, self.until);
        let calls = self.call.as_ref().map(|prefix| CallId::with_prefix(prefix.trim()));
        let sessions = self.session.as_ref().map(|prefix| SessionId::with_prefix(prefix.trim()));
        move |call| {
            connections.as_ref().is_none_or(|ids| ids.contains(&call.connection))
                && agents.as_ref().is_none_or(|ids| ids.contains(&call.agent))
                && sight.as_ref().is_none_or(|sight| sight.sees(call))
                && tool.is_none_or(|tool| tool == call.tool)
                && status.is_none_or(|status| status == call.status)
                && since.is_none_or(|since| since <= call.requested_at)
                && until.is_none_or(|until| call.requested_at < until)
                && calls.as_ref().is_none_or(|ids| ids.as_ref().is_some_and(|ids| ids.contains(&call.id)))
                && sessions.as_ref().is_none_or(|ids| ids.as_ref().is_some_and(|ids| ids.contains(&call.session)))
        }
    }
}
