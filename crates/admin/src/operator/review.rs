//! What came of a person's decision, and how every door tells it.

use serde::{Deserialize, Serialize};
use sshledger_events::{CallId, Status};

use super::{RuleView, ScriptView};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Review {
    pub call_id: CallId,
    pub status: Status,
    /// Why an approved call did not start after all.
    pub not_started: Option<String>,
    pub rules: Vec<RuleView>,
    pub standing_approval: Option<ScriptView>,
    /// More than one for a group.
    pub calls: usize,
    /// How many of them still wait for a second person.
    pub need_second_approver: usize,
    /// Of an approved group or plan: each of its calls that waited.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<HostReview>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HostReview {
    pub call_id: CallId,
    pub connection: String,
    #[serde(flatten)]
    pub result: HostResult,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "result", content = "why")]
pub enum HostResult {
    Started,
    /// It is approved, and waits for its time, its turn or the end of a halt.
    Waits,
    NeedsSecondApprover,
    /// It was approved, and then refused.
    NotStarted(String),
    /// This person's approval does not count for it.
    Skipped(String),
}

impl From<(Status, Option<String>)> for HostResult {
    fn from((status, not_started): (Status, Option<String>)) -> Self {
        match (not_started, status) {
            (Some(why), _) => Self::NotStarted(why),
            (None, Status::AwaitingApproval | Status::Scheduled) => Self::Waits,
            (None, _) => Self::Started,
        }
    }
}

impl HostResult {
    fn words(&self) -> String {
        match self {
            Self::Started => "started".into(),
            Self::Waits => "approved, and not started yet".into(),
            Self::NeedsSecondApprover => "a second person must approve as well".into(),
            Self::NotStarted(why) => format!("did not run. The agent was told: {}", why.trim_end_matches('.')),
            Self::Skipped(why) => format!("not approved: {why}"),
        }
    }
}

impl Review {
    /// Nothing that the person approved was left out or refused.
    pub fn is_whole(&self) -> bool {
        let fell_short = |host: &HostReview| matches!(host.result, HostResult::NotStarted(_) | HostResult::Skipped(_));
        self.not_started.is_none() && !self.hosts.iter().any(fell_short)
    }

    /// `what` follows the verb, and starts with a space unless it is empty.
    pub fn message(&self, what: &str) -> String {
        let mut results: Vec<(&HostResult, Vec<&str>)> = Vec::new();
        for HostReview { connection, result, .. } in &self.hosts {
            match results.iter_mut().find(|(known, _)| *known == result) {
                Some((_, names)) if names.contains(&connection.as_str()) => {}
                Some((_, names)) => names.push(connection),
                None => results.push((result, vec![connection])),
            }
        }
        let by_host = results.iter().map(|(result, names)| format!(" On {}: {}.", names.join(", "), result.words()));
        match (&self.not_started, self.status) {
            _ if self.need_second_approver > 0 && results.len() <= 1 => {
                format!("Approved{what}. A second person must approve as well.")
            }
            _ if !results.is_empty() => {
                let lead = if self.is_whole() { "" } else { ", but not all of it runs" };
                format!("Approved{what}{lead}.{}", by_host.collect::<String>())
            }
            (Some(why), _) => format!("Approved{what}, but it did not run. The agent was told: {why}"),
            (None, Status::Denied) => format!("Denied{what}."),
            (None, Status::AwaitingApproval) => {
                format!("Approved{what}. It starts once the gateway is running and not halted.")
            }
            (None, Status::Scheduled) => format!("Approved{what}. It starts when it is due."),
            (None, _) => format!("Approved{what}."),
        }
    }
}
