//! Work sessions, ended ones too.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sshledger_events::{Actor, AgentId, Body, CallId, Header, Time, WorkSession, WorkSessionId};

use crate::People;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WorkSessions(BTreeMap<WorkSessionId, KnownWorkSession>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KnownWorkSession {
    pub session: WorkSession,
    pub opened_by: Actor,
    pub opened_at: Time,
    pub closed_at: Option<Time>,
}

impl KnownWorkSession {
    pub fn is_open(&self, now: Time) -> bool {
        self.closed_at.is_none() && now < self.session.expires_at
    }
}

impl WorkSessions {
    pub fn all(&self) -> impl Iterator<Item = &KnownWorkSession> {
        self.0.values()
    }

    pub fn get(&self, id: WorkSessionId) -> Option<&KnownWorkSession> {
        self.0.get(&id)
    }

    /// By the id as an agent wrote it. Another agent's is as unknown as one that never was.
    pub fn cited(&self, agent: AgentId, id: &str) -> Option<&KnownWorkSession> {
        self.get(id.trim().parse().ok()?).filter(|known| known.session.agent.is_none_or(|holder| holder == agent))
    }

    pub fn opened_by_call(&self, call: CallId) -> Option<&KnownWorkSession> {
        self.all().find(|known| known.session.from_call == Some(call))
    }

    pub(crate) fn apply(&mut self, header: &Header, body: &Body, people: &People) {
        match body {
            Body::WorkSessionSet(set) => {
                let session = set.work_session.clone();
                let new = KnownWorkSession {
                    session,
                    opened_by: people.identify(&set.by, header.seq),
                    opened_at: header.time,
                    closed_at: None,
                };
                self.0.entry(set.work_session.id).or_insert(new).session.clone_from(&set.work_session);
            }
            Body::WorkSessionClosed(closed) => {
                if let Some(known) = self.0.get_mut(&closed.work_session) {
                    known.closed_at.get_or_insert(header.time);
                }
            }
            _ => {}
        }
    }
}
