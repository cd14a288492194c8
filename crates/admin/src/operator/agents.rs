//! Giving agents access, and taking it away.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sshledger_events::{Agent, AgentId, AgentSet, Body, Changed, Labels, OAuthClient, SecretId, Time, ToolGroup};
use sshledger_identity::Permission;
use sshledger_ledger::Secret;
use sshledger_projections::{Configuration, KnownAgent};
use sshledger_replay::query::LookupError;

use super::{
    Change, Operator, OperatorError, check_name, find_agent,
    people::{enabled, find_person},
    rules,
    rules::Named,
};

const SMALLEST_OUTPUT_LIMIT: u64 = 1024;

#[derive(Debug, Serialize, Deserialize)]
pub struct AgentSpec {
    pub name: String,
    pub client: Option<String>,
    pub expires_at: Option<Time>,
    pub output_limit: Option<u64>,
    /// Only an admin can name another than themselves.
    pub owner: Option<String>,
    pub access: AgentChange,
}

/// What is left out stays as it is.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct AgentChange {
    pub tools: Option<Vec<ToolGroup>>,
    pub requires_work_session: Option<bool>,
    /// With none named, it has all of its owner's.
    pub connections: Option<Vec<String>>,
}

impl AgentChange {
    fn apply_to(
        self,
        operator: &Operator,
        configuration: &Configuration,
        mut agent: Agent,
    ) -> Result<Agent, OperatorError> {
        if let Some(names) = self.connections {
            let ids = names
                .iter()
                .filter(|name| !name.is_empty())
                .map(|name| Ok(operator.given_connection(configuration, name)?.connection.id));
            agent.connections = Some(ids.collect::<Result<Vec<_>, OperatorError>>()?).filter(|ids| !ids.is_empty());
        }
        let in_order = |given: Vec<_>| ToolGroup::ALL.iter().copied().filter(|group| given.contains(group)).collect();
        let requires_work_session = self.requires_work_session.unwrap_or(agent.requires_work_session);
        Ok(Agent { tools: self.tools.map(in_order).or(agent.tools), requires_work_session, ..agent })
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentView {
    pub id: AgentId,
    pub name: String,
    pub owner: String,
    pub client: Option<String>,
    /// `active`, `expired`, `revoked`, or `suspended` with its owner.
    pub state: String,
    pub added_at: Time,
    pub expires_at: Option<Time>,
    pub output_limit_bytes: Option<u64>,
    pub tools: Vec<ToolGroup>,
    pub requires_work_session: bool,
    /// None for all of its owner's.
    pub connections: Option<Vec<String>>,
    /// Where it gets its tokens by OAuth.
    pub oauth: Option<OAuthClient>,
    /// The MCP endpoint.
    pub url: String,
    /// Only when it is new.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<Secret>,
    /// What the person who made a change must know of it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl Operator {
    /// Oldest first. Whoever may not audit sees only their own.
    pub fn agents(&self) -> Vec<AgentView> {
        let (configuration, all, own) = (self.configuration(), self.may(Permission::Audit), self.name());
        let seen = configuration.agents.values().filter(|known| all || known.agent.owner == own);
        let mut views: Vec<_> = seen.map(|known| self.agent_view(known)).collect();
        views.sort_by_key(|view| view.added_at);
        views
    }

    pub async fn add_agent(&self, spec: AgentSpec) -> Result<AgentView, OperatorError> {
        let mut change = self.change_as(Permission::OwnAgents).await;
        let AgentSpec { name, client, expires_at, output_limit, owner, access } = spec;
        check_name("agent name", &name)?;
        if find_agent(&change.configuration, &name).is_ok_and(|known| known.agent.name.eq_ignore_ascii_case(&name)) {
            return Err(OperatorError::Exists { kind: "agent", name });
        }
        if let Some(limit) = output_limit.filter(|limit| *limit < SMALLEST_OUTPUT_LIMIT) {
            return Err(OperatorError::Invalid {
                what: "output limit",
                given: limit.to_string(),
                needs: "to be 1KiB or more",
            });
        }
        let id = AgentId::fresh(|id| change.configuration.agents.contains_key(&id));
        let owner = match owner.filter(|owner| !owner.eq_ignore_ascii_case(&self.name())) {
            Some(other) => {
                self.require(Permission::Administer)?;
                enabled(find_person(&change.configuration, &other)?)?.name.clone()
            }
            None => self.name(),
        };
        let mut warnings = rules::left_by_earlier(&change.configuration, Named::agents(&change.configuration, &name));
        warnings.retain(|_| self.may(Permission::Audit));
        let blank = Agent { client, expires_at, output_limit, ..Agent::new(id, name, owner, SecretId(0)) };
        let agent = access.apply_to(self, &change.configuration, blank)?;
        self.issue_token(&mut change, id, |token| Agent { token, ..agent })
            .await
            .map(|view| AgentView { warnings, ..view })
    }

    /// For an OAuth client, which gets its tokens by a code. A person's own OAuth agent of that name is given anew, and loses its
    /// earlier tokens.
    pub async fn authorize_agent(
        &self,
        name: String,
        client: OAuthClient,
        access: AgentChange,
    ) -> Result<AgentView, OperatorError> {
        let mut change = self.change_as(Permission::OwnAgents).await;
        check_name("agent name", &name)?;
        let (configuration, owner) = (Arc::clone(&change.configuration), self.name());
        let agent = match find_agent(&configuration, &name)
            .ok()
            .map(|known| &known.agent)
            .filter(|agent| agent.name.eq_ignore_ascii_case(&name))
        {
            Some(own) if own.owner == owner && own.oauth.is_some() => own.clone(),
            Some(_) => return Err(OperatorError::Exists { kind: "agent", name }),
            None => Agent::new(AgentId::fresh(|id| configuration.agents.contains_key(&id)), name, owner, SecretId(0)),
        };
        let agent = Agent {
            client: Some(client.name.clone()),
            oauth: Some(client),
            requires_work_session: true,
            expires_at: None,
            ..agent
        };
        let agent = access.apply_to(self, &configuration, agent)?;
        if !agent.requires_work_session && !self.account()?.may_waive_work_session {
            return Err(OperatorError::NoWaiver);
        }
        let name = agent.name.clone();
        let view = match self.issue_token(&mut change, agent.id, |token| Agent { token, ..agent }).await {
            // A second admin would come too late for the client, which is waiting.
            Err(OperatorError::NeedsSecondAdmin(_)) => return Err(OperatorError::Exists { kind: "agent", name }),
            issued => issued?,
        };
        Ok(AgentView { token: None, warnings: self.conclude(change).await?, ..view })
    }

    /// Also holds for its calls that wait.
    pub async fn edit_agent(&self, name: &str, given: AgentChange) -> Result<AgentView, OperatorError> {
        let mut change = self.change().await;
        let agent =
            given.apply_to(self, &change.configuration, find_agent(&change.configuration, name)?.agent.clone())?;
        change.commit(None, Some(agent.id), Body::AgentSet(AgentSet { by: self.by(), agent })).await?;
        let view = self.agent_view(find_agent(&change.configuration, name)?);
        Ok(AgentView { warnings: self.conclude(change).await?, ..view })
    }

    /// The old token stops working at once.
    pub async fn rotate_agent(&self, name: &str, expires_at: Option<Time>) -> Result<AgentView, OperatorError> {
        let mut change = self.change_as(Permission::OwnAgents).await;
        let agent = self.own_agent(&change.configuration, name)?.agent.clone();
        if Agent::is_personal_name(&agent.name) {
            return Err(OperatorError::AgentWithoutToken(agent.name));
        } else if agent.oauth.is_some() {
            return Err(OperatorError::AgentOfAClient(agent.name));
        }
        self.issue_token(&mut change, agent.id, |token| Agent {
            token,
            expires_at: expires_at.or(agent.expires_at),
            ..agent
        })
        .await
    }

    pub async fn revoke_agent(&self, name: &str) -> Result<AgentView, OperatorError> {
        let mut change = self.change_as(Permission::OwnAgents).await;
        let known = self.own_agent(&change.configuration, name)?.clone();
        let mut warnings = rules::ending_with(&change.configuration, Named::Agent(known.agent.id));
        warnings.retain(|_| self.may(Permission::Audit));
        change.commit(None, Some(known.agent.id), Body::AgentRevoked(Changed { by: self.by() })).await?;
        warnings.extend(self.conclude(change).await?);
        Ok(AgentView { warnings, ..self.agent_view(&KnownAgent { revoked_at: Some(Time::now()), ..known }) })
    }

    /// An admin has them all.
    fn own_agent<'a>(&self, configuration: &'a Configuration, name: &str) -> Result<&'a KnownAgent, OperatorError> {
        let known = find_agent(configuration, name)?;
        if known.agent.owner == self.name() || self.may(Permission::Administer) {
            return Ok(known);
        }
        self.record_refusal(
            "change an agent",
            "it is another person's",
            Labels { agent: Some(known.agent.id), ..Labels::default() },
        );
        Err(LookupError::NotFound { kind: "agent", wanted: name.into() }.into())
    }

    async fn issue_token(
        &self,
        change: &mut Change<'_>,
        id: AgentId,
        with_token: impl FnOnce(SecretId) -> Agent,
    ) -> Result<AgentView, OperatorError> {
        let (token, stored) = self.gateway.identity.mint_token(id)?;
        let agent = with_token(stored);
        if let Some(past) = agent.expires_at.filter(|expiry| *expiry <= Time::now()) {
            self.gateway.ledger.secrets.remove(stored);
            return Err(OperatorError::Invalid {
                what: "expiry",
                given: past.to_string(),
                needs: "to be in the future",
            });
        }
        let name = agent.name.clone();
        change.commit(None, Some(id), Body::AgentSet(AgentSet { by: self.by(), agent })).await?;
        Ok(AgentView { token: Some(token), ..self.agent_view(find_agent(&change.configuration, &name)?) })
    }

    fn agent_view(&self, known: &KnownAgent) -> AgentView {
        let Agent { id, name, owner, client, expires_at, output_limit, tools, requires_work_session, .. } =
            known.agent.clone();
        let state = match known.revoked_at {
            Some(_) => "revoked",
            None if self.configuration().people.named(&owner).is_some_and(|known| known.person.disabled) => "suspended",
            None if known.is_active(Time::now()) => "active",
            None => "expired",
        };
        AgentView {
            id,
            name,
            owner,
            client,
            state: state.into(),
            added_at: known.added_at,
            expires_at,
            output_limit_bytes: output_limit,
            tools: tools.unwrap_or_else(|| ToolGroup::ALL.to_vec()),
            requires_work_session,
            connections: known
                .agent
                .connections
                .as_ref()
                .map(|ids| ids.iter().map(|id| self.configuration().connection_name(*id)).collect()),
            oauth: known.agent.oauth.clone(),
            url: format!("{}/mcp", self.gateway.engine.endpoint.base_url()),
            token: None,
            warnings: Vec::new(),
        }
    }
}
