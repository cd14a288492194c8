//! `list_connections`: what an agent may know of the connections.

use std::{collections::BTreeSet, sync::Arc};

use async_trait::async_trait;
use serde::Serialize;
use sshledger_events::{AgentId, CallId, ConnectionId, Effect, Finished, LogError, Mode, SudoAccess};
use sshledger_policy as policy;
use sshledger_projections::{Configuration, KnownConnection};

use super::{CallContext, LocalTool};
use crate::{
    Answer, CallError, Engine,
    answer::{Detail, RecordedCall},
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
    pub fn list(configuration: &Configuration, agent: AgentId) -> Vec<Self> {
        let mut list: Vec<_> =
            configuration.usable(agent).map(|known| Self::new(configuration, known, agent)).collect();
        list.sort_by(|one, other| one.name.cmp(&other.name));
        list
    }

    fn new(
        configuration: &Configuration,
        KnownConnection { connection, trusted, .. }: &KnownConnection,
        agent: AgentId,
    ) -> Self {
        let connection = &*configuration.as_used_by(configuration.owner(agent), connection);
        let context = policy::Context::new(configuration, connection, Some(agent));
        let allowing = policy::rules_in_force(&context).filter(|rule| rule.effect == Effect::Allow);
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
            allow_rules: allowing.map(|rule| rule.pattern.clone()).collect(),
        }
    }
}

pub(crate) struct ListConnections;

impl Tool for ListConnections {
    fn add_result(&self, RecordedCall { sources, .. }: &RecordedCall, answer: &mut Answer) -> Result<(), LogError> {
        if !answer.is_error {
            let (connections, next) = sources.budget.page(AgentConnection::list(&sources.configuration, sources.agent));
            answer.detail = Some(Detail::Connections { connections });
            answer.continue_at(next, "list_connections");
        }
        Ok(())
    }
}

#[async_trait]
impl LocalTool for ListConnections {
    async fn serve(&self, _: &Arc<Engine>, _: CallId, _: &CallContext) -> Result<Option<Finished>, CallError> {
        Ok(Some(Finished::done(None)))
    }
}
