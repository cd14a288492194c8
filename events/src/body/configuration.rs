//! Changes that people make. The header names the connection or agent that a change is about.

use serde::{Deserialize, Serialize};

use crate::{
    AgentId, CallId, Connection, HostKey, Person, PersonId, Rule, RuleId, SecretId, Time, Tool, ToolGroup,
    vocabulary::vocabulary,
};

/// The person behind an action.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Actor {
    /// The person's, or while there are no people, the OS user's.
    pub name: String,
    /// Absent while there are no people, and in format 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub person_id: Option<PersonId>,
    /// The interface that they used: `cli`, `console` or `remote`.
    pub via: String,
    /// As the kernel reported it.
    pub uid: Option<u32>,
    /// The name of that OS user, where `name` is a person's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub os_user: Option<String>,
    /// The other admin, where this one carries out a change that they proposed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proposed_by: Option<String>,
}

impl Actor {
    /// For what the gateway does by itself, in an event that must name someone.
    pub fn gateway() -> Self {
        Self {
            name: "sshledger".into(),
            person_id: None,
            via: "gateway".into(),
            uid: None,
            os_user: None,
            proposed_by: None,
        }
    }

    /// Whoever can open the home, and is not yet known as a person.
    pub fn os_user(name: impl Into<String>, uid: u32) -> Self {
        Self { name: name.into(), person_id: None, via: "cli".into(), uid: Some(uid), os_user: None, proposed_by: None }
    }

    pub fn signed_in(person: &Person, via: &str) -> Self {
        Self {
            name: person.name.clone(),
            person_id: Some(person.id()),
            via: via.into(),
            uid: None,
            os_user: None,
            proposed_by: None,
        }
    }

    /// The same OS user and interface, under this person's name.
    pub fn as_person(self, person: &Person) -> Self {
        let was_an_os_user = self.person_id.is_none() && self.name != person.name;
        let os_user = if was_an_os_user { Some(self.name) } else { self.os_user };
        Self { name: person.name.clone(), person_id: Some(person.id()), os_user, ..self }
    }
}

/// A change that its kind and header describe in full.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Changed {
    pub by: Actor,
}

/// The halts within the header's agent and connection are lifted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resumed {
    pub by: Actor,
    /// Only the halt of exactly that scope is, and narrower ones stay.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub exact: bool,
}

/// A connection was added or edited, and is now as given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConnectionSet {
    pub by: Actor,
    pub connection: Connection,
}

/// Replaces the connection's trusted keys.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostKeysTrusted {
    pub by: Actor,
    pub keys: Vec<HostKey>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RuleAdded {
    pub by: Actor,
    pub rule: Rule,
    /// The call at whose approval it was made.
    pub from_call: Option<CallId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RuleRemoved {
    pub by: Actor,
    pub rule: RuleId,
}

/// An agent was added, edited or given a new token, and is now as given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentSet {
    pub by: Actor,
    pub agent: Agent,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Agent {
    pub id: AgentId,
    pub name: String,
    pub owner: String,
    pub client: Option<String>,
    /// Where the hash of its token is kept.
    pub token: SecretId,
    pub expires_at: Option<Time>,
    /// Its own limit on the output in one result.
    pub output_limit: Option<u64>,
    /// With none, it has every tool.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tools: Option<Vec<ToolGroup>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub requires_work_session: bool,
    /// With none, it has all of its owner's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connections: Option<Vec<crate::ConnectionId>>,
    /// Set where it gets its tokens by OAuth. They are then derived from `token`, which no one has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oauth: Option<crate::OAuthClient>,
}

impl Agent {
    /// With every option at its default.
    pub fn new(id: AgentId, name: String, owner: String, token: SecretId) -> Self {
        let (client, expires_at, output_limit, tools, requires_work_session, connections, oauth) = Default::default();
        Self {
            id,
            name,
            owner,
            client,
            token,
            expires_at,
            output_limit,
            tools,
            requires_work_session,
            connections,
            oauth,
        }
    }

    /// Such an agent stands for what a person does on a host themselves. It has no token, and its name is the person's,
    /// then its purpose in brackets. No name that a person gives an agent can end so.
    pub fn personal_name(person: &str, purpose: &str) -> String {
        format!("{person} ({purpose})")
    }

    pub fn is_personal_name(name: &str) -> bool {
        name.ends_with(')')
    }

    pub fn has_tool(&self, tool: Tool) -> bool {
        let is_needed = self.requires_work_session && matches!(tool, Tool::WorkSessionCreate | Tool::WorkSessionClose);
        let is_among = |groups: &Vec<ToolGroup>| tool.groups().iter().any(|group| groups.contains(group));
        is_needed || tool.groups().is_empty() || self.tools.as_ref().is_none_or(is_among)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SettingChanged {
    pub by: Actor,
    pub name: Setting,
    pub value: SettingValue,
}

vocabulary! {
    Setting {
        ApprovalWaitSec = 1 "approvalWaitSec",
        ApprovalExpirySec = 2 "approvalExpirySec",
        ExecOutputLimitBytes = 3 "execOutputLimitBytes",
        ExecStoredOutputLimitBytes = 4 "execStoredOutputLimitBytes",
        FreeSpaceReserveBytes = 5 "freeSpaceReserveBytes",
        PublicUrl = 6 "publicUrl",
        JobStoredOutputLimitBytes = 10 "jobStoredOutputLimitBytes",
        PurposeWaitSec = 12 "purposeWaitSec",
        ScheduleGraceSec = 13 "scheduleGraceSec",
        RequireSignIn = 18 "requireSignIn",
        RequireTotp = 19 "requireTotp",
        SignInIdleSec = 20 "signInIdleSec",
        RetentionDays = 14 "retentionDays",
        OutputRetentionDays = 15 "outputRetentionDays",
        ArchiveIntervalSec = 30 "archiveIntervalSec",
        TransferUrlLifetimeSec = 7 "transferUrlLifetimeSec",
        TransferMaxBytes = 8 "transferMaxBytes",
        AgentCallsPerMinute = 32 "agentCallsPerMinute",
        AgentBytesPerMinute = 31 "agentBytesPerMinute",
        RequireSecondAdmin = 33 "requireSecondAdmin",
        SinkHeartbeatSec = 34 "sinkHeartbeatSec",
        TerminalIdleSec = 35 "terminalIdleSec", RequireSso = 36 "requireSso", SsoRecheckSec = 37 "ssoRecheckSec", SsoGraceSec = 38 "ssoGraceSec", AccessTokenSec = 39 "accessTokenSec",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum SettingValue {
    Number(u64),
    Text(String),
    Switch(bool),
}
