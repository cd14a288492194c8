//! Which session a call belongs to. A label names one piece of work, so another label is another session.

use std::collections::{HashMap, VecDeque};

use sshledger_events::{AgentId, SessionId, Time};
use sshledger_projections::Sessions;

/// For each agent. Processes that share a token may each work under a label of their own.
const MOST_LABELS: usize = 8;

#[derive(Default)]
pub(crate) struct SessionLabels(HashMap<AgentId, Recent>);

#[derive(Default)]
struct Recent {
    reconnected: bool,
    /// The most recently used first.
    labelled: VecDeque<(String, SessionId)>,
}

impl SessionLabels {
    pub fn reconnected(&mut self, agent: AgentId) {
        self.0.entry(agent).or_default().reconnected = true;
    }

    pub fn session(&mut self, sessions: &Sessions, agent: AgentId, label: Option<&str>) -> SessionId {
        let Recent { reconnected, labelled } = self.0.entry(agent).or_default();
        let current = sessions.current(agent, Time::now()).filter(|_| !*reconnected);
        *reconnected = false;
        if current.is_none() {
            labelled.clear();
        }
        let fresh = || SessionId::fresh(|_| false);
        let Some(label) = label.map(str::trim).filter(|label| !label.is_empty()) else {
            return current.unwrap_or_else(fresh);
        };
        let known = labelled.iter().position(|(known, _)| known == label).and_then(|at| labelled.remove(at));
        let unlabelled = current.filter(|current| labelled.iter().all(|(_, session)| session != current));
        let session = known.map(|(_, session)| session).or(unlabelled).unwrap_or_else(fresh);
        labelled.push_front((label.to_owned(), session));
        labelled.truncate(MOST_LABELS);
        session
    }
}
