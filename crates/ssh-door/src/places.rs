//! A bound on how many of a thing there are, for each agent and in all.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use sshledger_events::AgentId;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub(crate) struct Places {
    per_agent: usize,
    agents: Mutex<HashMap<AgentId, Arc<Semaphore>>>,
    all: Arc<Semaphore>,
}

impl Places {
    pub fn new(per_agent: usize, all: usize) -> Self {
        Self { per_agent, agents: Mutex::default(), all: Arc::new(Semaphore::new(all)) }
    }

    pub fn take(&self, agent: AgentId) -> Option<[OwnedSemaphorePermit; 2]> {
        let own =
            Arc::clone(self.agents.lock().entry(agent).or_insert_with(|| Arc::new(Semaphore::new(self.per_agent))));
        Some([own.try_acquire_owned().ok()?, Arc::clone(&self.all).try_acquire_owned().ok()?])
    }
}
