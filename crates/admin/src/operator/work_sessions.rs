//! Opening, changing and closing work sessions.

use serde::{Deserialize, Serialize};
use sshledger_engine::fresh_work_session_id;
use sshledger_events::{
    Action, Body, CallId, Time, WorkScope, WorkSession, WorkSessionClosed, WorkSessionId, WorkSessionSet,
};
use sshledger_identity::Permission;
use sshledger_policy as policy;
use sshledger_projections::{Configuration, KnownWorkSession};

use super::{Change, Operator, OperatorError, find_agent, find_connection, starts_with, the_one};

const LONGEST_DESCRIPTION: usize = 2000;

/// Added to what the work session has.
#[derive(Debug, Serialize, Deserialize)]
pub struct WorkSessionChange {
    pub connections: Vec<String>,
    pub scopes: Vec<WorkScope>,
    pub sudo: Vec<String>,
    pub remove_sudo: Vec<String>,
    pub expires_at: Option<Time>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkSessionView {
    pub id: WorkSessionId,
    pub description: String,
    /// `open`, `expired` or `closed`.
    pub state: String,
    pub agent: Option<String>,
    pub connections: Vec<String>,
    pub scopes: Vec<WorkScope>,
    pub sudo_patterns: Vec<String>,
    pub opened_by: String,
    pub from_call: Option<CallId>,
    pub opened_at: Time,
    pub expires_at: Time,
    pub closed_at: Option<Time>,
    pub warnings: Vec<String>,
}

impl Operator {
    /// Oldest first.
    pub async fn work_sessions(&self, ended_too: bool) -> Vec<WorkSessionView> {
        let (configuration, mut views) = (self.configuration(), Vec::new());
        for known in configuration.work_sessions.all().filter(|known| ended_too || known.is_open(Time::now())) {
            views.push(self.work_session_view(&configuration, known).await);
        }
        views.sort_by_key(|view| view.opened_at);
        views
    }

    pub async fn add_work_session(
        &self,
        description: String,
        agent: Option<String>,
        given: WorkSessionChange,
    ) -> Result<WorkSessionView, OperatorError> {
        let mut change = self.change().await;
        let description = sshledger_masking::redact_credentials(&description).unwrap_or(description);
        if description.trim().is_empty() || description.chars().count() > LONGEST_DESCRIPTION {
            let given = description.chars().take(20).collect();
            return Err(OperatorError::Invalid { what: "description", given, needs: "from 1 to 2000 characters" });
        }
        let blank = WorkSession {
            id: fresh_work_session_id(&change.configuration),
            description,
            from_call: None,
            agent: agent
                .map(|name| find_agent(&change.configuration, &name).map(|known| known.agent.id))
                .transpose()?,
            connections: Vec::new(),
            scopes: Vec::new(),
            sudo: Vec::new(),
            expires_at: Time::now().plus(std::time::Duration::from_secs(3600)),
        };
        self.set_work_session(&mut change, blank, given).await
    }

    pub async fn update_work_session(
        &self,
        id: &str,
        given: WorkSessionChange,
    ) -> Result<WorkSessionView, OperatorError> {
        let mut change = self.change().await;
        let known = find(&change.configuration, id)?.clone();
        if !known.is_open(Time::now()) {
            return Err(OperatorError::WorkSessionEnded(known.session.id));
        }
        self.set_work_session(&mut change, known.session, given).await
    }

    /// Its waiting calls will not run. Those that are running go on.
    pub async fn close_work_session(&self, id: &str) -> Result<WorkSessionView, OperatorError> {
        let mut change = self.change().await;
        let known = find(&change.configuration, id)?.clone();
        if known.is_open(Time::now()) {
            let closed = WorkSessionClosed { by: Some(self.by()), work_session: known.session.id };
            change.commit(None, known.session.agent, Body::WorkSessionClosed(closed)).await?;
        }
        Ok(self.work_session_view(&change.configuration, find(&change.configuration, id)?).await)
    }

    /// A request is filed under one connection, and its approver must have all that it names.
    pub(super) fn check_work_session_reach(
        &self,
        configuration: &Configuration,
        action: &Action,
    ) -> Result<(), OperatorError> {
        let Action::WorkSessionCreate(request) = action else { return Ok(()) };
        let mut named = request.connections.iter().map(|name| configuration.connection_named(name));
        let has_all = named.all(|known| known.is_some_and(|known| self.is_given(configuration, &known.connection)));
        if has_all || self.may(Permission::Administer) { Ok(()) } else { Err(OperatorError::BeyondReach) }
    }

    async fn set_work_session(
        &self,
        change: &mut Change<'_>,
        mut session: WorkSession,
        given: WorkSessionChange,
    ) -> Result<WorkSessionView, OperatorError> {
        for name in &given.connections {
            add_once(&mut session.connections, find_connection(&change.configuration, name)?.connection.id);
        }
        for text in &given.sudo {
            add_once(&mut session.sudo, policy::sudo_pattern(text)?);
        }
        for text in &given.remove_sudo {
            let pattern = policy::sudo_pattern(text)?;
            if session.sudo.extract_if(.., |own| *own == pattern).count() == 0 {
                let needs = "to be one that the work session has";
                return Err(OperatorError::Invalid { what: "pattern to remove", given: pattern, needs });
            }
        }
        session.scopes = WorkScope::completed([session.scopes, given.scopes].concat(), &session.sudo);
        session.expires_at = given.expires_at.unwrap_or(session.expires_at);
        if session.expires_at <= Time::now() {
            let given = session.expires_at.to_string();
            return Err(OperatorError::Invalid { what: "expiry", given, needs: "to be in the future" });
        }
        let (id, agent) = (session.id.to_string(), session.agent);
        change
            .commit(None, agent, Body::WorkSessionSet(WorkSessionSet { by: self.by(), work_session: session }))
            .await?;
        Ok(self.work_session_view(&change.configuration, find(&change.configuration, &id)?).await)
    }

    async fn work_session_view(&self, configuration: &Configuration, known: &KnownWorkSession) -> WorkSessionView {
        // The request may have been erased, and its words with it.
        let request = match known.session.from_call {
            Some(call) => self.gateway.ledger.timeline(call).await.ok().flatten(),
            None => None,
        };
        WorkSessionView::new(
            configuration,
            known,
            request.and_then(|timeline| timeline.request.context.reason),
            Time::now(),
        )
    }
}

impl WorkSessionView {
    /// `ticket` is the reason of the request that opened it.
    pub fn new(configuration: &Configuration, known: &KnownWorkSession, ticket: Option<String>, now: Time) -> Self {
        let WorkSession { id, description, from_call, agent, connections, scopes, sudo, expires_at } =
            known.session.clone();
        let state = match known.closed_at {
            Some(_) => "closed",
            None if known.is_open(now) => "open",
            None => "expired",
        };
        Self {
            id,
            description: ticket.unwrap_or(description),
            state: state.into(),
            agent: agent.map(|agent| configuration.agent_name(agent)),
            connections: connections.into_iter().map(|id| configuration.connection_name(id)).collect(),
            scopes,
            warnings: policy::sudo_pattern_warnings(&sudo),
            sudo_patterns: sudo,
            opened_by: known.opened_by.name.clone(),
            from_call,
            opened_at: known.opened_at,
            expires_at,
            closed_at: known.closed_at,
        }
    }
}

fn find<'a>(configuration: &'a Configuration, id: &str) -> Result<&'a KnownWorkSession, OperatorError> {
    let matching = configuration.work_sessions.all().filter(|known| starts_with(known.session.id, id.trim()));
    the_one("work-session", id, matching.collect())
}

fn add_once<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}
