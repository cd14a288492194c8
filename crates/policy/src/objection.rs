//! Why the configuration does not let a request go on. Each message is read by an agent.

use sshledger_events::{Decision, Ground, Status, Verdict, explain};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Objection {
    #[error("This agent was revoked or has expired, so the call did not run.")]
    AgentRevoked,
    #[error("This agent does not have the tool {0}. Do without it, or tell the user.")]
    ToolNotGiven(sshledger_events::Tool),
    #[error("A person has halted this work. Nothing runs until they resume it; tell the user.")]
    Halted,
    #[error("Unknown connection. Call list_connections for the names that you may use.")]
    UnknownConnection,
    #[error("Unknown work session. Give the id of one that was opened for you, or ask the user for one.")]
    UnknownWorkSession,
    #[error("{0} is locked, so a work session gets no sudo patterns there. Ask for it without them.")]
    LockedAgainstPatterns(String),
    #[error(
        "PERSONAL_CREDENTIALS_REQUIRED: each person logs in to `{0}` as themselves, and this agent's owner has stored no credentials for it. Ask the user to store theirs."
    )]
    PersonalCredentials(String),
    #[error("{0} Do not try to get the same effect another way; tell the user.")]
    DeniedByPolicy(String),
    #[error("{0}")]
    InlineCredential(String),
    #[error(
        "`secrets` gives {0} a name that this connection has no secret for. list_connections has the names; the user adds one with `sshledger secret set`."
    )]
    UnknownSecret(String),
    #[error("Two tags of this connection have a secret named {0}. Ask the user to set it for the connection itself.")]
    AmbiguousSecret(String),
    #[error("{0} Ask for one that covers it with work_session_create, or ask the user, and give its id in the call.")]
    OutsideWorkSession(String),
    #[error("{0} Ask the user to add one.")]
    NoSudoPattern(String),
    #[error("{0} Set it only if the user wants this done; a person may still have to approve it.")]
    UndeclaredDestructive(String),
    #[error("Unknown host key, confirm it in the UI. Ask the user to trust this host's key, then call again.")]
    UnknownHostKey,
    #[error("Other agents may use this work session too, so only a person can close it.")]
    SharedWorkSession,
}

impl Objection {
    /// None for a decision that allows, or asks.
    pub(crate) fn of(decision: &Decision) -> Option<Self> {
        let objection = match (decision.decision, decision.grounds.first()) {
            (Verdict::Allow | Verdict::Ask, _) => return None,
            (Verdict::Refuse, _) => Self::InlineCredential,
            (Verdict::Deny, Some(Ground::OutsideWorkSession { .. })) => Self::OutsideWorkSession,
            (Verdict::Deny, Some(Ground::NoSudoPattern { .. })) => Self::NoSudoPattern,
            (Verdict::Deny, Some(Ground::UndeclaredDestructive { .. })) => Self::UndeclaredDestructive,
            (Verdict::Deny, _) => Self::DeniedByPolicy,
        };
        Some(objection(explain(decision)))
    }

    /// Whether it is how the policy decided, and not something that stood in the way.
    pub fn is_a_decision(&self) -> bool {
        use Objection::{DeniedByPolicy, InlineCredential, NoSudoPattern, OutsideWorkSession, UndeclaredDestructive};

        matches!(
            self,
            DeniedByPolicy(_)
                | InlineCredential(_)
                | OutsideWorkSession(_)
                | NoSudoPattern(_)
                | UndeclaredDestructive(_)
        )
    }

    /// The status of the call that it ends, and its error code.
    pub fn classify(&self) -> (Status, &'static str) {
        match self {
            Self::AgentRevoked => (Status::Denied, "agent_revoked"),
            Self::ToolNotGiven(_) => (Status::Denied, "tool_not_allowed"),
            Self::Halted => (Status::Denied, "halted"),
            Self::UnknownConnection => (Status::Failed, "unknown_connection"),
            Self::UnknownWorkSession => (Status::Failed, "unknown_work_session"),
            Self::LockedAgainstPatterns(_) => (Status::Denied, "denied_by_policy"),
            Self::PersonalCredentials(_) => (Status::Failed, "PERSONAL_CREDENTIALS_REQUIRED"),
            Self::DeniedByPolicy(_) => (Status::Denied, "denied_by_policy"),
            Self::InlineCredential(_) => (Status::Denied, "command_inline_credential"),
            Self::OutsideWorkSession(_) => (Status::Denied, "work_session_required"),
            Self::NoSudoPattern(_) => (Status::Denied, "no_sudo_pattern"),
            Self::UndeclaredDestructive(_) => (Status::Denied, "destructive_not_allowed"),
            Self::UnknownSecret(_) | Self::AmbiguousSecret(_) => (Status::Failed, "unknown_secret"),
            Self::UnknownHostKey => (Status::Failed, "unknown_host_key"),
            Self::SharedWorkSession => (Status::Failed, "invalid_parameters"),
        }
    }
}
