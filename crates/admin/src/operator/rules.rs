//! Adding, removing and trying rules.

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use sshledger_engine::CallError;
use sshledger_engine::holds_stored_password;
use sshledger_events::{
    Action, AgentId, Body, CallId, ConnectionId, Decision, Effect, Exec, FileFacts, FileOperation, FileRequest,
    RequestContext, Rule, RuleAdded, RuleId, RuleRemoved, RuleScope, ShellCommand, Time, Tool, Verdict, explain,
};
use sshledger_identity::Permission;
use sshledger_policy as policy;
use sshledger_projections::Configuration;

use super::{
    Change, Operator, OperatorError, check_name, find_agent, find_connection, named_secrets::NamedSecretError,
    starts_with, the_one,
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
    #[serde(default)]
    pub secrets: Vec<String>,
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
    /// All that a grant for one run or one terminal covers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only: Option<String>,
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
        if let Some(masked) = sshledger_masking::redact_credentials(&self.pattern) {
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
        let is_broad =
            |sudo| [policy::preset_pattern(sudo), policy::grant_pattern(sudo)].contains(&self.pattern.trim());
        if !self.secrets.is_empty() && (self.effect != Effect::Allow || is_broad(false) || is_broad(true)) {
            return invalid("rule", &self.pattern, "to be an allow rule for certain commands, if it names a secret");
        }
        let secrets = self.secrets.iter().map(|given| secret_use(given));
        let connections = self.connections.iter().map(|name| Ok(find_connection(configuration, name)?.connection.id));
        let agents = self.agents.iter().map(|name| Ok(find_agent(configuration, name)?.agent.id));
        let scope = RuleScope {
            connections: connections.collect::<Result<_, OperatorError>>()?,
            tags: self.tags.iter().map(|tag| tag.to_ascii_lowercase()).collect(),
            agents: agents.collect::<Result<_, OperatorError>>()?,
            cwd: self.cwd,
            expires_at: self.expires_at,
            env: self.env,
            secrets: secrets.collect::<Result<_, _>>()?,
            input: self.input,
            needs_purpose: self.needs_purpose,
            only: None,
        };
        Ok(new_rule(configuration, self.effect, self.pattern, scope))
    }
}

/// `name`, or `VARIABLE=name`. The error does not repeat it, since it may be a value.
fn secret_use(given: &str) -> Result<String, OperatorError> {
    let (variable, name) = given.split_once('=').map_or((None, given), |(variable, name)| (Some(variable), name));
    if !variable.is_none_or(ShellCommand::is_valid_env_name) || check_name("secret", name).is_err() {
        return Err(NamedSecretError::Use.into());
    }
    Ok(variable.map(|variable| format!("{variable}=")).unwrap_or_default() + &name.to_ascii_lowercase())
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
            connections: scope
                .connections
                .iter()
                .filter_map(|id| Some(configuration.connection(*id)?.connection.name.clone()))
                .collect(),
            tags: scope.tags,
            agents: scope
                .agents
                .iter()
                .filter(|id| !configuration.is_revoked(**id))
                .map(|id| configuration.agent_name(*id))
                .collect(),
            cwd: scope.cwd,
            expires_at: scope.expires_at,
            env: scope.env,
            secrets: scope.secrets,
            input: scope.input,
            needs_purpose: scope.needs_purpose,
        };
        Self { id, warning: warning(configuration, &spec), spec, only: scope.only.map(|only| only.to_string()) }
    }
}

/// What a rule can be limited to. It names one by its id, so a later one of the same name is not meant.
#[derive(Clone, Copy)]
pub(super) enum Named {
    Connection(ConnectionId),
    Agent(AgentId),
}

impl Named {
    /// The removed ones of this name.
    pub fn connections(configuration: &Configuration, name: &str) -> Vec<Self> {
        let removed = configuration.connections_ever().values().filter(|known| known.removed);
        let named = removed.filter(|known| known.connection.name.eq_ignore_ascii_case(name.trim()));
        named.map(|known| Self::Connection(known.connection.id)).collect()
    }

    /// The revoked ones of this name.
    pub fn agents(configuration: &Configuration, name: &str) -> Vec<Self> {
        let revoked = configuration.agents.values().filter(|known| known.revoked_at.is_some());
        revoked
            .filter(|known| known.agent.name.eq_ignore_ascii_case(name))
            .map(|known| Self::Agent(known.agent.id))
            .collect()
    }

    fn is_in(self, rule: &Rule) -> bool {
        match self {
            Self::Connection(id) => rule.scope.connections.contains(&id),
            Self::Agent(id) => rule.scope.agents.contains(&id),
        }
    }
}

/// A sentence for each rule that names a connection or agent which is about to go.
pub(super) fn ending_with(configuration: &Configuration, going: Named) -> Vec<String> {
    let rules = configuration.rules_in_force(Time::now()).filter(|rule| going.is_in(rule));
    let sentence = |Rule { effect, pattern, .. }: &Rule| {
        format!("The {effect} rule `{pattern}` ends for it, and will not hold for a new one of the same name.")
    };
    rules.map(sentence).collect()
}

/// A sentence for each restriction that an earlier connection or agent of the same name had.
pub(super) fn left_by_earlier(configuration: &Configuration, earlier: Vec<Named>) -> Vec<String> {
    let restricts = |rule: &&Rule| {
        rule.effect != Effect::Allow
            && rule.scope.expires_at.is_none_or(|expiry| Time::now() < expiry)
            && earlier.iter().any(|named| named.is_in(rule))
    };
    let sentence = |Rule { effect, pattern, .. }: &Rule| {
        format!(
            "An earlier one of this name had the {effect} rule `{pattern}`, which does not hold for this one. Add it again if it should."
        )
    };
    let was_halted = configuration.halts.iter().any(|halt| {
        earlier.iter().any(|named| match *named {
            Named::Connection(id) => halt.connection == Some(id),
            Named::Agent(id) => halt.agent == Some(id),
        })
    });
    let halt = was_halted.then(|| "An earlier one of this name was halted, and this one is not.".to_owned());
    configuration.rules.iter().filter(restricts).map(sentence).chain(halt).collect()
}

/// Of a rule that allows more, or restricts less, than it seems to.
fn warning(configuration: &Configuration, rule: &RuleSpec) -> Option<String> {
    let is_used = |tag: &&String| configuration.connections().any(|known| known.connection.tags.contains(tag));
    let unused_tag = rule.tags.iter().find(|tag| !is_used(tag)).map(|tag| format!("no connection has the tag `{tag}`"));
    let mut secrets = rule.secrets.iter().filter_map(|used| used.rsplit('=').next());
    let unknown_secret = secrets.find(|name| configuration.named_secrets.iter().all(|secret| secret.name != *name));
    let unknown_secret = unknown_secret.map(|name| format!("no secret has the name `{name}`"));
    let of_input = || policy::input_warning(&rule.pattern).filter(|_| rule.input && rule.effect == Effect::Allow);
    policy::check_pattern(rule.effect, &rule.pattern).ok().flatten().or_else(of_input).or(unused_tag).or(unknown_secret)
}

impl Operator {
    pub fn rules(&self) -> Vec<RuleView> {
        let configuration = self.configuration();
        configuration.rules_in_force(Time::now()).map(|rule| RuleView::new(&configuration, rule)).collect()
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
        let duplicate =
            change.configuration.rules.iter().find(|known| **known == Rule { id: known.id, ..rule.clone() });
        let view = RuleView::new(&change.configuration, duplicate.unwrap_or(&rule));
        if duplicate.is_none() {
            change.commit(None, None, Body::RuleAdded(RuleAdded { by: self.by(), rule, from_call })).await?;
        }
        Ok(view)
    }

    /// No call is judged without either of the two, or with both.
    pub async fn replace_rule(&self, id: &str, spec: RuleSpec) -> Result<RuleView, OperatorError> {
        let mut change = self.change().await;
        let rules = &change.configuration.rules;
        // No spec can say that a grant is for one run, so a changed one would hold everywhere.
        let old = rules
            .iter()
            .find(|rule| rule.id.to_string() == id && rule.scope.only.is_none())
            .ok_or(OperatorError::RuleGone)?
            .id;
        let rule = spec.resolve(&change.configuration)?;
        let duplicate = rules.iter().find(|known| **known == Rule { id: known.id, ..rule.clone() });
        let view = RuleView::new(&change.configuration, duplicate.unwrap_or(&rule));
        let added = duplicate.is_none().then(|| Body::RuleAdded(RuleAdded { by: self.by(), rule, from_call: None }));
        let removed = (view.id != old).then(|| Body::RuleRemoved(RuleRemoved { by: self.by(), rule: old }));
        change.commit_all(added.into_iter().chain(removed).map(|body| (Default::default(), body)).collect()).await?;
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
        // Anyone else could use this to guess at passwords.
        if self.may(Permission::Administer)
            && holds_stored_password(&self.gateway.ledger, &configuration, &self.name(), &trial.command.text)
        {
            let decision = Decision { decision: Verdict::Refuse, grounds: Vec::new() };
            return Ok(TrialResult { why: "Refused: it holds a stored password.".into(), decision });
        }
        let (action, facts) = match policy::file_request(&trial.command.text) {
            // The host is not asked, so the path is taken to be no link.
            Some((tool, sudo, path)) => {
                let home = policy::Context::new(&configuration, connection, agent).home_path();
                let request =
                    FileRequest { path: path.into(), sudo: sudo || trial.command.sudo, operation: operation_of(tool) };
                (Action::File(request), Some(FileFacts { resolved: path.into(), home, before: None, second: None }))
            }
            None => (Action::Exec(Exec { command: trial.command, ..Exec::default() }), None),
        };
        let (connection, context, purpose) = (Some(connection.id), &RequestContext::default(), policy::Purpose::Given);
        let request = policy::Request { agent, connection, action: &action, context, facts: facts.as_ref(), purpose };
        let policy::Judgement { decided, objection } = policy::judge(&configuration, request);
        let decision = decided.ok_or(OperatorError::JumpLoop)?.decision;
        if let Some(objection) = objection.filter(|_| matches!(decision.decision, Verdict::Allow | Verdict::Ask)) {
            let why =
                format!("Refused, whatever the rules say. The agent would be told: {}", CallError::from(objection));
            return Ok(TrialResult { why, decision: Decision { decision: Verdict::Refuse, grounds: Vec::new() } });
        }
        Ok(TrialResult { why: explain(&decision), decision })
    }
}

fn operation_of(tool: Tool) -> FileOperation {
    match tool {
        Tool::WriteFile => FileOperation::Write { bytes: 0, in_place: false, create_dirs: false },
        Tool::EditFile => FileOperation::Edit { old_bytes: 0, new_bytes: 0, replace_all: false, in_place: false },
        Tool::RevertFile => FileOperation::Revert { call_id: CallId(0), in_place: false, by: None },
        Tool::ListDir => FileOperation::List,
        Tool::Upload => FileOperation::Upload { sha256: None, bytes: None, create_dirs: false, mode: None },
        Tool::Download => FileOperation::Download,
        _ => FileOperation::Read { offset: None, limit: None },
    }
}

/// Where and how long a rule holds, in words.
pub fn rule_limits(RuleView { spec: rule, only, .. }: &RuleView, zone: &TimeZone) -> String {
    let lists = [
        ("on", &rule.connections),
        ("tag", &rule.tags),
        ("agent", &rule.agents),
        ("env", &rule.env),
        ("secret", &rule.secrets),
    ];
    let lists = lists
        .into_iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(label, names)| format!("{label} {}", names.join(",")));
    let others = [
        only.as_ref().map(|only| format!("only {only}")),
        rule.cwd.as_ref().map(|cwd| format!("in {cwd}")),
        rule.input.then(|| "with input".into()),
        rule.needs_purpose.then(|| "with a purpose".into()),
        rule.expires_at.map(|expiry| format!("until {}", crate::human::show_time(expiry, zone))),
    ];
    lists.chain(others.into_iter().flatten()).collect::<Vec<_>>().join("; ")
}
