//! Groups of calls, how far open calls have come on their way to a turn, and the scripts that people approved.

use std::collections::{HashMap, VecDeque};

use serde::{Deserialize, Serialize};
use sshledger_events::{CallId, ConnectionId, Header, Kind, Time, Tool};

use crate::paged::{AnyPages, Index, List, Lists};

/// For each connection.
const APPROVED_SCRIPTS_KEPT: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fleet {
    groups: Index<CallId, List>,
    members: Lists<CallId>,
    /// Of open calls only.
    milestones: HashMap<CallId, Milestones>,
    approved_scripts: HashMap<ConnectionId, VecDeque<CallId>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Milestones {
    pub purpose_stated: bool,
    /// Of a group: each of its hosts or steps has a call.
    pub formed: bool,
    /// Of a group's member.
    pub turn_came_at: Option<Time>,
}

impl Fleet {
    /// In the order given. Empty for a call that is no group.
    pub fn members(&self, group: CallId) -> Vec<CallId> {
        self.members.items(self.groups.get(group).unwrap_or_default())
    }

    pub fn milestones(&self, call: CallId) -> Milestones {
        self.milestones.get(&call).copied().unwrap_or_default()
    }

    /// The latest `execute_file` calls that a person approved, newest first.
    pub fn approved_scripts(&self, connection: ConnectionId) -> impl Iterator<Item = CallId> {
        self.approved_scripts.get(&connection).into_iter().flatten().copied()
    }

    pub(crate) fn pages(&self) -> [&dyn AnyPages; 2] {
        [&self.groups.pages, self.members.pages()]
    }

    pub(crate) fn apply(&mut self, header: &Header) {
        let labels = &header.labels;
        let Some(call) = labels.call else { return };
        match (header.kind, labels.tool, labels.parent, labels.connection) {
            (Kind::Requested, Some(tool), Some(group), _) if tool.can_be_a_member() => {
                let mut members = self.groups.get(group).unwrap_or_default();
                self.members.push(&mut members, call);
                self.groups.insert(group, members);
            }
            (Kind::Approved, Some(Tool::ExecuteFile), _, Some(connection)) => {
                let approved = self.approved_scripts.entry(connection).or_default();
                approved.push_front(call);
                approved.truncate(APPROVED_SCRIPTS_KEPT);
            }
            (Kind::PurposeStated, ..) => self.milestones.entry(call).or_default().purpose_stated = true,
            (Kind::GroupFormed, ..) => self.milestones.entry(call).or_default().formed = true,
            (Kind::TurnCame, ..) => self.milestones.entry(call).or_default().turn_came_at = Some(header.time),
            _ if labels.last && !self.milestones.is_empty() => drop(self.milestones.remove(&call)),
            _ => {}
        }
    }
}
