//! Rules, and the decisions made from them.

use serde::{Deserialize, Serialize};

use crate::{
    AgentId, CallId, Connection, ConnectionId, RuleId, ScriptId, SshConnectionId, Time, WorkSessionId,
    vocabulary::vocabulary,
};

vocabulary! {
    /// What becomes of a request that no rule or guard covers.
    Mode {
        Ask = 1 "ask",
        Auto = 2 "auto",
        /// Whatever would wait is denied.
        Locked = 3 "locked",
    }
}

vocabulary! {
    Effect {
        Allow = 1 "allow",
        Ask = 2 "ask",
        Deny = 3 "deny",
    }
}

vocabulary! {
    Guard {
        Destructive = 1 "destructive",
        SensitivePath = 2 "sensitive-path",
        Tunnel = 3 "tunnel",
        SshConfig = 4 "ssh-config",
    }
}

vocabulary! {
    GuardLevel {
        Ask = 1 "ask",
        Deny = 2 "deny",
        Off = 3 "off",
    }
}

impl Guard {
    pub fn default_level(self) -> GuardLevel {
        match self {
            Self::Destructive | Self::SensitivePath | Self::Tunnel => GuardLevel::Ask,
            Self::SshConfig => GuardLevel::Deny,
        }
    }
}

vocabulary! {
    Verdict {
        Allow = 1 "allow",
        Ask = 2 "ask",
        Deny = 3 "deny",
        /// The request holds an inline credential.
        Refuse = 4 "refuse",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rule {
    pub id: RuleId,
    pub effect: Effect,
    pub pattern: String,
    #[serde(flatten)]
    pub scope: RuleScope,
}

/// Where a rule holds. An empty list sets no limit; a connection is in scope if it is listed or has a listed tag.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RuleScope {
    pub connections: Vec<ConnectionId>,
    pub tags: Vec<String>,
    pub agents: Vec<AgentId>,
    pub cwd: Option<String>,
    pub expires_at: Option<Time>,
    /// The variables that an allowed request may set.
    pub env: Vec<String>,
    /// The named secrets that an allowed request may use: `VARIABLE=name`, or `name` for any variable whose own name
    /// says that it holds a secret.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    /// Whether an allowed request may have standard input.
    pub input: bool,
    /// Whether an allowed request must say what it is for.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub needs_purpose: bool,
    /// Only a grant has one, from the approval that added it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub only: Option<GrantLimit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GrantLimit {
    /// Commands and files, on one connection of an SSH client.
    Run(SshConnectionId),
    Downloads(SshConnectionId),
    Uploads(SshConnectionId),
    /// What is typed there.
    Terminal(CallId),
}

impl std::fmt::Display for GrantLimit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Run(id) => write!(f, "commands and files on the SSH client's connection {id}"),
            Self::Downloads(id) => write!(f, "listings and downloads on the SSH client's connection {id}"),
            Self::Uploads(id) => write!(f, "uploads and other changes of files on the SSH client's connection {id}"),
            Self::Terminal(id) => write!(f, "typing in the terminal {id}"),
        }
    }
}

impl RuleScope {
    pub fn reaches(&self, connection: &Connection) -> bool {
        (self.connections.is_empty() && self.tags.is_empty())
            || self.connections.contains(&connection.id)
            || self.tags.iter().any(|tag| connection.tags.contains(tag))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Decision {
    pub decision: Verdict,
    /// Everything that applied, the deciding ground first.
    pub grounds: Vec<Ground>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Ground {
    /// `form` says what sort of credential, and holds no part of it.
    InlineCredential {
        form: String,
    },
    Rule {
        rule: RuleId,
        effect: Effect,
        pattern: String,
    },
    Guard {
        guard: Guard,
        level: GuardLevel,
        matched: String,
    },
    Unparsable,
    /// A sudo pattern of the call's work session allows it.
    WorkSession {
        work_session: WorkSessionId,
        pattern: String,
    },
    /// `warnings` name the patterns that hand over a shell.
    WorkSessionRequested {
        warnings: Vec<String>,
    },
    OutsideWorkSession {
        why: String,
    },
    NoSudoPattern {
        work_session: WorkSessionId,
    },
    /// A JSON action without `allowDestructive`.
    UndeclaredDestructive {
        matched: String,
    },
    /// It uses sudo, for which the connection demands an approver's TOTP code.
    Presence,
    /// The agent asked for the result without masks.
    Unmasked,
    /// It uses a named secret, and no rule that names the secret covers it.
    NamedSecret,
    StandingApproval {
        approval: ScriptId,
    },
    /// It asks only for the attributes of a file.
    Attributes,
    /// The agent has not said what the request is for.
    NoPurpose,
    /// Follows a rule for the read-only preset: the version of its list.
    Preset {
        version: u32,
    },
    /// A part of the request that no allow rule covers, and why.
    NotCovered {
        part: String,
        why: String,
    },
    Mode {
        mode: Mode,
    },
}
