//! Each agent's current run of calls.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use sshledger_events::{AgentId, Header, Kind, SessionId, Time};

const IDLE_LIMIT: Duration = Duration::from_secs(30 * 60);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sessions {
    latest: BTreeMap<AgentId, (SessionId, Time)>,
}

impl Sessions {
    /// None once the agent has been idle too long.
    pub fn current(&self, agent: AgentId, now: Time) -> Option<SessionId> {
        self.latest.get(&agent).filter(|(_, active)| now.since(*active) < IDLE_LIMIT).map(|(session, _)| *session)
    }

    pub(crate) fn apply(&mut self, header: &Header) {
        let (Some(agent), Some(session)) = (header.labels.agent, header.labels.session) else { return };
        // The end of a long command counts as activity, but a late expiry or approval revives nothing.
        let goes_on = header.labels.last && self.current(agent, header.time) == Some(session);
        if header.kind == Kind::Requested || goes_on {
            self.latest.insert(agent, (session, header.time));
        }
    }
}

#[cfg(test)]
mod tests {
    use sshledger_events::{Digest, Labels};

    use super::*;

    #[test]
    fn a_session_ends_after_thirty_idle_minutes() {
        let minute = |count: u64| Time(0).plus(Duration::from_secs(60 * count));
        let mut sessions = Sessions::default();
        for (kind, at) in [(Kind::Requested, 0), (Kind::Finished, 20), (Kind::Finished, 60)] {
            let (agent, session) = (Some(AgentId(1)), Some(SessionId(5)));
            let labels = Labels { agent, session, last: kind == Kind::Finished, ..Labels::default() };
            sessions.apply(&Header { seq: at, time: minute(at), kind, labels, digest: Digest([0; 32]) });
        }
        assert_eq!(sessions.current(AgentId(1), minute(49)), Some(SessionId(5)));
        assert_eq!(sessions.current(AgentId(1), minute(50)), None);
    }
}
