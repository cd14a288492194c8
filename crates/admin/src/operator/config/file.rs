//! The configuration as people keep it in git: names in place of ids, and no secrets.

use std::{collections::BTreeMap, fmt::Display, ops::Not, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, de::Error};
use sshledger_events::{Effect, Guard, GuardLevel, Login, Mode, Rule, Setting, Time};
use sshledger_projections::{Configuration, KnownConnection};

use crate::{human, operator::RuleSpec};

pub(super) const AUTHORITY: &str = "@cert-authority ";

/// A list that is left out says nothing, and an empty one says that there are none.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ConfigFile {
    #[serde(default)]
    pub(super) settings: BTreeMap<Spelt<Setting>, toml::Value>,
    pub(super) connections: Option<Vec<ConnectionEntry>>,
    pub(super) rules: Option<Vec<RuleEntry>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct ConnectionEntry {
    pub name: String,
    pub user: String,
    pub host: String,
    pub port: Option<Spelt<std::num::NonZeroU16>>,
    pub mode: Option<Spelt<Mode>>,
    pub jump: Option<String>,
    pub proxy_command: Option<String>,
    pub host_key_alias: Option<String>,
    pub agent_socket: Option<String>,
    pub shell: Option<String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub description: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub agent_auth: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub ca: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub plain_exec: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub old_algorithms: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub allow_inline_credentials: bool,
    /// On, unless it says so.
    pub masking: Option<bool>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mask_patterns: Vec<String>,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub personal: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub two_approvers: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub no_self_approval: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub sudo_totp: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub signed_approvals: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub witnessed: bool,
    /// Left out, the keys that are trusted stay so.
    pub host_keys: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub guards: BTreeMap<Spelt<Guard>, Spelt<GuardLevel>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct RuleEntry {
    pub effect: Spelt<Effect>,
    pub pattern: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub connections: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub agents: Vec<String>,
    pub cwd: Option<String>,
    pub expires_at: Option<Spelt<Moment>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub input: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub needs_purpose: bool,
}

/// A value that is read as the command line reads it: in any letter case, and with or without quotes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(transparent)]
pub(super) struct Spelt<T>(pub T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Spelt<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = as_text(&toml::Value::deserialize(deserializer)?);
        text.trim().parse().map(Self).map_err(|error| D::Error::custom(format!("`{text}`: {error}")))
    }
}

pub(super) fn as_text(value: &toml::Value) -> String {
    match value {
        toml::Value::String(text) => text.clone(),
        toml::Value::Datetime(time) => time.to_string(),
        other => other.to_string(),
    }
}

/// Never a span from now, which would mean something else each time that the file is applied.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(super) struct Moment(pub Time);

impl FromStr for Moment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let time = human::fixed_time(text);
        time.map(Self).ok_or("expected a time such as 2026-03-01T14:00:00Z, or a date such as 2026-03-01")
    }
}

impl ConfigFile {
    pub(super) fn of(configuration: &Configuration) -> Self {
        let setting =
            |name: &Setting| Some((Spelt(*name), toml::Value::try_from(configuration.settings.value(*name)).ok()?));
        let mut connections: Vec<_> =
            configuration.connections().map(|known| ConnectionEntry::of(configuration, known)).collect();
        connections.sort_by(|one, other| one.name.cmp(&other.name));
        Self {
            settings: Setting::ALL.iter().filter_map(setting).collect(),
            connections: Some(connections),
            rules: Some(configuration.rules.iter().filter_map(|rule| RuleEntry::of(configuration, rule)).collect()),
        }
    }
}

impl ConnectionEntry {
    pub fn of(configuration: &Configuration, KnownConnection { connection, trusted, .. }: &KnownConnection) -> Self {
        let keys = trusted.iter().map(|key| format!("{}{}", if key.authority { AUTHORITY } else { "" }, key.key));
        let guards = connection.guards.iter().filter(|(guard, level)| **level != guard.default_level());
        Self {
            name: connection.name.clone(),
            user: connection.user.clone(),
            host: connection.host.clone(),
            port: connection.port.try_into().ok().map(Spelt),
            mode: Some(Spelt(connection.mode)),
            jump: connection.jump.map(|jump| configuration.connection_name(jump)),
            proxy_command: connection.proxy_command.clone(),
            host_key_alias: connection.host_key_alias.clone(),
            agent_socket: connection.agent_socket.clone(),
            shell: connection.shell.clone(),
            description: connection.description.clone(),
            tags: connection.tags.clone(),
            agent_auth: connection.login == Login::Agent,
            ca: connection.login == Login::Authority,
            plain_exec: connection.plain_exec,
            old_algorithms: connection.old_algorithms,
            allow_inline_credentials: connection.allow_inline_credentials,
            masking: connection.masking_off.then_some(false),
            mask_patterns: connection.mask_patterns.clone(),
            personal: connection.personal,
            two_approvers: connection.safeguards.two_approvers,
            no_self_approval: connection.safeguards.no_self_approval,
            sudo_totp: connection.safeguards.sudo_totp,
            signed_approvals: connection.safeguards.signed_approvals,
            witnessed: connection.witnessed,
            host_keys: (!trusted.is_empty()).then(|| keys.collect()),
            guards: guards.map(|(guard, level)| (Spelt(*guard), Spelt(*level))).collect(),
        }
    }
}

impl RuleEntry {
    /// None for a rule that can never hold again. Written without the names that are gone, it would hold everywhere.
    /// So would a grant for one run.
    pub fn of(configuration: &Configuration, Rule { effect, pattern, scope, .. }: &Rule) -> Option<Self> {
        let connections = scope.connections.iter().filter_map(|id| configuration.connection(*id));
        let agents = scope.agents.iter().filter_map(|id| configuration.agents.get(id));
        let entry = Self {
            effect: Spelt(*effect),
            pattern: pattern.clone(),
            connections: connections.map(|known| known.connection.name.clone()).collect(),
            tags: scope.tags.clone(),
            agents: agents.filter(|known| known.revoked_at.is_none()).map(|known| known.agent.name.clone()).collect(),
            cwd: scope.cwd.clone(),
            expires_at: scope.expires_at.map(|expiry| Spelt(Moment(expiry))),
            env: scope.env.clone(),
            secrets: scope.secrets.clone(),
            input: scope.input,
            needs_purpose: scope.needs_purpose,
        };
        let has_no_host = !scope.connections.is_empty() && entry.connections.is_empty() && entry.tags.is_empty();
        let has_no_agent = !scope.agents.is_empty() && entry.agents.is_empty();
        (!has_no_host && !has_no_agent && !entry.has_expired() && scope.only.is_none()).then_some(entry)
    }

    pub fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(|Spelt(Moment(expiry))| expiry <= Time::now())
    }

    pub fn into_spec(self) -> RuleSpec {
        let Self {
            effect: Spelt(effect),
            pattern,
            connections,
            tags,
            agents,
            cwd,
            expires_at,
            env,
            secrets,
            input,
            needs_purpose,
        } = self;
        let expires_at = expires_at.map(|Spelt(Moment(expiry))| expiry);
        RuleSpec { effect, pattern, connections, tags, agents, cwd, expires_at, env, secrets, input, needs_purpose }
    }
}
