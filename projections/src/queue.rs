//! The calls that have not ended.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use sshledger_events::{AgentId, CallId, Header, Kind, Seq};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Queue {
    /// Each with the place of its request.
    by_agent: BTreeMap<AgentId, HashMap<CallId, Seq>>,
}

impl Queue {
    /// Oldest first.
    pub fn open(&self) -> Vec<CallId> {
        let mut open: Vec<_> = self.by_agent.values().flatten().collect();
        open.sort_unstable_by_key(|(_, requested)| **requested);
        open.into_iter().map(|(id, _)| *id).collect()
    }

    pub fn open_count(&self, agent: AgentId) -> usize {
        self.by_agent.get(&agent).map_or(0, HashMap::len)
    }

    pub(crate) fn apply(&mut self, header: &Header) {
        let (Some(call), Some(agent)) = (header.labels.call, header.labels.agent) else { return };
        if header.labels.last {
            self.by_agent.entry(agent).or_default().remove(&call);
        } else if header.kind == Kind::Requested {
            self.by_agent.entry(agent).or_default().insert(call, header.seq);
        }
    }
}
