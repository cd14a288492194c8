//! One change of a file at a time. Two edits that both read it before either wrote would lose one of them.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use sshledger_events::ConnectionId;
use tokio::sync::OwnedMutexGuard;

type Lock = tokio::sync::Mutex<()>;

/// By resolved path.
#[derive(Default)]
pub(crate) struct FileLocks(Mutex<HashMap<(ConnectionId, String), Weak<Lock>>>);

impl FileLocks {
    pub(super) async fn hold(&self, connection: ConnectionId, resolved: &str) -> OwnedMutexGuard<()> {
        let lock = {
            let mut locks = self.0.lock();
            locks.retain(|_, lock| lock.strong_count() > 0);
            let known = locks.entry((connection, resolved.into())).or_default();
            let lock = known.upgrade().unwrap_or_default();
            *known = Arc::downgrade(&lock);
            lock
        };
        lock.lock_owned().await
    }
}
