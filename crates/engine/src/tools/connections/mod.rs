//! `list_connections`: what an agent may know of the connections.

use std::{collections::BTreeSet, sync::Arc};

use async_trait::async_trait;
use serde::Serialize;
use sshledger_events::{AgentId, CallId, Connection, ConnectionId, Effect, Finished, LogError, Mode, SudoAccess};
use sshledger_policy as policy;
use sshledger_projections::{Configuration, KnownConnection};

use super::{CallContext, LocalTool};
use crate::{
    Answer, CallError, Engine,
    answer::{Budget, Detail, RecordedCall, Sources},
    fitting::json_size,
    tools::Tool,
};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct AgentConnection {
    id: ConnectionId,
    name: String,
    host: String,
    port: u16,
    user: String,
    description: String,
    tags: Vec<String>,
    mode: Mode,
    host_key_trusted: bool,
    sudo_available: bool,
    shell: String,
    /// The patterns that run for this agent without asking.
    allow_rules: Vec<String>,
    /// The names that a command can give in `secrets`.
    secrets: BTreeSet<String>,
}

impl AgentConnection {
    fn new(
        configuration: &Configuration,
        KnownConnection { connection, trusted, .. }: &KnownConnection,
        agent: AgentId,
    ) -> Self {
        let connection = &*configuration.as_used_by(configuration.owner(agent), connection);

        Self {
            id: connection.id,
            name: connection.name.clone(),
            host: connection.host.clone(),
            port: connection.port,
            user: connection.user.clone(),
            description: connection.description.clone(),
            tags: connection.tags.clone(),
            mode: connection.mode,
            host_key_trusted: !trusted.is_empty(),
            sudo_available: connection.sudo != SudoAccess::None,
            shell: connection.shell.clone().unwrap_or_else(|| "sh".into()),
            secrets: configuration.secrets_on(connection).map(|secret| secret.name.clone()).collect(),
            allow_rules: Vec::new(),
        }
    }
}

const MOST_CONNECTIONS: usize = 500;
const MOST_BYTES: usize = 1 << 20;

/// A page of connections, with each allow rule once: under its connection, or apart if it holds on several of them.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ConnectionPage {
    connections: Vec<AgentConnection>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    shared_allow_rules: Vec<SharedRule>,
    #[serde(skip_serializing_if = "Option::is_none")]
    allow_rules_omitted: Option<usize>,
}

#[derive(Debug, Serialize)]
struct SharedRule {
    pattern: String,
    /// None for all of the page.
    #[serde(skip_serializing_if = "Option::is_none")]
    connections: Option<Vec<String>>,
}

impl ConnectionPage {
    fn add_rules(&mut self, configuration: &Configuration, agent: AgentId, room: usize) {
        let known = self.connections.iter().filter_map(|listed| configuration.connection(listed.id));
        let contexts: Vec<_> =
            known.map(|known| policy::Context::new(configuration, &known.connection, Some(agent))).collect();
        let mut used = json_size(self);
        for rule in configuration.rules.iter().filter(|rule| rule.effect == Effect::Allow) {
            let mut places =
                (0..contexts.len()).filter(|place| policy::is_in_force(rule, &contexts[*place])).peekable();
            if places.peek().is_none() {
                continue;
            }
            if let Some(omitted) = &mut self.allow_rules_omitted {
                *omitted += 1;
                continue;
            }
            let places: Vec<_> = places.collect();
            let names = || places.iter().map(|place| self.connections[*place].name.clone()).collect();
            let shared = SharedRule {
                pattern: rule.pattern.clone(),
                connections: (1 < places.len() && places.len() < contexts.len()).then(names),
            };
            used += json_size(&shared) + 1;
            match places[..] {
                _ if used > room => self.allow_rules_omitted = Some(1),
                [only] => self.connections[only].allow_rules.push(shared.pattern),
                _ => self.shared_allow_rules.push(shared),
            }
        }
    }
}

pub(crate) struct ListConnections<'a> {
    pub name: Option<&'a str>,
    pub tag: Option<&'a str>,
}

impl ListConnections<'_> {
    fn admits(&self, connection: &Connection) -> bool {
        self.name.is_none_or(|name| connection.name.to_lowercase().contains(&name.trim().to_lowercase()))
            && self.tag.is_none_or(|wanted| connection.tags.iter().any(|tag| tag.eq_ignore_ascii_case(wanted.trim())))
    }
}

impl Tool for ListConnections<'_> {
    fn add_result(&self, RecordedCall { sources, .. }: &RecordedCall, answer: &mut Answer) -> Result<(), LogError> {
        if !answer.is_error {
            let Sources { configuration, agent, budget, .. } = sources;
            let mut all: Vec<_> = configuration.usable(*agent).filter(|known| self.admits(&known.connection)).collect();
            all.sort_by_key(|known| &known.connection.name);
            let (room, first) = (budget.json_bytes.min(MOST_BYTES), budget.first_entry);
            let entries = all
                .iter()
                .skip(first)
                .take(MOST_CONNECTIONS)
                .map(|known| AgentConnection::new(configuration, known, *agent));
            // Half of the room is for the rules.
            let (connections, _) = Budget { json_bytes: room / 2, first_entry: 0, ..*budget }.page(entries.collect());
            let next = Some(first.saturating_add(connections.len())).filter(|next| *next < all.len());
            let mut page = ConnectionPage { connections, shared_allow_rules: Vec::new(), allow_rules_omitted: None };
            page.add_rules(configuration, *agent, room);
            answer.detail = Some(Detail::Connections(page));
            answer.continue_at(next, "list_connections");
        }
        Ok(())
    }
}

#[async_trait]
impl LocalTool for ListConnections<'_> {
    async fn serve(&self, _: &Arc<Engine>, _: CallId, _: &CallContext) -> Result<Option<Finished>, CallError> {
        Ok(Some(Finished::done(None)))
    }
}
