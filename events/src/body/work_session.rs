//! Work sessions: permission for an agent to work on some hosts, for a time.

use serde::{Deserialize, Serialize};

use crate::{Actor, AgentId, CallId, ConnectionId, Time, WorkSessionId, vocabulary::vocabulary};

vocabulary! {
    WorkScope {
        Command = 1 "command",
        Files = 2 "files",
        Sudo = 3 "sudo",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkSession {
    pub id: WorkSessionId,
    /// Empty where `from_call` has it, so that it can be erased with that call.
    pub description: String,
    /// The request that a person approved.
    pub from_call: Option<CallId>,
    /// With none, any agent that is given the id may use it.
    pub agent: Option<AgentId>,
    pub connections: Vec<ConnectionId>,
    pub scopes: Vec<WorkScope>,
    /// Patterns of allow rules, each starting with `sudo`.
    pub sudo: Vec<String>,
    pub expires_at: Time,
}

/// A work session was opened or changed, and is now as given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkSessionSet {
    pub by: Actor,
    pub work_session: WorkSession,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkSessionClosed {
    /// With none, it was the agent in the header.
    pub by: Option<Actor>,
    pub work_session: WorkSessionId,
}

/// What an agent asks for. Its description is the request's reason.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkSessionRequest {
    /// As the agent wrote them.
    pub connections: Vec<String>,
    pub scopes: Vec<WorkScope>,
    pub sudo: Vec<String>,
    /// From its approval on.
    pub minutes: u64,
}

impl WorkScope {
    /// Sudo is a way to run commands, and its patterns would be of no use without it.
    pub fn completed(mut scopes: Vec<Self>, sudo_patterns: &[String]) -> Vec<Self> {
        if scopes.is_empty() {
            scopes = vec![Self::Command, Self::Files];
        }
        if !sudo_patterns.is_empty() || scopes.contains(&Self::Sudo) {
            scopes.extend([Self::Command, Self::Sudo]);
        }
        scopes.sort();
        scopes.dedup();
        scopes
    }
}

impl WorkSessionRequest {
    /// All that the approver grants.
    pub fn summary(&self) -> String {
        let scopes: Vec<_> = self.scopes.iter().map(|scope| scope.name()).collect();
        let (connections, scopes) = (self.connections.join(", "), scopes.join(", "));
        let patterns: String = self.sudo.iter().map(|pattern| format!("\nallow {pattern}")).collect();
        format!("work session of {} minutes on {connections} for {scopes}{patterns}", self.minutes)
    }
}
