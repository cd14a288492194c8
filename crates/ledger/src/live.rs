//! What an open call has in memory.

use std::sync::{
    OnceLock,
    atomic::{AtomicUsize, Ordering},
};

use sshledger_events::{Digest, StopRequested};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

/// What an open call has beside its events. None of it matters after a restart.
#[derive(Default)]
pub struct Live {
    /// Fires for each of its events other than output.
    pub changed: watch::Sender<()>,
    pub stop: CancellationToken,
    pub stop_cause: OnceLock<StopRequested>,
    /// What an identical request would have, once it waits.
    pub identity: OnceLock<(Digest, Option<u64>)>,
    /// Requests that wait for its result.
    pub listeners: Count,
    /// Those of them that asked for it to run.
    pub requesters: Count,
}

#[derive(Default)]
pub struct Count(AtomicUsize);

pub struct Counted<'a>(&'a Count);

impl Count {
    pub fn get(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }

    pub fn enter(&self) -> Counted<'_> {
        self.0.fetch_add(1, Ordering::SeqCst);
        Counted(self)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::SeqCst);
    }
}
