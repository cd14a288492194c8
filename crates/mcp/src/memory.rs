//! Bounds on the memory of requests and answers. A large one waits for its turn, first among its agent's and then
//! among all, so that no agent can use up what the others need.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use sshledger_events::AgentId;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::REQUEST_BYTES;

/// What is smaller is bounded by the number of connections.
const UNCOUNTED_BYTES: usize = 32 * 1024;
/// Each is more than one agent's share, so that others have room beside it. Handling takes about ten times as much.
pub(super) const ALL_REQUESTS_BYTES: usize = REQUEST_BYTES + (4 << 20);
pub(super) const ALL_ANSWERS_BYTES: usize = REQUEST_BYTES + (8 << 20);
pub(super) const REQUEST_WAIT: Duration = Duration::from_secs(30);

/// Held for as long as the bytes are.
pub(super) type Lease = [OwnedSemaphorePermit; 2];

pub(super) struct Memory {
    shared: Arc<Semaphore>,
    agents: Mutex<HashMap<AgentId, Arc<Semaphore>>>,
}

impl Memory {
    pub fn new(bytes: usize) -> Arc<Self> {
        Arc::new(Self { shared: Arc::new(Semaphore::new(bytes)), agents: Mutex::default() })
    }

    /// None for what is too small to count.
    pub async fn lease(&self, agent: AgentId, bytes: usize) -> Option<Lease> {
        let bytes = u32::try_from(bytes.min(REQUEST_BYTES)).ok().filter(|_| bytes > UNCOUNTED_BYTES)?;
        let own =
            Arc::clone(self.agents.lock().entry(agent).or_insert_with(|| Arc::new(Semaphore::new(REQUEST_BYTES))));
        let own = own.acquire_many_owned(bytes).await.ok()?;
        Some([own, Arc::clone(&self.shared).acquire_many_owned(bytes).await.ok()?])
    }
}

/// Takes a lease from one part of a request's handling to another.
#[derive(Clone, Default)]
pub(super) struct Slot(Arc<Mutex<Option<Lease>>>);

impl Slot {
    pub fn put(&self, lease: Option<Lease>) {
        *self.0.lock() = lease;
    }

    pub fn take(&self) -> Option<Lease> {
        self.0.lock().take()
    }
}
