//! Adding, removing and trying rules.

use serde::{Deserialize, Serialize};
use sshledger_events::{
    Body, CallId, Decision, Effect, Rule, RuleAdded, RuleId, RuleRemoved, RuleScope, ShellCommand, Time,
};
use sshledger_projections::Configuration;

use super::{Change, Operator, OperatorError, check_name, find_agent, find_connection, starts_with, the_one};
use crate::{
    gateway::ruling,
    policy::{self, FileAccess, Subject},
};

/// A rule as a person gives it, with names in place of ids.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RuleSpec {
    pub effect: Effect,
    pub pattern: String,
    pub connections: Vec<String>,
    pub tags: Vec<String>,
    pub agents: Vec<String>,
    pub cwd: Option<String>,
    pub expires_at: Option<Time>,
    pub env: Vec<String>,
    pub input: bool,
    #[serde(default)]
    pub needs_purpose: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RuleView {
    pub id: RuleId,
    #[serde(flatten)]
    pub spec: RuleSpec,
    pub warning: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RuleTrial {
    pub connection: String,
    pub agent: Option<String>,
    pub command: ShellCommand,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TrialResult {
    #[serde(flatten)]
    pub decision: Decision,
    pub why: String,
}

impl RuleSpec {
    pub fn resolve(self, configuration: &Configuration) -> Result<Rule, OperatorError> {
        let invalid = |what, given: &str, needs| Err(OperatorError::Invalid { what, given: given.into(), needs });
        policy::check_pattern(self.effect, &self.pattern)?;
        self.tags.iter().try_for_each(|tag| check_name("tag", tag))?;
        if let Some(masked) = policy::mask_credentials(&self.pattern) {
            return invalid("pattern", &masked, "to do without the credential, since a rule stays in the log for good");
        }
        if let Some(cwd) = self.cwd.as_ref().filter(|cwd| !ShellCommand::is_valid_cwd(cwd)) {
            return invalid("working directory", cwd, "to start with `/` or `~/`");
        }
        if let Some(name) = self.env.iter().find(|name| !ShellCommand::is_valid_env_name(name)) {
            return invalid(
                "variable name",
                name.split('=').next().unwrap_or_default(),
                "letters, digits and `_`, and no value",
            );
        }
        if let Some(past) = self.expires_at.filter(|expiry| *expiry <= Time::now()) {
            return invalid("expiry", &past.to_string(), "to be in the future");
        }
        if self.needs_purpose && self.effect != Effect::Allow {
            return invalid("effect", self.effect.name(), "to be `allow` for a rule that needs a purpose");
        }
        let connections = self.connections.iter().map(|name| Ok(find_connection(configuration, name)?.connection.id));
        let agents = self.agents.iter().map(|name| Ok(find_agent(configuration, name)?.agent.id));
        let scope = RuleScope {
            connections: connections.collect::<Result<_, OperatorError>>()?,
            tags: self.tags.iter().map(|tag| tag.to_ascii_lowercase()).collect(),
            agents: agents.collect::<Result<_, OperatorError>>()?,
            cwd: self.cwd,
            expires_at: self.expires_at,
            env: self.env,
            input: self.input,
            needs_purpose: self.needs_purpose,
        };
        Ok(new_rule(configuration, self.effect, self.pattern, scope))
    }
}

pub(super) fn new_rule(configuration: &Configuration, effect: Effect, pattern: String, scope: RuleScope) -> Rule {
    Rule { id: RuleId::fresh(|id| configuration.rules.iter().any(|rule| rule.id == id)), effect, pattern, scope }
}

impl RuleView {
    pub fn new(configuration: &Configuration, rule: &Rule) -> Self {
        let Rule { id, effect, pattern, scope } = rule.clone();
        let spec = RuleSpec {
            effect,
            pattern,
            connections: scope.connections.iter().map(|id| configuration.connection_name(*id)).collect(),
            tags: scope.tags,
            agents: scope.agents.iter().map(|id| configuration.agent_name(*id)).collect(),
            cwd: scope.cwd,
            expires_at: scope.expires_at,
            env: scope.env,
            input: scope.input,
            needs_purpose: scope.needs_purpose,
        };
        Self { id, warning: warning(configuration, &spec), spec }
    }
}

/// Of a rule that allows more, or restricts less, than it seems to.
fn warning(configuration: &Configuration, rule: &RuleSpec) -> Option<String> {
    let is_used = |tag: &&String| configuration.connections().any(|known| known.connection.tags.contains(tag));
    let unused_tag = rule.tags.iter().find(|tag| !is_used(tag)).map(|tag| format!("no connection has the tag `{tag}`"));
    let of_input = || policy::input_warning(&rule.pattern).filter(|_| rule.input && rule.effect == Effect::Allow);
    policy::check_pattern(rule.effect, &rule.pattern).ok().flatten().or_else(of_input).or(unused_tag)
}

impl Operator {
    /// Those that have not expired.
    pub fn rules(&self) -> Vec<RuleView> {
        let configuration = self.configuration();
        let current =
            configuration.rules.iter().filter(|rule| rule.scope.expires_at.is_none_or(|expiry| Time::now() < expiry));
        current.map(|rule| RuleView::new(&configuration, rule)).collect()
    }

    pub async fn add_rule(&self, spec: RuleSpec) -> Result<RuleView, OperatorError> {
        let mut change = self.change().await;
        let rule = spec.resolve(&change.configuration)?;
        self.commit_rule(&mut change, rule, None).await
    }

    /// A rule that is there already is not added again.
    pub(super) async fn commit_rule(
        &self,
        change: &mut Change<'_>,
        rule: Rule,
        from_call: Option<CallId>,
    ) -> Result<RuleView, OperatorError> {
        let twin = change.configuration.rules.iter().find(|known| **known == Rule { id: known.id, ..rule.clone() });
        let view = RuleView::new(&change.configuration, twin.unwrap_or(&rule));
        if twin.is_none() {
            change.commit(None, None, Body::RuleAdded(RuleAdded { by: self.by(), rule, from_call })).await?;
        }
        Ok(view)
    }

    pub async fn remove_rule(&self, id: &str) -> Result<RuleView, OperatorError> {
        let mut change = self.change().await;
        let rule =
            the_one("rule", id, change.configuration.rules.iter().filter(|rule| starts_with(rule.id, id)).collect())?;
        let view = RuleView::new(&change.configuration, rule);
        change.commit(None, None, Body::RuleRemoved(RuleRemoved { by: self.by(), rule: view.id })).await?;
        Ok(view)
    }

    /// Runs nothing and records nothing.
    pub fn try_rules(&self, trial: RuleTrial) -> Result<TrialResult, OperatorError> {
        let configuration = self.configuration();
        let connection = &find_connection(&configuration, &trial.connection)?.connection;
        let agent =
            trial.agent.map(|name| find_agent(&configuration, &name).map(|known| known.agent.id)).transpose()?;
        // The host is not asked, so the path is taken to be no link.
        let home = policy::usual_home(&connection.user);
        let subject = match policy::file_request(&trial.command.text) {
            Some((tool, path)) => Subject::File(FileAccess { tool, requested: path, resolved: path, home: &home }),
            None => ruling::command_subject(&trial.command),
        };
        let decision = policy::decide(&subject, &ruling::context(&configuration, connection, agent));
        Ok(TrialResult { why: policy::explain(&decision), decision })
    }
}
